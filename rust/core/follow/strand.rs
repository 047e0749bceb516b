// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! How a strand lies in its chunk: a header, then two arrays with a word for each open call.
//!
//! ```text
//!         63          40  37   31 30      2    1      0
//! frame  | for the sink | below | function | root | muted |   for the sink
//! ```

use super::{
    pool::{Chunk, CHUNK_WORDS, OWN_WORDS},
    Admission, Scene, PLAUSIBLE_SKEW,
};
use crate::{
    overhead::FRACTION_BITS,
    record::Call,
    word::{self, Access, Word},
};

const HEADER_WORDS: usize = 18;
const MAX_FRAMES: usize = (CHUNK_WORDS - HEADER_WORDS) / 2;

const MUTED: u64 = 1;
const ROOT: u64 = 2;
const CALL: u64 = (1 << 38) - 4;
const SMALL_SHIFT: u32 = 40;

/// A word of the header.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    /// What the task's word held before.
    Outer = OWN_WORDS as isize,
    /// Set while a callback is changing the strand.
    Busy,
    /// The bits of the preemption count that tell which interrupts it runs in.
    Interrupts,
    Depth,
    /// See [`Strand::expect`].
    Expected,
    /// How many of the frames began before the trace, and so never end.
    Base,
    /// The time that its clock leaves out, with a [`crate::overhead::Cost`]'s fraction.
    Excluded,
    /// The task's overruns that have been reported, or belong to the time before.
    Overruns,
    /// Its first and its latest reading of the CPU's clock.
    Began,
    Latest,
    /// The rest are the sink's.
    First,
    Second,
    Third,
    Fourth,
    Fifth,
}

const _: () = assert!((Field::Fifth as usize) < HEADER_WORDS);

/// The open calls of one task, or of one interrupt.
#[derive(Clone, Copy)]
pub struct Strand<'a> {
    handle: u32,
    chunk: &'a Chunk,
}

impl<'a> Strand<'a> {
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
        self.set(Field::Outer, outer);
        self.set(Field::Busy, 1);
        self.set(Field::Interrupts, interrupts);
        self.set(Field::Depth, 0);
        self.set(Field::Base, 0);
        self.set(Field::Excluded, 0);
        self.set(Field::Overruns, overruns.into());
    }

    #[inline(always)]
    pub(crate) fn get(self, field: Field) -> u64 {
        self.chunk.get(field as usize).map_or(0, Word::get_own)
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
            word.increase(amount);
        }
    }

    #[inline(always)]
    pub(super) fn is_busy(self) -> bool {
        self.get(Field::Busy) != 0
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
        word::increase_at::<{ Field::Excluded as usize }, CHUNK_WORDS>(self.chunk, fractions);
    }

    /// Reads its clock, after excluding `cost`.
    #[inline(always)]
    pub(super) fn time(self, scene: &impl Scene, cost: u32) -> u64 {
        self.exclude(cost.into());
        loop {
            let (excluded, mut now) = (self.get(Field::Excluded), scene.now());
            if (now.wrapping_sub(self.get(Field::Latest)) as i64) < -PLAUSIBLE_SKEW {
                now = other_clock(scene);
            }
            // Otherwise an interrupt came, before or after the reading.
            if self.get(Field::Excluded) == excluded {
                self.set(Field::Latest, now);
                return now.wrapping_sub(excluded >> FRACTION_BITS);
            }
        }
    }

    /// The same, but a clock that has run backwards stands still until [`Self::time`] notices.
    #[inline(always)]
    pub(crate) fn quick_time(self, scene: &impl Scene, cost: u32) -> u64 {
        self.exclude(cost.into());
        loop {
            let (excluded, reading) = (self.get(Field::Excluded), scene.read_clock());
            if excluded == self.get(Field::Excluded) {
                let mut now = scene.nanoseconds(reading);
                match now < self.get(Field::Latest) {
                    true => now = self.get(Field::Latest),
                    false => self.set(Field::Latest, now),
                }
                return now.wrapping_sub(excluded >> FRACTION_BITS);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn set_idle(self) {
        self.set(Field::Busy, 0);
    }

    /// Notes that `call` may lie at the present depth, and so any call that lies as much higher or
    /// lower in both stacks: no frame has been dropped under that. With `None`, no call may.
    #[inline(always)]
    pub(super) fn expect(self, call: Option<Call>) {
        let place = |call| place(self.get(Field::Interrupts), call, self.depth().into());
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

    #[inline(always)]
    pub(super) fn next_frame(self) -> Option<Frame<'a>> {
        self.frame(self.depth())
    }

    /// Whether it still holds a frame that a new one with `below` under it has replaced.
    #[inline(always)]
    pub(super) fn has_outlived(self, below: u32) -> bool {
        !self.is_busy() && self.top().is_some_and(|top| top.call().depth >= below)
    }
}

/// The two depths differ by less than the lowest bit of `interrupts`.
#[inline(always)]
fn place(interrupts: u64, call: Call, depth: u64) -> u64 {
    interrupts
        .wrapping_add(call.depth.into())
        .wrapping_sub(depth)
}

#[cold]
#[inline(never)]
fn other_clock(scene: &impl Scene) -> u64 {
    scene.distrust_clock();
    scene.now()
}

/// An open call: the first and the last of these words.
#[derive(Clone, Copy)]
pub struct Frame<'a>(&'a [Word; MAX_FRAMES + 1]);

impl Frame<'_> {
    #[inline(always)]
    pub(super) fn fill(self, call: Call, admission: Admission, (small, large): (u32, u64)) {
        let flags = match admission {
            Admission::Muted => MUTED,
            Admission::Root => ROOT,
            Admission::Followed | Admission::Refused => 0,
        };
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
        Call::decode(self.0[0].get_own())
    }

    #[inline(always)]
    pub(super) fn is(self, call: Call) -> bool {
        self.0[0].get_own() & CALL == call.encode(0)
    }

    /// Whether it is that call, and neither muted nor a root.
    #[inline(always)]
    pub(super) fn is_plainly(self, call: Call) -> bool {
        (call.encode_shallow(0) ^ self.0[0].get_own()) << (CALL | MUTED | ROOT).leading_zeros() == 0
    }

    #[inline(always)]
    pub(crate) fn is_muted(self) -> bool {
        self.0[0].get_own() & MUTED != 0
    }

    #[inline(always)]
    pub(crate) fn is_root(self) -> bool {
        self.0[0].get_own() & ROOT != 0
    }

    /// What the sink gave it to hold: 24 bits, and 64.
    #[inline(always)]
    pub(crate) fn held(self) -> (u32, u64) {
        let small = self.0[0].get_own() >> SMALL_SHIFT;
        (small as u32, self.0[MAX_FRAMES].get_own())
    }

    #[inline(always)]
    pub(crate) fn hold_small(self, small: u32) {
        let rest = self.0[0].get_own() & ((1 << SMALL_SHIFT) - 1);
        self.0[0].set((u64::from(small) << SMALL_SHIFT) | rest);
    }
}
