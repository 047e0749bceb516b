// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sole use of the module for a while: a [`Instance`] starts from the defaults, and leaves every
//! setting as it found it.

use crate::{
    module,
    settings::Settings,
    tracer_dir::{field, TracerDir},
    watchdog::{RestoreLock, Watchdog},
};
use anyhow::{bail, ensure, Context, Result};
use rustix::{
    fs::{flock, FlockOperation},
    io::Errno,
    process::Pid,
};
use std::{
    cell::{Cell, OnceCell},
    fs::{self, File},
};

/// Holds the module, and keeps other rftrace commands out.
pub(crate) struct Instance {
    dir: TracerDir,
    found: Option<Settings>,
    /// The count in the module's `changes` that this process knows of.
    known_changes: Cell<u64>,
    /// A file that another program has changed while this one was recording.
    interference: OnceCell<String>,
    watchdog: Watchdog,
    _lock: File,
}

impl Instance {
    /// Loads the module if needed. A tracer that runs is stopped only with `force`.
    pub(crate) fn create(force: bool) -> Result<Self> {
        module::ensure_loaded()?;
        let is_disabled = fs::read(module::FTRACE_ENABLED).is_ok_and(|text| text.starts_with(b"0"));
        ensure!(
            !is_disabled,
            "function tracing is switched off: sysctl kernel.ftrace_enabled=1"
        );
        let lock = File::open(TracerDir::top_level().path("current_tracer"))
            .map_err(|error| TracerDir::top_level().error(error, "open", "current_tracer"))?;
        match flock(&lock, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => {
                bail!("the tracer is in use by another rftrace command; wait for that to end")
            }
            other => other?,
        }
        let restore_lock = RestoreLock::acquire()?;
        let found = Settings::read()?;
        check_idle(&found, force)?;
        let watchdog = Watchdog::start(&found, restore_lock, &lock)?;
        let dir = TracerDir::top_level();
        drop(
            crate::raw_pages::RawPages::open_pipes(&dir)
                .context("the tracer is in use: another program is reading its trace_pipe")?,
        );
        let instance = Self {
            dir,
            found: Some(found),
            known_changes: Cell::new(0),
            interference: OnceCell::new(),
            watchdog,
            _lock: lock,
        };
        Settings::defaults()?.apply()?;
        instance.known_changes.set(changes()?.0);
        Ok(instance)
    }

    pub(crate) fn dir(&self) -> &TracerDir {
        &self.dir
    }

    /// Patches the kernel. Nothing is recorded until [`Self::resume`].
    pub(crate) fn start(&self, tracer: &str) -> Result<()> {
        let available = TracerDir::top_level().read("available_tracers")?;
        ensure!(
            available.split(' ').any(|name| name == tracer),
            "the loaded module has no {tracer} tracer; it is older than this command, so reload it"
        );
        TracerDir::top_level().write("current_tracer", tracer)
    }

    /// Traces only these processes, with their threads and their future children.
    pub(crate) fn follow(&self, processes: &[u32]) -> Result<()> {
        TracerDir::top_level().write("options/function-fork", "1")?;
        let words: Vec<_> = processes.iter().map(u32::to_string).collect();
        TracerDir::top_level().write("set_process", &words.join(" "))
    }

    /// Keeps the threads that this process has now out of the trace.
    pub(crate) fn exclude_self(&self) -> Result<()> {
        let threads = fs::read_dir("/proc/self/task")?.flatten();
        let words: Vec<_> = threads
            .filter_map(|entry| entry.file_name().into_string().ok())
            .chain([self.watchdog().as_raw_nonzero().to_string()])
            .collect();
        TracerDir::top_level().write("set_ftrace_notrace_pid", &words.join(" "))
    }

    /// A child of this process that is no part of the traced command, and outlives it.
    pub(crate) fn watchdog(&self) -> Pid {
        self.watchdog.pid()
    }

    pub(crate) fn resume(&self) -> Result<()> {
        TracerDir::top_level().write("tracing_on", "1")
    }

    pub(crate) fn pause(&self) -> Result<()> {
        self.interference()?;
        TracerDir::top_level().write("tracing_on", "0")?;
        self.known_changes.set(changes()?.0);
        Ok(())
    }

    /// What another program has changed during the recording so far, if anything.
    pub(crate) fn interference(&self) -> Result<Option<&str>> {
        let (count, latest) = changes()?;
        if count != self.known_changes.get() {
            self.interference.get_or_init(|| latest);
        }
        Ok(self.interference.get().map(String::as_str))
    }

    /// Like dropping it, but a failure is the caller's to report. Interference is one.
    pub(crate) fn remove(mut self) -> Result<()> {
        self.restore()?;
        if let Some(file) = self.interference.get() {
            bail!("another program changed {file} while tracing, so the result is incomplete");
        }
        Ok(())
    }

    fn restore(&mut self) -> Result<()> {
        let restored = self.found.take().map_or(Ok(()), |found| found.apply());
        restored.map_err(|error| error.context("cannot restore the module's settings"))
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Err(error) = self.restore() {
            crate::say(format_args!("{error:#}"));
        }
    }
}

/// The count in `changes`, and the file that was changed last.
fn changes() -> Result<(u64, String)> {
    let text = TracerDir::top_level().read("changes")?;
    let count = field(&text, "count").context("changes has no 'count'")?;
    let latest = text.split_once("latest: ").map_or("", |(_, file)| file);
    Ok((count, latest.into()))
}

fn check_idle(found: &Settings, force: bool) -> Result<()> {
    let directory = TracerDir::top_level();
    if let Some(command) = found.first_command() {
        let action = command.rsplit(':').nth(1).unwrap_or_default();
        bail!(
            "the tracer is in use: set_ftrace_filter has the command {command}\n\
             To remove it: echo '!*:{action}' >> {directory}/set_ftrace_filter"
        );
    }
    let tracer = found.tracer();
    ensure!(
        force || tracer == "nop",
        "the tracer is in use: {tracer} is running\n\
         Stop it with 'echo nop > {directory}/current_tracer', or add --force.\n\
         Either discards what it has recorded."
    );
    Ok(())
}
