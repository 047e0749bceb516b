// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`report`] makes a table of functions, as text or JSON. The names of the serialised fields are an
//! interface.

use crate::{
    figures::{Column, Figures},
    input::{Input, Summary},
    muting::{self, MutedFunction},
    names::Names,
    profile::{Edge, Profile},
    selection,
    show::{counted, escaped, lower_bound, taken_out, Corrected, Duration},
    trace_events::EventTable,
};
use anyhow::{ensure, Result};
use rftrace_file::call_graph::Losses;
use serde::Serialize;
use std::fmt;

/// The version of the JSON of `report` and `diff`. New fields do not change it.
pub(crate) const JSON_VERSION: u32 = 1;

/// The rows and the form of the table of [`report`] or of [`diff`](crate::diff).
#[derive(Clone, Copy, Debug)]
pub struct TableOptions {
    pub sort: Column,
    /// The most rows.
    pub limit: Option<usize>,
    pub is_json: bool,
}

/// A finished table.
pub struct Rendered {
    pub text: String,
    /// What the figures lack.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Clone, Debug)]
pub(crate) struct Name<'a> {
    pub(crate) name: &'a str,
    pub(crate) object: Option<&'a str>,
    pub(crate) file: Option<&'a str>,
    pub(crate) line: Option<u32>,
    pub(crate) user: bool,
    #[serde(skip)]
    pub(crate) label: &'a str,
}

impl<'a> Name<'a> {
    pub(crate) fn new(names: &'a Names, labels: &'a [String], function: u32) -> Self {
        let identity = &names.function(function).identity;
        Self {
            name: &identity.name,
            object: Some(&*identity.object).filter(|object| !object.is_empty()),
            file: identity.source.as_ref().map(|source| &*source.file),
            line: identity.source.as_ref().map(|source| source.line),
            user: identity.is_user,
            label: &labels[function as usize],
        }
    }
}

#[derive(Serialize)]
struct Neighbour<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    calls: u64,
    total_ns: u64,
    #[serde(skip)]
    tracing: u64,
    /// Whether either of the two functions was muted.
    muted: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    name: Name<'a>,
    #[serde(flatten)]
    figures: Figures,
    #[serde(skip_serializing_if = "Option::is_none")]
    callers: Option<Vec<Neighbour<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callees: Option<Vec<Neighbour<'a>>>,
}

#[derive(Serialize)]
struct Table<'a> {
    version: u32,
    functions: Vec<Row<'a>>,
    calls: u64,
    lost: u64,
    skipped: u64,
    cut_short: bool,
    /// A call graph knows neither its tasks nor for how long it has counted.
    tasks: Option<u64>,
    duration_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    call_graph_losses: Option<Losses>,
    overhead_ns: Option<u64>,
    #[serde(skip)]
    columns: &'a [Column],
    command: &'a [String],
    host: &'a str,
    kernel: &'a str,
    muted: Vec<MutedFunction>,
    #[serde(flatten)]
    trace_events: Option<EventTable<'a>>,
}

/// Adds up each function's calls. With `callers`, only the functions that match those patterns are
/// listed, each with its callers and callees.
pub fn report(input: &Input, options: TableOptions, callers: Option<&str>) -> Result<Rendered> {
    let mut profile = callers.map_or_else(Profile::default, |_| Profile::with_edges());
    let summary = input.read(&mut profile)?;
    let labels = summary.names.distinct_labels();
    let table = Table::new(options, callers, &profile, &summary, &labels)?;
    Ok(Rendered {
        text: if options.is_json {
            json_text(&table)?
        } else {
            table.to_string()
        },
        warnings: summary.warnings(&input.path),
    })
}

impl<'a> Table<'a> {
    fn new(
        options: TableOptions,
        callers: Option<&str>,
        profile: &Profile,
        summary: &'a Summary,
        labels: &'a [String],
    ) -> Result<Self> {
        let (names, edges) = (&summary.names, profile.sorted_edges());
        let neighbours = |other: &dyn Fn(u32, u32) -> Option<u32>| {
            let neighbour = |&(
                caller,
                callee,
                Edge {
                    calls,
                    total,
                    tracing,
                },
            ): &_| {
                let name = Name::new(names, labels, other(caller, callee)?);
                Some(Neighbour {
                    name,
                    calls,
                    total_ns: total,
                    tracing,
                    muted: [caller, callee]
                        .iter()
                        .any(|&it| names.function(it).muted.is_some()),
                })
            };
            callers.map(|_| edges.iter().filter_map(neighbour).collect())
        };
        let is_wanted = |function| {
            let is_match = |pattern| selection::matches(pattern, names, function);
            callers.is_none_or(|list| selection::patterns(list).into_iter().any(is_match))
        };
        let mut functions: Vec<_> = (profile.functions())
            .filter(|(function, _)| is_wanted(*function))
            .map(|(function, _)| Row {
                name: Name::new(names, labels, function),
                figures: Figures::new(profile, summary, function),
                callers: neighbours(&|caller, callee| (callee == function).then_some(caller)),
                callees: neighbours(&|caller, callee| (caller == function).then_some(callee)),
            })
            .collect();
        if let Some(pattern) = callers {
            ensure!(
                !functions.is_empty(),
                "no function in the trace matches {pattern:?}"
            );
        }
        functions.sort_by_key(|Row { figures, name, .. }| {
            let weight = options
                .sort
                .of(figures)
                .map(|number| (number, figures.calls));
            (std::cmp::Reverse(weight), name.label)
        });
        functions.truncate(options.limit.unwrap_or(usize::MAX));
        let has_events = summary.graph_losses.is_none();
        Ok(Self {
            version: JSON_VERSION,
            functions,
            calls: profile.calls(),
            lost: summary.lost,
            skipped: profile.skipped,
            cut_short: summary.is_cut_short,
            tasks: has_events.then_some(summary.tasks),
            duration_ns: has_events.then(|| summary.end.saturating_sub(summary.start)),
            call_graph_losses: summary.graph_losses,
            overhead_ns: summary.overhead(profile.tracing),
            columns: Column::of_report(names.knows_sleep_parts()),
            command: &summary.recording.command,
            host: &summary.recording.host,
            kernel: &summary.recording.kernel,
            muted: names.muted_functions.list(),
            trace_events: EventTable::new(&profile.trace_events, summary),
        })
    }
}

impl fmt::Display for Table<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.command.is_empty() {
            writeln!(out, "# {}", escaped(&self.command.join(" ")))?;
        }
        let bound = lower_bound(!self.muted.is_empty());
        write!(out, "# {bound}{}", counted(self.calls, "call"))?;
        if let Some((tasks, time)) = self.tasks.zip(self.duration_ns) {
            let (tasks, lost) = (counted(tasks, "task"), counted(self.lost, "event"));
            write!(out, " by {tasks} in {}; {lost} lost", Duration(time))?;
        } else {
            write!(out, " in a call graph")?;
        }
        if self.skipped > 0 {
            write!(out, "; {} not recorded", counted(self.skipped, "call"))?;
        }
        if let Some(text) = self.overhead_ns.and_then(taken_out) {
            write!(out, "; {text}")?;
        }
        // A `~` takes one more place.
        let width = 10 + usize::from(self.overhead_ns.is_some());
        let title = |column: &Column| format!("{:>width$}", column.title());
        let titles = Vec::from_iter(self.columns.iter().map(title)).join(" ");
        writeln!(out, "\n#{}  FUNCTION", &titles[1..])?;
        for Row {
            name,
            figures,
            callers,
            callees,
        } in &self.functions
        {
            for column in self.columns {
                write!(out, "{:>width$} ", column.cell(Some(figures)))?;
            }
            writeln!(out, " {}{}", name.label, figures.suffix())?;
            for (relation, list) in [("called by", callers), ("calls", callees)] {
                for Neighbour {
                    name,
                    calls,
                    total_ns,
                    tracing,
                    muted,
                } in list.iter().flatten()
                {
                    let bound = lower_bound(*muted);
                    let (calls, time) = (format!("{bound}{calls}"), Corrected(*total_ns, *tracing));
                    let (time, label) = (format!("{bound}{time}"), name.label);
                    writeln!(out, "{calls:>width$} {time:>width$}   {relation} {label}")?;
                }
            }
            if callers.is_some() {
                writeln!(out)?;
            }
        }
        write!(out, "{}", muting::footer("# ", &self.muted))?;
        self.trace_events.iter().try_for_each(|it| it.fmt(out))
    }
}

/// JSON in which no character can steer a terminal.
pub(crate) fn json_text(value: &impl Serialize) -> serde_json::Result<String> {
    let text = serde_json::to_string_pretty(value)?;
    // serde_json escapes the controls below the space by itself.
    if text.is_ascii() && !text.contains('\x7f') {
        return Ok(text + "\n");
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c != '\n' && crate::show::is_unsafe(c) {
            safe += &format!("\\u{:04x}", u32::from(c))
        } else {
            safe.push(c)
        }
    }
    Ok(safe + "\n")
}
