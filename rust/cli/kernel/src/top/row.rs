// SPDX-License-Identifier: MIT OR Apache-2.0

//! One function's line of `function_stats`, under `options/call-graph-parts`.

use super::table::Column;
use rftrace_read::show::{Corrected, Duration};

/// A row names the time that it waited for a CPU or was interrupted once that is this fraction of its total.
const NOTABLE_DIVISOR: u64 = 5;

/// What the module's remarks on a function say about its figures.
#[derive(Clone, Copy, Default)]
struct Gaps {
    /// Its tier has changed.
    lacks_calls: bool,
    lacks_times: bool,
    /// Its calls began before the trace.
    is_backfilled: bool,
    is_open: bool,
}

/// Times are in nanoseconds.
pub(super) struct Row {
    pub(super) name: String,
    /// Such as ` (muted at 1.5)`, or nothing.
    remarks: String,
    gaps: Gaps,
    pub(super) calls: u64,
    pub(super) rate: u64,
    total: u64,
    own: u64,
    sleep: u64,
    p99: u64,
    max: u64,
    runnable: u64,
    interrupted: u64,
    interrupted_by: Option<String>,
    tracing: u64,
    pub(super) own_tracing: u64,
}

impl Row {
    /// The module has escaped the name.
    pub(super) fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_ascii_whitespace();
        let numbers = words.by_ref().take(12).map(|word| word.parse().ok());
        let numbers: [u64; 12] = numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        let [calls, total, own, sleep, _min, _p50, p99, max, parts @ ..] = numbers;
        let [runnable, interrupted, tracing, own_tracing] = parts;
        let source = Some(words.next()?).filter(|&source| source != "-");
        let mut name = words.collect::<Vec<_>>().join(" ");
        let (mut remarks, mut gaps) = (String::new(), Gaps::default());
        while let Some(start) = name.rfind(" (").filter(|_| name.ends_with(')')) {
            let remark = name.split_off(start);
            *match remark.as_str() {
                " (begun before the trace)" => &mut gaps.is_backfilled,
                " (still running)" => &mut gaps.is_open,
                _ if remark.ends_with(" not timed)") => &mut gaps.lacks_times,
                _ => &mut gaps.lacks_calls,
            } = true;
            remarks.insert_str(0, &remark);
        }
        Some(Self {
            name,
            remarks,
            gaps,
            calls,
            rate: 0,
            total,
            own,
            sleep,
            p99,
            max,
            runnable,
            interrupted,
            interrupted_by: source.map(|source| source.replace(':', " ")),
            tracing,
            own_tracing,
        })
    }

    pub(super) fn value(&self, column: Column) -> u64 {
        match column {
            Column::Own => self.own,
            Column::Total => self.total,
            Column::Sleep => self.sleep,
            Column::Calls => self.calls,
            Column::Rate => self.rate,
            Column::P99 => self.p99,
            Column::Max => self.max,
        }
    }

    /// What is not known is a dash.
    pub(super) fn cell(&self, column: Column) -> String {
        let (value, gaps) = (self.value(column), self.gaps);
        let at_least = |is_partial| if is_partial { ">=" } else { "" };
        let sum = |tracing| {
            format!(
                "{}{}",
                at_least(gaps.lacks_times),
                Corrected(value, tracing)
            )
        };
        let is_untimed = gaps.is_backfilled || gaps.is_open || gaps.lacks_times && self.max == 0;
        match column {
            Column::Calls => format!("{}{value}", at_least(gaps.lacks_calls)),
            Column::Rate => value.to_string(),
            Column::Own if gaps.is_backfilled => "-".into(),
            Column::Own => sum(self.own_tracing),
            Column::Total => sum(self.tracing),
            Column::Sleep => sum(0),
            Column::P99 | Column::Max if is_untimed => "-".into(),
            Column::P99 | Column::Max => {
                Corrected(value, self.tracing / self.calls.max(1)).to_string()
            }
        }
    }

    /// The name, with the parts of its total that no column shows, where those matter.
    pub(super) fn label(&self) -> String {
        let is_notable = |part| part > self.total / NOTABLE_DIVISOR;
        let mut label = [&*self.name, &self.remarks].concat();
        if is_notable(self.runnable) {
            label += &format!(" ({} runnable)", Duration(self.runnable));
        }
        if is_notable(self.interrupted) {
            let by = self.interrupted_by.as_ref();
            let by = by.map_or(String::new(), |source| format!(", longest by {source}"));
            label += &format!(" ({} interrupted{by})", Duration(self.interrupted));
        }
        label
    }
}
