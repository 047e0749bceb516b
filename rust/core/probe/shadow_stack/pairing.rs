// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Frames whose returns never come. fgraph can drop a frame without telling, as while another of its
//! users registers. The next event that is no deeper shows that, and pops the frame.

use super::{ProbeContext, ShadowFrame, ShadowStack, StackConsumer, StackProbe};
use crate::util::local::{Local64, StableSlice};
use rftrace_format::{
    pairing::OpenCalls,
    record::{Call, FunctionId},
};

impl ShadowStack<'_> {
    /// Whether the stack is unlocked, and still has a frame whose place in fgraph's `entry` has taken.
    #[inline(always)]
    pub(super) fn has_dropped_frames(self, entry: Call) -> bool {
        let is_replaced = |top: ShadowFrame<'_>| top.call().depth >= entry.depth;
        !self.is_locked() && self.hooked_top().is_some_and(is_replaced)
    }
}

impl<W: StableSlice, C: ProbeContext, K: StackConsumer<C>> StackProbe<'_, W, C, K> {
    /// Pops the frames whose places `entry` has taken.
    #[cold]
    #[inline(never)]
    pub(super) fn pop_dropped(&self, word: &Local64, entry: Call) {
        HookedCalls { probe: self, word }.abandon_from(entry.depth);
    }

    /// Handles a return that is not that of the innermost frame.
    #[cold]
    #[inline(never)]
    pub(super) fn leave_unmatched(&self, word: &Local64, call: Call) {
        let mut calls = HookedCalls { probe: self, word };
        if calls.pair(Some(call.function), call.depth) {
            calls.pop(true);
        }
    }
}

/// The frames on all of a task's stacks whose returns are hooked.
struct HookedCalls<'a, W, C, K> {
    probe: &'a StackProbe<'a, W, C, K>,
    word: &'a Local64,
}

impl<'a, W: StableSlice, C: ProbeContext, K: StackConsumer<C>> HookedCalls<'a, W, C, K> {
    #[inline(always)]
    fn top(&self) -> Option<(ShadowStack<'a>, ShadowFrame<'a>)> {
        let stack = self.probe.tracker.current_unlocked(self.word)?;
        Some((stack, stack.hooked_top()?))
    }

    #[inline(never)]
    fn pop(&self, returned: bool) {
        if let Some((stack, top)) = self.top() {
            self.probe.pop(self.word, stack, top, returned);
        }
    }
}

impl<W: StableSlice, C: ProbeContext, K: StackConsumer<C>> OpenCalls for HookedCalls<'_, W, C, K> {
    type Function = FunctionId;

    #[inline(always)]
    fn innermost(&self) -> Option<(FunctionId, u32)> {
        let call = self.top()?.1.call();
        Some((call.function, call.depth))
    }

    #[inline(always)]
    fn abandon(&mut self) {
        self.pop(false);
    }
}
