// SPDX-License-Identifier: GPL-2.0-only

//! `function_graph`'s side of fetch programs.

use super::GraphTracer;
use crate::recorder::Fetched;
use rftrace_core::probe::flags::TraceFlags;
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::fgraph::{EntryState, GraphFrame, TaskVar},
};
use rftrace_format::{
    cost::FRACTION_BITS,
    record::{self, Call, Cause},
};

impl GraphTracer {
    /// Runs the call's program, unless the filters would not show the call. This comes before the
    /// task's state changes, so that no interrupt is traced inside a call whose condition is false.
    #[inline(never)]
    pub(super) fn fetch<'a>(
        &'a self,
        cpu: PreemptDisabled<'a>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> Fetched<'a> {
        let (recorder, flags) = (&*self.recorder, self.recorder.flags.get());
        let is_shown = || {
            let outside = self.update(cpu, var, frame.below, |state| *state);
            let inside = self.admit(flags, cpu, frame.site, outside, false);
            inside.is_ok_and(|inside| !inside.in_notrace)
        };
        if recorder.program_at(cpu, frame.site).is_some() && is_shown() {
            recorder.fetch(cpu, frame.site, entry.registers(), false)
        } else {
            Fetched::default()
        }
    }

    /// Records the values and what they have cost. The call's entry has yet to be timed.
    #[inline(never)]
    pub(super) fn record_fetched(
        &self,
        cpu: PreemptDisabled<'_>,
        call: Call,
        fetched: &Fetched<'_>,
    ) {
        let recorder = &*self.recorder;
        recorder.record_values(cpu, call, fetched.values());
        if fetched.cost == 0 {
            return;
        }
        let cost = u64::from(fetched.cost);
        if fetched.is_rejected || recorder.flags.has(TraceFlags::THRESHOLD) {
            recorder.add_unrecorded_cost(cpu, cost);
        } else {
            let nanoseconds = cost >> FRACTION_BITS;
            recorder.record_slowly(cpu, &record::overhead(nanoseconds, Cause::SlowPath));
        }
    }
}
