// SPDX-License-Identifier: GPL-2.0-only

//! `capture`'s side of fetch programs.

use super::ShadowStackTracer;
use crate::recorder::Fetched;
use rftrace_core::probe::shadow_stack::Surroundings;
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::fgraph::{EntryState, TaskVar},
};

impl ShadowStackTracer {
    /// Runs the call's program, unless it is plain that the call will not be traced.
    #[inline(never)]
    pub(super) fn fetch<'a>(
        &'a self,
        cpu: PreemptDisabled<'a>,
        var: TaskVar<'_>,
        site: u64,
        entry: Option<EntryState<'_>>,
    ) -> Fetched<'a> {
        let (recorder, word) = (&*self.recorder, var.as_atomic());
        if recorder.program_at(cpu, site).is_none() {
            return Fetched::default();
        }
        let is_root = match self.tracker.surroundings(word) {
            Surroundings::Traced => recorder.is_root(cpu, site),
            Surroundings::Nothing if !self.has_roots(cpu) || recorder.is_root(cpu, site) => true,
            Surroundings::Nothing | Surroundings::Hidden => return Fetched::default(),
        };
        let fetched = recorder.fetch(cpu, site, entry.and_then(EntryState::registers), is_root);
        self.tracker.subtract(word, fetched.cost);
        fetched
    }
}
