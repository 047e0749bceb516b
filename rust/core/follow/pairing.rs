// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Calls that have ended unseen. fgraph can drop a frame without telling, as while another of its
//! users registers.

use super::{Follower, Frame, Scene, Sink, Strand};
use crate::{
    pairing::OpenCalls,
    record::{Call, FunctionId},
    word::{Steady, Word},
};

impl<W: Steady> Follower<W> {
    /// Ends the calls that an entry at `depth` has outlived.
    #[cold]
    #[inline(never)]
    pub(super) fn abandon_from<C: Scene>(
        &self,
        both: (&C, &impl Sink<C>),
        word: &Word,
        depth: u32,
    ) {
        Hooked(self, both, word).abandon_from(depth);
    }

    /// Hears of a return that is not that of the innermost call.
    #[cold]
    #[inline(never)]
    pub(super) fn leave_outer<C: Scene>(&self, both: (&C, &impl Sink<C>), word: &Word, call: Call) {
        let mut hooked = Hooked(self, both, word);
        if hooked.pair(Some(call.function), call.depth) {
            hooked.pop(true);
        }
    }
}

/// The calls on a task's strands whose returns are hooked.
struct Hooked<'a, W, C, K>(&'a Follower<W>, (&'a C, &'a K), &'a Word);

impl<'a, W: Steady, C: Scene, K: Sink<C>> Hooked<'a, W, C, K> {
    #[inline(always)]
    fn top(&self) -> Option<(Strand<'a>, Frame<'a>)> {
        let strand = self.0.idle(self.2)?;
        Some((strand, strand.hooked_top()?))
    }

    #[inline(never)]
    fn pop(&self, returned: bool) {
        if let Some((strand, top)) = self.top() {
            self.0.pop(self.1, self.2, strand, top, returned);
        }
    }
}

impl<W: Steady, C: Scene, K: Sink<C>> OpenCalls for Hooked<'_, W, C, K> {
    type Function = FunctionId;

    #[inline(always)]
    fn innermost(&self) -> Option<(FunctionId, u32)> {
        self.top()
            .map(|(_, top)| (top.call().function, top.call().depth))
    }

    #[inline(always)]
    fn abandon(&mut self) {
        self.pop(false);
    }
}
