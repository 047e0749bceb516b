// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Signals`]: the handlers that keep a signal from ending the tracer.

#![allow(unsafe_code)]

use crate::{
    descendants::ancestry,
    witness::{self, Witness},
    Signal, StartError,
};
use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use std::{
    ffi::{c_int, c_void},
    mem, process,
    sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed},
};

/// Those that ask a process to end, and the one for a trace file that has grown too big.
const TERMINATING: [c_int; 5] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXFSZ];
/// With the real-time signals, all others that would end it and do not stand for a fault.
const ALSO_FATAL: [c_int; 10] = [
    libc::SIGABRT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    SIGALRM,
    libc::SIGSTKFLT,
    libc::SIGXCPU,
    libc::SIGVTALRM,
    libc::SIGPROF,
    libc::SIGIO,
    libc::SIGPWR,
];
/// Those that stand for a fault if the kernel sends them.
const FAULTS: [c_int; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
];

/// The last signal that [`note`] has handled, or 0.
static RECEIVED: AtomicI32 = AtomicI32::new(0);
static IS_MISSED_BY_CHILD: AtomicBool = AtomicBool::new(false);
static IS_ASKED_TO_END: AtomicBool = AtomicBool::new(false);
/// The pid that [`relay`] sends to, or 0.
static CHILD: AtomicI32 = AtomicI32::new(0);

type Handler = extern "C" fn(c_int, &libc::siginfo_t, *mut c_void);

/// Catches signals until it is dropped, and then restores their dispositions.
pub struct Signals {
    previous: Vec<(c_int, libc::sigaction)>,
    _witness: Option<Witness>,
}

impl Signals {
    /// Catches Ctrl-C, `kill` and the like, and only notes them.
    pub fn catch() -> Self {
        let previous = TERMINATING.map(|signal| {
            let previous = install(signal, note);
            // As under `nohup`. An ignored SIGINT says less: shells do that to each background job.
            if previous.sa_sigaction == libc::SIG_IGN && signal != SIGINT {
                set_action(signal, &previous);
            }
            (signal, previous)
        });
        Self {
            previous: previous.into(),
            _witness: None,
        }
    }

    /// Notes `reserved`, and relays the others. The caller has blocked all signals.
    pub(crate) fn relay(child: u32, reserved: Option<Signal>, witness: Witness) -> Self {
        CHILD.store(child as i32, Relaxed);
        let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
        let all = real_time.chain(TERMINATING).chain(ALSO_FATAL).chain(FAULTS);
        let previous = all.chain([SIGCHLD]).map(|signal| {
            let is_reserved = reserved.map(Signal::as_raw) == Some(signal);
            let handler = if is_reserved { note } else { relay };
            (signal, install(signal, handler))
        });
        Self {
            previous: previous.collect(),
            _witness: Some(witness),
        }
    }

    /// The last signal that has been noted.
    pub fn received(&self) -> Option<Signal> {
        Signal::from_named_raw(RECEIVED.load(Relaxed))
    }

    /// Whether Ctrl-C, or a signal to that effect, has come while signals were relayed.
    pub fn is_asked_to_end(&self) -> bool {
        IS_ASKED_TO_END.load(Relaxed)
    }

    /// That signal, if the child should have it too and has not had it from the terminal.
    pub fn missed_by_child(&self) -> Option<Signal> {
        self.received().filter(|_| IS_MISSED_BY_CHILD.load(Relaxed))
    }

    /// Fails if a signal has come, since the command should then not start.
    pub fn ensure_none(&self) -> Result<(), StartError> {
        let error = self.received().map(StartError::interrupted);
        error.map_or(Ok(()), Err)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, action) in &self.previous {
            set_action(*signal, action);
        }
    }
}

/// From now on, no signal is relayed.
pub(crate) fn end_relay() {
    CHILD.store(0, Relaxed);
}

fn install(signal: c_int, handler: Handler) -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = handler as usize;
    action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
    // Nested handlers would relay signals in reverse order.
    // SAFETY: the pointer is to a set.
    unsafe { libc::sigfillset(&mut action.sa_mask) };
    set_action(signal, &action)
}

/// Returns the previous action.
fn set_action(signal: c_int, action: &libc::sigaction) -> libc::sigaction {
    let mut previous = *action;
    // SAFETY: both pointers are valid. The action was there before, or has one of this file's
    // handlers, which neither allocate nor lock.
    unsafe { libc::sigaction(signal, action, &mut previous) };
    previous
}

extern "C" fn note(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    IS_MISSED_BY_CHILD.store(is_missed_by_child(signal, sender(info)), Relaxed);
    RECEIVED.store(signal, Relaxed);
}

extern "C" fn relay(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    let (child, sender) = (CHILD.load(Relaxed), sender(info));
    // SAFETY: no call takes a pointer, and the location of `errno` is this thread's own.
    unsafe {
        if sender.is_none() && FAULTS.contains(&signal) {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
            return;
        }
        let errno = *libc::__errno_location();
        let is_to_group = signal != SIGCHLD && witness::has_had(signal);
        // What the child's descendants send to their parent is not meant for the child.
        let is_from_child = child != 0
            && sender
                .into_iter()
                .flat_map(ancestry)
                .any(|pid| pid == child);
        IS_ASKED_TO_END.fetch_or(
            [SIGINT, SIGTERM, SIGQUIT].contains(&signal) && !is_from_child,
            Relaxed,
        );
        if child != 0 && is_missed_by_child(signal, sender) && !is_to_group && !is_from_child {
            libc::kill(child, signal);
            if signal == SIGHUP && sender.is_none() {
                libc::kill(child, libc::SIGCONT);
            }
        }
        *libc::__errno_location() = errno;
    }
}

/// The process that sent a signal, or `None` if the kernel did.
fn sender(info: &libc::siginfo_t) -> Option<i32> {
    // SAFETY: the kernel fills the whole structure, and these codes come with a pid.
    (info.si_code <= libc::SI_USER).then(|| unsafe { info.si_pid() })
}

/// Whether a signal would have reached the command, had the tracer not stood in its place.
fn is_missed_by_child(signal: c_int, sender: Option<i32>) -> bool {
    let own = process::id() as i32;
    match (signal, sender) {
        (SIGCHLD | SIGXFSZ, _) => false,
        (_, Some(sender)) => sender != own,
        // The timer was set before `execve`, for the command.
        (SIGALRM, None) => true,
        // A terminal signals the whole process group, but tells only the leader of a hang-up.
        // SAFETY: the call takes no pointer, and cannot fail for this process.
        (SIGHUP, None) => own == unsafe { libc::getsid(0) },
        (_, None) => false,
    }
}
