// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells the tracker of the calls that an exception, a panic or a cancellation unwinds.

use crate::{
    arch::{
        cpu,
        entry::define_with_caller,
        frame::{return_position, ReturnSlot},
        stubs::define_stubs,
    },
    edges::Edge,
    hooks::slow_path,
    sys::unwinder::{self, UnwindContext, Unwinder, CONTINUE_UNWIND, INSTALL_CONTEXT},
    tracker::HookEvent,
};
use core::ffi::{c_int, c_void};

define_stubs!();
define_with_caller!("rftrace_personality", personality, 6);

/// Closes the stub's calls. For any unwinder but libgcc's it also puts the real return address in the
/// slot, as the unwind entry explains. libgcc has yet to read the stub's address from there.
///
/// # Safety
///
/// `context` must be the frame of a stub that the unwinder at `caller` is leaving.
unsafe fn unwind(context: *mut c_void, caller: usize) {
    // SAFETY: the thread is running here. The slot lies just below the stack pointer of the frame.
    unsafe {
        let needs_slot = unwinder::instruction_in_libgcc(context)
            .and_then(Edge::of_stub)
            .is_none();
        let is_restored = slow_path::record(HookEvent::Unwind { needs_slot }, cpu::stack_pointer());
        let stack_pointer =
            (needs_slot && !is_restored).then(|| unwinder::stack_pointer_of(context, caller));
        if let Some(stack_pointer) = stack_pointer.flatten() {
            let slot = ReturnSlot::new(return_position(stack_pointer));
            Edge::of_stub(slot.get()).inspect(|edge| slot.set(edge.caller));
        }
    }
}

/// The stubs' personality routine.
///
/// # Safety
///
/// Only an unwinder may call it, as it passes a stub.
unsafe extern "C" fn personality(
    _version: c_int,
    actions: c_int,
    _class: u64,
    exception: usize,
    context: *mut c_void,
    caller: usize,
) -> c_int {
    const CLEANUP_PHASE: c_int = 2;
    const HANDLER_FRAME: c_int = 4;
    if actions & CLEANUP_PHASE != 0 {
        // SAFETY: both functions have the same precondition.
        unsafe { unwind(context, caller) };
    }
    // The search phase knows the catching frame by its stack pointer. A stub that a late start has
    // put in since then is taken for that frame, and the unwinder aborts unless it lands here.
    if actions & HANDLER_FRAME != 0 {
        if let Some(unwinder) = Unwinder::find() {
            // SAFETY: the context is the unwinder's argument, and is used only during this call.
            let frame = unsafe { UnwindContext::new(&unwinder, context) };
            if let Some(edge) = Edge::of_stub(frame.instruction()) {
                // SAFETY: only the cleanup phase has that flag, and the stub leads to `caller`.
                unsafe { frame.resume_from(edge.caller, exception) };
                return INSTALL_CONTEXT;
            }
        }
    }
    CONTINUE_UNWIND
}
