// SPDX-License-Identifier: MIT OR Apache-2.0

//! The subcommands that trace the kernel.

mod list;

use anyhow::Result;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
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
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::List { glob } => list::run(&glob).map(|()| ExitCode::SUCCESS),
        }
    }
}
