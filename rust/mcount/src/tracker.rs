// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Tracker`]: keeps one thread's trace balanced, whichever way the program leaves its calls.
//!
//! Stacks grow downward, so an open call at or below the position of a new one has been left:
//!
//! ```text
//! event                   shadow stack                  records
//! Call f at 0x7f40        main 0x7f80, f 0x7f40         entry f
//! Call g at 0x7f00        main, f, g 0x7f00             entry g
//! (g jumps back into main, unseen)
//! Call h at 0x7f40        main, h 0x7f40                g unwound, f unwound, entry h
//! ```
//!
//! That holds only within one stack, so the tracker first works out which one an event is on.

pub mod coroutines;
mod event;
mod inference;
mod open_calls;
mod stacks;
mod unhooked;

pub use event::HookEvent;
pub use open_calls::{nanoseconds, new_stack, OpenCalls};

use crate::{
    arch::frame::is_on,
    edges::{Edge, Quirks},
    shadow_stack::ShadowFrame,
    shared::session,
    writer::Writer,
};
use core::{mem::offset_of, ops::Range, ptr};
use inference::Arrival;
use open_calls::{End, Start};
use rftrace_format::record::{self, Cause};
use stacks::Stacks;

/// This many tail calls in a row nest. Each further one takes the place of the last.
const MAX_TAIL_CALLS: usize = 16;

#[repr(C)]
pub struct Tracker {
    stacks: Stacks,
    pub calls: OpenCalls,
    /// Whether no event may take the fast path.
    is_always_slow: bool,
}

impl Tracker {
    // For `hooks.S`.
    pub const FAST_PATH_EPOCH: usize = offset_of!(Self, stacks) + Stacks::FAST_PATH_EPOCH;
    pub const FLOOR: usize = offset_of!(Self, stacks) + Stacks::FLOOR;
    pub const WRITER: usize = offset_of!(Self, calls.writer);
    pub const SHADOW_STACK: usize = offset_of!(Self, calls.stack);

    pub fn new(calls: OpenCalls, own_stack: Range<usize>, is_always_slow: bool) -> Self {
        let stacks = Stacks::new(session::epoch(calls.session), own_stack);
        Self {
            stacks,
            calls,
            is_always_slow,
        }
    }

    /// Whether this is a child's copy, which still has its parent's ring.
    pub fn is_forked(&self) -> bool {
        self.stacks.epoch != session::epoch(self.calls.session)
    }

    /// Gives a forked child a ring of its own, which starts with the calls that it inherits.
    #[cold]
    pub fn start_child(&mut self, ticks: u64) -> Option<()> {
        self.calls.writer = Writer::new(self.calls.session)?;
        self.stacks.start_child(&mut self.calls, ticks);
        Some(())
    }

    /// Records an event with its `values`, and says whether that concerned a traced call. An
    /// [`HookEvent::Unwind`] says whether the stub is out of its slot.
    ///
    /// # Safety
    ///
    /// The thread must be running at `position`, be about to, or if it `is_deferred` have been in a
    /// signal handler there.
    #[inline]
    pub unsafe fn apply(
        &mut self,
        event: HookEvent,
        position: usize,
        ticks: u64,
        values: &[u64],
        is_deferred: bool,
    ) -> bool {
        let arrival = Arrival {
            position,
            frame_end: match event {
                HookEvent::FuncEnter { top, .. } => top + size_of::<usize>(),
                _ => position,
            },
            call: event.edge(),
            is_deferred,
        };
        (self.stacks).follow(
            &mut self.calls,
            arrival,
            matches!(event, HookEvent::Jump),
            ticks,
        );
        // SAFETY: the shadow stack is now that of the stack at `position`.
        let result = unsafe {
            if self.calls.stack.has_unhooked_frames() && self.stacks.signal.is_empty() {
                unhooked::settle(&mut self.calls, position, ticks);
            }
            self.apply_on_stack(event, position, ticks, values)
        };
        (self.stacks).allow_fast_path(!self.is_always_slow && !self.calls.stack.needs_slow_path());
        result
    }

    /// # Safety
    ///
    /// The shadow stack must be that of the running stack.
    #[inline]
    unsafe fn apply_on_stack(
        &mut self,
        event: HookEvent,
        position: usize,
        ticks: u64,
        values: &[u64],
    ) -> bool {
        match event {
            HookEvent::Call(edge) => {
                self.unwind_while(position, ticks, |frame| frame.position() <= position);
                if edge.quirks.has(Quirks::WALKS_FRAMES) {
                    // SAFETY: both functions have the same precondition.
                    unsafe { unhooked::unhook_all(&mut self.calls) };
                }
                return self.calls.open(edge, position, ticks, Start::Now(values));
            }
            HookEvent::TailCall(edge) => {
                self.unwind_while(position, ticks, |frame| frame.position() < position);
                let frames = self.calls.frames().iter().rev();
                let in_a_row = frames.take_while(|frame| frame.position() == position);
                if in_a_row.count() > MAX_TAIL_CALLS {
                    self.calls.close(ticks, End::Returned(&[]));
                }
                return self.calls.open(edge, position, ticks, Start::Now(values));
            }
            HookEvent::Backfill(edge) => {
                return self
                    .calls
                    .open(edge, position, ticks, Start::BeforeRecording)
            }
            HookEvent::Return => return self.calls.return_through(position, ticks, values),
            HookEvent::FuncEnter { edge, top } => {
                return self.enter_function(edge, position..top, ticks)
            }
            HookEvent::FuncExit {
                function,
                is_tail_call,
            } => {
                (self.calls).exit_function(function, position, is_tail_call, ticks);
            }
            HookEvent::Replacement { iterations } => {
                self.calls.write_replacement(iterations, ticks)
            }
            HookEvent::Unwind { needs_slot } => {
                let frame = self.calls.unwind_stub(ticks).filter(|_| needs_slot);
                // SAFETY: the frame was on the running stack.
                return frame.is_some_and(|frame| unsafe { unhooked::restore(&frame) });
            }
            HookEvent::Jump => {
                self.unwind_while(position, ticks, |frame| frame.position() < position)
            }
            HookEvent::Rename => {
                self.calls.refresh_name(ticks);
                // The name is in the sync record that this brings.
                self.calls.writer.write_other(
                    ticks,
                    &record::overhead(0, Cause::HiddenCalls),
                    || (),
                );
            }
            HookEvent::Sandbox => self.calls.write_sandbox(ticks),
            HookEvent::Exit => {
                self.calls.unwind_to(0, ticks);
                if self.stacks.leave(&mut self.calls, ticks) {
                    self.calls.unwind_to(0, ticks);
                }
            }
        }
        false
    }

    /// Unwinds the innermost calls for as long as they are on the stack of `position`, and `is_left`.
    #[inline]
    fn unwind_while(
        &mut self,
        position: usize,
        ticks: u64,
        is_left: impl Fn(&ShadowFrame) -> bool,
    ) {
        if !self.calls.frames().last().is_some_and(&is_left) {
            return;
        }
        self.stacks.detect_signal_stack(position);
        let signal_stack = &self.stacks.signal;
        let is_comparable =
            |frame: &ShadowFrame| signal_stack.is_empty() || is_on(signal_stack, frame.position());
        while (self.calls.frames().last()).is_some_and(|it| is_left(it) && is_comparable(it)) {
            self.calls.close(ticks, End::Unwound);
        }
    }

    /// Opens a call under `-finstrument-functions`, whose frame on the real stack is `extent`.
    fn enter_function(&mut self, edge: &'static Edge, extent: Range<usize>, ticks: u64) -> bool {
        let is_within = |frame: &ShadowFrame| frame.position() <= extent.end;
        // Functions that are inlined into one another share a frame and a return address.
        let shares_frame =
            |frame: &ShadowFrame| frame.edge.has_exit_hook() && frame.edge.caller == edge.caller;
        self.unwind_while(extent.start, ticks, |frame| {
            if frame.edge.has_exit_hook() {
                is_within(frame) && !shares_frame(frame)
            } else {
                frame.position() < extent.start
            }
        });
        // But one piece of code cannot be running twice in the same frame.
        let frames = self.calls.frames().iter().enumerate().rev();
        let earlier = frames
            .take_while(|(_, frame)| is_within(frame) && shares_frame(frame))
            .filter(|(_, frame)| ptr::eq(frame.edge, edge));
        if let Some((index, _)) = earlier.last() {
            self.calls.unwind_to(index, ticks);
        }
        self.calls.open(edge, extent.start, ticks, Start::Now(&[]))
    }
}

impl Drop for Tracker {
    /// The table of coroutines must not point here any longer.
    fn drop(&mut self) {
        let last_seen = self.calls.writer.last_time();
        self.stacks.leave(&mut self.calls, last_seen);
    }
}
