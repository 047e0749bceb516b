// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Symbolizer`] finds the names and types of a tree's functions, while modules are loaded and unloaded.

use crate::{
    function_table::{Function, FunctionTable},
    tracer_dir::TracerDir,
};
use anyhow::Result;
use rftrace_analysis::tree;
use rftrace_expression::Signatures;
use rftrace_file::Symbol;
use rftrace_format::{
    errno::Returns,
    record::FunctionId,
    tree::{Entry, Tree},
    wait,
};
use std::{
    collections::{HashMap, HashSet},
    fs,
};

pub(super) struct Symbolizer {
    dir: TracerDir,
    table: FunctionTable,
    /// The state of the modules just before `table` was read.
    modules: Modules,
    /// Whether the table was read after the latest tree was.
    is_fresh: bool,
    /// Whether `uevent_seqnum` has been read for the latest tree.
    has_checked_uevents: bool,
    signatures: Signatures,
    known: HashMap<u64, Symbol>,
    /// The keys of `known` that are in modules, and so are valid only for the latest tree.
    in_modules: Vec<u64>,
}

/// A cheap test of whether the function table is stale. Reading that costs far more.
struct Modules {
    /// `uevent_seqnum`, which changes when a module is loaded or removed, but not when its init fails.
    uevent_seqnum: Vec<u8>,
    /// The modules that have finished their init.
    live: HashSet<String>,
}

impl Symbolizer {
    pub(super) fn load(dir: &TracerDir) -> Result<Self> {
        Ok(Self {
            modules: Modules::read(),
            table: FunctionTable::read(dir)?,
            dir: dir.clone(),
            is_fresh: true,
            has_checked_uevents: false,
            signatures: Signatures::default(),
            known: HashMap::new(),
            in_modules: Vec::new(),
        })
    }

    /// Call it before the first tree is resolved.
    pub(super) fn set_signatures(&mut self, signatures: Signatures) {
        self.signatures = signatures;
    }

    pub(super) fn table(&self) -> &FunctionTable {
        &self.table
    }

    /// Notes that trees have been read, which may be newer than the table.
    pub(super) fn mark_stale(&mut self) {
        self.is_fresh = false;
    }

    /// Looks up the functions of a tree that ended at `time`.
    pub(super) fn resolve(&mut self, tree: Tree<'_>, time: u64) -> Result<()> {
        self.resolve_first(tree, time, usize::MAX)?;
        let base = self.table.text_base;
        let mut pointers = tree::function_pointers(&tree, base).into_iter();
        pointers.try_for_each(|id| self.resolve_address(base.function_address(id), time))?;
        self.resolve_wakers(tree, time)
    }

    fn resolve_wakers(&mut self, tree: Tree<'_>, time: u64) -> Result<()> {
        let start = time.saturating_sub(tree.root().map_or(0, |root| root.duration));
        for entry in tree.entries() {
            let Entry::Wait(wait) = entry else { continue };
            for caller in wait::callers(tree.cause_of(&wait)) {
                let address = self.table.text_base.function_address(caller.function());
                self.resolve_address(address, start + wait.start + wait.sleep.blocked)?;
            }
        }
        Ok(())
    }

    /// Looks up only the root.
    pub(super) fn resolve_root(&mut self, tree: Tree<'_>, time: u64) -> Result<()> {
        self.resolve_first(tree, time, 1)
    }

    fn resolve_first(&mut self, tree: Tree<'_>, time: u64, calls: usize) -> Result<()> {
        for address in self.in_modules.drain(..) {
            self.known.remove(&address);
        }
        let start = time.saturating_sub(tree.root().map_or(0, |root| root.duration));
        self.has_checked_uevents = false;
        for call in tree.all_calls().take(calls) {
            let address = self.table.text_base.function_address(call.function);
            self.resolve_address(address, start + call.start + call.duration)?;
            if let Some(from) = tree.return_address(&call).filter(|_| calls > 1) {
                self.resolve_address(from.call_address(), start + call.start + call.duration)?;
                // A module's section may have no traceable function to tell where it lies.
                self.table.add_untraceable(&self.dir)?;
            }
        }
        Ok(())
    }

    /// Looks up any address in the kernel's code as of `time`. That holds until the next tree.
    pub(super) fn resolve_address(&mut self, address: u64, time: u64) -> Result<()> {
        if self.known.contains_key(&address) {
            return Ok(());
        }
        self.add_untraceable_for(address, time)?;
        let found = function_at(&self.table, address, time);
        if !found
            .as_ref()
            .is_some_and(|it| it.section.module.is_empty())
        {
            self.in_modules.push(address);
            // Code that is not in a live module can come or go without a uevent.
            let is_live = found.is_some_and(|it| {
                it.section.until.is_none() && self.modules.live.contains(&it.section.module)
            });
            let mut has_new_uevents = || {
                !std::mem::replace(&mut self.has_checked_uevents, true)
                    && uevent_seqnum() != self.modules.uevent_seqnum
            };
            if !self.is_fresh && (!is_live || has_new_uevents()) {
                self.refresh()?;
                self.add_untraceable_for(address, time)?;
            }
        }
        if let Some(function) = function_at(&self.table, address, time) {
            let name = match &*function.section.module {
                "" => function.name.into(),
                module => format!("{} [{module}]", function.name),
            };
            let symbol = Symbol {
                signature: self
                    .signatures
                    .signature(&function.section.module, function.name),
                ..Symbol::new(function.address, function.size, name)
            };
            self.known.insert(address, symbol);
        }
        Ok(())
    }

    fn add_untraceable_for(&mut self, address: u64, time: u64) -> Result<()> {
        // A module's untraceable code can lie where an earlier module had a function.
        if function_at(&self.table, address, time).is_none_or(|it| it.section.until.is_some()) {
            self.table.add_untraceable(&self.dir)?;
        }
        Ok(())
    }

    /// The symbol around an address that has been looked up.
    pub(super) fn at(&self, address: u64) -> Option<&Symbol> {
        self.known.get(&address)
    }

    pub(super) fn get(&self, function: FunctionId) -> Option<&Symbol> {
        self.at(self.table.text_base.function_address(function))
    }

    /// The function's name, or else its address.
    pub(super) fn name_of(&self, function: FunctionId) -> String {
        tree::name_of(function, self.get(function), self.table.text_base)
    }

    pub(super) fn returns(&self, function: FunctionId) -> Returns {
        self.get(function).map_or(Returns::Unknown, Symbol::returns)
    }

    fn refresh(&mut self) -> Result<()> {
        self.modules = Modules::read();
        self.table = FunctionTable::read(&self.dir)?;
        self.is_fresh = true;
        self.signatures.forget_modules();
        Ok(())
    }
}

/// The function that was the last to be loaded at `address` before `time`.
pub(super) fn function_at(table: &FunctionTable, address: u64, time: u64) -> Option<Function<'_>> {
    let loaded = table.at(address).filter(|it| it.section.since <= time);
    loaded.max_by_key(|it| it.section.since)
}

impl Modules {
    fn read() -> Self {
        let uevent_seqnum = uevent_seqnum();
        let list = fs::read("/proc/modules").unwrap_or_default();
        let list = String::from_utf8_lossy(&list);
        let live = list.lines().filter(|line| line.contains(" Live "));
        let names = live.filter_map(|line| line.split(' ').next());
        Self {
            uevent_seqnum,
            live: names.map(String::from).collect(),
        }
    }
}

fn uevent_seqnum() -> Vec<u8> {
    fs::read("/sys/kernel/uevent_seqnum").unwrap_or_default()
}
