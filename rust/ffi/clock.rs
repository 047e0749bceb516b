// SPDX-License-Identifier: GPL-2.0-only

//! The state of the TSC, and the kernel's trace clocks. Nothing here is traceable.
//!
//! C headers: `arch/x86/include/asm/tsc.h`, `include/linux/trace_clock.h`.

use crate::bindings;
use core::num::NonZeroU32;

/// The TSC's rate, if the kernel knows it.
pub fn tsc_khz() -> Option<NonZeroU32> {
    // SAFETY: The variable is an aligned integer that lives as long as the kernel.
    NonZeroU32::new(unsafe { (&raw const bindings::tsc_khz).read_volatile() })
}

/// Whether the kernel has found the counter to drift, stop or differ between CPUs.
#[inline]
pub fn tsc_is_unstable() -> bool {
    // SAFETY: The function reads one variable, and can be called from any context.
    unsafe { bindings::check_tsc_unstable() != 0 }
}

/// The time in nanoseconds by ftrace's `global` clock, which keeps CPUs in step even if their
/// counters are not. ftrace changes to it when the counter is unstable.
#[inline]
pub fn global() -> u64 {
    // SAFETY: Tracers call this function from any context.
    unsafe { bindings::trace_clock_global() }
}

/// The time in nanoseconds by ftrace's `local` clock.
pub fn local() -> u64 {
    // SAFETY: Tracers call this function from any context.
    unsafe { bindings::trace_clock_local() }
}
