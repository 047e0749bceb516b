// SPDX-License-Identifier: GPL-2.0-only

//! The fast paths of `call_graph` and `capture`, at entry and return. Each falls back on the slow path.

use super::{call, CallGraph, CallbackContext, CaptureStats, Consumer, ShadowStackTracer};
use kernel::sync::ArcBorrow;
use rftrace_core::probe::{flags::TraceFlags, shadow_stack::StackConsumer};
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::fgraph::{GraphFrame, Hooked, ReturnState, TaskVar},
};

impl ShadowStackTracer {
    /// Not for use while arguments are recorded. Without them, all that the slow path needs stays in
    /// registers.
    #[inline(always)]
    pub(in crate::tracers) fn fast_entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        match &self.consumer {
            Consumer::CallGraph(call_graph) => {
                self.enter_call_graph(cpu, call_graph.as_arc_borrow(), var, frame)
            }
            Consumer::Capture(stats) => self.enter_capture(cpu, var, stats.as_arc_borrow(), frame),
        }
    }

    #[inline(always)]
    pub(in crate::tracers) fn fast_exit(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    ) {
        match &self.consumer {
            Consumer::CallGraph(call_graph) => {
                self.leave_call_graph(cpu, call_graph.as_arc_borrow(), var, frame)
            }
            Consumer::Capture(stats) => self.leave_capture(cpu, var, returning, frame, stats),
        }
    }

    #[inline(never)]
    fn enter_call_graph(
        &self,
        cpu: PreemptDisabled<'_>,
        call_graph: ArcBorrow<'_, CallGraph>,
        var: TaskVar<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        if self.try_enter(cpu, var, frame, &*call_graph) {
            Hooked::new(true)
        } else {
            self.slow_entry(cpu, var, frame, None)
        }
    }

    #[inline(never)]
    fn enter_capture(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        stats: ArcBorrow<'_, CaptureStats>,
        frame: GraphFrame,
    ) -> Hooked {
        let is_root = self.recorder.is_root(cpu, frame.site);
        if !is_root && self.try_enter(cpu, var, frame, &self.capture(&stats)) {
            Hooked::new(true)
        } else {
            self.slow_entry(cpu, var, frame, None)
        }
    }

    #[inline(never)]
    fn leave_call_graph(
        &self,
        cpu: PreemptDisabled<'_>,
        call_graph: ArcBorrow<'_, CallGraph>,
        var: TaskVar<'_>,
        frame: GraphFrame,
    ) {
        if !self.try_leave(cpu, var, None, frame, &*call_graph) {
            self.slow_exit(cpu, var, frame, None);
        }
    }

    #[inline(never)]
    fn leave_capture(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
        stats: &CaptureStats,
    ) {
        if !self.try_leave(cpu, var, Some(returning), frame, &self.capture(stats)) {
            self.slow_exit(cpu, var, frame, Some(returning));
        }
    }

    #[inline(always)]
    fn try_enter<'a>(
        &'a self,
        cpu: PreemptDisabled<'a>,
        var: TaskVar<'_>,
        frame: GraphFrame,
        consumer: &impl StackConsumer<CallbackContext<'a, true>>,
    ) -> bool {
        let recorder = &*self.recorder;
        // The trampoline tests the other flags while it can still be preempted, which is too early
        // for these: the timebase changes once an RCU section has passed.
        if frame.site == self.interrupt_site || recorder.flags.has(TraceFlags::SLOW_CLOCK) {
            return false;
        }
        let context = CallbackContext::new(recorder, cpu);
        self.tracker
            .probe(&context, consumer)
            .try_enter(var.as_atomic(), call(frame))
    }

    #[inline(always)]
    fn try_leave<'a>(
        &'a self,
        cpu: PreemptDisabled<'a>,
        var: TaskVar<'_>,
        returning: Option<ReturnState<'a>>,
        frame: GraphFrame,
        consumer: &impl StackConsumer<CallbackContext<'a, true>>,
    ) -> bool {
        let recorder = &*self.recorder;
        let mut context = CallbackContext::new(recorder, cpu);
        context.returning = returning;
        self.tracker
            .probe(&context, consumer)
            .try_leave(var.as_atomic(), call(frame))
    }
}
