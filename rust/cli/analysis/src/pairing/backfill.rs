// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls that are known only from a task's stack, because they began before the trace.

use super::{Entry, Pairer, Stack};
use crate::{
    calls::{Arguments, Visitor},
    names::FunctionRef,
};

impl Stack {
    /// How many of its backfilled frames `functions` start with.
    pub(crate) fn common_prefix(&self, functions: &[FunctionRef]) -> usize {
        let pairs = self.frames[self.user_frames..].iter().zip(functions);
        pairs
            .take_while(|(frame, func)| frame.is_backfilled && frame.func.function == func.function)
            .count()
    }

    /// Whether a backfilled frame of `func` is open at `depth`.
    pub(crate) fn has_backfilled(&self, depth: u32, func: FunctionRef) -> bool {
        let frame = self.frames.get(self.user_frames + depth as usize);
        frame.is_some_and(|frame| frame.is_backfilled && frame.is(depth, Some(func)))
    }
}

impl<V: Visitor> Pairer<'_, V> {
    /// Makes `functions` the task's backfilled frames, unless it is in a recorded call.
    pub(crate) fn backfill(&mut self, stack: &mut Stack, time: u64, functions: &[FunctionRef]) {
        if stack.kernel_top().is_some_and(|top| !top.is_backfilled) {
            return;
        }
        let kept = stack.common_prefix(functions);
        self.end_backfilled(stack, kept as u32);
        self.emit_pending(stack);
        stack.confirm(time);
        stack.apply_deferred(time);
        for (depth, &func) in (0..).zip(functions).skip(kept) {
            let entry = Entry {
                func,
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
            self.emit_pending(stack);
            stack.apply_deferred(time);
            self.emit_trace_events(stack, time);
        }
    }

    /// Ends the backfilled frames from `depth` on at the last event that was certainly inside them.
    pub(crate) fn end_backfilled(&mut self, stack: &mut Stack, depth: u32) {
        if (stack.kernel_top()).is_some_and(|top| top.is_backfilled && top.depth >= depth) {
            self.emit_pending(stack);
            stack.apply_deferred(stack.now);
            self.close_from(stack, depth);
        }
    }
}
