// SPDX-License-Identifier: GPL-2.0-only

//! `function_graph`'s fast path, for a task all of whose frames are ours. If there are roots, the
//! outermost is one.
//!
//! The depth goes up before an entry is recorded, and down after an exit is. An interrupt in
//! between then looks too deep, which a reader can correct, and never looks like a sibling. A root
//! begins and ends in the same instruction as its depth, or an interrupt's return would end it.

use super::{call, GraphTracer};
use rftrace_core::probe::depth::IN_ROOT;
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::fgraph::{EntryState, GraphFrame, Hooked, ReturnState, TaskVar},
};
use rftrace_format::record::{self, Call};

const INTO_ROOT: i32 = IN_ROOT as i32 + 1;

impl GraphTracer {
    /// Falls back on the slow path.
    #[inline(always)]
    pub(super) fn graph_entry<const HAS_ROOTS: bool>(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        let base = if HAS_ROOTS {
            self.at_entry_in_root
        } else {
            self.at_entry
        };
        let is_root = || {
            let is_outermost = frame.below == 0 && self.at_entry.difference(var.get(), 0) == 0;
            is_outermost && self.recorder.is_root(cpu, frame.site)
        };
        // A root goes on like any call, so that one calibration holds for both.
        if base.difference(var.get(), frame.below) == 0 {
            var.add::<1>();
        } else if HAS_ROOTS && is_root() {
            var.add::<INTO_ROOT>();
        } else {
            return self.slow_entry(cpu, var, entry, frame);
        }
        let mut event = record::call_unmasked::<true>(call(frame, frame.below));
        if !self.recorder.try_record(cpu, &mut event) {
            self.append_entry(cpu, event[0]);
        }
        Hooked::new(true)
    }

    /// The task's variable holds its depth, and nothing else but a root if it `IS_IN_ROOT`.
    #[inline(always)]
    pub(super) fn fast_exit<const IS_IN_ROOT: bool, const HAS_VALUE: bool>(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    ) {
        if cpu.task().return_stack_overruns() != 0 {
            return self.slow_exit(cpu, var, returning, frame);
        }
        let (call, ends_root) = (call(frame, frame.below), IS_IN_ROOT && frame.below == 0);
        if let Some(value) = HAS_VALUE.then(|| returning.value()).flatten() {
            let mut event = record::value_unmasked(call, value);
            if !self.recorder.try_record(cpu, &mut event) {
                return self.append_value(cpu, var, value, event[1], ends_root);
            }
        } else {
            let mut event = record::call_unmasked::<false>(call);
            if !self.recorder.try_record(cpu, &mut event) {
                return self.append_exit(cpu, var, event[0], ends_root);
            }
        }
        ascend(var, ends_root);
    }

    #[cold]
    #[inline(never)]
    fn append_entry(&self, cpu: PreemptDisabled<'_>, event: u64) {
        self.recorder.record_slowly(cpu, &[event]);
    }

    #[cold]
    #[inline(never)]
    fn append_exit(&self, cpu: PreemptDisabled<'_>, var: TaskVar<'_>, event: u64, ends_root: bool) {
        self.recorder.record_slowly(cpu, &[event]);
        ascend(var, ends_root);
    }

    #[cold]
    #[inline(never)]
    fn append_value(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        value: u64,
        call: u64,
        ends_root: bool,
    ) {
        let event = record::value_unmasked(Call::decode(call), value);
        self.recorder.record_slowly(cpu, &event);
        ascend(var, ends_root);
    }
}

#[inline(always)]
fn ascend(var: TaskVar<'_>, ends_root: bool) {
    if ends_root {
        var.add::<{ -INTO_ROOT }>();
    } else {
        var.add::<-1>();
    }
}
