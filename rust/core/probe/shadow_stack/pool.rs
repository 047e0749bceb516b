// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Chunks of memory that callbacks take and give back.
//!
//! Each CPU has a short free list, which needs no locked instruction. Behind those stands a lock-free
//! list that all CPUs share, so that tasks which block on one CPU can use the whole pool. The pool
//! can grow while it is in use.
//!
//! A list's head has the first chunk's handle, and in its upper half a count of changes: an
//! interrupt or another CPU may take several chunks, and put them back in another order. A free
//! chunk begins with the next one's handle, and the length of the list from itself on.

use crate::util::local::{Local64, LocalOps, Runs, StableSlice};
use core::sync::atomic::Ordering;

/// The length of a chunk.
pub const CHUNK_WORDS: usize = 256;

/// The most chunks on a CPU's own list.
const MAX_CACHED: usize = 256;

/// The pool begins with a cache line for the shared list's head, and one for each CPU.
const LINE_WORDS: usize = 8;

pub(super) type Chunk = [Local64; CHUNK_WORDS];

/// What only one CPU uses.
pub(super) struct PerCpu<'a> {
    free: &'a Local64,
    /// The word of a task that has died, until the next context switch.
    pub(super) deferred_free: &'a Local64,
    /// The source and the start of the running handler of a soft interrupt, and of a hard one.
    pub(super) handlers: [[&'a Local64; 2]; 2],
    /// The time of the running NMI's traced calls.
    pub(super) traced_nmi: &'a Local64,
}

/// A chunk's handle is the index of its first word, which is never zero. Its holder may use all words.
pub struct Pool<W> {
    words: Runs<W, CHUNK_WORDS>,
    first_chunk: usize,
    cached: u64,
    /// See [`Self::is_low`].
    low_mark: usize,
}

impl<W: StableSlice> Pool<W> {
    /// How many words it takes to have so many chunks for each CPU, in order; `None` if too many.
    pub fn words_for(chunks: &[usize]) -> Option<usize> {
        let add = |sum: usize, &chunks: &usize| sum.checked_add(chunks.checked_mul(CHUNK_WORDS)?);
        let words = chunks.iter().try_fold(Self::first_chunk(chunks), add)?;
        u32::try_from(words).is_ok().then_some(words)
    }

    /// `words` are zeros, as many as [`Self::words_for`] says.
    pub fn new(words: W, chunks: &[usize]) -> Self {
        let share = chunks.iter().copied().max().unwrap_or(0);
        let this = Self {
            words: Runs::new(words),
            first_chunk: Self::first_chunk(chunks),
            cached: (share / 4).min(MAX_CACHED) as u64,
            low_mark: (share / 4).min(MAX_CACHED),
        };
        this.share_from(this.first_chunk);
        this
    }

    fn first_chunk(chunks: &[usize]) -> usize {
        let lines = chunks.len().saturating_add(1).saturating_mul(LINE_WORDS);
        lines.div_ceil(CHUNK_WORDS).saturating_mul(CHUNK_WORDS)
    }

    /// Has `extend` append zeros to its words, and makes chunks of them. One caller at a time.
    pub fn grow<R>(&self, extend: impl FnOnce(&W) -> R) -> R {
        let old_end = self.end();
        let result = self.words.grow(extend);
        self.share_from(old_end);
        result
    }

    /// How many chunks it has.
    pub fn capacity(&self) -> usize {
        self.end().saturating_sub(self.first_chunk) / CHUNK_WORDS
    }

    /// About how many of them any CPU could take.
    #[inline(always)]
    pub fn spare(&self) -> usize {
        let head = self.words.first().map_or(0, Local64::get);
        self.length(head) as usize
    }

    /// Whether a holder that can do with fewer chunks should.
    #[inline(always)]
    pub fn is_low(&self) -> bool {
        self.spare() <= self.low_mark
    }

    /// All its words, by which a holder can point into its chunks.
    #[inline(always)]
    pub(crate) fn words(&self) -> &[Local64] {
        &self.words
    }

    #[inline(always)]
    pub(crate) fn chunk(&self, handle: impl Into<u64>) -> Option<&Chunk> {
        self.words.at(handle.into())
    }

    /// Takes a chunk, on the running CPU.
    #[inline(always)]
    pub(crate) fn take(&self, cpu: u16) -> Option<(u32, &Chunk)> {
        let own = self.pop(self.per_cpu(cpu)?.free, Local64::local_cmpxchg);
        own.or_else(|| self.take_shared())
    }

    /// Gives a chunk back, on the running CPU.
    #[inline(always)]
    pub(crate) fn give(&self, cpu: u16, handle: u32) {
        let own = self.per_cpu(cpu).map(|cpu| cpu.free);
        match own.filter(|free| self.length(free.local_read()) < self.cached) {
            Some(free) => self.push(free, handle, Local64::local_cmpxchg),
            None => self.give_shared(handle),
        }
    }

    #[inline(always)]
    pub(super) fn per_cpu(&self, cpu: u16) -> Option<PerCpu<'_>> {
        let index = usize::from(cpu).wrapping_add(1).wrapping_mul(LINE_WORDS);
        let line = self.chunk((index & !(CHUNK_WORDS - 1)) as u64)?;
        let [free, deferred_free, soft, soft_start, hard, hard_start, traced_nmi, ..] =
            line.get(index % CHUNK_WORDS..)?
        else {
            return None;
        };
        Some(PerCpu {
            free,
            deferred_free,
            handlers: [[soft, soft_start], [hard, hard_start]],
            traced_nmi,
        })
    }

    /// The index after its last chunk.
    fn end(&self) -> usize {
        self.words.len().min(u32::MAX as usize) & !(CHUNK_WORDS - 1)
    }

    fn share_from(&self, start: usize) {
        let handles = (start..self.end()).step_by(CHUNK_WORDS).rev();
        handles.for_each(|handle| self.give_shared(handle as u32));
    }

    #[inline(never)]
    fn take_shared(&self) -> Option<(u32, &Chunk)> {
        self.pop(self.words.first()?, exchange)
    }

    #[inline(never)]
    fn give_shared(&self, handle: u32) {
        if let Some(head) = self.words.first() {
            self.push(head, handle, exchange);
        }
    }

    #[inline(always)]
    fn first_of(&self, head: u64) -> Option<&Chunk> {
        self.chunk(Some(head as u32).filter(|&handle| handle != 0)?)
    }

    #[inline(always)]
    fn length(&self, head: u64) -> u64 {
        self.first_of(head).map_or(0, |chunk| chunk[1].get())
    }

    #[inline(always)]
    fn pop(
        &self,
        head: &Local64,
        swap: impl Fn(&Local64, u64, u64) -> bool,
    ) -> Option<(u32, &Chunk)> {
        loop {
            let old = head.get();
            let chunk = self.first_of(old)?;
            if swap(head, old, next_head(old, chunk[0].get() as u32)) {
                return Some((old as u32, chunk));
            }
        }
    }

    #[inline(always)]
    fn push(&self, head: &Local64, handle: u32, swap: impl Fn(&Local64, u64, u64) -> bool) {
        let Some([link, length, ..]) = self.chunk(handle) else {
            return;
        };
        loop {
            let old = head.get();
            link.set(old);
            length.set(self.length(old).wrapping_add(1));
            if swap(head, old, next_head(old, handle)) {
                return;
            }
        }
    }
}

/// How large a pool should be, in chunks.
#[derive(Clone, Copy)]
pub struct Demand {
    /// The least.
    pub base: usize,
    /// The most, unless `base` is more.
    pub limit: usize,
    /// So many more may be taken before it can grow again.
    pub expected: usize,
}

impl Demand {
    /// How many chunks to add to a pool. Steps grow with the pool, so they are few.
    pub fn missing(self, capacity: usize, spare: usize) -> usize {
        let reserve = (self.base / 2).max(capacity / 4);
        let step = if spare < reserve {
            reserve.saturating_mul(2)
        } else {
            0
        };
        let wanted = capacity.saturating_add(step).saturating_add(self.expected);
        wanted
            .min(self.limit)
            .max(self.base)
            .saturating_sub(capacity)
    }
}

#[inline(always)]
fn next_head(old: u64, handle: u32) -> u64 {
    (old | u64::from(u32::MAX)).wrapping_add(1) | u64::from(handle)
}

/// [`LocalOps::replace`] for a word that all CPUs change.
#[inline(always)]
pub(super) fn exchange(word: &Local64, old: u64, new: u64) -> bool {
    word.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire)
        .is_ok()
}
