// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Bitmap`] is a set of small numbers that callbacks test while others change it.

use crate::util::local::{Local64, LocalOps};
use core::{
    ops::{Deref, Range},
    sync::atomic::Ordering,
};

/// A bit for every pid or CPU, so that a test costs the same for one member as for thousands.
pub struct Bitmap<W>(W);

impl<W: Deref<Target = [Local64]>> Bitmap<W> {
    /// An empty set, if `words` are zeros. Numbers beyond them are never members.
    pub fn new(words: W) -> Self {
        Self(words)
    }

    /// Whether `number` is a member.
    #[inline(always)]
    pub fn contains(&self, number: u32) -> bool {
        let word = self.0.get(number as usize / 64);
        word.is_some_and(|word| (word.get() >> (number % 64)) & 1 == 1)
    }

    /// Adds or removes a number, from any CPU. Returns whether that changed the set.
    #[inline]
    pub fn set(&self, number: u32, is_member: bool) -> bool {
        let bit = 1 << (number % 64);
        let old = match self.0.get(number as usize / 64) {
            Some(word) if is_member => word.fetch_or(bit, Ordering::Release),
            Some(word) => word.fetch_and(!bit, Ordering::Release),
            None => return false,
        };
        (old & bit != 0) != is_member
    }

    /// The members in a range, in rising order.
    pub fn members(&self, mut range: Range<u32>) -> impl Iterator<Item = u32> + '_ {
        core::iter::from_fn(move || loop {
            let rest = self.0.get(range.start as usize / 64)?.get() >> (range.start % 64);
            if rest != 0 {
                return range.nth(rest.trailing_zeros() as usize);
            }
            range.nth((!range.start % 64) as usize)?;
        })
    }
}
