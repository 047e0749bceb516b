// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Target`] says whom to trace and for how long, and a [`Run`] sees that through.

pub mod descendants;
mod names;

use crate::{instance::Instance, process, say, tracer_dir::TracerDir};
use anyhow::{anyhow, ensure, Context, Result};
use rftrace_child::{shell_status, Child, Program, Signal, Signals, StartError};
use rustix::{
    event::{poll, PollFd, PollFlags, Timespec},
    fd::OwnedFd,
    io::Errno,
    process::{pidfd_open, Pid, PidfdFlags},
};
use std::{
    ffi::OsString,
    os::unix::process::ExitStatusExt,
    process::ExitCode,
    time::{Duration, Instant},
};

const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};

const STOP_CHECK_PERIOD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(next_help_heading = "Tasks")]
pub struct Target {
    /// Trace these running processes, with their threads and new children
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=i32::MAX as i64))]
    pid: Vec<u32>,

    /// Trace the tasks in or below this cgroup
    #[arg(long, value_name = "PATH", conflicts_with = "pid", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cgroup: Option<String>,

    /// Trace the tasks with this name, and their threads, also if they start later. Repeatable
    #[arg(long, value_name = "GLOB", value_parser = names::pattern)]
    comm: Vec<String>,

    /// Trace the whole machine
    #[arg(short, long, conflicts_with_all = ["pid", "cgroup", "comm"])]
    all: bool,

    /// Stop after this long, such as 10s or 500ms, and end the command if there is one
    #[arg(short, long, value_name = "TIME", value_parser = crate::time::period)]
    duration: Option<Duration>,

    /// Go on until the processes that the command or -p leaves behind, such as a daemon, have ended too
    #[arg(long, conflicts_with_all = ["all", "cgroup", "comm"])]
    wait: bool,

    /// The command to trace. With -p, --comm, --cgroup or -a, tracing lasts while it runs
    #[arg(trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

impl Target {
    pub(crate) fn is_given(&self) -> bool {
        self.chooses_tasks() || !self.command.is_empty()
    }

    fn chooses_tasks(&self) -> bool {
        self.all || self.cgroup.is_some() || !self.pid.is_empty() || !self.comm.is_empty()
    }

    pub(crate) fn command_line(&self) -> Vec<String> {
        self.command
            .iter()
            .map(|word| word.to_string_lossy().into())
            .collect()
    }

    /// Calls `trace`, which is to start a [`Run`] and remove its instance, and gives the command's status.
    /// The command is waited for even after a failure.
    pub(crate) fn supervise(&self, trace: impl FnOnce(&mut Run) -> Result<()>) -> Result<ExitCode> {
        let mut run = match Run::new(self) {
            Ok(run) => run,
            Err(error) => return failure_to_start(error),
        };
        match trace(&mut run) {
            Ok(()) => run.finish(),
            Err(error) if run.child.is_none() => failure_to_start(error),
            Err(error) if crate::is_closed_pipe(&error) => run.finish(),
            Err(error) => {
                say(format_args!("{error:#}"));
                run.finish().map(|_| ExitCode::FAILURE)
            }
        }
    }

    /// For subcommands that do not trace the whole machine unasked.
    pub(crate) fn require(&self) -> Result<()> {
        ensure!(
            self.is_given(),
            "nothing to trace; give a command after --, or -p PID, --comm GLOB, --cgroup PATH or -a"
        );
        Ok(())
    }
}

/// Gives the shell's status for a [`StartError`], and passes any other error on.
fn failure_to_start(error: anyhow::Error) -> Result<ExitCode> {
    let error: StartError = error.downcast()?;
    say(format_args!("{error}"));
    Ok(error.exit_code())
}

/// A [`Target`] that is being traced.
pub(crate) struct Run<'a> {
    target: &'a Target,
    /// The directory of the instance, once [`Self::start`] has been called.
    dir: Option<TracerDir>,
    signals: Signals,
    priority: process::Priority,
    program: Option<Program>,
    child: Option<Child>,
    /// Pidfds of the processes that tracing lasts for: the command, or else those of `-p`. Under
    /// `--wait`, one descendant after another follows.
    awaited: Vec<OwnedFd>,
    has_named_descendants: bool,
    next_stop_check: Duration,
    started: Instant,
    limit: Option<Duration>,
    /// Whether the command was sent SIGTERM because the time was up.
    was_cut_short: bool,
}

impl<'a> Run<'a> {
    /// Finds what is missing before the kernel is patched.
    fn new(target: &'a Target) -> Result<Self> {
        Ok(Self {
            target,
            program: target
                .command
                .split_first()
                .map(|(name, arguments)| Program::find(name, arguments))
                .transpose()?,
            awaited: target
                .pid
                .iter()
                .map(|&pid| open_process(pid))
                .collect::<Result<_>>()?,
            dir: None,
            signals: Signals::catch(),
            priority: process::Priority::raise(),
            child: None,
            has_named_descendants: false,
            next_stop_check: STOP_CHECK_PERIOD,
            started: Instant::now(),
            limit: target.duration,
            was_cut_short: false,
        })
    }

    /// Selects the tasks. This process must have started all its threads.
    pub(crate) fn select(&self, instance: &Instance) -> Result<()> {
        self.signals.ensure_none()?;
        if let Some(cgroup) = &self.target.cgroup {
            instance.dir().write("set_cgroup", cgroup)?;
        }
        if !self.target.comm.is_empty() {
            instance
                .dir()
                .write("set_comm", &self.target.comm.join("\n"))?;
            if self.program.is_none() {
                names::note_absent(&self.target.comm);
            }
        }
        if self.traces_command() || !self.target.pid.is_empty() {
            instance.follow(&self.target.pid)
        } else {
            instance.exclude_self()
        }
    }

    pub(crate) fn traces_command(&self) -> bool {
        self.program.is_some() && !self.target.chooses_tasks()
    }

    pub(crate) fn has_command(&self) -> bool {
        self.program.is_some()
    }

    /// Starts the recording and the command, after [`Self::select`].
    pub(crate) fn start(&mut self, instance: &Instance) -> Result<()> {
        let traces_command = self.traces_command();
        if !traces_command {
            instance.resume()?;
        }
        self.started = Instant::now();
        self.dir = Some(instance.dir().clone());
        let Some(program) = &mut self.program else {
            return Ok(());
        };
        self.priority.pass_to(program.command());
        if traces_command {
            process::trace_from_exec(program.command(), instance)?;
        }
        let child = program.spawn()?;
        self.awaited = vec![open_process(self.child.insert(child).id())?];
        Ok(())
    }

    /// Tells the user how to stop, if neither a command nor `--duration` will.
    pub(crate) fn announce(&self) {
        if self.program.is_none() && self.target.duration.is_none() {
            say(format_args!("tracing; Ctrl-C stops"));
        }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    fn is_overdue(&self) -> bool {
        self.limit.is_some_and(|limit| self.elapsed() >= limit)
    }

    /// Waits for up to 10 ms, and says whether tracing is to go on.
    pub(crate) fn tick(&mut self) -> Result<bool> {
        let first = self
            .awaited
            .last()
            .map(|process| PollFd::new(process, PollFlags::IN));
        match poll(&mut Vec::from_iter(first), Some(&TICK)) {
            Ok(0) | Err(Errno::INTR) => {}
            Ok(_) => {
                self.awaited.pop();
                if self.awaited.is_empty() && !self.await_descendants()? {
                    return Ok(false);
                }
            }
            Err(errno) => return Err(errno).context("cannot wait for the traced process"),
        }
        Ok(self.signals.received().is_none() && !self.is_overdue() && !self.waits_in_vain()?)
    }

    /// Whether the kernel has stopped the recording, and there is no command to see to its end.
    fn waits_in_vain(&mut self) -> Result<bool> {
        let is_due = self.program.is_none() && self.elapsed() >= self.next_stop_check;
        let Some(dir) = self.dir.as_ref().filter(|_| is_due) else {
            return Ok(false);
        };
        self.next_stop_check = self.elapsed() + STOP_CHECK_PERIOD;
        crate::instance::is_stopped_by_kernel(dir)
    }

    /// Names the traced processes that are left, and says whether tracing goes on for them.
    fn await_descendants(&mut self) -> Result<bool> {
        // With `-p` and a command, the command alone sets the end.
        let follows = self.traces_command() || self.program.is_none();
        let Some(dir) = self.dir.as_ref().filter(|_| follows && !self.must_end()) else {
            return Ok(false);
        };
        loop {
            let left = descendants::running(dir)?;
            let Some(first) = left.first() else {
                return Ok(false);
            };
            let names = descendants::names(&left);
            if !self.target.wait {
                say(format_args!(
                    "tracing ends here, with {names} still running; --wait goes on until all have ended"
                ));
                return Ok(false);
            }
            match open_process(first.pid) {
                Ok(process) => self.awaited.push(process),
                // It has just ended, and may have left a child.
                Err(_) if crate::tasks::process_of(first.pid).is_none() => continue,
                Err(error) => return Err(error),
            }
            if !std::mem::replace(&mut self.has_named_descendants, true) {
                say(format_args!("waiting for {names}; Ctrl-C stops"));
            }
            return Ok(true);
        }
    }

    /// Whether a signal has come, or the time of `--duration` is up.
    pub(crate) fn must_end(&self) -> bool {
        let is_past = |duration| self.elapsed() >= duration;
        self.signals.received().is_some() || self.target.duration.is_some_and(is_past)
    }

    /// The command's status, if it has ended.
    pub(crate) fn exit_status(&mut self) -> Option<i32> {
        self.child
            .as_mut()?
            .try_wait()
            .ok()?
            .map(|status| shell_status(status).into())
    }

    /// Stops as if the time were up.
    pub(crate) fn quit(&mut self) {
        self.limit = Some(Duration::ZERO);
    }

    /// Stops recording. The command gets its signal now, since the tracer cannot stop while a task
    /// spins in the kernel.
    pub(crate) fn stop(&mut self, instance: &Instance) -> Result<()> {
        instance.pause()?;
        self.signal_command()
    }

    /// Ends the command if the run is over, or passes on a signal that it has not had. It does so once.
    fn signal_command(&mut self) -> Result<()> {
        let is_cut_short = self.is_overdue() && self.signals.received().is_none();
        let missed = self.signals.missed_by_child();
        let signal = missed.or(is_cut_short.then_some(Signal::TERM));
        if let (Some(child), Some(signal)) = (&mut self.child, signal) {
            self.was_cut_short |= child.signal(signal)? && is_cut_short;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<ExitCode> {
        self.signal_command()?;
        let Some(mut child) = self.child else {
            return Ok(ExitCode::SUCCESS);
        };
        // Tracing has been cleaned up, so a second Ctrl-C can end the wait.
        drop(self.signals);
        let status = child.wait().context("cannot wait for the command")?;
        Ok(match status.signal() {
            Some(libc::SIGTERM) if self.was_cut_short => ExitCode::SUCCESS,
            _ => shell_status(status).into(),
        })
    }
}

fn open_process(pid: u32) -> Result<OwnedFd> {
    let id = Pid::from_raw(pid as i32).context("0 is no process")?;
    pidfd_open(id, PidfdFlags::empty()).map_err(|errno| match crate::tasks::process_of(pid) {
        Some(process) if process != pid => anyhow!("{pid} is a thread; its process is {process}"),
        _ if errno == Errno::SRCH => anyhow!("there is no process {pid}"),
        _ => anyhow!("cannot watch process {pid}: {errno}"),
    })
}
