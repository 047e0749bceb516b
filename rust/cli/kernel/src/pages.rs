// SPDX-License-Identifier: MIT OR Apache-2.0

//! Taking raw pages out of the module's buffers.

use crate::control;
use anyhow::{bail, Context, Result};
use rftrace_format::page::Page;
use rustix::{
    fs::{open, Mode, OFlags},
    io::{fcntl_dupfd_cloexec, Errno},
    process::{getrlimit, setrlimit, Resource, Rlimit},
};
use std::{fmt, os::fd::OwnedFd};

/// More than a command opens besides its pipes.
const SPARE_FILES: u64 = 64;

/// One CPU's `trace_pipe_raw`.
pub(crate) struct Pipe {
    pub(crate) cpu: u16,
    file: OwnedFd,
}

impl Pipe {
    pub(crate) fn open_all() -> Result<Vec<Self>> {
        let (cpus, limit) = (control::cpus()?, getrlimit(Resource::Nofile));
        let count = cpus.len() as u64;
        let Some(tight) = limit.current.filter(|&files| files < count + SPARE_FILES) else {
            return cpus.into_iter().map(Self::open).collect();
        };
        // The pipes go above the limit, which stays as it was for this process and its children.
        let raised = Rlimit {
            current: Some(tight + count),
            maximum: limit.maximum.map(|files| files.max(tight + count)),
        };
        setrlimit(Resource::Nofile, raised).with_context(|| {
            format!("{count} CPUs need a file each, and 'ulimit -n' cannot be raised from {tight}")
        })?;
        let open_above = |cpu| {
            let file = fcntl_dupfd_cloexec(Self::open(cpu)?.file, tight.try_into()?)?;
            Ok(Self { cpu, file })
        };
        let pipes = cpus.into_iter().map(open_above).collect();
        setrlimit(Resource::Nofile, limit)?;
        pipes
    }

    fn open(cpu: u16) -> Result<Self> {
        let name = format!("per_cpu/cpu{cpu}/trace_pipe_raw");
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        match open(control::path(&name), flags, Mode::empty()) {
            Ok(file) => Ok(Self { cpu, file }),
            Err(Errno::BUSY) => {
                bail!("the tracer is in use: another program is reading its trace_pipe")
            }
            Err(errno) => Err(control::failure(errno.into(), "open", &name)),
        }
    }

    /// Fills the start of `pages` with what has arrived, and says how many those are.
    pub(crate) fn read(&self, pages: &mut [Page]) -> Result<usize> {
        match rustix::io::read(&self.file, bytemuck::cast_slice_mut::<_, u8>(pages)) {
            Ok(bytes) => Ok(bytes / size_of::<Page>()),
            // The last is for a CPU that has never been online.
            Err(Errno::AGAIN | Errno::INTR | Errno::NODEV) => Ok(0),
            Err(errno) => {
                Err(errno).with_context(|| format!("cannot read the events of CPU {}", self.cpu))
            }
        }
    }
}

/// What became of the kernel's events.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// Events that were read.
    pub events: u64,
    /// Events that were overwritten or dropped first.
    pub lost: u64,
    /// Calls that were too deep for a task's return stack.
    pub skipped: u64,
    /// Functions that were muted or promoted.
    pub retiered: u64,
}

impl Totals {
    pub(crate) fn read() -> Result<Self> {
        let mut totals = Self::default();
        for cpu in control::cpus()? {
            let stats = control::read(&format!("per_cpu/cpu{cpu}/stats"))?;
            let field = |name| {
                control::field(&stats, name).with_context(|| format!("stats has no '{name}'"))
            };
            totals.events += field("read events")?;
            totals.lost += field("overrun")? + field("dropped events")?;
            totals.skipped += field("skipped calls")?;
        }
        Ok(totals)
    }

    /// Says how to lose less, if anything was lost.
    pub fn warn(&self) {
        if self.lost > 0 {
            crate::say(format_args!(
                "warning: {} events were lost; raise --buffer-size, or trace less with -l, -g or --depth",
                self.lost
            ));
        }
        if self.skipped > 0 {
            crate::say(format_args!(
                "warning: {} calls were too deep for the kernel's return stack",
                self.skipped
            ));
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} events, {} lost", self.events, self.lost)
    }
}
