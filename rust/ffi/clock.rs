// SPDX-License-Identifier: GPL-2.0-only

//! The state of the TSC, and the kernel's trace clocks. Nothing here is traceable.
//!
//! C headers: `arch/x86/include/asm/tsc.h`, `include/linux/{sched/clock,trace_clock}.h`.

use crate::{arch, bindings, symbols::Kallsyms};
use core::num::NonZeroU32;
use rftrace_core::probe::clock::Clocks;

/// The TSC's rate, if the kernel knows it and trusts both the TSC and the scheduler's clock. The
/// watchdog can distrust the first alone, and kvmclock the second.
pub fn stable_tsc_khz(symbols: &Kallsyms) -> Option<NonZeroU32> {
    // SAFETY: The variable is an aligned integer that lives as long as the kernel.
    let khz = NonZeroU32::new(unsafe { (&raw const bindings::tsc_khz).read_volatile() });
    khz.filter(|_| sched_clock_is_stable(symbols) && !KernelClocks.tsc_is_unstable())
}

/// Whether the scheduler's clock agrees between CPUs. If not, ftrace starts with `global`.
pub fn sched_clock_is_stable(_: &Kallsyms) -> bool {
    // SAFETY: `Kallsyms` shows that the call is bound, and the function only tests a static key.
    unsafe { bindings::rftrace_sched_clock_stable() }
}

/// The running kernel's clocks.
#[derive(Clone, Copy)]
pub struct KernelClocks;

impl Clocks for KernelClocks {
    #[inline(always)]
    fn tsc(self) -> u64 {
        arch::tsc()
    }

    #[inline(always)]
    fn tsc_is_unstable(self) -> bool {
        // SAFETY: The function reads one variable, and can be called from any context.
        unsafe { bindings::check_tsc_unstable() != 0 }
    }

    #[inline(always)]
    fn local(self) -> u64 {
        // SAFETY: Tracers call this function from any context.
        unsafe { bindings::trace_clock_local() }
    }

    #[inline(always)]
    fn global(self) -> u64 {
        // SAFETY: Tracers call this function from any context.
        unsafe { bindings::trace_clock_global() }
    }
}
