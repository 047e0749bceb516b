// SPDX-License-Identifier: GPL-2.0-only

//! The followers' short paths, one for each tracer and event. Each falls back on the general one.

use super::{call, Following, Moment, Profile, Purpose, Tally};
use crate::recorder::Reasons;
use rftrace_core::{capture::Capture, follow::Sink};
use rftrace_ffi::{
    fgraph::{Entering, Frame, Hooked, Leaving, TaskWord},
    memory::Words,
    pinned::{CpuState, Pinned},
};

impl Following {
    #[inline(always)]
    pub(in crate::tracers) fn entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        entering: Entering<'_>,
        frame: Frame,
    ) -> Hooked {
        match &self.purpose {
            Purpose::Profile(profile) => self.enter_profile(cpu, word, entering, frame, profile),
            Purpose::Capture(tally) => self.enter_capture(cpu, word, entering, frame, tally),
        }
    }

    #[inline(always)]
    pub(in crate::tracers) fn exit(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        leaving: Leaving<'_>,
        frame: Frame,
    ) {
        match &self.purpose {
            Purpose::Profile(profile) => self.leave_profile(cpu, word, leaving, frame, profile),
            Purpose::Capture(tally) => self.leave_capture(cpu, word, leaving, frame, tally),
        }
    }

    #[inline(never)]
    fn enter_profile(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        entering: Entering<'_>,
        frame: Frame,
        profile: &Profile,
    ) -> Hooked {
        match self.try_enter(cpu, word, frame, profile) {
            true => Hooked::new(true),
            false => self.general_entry(cpu, word, entering, frame),
        }
    }

    #[inline(never)]
    fn enter_capture(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        entering: Entering<'_>,
        frame: Frame,
        tally: &Tally,
    ) -> Hooked {
        let rules = self.recorder.graph_rules.get(cpu);
        let roots = rules.and_then(|rules| rules.roots.as_ref());
        let is_root = roots.is_some_and(|roots| roots.contains(frame.site));
        match !is_root && self.try_enter(cpu, word, frame, &self.sink(tally)) {
            true => Hooked::new(true),
            false => self.general_entry(cpu, word, entering, frame),
        }
    }

    #[inline(never)]
    fn leave_profile(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        leaving: Leaving<'_>,
        frame: Frame,
        profile: &Profile,
    ) {
        if !self.try_leave(cpu, word, leaving, frame, profile) {
            self.general_exit(cpu, word, leaving, frame);
        }
    }

    #[inline(never)]
    fn leave_capture(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        leaving: Leaving<'_>,
        frame: Frame,
        tally: &Tally,
    ) {
        if !self.try_leave(cpu, word, leaving, frame, &self.sink(tally)) {
            self.general_exit(cpu, word, leaving, frame);
        }
    }

    #[inline(always)]
    fn sink<'a>(&'a self, tally: &'a Tally) -> Capture<'a, Words> {
        let pool = self.follower.pool();
        Capture { pool, tally }
    }

    #[inline(always)]
    fn try_enter<'a>(
        &'a self,
        cpu: Pinned<'a>,
        word: TaskWord<'_>,
        frame: Frame,
        sink: &impl Sink<Moment<'a, true>>,
    ) -> bool {
        let recorder = &*self.recorder;
        let hindrances = Reasons::FOR_BOTH
            | Reasons::GRAPH_NOTRACE
            | Reasons::DEPTH_LIMIT
            | Reasons::GRAPH_ARGUMENTS;
        if recorder.gate.has(hindrances)
            || !recorder.clock.trusts_tsc()
            || frame.site == self.interrupt_site
        {
            return false;
        }
        let arrival = (call(frame), CpuState::count_now());
        let both = (&Moment::new(recorder, cpu), sink);
        self.follower.try_enter(both, word.as_atomic(), arrival)
    }

    #[inline(always)]
    fn try_leave<'a>(
        &'a self,
        cpu: Pinned<'a>,
        word: TaskWord<'_>,
        leaving: Leaving<'a>,
        frame: Frame,
        sink: &impl Sink<Moment<'a, true>>,
    ) -> bool {
        let recorder = &*self.recorder;
        let hindrances = Reasons::OFF | Reasons::PAUSED | Reasons::CPU_MASK;
        if recorder.gate.has(hindrances) || !recorder.clock.trusts_tsc() {
            return false;
        }
        let mut moment = Moment::new(recorder, cpu);
        moment.leaving = Some(leaving);
        self.follower
            .try_leave((&moment, sink), word.as_atomic(), call(frame))
    }
}
