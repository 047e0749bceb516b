// SPDX-License-Identifier: GPL-2.0-only

//! A value that callbacks read without a lock while others replace it.

use crate::{bindings, cpu::Settled, pinned::Pinned};
use core::{
    marker::PhantomData,
    ptr,
    sync::atomic::{AtomicPtr, Ordering},
};
use kernel::sync::Arc;

/// Waits until every callback that is running has returned.
///
/// RCU does not wait for a CPU that is halfway up or down, so none may be.
pub fn wait_for_callbacks(_: &Settled<'_>) {
    // SAFETY: The function has no preconditions but that it may sleep.
    unsafe { bindings::rftrace_synchronize_rcu() };
}

/// Holds a reference that a raw pointer stands for.
///
/// # Invariants
///
/// The pointer is null, or came from `Arc::into_raw` and owns that reference.
#[repr(transparent)]
pub struct Rcu<T: 'static>(AtomicPtr<T>, PhantomData<Arc<T>>);

impl<T> Default for Rcu<T> {
    fn default() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }
}

impl<T> Rcu<T> {
    /// The value, if there is one.
    #[inline(always)]
    pub fn get<'a>(&'a self, _: Pinned<'a>) -> Option<&'a T> {
        // SAFETY: It is null or points to a `T`, which whoever replaces it keeps alive until
        // `Pinned`'s RCU section has ended.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    /// Replaces the value, and waits until no callback uses the old one.
    pub fn replace(&self, new: Option<Arc<T>>, settled: &Settled<'_>) {
        // SAFETY: The old value is dropped after the wait.
        if let Some(_old) = unsafe { self.swap(new) } {
            wait_for_callbacks(settled);
        }
    }

    /// # Safety
    ///
    /// The caller keeps the result for as long as a callback may use it.
    pub(crate) unsafe fn swap(&self, new: Option<Arc<T>>) -> Option<Arc<T>> {
        let new = new.map_or(ptr::null_mut(), |new| new.into_raw().cast_mut());
        let old = self.0.swap(new, Ordering::AcqRel);
        // SAFETY: What is not null came from `into_raw`, and the swap has handed us its reference.
        (!old.is_null()).then(|| unsafe { Arc::from_raw(old) })
    }
}

impl<T> Drop for Rcu<T> {
    fn drop(&mut self) {
        // SAFETY: `get` borrows `self`, so no callback has the value now.
        drop(unsafe { self.swap(None) });
    }
}
