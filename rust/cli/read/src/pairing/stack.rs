// SPDX-License-Identifier: MIT OR Apache-2.0

//! What is kept for each task between its events.

use super::Whole;
use crate::{
    calls::{Frame, Task},
    names::{Named, Role},
};

/// A task and its open calls.
#[derive(Default)]
pub(crate) struct Stack {
    pub(crate) task: Task,
    /// The time of its latest event.
    pub(crate) now: u64,
    pub(crate) is_dying: bool,
    pub(super) is_selected: bool,
    /// Under any of its names so far.
    pub(super) was_selected: bool,
    pub(super) frames: Vec<Frame>,
    pub(super) user_frames: usize,
    /// How many unknown kernel calls enclose the known ones.
    pub(super) floor: Option<u32>,
    /// A bit for each function that has a shown call open.
    pub(super) active: Vec<u64>,
    pub(super) waiting: Vec<Whole>,
}

impl Stack {
    pub(crate) fn depth(&self) -> usize {
        self.frames.len()
    }

    pub(crate) fn has_user_calls(&self) -> bool {
        self.user_frames > 0
    }

    /// Whether none of its open calls can return. What `do_exit` calls on its way does.
    pub(crate) fn is_exiting(&self) -> bool {
        let top = self.frames.last();
        self.is_dying || top.is_some_and(|frame| frame.named.role == Role::Exits)
    }

    /// When the open call at `depth` began, unless it is of another function than `named`.
    pub(crate) fn start_at(&self, depth: u32, named: Option<Named>) -> Option<u64> {
        let frame = self.frames.iter().rfind(|frame| frame.depth <= depth)?;
        frame.is(depth, named).then_some(frame.start)
    }

    /// Notes that the task was off the CPU for so long since its latest event.
    pub(crate) fn slept(&mut self, duration: u64) {
        if let Some(top) = self.frames.last_mut() {
            top.own_sleep = top.own_sleep.saturating_add(duration);
        }
    }

    /// Frees the memory of a stack that is empty.
    pub(crate) fn shrink(&mut self) {
        if self.frames.is_empty() {
            (self.frames, self.active) = Default::default();
        }
    }

    #[inline]
    pub(super) fn kernel_top(&self) -> Option<&Frame> {
        self.frames
            .last()
            .filter(|_| self.frames.len() > self.user_frames)
    }

    /// An interrupt can record between another event's reading of the clock and its record.
    #[inline]
    pub(super) fn advance(&mut self, time: u64) {
        self.now = self.now.max(time);
    }
}
