// SPDX-License-Identifier: MIT OR Apache-2.0

//! Activity that goes on beside a test, until it is dropped.

use super::task::join;
use super::{counters, pin_to, run, undo, FTRACE};
use anyhow::{ensure, Result};
use rustix::process::{kill_process, kill_process_group, Pid, Signal};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

/// A thread that repeats a step, at least once. A failed step fails the test.
pub struct Repeat {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Repeat {
    pub fn on(cpu: usize, mut step: impl FnMut() -> Result<()> + Send + 'static) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = Some(thread::spawn(move || {
            pin_to(cpu)?;
            loop {
                step()?;
                if stopped.load(Relaxed) {
                    return Ok(());
                }
            }
        }));
        Self { stop, thread }
    }
}

impl Drop for Repeat {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        undo(self.thread.take().map_or(Ok(()), join));
    }
}

/// A child in a process group of its own, with its output in a pipe.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child = command.process_group(0).stdout(Stdio::piped()).spawn()?;
        Ok(Self(child))
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let killed = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            undo(killed.map_err(Into::into));
            undo(self.0.wait().map(drop).map_err(Into::into));
        }
    }
}

/// Forks, file I/O and page faults on both CPUs. It is another process, since a fork of this one
/// would hold the test's control files open, and so put off what closing them commits.
pub struct Load(Process);

impl Load {
    pub fn start() -> Result<Self> {
        let script = "set -e; while :; do
            /bin/dd if=/dev/zero of=/tmp/load bs=64k count=4 status=none
            /bin/cat /tmp/load >/dev/null
        done";
        Process::spawn(Command::new("taskset").args(["3", "sh", "-c", script])).map(Self)
    }

    pub fn stop(mut self) -> Result<()> {
        ensure!(self.0 .0.try_wait()?.is_none(), "the load ended early");
        Ok(())
    }
}

/// Hard and soft interrupts on CPU 0, and NMIs on every CPU but 1. Each makes two traced calls.
pub struct Storm {
    before: [u64; 3],
}

impl Storm {
    /// Leaves the caller on CPU 0.
    pub fn start(period_us: u32) -> Result<Self> {
        let before = counters()?.interrupts;
        let storm = Self { before };
        pin_to(1)?;
        run(format!("nmis {period_us}"))?;
        pin_to(0)?;
        // Unequal periods keep the kinds from arriving in step.
        run(format!("hardirqs {}", period_us + 37))?;
        run(format!("softirqs {}", period_us + 91))?;
        Ok(storm)
    }

    /// Returns how many hard interrupts, soft interrupts and NMIs there were.
    pub fn stop(self) -> Result<[u64; 3]> {
        run("calm")?;
        let after = counters()?.interrupts;
        Ok([0, 1, 2].map(|kind| after[kind] - self.before[kind]))
    }
}

impl Drop for Storm {
    fn drop(&mut self) {
        undo(run("calm"));
    }
}

/// One of the kernel's own tracers.
pub struct KernelTracer(());

impl KernelTracer {
    pub fn start(tracer: &str, filter: &str) -> Result<Self> {
        FTRACE.start(tracer, filter)?;
        Ok(Self(()))
    }
}

impl Drop for KernelTracer {
    fn drop(&mut self) {
        undo(FTRACE.set("current_tracer", "nop"));
    }
}
