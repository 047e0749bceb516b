// SPDX-License-Identifier: MIT OR Apache-2.0

//! Drives and reads a tracer from user space. Whatever works on rftrace's directory works on the
//! kernel's own too, so that the two can be compared.

pub mod bpf;
pub mod capture;
pub mod function;
pub mod graph;
pub mod matrix;
pub mod module;
pub mod nesting;
pub mod profile;
pub mod stats;
pub mod text;
pub mod tracefs;
pub mod workload;

use anyhow::{Context, Result};
use rustix::thread::{sched_setaffinity, CpuSet};

/// Moves the calling thread to one CPU, and keeps it there.
pub fn pin_to(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).with_context(|| format!("moving to CPU {cpu}"))
}
