// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Chunks of memory that callbacks take and give back, with no locked instruction.
//!
//! Each chunk belongs to one CPU, which alone takes it. A task may give it back on another CPU: that
//! marks the chunk and rings the owner's bell, both with plain stores, and the owner collects what is
//! marked once its own list is empty.

use crate::word::{Access, Runs, Steady, Word};

/// The length of a chunk.
pub const CHUNK_WORDS: usize = 256;

/// A chunk's first words: a link that its holder may use, its CPU, and its count of journeys, which
/// is odd while it waits to be collected.
pub(super) const OWN_WORDS: usize = 3;

pub(super) type Chunk = [Word; CHUNK_WORDS];

/// The words at the pool's start that each CPU has: two cache lines, the second for other CPUs to write.
const SHELF_WORDS: usize = 16;

struct Shelf<'a> {
    /// The first free chunk, and in the upper half a count of takings: an interrupt may take
    /// several, and put them back in another order.
    free: &'a Word,
    start: &'a Word,
    end: &'a Word,
    grave: &'a Word,
    /// What the bell showed at the last collection.
    heard: &'a Word,
    bell: &'a Word,
}

/// A chunk's handle is the index of its first word, which is never zero.
pub struct Pool<W>(Runs<W, CHUNK_WORDS>);

impl<W: Steady> Pool<W> {
    /// How many words it takes to give each CPU, in order, so many chunks; `None` if too many.
    pub fn words_for(chunks: &[usize]) -> Option<usize> {
        let add = |sum: usize, &chunks: &usize| sum.checked_add(chunks.checked_mul(CHUNK_WORDS)?);
        let words = chunks.iter().try_fold(Self::first_chunk(chunks), add)?;
        u32::try_from(words).is_ok().then_some(words)
    }

    /// `words` are zeros, as many as [`Self::words_for`] says.
    pub fn new(words: W, chunks: &[usize]) -> Self {
        let (this, mut next) = (Self(Runs::new(words)), Self::first_chunk(chunks) as u32);
        for (cpu, &count) in (0..=u16::MAX).zip(chunks) {
            let start = next;
            next = next.saturating_add(count.saturating_mul(CHUNK_WORDS) as u32);
            let Some(shelf) = this.shelf(cpu) else {
                break;
            };
            shelf.start.set(start.into());
            shelf.end.set(next.into());
            for handle in (start..next).step_by(CHUNK_WORDS).rev() {
                if let Some([link, owner, ..]) = this.chunk(handle) {
                    owner.set(cpu.into());
                    shelf.put(handle, link);
                }
            }
        }
        this
    }

    fn first_chunk(chunks: &[usize]) -> usize {
        let shelves = chunks.len().saturating_mul(SHELF_WORDS).max(1);
        shelves.div_ceil(CHUNK_WORDS).saturating_mul(CHUNK_WORDS)
    }

    /// All its words, by which a holder can point into its chunks.
    #[inline(always)]
    pub(crate) fn words(&self) -> &[Word] {
        &self.0
    }

    #[inline(always)]
    pub(crate) fn chunk(&self, handle: impl Into<u64>) -> Option<&Chunk> {
        self.0.at(handle.into())
    }

    /// Takes one of the running CPU's chunks.
    #[inline(always)]
    pub(crate) fn take(&self, cpu: u16) -> Option<(u32, &Chunk)> {
        let shelf = self.shelf(cpu)?;
        loop {
            let old = shelf.free.get_own();
            let handle = old as u32;
            if handle == 0 {
                if self.collect(cpu) {
                    continue;
                }
                return None;
            }
            let chunk = self.chunk(handle)?;
            let takings = (old | u64::from(u32::MAX)).wrapping_add(1);
            if shelf
                .free
                .replace(old, takings | u64::from(chunk[0].get_own() as u32))
            {
                return Some((handle, chunk));
            }
        }
    }

    /// Gives a chunk back, on the running CPU.
    #[inline(always)]
    pub(crate) fn give(&self, cpu: u16, handle: u32) {
        let Some([link, owner, journeys, ..]) = self.chunk(handle) else {
            return;
        };
        let owner = owner.get_own() as u16;
        match self.shelf(owner) {
            Some(shelf) if owner == cpu => shelf.put(handle, link),
            Some(shelf) => {
                let marked = journeys.get() | 1;
                journeys.set(marked);
                // No earlier ring had this value.
                shelf.bell.set((marked << 32) | u64::from(handle));
            }
            None => {}
        }
    }

    /// Keeps a word for the running CPU, and returns the one that it kept before.
    #[inline(always)]
    pub(super) fn bury(&self, cpu: u16, word: u64) -> u64 {
        self.shelf(cpu).map_or(0, |shelf| {
            let earlier = shelf.grave.get_own();
            shelf.grave.set(word);
            earlier
        })
    }

    /// Returns whether other CPUs had given anything back.
    #[cold]
    #[inline(never)]
    fn collect(&self, cpu: u16) -> bool {
        let Some(shelf) = self.shelf(cpu) else {
            return false;
        };
        let bell = shelf.bell.get();
        if bell == shelf.heard.get() {
            return false;
        }
        let (mut handle, end) = (shelf.start.get() as u32, shelf.end.get() as u32);
        while let Some([link, _, journeys, ..]) = self.chunk(handle).filter(|_| handle < end) {
            let count = journeys.get();
            if count % 2 == 1 && journeys.replace(count, count.wrapping_add(1)) {
                shelf.put(handle, link);
            }
            handle = handle.saturating_add(CHUNK_WORDS as u32);
        }
        shelf.heard.set(bell);
        true
    }

    #[inline(always)]
    fn shelf(&self, cpu: u16) -> Option<Shelf<'_>> {
        let index = usize::from(cpu).wrapping_mul(SHELF_WORDS);
        let words = self.0.get(index..index.wrapping_add(SHELF_WORDS))?;
        let [free, start, end, grave, heard, _, _, _, bell, ..] = words else {
            return None;
        };
        Some(Shelf {
            free,
            start,
            end,
            grave,
            heard,
            bell,
        })
    }
}

impl Shelf<'_> {
    #[inline(always)]
    fn put(&self, handle: u32, link: &Word) {
        loop {
            let old = self.free.get_own();
            link.set(old);
            if self
                .free
                .replace(old, (old & !u64::from(u32::MAX)) | u64::from(handle))
            {
                return;
            }
        }
    }
}
