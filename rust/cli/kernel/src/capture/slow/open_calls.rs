// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`OpenCalls`] asks the module for the calls that have passed the limit and are still running, and
//! remembers them until they return.

use crate::{capture::reader::Found, tracer_dir::TracerDir};
use anyhow::Result;
use rftrace_format::tree::Captured;
use std::{
    collections::HashMap,
    mem,
    time::{Duration, Instant},
};

const FILE: &str = "capture_running";

/// The module visits every task, so asking takes at most a tenth of the time.
const INTERVAL: Duration = Duration::from_millis(50);
const REST_PER_VISIT: u32 = 9;

/// A call's task, its function and its tree's id.
type Key = (u32, u32, u64);

pub(super) struct OpenCalls {
    /// Whether each was still running at the end.
    calls: HashMap<Key, bool>,
    next_visit: Instant,
    /// Whether an open call has arrived since the last tick, so that more may be in the buffers.
    are_arriving: bool,
    is_ending: bool,
}

impl OpenCalls {
    pub(super) fn new() -> Self {
        Self {
            calls: HashMap::new(),
            next_visit: Instant::now() + INTERVAL,
            are_arriving: false,
            is_ending: false,
        }
    }

    /// Hears of a tree, whether or not its root has returned.
    pub(super) fn note(&mut self, found: &Found<'_>, root: &Captured) {
        let key = (found.task.pid, root.function.bits(), found.tree.call_id());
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
        if mem::take(&mut self.are_arriving) || start < self.next_visit {
            return Ok(());
        }
        if !ask(dir, "new")? {
            self.next_visit = Instant::now() + INTERVAL.max(start.elapsed() * REST_PER_VISIT);
        }
        Ok(())
    }

    /// Asks for all of them again. Returns whether more will come once the buffers have been read.
    pub(super) fn finish(&mut self, dir: &TracerDir) -> Result<bool> {
        let has_begun = mem::replace(&mut self.is_ending, true);
        ask(dir, if has_begun { "new" } else { "all" })
    }

    /// How many have been shown and have not returned. A task can also end inside its call.
    pub(super) fn unreturned(&self) -> u64 {
        self.calls.len() as u64
    }

    /// How many of those were there at the end.
    pub(super) fn still_running(&self) -> usize {
        self.calls.values().filter(|&&was_there| was_there).count()
    }
}

/// Returns whether the module has left some for the next request.
fn ask(dir: &TracerDir, which: &str) -> Result<bool> {
    dir.write(FILE, which)?;
    Ok(dir.read(FILE)? == "more")
}
