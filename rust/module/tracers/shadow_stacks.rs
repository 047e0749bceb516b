// SPDX-License-Identifier: GPL-2.0-only

//! [`ShadowStackTracer`]: the callbacks of `call_graph` and `capture`, and their slow path.

/// Evaluates `$body` with the tracer's `StackConsumer`, as its own type.
macro_rules! with_consumer {
    ($this:ident, |$consumer:ident| $body:expr) => {
        match &$this.consumer {
            Consumer::CallGraph(call_graph) => {
                let $consumer = &**call_graph;
                $body
            }
            Consumer::Capture(stats) => {
                let $consumer = &$this.capture(stats);
                $body
            }
        }
    };
}

mod capture_policy;
mod context;
mod fast_path;
mod fetch;
mod open_trees;
mod sched;

use crate::{
    recorder::{Fetched, Recorder},
    storage::Kernel,
};
use context::CallbackContext;
use core::sync::atomic::Ordering;
use kernel::sync::Arc;
use rftrace_core::probe::{
    call_graph,
    capture::{self, Capture},
    flags::TraceFlags,
    shadow_stack::{CallEntry, Level, Position, StackTracker, Verdict},
};
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::fgraph::{EntryState, GraphFrame, Hooked, ReturnState, TaskVar},
    memory::GrowingWords,
};
use rftrace_format::{address::function_id, record::Call};

pub(crate) type CallGraph = call_graph::CallGraph<Kernel, GrowingWords>;
pub(crate) type CaptureStats = capture::CaptureStats<GrowingWords>;

/// What the shadow stacks feed.
#[derive(Clone)]
pub(crate) enum Consumer {
    CallGraph(Arc<CallGraph>),
    Capture(Arc<CaptureStats>),
}

pub(crate) struct ShadowStackTracer {
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) tracker: StackTracker<GrowingWords>,
    pub(crate) consumer: Consumer,

    /// The site of the function with which a hardware interrupt begins, or zero.
    pub(crate) interrupt_site: u64,
    /// The site of the function that ends an interrupt, after the preemption count has ceased to show it.
    pub(crate) interrupt_exit_site: u64,
    /// The sites of the functions through which an interrupt preempts its task.
    pub(crate) preemption_sites: [u64; 3],
}

impl ShadowStackTracer {
    #[inline(never)]
    pub(super) fn slow_entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
        entry: Option<EntryState<'_>>,
    ) -> Hooked {
        Hooked::new(self.enter(cpu, var, frame, entry))
    }

    /// Returns whether to hook the call's return.
    #[inline(always)]
    fn enter(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
        entry: Option<EntryState<'_>>,
    ) -> bool {
        let flags = self.recorder.flags.get();
        if flags.has(TraceFlags::FOR_ALL) && !self.recorder.wants_call(flags, cpu) {
            if flags.has(TraceFlags::OFF | TraceFlags::PAUSED) {
                self.tracker.require_backfill(var.as_atomic());
            }
            return false;
        }
        let needs_backfill = self.tracker.needs_backfill(var.as_atomic());
        if needs_backfill && !self.backfill_at_entry(cpu, var.as_atomic(), frame) {
            return false;
        }
        let fetched = if flags.has(TraceFlags::FETCH) {
            self.fetch(cpu, var, frame.site, entry)
        } else {
            Fetched::default()
        };
        let mut context = CallbackContext::<false>::new(&self.recorder, cpu);
        (context.entry, context.fetched) = (entry, Some(&fetched));
        let is_after_interrupt = self.tracker.has_been_interrupted(var.as_atomic());
        let call_entry = CallEntry {
            call: call(frame),
            opens_interrupt: frame.site == self.interrupt_site
                || (is_after_interrupt && frame.site == self.interrupt_exit_site),
            opens_preemption: is_after_interrupt
                && self.preemption_sites.iter().any(|&site| site == frame.site),
        };
        let admit = |position| match self.admit(flags, cpu, frame.site, position) {
            Verdict::Trace | Verdict::Root if fetched.is_rejected => Verdict::Notrace,
            verdict => verdict,
        };
        let is_hooked = with_consumer!(self, |consumer| {
            self.tracker
                .probe(&context, consumer)
                .enter(var.as_atomic(), call_entry, admit)
        });
        if is_hooked && !fetched.values().is_empty() {
            let inside = self.recorder.cost.fetch_inside();
            self.tracker.subtract(var.as_atomic(), inside);
        }
        is_hooked
    }

    #[inline(never)]
    pub(super) fn slow_exit(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frame: GraphFrame,
        returning: Option<ReturnState<'_>>,
    ) {
        let mut context = self.context(cpu);
        context.returning = returning;
        with_consumer!(self, |consumer| {
            self.tracker
                .probe(&context, consumer)
                .leave(var.as_atomic(), call(frame))
        });
    }

    #[inline(always)]
    fn capture<'a>(&'a self, stats: &'a CaptureStats) -> Capture<'a, GrowingWords> {
        let pool = self.tracker.pool();
        Capture { pool, stats }
    }

    #[inline(always)]
    fn context<'a>(&'a self, cpu: PreemptDisabled<'a>) -> CallbackContext<'a, false> {
        let mut context = CallbackContext::new(&self.recorder, cpu);
        context.is_recording = self.recorder.is_recording(self.recorder.flags.get(), cpu);
        context
    }

    #[inline(always)]
    fn admit(
        &self,
        flags: TraceFlags,
        cpu: PreemptDisabled<'_>,
        site: u64,
        position: Position,
    ) -> Verdict {
        match position {
            _ if flags
                .has(TraceFlags::GRAPH_FILTERS | TraceFlags::DEPTH_LIMIT | TraceFlags::NO_IRQS) =>
            {
                self.admit_by_filters(flags, cpu, site, position)
            }
            Position::Nested(_) => Verdict::Trace,
            Position::Outermost { .. } => Verdict::Root,
        }
    }

    #[inline(always)]
    fn admit_by_filters(
        &self,
        flags: TraceFlags,
        cpu: PreemptDisabled<'_>,
        site: u64,
        position: Position,
    ) -> Verdict {
        let filters = self.recorder.rcu.graph_filters.get(cpu);
        if filters.is_some_and(|filters| filters.notrace.contains(site)) {
            return Verdict::Notrace;
        }
        let roots = filters.and_then(|filters| filters.roots.as_ref());
        let is_listed = || roots.is_some_and(|roots| roots.contains(site));
        let is_call_graph = matches!(self.consumer, Consumer::CallGraph(_));
        match position {
            Position::Nested(depth) => {
                let limit = self.recorder.max_depth.load(Ordering::Relaxed);
                if limit != 0 && depth >= limit {
                    Verdict::Reject
                } else if !is_call_graph && is_listed() {
                    Verdict::Root
                } else {
                    Verdict::Trace
                }
            }
            Position::Outermost { .. } if is_listed() => Verdict::Root,
            Position::Outermost {
                level: Level::Hardirq | Level::Nmi,
                ..
            } if flags.has(TraceFlags::NO_IRQS) => Verdict::Reject,
            Position::Outermost { .. } if roots.is_none() => Verdict::Root,
            // An interrupt inside a root is part of what that root's time went to.
            Position::Outermost { has_outer, .. } if has_outer => Verdict::Trace,
            Position::Outermost { .. } => Verdict::Reject,
        }
    }
}

#[inline(always)]
fn call(frame: GraphFrame) -> Call {
    Call {
        function: function_id(frame.site),
        depth: frame.below,
    }
}
