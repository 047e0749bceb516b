// SPDX-License-Identifier: MIT OR Apache-2.0

//! Whom to trace, and for how long.

mod descendants;

use crate::{instance::Instance, process, say, tracer_dir::TracerDir, Stop};
use anyhow::{anyhow, bail, ensure, Context, Result};
use rustix::{
    event::{poll, PollFd, PollFlags, Timespec},
    fd::OwnedFd,
    fs::{access, Access},
    io::Errno,
    process::{kill_process, pidfd_open, Pid, PidfdFlags, Signal},
};
use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitCode, ExitStatus},
    time::{Duration, Instant},
};

const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 10_000_000,
};

/// The shell's statuses for a command that is missing, and for one that cannot run.
const NOT_FOUND: u8 = 127;
const NOT_RUNNABLE: u8 = 126;

#[derive(clap::Args)]
#[command(next_help_heading = "Tasks")]
pub struct Target {
    /// Trace these running processes, with their threads and new children
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=i32::MAX as i64))]
    pid: Vec<u32>,

    /// Trace the tasks in or below this cgroup
    #[arg(long, value_name = "PATH", conflicts_with = "pid", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cgroup: Option<String>,

    /// Trace the whole machine
    #[arg(short, long, conflicts_with_all = ["pid", "cgroup"])]
    all: bool,

    /// Stop after this long, such as 10s or 500ms, and end the command if there is one
    #[arg(short, long, value_name = "TIME", value_parser = crate::time::period)]
    duration: Option<Duration>,

    /// Go on until the processes that the command or -p leaves behind, such as a daemon, have ended too
    #[arg(long, conflicts_with_all = ["all", "cgroup"])]
    wait: bool,

    /// The command to trace. With -p, --cgroup or -a, tracing lasts while it runs
    #[arg(trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// A command that could not be started.
#[derive(Debug)]
struct Unstartable {
    message: String,
    status: u8,
}

impl std::fmt::Display for Unstartable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Unstartable {}

impl Target {
    pub(crate) fn is_given(&self) -> bool {
        self.chooses_tasks() || !self.command.is_empty()
    }

    fn chooses_tasks(&self) -> bool {
        self.all || self.cgroup.is_some() || !self.pid.is_empty()
    }

    pub(crate) fn command_line(&self) -> Vec<String> {
        self.command
            .iter()
            .map(|word| word.to_string_lossy().into())
            .collect()
    }

    /// Calls `trace`, which is to start a [`Run`] and end its session, and gives the command's status.
    /// The command is waited for even after a failure.
    pub(crate) fn supervise(&self, trace: impl FnOnce(&mut Run) -> Result<()>) -> Result<ExitCode> {
        let mut run = match Run::new(self) {
            Ok(run) => run,
            Err(error) => return unstartable(error),
        };
        match trace(&mut run) {
            Ok(()) => run.finish(),
            Err(error) if run.child.is_none() => unstartable(error),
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
            "nothing to trace; give a command after --, or -p PID, --cgroup PATH or -a"
        );
        Ok(())
    }
}

fn unstartable(error: anyhow::Error) -> Result<ExitCode> {
    let error: Unstartable = error.downcast()?;
    say(format_args!("{error}"));
    Ok(error.status.into())
}

/// A [`Target`] that is being traced.
pub(crate) struct Run<'a> {
    target: &'a Target,
    /// The directory of the instance, once [`Self::start`] has been called.
    dir: Option<TracerDir>,
    stop: Stop,
    priority: process::Priority,
    program: Option<PathBuf>,
    child: Option<Child>,
    /// The processes whose end is the end: the command's, or else those of `-p`. Under `--wait`,
    /// one descendant after another follows.
    awaited: Vec<OwnedFd>,
    has_named_descendants: bool,
    started: Instant,
    limit: Option<Duration>,
    /// The last signal that the command was sent.
    sent: Option<Signal>,
    /// Whether it was sent one because the run was over.
    was_cut_short: bool,
}

impl<'a> Run<'a> {
    /// Finds what is missing before the kernel is patched.
    fn new(target: &'a Target) -> Result<Self> {
        Ok(Self {
            target,
            program: target
                .command
                .first()
                .map(|name| find_program(name))
                .transpose()?,
            awaited: target
                .pid
                .iter()
                .map(|&pid| open_process(pid))
                .collect::<Result<_>>()?,
            dir: None,
            stop: Stop::install(),
            priority: process::Priority::raise(),
            child: None,
            has_named_descendants: false,
            started: Instant::now(),
            limit: target.duration,
            sent: None,
            was_cut_short: false,
        })
    }

    /// Selects the tasks. This process must have started all its threads.
    pub(crate) fn select(&self, instance: &Instance) -> Result<()> {
        if let Some(signal) = self.stop.signal() {
            let status = 128 + signal.as_raw() as u8;
            bail!(Unstartable {
                message: "interrupted before tracing began".into(),
                status
            });
        }
        if let Some(cgroup) = &self.target.cgroup {
            instance.dir().write("set_cgroup", cgroup)?;
        }
        match self.traces_command() || !self.target.pid.is_empty() {
            true => instance.follow(&self.target.pid),
            false => instance.exclude_self(),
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
        if !self.traces_command() {
            instance.resume()?;
        }
        self.dir = Some(instance.dir().clone());
        self.started = Instant::now();
        let (Some(program), [name, arguments @ ..]) = (&self.program, &*self.target.command) else {
            return Ok(());
        };
        let mut command = Command::new(program);
        command.arg0(name).args(arguments);
        self.priority.pass_to(&mut command);
        if self.traces_command() {
            process::trace_from_exec(&mut command, instance.dir())?;
        }
        let child = command.spawn().map_err(|error| Unstartable {
            message: format!("cannot run {name:?}: {error}"),
            status: NOT_RUNNABLE,
        })?;
        self.awaited = vec![open_process(self.child.insert(child).id())?];
        Ok(())
    }

    /// Tells someone who waits for no command how it ends.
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
        Ok(self.stop.signal().is_none() && !self.is_overdue())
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
        self.stop.signal().is_some() || self.target.duration.is_some_and(is_past)
    }

    /// The command's status, if it has ended.
    pub(crate) fn exit_status(&mut self) -> Option<i32> {
        self.child.as_mut()?.try_wait().ok()?.map(as_in_shell)
    }

    /// Stops as if the time were up.
    pub(crate) fn quit(&mut self) {
        self.limit = Some(Duration::ZERO);
    }

    /// Stops recording. The command gets its signal now, since the session cannot end while a task
    /// spins in the kernel.
    pub(crate) fn stop(&mut self, instance: &Instance) -> Result<()> {
        instance.pause()?;
        self.signal_command()
    }

    /// Ends the command if the run is over, or passes on a signal that it has not had. It does so once.
    fn signal_command(&mut self) -> Result<()> {
        let is_cut_short = self.is_overdue() && self.stop.signal().is_none();
        // Once it has been reaped, its id may be another's.
        let is_running = self.exit_status().is_none();
        let unseen = self
            .stop
            .signal()
            .filter(|&signal| signal != Signal::XFSZ && !self.stop.is_from_terminal());
        let signal = unseen.or(is_cut_short.then_some(Signal::TERM));
        if let (Some(child), Some(signal)) = (&self.child, signal) {
            if is_running && self.sent != Some(signal) {
                kill_process(Pid::from_child(child), signal)?;
                self.sent = Some(signal);
                self.was_cut_short |= is_cut_short;
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<ExitCode> {
        self.signal_command()?;
        let Some(mut child) = self.child else {
            return Ok(ExitCode::SUCCESS);
        };
        // All is tidy, so a second Ctrl-C can end the wait.
        drop(self.stop);
        let status = child.wait().context("cannot wait for the command")?;
        Ok(match status.signal() {
            Some(libc::SIGTERM) if self.was_cut_short => ExitCode::SUCCESS,
            _ => (as_in_shell(status) as u8).into(),
        })
    }
}

fn as_in_shell(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}

fn open_process(pid: u32) -> Result<OwnedFd> {
    let id = Pid::from_raw(pid as i32).context("0 is no process")?;
    pidfd_open(id, PidfdFlags::empty()).map_err(|errno| match crate::tasks::process_of(pid) {
        Some(process) if process != pid => anyhow!("{pid} is a thread; its process is {process}"),
        _ if errno == Errno::SRCH => anyhow!("there is no process {pid}"),
        _ => anyhow!("cannot watch process {pid}: {errno}"),
    })
}

/// Searches `PATH` here, so that the child's trace does not begin with the failed tries.
fn find_program(name: &OsStr) -> Result<PathBuf> {
    let candidates: Vec<_> = match name.as_encoded_bytes().contains(&b'/') {
        true => vec![name.into()],
        false => {
            let path = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
            env::split_paths(&path)
                .map(|folder| Path::new(".").join(folder).join(name))
                .collect()
        }
    };
    let mut files = candidates
        .into_iter()
        .filter(|file| file.is_file())
        .peekable();
    let (reason, status) = match files.peek() {
        Some(_) => ("it is not executable", NOT_RUNNABLE),
        None => ("no such program", NOT_FOUND),
    };
    let found = files.find(|file| access(file, Access::EXEC_OK).is_ok());
    Ok(found.ok_or_else(|| Unstartable {
        message: format!("cannot run {name:?}: {reason}"),
        status,
    })?)
}
