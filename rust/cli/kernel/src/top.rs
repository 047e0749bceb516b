// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace top`: a live table of the `call_graph` tracer's counters.

mod row;
mod screen;
mod table;

use crate::{
    instance::Instance,
    target::{Run, Target},
    Functions, Roots, Tiers,
};
use anyhow::Result;
use clap::ValueEnum;
use screen::Screen;
use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};
use table::{Column, Table};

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
  rftrace top -g sys_read --duration 5s --interval 5s > reads.txt")]
pub struct Top {
    /// The column to sort by
    #[arg(short, long, value_enum, default_value = "self")]
    sort: Column,

    /// The time between tables
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = crate::time::period)]
    interval: Duration,

    /// How many functions to show [default: a screenful, or 25]
    #[arg(long, value_name = "N")]
    rows: Option<usize>,

    /// Show times as measured, with the cost of tracing in them
    #[arg(long)]
    raw_times: bool,

    /// Stop a tracer that is running, discard its trace, and start it again afterwards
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
        self.target.supervise(|run| self.watch(run))
    }

    fn watch(&self, run: &mut Run) -> Result<()> {
        let instance = Instance::create(self.force)?;
        let dir = instance.dir();
        self.functions.apply(dir, &self.roots.roots)?;
        self.tiers.apply(dir)?;
        dir.write("options/call-graph-parts", "1")?;
        if self.raw_times {
            dir.write("options/subtract-overhead", "0")?;
        }
        instance.start("call_graph")?;
        run.select(&instance)?;
        run.start(&instance)?;

        let screen = if run.has_command() {
            None
        } else {
            Screen::open()?
        };
        let (mut table, mut sort, mut next) = (Table::default(), self.sort, self.interval);
        let mut is_stale = screen.is_some();
        while run.tick()? {
            if run.elapsed() >= next {
                table.update(&dir.read("function_stats")?, run.elapsed())?;
                (next, is_stale) = (run.elapsed() + self.interval, true);
            }
            match screen.as_ref().and_then(Screen::key) {
                Some(b'q') => run.quit(),
                Some(key) => {
                    let chosen = Column::value_variants()
                        .iter()
                        .find(|column| column.key() == key);
                    (sort, is_stale) = (chosen.copied().unwrap_or(sort), true);
                }
                None => {}
            }
            match &screen {
                _ if !std::mem::take(&mut is_stale) => {}
                Some(screen) => {
                    let lines = table.lines(sort, self.rows.unwrap_or(screen.size().0));
                    screen.draw(&[vec![KEYS.into()], lines].concat())?;
                }
                None => self.print(&table, sort)?,
            }
        }
        drop(screen);
        run.stop(&instance)?;
        table.update(&dir.read("function_stats")?, run.elapsed())?;
        instance.remove()?;
        self.print(&table, sort)
    }

    fn print(&self, table: &Table, sort: Column) -> Result<()> {
        let lines = table.lines(sort, self.rows.unwrap_or(DEFAULT_ROWS));
        Ok(writeln!(io::stdout(), "{}\n", lines.join("\n"))?)
    }
}
