// SPDX-License-Identifier: MIT OR Apache-2.0

//! The user-space side of the module in `tests/workload`.

use anyhow::{Context, Result};
use std::fs;

pub const DEVICE: &str = "/dev/workload";

/// Matches the functions of the workload's call trees, and not those that drive them.
pub const FUNCTIONS: &str = "wl_*";

/// The function of the kernel's own that `kernel_leaves` calls.
pub const KERNEL_LEAF: &str = "get_completed_synchronize_rcu";

/// Runs a command, such as `leaves 100`, in the calling thread.
pub fn run(command: impl AsRef<str>) -> Result<()> {
    let command = command.as_ref();
    fs::write(DEVICE, command).with_context(|| format!("running the workload's `{command}`"))
}

/// What the workload has counted by itself.
#[derive(Clone, Copy, Debug)]
pub struct Counters {
    /// Calls from hard interrupts, soft interrupts and NMIs.
    pub interrupts: [u64; 3],
    /// Tasks that wait in `wl_park`.
    pub parked: u64,
}

pub fn counters() -> Result<Counters> {
    let text = fs::read_to_string(DEVICE)?;
    let counter = |name: &str| -> Result<u64> {
        let value = text.lines().find_map(|line| line.strip_prefix(name));
        Ok(value.context("a counter is missing")?.trim().parse()?)
    };
    Ok(Counters {
        interrupts: [counter("hardirqs")?, counter("softirqs")?, counter("nmis")?],
        parked: counter("parked")?,
    })
}
