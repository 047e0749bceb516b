// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The text that accounts for events: the header of `trace`, and `stats`.

use super::{Output, Style};
use crate::{
    config::options::{Options, TraceOption},
    probe::ring::Stats,
};
use core::fmt::Write;

/// Which column titles a header has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// A line for each event.
    Flat,
    /// Nested calls.
    Graph,
}

const FLAT_TITLES: &str = "\
#                                _-----=> irqs-off/BH-disabled
#                               / _----=> need-resched
#                              | / _---=> hardirq/softirq
#                              || / _--=> preempt-depth
#                              ||| / _-=> migrate-disable
#                              |||| /     delay
#           TASK-PID     CPU#  |||||  TIMESTAMP  FUNCTION
#              | |         |   |||||     |         |
";

const SHORT_FLAT_TITLES: &str = "\
#           TASK-PID     CPU#     TIMESTAMP  FUNCTION
#              | |         |         |         |
";

/// The two lines of each optional column's title.
const GRAPH_TITLES: [(TraceOption, [&str; 2]); 4] = [
    (
        TraceOption::GraphAbstime,
        ["     TIME       ", "      |         "],
    ),
    (TraceOption::GraphCpu, [" CPU", " |  "]),
    (
        TraceOption::GraphProc,
        ["  TASK/PID       ", "   |    |        "],
    ),
    (
        TraceOption::GraphDuration,
        ["  DURATION   ", "   |   |      "],
    ),
];

/// Prints the header of `trace`. `stats` is the sum over the CPUs shown, and `notice` is lines to
/// go after the tracer's name.
pub fn header(
    out: &mut Output<'_>,
    tracer: &str,
    notice: &str,
    style: &Style,
    stats: &Stats,
    cpus: u32,
) {
    let Stats {
        entries, overrun, ..
    } = *stats;
    let (dropped, skipped) = (stats.missed.dropped, stats.missed.skipped);
    let lost = overrun.saturating_add(dropped);

    // An `Output` never fails.
    let _ = write!(out, "# tracer: {tracer}\n#\n{notice}");
    if lost > 0 {
        let _ = writeln!(
            out,
            "# lost events: {lost} (overwritten: {overrun}, dropped: {dropped})"
        );
    }
    if skipped > 0 {
        let _ = writeln!(out, "# calls skipped by a full return stack: {skipped}");
    }
    if lost > 0 || skipped > 0 {
        out.bytes(b"#\n");
    }
    let titles = match style.layout {
        Layout::Graph => return graph_titles(out, style.options),
        Layout::Flat if style.options.has(TraceOption::IrqInfo) => FLAT_TITLES,
        Layout::Flat => SHORT_FLAT_TITLES,
    };
    let written = entries.saturating_add(overrun);
    let _ = write!(
        out,
        "# entries-in-buffer/entries-written: {entries}/{written}   #P:{cpus}\n#\n{titles}"
    );
}

fn graph_titles(out: &mut Output<'_>, options: Options) {
    for (line, calls) in ["FUNCTION CALLS\n", "|   |   |   |\n"]
        .into_iter()
        .enumerate()
    {
        out.byte(b'#');
        let shown = GRAPH_TITLES
            .iter()
            .filter(|(option, _)| options.has(*option));
        for title in shown.filter_map(|(_, lines)| lines.get(line)) {
            out.bytes(title.as_bytes());
        }
        out.repeat(b' ', 15);
        out.bytes(calls.as_bytes());
    }
}

/// Prints one CPU's `stats`, given the times of its oldest event and of the present.
pub fn stats(out: &mut Output<'_>, stats: &Stats, oldest: u64, now: u64) {
    let count = |out: &mut Output<'_>, label: &str, count: u64| {
        let _ = writeln!(out, "{label}: {count}");
    };
    let time = |out: &mut Output<'_>, label: &str, time: u64| {
        let _ = write!(out, "{label}: ");
        out.seconds(time);
        out.byte(b'\n');
    };
    count(out, "entries", stats.entries);
    count(out, "overrun", stats.overrun);
    count(out, "commit overrun", stats.missed.lapped);
    count(out, "bytes", stats.bytes);
    time(out, "oldest event ts", oldest);
    time(out, "now ts", now);
    count(out, "dropped events", stats.missed.dropped);
    count(out, "read events", stats.read);
    count(out, "skipped calls", stats.missed.skipped);
}
