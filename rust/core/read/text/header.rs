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

const LATENCY_TITLES: &str = concat!(
    "#                    _------=> CPU#            \n",
    "#                   / _-----=> irqs-off/BH-disabled\n",
    "#                  | / _----=> need-resched    \n",
    "#                  || / _---=> hardirq/softirq \n",
    "#                  ||| / _--=> preempt-depth   \n",
    "#                  |||| / _-=> migrate-disable \n",
    "#                  ||||| /     delay           \n",
    "#  cmd     pid     |||||| time  |   caller     \n",
    "#     \\   /        ||||||  \\    |    /       \n",
);

/// The two lines of the title of each optional column of a call graph, from left to right.
const GRAPH_TITLES: [(TraceOption, [&str; 2]); 5] = [
    (
        TraceOption::GraphAbstime,
        ["     TIME       ", "      |         "],
    ),
    (TraceOption::GraphCpu, [" CPU", " |  "]),
    (
        TraceOption::GraphProc,
        ["  TASK/PID       ", "   |    |        "],
    ),
    (TraceOption::LatencyFormat, ["||||   ", "||||   "]),
    (
        TraceOption::GraphDuration,
        ["  DURATION   ", "   |   |      "],
    ),
];

/// The lines above the title of a call graph's flags column.
const GRAPH_FLAGS_LEGEND: [&str; 5] = [
    "  _-----=> irqs-off        ",
    " / _----=> need-resched    ",
    "| / _---=> hardirq/softirq ",
    "|| / _--=> preempt-depth   ",
    "||| /                      ",
];

/// What the header of `trace` says.
pub struct Header<'a> {
    /// The tracer's name.
    pub tracer: &'a str,
    /// Whole lines, to go after the tracer's name.
    pub notices: &'a str,
    /// The sum over the CPUs shown.
    pub stats: Stats,
    /// How many CPUs are online.
    pub online_cpus: u32,
    /// What `uname -r` prints.
    pub kernel_release: &'a str,
}

impl Header<'_> {
    /// Prints the header.
    pub fn print(&self, out: &mut Output<'_>, style: &Style) {
        // An `Output` never fails.
        let _ = write!(out, "# tracer: {}\n#\n{}", self.tracer, self.notices);
        self.print_losses(out);
        let is_latency = style.options.has(TraceOption::LatencyFormat);
        if is_latency {
            // ftrace leaves the rest out of an empty trace too.
            if self.stats.entries == 0 {
                return;
            }
            self.print_latency_summary(out);
        }
        match style.layout {
            Layout::Graph => graph_titles(out, style.options),
            Layout::Flat if is_latency => out.bytes(LATENCY_TITLES.as_bytes()),
            Layout::Flat => self.print_flat_titles(out, style.options),
        }
    }

    fn written(&self) -> u64 {
        self.stats.entries.saturating_add(self.stats.overrun)
    }

    fn print_losses(&self, out: &mut Output<'_>) {
        let Stats {
            overrun, missed, ..
        } = self.stats;
        let (dropped, skipped) = (missed.dropped, missed.skipped);
        let lost = overrun.saturating_add(dropped);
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
    }

    /// The zeros are for ftrace's latency tracers. Its other tracers leave them as they are, too.
    fn print_latency_summary(&self, out: &mut Output<'_>) {
        let _ = write!(
            out,
            "# {} latency trace v1.1.5 on {}\n\
             # {:-<68}\n\
             # latency: 0 us, #{}/{}, CPU#0 | (M:unknown VP:0, KP:0, SP:0 HP:0 #P:{})\n\
             #    -----------------\n\
             #    | task: -0 (uid:0 nice:0 policy:0 rt_prio:0)\n\
             #    -----------------\n\
             #\n",
            self.tracer,
            self.kernel_release,
            "",
            self.stats.entries,
            self.written(),
            self.online_cpus
        );
    }

    fn print_flat_titles(&self, out: &mut Output<'_>, options: Options) {
        let titles = if options.has(TraceOption::IrqInfo) {
            FLAT_TITLES
        } else {
            SHORT_FLAT_TITLES
        };
        let (entries, written, cpus) = (self.stats.entries, self.written(), self.online_cpus);
        let _ = write!(
            out,
            "# entries-in-buffer/entries-written: {entries}/{written}   #P:{cpus}\n#\n{titles}"
        );
    }
}

fn graph_titles(out: &mut Output<'_>, options: Options) {
    let shown = || {
        GRAPH_TITLES
            .iter()
            .filter(|(option, _)| options.has(*option))
    };
    if options.has(TraceOption::LatencyFormat) {
        let before = shown().take_while(|(option, _)| *option != TraceOption::LatencyFormat);
        let indent: usize = before.map(|(_, [title, _])| title.len()).sum();
        for line in GRAPH_FLAGS_LEGEND {
            let _ = writeln!(out, "#{:indent$}{line}", "");
        }
    }
    for (line, calls) in ["FUNCTION CALLS\n", "|   |   |   |\n"]
        .into_iter()
        .enumerate()
    {
        out.byte(b'#');
        for title in shown().filter_map(|(_, lines)| lines.get(line)) {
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
