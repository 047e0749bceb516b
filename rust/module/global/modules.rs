// SPDX-License-Identifier: GPL-2.0-only

//! The module notifier. It reads a module's symbols once, and hands them to every instance.

use super::Global;
use crate::{
    instance::CodeChange,
    storage::enomem,
    symbols::{self, SymbolTable, TextSection},
};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};
use rftrace_ffi::modules::{Change, Module, Watch};

const NO_CODE: Range<u64> = 0..0;

impl Global {
    /// Learns of a module that was loaded before rftrace. There is no instance yet.
    pub(crate) fn add_loaded_module(&self, module: &Module<'_>) -> Result {
        self.section(&mut self.table.lock(), module, module.text())
            .map(drop)
    }

    /// The part of a module that lies in `range`. It is added to `table`, unless it is there.
    fn section(
        &self,
        table: &mut SymbolTable,
        module: &Module<'_>,
        range: Range<u64>,
    ) -> Result<Option<Arc<TextSection>>> {
        if range.is_empty() {
            return Ok(None);
        }
        if let Some(loaded) = table.find(&range) {
            return Ok(Some(loaded.section.clone()));
        }
        let section = symbols::module_section(&self.symbols, module, range)?;
        let mut live = table.without_history().map_err(enomem)?;
        live.load(section.clone(), 0).map_err(enomem)?;
        *table = live;
        Ok(Some(section))
    }
}

impl Watch for Global {
    fn changed(&self, change: Change, module: &Module<'_>) {
        let (text, init_text) = (module.text(), module.init_text());
        let (removed, added) = match change {
            Change::Coming => ([NO_CODE, NO_CODE], [text, init_text]),
            // It may have been coming when rftrace was loaded, or have found no memory then.
            Change::Live => ([init_text, NO_CODE], [text, NO_CODE]),
            Change::Going => ([init_text, text], [NO_CODE, NO_CODE]),
        };
        let mut table = self.table.lock();
        removed.iter().for_each(|range| table.unload(range, 0));
        let change = CodeChange {
            module: module.name(),
            removed,
            added: added.map(|range| self.section(&mut table, module, range)),
            is_new: change == Change::Coming,
        };
        self.instances()
            .for_each(|instance| instance.change_code(&change));
    }
}
