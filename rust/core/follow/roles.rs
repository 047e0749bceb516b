// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The two that a [`Follower`](super::Follower) works with: the callback that it runs in, and what
//! makes something of the calls.

use super::{Frame, Level, Strand};
use crate::record::{Arguments, Call, FunctionId};

/// What a callback knows.
pub trait Scene {
    /// The CPU that it runs on.
    fn cpu(&self) -> u16;

    /// The preemption count, as in [`Context::count`](crate::context::Context).
    fn count(&self) -> u64;

    /// Reads the clock, in nanoseconds.
    #[inline(always)]
    fn now(&self) -> u64 {
        self.nanoseconds(self.read_clock())
    }

    /// The first step of [`Self::now`]. A caller that can put off the second needs fewer registers.
    fn read_clock(&self) -> u64;

    /// The second.
    fn nanoseconds(&self, reading: u64) -> u64;

    /// The clock has run backwards; use another from now on.
    fn distrust_clock(&self);

    /// What to subtract at each return: [`Cost::inside`](crate::overhead::Cost).
    fn cost_inside(&self) -> u32;

    /// What to subtract at each entry.
    fn cost_outside(&self) -> u32;

    /// Whether this CPU records anything now.
    fn is_recording(&self) -> bool;

    /// How many of the task's calls have found its return stack full.
    fn overruns(&self) -> u32;

    /// At an entry, the call's arguments if they are wanted.
    fn arguments(&self) -> Option<Arguments>;

    /// At a return, the call's result if it is known.
    fn value(&self) -> Option<u64>;
}

/// What is made of the calls. Times are by the strand's own clock, which leaves out what is excluded.
pub trait Sink<C: Scene> {
    /// Whether an interrupt's time is taken out of the calls that it interrupts.
    const EXCLUDES_INTERRUPTS: bool;

    /// A strand begins.
    fn begin(&self, scene: &C, strand: Strand<'_>, level: Level, time: u64);

    /// A call begins. Returns what its frame is to hold, unless it cannot be followed.
    fn enter(
        &self,
        scene: &C,
        strand: Strand<'_>,
        function: FunctionId,
        is_root: bool,
        time: u64,
    ) -> Option<(u32, u64)>;

    /// Whether [`Self::enter_quickly`] can take another call.
    #[inline(always)]
    fn has_room(&self, _: Strand<'_>) -> bool {
        true
    }

    /// A call begins that is no root. The strand counts it already. This fills in its frame, reads
    /// the clock, and leaves the strand idle.
    fn enter_quickly(&self, scene: &C, strand: Strand<'_>, frame: Frame<'_>, call: Call);

    /// The same for such a call's return.
    fn leave_quickly(&self, scene: &C, strand: Strand<'_>, frame: Frame<'_>);

    /// The strand lies inside a call that began before the trace.
    fn inherit(&self, _: &C, _: Strand<'_>, _: FunctionId) {}

    /// The strand's innermost call ends. If it has not `returned`, that happened earlier and unseen.
    fn leave(&self, scene: &C, strand: Strand<'_>, frame: Frame<'_>, time: u64, returned: bool);

    /// A strand ends.
    fn end(&self, scene: &C, strand: Strand<'_>);

    /// Calls were too deep to follow.
    fn skip(&self, scene: &C, strand: Strand<'_>, calls: u64);

    /// There was no room for the strand that a call would have begun.
    fn miss(&self, scene: &C, level: Level);

    /// The task leaves its CPU, perhaps for good.
    fn pause(&self, _: &C, _: Strand<'_>, _time: u64, _is_dead: bool) {}

    /// The task is given a CPU again.
    fn resume(&self, _: &C, _: Strand<'_>, _time: u64, _slept: u64) {}
}
