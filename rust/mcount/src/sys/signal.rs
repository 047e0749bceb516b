// SPDX-License-Identifier: MIT OR Apache-2.0

//! The calling thread's signal mask and signal stack. [`SignalsBlocked`] proves that no handler runs.

use crate::arch::syscall::{address, call, call_raw, RT_SIGACTION, RT_SIGPROCMASK, SIGALTSTACK};
use core::{marker::PhantomData, ops::Range};

/// The thread that has a reference to one has all signals blocked.
pub struct SignalsBlocked(PhantomData<*const ()>);

#[inline(always)]
pub fn with_signals_blocked<T>(work: impl FnOnce(&SignalsBlocked) -> T) -> T {
    let mask = block_all();
    let result = work(&SignalsBlocked(PhantomData));
    // SAFETY: this token is gone. If there is an outer one, `mask` blocks all signals too.
    unsafe { mask.restore() };
    result
}

/// The signals that were blocked before [`block_all`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct SavedMask(u64);

const SIG_SETMASK: usize = 2;

/// In a sandbox it does nothing, and a hook then stops before it needs the guarantee.
pub fn block_all() -> SavedMask {
    let mut old = SavedMask::NONE;
    // SAFETY: both sets have the 8 bytes stated.
    unsafe {
        call(
            RT_SIGPROCMASK,
            [SIG_SETMASK, address(&!0_u64), address(&raw mut old), 8],
        )
    };
    old
}

impl SavedMask {
    /// No mask has `SIGKILL`, so this one says that nothing was saved.
    const NONE: Self = Self(!0);

    /// The same, with the signals that have a handler.
    pub fn with_handled(self) -> Self {
        Self(self.0 | handled())
    }

    /// # Safety
    ///
    /// It must unblock no signal while the thread has a [`SignalsBlocked`].
    pub unsafe fn restore(self) {
        if self.0 != Self::NONE.0 {
            // SAFETY: the set has the 8 bytes stated. The call is made even if another thread has
            // entered a sandbox meanwhile.
            unsafe { call_raw(RT_SIGPROCMASK, [SIG_SETMASK, address(&self), 0, 8]) };
        }
    }
}

/// The mask of the signals that have a handler.
fn handled() -> u64 {
    const SIG_IGN: usize = 1;
    (0..64).fold(0, |mask, bit| {
        let mut action = [0_usize; 4];
        // SAFETY: the kernel writes its `struct sigaction`, which is four words.
        unsafe { call(RT_SIGACTION, [bit + 1, 0, address(&raw mut action), 8]) };
        mask | (u64::from(action[0] > SIG_IGN) << bit)
    })
}

/// A `stack_t`.
#[derive(Clone, Copy, Default)]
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
        const SS_ONSTACK: u32 = 1;
        self.flags & !SS_ONSTACK == SS_AUTODISARM
    }
}
