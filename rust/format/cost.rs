// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The time that tracing adds to a call, as records and trees store it.

/// Costs are in nanoseconds with this many fractional bits: a thousand calls multiply any error.
pub const FRACTION_BITS: u32 = 8;

/// The time that tracing adds to one call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The part between the call's own two stamps.
    pub inside: u32,
    /// The rest, which only its callers see.
    pub outside: u32,
}

impl Cost {
    /// From the nanoseconds that tracing has `added` to some calls of an empty function, and the
    /// sum of the durations that it has `recorded` for them.
    pub fn of(calls: u64, added: u64, recorded: u64) -> Option<Self> {
        let each =
            |sum: u64| u32::try_from(sum.checked_mul(1 << FRACTION_BITS)?.checked_div(calls)?).ok();
        let inside = each(recorded.min(added))?;
        let outside = each(added)?.saturating_sub(inside);
        Some(Self { inside, outside })
    }

    /// The same inside, and as much outside as makes it cost what `other` does in all.
    #[must_use]
    pub fn with_whole_of(self, other: Self) -> Self {
        let whole = other.inside.saturating_add(other.outside);
        let inside = self.inside.min(whole);
        Self {
            inside,
            outside: whole.wrapping_sub(inside),
        }
    }

    /// Both parts.
    #[inline]
    pub fn whole(self) -> u64 {
        u64::from(self.inside).wrapping_add(self.outside.into())
    }
}
