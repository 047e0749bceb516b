// SPDX-License-Identifier: MIT OR Apache-2.0

//! Interposes the library functions that the trace must know of.
//!
//! Most need the dynamic loader to find the real one. They are called `rftrace_preload_NAME` here,
//! and get their names when the preloaded library is linked. `sigaltstack` and `vfork` are only
//! system calls, so the static library has them too.

use crate::{
    arch::{
        entry::{define_trampoline, define_vfork, define_weak},
        frame::{return_position, ReturnSlot},
        glibc::{JumpBuffer, UserContext},
    },
    edges::{self, Edge},
    hooks::slow_path,
    shared::{
        session::SESSION,
        signal_stack,
        tls::{self, SavedTls, Untraced},
    },
    sys::{
        dl::{self, NextSymbol, DLMOPEN, DLOPEN, DLSYM, DLVSYM},
        signal,
        task::with_errno,
    },
    thread::{lifecycle, Thread},
    tracker::{coroutines, HookEvent},
};
use core::{
    ffi::{c_int, c_void},
    mem,
};
use rftrace_session::Session;

static LONGJMP: NextSymbol = NextSymbol::new(c"longjmp");
static BARE_LONGJMP: NextSymbol = NextSymbol::new(c"_longjmp");
static SIGLONGJMP: NextSymbol = NextSymbol::new(c"siglongjmp");
static LONGJMP_CHK: NextSymbol = NextSymbol::new(c"__longjmp_chk");
static MAKECONTEXT: NextSymbol = NextSymbol::new(c"makecontext");
static SETCONTEXT: NextSymbol = NextSymbol::new(c"setcontext");
static SWAPCONTEXT: NextSymbol = NextSymbol::new(c"swapcontext");
static DLCLOSE: NextSymbol = NextSymbol::new(c"dlclose");

/// Defines functions that call an observer, and then jump to the real one.
macro_rules! observe {
    ($($name:literal: $observer:ident, $next:ident;)*) => {
        $(define_trampoline!($name, $observer, resolve, $next);)*

        /// The preloaded library's initialiser. It calls `dlsym` now, as a signal handler must not.
        #[no_mangle]
        extern "C" fn rftrace_preload_init() {
            $($next.get();)*
            DLCLOSE.get();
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
    "dlopen": before_loader, DLOPEN;
    "dlmopen": before_loader, DLMOPEN;
    "dlsym": before_loader, DLSYM;
    "dlvsym": before_loader, DLVSYM;
}

extern "C" fn resolve(next: &NextSymbol) -> *mut c_void {
    next.get()
}

/// The session, unless this thread may hold the process lock.
fn session_unless_off() -> Option<&'static Session> {
    SESSION.get().filter(|_| !tls::is(Untraced::Off))
}

/// # Safety
///
/// The thread must be about to jump to `target`.
unsafe extern "C" fn before_longjmp(target: &JumpBuffer) {
    // SAFETY: the thread is about to run there.
    unsafe { slow_path::record(HookEvent::Jump, target.stack_pointer()) };
}

extern "C" fn before_makecontext(context: &UserContext) {
    if let Some(session) = session_unless_off() {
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

/// The loader takes the search path, and the meaning of `RTLD_NEXT`, from its return address. After
/// a tail call that is a stub, so the real one is put back.
///
/// # Safety
///
/// `slot` must be the trampoline's.
unsafe extern "C" fn before_loader(_: usize, _: usize, slot: ReturnSlot) {
    dl::resolve_loader_functions();
    // SAFETY: the trampoline is the function that has entered the runtime.
    unsafe { slow_path::return_early(slot) };
}

/// # Safety
///
/// As for `dlclose`.
#[no_mangle]
unsafe extern "C" fn rftrace_preload_dlclose(handle: *mut c_void) -> c_int {
    type Dlclose = unsafe extern "C" fn(*mut c_void) -> c_int;
    // SAFETY: the C library has the function, with this type and this precondition.
    let result = unsafe { mem::transmute::<*mut c_void, Dlclose>(DLCLOSE.get())(handle) };
    if session_unless_off().is_some() {
        edges::forget_unloaded();
    }
    result
}

define_weak!("sigaltstack", sigaltstack);

/// # Safety
///
/// As for `sigaltstack`.
unsafe extern "C" fn sigaltstack(new: usize, old: usize) -> c_int {
    // SAFETY: both functions have the same precondition.
    with_errno(unsafe { signal_stack::set(new, old) })
}

define_vfork!(before_vfork, after_vfork);

/// What is put back after a `vfork`. It travels in two registers.
#[repr(C)]
struct VforkState {
    tls: SavedTls,
    signal_mask: u64,
}

/// # Safety
///
/// Only `vfork` may call it, which the runtime itself never does.
unsafe extern "C" fn before_vfork() -> VforkState {
    // The parent's handlers must wait until it has its state back. Other signals can still kill it.
    let signal_mask = signal::block_all();
    // SAFETY: the program is running, so the thread has no `SignalsBlocked`.
    unsafe { signal::set_mask(signal_mask | signal::handled()) };
    let tls = lifecycle::before_vfork();
    VforkState { tls, signal_mask }
}

/// # Safety
///
/// `result` must be that of the system call, and `state` from just before it.
unsafe extern "C" fn after_vfork(result: c_int, state: VforkState) -> c_int {
    // SAFETY: the parent goes on only once the child has exited or called `execve`. The program is
    // running, so the thread has no `SignalsBlocked`.
    unsafe {
        if result != 0 {
            lifecycle::after_vfork(state.tls);
        }
        signal::set_mask(state.signal_mask);
    }
    with_errno(result)
}
