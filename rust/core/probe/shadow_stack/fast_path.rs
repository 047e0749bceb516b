// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The fast path: a call nested in another of the same stack, with nothing pending.
//!
//! Each method does what its namesake in `slow_path` would, or changes nothing and returns `false`.
//! All tests come first: keeping the arguments for a late fallback would cost more than the work.

use super::{layout::Header, ProbeContext, ShadowStack, StackConsumer, StackProbe};
use crate::util::local::{self, Local64, LocalOps, StableSlice};
use core::mem::offset_of;
use rftrace_format::record::Call;

impl<'a, W: StableSlice, C: ProbeContext, K: StackConsumer<C>> StackProbe<'a, W, C, K> {
    /// Handles an entry that the filters accept, and that is no root.
    #[inline(always)]
    pub fn try_enter(&self, word: &Local64, call: Call) -> bool {
        let Some(stack) = self.fast_path_stack(word) else {
            return false;
        };
        stack.lock();
        let depth = stack.header().depth.local_read();
        let fits = |_: &_| {
            stack.expects(call, depth, self.ctx.preempt_count()) && self.consumer.has_room(stack)
        };
        let Some(frame) = stack.frame(depth).filter(fits) else {
            stack.unlock();
            return false;
        };
        stack.header().depth.local_set(depth.wrapping_add(1));
        self.consumer
            .enter_fast::<false>(self.ctx, stack, frame, call, depth as u32);
        true
    }

    /// Handles a return while the CPU is recording.
    #[inline(always)]
    pub fn try_leave(&self, word: &Local64, call: Call) -> bool {
        let stack = self.fast_path_stack(word);
        let Some(stack) = stack.filter(|_| self.ctx.overruns() == 0) else {
            return false;
        };
        let Some(top) = stack.nested_top().filter(|top| top.is_unflagged(call)) else {
            return false;
        };
        stack.lock();
        local::add_const_to_field::<{ offset_of!(Header, depth) }, -1, _>(stack.header());
        self.consumer.leave_fast(self.ctx, stack, top);
        true
    }

    /// The task's innermost stack, if no bit of its state is set.
    #[inline(always)]
    pub(super) fn fast_path_stack(&self, word: &Local64) -> Option<ShadowStack<'a>> {
        let stack = self.tracker.current(word);
        stack.filter(|stack| stack.header().state.local_read() == 0)
    }
}
