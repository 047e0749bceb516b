// SPDX-License-Identifier: MIT OR Apache-2.0

//! The functions with which a program looks at its own stack, with the stubs left out.

use crate::{
    arch::entry::{define_weak, define_with_caller},
    edges::Edge,
    sys::{
        dl::LaterSymbol,
        memory::Region,
        unwinder::{UnwindContext, Unwinder, Visitor, FATAL_PHASE1_ERROR, NO_REASON},
    },
};
use core::{
    ffi::{c_int, c_void},
    mem,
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

type Backtrace = unsafe extern "C" fn(addresses: *mut usize, size: c_int) -> c_int;

/// Calls `real`, and leaves out the stubs and the frame of the function that this is inlined in.
///
/// # Safety
///
/// As for `backtrace`.
#[inline(always)]
unsafe fn without_stubs(real: Backtrace, addresses: *mut usize, size: c_int) -> c_int {
    let Ok(size @ 1..) = usize::try_from(size) else {
        return 0;
    };
    // Each frame may have a stub. Without memory for those, the result may be shorter.
    let room = (2 * size + 2).min(c_int::MAX as usize);
    let region = Region::private(room * size_of::<usize>());
    let (all, room) = region
        .as_ref()
        .map_or((addresses, size), |it| (it.start().cast(), room));
    let mut count = 0;
    // SAFETY: `all` has that room, and the call says how much of it is filled. The caller has room
    // for `size`.
    unsafe {
        let found = (1..real(all, room as c_int) as usize).map(|index| all.add(index).read());
        for address in found.filter(|&it| Edge::of_stub(it).is_none()).take(size) {
            addresses.add(count).write(address);
            count += 1;
        }
    }
    count as c_int
}

/// # Safety
///
/// As for `backtrace`.
unsafe extern "C" fn backtrace(addresses: *mut usize, size: c_int) -> c_int {
    // SAFETY: both functions have the same precondition.
    unsafe { without_stubs(__backtrace, addresses, size) }
}

define_weak!("backtrace", backtrace);

/// # Safety
///
/// As for `backtrace`.
#[no_mangle]
unsafe extern "C" fn rftrace_preload_unw_backtrace(addresses: *mut usize, size: c_int) -> c_int {
    static REAL: LaterSymbol = LaterSymbol::new(c"unw_backtrace");
    // SAFETY: the program is linked with libunwind, whose function has this type.
    unsafe {
        REAL.get()
            .map_or(0, |real| without_stubs(real, addresses, size))
    }
}

/// Defines a library's `unw_step`, given its `unw_get_reg` and its number for the instruction pointer.
macro_rules! define_step {
    ($function:ident, $name:literal, $step:literal, $get:literal, $register:literal) => {
        define_with_caller!($name, $function, 2);

        /// # Safety
        ///
        /// As for `unw_step`.
        unsafe extern "C" fn $function(cursor: *mut c_void, caller: usize) -> c_int {
            static FUNCTIONS: [LaterSymbol; 2] = [LaterSymbol::new($step), LaterSymbol::new($get)];
            // SAFETY: both functions have the same precondition.
            unsafe { step(&FUNCTIONS, $register, cursor, caller) }.unwrap_or(-1)
        }
    };
}

define_step!(
    local_step,
    "rftrace_preload__ULx86_64_step",
    c"_ULx86_64_step",
    c"_ULx86_64_get_reg",
    16
);
define_step!(
    generic_step,
    "rftrace_preload__Ux86_64_step",
    c"_Ux86_64_step",
    c"_Ux86_64_get_reg",
    16
);
define_step!(
    llvm_step,
    "rftrace_preload_unw_step",
    c"unw_step",
    c"unw_get_reg",
    -1
);

/// Steps over stubs, except for the library itself: an exception must reach their personality routine.
///
/// # Safety
///
/// As for `unw_step`.
unsafe fn step(
    [real, get]: &[LaterSymbol; 2],
    register: c_int,
    cursor: *mut c_void,
    caller: usize,
) -> Option<c_int> {
    type Step = unsafe extern "C" fn(*mut c_void) -> c_int;
    type Get = unsafe extern "C" fn(*mut c_void, c_int, *mut usize) -> c_int;
    // SAFETY: the program is linked with the library, whose functions have these types.
    unsafe {
        let (step, get, mut instruction) = (real.get::<Step>()?, get.get::<Get>()?, 0);
        let result = step(cursor);
        let is_stub = result > 0
            && get(cursor, register, &mut instruction) == 0
            && Edge::of_stub(instruction).is_some();
        Some(if is_stub && !real.shares_mapping_with(caller) {
            step(cursor)
        } else {
            result
        })
    }
}
