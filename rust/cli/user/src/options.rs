// SPDX-License-Identifier: MIT OR Apache-2.0

//! The command line of `rftrace run`.

use crate::{filter::Filter, muting::MuteOptions};
use clap::value_parser;
use rftrace_analysis::show::parse_duration;
use rftrace_child::Signal;
use rftrace_format::page::PAGE_BYTES;
use rftrace_kernel::{Functions, Roots, Setup};
use std::{ffi::OsString, path::PathBuf};

/// Where the kernel's work for a program begins. A system call without arguments goes by the name
/// of its alias.
const KERNEL_ROOTS: [&str; 3] = ["__x64_sys_*", "__do_sys_*", "handle_mm_fault"];
const KB_PER_PAGE: u32 = PAGE_BYTES as u32 / 1024;

#[derive(clap::Args)]
#[command(after_help = "\
Build the program with -pg, -pg -mfentry or -finstrument-functions; in Rust, -Zinstrument-mcount.

Examples:
  rftrace run -- ./prog input          every call
  rftrace run -g parse -D 3 -- ./prog  three levels of calls, from parse down
  rftrace run -A -l parse -- ./prog    with its arguments and what it returns
  rftrace run --libcalls -- ls         calls into libraries, also without instrumentation
  rftrace run -t 1ms -- ./prog         only the slow calls
  rftrace run --last 1024 -- ./prog    only what led up to the end, or to a crash
  rftrace run --mute -- ./prog         without the hot, tiny functions, once those are found
  rftrace run --start-on USR1 ./prog   from the moment that rftrace gets the signal
  rftrace run --kernel -- ./prog       with its system calls and page faults
Then: rftrace report, rftrace replay or rftrace export.")]
pub struct Run {
    /// The file to write. One that is there is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "rftrace.data")]
    pub output: PathBuf,

    /// Record only the calls that take this long, such as 100us
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    pub threshold: Option<u64>,

    /// Record arguments and return values, typed from DWARF
    #[arg(short = 'A', long)]
    pub args: bool,

    /// Record return values
    #[arg(short = 'R', long)]
    retval: bool,

    /// Record calls into shared libraries too
    #[arg(long)]
    pub libcalls: bool,

    /// Be a flight recorder: keep only each thread's last kilobytes, at 64 calls to one
    #[arg(long, visible_alias = "flight-recorder", value_name = "KB", value_parser = value_parser!(u32).range(1..))]
    last: Option<u32>,

    /// Kilobytes of buffer for each thread, which waits while that is full
    #[arg(short, long, value_name = "KB", default_value = "1024", value_parser = value_parser!(u32).range(1..=1 << 16))]
    buffer_size: u32,

    /// Compress a flood of calls even where no core is free
    #[arg(short = 'z', long)]
    pub compress: bool,

    /// Record nothing until rftrace gets this signal
    #[arg(
        long,
        value_name = "SIGNAL",
        ignore_case = true,
        conflicts_with = "kernel"
    )]
    pub start_on: Option<StartSignal>,

    /// Look here for separate debug files, as well as in /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    pub debug_dir: Vec<PathBuf>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,

    #[command(flatten)]
    pub filter: Filter,

    #[command(flatten)]
    pub muting: MuteOptions,

    #[command(flatten)]
    kernel: Kernel,
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "The kernel")]
struct Kernel {
    /// Record the kernel's calls too, in each system call and page fault
    #[arg(short, long, conflicts_with = "last")]
    kernel: bool,

    /// Follow them only this many levels down; 1 is cheapest by far
    #[arg(long, value_name = "N", requires = "kernel", value_parser = value_parser!(u32).range(1..))]
    kernel_depth: Option<u32>,

    /// Within those, trace only these functions
    #[arg(long, value_name = "GLOB", requires = "kernel", value_delimiter = ',', value_parser = rftrace_kernel::word)]
    kernel_filter: Vec<String>,

    /// Stop the top-level tracer first, which discards its events. Nothing requires this
    #[arg(long, requires = "kernel")]
    force: bool,
}

/// A signal that starts the recording. The program never sees it.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum StartSignal {
    #[value(name = "USR1", alias = "SIGUSR1")]
    USR1,
    #[value(name = "USR2", alias = "SIGUSR2")]
    USR2,
}

impl From<StartSignal> for Signal {
    fn from(signal: StartSignal) -> Self {
        match signal {
            StartSignal::USR1 => Self::USR1,
            StartSignal::USR2 => Self::USR2,
        }
    }
}

impl Run {
    pub fn ring_pages(&self) -> u32 {
        let pages = self.buffer_size.div_ceil(KB_PER_PAGE);
        pages.next_power_of_two().max(2)
    }

    pub fn records_values(&self) -> bool {
        self.args || self.retval
    }

    pub fn starts_late(&self) -> bool {
        self.start_on.is_some() || !self.filter.start_at.is_empty()
    }

    pub fn flight_recorder_pages(&self) -> Option<usize> {
        self.last.map(|size| size.div_ceil(KB_PER_PAGE) as usize)
    }

    pub fn command_line(&self) -> Vec<String> {
        let words = self.command.iter();
        words.map(|word| word.to_string_lossy().into()).collect()
    }

    pub fn kernel_options(&self) -> Option<rftrace_kernel::Options> {
        let roots = Vec::from(KERNEL_ROOTS.map(String::from));
        let depth = self.kernel.kernel_depth;
        self.kernel.kernel.then(|| rftrace_kernel::Options {
            threshold: self.threshold.map(std::time::Duration::from_nanos),
            functions: Functions {
                // Nothing else need be patched then.
                filter: match depth {
                    Some(1) => roots.clone(),
                    _ => self.kernel.kernel_filter.clone(),
                },
                depth,
                ..Functions::default()
            },
            roots: Roots { roots },
            setup: Setup {
                force: self.kernel.force,
                ..Setup::default()
            },
            ..Default::default()
        })
    }
}
