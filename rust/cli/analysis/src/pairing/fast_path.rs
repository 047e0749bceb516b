// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`FastPath`] handles the events that a trace mostly consists of: the entry of a function with no
//! special role, and the return of the innermost call if it has only run. It needs every call to be
//! selected. It declines any other event without changing anything; the slow path gives the same
//! results for all.

use super::{account::DelayAccount, active_bit, end_reason, Stack};
use crate::{
    calls::{Arguments, IrqContext, OpenCall, Placement, TaskContext, Visitor},
    names::{LoadEpoch, Names, Role},
};
use rftrace_file::Cost;
use rftrace_format::record::{Call, Outcome};
use std::mem::ManuallyDrop;

/// The state for a run of one task's events, all in user code or all in the kernel.
pub(crate) struct FastPath<'a, V, const IS_USER: bool> {
    epoch: LoadEpoch,
    /// That of the kernel's calls. A program's depends on the function.
    cost: Cost,
    /// With fewer calls open than this, the task is directly inside an interrupt, whose outermost
    /// calls need the slow path.
    min_frames: usize,
    stack: &'a mut Stack,
    names: &'a mut Names,
    visitor: &'a mut V,
}

impl<'a, V: Visitor, const IS_USER: bool> FastPath<'a, V, IS_USER> {
    /// Gives `None` if the task's next event must take the slow path.
    #[inline(always)]
    pub(crate) fn new(
        epoch: LoadEpoch,
        cost: Cost,
        stack: &'a mut Stack,
        names: &'a mut Names,
        visitor: &'a mut V,
    ) -> Option<Self> {
        let min_frames = stack
            .open_interrupts
            .last()
            .map_or(0, |interrupt| interrupt.frames + 1);
        let is_eligible = stack.has_nothing_pending() && (!IS_USER || stack.is_out_of_kernel());
        is_eligible.then_some(Self {
            epoch,
            cost,
            min_frames,
            stack,
            names,
            visitor,
        })
    }

    /// Returns whether it has taken the entry.
    #[inline(always)]
    pub(crate) fn enter(&mut self, time: u64, Call { function, depth }: Call) -> bool {
        let (func, stack) = (
            self.names.in_epoch(self.epoch, function, time),
            &mut *self.stack,
        );
        let is_in_place = match stack.kernel_top() {
            Some(top) => !IS_USER && top.depth < depth && !top.has_interval,
            None if IS_USER => stack.frames.last().is_none_or(|top| !top.has_interval),
            None => {
                depth == 0
                    && stack.base_depth == Some(0)
                    && stack.frames.last().is_none_or(|top| !top.has_interval)
            }
        };
        let (word, bit) = active_bit(func);
        let is_eligible = is_in_place
            && (IS_USER || (func.role == Role::Ordinary && stack.frames.len() >= self.min_frames));
        let Some(active) = stack.active.get_mut(word).filter(|_| is_eligible) else {
            return false;
        };
        let is_outermost = *active & bit == 0;
        *active |= bit;
        stack.advance(time);
        let cost = if IS_USER {
            self.names.cost(func)
        } else {
            self.cost
        };
        stack.tracing = stack.tracing.wrapping_add(cost.outside.into());
        let parent = stack.frames.last();

        let mut frame = OpenCall {
            is_outermost,
            context: parent.map_or(IrqContext::Task, |parent| parent.context),
            earlier_tracing: stack.tracing,
            ..OpenCall::new(func, stack.now, depth, Placement::shown_in(parent))
        };
        let (task, names) = (&stack.task, &*self.names);
        let cx = TaskContext { task, names };
        (self.visitor).enter(cx, &mut frame, parent, Arguments::Registers(&[]));
        stack.frames.push(frame);
        stack.user_frames += usize::from(IS_USER);
        true
    }

    /// Returns whether it has taken the return.
    #[inline(always)]
    pub(crate) fn leave(&mut self, time: u64, call: Call, outcome: Outcome) -> bool {
        let stack = &mut *self.stack;
        let is_user = stack.frames.len() <= stack.user_frames;
        let is_in_place = IS_USER || stack.frames.len() >= self.min_frames;
        let [below @ .., frame] = &mut stack.frames[..] else {
            return false;
        };
        if (frame.func.id, frame.depth, is_user) != (call.function.bits(), call.depth, IS_USER)
            || !is_in_place
            || (frame.is_delayed | frame.is_interrupt | frame.is_backfilled)
            || outcome.overhead.is_some()
            || (!IS_USER && frame.func.role != Role::Ordinary)
        {
            return false;
        }
        stack.now = stack.now.max(time);
        let cost = if IS_USER {
            self.names.cost(frame.func)
        } else {
            self.cost
        };
        stack.tracing = stack.tracing.wrapping_add(cost.inside.into());
        let ending = frame.ending(
            stack.now,
            stack.tracing,
            end_reason(outcome),
            outcome,
            &DelayAccount::default(),
        );
        // It owns no memory here, and the call that would find that out slows `report` down.
        let ending = ManuallyDrop::new(ending);
        if let Some(parent) = below.last_mut() {
            parent.add_child(&ending.times);
        }
        if frame.is_outermost {
            let (word, bit) = active_bit(frame.func);
            stack.active[word] &= !bit;
        }
        let (task, names) = (&stack.task, &*self.names);
        (self.visitor).leave(TaskContext { task, names }, frame, below.last(), &ending);
        stack.frames.pop();
        stack.user_frames -= usize::from(IS_USER);
        true
    }
}
