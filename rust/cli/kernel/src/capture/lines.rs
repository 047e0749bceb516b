// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Lines`] finds the running kernel's debug information for `why` and `slow`.

use super::symbolizer::function_at;
use crate::{function_table::FunctionTable, trace_file::kernel_identity};
use anyhow::Result;
use rftrace_analysis::sources::{DebugPaths, LoadedFile, Sources};
use rftrace_format::address::TextBase;
use std::{cell::RefCell, fs, rc::Rc};

pub(super) struct Lines {
    sources: RefCell<Sources>,
    /// Whether there may be any lines to show. Only then do calls pay for their return addresses.
    pub(super) has_any: bool,
}

impl Lines {
    /// The traced `command` may name modules that it is going to load.
    pub(super) fn find(paths: &DebugPaths, command: &[String], base: TextBase) -> Result<Self> {
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let mut sources = Sources::new(&release, &kernel_identity(base), paths)?;
        let is_separator = |it: char| it.is_whitespace() || ";&|()'\"".contains(it);
        let words = command.iter().flat_map(|word| word.split(is_separator));
        words.clone().for_each(|word| sources.search.guess(word));

        let loaded = fs::read_to_string("/proc/modules").unwrap_or_default();
        let named = words.filter_map(|word| word.rsplit('/').next()?.split(".ko").next());
        let mut modules = out_of_tree(&loaded).chain(named);
        let has_any = sources.has_kernel()
            || !paths.is_empty()
            || modules.any(|name| name != "rftrace" && sources.search.may_have(name));
        Ok(Self {
            sources: sources.into(),
            has_any,
        })
    }

    /// The file of the code that was at `address` at `time`.
    pub(super) fn file_at(
        &self,
        table: &FunctionTable,
        address: u64,
        time: u64,
    ) -> Option<Rc<LoadedFile>> {
        let section = function_at(table, address, time)?.section;
        let (load, symbols) = ((&*section.module, section.since), table.symbols_of(section));
        (self.sources.borrow_mut()).load(load, &section.build_id, symbols)
    }

    /// One line on the debug information that is missing.
    pub(super) fn hint(&self) -> Option<String> {
        self.sources.borrow().hint()
    }
}

/// The names in the text of `/proc/modules` that have the taint `O`. The debug information of the
/// others comes with the kernel's.
fn out_of_tree(modules: &str) -> impl Iterator<Item = &str> {
    modules.lines().filter_map(|line| {
        let (_, taints) = line.rsplit_once('(')?;
        line.split(' ').next().filter(|_| taints.contains('O'))
    })
}
