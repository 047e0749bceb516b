// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The two that a [`StackTracker`](super::Follower) works with: the callback that it runs in, and what
//! makes something of the calls.

use super::{Frame, Interruption, Level, ShadowStack};
use crate::probe::overhead::Calibration;
use rftrace_format::{
    account::Sleep,
    record::{Arguments, Call, FunctionId},
    sched::RunState,
};

/// What a callback knows.
pub trait ProbeContext {
    /// The CPU that it runs on.
    fn cpu(&self) -> u16;

    /// The preemption count, as in [`Context::count`](rftrace_format::context::Context).
    fn preempt_count(&self) -> u64;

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
    fn mark_clock_unstable(&self);

    /// What to subtract at each return: [`Cost::inside`](rftrace_format::cost::Cost).
    fn cost_inside(&self) -> u32;

    /// What to subtract at each entry.
    fn cost_outside(&self) -> u32;

    /// All costs, for the slow path.
    fn calibration(&self) -> Calibration;

    /// Whether the cost of tracing is subtracted.
    #[inline(always)]
    fn subtracts(&self) -> bool {
        self.cost_inside() | self.cost_outside() != 0
    }

    /// Runs the rare end of a fast path. An implementation can keep it out of line, and pass it a
    /// scene without arguments or a value, so that the fast path needs no stack frame.
    #[inline(always)]
    fn out_of_line<T>(
        &self,
        with: &T,
        strand: ShadowStack<'_>,
        work: impl FnOnce(&Self, &T, ShadowStack<'_>),
    ) {
        work(self, with, strand)
    }

    /// Whether durations include sleep.
    fn counts_sleep(&self) -> bool;

    /// Whether this CPU records anything now.
    fn is_recording(&self) -> bool;

    /// How many of the task's calls have found its return stack full.
    fn overruns(&self) -> u32;

    /// At an entry, the call's arguments if they are wanted.
    fn arguments(&self) -> Option<Arguments>;

    /// At a return, the call's result if it is known.
    fn return_value(&self) -> Option<u64>;
}

/// What is made of the calls. Times are by the strand's own clock, and the strand is locked.
pub trait StackConsumer<C: ProbeContext> {
    /// Whether it wants an interrupt's finished strand, in [`Interruption::calls`].
    const ADOPTS_INTERRUPTS: bool;

    /// A strand begins. The sink's words are zeros.
    fn begin(&self, scene: &C, strand: ShadowStack<'_>, level: Level, time: u64);

    /// A call begins. Returns what its frame is to hold, unless it cannot be followed.
    fn enter(
        &self,
        scene: &C,
        strand: ShadowStack<'_>,
        function: FunctionId,
        is_root: bool,
        time: u64,
    ) -> Option<(u32, u64)>;

    /// Whether [`Self::enter_quickly`] can take another call.
    #[inline(always)]
    fn has_room(&self, _: ShadowStack<'_>) -> bool {
        true
    }

    /// A call begins that is no root. The strand counts it already. This fills in its frame, reads
    /// the clock, and leaves the strand idle.
    fn enter_quickly(&self, scene: &C, strand: ShadowStack<'_>, frame: Frame<'_>, call: Call);

    /// The same for such a call's return.
    fn leave_quickly(&self, scene: &C, strand: ShadowStack<'_>, frame: Frame<'_>);

    /// The task is found inside a call that began before the trace. Returns what its frame is to hold.
    fn inherit(
        &self,
        scene: &C,
        strand: ShadowStack<'_>,
        function: FunctionId,
        time: u64,
    ) -> (u32, u64);

    /// The strand's innermost call ends. If it has not `returned`, that happened earlier and unseen.
    fn leave(
        &self,
        scene: &C,
        strand: ShadowStack<'_>,
        frame: Frame<'_>,
        time: u64,
        returned: bool,
    );

    /// A strand ends.
    fn end(&self, scene: &C, strand: ShadowStack<'_>);

    /// Calls were too deep to follow.
    fn skip(&self, scene: &C, strand: ShadowStack<'_>, calls: u64);

    /// There was no room for the strand that a call would have begun.
    fn miss(&self, scene: &C, level: Level, function: FunctionId, is_root: bool);

    /// There was none for a task that is inside this call from before the trace.
    fn miss_backfill(&self, scene: &C, function: FunctionId);

    /// The task leaves its CPU.
    fn pause(&self, scene: &C, strand: ShadowStack<'_>, time: u64, state: RunState);

    /// The task has been given a CPU again at `time`, after `sleep`.
    fn resume(&self, scene: &C, strand: ShadowStack<'_>, time: u64, sleep: Sleep);

    /// The innermost call was interrupted from `time` on.
    fn interrupt(&self, scene: &C, strand: ShadowStack<'_>, piece: Interruption<'_>, time: u64);

    /// Besides its calls' calibrated costs, so much has been subtracted, with a cost's fraction.
    fn charge_tracing(&self, _: &C, _: ShadowStack<'_>, _fractions: u64) {}
}
