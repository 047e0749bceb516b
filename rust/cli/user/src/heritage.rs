// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the command was started with, for the program to inherit. Before `main`, Rust ignores
//! SIGPIPE and opens any standard descriptor that is closed.

#![allow(unsafe_code)]

use std::{
    mem,
    os::unix::process::CommandExt,
    process::Command,
    ptr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

static IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);
static IS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[link_section = ".init_array"]
static BEFORE_MAIN: extern "C" fn() = note;

extern "C" fn note() {
    // SAFETY: zeros are a valid `sigaction`, and the calls change nothing else.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGPIPE, ptr::null(), &mut action);
        IGNORES_SIGPIPE.store(action.sa_sigaction == libc::SIG_IGN, Relaxed);
        for (descriptor, is_closed) in (0..).zip(&IS_CLOSED) {
            is_closed.store(libc::fcntl(descriptor, libc::F_GETFD) < 0, Relaxed);
        }
    }
}

pub fn hand_on(command: &mut Command) {
    // SAFETY: both calls are safe after a fork, and nothing in the child uses those descriptors.
    unsafe {
        command.pre_exec(|| {
            if IGNORES_SIGPIPE.load(Relaxed) {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            }
            for (descriptor, is_closed) in (0..).zip(&IS_CLOSED) {
                if is_closed.load(Relaxed) {
                    libc::close(descriptor);
                }
            }
            Ok(())
        });
    }
}
