// SPDX-License-Identifier: MIT OR Apache-2.0

//! The functions with which a program looks at its own stack, with the stubs left out.

use crate::{
    arch::entry::define_weak,
    edges::Edge,
    sys::{
        memory::Region,
        unwinder::{UnwindContext, Unwinder, Visitor, FATAL_PHASE1_ERROR, NO_REASON},
    },
};
use core::{
    ffi::{c_int, c_void},
    mem, slice,
};

extern "C" {
    fn __backtrace(addresses: *mut usize, size: c_int) -> c_int;
}

/// # Safety
///
/// As for `_Unwind_Backtrace`.
#[export_name = "rftrace_preload__Unwind_Backtrace"]
unsafe extern "C" fn unwind_backtrace(visitor: Visitor, argument: *mut c_void) -> c_int {
    let mut has_passed_own_frame = false;
    let visit = |frame: UnwindContext<'_>| {
        let is_stub = Edge::of_stub(frame.instruction()).is_some();
        if !mem::replace(&mut has_passed_own_frame, true) || is_stub {
            return NO_REASON;
        }
        // SAFETY: the caller's function gets the unwinder's context and its own argument.
        unsafe { visitor(frame.as_raw(), argument) }
    };
    let Some(unwinder) = Unwinder::next() else {
        return FATAL_PHASE1_ERROR;
    };
    unwinder.walk(visit)
}

/// # Safety
///
/// As for `backtrace`.
unsafe extern "C" fn backtrace(addresses: *mut usize, size: c_int) -> c_int {
    let Ok(size @ 1..) = usize::try_from(size) else {
        return 0;
    };
    // Each frame may have a stub, and this function has a frame.
    let room = (2 * size + 2).min(c_int::MAX as usize);
    let Some(region) = Region::private(room * size_of::<usize>()) else {
        return 0;
    };
    let all = region.start().cast::<usize>();
    // SAFETY: the region has that room, and the call says how much of it is filled.
    let all = unsafe { slice::from_raw_parts(all, __backtrace(all, room as c_int) as usize) };
    let real = all
        .iter()
        .skip(1)
        .filter(|&&it| Edge::of_stub(it).is_none());
    let mut count = 0;
    for &address in real.take(size) {
        // SAFETY: the caller has room for `size`.
        unsafe { addresses.add(count).write(address) };
        count += 1;
    }
    count as c_int
}

define_weak!("backtrace", backtrace);
