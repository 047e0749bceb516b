// SPDX-License-Identifier: GPL-2.0-only

//! The followers' short paths, one for each tracer and event. Each falls back on the general one.

use super::{call, CallGraph, CaptureStats, Following, Moment, Purpose};
use kernel::sync::ArcBorrow;
use rftrace_core::probe::shadow_stack::StackConsumer;
use rftrace_ffi::{
    fgraph::{Frame, Hooked, Leaving, TaskWord},
    pinned::Pinned,
};

impl Following {
    /// Not while arguments are recorded. Without them, all that a retreat needs stays in registers.
    #[inline(always)]
    pub(in crate::tracers) fn quick_entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        frame: Frame,
    ) -> Hooked {
        match &self.purpose {
            Purpose::CallGraph(profile) => {
                self.enter_profile(cpu, profile.as_arc_borrow(), word, frame)
            }
            Purpose::Capture(tally) => self.enter_capture(cpu, word, tally.as_arc_borrow(), frame),
        }
    }

    #[inline(always)]
    pub(in crate::tracers) fn quick_exit(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        leaving: Leaving<'_>,
        frame: Frame,
    ) {
        match &self.purpose {
            Purpose::CallGraph(profile) => {
                self.leave_profile(cpu, profile.as_arc_borrow(), word, frame)
            }
            Purpose::Capture(tally) => self.leave_capture(cpu, word, leaving, frame, tally),
        }
    }

    #[inline(never)]
    fn enter_profile(
        &self,
        cpu: Pinned<'_>,
        profile: ArcBorrow<'_, CallGraph>,
        word: TaskWord<'_>,
        frame: Frame,
    ) -> Hooked {
        match self.try_enter(cpu, word, frame, &*profile) {
            true => Hooked::new(true),
            false => self.general_entry(cpu, word, frame, None),
        }
    }

    #[inline(never)]
    fn enter_capture(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        tally: ArcBorrow<'_, CaptureStats>,
        frame: Frame,
    ) -> Hooked {
        let rules = self.recorder.graph_rules.get(cpu);
        let roots = rules.and_then(|rules| rules.roots.as_ref());
        let is_root = roots.is_some_and(|roots| roots.contains(frame.site));
        match !is_root && self.try_enter(cpu, word, frame, &self.capture(&tally)) {
            true => Hooked::new(true),
            false => self.general_entry(cpu, word, frame, None),
        }
    }

    #[inline(never)]
    fn leave_profile(
        &self,
        cpu: Pinned<'_>,
        profile: ArcBorrow<'_, CallGraph>,
        word: TaskWord<'_>,
        frame: Frame,
    ) {
        if !self.try_leave(cpu, word, None, frame, &*profile) {
            self.general_exit(cpu, word, frame, None);
        }
    }

    #[inline(never)]
    fn leave_capture(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        leaving: Leaving<'_>,
        frame: Frame,
        tally: &CaptureStats,
    ) {
        if !self.try_leave(cpu, word, Some(leaving), frame, &self.capture(tally)) {
            self.general_exit(cpu, word, frame, Some(leaving));
        }
    }

    #[inline(always)]
    fn try_enter<'a>(
        &'a self,
        cpu: Pinned<'a>,
        word: TaskWord<'_>,
        frame: Frame,
        sink: &impl StackConsumer<Moment<'a, true>>,
    ) -> bool {
        let recorder = &*self.recorder;
        if frame.site == self.interrupt_site {
            return false;
        }
        let moment = Moment::new(recorder, cpu);
        self.tracker
            .probe(&moment, sink)
            .try_enter(word.as_atomic(), call(frame))
    }

    #[inline(always)]
    fn try_leave<'a>(
        &'a self,
        cpu: Pinned<'a>,
        word: TaskWord<'_>,
        leaving: Option<Leaving<'a>>,
        frame: Frame,
        sink: &impl StackConsumer<Moment<'a, true>>,
    ) -> bool {
        let recorder = &*self.recorder;
        let mut moment = Moment::new(recorder, cpu);
        moment.leaving = leaving;
        self.tracker
            .probe(&moment, sink)
            .try_leave(word.as_atomic(), call(frame))
    }
}
