// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Backfill: the frames that a task was in before the trace began.
//!
//! They stand at the base of the task's shadow stack, and their returns are not hooked. While no
//! hooked frame stands on them, the task may leave them unseen. So the caller unwinds the task again
//! before each outermost call and each sleep, until no such frame is left.
//!
//! | A task word with | Means |
//! |---|---|
//! | another generation | The task has not been unwound. |
//! | [`NO_STACK`] | It has been, and is in no traced call. |
//! | a handle | It has that stack. |

use super::{ProbeContext, ShadowStack, StackConsumer, StackProbe, StackTracker, Verdict};
use crate::util::local::{Local64, LocalOps, StableSlice};
use rftrace_format::record::{Call, FunctionId};

/// A handle beyond any pool.
const NO_STACK: u32 = u32::MAX;

impl<W: StableSlice> StackTracker<W> {
    /// Whether the task may be inside calls that began before the trace, and is in no others.
    #[inline(always)]
    pub fn needs_backfill(&self, word: &Local64) -> bool {
        match self.current(word) {
            Some(stack) => stack.is_backfill_only(),
            None => self.generation.untag(word.local_read()) > u32::MAX.into(),
        }
    }

    /// The word of a task that is known to be in no traced call.
    #[inline(always)]
    pub fn word_without_stack(&self) -> u64 {
        self.generation.tag(NO_STACK)
    }

    /// A word that means the same, but keeps outermost calls on the slow path, for its calibration.
    pub fn word_for_slow_path(&self) -> u64 {
        self.generation.tag(NO_STACK - 1)
    }

    /// Whether the task has a shadow stack.
    #[inline(always)]
    pub fn has_stack(&self, word: &Local64) -> bool {
        self.current(word).is_some()
    }

    /// Notes that the task may be entering calls unseen, and must be unwound again.
    #[inline(always)]
    pub fn require_backfill(&self, word: &Local64) {
        if !self.has_stack(word) {
            word.local_set(0);
        }
    }

    /// Runs `work`, and subtracts its time from the task's calls, if it is in any.
    #[inline(always)]
    pub fn as_tracing<R>(
        &self,
        ctx: &impl ProbeContext,
        word: &Local64,
        work: impl FnOnce() -> R,
    ) -> R {
        let stack = self.current(word);
        let start = stack.map(|stack| (stack, stack.unaccounted(ctx)));
        let result = work();
        if let Some((stack, start)) = start {
            stack.add_tracing_since(ctx, start);
        }
        result
    }
}

impl<'a, W: StableSlice, C: ProbeContext, K: StackConsumer<C>> StackProbe<'a, W, C, K> {
    /// Makes `functions`, the outermost first, the frames of a task that
    /// [needs it](StackTracker::needs_backfill). The task is running this code, or locked off its CPU.
    #[cold]
    #[inline(never)]
    pub fn backfill(&self, word: &Local64, functions: &[FunctionId]) {
        if !self.tracker.needs_backfill(word) {
            return;
        }
        let old = self.keep_common_frames(word, functions);
        let no_stack = self.tracker.word_without_stack();
        if functions.is_empty() {
            return word.local_set(no_stack);
        }
        let Some(stack) = old.or_else(|| self.open(word, 0)) else {
            // The task's later calls stand without their callers, rather than each unwind in vain.
            word.local_set(no_stack);
            return self.consumer.count_no_backfill(self.ctx);
        };
        let time = stack.last_event_time();
        for &function in functions.get(stack.depth() as usize..).unwrap_or_default() {
            let Some(frame) = stack.frame(stack.depth()) else {
                break;
            };
            let verdict = match stack.depth() {
                0 => Verdict::Root,
                _ => Verdict::Trace,
            };
            let data = self.consumer.backfill(self.ctx, stack, function, time);
            // An earlier tracer may have hooked its return. As outermost, it keeps that off the fast path.
            frame.fill(Call { function, depth: 0 }, verdict, true, data);
            stack.header().depth.local_inc();
            stack.header().backfilled.local_inc();
        }
        stack.expect(None, 0);
        stack.unlock();
    }

    /// Ends the frames from the first that differs from `functions` on, at the last time that the task
    /// was seen in them. Returns the stack, locked, or frees it if no frame is left.
    #[inline(always)]
    fn keep_common_frames(
        &self,
        word: &Local64,
        functions: &[FunctionId],
    ) -> Option<ShadowStack<'a>> {
        let stack = self.tracker.current(word)?;
        let header = stack.header();
        stack.lock();
        let frames = (0..stack.backfilled()).map_while(|depth| stack.frame(depth));
        let pairs = frames.zip(functions);
        let common = pairs.take_while(|(frame, &it)| frame.call().function == it);
        let kept = common.fold(0_u32, |count, _| count.wrapping_add(1));
        while let Some(top) = stack.top().filter(|_| stack.depth() > kept) {
            let time = header.last_seen.local_read();
            self.consumer.leave(self.ctx, stack, top, time, false);
            header.depth.local_sub(1);
            header.backfilled.local_sub(1);
        }
        if kept == 0 {
            word.local_set(0);
            self.free_with_pending(stack);
            return None;
        }
        Some(stack)
    }
}
