// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Timestamps as writers take them, and their conversion to nanoseconds at read time.

use crate::record::TIME_SPAN;
use core::num::NonZeroU32;

/// A clock reading: counter ticks, or nanoseconds if the top bit is set.
///
/// Readings of the two kinds are always far apart, so a writer that changes clock starts a new sync
/// record without having to test for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamp(pub u64);

const IN_NANOSECONDS: u64 = 1 << 63;

impl Timestamp {
    /// A reading of the cycle counter.
    #[inline(always)]
    pub fn ticks(ticks: u64) -> Self {
        Self(ticks)
    }

    /// A reading of a clock that needs no conversion.
    #[inline]
    pub fn nanoseconds(nanoseconds: u64) -> Self {
        Self(nanoseconds | IN_NANOSECONDS)
    }

    /// Two readings of one kind with the same window are less than [`TIME_SPAN`] apart, or else
    /// years.
    #[inline(always)]
    pub fn window(self) -> u32 {
        // By halves, as `rdtsc` gives them, it takes one instruction.
        const BITS: u32 = TIME_SPAN.ilog2();
        (((self.0 >> 32) as u32) << (32 - BITS)) | (self.0 as u32 >> BITS)
    }

    /// The counter's value, if this is one.
    #[inline]
    pub fn as_ticks(self) -> Option<u64> {
        (self.0 & IN_NANOSECONDS == 0).then_some(self.0)
    }
}

/// Maps ticks to nanoseconds: `(ticks * scale >> 32) + offset`, modulo 2^64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timebase {
    /// Nanoseconds per tick, with 32 fractional bits.
    pub scale: u64,
    /// The time of tick zero.
    pub offset: u64,
}

impl Timebase {
    /// For a counter that runs at `khz` and read `ticks` at the time `nanoseconds`.
    pub fn new(khz: NonZeroU32, ticks: u64, nanoseconds: u64) -> Self {
        let scale = (1_000_000_u64 << 32) / core::num::NonZeroU64::from(khz);
        let unshifted = Self { scale, offset: 0 }.nanoseconds(Timestamp::ticks(ticks));
        Self {
            scale,
            offset: nanoseconds.wrapping_sub(unshifted),
        }
    }

    /// The time of a counter's value.
    #[inline(always)]
    pub fn of_ticks(&self, ticks: u64) -> u64 {
        let scaled = u128::from(ticks).wrapping_mul(u128::from(self.scale)) >> 32;
        (scaled as u64).wrapping_add(self.offset)
    }

    /// The time of a reading.
    #[inline]
    pub fn nanoseconds(&self, stamp: Timestamp) -> u64 {
        match stamp.as_ticks() {
            Some(ticks) => self.of_ticks(ticks),
            None => stamp.0 & !IN_NANOSECONDS,
        }
    }
}
