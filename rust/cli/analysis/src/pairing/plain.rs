// SPDX-License-Identifier: MIT OR Apache-2.0

//! The fast path, for the events that a trace mostly consists of: the entry of a function with no
//! special role, and the return of the innermost call if it has only run. It is only for a reader
//! that selects every call. It leaves any other event untouched, and the slow path gives the same
//! result for all.

use super::{account::Delayed, active_bit, fate, Stack};
use crate::{
    calls::{Arguments, Context, Frame, Scene, Sight, Visitor},
    names::{Era, Names, Role},
};
use rftrace_file::Cost;
use rftrace_format::record::{Call, Outcome};

/// One task's calls, in user code or in the kernel.
pub(crate) struct Plain<'a, V, const IS_USER: bool> {
    era: Era,
    cost: Cost,
    /// With fewer calls open than this, the next event is the first or the last in an interrupt.
    least_frames: usize,
    stack: &'a mut Stack,
    names: &'a mut Names,
    visitor: &'a mut V,
}

impl<'a, V: Visitor, const IS_USER: bool> Plain<'a, V, IS_USER> {
    /// Gives `None` if the task's next event must take the slow path.
    #[inline(always)]
    pub(crate) fn new(
        (era, cost): (Era, Cost),
        stack: &'a mut Stack,
        names: &'a mut Names,
        visitor: &'a mut V,
    ) -> Option<Self> {
        let least_frames = stack.windows.last().map_or(0, |window| window.frames + 1);
        let is_plain = stack.is_settled() && (!IS_USER || stack.is_out_of_kernel());
        is_plain.then_some(Self {
            era,
            cost,
            least_frames,
            stack,
            names,
            visitor,
        })
    }

    /// Returns whether it has taken the entry.
    #[inline(always)]
    pub(crate) fn enter(&mut self, time: u64, Call { function, depth }: Call) -> bool {
        let (named, stack) = (
            self.names.in_era(self.era, function, time),
            &mut *self.stack,
        );
        let is_in_place = match stack.kernel_top() {
            Some(top) => !IS_USER && top.depth < depth && !top.has_interval,
            None if IS_USER => stack.frames.last().is_none_or(|top| !top.has_interval),
            None => {
                depth == 0
                    && stack.floor == Some(0)
                    && stack.frames.last().is_none_or(|top| !top.has_interval)
            }
        };
        let (word, bit) = active_bit(named);
        let is_plain = is_in_place
            && (IS_USER || (named.role == Role::Plain && stack.frames.len() >= self.least_frames));
        let Some(active) = stack.active.get_mut(word).filter(|_| is_plain) else {
            return false;
        };
        let is_outermost = *active & bit == 0;
        *active |= bit;
        stack.advance(time);
        if !IS_USER {
            stack.tracing = stack.tracing.wrapping_add(self.cost.outside.into());
        }
        let parent = stack.frames.last();
        let level = parent.map_or(0, |parent| parent.level + 1);
        let mut frame = Frame {
            is_outermost,
            context: parent.map_or(Context::Task, |parent| parent.context),
            earlier_tracing: stack.tracing,
            ..Frame::new(named, stack.now, depth, (Sight::Shown, level))
        };
        let (task, names) = (&stack.task, &*self.names);
        let scene = Scene { task, names };
        (self.visitor).enter(scene, &mut frame, parent, Arguments::Registers(&[]));
        stack.frames.push(frame);
        stack.user_frames += usize::from(IS_USER);
        true
    }

    /// Returns whether it has taken the return.
    #[inline(always)]
    pub(crate) fn leave(&mut self, time: u64, call: Call, outcome: Outcome) -> bool {
        let stack = &mut *self.stack;
        let is_user = stack.frames.len() <= stack.user_frames;
        let is_in_place = IS_USER || stack.frames.len() >= self.least_frames;
        let [below @ .., frame] = &mut stack.frames[..] else {
            return false;
        };
        if (frame.named.id, frame.depth, is_user) != (call.function.bits(), call.depth, IS_USER)
            || !is_in_place
            || (frame.is_delayed | frame.is_interrupt | frame.is_inherited)
            || outcome.overhead.is_some()
            || (!IS_USER && frame.named.role != Role::Plain)
        {
            return false;
        }
        stack.now = stack.now.max(time);
        if !IS_USER {
            stack.tracing = stack.tracing.wrapping_add(self.cost.inside.into());
        }
        let end = (stack.now, stack.tracing);
        let ending = frame.ending(end, fate(outcome), outcome, &Delayed::default());
        if let Some(parent) = below.last_mut() {
            parent.add_child(&ending.times);
        }
        if frame.is_outermost {
            let (word, bit) = active_bit(frame.named);
            stack.active[word] &= !bit;
        }
        let (task, names) = (&stack.task, &*self.names);
        (self.visitor).leave(Scene { task, names }, frame, below.last(), &ending);
        stack.frames.pop();
        stack.user_frames -= usize::from(IS_USER);
        true
    }
}
