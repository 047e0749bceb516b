// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `rftrace why` and `rftrace slow` share: the options, and the loop that runs the
//! `capture` tracer and passes its trees to a [`TreeHandler`].

mod lines;
mod output;
mod pending_roots;
mod print;
mod reader;
mod slow;
mod symbolizer;
pub(crate) mod syscalls;
mod why;

pub(crate) use slow::Slow;
pub(crate) use why::Why;

use crate::{
    btf::Types,
    fetch::Arguments,
    function_table::FunctionTable,
    instance::Instance,
    raw_pages::RawPages,
    say,
    target::{Run, Target},
    tracer_dir::{field, TracerDir},
    Expressions, Functions, Roots, Setup, Totals,
};
use anyhow::{Context, Result};
use lines::Lines;
use output::Output;
use pending_roots::PendingRoots;
use print::Printer;
use reader::{CapturedTree, TreeReader};
use rftrace_format::record::{ErrorRecord, Task};
use std::process::ExitCode;
use symbolizer::Symbolizer;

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

    /// Show no files and lines, which makes each traced call cheaper
    #[arg(long, conflicts_with_all = ["vmlinux", "debug_info"])]
    no_lines: bool,

    #[command(flatten)]
    debug_paths: rftrace_read::DebugInfoArgs,

    /// Kilobytes that one tree may take before its quick calls are folded [default: 512, or 1024 with lines]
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
    expressions: Expressions,

    #[command(flatten)]
    setup: Setup,

    #[command(flatten)]
    target: Target,
}

/// The part in which the subcommands differ: which calls to keep, and what to print for them.
trait TreeHandler {
    /// Whether trees mark the call in which their error arose.
    const MARKS_ORIGIN: bool;

    /// The text for `capture_when`.
    fn conditions(&self) -> String;

    /// Called before the tracer starts, to add `roots` and to write further settings.
    fn prepare(&self, _: &TracerDir, _roots: &mut Vec<String>, _: &FunctionTable) -> Result<()> {
        Ok(())
    }

    /// Called once the recording and the command have started.
    fn start(&mut self, _: &Run) {}

    /// Called for each tree that the module has kept, in the order of their ends.
    fn on_tree(&mut self, captured: &CapturedTree<'_>, report: &mut Report) -> Result<()>;

    /// Called for each error record, in order with the trees.
    fn on_error(&mut self, _: &Task, _: ErrorRecord, _: &mut Report) -> Result<()> {
        Ok(())
    }

    /// Called where a CPU's buffer has lost trees or records.
    fn on_loss(&mut self) {}

    /// Called about every 10 ms, after the trees that have arrived.
    fn tick(&mut self, _: &TracerDir) -> Result<()> {
        Ok(())
    }

    /// Called after the last tick, while the module still records. If it returns true, the
    /// buffers are read and it is called again.
    fn finish(&mut self, _: &TracerDir, _: &mut Report) -> Result<bool> {
        Ok(false)
    }

    /// Called when the last tree has been read.
    fn flush(&mut self, _: &mut Report) -> Result<()> {
        Ok(())
    }

    /// Prints the last lines, on standard error.
    fn summarise(&self, stats: &RunStats);
}

/// The standard output of a subcommand: `printer` formats trees, and `output` writes them.
struct Report {
    printer: Printer,
    output: Output,
}

/// The counts for a subcommand's summary.
struct RunStats {
    /// "system calls", or "calls" under `-g`.
    what: &'static str,
    /// The roots that returned.
    calls: u64,
    /// Those of them that met a condition, whether or not their trees were read.
    matched: u64,
    /// The trees that were not lost.
    trees_read: u64,
    /// The entries that were printed.
    shown: u64,
    /// Whether `--count` ended the run.
    has_reached_count: bool,
    /// The text of `capture_stats`.
    capture_stats: String,
}

impl RunStats {
    /// A counter in `capture_stats`, or 0 if the settings leave it out.
    fn module_counter(&self, name: &str) -> u64 {
        field(&self.capture_stats, name).unwrap_or(0)
    }
}

impl Capture {
    fn run(&self, mut handler: impl TreeHandler) -> Result<ExitCode> {
        self.target.require()?;
        self.target.supervise(|run| self.watch(run, &mut handler))
    }

    fn watches_all_syscalls(&self) -> bool {
        self.syscall.is_empty() && !self.has_other_roots()
    }

    /// Whether functions are watched that `--syscall` does not name.
    fn has_other_roots(&self) -> bool {
        let has_conditions = !self.expressions.conditions.is_empty();
        !self.roots.roots.is_empty() || (has_conditions && self.syscall.is_empty())
    }

    /// Looks for debug information, and has the module record return addresses if there is any.
    fn find_lines(&self, dir: &TracerDir, table: &FunctionTable) -> Result<Option<Lines>> {
        if self.no_lines {
            return Ok(None);
        }
        let (paths, command) = (self.debug_paths.clone().into(), self.target.command_line());
        let lines = Lines::find(&paths, &command, table.text_base)?;
        if lines.has_any {
            dir.write("options/funcgraph-retaddr", "1")?;
            // Each call takes a second cell.
            let size: u32 = dir.read("capture_tree_kb")?.parse()?;
            dir.write("capture_tree_kb", &(2 * size).to_string())?;
        }
        Ok(Some(lines))
    }

    fn configure(
        &self,
        dir: &TracerDir,
        handler: &impl TreeHandler,
        symbols: &mut Symbolizer,
    ) -> Result<PendingRoots> {
        let arguments = if self.args {
            Arguments::All
        } else {
            Arguments::OfSyscalls
        };
        let fetches = (self.expressions).apply(dir, symbols.table(), Types::load(), arguments)?;
        symbols.set_signatures(fetches.signatures);
        let table = symbols.table();
        let mut roots = self.roots.roots.clone();
        let pending_roots = PendingRoots::find(dir, &mut roots)?;
        if roots.is_empty() && self.syscall.is_empty() {
            roots = fetches.conditional;
        }
        if roots.is_empty() || !self.syscall.is_empty() {
            roots.splice(..0, syscalls::roots(&self.syscall, table));
        }
        handler.prepare(dir, &mut roots, table)?;
        self.functions.including(fetches.named).apply(dir, &roots)?;
        self.setup.size_buffers(dir)?;
        dir.write("capture_when", &handler.conditions())?;
        if self.args {
            dir.write("trace_options", "funcgraph-args")?;
        }
        if let Some(size) = self.tree_size {
            dir.write("capture_tree_kb", &size.to_string())?;
        }
        if self.raw_times {
            dir.write("options/subtract-overhead", "0")?;
        }
        Ok(pending_roots)
    }

    fn watch<H: TreeHandler>(&self, run: &mut Run, handler: &mut H) -> Result<()> {
        let instance = Instance::create(self.setup.force)?;
        let dir = instance.dir();
        let mut reader = TreeReader::new(RawPages::open_pipes(dir)?);
        let mut report = Report {
            printer: Printer::new(dir, !self.full, H::MARKS_ORIGIN)?,
            output: Output::new(self.count)?,
        };
        report.printer.lines = self.find_lines(dir, report.printer.symbols.table())?;
        let pending_roots = self.configure(dir, handler, &mut report.printer.symbols)?;
        instance.start("capture")?;
        run.select(&instance)?;
        run.start(&instance)?;
        run.announce();
        handler.start(run);

        while run.tick()? {
            reader.read_round(handler, &mut report)?;
            handler.tick(dir)?;
            report.output.check()?;
            if report.output.has_reached_count() {
                run.quit();
            }
        }
        while handler.finish(dir, &mut report)? {
            reader.catch_up(handler, &mut report)?;
        }
        run.stop(&instance)?;
        while reader.read_round(handler, &mut report)? && !report.output.has_reached_count() {}
        handler.flush(&mut report)?;
        let roots_matched = pending_roots.check(dir);
        let (totals, stats) = (Totals::read(dir)?, dir.read("capture_stats")?);
        let trees_read = reader.trees;
        drop(reader);
        let removed = instance.remove();
        let unprinted = report.output.finish(|| run.must_end())?;
        removed?;

        let hint = report.printer.lines.as_ref().and_then(Lines::hint);
        if let Some(hint) = hint.filter(|_| report.output.shown() > 0) {
            say(format_args!("{hint}"));
        }
        let counter =
            |name| field(&stats, name).with_context(|| format!("capture_stats has no '{name}'"));
        handler.summarise(&RunStats {
            what: if self.has_other_roots() {
                "calls"
            } else {
                "system calls"
            },
            calls: counter("calls")?,
            matched: counter("kept")?,
            trees_read,
            shown: report.output.shown(),
            has_reached_count: report.output.has_reached_count(),
            capture_stats: stats.clone(),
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
        roots_matched
    }
}
