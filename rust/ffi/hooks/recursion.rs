// SPDX-License-Identifier: GPL-2.0-only

//! The only traceable code that a callback may run, under the recursion guard of
//! `shim/recursion.c`. fgraph reports no call from inside the guard. An `ftrace_ops` is still called,
//! and must ask [`is_inside`].

use crate::{bindings, context::PreemptDisabled};

/// Whether rftrace itself, in any instance, has caused the call that is being traced.
#[inline(always)]
pub fn is_inside(_: PreemptDisabled<'_>) -> bool {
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

/// The same without rftrace's own frames. The rest of `addresses` stays as it is.
#[inline(always)]
pub fn kernel_callers(addresses: &mut [u64]) {
    let capacity = u32::try_from(addresses.len()).unwrap_or(u32::MAX);
    // SAFETY: The slice has room for that many words, and the unwinder works in any context.
    unsafe { bindings::rftrace_guarded_kernel_callers(addresses.as_mut_ptr().cast(), capacity) }
}

/// The time of `CLOCK_MONOTONIC`, in nanoseconds.
#[inline(always)]
pub fn monotonic() -> u64 {
    // SAFETY: The function works in any context.
    unsafe { bindings::rftrace_guarded_monotonic_ns() }
}
