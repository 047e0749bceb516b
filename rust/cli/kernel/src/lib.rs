// SPDX-License-Identifier: MIT OR Apache-2.0

//! The subcommands that trace the kernel, and [`Recording`], which others can use too.

#![deny(unsafe_code)]

mod capture;
mod doctor;
mod extract;
mod fetch;
mod function_table;
mod instance;
mod list;
mod module;
mod options;
mod process;
mod raw_pages;
mod record;
mod recording;
mod target;
mod tasks;
mod tiers;
mod time;
mod top;
mod totals;
mod trace_events;
mod trace_file;
mod tracer_dir;
mod tsc;
mod workers;

pub use fetch::Expressions;
pub use options::{word, Functions, Options, Roots, Setup};
pub use record::{create_trace_file, megabytes};
pub use recording::Recording;
pub use target::descendants;
pub use tiers::Tiers;
pub use totals::Totals;
pub use tsc::is_tsc_unstable;

use anyhow::Result;
use rftrace_expression::btf;
use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Record the kernel's calls under a command, in some processes or everywhere
    Record(Box<record::Record>),
    /// Save what a running tracer holds as a trace file, and leave it running
    Extract(extract::Extract),
    /// Show the call tree of each system call that fails, and where its error arose
    Why(Box<capture::Why>),
    /// Show the call tree of each system call that is slow
    Slow(Box<capture::Slow>),
    /// Show the kernel's busiest functions, live
    Top(Box<top::Top>),
    /// Show the kernel functions that can be traced
    List(list::List),
    /// Say which commands this machine would refuse, why, and what to do
    #[command(
        after_help = "It changes nothing. The exit status is 1 if the kernel cannot be traced.\n\nExample:\n  rftrace doctor"
    )]
    Doctor,
}

impl Command {
    /// Does what was asked.
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Record(record) => record.run(),
            Self::Extract(extract) => extract.run().map(|()| ExitCode::SUCCESS),
            Self::Why(why) => why.run(),
            Self::Slow(slow) => slow.run(),
            Self::Top(top) => top.run(),
            Self::List(list) => list.run().map(|()| ExitCode::SUCCESS),
            Self::Doctor => doctor::run(),
        }
    }
}

/// Prints a message on standard error. Unlike `eprintln!`, it survives that being closed.
pub fn say(message: fmt::Arguments<'_>) {
    // One write keeps the line whole among those of other commands.
    let _ = io::stderr().write_all(format!("rftrace: {message}\n").as_bytes());
}

/// Whether the reader of the output has gone, which is no cause for a message.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
