// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A shadow stack's clock, by which the difference of two readings is a call's duration.
//!
//! *Stack time* is the CPU's clock minus the header's `excluded`. That grows by the cost of tracing,
//! by sleep if that does not count, and by interrupts for as long as they are pending.
//!
//! A second clock, [`ShadowStack::unaccounted`], times whatever is to be charged to the stack: an
//! interrupt, or work that no calibration covers. It stands still for all that has been charged, so
//! measurements that nest count no nanosecond twice.

use super::{layout::Header, ProbeContext, ShadowStack};
use crate::util::local::{self, LocalOps};
use core::mem::offset_of;
use rftrace_format::{
    account::{Sleep, Totals},
    cost::FRACTION_BITS,
};

/// CPUs' counters may differ by this many nanoseconds before one is taken to have been reset.
const PLAUSIBLE_SKEW: i64 = 1_000_000;

/// `end - start` on a clock that wraps, or zero if `end` is earlier: subtracting costs can overshoot.
#[inline(always)]
pub(crate) fn elapsed(start: u64, end: u64) -> u64 {
    (end.wrapping_sub(start) as i64).max(0) as u64
}

/// Both clocks at one instant.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) cpu: u64,
    pub(super) stack: u64,
}

impl ShadowStack<'_> {
    /// The parts of the stack's time so far that are not running time.
    #[inline(always)]
    pub fn totals(self) -> Totals {
        let header = self.header();
        let (excluded, delays) = self.with_excluded(|| header.excluded_delays.local_read());
        Totals {
            sleep: Sleep {
                blocked: header.blocked.local_read(),
                runnable: header.runnable.local_read(),
            },
            interrupted: header.interrupted.local_read(),
            tracing: excluded.wrapping_sub(delays << FRACTION_BITS) >> FRACTION_BITS,
        }
    }

    /// Runs `work` that no calibration covers, and subtracts the time that it takes.
    #[inline(always)]
    pub fn as_tracing<R>(self, ctx: &impl ProbeContext, work: impl FnOnce() -> R) -> R {
        let start = self.unaccounted(ctx);
        let result = work();
        self.add_tracing_since(ctx, start);
        result
    }

    /// Subtracts the time since the locked stack's event at `time`, after work that no calibration
    /// covers. So many instructions that are `calibrated` lie in that time too.
    #[inline(always)]
    pub(crate) fn subtract_since(self, ctx: &impl ProbeContext, time: u64, calibrated: u64) {
        if ctx.subtracts() {
            let calibrated = calibrated.wrapping_mul(ctx.calibration().instruction.into());
            let now = self.read_clocks(ctx);
            let taken = now.stack.wrapping_sub(time) << FRACTION_BITS;
            // Or the event would seem to have come earlier by what is subtracted.
            self.header().last_event.local_set(now.cpu);
            self.add_tracing(elapsed(calibrated, taken));
        }
    }

    /// Subtracts the time since a reading of [`Self::unaccounted`].
    #[inline(never)]
    pub(super) fn add_tracing_since(self, ctx: &impl ProbeContext, start: u64) {
        if ctx.subtracts() {
            self.add_tracing(elapsed(start, self.unaccounted(ctx)));
        }
    }

    /// Subtracts a fixed-point `cost` besides the calibrated cost of the stack's own calls.
    #[inline(always)]
    pub(crate) fn add_tracing(self, cost: u64) {
        self.exclude(cost);
        self.header().accounted.local_add(cost);
        self.header().pending_tracing.local_add(cost);
    }

    /// Sets the stack's clock back by a fixed-point time.
    #[inline(always)]
    pub(super) fn exclude(self, time: u64) {
        local::add_to_field::<{ offset_of!(Header, excluded) }, _>(self.header(), time);
    }

    /// Sets the stack's clock back by nanoseconds of sleep or of interrupts.
    #[inline(always)]
    pub(super) fn exclude_delay(self, nanoseconds: u64) {
        self.exclude(nanoseconds << FRACTION_BITS);
        self.header().excluded_delays.local_add(nanoseconds);
    }

    /// Must precede the subtraction of an event's `cost`. An interrupt that comes before the event
    /// reads the clock converts `last_event` to stack time, and must not find that earlier.
    #[inline(always)]
    pub(super) fn advance_last_event(self, cost: u32) {
        let nanoseconds = cost >> FRACTION_BITS;
        self.header().last_event.local_add(nanoseconds.into());
    }

    /// The CPU's clock, fixed-point, minus all that has been charged to the stack.
    #[inline(never)]
    pub(super) fn unaccounted(self, ctx: &impl ProbeContext) -> u64 {
        let accounted = &self.header().accounted;
        loop {
            let (before, now) = (accounted.local_read(), ctx.now());
            if before == accounted.local_read() {
                return (now << FRACTION_BITS).wrapping_sub(before);
            }
        }
    }

    /// Reads the stack time for an event.
    #[inline(always)]
    pub(super) fn event_time(self, ctx: &impl ProbeContext) -> u64 {
        let now = self.read_clocks(ctx);
        self.header().last_event.local_set(now.cpu);
        now.stack
    }

    /// Subtracts the cost of an entry and reads the stack time, on the fast path.
    #[inline(always)]
    pub(crate) fn fast_entry_time<const IS_OUTERMOST: bool>(self, ctx: &impl ProbeContext) -> u64 {
        if !IS_OUTERMOST {
            self.exclude(ctx.cost_outside().into());
            return self.fast_event_time(ctx);
        }
        let time = self.fast_event_time(ctx);
        // An interrupt before that reading has found no earlier event to measure from.
        self.header().running_before.local_set(time);
        time
    }

    /// The same for a return.
    #[inline(always)]
    pub(crate) fn fast_return_time<const IS_OUTERMOST: bool>(self, ctx: &impl ProbeContext) -> u64 {
        let cost = if IS_OUTERMOST {
            ctx.cost_inside_outermost()
        } else {
            ctx.cost_inside()
        };
        self.exclude(cost.into());
        self.fast_event_time(ctx)
    }

    /// A clock that has run backwards stands still until the slow path notices.
    #[inline(always)]
    fn fast_event_time(self, ctx: &impl ProbeContext) -> u64 {
        let (excluded, reading) = self.with_excluded(|| ctx.read_clock());
        let (mut now, last_event) = (ctx.nanoseconds(reading), &self.header().last_event);
        if now < last_event.local_read() {
            now = last_event.local_read();
        } else {
            last_event.local_set(now);
        }
        now.wrapping_sub(excluded >> FRACTION_BITS)
    }

    /// Reads both clocks, without making that an event.
    #[inline(always)]
    pub(super) fn read_clocks(self, ctx: &impl ProbeContext) -> Reading {
        let (excluded, cpu) = self.with_excluded(|| self.checked_now(ctx));
        let stack = cpu.wrapping_sub(excluded >> FRACTION_BITS);
        Reading { cpu, stack }
    }

    /// The stack time of the last event.
    #[inline(always)]
    pub(super) fn last_event_time(self) -> u64 {
        let header = self.header();
        let last_event = header.last_event.local_read();
        last_event.wrapping_sub(header.excluded.local_read() >> FRACTION_BITS)
    }

    /// Reads the CPU's clock, and gives it up for another if it has run backwards.
    #[inline(always)]
    pub(super) fn checked_now(self, ctx: &impl ProbeContext) -> u64 {
        // In this order, since an NMI can move `last_event` on.
        let (last_event, now) = (self.header().last_event.local_read(), ctx.now());
        if (now.wrapping_sub(last_event) as i64) < -PLAUSIBLE_SKEW {
            return switch_clock(ctx);
        }
        now
    }

    /// Returns `excluded` and the result of `read`, with no interrupt between the two.
    #[inline(always)]
    fn with_excluded(self, read: impl Fn() -> u64) -> (u64, u64) {
        let excluded = &self.header().excluded;
        let attempt = || {
            let (before, value) = (excluded.local_read(), read());
            (before == excluded.local_read()).then_some((before, value))
        };
        // The first attempt stands outside the loop, or the fast path would run the loop's padding.
        attempt().unwrap_or_else(|| loop {
            if let Some(both) = attempt() {
                break both;
            }
        })
    }
}

#[cold]
#[inline(never)]
fn switch_clock(ctx: &impl ProbeContext) -> u64 {
    ctx.mark_clock_unstable();
    ctx.now()
}
