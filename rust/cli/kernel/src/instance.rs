// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Instance`] is the tracer that one command has to itself. It starts with the module's defaults,
//! and is removed at the end, so no other tracer is touched and nothing has to be restored.

mod temporary;

pub(crate) use temporary::{is_temporary, TemporaryDir};

use crate::{
    module, say,
    tracer_dir::{field, instance_names, TracerDir},
};
use anyhow::{bail, ensure, Context, Result};
use std::{
    cell::{Cell, OnceCell},
    fs::{self, File},
    io::Write,
    sync::{Arc, Weak},
};

/// Dropping it stops the tracer and removes the instance. Close the instance's files first.
pub(crate) struct Instance {
    /// For [`Self::tracing_on`]. It comes first, since it must be closed before the removal.
    tracing_on: Arc<File>,
    /// The `tracing_on` of ftrace's instance for `--event`.
    events_on: OnceCell<Weak<File>>,
    temporary: TemporaryDir,
    /// `--force`.
    stops_top_level: bool,
    /// The count in `changes` after this process's latest write.
    own_changes: Cell<u64>,
    /// A file that another program has written while this one was recording.
    foreign_change: OnceCell<String>,
}

impl Instance {
    /// Loads the module if needed, and makes a paused instance with no tracer.
    pub(crate) fn create(stops_top_level: bool) -> Result<Self> {
        module::ensure_loaded()?;
        let is_disabled = fs::read(module::FTRACE_ENABLED).is_ok_and(|text| text.starts_with(b"0"));
        ensure!(
            !is_disabled,
            "function tracing is switched off: sysctl kernel.ftrace_enabled=1"
        );
        let temporary = TemporaryDir::create()?;
        let instance = Self {
            tracing_on: Arc::new(temporary.dir().open_for_writing("tracing_on")?),
            events_on: OnceCell::new(),
            temporary,
            stops_top_level,
            own_changes: Cell::new(0),
            foreign_change: OnceCell::new(),
        };
        instance.switch_off()?;
        Ok(instance)
    }

    pub(crate) fn dir(&self) -> &TracerDir {
        self.temporary.dir()
    }

    /// Each open `tracing_on`, for a child to write just before its `execve`. The references are weak,
    /// since a `Command` keeps its hooks, and an open file would keep its instance from being removed.
    pub(crate) fn tracing_on(&self) -> Vec<Weak<File>> {
        let events_on = self.events_on.get().cloned().into_iter();
        Vec::from_iter(events_on.chain([Arc::downgrade(&self.tracing_on)]))
    }

    /// Switches the `tracing_on` of an instance of ftrace's too, just before this one's. So no call at
    /// the start lacks its events, and no event at the end lies in a call that has returned unseen.
    pub(crate) fn switch_along(&self, events_on: &Arc<File>) {
        self.events_on.get_or_init(|| Arc::downgrade(events_on));
    }

    fn switch_events(&self, value: &[u8]) -> Result<()> {
        let file = self.events_on.get().and_then(Weak::upgrade);
        let written = file.map_or(Ok(()), |file| (&*file).write_all(value));
        written.context("cannot switch the trace events on or off")
    }

    /// Patches the kernel. Nothing is recorded until [`Self::resume`].
    pub(crate) fn start(&self, tracer: &str) -> Result<()> {
        self.check_other_tracers()?;
        self.dir().write("current_tracer", tracer)
    }

    /// Warns of other tracers, since an instance takes only its own cost out of its times. `--force`
    /// acts here, and no earlier, so that a misspelt filter does not cost the top level its trace.
    fn check_other_tracers(&self) -> Result<()> {
        let top_level = TracerDir::top_level();
        match &*top_level.read("current_tracer")? {
            "nop" => {}
            _ if self.stops_top_level => top_level.write("current_tracer", "nop")?,
            tracer => say(format_args!(
                "note: {tracer} is running at the top level, and its cost stays in these times; --force stops it"
            )),
        }
        // Their files are not read, since that could make their owner's `rmdir` fail.
        let others = instance_names()?.len().saturating_sub(1);
        if others > 0 {
            say(format_args!(
                "note: the cost of any tracer in the other instances ({others}) stays in these times; 'rftrace doctor' lists them"
            ));
        }
        Ok(())
    }

    /// Traces only these processes, with their threads and their future children.
    pub(crate) fn follow(&self, processes: &[u32]) -> Result<()> {
        self.dir().write("options/function-fork", "1")?;
        let words: Vec<_> = processes.iter().map(u32::to_string).collect();
        self.dir().write("set_process", &words.join(" "))
    }

    /// Keeps the threads that this process has now out of the trace.
    pub(crate) fn exclude_self(&self) -> Result<()> {
        let threads = fs::read_dir("/proc/self/task")?.flatten();
        let words: Vec<_> = threads
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        self.dir().write("set_ftrace_notrace_pid", &words.join(" "))
    }

    pub(crate) fn resume(&self) -> Result<()> {
        self.switch_events(b"1")?;
        self.dir().write("tracing_on", "1")
    }

    /// Stops recording, and notes whether another program has changed a setting since it began.
    pub(crate) fn pause(&self) -> Result<()> {
        let changes = self.changes()?;
        if changes.count != self.own_changes.get() {
            self.foreign_change.get_or_init(|| changes.latest_file);
        }
        self.switch_off()
    }

    fn switch_off(&self) -> Result<()> {
        self.switch_events(b"0")?;
        self.dir().write("tracing_on", "0")?;
        self.own_changes.set(self.changes()?.count);
        Ok(())
    }

    /// Like dropping it, but fails if the kernel has stopped the recording, or another program has
    /// changed a setting during it.
    pub(crate) fn remove(self) -> Result<()> {
        if let Some(file) = self.foreign_change.get() {
            if let Some(cause) = stop_by_kernel(file) {
                bail!(
                    "{cause} stopped the tracing, so the result ends there; dmesg has the report"
                );
            }
            bail!("another program changed {file} while tracing, so the result is incomplete");
        }
        Ok(())
    }

    fn changes(&self) -> Result<Changes> {
        Changes::read(self.dir())
    }
}

/// Whether a warning or an oops has stopped the recording in `dir`.
pub(crate) fn is_stopped_by_kernel(dir: &TracerDir) -> Result<bool> {
    Ok(stop_by_kernel(&Changes::read(dir)?.latest_file).is_some())
}

/// The cause of the latest change, if it was the kernel's doing.
fn stop_by_kernel(latest: &str) -> Option<&'static str> {
    match latest {
        "traceoff_on_warning" => Some("a kernel warning (kernel.traceoff_on_warning)"),
        "oops" => Some("a kernel oops (kernel.ftrace_dump_on_oops)"),
        _ => None,
    }
}

/// The file `changes`, which counts the writes to settings while `tracing_on` is 1.
struct Changes {
    count: u64,
    latest_file: String,
}

impl Changes {
    fn read(dir: &TracerDir) -> Result<Self> {
        let text = dir.read("changes")?;
        let latest_file = text.split_once("latest: ").map_or("", |(_, file)| file);
        Ok(Self {
            count: field(&text, "count").context("changes has no 'count'")?,
            latest_file: latest_file.into(),
        })
    }
}
