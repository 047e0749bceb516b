// SPDX-License-Identifier: MIT OR Apache-2.0

//! A process that restores the module's settings if this one is killed before it can.

#![allow(unsafe_code)]

use crate::{settings::Settings, tracer_dir::TracerDir};
use anyhow::{Context, Result};
use rustix::{
    fs::{flock, FlockOperation},
    io::{read, retry_on_intr, write},
    pipe::{pipe_with, PipeFlags},
    process::{setsid, waitpid, Pid, WaitOptions},
    stdio,
};
use std::{fs::File, io, os::fd::OwnedFd};

/// Dropping it ends the process, which then restores nothing.
pub(crate) struct Watchdog {
    pid: Pid,
    /// If this closes with nothing written, the command is dead.
    pipe: OwnedFd,
}

/// Held by a watchdog until it has finished.
pub(crate) struct RestoreLock {
    _file: File,
}

impl RestoreLock {
    /// Waits for the watchdog of a command that was killed.
    pub(crate) fn acquire() -> Result<Self> {
        let file = File::open(TracerDir::top_level().path("tracing_on"))
            .map_err(|error| TracerDir::top_level().error(error, "open", "tracing_on"))?;
        retry_on_intr(|| flock(&file, FlockOperation::LockExclusive))?;
        Ok(Self { _file: file })
    }
}

impl Watchdog {
    /// The new process keeps `_lock`. It closes its copy of `commands_lock`, which must end with the command.
    pub(crate) fn start(
        found: &Settings,
        _lock: RestoreLock,
        commands_lock: &File,
    ) -> Result<Self> {
        let (reader, pipe) = pipe_with(PipeFlags::CLOEXEC)?;
        let null = File::options().read(true).write(true).open("/dev/null");
        let null = null.context("cannot open /dev/null")?;
        // SAFETY: The child only allocates and makes system calls, which glibc allows after a fork
        // whatever other threads were doing, and it leaves by `_exit`.
        let pid = unsafe { libc::fork() };
        if pid < 0 {
            return Err(io::Error::last_os_error()).context("cannot start a process");
        }
        if let Some(pid) = Pid::from_raw(pid) {
            return Ok(Self { pid, pipe });
        }

        drop(pipe);
        // A signal to the command's group must not end it, nor may it keep a pipeline open.
        let _ = setsid();
        let _ = [stdio::dup2_stdin, stdio::dup2_stdout, stdio::dup2_stderr].map(|dup| dup(&null));
        // SAFETY: This process never uses or drops the descriptor's owner again.
        unsafe { libc::close(std::os::fd::AsRawFd::as_raw_fd(commands_lock)) };
        if retry_on_intr(|| read(&reader, &mut [0])) == Ok(0) {
            // Nobody is left to tell of a failure; the module's `error_log` has it.
            let _ = found.apply();
        }
        // SAFETY: Leaving at once keeps the parent's buffers and destructors from running twice.
        unsafe { libc::_exit(0) }
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Both fail only if it has gone already.
        let _ = write(&self.pipe, &[0]);
        let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}
