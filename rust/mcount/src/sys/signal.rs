// SPDX-License-Identifier: MIT OR Apache-2.0

//! The calling thread's signal mask and signal stack. [`SignalsBlocked`] proves that no handler runs.

use crate::arch::syscall::{address, call, RT_SIGACTION, RT_SIGPROCMASK, SIGALTSTACK};
use core::{marker::PhantomData, ops::Range};

/// The thread that has a reference to one has all signals blocked.
pub struct SignalsBlocked(PhantomData<*const ()>);

#[inline(always)]
pub fn with_signals_blocked<T>(work: impl FnOnce(&SignalsBlocked) -> T) -> T {
    let mask = block_all();
    let result = work(&SignalsBlocked(PhantomData));
    // SAFETY: this token is gone. If there is an outer one, `mask` blocks all signals too.
    unsafe { set_mask(mask) };
    result
}

/// Returns the old mask.
pub fn block_all() -> u64 {
    // SAFETY: this unblocks nothing.
    unsafe { set_mask(!0) }
}

/// Sets the mask of blocked signals, and returns the old one.
///
/// # Safety
///
/// It must unblock no signal while the thread has a [`SignalsBlocked`].
pub unsafe fn set_mask(mask: u64) -> u64 {
    const SIG_SETMASK: usize = 2;
    let mut old = 0;
    let arguments = [SIG_SETMASK, address(&mask), address(&raw mut old), 8];
    // SAFETY: both sets have the 8 bytes stated.
    unsafe { call(RT_SIGPROCMASK, arguments) };
    old
}

/// The mask of the signals that have a handler.
pub fn handled() -> u64 {
    const SIG_IGN: usize = 1;
    (0..64).fold(0, |mask, bit| {
        let mut action = [0_usize; 4];
        // SAFETY: the kernel writes its `struct sigaction`, which is four words.
        unsafe { call(RT_SIGACTION, [bit + 1, 0, address(&raw mut action), 8]) };
        mask | (u64::from(action[0] > SIG_IGN) << bit)
    })
}

/// A `stack_t`.
#[derive(Default)]
#[repr(C)]
pub struct SignalStack {
    start: usize,
    flags: u32,
    bytes: usize,
}

impl SignalStack {
    /// The one that the kernel would use for the next signal.
    pub fn armed() -> Self {
        let mut stack = Self::default();
        // SAFETY: the kernel writes a `stack_t`.
        unsafe { call(SIGALTSTACK, [0, address(&raw mut stack)]) };
        stack
    }

    /// Empty if the thread has none.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start.saturating_add(self.bytes)
    }

    pub fn has_autodisarm(&self) -> bool {
        const SS_AUTODISARM: u32 = 1 << 31;
        self.flags & SS_AUTODISARM != 0
    }
}
