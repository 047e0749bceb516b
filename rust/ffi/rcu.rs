// SPDX-License-Identifier: GPL-2.0-only

//! A value that callbacks read without a lock while others replace it.

use crate::{
    arch, bindings,
    context::PreemptDisabled,
    cpu::{self, CpusReadGuard},
};
use core::{
    marker::PhantomData,
    mem::ManuallyDrop,
    ptr::{self, NonNull},
    sync::atomic::{AtomicPtr, Ordering},
};
use kernel::sync::Arc;

/// How long to wait for a CPU that has gone offline inside a callback.
const OFFLINE_WAIT_MS: u32 = 100;

/// Waits until every callback that is running has returned.
///
/// RCU does not wait for a CPU that is halfway up or down, so the hotplug lock must be held. Even
/// then, one that has reported itself dead makes a few traced calls on its way to a halt. Its idle
/// task has disabled preemption once, if the kernel counts that, and a callback does so again.
pub fn wait_for_callbacks(_: &CpusReadGuard<'_>) {
    // SAFETY: The function has no preconditions but that it may sleep.
    unsafe { bindings::rftrace_synchronize_rcu() };
    for offline in cpu::possible().filter(|&cpu| !cpu::is_online(cpu)) {
        // SAFETY: The CPU is possible.
        let is_in_callback = |_: &_| unsafe { arch::preempt_depth_of_offline(offline) } > bindings::RFTRACE_IDLE_PREEMPT_DEPTH;
        for _ in (0..OFFLINE_WAIT_MS).take_while(is_in_callback) {
            // SAFETY: The caller may sleep, as it has above.
            unsafe { bindings::msleep(1) };
        }
    }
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
    pub fn get<'a>(&'a self, _: PreemptDisabled<'a>) -> Option<&'a T> {
        // SAFETY: It is null or points to a `T`, which whoever replaces it keeps alive until
        // `PreemptDisabled`'s RCU section has ended.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    /// Another reference to the value.
    pub(crate) fn share(&self, _: PreemptDisabled<'_>) -> Option<Arc<T>> {
        let value = NonNull::new(self.0.load(Ordering::Acquire))?;
        // SAFETY: It came from `into_raw`, and that reference stays counted until the RCU section has
        // ended. It is only borrowed here.
        let borrowed = ManuallyDrop::new(unsafe { Arc::from_raw(value.as_ptr()) });
        Some(Arc::clone(&borrowed))
    }

    /// Replaces the value, unless it is `new` already, and waits until no callback uses the old one.
    pub fn replace(&self, new: Option<&Arc<T>>) {
        if self.0.load(Ordering::Relaxed).cast_const()
            == new.map_or(ptr::null(), |new| &raw const **new)
        {
            return;
        }
        // SAFETY: The old value is dropped after the wait.
        if let Some(_old) = unsafe { self.swap(new.cloned()) } {
            cpu::with_read_lock(wait_for_callbacks);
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
