// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Clock`] turns the program's TSC readings into time.

use rftrace_format::clock::{Timebase, Timestamp};
use rustix::time::{clock_gettime, ClockId};
use std::{cell::OnceCell, thread, time::Duration};

/// Two readings this far apart give the rate to a few parts in 100,000.
const CALIBRATION_NS: u64 = 2_000_000;

/// The rate is measured while the program starts, against `CLOCK_MONOTONIC`.
pub struct Clock {
    first: Reading,
    timebase: OnceCell<Timebase>,
}

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    nanoseconds: u64,
}

#[allow(unsafe_code)]
fn ticks() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// The quickest of several readings, since any one may be interrupted.
fn read() -> Reading {
    let attempts = [(); 8].map(|()| {
        let (before, time, after) = (ticks(), clock_gettime(ClockId::Monotonic), ticks());
        let nanoseconds = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
        let spread = after.wrapping_sub(before);
        (spread, before.wrapping_add(spread / 2), nanoseconds)
    });
    let (_, ticks, nanoseconds) = attempts.into_iter().fold(attempts[0], Ord::min);
    Reading { ticks, nanoseconds }
}

impl Clock {
    /// Under `--kernel`, the module's timebase is `given`, so that both traces have the same clock.
    pub fn new(given: Option<Timebase>) -> Self {
        Self {
            first: read(),
            timebase: given.map_or_else(OnceCell::new, OnceCell::from),
        }
    }

    pub fn timebase(&self) -> Timebase {
        *self.timebase.get_or_init(|| {
            let due = self.first.nanoseconds + CALIBRATION_NS;
            thread::sleep(Duration::from_nanos(due.saturating_sub(read().nanoseconds)));
            self.present_timebase()
        })
    }

    /// By the readings so far. It matches `CLOCK_MONOTONIC` now, where the trace's has drifted.
    pub fn present_timebase(&self) -> Timebase {
        let now = read();
        let elapsed = u128::from(now.nanoseconds - self.first.nanoseconds);
        let ticks = now.ticks.saturating_sub(self.first.ticks).max(1);
        Timebase::through(
            ((elapsed << 32) / u128::from(ticks)) as u64,
            now.ticks,
            now.nanoseconds,
        )
    }

    /// What to add to a recent time of `CLOCK_MONOTONIC` to get the trace's.
    pub fn drift(&self) -> u64 {
        let (timebase, now) = (self.timebase(), read());
        timebase.of_ticks(now.ticks).wrapping_sub(now.nanoseconds)
    }

    /// Unlike [`Self::now`], this never waits for the rate.
    pub fn ticks(&self) -> u64 {
        ticks()
    }

    pub fn now(&self) -> u64 {
        let stamp = Timestamp::ticks(ticks());
        self.timebase().nanoseconds(stamp)
    }
}
