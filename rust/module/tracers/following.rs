// SPDX-License-Identifier: GPL-2.0-only

//! The callbacks of `call_graph` and `capture`, which follow each task's open calls.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

/// Evaluates `$body` with the purpose's sink.
macro_rules! with_sink {
    ($this:ident, |$sink:ident| $body:expr) => {
        match &$this.purpose {
            Purpose::CallGraph(profile) => {
                let $sink = &**profile;
                $body
            }
            Purpose::Capture(tally) => {
                let $sink = &$this.capture(tally);
                $body
            }
        }
    };
}

mod keeper;
mod moment;
mod open_trees;
mod quick;
mod sched;

use crate::{
    recorder::{Reasons, Recorder},
    session::Sizes,
    storage::Kernel,
};
use core::sync::atomic::Ordering;
use kernel::sync::Arc;
use moment::Moment;
use rftrace_core::probe::{
    call_graph,
    capture::{self, Capture},
    shadow_stack::{CallEntry, Level, Position, StackTracker, Verdict},
};
use rftrace_ffi::{
    fgraph::{Entering, Frame, Hooked, Leaving, TaskWord},
    memory::GrowingWords,
    pinned::Pinned,
};
use rftrace_format::{address::function_id, record::Call};

pub(crate) type CallGraph = call_graph::CallGraph<Kernel, GrowingWords>;
pub(crate) type CaptureStats = capture::CaptureStats<GrowingWords>;

/// What the calls are followed for.
#[derive(Clone)]
pub(crate) enum Purpose {
    CallGraph(Arc<CallGraph>),
    Capture(Arc<CaptureStats>),
}

pub(crate) struct Following {
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) tracker: StackTracker<GrowingWords>,
    pub(crate) purpose: Purpose,
    pub(crate) sizes: Sizes,
    /// The site of the function with which a hardware interrupt begins, or zero.
    pub(crate) interrupt_site: u64,
    /// The site of the function that ends an interrupt, after the preemption count has ceased to show it.
    pub(crate) interrupt_exit_site: u64,
    /// The sites of the functions through which an interrupt preempts its task.
    pub(crate) preemption_sites: [u64; 3],
}

impl Following {
    #[inline(never)]
    pub(super) fn general_entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        frame: Frame,
        entering: Option<Entering<'_>>,
    ) -> Hooked {
        Hooked::new(self.follow(cpu, word, frame, entering))
    }

    /// Returns whether to hear of the call's return.
    #[inline(always)]
    fn follow(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        frame: Frame,
        entering: Option<Entering<'_>>,
    ) -> bool {
        let reasons = self.recorder.gate.get();
        if reasons.has(Reasons::FOR_BOTH) && !self.recorder.wants_call(reasons, cpu) {
            if reasons.has(Reasons::OFF | Reasons::PAUSED) {
                self.tracker.require_backfill(word.as_atomic());
            }
            return false;
        }
        let needs_backfill = self.tracker.needs_backfill(word.as_atomic());
        if needs_backfill && !self.backfill_at_entry(cpu, word.as_atomic(), frame) {
            return false;
        }
        let mut moment = Moment::<false>::new(&self.recorder, cpu);
        moment.entering = entering;
        let is_after_interrupt = self.tracker.has_been_interrupted(word.as_atomic());
        let arrival = CallEntry {
            call: call(frame),
            opens_interrupt: frame.site == self.interrupt_site
                || (is_after_interrupt && frame.site == self.interrupt_exit_site),
            opens_preemption: is_after_interrupt
                && self.preemption_sites.iter().any(|&site| site == frame.site),
        };
        let admit = |place| self.admit(reasons, cpu, frame.site, place);
        with_sink!(self, |sink| {
            self.tracker
                .probe(&moment, sink)
                .enter(word.as_atomic(), arrival, admit)
        })
    }

    #[inline(never)]
    pub(super) fn general_exit(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        frame: Frame,
        leaving: Option<Leaving<'_>>,
    ) {
        let mut moment = self.moment(cpu);
        moment.leaving = leaving;
        with_sink!(self, |sink| {
            self.tracker
                .probe(&moment, sink)
                .leave(word.as_atomic(), call(frame))
        });
    }

    #[inline(always)]
    fn capture<'a>(&'a self, tally: &'a CaptureStats) -> Capture<'a, GrowingWords> {
        let pool = self.tracker.pool();
        Capture { pool, stats: tally }
    }

    #[inline(always)]
    fn moment<'a>(&'a self, cpu: Pinned<'a>) -> Moment<'a, false> {
        let mut moment = Moment::new(&self.recorder, cpu);
        moment.is_recording = self.recorder.is_recording(self.recorder.gate.get(), cpu);
        moment
    }

    #[inline(always)]
    fn admit(&self, reasons: Reasons, cpu: Pinned<'_>, site: u64, place: Position) -> Verdict {
        match place {
            _ if reasons.has(Reasons::GRAPH_RULES | Reasons::DEPTH_LIMIT | Reasons::NO_IRQS) => {
                self.admit_by_rules(reasons, cpu, site, place)
            }
            Position::Nested(_) => Verdict::Trace,
            Position::Outermost { .. } => Verdict::Root,
        }
    }

    #[inline(always)]
    fn admit_by_rules(
        &self,
        reasons: Reasons,
        cpu: Pinned<'_>,
        site: u64,
        place: Position,
    ) -> Verdict {
        let rules = self.recorder.graph_rules.get(cpu);
        if rules.is_some_and(|rules| rules.muted.contains(site)) {
            return Verdict::Notrace;
        }
        let roots = rules.and_then(|rules| rules.roots.as_ref());
        let is_listed = || roots.is_some_and(|roots| roots.contains(site));
        let is_profile = matches!(self.purpose, Purpose::CallGraph(_));
        match place {
            Position::Nested(depth) => {
                let limit = self.recorder.max_depth.load(Ordering::Relaxed);
                match limit != 0 && depth >= limit {
                    true => Verdict::Reject,
                    false if !is_profile && is_listed() => Verdict::Root,
                    false => Verdict::Trace,
                }
            }
            Position::Outermost { .. } if is_listed() => Verdict::Root,
            Position::Outermost {
                level: Level::Hardirq | Level::Nmi,
                ..
            } if reasons.has(Reasons::NO_IRQS) => Verdict::Reject,
            Position::Outermost { .. } if roots.is_none() => Verdict::Root,
            // An interrupt inside a root is part of what that root's time went to.
            Position::Outermost { has_outer, .. } if has_outer => Verdict::Trace,
            Position::Outermost { .. } => Verdict::Reject,
        }
    }
}

#[inline(always)]
fn call(frame: Frame) -> Call {
    Call {
        function: function_id(frame.site),
        depth: frame.below,
    }
}
