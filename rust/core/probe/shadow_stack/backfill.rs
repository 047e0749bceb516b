// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Backfill: the frames that a task was in before the trace began.
//!
//! Their returns are not hooked. They stand at the base of the task's shadow stack, and while nothing
//! stands on them the stack is dormant: the task may have left them unseen. So the caller unwinds
//! it again before each outermost call and each sleep, until no such frame is left.

use super::{Field, ProbeContext, ShadowStack, StackConsumer, StackTracker, Verdict};
use crate::util::local::{Local64, LocalOps, StableSlice};
use rftrace_format::record::{Call, FunctionId};

impl<W: StableSlice> StackTracker<W> {
    /// Whether the task that owns `word` may be inside calls that began before the trace, and no others.
    #[inline(always)]
    pub fn needs_backfill(&self, word: &Local64) -> bool {
        match self.idle_or_busy(word) {
            Some(strand) => strand.is_dormant(),
            None => self.generation.untag(word.local_read()) > u32::MAX.into(),
        }
    }

    /// Whether it has a shadow stack.
    #[inline(always)]
    pub fn has_stack(&self, word: &Local64) -> bool {
        self.idle_or_busy(word).is_some()
    }

    /// Notes that it may be entering calls unseen.
    #[inline(always)]
    pub fn require_backfill(&self, word: &Local64) {
        if !self.has_stack(word) {
            word.set(0);
        }
    }

    /// Runs `work`, whose time is tracing to the task's calls.
    #[inline(always)]
    pub fn as_tracing<R>(
        &self,
        scene: &impl ProbeContext,
        word: &Local64,
        work: impl FnOnce() -> R,
    ) -> R {
        let strand = self.idle_or_busy(word);
        let start = strand.map(|strand| (strand, strand.unaccounted(scene)));
        let result = work();
        if let Some((strand, start)) = start {
            strand.add_tracing_since(scene, start);
        }
        result
    }

    /// Learns that a task that [needs it](Self::needs_backfill) is in `functions`, the outermost
    /// first. The task is running this code, or locked off its CPU.
    #[cold]
    #[inline(never)]
    pub fn backfill<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        word: &Local64,
        functions: &[FunctionId],
    ) {
        if !self.needs_backfill(word) {
            return;
        }
        let mut kept = 0;
        let old = self.idle_or_busy(word).and_then(|strand| {
            strand.lock();
            let is_there = |depth| {
                let frame = strand.frame(depth).filter(|_| depth < strand.base());
                frame.is_some_and(|it| Some(&it.call().function) == functions.get(depth as usize))
            };
            while is_there(kept) {
                kept = kept.wrapping_add(1);
            }
            Self::shrink_base((scene, sink), strand, kept);
            if kept > 0 {
                return Some(strand);
            }
            word.set(0);
            self.release((scene, sink), strand);
            None
        });
        let Some(&outermost) = functions.first() else {
            return word.set(self.generation.tag(u32::MAX));
        };
        let Some(strand) = old.or_else(|| self.open((scene, sink), word, 0)) else {
            // Its later calls stand without their callers, rather than each unwind in vain.
            word.set(self.generation.tag(u32::MAX));
            return sink.miss_backfill(scene, outermost);
        };
        let time = strand.time_at(strand.get(Field::Latest));
        for &function in functions.iter().skip(kept as usize) {
            let Some(frame) = strand.next_frame() else {
                break;
            };
            let admission = match strand.depth() {
                0 => Verdict::Root,
                _ => Verdict::Trace,
            };
            let held = sink.inherit(scene, strand, function, time);
            // An earlier tracer may have hooked its return, which the fast path must not take.
            frame.fill(Call { function, depth: 0 }, admission, true, held);
            strand.add(Field::Depth, 1);
            strand.add(Field::Base, 1);
        }
        strand.expect(None, 0);
        strand.set_idle();
    }

    /// Ends the frames from `depth` on, at the last time that the task was seen in them.
    #[inline(always)]
    fn shrink_base<C: ProbeContext>(
        (scene, sink): (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
        depth: u32,
    ) {
        while let Some(top) = strand.top().filter(|_| strand.depth() > depth) {
            sink.leave(scene, strand, top, strand.get(Field::LastSeen), false);
            strand.add(Field::Depth, u64::MAX);
            strand.add(Field::Base, u64::MAX);
        }
    }
}
