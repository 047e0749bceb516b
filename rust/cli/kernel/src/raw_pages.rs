// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`RawPages`] reads one CPU's ring buffer as pages of the raw format.

use crate::tracer_dir::TracerDir;
use anyhow::{Context, Result};
use rftrace_format::page::Page;
use rustix::{
    fs::{open, Mode, OFlags},
    io::{fcntl_dupfd_cloexec, Errno},
    process::{getrlimit, setrlimit, Resource, Rlimit},
};
use std::os::fd::OwnedFd;

/// More descriptors than a command needs besides its pipes.
const SPARE_FILES: u64 = 64;

/// The most that the module delivers at once.
const PAGES_PER_READ: usize = 8;

/// An open `trace_pipe_raw` or `trace_raw`.
pub(crate) struct RawPages {
    pub(crate) cpu: u16,
    file: OwnedFd,
}

impl RawPages {
    /// Opens `per_cpu/cpuN/FILE`.
    fn open(dir: &TracerDir, cpu: u16, file: &str) -> Result<Self> {
        let name = format!("per_cpu/cpu{cpu}/{file}");
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = open(dir.path(&name), flags, Mode::empty())
            .map_err(|errno| dir.error(errno.into(), "open", &name))?;
        Ok(Self { cpu, file })
    }

    /// Opens the consuming reader of every CPU.
    pub(crate) fn open_pipes(dir: &TracerDir) -> Result<Vec<Self>> {
        Self::open_all(dir, dir.cpus()?, "trace_pipe_raw")
    }

    /// Has the module copy what every CPU's buffer holds now. Reading that consumes nothing.
    pub(crate) fn open_copies(dir: &TracerDir) -> Result<Vec<Self>> {
        // Copying can itself be traced, and would overwrite this CPU's events, so those come first.
        let (mut cpus, own) = (dir.cpus()?, rustix::thread::sched_getcpu());
        cpus.sort_by_key(|&cpu| usize::from(cpu) != own);
        Self::open_all(dir, cpus, "trace_raw")
    }

    fn open_all(dir: &TracerDir, cpus: Vec<u16>, file: &str) -> Result<Vec<Self>> {
        let open_one = |cpu| Self::open(dir, cpu, file);
        let limit = getrlimit(Resource::Nofile);
        // With `--event`, each CPU has two pipes.
        let count = 2 * cpus.len() as u64;
        let Some(low_limit) = limit.current.filter(|&files| files < count + SPARE_FILES) else {
            return cpus.into_iter().map(open_one).collect();
        };
        // The pipes get descriptors above the limit, so that children inherit the limit unchanged.
        let raised = Rlimit {
            current: Some(low_limit + count),
            maximum: limit.maximum.map(|files| files.max(low_limit + count)),
        };
        setrlimit(Resource::Nofile, raised).with_context(|| {
            format!(
                "the CPUs need up to {count} files, and 'ulimit -n' cannot be raised from {low_limit}"
            )
        })?;
        let open_above_limit = |cpu| {
            let file = fcntl_dupfd_cloexec(open_one(cpu)?.file, low_limit.try_into()?)?;
            Ok(Self { cpu, file })
        };
        let files = cpus.into_iter().map(open_above_limit).collect();
        setrlimit(Resource::Nofile, limit)?;
        files
    }

    /// Fills the start of `pages` without waiting, and returns how many it has filled. It leaves
    /// some unfilled only if the buffer has no more.
    pub(crate) fn read(&self, pages: &mut [Page]) -> Result<usize> {
        let mut filled = 0;
        for part in pages.chunks_mut(PAGES_PER_READ) {
            let count = self.read_once(part)?;
            filled += count;
            // A further read would only fetch again the page that the writer is filling.
            if count < part.len() {
                break;
            }
        }
        Ok(filled)
    }

    fn read_once(&self, pages: &mut [Page]) -> Result<usize> {
        Ok(self.read_bytes(bytemuck::cast_slice_mut(pages))? / size_of::<Page>())
    }

    /// Reads once, without waiting. From an instance of ftrace's, that gives one of its own pages.
    pub(crate) fn read_bytes(&self, buffer: &mut [u8]) -> Result<usize> {
        match rustix::io::read(&self.file, buffer) {
            Ok(bytes) => Ok(bytes),
            // A CPU that has never been online gives ENODEV.
            Err(Errno::AGAIN | Errno::INTR | Errno::NODEV) => Ok(0),
            Err(errno) => {
                Err(errno).with_context(|| format!("cannot read the events of CPU {}", self.cpu))
            }
        }
    }
}

#[test]
fn reading_goes_on_until_the_module_has_no_more() {
    use rftrace_format::page::PAGE_WORDS;

    // Like the module, a datagram socket gives one batch to a read, however much room there is.
    let (module, file) = std::os::unix::net::UnixDatagram::pair().unwrap();
    file.set_nonblocking(true).unwrap();
    for count in [PAGES_PER_READ, PAGES_PER_READ, 3, 1] {
        module.send(&vec![1; count * size_of::<Page>()]).unwrap();
    }
    let pipe = RawPages {
        cpu: 0,
        file: file.into(),
    };
    let mut pages = vec![[0; PAGE_WORDS]; 100];
    let counts = [(); 3].map(|()| pipe.read(&mut pages).unwrap());
    assert_eq!(counts, [2 * PAGES_PER_READ + 3, 1, 0]);
}
