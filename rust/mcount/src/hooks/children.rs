// SPDX-License-Identifier: MIT OR Apache-2.0

//! Interposes `vfork` and `clone`, whose children can share their parent's thread-local word.

use crate::{
    arch::entry::{define_vfork, define_weak},
    shared::tls::{SavedTls, Sharer, Untraced},
    sys::{
        signal::{self, with_signals_blocked, SavedMask},
        task::with_errno,
    },
    thread::lifecycle,
};
use core::ffi::{c_int, c_void};

define_vfork!(before_vfork, after_vfork);

/// What is put back after a `vfork`. It travels in two registers.
#[repr(C)]
struct VforkState {
    tls: SavedTls,
    signal_mask: SavedMask,
}

/// # Safety
///
/// The thread must be about to make a child and wait for that, and have no `SignalsBlocked`.
unsafe extern "C" fn before_vfork() -> VforkState {
    // The parent's handlers must wait until it has its state back. Other signals can still kill it.
    let signal_mask = signal::block_all();
    // SAFETY: the thread has no `SignalsBlocked`.
    unsafe { signal_mask.with_handled().restore() };
    let tls = lifecycle::before_vfork();
    VforkState { tls, signal_mask }
}

/// # Safety
///
/// `result` must be that of the system call, and `state` from just before it.
unsafe extern "C" fn after_vfork(result: isize, state: VforkState) -> isize {
    // SAFETY: the parent goes on only once the child has exited or called `execve`. The program is
    // running, so the thread has no `SignalsBlocked`.
    unsafe {
        if result != 0 {
            lifecycle::after_vfork(state.tls);
        }
        state.signal_mask.restore();
    }
    with_errno(result)
}

const CLONE_VM: c_int = 0x100;
const CLONE_VFORK: c_int = 0x4000;
const CLONE_SETTLS: c_int = 0x80000;

type Body = unsafe extern "C" fn(*mut c_void) -> c_int;

extern "C" {
    fn __clone(body: Option<Body>, stack: usize, flags: c_int, argument: *mut c_void, ...)
        -> c_int;
}

/// What a child of `clone` starts from. It lies at the top of that one's stack.
#[derive(Clone, Copy)]
struct Child {
    body: Body,
    argument: *mut c_void,
    flags: c_int,
    signal_mask: SavedMask,
    sharer: Option<&'static Sharer>,
}

define_weak!("clone", clone);

/// # Safety
///
/// As for `clone`.
unsafe extern "C" fn clone(
    body: Option<Body>,
    stack: usize,
    flags: c_int,
    argument: *mut c_void,
    parent_tid: usize,
    storage: usize,
    child_tid: usize,
) -> c_int {
    // SAFETY: the other arguments are the caller's.
    let real = |body, stack, argument| unsafe {
        __clone(body, stack, flags, argument, parent_tid, storage, child_tid)
    };
    let is_wrapped =
        stack != 0 && flags & CLONE_SETTLS == 0 && lifecycle::session_unless_off().is_some();
    let Some(body) = body.filter(|_| is_wrapped) else {
        return real(body, stack, argument);
    };
    let start = |signal_mask, sharer| {
        let place = ((stack - size_of::<Child>()) & !15) as *mut Child;
        // SAFETY: the caller has given the child this stack.
        unsafe {
            place.write(Child {
                body,
                argument,
                flags,
                signal_mask,
                sharer,
            })
        };
        real(Some(run_child), place as usize, place.cast())
    };
    // SAFETY: the program is running, so the thread has no `SignalsBlocked` but the inner one. With
    // `CLONE_VFORK` it goes on only once the child has exited or called `execve`.
    unsafe {
        if flags & (CLONE_VM | CLONE_VFORK) == CLONE_VM | CLONE_VFORK {
            let state = before_vfork();
            let result = start(state.signal_mask, None);
            after_vfork(1, state);
            return result;
        }
        let signal_mask = signal::block_all();
        let sharer = (flags & CLONE_VM != 0)
            .then(|| with_signals_blocked(Sharer::reserve))
            .flatten();
        let result = start(signal_mask, sharer);
        sharer.filter(|_| result < 0).inspect(|it| it.free());
        signal_mask.restore();
        result
    }
}

/// # Safety
///
/// `child` must point to a [`Child`], at the top of the stack of a task that has just begun.
unsafe extern "C" fn run_child(child: *mut c_void) -> c_int {
    // `clone` is not told the stack's size.
    const STACK_BYTES: usize = 8 << 20;
    let top = child as usize;
    // SAFETY: the task has no hook to return to, before its body or after.
    unsafe {
        let child = child.cast::<Child>().read();
        child.sharer.inspect(|it| it.adopt());
        if child.flags & CLONE_VM == 0 {
            with_signals_blocked(|blocked| lifecycle::forget_parent(blocked));
        }
        lifecycle::start_on(|| top.saturating_sub(STACK_BYTES)..top);
        child.signal_mask.restore();
        let status = (child.body)(child.argument);
        signal::block_all();
        with_signals_blocked(|blocked| lifecycle::end(Untraced::Off, blocked));
        child.sharer.inspect(|it| it.free());
        status
    }
}
