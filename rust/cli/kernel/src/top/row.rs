// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Row`] is one function's line of `function_stats`, and an element of `functions` in the JSON.

use super::table::Column;
use crate::function_table::split_module;
use rftrace_analysis::show::{Corrected, Duration};
use rftrace_format::account::is_approximate;
use serde::Serialize;

/// A row's label gives its runnable or interrupt time once that is this fraction of its total.
const NOTABLE_DIVISOR: u64 = 5;

/// The names of the fields are part of the JSON format. `None` is a figure that is not known.
#[derive(Default, Serialize)]
pub(super) struct Row {
    name: String,
    /// The module, or `None` for the kernel itself.
    object: Option<String>,
    pub(super) calls: u64,
    pub(super) calls_per_second: Option<u64>,
    total_ns: u64,
    self_ns: Option<u64>,
    sleep_ns: u64,
    runnable_ns: Option<u64>,
    interrupt_ns: Option<u64>,
    overhead_ns: Option<u64>,
    min_ns: Option<u64>,
    p50_ns: Option<u64>,
    p99_ns: Option<u64>,
    max_ns: Option<u64>,
    approximate: Option<bool>,
    self_approximate: Option<bool>,
    longest_interrupt: Option<String>,
    /// It was muted, or not yet promoted, for part of the time.
    partial_calls: bool,
    /// Some of its calls were counted, but not timed.
    partial_times: bool,
    begun_before_trace: bool,
    #[serde(skip)]
    pub(super) self_overhead_ns: Option<u64>,
    /// The name with its module, as the module prints it.
    #[serde(skip)]
    pub(super) function: String,
    /// What the module prints after that, such as ` (muted at 1.5)`.
    #[serde(skip)]
    remarks: String,
}

impl Row {
    /// `has_parts` says that the line has the columns of `options/call-graph-parts`. The module has
    /// escaped the name.
    pub(super) fn parse(line: &str, has_parts: bool) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let [calls, total, own, sleep, min, p50, p99, max] = numbers(&mut words)?;
        let mut row = Self {
            calls,
            total_ns: total,
            sleep_ns: sleep,
            ..Self::default()
        };
        if has_parts {
            let [runnable, interrupt, overhead, self_overhead] = numbers(&mut words)?;
            row.runnable_ns = Some(runnable);
            row.interrupt_ns = Some(interrupt);
            row.overhead_ns = Some(overhead);
            row.self_overhead_ns = Some(self_overhead);
            row.approximate = Some(is_approximate(total, overhead));
            row.self_approximate = Some(is_approximate(own, self_overhead));
            let source = Some(words.next()?).filter(|&source| source != "-");
            row.longest_interrupt = source.map(|source| source.replace(':', " "));
        }

        let mut function = words.collect::<Vec<_>>().join(" ");
        let mut is_still_running = false;
        while let Some(start) = function.rfind(" (").filter(|_| function.ends_with(')')) {
            let remark = function.split_off(start);
            match remark.as_str() {
                " (begun before the trace)" => row.begun_before_trace = true,
                " (still running)" => is_still_running = true,
                _ if remark.ends_with(" not timed)") => row.partial_times = true,
                _ => row.partial_calls = true,
            }
            row.remarks.insert_str(0, &remark);
        }
        let (name, module) = split_module(&function);
        (row.name, row.object) = (name.into(), module.map(String::from));
        row.function = function;

        // The module prints zeros if no timed call has returned. It says `still running` only with
        // the parts, and only if every call was timed.
        let may_lack_durations = row.partial_times || !has_parts;
        let lacks_durations = is_still_running || may_lack_durations && max == 0;
        if !row.begun_before_trace && !lacks_durations {
            [row.min_ns, row.p50_ns, row.p99_ns, row.max_ns] = [min, p50, p99, max].map(Some);
        }
        row.self_ns = (!row.begun_before_trace).then_some(own);
        Some(row)
    }

    pub(super) fn value(&self, column: Column) -> Option<u64> {
        match column {
            Column::SelfTime => self.self_ns,
            Column::Total => Some(self.total_ns),
            Column::Sleep => Some(self.sleep_ns),
            Column::Calls => Some(self.calls),
            Column::Rate => self.calls_per_second,
            Column::P99 => self.p99_ns,
            Column::Max => self.max_ns,
        }
    }

    /// A figure as text. One that is not known is a dash.
    pub(super) fn cell(&self, column: Column) -> String {
        let Some(value) = self.value(column) else {
            return "-".into();
        };
        let at_least = |is_partial| if is_partial { ">=" } else { "" };
        let sum = |overhead| {
            let time = Corrected(value, overhead);
            format!("{}{time}", at_least(self.partial_times))
        };
        let overhead = self.overhead_ns.unwrap_or(0);
        match column {
            Column::Calls => format!("{}{value}", at_least(self.partial_calls)),
            Column::Rate => value.to_string(),
            Column::SelfTime => sum(self.self_overhead_ns.unwrap_or(0)),
            Column::Total => sum(overhead),
            Column::Sleep => sum(0),
            Column::P99 | Column::Max => Corrected(value, overhead / self.calls.max(1)).to_string(),
        }
    }

    /// The name, with those parts of its total that are large and that no column shows.
    pub(super) fn label(&self) -> String {
        let is_notable = |&part: &u64| part > self.total_ns / NOTABLE_DIVISOR;
        let mut label = [&*self.function, &self.remarks].concat();
        if let Some(runnable) = self.runnable_ns.filter(is_notable) {
            label += &format!(" ({} runnable)", Duration(runnable));
        }
        if let Some(interrupted) = self.interrupt_ns.filter(is_notable) {
            let by = self.longest_interrupt.as_ref();
            let by = by.map_or(String::new(), |source| format!(", longest by {source}"));
            label += &format!(" ({} interrupted{by})", Duration(interrupted));
        }
        label
    }
}

/// Parses the next `N` words.
fn numbers<'a, const N: usize>(words: &mut impl Iterator<Item = &'a str>) -> Option<[u64; N]> {
    let numbers = words.take(N).map(|word| word.parse().ok());
    numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
}
