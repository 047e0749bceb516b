// SPDX-License-Identifier: MIT OR Apache-2.0

//! The subcommand that traces an instrumented program.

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
