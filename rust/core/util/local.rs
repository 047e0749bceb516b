// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The atomic word that rings are made of.
//!
//! A ring is written by one CPU, whose writers can only interrupt each other between instructions.
//! A read-modify-write in one instruction is therefore enough, and needs no `lock` prefix. These
//! are `core`'s atomics because the kernel's call traceable C helpers.

mod memory;

pub use memory::StableSlice;

pub(crate) use memory::Runs;

use core::sync::atomic::Ordering;

#[cfg(not(loom))]
use core::sync::atomic::AtomicU64;
#[cfg(loom)]
use loom::sync::atomic::AtomicU64;

/// One word of shared memory.
pub type Local64 = AtomicU64;

/// Access to a [`Local64`]. Every load acquires and every store releases, which is free on x86.
pub trait LocalOps {
    /// Loads it.
    fn get(&self) -> u64;

    /// Loads a word that only this CPU stores to. Unlike [`Self::get`], the compiler can fold it into
    /// the instruction that uses it.
    fn local_read(&self) -> u64;

    /// Stores to it.
    fn set(&self, value: u64);

    /// Stores `new` if the word holds `old`. Atomic only against this CPU's interrupts and NMIs.
    fn local_cmpxchg(&self, old: u64, new: u64) -> bool;

    /// Adds to a counter that only this CPU changes.
    fn local_add(&self, amount: u64);

    /// Adds one to it.
    fn local_inc(&self);
}

impl LocalOps for Local64 {
    #[inline(always)]
    fn get(&self) -> u64 {
        interruption_point();
        self.load(Ordering::Acquire)
    }

    #[cfg(not(loom))]
    #[inline(always)]
    fn local_read(&self) -> u64 {
        interruption_point();
        core::sync::atomic::compiler_fence(Ordering::SeqCst);
        // SAFETY: The pointer comes from a reference to an atomic, so it is valid and aligned. This
        // is the kernel's READ_ONCE: one load, which an interrupt's store cannot tear.
        unsafe { self.as_ptr().read_volatile() }
    }

    #[cfg(loom)]
    fn local_read(&self) -> u64 {
        self.get()
    }

    #[inline(always)]
    fn set(&self, value: u64) {
        interruption_point();
        self.store(value, Ordering::Release);
    }

    #[cfg(all(target_arch = "x86_64", not(loom)))]
    #[inline(always)]
    fn local_cmpxchg(&self, old: u64, new: u64) -> bool {
        interruption_point();
        let found: u64;
        // SAFETY: The pointer comes from a reference to an atomic, so it is valid and aligned. The
        // instruction is one atomic load and one atomic store of it: a race with another CPU can
        // lose an update but cannot tear one.
        unsafe {
            core::arch::asm!(
                "cmpxchg qword ptr [{word}], {new}",
                word = in(reg) self.as_ptr(),
                new = in(reg) new,
                inout("rax") old => found,
                options(nostack),
            );
        }
        found == old
    }

    #[cfg(all(target_arch = "x86_64", not(loom)))]
    #[inline(always)]
    fn local_add(&self, amount: u64) {
        interruption_point();
        // SAFETY: As for `replace`.
        unsafe {
            core::arch::asm!(
                "add qword ptr [{word}], {amount}",
                word = in(reg) self.as_ptr(),
                amount = in(reg) amount,
                options(nostack),
            );
        }
    }

    #[cfg(all(target_arch = "x86_64", not(loom)))]
    #[inline(always)]
    fn local_inc(&self) {
        interruption_point();
        // SAFETY: As for `replace`.
        unsafe { core::arch::asm!("inc qword ptr [{}]", in(reg) self.as_ptr(), options(nostack)) };
    }

    #[cfg(not(all(target_arch = "x86_64", not(loom))))]
    fn local_inc(&self) {
        self.local_add(1);
    }

    #[cfg(not(all(target_arch = "x86_64", not(loom))))]
    fn local_add(&self, amount: u64) {
        interruption_point();
        self.fetch_add(amount, Ordering::AcqRel);
    }

    #[cfg(not(all(target_arch = "x86_64", not(loom))))]
    fn local_cmpxchg(&self, old: u64, new: u64) -> bool {
        interruption_point();
        self.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
    }
}

/// [`LocalOps::local_add`] for one of some words, whose place is then part of the instruction.
#[inline(always)]
pub(crate) fn local_add_at<const INDEX: usize, const N: usize>(words: &[Local64; N], amount: u64) {
    const { assert!(INDEX < N) };
    #[cfg(all(target_arch = "x86_64", not(loom)))]
    // SAFETY: The word is in bounds, and the rest is as for `replace`.
    unsafe {
        interruption_point();
        core::arch::asm!(
            "add qword ptr [{words} + {index} * 8], {amount}",
            words = in(reg) words.as_ptr(),
            index = const INDEX,
            amount = in(reg) amount,
            options(nostack),
        );
    }
    #[cfg(not(all(target_arch = "x86_64", not(loom))))]
    if let Some(word) = words.get(INDEX) {
        word.local_add(amount);
    }
}

/// The same for a constant amount.
#[inline(always)]
pub(crate) fn add_at<const INDEX: usize, const AMOUNT: i32, const N: usize>(words: &[Local64; N]) {
    const { assert!(INDEX < N) };
    #[cfg(all(target_arch = "x86_64", not(loom)))]
    // SAFETY: The word is in bounds, and the rest is as for `replace`.
    unsafe {
        interruption_point();
        core::arch::asm!(
            "add qword ptr [{words} + {index} * 8], {amount}",
            words = in(reg) words.as_ptr(),
            index = const INDEX,
            amount = const AMOUNT,
            options(nostack),
        );
    }
    #[cfg(not(all(target_arch = "x86_64", not(loom))))]
    local_add_at::<INDEX, N>(words, i64::from(AMOUNT) as u64);
}

/// A relaxed load that the compiler can fold into the instruction that uses it.
#[inline(always)]
pub fn read_once(flags: &core::sync::atomic::AtomicU32) -> u32 {
    // SAFETY: The pointer comes from a reference to an atomic, so it is valid and aligned. This is
    // the kernel's READ_ONCE: one load, which a store cannot tear.
    unsafe { flags.as_ptr().read_volatile() }
}

/// The same for a byte.
#[inline(always)]
pub fn read_once_u8(byte: &core::sync::atomic::AtomicU8) -> u8 {
    // SAFETY: As in `read_once`.
    unsafe { byte.as_ptr().read_volatile() }
}

#[cfg(test)]
use crate::probe::ring::tests::interruption_point;

/// Where the tests inject a nested writer.
#[cfg(not(test))]
#[inline(always)]
fn interruption_point() {}
