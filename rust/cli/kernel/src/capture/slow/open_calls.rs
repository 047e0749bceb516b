// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`OpenCalls`] asks the module for the calls that have passed the limit and are still running, and
//! remembers them until they return.

use crate::{capture::reader::CapturedTree, tracer_dir::TracerDir};
use anyhow::Result;
use rftrace_format::tree::Captured;
use std::{
    collections::HashMap,
    mem,
    time::{Duration, Instant},
};

const FILE: &str = "capture_running";

/// Each request makes the module scan every task, so requests take at most a tenth of the time.
const INTERVAL: Duration = Duration::from_millis(50);
const IDLE_PER_SCAN: u32 = 9;

#[derive(PartialEq, Eq, Hash)]
struct CallKey {
    pid: u32,
    function: u32,
    call_id: u64,
}

pub(super) struct OpenCalls {
    /// For each call, whether it was still running at the end.
    calls: HashMap<CallKey, bool>,
    next_scan: Instant,
    /// Whether an open call has arrived since the last tick, so that more may be in the buffers.
    are_arriving: bool,
    is_ending: bool,
}

impl OpenCalls {
    pub(super) fn new() -> Self {
        Self {
            calls: HashMap::new(),
            next_scan: Instant::now() + INTERVAL,
            are_arriving: false,
            is_ending: false,
        }
    }

    /// Adds an open root, or forgets one that has returned.
    pub(super) fn update(&mut self, captured: &CapturedTree<'_>, root: &Captured) {
        let key = CallKey {
            pid: captured.task.pid,
            function: root.function.bits(),
            call_id: captured.tree.call_id(),
        };
        if root.is_open {
            self.are_arriving = true;
            self.calls.insert(key, self.is_ending);
        } else {
            self.calls.remove(&key);
        }
    }

    /// Asks for the calls that have not been shown yet, if it is time to.
    pub(super) fn tick(&mut self, dir: &TracerDir) -> Result<()> {
        let start = Instant::now();
        if mem::take(&mut self.are_arriving) || start < self.next_scan {
            return Ok(());
        }
        if !request(dir, "new")? {
            self.next_scan = Instant::now() + INTERVAL.max(start.elapsed() * IDLE_PER_SCAN);
        }
        Ok(())
    }

    /// Asks for all of them again. Returns whether more will come once the buffers have been read.
    pub(super) fn finish(&mut self, dir: &TracerDir) -> Result<bool> {
        let has_begun = mem::replace(&mut self.is_ending, true);
        request(dir, if has_begun { "new" } else { "all" })
    }

    /// How many have been shown and have not returned. A task can also end inside its call.
    pub(super) fn unreturned(&self) -> u64 {
        self.calls.len() as u64
    }

    /// How many of those were still running at the end.
    pub(super) fn still_running(&self) -> usize {
        self.calls
            .values()
            .filter(|&&was_running| was_running)
            .count()
    }
}

/// Requests the `new` open calls, or `all`. Returns whether some did not fit in the buffers.
fn request(dir: &TracerDir, which: &str) -> Result<bool> {
    dir.write(FILE, which)?;
    Ok(dir.read(FILE)? == "more")
}
