// SPDX-License-Identifier: GPL-2.0-only

//! The `local` clock: the cycle counter while it can be trusted, then the kernel's own.

use core::sync::atomic::{AtomicU8, Ordering};
use rftrace_core::{
    clock::{Stamp, Timebase},
    word,
};
use rftrace_ffi::clock;

/// Its times line up with those of ftrace's default clock.
pub(crate) struct Clock {
    timebase: Timebase,
    distrusts_tsc: AtomicU8,
}

impl Clock {
    pub(crate) fn new() -> Self {
        let timebase = clock::tsc_khz().map(|khz| {
            // An interrupt between the readings would shift every time, so take the closest pair.
            let readings = (0..8).map(|_| (clock::tsc(), clock::local(), clock::tsc()));
            let closest = readings.min_by_key(|(before, _, after)| after.wrapping_sub(*before));
            let (before, nanoseconds, after) = closest.unwrap_or_default();
            Timebase::new(khz, before / 2 + after / 2, nanoseconds)
        });
        Self {
            timebase: timebase.unwrap_or_default(),
            distrusts_tsc: AtomicU8::new(timebase.is_none().into()),
        }
    }

    #[inline(always)]
    pub(crate) fn timebase(&self) -> Timebase {
        self.timebase
    }

    #[inline]
    pub(crate) fn stamp(&self) -> Stamp {
        if !self.trusts_tsc() || clock::tsc_is_unstable() {
            return Stamp::nanoseconds(clock::global());
        }
        Stamp::ticks(clock::tsc())
    }

    /// Gives up on the counter if it is now behind an `earlier` reading on this CPU, as after a
    /// suspend that has reset it.
    #[inline]
    pub(crate) fn check_against(&self, earlier: Stamp) {
        if earlier.as_ticks().is_some_and(|ticks| clock::tsc() < ticks) {
            self.distrust_tsc();
        }
    }

    #[inline]
    pub(crate) fn distrust_tsc(&self) {
        self.distrusts_tsc.store(1, Ordering::Relaxed);
    }

    /// Gives up on the counter if the kernel has.
    #[inline]
    pub(crate) fn heed_kernel(&self) {
        if self.trusts_tsc() && clock::tsc_is_unstable() {
            self.distrust_tsc();
        }
    }

    /// Like [`Self::now`], but goes by what the kernel said at the latest [`Self::heed_kernel`].
    #[inline(always)]
    pub(crate) fn quickly_now(&self) -> u64 {
        match self.trusts_tsc() {
            true => self.timebase.of_ticks(clock::tsc()),
            false => without_tsc(),
        }
    }

    /// Whether [`Self::quickly_now`] reads the counter.
    #[inline(always)]
    pub(crate) fn trusts_tsc(&self) -> bool {
        word::peek_byte(&self.distrusts_tsc) == 0
    }

    /// The time in nanoseconds.
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        self.timebase.nanoseconds(self.stamp())
    }
}

#[cold]
#[inline(never)]
fn without_tsc() -> u64 {
    clock::global()
}
