// SPDX-License-Identifier: MIT OR Apache-2.0

//! Puts the calls that were open at a crash among a dump's events, which begin somewhere inside them.

use super::line::{Body, Columns, Line};

/// A call's indent and name.
type Call<'a> = (usize, &'a str);

/// What the crashed task's events since the last gap show.
#[derive(Default)]
struct Shown<'a> {
    /// The index and the columns of the first.
    first: Option<(usize, Columns<'a>)>,
    /// The calls that return without having been entered, the innermost first.
    only_left: Vec<Call<'a>>,
    /// The calls that are entered and do not return, the outermost first.
    only_entered: Vec<Call<'a>>,
    least_indent: Option<usize>,
    has_entries: bool,
}

impl<'a> Shown<'a> {
    fn add(&mut self, index: usize, columns: Columns<'a>, body: Body<'a>) {
        let indent = columns.indent;
        self.first.get_or_insert((index, columns));
        let is_outermost = self.least_indent.is_none_or(|least| indent < least);
        match body {
            Body::Open { .. } | Body::Leaf { .. } => self.has_entries = true,
            Body::Close {
                name: Some(name), ..
            } if is_outermost => self.only_left.push((indent, name)),
            Body::Close { .. } => {}
            _ => return,
        }
        if is_outermost {
            self.least_indent = Some(indent);
        }
        while self.only_entered.last().is_some_and(|it| it.0 >= indent) {
            self.only_entered.pop();
        }
        if let Body::Open { name, .. } = body {
            self.only_entered.push((indent, name));
        }
    }

    /// Those of `open` whose entries are missing. The innermost calls that were entered may have
    /// returned since the recording stopped.
    fn missing<'b>(&self, open: &'b [Call<'a>]) -> &'b [Call<'a>] {
        let names = |calls: &[Call<'a>]| Vec::from_iter(calls.iter().map(|it| it.1));
        let (entered, open_names) = (names(&self.only_entered), names(open));
        let count = (0..open.len())
            .find(|&count| entered.starts_with(&open_names[count..]))
            .or_else(|| open_names.iter().position(|it| entered.first() == Some(it)));
        &open[..count.unwrap_or(open.len())]
    }
}

/// Adds the entries that the crashed task's `open` calls lack: before its events if they enclose
/// those, and else at the end.
pub(super) fn insert<'a>(events: &mut Vec<Line<'a>>, open: &[(Columns<'a>, &'a str)]) {
    let Some(&(at_crash, _)) = open.first() else {
        return;
    };
    let task_of = |columns: &Columns| {
        let pid = columns.task.map(|(_, pid)| pid);
        (pid, columns.cpu.filter(|_| pid == Some(0)))
    };
    let is_gap = |line: &Line| matches!(line, Line::Gap | Line::Lost { .. });
    let start = events.iter().rposition(is_gap).map_or(0, |gap| gap + 1);
    let mut shown = Shown::default();
    for (index, line) in events.iter().enumerate().skip(start) {
        match *line {
            Line::Call(columns, body) if task_of(&columns) == task_of(&at_crash) => {
                shown.add(index, columns, body)
            }
            _ => {}
        }
    }

    let open = Vec::from_iter(open.iter().map(|&(columns, name)| (columns.indent, name)));
    let mut calls = shown.missing(&open).to_vec();
    let encloses = shown.has_entries && calls.iter().all(|it| Some(it.0) < shown.least_indent);
    let (index, place) = match shown.first {
        Some(first) if encloses => {
            calls.extend(shown.only_left.iter().rev());
            first
        }
        _ if shown.only_entered.is_empty() => (events.len(), at_crash),
        _ => return,
    };
    let entry = |(indent, name)| {
        let columns = Columns {
            indent,
            duration: None,
            ..place
        };
        let body = Body::Open {
            name,
            arguments: "",
            is_backfilled: true,
        };
        Line::Call(columns, body)
    };
    events.splice(index..index, calls.into_iter().map(entry));
}
