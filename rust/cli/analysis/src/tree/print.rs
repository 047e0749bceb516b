// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`print`] writes the lines that [`Folding`] has chosen for a tree.

use super::{
    account::sum_for,
    arguments::{has_shown_value, in_line},
    folding::{Folding, Row, Subject},
    lines::{FileAt, TreeLines},
    name_of,
    nodes::{children_of, duration, nodes, sum, Node},
    origin,
};
use crate::{
    delays::{Delays, Interrupts},
    show::{counted, escaped},
    tree_printer::{Layout, Line, TreePrinter},
    values,
    waits::WaitCause,
};
use rftrace_file::Symbol;
use rftrace_format::{
    address::TextBase,
    errno::Errno,
    record::FunctionId,
    tree::{Captured, Entry, Summary, Tree},
};
use std::{
    cmp::Reverse,
    io::{self, Write},
};

/// How many functions a line of folded calls names.
const MAX_FOLDED_NAMES: usize = 2;

/// How to print a tree.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Whether to use a terminal's colours.
    pub colour: bool,
    /// Whether to fold repeats, and to open only the calls that lead to the error or took the time.
    pub folds_noise: bool,
    /// Whether the tree is about its root's error, and not about its duration.
    pub marks_origin: bool,
    /// For the address that stands in for a missing name.
    pub text_base: TextBase,
}

/// Prints `tree`, with the names and types that `symbol` gives.
pub fn print<'a>(
    out: &mut dyn Write,
    tree: &Tree,
    symbol: &dyn Fn(FunctionId) -> Option<&'a Symbol>,
    style: Style,
) -> io::Result<()> {
    print_with_lines(out, tree, symbol, None, style)
}

/// [`print`], with the lines in the files that `file_at` gives.
pub fn print_with_lines<'a>(
    out: &mut dyn Write,
    tree: &Tree,
    symbol: &dyn Fn(FunctionId) -> Option<&'a Symbol>,
    file_at: Option<FileAt>,
    style: Style,
) -> io::Result<()> {
    let Some(root) = tree.root() else {
        return Ok(());
    };
    let nodes = nodes(tree);
    let error = errno(&root, symbol(root.function)).filter(|_| style.marks_origin);
    let origin = origin(tree, symbol).filter(|_| style.marks_origin);
    let subject = match error {
        _ if !style.folds_noise => Subject::Everything,
        Some(_) => Subject::Error,
        None => Subject::Time,
    };
    let is_wanted = |call: &Captured| {
        call.is_open || origin == Some(*call) || has_shown_value(tree, call, symbol)
    };
    let folding = Folding {
        nodes: &nodes,
        subject,
        name_of: &|function| name_of(function, symbol(function), style.text_base),
        is_wanted: &is_wanted,
        has_failed: &|call| errno(call, symbol(call.function)) == error,
    };
    let mut printer = CapturePrinter {
        tree: *tree,
        nodes: &nodes,
        symbol,
        text_base: style.text_base,
        summary: tree.summary(),
        source: file_at.map(|it| TreeLines::new(*tree, symbol, it, style.text_base)),
        origin,
        lines: TreePrinter::new(Layout {
            has_colour: style.colour,
            folds_repeats: subject == Subject::Error,
            negligible: folding.negligible(),
            ..Layout::default()
        }),
        folding,
    };
    printer.calls(&[0], true);
    printer.lines.flush();
    out.write_all(printer.lines.text.as_bytes())
}

fn errno(call: &Captured, symbol: Option<&Symbol>) -> Option<Errno> {
    match symbol {
        Some(symbol) => Errno::returned(call.value?, symbol.returns()),
        None => call.errno(),
    }
}

struct CapturePrinter<'p, 'a> {
    tree: Tree<'p>,
    nodes: &'p [Node],
    symbol: &'p dyn Fn(FunctionId) -> Option<&'a Symbol>,
    text_base: TextBase,
    folding: Folding<'p>,
    summary: Option<Summary>,
    source: Option<TreeLines<'p, 'a>>,
    origin: Option<Captured>,
    lines: TreePrinter,
}

impl CapturePrinter<'_, '_> {
    /// Prints calls of one function, or interrupts of one source, as their sum.
    fn calls(&mut self, group: &[usize], is_opened: bool) {
        let ends = group.iter().map(|&index| self.ends(index));
        let summed = ends.reduce(|(mut first, mut last), (next_first, next_last)| {
            first.absorb(next_first);
            last.absorb(next_last);
            (first, last)
        });
        let Some((mut first, mut last)) = summed else {
            return;
        };
        first.repeats = group.len() as u64 - 1;
        self.lines.open(first);

        let rows = if is_opened {
            self.folding.rows(group)
        } else {
            let nodes = self.nodes;
            let children = group.iter().flat_map(|&it| children_of(nodes, it));
            vec![Row::Hidden(children.collect())]
        };
        for row in rows {
            match row {
                Row::Opened(group) => {
                    if matches!(self.nodes[group[0]].entry, Entry::Interrupt(_)) {
                        self.add_hidden(&mut last, &group);
                    }
                    self.calls(&group, true);
                }
                Row::Closed(group) => self.calls(&group, false),
                Row::Folded(run) => self.folded(&run),
                Row::Hidden(run) => self.add_hidden(&mut last, &run),
            }
        }
        let omitted = sum(self.nodes, group, |node| match node.entry {
            Entry::Call(call) => call.omitted.into(),
            _ => 0,
        });
        if is_opened && omitted > 0 {
            let calls = counted(omitted, "call");
            last.comments.push(format!(
                "{calls} not recorded; --notrace or --tree-size makes room"
            ));
        }
        self.lines.close(last);
    }

    /// The first and the last line of a call or an interrupt.
    fn ends(&self, index: usize) -> (Line, Line) {
        let entry = self.nodes[index].entry;
        let mut first = Line {
            level: entry.depth(),
            ..Line::default()
        };
        let mut last = Line {
            duration: Some(entry.duration()),
            tracing: self.tracing(index),
            ..first.clone()
        };
        match entry {
            Entry::Call(call) => self.describe(&call, &mut first, &mut last),
            Entry::Interrupt(interrupt) => {
                let source = interrupt.source.map(|source| format!("<{source}>"));
                first.name = Some(source.as_deref().unwrap_or("<interrupt>").into());
                (first.lacks_parentheses, last.lacks_parentheses) = (true, true);
            }
            _ => {}
        }
        last.name.clone_from(&first.name);
        (first, last)
    }

    fn describe(&self, call: &Captured, first: &mut Line, last: &mut Line) {
        let name = (self.folding.name_of)(call.function);
        let signature = (self.symbol)(call.function).and_then(|it| it.signature.as_ref());
        first.name = Some(escaped(&name).into());
        first.arguments = in_line(&self.tree, call, self.symbol, self.text_base);
        first.keeps_arguments = has_shown_value(&self.tree, call, self.symbol);
        last.value = call
            .value
            .and_then(|it| values::result_of(&name, it, signature));
        let began_earlier = call.start == 0 && self.summary.is_some_and(|it| it.began_earlier);
        last.is_partial = call.is_open || began_earlier;
        last.is_origin = self.origin == Some(*call);
        if let Some(source) = &self.source {
            first.site = source.site(call);
            let origin = last.is_origin.then(|| source.origin(call));
            last.comments.extend(origin.flatten());
        }
    }

    /// One line for some neighbours, whether the tracer folded them or they are folded here.
    fn folded(&mut self, run: &[usize]) {
        let traced_calls = sum(self.nodes, run, |node| node.traced_calls);
        let mut line = Line {
            level: self.nodes[run[0]].entry.depth(),
            duration: Some(duration(self.nodes, run)),
            tracing: self
                .summary
                .map_or(0, |it| it.tracing_of(traced_calls.saturating_sub(1))),
            ..Line::default()
        };
        self.add_hidden(&mut line, run);
        line.comments
            .push(match std::mem::take(&mut line.hidden_calls) {
                0 => "short waits and interrupts folded".into(),
                calls => format!("{} folded{}", counted(calls, "call"), self.costliest(run)),
            });
        if self.needs_room(run) {
            line.comments.push("--tree-size keeps more".into());
        }
        self.lines.add(line);
    }

    /// Such as `: ext4_map_blocks, submit_bio, ...`.
    fn costliest(&self, run: &[usize]) -> String {
        let mut times = Vec::<(FunctionId, u128)>::new();
        let mut has_others = false;
        for &index in run {
            match self.nodes[index].entry {
                Entry::Call(call) => {
                    *sum_for(&mut times, call.function) += u128::from(call.duration)
                }
                _ => has_others = true,
            }
        }
        if times.is_empty() {
            return String::new();
        }
        times.sort_by_key(|&(_, time)| Reverse(time));
        let name = |&(function, _): &(FunctionId, _)| {
            escaped(&(self.folding.name_of)(function)).to_string()
        };
        let mut names: Vec<_> = times.iter().take(MAX_FOLDED_NAMES).map(name).collect();
        names.extend((has_others || times.len() > MAX_FOLDED_NAMES).then(|| "...".into()));
        format!(": {}", names.join(", "))
    }

    /// Whether the tracer has folded what the tree is about.
    fn needs_room(&self, run: &[usize]) -> bool {
        let mut lost = run
            .iter()
            .filter_map(|&index| match self.nodes[index].entry {
                Entry::Folded(folded) => Some(folded),
                _ => None,
            });
        match self.folding.subject {
            Subject::Everything => lost.next().is_some(),
            Subject::Error => self.origin.is_none() && lost.any(|it| it.hides_failure),
            Subject::Time => {
                let time = lost.map(|it| it.duration).reduce(u64::saturating_add);
                time.is_some_and(|time| time >= self.folding.notable())
            }
        }
    }

    /// Adds to `line` the calls and the delays of nodes that have no lines of their own.
    fn add_hidden(&self, line: &mut Line, run: &[usize]) {
        let calls = sum(self.nodes, run, |node| match node.entry {
            Entry::Interrupt(_) => 0,
            _ => node.calls,
        });
        line.hidden_calls = line.hidden_calls.saturating_add(calls);
        // Beside an error, a passing timer tick is noise.
        if self.folding.subject == Subject::Error {
            return;
        }
        for &index in run {
            let mut next = index;
            while next < self.nodes[index].end {
                let node = &self.nodes[next];
                next += 1;
                match node.entry {
                    Entry::Wait(wait) => {
                        let cause = WaitCause::with_symbols(self.tree.cause_of(&wait), self.symbol);
                        line.delays.add(&Delays::of_wait(wait.sleep, cause));
                    }
                    Entry::Folded(folded) => line.asleep = line.asleep.saturating_add(folded.sleep),
                    Entry::Interrupt(it) => {
                        let interrupts = Interrupts::new(it.source, it.duration);
                        line.delays.interrupts.add(interrupts);
                        next = node.end;
                    }
                    Entry::Call(_) => {}
                }
            }
        }
    }

    fn tracing(&self, index: usize) -> u64 {
        let calls_inside = self.nodes[index].traced_calls.saturating_sub(1);
        self.summary.map_or(0, |summary| match index {
            0 => summary.times.tracing,
            _ => summary.tracing_of(calls_inside),
        })
    }
}
