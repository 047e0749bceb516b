// SPDX-License-Identifier: MIT OR Apache-2.0

//! The subcommands that read a trace.

use anyhow::Result;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    /// Does what was asked.
    pub fn run(self) -> Result<ExitCode> {
        match self {}
    }
}
