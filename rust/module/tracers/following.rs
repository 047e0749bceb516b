// SPDX-License-Identifier: GPL-2.0-only

//! The callbacks of `call_graph` and `capture`, which follow each task's open calls.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

mod moment;
mod quick;

use crate::{
    recorder::{Reasons, Recorder},
    storage::Kernel,
};
use core::sync::atomic::Ordering;
use kernel::sync::Arc;
use moment::Moment;
use rftrace_core::{
    capture::{self, Capture},
    follow::{Admission, Arrival, Follower, Level, Place},
    profile,
    record::Call,
    table::function_id,
};
use rftrace_ffi::{
    fgraph::{self, Entering, Frame, Hooked, Leaving, TaskWord},
    guarded,
    memory::Words,
    pinned::{CpuState, Pinned, Task},
    tracepoints,
};

pub(crate) type Profile = profile::Profile<Kernel, Words>;
pub(crate) type Tally = capture::Tally<Words>;

/// What the calls are followed for.
#[derive(Clone)]
pub(crate) enum Purpose {
    Profile(Arc<Profile>),
    Capture(Arc<Tally>),
}

pub(crate) struct Following {
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) follower: Follower<Words>,
    pub(crate) purpose: Purpose,
    /// The site of the function with which a hardware interrupt begins, or zero.
    pub(crate) interrupt_site: u64,
}

/// Evaluates `$body` with the purpose's sink.
macro_rules! with_sink {
    ($this:ident, |$sink:ident| $body:expr) => {
        match &$this.purpose {
            Purpose::Profile(profile) => {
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
                self.follower.set_stranger(word.as_atomic(), true);
            }
            return false;
        }
        if self.follower.is_stranger(word.as_atomic()) {
            if let Some(is_hooked) = self.meet(cpu, word, frame) {
                return is_hooked;
            }
        }
        let mut moment = Moment::<false>::new(&self.recorder, cpu);
        moment.entering = entering;
        let arrival = Arrival {
            call: call(frame),
            opens_interrupt: frame.site == self.interrupt_site,
        };
        let admit = |place| self.admit(reasons, cpu, frame.site, place);
        with_sink!(self, |sink| {
            self.follower
                .enter((&moment, sink), word.as_atomic(), arrival, admit)
        })
    }

    /// Deals with the entry if the task is inside calls that began before the trace.
    #[cold]
    #[inline(never)]
    fn meet(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame) -> Option<bool> {
        let (word, reasons) = (word.as_atomic(), self.recorder.gate.get());
        let Purpose::Profile(profile) = &self.purpose else {
            self.follower.set_stranger(word, false);
            return None;
        };
        if guarded::is_inside(cpu) {
            return Some(false);
        }
        if Level::of(CpuState::count_now()) != Level::Task || frame.site == self.interrupt_site {
            return None;
        }
        let earlier = self.recorder.earlier_calls(cpu, frame.site);
        let functions = earlier.functions();
        if earlier.is_muted {
            return Some(false);
        }
        if functions.is_empty() {
            self.follower.set_stranger(word, false);
            return None;
        }
        let place = Place::Inside(functions.len() as u32);
        let admission = self.admit(reasons, cpu, frame.site, place);
        let both = (&Moment::<false>::new(&self.recorder, cpu), &**profile);
        let calls = (call(frame), functions);
        Some(self.follower.enter_inside(both, word, calls, admission))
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
            self.follower
                .leave((&moment, sink), word.as_atomic(), call(frame))
        });
    }

    #[inline(always)]
    fn capture<'a>(&'a self, tally: &'a Tally) -> Capture<'a, Words> {
        let pool = self.follower.pool();
        Capture { pool, tally }
    }

    #[inline(always)]
    fn moment<'a>(&'a self, cpu: Pinned<'a>) -> Moment<'a, false> {
        let mut moment = Moment::new(&self.recorder, cpu);
        moment.is_recording = self.recorder.is_recording(self.recorder.gate.get(), cpu);
        moment
    }

    #[inline(always)]
    fn admit(&self, reasons: Reasons, cpu: Pinned<'_>, site: u64, place: Place) -> Admission {
        match place {
            _ if reasons.has(Reasons::GRAPH_RULES | Reasons::DEPTH_LIMIT | Reasons::NO_IRQS) => {
                self.admit_by_rules(reasons, cpu, site, place)
            }
            Place::Inside(_) => Admission::Followed,
            Place::Outermost { .. } => Admission::Root,
        }
    }

    #[inline(always)]
    fn admit_by_rules(
        &self,
        reasons: Reasons,
        cpu: Pinned<'_>,
        site: u64,
        place: Place,
    ) -> Admission {
        let rules = self.recorder.graph_rules.get(cpu);
        if rules.is_some_and(|rules| rules.muted.contains(site)) {
            return Admission::Muted;
        }
        let roots = rules.and_then(|rules| rules.roots.as_ref());
        let is_listed = || roots.is_some_and(|roots| roots.contains(site));
        let is_profile = matches!(self.purpose, Purpose::Profile(_));
        match place {
            Place::Inside(depth) => {
                let limit = self.recorder.max_depth.load(Ordering::Relaxed);
                match limit != 0 && depth >= limit {
                    true => Admission::Refused,
                    false if !is_profile && is_listed() => Admission::Root,
                    false => Admission::Followed,
                }
            }
            Place::Outermost { .. } if is_listed() => Admission::Root,
            Place::Outermost {
                level: Level::Hardirq | Level::Nmi,
                ..
            } if reasons.has(Reasons::NO_IRQS) => Admission::Refused,
            // A profile follows an interrupt inside a root so as not to charge the root for it.
            Place::Outermost { interrupts, .. }
                if roots.is_none() || (is_profile && interrupts) =>
            {
                Admission::Root
            }
            Place::Outermost { .. } => Admission::Refused,
        }
    }
}

impl tracepoints::Handler for Following {
    fn handle(&self, cpu: Pinned<'_>, from: Task<'_>, to: Task<'_>) {
        let reasons = self.recorder.gate.get();
        self.recorder.clock().heed_kernel();
        let moment = self.moment(cpu);
        let word = |task| fgraph::task_word(cpu, task).map(TaskWord::as_atomic);
        let (from, to) = ((word(from), from.is_dead()), word(to));
        let counts_sleep = !reasons.has(Reasons::NO_SLEEP);
        with_sink!(self, |sink| {
            self.follower
                .switch((&moment, sink), from, to, counts_sleep)
        });
    }
}

#[inline(always)]
fn call(frame: Frame) -> Call {
    Call {
        function: function_id(frame.site),
        depth: frame.below,
    }
}
