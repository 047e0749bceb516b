// SPDX-License-Identifier: GPL-2.0-only

//! Timing calls for `hot_action=mute`, around whichever path records them.
//!
//! The timing begins last and ends first, so that it holds little of the tracer's own time.

use super::{call, GraphTracer};
use rftrace_core::probe::{flags::TraceFlags, shadow_stack::Level};
use rftrace_ffi::{arch::CpuState, context::PreemptDisabled, hooks::fgraph::GraphFrame};

impl GraphTracer {
    #[inline(always)]
    pub(super) fn begin_timing(&self, cpu: PreemptDisabled<'_>, frame: GraphFrame) {
        let recorder = &*self.recorder;
        if let Some(counters) = recorder.counters(cpu) {
            let (call, level) = (call(frame, frame.below), Level::of(CpuState::count_now()));
            counters.begin(call, cpu.task().pid(), level, || {
                recorder.clock().now_unchecked()
            });
        }
    }

    /// Ends the timing of an ordinary call, and leaves any other to [`Self::end_timing`]. It calls
    /// nothing, and so saves few registers.
    #[inline(always)]
    pub(super) fn try_end_timing(&self, cpu: PreemptDisabled<'_>, frame: GraphFrame) -> bool {
        let recorder = &*self.recorder;
        let flags = recorder.flags.get() & (TraceFlags::MUTING | TraceFlags::SLOW_CLOCK);
        flags == TraceFlags::MUTING
            && recorder.counters(cpu).is_some_and(|counters| {
                let now = || recorder.clock().fast_now();
                counters.try_end(call(frame, frame.below), cpu.task().pid(), now)
            })
    }

    #[inline(always)]
    pub(super) fn end_timing(&self, cpu: PreemptDisabled<'_>, frame: GraphFrame) {
        let recorder = &*self.recorder;
        let is_timed = recorder.flags.has(TraceFlags::MUTING);
        if let Some(counters) = is_timed.then(|| recorder.counters(cpu)).flatten() {
            let now = recorder.clock().now_unchecked();
            counters.end(call(frame, frame.below), cpu.task().pid(), now);
        }
    }
}
