// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`CaptureStats`] counts what becomes of the calls of roots, for `capture_stats`.

use crate::util::local::{Local64, LocalOps, StableSlice};

/// What has become of the calls of roots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Those that have returned and been judged.
    pub calls: u64,
    /// Those of them that were kept.
    pub kept: u64,
    /// Those of these with calls that found no room, even after folding.
    pub incomplete: u64,
    /// Those that found no room at all, and were not judged.
    pub no_room: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Counter {
    Calls,
    Kept,
    Incomplete,
    NoRoom,
}

/// Each CPU's [`Counts`], followed by what they were at the last reset.
pub struct CaptureStats<W>(W);

impl<W: StableSlice> CaptureStats<W> {
    /// How many words each CPU takes.
    pub const WORDS_PER_CPU: usize = 8;

    /// `words` are zeros.
    pub fn new(words: W) -> Self {
        Self(words)
    }

    /// The sum for one CPU, or for all.
    pub fn counts(&self, cpu: Option<u32>) -> Counts {
        let sum = |counter: Counter| {
            let since_reset = |words: &[Local64]| {
                let (now, then) = words.split_at_checked(4)?;
                let then = then.get(counter as usize)?.get();
                Some(now.get(counter as usize)?.get().wrapping_sub(then))
            };
            self.of(cpu)
                .filter_map(since_reset)
                .fold(0, u64::wrapping_add)
        };
        Counts {
            calls: sum(Counter::Calls),
            kept: sum(Counter::Kept),
            incomplete: sum(Counter::Incomplete),
            no_room: sum(Counter::NoRoom),
        }
    }

    /// Counts from zero again.
    pub fn reset(&self, cpu: Option<u32>) {
        for words in self.of(cpu) {
            let pairs = words.iter().zip(words.iter().skip(4));
            pairs.for_each(|(now, then)| then.set(now.get()));
        }
    }

    fn of(&self, cpu: Option<u32>) -> impl Iterator<Item = &[Local64]> {
        let (first, count) = cpu.map_or((0, usize::MAX), |cpu| (cpu as usize, 1));
        self.0
            .chunks_exact(Self::WORDS_PER_CPU)
            .skip(first)
            .take(count)
    }

    #[inline(always)]
    pub(super) fn count(&self, cpu: u16, counter: Counter) {
        let index = usize::from(cpu).wrapping_mul(Self::WORDS_PER_CPU) | counter as usize;
        if let Some(word) = self.0.get(index) {
            word.local_add(1);
        }
    }
}
