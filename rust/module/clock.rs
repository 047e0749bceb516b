// SPDX-License-Identifier: GPL-2.0-only

//! The `local` clock: the cycle TSC while it can be trusted, then the kernel's own.

use rftrace_core::probe::flags::{AtomicFlags, TraceFlags};
use rftrace_ffi::{arch, clock};
use rftrace_format::clock::{Timebase, Timestamp};

/// Makes the TSC's times line up with those of ftrace's default clock, if its rate is known.
pub(crate) fn calibrate() -> Option<Timebase> {
    let khz = clock::tsc_khz()?;
    // An interrupt between the readings would shift every time, so take the closest pair.
    let readings = (0..8).map(|_| (arch::tsc(), clock::local(), arch::tsc()));
    let (before, nanoseconds, after) =
        readings.min_by_key(|(before, _, after)| after.wrapping_sub(*before))?;
    Some(Timebase::new(khz, before / 2 + after / 2, nanoseconds))
}

/// A recorder's clock. Its flags say whether the TSC can be trusted.
#[derive(Clone, Copy)]
pub(crate) struct Clock<'a> {
    pub(crate) timebase: &'a Timebase,
    pub(crate) flags: &'a AtomicFlags,
}

impl Clock<'_> {
    #[inline]
    pub(crate) fn stamp(self) -> Timestamp {
        if !self.trusts_tsc() || clock::tsc_is_unstable() {
            return Timestamp::nanoseconds(clock::global());
        }
        Timestamp::ticks(arch::tsc())
    }

    /// Gives up on the TSC if it is now behind an `earlier` reading on this CPU, as after a
    /// suspend that has reset it.
    #[inline]
    pub(crate) fn check_against(self, earlier: Timestamp) {
        if earlier.as_ticks().is_some_and(|ticks| arch::tsc() < ticks) {
            self.mark_tsc_unstable();
        }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn mark_tsc_unstable(self) {
        self.flags.set(TraceFlags::NO_TSC, true);
    }

    /// Gives up on the TSC if the kernel has.
    #[inline]
    pub(crate) fn check_stability(self) {
        if self.trusts_tsc() && clock::tsc_is_unstable() {
            self.mark_tsc_unstable();
        }
    }

    /// Like [`Self::now`], but goes by what the kernel said at the latest [`Self::check_stability`].
    #[inline(always)]
    pub(crate) fn now_unchecked(self) -> u64 {
        if self.trusts_tsc() {
            self.timebase.of_ticks(arch::tsc())
        } else {
            without_tsc()
        }
    }

    #[inline(always)]
    fn trusts_tsc(self) -> bool {
        !self.flags.has(TraceFlags::NO_TSC)
    }

    /// The time in nanoseconds.
    #[inline]
    pub(crate) fn now(self) -> u64 {
        self.timebase.nanoseconds(self.stamp())
    }
}

#[cold]
#[inline(never)]
fn without_tsc() -> u64 {
    clock::global()
}
