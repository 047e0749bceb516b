// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`diff`] compares two traces, function by function. The names of the serialised fields are an
//! interface.

use crate::{
    figures::{Column, Figures},
    input::{Input, Summary},
    muting::{self, MutedFunction},
    profile::Profile,
    report::{json_text, Name, Rendered, TableOptions, JSON_VERSION},
    show::taken_out,
    trace_events::EventChanges,
};
use anyhow::{ensure, Result};
use serde::Serialize;
use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
};

/// One side of the comparison.
struct Trace {
    profile: Profile,
    summary: Summary,
    /// The distinct label of each function.
    labels: Vec<String>,
}

impl Trace {
    fn read(input: &Input) -> Result<Self> {
        let mut profile = Profile::default();
        let summary = input.read_unchecked(&mut profile)?;
        Ok(Self {
            labels: summary.names.distinct_labels(),
            profile,
            summary,
        })
    }
}

#[derive(Serialize)]
struct Row<'a> {
    /// Without the file or object that tells functions of one name apart.
    #[serde(skip)]
    label: &'a str,
    #[serde(flatten)]
    name: Name<'a>,
    old: Option<Figures>,
    new: Option<Figures>,
}

impl Row<'_> {
    fn pair(&self, column: Column) -> [Option<u64>; 2] {
        [&self.old, &self.new].map(|figures| column.of(figures.as_ref()?))
    }

    /// Whether a trace has the function, but not this figure of it.
    fn is_unknown(&self, column: Column) -> bool {
        let mut sides = [&self.old, &self.new].into_iter().flatten();
        sides.any(|figures| column.of(figures).is_none())
    }

    /// The relative change of a sum's mean, which tells slower calls from more calls.
    fn change_per_call(&self, column: Column) -> Option<f64> {
        let [old, new] = [&self.old, &self.new].map(|figures| {
            let figures = figures
                .as_ref()
                .filter(|it| it.calls > 0 && !it.is_muted())?;
            let calls = if column.is_sum() { figures.calls } else { 1 };
            Some(column.of(figures)? as f64 / calls as f64)
        });
        Some(new? / old.filter(|&old| old > 0.0)? - 1.0)
    }

    fn change(&self, column: Column) -> i128 {
        if self.is_unknown(column) {
            return 0;
        }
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
    old_overhead_ns: Option<u64>,
    new_overhead_ns: Option<u64>,
    old_muted: Vec<MutedFunction>,
    new_muted: Vec<MutedFunction>,
    #[serde(flatten)]
    trace_events: Option<EventChanges<'a>>,
    #[serde(skip)]
    sort: Column,
}

/// Matches the functions of two traces, and lists the greatest change first.
pub fn diff(old_input: &Input, new_input: &Input, options: TableOptions) -> Result<Rendered> {
    let (old_path, new_path) = (&old_input.path, &new_input.path);
    ensure!(
        old_path != new_path || old_path.as_os_str() != "-",
        "only one trace can be standard input"
    );
    let (mut old, mut new) = (Trace::read(old_input)?, Trace::read(new_input)?);
    // What is in only one of the traces is a difference, not a mistake.
    let unmatched_in_old = std::mem::take(&mut old.summary.unmatched);
    (new.summary.unmatched).retain(|word| unmatched_in_old.contains(word));
    new.summary.check()?;

    let in_new = rows(&new).into_iter().map(|row| Row {
        old: None,
        new: row.old,
        ..row
    });
    let mut functions = paired(rows(&old), in_new.collect());
    if options.sort != Column::Name {
        functions.sort_by_key(|row| [options.sort, Column::Calls].map(|it| -row.change(it).abs()));
    }
    functions.truncate(options.limit.unwrap_or(usize::MAX));
    let table = Table {
        version: JSON_VERSION,
        functions,
        old_lost: old.summary.lost,
        new_lost: new.summary.lost,
        old_overhead_ns: old.summary.overhead(old.profile.tracing),
        new_overhead_ns: new.summary.overhead(new.profile.tracing),
        old_muted: old.summary.names.muted_functions.list(),
        new_muted: new.summary.names.muted_functions.list(),
        trace_events: EventChanges::new(
            (&old.profile.trace_events, &old.summary),
            (&new.profile.trace_events, &new.summary),
        ),
        sort: options.sort,
    };
    let text = if options.is_json {
        json_text(&table)?
    } else {
        table.to_string()
    };

    let (old, new) = (&old.summary, &new.summary);
    let mut warnings = [old.warnings(old_path), new.warnings(new_path)].concat();
    if old.is_calibrated != new.is_calibrated && !new_input.raw_times {
        let path = if old.is_calibrated {
            new_path
        } else {
            old_path
        };
        warnings.push(format!(
            "{} does not say what tracing cost, so only its times include that; \
             --raw-times compares like with like",
            path.display()
        ));
    }
    Ok(Rendered { text, warnings })
}

impl fmt::Display for Table<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = match self.sort {
            Column::Calls | Column::Name => Column::Total,
            column => column,
        };
        let [old, new] = ["OLD", "NEW"].map(|age| format!("{age} {}", column.title()));
        writeln!(
            out,
            "#OLD CALLS  NEW CALLS {old:>11} {new:>11}       CHANGE            PER CALL  FUNCTION"
        )?;
        for row in &self.functions {
            let sides = [row.old.as_ref(), row.new.as_ref()];
            let [old_calls, new_calls] = sides.map(|side| Column::Calls.cell(side));
            let [old, new] = sides.map(|side| column.cell(side));
            let change = row.change(column);
            let sign = ["-", "", "+"][(change.signum() + 1) as usize];
            let is_approximate = sides
                .into_iter()
                .flatten()
                .any(|it| column.is_approximate(it));
            let mark = if is_approximate { "~" } else { "" };
            let amount = if row.is_unknown(column) {
                "-".into()
            } else {
                format!("{mark}{sign}{}", column.show(change.unsigned_abs() as u64))
            };
            let per_call = row.change_per_call(column);
            let per_call = per_call.map_or("-".into(), |share| format!("{:+.1}%", share * 100.0));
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
            writeln!(out, "{old_calls:>10} {new_calls:>10} {old:>11} {new:>11} {amount:>12} {share:>9} {per_call:>9}  {label}")?;
        }
        for (age, overhead) in [("old", self.old_overhead_ns), ("new", self.new_overhead_ns)] {
            if let Some(text) = overhead.and_then(taken_out) {
                writeln!(out, "# {age}: {text}")?;
            }
        }
        write!(out, "{}", muting::footer("# old: ", &self.old_muted))?;
        write!(out, "{}", muting::footer("# new: ", &self.new_muted))?;
        self.trace_events.iter().try_for_each(|it| it.fmt(out))
    }
}

/// A row for each function of one trace, with its figures as `old`, in order of file and line.
fn rows(
    Trace {
        profile,
        summary,
        labels,
    }: &Trace,
) -> Vec<Row<'_>> {
    let row = |(number, _)| {
        let function = summary.names.function(number);
        let figures = Figures::new(profile, summary, number);
        Row {
            label: &function.label,
            name: Name::new(&summary.names, labels, number),
            old: Some(figures),
            new: None,
        }
    };
    let mut rows: Vec<_> = profile.functions().map(row).collect();
    rows.sort_by_key(|Row { name, .. }| (name.file, name.line, name.object));
    rows
}

/// Joins the rows of two traces. A new build moves lines, and may move files or rename the program.
/// So functions of one name are paired by as much of their object and file as still agrees, and
/// otherwise in order.
fn paired<'a>(mut rows: Vec<Row<'a>>, mut new: Vec<Row<'a>>) -> Vec<Row<'a>> {
    for (by_object, by_file) in [(true, true), (false, true), (true, false), (false, false)] {
        let key = |&Row {
                       label, ref name, ..
                   }: &Row<'a>| {
            let place = (
                by_object.then_some(name.object),
                by_file.then_some(name.file),
            );
            (label, name.user, place)
        };
        let mut unpaired = BTreeMap::<_, VecDeque<_>>::new();
        for row in rows.iter_mut().filter(|row| row.new.is_none()) {
            unpaired.entry(key(row)).or_default().push_back(row);
        }
        new.retain_mut(|row| {
            if let Some(old) = unpaired.get_mut(&key(row)).and_then(VecDeque::pop_front) {
                old.new = row.new.take();
            }
            row.new.is_some()
        });
    }
    rows.append(&mut new);
    rows.sort_by_key(|row| (row.label, row.name.user));
    rows
}
