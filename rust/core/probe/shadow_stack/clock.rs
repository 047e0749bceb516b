// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A shadow stack's clock, by which the difference of two readings is a call's duration.
//!
//! It is the CPU's clock without the cost of tracing, and without sleep if that does not count.

use super::{Field, ProbeContext, ShadowStack};
use rftrace_format::{
    account::{Sleep, Totals},
    cost::FRACTION_BITS,
};

/// CPUs' counters may differ by this many nanoseconds before one is taken to have been reset.
const PLAUSIBLE_SKEW: i64 = 1_000_000;

impl ShadowStack<'_> {
    /// Its clock's first reading.
    #[inline(always)]
    pub fn began(self) -> u64 {
        self.get(Field::Began)
    }

    /// Its totals so far.
    #[inline(always)]
    pub fn totals(self) -> Totals {
        let (excluded, withheld) = self.with_excluded(|| self.get(Field::Withheld));
        Totals {
            sleep: Sleep {
                blocked: self.get(Field::Blocked),
                runnable: self.get(Field::Runnable),
            },
            interrupted: self.get(Field::Interrupted),
            tracing: excluded.wrapping_sub(withheld << FRACTION_BITS) >> FRACTION_BITS,
        }
    }

    /// Runs `work` that no calibration covers, and subtracts the time that it takes.
    #[inline(always)]
    pub fn as_tracing<R>(self, scene: &impl ProbeContext, work: impl FnOnce() -> R) -> R {
        let start = self.unaccounted(scene);
        let result = work();
        self.add_tracing_since(scene, start);
        result
    }

    /// Subtracts all since its event at `time`, after work that no calibration covers. It is locked.
    #[inline(always)]
    pub fn subtract_since(self, scene: &impl ProbeContext, time: u64) {
        self.subtract_detour(scene, time, 0);
    }

    /// The same, where so many 1024ths of a call's calibrated cost lie in that time too.
    #[inline(always)]
    pub fn subtract_detour(self, scene: &impl ProbeContext, time: u64, calibrated: u64) {
        if scene.subtracts() {
            let whole = u64::from(scene.cost_inside()).wrapping_add(scene.cost_outside().into());
            let calibrated = whole.wrapping_mul(calibrated) >> 10;
            let (now, end) = self.peek(scene);
            let elapsed = end.wrapping_sub(time) << FRACTION_BITS;
            // Or the event would seem to have come earlier by what is subtracted.
            self.set(Field::Latest, now);
            self.add_tracing((elapsed.wrapping_sub(calibrated) as i64).max(0) as u64);
        }
    }

    #[inline(never)]
    pub(super) fn add_tracing_since(self, scene: &impl ProbeContext, start: u64) {
        if scene.subtracts() {
            self.add_tracing(self.unaccounted_since(scene, start));
        }
    }

    /// Subtracts a cost besides those of its own calls, with a cost's fraction.
    #[inline(always)]
    pub(crate) fn add_tracing(self, fractions: u64) {
        self.exclude(fractions);
        self.add(Field::Accounted, fractions);
        self.add(Field::ExtraTracing, fractions);
    }

    /// Comes just before an event's `cost` is subtracted. An interrupt before the event reads the clock
    /// works out the previous event's time from [`Field::Latest`], and must not find it earlier.
    #[inline(always)]
    pub(super) fn advance_latest(self, cost: u32) {
        self.add(Field::Latest, (cost >> FRACTION_BITS).into());
    }

    /// Takes nanoseconds that are not tracing out of its clock.
    #[inline(always)]
    pub(super) fn withhold(self, nanoseconds: u64) {
        self.exclude(nanoseconds << FRACTION_BITS);
        self.add(Field::Withheld, nanoseconds);
    }

    /// A clock, with a cost's fraction, that stands still for all that has been measured by it.
    #[inline(never)]
    pub(super) fn unaccounted(self, scene: &impl ProbeContext) -> u64 {
        loop {
            let (accounted, now) = (self.get(Field::Accounted), scene.now());
            if accounted == self.get(Field::Accounted) {
                return (now << FRACTION_BITS).wrapping_sub(accounted);
            }
        }
    }

    #[inline(always)]
    pub(super) fn unaccounted_since(self, scene: &impl ProbeContext, start: u64) -> u64 {
        (self.unaccounted(scene).wrapping_sub(start) as i64).max(0) as u64
    }

    /// Reads its clock for an event, after excluding `cost`.
    #[inline(always)]
    pub(super) fn time(self, scene: &impl ProbeContext, cost: u32) -> u64 {
        self.exclude(cost.into());
        let (now, time) = self.peek(scene);
        self.set(Field::Latest, now);
        time
    }

    /// The same, but a clock that has run backwards stands still until [`Self::time`] notices.
    #[inline(always)]
    pub(crate) fn quick_time(self, scene: &impl ProbeContext, cost: u32) -> u64 {
        self.exclude(cost.into());
        let (excluded, reading) = self.with_excluded(|| scene.read_clock());
        let mut now = scene.nanoseconds(reading);
        match now < self.get(Field::Latest) {
            true => now = self.get(Field::Latest),
            false => self.set(Field::Latest, now),
        }
        now.wrapping_sub(excluded >> FRACTION_BITS)
    }

    /// The CPU's clock and its own.
    #[inline(always)]
    pub(super) fn peek(self, scene: &impl ProbeContext) -> (u64, u64) {
        let (excluded, now) = self.with_excluded(|| self.checked_now(scene));
        (now, now.wrapping_sub(excluded >> FRACTION_BITS))
    }

    /// Its clock for a reading of the CPU's.
    #[inline(always)]
    pub(super) fn time_at(self, now: u64) -> u64 {
        now.wrapping_sub(self.get(Field::Excluded) >> FRACTION_BITS)
    }

    #[inline(always)]
    pub(super) fn checked_now(self, scene: &impl ProbeContext) -> u64 {
        let now = scene.now();
        match (now.wrapping_sub(self.get(Field::Latest)) as i64) < -PLAUSIBLE_SKEW {
            true => other_clock(scene),
            false => now,
        }
    }

    /// Repeats `read` until no interrupt comes between it and the reading of [`Field::Excluded`].
    #[inline(always)]
    fn with_excluded(self, read: impl Fn() -> u64) -> (u64, u64) {
        let attempt = || {
            let (excluded, value) = (self.get(Field::Excluded), read());
            (excluded == self.get(Field::Excluded)).then_some((excluded, value))
        };
        // The first stands outside the loop, or the fast path would run the loop's alignment.
        attempt().unwrap_or_else(|| loop {
            if let Some(both) = attempt() {
                break both;
            }
        })
    }
}

#[cold]
#[inline(never)]
fn other_clock(scene: &impl ProbeContext) -> u64 {
    scene.mark_clock_unstable();
    scene.now()
}
