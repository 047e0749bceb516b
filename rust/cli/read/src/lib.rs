// SPDX-License-Identifier: MIT OR Apache-2.0

//! The command lines of the subcommands that read a trace. They choose where the output goes, and
//! leave all else to `rftrace_analysis`.

#![forbid(unsafe_code)]

mod arguments;
mod export;
mod output_file;
mod terminal;
mod text;

pub use arguments::DebugInfoArgs;
pub use output_file::open_in_place;
pub use terminal::wants_colour;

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
    Replay(text::Replay),
    /// Show each function's calls, time and percentiles
    #[command(after_help = "Examples:
  rftrace report --sort self -n 20
  rftrace report --callers vfs_read
  rftrace report --json -i ftrace.txt")]
    Report(text::Report),
    /// Compare two traces, function by function
    #[command(after_help = "Examples:
  rftrace diff before.data after.data
  rftrace diff --sort p99 -n 10 before.data")]
    Diff(text::Diff),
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
            let _ = io::stderr().write_all(format!("rftrace: warning: {warning}\n").as_bytes());
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Like [`Self::run`], with `out` in place of standard output and the pager. Returns the
    /// warnings.
    pub fn write(self, out: Option<&mut dyn Write>) -> Result<Vec<String>> {
        match self {
            Self::Replay(replay) => replay.write(out),
            Self::Report(report) => report.write(out),
            Self::Diff(diff) => diff.write(out),
            Self::Export(export) => export.write(out),
        }
    }
}
