// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `call_graph` tracer's files.

use super::{name_with_module, tiers, Names, Output};
use crate::{
    follow::Level,
    profile::{Label, Line, Losses},
    storage::Storage,
    table::function_address,
    tiers::History,
};
use core::fmt::Write;

const COLUMNS: [(&str, usize); 8] = [
    ("calls", 10),
    ("total_ns", 13),
    ("self_ns", 13),
    ("sleep_ns", 13),
    ("min_ns", 10),
    ("p50_ns", 10),
    ("p99_ns", 10),
    ("max_ns", 11),
];

/// Prints the lines of a header that say what the figures lack, and the columns' titles.
pub fn titles(out: &mut Output<'_>, losses: &Losses) {
    for (count, what) in [
        (
            losses.folded,
            "calls folded into [overflow] by a full call_graph_size_kb",
        ),
        (
            losses.unfollowed,
            "calls counted in [overflow], without their time, by a full in_flight_size_kb",
        ),
        (
            losses.unbucketed,
            "durations left out of percentiles by a full call_graph_size_kb",
        ),
        (losses.skipped, "calls skipped by a full return stack"),
    ] {
        if count > 0 {
            // An `Output` never fails.
            let _ = writeln!(out, "# {what}: {count}\n#");
        }
    }
    out.byte(b'#');
    for (index, (title, width)) in COLUMNS.into_iter().enumerate() {
        let _ = write!(
            out,
            "{title:>0$} ",
            width.saturating_sub((index == 0).into())
        );
    }
    out.bytes(b" function\n");
}

/// How labels become text.
pub struct Labels<'a, S: Storage, N> {
    /// When the functions that are still in memory had their names.
    pub now: u64,
    /// Those names.
    pub names: &'a mut N,
    /// Why some functions' figures are partial.
    pub tiers: Option<&'a History<S>>,
}

/// Prints a line of `call_graph` or `function_stats`.
pub fn line<S: Storage>(
    out: &mut Output<'_>,
    line: &Line,
    counts_sleep: bool,
    labels: &mut Labels<'_, S, impl Names>,
) {
    let (figures, [min, median, high, max]) = (&line.figures, line.figures.durations);
    let total = figures.total(counts_sleep);
    let numbers = [
        figures.calls,
        total,
        figures.own,
        figures.sleep,
        min,
        median,
        high,
        max,
    ];
    for (number, (_, width)) in numbers.into_iter().zip(COLUMNS) {
        out.number(number, width, b' ');
        out.byte(b' ');
    }
    out.repeat(b' ', (line.depth as usize).saturating_mul(2) | 1);
    label(out, line.label, labels);
    out.byte(b'\n');
}

/// Prints a line for a flame graph: the labels from the outermost in, and a weight.
pub fn folded<S: Storage>(
    out: &mut Output<'_>,
    path: &[Label],
    weight: u64,
    labels: &mut Labels<'_, S, impl Names>,
) {
    for (index, &frame) in path.iter().enumerate() {
        out.repeat(b';', index.min(1));
        let start = out.written();
        label(out, frame, labels);
        out.replace_since(start, b';', b':');
    }
    out.byte(b' ');
    out.number(weight, 0, b' ');
    out.byte(b'\n');
}

fn label<S: Storage>(out: &mut Output<'_>, label: Label, labels: &mut Labels<'_, S, impl Names>) {
    out.bytes(match label {
        Label::Function(function, time) | Label::Earlier(function, time) => {
            let time = time.unwrap_or(labels.now);
            let name = labels.names.name(function_address(function), time);
            name_with_module(out, name.symbol, name.module);
            return match (label, labels.tiers) {
                (Label::Earlier(..), _) => out.bytes(b" (begun before the trace)"),
                (_, Some(history)) => tiers::remark(out, history, function),
                (_, None) => {}
            };
        }
        Label::Overflow => b"[overflow]",
        Label::Root(Level::Task) => b"[task]",
        Label::Root(Level::Softirq) => b"[softirq]",
        Label::Root(Level::Hardirq) => b"[hardirq]",
        Label::Root(Level::Nmi) => b"[nmi]",
    });
}
