// SPDX-License-Identifier: MIT OR Apache-2.0

//! The subcommands of `rftrace`.

mod list;

use anyhow::Result;

/// A function and call-graph tracer for Linux
#[derive(clap::Parser)]
#[command(name = "rftrace", version)]
pub enum Command {
    /// Show the kernel functions that can be traced
    #[command(after_help = "Example:\n  rftrace list 'vfs_*'")]
    List {
        /// Only the names that match
        #[arg(default_value = "*")]
        glob: String,
    },
}

impl Command {
    /// Does what was asked.
    pub fn run(self) -> Result<()> {
        match self {
            Self::List { glob } => list::run(&glob),
        }
    }
}
