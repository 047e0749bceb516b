// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The time that tracing adds to a call, as records and trees store it.

/// Costs are nanoseconds with this many fractional bits, since a rounding error would be multiplied
/// by the number of calls.
pub const FRACTION_BITS: u32 = 8;

/// The time that tracing adds to one call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The part between the timestamps of the call's entry and its exit.
    pub inside: u32,
    /// The rest, which lengthens only the callers' durations.
    pub outside: u32,
}

impl Cost {
    /// The cost of one call, from a calibration: tracing has `added` so many nanoseconds to so many
    /// `calls` of an empty function, whose `recorded` durations are all overhead.
    pub fn of(calls: u64, added: u64, recorded: u64) -> Option<Self> {
        let each =
            |sum: u64| u32::try_from(sum.checked_mul(1 << FRACTION_BITS)?.checked_div(calls)?).ok();
        let inside = each(recorded.min(added))?;
        let outside = each(added)?.saturating_sub(inside);
        Some(Self { inside, outside })
    }

    /// A cost with this one's `inside` and the sum of `other`.
    #[must_use]
    pub fn with_whole_of(self, other: Self) -> Self {
        let whole = other.inside.saturating_add(other.outside);
        let inside = self.inside.min(whole);
        Self {
            inside,
            outside: whole.wrapping_sub(inside),
        }
    }

    /// The sum of both parts.
    #[inline]
    pub fn whole(self) -> u64 {
        u64::from(self.inside).wrapping_add(self.outside.into())
    }
}
