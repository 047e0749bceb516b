// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace replay`, `report` and `diff`, which print text for a terminal.

use crate::{
    arguments::{one_of, FilterArgs, InputArgs, DEFAULT_FILE},
    terminal::Terminal,
};
use anyhow::Result;
use clap::builder::TypedValueParser;
use rftrace_analysis::{
    diff, replay, report, show::parse_duration, Column, Input, Rendered, ReplayOptions,
    TableOptions,
};
use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

/// The options of `rftrace replay`.
#[derive(clap::Args, Debug)]
pub struct Replay {
    /// A line for each call, in order of time: when, which task, callee, caller, file and line
    #[arg(long, conflicts_with_all = ["min_duration", "no_fold", "source"])]
    flat: bool,
    /// Only calls that took this long, such as 50us
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    min_duration: Option<u64>,
    /// Show each of several calls that are alike
    #[arg(long)]
    no_fold: bool,
    /// Show the time of each line, and so each call on its own
    #[arg(long)]
    time: bool,
    /// Show where each function is defined, as --vmlinux does
    #[arg(long)]
    source: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    terminal: Terminal,
}

impl Replay {
    pub(crate) fn write(self, out: Option<&mut dyn Write>) -> Result<Vec<String>> {
        // A progress bar would draw over the pager.
        let input = Input {
            shows_progress: !io::stdout().is_terminal(),
            ..self.input.into()
        };
        let options = ReplayOptions {
            is_flat: self.flat,
            min_duration: self.min_duration.unwrap_or(0),
            folds_repeats: !self.no_fold,
            has_times: self.time,
            has_sources: self.source,
            has_colour: self.terminal.has_colour(),
        };
        self.terminal.page(out, |out| replay(&input, options, out))
    }
}

/// The options of `rftrace report`.
#[derive(clap::Args, Debug)]
pub struct Report {
    /// The column to sort by
    #[arg(short, long, value_name = "COLUMN", default_value = "total", value_parser = columns())]
    sort: Column,
    /// Only so many functions
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Show only these functions, each with its callers and callees
    #[arg(short, long, value_name = "GLOB", visible_alias = "callees")]
    callers: Option<String>,
    /// Print JSON, with times in nanoseconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    terminal: Terminal,
}

impl Report {
    pub(crate) fn write(self, out: Option<&mut dyn Write>) -> Result<Vec<String>> {
        let options = TableOptions {
            sort: self.sort,
            limit: self.limit,
            is_json: self.json,
        };
        let table = report(&self.input.into(), options, self.callers.as_deref())?;
        print(table, &self.terminal, out)
    }
}

/// The options of `rftrace diff`.
#[derive(clap::Args, Debug)]
pub struct Diff {
    /// The trace from before
    old: PathBuf,
    /// The trace from after
    #[arg(default_value = DEFAULT_FILE)]
    new: PathBuf,
    /// The column to compare, whose greatest change comes first
    #[arg(short, long, value_name = "COLUMN", default_value = "total", value_parser = columns())]
    sort: Column,
    /// Only so many functions
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Print JSON, with times in nanoseconds
    #[arg(long)]
    json: bool,
    /// Leave the cost of tracing in the times
    #[arg(long)]
    raw_times: bool,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    terminal: Terminal,
}

impl Diff {
    pub(crate) fn write(self, out: Option<&mut dyn Write>) -> Result<Vec<String>> {
        let [old, new] = [self.old, self.new].map(|path| Input {
            path,
            raw_times: self.raw_times,
            shows_progress: true,
            filters: self.filters.clone().into(),
            ..Input::default()
        });
        let options = TableOptions {
            sort: self.sort,
            limit: self.limit,
            is_json: self.json,
        };
        print(diff(&old, &new, options)?, &self.terminal, out)
    }
}

fn columns() -> impl TypedValueParser<Value = Column> {
    one_of(Column::ALL.map(|column| (column, column.name().into())))
}

/// Prints the table's text, and returns its warnings.
fn print(table: Rendered, terminal: &Terminal, out: Option<&mut dyn Write>) -> Result<Vec<String>> {
    terminal.page(out, |out| {
        out.write_all(table.text.as_bytes())?;
        Ok(out.flush()?)
    })?;
    Ok(table.warnings)
}
