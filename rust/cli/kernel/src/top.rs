// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace top`: a live table of the `call_graph` tracer's counters.

mod row;
mod screen;
mod table;

use crate::{
    instance::Instance,
    target::{Run, Target},
    tracer_dir::TracerDir,
    Functions, Roots, Tiers,
};
use anyhow::{ensure, Result};
use screen::Screen;
use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};
use table::{Column, Table};

const TRACER: &str = "call_graph";
const STATS: &str = "function_stats";

/// Files of a watched tracer, each with the value that the columns assume, and the warning otherwise.
const EXPECTED_SETTINGS: [(&str, &str, &str); 4] = [
    ("current_tracer", TRACER, "call_graph has been stopped"),
    (
        "tracing_on",
        "1",
        "tracing_on is 0, so nothing is being counted",
    ),
    (
        "options/sleep-time",
        "1",
        "options/sleep-time is off, so totals and durations leave out sleep",
    ),
    (
        "options/subtract-overhead",
        "1",
        "options/subtract-overhead is off, so times include the cost of tracing",
    ),
];

/// How many rows go to a pipe, or stay on the terminal at the end.
const DEFAULT_ROWS: usize = 25;
const KEYS: &str =
    "q quits; s, t, w, c, r, p or m sorts by self, total, sleep, calls, rate, p99 or max";

#[derive(clap::Args)]
#[command(after_help = "\
The counts run from the start; only CALLS/S is of the last interval. With no task chosen, it traces the
whole machine. Without a terminal, or with a command, it prints each table below the last.

SELF is running time without the traced children's. TOTAL includes them, sleep and interrupts. The cost of
tracing is taken out, and a figure has a ~ if that was most of what was measured.

Examples:
  rftrace top -l 'vfs_*'
  rftrace top -p 1234 --sort calls
  rftrace top -g sys_read --duration 5s --interval 5s > reads.txt
  rftrace top --instance profile --json")]
pub struct Top {
    /// The column to sort by
    #[arg(short, long, value_enum, default_value = "self")]
    sort: Column,

    /// The time between tables
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = crate::time::period)]
    interval: Duration,

    /// How many functions to show [default: a screenful, or 25; all with --json]
    #[arg(long, value_name = "N")]
    rows: Option<usize>,

    /// Print each table as one line of JSON
    #[arg(long)]
    json: bool,

    /// Watch the call_graph tracer that runs in this instance, and change nothing; / is the top level
    #[arg(long, value_name = "NAME", conflicts_with_all = [
        "raw_times", "force", "roots", "filter", "notrace", "prune", "depth", "hot_action",
        "hot_threshold", "hot_shorter_than", "pid", "comm", "cgroup", "all", "wait", "command",
    ])]
    instance: Option<String>,

    /// Show times as measured, with the cost of tracing in them
    #[arg(long)]
    raw_times: bool,

    /// Stop the top-level tracer first, which discards its events. Nothing requires this
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    roots: Roots,

    #[command(flatten)]
    functions: Functions,

    #[command(flatten)]
    tiers: Tiers,

    #[command(flatten)]
    target: Target,
}

impl Top {
    pub(crate) fn run(self) -> Result<ExitCode> {
        self.target.supervise(|run| match &self.instance {
            Some(name) => self.attach(run, name),
            None => self.trace(run),
        })
    }

    /// Runs `call_graph` in an instance of its own.
    fn trace(&self, run: &mut Run) -> Result<()> {
        let instance = Instance::create(self.force)?;
        let dir = instance.dir();
        self.functions.apply(dir, &self.roots.roots)?;
        self.tiers.apply(dir)?;
        dir.write("options/call-graph-parts", "1")?;
        if self.raw_times {
            dir.write("options/subtract-overhead", "0")?;
        }
        instance.start(TRACER)?;
        run.select(&instance)?;
        run.start(&instance)?;

        let mut table = Table::default();
        let sort = self.show_live(run, dir, &mut table)?;
        run.stop(&instance)?;
        self.refresh(run, dir, &mut table)?;
        instance.remove()?;
        self.print(&table, sort)
    }

    /// Watches a tracer that someone else has started. It writes no file, and keeps none open, so
    /// the tracer's owner can change or remove it meanwhile.
    fn attach(&self, run: &mut Run, name: &str) -> Result<()> {
        let dir = TracerDir::find(Some(name))?;
        let tracer = dir.read("current_tracer")?;
        ensure!(
            tracer == TRACER,
            "{dir} runs {tracer}, and top can watch only {TRACER}"
        );
        let mut table = Table::attached(&dir.read(STATS)?, run.elapsed())?;
        let sort = self.show_live(run, &dir, &mut table)?;
        self.refresh(run, &dir, &mut table)?;
        self.print(&table, sort)
    }

    /// Shows a table at each interval until the run ends. Returns the column that was chosen last.
    fn show_live(&self, run: &mut Run, dir: &TracerDir, table: &mut Table) -> Result<Column> {
        let is_interactive = !self.json && !run.has_command();
        let screen = if is_interactive {
            Screen::open()?
        } else {
            None
        };
        let (mut sort, mut next_refresh) = (self.sort, run.elapsed() + self.interval);
        let mut must_draw = screen.is_some();
        while run.tick()? {
            if run.elapsed() >= next_refresh {
                self.refresh(run, dir, table)?;
                next_refresh = run.elapsed() + self.interval;
                must_draw = true;
            }
            match screen.as_ref().and_then(Screen::key) {
                Some(b'q') => run.quit(),
                Some(key) => {
                    sort = Column::of_key(key).unwrap_or(sort);
                    must_draw = true;
                }
                None => {}
            }
            if !std::mem::take(&mut must_draw) {
                continue;
            }
            match &screen {
                Some(screen) => {
                    let lines = table.lines(sort, self.rows.unwrap_or(screen.size().0));
                    screen.draw(&[vec![KEYS.into()], lines].concat())?;
                }
                None => self.print(table, sort)?,
            }
        }
        Ok(sort)
    }

    fn refresh(&self, run: &Run, dir: &TracerDir, table: &mut Table) -> Result<()> {
        table.update(&dir.read(STATS)?, run.elapsed())?;
        if self.instance.is_some() {
            for (file, expected, warning) in EXPECTED_SETTINGS {
                if dir.read(file)? != expected {
                    table.warnings.push(warning.into());
                }
            }
        }
        Ok(())
    }

    fn print(&self, table: &Table, sort: Column) -> Result<()> {
        let text = if self.json {
            table.json(sort, self.rows.unwrap_or(usize::MAX))?
        } else {
            table
                .lines(sort, self.rows.unwrap_or(DEFAULT_ROWS))
                .join("\n")
                + "\n"
        };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}
