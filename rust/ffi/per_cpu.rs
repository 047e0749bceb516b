// SPDX-License-Identifier: GPL-2.0-only

//! A value for each CPU, which callbacks reach in one instruction and others can replace.

use crate::{bindings, cpu, pinned::Pinned};
use core::{
    arch::asm,
    marker::PhantomData,
    ptr,
    sync::atomic::{AtomicPtr, Ordering},
};
use kernel::{ffi::c_void, prelude::*, sync::Arc};

/// A per-CPU pointer to a `T`, protected by RCU.
///
/// # Invariants
///
/// `pointer` is a per-CPU allocation of one pointer. Once `new` has returned, each possible CPU's
/// copy came from `Arc::into_raw`, and owns that reference.
pub struct PerCpu<T: 'static> {
    pointer: *mut c_void,
    _owns: PhantomData<Arc<T>>,
}

// SAFETY: It stands for `Arc<T>`s, and the allocation can be used and freed on any CPU.
unsafe impl<T: Send + Sync> Send for PerCpu<T> {}
// SAFETY: As above, and the copies change only atomically.
unsafe impl<T: Send + Sync> Sync for PerCpu<T> {}

impl<T> PerCpu<T> {
    /// Gives each possible CPU the value that `make` returns for it.
    pub fn new(mut make: impl FnMut(u32) -> Result<Arc<T>>) -> Result<Self> {
        // SAFETY: The function has no preconditions but that it may sleep.
        let pointer = unsafe { bindings::rftrace_alloc_percpu_pointer() };
        if pointer.is_null() {
            return Err(ENOMEM);
        }
        let this = Self {
            pointer,
            _owns: PhantomData,
        };
        for cpu in cpu::possible() {
            this.swap(cpu, Some(make(cpu)?));
        }
        Ok(this)
    }

    /// This CPU's value.
    #[inline(always)]
    pub fn get<'a>(&'a self, _: Pinned<'a>) -> &'a T {
        let value: *const T;
        // SAFETY: A per-CPU pointer is an offset from the `gs` base. By the invariant, what it holds
        // points to a `T`, and `replace` keeps that alive until `Pinned`'s RCU section has ended.
        unsafe {
            asm!(
                "mov {value}, gs:[{pointer}]",
                value = lateout(reg) value,
                pointer = in(reg) self.pointer,
                options(readonly, nostack, preserves_flags),
            );
            &*value
        }
    }

    /// Replaces the values of some CPUs, and waits until no callback uses an old one. On failure
    /// nothing has changed.
    ///
    /// RCU does not wait for a CPU that is halfway up or down, so none may be.
    pub fn replace(&self, new: &[(u32, Arc<T>)], _: &cpu::Settled<'_>) -> Result {
        let mut old = KVec::with_capacity(new.len(), GFP_KERNEL)?;
        for _ in new {
            old.push(None, GFP_KERNEL)?;
        }
        for ((cpu, value), old) in new.iter().zip(old.iter_mut()) {
            *old = self.swap(*cpu, Some(value.clone()));
        }
        // SAFETY: The function has no preconditions but that it may sleep.
        unsafe { bindings::rftrace_synchronize_rcu() };
        Ok(())
    }

    /// The caller keeps the result for as long as a callback may use it.
    fn swap(&self, cpu: u32, new: Option<Arc<T>>) -> Option<Arc<T>> {
        if !cpu::is_possible(cpu) {
            return None;
        }
        let new = new.map_or(ptr::null_mut(), |new| new.into_raw().cast_mut());
        // SAFETY: The CPU is possible, so it has a copy, which is an aligned pointer that lives as
        // long as `self` and is only changed here.
        let copy = unsafe {
            AtomicPtr::<T>::from_ptr(bindings::rftrace_per_cpu_ptr(self.pointer, cpu).cast())
        };
        let old = copy.swap(new, Ordering::AcqRel);
        // SAFETY: What is not null came from `into_raw`, and the swap has handed us its reference.
        (!old.is_null()).then(|| unsafe { Arc::from_raw(old) })
    }
}

impl<T> Drop for PerCpu<T> {
    fn drop(&mut self) {
        // `get` borrows `self`, so no callback has a value now.
        cpu::possible().for_each(|cpu| drop(self.swap(cpu, None)));
        // SAFETY: The allocation is ours, and is not used again.
        unsafe { bindings::rftrace_free_percpu_pointer(self.pointer) };
    }
}
