// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A place in a ring, and a count of the events before it, in one word.
//!
//! ```text
//!  63 61 60      29 28    9 8      0
//! |     |  events  |  slot | offset |
//! ```

use super::Ring;
use crate::util::local::{Local64, LocalOps, StableSlice};
use rftrace_format::page::PAGE_WORDS;

/// So few that one small constant counts an event and moves past it.
const INDEX_BITS: u32 = 29;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;

/// It also keeps two laps' events below 2^31, so that the head's count can always be extended.
pub const MAX_SLOTS: usize = (1 << INDEX_BITS) / PAGE_WORDS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Head(pub(super) u64);

impl Head {
    #[inline]
    pub(super) fn new(events: u32, slot: usize, offset: usize) -> Self {
        Self(u64::from(events) << INDEX_BITS).moved_to(slot, offset)
    }

    #[inline]
    pub(super) fn moved_to(self, slot: usize, offset: usize) -> Self {
        let index = slot.wrapping_mul(PAGE_WORDS).wrapping_add(offset);
        Self((self.0 & !INDEX_MASK) | index as u64)
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        (self.0 & INDEX_MASK) as usize
    }

    #[inline]
    pub(super) fn slot(self) -> usize {
        self.index() / PAGE_WORDS
    }

    #[inline(always)]
    pub(super) fn offset(self) -> usize {
        self.index() % PAGE_WORDS
    }

    #[inline]
    pub(super) fn events(self) -> u32 {
        (self.0 >> INDEX_BITS) as u32
    }

    #[inline(always)]
    pub(super) fn advance(self, words: usize, events: u32) -> Self {
        let step = (u64::from(events) << INDEX_BITS) | words as u64;
        Self(self.0.wrapping_add(step))
    }
}

impl<W: StableSlice> Ring<W> {
    /// The commit before and after an event, and the words between, if those and one more lie in its
    /// block.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub(super) fn room<const N: usize>(&self) -> Option<(Head, Head, &[Local64; N])> {
        const { assert!(N < PAGE_WORDS) };
        let commit = Head(self.commit.local_read());
        let after = commit.advance(N, 1);
        // Only a wrap leads into a block's header, and a power of two takes one instruction to test.
        if after.offset() < N.next_power_of_two() {
            return None;
        }
        let bytes = (commit.0 as u32) << (u32::BITS - INDEX_BITS);
        #[cfg(test)]
        assert!(
            bytes as usize / size_of::<Local64>() == commit.index() && commit.slot() < self.slots()
        );
        // SAFETY: By the ring's invariant the commit is in one of its slots, which `words` had room
        // for when the ring was made and, being `StableSlice`, still has. The N words are in that slot,
        // since adding N to the offset has not wrapped it.
        let room = unsafe { &*self.words.as_ptr().byte_add(bytes as usize).cast() };
        Some((commit, after, room))
    }
}
