// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Table`] holds the rows of `function_stats`, adds their rates, and formats them as text or JSON.

use super::row::Row;
use anyhow::{Context, Result};
use rftrace_analysis::show;
use serde::Serialize;
use std::{cmp::Reverse, collections::HashMap, time::Duration};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Column {
    #[value(name = "self")]
    SelfTime,
    Total,
    Sleep,
    Calls,
    Rate,
    P99,
    Max,
}

impl Column {
    const SHOWN: [Self; 7] = [
        Self::SelfTime,
        Self::Total,
        Self::Sleep,
        Self::Calls,
        Self::Rate,
        Self::P99,
        Self::Max,
    ];

    /// The column that a key sorts by.
    pub(super) fn of_key(key: u8) -> Option<Self> {
        let index = b"stwcrpm".iter().position(|&it| it == key)?;
        Some(Self::SHOWN[index])
    }

    fn title(self) -> &'static str {
        ["SELF", "TOTAL", "SLEEP", "CALLS", "CALLS/S", "P99", "MAX"][self as usize]
    }
}

const NO_PARTS: &str =
    "options/call-graph-parts is off, so runnable, interrupt and tracing times are not shown";
const NO_CALIBRATION: &str = "times include the cost of tracing, which could not be measured";

/// A count of losses in the header of `function_stats`.
struct Loss {
    /// How its line in the header begins.
    start: &'static str,
    /// What to say after the count.
    text: &'static str,
    /// Whether calls are missing from the counts.
    hides_calls: bool,
}

const LOSSES: [Loss; 5] = [
    Loss {
        start: "calls folded into",
        text: "calls are in [overflow], for lack of memory; trace fewer functions with -l or -g",
        hides_calls: false,
    },
    Loss {
        start: "calls counted without their time",
        text: "calls are not timed, for lack of memory; trace fewer tasks with -p, or functions with -l",
        hides_calls: false,
    },
    Loss {
        start: "tasks left without",
        text: "blocked tasks are not shown, for lack of memory; trace fewer tasks with -p",
        hides_calls: false,
    },
    Loss {
        start: "durations left out",
        text: "calls are left out of P99, for lack of memory; trace fewer functions with -l or -g",
        hides_calls: false,
    },
    Loss {
        start: "calls skipped",
        text: "calls were too deep to count; leave out some of their callers with -n or -g",
        hides_calls: true,
    },
];

/// The version of `top --json`. A new field does not change it.
const JSON_VERSION: u32 = 1;

#[derive(Default)]
pub(super) struct Table {
    rows: Vec<Row>,
    /// What the figures lack.
    pub(super) warnings: Vec<String>,
    lacks_calls: bool,
    /// Whether the tracer was running before this command, for a time that is not known.
    is_attached: bool,
    /// When `rows` were read, from the start of the run.
    elapsed: Duration,
    /// The time that the rates are of.
    interval: Duration,
}

/// One line of `top --json`.
#[derive(Serialize)]
struct Json<'a> {
    version: u32,
    functions: Vec<&'a Row>,
    calls: u64,
    partial_calls: bool,
    duration_ns: Option<u128>,
    interval_ns: u128,
    overhead_ns: Option<u64>,
    warnings: &'a [String],
}

impl Table {
    /// A table for a tracer that is running already. `text` is the baseline for the first rates.
    pub(super) fn attached(text: &str, elapsed: Duration) -> Result<Self> {
        Ok(Self {
            is_attached: true,
            ..Self::parse(text, elapsed)?
        })
    }

    /// Replaces the figures by the text of `function_stats`, as read `elapsed` after the start.
    pub(super) fn update(&mut self, text: &str, elapsed: Duration) -> Result<()> {
        let mut table = Self {
            is_attached: self.is_attached,
            interval: elapsed.saturating_sub(self.elapsed),
            ..Self::parse(text, elapsed)?
        };
        // Counts fall only if someone has reset the tracer, and then the rates are not known.
        if table.calls() >= self.calls() {
            table.set_rates(&self.rows);
        }
        *self = table;
        Ok(())
    }

    fn parse(text: &str, elapsed: Duration) -> Result<Self> {
        let (header, lines): (Vec<_>, Vec<_>) = text.lines().partition(|it| it.starts_with('#'));
        let has_parts = header.iter().any(|line| line.contains(" runnable_ns "));
        let rows = lines.into_iter().map(|line| {
            Row::parse(line, has_parts)
                .with_context(|| format!("function_stats has the strange line {line:?}"))
        });
        let mut table = Self {
            rows: rows.collect::<Result<_>>()?,
            elapsed,
            ..Self::default()
        };
        header.into_iter().for_each(|line| table.add_warning(line));
        if !has_parts {
            table.warnings.push(NO_PARTS.into());
        }
        Ok(table)
    }

    /// Adds the warning that a line of the header calls for, if any.
    fn add_warning(&mut self, line: &str) {
        let line = line.trim_start_matches("# ");
        if line.starts_with("hot_action=") {
            let warning = line.trim_end_matches("; see hot_functions");
            self.warnings.push(warning.into());
            self.lacks_calls = true;
        }
        if line.starts_with("subtract-overhead: nothing") {
            self.warnings.push(NO_CALIBRATION.into());
        }
        let loss = LOSSES.iter().find(|loss| line.starts_with(loss.start));
        if let Some((loss, (_, count))) = loss.zip(line.rsplit_once(": ")) {
            self.warnings.push(format!("{count} {}", loss.text));
            self.lacks_calls |= loss.hides_calls;
        }
    }

    /// Static functions can share a name. Such rows get a rate only together, in the first.
    fn set_rates(&mut self, earlier: &[Row]) {
        let mut new_calls = HashMap::<String, i128>::new();
        for (rows, sign) in [(&*self.rows, 1), (earlier, -1)] {
            for row in rows {
                *new_calls.entry(row.function.clone()).or_default() += sign * i128::from(row.calls);
            }
        }
        for row in &mut self.rows {
            let calls = (row.calls > 0).then(|| new_calls.remove(&row.function));
            let calls = u64::try_from(calls.flatten().unwrap_or(0)).ok();
            let rate = |calls| (calls as f64 / self.interval.as_secs_f64()).round() as u64;
            row.calls_per_second = calls.map(rate);
        }
    }

    /// A summary, the warnings, the titles, and up to `limit` rows.
    pub(super) fn lines(&self, sort: Column, limit: usize) -> Vec<String> {
        let line = |cells: [String; 7], name: &str| {
            cells.map(|cell| format!("{cell:>10} ")).concat() + " " + name
        };
        let title =
            |column: Column| [if column == sort { "*" } else { "" }, column.title()].concat();
        let mut lines = vec![self.summary()];
        lines.extend(self.warnings.iter().map(|warning| format!("# {warning}")));
        lines.push(line(Column::SHOWN.map(title), "FUNCTION"));
        for row in self.sorted(sort, limit) {
            lines.push(line(
                Column::SHOWN.map(|column| row.cell(column)),
                &row.label(),
            ));
        }
        lines
    }

    /// The same figures as one line of JSON.
    pub(super) fn json(&self, sort: Column, limit: usize) -> Result<String> {
        Ok(serde_json::to_string(&Json {
            version: JSON_VERSION,
            functions: self.sorted(sort, limit),
            calls: self.calls(),
            partial_calls: self.lacks_calls,
            duration_ns: (!self.is_attached).then_some(self.elapsed.as_nanos()),
            interval_ns: self.interval.as_nanos(),
            overhead_ns: self.overhead(),
            warnings: &self.warnings,
        })?)
    }

    fn sorted(&self, sort: Column, limit: usize) -> Vec<&Row> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|row| {
            let values = [sort, Column::Total].map(|column| row.value(column).unwrap_or(0));
            (Reverse(values), &row.function)
        });
        rows.truncate(limit);
        rows
    }

    fn calls(&self) -> u64 {
        self.rows.iter().map(|row| row.calls).sum()
    }

    fn overhead(&self) -> Option<u64> {
        self.rows.iter().map(|row| row.self_overhead_ns).sum()
    }

    fn summary(&self) -> String {
        let bound = if self.lacks_calls { "at least " } else { "" };
        let functions = self.rows.iter().filter(|row| row.calls > 0).count();
        let span = if self.is_attached {
            "since the tracer's start".into()
        } else {
            format!("in {:.1} s", self.elapsed.as_secs_f64())
        };
        let taken_out = self.overhead().and_then(show::taken_out);
        let taken_out = taken_out.map_or(String::new(), |text| format!("; {text}"));
        format!(
            "{bound}{} calls of {functions} functions {span}{taken_out}",
            self.calls()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TITLES_WITH_PARTS: &str = "# calls total_ns runnable_ns function\n";

    /// The lines for a `function_stats` that has the parts, with single spaces.
    fn shown(table: &mut Table, text: &str, seconds: u64, sort: Column) -> Vec<String> {
        let text = [TITLES_WITH_PARTS, text].concat();
        table.update(&text, Duration::from_secs(seconds)).unwrap();
        squeezed(table, sort)
    }

    fn squeezed(table: &Table, sort: Column) -> Vec<String> {
        let squeeze = |line: &String| Vec::from_iter(line.split_whitespace()).join(" ");
        table.lines(sort, 9).iter().map(squeeze).collect()
    }

    #[test]
    fn rates_are_of_the_last_interval_and_any_column_sorts() {
        let stats = |reads| {
            format!(
                "{reads} 900 100 0 1 2 3 4 0 0 0 0 - vfs_read\n\
                 50 800 700 0 1 2 3 4 0 0 0 0 - helper [ext4]\n"
            )
        };
        let table = &mut Table::default();
        let first = shown(table, &stats(10), 1, Column::SelfTime);
        assert_eq!(first[2], "700 ns 800 ns 0 ns 50 50 3 ns 4 ns helper [ext4]");
        let second = shown(table, &stats(40), 3, Column::Rate);
        assert_eq!(second[2], "100 ns 900 ns 0 ns 40 15 3 ns 4 ns vfs_read");
        assert!(table.update("1 2 vfs_read", Duration::ZERO).is_err());
    }

    #[test]
    fn a_partial_count_says_so_and_keeps_its_rate() {
        let table = &mut Table::default();
        shown(
            table,
            "900 9 9 0 1 2 3 4 0 0 0 0 - kfree",
            1,
            Column::SelfTime,
        );
        let text = "# calls skipped by a full return stack: 3\n\
            1000 9 9 0 1 2 3 4 0 0 0 0 - kfree (muted at 1.500000)";
        let lines = shown(table, text, 2, Column::SelfTime);
        assert_eq!(lines[0], "at least 1000 calls of 1 functions in 2.0 s");
        assert!(lines[1].starts_with("# 3 calls were too deep") && lines[1].contains(" -n "));
        assert_eq!(
            lines[3],
            "9 ns 9 ns 0 ns >=1000 100 3 ns 4 ns kfree (muted at 1.500000)"
        );
    }

    #[test]
    fn rows_say_what_is_approximate_unknown_or_not_their_own() {
        let text = "2 900 50 0 1 2 450 450 0 850 100 100 irq:local_timer victim\n\
            1 800 40 760 0 0 0 0 700 0 0 0 - starved (still running)\n\
            0 700 0 700 0 0 0 0 0 0 0 0 - reader (begun before the trace)\n\
            5 30 30 0 1 2 3 4 0 0 0 0 - crowd (3 calls not timed)";
        assert_eq!(
            shown(&mut Table::default(), text, 1, Column::Total),
            [
                "8 calls of 3 functions in 1.0 s; 100 ns of tracing taken out",
                "SELF *TOTAL SLEEP CALLS CALLS/S P99 MAX FUNCTION",
                "~50 ns 900 ns 0 ns 2 2 450 ns 450 ns victim (850 ns interrupted, longest by irq local_timer)",
                "40 ns 800 ns 760 ns 1 1 - - starved (still running) (700 ns runnable)",
                "- 700 ns 700 ns 0 0 - - reader (begun before the trace)",
                ">=30 ns >=30 ns >=0 ns 5 5 3 ns 4 ns crowd (3 calls not timed)",
            ]
        );
    }

    #[test]
    fn an_attached_table_has_rates_from_its_baseline_and_none_after_a_reset() {
        let stats = |reads| format!("{reads} 900 100 0 1 2 3 4 vfs_read\n1 70 60 0 0 0 0 0 open");
        let mut table = Table::attached(&stats(5000), Duration::ZERO).unwrap();
        let first_row = |table: &Table| squeezed(table, Column::Total).remove(3);
        assert_eq!(
            first_row(&table),
            "100 ns 900 ns 0 ns 5000 - 3 ns 4 ns vfs_read"
        );
        table.update(&stats(5020), Duration::from_secs(2)).unwrap();
        assert_eq!(
            squeezed(&table, Column::Total),
            [
                "5021 calls of 2 functions since the tracer's start",
                &format!("# {NO_PARTS}"),
                "SELF *TOTAL SLEEP CALLS CALLS/S P99 MAX FUNCTION",
                "100 ns 900 ns 0 ns 5020 10 3 ns 4 ns vfs_read",
                "60 ns 70 ns 0 ns 1 0 - - open",
            ]
        );
        table.update(&stats(7), Duration::from_secs(3)).unwrap();
        assert_eq!(
            first_row(&table),
            "100 ns 900 ns 0 ns 7 - 3 ns 4 ns vfs_read"
        );
    }

    #[test]
    fn a_failed_calibration_is_a_warning() {
        let text = "# subtract-overhead: nothing is subtracted; see error_log";
        let lines = shown(&mut Table::default(), text, 1, Column::Total);
        assert_eq!(lines[1], format!("# {NO_CALIBRATION}"));
    }

    fn json(table: &Table) -> serde_json::Value {
        let line = table.json(Column::Total, usize::MAX).unwrap();
        assert!(!line.contains('\n'), "{line}");
        serde_json::from_str(&line).unwrap()
    }

    #[test]
    fn json_keeps_every_field_of_version_1() {
        let text = "# calls skipped by a full return stack: 3\n\
            2 900 50 10 400 450 499 500 5 840 100 100 irq:24 a\"b\\x1b [ext4] (muted at 1.5)\n\
            0 700 0 700 0 0 0 0 0 0 0 0 - reader (begun before the trace)";
        let mut table = Table::default();
        shown(&mut table, text, 2, Column::Total);
        let sample = include_str!("../../samples/top-v1.json");
        let (json, sample) = (json(&table), serde_json::from_str(sample).unwrap());
        assert_has_fields(&json, &sample);
    }

    /// `json` may have further fields.
    fn assert_has_fields(json: &serde_json::Value, sample: &serde_json::Value) {
        if let Some(fields) = sample.as_object() {
            for (name, field) in fields {
                assert_has_fields(json.get(name).expect(name), field);
            }
        } else if let Some((items, expected)) = json.as_array().zip(sample.as_array()) {
            assert_eq!(items.len(), expected.len());
            std::iter::zip(items, expected).for_each(|(item, it)| assert_has_fields(item, it));
        } else {
            assert_eq!(json, sample);
        }
    }

    #[test]
    fn json_has_null_for_what_an_attached_table_cannot_know() {
        let json = json(&Table::attached("5 90 10 0 1 2 3 4 f", Duration::ZERO).unwrap());
        assert!(json["duration_ns"].is_null() && json["overhead_ns"].is_null());
        let function = &json["functions"][0];
        assert_eq!(function["max_ns"], 4);
        for field in [
            "calls_per_second",
            "runnable_ns",
            "interrupt_ns",
            "overhead_ns",
            "approximate",
        ] {
            assert_eq!(
                function.get(field),
                Some(&serde_json::Value::Null),
                "{field}"
            );
        }
    }
}
