// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What tracing adds to a duration, so that it can be taken out again.

/// Costs are in nanoseconds with this many fractional bits: a thousand calls multiply any error.
pub const FRACTION_BITS: u32 = 8;

/// How many changes of cost a reader can follow.
const REMEMBERED: usize = 8;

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

    /// Both parts.
    #[inline]
    pub fn whole(self) -> u64 {
        u64::from(self.inside).wrapping_add(self.outside.into())
    }
}

/// The latest costs, each with the time from which it holds, the newest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Costs([(u64, Cost); REMEMBERED]);

impl Costs {
    /// One cost for all time.
    pub fn new(cost: Cost) -> Self {
        Self([(0, cost); REMEMBERED])
    }

    /// Notes that calls cost something else from `time` on.
    pub fn change(&mut self, time: u64, cost: Cost) {
        let mut newer = (time, cost);
        self.0
            .iter_mut()
            .for_each(|entry| core::mem::swap(entry, &mut newer));
    }

    /// The cost at `time`; none if that is no longer known.
    #[inline]
    pub fn at(&self, time: u64) -> Cost {
        let entry = self.0.iter().find(|&&(since, _)| since <= time);
        entry.map_or_else(Cost::default, |&(_, cost)| cost)
    }
}
