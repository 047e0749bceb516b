// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel's way into and out of an interrupt or a preemption, which no tracepoint encloses.
//!
//! The first interrupt after an event sets `INTERRUPTED`, which sends the next event to the slow
//! path. If the running time between the two events is so short that entering and leaving those
//! interrupts explains it, it counts as interrupted; see [`entry_and_exit_time`].

use super::{
    elapsed,
    layout::{INTERRUPTED, PREEMPTED},
    Interruption, Level, ProbeContext, ShadowStack, StackConsumer, StackProbe, StackTracker,
};
use crate::util::local::{Local64, LocalOps, StableSlice};
use rftrace_format::account::entry_and_exit_time;

// The units of `Header::irq_counts`: handlers in the upper half, preemptions in the lower, and a
// bit that makes the word nonzero from the first interruption on.
pub(super) const ONE_HANDLER: u64 = 1 << 32;
pub(super) const ONE_PREEMPTION: u64 = 2;
const NOTED: u64 = 1;

impl ShadowStack<'_> {
    /// Notes an interruption, before any of its time is excluded. `count` is [`ONE_HANDLER`],
    /// [`ONE_PREEMPTION`], or zero for a part of an interrupt that is counted elsewhere.
    #[inline(never)]
    pub(super) fn note_interruption(self, ctx: &impl ProbeContext, count: u64) {
        let header = self.header();
        let running = self.running_time(ctx, self.last_event_time());
        if header.irq_counts.local_cmpxchg(0, NOTED) {
            header.running_before.local_set(running);
            header.state.local_add(INTERRUPTED);
        }
        header.irq_counts.local_add(count);
    }

    /// A stack `time` without the sleep and the interrupts so far.
    #[inline(always)]
    fn running_time(self, ctx: &impl ProbeContext, time: u64) -> u64 {
        time.wrapping_sub(self.delays(ctx))
    }

    /// The sleep and the interrupts that its time so far includes.
    #[inline(always)]
    pub(crate) fn delays(self, ctx: &impl ProbeContext) -> u64 {
        let header = self.header();
        let sleep = header
            .blocked
            .local_read()
            .wrapping_add(header.runnable.local_read());
        let counted = if sleep != 0 && ctx.counts_sleep() {
            sleep
        } else {
            0
        };
        counted.wrapping_add(header.interrupted.local_read())
    }
}

impl<W: StableSlice> StackTracker<W> {
    /// The scheduler begins to preempt the task. Each outermost call that it makes from here on
    /// starts a stack, as an interrupt's does.
    #[inline(always)]
    pub fn enter_preemption(&self, ctx: &impl ProbeContext, word: &Local64) {
        let stack = self.stacks_at_switch(word).map(|stacks| stacks.task);
        if let Some(stack) = stack.filter(|it| !it.is_backfill_only() && !it.has_state(PREEMPTED)) {
            stack.note_interruption(ctx, ONE_HANDLER);
            stack.header().state.local_add(PREEMPTED);
        }
    }

    /// The scheduler returns to the task, from a preemption or from anything else.
    #[inline(always)]
    pub fn leave_scheduler(&self, word: &Local64) {
        let stack = self.stacks_at_switch(word).map(|stacks| stacks.task);
        if let Some(stack) = stack.filter(|stack| stack.has_state(PREEMPTED)) {
            stack.header().state.local_sub(PREEMPTED);
        }
    }

    /// Whether the task is in a traced call of its own, and has been interrupted since its last event.
    #[inline(always)]
    pub fn has_been_interrupted(&self, word: &Local64) -> bool {
        let stack = self.current(word).filter(|it| !it.is_backfill_only());
        stack.is_some_and(|it| it.level() == Level::Task && it.has_state(INTERRUPTED))
    }
}

impl<W: StableSlice, C: ProbeContext, K: StackConsumer<C>> StackProbe<'_, W, C, K> {
    /// At a locked stack's event at `time`, counts as interrupted what entry and exit can explain.
    #[inline(always)]
    pub(super) fn charge_entry_exit(&self, stack: ShadowStack<'_>, time: u64) {
        if stack.has_state(INTERRUPTED) {
            self.end_interruptions(stack, time);
        }
    }

    #[inline(never)]
    fn end_interruptions(&self, stack: ShadowStack<'_>, time: u64) {
        let (ctx, header) = (self.ctx, stack.header());
        let before = header.running_before.local_read();
        let counts = header.irq_counts.local_take();
        header.state.local_sub(INTERRUPTED);
        let running = elapsed(before, stack.running_time(ctx, time));
        let (handlers, preemptions) = (counts / ONE_HANDLER, counts % ONE_HANDLER / ONE_PREEMPTION);
        let duration = entry_and_exit_time(running, handlers as u32, preemptions as u32);
        if duration > 0 && stack.has_hooked_frames() {
            header.interrupted.local_add(duration);
            let piece = Interruption {
                source: None,
                duration,
                calls: None,
            };
            self.consumer
                .interrupt(ctx, stack, piece, time.wrapping_sub(duration));
        }
        stack.subtract_since(ctx, time, 0);
    }
}
