// SPDX-License-Identifier: MIT OR Apache-2.0

//! One function's figures in `report` and `diff`, and their columns. The names of the serialised
//! fields are an interface.

use crate::{
    histogram::percentiles,
    input::Summary,
    profile::Profile,
    show::{lower_bound, Duration},
};
use rftrace_format::account::is_approximate;
use serde::Serialize;

/// A column of `report`, or the one that `diff` compares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Calls,
    Total,

    Own,
    Sleep,
    Min,
    P50,
    P90,
    P99,
    Max,
    Runnable,
    Interrupt,
    Overhead,
    Name,
}

impl Column {
    /// In the order of a report.
    pub const ALL: [Self; 13] = {
        use Column::*;
        [
            Calls, Total, Own, Sleep, Min, P50, P90, P99, Max, Runnable, Interrupt, Overhead, Name,
        ]
    };

    /// What users call it.
    pub fn name(self) -> &'static str {
        const NAMES: [&str; Column::ALL.len()] = [
            "calls",
            "total",
            "self",
            "sleep",
            "min",
            "p50",
            "p90",
            "p99",
            "max",
            "runnable",
            "interrupt",
            "overhead",
            "name",
        ];
        NAMES[self as usize]
    }

    /// The columns of figures. Those from `Runnable` on need the parts of the time to be known.
    pub(crate) fn of_report(has_time_parts: bool) -> &'static [Self] {
        let end = if has_time_parts {
            Self::Name
        } else {
            Self::Runnable
        };
        &Self::ALL[..end as usize]
    }

    pub(crate) fn of(self, figures: &Figures) -> Option<u64> {
        match self {
            Self::Calls => Some(figures.calls),
            Self::Total => Some(figures.total_ns),
            Self::Own => Some(figures.self_ns),
            Self::Sleep => figures.sleep_ns,
            Self::Min => figures.min_ns,
            Self::P50 => figures.p50_ns,
            Self::P90 => figures.p90_ns,
            Self::P99 => figures.p99_ns,
            Self::Max => figures.max_ns,
            Self::Runnable => figures.runnable_ns,
            Self::Interrupt => figures.interrupt_ns,
            Self::Overhead => figures.overhead_ns,
            Self::Name => None,
        }
    }

    /// Whether the column is a sum over calls, unlike a percentile.
    pub(crate) fn is_sum(self) -> bool {
        use Column::*;
        !matches!(self, Min | P50 | P90 | P99 | Max | Name)
    }

    pub(crate) fn title(self) -> String {
        self.name().to_uppercase()
    }

    /// Whether more was taken out of its figure for tracing than remains.
    pub(crate) fn is_approximate(self, figures: &Figures) -> bool {
        match self {
            Self::Own => figures.self_approximate,
            Self::Total => figures.approximate,
            _ => !self.is_sum() && figures.approximate,
        }
    }

    /// Its figure in `figures`, marked if muting has made that too low or if it is approximate.
    pub(crate) fn cell(self, figures: Option<&Figures>) -> String {
        let Some((figures, number)) = figures.and_then(|it| Some((it, self.of(it)?))) else {
            return "-".into();
        };
        let bound = lower_bound(self.is_sum() && figures.is_muted());
        let mark = if self.is_approximate(figures) {
            "~"
        } else {
            ""
        };
        format!("{bound}{mark}{}", self.show(number))
    }

    pub(crate) fn show(self, number: u64) -> String {
        match self {
            Self::Calls => number.to_string(),
            _ => Duration(number).to_string(),
        }
    }
}

/// One function's row. What the trace cannot know is `None`.
#[derive(Serialize, Clone, Debug, Default)]
pub(crate) struct Figures {
    pub(crate) calls: u64,
    pub(crate) total_ns: u64,
    self_ns: u64,
    sleep_ns: Option<u64>,
    runnable_ns: Option<u64>,
    interrupt_ns: Option<u64>,
    overhead_ns: Option<u64>,
    min_ns: Option<u64>,
    p50_ns: Option<u64>,
    p90_ns: Option<u64>,
    p99_ns: Option<u64>,
    max_ns: Option<u64>,
    approximate: bool,
    self_approximate: bool,
    incomplete: u64,
    still_running: u64,
    muted_since_ns: Option<u64>,
}

impl Figures {
    pub(crate) fn new(profile: &Profile, summary: &Summary, function: u32) -> Self {
        let (sums, durations) = (profile.sums_of(function), profile.durations(function));
        let (names, has_parts) = (&summary.names, summary.names.knows_sleep_parts());
        // Without the scheduler's records or functions, only some sleeps show.
        let knows_sleep = has_parts || names.has_scheduler || sums.sleep > 0;
        let [p50_ns, p90_ns, p99_ns] = percentiles(&durations, [50, 90, 99]);
        Self {
            calls: sums.calls,
            total_ns: sums.total,
            self_ns: sums.own,
            sleep_ns: knows_sleep.then_some(sums.sleep),
            runnable_ns: has_parts.then_some(sums.runnable),
            interrupt_ns: names.has_time_parts.then_some(sums.interrupted),
            overhead_ns: summary.overhead(sums.tracing),
            min_ns: durations.range.map(|(least, _)| least),
            p50_ns,
            p90_ns,
            p99_ns,
            max_ns: durations.range.map(|(_, greatest)| greatest),
            approximate: is_approximate(sums.total, sums.tracing),
            self_approximate: is_approximate(sums.own, sums.own_tracing),
            incomplete: sums.incomplete,
            still_running: sums.still_running,
            muted_since_ns: names.function(function).muted.map(|span| span.since_ns),
        }
    }

    pub(crate) fn is_muted(&self) -> bool {
        self.muted_since_ns.is_some()
    }

    /// What follows the function's name, if some of its calls have no known end.
    pub(crate) fn suffix(&self) -> String {
        let others = self.incomplete.saturating_sub(self.still_running);
        match (self.still_running, others) {
            (0, 0) => String::new(),
            (0, _) => format!("  ({others} incomplete)"),
            (running, 0) => format!("  ({running} still running)"),
            (running, _) => format!("  ({running} still running, {others} incomplete)"),
        }
    }
}
