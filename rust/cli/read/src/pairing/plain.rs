// SPDX-License-Identifier: MIT OR Apache-2.0

//! The short path, for the events that a trace mostly consists of: the entry of a function with no
//! special role, and the return of the innermost call if it has not slept. It is only for a reader
//! that selects every call. It leaves any other event untouched, and the general path gives the same
//! result for all.

use super::{active_bit, fate, Stack};
use crate::{
    calls::{Arguments, Ending, Frame, Scene, Sight, Visitor},
    names::{Era, Names, Role},
};
use rftrace_core::record::{Call, Outcome};

/// One task's calls, in user code or in the kernel.
pub(crate) struct Plain<'a, V, const IS_USER: bool> {
    pub(crate) era: Era,
    pub(crate) stack: &'a mut Stack,
    pub(crate) names: &'a mut Names,
    pub(crate) visitor: &'a mut V,
}

impl<V: Visitor, const IS_USER: bool> Plain<'_, V, IS_USER> {
    /// Returns whether it has taken the entry.
    #[inline(always)]
    pub(crate) fn enter(&mut self, time: u64, Call { function, depth }: Call) -> bool {
        let (named, stack) = (
            self.names.in_era(self.era, function, time),
            &mut *self.stack,
        );
        let is_in_place = match stack.kernel_top() {
            Some(top) => !IS_USER && top.depth < depth,
            None => IS_USER || (depth == 0 && stack.floor == Some(0) && stack.waiting.is_empty()),
        };
        let (word, bit) = active_bit(named);
        let is_plain = is_in_place && (IS_USER || named.role == Role::Plain);
        let Some(active) = stack.active.get_mut(word).filter(|_| is_plain) else {
            return false;
        };
        let is_outermost = *active & bit == 0;
        *active |= bit;
        stack.advance(time);
        let parent = stack.frames.last();
        let level = parent.map_or(0, |parent| parent.level + 1);
        let mut frame = Frame {
            is_outermost,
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
        let [below @ .., frame] = &mut stack.frames[..] else {
            return false;
        };
        if (frame.named.id, frame.depth, is_user) != (call.function.bits(), call.depth, IS_USER)
            || frame.own_sleep | frame.children_sleep != 0
            || (!IS_USER && frame.named.role != Role::Plain)
        {
            return false;
        }
        stack.now = stack.now.max(time);
        let elapsed = stack.now.saturating_sub(frame.start);
        let duration = outcome.duration.unwrap_or(elapsed);
        if let Some(parent) = below.last_mut() {
            parent.children = parent.children.saturating_add(duration);
        }
        if frame.is_outermost {
            let (word, bit) = active_bit(frame.named);
            stack.active[word] &= !bit;
        }
        let ending = Ending {
            fate: fate(outcome),
            time: stack.now,
            duration,
            own: duration.saturating_sub(frame.children),
            own_sleep: 0,
            sleep: 0,
            value: outcome.value,
        };
        let (task, names) = (&stack.task, &*self.names);
        (self.visitor).leave(Scene { task, names }, frame, below.last(), &ending);
        stack.frames.pop();
        stack.user_frames -= usize::from(IS_USER);
        true
    }
}
