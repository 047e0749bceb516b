// SPDX-License-Identifier: MIT OR Apache-2.0

//! Readers of the consuming files.

use super::background::Process;
use super::{wait_until, PATIENCE, RFTRACE};
use anyhow::{ensure, Context, Result};
use rustix::event::{poll, PollFd, PollFlags};
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;
use std::time::Duration;

pub fn open_nonblocking(name: &str) -> Result<File> {
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_NONBLOCK);
    let file = options.open(RFTRACE.path(name));
    file.with_context(|| format!("opening {name}"))
}

/// Reads `size` bytes at a time, until the end or until a read would block.
pub fn drain_by(mut file: &File, size: usize) -> Result<Vec<u8>> {
    let (mut all, mut piece) = (Vec::new(), vec![0; size]);
    loop {
        match file.read(&mut piece) {
            Ok(0) => return Ok(all),
            Ok(length) => all.extend(&piece[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(all),
            Err(error) => return Err(error.into()),
        }
    }
}

pub fn drain(file: &File) -> Result<String> {
    Ok(String::from_utf8(drain_by(file, 1 << 16)?)?)
}

pub fn is_readable(file: impl AsFd, timeout: Duration) -> Result<bool> {
    let mut watched = [PollFd::new(&file, PollFlags::IN)];
    poll(&mut watched, Some(&timeout.try_into()?))?;
    Ok(watched[0].revents().contains(PollFlags::IN))
}

/// `cat trace_pipe`, in a process of its own.
pub struct Cat(pub Process);

impl Cat {
    /// Returns once it is asleep with the file open.
    pub fn start() -> Result<Self> {
        let pipe = RFTRACE.path("trace_pipe");
        let cat = Self(Process::spawn(Command::new("cat").arg(&pipe))?);
        let descriptor = format!("/proc/{}/fd/3", cat.0 .0.id());
        wait_until("cat opens trace_pipe", || {
            Ok(fs::read_link(&descriptor).is_ok_and(|target| target == pipe))
        })?;
        cat.await_state('S')?;
        Ok(cat)
    }

    /// Takes the letter that `ps` would show.
    pub fn await_state(&self, state: char) -> Result<()> {
        let stat = format!("/proc/{}/stat", self.0 .0.id());
        wait_until(&format!("cat is in state {state}"), || {
            Ok(fs::read_to_string(&stat)?.contains(&format!(") {state} ")))
        })
    }

    /// Waits for that many more lines.
    pub fn lines(&mut self, count: usize) -> Result<String> {
        let output = self.0 .0.stdout.as_mut().context("no pipe")?;
        let (mut text, mut piece) = (String::new(), [0; 4096]);
        while text.matches('\n').count() < count {
            ensure!(is_readable(&*output, PATIENCE)?, "only {text:?} arrived");
            let length = output.read(&mut piece)?;
            text += std::str::from_utf8(&piece[..length])?;
        }
        Ok(text)
    }
}
