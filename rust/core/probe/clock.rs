// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`LocalClock`]: one instance's `local` clock, which is the TSC on the scale of ftrace's `local`.
//!
//! The instance's flags say where the time comes from. The first row that applies decides:
//!
//! | Flag | Source |
//! |---|---|
//! | `NO_TSC` | ftrace's `global` clock, moved to the scale of `local` |
//! | `SUSPENDED` | ftrace's `local` clock, without the jumps that it makes on the way up |
//! | `NEW_TIMEBASE` | The TSC and `next`, while `timebase` is rewritten |
//! | none | The TSC and `timebase`, which is all that a fast path knows |
//!
//! Readers have preemption off, so that a grace period waits for those that saw the old flags.

mod discipline;

pub use discipline::{Discipline, Reading, PERIOD_MS};

use super::flags::{AtomicFlags, TraceFlags};
use crate::util::local::{fence, Local64, LocalOps};
use core::sync::atomic::Ordering;
use rftrace_format::clock::{Timebase, Timestamp};

/// Around a suspend, a longer step of the kernel's clock is taken for a jump of the TSC that the
/// kernel has yet to take out. No machine sleeps and wakes in less.
const MAX_SUSPENDED_STEP_NS: u64 = 100_000_000;

/// The machine's clocks. None may be traceable.
pub trait Clocks: Copy {
    /// This CPU's cycle counter.
    fn tsc(self) -> u64;
    /// Whether the kernel has found the TSC to drift, stop or differ between CPUs.
    fn tsc_is_unstable(self) -> bool;
    /// ftrace's `local` clock.
    fn local(self) -> u64;
    /// ftrace's `global` clock.
    fn global(self) -> u64;
}

/// A [`Timebase`] that can be replaced. A reader that races with that may get half of each.
#[derive(Default)]
pub struct SharedTimebase {
    scale: Local64,
    offset: Local64,
}

impl SharedTimebase {
    /// Starts as `timebase`.
    pub fn new(timebase: Timebase) -> Self {
        Self {
            scale: Local64::new(timebase.scale),
            offset: Local64::new(timebase.offset),
        }
    }

    /// Reads it.
    #[inline(always)]
    pub fn get(&self) -> Timebase {
        Timebase {
            scale: self.scale.local_read(),
            offset: self.offset.local_read(),
        }
    }

    /// Replaces it.
    #[inline(always)]
    pub fn set(&self, timebase: Timebase) {
        self.scale.local_set(timebase.scale);
        self.offset.local_set(timebase.offset);
    }
}

/// What a [`LocalClock`] keeps besides its flags.
pub struct ClockState {
    timebase: SharedTimebase,
    next: SharedTimebase,
    /// Under `SUSPENDED`, the latest time that was given out. Only one CPU runs then.
    latest: Local64,
    global_to_local: u64,
}

impl ClockState {
    /// `global_to_local` is how far ftrace's `local` clock is ahead of its `global` one, modulo 2^64.
    pub fn new(timebase: Timebase, global_to_local: u64) -> Self {
        Self {
            timebase: SharedTimebase::new(timebase),
            next: SharedTimebase::default(),
            latest: Local64::default(),
            global_to_local,
        }
    }
}

/// An instance's clock.
#[derive(Clone, Copy)]
pub struct LocalClock<'a, C> {
    /// The machine's.
    pub clocks: C,
    /// The instance's.
    pub state: &'a ClockState,
    /// The instance's.
    pub flags: &'a AtomicFlags,
}

impl<C: Clocks> LocalClock<'_, C> {
    /// A reading for a ring.
    #[inline]
    pub fn stamp(self) -> Timestamp {
        let without_tsc = TraceFlags::NO_TSC | TraceFlags::SUSPENDED;
        if self.flags.has(without_tsc) || self.clocks.tsc_is_unstable() {
            return Timestamp::nanoseconds(self.kernel_time());
        }
        Timestamp::ticks(self.clocks.tsc())
    }

    /// Converts the ticks that are read now.
    #[inline(always)]
    pub fn timebase(self) -> Timebase {
        if self.flags.get().has(TraceFlags::NEW_TIMEBASE) {
            self.state.next.get()
        } else {
            self.state.timebase.get()
        }
    }

    /// The time in nanoseconds.
    #[inline]
    pub fn now(self) -> u64 {
        if self.clocks.tsc_is_unstable() {
            return self.kernel_time();
        }
        self.now_unchecked()
    }

    /// Like [`Self::now`], but goes by what the kernel said at the latest [`Self::check_stability`].
    #[inline(always)]
    pub fn now_unchecked(self) -> u64 {
        if self.flags.has(TraceFlags::SLOW_CLOCK) {
            self.slow_now()
        } else {
            self.fast_now()
        }
    }

    /// The time, for a callback that has found no flag of [`TraceFlags::SLOW_CLOCK`].
    #[inline(always)]
    pub fn fast_now(self) -> u64 {
        self.fast_nanoseconds(self.clocks.tsc())
    }

    /// Converts `ticks` for a callback that has found no flag of [`TraceFlags::SLOW_CLOCK`].
    #[inline(always)]
    pub fn fast_nanoseconds(self, ticks: u64) -> u64 {
        // The flags were read first; pairs with clearing the flag in `finish_change`.
        fence(Ordering::Acquire);
        self.state.timebase.get().of_ticks(ticks)
    }

    #[cold]
    #[inline(never)]
    fn slow_now(self) -> u64 {
        self.timebase().nanoseconds(self.stamp())
    }

    #[cold]
    #[inline(never)]
    fn kernel_time(self) -> u64 {
        let source = self.flags.get() & (TraceFlags::NO_TSC | TraceFlags::SUSPENDED);
        if source != TraceFlags::SUSPENDED || self.clocks.tsc_is_unstable() {
            return (self.clocks.global()).wrapping_add(self.state.global_to_local);
        }
        loop {
            let (latest, now) = (self.state.latest.get(), self.clocks.local());
            if now.wrapping_sub(latest) > MAX_SUSPENDED_STEP_NS {
                return latest;
            }
            if self.state.latest.local_cmpxchg(latest, now) {
                return now;
            }
        }
    }

    /// Gives up on the TSC if it is now behind an `earlier` reading on this CPU.
    #[inline]
    pub fn check_against(self, earlier: Timestamp) {
        if (earlier.as_ticks()).is_some_and(|ticks| self.clocks.tsc() < ticks) {
            self.mark_tsc_unstable();
        }
    }

    /// Gives up on the TSC if the kernel has.
    #[inline]
    pub fn check_stability(self) {
        if !self.flags.has(TraceFlags::NO_TSC) && self.clocks.tsc_is_unstable() {
            self.mark_tsc_unstable();
        }
    }

    /// Gives up on the TSC until the next [`Self::begin_change`].
    #[cold]
    #[inline(never)]
    pub fn mark_tsc_unstable(self) {
        self.flags.set(TraceFlags::NO_TSC, true);
    }

    /// Goes over to `timebase`. A grace period has passed since [`Self::finish_change`].
    pub fn begin_change(self, timebase: Timebase) {
        self.state.next.set(timebase);
        self.flags.set(TraceFlags::NEW_TIMEBASE, true);
        self.flags.set(TraceFlags::NO_TSC, false);
    }

    /// Opens the fast paths again. A grace period has passed since [`Self::begin_change`].
    pub fn finish_change(self) {
        self.state.timebase.set(self.state.next.get());
        self.flags.set(TraceFlags::NEW_TIMEBASE, false);
    }

    /// Leaves the TSC before the machine sleeps. Only this CPU runs, with interrupts off.
    pub fn suspend(self) {
        self.state.latest.set(self.now());
        self.flags.set(TraceFlags::SUSPENDED, true);
    }

    /// Goes back to the TSC, while no other CPU reads this clock. `timebase` is not behind
    /// [`Self::now`].
    pub fn resume(self, timebase: Timebase) {
        self.state.timebase.set(timebase);
        self.state.next.set(timebase);
        self.flags.set(TraceFlags::SUSPENDED, false);
    }
}
