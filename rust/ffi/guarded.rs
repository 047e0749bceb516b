// SPDX-License-Identifier: GPL-2.0-only

//! The only traceable code that a callback may run. While it does, [`is_inside`] is true for the
//! callbacks that this causes, which must then do nothing.

use crate::{bindings, pinned::Pinned};

/// Whether this call comes from one of the functions below.
#[inline(always)]
pub fn is_inside(_: Pinned<'_>) -> bool {
    // SAFETY: The function reads this CPU's flag.
    unsafe { bindings::rftrace_is_guarded() }
}

/// Fills the start of `addresses` with the return addresses on the stack, the innermost first, and
/// returns how many there are.
#[inline(always)]
pub fn stack_trace(addresses: &mut [u64]) -> usize {
    let capacity = u32::try_from(addresses.len()).unwrap_or(u32::MAX);
    // SAFETY: The slice has room for that many words, and the unwinder works in any context.
    unsafe {
        bindings::rftrace_guarded_stack_trace(addresses.as_mut_ptr().cast(), capacity) as usize
    }
}

/// The time of `CLOCK_MONOTONIC`, in nanoseconds.
#[inline(always)]
pub fn monotonic() -> u64 {
    // SAFETY: The function works in any context.
    unsafe { bindings::rftrace_guarded_monotonic_ns() }
}
