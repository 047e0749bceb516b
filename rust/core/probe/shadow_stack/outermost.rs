// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The fast path of a root that has no traced caller, outside interrupts.
//!
//! Such a call needs a stack of its own. So each CPU caches the last one that has ended on it, with
//! what its consumer has attached, and the next root resets only what a call can have left behind.
//! As in `fast_path`, each method does what `slow_path` would, or changes nothing.

use super::{level::IRQ_MASK, ProbeContext, ShadowStack, StackConsumer, StackProbe, StackTracker};
use crate::util::local::{Local64, LocalOps, StableSlice};
use rftrace_format::record::Call;

impl<W: StableSlice, C: ProbeContext, K: StackConsumer<C>> StackProbe<'_, W, C, K> {
    /// Handles the entry of a call that the filters make a root.
    #[inline(always)]
    pub fn try_enter_outermost(&self, word: &Local64, call: Call) -> bool {
        let (tracker, ctx) = (self.tracker, self.ctx);
        let no_stack = tracker.word_without_stack();
        if word.local_read() != no_stack || ctx.preempt_count() & IRQ_MASK != 0 {
            return false;
        }
        let cached = tracker.pool.take_cached_stack(ctx.cpu());
        let cached = cached.map(|(handle, chunk)| ShadowStack::new(handle, chunk));
        let Some(stack) = cached.or_else(|| tracker.new_stack(ctx.cpu())) else {
            return false;
        };
        let Some(frame) = stack
            .frame(0_u32)
            .filter(|_| self.consumer.begin_fast(ctx, stack))
        else {
            tracker.give_back(ctx.cpu(), stack.handle());
            return false;
        };
        stack.reset_for_root(call, ctx.overruns());
        word.local_set(tracker.generation.tag(stack.handle()));
        self.consumer.enter_fast::<true>(ctx, stack, frame, call);
        true
    }

    /// Handles the return of such a call, while the CPU is recording.
    #[inline(always)]
    pub fn try_leave_outermost(&self, word: &Local64, call: Call) -> bool {
        let (tracker, ctx) = (self.tracker, self.ctx);
        let no_stack = tracker.word_without_stack();
        let stack = self.fast_path_stack(word).filter(|_| ctx.overruns() == 0);
        let Some(stack) = stack.filter(|stack| stack.is_alone_with_one_call(no_stack)) else {
            return false;
        };
        let Some(frame) = stack.frame(0_u32).filter(|top| top.is_outermost_root(call)) else {
            return false;
        };
        stack.lock();
        stack.header().depth.local_set(0);
        self.consumer.leave_fast::<true>(ctx, stack, frame);
        word.local_set(no_stack);
        // No interrupt can find the stack any more, but one may have left something pending.
        if !(stack.is_only_locked() && tracker.pool.cache_stack(ctx.cpu(), stack.handle())) {
            self.consumer.with_copy(|consumer| {
                ctx.out_of_line(
                    &(tracker, consumer),
                    stack,
                    |ctx, &(tracker, consumer), stack| {
                        tracker.probe(ctx, consumer).free_with_pending(stack)
                    },
                )
            });
        }
        true
    }
}

impl<W: StableSlice> StackTracker<W> {
    #[cold]
    #[inline(never)]
    fn give_back(&self, cpu: u16, handle: u32) {
        self.pool.give(cpu, handle);
    }

    /// An empty, locked stack like a cached one.
    #[cold]
    #[inline(never)]
    fn new_stack(&self, cpu: u16) -> Option<ShadowStack<'_>> {
        let (handle, chunk) = self.pool.take(cpu)?;
        let stack = ShadowStack::new(handle, chunk);
        stack.init(self.word_without_stack(), 0, 0);
        Some(stack)
    }
}
