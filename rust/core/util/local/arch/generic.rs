// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The same updates as full atomics, for any architecture.
//!
//! For the model checker each is a load and then a store, which is all that another CPU can count on.

use crate::util::local::Local64;
use core::sync::atomic::{AtomicUsize, Ordering};

#[inline(always)]
pub(crate) fn cmpxchg(word: &Local64, old: u64, new: u64) -> bool {
    if cfg!(loom) {
        let is_old = word.load(Ordering::Acquire) == old;
        return is_old.then(|| word.store(new, Ordering::Release)).is_some();
    }
    word.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire)
        .is_ok()
}

#[inline(always)]
fn fetch_add(word: &Local64, amount: u64) {
    if cfg!(loom) {
        let sum = word.load(Ordering::Acquire).wrapping_add(amount);
        return word.store(sum, Ordering::Release);
    }
    word.fetch_add(amount, Ordering::AcqRel);
}

#[inline(always)]
pub(crate) fn inc(word: &Local64) {
    fetch_add(word, 1);
}

/// # Safety
///
/// A live [`Local64`] lies `OFFSET` bytes after `base`.
#[inline(always)]
pub(crate) unsafe fn add<const OFFSET: usize>(base: *const Local64, amount: u64) {
    // SAFETY: By the precondition the address is that of a live atomic.
    fetch_add(unsafe { &*base.byte_add(OFFSET) }, amount);
}

/// # Safety
///
/// A live [`Local64`] lies `OFFSET` bytes after `base`.
#[inline(always)]
pub(crate) unsafe fn add_const<const OFFSET: usize, const AMOUNT: i32>(base: *const Local64) {
    // SAFETY: `add` has the same precondition.
    unsafe { add::<OFFSET>(base, i64::from(AMOUNT) as u64) };
}

/// # Safety
///
/// A live [`Local64`] lies `index` words after `base`.
#[inline(always)]
pub(crate) unsafe fn add_indexed(base: *const Local64, index: u64, amount: u64) {
    // SAFETY: By the precondition the address is that of a live atomic.
    fetch_add(unsafe { &*base.add(index as usize) }, amount);
}

#[inline(always)]
pub(crate) fn load_acquire(word: &AtomicUsize) -> usize {
    word.load(Ordering::Acquire)
}
