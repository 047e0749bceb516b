// SPDX-License-Identifier: MIT OR Apache-2.0

//! Threads that run the workload's commands.

use super::{counters, pin_to, run, undo, wait_until};
use anyhow::{anyhow, Result};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{channel, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::{fs, io};

/// The calling thread's id, which tracers call its pid.
pub fn own_pid() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get() as u32
}

/// A named thread on one CPU, which waits for commands.
pub struct Task {
    pub pid: u32,
    commands: Sender<String>,
    results: Receiver<Result<()>>,
    parked: bool,
}

impl Task {
    /// Banners show seven bytes of the name.
    pub fn spawn(name: &str, cpu: usize) -> Result<Self> {
        let (commands, inbox) = channel::<String>();
        let (outbox, results) = channel();
        let (introduction, pid) = channel();
        thread::Builder::new().name(name.into()).spawn(move || {
            introduction.send(pin_to(cpu).map(|()| own_pid())).ok()?;
            inbox
                .iter()
                .try_for_each(|command| outbox.send(run(command)).ok())
        })?;
        Ok(Self {
            pid: pid.recv()??,
            commands,
            results,
            parked: false,
        })
    }

    pub fn run(&self, command: &str) -> Result<()> {
        self.commands.send(command.into())?;
        self.results.recv()?
    }

    /// Returns once the task is asleep in `wl_parker` and `wl_park`.
    pub fn park(&mut self) -> Result<()> {
        self.enter("park")?;
        // `stat` shows a task as sleeping before it has left its CPU. `syscall` waits until it has.
        let syscall = format!("/proc/self/task/{}/syscall", self.pid);
        wait_until("a task sleeps", || {
            Ok(fs::read_to_string(&syscall)? != "running\n")
        })
    }

    /// Returns once the task is spinning in `wl_hog`.
    pub fn hog(&mut self) -> Result<()> {
        self.enter("hog")
    }

    /// Releases every parked task, and waits for this one to return.
    pub fn release(&mut self) -> Result<()> {
        self.parked = false;
        run("release")?;
        self.results.recv()?
    }

    /// Returns once the task is waiting for its release inside `command`. It ends an earlier one.
    pub fn enter(&mut self, command: &str) -> Result<()> {
        if self.parked {
            self.release()?;
        }
        let others = counters()?.parked;
        self.commands.send(command.into())?;
        self.parked = true;
        wait_until("a task parks", || Ok(counters()?.parked > others))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if self.parked {
            undo(self.release());
        }
    }
}

/// Threads parked on both CPUs. Dropping releases them and waits until they have ended.
pub struct Crowd(Vec<JoinHandle<Result<()>>>);

impl Crowd {
    pub fn park(size: usize) -> Result<Self> {
        let mut crowd = Self(Vec::new());
        for index in 0..size {
            let builder = thread::Builder::new().stack_size(64 << 10);
            let body = move || pin_to(index % 2).and_then(|()| run("park"));
            crowd.0.push(builder.spawn(body)?);
        }
        wait_until("all park", || Ok(counters()?.parked == size as u64))?;
        Ok(crowd)
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        undo(run("release"));
        self.0.drain(..).for_each(|thread| undo(join(thread)));
    }
}

/// For `--exec SCRIPT`. Once the input has ended, another thread than the first becomes a shell, and
/// so takes over the first one's pid.
pub fn exec_in_second_thread(script: &str) -> Result<()> {
    io::read_to_string(io::stdin())?;
    let mut shell = Command::new("sh");
    shell.args(["-c", script]);
    join(thread::spawn(move || Err(shell.exec().into())))
}

pub fn join<T>(thread: JoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| anyhow!("a thread panicked"))?
}
