// SPDX-License-Identifier: MIT OR Apache-2.0

//! The subcommand that traces an instrumented program.

#![deny(unsafe_code)]

mod binary;
mod clock;
mod filter;
mod heat;
mod names;
mod open_calls;
mod options;
mod output;
mod rings;
mod run;
mod runtime;
mod shared;
mod sieve;
mod window;

use anyhow::Result;
use std::{
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    process::ExitCode,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Record the calls of a program that was built with -pg
    Run(Box<options::Run>),
    /// Print the path of the library that a static program needs for `run`
    #[command(after_help = "\
Examples:
  gcc -pg -static prog.c \"$(rftrace runtime)\"
  osr=$(rftrace runtime --osr); gcc -I \"$osr\" -L \"$osr\" interpreter.c -lrftrace_osr")]
    Runtime {
        /// Print the folder with the header and the library for on-stack replacement
        #[arg(long)]
        osr: bool,
    },
}

impl Command {
    /// Does what was asked.
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(options) => run::run(&options),
            Self::Runtime { osr } => {
                let path = match osr {
                    true => runtime::osr_folder()?,
                    false => runtime::static_library()?,
                };
                io::stdout().write_all(&[path.as_os_str().as_bytes(), b"\n"].concat())?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}
