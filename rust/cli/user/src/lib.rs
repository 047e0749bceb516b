// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace run`, which traces an instrumented program, and `rftrace runtime`.
//!
//! `run` starts the program with the runtime (`rust/mcount`) preloaded. The `recorder` then loops
//! until its last process ends, and moves each thread's pages along this path:
//!
//! ```text
//! shared memory -> rings -> sleeps -> muting -> time_filter -> flight_recorder -> stream_writer -> file
//!                           switches  --mute    --threshold    --last
//! ```
//!
//! Records name a call site only by its id. The `symbolizer` adds its name and line to the file.

#![cfg(target_arch = "x86_64")]
#![deny(unsafe_code)]

mod binary;
mod clock;
mod compression;
mod demangle;
mod descendants;
mod events;
mod filter;
mod flight_recorder;
mod handover;
mod muting;
mod namespaces;
mod notices;
mod options;
mod output;
mod recorder;
mod rings;
mod run;
mod runtime;
mod shared;
mod sites;
mod sleeps;
mod stream_writer;
mod summary;
mod switches;
mod symbolizer;
mod time_filter;
mod values;

use anyhow::Result;
use std::{
    io::{self, Write},
    os::unix::ffi::OsStrExt,
    process::ExitCode,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Record the calls of a program that was built with -pg, or its library calls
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
                let path = if osr {
                    runtime::osr_folder()?
                } else {
                    runtime::static_library()?
                };
                io::stdout().write_all(&[path.as_os_str().as_bytes(), b"\n"].concat())?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}
