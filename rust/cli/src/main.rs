// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `rftrace` command.

use clap::Parser;
use std::{io, process::ExitCode};

fn main() -> ExitCode {
    let Err(error) = rftrace::Command::parse().run() else {
        return ExitCode::SUCCESS;
    };
    let kind = error.downcast_ref().map(io::Error::kind);
    if kind == Some(io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("rftrace: {error:#}");
    ExitCode::FAILURE
}
