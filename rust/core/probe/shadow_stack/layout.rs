// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`ShadowStack`] is a view of one chunk: a [`Header`], and the frames after it.

use super::{
    frame::{ShadowFrame, MAX_FRAMES},
    level::{Level, IRQ_MASK},
    pool::Chunk,
};
use crate::util::local::{self, overlay, Local64, LocalOps, Overlay};
use core::mem::offset_of;
use rftrace_format::record::Call;

// The bits of `Header::state`. Each keeps events off the fast path.

/// A callback is changing the stack.
const LOCKED: u64 = 1;
/// The task has been interrupted or preempted since its last event.
pub(super) const INTERRUPTED: u64 = 2;
/// The scheduler is preempting the task, so the calls that it makes are not the task's own.
pub(super) const PREEMPTED: u64 = 4;
/// The unit of the count of pending interrupts, which takes the remaining bits.
pub(super) const PENDING: u64 = 8;

overlay! {
    /// All but the frames. The fast path touches only the first cache line, and `Capture` one more.
    ///
    /// Times are nanoseconds. A *fixed-point* one has a [`Cost`](rftrace_format::cost::Cost)'s
    /// fraction. *Stack time* is a reading of the stack's own clock; see `clock`.
    pub(super) struct Header {
        pub(super) state: Local64,
        /// The number of frames.
        pub(super) depth: Local64,
        /// The [`entry_key`] that an entry must have to take the fast path.
        expected: Local64,
        /// What the stack's clock lags behind the CPU's; fixed-point.
        pub(super) excluded: Local64,
        /// The CPU's clock at the last event.
        pub(super) last_event: Local64,
        /// See [`ShadowStack::consumer_state`].
        consumer: [Local64; 8],

        /// What the task word held before this stack began.
        pub(super) outer: Local64,
        /// The preemption count's bits for the interrupts that the stack runs in, or `IN_PREEMPTION`.
        irq_bits: Local64,
        /// The task's overruns of its return stack that have been reported, or precede this stack.
        pub(super) overruns: Local64,
        /// How many of the frames, from the outermost on, began before the trace.
        pub(super) backfilled: Local64,
        /// The stack time of the first event.
        pub(super) began: Local64,
        /// The stack time at which the task was last known to be in the backfilled frames.
        pub(super) last_seen: Local64,

        /// The part of `excluded` that is not tracing: pending interrupts, and sleep that does not count.
        pub(super) excluded_delays: Local64,
        /// See [`ShadowStack::unaccounted`]; fixed-point.
        pub(super) accounted: Local64,
        /// What [`ShadowStack::add_tracing`] has excluded, until the consumer is told; fixed-point.
        pub(super) pending_tracing: Local64,
        /// The time of the pending interrupts that have no stack. In a finished stack that is
        /// itself pending, its own duration.
        pub(super) pending_time: Local64,
        /// The `Source` of the longest of those.
        pub(super) pending_source: Local64,
        /// The list of finished stacks that are pending: its length above the newest one's handle.
        pub(super) pending_stacks: Local64,
        /// The handlers and preemptions since the last event; see `entry_exit`.
        pub(super) irq_counts: Local64,
        /// The running time at the event before the first of those.
        pub(super) running_before: Local64,

        /// These three are the stack's [`totals`](ShadowStack::totals).
        pub(super) blocked: Local64,
        pub(super) runnable: Local64,
        pub(super) interrupted: Local64,

        /// Off the CPU, a token until the wakeup, and then the CPU's clock at that. The waker writes it.
        pub(super) woken: Local64,
        /// A union of [`TaskFields`] and [`InterruptFields`].
        by_level: [Local64; 3],
    }

    /// What only a stack of [`Level::Task`] has.
    pub(super) struct TaskFields {
        /// The `RunState` in which the task left its CPU, or `Running`.
        pub(super) run_state: Local64,
        /// Its total of tracing at that switch.
        pub(super) tracing_at_switch: Local64,
    }

    /// What only the other stacks have.
    pub(super) struct InterruptFields {
        /// The `Source` of the longest handler inside its calls.
        pub(super) source: Local64,
        /// The outer stack's [`unaccounted`](ShadowStack::unaccounted) clock when this one began.
        pub(super) outer_start: Local64,
        /// The next stack in the outer one's `pending_stacks`.
        pub(super) next_pending: Local64,
    }
}

/// The open calls of one task, or of one interrupt.
#[derive(Clone, Copy)]
pub struct ShadowStack<'a> {
    handle: u32,
    chunk: &'a Chunk,
}

impl<'a> ShadowStack<'a> {
    #[inline(always)]
    pub(super) fn new(handle: u32, chunk: &'a Chunk) -> Self {
        Self { handle, chunk }
    }

    /// Makes a fresh chunk an empty, locked stack.
    #[inline(always)]
    pub(super) fn init(self, outer: u64, irq_bits: u64, overruns: u32) {
        let words: &[Local64; Header::WORDS] = local::cast(self.chunk);
        words.iter().for_each(|word| word.local_set(0));
        let header = self.header();
        header.state.local_set(LOCKED);
        header.outer.local_set(outer);
        header.irq_bits.local_set(irq_bits);
        header.overruns.local_set(overruns.into());
    }

    /// Gives a cached stack one frame, for a root's `call`. Of what [`Self::init`] clears, the rest is
    /// zero again whenever nothing is pending, or is set before it is read.
    #[inline(always)]
    pub(super) fn reset_for_root(self, call: Call, overruns: u32) {
        let header = self.header();
        let totals = [
            &header.excluded,
            &header.excluded_delays,
            &header.blocked,
            &header.runnable,
            &header.interrupted,
        ];
        totals.iter().for_each(|word| word.local_set(0));
        header.pending_tracing.local_set(0);
        header.pending_source.local_set(0);
        header.overruns.local_set(overruns.into());
        header.expected.local_set(entry_key(0, call, 0));
        header.depth.local_set(1);
    }

    /// Whether it is a task's only stack, with one hooked call. `no_stack` is the word without any.
    #[inline(always)]
    pub(super) fn is_alone_with_one_call(self, no_stack: u64) -> bool {
        let header = self.header();
        let others = header.irq_bits.local_read() | header.backfilled.local_read();
        header.depth.local_read() == 1 && header.outer.local_read() == no_stack && others == 0
    }

    /// Whether it is locked, and no other bit of the state is set.
    #[inline(always)]
    pub(super) fn is_only_locked(self) -> bool {
        self.header().state.local_read() == LOCKED
    }

    #[inline(always)]
    pub(super) fn handle(self) -> u32 {
        self.handle
    }

    #[inline(always)]
    pub(super) fn header(self) -> &'a Header {
        local::cast(self.chunk)
    }

    #[inline(always)]
    pub(super) fn task_fields(self) -> &'a TaskFields {
        local::cast(&self.header().by_level)
    }

    #[inline(always)]
    pub(super) fn interrupt_fields(self) -> &'a InterruptFields {
        local::cast(&self.header().by_level)
    }

    /// The consumer's own words of the header. They begin as zeros.
    #[inline(always)]
    pub(crate) fn consumer_state<T: Overlay>(self) -> &'a T {
        local::cast(&self.header().consumer)
    }

    /// Whether any of these bits of the state is set.
    #[inline(always)]
    pub(super) fn has_state(self, bits: u64) -> bool {
        self.header().state.local_read() & bits != 0
    }

    #[inline(always)]
    pub(super) fn is_locked(self) -> bool {
        self.has_state(LOCKED)
    }

    /// Locks the stack, which must be unlocked. Until then an interrupt may change any of it but
    /// the frames, so what was read before is stale.
    #[inline(always)]
    pub(super) fn lock(self) {
        local::add_const_to_field::<{ offset_of!(Header, state) }, 1, _>(self.header());
    }

    #[inline(always)]
    pub(crate) fn unlock(self) {
        local::add_const_to_field::<{ offset_of!(Header, state) }, -1, _>(self.header());
    }

    /// What the stack's calls run in.
    #[inline(always)]
    pub fn level(self) -> Level {
        Level::of_stack(self.header().irq_bits.local_read())
    }

    /// Whether a preemption count shows an interrupt that is not the stack's own.
    #[inline(always)]
    pub(super) fn is_interrupted_by(self, preempt_count: u64) -> bool {
        preempt_count & IRQ_MASK & !self.header().irq_bits.local_read() != 0
    }

    /// The number of frames.
    #[inline(always)]
    pub(crate) fn depth(self) -> u32 {
        self.header().depth.local_read() as u32
    }

    /// The number of frames that began before the trace.
    #[inline(always)]
    pub(crate) fn backfilled(self) -> u32 {
        self.header().backfilled.local_read() as u32
    }

    /// Whether any frame's return will be seen.
    #[inline(always)]
    pub(crate) fn has_hooked_frames(self) -> bool {
        self.depth() > self.backfilled()
    }

    /// Whether the stack is unlocked and has only backfilled frames, which the task may have left.
    #[inline(always)]
    pub(super) fn is_backfill_only(self) -> bool {
        !self.is_locked() && !self.has_hooked_frames()
    }

    /// The frame that has `depth` others around it, whether or not it is in use.
    #[inline(always)]
    pub(crate) fn frame(self, depth: impl Into<u64>) -> Option<ShadowFrame<'a>> {
        let depth = Some(depth.into() as usize).filter(|&depth| depth < MAX_FRAMES)?;
        ShadowFrame::at(self.chunk.get(depth.wrapping_add(Header::WORDS)..)?)
    }

    /// The innermost frame.
    #[inline(always)]
    pub(crate) fn top(self) -> Option<ShadowFrame<'a>> {
        self.frame(self.depth().wrapping_sub(1))
    }

    /// The innermost frame, unless it is the only one.
    #[inline(always)]
    pub(super) fn nested_top(self) -> Option<ShadowFrame<'a>> {
        let above_first = self.header().depth.local_read().wrapping_sub(2) as usize;
        let above_first = Some(above_first).filter(|&it| it < MAX_FRAMES - 1)?;
        ShadowFrame::at(
            self.chunk
                .get(above_first.wrapping_add(Header::WORDS + 1)..)?,
        )
    }

    /// The innermost frame, unless it is backfilled.
    #[inline(always)]
    pub(super) fn hooked_top(self) -> Option<ShadowFrame<'a>> {
        self.top().filter(|_| self.has_hooked_frames())
    }

    /// Opens the fast path to the entries that have the key of `call` at the present depth. `None`
    /// closes it. The preemption count can lack the stack's own interrupt, on the way in or out.
    #[inline(always)]
    pub(super) fn expect(self, call: Option<Call>, preempt_count: u64) {
        let irq_bits = self.header().irq_bits.local_read() & preempt_count & IRQ_MASK;
        let key = call.map(|call| entry_key(irq_bits, call, self.depth().into()));
        self.header().expected.local_set(key.unwrap_or(NO_KEY));
    }

    /// Whether an entry of `call` at `depth` may take the fast path.
    #[inline(always)]
    pub(super) fn expects(self, call: Call, depth: u64, preempt_count: u64) -> bool {
        // With the depth on this side, no register is copied.
        let expected = self.header().expected.local_read().wrapping_add(depth);
        entry_key(preempt_count & IRQ_MASK, call, 0) == expected
    }
}

/// No [`entry_key`] has this value.
const NO_KEY: u64 = u64::MAX / 2;

/// Joins two tests into one comparison. The key stays the same while no interrupt begins, and while
/// fgraph's return stack and the shadow stack grow and shrink in step, so that no frame has been
/// dropped. Their depths differ by less than the lowest of the `irq_bits`.
#[inline(always)]
fn entry_key(irq_bits: u64, call: Call, depth: u64) -> u64 {
    u64::from((irq_bits as u32).wrapping_add(call.depth)).wrapping_sub(depth)
}
