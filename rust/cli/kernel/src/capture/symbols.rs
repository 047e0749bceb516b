// SPDX-License-Identifier: MIT OR Apache-2.0

//! Names and types for the functions of a tree, while modules come and go.

use crate::{btf::Types, table::Table};
use anyhow::Result;
use rftrace_core::{record::FunctionId, table::function_address, tree::Tree};
use rftrace_file::Symbol;
use std::{collections::HashMap, fs};

pub(super) struct Symbols {
    table: Table,
    /// What [`device_events`] said before the table was read.
    table_age: Vec<u8>,
    types: Types,
    known: HashMap<u64, Symbol>,
    /// Those of `known` that hold only for the latest tree.
    in_modules: Vec<u64>,
}

impl Symbols {
    pub(super) fn load() -> Result<Self> {
        Ok(Self {
            table_age: device_events(),
            table: Table::read()?,
            types: Types::load(),
            known: HashMap::new(),
            in_modules: Vec::new(),
        })
    }

    /// Looks up the functions of a tree that ended at `time`.
    pub(super) fn learn(&mut self, tree: Tree<'_>, time: u64) -> Result<()> {
        for address in self.in_modules.drain(..) {
            self.known.remove(&address);
        }
        let start = time.saturating_sub(tree.root().map_or(0, |root| root.duration));
        let mut is_checked = false;
        for call in tree.calls() {
            let address = function_address(call.function);
            if self.known.contains_key(&address) {
                continue;
            }
            let is_built_in = self.table.at(address).any(|it| it.code.module.is_empty());
            if !is_built_in {
                self.in_modules.push(address);
                if !std::mem::replace(&mut is_checked, true) {
                    self.refresh()?;
                }
            }
            let candidates = self.table.at(address);
            let loaded = candidates
                .filter(|it| is_built_in || it.code.since <= start + call.start + call.duration);
            if let Some(function) = loaded.max_by_key(|it| it.code.since) {
                let module = &function.code.module;
                let name = match is_built_in {
                    true => function.name.into(),
                    false => format!("{} [{module}]", function.name),
                };
                let signature = self.types.signature(module, function.name);
                self.known.insert(
                    address,
                    Symbol {
                        signature,
                        ..Symbol::new(function.address, function.size, name)
                    },
                );
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, function: FunctionId) -> Option<&Symbol> {
        self.known.get(&function_address(function))
    }

    fn refresh(&mut self) -> Result<()> {
        let age = device_events();
        if age != self.table_age {
            (self.table, self.table_age) = (Table::read()?, age);
            self.types.forget_modules();
        }
        Ok(())
    }
}

/// A number that changes when a module comes or goes, and costs far less to read than the table.
fn device_events() -> Vec<u8> {
    fs::read("/sys/kernel/uevent_seqnum").unwrap_or_default()
}
