// SPDX-License-Identifier: MIT OR Apache-2.0

//! The recorder outlives the program: a signal that would end it goes to the program instead.

#![allow(unsafe_code)]

use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGUSR1, SIGUSR2, SIGXFSZ};
use rustix::fs::{open, Mode, OFlags};
use std::{
    ffi::{c_int, c_void, CStr},
    io::{self, Write},
    iter, mem,
    os::unix::process::CommandExt,
    process::{self, Child, Command},
    ptr, str,
    sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed},
};

/// With the real-time signals, all that would end the recorder and are not faults.
const PASSED_ON: [c_int; 14] = [
    SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGABRT,
    SIGUSR1,
    SIGUSR2,
    SIGALRM,
    libc::SIGTERM,
    libc::SIGSTKFLT,
    libc::SIGXCPU,
    libc::SIGVTALRM,
    libc::SIGPROF,
    libc::SIGIO,
    libc::SIGPWR,
];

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
    if program == 0 || [SIGCHLD, SIGXFSZ].contains(&signal) {
        return;
    }
    // SAFETY: the kernel passes valid information, and each call is safe in a handler.
    unsafe {
        let errno = *libc::__errno_location();
        let (own, sender) = (process::id() as i32, (*info).si_pid());
        if (*info).si_code <= libc::SI_USER {
            // What the program and its descendants send here, they have sent to the whole group.
            if sender != own && !descends_from(sender, program) {
                libc::kill(program, signal);
            }
        } else if signal == SIGHUP && libc::getsid(0) == own {
            // A terminal signals the whole group too, but tells only the leader of a hang-up.
            libc::kill(program, SIGHUP);
            libc::kill(program, SIGCONT);
        } else if signal == SIGALRM {
            // The timer was set before `exec`, for the command.
            libc::kill(program, signal);
        }
        *libc::__errno_location() = errno;
    }
}

fn descends_from(pid: i32, ancestor: i32) -> bool {
    iter::successors(Some(pid), |&pid| parent(pid)).any(|pid| pid == ancestor)
}

/// Allocates nothing, since a handler calls it.
fn parent(pid: i32) -> Option<i32> {
    let (mut path, mut stat) = ([0; 32], [0; 128]);
    write!(&mut path[..], "/proc/{pid}/stat").ok()?;
    let path = CStr::from_bytes_until_nul(&path).ok()?;
    let file = open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    rustix::io::read(file, &mut stat[..]).ok()?;
    // PID (NAME) STATE PARENT
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    fields.split(' ').nth(2)?.parse().ok()
}

/// Sets the thread's mask of blocked signals, and returns the old one.
fn block(mut mask: libc::sigset_t) -> libc::sigset_t {
    let new = mask;
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &new, &mut mask) };
    mask
}

/// Passes signals on while it lives. The program's end interrupts a wait.
pub struct Relay;

impl Relay {
    /// Starts the program. The handlers come after it, so that it inherits the user's dispositions.
    /// Signals wait until then, since it may send one at once.
    pub fn spawn(command: &mut Command, starter: Option<Starter>) -> io::Result<(Child, Self)> {
        // SAFETY: zeros are a valid set to fill.
        let mask = block(unsafe {
            let mut all = mem::zeroed();
            libc::sigfillset(&mut all);
            all
        });
        let unblock = move || {
            block(mask);
            Ok(())
        };
        // SAFETY: the closure makes one system call, which is safe after a fork.
        let child = unsafe { command.pre_exec(unblock) }.spawn();
        let spawned = child.map(|child| {
            let relay = Self::to(child.id(), starter);
            (child, relay)
        });
        block(mask);
        spawned
    }

    fn to(program: u32, starter: Option<Starter>) -> Self {
        STARTER.store(starter.map_or(0, |signal| signal as c_int), Relaxed);
        PROGRAM.store(program as i32, Relaxed);
        let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
        for signal in real_time.chain(PASSED_ON).chain([SIGCHLD, SIGXFSZ]) {
            // SAFETY: zeros are a valid `sigaction`, and the handler is safe at any time.
            unsafe {
                let mut action: libc::sigaction = mem::zeroed();
                action.sa_sigaction = handle as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                // Nested handlers would pass signals on in reverse order.
                libc::sigfillset(&mut action.sa_mask);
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
