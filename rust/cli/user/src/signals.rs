// SPDX-License-Identifier: MIT OR Apache-2.0

//! The recorder outlives the program: a signal that would end it goes to the program instead.

#![allow(unsafe_code)]

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use std::{
    ffi::{c_int, c_void},
    io, mem, ptr,
    sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed},
};

const PASSED_ON: [c_int; 6] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2];

static PROGRAM: AtomicI32 = AtomicI32::new(0);
static STARTER: AtomicI32 = AtomicI32::new(0);
static IS_TOLD_TO_START: AtomicBool = AtomicBool::new(false);

/// A signal that starts the recording. The program never sees it.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
#[repr(i32)]
pub enum Starter {
    #[value(name = "USR1", alias = "SIGUSR1")]
    USR1 = SIGUSR1,
    #[value(name = "USR2", alias = "SIGUSR2")]
    USR2 = SIGUSR2,
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    if signal == STARTER.load(Relaxed) {
        return IS_TOLD_TO_START.store(true, Relaxed);
    }
    let program = PROGRAM.load(Relaxed);
    // SAFETY: the kernel passes valid information, and `kill` is safe in a handler.
    unsafe {
        // A terminal signals the program too, as does the program when it signals its group.
        let has_arrived = (*info).si_code == libc::SI_KERNEL || (*info).si_pid() == program;
        if PASSED_ON.contains(&signal) && program > 0 && !has_arrived {
            let errno = *libc::__errno_location();
            libc::kill(program, signal);
            *libc::__errno_location() = errno;
        }
    }
}

/// Passes signals on while it lives. The program's end interrupts a wait.
pub struct Relay;

impl Relay {
    /// To be made after the program has started, so that it inherits the user's dispositions.
    pub fn to(program: u32, starter: Option<Starter>) -> Self {
        STARTER.store(starter.map_or(0, |signal| signal as c_int), Relaxed);
        PROGRAM.store(program as i32, Relaxed);
        for signal in PASSED_ON.into_iter().chain([SIGCHLD, SIGXFSZ]) {
            // SAFETY: zeros are a valid `sigaction`, and the handler is safe at any time.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                action.sa_sigaction = handle as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
        Self
    }

    pub fn is_told_to_start(&self) -> bool {
        IS_TOLD_TO_START.load(Relaxed)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        PROGRAM.store(0, Relaxed);
    }
}

pub fn is_gone(pid: u32, tid: u32) -> bool {
    // SAFETY: signal 0 is not sent.
    let result = unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, 0) };
    result != 0 && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}
