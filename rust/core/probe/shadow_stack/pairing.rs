// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Calls that have ended unseen. fgraph can drop a frame without telling, as while another of its
//! users registers.

use super::{Frame, ProbeContext, ShadowStack, StackConsumer, StackTracker};
use crate::util::local::{Local64, StableSlice};
use rftrace_format::{
    pairing::OpenCalls,
    record::{Call, FunctionId},
};

impl<W: StableSlice> StackTracker<W> {
    /// Ends the calls that an entry at `depth` has outlived.
    #[cold]
    #[inline(never)]
    pub(super) fn abandon_from<C: ProbeContext>(
        &self,
        both: (&C, &impl StackConsumer<C>),
        word: &Local64,
        depth: u32,
    ) {
        Hooked(self, both, word).abandon_from(depth);
    }

    /// Hears of a return that is not that of the innermost call.
    #[cold]
    #[inline(never)]
    pub(super) fn leave_outer<C: ProbeContext>(
        &self,
        both: (&C, &impl StackConsumer<C>),
        word: &Local64,
        call: Call,
    ) {
        let mut hooked = Hooked(self, both, word);
        if hooked.pair(Some(call.function), call.depth) {
            hooked.pop(true);
        }
    }
}

/// The calls on a task's strands whose returns are hooked.
struct Hooked<'a, W, C, K>(&'a StackTracker<W>, (&'a C, &'a K), &'a Local64);

impl<'a, W: StableSlice, C: ProbeContext, K: StackConsumer<C>> Hooked<'a, W, C, K> {
    #[inline(always)]
    fn top(&self) -> Option<(ShadowStack<'a>, Frame<'a>)> {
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

impl<W: StableSlice, C: ProbeContext, K: StackConsumer<C>> OpenCalls for Hooked<'_, W, C, K> {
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
