// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tells the tracker of the calls that an exception, a panic or a cancellation unwinds.

use crate::{
    arch::{cpu, stubs::define_stubs},
    edges::Edge,
    hooks::slow_path,
    sys::unwinder::{UnwindContext, Unwinder, CONTINUE_UNWIND, INSTALL_CONTEXT},
    tracker::HookEvent,
};
use core::ffi::{c_int, c_void};

define_stubs!(personality);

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
) -> c_int {
    const CLEANUP_PHASE: c_int = 2;
    const HANDLER_FRAME: c_int = 4;
    if actions & CLEANUP_PHASE != 0 {
        // SAFETY: the thread is running there.
        unsafe { slow_path::record(HookEvent::Unwind, cpu::stack_pointer()) };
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
