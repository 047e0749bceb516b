// SPDX-License-Identifier: MIT OR Apache-2.0

//! The subcommands of `rftrace`.

use anyhow::Result;
use std::process::ExitCode;

/// A function and call-graph tracer for Linux
#[derive(clap::Parser)]
#[command(name = "rftrace", version)]
pub enum Command {
    #[command(flatten)]
    Kernel(rftrace_kernel::Command),
    #[command(flatten)]
    User(rftrace_user::Command),
    #[command(flatten)]
    Read(rftrace_read::Command),
}

impl Command {
    /// Does what was asked.
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Kernel(command) => command.run(),
            Self::User(command) => command.run(),
            Self::Read(command) => command.run(),
        }
    }
}
