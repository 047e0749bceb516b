// SPDX-License-Identifier: MIT OR Apache-2.0

//! The interface for C, whose interpreters are called like any function.
//!
//! Their return address is found by the unwinder. The word above the frame pointer is only a copy
//! of it once gcc has aligned the frame, and `__builtin_dwarf_cfa` leads to that copy too.

use crate::pads;
use core::ffi::{c_int, c_void};

extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut Search) -> c_int,
        search: *mut Search,
    ) -> c_int;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

#[repr(C)]
struct Search {
    /// The interpreter's frame pointer.
    frame: usize,
    /// Where its return address is, or 0 until that has been found.
    slot: usize,
}

/// # Safety
///
/// Only `_Unwind_Backtrace` may call it, with a valid `search`.
unsafe extern "C" fn visit(context: *mut c_void, search: *mut Search) -> c_int {
    const WORD: usize = size_of::<usize>();
    const GO_ON: c_int = 0;
    const STOP: c_int = 4;
    // SAFETY: the unwinder passes its context, and the search that it was given.
    let (stack_pointer, search) = unsafe { (_Unwind_GetCFA(context), &mut *search) };
    // The unwind entries of a pad and of the tracer's stubs each add a few bytes to the CFA.
    let stack_pointer = stack_pointer & !(WORD - 1);
    if stack_pointer <= search.frame.wrapping_add(WORD) {
        return GO_ON;
    }
    search.slot = stack_pointer.wrapping_sub(WORD);
    STOP
}

/// Like [`pads::arm`], but finds the slot itself. It also declines if the interpreter has no unwind
/// entry.
///
/// # Safety
///
/// `frame` must be the frame pointer of a call that this thread is in. The rest is as for
/// [`pads::arm`].
#[no_mangle]
unsafe extern "C" fn rftrace_osr_arm(
    frame: usize,
    code: *const (),
    state: *mut (),
    count: u64,
) -> bool {
    let mut search = Search { frame, slot: 0 };
    // SAFETY: the search outlives the walk. The first frame that lies above `frame` is the
    // caller's, and its stack pointer is just above the return address.
    unsafe {
        _Unwind_Backtrace(visit, &raw mut search);
        search.slot != 0 && pads::arm(search.slot as *mut usize, code, state, count)
    }
}
