// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The fast path of a root that has no traced caller, outside interrupts.
//!
//! Such a call needs a stack of its own. So each CPU caches the last one that has ended on it, with
//! what its consumer has attached, and the next root resets only what a call can have left behind.
//! As in `fast_path`, each method does what `slow_path` would, or changes nothing.

use super::{level::IRQ_MASK, Ending, ProbeContext, ShadowStack, StackConsumer, StackProbe};
use crate::util::local::{Local64, LocalOps, StableSlice};
use rftrace_format::record::Call;

impl<W: StableSlice, C: ProbeContext, K: StackConsumer<C>> StackProbe<'_, W, C, K> {
    /// Handles the entry of a call that the filters make a root, if this CPU has a cached stack.
    #[inline(always)]
    pub fn try_enter_outermost(&self, word: &Local64, call: Call) -> bool {
        let (tracker, ctx) = (self.tracker, self.ctx);
        if !self.is_outside_all_calls(word) {
            return false;
        }
        let cpu = ctx.cpu();
        let Some((handle, chunk)) = tracker.pool.take_cached_stack(cpu) else {
            return false;
        };
        let stack = ShadowStack::new(handle, chunk);
        self.consumer.restart(ctx, stack, cpu);
        stack.reset_for_root(call, ctx.overruns());
        word.local_set(tracker.generation.tag(handle));
        if let Some(frame) = stack.frame(0_u32) {
            self.consumer.enter_fast::<true>(ctx, stack, frame, call, 0);
        }
        true
    }

    /// The same, after giving the CPU a stack to cache if it can use one.
    #[inline(always)]
    pub fn refill_and_enter_outermost(&self, word: &Local64, call: Call) -> bool {
        let (tracker, ctx) = (self.tracker, self.ctx);
        let taken = self
            .is_outside_all_calls(word)
            .then(|| tracker.pool.take(ctx.cpu()));
        let Some((handle, chunk)) = taken.flatten() else {
            return false;
        };
        let stack = ShadowStack::new(handle, chunk);
        stack.init(tracker.word_without_stack(), 0, 0);
        if !(self.consumer.prepare(ctx, stack) && tracker.pool.cache_stack(ctx.cpu(), handle)) {
            self.free_with_pending(stack);
        }
        self.try_enter_outermost(word, call)
    }

    /// Handles the return of such a call, while the CPU is recording.
    #[inline(always)]
    pub fn try_leave_outermost(&self, word: &Local64, call: Call) -> bool {
        let (tracker, ctx) = (self.tracker, self.ctx);
        let stack = self.fast_path_stack(word).filter(|_| ctx.overruns() == 0);
        let is_alone =
            |stack: &ShadowStack<'_>| stack.is_alone_with_one_call(tracker.word_without_stack());
        let Some(stack) = stack.filter(is_alone) else {
            return false;
        };
        let Some(frame) = stack.frame(0_u32) else {
            return false;
        };
        if !frame.is_outermost_root(call) {
            return false;
        }
        stack.lock();
        stack.header().depth.local_set(0);
        let cpu = ctx.cpu();
        let ending = self.consumer.leave_outermost(ctx, stack, frame, cpu);
        if ending == Ending::Reusable && tracker.pool.can_cache() {
            word.local_set(stack.header().outer.local_read());
            // No interrupt can find the stack any more, but one may have left something pending.
            if stack.is_only_locked() && tracker.pool.cache_stack(cpu, stack.handle()) {
                return true;
            }
        }
        self.consumer.with_copy(|consumer| {
            ctx.out_of_line(
                &(tracker, consumer, word, ending),
                stack,
                |ctx, with, stack| {
                    let &(tracker, consumer, word, ending) = with;
                    if ending == Ending::Unfinished {
                        consumer.finish_outermost(ctx, stack);
                    }
                    word.local_set(stack.header().outer.local_read());
                    tracker.probe(ctx, consumer).free_with_pending(stack)
                },
            )
        });
        true
    }

    /// Gives the pool this CPU's cached stack back, if there is one.
    #[cold]
    #[inline(never)]
    pub fn free_cached_stack(&self) {
        if let Some((handle, chunk)) = self.tracker.pool.take_cached_stack(self.ctx.cpu()) {
            self.free(ShadowStack::new(handle, chunk));
        }
    }

    #[inline(always)]
    fn is_outside_all_calls(&self, word: &Local64) -> bool {
        word.local_read() == self.tracker.word_without_stack()
            && self.ctx.preempt_count() & IRQ_MASK == 0
    }
}
