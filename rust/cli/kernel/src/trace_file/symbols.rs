// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`SymbolNotes`] gives a trace file the name and type of each function in it, once.

use crate::{function_table::FunctionTable, tracer_dir::TracerDir};
use anyhow::Result;
use rftrace_expression::Signatures;
use rftrace_file::{Object, Space, Symbol};
use rftrace_format::address::TextBase;
use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{self, File},
    io::{BufRead, BufReader},
    time::{Duration, Instant},
};

/// An unknown address causes the function table to be read again, but no more often than this.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct SymbolNotes {
    table: FunctionTable,
    table_read_at: Instant,
    signatures: Signatures,
    /// Every address in the trace so far.
    addresses: BTreeSet<u64>,
    /// The addresses that have not been looked up yet, or were not found.
    unresolved: Vec<u64>,
    /// The symbols that the file has, by address and time of loading.
    written: HashSet<(u64, u64)>,
}

impl SymbolNotes {
    pub(super) fn new(table: FunctionTable, signatures: Signatures) -> Self {
        Self {
            table,
            table_read_at: Instant::now(),
            signatures,
            addresses: BTreeSet::new(),
            unresolved: Vec::new(),
            written: HashSet::new(),
        }
    }

    pub(super) fn text_base(&self) -> TextBase {
        self.table.text_base
    }

    /// Returns the symbols that the file lacks for `addresses`, and for earlier unresolved ones.
    pub(super) fn add(&mut self, dir: &TracerDir, mut addresses: Vec<u64>) -> Result<Vec<Object>> {
        addresses.retain(|&address| self.addresses.insert(address));
        self.unresolved.extend(addresses);
        self.add_untraceable(dir)?;
        if self.table_read_at.elapsed() > REREAD_INTERVAL && self.has_unknown() {
            self.read_again(dir)?;
        }
        Ok(self.resolve())
    }

    /// Looks up every address again, since modules may have been unloaded or replaced meanwhile.
    pub(super) fn finish(&mut self, dir: &TracerDir) -> Result<Vec<Object>> {
        // The kernel's own code stays, so a trace of nothing else spares the table's megabytes.
        if self.addresses.iter().all(|&it| self.table.is_built_in(it)) {
            return Ok(self.resolve());
        }
        self.unresolved = self.addresses.iter().copied().collect();
        self.read_again(dir)?;
        Ok(self.resolve())
    }

    fn read_again(&mut self, dir: &TracerDir) -> Result<()> {
        (self.table, self.table_read_at) = (FunctionTable::read(dir)?, Instant::now());
        self.add_untraceable(dir)
    }

    fn add_untraceable(&mut self, dir: &TracerDir) -> Result<()> {
        // A module's untraceable code can lie where an earlier module had a function.
        if !self.unresolved.iter().all(|&it| self.table.is_built_in(it)) {
            self.table.add_untraceable(dir)?;
        }
        Ok(())
    }

    fn has_unknown(&self) -> bool {
        let is_unknown = |&address: &u64| self.table.at(address).next().is_none();
        self.unresolved.iter().any(is_unknown)
    }

    fn resolve(&mut self) -> Vec<Object> {
        let mut objects = BTreeMap::new();
        self.unresolved.retain(|&address| {
            let mut is_unknown = true;
            for function in self.table.at(address) {
                is_unknown = false;
                let section = function.section;
                let object = objects
                    .entry((&section.module, section.since))
                    .or_insert_with(|| Object {
                        space: Space::KERNEL,
                        name: section.module.clone(),
                        since: section.since,
                        until: self.table.unloaded_at(section),
                        build_id: section.build_id.clone(),
                        ..Object::default()
                    });
                if self.written.insert((function.address, section.since)) {
                    // The BTF under an unloaded module's name may be that of another build.
                    let is_loaded = object.until.is_none();
                    let signature = is_loaded
                        .then(|| self.signatures.signature(&section.module, function.name));
                    object.symbols.push(Symbol {
                        signature: signature.flatten(),
                        ..Symbol::new(function.address, function.size, function.name)
                    });
                }
            }
            is_unknown
        });
        objects.into_values().collect()
    }
}

/// The base of the kernel's ids, and the build id and load address that match it with a `vmlinux`.
pub(crate) fn kernel_identity(text_base: TextBase) -> Object {
    Object {
        space: Space::KERNEL,
        build_id: build_id(&fs::read("/sys/kernel/notes").unwrap_or_default()).unwrap_or_default(),
        text_address: text_address(),
        text_base: Some(text_base.0),
        debug_package: Some(crate::doctor::debug_package().unwrap_or_default()),
        ..Object::default()
    }
}

fn text_address() -> Option<u64> {
    let mut lines = BufReader::new(File::open("/proc/kallsyms").ok()?)
        .lines()
        .map_while(Result::ok);
    let line = lines.find(|line| line.ends_with(" _stext"))?;
    // `kptr_restrict` turns the address into zeros.
    u64::from_str_radix(line.split(' ').next()?, 16)
        .ok()
        .filter(|&address| address != 0)
}

fn build_id(mut notes: &[u8]) -> Option<String> {
    const GNU_BUILD_ID: usize = 3;
    loop {
        let (header, rest) = notes.split_first_chunk::<12>()?;
        let [name_size, size, kind] =
            bytemuck::cast::<_, [u32; 3]>(*header).map(|field| field as usize);
        let (name, rest) = rest.split_at_checked(name_size.next_multiple_of(4))?;
        if name == b"GNU\0" && kind == GNU_BUILD_ID {
            return rest.get(..size).map(rftrace_debuginfo::build_id_text);
        }
        notes = rest.get(size.next_multiple_of(4)..)?;
    }
}
