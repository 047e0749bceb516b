// SPDX-License-Identifier: GPL-2.0-only

//! Keeping an instance's symbol table, and all that refers to it, in step with modules.

use super::{Control, Instance};
use crate::{failure::Failure, storage::enomem, symbols::TextSection};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::config::{plan::Cause, settings::FunctionList};

/// The code that has come or gone with one step of a module's life.
pub(crate) struct CodeChange<'a> {
    pub(crate) module: &'a [u8],
    pub(crate) removed: [Range<u64>; 2],
    pub(crate) added: [Result<Option<Arc<TextSection>>>; 2],
    /// The added code has not run yet. Otherwise it counts as having always been there.
    pub(crate) is_new: bool,
}

impl Instance {
    pub(crate) fn change_code(&self, change: &CodeChange<'_>) {
        let mut control = self.control.lock();
        let now = self.recorder.now();
        for range in &change.removed {
            self.remove_code(&mut control, range, now);
        }
        let since = if change.is_new { now } else { 0 };
        let added = change
            .added
            .iter()
            .try_for_each(|section| match section.clone()? {
                Some(section) => self.add_code(&control, section, since),
                None => Ok(()),
            });

        // ftrace would keep the addresses of code that has gone, for the next module to inherit.
        let lists = self.refresh_lists(&mut control);
        let triggers = self.refresh_triggers(&mut control);
        if let Err(failure) = added.map_err(Failure::from).and(lists).and(triggers) {
            self.log_error("available_filter_functions", failure, change.module);
        }
        self.update_calibration(&mut control);
    }

    /// Adds a section to the table, unless it is there.
    fn add_code(&self, control: &Control, section: Arc<TextSection>, since: u64) -> Result {
        let old = self.table();
        if old.find(section.range()).is_some() {
            return Ok(());
        }
        let in_call_graph = control
            .call_graph
            .graph
            .as_ref()
            .and_then(|it| it.oldest_name());
        let in_tiers = control.tier_history().map(|history| history.began);
        let oldest = Iterator::chain(in_call_graph.into_iter(), in_tiers)
            .fold(self.oldest_event()?, u64::min);
        let mut table = old.copy_since(oldest).map_err(enomem)?;
        table.load(section, since).map_err(enomem)?;
        self.set_table(Arc::new(table, GFP_KERNEL)?);
        Ok(())
    }

    fn remove_code(&self, control: &mut Control, range: &Range<u64>, now: u64) {
        let table = self.table();
        if table.find(range).is_none() {
            return;
        }
        if let Some(graph) = &control.call_graph.graph {
            graph.retire(range, now);
        }
        control.retire_tiers(range, now);
        table.unload(range, now);
    }

    /// A time before every event that is held or is still to come.
    fn oldest_event(&self) -> Result<u64> {
        let (now, buffers) = (self.recorder.now(), self.buffers());
        if buffers.has_reader() {
            // It may have taken raw pages, and not yet read the table.
            return Ok(0);
        }
        let mut times = buffers.all().map(|buffer| buffer.oldest_time(now));
        times.try_fold(now, |oldest, time| Ok(oldest.min(time?.unwrap_or(now))))
    }

    /// Applies the words that have waited for a module, and selects the sites again.
    fn refresh_lists(&self, control: &mut Control) -> Result<(), Failure> {
        let mut change = control.new_change(Cause::Functions);
        for list in FunctionList::ALL {
            let filter = control.settings.filter(list);
            if filter.waiting().next().is_some() {
                self.set_filter(&mut change.settings, list, filter.copy(&self.table())?)?;
            }
        }
        self.apply(control, change)
    }

    /// Drops the triggers of functions that have left memory.
    fn refresh_triggers(&self, control: &mut Control) -> Result<(), Failure> {
        let Some(old) = control.settings.triggers.clone() else {
            return Ok(());
        };
        let mut change = control.new_change(Cause::Other);
        change.settings.set_triggers(&old, &self.table())?;
        let kept = change
            .settings
            .triggers
            .as_ref()
            .map_or(0, |it| it.all().len());
        if kept == old.all().len() {
            return Ok(());
        }
        self.apply(control, change)
    }
}
