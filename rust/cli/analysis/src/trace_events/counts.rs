// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`EventCounts`] counts trace events, for the tables of `report` and `diff`. The names of the
//! serialised fields are an interface.

use super::TraceEvent;
use crate::{
    input::Summary,
    show::{counted, escaped, lower_bound},
};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::{cmp::Reverse, collections::BTreeMap, fmt};

/// By the formats' ids.
#[derive(Default)]
pub(crate) struct EventCounts(FxHashMap<u16, u64>);

impl EventCounts {
    pub(crate) fn add(&mut self, event: TraceEvent) {
        *self.0.entry(event.format.id).or_default() += 1;
    }

    /// Each event that was recorded, also if it never fired.
    fn by_name<'a>(&self, summary: &'a Summary) -> BTreeMap<&'a str, u64> {
        let formats = summary.names.trace_events.formats();
        let count = |id| self.0.get(&id).copied().unwrap_or(0);
        formats.map(|it| (&*it.label, count(it.id))).collect()
    }
}

#[derive(Serialize)]
struct Count<'a> {
    name: &'a str,
    count: u64,
}

/// The part of a report that is about trace events.
#[derive(Serialize)]
pub(crate) struct EventTable<'a> {
    trace_events: Vec<Count<'a>>,
    trace_events_lost: u64,
}

impl<'a> EventTable<'a> {
    /// Gives `None` for a trace without `--event`.
    pub(crate) fn new(counts: &EventCounts, summary: &'a Summary) -> Option<Self> {
        let rows = counts.by_name(summary).into_iter();
        let mut rows = Vec::from_iter(rows.map(|(name, count)| Count { name, count }));
        rows.sort_by_key(|row| Reverse(row.count));
        (!rows.is_empty()).then_some(Self {
            trace_events: rows,
            trace_events_lost: summary.lost_trace_events,
        })
    }
}

impl fmt::Display for EventTable<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n#    COUNT  TRACE EVENT")?;
        let (fired, silent): (Vec<_>, _) = self.trace_events.iter().partition(|it| it.count > 0);
        for Count { name, count } in fired {
            let count = cell(Some(*count), self.trace_events_lost);
            writeln!(out, "{count:>10}  {}", escaped(name))?;
        }
        let zero = cell(Some(0), self.trace_events_lost);
        match &silent[..] {
            [] => Ok(()),
            [only] => writeln!(out, "{zero:>10}  {}", escaped(only.name)),
            all => writeln!(out, "{zero:>10}  {}", counted(all.len() as u64, "other")),
        }
    }
}

/// A count is `None` if that trace did not record the event.
#[derive(Serialize)]
struct Change<'a> {
    name: &'a str,
    old: Option<u64>,
    new: Option<u64>,
}

impl Change<'_> {
    fn amount(&self) -> Option<i128> {
        Some(i128::from(self.new?) - i128::from(self.old?))
    }
}

/// The part of a diff that is about trace events.
#[derive(Serialize)]
pub(crate) struct EventChanges<'a> {
    trace_events: Vec<Change<'a>>,
    old_trace_events_lost: u64,
    new_trace_events_lost: u64,
}

impl<'a> EventChanges<'a> {
    /// Gives `None` if both traces are without `--event`.
    pub(crate) fn new(
        old: (&EventCounts, &'a Summary),
        new: (&EventCounts, &'a Summary),
    ) -> Option<Self> {
        let [in_old, in_new] = [old, new].map(|(counts, summary)| counts.by_name(summary));
        let only_new = in_new.keys().filter(|&name| !in_old.contains_key(name));
        let mut rows = Vec::from_iter(in_old.keys().chain(only_new).map(|&name| Change {
            name,
            old: in_old.get(name).copied(),
            new: in_new.get(name).copied(),
        }));
        rows.sort_by_key(|row| (Reverse(row.amount().map(i128::abs)), row.name));
        (!rows.is_empty()).then_some(Self {
            trace_events: rows,
            old_trace_events_lost: old.1.lost_trace_events,
            new_trace_events_lost: new.1.lost_trace_events,
        })
    }
}

impl fmt::Display for EventChanges<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n#OLD COUNT  NEW COUNT       CHANGE  TRACE EVENT")?;
        let (old_lost, new_lost) = (self.old_trace_events_lost, self.new_trace_events_lost);
        for row in (self.trace_events.iter()).filter(|row| row.old.max(row.new) > Some(0)) {
            let change = match row.amount().filter(|_| old_lost == 0 && new_lost == 0) {
                None => "-".into(),
                Some(0) => "0".into(),
                Some(amount) => format!("{amount:+}"),
            };
            let (old, new) = (cell(row.old, old_lost), cell(row.new, new_lost));
            let name = escaped(row.name);
            writeln!(out, "{old:>10} {new:>10} {change:>12}  {name}")?;
        }
        Ok(())
    }
}

fn cell(count: Option<u64>, lost: u64) -> String {
    count.map_or("-".into(), |it| format!("{}{it}", lower_bound(lost > 0)))
}
