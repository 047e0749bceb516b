// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Memory made of words, and finding a place in it with few checks.

use super::Local64;
use core::{
    marker::PhantomData,
    ops::Deref,
    sync::atomic::{AtomicUsize, Ordering},
};

/// Words that can be indexed by what was known of them earlier.
///
/// # Safety
///
/// While nothing borrows it mutably, `deref` never gives fewer than it has given before, and
/// [`Self::start`] points to at least as many.
pub unsafe trait StableSlice: Deref<Target = [Local64]> {
    /// The first word.
    #[inline(always)]
    fn start(&self) -> *const Local64 {
        self.as_ptr()
    }
}

#[cfg(any(test, not(MODULE)))]
extern crate alloc;

#[cfg(any(test, not(MODULE)))]
// SAFETY: Only a mutable borrow changes a vector's length.
unsafe impl StableSlice for alloc::vec::Vec<Local64> {}

/// Words that are used `N` at a time.
///
/// # Invariants
///
/// `N` of the words begin at any index below `starts`.
pub(crate) struct Runs<W, const N: usize> {
    words: W,
    starts: AtomicUsize,
}

impl<W: StableSlice, const N: usize> Runs<W, N> {
    pub(crate) fn new(words: W) -> Self {
        let starts = AtomicUsize::new(Self::starts(&words));
        Self { words, starts }
    }

    fn starts(words: &W) -> usize {
        words.len().saturating_add(1).saturating_sub(N)
    }

    /// Has `extend` append words.
    pub(crate) fn grow<R>(&self, extend: impl FnOnce(&W) -> R) -> R {
        let result = extend(&self.words);
        let starts = Self::starts(&self.words);
        self.starts.store(starts, Ordering::Release);
        result
    }

    /// Those that begin at `index`. It takes one comparison.
    #[inline(always)]
    pub(crate) fn at(&self, index: u64) -> Option<&[Local64; N]> {
        if index >= self.peek_starts() {
            return None;
        }
        // SAFETY: By the invariant they are in bounds.
        Some(unsafe { &*self.words.start().add(index as usize).cast() })
    }

    /// The words that it has now, for several look-ups.
    #[inline(always)]
    pub(crate) fn view(&self) -> View<'_, N> {
        // INVARIANT: The words are read second, so they are at least as many.
        View {
            starts: self.peek_starts(),
            first: self.words.start(),
            _words: PhantomData,
        }
    }

    #[inline(always)]
    fn peek_starts(&self) -> u64 {
        // SAFETY: The pointer comes from a reference to an atomic. This is the kernel's READ_ONCE,
        // which the compiler can fold into a comparison, and x86 keeps loads in order.
        unsafe { self.starts.as_ptr().read_volatile() as u64 }
    }
}

/// # Invariants
///
/// `N` words that live for `'a` begin at any index below `starts`.
#[derive(Clone, Copy)]
pub(crate) struct View<'a, const N: usize> {
    starts: u64,
    first: *const Local64,
    _words: PhantomData<&'a [Local64]>,
}

impl<'a, const N: usize> View<'a, N> {
    /// As [`Runs::at`].
    #[inline(always)]
    pub(crate) fn at(self, index: u64) -> Option<&'a [Local64; N]> {
        if index >= self.starts {
            return None;
        }
        // SAFETY: By the invariant they are in bounds.
        Some(unsafe { &*self.first.add(index as usize).cast() })
    }

    /// `LocalOps::local_add` for the first of those, whose place is then part of the instruction.
    #[inline(always)]
    pub(crate) fn local_add(self, index: u64, amount: u64) {
        if let Some([_word, ..]) = self.at(index).map(|words| words.as_slice()) {
            #[cfg(all(target_arch = "x86_64", not(loom)))]
            // SAFETY: The operand is `_word`, and the rest is as for `LocalOps::local_add`.
            unsafe {
                core::arch::asm!(
                    "add qword ptr [{first} + {index} * 8], {amount}",
                    first = in(reg) self.first,
                    index = in(reg) index,
                    amount = in(reg) amount,
                    options(nostack),
                );
            }
            #[cfg(not(all(target_arch = "x86_64", not(loom))))]
            super::LocalOps::local_add(_word, amount);
        }
    }
}

impl<W: StableSlice, const N: usize> Deref for Runs<W, N> {
    type Target = [Local64];

    #[inline(always)]
    fn deref(&self) -> &[Local64] {
        &self.words
    }
}
