// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `rftrace` command.

use clap::Parser;
use std::{io, process::ExitCode};

fn main() -> ExitCode {
    rftrace::Command::parse().run().unwrap_or_else(|error| {
        if error.chain().any(is_closed_pipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("rftrace: {error:#}");
        ExitCode::FAILURE
    })
}

fn is_closed_pipe(cause: &(dyn std::error::Error + 'static)) -> bool {
    cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}
