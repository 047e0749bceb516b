// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Pool`] is a lock-free allocator of 2 KB chunks, for shadow stacks and for `capture`'s trees.
//!
//! Each CPU has a short free list, which needs no locked instruction. Behind those stands one that
//! all CPUs share, so that tasks which block on one CPU can use the whole pool. A chunk may be freed
//! on any CPU. The pool can grow while it is in use.
//!
//! # Layout
//!
//! A chunk's *handle* is the index of its first word. The pool begins with a slot for the
//! shared list and one for each CPU, so no handle is zero.
//!
//! ```text
//!  word 0        16       32          0x100     0x200     0x300
//!      | shared | CPU 0  | CPU 1  | ... | chunk   | chunk   | chunk   | grows -->
//!
//!                  63             32 31                     0
//!  a list's head  | sequence count  | first chunk's handle  |
//! ```
//!
//! # Example
//!
//! The shared list is 0x100 -> 0x200 -> 0x300, and its sequence count is 7.
//!
//! 1. CPU 0 finds its own list empty. It reads the shared head, (7, 0x100), and that chunk's `next`.
//! 2. Before it can swap the head, CPU 1 takes 0x100 and 0x200, and gives 0x100 back. The list is
//!    0x100 -> 0x300, and the head (10, 0x100).
//! 3. CPU 0's `cmpxchg` from (7, 0x100) to (8, 0x200) fails, and it starts again. Without the count it
//!    would succeed, and put on the list a chunk that CPU 1 is using.
//!
//! An interrupt can do the same to a CPU's own list, so that has a count too.

#[cfg(test)]
mod tests;

use super::{interrupts::RunningHandler, nmi::NmiCalls};
use crate::util::local::{self, overlay, Arena, Local64, LocalOps, Overlay, StableSlice};

/// The length of a chunk.
pub const CHUNK_WORDS: usize = 256;

/// The most chunks on a CPU's own list.
const MAX_CACHED: usize = 256;

/// The room for the shared list's head, and for each [`PerCpu`]: two cache lines.
const SLOT_WORDS: usize = 16;

pub(super) type Chunk = [Local64; CHUNK_WORDS];

overlay! {
    /// What only one CPU uses.
    pub(super) struct PerCpu {
        /// The head of its free list.
        free: Local64,
        /// The handle of a stack that has ended, or zero; see `outermost`.
        cached_stack: Local64,
        /// The task word of a task that has died, until the next context switch.
        pub(super) deferred_free: Local64,
        pub(super) softirq: RunningHandler,
        pub(super) hardirq: RunningHandler,
        pub(super) nmi_calls: NmiCalls,
    }

    /// The start of a chunk that is on a free list.
    struct FreeChunk {
        /// The next chunk's handle, in the lower half.
        next: Local64,
        /// The length of the list from this chunk on.
        length: Local64,
    }
}

const _: () = assert!(PerCpu::WORDS <= SLOT_WORDS);

/// Chunks that callbacks take and give back. Whoever has taken one may use all its words.
pub struct Pool<W> {
    words: Arena<W, Chunk>,
    /// The lowest handle.
    first_chunk: usize,
    /// The most chunks on a CPU's own list. With no more on the shared one, the pool is low.
    max_cached: u64,
}

impl<W: StableSlice> Pool<W> {
    /// How many words it takes to have `chunks[cpu]` for each CPU; `None` if handles cannot name them.
    pub fn words_for(chunks: &[usize]) -> Option<usize> {
        let add = |sum: usize, &chunks: &usize| sum.checked_add(chunks.checked_mul(CHUNK_WORDS)?);
        let words = chunks.iter().try_fold(Self::first_chunk(chunks), add)?;
        u32::try_from(words).is_ok().then_some(words)
    }

    /// `words` are zeros, as many as [`Self::words_for`] says.
    pub fn new(words: W, chunks: &[usize]) -> Self {
        let per_cpu = chunks.iter().copied().max().unwrap_or(0);
        let this = Self {
            words: Arena::new(words),
            first_chunk: Self::first_chunk(chunks),
            max_cached: (per_cpu / 4).min(MAX_CACHED) as u64,
        };
        this.add_chunks_from(this.first_chunk);
        this
    }

    fn first_chunk(chunks: &[usize]) -> usize {
        let slots = chunks.len().saturating_add(1).saturating_mul(SLOT_WORDS);
        slots.div_ceil(CHUNK_WORDS).saturating_mul(CHUNK_WORDS)
    }

    /// Has `extend` append zeros to the words, and makes chunks of them. Only the pool's worker calls
    /// this, and whoever starts the worker before that.
    pub fn grow<R>(&self, extend: impl FnOnce(&W) -> R) -> R {
        let old_end = self.end();
        let result = self.words.grow(extend);
        self.add_chunks_from(old_end);
        result
    }

    /// The number of chunks, free or not.
    pub fn capacity(&self) -> usize {
        self.end().saturating_sub(self.first_chunk) / CHUNK_WORDS
    }

    /// The length of the shared list. It can be wrong while another CPU changes that.
    #[inline(always)]
    pub fn spare(&self) -> usize {
        let head = self.words.first().map_or(0, Local64::get);
        self.length(head) as usize
    }

    /// Whether a user that can do with fewer chunks should give some back.
    #[inline(always)]
    pub fn is_low(&self) -> bool {
        self.spare() as u64 <= self.max_cached
    }

    /// All the pool's words, for a user that points into its chunks by index.
    #[inline(always)]
    pub(crate) fn words(&self) -> &[Local64] {
        &self.words
    }

    #[inline(always)]
    pub(crate) fn chunk(&self, handle: impl Into<u64>) -> Option<&Chunk> {
        self.words.at(handle.into())
    }

    /// The chunk whose handle is the lower half of `link`. Zero ends a list.
    #[inline(always)]
    pub(crate) fn linked_chunk(&self, link: u64) -> Option<&Chunk> {
        self.chunk(Some(link as u32).filter(|&handle| handle != 0)?)
    }

    /// Takes a chunk, and returns it with its handle. `cpu` is the running one.
    #[inline(always)]
    pub fn take(&self, cpu: u16) -> Option<(u32, &Chunk)> {
        let own = self.pop(&self.per_cpu(cpu)?.free, Local64::local_cmpxchg);
        own.or_else(|| self.take_shared())
    }

    /// Gives a chunk back. `cpu` is the running one.
    #[inline(always)]
    pub fn give(&self, cpu: u16, handle: u32) {
        let own = self.per_cpu(cpu).map(|cpu| &cpu.free);
        match own.filter(|head| self.length(head.local_read()) < self.max_cached) {
            Some(head) => self.push(head, handle, Local64::local_cmpxchg),
            None => self.give_shared(handle),
        }
    }

    /// Takes the chunk of the running `cpu`'s cached stack, and returns it with its handle.
    #[inline(always)]
    pub(super) fn take_cached_stack(&self, cpu: u16) -> Option<(u32, &Chunk)> {
        let handle = self.per_cpu(cpu)?.cached_stack.local_take();
        Some((handle as u32, self.linked_chunk(handle)?))
    }

    /// Caches a stack, unless the running `cpu` has one.
    #[inline(always)]
    pub(super) fn cache_stack(&self, cpu: u16, handle: u32) -> bool {
        let own = self.per_cpu(cpu);
        own.is_some_and(|own| own.cached_stack.local_cmpxchg(0, handle.into()))
    }

    /// Whether the pool is large enough for CPUs to keep chunks to themselves.
    #[inline(always)]
    pub(super) fn can_cache(&self) -> bool {
        self.max_cached != 0
    }

    #[inline(always)]
    pub(super) fn per_cpu(&self, cpu: u16) -> Option<&PerCpu> {
        let index = usize::from(cpu).wrapping_add(1).wrapping_mul(SLOT_WORDS);
        self.chunk(index as u64).map(local::cast)
    }

    /// The index after the last chunk.
    fn end(&self) -> usize {
        self.words.len().min(u32::MAX as usize) & !(CHUNK_WORDS - 1)
    }

    fn add_chunks_from(&self, start: usize) {
        let handles = (start..self.end()).step_by(CHUNK_WORDS).rev();
        handles.for_each(|handle| self.give_shared(handle as u32));
    }

    // The audit of the machine code allows a `lock` prefix in these two, by name.
    #[inline(never)]
    fn take_shared(&self) -> Option<(u32, &Chunk)> {
        self.pop(self.words.first()?, Local64::cmpxchg)
    }

    #[inline(never)]
    fn give_shared(&self, handle: u32) {
        if let Some(head) = self.words.first() {
            self.push(head, handle, Local64::cmpxchg);
        }
    }

    #[inline(always)]
    fn length(&self, head: u64) -> u64 {
        let first: Option<&FreeChunk> = self.linked_chunk(head).map(local::cast);
        first.map_or(0, |chunk| chunk.length.get())
    }

    #[inline(always)]
    fn pop(
        &self,
        head: &Local64,
        cmpxchg: impl Fn(&Local64, u64, u64) -> bool,
    ) -> Option<(u32, &Chunk)> {
        loop {
            let old = head.get();
            let chunk = self.linked_chunk(old)?;
            // If someone else has taken the chunk meanwhile this reads garbage, but the swap fails.
            let next = local::cast::<FreeChunk, _>(chunk).next.get();
            if cmpxchg(head, old, next_head(old, next as u32)) {
                return Some((old as u32, chunk));
            }
        }
    }

    #[inline(always)]
    fn push(&self, head: &Local64, handle: u32, cmpxchg: impl Fn(&Local64, u64, u64) -> bool) {
        let Some(FreeChunk { next, length }) = self.chunk(handle).map(local::cast) else {
            return;
        };
        loop {
            let old = head.get();
            next.local_set(old);
            length.local_set(self.length(old).wrapping_add(1));
            if cmpxchg(head, old, next_head(old, handle)) {
                return;
            }
        }
    }
}

/// The head of a list that begins with `handle`, with one more in its upper half than `old`.
#[inline(always)]
pub(super) fn next_head(old: u64, handle: u32) -> u64 {
    (old | u64::from(u32::MAX)).wrapping_add(1) | u64::from(handle)
}

/// How large a pool should be, in chunks.
#[derive(Clone, Copy)]
pub struct Demand {
    /// The least capacity.
    pub base: usize,
    /// The greatest, unless `base` is more.
    pub limit: usize,
    /// How many more chunks may be taken before the pool can grow again.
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
