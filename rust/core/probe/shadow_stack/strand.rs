// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How a strand lies in its chunk: a header, then two arrays with a word for each open call.
//!
//! ```text
//!         63          40     38      37   31 30      2    1      0
//! frame  | for the sink | outermost | below | function | root | muted |   for the sink
//! ```

use super::{
    pool::{Chunk, CHUNK_WORDS},
    Level, Verdict, INTERRUPTS,
};
use crate::util::local::{self, Local64, LocalOps};
use rftrace_format::record::Call;

const HEADER_WORDS: usize = 34;
const MAX_FRAMES: usize = (CHUNK_WORDS - HEADER_WORDS) / 2;

const MUTED: u64 = 1;
const ROOT: u64 = 2;
const CALL: u64 = (1 << 38) - 4;
const OUTERMOST: u64 = 1 << 38;
const SMALL_SHIFT: u32 = 40;

/// In [`Field::State`]: a callback is changing the stack.
const BUSY: u64 = 1;
/// In it too: the task has been interrupted or preempted since its latest event.
pub(super) const DISTURBED: u64 = 2;
/// And: the scheduler is preempting the task, so the calls that it makes are not the task's own.
pub(super) const PREEMPTED: u64 = 4;
/// Added to it for each piece of an interrupt that waits. Each keeps events off the fast path.
pub(super) const PENDING: u64 = 8;

/// A word of the header. Those that the fast path uses come first.
#[derive(Clone, Copy)]
#[allow(dead_code)]
pub(crate) enum Field {
    State,
    Depth,
    /// See [`ShadowStack::expect`].
    Expected,
    /// The time that its clock leaves out, with a [`rftrace_format::cost::Cost`]'s fraction.
    Excluded,
    /// Its latest event's reading of the CPU's clock.
    Latest,
    /// These ten are the sink's.
    First,
    Second,
    Third,
    Fourth,
    Fifth,
    Sixth,
    Seventh,
    Eighth,
    Ninth,
    Tenth,
    /// What the task's word held before.
    Outer,
    /// The bits of the preemption count that tell which interrupts it runs in, and in the upper
    /// half the task's overruns that have been reported, or belong to the time before.
    Context,
    /// How many of the frames began before the trace.
    Base,
    /// See [`ShadowStack::began`].
    Began,
    /// Its clock when the task was last known to be in those frames.
    LastSeen,
    /// The nanoseconds of `Excluded` that are not tracing.
    Withheld,
    /// See [`ShadowStack::unaccounted`].
    Accounted,
    /// What [`ShadowStack::add_tracing`] has subtracted, until the sink hears of it.
    ExtraTracing,
    /// The time and the source of the interrupts that wait without their calls.
    Pending,
    PendingSource,
    /// The finished stacks that wait: their count, and the newest one's handle.
    Waiting,
    /// The next of those.
    Link,
    /// See [`ShadowStack::note_disturbance`]: their counts, and its running time at the event before them.
    Disturbances,
    RunningBefore,
    /// See [`ShadowStack::totals`].
    Blocked,
    Runnable,
    Interrupted,
    /// For an interrupt's stack: its longest handler, and the outer stack's
    /// [`unaccounted`](Strand::unaccounted) clock at its start.
    Source,
    OuterStart,
}

impl Field {
    /// A task's stack uses three of those words while it is off its CPU: for its `RunState`, the
    /// time of its wakeup, and what had been subtracted when it left.
    pub(super) const LEFT_IN: Self = Self::Source;
    pub(super) const WOKEN: Self = Self::OuterStart;
    pub(super) const TRACING_AT_SWITCH: Self = Self::Link;
}

const _: () = assert!((Field::OuterStart as usize) < HEADER_WORDS);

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

    #[inline(always)]
    pub(super) fn handle(self) -> u32 {
        self.handle
    }

    /// Makes it empty and busy.
    #[inline(always)]
    pub(super) fn open(self, outer: u64, interrupts: u64, overruns: u32) {
        let header = self.chunk.iter().take(HEADER_WORDS);
        header.for_each(|word| word.set(0));
        self.set(Field::State, BUSY);
        self.set(Field::Outer, outer);
        self.set(Field::Context, (u64::from(overruns) << 32) | interrupts);
    }

    #[inline(always)]
    pub(super) fn word(self, field: Field) -> Option<&'a Local64> {
        self.chunk.get(field as usize)
    }

    #[inline(always)]
    pub(crate) fn get(self, field: Field) -> u64 {
        self.chunk
            .get(field as usize)
            .map_or(0, Local64::local_read)
    }

    #[inline(always)]
    pub(crate) fn set(self, field: Field, value: u64) {
        if let Some(word) = self.chunk.get(field as usize) {
            word.set(value);
        }
    }

    #[inline(always)]
    pub(super) fn add(self, field: Field, amount: u64) {
        if let Some(word) = self.chunk.get(field as usize) {
            word.local_add(amount);
        }
    }

    #[inline(always)]
    pub(super) fn local_cmpxchg(self, field: Field, old: u64, new: u64) -> bool {
        self.word(field)
            .is_some_and(|word| word.local_cmpxchg(old, new))
    }

    /// Swaps a word for zero.
    #[inline(always)]
    pub(super) fn take(self, field: Field) -> u64 {
        loop {
            let value = self.get(field);
            if self.local_cmpxchg(field, value, 0) {
                return value;
            }
        }
    }

    #[inline(always)]
    pub(super) fn is_busy(self) -> bool {
        self.get(Field::State) & BUSY != 0
    }

    #[inline(always)]
    pub(super) fn is_preempted(self) -> bool {
        self.get(Field::State) & PREEMPTED != 0
    }

    /// Makes it busy. An interrupt that finds it idle may change it, so read nothing before this.
    #[inline(always)]
    pub(super) fn lock(self) {
        local::add_at::<{ Field::State as usize }, 1, CHUNK_WORDS>(self.chunk);
    }

    #[inline(always)]
    pub(crate) fn set_idle(self) {
        local::add_at::<{ Field::State as usize }, -1, CHUNK_WORDS>(self.chunk);
    }

    /// Whether it has only frames from before the trace, which the task may have left.
    #[inline(always)]
    pub(super) fn is_dormant(self) -> bool {
        !self.is_busy() && self.depth() == self.base()
    }

    #[inline(always)]
    fn interrupts(self) -> u64 {
        self.get(Field::Context) & u64::from(u32::MAX)
    }

    /// What it runs in.
    #[inline(always)]
    pub fn level(self) -> Level {
        Level::of_strand(self.interrupts())
    }

    /// Whether a preemption count shows an interrupt that is not its own.
    #[inline(always)]
    pub(super) fn is_interrupted(self, count: u64) -> bool {
        count & INTERRUPTS & !self.interrupts() != 0
    }

    #[inline(always)]
    pub(super) fn overruns(self) -> u32 {
        (self.get(Field::Context) >> 32) as u32
    }

    #[inline(always)]
    pub(super) fn add_overruns(self, calls: u32) {
        self.add(Field::Context, u64::from(calls) << 32);
    }

    #[inline(always)]
    pub(crate) fn depth(self) -> u32 {
        self.get(Field::Depth) as u32
    }

    #[inline(always)]
    pub(crate) fn base(self) -> u32 {
        self.get(Field::Base) as u32
    }

    #[inline(always)]
    pub(super) fn exclude(self, fractions: u64) {
        local::local_add_at::<{ Field::Excluded as usize }, CHUNK_WORDS>(self.chunk, fractions);
    }

    /// Notes that `call` may lie at the present depth, and so any call that lies as much higher or
    /// lower in both stacks: no frame has been dropped under that. With `None`, no call may.
    /// The preemption `count` can lack the strand's own interrupt, on the way into or out of that.
    #[inline(always)]
    pub(super) fn expect(self, call: Option<Call>, count: u64) {
        let interrupts = self.interrupts() & count & INTERRUPTS;
        let place = |call| place(interrupts, call, self.depth().into());
        self.set(Field::Expected, call.map_or(u64::MAX / 2, place));
    }

    /// The frame for `call`, if that is expected.
    #[inline(always)]
    pub(super) fn frame_for(
        self,
        call: Call,
        interrupts: impl FnOnce() -> u64,
    ) -> Option<(u64, Frame<'a>)> {
        let depth = self.get(Field::Depth);
        let frame = self.frame_at(depth)?;
        (place(interrupts(), call, depth) == self.get(Field::Expected)).then_some((depth, frame))
    }

    /// The open call that has `depth` others around it.
    #[inline(always)]
    pub(crate) fn frame(self, depth: u32) -> Option<Frame<'a>> {
        self.frame_at(depth.into())
    }

    #[inline(always)]
    pub(super) fn frame_at(self, depth: u64) -> Option<Frame<'a>> {
        let depth = Some(depth as usize).filter(|&depth| depth < MAX_FRAMES)?;
        let words = self.chunk.get(depth.wrapping_add(HEADER_WORDS)..)?;
        words.first_chunk().map(Frame)
    }

    #[inline(always)]
    pub(crate) fn top(self) -> Option<Frame<'a>> {
        self.frame(self.depth().wrapping_sub(1))
    }

    /// The innermost call, unless that began before the trace.
    #[inline(always)]
    pub(super) fn hooked_top(self) -> Option<Frame<'a>> {
        self.top().filter(|_| self.depth() > self.base())
    }

    #[inline(always)]
    pub(super) fn next_frame(self) -> Option<Frame<'a>> {
        self.frame(self.depth())
    }

    /// Whether it still holds a frame that a new one with `below` under it has replaced.
    #[inline(always)]
    pub(super) fn has_outlived(self, below: u32) -> bool {
        !self.is_busy()
            && self
                .hooked_top()
                .is_some_and(|top| top.call().depth >= below)
    }
}

/// The two depths differ by less than the lowest bit of `interrupts`.
#[inline(always)]
fn place(interrupts: u64, call: Call, depth: u64) -> u64 {
    // In 32 bits the fast path needs one register fewer.
    let place = (interrupts as u32).wrapping_add(call.depth);
    place.wrapping_sub(depth as u32).into()
}

/// An open call: the first and the last of these words.
#[derive(Clone, Copy)]
pub struct Frame<'a>(&'a [Local64; MAX_FRAMES + 1]);

impl Frame<'_> {
    #[inline(always)]
    pub(super) fn fill(
        self,
        call: Call,
        admission: Verdict,
        is_outermost: bool,
        (small, large): (u32, u64),
    ) {
        let flags = match admission {
            Verdict::Notrace => MUTED,
            Verdict::Root => ROOT,
            Verdict::Trace | Verdict::Reject => 0,
        };
        let flags = flags | if is_outermost { OUTERMOST } else { 0 };
        self.0[0].set((u64::from(small) << SMALL_SHIFT) | call.encode(flags));
        self.0[MAX_FRAMES].set(large);
    }

    /// Fills the first word of one that is neither muted nor a root.
    #[inline(always)]
    pub(crate) fn name(self, call: Call, small: u32) {
        self.0[0].set((u64::from(small) << SMALL_SHIFT) | call.encode_shallow(0));
    }

    #[inline(always)]
    pub(crate) fn hold_large(self, large: u64) {
        self.0[MAX_FRAMES].set(large);
    }

    /// Its function, and how many frames the task's return stack has below it.
    #[inline(always)]
    pub(crate) fn call(self) -> Call {
        Call::decode(self.0[0].local_read())
    }

    #[inline(always)]
    pub(super) fn is(self, call: Call) -> bool {
        self.0[0].local_read() & CALL == call.encode(0)
    }

    /// Whether it is that call, and not muted or a root, and has a hooked one around it.
    #[inline(always)]
    pub(super) fn is_plainly(self, call: Call) -> bool {
        (call.encode_shallow(0) ^ self.0[0].local_read()) << OUTERMOST.leading_zeros() == 0
    }

    #[inline(always)]
    pub(crate) fn is_muted(self) -> bool {
        self.0[0].local_read() & MUTED != 0
    }

    #[inline(always)]
    pub(crate) fn is_root(self) -> bool {
        self.0[0].local_read() & ROOT != 0
    }

    /// What the sink gave it to hold: 24 bits, and 64.
    #[inline(always)]
    pub(crate) fn held(self) -> (u32, u64) {
        let small = self.0[0].local_read() >> SMALL_SHIFT;
        (small as u32, self.0[MAX_FRAMES].local_read())
    }

    #[inline(always)]
    pub(crate) fn hold_small(self, small: u32) {
        let rest = self.0[0].local_read() & ((1 << SMALL_SHIFT) - 1);
        self.0[0].set((u64::from(small) << SMALL_SHIFT) | rest);
    }
}
