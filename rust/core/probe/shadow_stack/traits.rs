// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The two sides of a [`StackProbe`](super::StackProbe): the callback that it runs in, and the
//! tracer that consumes the calls.

use super::{FrameData, Interruption, Level, ShadowFrame, ShadowStack};
use crate::{probe::overhead::Calibration, util::local::Local64};
use rftrace_format::{
    account::Sleep,
    record::{Arguments, Call, FunctionId, ReturnAddress},
    sched::RunState,
};

/// What the running callback knows of its CPU, its task and the settings.
pub trait ProbeContext {
    /// The running CPU.
    fn cpu(&self) -> u16;

    /// The preemption count, as in [`Context::count`](rftrace_format::context::Context).
    fn preempt_count(&self) -> u64;

    /// Reads the CPU's clock, in nanoseconds.
    #[inline(always)]
    fn now(&self) -> u64 {
        self.nanoseconds(self.read_clock())
    }

    /// Reads the CPU's clock in its own unit. Converting later saves the fast path a register.
    fn read_clock(&self) -> u64;

    /// Converts a result of [`Self::read_clock`].
    fn nanoseconds(&self, reading: u64) -> u64;

    /// The clock has run backwards; use another from now on.
    fn mark_clock_unstable(&self);

    /// What to subtract at each return: [`Cost::inside`](rftrace_format::cost::Cost).
    fn cost_inside(&self) -> u32;

    /// What to subtract at each entry: [`Cost::outside`](rftrace_format::cost::Cost).
    fn cost_outside(&self) -> u32;

    /// See [`Calibration::outermost_inside`].
    fn cost_inside_outermost(&self) -> u32;

    /// All costs, for the slow path.
    fn calibration(&self) -> Calibration;

    /// Whether the cost of tracing is subtracted.
    #[inline(always)]
    fn subtracts(&self) -> bool {
        self.cost_inside() | self.cost_outside() != 0
    }

    /// Runs `work`, the rare tail of a fast path. An implementation can call it out of line, with a
    /// context that lacks the arguments and the return value. The fast path then needs no stack frame.
    #[inline(always)]
    fn out_of_line<T>(
        &self,
        with: &T,
        stack: ShadowStack<'_>,
        work: impl FnOnce(&Self, &T, ShadowStack<'_>),
    ) {
        work(self, with, stack)
    }

    /// Whether durations include sleep.
    fn counts_sleep(&self) -> bool;

    /// Whether this CPU records anything now.
    fn is_recording(&self) -> bool;

    /// How many of the task's calls have found fgraph's return stack full.
    fn overruns(&self) -> u32;

    /// At an entry, the call's arguments if they are wanted.
    fn arguments(&self) -> Option<Arguments>;

    /// At an entry, the call's return address if that is wanted.
    fn return_address(&self) -> Option<ReturnAddress>;

    /// At an entry, the values that the call's fetch program has recorded.
    #[inline(always)]
    fn values(&self) -> &[Local64] {
        &[]
    }

    /// At a return, the call's result if it is known.
    fn return_value(&self) -> Option<u64>;
}

/// What is to become of a stack whose outermost call has returned on the fast path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It can be cached.
    Reusable,
    /// It is to be freed.
    Spent,
    /// It is to be freed after [`StackConsumer::finish_outermost`].
    Unfinished,
}

/// A tracer that is built on shadow stacks. Each `stack` is locked, and each `time` is by its clock.
pub trait StackConsumer<C: ProbeContext> {
    /// Whether it wants an interrupt's finished stack, in [`Interruption::calls`].
    const WANTS_INTERRUPT_CALLS: bool;

    /// Runs `work`, which takes the consumer out of line. One that is only a few references passes a
    /// copy, so that the fast path can keep those in registers.
    #[inline(always)]
    fn with_copy(&self, work: impl FnOnce(&Self)) {
        work(self)
    }

    /// A stack begins.
    fn begin(&self, ctx: &C, stack: ShadowStack<'_>, time: u64);

    /// A stack is about to be freed.
    fn end(&self, ctx: &C, stack: ShadowStack<'_>);

    /// A call begins, on the slow path. Returns its frame's data, or `None` to leave it untraced.
    fn enter(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        function: FunctionId,
        is_root: bool,
        time: u64,
    ) -> Option<FrameData>;

    /// The innermost call ends, on the slow path. If it has not `returned`, it ended earlier, unseen.
    fn leave(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        frame: ShadowFrame<'_>,
        time: u64,
        returned: bool,
    );

    /// Whether [`Self::enter_fast`] can take another call.
    #[inline(always)]
    fn has_room(&self, _: ShadowStack<'_>) -> bool {
        true
    }

    /// Makes a fresh stack fit to be cached, or returns `false`.
    #[inline(always)]
    fn prepare(&self, _: &C, _: ShadowStack<'_>) -> bool {
        true
    }

    /// A cached stack begins again on the running `cpu`, for [`Self::enter_fast`].
    fn restart(&self, ctx: &C, stack: ShadowStack<'_>, cpu: u16);

    /// A call begins at `depth`, which the stack counts already. It is a root only if it
    /// `IS_OUTERMOST`. The consumer fills in the frame, reads the clock and unlocks the stack, in
    /// the order that costs it least.
    fn enter_fast<const IS_OUTERMOST: bool>(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        frame: ShadowFrame<'_>,
        call: Call,
        depth: u32,
    );

    /// A nested one returns, and has been popped. The consumer reads the clock and unlocks the stack.
    fn leave_fast(&self, ctx: &C, stack: ShadowStack<'_>, frame: ShadowFrame<'_>);

    /// The same for an outermost one, whose stack stays locked.
    fn leave_outermost(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        frame: ShadowFrame<'_>,
        cpu: u16,
    ) -> Ending;

    /// The rare rest of that.
    fn finish_outermost(&self, ctx: &C, stack: ShadowStack<'_>);

    /// The task is found inside a call that began before the trace. Returns its frame's data.
    fn backfill(
        &self,
        ctx: &C,
        stack: ShadowStack<'_>,
        function: FunctionId,
        time: u64,
    ) -> FrameData;

    /// Calls under the innermost one have found the shadow stack or fgraph's return stack full.
    fn count_skipped(&self, ctx: &C, stack: ShadowStack<'_>, calls: u64);

    /// The pool had no chunk for the stack that a call would have begun.
    fn count_no_stack(&self, ctx: &C, level: Level, function: FunctionId, is_root: bool);

    /// The pool had no chunk for a task's backfilled calls.
    fn count_no_backfill(&self, ctx: &C);

    /// The task leaves its CPU in `state`. A second call before [`Self::switch_in`] corrects the time.
    fn switch_out(&self, ctx: &C, stack: ShadowStack<'_>, time: u64, state: RunState);

    /// The task has a CPU again at `time`, after `sleep`.
    fn switch_in(&self, ctx: &C, stack: ShadowStack<'_>, time: u64, sleep: Sleep);

    /// The innermost call was interrupted from `time` on.
    fn interrupt(&self, ctx: &C, stack: ShadowStack<'_>, piece: Interruption<'_>, time: u64);

    /// This fixed-point cost has been subtracted, besides the calibrated cost of the stack's calls.
    fn charge_tracing(&self, _: &C, _: ShadowStack<'_>, _cost: u64) {}
}
