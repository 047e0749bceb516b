// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Usage`] is what a command takes, with the children that it has waited for.

use anyhow::{ensure, Context, Result};
use std::{
    io::{self, Read, Seek},
    mem,
    process::{Command, Stdio},
    time::Instant,
};

#[derive(Clone, Copy)]
pub struct Usage {
    pub wall_ns: f64,
    /// User and system time, of all threads.
    pub cpu_ns: f64,
    pub peak_bytes: f64,
}

impl Usage {
    /// The median of each time, or the lower of two, and the greatest peak.
    pub fn summary(runs: &[Self]) -> Self {
        let sorted = |figure: fn(&Self) -> f64| {
            let mut figures = Vec::from_iter(runs.iter().map(figure));
            figures.sort_by(f64::total_cmp);
            figures
        };
        Self {
            wall_ns: sorted(|run| run.wall_ns)[(runs.len() - 1) / 2],
            cpu_ns: sorted(|run| run.cpu_ns)[(runs.len() - 1) / 2],
            peak_bytes: sorted(|run| run.peak_bytes)[runs.len() - 1],
        }
    }
}

/// Runs a command, which must succeed, and gives its output too.
pub fn run(command: &[&str]) -> Result<(Usage, String)> {
    let (mut errors, start) = (tempfile::tempfile()?, Instant::now());
    let child = (Command::new(command[0]).args(&command[1..]))
        .stdout(Stdio::piped())
        .stderr(errors.try_clone()?)
        .spawn()
        .with_context(|| format!("cannot run {}", command[0]))?;
    let (pid, mut output, mut status) = (child.id() as i32, String::new(), 0);
    (child.stdout.context("no output")?).read_to_string(&mut output)?;
    // SAFETY: `rusage` holds only integers, and `wait4` is given pointers to live values.
    let (waited, usage) = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        (libc::wait4(pid, &mut status, 0, &mut usage), usage)
    };
    let wall_ns = start.elapsed().as_nanos() as f64;
    errors.rewind()?;
    let errors = io::read_to_string(errors)?;
    ensure!((waited, status) == (pid, 0), "{command:?} failed: {errors}");
    let ns = |time: libc::timeval| time.tv_sec as f64 * 1e9 + time.tv_usec as f64 * 1e3;
    let usage = Usage {
        wall_ns,
        cpu_ns: ns(usage.ru_utime) + ns(usage.ru_stime),
        peak_bytes: usage.ru_maxrss as f64 * 1024.0,
    };
    Ok((usage, output))
}
