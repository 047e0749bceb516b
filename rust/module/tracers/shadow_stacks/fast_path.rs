// SPDX-License-Identifier: GPL-2.0-only

//! The fast paths of `call_graph` and `capture`, at entry and return. That of a nested call falls
//! back on that of an outermost one, and that on the slow path.

use super::{call, CallGraph, CallbackContext, CaptureStats, Consumer, ShadowStackTracer};
use kernel::sync::ArcBorrow;
use rftrace_core::probe::flags::TraceFlags;
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::fgraph::{FastEntry, GraphFrame, Handler, Hooked, NewCall, ReturnState, TaskVar},
};

/// Evaluates `$probe.$method(..)` in a context of the fast path.
macro_rules! fast {
    ($this:ident, $cpu:ident, $returning:expr, $consumer:expr, $method:ident($var:ident, $frame:ident)) => {{
        let mut context = CallbackContext::<true>::new(&$this.recorder, $cpu);
        context.returning = $returning;
        $this
            .tracker
            .probe(&context, $consumer)
            .$method($var.as_atomic(), call($frame))
    }};
}

impl<H: Handler> FastEntry<H> for ShadowStackTracer {
    #[inline(always)]
    fn push_and_enter<const HAS_ROOTS: bool>(&self, call: NewCall<'_, H>) {
        match &self.consumer {
            // Without roots it is `function_graph`'s fast path that is in line.
            Consumer::CallGraph(call_graph) if HAS_ROOTS => {
                call.push(|cpu, var, _, frame| self.enter_call_graph(cpu, var, frame, call_graph))
            }
            Consumer::CallGraph(call_graph) => {
                push_for_call_graph(call, self, call_graph.as_arc_borrow())
            }
            Consumer::Capture(stats) => push_for_capture(call, self, stats.as_arc_borrow()),
        }
    }
}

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
                self.offer_to_call_graph(cpu, var, frame, call_graph.as_arc_borrow())
            }
            Consumer::Capture(stats) => {
                self.offer_to_capture(cpu, var, frame, stats.as_arc_borrow())
            }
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
                self.leave_call_graph(cpu, var, returning, frame, call_graph.as_arc_borrow())
            }
            Consumer::Capture(stats) => {
                self.leave_capture(cpu, var, returning, frame, stats.as_arc_borrow())
            }
        }
    }

    #[inline(never)]
    fn offer_to_call_graph(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
        call_graph: ArcBorrow<'_, CallGraph>,
    ) -> Hooked {
        self.enter_call_graph(cpu, var, frame, &call_graph)
    }

    #[inline(never)]
    fn offer_to_capture(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
        stats: ArcBorrow<'_, CaptureStats>,
    ) -> Hooked {
        self.enter_capture(cpu, var, frame, &stats)
    }

    #[inline(always)]
    fn enter_call_graph(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
        call_graph: &CallGraph,
    ) -> Hooked {
        if self.needs_slow_entry(frame) {
            self.slow_entry(cpu, var, frame, None)
        } else if fast!(self, cpu, None, call_graph, try_enter(var, frame)) {
            Hooked::new(true)
        } else {
            self.begin_call_graph(cpu, var, frame)
        }
    }

    /// To `capture`, a root inside another is one too.
    #[inline(always)]
    fn enter_capture(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
        stats: &CaptureStats,
    ) -> Hooked {
        if self.needs_slow_entry(frame) {
            self.slow_entry(cpu, var, frame, None)
        } else if self.recorder.is_root(cpu, frame.site) {
            self.begin_capture(cpu, var, frame)
        } else if fast!(self, cpu, None, &self.capture(stats), try_enter(var, frame)) {
            Hooked::new(true)
        } else if self.has_roots(cpu) {
            self.slow_entry(cpu, var, frame, None)
        } else {
            self.begin_capture(cpu, var, frame)
        }
    }

    /// The trampoline tests the other flags while it can still be preempted. That is too early for
    /// these, since the timebase changes once an RCU section has passed.
    #[inline(always)]
    fn needs_slow_entry(&self, frame: GraphFrame) -> bool {
        frame.site == self.interrupt_site || self.recorder.flags.has(TraceFlags::SLOW_CLOCK)
    }

    #[inline(never)]
    fn begin_call_graph(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        match &self.consumer {
            _ if self.has_roots(cpu) && !self.recorder.is_root(cpu, frame.site) => {
                self.slow_entry(cpu, var, frame, None)
            }
            Consumer::CallGraph(call_graph)
                if fast!(
                    self,
                    cpu,
                    None,
                    &**call_graph,
                    try_enter_outermost(var, frame)
                ) =>
            {
                Hooked::new(true)
            }
            _ => self.begin_uncached(cpu, var, frame),
        }
    }

    /// The call is a root, if it is outermost.
    #[inline(never)]
    fn begin_capture(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        match &self.consumer {
            Consumer::Capture(stats)
                if fast!(
                    self,
                    cpu,
                    None,
                    &self.capture(stats),
                    try_enter_outermost(var, frame)
                ) =>
            {
                Hooked::new(true)
            }
            _ => self.begin_uncached(cpu, var, frame),
        }
    }

    /// Likewise.
    #[inline(never)]
    fn begin_uncached(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        if with_consumer!(self, |consumer| fast!(
            self,
            cpu,
            None,
            consumer,
            refill_and_enter_outermost(var, frame)
        )) {
            Hooked::new(true)
        } else {
            self.slow_entry(cpu, var, frame, None)
        }
    }

    #[inline(never)]
    fn leave_call_graph(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
        call_graph: ArcBorrow<'_, CallGraph>,
    ) {
        if !fast!(self, cpu, None, &*call_graph, try_leave(var, frame)) {
            self.end_call_graph(cpu, var, returning, frame, call_graph);
        }
    }

    #[inline(never)]
    fn end_call_graph(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
        call_graph: ArcBorrow<'_, CallGraph>,
    ) {
        if !fast!(
            self,
            cpu,
            None,
            &*call_graph,
            try_leave_outermost(var, frame)
        ) {
            self.slow_exit(cpu, var, frame, Some(returning));
        }
    }

    #[inline(never)]
    fn leave_capture(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
        stats: ArcBorrow<'_, CaptureStats>,
    ) {
        if !fast!(
            self,
            cpu,
            Some(returning),
            &self.capture(&stats),
            try_leave(var, frame)
        ) {
            self.end_capture(cpu, var, returning, frame, stats);
        }
    }

    #[inline(never)]
    fn end_capture(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
        stats: ArcBorrow<'_, CaptureStats>,
    ) {
        if !fast!(
            self,
            cpu,
            Some(returning),
            &self.capture(&stats),
            try_leave_outermost(var, frame)
        ) {
            self.slow_exit(cpu, var, frame, Some(returning));
        }
    }
}

// The order of these two functions' arguments spares the trampoline's from being moved.

#[inline(never)]
fn push_for_call_graph<H: Handler>(
    call: NewCall<'_, H>,
    tracer: &ShadowStackTracer,
    call_graph: ArcBorrow<'_, CallGraph>,
) {
    call.push(|cpu, var, _, frame| tracer.enter_call_graph(cpu, var, frame, &call_graph));
}

#[inline(never)]
fn push_for_capture<H: Handler>(
    call: NewCall<'_, H>,
    tracer: &ShadowStackTracer,
    stats: ArcBorrow<'_, CaptureStats>,
) {
    call.push(|cpu, var, _, frame| tracer.enter_capture(cpu, var, frame, &stats));
}
