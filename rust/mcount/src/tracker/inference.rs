// SPDX-License-Identifier: MIT OR Apache-2.0

//! Works out which stack a position is on, when the program has switched stacks unseen.
//!
//! A thread's own stack has known bounds, and so has one of `makecontext`. Any other is known only by
//! the positions seen on it. A position outside all of them continues the nearest stack if it is
//! close to that, or if that one's innermost function has made the call. Otherwise a new stack begins.
//!
//! ```text
//! 0x9000  fiber A: body, step        0x8f80  step calls leaf      on A: close
//!                                    0x6f00  step calls big       on A: step has made the call
//! 0x5000  (unknown)                  0x4fc0  the library calls body    a new stack
//! ```
//!
//! Within the thread's own bounds, a stack is a local array. A call is on one if it is above some open
//! calls, among the innermost one's locals, or has a return address that no call has stored.

use crate::{
    arch::frame::{is_on, SIGNAL_SEGMENTS},
    edges::{is_signal_return, Edge, Quirks},
    shadow_stack::{ShadowFrame, ShadowStack},
    sys::peek,
    tracker::coroutines::{Coroutine, Coroutines},
};
use core::ops::Range;

/// Positions that are closer than this are taken to be on one stack.
pub const MARGIN: usize = 4096;
/// How far below its stack's known part a return or an unwinder may be.
const MAX_REACH: usize = 1 << 20;

pub enum Owner {
    Thread,
    /// By its index. An inferred stack is to be widened to the position.
    Coroutine(usize),
    /// A stack that has not been seen before.
    Unknown,
}

/// A position on some stack, and the call that begins there, if one does.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub position: usize,
    /// The highest position that is known to be on the same stack.
    pub frame_end: usize,
    pub call: Option<&'static Edge>,
    /// Whether it comes from the backlog, and so from a signal handler.
    pub is_deferred: bool,
}

/// A thread's own stack.
pub struct OwnStack<'a> {
    pub bounds: &'a Range<usize>,
    pub frames: &'a [ShadowFrame],
    /// The position that the thread has just jumped from, or 0.
    pub jumped_from: usize,
}

impl Arrival {
    pub fn owner(self, own: &OwnStack<'_>, table: &Coroutines) -> Owner {
        let (position, index) = (self.position, table.at_or_above(self.position));
        let is_in_own = is_on(own.bounds, position);
        let above = table
            .all
            .get(index)
            .filter(|it| !own.has_reused(&(it.stack.start.min(position - 1)..it.stack.end)));
        let near = above.filter(|it| is_on(&it.stack, position) || self.continues(it));
        // Nothing tells of the end of a local array, whose memory the thread then uses again.
        let is_live = |it: &Coroutine| !it.is_inferred_within(own.bounds) || has_intact_calls(it);
        if near.is_some_and(is_live) {
            return Owner::Coroutine(index);
        }
        if is_in_own {
            return match near {
                _ if !self.is_in_local_array(own.frames) => Owner::Thread,
                Some(_) => Owner::Coroutine(index),
                None => Owner::Unknown,
            };
        }
        let is_just_below = |it: &Coroutine| it.is_inferred && position - it.stack.end < MARGIN;
        let below = index
            .checked_sub(1)
            .filter(|&it| table.all.get(it).is_some_and(is_just_below));
        let is_in_reach = |it: &Coroutine| it.is_inferred && it.stack.start - position < MAX_REACH;
        match below {
            Some(below) => Owner::Coroutine(below),
            None if own.frames.last().is_some_and(|top| self.is_inside(top)) => Owner::Thread,
            None if self.call.is_some() => Owner::Unknown,
            None if above.is_some_and(is_in_reach) => Owner::Coroutine(index),
            None => Owner::Thread,
        }
    }

    /// Whether the position, which lies below `coroutine`, is a further part of that one's stack.
    fn continues(self, coroutine: &Coroutine) -> bool {
        let top = coroutine
            .shadow_stack
            .as_ref()
            .and_then(ShadowStack::innermost);
        coroutine.is_inferred
            && (coroutine.stack.start - self.position < MARGIN
                || top.is_some_and(|top| self.is_inside(&top)))
    }

    /// Whether the thread is inside the call `outer`.
    fn is_inside(self, outer: &ShadowFrame) -> bool {
        const MAX_SIGNAL_FRAME: usize = 16 << 10;
        let Some(distance) = outer.position().checked_sub(self.position) else {
            return false;
        };
        distance < MARGIN
            || self.call.is_some_and(|edge| {
                edge.is_called_by(outer.edge)
                    || (distance < MAX_SIGNAL_FRAME && is_signal_return(edge.caller))
            })
    }

    pub fn starts_stack(self) -> bool {
        (self.call).is_some_and(|edge| edge.quirks.has(Quirks::STARTS_STACK))
    }

    /// Whether a call within the bounds of the thread's stack is on another, which is a local array.
    pub fn is_in_local_array(self, frames: &[ShadowFrame]) -> bool {
        self.call.is_some_and(|edge| {
            self.starts_stack()
                || frames.last().is_some_and(|top| self.is_among_locals(top))
                || self.is_above_open_calls(edge, frames)
        })
    }

    /// Whether a call that seems to be in a local array comes from a signal handler. That can run where
    /// a frame is yet to be allocated, or has just been released.
    pub fn is_in_handler(self) -> bool {
        // SAFETY: any bytes make a word, and the thread's stack stays mapped.
        let words = || unsafe { peek::at_each_word::<u64>(self.position..self.position + MARGIN) };
        !self.starts_stack()
            && (self.is_deferred || words().any(|(_, word)| word == SIGNAL_SEGMENTS))
    }

    fn is_among_locals(self, call: &ShadowFrame) -> bool {
        let distance = call.position().saturating_sub(self.position);
        call.is_hooked() && (1..call.edge.quirks.large_frame_bytes()).contains(&distance)
    }

    /// Whether a call is above some of the thread's open ones, and so within an outer frame. After a
    /// jump out of those calls, the next would be about where the outermost of them was.
    fn is_above_open_calls(self, edge: &Edge, frames: &[ShadowFrame]) -> bool {
        let left = frames
            .iter()
            .rev()
            .take_while(|frame| frame.position() <= self.position);
        let outer = frames.iter().rev().nth(left.clone().count());
        left.last()
            .is_some_and(|frame| self.position - frame.position() > MARGIN)
            && !outer.is_some_and(|outer| edge.is_called_by(outer.edge))
    }
}

impl OwnStack<'_> {
    /// Whether the thread's own calls have grown into a coroutine's `stack`. That was a local array
    /// then, of a function that has returned since.
    fn has_reused(&self, stack: &Range<usize>) -> bool {
        let next = self.frames.get(
            self.frames
                .partition_point(|frame| frame.position() >= stack.end),
        );
        !self.frames.is_empty() && is_on(stack, next.map_or(self.jumped_from, |it| it.position()))
    }
}

/// Whether a coroutine within the thread's stack has open calls, and nothing has overwritten the
/// outermost one's return address.
fn has_intact_calls(coroutine: &Coroutine) -> bool {
    let frames = coroutine.shadow_stack.as_ref().map(ShadowStack::frames);
    frames.and_then(<[_]>::first).is_some_and(|frame| {
        // SAFETY: any bytes make an address, and the thread's stack stays mapped.
        let mut words = unsafe { peek::at_each_word(frame.position()..coroutine.stack.end + 1) };
        words.any(|(_, word)| Edge::of_stub(word).map_or(word, |it| it.caller) == frame.edge.caller)
    })
}
