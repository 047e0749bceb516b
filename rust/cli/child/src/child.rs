// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Child`]: the command while it runs.

use crate::{signals, Signal};
use rustix::process::{kill_process, Pid};
use std::{
    io,
    os::unix::process::ExitStatusExt,
    process::{self, ExitStatus},
};

/// The running command. Once it has been reaped no signal is sent, as its id may be another's.
pub struct Child {
    process: process::Child,
    last_sent: Option<Signal>,
    has_been_reaped: bool,
}

impl Child {
    pub(crate) fn new(process: process::Child) -> Self {
        Self {
            process,
            last_sent: None,
            has_been_reaped: false,
        }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Sends `signal`, unless the child has ended or has just had it. Says whether it was sent.
    pub fn signal(&mut self, signal: Signal) -> io::Result<bool> {
        if self.last_sent == Some(signal) || self.try_wait()?.is_some() {
            return Ok(false);
        }
        kill_process(Pid::from_child(&self.process), signal)?;
        self.last_sent = Some(signal);
        Ok(true)
    }

    /// Its status, if it has ended.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        Ok(self.process.try_wait()?.inspect(|_| self.note_reaped()))
    }

    /// Waits until it has ended.
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.process.wait().inspect(|_| self.note_reaped())
    }

    pub(crate) fn has_been_reaped(&self) -> bool {
        self.has_been_reaped
    }

    fn note_reaped(&mut self) {
        self.has_been_reaped = true;
        signals::end_relay();
    }
}

/// What a shell's `$?` would be: the exit code, or 128 plus the fatal signal's number.
pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8
}
