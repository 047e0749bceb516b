// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What tracing adds to a duration, so that it can be taken out again.

use crate::{
    config::pids,
    util::local::{Local64, LocalOps},
};
use core::ops::Deref;
use rftrace_format::cost::{Cost, FRACTION_BITS};

/// How many changes of the calibration a reader can follow.
const REMEMBERED: usize = 8;

/// What tracing costs under some settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calibration {
    /// A traced call inside another. Under `function_graph`'s threshold, one that is dropped.
    pub call: Cost,
    /// A call that has to take the slow path. In `function_graph` that is any inside a call from
    /// before the trace, or under a threshold one that is recorded. In `call_graph`
    /// and `capture` it is one that starts a shadow stack or is a root.
    pub slow_call: Cost,
    /// In those two, the inside of a root that has no traced caller, and so takes a fast path.
    pub outermost_inside: u32,
    /// In `function_graph`, a call above a frame of the return stack that it does not count: another
    /// user's, or that of the callback which an interrupt or a preemption has stopped.
    pub stacked_call: Cost,
    /// One simple instruction, for work whose length is known only by counting.
    pub instruction: u32,
    /// A call that `max_graph_depth` rejects.
    pub too_deep: u32,
    /// A call that `set_graph_notrace` or `nofuncgraph-irqs` hides.
    pub hidden: u32,
    /// A call of a function that is in `set_graph_notrace` itself.
    pub notrace_call: u32,
    /// Writing an [overhead record](rftrace_format::record::Body::Overhead).
    pub overhead_record: u32,
    /// In `capture`, each call's share of the cost of its tree's next chunk. [`Self::call`] lacks it.
    pub chunk_share: u32,
    /// What a fetch program with one value adds to its call, besides its own run, which is timed.
    pub fetch: u32,
    /// In `capture`, what such a program adds between its call's two timestamps. [`Self::fetch`] lacks it.
    pub fetch_inside: u32,
    /// What a program that hides its call adds to [`Self::notrace_call`], besides its own run.
    pub false_condition: u32,
}

impl Calibration {
    /// [`Self::slow_call`] or [`Self::call`].
    #[inline(always)]
    pub fn of_call(&self, is_slow: bool) -> Cost {
        if is_slow {
            self.slow_call
        } else {
            self.call
        }
    }
}

/// The latest calibrations, each with the time from which it holds, the newest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Costs([(u64, Calibration); REMEMBERED]);

impl Costs {
    /// One calibration for all time.
    pub fn new(calibration: Calibration) -> Self {
        Self([(0, calibration); REMEMBERED])
    }

    /// Notes that calls cost something else from `time` on.
    pub fn change(&mut self, time: u64, calibration: Calibration) {
        let mut newer = (time, calibration);
        self.0
            .iter_mut()
            .for_each(|entry| core::mem::swap(entry, &mut newer));
    }

    /// The calibration at `time`, or the oldest that is still known.
    #[inline]
    pub fn at(&self, time: u64) -> Calibration {
        let entry = self.0.iter().find(|&&(since, _)| since <= time);
        let [.., oldest] = &self.0;
        entry.unwrap_or(oldest).1
    }
}

/// For each task, a clock that advances by what tracing costs it. Only differences of its readings
/// mean anything, so it needs no resetting when its pid is reused.
pub struct TracingClocks<W>(W);

impl<W: Deref<Target = [Local64]>> TracingClocks<W> {
    /// `words` are as many as [`pids::task_slots`] says.
    pub fn new(words: W) -> Self {
        Self(words)
    }

    /// The clock of the task that is running on `cpu`.
    #[inline(always)]
    pub fn of(&self, pid: u32, cpu: u16) -> Option<TracingClock<'_>> {
        let word = self.0.get(pids::task_slot(pid, cpu))?;
        Some(TracingClock { word, pid })
    }
}

/// One task's clock.
#[derive(Clone, Copy)]
pub struct TracingClock<'a> {
    word: &'a Local64,
    pid: u32,
}

impl TracingClock<'_> {
    /// A reading keeps so many bits of the pid, since `execve` can move a thread to another's clock.
    const PID_BITS: u32 = 10;

    /// Adds a fixed-point cost to the clock.
    #[inline(always)]
    pub fn advance(self, cost: u64) {
        self.word.local_add(cost);
    }

    /// A reading for [`Self::since`].
    #[inline(always)]
    pub fn read(self) -> u64 {
        (self.word.local_read() << Self::PID_BITS) | u64::from(self.pid % (1 << Self::PID_BITS))
    }

    /// The nanoseconds of `extra` and of the costs since an `earlier` reading, if that is this clock's.
    #[inline(always)]
    pub fn since(self, earlier: u64, extra: u32) -> Option<u64> {
        let difference = self.read().wrapping_sub(earlier);
        let cost = (difference >> Self::PID_BITS).wrapping_add(extra.into());
        (difference % (1 << Self::PID_BITS) == 0).then_some(cost >> FRACTION_BITS)
    }
}
