// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`TaskState`] is what `function_graph` knows of a task, packed into the *task variable*: the one word
//! that fgraph keeps for each of its users in each task.
//!
//! fgraph's own depth counts every user's frames, so this keeps another. The word outlives tracer switches and reloads,
//! and passes from one fgraph user to the next, so it says nothing unless it carries the current
//! generation.
//!
//! ```text
//!  63        40 39        35 34               16       15      14        8     7     6     0
//! | generation | backfilled | overruns reported | root in IRQ | root level | notrace | depth |
//! ```

use rftrace_format::record::MAX_DEPTH;

const NOTRACE: u64 = 1 << 7;
const ROOT_SHIFT: u32 = 8;
const ROOT_IN_IRQ: u64 = 1 << 15;
const OVERRUNS_SHIFT: u32 = 16;
const OVERRUNS_MASK: u32 = 0x7_ffff;
const BACKFILLED_SHIFT: u32 = 35;
const GENERATION_SHIFT: u32 = 40;

/// What a task variable has more while the task's outermost hooked call is a root.
pub const IN_ROOT: u64 = 1 << ROOT_SHIFT;

/// The most calls from before the trace that a task is shown to be in.
pub const MAX_BACKFILL: usize = 30;

/// In [`TaskState::backfilled`]: the task has not been unwound.
pub const BACKFILL_UNKNOWN: u32 = 0x1f;

/// A value to compare task variables with. A fast path that keeps one spares an addition.
#[derive(Clone, Copy)]
pub struct Base(u64);

impl Base {
    /// The bits in which it differs from `word` less `depth`.
    #[inline(always)]
    pub fn difference(self, word: u64, depth: u32) -> u64 {
        word.wrapping_sub(depth.into()) ^ self.0
    }
}

/// Tags the task variables of one registration of the tracer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u64);

impl Generation {
    /// Made from a number that earlier registrations, also of earlier loads, are unlikely to have used.
    pub fn new(unique: u64) -> Self {
        // Other users leave zeros, small numbers and pointers behind.
        Self((unique % 0xfe_ffff).wrapping_add(1) << GENERATION_SHIFT)
    }

    /// The task variable that holds just a `number`: the depth of a task with nothing else to remember, or
    /// a shadow stack's handle.
    #[inline(always)]
    pub fn tag(self, number: u32) -> u64 {
        self.0 | u64::from(number)
    }

    /// What a task variable holds at depth 0, with `more` added.
    pub fn base(self, more: u64) -> Base {
        Base(self.0.wrapping_add(more))
    }

    /// The number in a word that [`Self::tag`] has made. For any other word it is above `u32::MAX`.
    #[inline(always)]
    pub fn untag(self, word: u64) -> u64 {
        word ^ self.0
    }

    /// Reads a task's word. `overruns` is the task's count of overruns of its return stack, and `frames` how many frames
    /// it has for all users together.
    #[inline(always)]
    pub fn unpack(self, word: u64, overruns: u32, frames: u32) -> TaskState {
        if (word ^ self.0) >> GENERATION_SHIFT != 0 {
            return TaskState {
                backfilled: BACKFILL_UNKNOWN,
                overruns_reported: overruns,
                ..TaskState::default()
            };
        }
        let mut state = TaskState {
            depth: word as u32 & MAX_DEPTH,
            in_notrace: word & NOTRACE != 0,
            root_level: (word >> ROOT_SHIFT) as u32 & MAX_DEPTH,
            root_is_in_irq: word & ROOT_IN_IRQ != 0,
            backfilled: (word >> BACKFILLED_SHIFT) as u32 & BACKFILL_UNKNOWN,
            overruns_reported: (word >> OVERRUNS_SHIFT) as u32 & OVERRUNS_MASK,
        };
        // While another user registers, fgraph can pop a frame without telling.
        if state.depth > frames {
            state.return_to(frames);
        }
        state
    }

    /// The word for a state.
    #[inline(always)]
    pub fn pack(self, state: TaskState) -> u64 {
        let flag = |flag: u64, is_set: bool| if is_set { flag } else { 0 };
        self.tag(state.depth & MAX_DEPTH)
            | flag(NOTRACE, state.in_notrace)
            | (u64::from(state.root_level & MAX_DEPTH) << ROOT_SHIFT)
            | flag(ROOT_IN_IRQ, state.root_is_in_irq)
            | (u64::from(state.backfilled & BACKFILL_UNKNOWN) << BACKFILLED_SHIFT)
            | (u64::from(state.overruns_reported & OVERRUNS_MASK) << OVERRUNS_SHIFT)
    }
}

/// A task's word, unpacked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskState {
    /// How many of the task's open calls are hooked by this tracer.
    pub depth: u32,
    /// The innermost of them is in `set_graph_notrace`: it is not shown, and nor is what it calls.
    pub in_notrace: bool,
    /// One more than the depth of the outermost open call from `set_graph_function`; or zero.
    pub root_level: u32,
    /// That call was made by a hardware interrupt, under `nofuncgraph-irqs`.
    pub root_is_in_irq: bool,
    /// How many calls from before the trace enclose them all, or [`BACKFILL_UNKNOWN`].
    pub backfilled: u32,
    overruns_reported: u32,
}

impl TaskState {
    /// How many calls from before the trace are known.
    #[inline(always)]
    pub fn base(&self) -> u32 {
        self.backfilled % BACKFILL_UNKNOWN
    }

    /// The depth to record for a call with `depth` hooked calls around it.
    #[inline(always)]
    pub fn recorded_depth(&self, depth: u32) -> u32 {
        depth.wrapping_add(self.base()).min(MAX_DEPTH)
    }

    /// Returns how many of the task's `overruns` are new, and notes them as reported.
    #[inline(always)]
    pub fn take_new_overruns(&mut self, overruns: u32) -> u32 {
        let reported = core::mem::replace(&mut self.overruns_reported, overruns);
        overruns.wrapping_sub(reported) & OVERRUNS_MASK
    }

    /// Closes the calls at `depth` and deeper.
    #[inline(always)]
    pub fn return_to(&mut self, depth: u32) {
        (self.depth, self.in_notrace) = (depth, false);
        if self.root_level > depth {
            (self.root_level, self.root_is_in_irq) = (0, false);
        }
    }
}
