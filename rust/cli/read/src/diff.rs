// SPDX-License-Identifier: MIT OR Apache-2.0

//! `rftrace diff`. The names of the serialised fields are an interface.

use crate::{
    input::{Input, Summary, DEFAULT_FILE},
    muting::{self, Muting},
    output::Terminal,
    profile::Profile,
    report::{self, Column, Figures, Name, JSON_VERSION},
    selection::Filters,
};
use anyhow::{ensure, Result};
use serde::Serialize;
use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
};

/// The options of `rftrace diff`.
#[derive(clap::Args, Debug)]
pub struct Diff {
    /// The trace from before
    old: PathBuf,
    /// The trace from after
    #[arg(default_value = DEFAULT_FILE)]
    new: PathBuf,
    /// The column to compare, whose greatest change comes first
    #[arg(short, long, value_name = "COLUMN", default_value = "total")]
    sort: Column,
    /// Only so many functions
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Print JSON, with times in nanoseconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    terminal: Terminal,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    old: Option<Figures>,
    new: Option<Figures>,
}

impl Row<'_> {
    fn pair(&self, column: Column) -> [Option<u64>; 2] {
        [&self.old, &self.new].map(|figures| column.of(figures.as_ref()?))
    }

    fn change(&self, column: Column) -> i128 {
        let [old, new] = self
            .pair(column)
            .map(|number| i128::from(number.unwrap_or(0)));
        new - old
    }
}

#[derive(Serialize)]
struct Table<'a> {
    version: u32,
    functions: Vec<Row<'a>>,
    old_lost: u64,
    new_lost: u64,
    old_muted: Vec<Muting>,
    new_muted: Vec<Muting>,
}

impl Diff {
    pub(crate) fn write(&self, out: Option<&mut dyn Write>) -> Result<Vec<String>> {
        ensure!(
            self.old != self.new || self.old.as_os_str() != "-",
            "only one trace can be standard input"
        );
        let read = |path| -> Result<(Profile, Summary, Vec<String>)> {
            let mut profile = Profile::default();
            let summary =
                Input::new(path, self.filters.clone()).read_unchecked(&mut profile, true)?;
            let labels = summary.names.distinct_labels();
            Ok((profile, summary, labels))
        };
        let mut traces = [read(&self.old)?, read(&self.new)?];
        // What is in only one of the traces is a difference, not a mistake.
        let [(_, old, _), (_, new, _)] = &mut traces;
        new.unmatched.retain(|word| old.unmatched.contains(word));
        old.unmatched.clear();
        new.check()?;

        // A new build moves lines and may move files, so names are matched as far as they are unique.
        let mut rows = BTreeMap::new();
        for (is_new, (profile, summary, labels)) in [false, true].into_iter().zip(&traces) {
            let mut functions: Vec<_> = profile.functions().collect();
            functions.sort_by_key(|&(function, _)| {
                let identity = &summary.names.function(function).identity;
                (
                    identity.source.as_ref().map(|it| (&it.file, it.line)),
                    &identity.object,
                )
            });
            let mut namesakes = BTreeMap::<_, u32>::new();
            for (function, sums) in functions {
                let name = Name::new(&summary.names, labels, function);
                let key = (&*summary.names.function(function).label, name.user);
                let rank = *namesakes
                    .entry(key)
                    .and_modify(|rank| *rank += 1)
                    .or_default();
                let row = rows.entry((key, rank)).or_insert(Row {
                    name,
                    old: None,
                    new: None,
                });
                *(if is_new { &mut row.new } else { &mut row.old }) = Some(Figures::new(
                    sums,
                    profile.durations(function),
                    summary.names.function(function),
                ));
            }
        }
        let mut functions: Vec<_> = rows.into_values().collect();
        if self.sort != Column::Name {
            functions.sort_by_key(|row| [self.sort, Column::Calls].map(|it| -row.change(it).abs()));
        }
        functions.truncate(self.limit.unwrap_or(usize::MAX));

        let [(_, old, _), (_, new, _)] = &traces;
        let table = Table {
            version: JSON_VERSION,
            functions,
            old_lost: old.lost,
            new_lost: new.lost,
            old_muted: old.names.mutings.list(),
            new_muted: new.names.mutings.list(),
        };
        report::print(out, &self.terminal, self.json.then_some(&table), |out| {
            self.print(&table, out)
        })?;
        Ok([old.warnings(&self.old), new.warnings(&self.new)].concat())
    }

    fn print(&self, table: &Table, out: &mut dyn Write) -> io::Result<()> {
        let column = match self.sort {
            Column::Calls | Column::Name => Column::Total,
            column => column,
        };
        let [old, new] = ["OLD", "NEW"].map(|age| format!("{age} {}", column.title()));
        writeln!(
            out,
            "#OLD CALLS  NEW CALLS {old:>11} {new:>11}       CHANGE            FUNCTION"
        )?;
        for row in &table.functions {
            let sides = [row.old.as_ref(), row.new.as_ref()];
            let [old_calls, new_calls] = sides.map(|side| Column::Calls.cell(side));
            let [old, new] = sides.map(|side| column.cell(side));
            let change = row.change(column);
            let sign = ["-", "", "+"][(change.signum() + 1) as usize];
            let amount = format!("{sign}{}", column.show(Some(change.unsigned_abs() as u64)));
            let share = match row.pair(column) {
                _ if sides.into_iter().flatten().any(Figures::is_muted) => "muted".into(),
                _ if row.old.is_none() => "new".into(),
                _ if row.new.is_none() => "gone".into(),
                [Some(old @ 1..), Some(_)] => {
                    format!("{:+.1}%", change as f64 * 100.0 / old as f64)
                }
                _ => String::new(),
            };
            let label = row.name.label;
            writeln!(out, "{old_calls:>10} {new_calls:>10} {old:>11} {new:>11} {amount:>12} {share:>9}  {label}")?;
        }
        write!(out, "{}", muting::footer("# old: ", &table.old_muted))?;
        write!(out, "{}", muting::footer("# new: ", &table.new_muted))
    }
}
