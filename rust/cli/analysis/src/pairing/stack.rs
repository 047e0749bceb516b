// SPDX-License-Identifier: MIT OR Apache-2.0

//! What is kept for each task between its events.

use super::{
    account::{Delayed, Window},
    deferred::Deferred,
    whole::{Unreturned, Waiting},
};
use crate::{
    calls::{Frame, Task},
    names::{Named, Role},
};

/// A task and its open calls.
#[derive(Default)]
pub(crate) struct Stack {
    pub(crate) task: Task,
    /// The time of its latest event that was certainly inside its open calls.
    pub(crate) now: u64,
    pub(crate) is_dying: bool,
    /// It has made a call or a remark, and is not only known to the scheduler probe.
    pub(crate) has_events: bool,
    /// Its kernel calls are recorded only when they return.
    pub(super) has_threshold: bool,
    pub(super) is_selected: bool,
    /// Under any of its names so far.
    pub(super) was_selected: bool,
    pub(super) frames: Vec<Frame>,
    pub(super) user_frames: usize,
    /// How many unknown kernel calls enclose the known ones.
    pub(crate) floor: Option<u32>,
    /// A bit for each function that has a shown call open.
    pub(super) active: Vec<u64>,
    pub(super) waiting: Waiting,
    pub(super) unreturned: Unreturned,
    /// What tracing has cost it so far, in 256ths of a nanosecond.
    pub(super) tracing: u64,
    /// One for each frame that is delayed.
    pub(super) delayed: Vec<Delayed>,
    pub(super) windows: Vec<Window>,
    pub(super) deferred: Deferred,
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

    /// Whether nothing has shown yet how many kernel calls the task is in.
    pub(crate) fn lacks_floor(&self) -> bool {
        self.floor.is_none() && self.kernel_top().is_none()
    }

    /// Frees the memory of a stack that is empty.
    pub(crate) fn shrink(&mut self) {
        if self.frames.is_empty() {
            (self.frames, self.active, self.delayed) = Default::default();
        }
    }

    #[inline]
    pub(super) fn kernel_top(&self) -> Option<&Frame> {
        self.frames
            .last()
            .filter(|_| self.frames.len() > self.user_frames)
    }

    /// The depth of a kernel call that the innermost open call would make.
    pub(super) fn next_depth(&self) -> u32 {
        self.kernel_top()
            .map_or(0, |top| top.depth.saturating_add(1))
    }

    /// Whether it is inside kernel calls from before the trace.
    #[inline]
    pub(super) fn is_backfilled(&self) -> bool {
        (self.frames.get(self.user_frames)).is_some_and(|frame| frame.is_inherited)
    }

    /// Whether it has no kernel call and no interrupt open, and nothing that waits.
    #[inline]
    pub(super) fn is_out_of_kernel(&self) -> bool {
        self.kernel_top().is_none() && self.windows.is_empty() && self.is_settled()
    }

    #[inline]
    pub(super) fn is_settled(&self) -> bool {
        self.waiting.is_empty() && self.deferred.is_empty()
    }

    /// An interrupt can record between another event's reading of the clock and its record.
    #[inline]
    pub(super) fn advance(&mut self, time: u64) {
        self.now = self.now.max(time);
    }
}
