// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The usual case: a call inside another of its strand, with nothing out of the ordinary.
//!
//! Each method does what its namesake in [`StackTracker`] would, or changes nothing and declines. All
//! tests come first: keeping the arguments for a late retreat would cost more than the work itself.

use super::{Field, ProbeContext, ShadowStack, StackConsumer, StackTracker, INTERRUPTS};
use crate::util::local::{Local64, StableSlice};
use rftrace_format::record::Call;

impl<W: StableSlice> StackTracker<W> {
    /// For an entry that the filters admit, and that is no root.
    #[inline(always)]
    pub fn try_enter<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        word: &Local64,
        call: Call,
    ) -> bool {
        let Some(strand) = self.quiet(word) else {
            return false;
        };
        strand.lock();
        let place = strand.frame_for(call, || scene.preempt_count() & INTERRUPTS);
        let Some((depth, frame)) = place.filter(|_| sink.has_room(strand)) else {
            strand.set_idle();
            return false;
        };
        strand.set(Field::Depth, depth.wrapping_add(1));
        sink.enter_quickly(scene, strand, frame, call);
        true
    }

    /// For a return while the CPU is recording.
    #[inline(always)]
    pub fn try_leave<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        word: &Local64,
        call: Call,
    ) -> bool {
        let Some(strand) = self.quiet(word).filter(|_| scene.overruns() == 0) else {
            return false;
        };
        let depth = strand.get(Field::Depth).wrapping_sub(1);
        let Some(top) = strand.frame_at(depth).filter(|top| top.is_plainly(call)) else {
            return false;
        };
        strand.lock();
        strand.set(Field::Depth, depth);
        sink.leave_quickly(scene, strand, top);
        true
    }

    /// The task's stack, if it is idle and no interrupt waits on it.
    #[inline(always)]
    fn quiet(&self, word: &Local64) -> Option<ShadowStack<'_>> {
        let strand = self.idle_or_busy(word);
        strand.filter(|strand| strand.get(Field::State) == 0)
    }
}
