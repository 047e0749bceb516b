// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Peer`] is another tool's table of functions, for a trace in that tool's own format.

use crate::{
    command::{run, Usage},
    Trace,
};
use anyhow::{ensure, Result};

pub struct Peer {
    pub name: &'static str,
    /// How many times as fast rftrace must be, in wall time.
    pub target: f64,
    calls: u64,
    /// The calls in a line of its table.
    calls_in: fn(&str) -> Option<u64>,
}

impl Peer {
    /// Builds and records `program`, which is `random.c`. Its inputs must be there.
    pub fn uftrace(program: &str, calls: u64, target: f64) -> Result<Self> {
        run(&[
            "gcc", "-O1", "-pg", "-pthread", "-I.", "-o", "random", program,
        ])?;
        run(&[
            "sh",
            "-c",
            "uftrace record --no-libcall --no-event ./random <script",
        ])?;
        Ok(Self {
            name: "uftrace report",
            target,
            calls,
            calls_in: |line| line.split_whitespace().nth_back(1)?.parse().ok(),
        })
    }

    /// Exports `trace` as `trace.dat`.
    pub fn trace_cmd(rftrace: &str, trace: &Trace, target: f64) -> Result<Self> {
        run(&[rftrace, "export", "-i", &trace.path, "-o", "trace.dat"])?;
        Ok(Self {
            name: "trace-cmd report --profile",
            target,
            calls: trace.calls,
            calls_in: |line| {
                let (_, rest) = line.strip_prefix("  Event: func: ")?.split_once("() (")?;
                rest.split_once(')')?.0.parse().ok()
            },
        })
    }

    /// One report, which must count the same calls. trace-cmd leaves out the few that never return.
    pub fn report(&self) -> Result<Usage> {
        let (usage, table) = run(&Vec::from_iter(self.name.split(' ')))?;
        let calls: u64 = table.lines().filter_map(self.calls_in).sum();
        ensure!(
            calls.abs_diff(self.calls) < self.calls / 1000,
            "{} has {calls} calls, not {}",
            self.name,
            self.calls
        );
        Ok(usage)
    }
}
