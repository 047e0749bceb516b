// SPDX-License-Identifier: GPL-2.0-only

//! Filling the symbol table from the kernel's symbols, and naming addresses with it.

use crate::storage::{enomem, Kernel};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    read::text,
    symbols::{
        section::{self, Builder, Name, MAX_SITE_OFFSET},
        table::{self, NameCache},
    },
};
use rftrace_ffi::{
    modules::Module,
    symbols::{self, Kallsyms, SymbolBuffer},
};
use rftrace_format::address::TextBase;

pub(crate) type TextSection = section::TextSection<Kernel>;
pub(crate) type SymbolTable = table::SymbolTable<Kernel>;

/// The kernel's own code.
pub(crate) fn kernel_section(symbols: &Kallsyms) -> Result<Arc<TextSection>> {
    let mut builder = Builder::new(b"", symbols.kernel_text()).map_err(enomem)?;
    symbols.for_each_kernel_symbol(|name, address| builder.add(name, address).map_err(enomem))?;
    finish(builder, symbols)
}

/// The part of a module's code that lies in `range`.
pub(crate) fn module_section(
    symbols: &Kallsyms,
    module: &Module<'_>,
    range: Range<u64>,
) -> Result<Arc<TextSection>> {
    let mut builder = Builder::new(module.name(), range).map_err(enomem)?;
    if let Some(id) = module.build_id() {
        builder.set_build_id(id).map_err(enomem)?;
    }
    for (name, address) in module.symbols() {
        builder.add(name, address).map_err(enomem)?;
    }
    finish(builder, symbols)
}

fn finish(builder: Builder<Kernel>, symbols: &Kallsyms) -> Result<Arc<TextSection>> {
    let find_site = |start| symbols.site_between(start, start + u64::from(MAX_SITE_OFFSET));
    Ok(Arc::new(
        builder.finish(find_site).map_err(enomem)?,
        GFP_KERNEL,
    )?)
}

/// The fentry site of the kernel's own function with exactly this name.
pub(crate) fn site_of(table: &SymbolTable, name: &[u8]) -> Option<u64> {
    let mut relatives = table.live().next()?.section.relatives(name);
    relatives.find_map(|(found, function)| (found == name).then_some(function.site))
}

/// Names from a table. For code outside it, such as BPF programs, they are the kernel's of today.
pub(crate) struct Names {
    pub(crate) table: Arc<SymbolTable>,
    buffer: KBox<SymbolBuffer>,
    cache: NameCache<Kernel>,
}

impl Names {
    pub(crate) fn new(table: Arc<SymbolTable>) -> Result<Self> {
        let buffer = KBox::new([0; core::mem::size_of::<SymbolBuffer>()], GFP_KERNEL)?;
        let cache = NameCache::new().map_err(enomem)?;
        Ok(Self {
            table,
            buffer,
            cache,
        })
    }
}

impl text::Names for Names {
    #[inline(always)]
    fn name(&mut self, address: u64, time: u64) -> Name<'_> {
        let known = self.cache.name(&self.table, address, time);
        known.unwrap_or_else(|| todays_name(&self.table, address, &mut self.buffer))
    }

    #[inline(always)]
    fn text_base(&self) -> TextBase {
        self.table.text_base()
    }
}

#[cold]
pub(crate) fn todays_name<'a>(
    table: &SymbolTable,
    address: u64,
    buffer: &'a mut SymbolBuffer,
) -> Name<'a> {
    // A module that is there now came later, and the table has forgotten the one before.
    let is_reused = table
        .live()
        .any(|loaded| loaded.section.range().contains(&address));
    let description = if is_reused {
        symbols::number(address, buffer)
    } else {
        symbols::describe(address, buffer)
    };
    let mut parts = description.split(|byte| b"+/ []".contains(byte));
    let symbol = parts.next().unwrap_or_default();
    let mut number = || {
        let digits = core::str::from_utf8(parts.next()?.strip_prefix(b"0x")?).ok()?;
        u32::from_str_radix(digits, 16).ok()
    };
    Name {
        symbol,
        offset: number().unwrap_or(0),
        size: number().unwrap_or(0),
        module: parts.nth(1).unwrap_or_default(),
    }
}
