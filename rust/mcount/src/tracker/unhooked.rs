// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls whose slots keep their real return addresses, because the program reads those.
//!
//! Such a call returns unseen. It is known to be over once its slot holds another address, or an
//! event comes from its position or above.

use crate::{
    arch::frame::ReturnSlot,
    edges::{Edge, Quirks},
    shadow_stack::ShadowFrame,
    tracker::open_calls::{End, OpenCalls},
};

/// # Safety
///
/// The frame must be on a stack that the thread is running on, or has been interrupted on.
unsafe fn slot(frame: &ShadowFrame) -> ReturnSlot {
    // SAFETY: that stack is mapped. The callers compare the slot's content before they trust it.
    unsafe { ReturnSlot::new(frame.position()) }
}

/// Puts the real return address back, if the frame's slot holds a stub that leads there.
///
/// # Safety
///
/// As for [`slot`].
pub unsafe fn restore(frame: &ShadowFrame) -> bool {
    // SAFETY: the stub would have led to the same address.
    unsafe {
        let slot = slot(frame);
        if Edge::of_stub(slot.get()).is_some_and(|edge| edge.caller == frame.edge.caller) {
            slot.set(frame.edge.caller);
        }
        slot.get() == frame.edge.caller
    }
}

/// Gives all open calls their real return addresses.
///
/// # Safety
///
/// The shadow stack must be that of the running stack.
#[cold]
pub unsafe fn unhook_all(calls: &mut OpenCalls) {
    let unhook = |frame: &ShadowFrame| {
        // SAFETY: its frames are on that stack.
        frame.is_unhooked() || (frame.is_hooked() && unsafe { restore(frame) })
    };
    calls.stack.mark_unhooked(unhook);
}

/// Closes the unhooked calls that an event at `position` shows to be over. Once no function that
/// walks frames is left, the others get their stubs again.
///
/// # Safety
///
/// The shadow stack must be that of the running stack.
#[cold]
pub unsafe fn settle(calls: &mut OpenCalls, position: usize, ticks: u64) {
    // SAFETY: its frames are on that stack.
    let is_intact = |frame: &ShadowFrame| unsafe { slot(frame) }.get() == frame.edge.caller;
    let walks = |frame: &ShadowFrame| frame.edge.quirks.has(Quirks::WALKS_FRAMES);
    let mut has_walked = false;
    while let Some(frame) = calls.stack.innermost().filter(ShadowFrame::is_unhooked) {
        if frame.position() > position && is_intact(&frame) {
            break;
        }
        has_walked |= walks(&frame);
        calls.close(ticks, End::Unwound);
    }
    if has_walked && !calls.frames().iter().any(walks) {
        let mut hooked_at = 0;
        calls.stack.mark_unhooked(|frame| {
            if frame.is_unhooked() && frame.edge.needs_stub() && is_intact(frame) {
                // SAFETY: the slot holds the address that the stub leads to.
                unsafe { slot(frame).set(frame.edge.stub()) };
                hooked_at = frame.position();
            }
            // Tail calls share a slot.
            frame.is_unhooked() && frame.position() != hooked_at
        });
    }
}
