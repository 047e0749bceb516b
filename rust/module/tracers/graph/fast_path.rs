// SPDX-License-Identifier: GPL-2.0-only

//! `function_graph`'s fast path, for a task all of whose frames are ours.
//!
//! The depth goes up before an entry is recorded, and down after an exit is. An interrupt in
//! between then looks too deep, which a reader can correct, and never looks like a sibling.

use super::{call, GraphTracer};
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::fgraph::{GraphFrame, Hooked, TaskVar},
};
use rftrace_format::record;

impl GraphTracer {
    #[inline(always)]
    pub(super) fn entry_is_fast(&self, var: TaskVar<'_>, frame: GraphFrame) -> bool {
        self.generation.is_tag_of(var.get(), frame.below)
    }

    #[inline(always)]
    pub(super) fn exit_is_fast(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
    ) -> bool {
        self.generation
            .is_tag_of(var.get().wrapping_sub(1), frame.below)
            && cpu.task().return_stack_overruns() == 0
    }

    #[inline(always)]
    pub(super) fn fast_entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        var.add::<1>();
        let mut event = record::call_unmasked::<true>(call(frame, frame.below));
        if self.recorder.try_record(cpu, &mut event) {
            Hooked::new(true)
        } else {
            self.append_entry(cpu, event[0])
        }
    }

    #[inline(always)]
    pub(super) fn fast_exit(&self, cpu: PreemptDisabled<'_>, var: TaskVar<'_>, frame: GraphFrame) {
        let mut event = record::call_unmasked::<false>(call(frame, frame.below));
        if !self.recorder.try_record(cpu, &mut event) {
            return self.append_exit(cpu, var, event[0]);
        }
        var.add::<-1>();
    }

    #[cold]
    #[inline(never)]
    fn append_entry(&self, cpu: PreemptDisabled<'_>, event: u64) -> Hooked {
        self.recorder.record_slowly(cpu, &[event]);
        Hooked::new(true)
    }

    #[cold]
    #[inline(never)]
    fn append_exit(&self, cpu: PreemptDisabled<'_>, var: TaskVar<'_>, event: u64) {
        self.recorder.record_slowly(cpu, &[event]);
        var.add::<-1>();
    }
}
