// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`EventNotes`] gives a trace file the tasks and the constant strings that its events refer to.

use crate::{tasks::process_of, tracer_dir::TracerDir};
use anyhow::Result;
use rftrace_file::{Note, Thread};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs, mem,
    os::unix::fs::MetadataExt,
};

/// The kernel's `PROC_PID_INIT_INO`.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Default)]
pub(super) struct EventNotes {
    threads: BTreeSet<u32>,
    /// Those that `/proc` did not have.
    unnamed: BTreeSet<u32>,
    strings: BTreeSet<u64>,
}

impl EventNotes {
    /// Names those of `pids` that are new. An untraced task is in no record of the module's.
    pub(super) fn threads(&mut self, pids: &[u32]) -> Option<Note> {
        let new = pids
            .iter()
            .filter(|&&it| it != 0 && self.threads.insert(it));
        let mut threads = Vec::new();
        for &tid in new {
            match from_proc(tid) {
                Some(thread) => threads.push(thread),
                None => _ = self.unnamed.insert(tid),
            }
        }
        (!threads.is_empty()).then_some(Note::Threads { threads })
    }

    /// Names the remaining threads as far as ftrace remembers them.
    pub(super) fn unnamed_threads(&mut self) -> Option<Note> {
        let unnamed = Some(mem::take(&mut self.unnamed)).filter(|it| !it.is_empty())?;
        let saved = TracerDir::ftrace().read("saved_cmdlines").ok()?;
        let thread = |line: &str| {
            let (tid, name) = line.split_once(' ')?;
            let tid = tid.parse().ok().filter(|tid| unnamed.contains(tid))?;
            let name = name.into();
            Some(Thread {
                tid,
                pid: tid,
                name,
            })
        };
        let threads = saved.lines().filter_map(thread).collect();
        Some(Note::Threads { threads })
    }

    /// The strings at those `addresses` that are new. The kernel lists those that it means tools to know.
    pub(super) fn strings(&mut self, addresses: &[u64]) -> Result<Option<Note>> {
        let new = BTreeSet::from_iter(addresses.iter().filter(|&&it| self.strings.insert(it)));
        if new.is_empty() {
            return Ok(None);
        }
        let mut all = printk_formats(&TracerDir::ftrace().read("printk_formats")?);
        all.retain(|address, _| new.contains(address));
        let strings = Vec::from_iter(all);
        Ok((!strings.is_empty()).then_some(Note::Strings { strings }))
    }
}

/// Whether this process knows tasks by the ids that events have.
fn has_global_pids() -> bool {
    fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() == INITIAL_PID_NAMESPACE)
}

/// This process's threads, or none in a pid namespace, which hides their ids.
pub(super) fn own_threads() -> BTreeSet<u32> {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten();
    let ids = threads.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    ids.filter(|_| has_global_pids()).collect()
}

fn from_proc(tid: u32) -> Option<Thread> {
    let pid = process_of(tid).filter(|_| has_global_pids())?;
    let name = fs::read(format!("/proc/{tid}/comm")).ok()?;
    let name = String::from_utf8_lossy(name.strip_suffix(b"\n")?).into();
    Some(Thread { tid, pid, name })
}

fn printk_formats(text: &str) -> BTreeMap<u64, String> {
    let entry = |line: &str| {
        let (address, quoted) = line.strip_prefix("0x")?.split_once(" : \"")?;
        let text = quoted.strip_suffix('"')?.replace("\\\"", "\"");
        let text = text.replace("\\n", "\n").replace("\\t", "\t");
        Some((u64::from_str_radix(address, 16).ok()?, text))
    };
    text.lines().filter_map(entry).collect()
}
