// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace why` and `rftrace slow`: the trees that the `capture` tracer keeps, as they come.

mod symbols;
mod trees;

use crate::{
    control,
    pages::{Pipe, Totals},
    say,
    session::Session,
    target::{Run, Target},
    Functions, Roots, Setup,
};
use anyhow::{Context, Result};
use rftrace_core::errno::Errno;
use rftrace_read::show;
use std::{process::ExitCode, time::Duration};
use trees::Printer;

/// Calls without arguments go by their second name.
const ALL_SYSCALLS: [&str; 3] = ["__x64_sys_*", "__do_sys_*", "!sys_rt_sigreturn"];

/// System calls whose functions are named otherwise.
const RENAMED: [(&str, &str); 6] = [
    ("stat", "newstat"),
    ("lstat", "newlstat"),
    ("fstat", "newfstat"),
    ("uname", "newuname"),
    ("umount2", "umount"),
    ("sendfile", "sendfile64"),
];

#[derive(clap::Args)]
#[command(after_help = "\
The origin is a good guess: from the system call, it follows the last call that returned the same error.

Examples:
  rftrace why -- mount /dev/sdb1 /mnt
  rftrace why --errno EPERM,EACCES -p 1234
  rftrace why --syscall openat --args -- cat /missing")]
pub struct Why {
    /// Only these errors, by name or number
    #[arg(short, long, value_delimiter = ',', value_parser = errno)]
    errno: Vec<Errno>,

    #[command(flatten)]
    capture: Capture,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  rftrace slow 5ms -- make
  rftrace slow 1ms --syscall fsync,fdatasync -p 1234
  rftrace slow 200us -g handle_mm_fault -a --duration 1m")]
pub struct Slow {
    /// Show the calls that take longer than this, such as 5ms
    #[arg(value_name = "TIME", value_parser = crate::time::duration)]
    limit: Duration,

    #[command(flatten)]
    capture: Capture,
}

#[derive(clap::Args)]
struct Capture {
    /// Only these system calls, such as openat. With -g, other functions are watched, and no system calls but these
    #[arg(short, long, value_name = "NAME", value_delimiter = ',', value_parser = syscall)]
    syscall: Vec<String>,

    /// Show arguments
    #[arg(short = 'A', long)]
    args: bool,

    /// Show every call; fold nothing
    #[arg(long)]
    full: bool,

    /// Stop after this many trees, and end the command if there is one
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,

    #[command(flatten)]
    roots: Roots,

    #[command(flatten)]
    functions: Functions,

    #[command(flatten)]
    setup: Setup,

    #[command(flatten)]
    target: Target,
}

/// Which calls are wanted.
#[derive(Clone, Copy, PartialEq)]
enum Question {
    Failed,
    SlowerThan(Duration),
}

impl Why {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let conditions: Vec<_> = self
            .errno
            .iter()
            .map(|errno| format!("errno {}", errno.number()))
            .collect();
        match conditions.is_empty() {
            true => self.capture.run(Question::Failed, "error"),
            false => self.capture.run(Question::Failed, &conditions.join("\n")),
        }
    }
}

impl Slow {
    pub(crate) fn run(self) -> Result<ExitCode> {
        let condition = format!("slower_than {}ns", self.limit.as_nanos());
        self.capture
            .run(Question::SlowerThan(self.limit), &condition)
    }
}

impl Capture {
    fn run(&self, question: Question, conditions: &str) -> Result<ExitCode> {
        self.target.require()?;
        self.target
            .supervise(|run| self.watch(run, question, conditions))
    }

    fn watch(&self, run: &mut Run, question: Question, conditions: &str) -> Result<()> {
        let (session, pipes) = Session::claim(self.setup.force, Pipe::open_all)?;
        let mut roots = [&*self.syscall, &self.roots.roots].concat();
        if roots.is_empty() {
            roots.extend(ALL_SYSCALLS.map(String::from));
        }
        self.functions.apply(&roots)?;
        self.setup.size_buffers()?;
        control::write("capture_when", conditions)?;
        if self.args {
            control::write("trace_options", "funcgraph-args")?;
        }
        let mut printer =
            Printer::new(pipes, question, !self.full, self.count.unwrap_or(u64::MAX))?;
        session.start("capture")?;
        run.select(&session)?;
        run.start(&session)?;
        run.announce();

        while run.tick()? {
            printer.print_some()?;
            if printer.is_done() {
                run.quit();
            }
        }
        session.pause()?;
        while printer.print_some()? {}
        let (totals, stats) = (Totals::read()?, control::read("capture_stats")?);
        session.end()?;

        let counter = |name| {
            control::field(&stats, name).with_context(|| format!("capture_stats has no '{name}'"))
        };
        let (shown, calls, unwatched) = (printer.shown(), counter("calls")?, counter("no room")?);
        let what = if self.roots.roots.is_empty() {
            "system calls"
        } else {
            "calls"
        };
        let verdict = match question {
            Question::Failed if conditions == "error" => "failed".into(),
            Question::Failed => "failed in that way".into(),
            Question::SlowerThan(limit) => format!(
                "took longer than {}",
                show::Duration(limit.as_nanos() as u64)
            ),
        };
        match printer.is_done() {
            true => say(format_args!("stopped after {shown} {what} that {verdict}")),
            false => say(format_args!("{shown} of {calls} {what} {verdict}")),
        }
        if unwatched > 0 {
            say(format_args!(
                "warning: {unwatched} calls found no room; raise in_flight_size_kb"
            ));
        }
        totals.warn();
        Ok(())
    }
}

fn errno(text: &str) -> Result<Errno> {
    let text = text.strip_prefix('-').unwrap_or(text);
    let errno = text
        .parse()
        .map_or_else(|_| Errno::named(text.as_bytes()), Errno::new);
    errno.context("errors are names such as ENOENT, or numbers up to 4095")
}

/// The word that selects a system call's function.
fn syscall(text: &str) -> Result<String> {
    let name = text.strip_prefix("sys_").unwrap_or(text);
    let is_name = !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    anyhow::ensure!(is_name, "system calls have names such as openat");
    let renamed = RENAMED.iter().find(|(usual, _)| *usual == name);
    Ok(format!("sys_{}", renamed.map_or(name, |(_, own)| own)))
}

/// The system call that a function is the entry of, by its usual name.
fn syscall_of(function: &str) -> Option<&str> {
    let name = function
        .strip_prefix("__x64_sys_")
        .or(function.strip_prefix("__do_sys_"))?;
    Some(
        RENAMED
            .iter()
            .find(|(_, own)| *own == name)
            .map_or(name, |(usual, _)| usual),
    )
}
