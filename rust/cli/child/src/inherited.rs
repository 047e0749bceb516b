// SPDX-License-Identifier: MIT OR Apache-2.0

//! The state that this process inherited, for the child to inherit in turn.
//!
//! Before `main`, Rust ignores SIGPIPE and opens any standard descriptor that is closed. Both are
//! noted earlier still, and are undone between `fork` and `execve`.

#![allow(unsafe_code)]

use std::{
    ffi::{c_char, c_int},
    mem,
    os::unix::process::CommandExt,
    process::Command,
    ptr,
    sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed},
};

static IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);
static IS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];
static ARGUMENTS: AtomicPtr<*mut c_char> = AtomicPtr::new(ptr::null_mut());

#[used]
#[link_section = ".init_array"]
static BEFORE_MAIN: extern "C" fn(c_int, *mut *mut c_char) = save;

extern "C" fn save(_count: c_int, arguments: *mut *mut c_char) {
    ARGUMENTS.store(arguments, Relaxed);
    // SAFETY: zeros are a valid `sigaction`, and both calls only read the process's state.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
        IGNORES_SIGPIPE.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
        for (descriptor, is_closed) in (0..).zip(&IS_CLOSED) {
            is_closed.store(libc::fcntl(descriptor, libc::F_GETFD) < 0, Relaxed);
        }
    }
}

/// Blanks what `ps` shows as the command line.
///
/// # Safety
///
/// Nothing may read the arguments afterwards.
pub unsafe fn erase_command_line() {
    let mut argument = ARGUMENTS.load(Relaxed);
    // SAFETY: glibc has given the constructor the array of strings, which ends in a null pointer.
    unsafe {
        while !argument.is_null() && !argument.read().is_null() {
            argument
                .read()
                .write_bytes(0, libc::strlen(argument.read()));
            argument = argument.add(1);
        }
    }
}

/// Gives `command` that state, and this thread's present signal mask.
pub fn restore_in(command: &mut Command) {
    let mask = block_signals().previous;
    // SAFETY: the hook neither allocates nor locks, and no later one uses the standard descriptors.
    unsafe {
        command.pre_exec(move || {
            if IGNORES_SIGPIPE.load(Relaxed) {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            }
            for (descriptor, is_closed) in (0..).zip(&IS_CLOSED) {
                if is_closed.load(Relaxed) {
                    libc::close(descriptor);
                }
            }
            drop(SignalsBlocked { previous: mask });
            Ok(())
        });
    }
}

/// Restores the thread's signal mask when it is dropped.
pub struct SignalsBlocked {
    previous: libc::sigset_t,
}

pub fn block_signals() -> SignalsBlocked {
    // SAFETY: zeros are a valid set, and the calls touch only these two.
    unsafe {
        let [mut all, mut previous] = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        SignalsBlocked { previous }
    }
}

impl Drop for SignalsBlocked {
    fn drop(&mut self) {
        // SAFETY: the set is valid, and the other pointer may be null.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.previous, ptr::null_mut()) };
    }
}
