// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `rftrace why` and `rftrace slow` share: the options, and the loop that watches the
//! `capture` tracer and hands its trees to a [`Question`].

mod awaited;
mod output;
mod print;
mod reader;
mod slow;
mod symbols;
mod syscalls;
mod why;

pub(crate) use slow::Slow;
pub(crate) use why::Why;

use crate::{
    raw_pages::RawPages, tracer_dir::{field, TracerDir},
    say,
    instance::Instance,
    function_table::FunctionTable,
    target::{Run, Target},
    Functions, Roots, Setup, Totals,
};
use anyhow::{Context, Result};
use awaited::Awaited;
use output::Output;
use print::Printer;
use reader::{Found, Reader};
use rftrace_format::record::{ErrorRecord, Task};
use std::process::ExitCode;

#[derive(clap::Args)]
struct Capture {
    /// Only these system calls, such as openat, or their numbers. With -g, other functions are watched, and no system calls but these
    #[arg(short, long, value_name = "NAME", value_delimiter = ',', value_parser = syscalls::word)]
    syscall: Vec<String>,

    /// Show arguments
    #[arg(short = 'A', long)]
    args: bool,

    /// Show every call; fold nothing
    #[arg(long)]
    full: bool,

    /// Kilobytes that one tree may take before its quick calls are folded [default: 512]
    #[arg(long, value_name = "KB", value_parser = clap::value_parser!(u32).range(1..=131_072))]
    tree_size: Option<u32>,

    /// Show times as measured, with the cost of tracing in them
    #[arg(long)]
    raw_times: bool,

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

/// Which calls a subcommand wants, and what it says about them.
trait Question {
    /// Whether trees mark the call in which their error arose.
    const MARKS_ORIGIN: bool;

    /// The text for `capture_when`.
    fn conditions(&self) -> String;

    /// Called before the tracer starts, to add `roots` and to set what else the module must know.
    fn prepare(&self, _: &TracerDir, _roots: &mut Vec<String>, _: &FunctionTable) -> Result<()> {
        Ok(())
    }

    /// Called once the recording and the command have started.
    fn start(&mut self, _: &Run, _: &mut Report) -> Result<()> {
        Ok(())
    }

    /// Called for each tree that the module has kept, in the order of their ends.
    fn answer(&mut self, found: &Found<'_>, report: &mut Report) -> Result<()>;

    /// Called for each error record, in order with the trees.
    fn hear_error(&mut self, _: &Task, _: ErrorRecord, _: &mut Report) -> Result<()> {
        Ok(())
    }

    /// Called where a CPU's buffer has lost trees or records.
    fn hear_gap(&mut self) {}

    /// Called about every 10 ms, after the trees that have arrived.
    fn tick(&mut self, _: &TracerDir) -> Result<()> {
        Ok(())
    }

    /// Called after the last tick, while the module still records. For as long as it returns
    /// true, what it has made the module write is read and it is called again.
    fn finish(&mut self, _: &TracerDir, _: &mut Report) -> Result<bool> {
        Ok(false)
    }

    /// Called when all has been read.
    fn flush(&mut self, _: &mut Report) -> Result<()> {
        Ok(())
    }

    /// Prints the last lines, on standard error.
    fn summarise(&self, counts: &Counts);
}

/// Where answers go: `printer` makes their text, and `output` takes it.
struct Report {
    printer: Printer,
    output: Output,
}

/// What a run has seen.
struct Counts {
    /// "system calls", or "calls" under `-g`.
    what: &'static str,
    /// The roots that returned.
    calls: u64,
    /// Those of them that met a condition, whether or not their trees were read.
    matched: u64,
    /// The trees that were not lost.
    trees_read: u64,
    /// The answers that were printed.
    shown: u64,
    /// Whether `--count` ended the run.
    has_reached_count: bool,
    /// The text of `capture_stats`.
    stats: String,
}

impl Counts {
    /// A line of `capture_stats` that only some settings bring.
    fn of_module(&self, name: &str) -> u64 {
        field(&self.stats, name).unwrap_or(0)
    }
}

impl Capture {
    fn run(&self, mut question: impl Question) -> Result<ExitCode> {
        self.target.require()?;
        self.target.supervise(|run| self.watch(run, &mut question))
    }

    fn watches_all_syscalls(&self) -> bool {
        self.syscall.is_empty() && self.roots.roots.is_empty()
    }

    fn configure(&self, dir: &TracerDir, question: &impl Question, table: &FunctionTable) -> Result<Awaited> {
        let mut roots = self.roots.roots.clone();
        let awaited = Awaited::find(dir, &mut roots)?;
        if roots.is_empty() || !self.syscall.is_empty() {
            roots.splice(..0, syscalls::roots(&self.syscall, table));
        }
        question.prepare(dir, &mut roots, table)?;
        self.functions.apply(dir, &roots)?;
        self.setup.size_buffers(dir)?;
        dir.write("capture_when", &question.conditions())?;
        if self.args {
            dir.write("trace_options", "funcgraph-args")?;
        }
        if let Some(size) = self.tree_size {
            dir.write("capture_tree_kb", &size.to_string())?;
        }
        if self.raw_times {
            dir.write("options/subtract-overhead", "0")?;
        }
        Ok(awaited)
    }

    fn watch<Q: Question>(&self, run: &mut Run, question: &mut Q) -> Result<()> {
        let instance = Instance::create(self.setup.force)?;
 let dir = instance.dir();
        let mut reader = Reader::new(RawPages::open_pipes(dir)?);
        let mut report = Report {
            printer: Printer::new(dir, !self.full, Q::MARKS_ORIGIN)?,
            output: Output::new(self.count)?,
        };
        let awaited = self.configure(dir, question, report.printer.symbols.table())?;
        instance.start("capture")?;
        run.select(&instance)?;
        run.start(&instance)?;
        run.announce();
        question.start(run, &mut report)?;

        while run.tick()? {
            reader.read_some(question, &mut report)?;
            question.tick(dir)?;
            report.output.check()?;
            if report.output.has_reached_count() {
                run.quit();
            }
        }
        while question.finish(dir, &mut report)? {
            reader.catch_up(question, &mut report)?;
        }
        run.stop(&instance)?;
        while reader.read_some(question, &mut report)? && !report.output.has_reached_count() {}
        question.flush(&mut report)?;
        let have_roots_come = awaited.check(dir);
        let (totals, stats) = (Totals::read(dir)?, dir.read("capture_stats")?);
        let trees_read = reader.trees;
 drop(reader);
 instance.remove()?;
        let unprinted = report.output.finish(|| run.must_end())?;

        let counter = |name| {
            field(&stats, name).with_context(|| format!("capture_stats has no '{name}'"))
        };
        question.summarise(&Counts {
            what: if self.roots.roots.is_empty() {
                "system calls"
            } else {
                "calls"
            },
            calls: counter("calls")?,
            matched: counter("kept")?,
            trees_read,
            shown: report.output.shown(),
            has_reached_count: report.output.has_reached_count(),
            stats: stats.clone(),
        });
        if unprinted > 0 {
            say(format_args!(
                "warning: {unprinted} could not be shown, since the output was not read in time; send it to a file, or show fewer with --syscall or --count"
            ));
        }
        let unwatched = counter("no room")?;
        if unwatched > 0 {
            say(format_args!(
                "warning: {unwatched} calls were not watched, for lack of memory; watch fewer with --syscall or -p"
            ));
        }
        totals.warn();
        have_roots_come
    }
}
