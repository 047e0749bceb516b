// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Local64`] is a word that one CPU updates, like the kernel's `local64_t`.
//!
//! Writers on one CPU can interrupt each other only between instructions. A read-modify-write in
//! one instruction is therefore enough, and needs no `lock` prefix. The words are `core`'s atomics
//! because the kernel's call traceable C helpers.

mod arch;
mod arena;
mod overlay;
#[cfg(test)]
pub(crate) mod stepping;

pub use arena::StableSlice;

pub(crate) use arena::Arena;
pub(crate) use overlay::{add_const_to_field, add_to_field, cast, overlay, try_cast, Overlay};

use core::sync::atomic::{AtomicU32, AtomicU8, Ordering};

#[cfg(not(loom))]
use core::sync::atomic::AtomicU64;
#[cfg(loom)]
use loom::sync::atomic::AtomicU64;

/// One word of shared memory.
pub type Local64 = AtomicU64;

/// Access to a [`Local64`]. Every load acquires and every store releases, which is free on x86.
///
/// The `local_` methods are atomic against this CPU's interrupts and NMIs, not against other CPUs.
pub trait LocalOps {
    /// Loads the word, on any CPU.
    fn get(&self) -> u64;

    /// Stores to the word.
    fn set(&self, value: u64);

    /// Loads a word that only this CPU stores to. Unlike [`Self::get`], the compiler can fold the
    /// load into the instruction that uses it.
    fn local_read(&self) -> u64;

    /// Stores `new` if the word holds `old`, and returns whether it did.
    fn local_cmpxchg(&self, old: u64, new: u64) -> bool;

    /// Adds `amount`, modulo 2^64.
    fn local_add(&self, amount: u64);

    /// Adds one.
    fn local_inc(&self);

    /// Subtracts `amount`, modulo 2^64.
    #[inline(always)]
    fn local_sub(&self, amount: u64) {
        self.local_add(amount.wrapping_neg());
    }

    /// Stores zero, and returns the old value.
    #[inline(always)]
    fn local_take(&self) -> u64 {
        loop {
            let value = self.local_read();
            if self.local_cmpxchg(value, 0) {
                return value;
            }
        }
    }

    /// Stores `value`, unless the word holds more.
    #[inline(always)]
    fn local_max(&self, value: u64) {
        loop {
            let old = self.local_read();
            if old >= value || self.local_cmpxchg(old, value) {
                return;
            }
        }
    }

    /// [`Self::local_cmpxchg`] for a word that other CPUs change too. It takes a `lock` prefix.
    fn cmpxchg(&self, old: u64, new: u64) -> bool;
}

impl LocalOps for Local64 {
    #[inline(always)]
    fn get(&self) -> u64 {
        interruption_point();
        self.load(Ordering::Acquire)
    }

    #[inline(always)]
    fn set(&self, value: u64) {
        interruption_point();
        if cfg!(loom) {
            // loom does not order a plain store after another CPU's `cmpxchg`, as any hardware does.
            self.swap(value, Ordering::Release);
        } else {
            self.store(value, Ordering::Release);
        }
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
        self.load(Ordering::Relaxed)
    }

    #[inline(always)]
    fn local_cmpxchg(&self, old: u64, new: u64) -> bool {
        interruption_point();
        arch::cmpxchg(self, old, new)
    }

    #[inline(always)]
    fn local_add(&self, amount: u64) {
        add_to_field::<0, _>(self, amount);
    }

    #[inline(always)]
    fn local_inc(&self) {
        interruption_point();
        arch::inc(self);
    }

    #[inline(always)]
    fn cmpxchg(&self, old: u64, new: u64) -> bool {
        interruption_point();
        self.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
    }
}

/// A relaxed load that the compiler can fold into the instruction that uses it.
#[inline(always)]
pub fn read_once(flags: &AtomicU32) -> u32 {
    // SAFETY: The pointer comes from a reference to an atomic, so it is valid and aligned. This is
    // the kernel's READ_ONCE: one load, which a store cannot tear.
    unsafe { flags.as_ptr().read_volatile() }
}

/// [`read_once`] for a byte.
#[inline(always)]
pub fn read_once_u8(byte: &AtomicU8) -> u8 {
    // SAFETY: The pointer comes from a reference to an atomic, so it is valid. A byte cannot tear.
    unsafe { byte.as_ptr().read_volatile() }
}

/// Precedes each access to a word. The tests inject interrupts here.
#[inline(always)]
fn interruption_point() {
    #[cfg(test)]
    stepping::step();
}
