// SPDX-License-Identifier: GPL-2.0-only

//! [`SleepingLock`] is a lock that a task waits for, and tells who holds it; see `shim/locks.c`.

use crate::{
    bindings,
    context::{PreemptDisabled, Task},
};
use core::ptr;
use kernel::ffi::{c_uint, c_ulong, c_void};
use rftrace_format::wait::Lock;

const KIND_MASK: u64 = bindings::RFTRACE_LOCK_KIND_MASK as u64;

/// A lock's address, with its kind in the low bits. No value is unsafe, since reading the lock
/// cannot fault.
#[derive(Clone, Copy)]
pub struct SleepingLock(pub u64);

impl SleepingLock {
    /// From the arguments of the `contention_begin` tracepoint, if the lock can have a holder.
    #[inline(always)]
    pub(crate) fn of_contention(lock: *mut c_void, flags: c_uint) -> Option<Self> {
        // SAFETY: The function only computes with its arguments.
        Self::unless_zero(unsafe { bindings::rftrace_contended_lock(lock, flags) } as u64)
    }

    /// The one that a blocked task waits for, on the kernels that keep track of that.
    #[inline(always)]
    pub fn blocking(task: Task<'_>) -> Option<Self> {
        // SAFETY: The function reads two fields of the task, which is live.
        Self::unless_zero(unsafe { bindings::rftrace_blocking_lock(task.as_raw()) } as u64)
    }

    #[inline(always)]
    fn unless_zero(word: u64) -> Option<Self> {
        (word != 0).then_some(Self(word))
    }

    /// Its address.
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 & !KIND_MASK
    }

    /// Its kind.
    #[inline(always)]
    pub fn kind(self) -> Lock {
        Lock::from_number((self.0 & KIND_MASK) as u8)
    }

    /// If the lock is held, its holder or one of its readers, and how many readers it has. There is no
    /// task if the holder has exited, or no reader is known. This enters the recursion guard.
    #[inline(always)]
    pub fn holder<'a>(self, _: PreemptDisabled<'a>) -> Option<(Option<Task<'a>>, u32)> {
        let (mut task, mut readers) = (ptr::null_mut(), 0);
        // SAFETY: The function takes any word for a lock, and both results can be written.
        let is_held = unsafe {
            bindings::rftrace_guarded_lock_holder(self.0 as c_ulong, &mut task, &mut readers)
        };
        // SAFETY: The task was found by its pid within `'a`, whose RCU section keeps it.
        let task = (!task.is_null()).then(|| unsafe { Task::from_raw(task) });
        is_held.then_some((task, readers))
    }
}
