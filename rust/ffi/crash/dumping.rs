// SPDX-License-Identifier: GPL-2.0-only

//! [`Dumping`]: the right to dump, which one CPU has at a time, and the values that only it reads.

use crate::{bindings, context::PreemptDisabled, rcu::Rcu};
use core::sync::atomic::{fence, AtomicBool, Ordering};
use kernel::{ffi::c_int, sync::Arc};

static IS_DUMPING: AtomicBool = AtomicBool::new(false);

/// # Invariants
///
/// It has set `IS_DUMPING`, which stays so until it is dropped.
pub struct Dumping<'a>(PreemptDisabled<'a>);

impl<'a> Dumping<'a> {
    /// `None` if a dump is under way, or has itself crashed. Waiting could take for ever.
    pub fn try_begin(cpu: PreemptDisabled<'a>) -> Option<Self> {
        if IS_DUMPING.swap(true, Ordering::Acquire) {
            return None;
        }
        // Pairs with the fence in `DumpCell::replace`.
        fence(Ordering::SeqCst);
        Some(Self(cpu))
    }

    /// The proof that preemption is off.
    pub fn cpu(&self) -> PreemptDisabled<'a> {
        self.0
    }

    /// The module's parameter `dump_kb`, in bytes.
    pub fn max_bytes(&self) -> usize {
        // SAFETY: A static is valid, and the kernel stores to this one as a whole.
        usize::from(unsafe { (&raw const bindings::rftrace_parameter_dump_kb).read_volatile() })
            * 1024
    }

    /// Logs a line of the dump with this `id`.
    pub fn print(&self, id: u16, number: u32, text: &[u8]) {
        let length = c_int::try_from(text.len()).unwrap_or(c_int::MAX);
        // SAFETY: The text is readable for that length, and printk works in any context.
        unsafe { bindings::rftrace_print_dump_line(id, number, text.as_ptr(), length) };
    }
}

impl Drop for Dumping<'_> {
    fn drop(&mut self) {
        IS_DUMPING.store(false, Ordering::Release);
    }
}

/// A value that only dumps read. Those are rare, so replacing it waits for no grace period.
pub struct DumpCell<T: 'static>(Rcu<T>);

impl<T> DumpCell<T> {
    /// Makes one.
    pub fn new(value: Arc<T>) -> Self {
        let this = Self(Rcu::default());
        this.replace(value);
        this
    }

    /// The value.
    pub fn get<'a>(&'a self, dumping: &'a Dumping<'_>) -> Option<&'a T> {
        self.0.get(dumping.cpu())
    }

    /// Replaces the value. If a dump is under way, the old one is never freed.
    pub fn replace(&self, new: Arc<T>) {
        // SAFETY: Only `get` reads the pointer, and its result borrows a `Dumping`. By the fences,
        // either that one reads the new value, or the load below sees it and the old one stays.
        let old = unsafe { self.0.swap(Some(new)) };
        fence(Ordering::SeqCst);
        if IS_DUMPING.load(Ordering::Acquire) {
            core::mem::forget(old);
        }
    }
}
