// SPDX-License-Identifier: MIT OR Apache-2.0

//! The thread's stack for signal handlers.
//!
//! The kernel denies having one with `SS_AUTODISARM` while a handler runs on it. So the runtime
//! stands in for `sigaltstack`, and remembers such a stack.

use crate::{frames::is_on, interpose, sys, thread};
use core::{ffi::c_int, ops::Range};

/// Empty if the thread has none.
pub fn stack() -> Range<usize> {
    match sys::alternate_stack() {
        (stack, _) if stack.is_empty() => thread::disarming_stack(),
        (stack, _) => stack,
    }
}

/// # Safety
///
/// As for `sigaltstack`.
pub unsafe extern "C" fn sigaltstack(new: usize, old: usize) -> c_int {
    let mask = sys::block_signals(!0);
    let was_disarmed = sys::alternate_stack().0.is_empty();
    // SAFETY: as the caller promises.
    let result = unsafe { sys::sigaltstack(new, old) };
    // The kernel undoes a handler's change when that returns.
    let is_in_handler = was_disarmed && is_on(&thread::disarming_stack(), &raw const mask as usize);
    if new != 0 && result == 0 && !is_in_handler {
        let (stack, disarms) = sys::alternate_stack();
        thread::set_disarming_stack(if disarms { stack } else { 0..0 });
    }
    sys::block_signals(mask);
    interpose::with_errno(result)
}
