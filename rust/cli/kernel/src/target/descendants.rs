// SPDX-License-Identifier: MIT OR Apache-2.0

//! The traced processes that outlive those that were asked for, as a daemon does its starter.

use crate::tracer_dir::TracerDir;
use anyhow::Result;
use rftrace_analysis::show::{escaped, listed};
use std::fs;

/// How many are named in a message.
const MAX_NAMED: usize = 5;

/// A process that is running.
pub struct Descendant {
    pub(super) pid: u32,
    name: String,
}

/// Those that are running. The module's list has followed every fork.
pub(super) fn running(dir: &TracerDir) -> Result<Vec<Descendant>> {
    let list = dir.read("set_process")?;
    let pids = list.lines().filter_map(|line| line.parse().ok());
    Ok(pids.filter_map(describe).collect())
}

/// `None` if the process has ended.
pub fn describe(pid: u32) -> Option<Descendant> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
    // A leader is a zombie while its other threads run on.
    let has_ended = field("State:\t")?.starts_with(['Z', 'X']) && field("Threads:\t")? == "1";
    let name = escaped(field("Name:\t")?).into();
    (!has_ended).then_some(Descendant { pid, name })
}

/// Such as `nginx-12, nginx-13 and 2 more`.
pub fn names(descendants: &[Descendant]) -> String {
    let name = |it: &Descendant| format!("{}-{}", it.name, it.pid);
    listed(descendants.iter().map(name), MAX_NAMED)
}
