// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Descendants`]: the command and all that it starts, down to daemons that outlive their parents.

#![allow(unsafe_code)]

use crate::Child;
use rustix::{
    fs::{open, Mode, OFlags},
    process::{getpid, set_child_subreaper, waitpid, Pid, WaitOptions},
};
use std::{
    ffi::CStr,
    fs,
    io::{self, Write},
    iter, mem,
    os::unix::process::ExitStatusExt,
    process::{self, ExitStatus},
    str,
};

/// Orphans become this process's children, so it can wait for the last.
pub struct Descendants {
    /// Children from before the command, such as a shell's `>(tee log)`. They may be waiting for this
    /// process to end.
    others: Vec<u32>,
}

impl Descendants {
    /// Call it before the command starts.
    pub fn adopt() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        let others = if ended_child().is_ok() {
            children()
        } else {
            Vec::new()
        };
        Ok(Self { others })
    }

    /// Reaps those that have ended, and gives each one's id and status.
    pub fn reap(&mut self, first: &mut Child) -> io::Result<Vec<(u32, ExitStatus)>> {
        let mut ended = Vec::new();
        while let Ok(Some(pid)) = ended_child() {
            let status = if pid == first.id() && !first.has_been_reaped() {
                first.wait()?
            } else {
                let waited = waitpid(Pid::from_raw(pid as i32), WaitOptions::empty())?;
                ExitStatus::from_raw(waited.map_or(0, |(_, status)| status.as_raw()))
            };
            ended.extend((!self.others.contains(&pid)).then_some((pid, status)));
            self.others.retain(|&other| other != pid);
        }
        Ok(ended)
    }

    /// Whether any has yet to be reaped.
    pub fn remain(&self) -> bool {
        ended_child().is_ok() && (self.others.is_empty() || !self.running().is_empty())
    }

    /// The ids of all that are there.
    pub fn running(&self) -> Vec<u32> {
        let own = process::id() as i32;
        let is_ours = |&pid: &u32| {
            let child = ancestry(pid as i32).take_while(|&it| it != own).last();
            let is_foreign =
                |child: i32| self.others.contains(&(child as u32)) || crate::witness::is(child);
            is_descendant(pid) && !child.is_none_or(is_foreign)
        };
        process_ids().filter(is_ours).collect()
    }
}

/// A child that waits to be reaped. Fails if there are no children at all.
fn ended_child() -> io::Result<Option<u32>> {
    // SAFETY: zeros are a valid `siginfo_t`, and stay if no child has ended.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        if libc::waitid(
            libc::P_ALL,
            0,
            &mut info,
            libc::WEXITED | libc::WNOHANG | libc::WNOWAIT,
        ) != 0
        {
            return Err(io::Error::last_os_error());
        }
        Ok(Some(info.si_pid() as u32).filter(|&pid| pid != 0))
    }
}

/// Every process in `/proc`.
pub fn process_ids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn children() -> Vec<u32> {
    let own = process::id() as i32;
    process_ids()
        .filter(|&pid| parent(pid as i32) == Some(own))
        .collect()
}

/// Whether this process has started that one, directly or not.
pub fn is_descendant(pid: u32) -> bool {
    ancestry(pid as i32)
        .skip(1)
        .any(|it| it == process::id() as i32)
}

/// The process, its parent, and so on. It allocates nothing, since a signal handler calls it.
pub(crate) fn ancestry(pid: i32) -> impl Iterator<Item = i32> {
    iter::successors(Some(pid), |&pid| parent(pid))
}

fn parent(pid: i32) -> Option<i32> {
    let (mut path, mut stat) = ([0; 32], [0; 128]);
    write!(&mut path[..], "/proc/{pid}/stat").ok()?;
    let path = CStr::from_bytes_until_nul(&path).ok()?;
    let file = open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    rustix::io::read(file, &mut stat[..]).ok()?;
    // PID (NAME) STATE PARENT
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    fields.split(' ').nth(2)?.parse().ok()
}
