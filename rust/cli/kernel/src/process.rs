// SPDX-License-Identifier: MIT OR Apache-2.0

//! Signals, priority, and a child's last steps before `execve`.

#![allow(unsafe_code)]

use crate::tracer_dir::TracerDir;
use anyhow::Result;
use rustix::{
    fs::{open, Mode, OFlags},
    path::DecInt,
    process::{getpriority_process, setpriority_process, Signal},
};
use std::{
    ffi::{c_int, c_void, CString},
    fs::File,
    io, mem,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::Path,
    process::Command,
    ptr,
    sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed},
};

const ENDING: [c_int; 5] = [
    libc::SIGINT,
    libc::SIGTERM,
    libc::SIGHUP,
    libc::SIGQUIT,
    libc::SIGXFSZ,
];

static SIGNAL: AtomicI32 = AtomicI32::new(0);
static IS_FROM_KERNEL: AtomicBool = AtomicBool::new(false);

/// While this lives, a signal that would end the process is only noted, so that it can tidy up.
pub struct Stop {
    before: Vec<(c_int, libc::sigaction)>,
}

extern "C" fn note(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes valid information to a handler that has `SA_SIGINFO`.
    IS_FROM_KERNEL.store(unsafe { (*info).si_code } == libc::SI_KERNEL, Relaxed);
    SIGNAL.store(signal, Relaxed);
}

/// Installs `new`, which is ours or was there before, and returns the old action.
fn exchange(signal: c_int, new: &libc::sigaction) -> libc::sigaction {
    let mut old = *new;
    // SAFETY: both pointers are valid, and `note` only stores to atomics. The call fails only for a
    // bad signal number.
    unsafe { libc::sigaction(signal, new, ptr::from_mut(&mut old)) };
    old
}

impl Stop {
    /// Catches Ctrl-C, `kill` and the like.
    pub fn install() -> Self {
        // SAFETY: all zeros is a valid `sigaction`, with an empty mask.
        let mut action: libc::sigaction = unsafe { mem::zeroed() };
        action.sa_sigaction = note as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        let before = ENDING.map(|signal| {
            let old = exchange(signal, &action);
            // As under `nohup`. Shells ignore SIGINT in every background job, which means less.
            if old.sa_sigaction == libc::SIG_IGN && signal != libc::SIGINT {
                exchange(signal, &old);
            }
            (signal, old)
        });
        Self {
            before: before.into(),
        }
    }

    /// The signal that has come, if any.
    pub fn signal(&self) -> Option<Signal> {
        Signal::from_named_raw(SIGNAL.load(Relaxed))
    }

    /// Whether that signal came from the terminal, which sends it to the children too.
    pub fn is_from_terminal(&self) -> bool {
        IS_FROM_KERNEL.load(Relaxed)
    }
}

impl Drop for Stop {
    fn drop(&mut self) {
        for (signal, action) in &self.before {
            exchange(*signal, action);
        }
    }
}

/// Has the child select itself and start the recording, as the last thing before its `execve`.
pub(crate) fn trace_from_exec(command: &mut Command, dir: &TracerDir) -> Result<()> {
    let list = CString::new(dir.path("set_process").as_os_str().as_bytes())?;
    let switch = File::options().write(true).open(dir.path("tracing_on"));
    let switch = switch.map_err(|error| dir.error(error, "open", "tracing_on"))?;
    let name = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default();
    let name = CString::new(name.as_bytes())?;

    let hook = move || -> io::Result<()> {
        // Or its first calls would bear this program's name.
        rustix::thread::set_name(&name)?;
        let list = open(&*list, OFlags::WRONLY | OFlags::TRUNC, Mode::empty())?;
        let pid = DecInt::new(rustix::process::getpid().as_raw_nonzero().get());
        rustix::io::write(&list, pid.as_bytes())?;
        rustix::io::write(&list, b"\n")?;
        drop(list);
        rustix::io::write(&switch, b"1")?;
        Ok(())
    };
    // SAFETY: the hook only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(hook) };
    Ok(())
}

/// The nice value that a thread had.
#[derive(Clone, Copy)]
pub(crate) struct Priority(i32);

impl Priority {
    const RAISED: i32 = -15;

    /// Puts this thread and its new ones ahead of tasks that would gladly use every CPU. Without the
    /// right to that, losses are still counted.
    pub(crate) fn raise() -> Self {
        let before = getpriority_process(None).unwrap_or(0);
        let _ = setpriority_process(None, before.min(Self::RAISED));
        Self(before)
    }

    /// Makes `command` run at this nice value.
    pub(crate) fn pass_to(self, command: &mut Command) {
        // SAFETY: the hook makes one system call, and allocates nothing.
        unsafe { command.pre_exec(move || Ok(setpriority_process(None, self.0)?)) };
    }
}
