// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `rftrace` command.

use clap::Parser;
use rftrace_kernel::{is_closed_pipe, say};
use std::process::ExitCode;

fn main() -> ExitCode {
    rftrace::Command::parse().run().unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        say(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}
