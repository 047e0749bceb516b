// SPDX-License-Identifier: MIT OR Apache-2.0

//! Interposes the library functions that the trace must know of.
//!
//! They need the dynamic loader to find the real ones. They are called `rftrace_preload_NAME` here,
//! and get their names when the preloaded library is linked.

use crate::{
    arch::{
        entry::define_trampoline,
        frame::return_position,
        glibc::{JumpBuffer, UserContext},
    },
    edges::Edge,
    hooks::{
        loader::{before_dlmopen, before_dlopen, before_dlsym, DLCLOSE},
        slow_path, system_calls,
    },
    sys::dl::{NextSymbol, DLMOPEN, DLOPEN, DLSYM, DLVSYM},
    thread::{lifecycle, Thread},
    tracker::{coroutines, HookEvent},
};
use core::ffi::c_void;

static LONGJMP: NextSymbol = NextSymbol::new(c"longjmp");
static BARE_LONGJMP: NextSymbol = NextSymbol::new(c"_longjmp");
static SIGLONGJMP: NextSymbol = NextSymbol::new(c"siglongjmp");
static LONGJMP_CHK: NextSymbol = NextSymbol::new(c"__longjmp_chk");
static MAKECONTEXT: NextSymbol = NextSymbol::new(c"makecontext");
static SETCONTEXT: NextSymbol = NextSymbol::new(c"setcontext");
static SWAPCONTEXT: NextSymbol = NextSymbol::new(c"swapcontext");

/// Defines functions that call an observer, and then jump to the real one.
macro_rules! observe {
    ($($name:literal: $observer:ident, $next:ident;)*) => {
        $(define_trampoline!($name, $observer, resolve, $next);)*

        /// The preloaded library's initialiser. It calls `dlsym` now, as a signal handler must not.
        #[no_mangle]
        extern "C" fn rftrace_preload_init() {
            $($next.get();)*
            DLCLOSE.get();
            system_calls::find_c_library();
        }
    };
}

observe! {
    "longjmp": before_longjmp, LONGJMP;
    "_longjmp": before_longjmp, BARE_LONGJMP;
    "siglongjmp": before_longjmp, SIGLONGJMP;
    "__longjmp_chk": before_longjmp, LONGJMP_CHK;
    "makecontext": before_makecontext, MAKECONTEXT;
    "setcontext": before_setcontext, SETCONTEXT;
    "swapcontext": before_swapcontext, SWAPCONTEXT;
    "dlopen": before_dlopen, DLOPEN;
    "dlmopen": before_dlmopen, DLMOPEN;
    "dlsym": before_dlsym, DLSYM;
    "dlvsym": before_dlsym, DLVSYM;
}

extern "C" fn resolve(next: &NextSymbol) -> *mut c_void {
    next.get()
}

/// # Safety
///
/// The thread must be about to jump to `target`.
unsafe extern "C" fn before_longjmp(target: &JumpBuffer) {
    // SAFETY: the thread is about to run there.
    unsafe { slow_path::record(HookEvent::Jump, target.stack_pointer()) };
}

extern "C" fn before_makecontext(context: &UserContext) {
    if let Some(session) = lifecycle::session_unless_off() {
        coroutines::add(session, context.stack());
    }
}

/// # Safety
///
/// The thread must be about to go on in `target`.
unsafe extern "C" fn before_setcontext(target: &UserContext) {
    if coroutines::exist() && Thread::current().is_none() {
        lifecycle::start();
    }
    let position = match Edge::of_stub(target.instruction) {
        // A function that saved the context by a tail call has yet to return.
        Some(_) => return_position(target.stack_pointer),
        None => target.stack_pointer,
    };
    // SAFETY: the thread is about to run there.
    unsafe { slow_path::record(HookEvent::Jump, position) };
}

/// # Safety
///
/// The thread must be about to go on in `target`.
unsafe extern "C" fn before_swapcontext(_saved: usize, target: &UserContext) {
    if let Some(thread) = Thread::current() {
        thread.pin_owner();
    }
    // SAFETY: both functions have the same precondition.
    unsafe { before_setcontext(target) };
}
