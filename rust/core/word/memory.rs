// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory made of words, and finding a place in it with few checks.

use super::Word;
use core::ops::Deref;

/// Words that can be indexed by what was known of them earlier.
///
/// # Safety
///
/// While nothing borrows it mutably, `deref` gives equally many each time.
pub unsafe trait Steady: Deref<Target = [Word]> {}

#[cfg(any(test, feature = "heap"))]
extern crate alloc;

#[cfg(any(test, feature = "heap"))]
// SAFETY: Only a mutable borrow changes a vector's length.
unsafe impl Steady for alloc::vec::Vec<Word> {}

/// Words that are used `N` at a time.
///
/// # Invariants
///
/// `N` of the words begin at any index below `starts`.
pub(crate) struct Runs<W, const N: usize> {
    words: W,
    starts: usize,
}

impl<W: Steady, const N: usize> Runs<W, N> {
    pub(crate) fn new(words: W) -> Self {
        let starts = words.len().saturating_add(1).saturating_sub(N);
        Self { words, starts }
    }

    /// Those that begin at `index`. It takes one comparison.
    #[inline(always)]
    pub(crate) fn at(&self, index: u64) -> Option<&[Word; N]> {
        if index >= self.starts as u64 {
            return None;
        }
        // SAFETY: By the invariant they are in bounds.
        Some(unsafe { &*self.words.as_ptr().add(index as usize).cast() })
    }
}

impl<W: Steady, const N: usize> Deref for Runs<W, N> {
    type Target = [Word];

    #[inline(always)]
    fn deref(&self) -> &[Word] {
        &self.words
    }
}
