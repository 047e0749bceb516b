// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each [`Tracer`], the [`Setting`]s that it is measured under, and its comparison with ftrace's.

use crate::arch::{CLOCKS, GOALS};
use anyhow::{ensure, Context, Result};
use rftrace_testkit::tracefs::{Tracefs, FTRACE, RFTRACE};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tracer {
    Function,
    FunctionGraph,
    CallGraph,
    Capture,
}

impl fmt::Display for Tracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Function => "function",
            Self::FunctionGraph => "function_graph",
            Self::CallGraph => "call_graph",
            Self::Capture => "capture",
        })
    }
}

impl Tracer {
    pub const ALL: [Self; 4] = [
        Self::Function,
        Self::FunctionGraph,
        Self::CallGraph,
        Self::Capture,
    ];
    /// Those that write events for each call. The kernel has them too.
    pub const WRITERS: [Self; 2] = [Self::Function, Self::FunctionGraph];
    /// Those that do not. The kernel's `function_graph` is their peer.
    pub const FOLLOWERS: [Self; 2] = [Self::CallGraph, Self::Capture];

    pub fn events_per_call(self) -> u64 {
        match self {
            Self::Function => 1,
            Self::FunctionGraph => 2,
            Self::CallGraph | Self::Capture => 0,
        }
    }

    /// For a call inside a root.
    pub fn goal(self) -> Option<f64> {
        match self {
            Self::Function => GOALS.function,
            Self::FunctionGraph => GOALS.function_graph,
            Self::CallGraph | Self::Capture => GOALS.inside_root,
        }
    }

    /// Runs `measure` under this tracer of rftrace's. An empty filter means every function.
    pub fn run<T>(self, filter: &str, measure: impl FnOnce() -> Result<T>) -> Result<T> {
        self.run_in(RFTRACE, filter, measure)
    }

    /// The same under the kernel's tracer or rftrace's.
    pub fn run_in<T>(
        self,
        tracefs: Tracefs,
        filter: &str,
        measure: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        tracefs.set("set_ftrace_filter", filter)?;
        self.take_over(tracefs)?;
        let result = measure().with_context(|| format!("measuring {self} in {tracefs:?}"))?;
        tracefs.set("current_tracer", "nop")?;
        Ok(result)
    }

    /// Replaces the running tracer. Between rftrace's graph tracers that patches nothing.
    pub fn take_over(self, tracefs: Tracefs) -> Result<()> {
        if self == Self::Capture {
            tracefs.set("capture_when", "slower_than 60s")?;
        }
        tracefs.set("tracing_on", 1)?;
        tracefs.set("current_tracer", self)
    }

    /// Runs `measure` under the kernel's tracer, with each of [`CLOCKS`].
    pub fn run_in_ftrace<T>(self, filter: &str, measure: impl Fn() -> Result<T>) -> Result<Vec<T>> {
        self.run_in(FTRACE, filter, || with_each_clock(measure))
    }

    /// Runs `action`, and counts the calls that were traced meanwhile. `capture` counts only roots.
    pub fn count_calls<T>(
        self,
        tracefs: Tracefs,
        action: impl FnOnce() -> Result<T>,
    ) -> Result<(T, u64)> {
        let before = self.calls_so_far(tracefs)?;
        let result = action()?;
        Ok((result, self.calls_so_far(tracefs)? - before))
    }

    fn calls_so_far(self, tracefs: Tracefs) -> Result<u64> {
        match self {
            Self::Function | Self::FunctionGraph => {
                let stats = tracefs.cpu_stats(0)?;
                ensure!(
                    stats.dropped + stats.commit_overrun == 0,
                    "events were dropped: {stats:?}"
                );
                Ok(stats.seen() / self.events_per_call())
            }
            Self::CallGraph => Ok(tracefs.profile("function_stats")?.calls()),
            Self::Capture => {
                let stats = tracefs.lines("capture_stats")?;
                let calls = stats.iter().find_map(|line| line.strip_prefix("calls: "));
                Ok(calls.context("capture_stats has no calls")?.parse()?)
            }
        }
    }
}

pub fn with_each_clock<T>(measure: impl Fn() -> Result<T>) -> Result<Vec<T>> {
    let with = |clock| FTRACE.set("trace_clock", clock).and_then(|()| measure());
    CLOCKS.into_iter().map(with).collect()
}

/// Repeats `round` until the buffer is full, so that all later events overwrite others.
pub fn wrap_buffer(tracefs: Tracefs, round: impl Fn() -> Result<()>) -> Result<()> {
    let mut seen = 0;
    loop {
        round()?;
        let stats = tracefs.cpu_stats(0)?;
        if stats.overrun > 0 {
            return Ok(());
        }
        ensure!(stats.seen() > seen, "nothing is recorded");
        seen = stats.seen();
    }
}

/// What can be added to a tracer for the time of a measurement.
#[derive(Clone, Copy)]
pub enum Setting<'a> {
    /// `set_process` with this process and its children, as the commands choose tasks.
    ThisProcess,
    Pids(&'a str),
    Roots(&'a str),
    ReturnValues,
    SchedulerRecords,
}

impl fmt::Display for Setting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ThisProcess => "set_process",
            Self::Pids(_) => "set_ftrace_pid",
            Self::Roots(_) => "roots",
            Self::ReturnValues => "return values",
            Self::SchedulerRecords => "scheduler records",
        })
    }
}

impl Setting<'_> {
    pub fn during<T>(self, tracefs: Tracefs, measure: impl FnOnce() -> Result<T>) -> Result<T> {
        self.switch(tracefs, true)?;
        let result = measure().with_context(|| format!("with {self}"))?;
        self.switch(tracefs, false)?;
        Ok(result)
    }

    fn switch(self, tracefs: Tracefs, on: bool) -> Result<()> {
        let list = |file, words: &str| tracefs.set(file, if on { words } else { "" });
        let option = |name| tracefs.set(&format!("options/{name}"), u8::from(on));
        match self {
            Self::ThisProcess => {
                option("function-fork")?;
                list("set_process", &std::process::id().to_string())
            }
            Self::Pids(pids) => list("set_ftrace_pid", pids),
            Self::Roots(roots) => list("set_graph_function", roots),
            Self::ReturnValues => option("funcgraph-retval"),
            Self::SchedulerRecords => option("record-sched"),
        }
    }
}
