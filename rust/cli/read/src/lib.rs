// SPDX-License-Identifier: MIT OR Apache-2.0

//! The subcommands that read a trace.
//!
//! An `input`, a trace file or ftrace's text, feeds events to `pairing`, which makes `calls` of them
//! and hands those that the `selection` chooses to a visitor: one for each kind of output.

#![forbid(unsafe_code)]

mod backtrace;
mod calls;
mod delays;
mod diff;
mod export;
mod figures;
mod histogram;
mod input;
mod muting;
mod names;
mod outline;
mod output;
mod pairing;
mod profile;
mod replay;
mod report;
mod selection;
pub mod show;
pub mod tree;
mod values;

pub use backtrace::print_backtraces;
pub use output::{open_in_place, wants_colour};

use anyhow::Result;
use std::{
    io::{self, Write},
    process::ExitCode,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each task's calls as a tree
    #[command(after_help = "Examples:
  rftrace replay
  rftrace replay -f vfs_read -D 3 --min-duration 10us
  rftrace replay --flat --task cat")]
    Replay(replay::Replay),
    /// Show each function's calls, time and percentiles
    #[command(after_help = "Examples:
  rftrace report --sort self -n 20
  rftrace report --callers vfs_read
  rftrace report --json -i ftrace.txt")]
    Report(report::Report),
    /// Compare two traces, function by function
    #[command(after_help = "Examples:
  rftrace diff before.data after.data
  rftrace diff --sort p99 -n 10 before.data")]
    Diff(diff::Diff),
    /// Make a flame graph, a timeline or a profile for another tool
    #[command(after_help = "Examples:
  rftrace export -o flame.svg --no-sleep
  rftrace export --format perfetto -o trace.pftrace
  rftrace export --format folded -i /sys/kernel/tracing/trace")]
    Export(export::Export),
}

impl Command {
    /// Does what was asked.
    pub fn run(self) -> Result<ExitCode> {
        for warning in self.write(None)? {
            // `eprintln!` would panic if this failed.
            let _ = writeln!(io::stderr(), "rftrace: warning: {warning}");
        }
        Ok(ExitCode::SUCCESS)
    }

    /// The same, with `out` in place of standard output and the pager. Returns the warnings.
    pub fn write(self, out: Option<&mut dyn Write>) -> Result<Vec<String>> {
        match self {
            Self::Replay(replay) => replay.write(out),
            Self::Report(report) => report.write(out),
            Self::Diff(diff) => diff.write(out),
            Self::Export(export) => export.write(out),
        }
    }
}
