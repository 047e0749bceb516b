// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`ShortLimit`] says which hot functions are short enough to be muted, and [`LastBatch`] when
//! that is worth the patching.

use crate::{
    config::input::{number, InputError},
    probe::hot_counters::Usage,
};
use core::fmt;
use rftrace_format::cost::{Cost, FRACTION_BITS};

/// Under [`ShortLimit::Auto`], a function is short if it takes less than tracing so many calls does.
const TRACED_CALLS: u64 = 2;
/// Under [`ShortLimit::Auto`], one slow call in so many protects a function.
const CALLS_PER_SLOW_CALL: u64 = 1000;

/// A batch is due once it would have saved this fraction of the last one's time.
const WASTE_DIVISOR: u64 = 4;
/// Any batch is due after so many times the last one's time, or else after [`MAX_DELAY_NS`].
const DELAY_FACTOR: u64 = 20;
const MAX_DELAY_NS: u64 = 60_000_000_000;

/// The value of `hot_shorter_than_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShortLimit {
    /// Relative to the cost of a traced call, so that it means the same on every machine.
    Auto,
    /// So many nanoseconds.
    Fixed(u64),
}

impl ShortLimit {
    /// Parses `auto` or a number.
    pub fn parse(word: &[u8]) -> Result<Self, InputError> {
        if word == b"auto" {
            return Ok(Self::Auto);
        }
        let limit = number(word, 0..=u64::MAX).map(Self::Fixed);
        limit.map_err(|_| InputError::Invalid("not auto or a number of nanoseconds"))
    }

    /// Whether the `latest` calls of a function are short, and none of `all` its calls protects it.
    pub(super) fn admits(self, latest: &Usage, all: &Usage, cost: Cost) -> bool {
        let is_short = match self {
            Self::Fixed(limit) => corrected_mean(latest, cost) < limit && all.slow_calls == 0,
            Self::Auto => {
                // A calibration that is too high would make a long caller of many children look
                // short, so half of their cost stays in. A short one follows once they are muted.
                let children = latest.nested_calls.saturating_mul(cost.whole()) / 2;
                let limit = cost.whole().saturating_mul(TRACED_CALLS) >> FRACTION_BITS;
                // A hypervisor or firmware stalls whatever is running, and so the hottest
                // functions first. A rare slow call therefore says nothing about its function.
                mean_without(latest, cost, children) < limit
                    && all.slow_calls.saturating_mul(CALLS_PER_SLOW_CALL) < all.calls
            }
        };
        is_short && !all.has_slept
    }
}

impl fmt::Display for ShortLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Fixed(limit) => limit.fmt(f),
        }
    }
}

/// When the last batch was patched, and how long that took. The next will take as long however few
/// functions it has, so a trickle of rarely called ones would cost more than it saves.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastBatch {
    /// In nanoseconds.
    pub ended: u64,
    /// Likewise.
    pub took: u64,
}

impl LastBatch {
    /// The value for [`Limits::least_waste`](super::tiers::Limits::least_waste).
    pub fn least_waste(self, now: u64) -> u64 {
        let delay = self.took.saturating_mul(DELAY_FACTOR).min(MAX_DELAY_NS);
        if now.saturating_sub(self.ended) < delay {
            self.took / WASTE_DIVISOR
        } else {
            0
        }
    }
}

/// The mean nanoseconds of some calls, without the cost of tracing them and their children.
pub(super) fn corrected_mean(usage: &Usage, cost: Cost) -> u64 {
    mean_without(usage, cost, usage.nested_calls.saturating_mul(cost.whole()))
}

/// The mean without the calls' own cost, and without so much of their `children`'s.
fn mean_without(usage: &Usage, cost: Cost, children: u64) -> u64 {
    let own = usage.calls.saturating_mul(cost.inside.into());
    let time = (usage.time).saturating_sub(own.saturating_add(children) >> FRACTION_BITS);
    time.checked_div(usage.calls).unwrap_or(0)
}
