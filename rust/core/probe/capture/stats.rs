// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`CaptureStats`] counts what becomes of the calls of roots, for `capture_stats`.

use crate::util::local::{self, overlay, Local64, LocalOps, Overlay, StableSlice};

/// What has become of the calls of roots.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// The calls that have returned and been judged.
    pub calls: u64,
    /// Those of them that were kept.
    pub kept: u64,
    /// The kept ones with calls that found no room, even after folding.
    pub incomplete: u64,
    /// The calls that found no room at all, and were not judged.
    pub no_room: u64,
}

overlay! {
    /// One CPU's [`Counts`].
    pub(super) struct Counters {
        pub(super) calls: Local64,
        pub(super) kept: Local64,
        pub(super) incomplete: Local64,
        pub(super) no_room: Local64,
    }

    /// Only its own CPU may write `now`, so a reset copies it instead of clearing it.
    struct PerCpu {
        now: Counters,
        at_reset: Counters,
    }
}

/// Every CPU's counters.
pub struct CaptureStats<W>(W);

impl<W: StableSlice> CaptureStats<W> {
    /// How many words each CPU takes: a page, so that they can lie on its NUMA node.
    pub const WORDS_PER_CPU: usize = PerCpu::WORDS.next_multiple_of(512);

    /// `words` are zeros.
    pub fn new(words: W) -> Self {
        Self(words)
    }

    /// The counts since the last reset, of one CPU or of all.
    pub fn counts(&self, cpu: Option<u32>) -> Counts {
        let sum = |counter: fn(&Counters) -> &Local64| {
            let since_reset = |cpu: &PerCpu| {
                let before = counter(&cpu.at_reset).get();
                counter(&cpu.now).get().wrapping_sub(before)
            };
            self.cpus(cpu).map(since_reset).fold(0, u64::wrapping_add)
        };
        Counts {
            calls: sum(|it| &it.calls),
            kept: sum(|it| &it.kept),
            incomplete: sum(|it| &it.incomplete),
            no_room: sum(|it| &it.no_room),
        }
    }

    /// Counts from zero again, on one CPU or on all.
    pub fn reset(&self, cpu: Option<u32>) {
        for PerCpu { now, at_reset } in self.cpus(cpu) {
            at_reset.calls.set(now.calls.get());
            at_reset.kept.set(now.kept.get());
            at_reset.incomplete.set(now.incomplete.get());
            at_reset.no_room.set(now.no_room.get());
        }
    }

    fn cpus(&self, cpu: Option<u32>) -> impl Iterator<Item = &PerCpu> {
        let (first, count) = cpu.map_or((0, usize::MAX), |cpu| (cpu as usize, 1));
        let all = self
            .0
            .chunks(Self::WORDS_PER_CPU)
            .filter_map(local::try_cast);
        all.skip(first).take(count)
    }

    /// Adds one to a counter of the running `cpu`.
    #[inline(always)]
    pub(super) fn count(&self, cpu: u16, counter: impl Fn(&Counters) -> &Local64) {
        let start = usize::from(cpu).wrapping_mul(Self::WORDS_PER_CPU);
        let words = self.0.get(start..start.wrapping_add(PerCpu::WORDS));
        if let Some(PerCpu { now, .. }) = words.and_then(local::try_cast) {
            counter(now).local_inc();
        }
    }
}
