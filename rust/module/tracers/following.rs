// SPDX-License-Identifier: GPL-2.0-only

//! The callbacks of `call_graph` and `capture`, which follow each task's open calls.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

use crate::{
    recorder::{Reasons, Recorder},
    storage::Kernel,
};
use core::sync::atomic::{AtomicU64, Ordering};
use kernel::sync::Arc;
use rftrace_core::{
    capture::{self, Capture, Keeper},
    follow::{Admission, Arrival, Follower, Level, Place, Scene},
    overhead::Cost,
    profile,
    record::{Arguments, Call},
    table::function_id,
    tree::Part,
};
use rftrace_ffi::{
    fgraph::{self, Entering, Frame, Leaving, TaskWord},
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
                let pool = $this.follower.pool();
                let $sink = &Capture { pool, tally };
                $body
            }
        }
    };
}

impl Following {
    #[inline(never)]
    pub(super) fn entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        frame: Frame,
        entering: Entering<'_>,
    ) -> bool {
        let reasons = self.recorder.gate.get();
        if reasons.has(Reasons::FOR_BOTH) && !self.recorder.wants_call(reasons, cpu) {
            return false;
        }
        let moment = Moment {
            entering: Some(entering),
            ..self.moment(cpu, reasons, true)
        };
        let arrival = Arrival {
            call: call(frame),
            count: CpuState::count_now(),
            opens_interrupt: frame.site == self.interrupt_site,
        };
        let admit = |place| self.admit(reasons, cpu, frame.site, place);
        with_sink!(self, |sink| {
            self.follower
                .enter((&moment, sink), word.as_atomic(), arrival, admit)
        })
    }

    #[inline(never)]
    pub(super) fn exit(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        frame: Frame,
        leaving: Leaving<'_>,
    ) {
        let reasons = self.recorder.gate.get();
        let moment = Moment {
            leaving: Some(leaving),
            ..self.moment(cpu, reasons, self.recorder.is_recording(reasons, cpu))
        };
        with_sink!(self, |sink| {
            self.follower
                .leave((&moment, sink), word.as_atomic(), call(frame))
        });
    }

    #[inline(always)]
    fn moment<'a>(&'a self, cpu: Pinned<'a>, reasons: Reasons, is_recording: bool) -> Moment<'a> {
        Moment {
            recorder: &self.recorder,
            cpu,
            number: self.recorder.cpu_number(cpu),
            reasons,
            is_recording,
            entering: None,
            leaving: None,
        }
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
        self.recorder.clock.heed_kernel();
        let moment = self.moment(cpu, reasons, self.recorder.is_recording(reasons, cpu));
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

/// One callback.
#[derive(Clone, Copy)]
struct Moment<'a> {
    recorder: &'a Recorder,
    cpu: Pinned<'a>,
    number: u16,
    reasons: Reasons,
    is_recording: bool,
    entering: Option<Entering<'a>>,
    leaving: Option<Leaving<'a>>,
}

impl Scene for Moment<'_> {
    #[inline(always)]
    fn cpu(&self) -> u16 {
        self.number
    }

    #[inline(always)]
    fn now(&self) -> u64 {
        self.recorder.clock.quickly_now()
    }

    #[inline(always)]
    fn distrust_clock(&self) {
        self.recorder.clock.distrust_tsc();
    }

    #[inline(always)]
    fn cost(&self) -> Cost {
        self.recorder.cost.get()
    }

    #[inline(always)]
    fn is_recording(&self) -> bool {
        self.is_recording
    }

    #[inline(always)]
    fn overruns(&self) -> u32 {
        self.cpu.task().return_stack_overruns()
    }

    #[inline(always)]
    fn arguments(&self) -> Option<Arguments> {
        let entering = self
            .entering
            .filter(|_| self.reasons.has(Reasons::GRAPH_ARGUMENTS));
        entering?.arguments()
    }

    #[inline(always)]
    fn value(&self) -> Option<u64> {
        self.leaving?.value()
    }
}

impl Keeper for Moment<'_> {
    #[inline(always)]
    fn cell_limit(&self) -> u32 {
        let in_ring = capture::cells_in_ring(self.recorder.rings.get(self.cpu).slots());
        let setting = self.recorder.capture.cell_limit.load(Ordering::Relaxed);
        in_ring.min(setting as usize) as u32
    }

    #[inline(always)]
    fn wants(&self, duration: u64, value: Option<u64>) -> bool {
        let conditions = self.recorder.capture.conditions.get(self.cpu);
        conditions.is_some_and(|conditions| conditions.keep(duration, value))
    }

    #[inline(always)]
    fn store(&self, part: Part, cells: &[AtomicU64]) {
        self.recorder.record_tree_part(self.cpu, part, cells);
    }

    #[inline(always)]
    fn has_kept(&self) {
        self.recorder.act_on_capture(self.cpu);
    }
}
