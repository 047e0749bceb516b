// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The usual case: a call inside another of its strand, with nothing out of the ordinary.
//!
//! Each method does what its namesake in [`Follower`] would, or changes nothing and declines. All
//! tests come first: keeping the arguments for a late retreat would cost more than the work itself.

use super::{Field, Follower, Scene, Sink, INTERRUPTS};
use crate::{record::Call, word::Word};
use core::ops::Deref;

impl<W: Deref<Target = [Word]>> Follower<W> {
    /// For an entry that the filters admit, and that is no root. `count` is the preemption count.
    #[inline(always)]
    pub fn try_enter<C: Scene>(
        &self,
        (scene, sink): (&C, &impl Sink<C>),
        word: &Word,
        (call, count): (Call, u64),
    ) -> bool {
        let Some(strand) = self.idle(word) else {
            return false;
        };
        if count & INTERRUPTS != strand.get(Field::Interrupts) || !sink.has_room(strand) {
            return false;
        }
        let depth = strand.depth();
        let frames = strand.top_and_next(depth);
        let Some((_, frame)) = frames.filter(|(top, _)| top.is_just_below(call)) else {
            return false;
        };
        strand.set(Field::Busy, 1);
        strand.set(Field::Depth, depth.wrapping_add(1).into());
        sink.enter_quickly(scene, strand, frame, call);
        true
    }

    /// For a return while the CPU is recording.
    #[inline(always)]
    pub fn try_leave<C: Scene>(
        &self,
        (scene, sink): (&C, &impl Sink<C>),
        word: &Word,
        call: Call,
    ) -> bool {
        let Some(strand) = self.idle(word).filter(|_| scene.overruns() == 0) else {
            return false;
        };
        let depth = strand.depth().wrapping_sub(1);
        let Some(top) = strand.frame(depth).filter(|top| top.is_plainly(call)) else {
            return false;
        };
        strand.set(Field::Busy, 1);
        strand.set(Field::Depth, depth.into());
        sink.leave_quickly(scene, strand, top);
        true
    }
}
