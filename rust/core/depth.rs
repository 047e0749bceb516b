// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What the graph tracer knows of a task, packed into the one word that fgraph keeps for it.
//!
//! fgraph's own depth counts every user's frames. The word outlives tracer switches and reloads,
//! and passes from one fgraph user to the next, so it says nothing unless it carries the current
//! generation.
//!
//! ```text
//!  63        32 31                 8 7     0
//! | generation | overruns reported  | depth |
//! ```

use crate::record::MAX_DEPTH;

const OVERRUNS_SHIFT: u32 = 8;
const OVERRUNS_MASK: u32 = 0xff_ffff;

/// Marks the words of one registration of the tracer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(u64);

impl Generation {
    /// From a number that earlier registrations, also of earlier loads, have not used.
    pub fn new(unique: u32) -> Self {
        // Other users leave zeros, small numbers and pointers behind.
        Self(u64::from(unique.clamp(1, 0xff00_0000)) << 32)
    }

    /// The word of a task that has `depth` frames of ours and has never overrun its return stack.
    #[inline(always)]
    pub fn plain(self, depth: u32) -> u64 {
        self.0 | u64::from(depth)
    }

    /// Reads a task's word. `overruns` is the task's count of them, and `frames` how many frames
    /// it has for all users together.
    #[inline]
    pub fn unpack(self, word: u64, overruns: u32, frames: u32) -> TaskState {
        if word >> 32 != self.0 >> 32 {
            return TaskState {
                depth: 0,
                overruns_reported: overruns,
            };
        }
        TaskState {
            // While another user registers, fgraph can pop a frame without telling us.
            depth: u32::from(word as u8).min(frames).min(MAX_DEPTH),
            overruns_reported: (word as u32) >> OVERRUNS_SHIFT,
        }
    }

    /// The word for a state.
    #[inline]
    pub fn pack(self, state: TaskState) -> u64 {
        let overruns = (state.overruns_reported & OVERRUNS_MASK) << OVERRUNS_SHIFT;
        self.0 | u64::from(overruns | state.depth & 0xff)
    }
}

/// A task's word, unpacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskState {
    /// How many of its open calls we traced.
    pub depth: u32,
    overruns_reported: u32,
}

impl TaskState {
    /// Returns how many of the task's `overruns` are new, and notes them as reported.
    #[inline]
    pub fn report(&mut self, overruns: u32) -> u32 {
        let reported = core::mem::replace(&mut self.overruns_reported, overruns);
        overruns.wrapping_sub(reported) & OVERRUNS_MASK
    }
}
