// SPDX-License-Identifier: MIT OR Apache-2.0

//! Finds the ids by which the recorder knows a thread of another pid namespace. Those tell it from
//! other threads, and are the ones in perf's records.

use rftrace_child::process_ids;
use std::{fs, os::unix::fs::MetadataExt};

/// The inode of a process's pid namespace.
pub fn pid_namespace(process: &str) -> Option<u64> {
    Some(fs::metadata(format!("/proc/{process}/ns/pid")).ok()?.ino())
}

/// The process and the thread that are `pid` and `tid` in that namespace.
pub fn translate(namespace: u64, pid: u32, tid: u32) -> Option<(u32, u32)> {
    let innermost_id = |folder: String| {
        let status = fs::read(format!("/proc/{folder}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        status
            .lines()
            .find_map(|it| it.strip_prefix("NSpid:"))?
            .split_whitespace()
            .last()?
            .parse()
            .ok()
    };
    let mut members = process_ids().filter(|it| pid_namespace(&it.to_string()) == Some(namespace));
    let process = members.find(|it| innermost_id(it.to_string()) == Some(pid))?;
    let entries = fs::read_dir(format!("/proc/{process}/task"))
        .ok()?
        .flatten();
    let threads =
        Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()));
    // The newest is the likeliest.
    let thread = threads
        .into_iter()
        .rfind(|it| innermost_id(format!("{process}/task/{it}")) == Some(tid))?;
    Some((process, thread))
}
