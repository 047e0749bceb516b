// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls that are known only from a task's stack, because they began before the trace.

use super::{Entry, Pairer, Stack};
use crate::{
    calls::{Arguments, Visitor},
    names::Named,
};

impl Stack {
    /// How many of its backfilled frames `functions` start with.
    pub(crate) fn common_prefix(&self, functions: &[Named]) -> usize {
        let pairs = self.frames[self.user_frames..].iter().zip(functions);
        pairs
            .take_while(|(frame, named)| {
                frame.is_inherited && frame.named.function == named.function
            })
            .count()
    }

    /// Whether a backfilled frame of `named` is open at `depth`.
    pub(crate) fn has_backfilled(&self, depth: u32, named: Named) -> bool {
        let frame = self.frames.get(self.user_frames + depth as usize);
        frame.is_some_and(|frame| frame.is_inherited && frame.is(depth, Some(named)))
    }
}

impl<V: Visitor> Pairer<'_, V> {
    /// Makes `functions` the task's backfilled frames, unless it is in a recorded call.
    pub(crate) fn backfill(&mut self, stack: &mut Stack, time: u64, functions: &[Named]) {
        if stack.kernel_top().is_some_and(|top| !top.is_inherited) {
            return;
        }
        let kept = stack.common_prefix(functions);
        self.end_backfilled(stack, kept as u32);
        self.play_waiting(stack);
        stack.confirm(time);
        stack.settle(time);
        for (depth, &named) in (0..).zip(functions).skip(kept) {
            let entry = Entry {
                named,
                time,
                depth,
                arguments: Arguments::Registers(&[]),
            };
            self.enter_kernel(stack, entry, true);
        }
    }

    /// The task leaves its CPU inside `depth` calls.
    pub(crate) fn switch_out(&mut self, stack: &mut Stack, time: u64, depth: u32) {
        self.end_backfilled(stack, depth);
        stack.confirm(time);
        if depth <= stack.next_depth() {
            // No call that is yet to be recorded is open.
            self.play_waiting(stack);
            stack.settle(time);
        }
    }

    /// Ends the backfilled frames from `depth` on at the last event that was certainly inside them.
    pub(crate) fn end_backfilled(&mut self, stack: &mut Stack, depth: u32) {
        if (stack.kernel_top()).is_some_and(|top| top.is_inherited && top.depth >= depth) {
            self.play_waiting(stack);
            stack.settle(stack.now);
            self.close_from(stack, depth);
        }
    }
}
