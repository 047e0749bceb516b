// SPDX-License-Identifier: GPL-2.0-only

//! The `local` clock: the cycle counter while it can be trusted, then the kernel's own.

use crate::recorder::{Gate, Reasons};
use rftrace_ffi::clock;
use rftrace_format::clock::{Timebase, Timestamp};

/// Makes the counter's times line up with those of ftrace's default clock, if its rate is known.
pub(crate) fn calibrate() -> Option<Timebase> {
    let khz = clock::tsc_khz()?;
    // An interrupt between the readings would shift every time, so take the closest pair.
    let readings = (0..8).map(|_| (clock::tsc(), clock::local(), clock::tsc()));
    let (before, nanoseconds, after) =
        readings.min_by_key(|(before, _, after)| after.wrapping_sub(*before))?;
    Some(Timebase::new(khz, before / 2 + after / 2, nanoseconds))
}

/// A recorder's clock. Its gate says whether the counter can be trusted.
#[derive(Clone, Copy)]
pub(crate) struct Clock<'a> {
    pub(crate) timebase: &'a Timebase,
    pub(crate) gate: &'a Gate,
}

impl Clock<'_> {
    #[inline]
    pub(crate) fn stamp(self) -> Timestamp {
        if !self.trusts_tsc() || clock::tsc_is_unstable() {
            return Timestamp::nanoseconds(clock::global());
        }
        Timestamp::ticks(clock::tsc())
    }

    /// Gives up on the counter if it is now behind an `earlier` reading on this CPU, as after a
    /// suspend that has reset it.
    #[inline]
    pub(crate) fn check_against(self, earlier: Timestamp) {
        if earlier.as_ticks().is_some_and(|ticks| clock::tsc() < ticks) {
            self.distrust_tsc();
        }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn distrust_tsc(self) {
        self.gate.set(Reasons::NO_TSC, true);
    }

    /// Gives up on the counter if the kernel has.
    #[inline]
    pub(crate) fn heed_kernel(self) {
        if self.trusts_tsc() && clock::tsc_is_unstable() {
            self.distrust_tsc();
        }
    }

    /// Like [`Self::now`], but goes by what the kernel said at the latest [`Self::heed_kernel`].
    #[inline(always)]
    pub(crate) fn quickly_now(self) -> u64 {
        match self.trusts_tsc() {
            true => self.timebase.of_ticks(clock::tsc()),
            false => without_tsc(),
        }
    }

    #[inline(always)]
    fn trusts_tsc(self) -> bool {
        !self.gate.has(Reasons::NO_TSC)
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
