// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The text that accounts for events: the header of `trace`, and `stats`.

use super::Output;
use crate::ring::Stats;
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

const GRAPH_TITLES: &str = "\
# CPU  DURATION                  FUNCTION CALLS
# |     |   |                     |   |   |   |
";

/// Prints the header of `trace`. `stats` is the sum over the CPUs shown.
pub fn header(out: &mut Output<'_>, tracer: &str, layout: Layout, stats: &Stats, cpus: u32) {
    let Stats {
        entries, overrun, ..
    } = *stats;
    let (dropped, skipped) = (stats.missed.dropped, stats.missed.skipped);
    let lost = overrun.saturating_add(dropped);

    // An `Output` never fails.
    let _ = writeln!(out, "# tracer: {tracer}\n#");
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
    let _ = match layout {
        Layout::Graph => out.write_str(GRAPH_TITLES),
        Layout::Flat => write!(
            out,
            "# entries-in-buffer/entries-written: {entries}/{}   #P:{cpus}\n#\n{FLAT_TITLES}",
            entries.saturating_add(overrun)
        ),
    };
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
