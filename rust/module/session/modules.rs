// SPDX-License-Identifier: GPL-2.0-only

//! Keeping the function table, and all that refers to it, in step with modules.

use super::{Control, Session};
use crate::{functions, storage::enomem};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};
use rftrace_ffi::modules::{Change, Module, Watch};

impl Session {
    /// Learns of a module that came before the session.
    pub(crate) fn add_loaded_module(&self, module: &Module<'_>) -> Result {
        self.add_code(&self.control.lock(), module, module.text(), 0)
    }

    /// Adds a part of a module to the table, unless it is there.
    fn add_code(
        &self,
        control: &Control,
        module: &Module<'_>,
        range: Range<u64>,
        since: u64,
    ) -> Result {
        let old = self.table();
        if range.is_empty() || old.find(&range).is_some() {
            return Ok(());
        }
        let object = functions::module_object(&self.symbols, module, range)?;
        let in_profile = control
            .following
            .profile()
            .and_then(|profile| profile.oldest_name());
        let in_tiers = control.tiers.history().map(|history| history.began);
        let oldest =
            Iterator::chain(in_profile.into_iter(), in_tiers).fold(self.oldest_event()?, u64::min);
        let mut table = old.copy_since(oldest).map_err(enomem)?;
        table
            .load(kernel::sync::Arc::new(object, GFP_KERNEL)?, since)
            .map_err(enomem)?;
        *self.table.lock() = Arc::new(table, GFP_KERNEL)?;
        Ok(())
    }

    fn remove_code(&self, control: &mut Control, range: &Range<u64>, now: u64) {
        let table = self.table();
        if table.find(range).is_none() {
            return;
        }
        if let Some(profile) = control.following.profile() {
            profile.retire(range, now);
        }
        control.tiers.retire(range, now);
        table.unload(range, now);
    }

    /// A time before every event that is held or is still to come.
    fn oldest_event(&self) -> Result<u64> {
        let now = self.recorder.now();
        let mut buffers = self.buffers();
        if buffers.has_reader() {
            // It may have taken raw pages, and not yet read the table.
            return Ok(0);
        }
        let mut times = buffers.all().map(|buffer| buffer.oldest_time(now));
        times.try_fold(now, |oldest, time| Ok(oldest.min(time?.unwrap_or(now))))
    }
}

impl Watch for Session {
    fn changed(&self, change: Change, module: &Module<'_>) {
        let mut control = self.control.lock();
        let now = self.recorder.now();
        if change != Change::Coming {
            self.remove_code(&mut control, &module.init_text(), now);
        }
        let added = match change {
            Change::Coming => [module.text(), module.init_text()]
                .into_iter()
                .try_for_each(|range| self.add_code(&control, module, range, now)),
            // It may have been coming when the session began.
            Change::Live => self.add_code(&control, module, module.text(), 0),
            Change::Going => {
                self.remove_code(&mut control, &module.text(), now);
                Ok(())
            }
        };
        // ftrace would keep the addresses of code that has gone, for the next module to inherit.
        let lists = self.refresh_lists(&mut control);
        if let Err(error) = added.and(lists).and(self.refresh_commands(&mut control)) {
            self.refuse("available_filter_functions", error.into(), module.name());
        }
    }
}
