// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Stack`] is a task's open calls, and all else that pairing keeps between the task's events.

use super::{
    account::{DelayAccount, OpenInterrupt},
    callers::Callers,
    completed::{CapturedTree, PendingCalls, Unreturned},
    deferred::Deferred,
    trace_events::DeferredEvent,
};
use crate::{
    calls::{OpenCall, Task},
    names::{FunctionRef, Role},
};
use rftrace_format::fetch::Unclaimed;
use std::collections::VecDeque;

/// A task and its open calls.
#[derive(Default)]
pub(crate) struct Stack {
    pub(crate) task: Task,
    /// The time of its latest event that was certainly inside its open calls.
    pub(crate) now: u64,
    pub(crate) is_dying: bool,
    /// The task has a call or an instant event, and is not only known from the scheduler's records.
    pub(crate) has_events: bool,
    /// The trace has a threshold, so kernel calls are recorded only when they return.
    pub(super) has_threshold: bool,
    pub(super) is_selected: bool,
    /// Whether the task was selected under any of its names so far.
    pub(crate) was_selected: bool,
    pub(super) frames: Vec<OpenCall>,
    pub(super) user_frames: usize,
    /// The depth of the outermost known kernel call: so many around it have no entry in the trace.
    pub(crate) base_depth: Option<u32>,
    /// A bit for each function that has a shown call open.
    pub(super) active: Vec<u64>,
    pub(super) pending: PendingCalls,
    pub(super) callers: Callers,
    pub(super) unreturned: Unreturned,
    /// Fetched values whose call's record has not come yet.
    pub(crate) values: Unclaimed,
    /// The latest tree that was stored before its root had returned.
    pub(super) open_tree: Option<Box<CapturedTree>>,
    /// What tracing has cost the task so far, in 256ths of a nanosecond.
    pub(super) tracing: u64,
    /// One for each frame that is delayed.
    pub(super) delayed: Vec<DelayAccount>,
    pub(super) open_interrupts: Vec<OpenInterrupt>,
    pub(super) deferred: Deferred,
    pub(super) trace_events: VecDeque<DeferredEvent>,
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
        self.is_dying || top.is_some_and(|frame| frame.func.role == Role::Exits)
    }

    /// When the open call at `depth` began, unless it is of another function than `func`.
    pub(crate) fn start_at(&self, depth: u32, func: Option<FunctionRef>) -> Option<u64> {
        let frame = self.frames.iter().rfind(|frame| frame.depth <= depth)?;
        frame.is(depth, func).then_some(frame.start)
    }

    /// Whether nothing has shown yet how many kernel calls the task is in.
    pub(crate) fn lacks_base_depth(&self) -> bool {
        self.base_depth.is_none() && self.kernel_top().is_none()
    }

    /// Frees the memory of a stack that is empty.
    pub(crate) fn shrink(&mut self) {
        if self.frames.is_empty() {
            (self.frames, self.active, self.delayed) = Default::default();
        }
    }

    #[inline]
    pub(crate) fn kernel_top(&self) -> Option<&OpenCall> {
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
    pub(super) fn is_inside_backfilled(&self) -> bool {
        (self.frames.get(self.user_frames)).is_some_and(|frame| frame.is_backfilled)
    }

    /// Whether the task has no kernel call or interrupt open, and nothing pending.
    #[inline]
    pub(super) fn is_out_of_kernel(&self) -> bool {
        self.kernel_top().is_none() && self.open_interrupts.is_empty() && self.has_nothing_pending()
    }

    #[inline]
    pub(super) fn has_nothing_pending(&self) -> bool {
        self.pending.is_empty()
            && self.deferred.is_empty()
            && self.trace_events.is_empty()
            && self.callers.is_empty()
    }

    /// Moves the task's time to `time`, but never back: an interrupt can be recorded between
    /// another event's timestamp and its record.
    #[inline]
    pub(super) fn advance(&mut self, time: u64) {
        self.now = self.now.max(time);
    }
}
