// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rows of `function_stats`, with rates, as text.

use anyhow::{Context, Result};
use rftrace_read::show;
use std::{cmp::Reverse, collections::HashMap, time::Duration};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Column {
    #[value(name = "self")]
    Own,
    Total,
    Sleep,
    Calls,
    Rate,
    P99,
    Max,
}

impl Column {
    const SHOWN: [Self; 7] = [
        Self::Own,
        Self::Total,
        Self::Sleep,
        Self::Calls,
        Self::Rate,
        Self::P99,
        Self::Max,
    ];

    /// The key that sorts by it.
    pub(super) fn key(self) -> u8 {
        b"stwcrpm"[self as usize]
    }

    fn title(self) -> &'static str {
        ["SELF", "TOTAL", "SLEEP", "CALLS", "CALLS/S", "P99", "MAX"][self as usize]
    }
}

struct Row {
    name: String,
    /// Why its figures are partial, such as ` (muted at 1.5)`, or nothing.
    remark: String,
    /// In the order of [`Column`].
    values: [u64; 7],
}

#[derive(Default)]
pub(super) struct Table {
    rows: Vec<Row>,
    /// What the module says the figures lack.
    notices: Vec<String>,
    elapsed: Duration,
}

impl Table {
    /// Takes the text of `function_stats`, as it is `elapsed` after the start.
    pub(super) fn update(&mut self, text: &str, elapsed: Duration) -> Result<()> {
        let seconds = elapsed.saturating_sub(self.elapsed).as_secs_f64();
        // Static functions can share a name. Such rows get a rate only together, in the first.
        let mut news = HashMap::<String, i128>::new();
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        let rows = lines.map(|line| {
            parse(line).with_context(|| format!("function_stats has the strange line {line:?}"))
        });
        let mut rows = rows.collect::<Result<Vec<_>>>()?;
        for (rows, sign) in [(&rows, 1), (&self.rows, -1)] {
            for row in rows {
                *news.entry(row.name.clone()).or_default() +=
                    sign * i128::from(row.values[Column::Calls as usize]);
            }
        }
        for row in &mut rows {
            let calls = news.remove(&row.name).unwrap_or(0);
            row.values[Column::Rate as usize] = (calls as f64 / seconds).round() as u64;
        }
        let is_notice = |line: &&str| {
            line.starts_with("# hot_action=")
                || line.starts_with('#') && line.contains(" by a full ")
        };
        let notices = text
            .lines()
            .filter(is_notice)
            .map(|line| line.trim_end_matches("; see hot_functions").into());
        *self = Self {
            rows,
            notices: notices.collect(),
            elapsed,
        };
        Ok(())
    }

    /// A summary, the titles, and up to `limit` rows.
    pub(super) fn lines(&self, sort: Column, limit: usize) -> Vec<String> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|row| (Reverse(row.values[sort as usize]), &row.name));
        let calls: u64 = rows
            .iter()
            .map(|row| row.values[Column::Calls as usize])
            .sum();
        let at_least = if self.notices.is_empty() {
            ""
        } else {
            "at least "
        };
        let summary = format!(
            "{at_least}{calls} calls of {} functions in {:.1} s",
            rows.len(),
            self.elapsed.as_secs_f64()
        );

        let line = |cells: [String; 7], name: &str| {
            cells.map(|cell| format!("{cell:>10} ")).concat() + " " + name
        };
        let titles = Column::SHOWN
            .map(|column| [if column == sort { "*" } else { "" }, column.title()].concat());
        let rows = rows.into_iter().take(limit).map(|row| {
            let cells = Column::SHOWN.map(|column| match (column, row.values[column as usize]) {
                (Column::Calls, count) if !row.remark.is_empty() => format!(">={count}"),
                (Column::Calls | Column::Rate, count) => count.to_string(),
                (_, nanoseconds) => show::Duration(nanoseconds).to_string(),
            });
            line(cells, &[&*row.name, &row.remark].concat())
        });
        let heading = [
            vec![summary],
            self.notices.clone(),
            vec![line(titles, "FUNCTION")],
        ];
        heading.into_iter().flatten().chain(rows).collect()
    }
}

/// The module has escaped the name.
fn parse(line: &str) -> Option<Row> {
    let mut words = line.split_ascii_whitespace();
    let numbers: Vec<u64> = words
        .by_ref()
        .take(8)
        .map(str::parse)
        .collect::<Result<_, _>>()
        .ok()?;
    let [calls, total, own, sleep, _min, _p50, p99, max] = numbers.try_into().ok()?;
    let mut name = words.collect::<Vec<_>>().join(" ");
    let remark = name.split_off(
        name.rfind(" (")
            .filter(|_| name.ends_with(')'))
            .unwrap_or(name.len()),
    );
    Some(Row {
        name,
        remark,
        values: [own, total, sleep, calls, 0, p99, max],
    })
}

#[test]
fn rates_are_of_the_last_interval_and_any_column_sorts() {
    let stats = |reads| {
        format!(
            "# calls ...\n{reads} 900 100 0 1 2 3 4 vfs_read\n50 800 700 0 1 2 3 4 helper [ext4]\n"
        )
    };
    let mut table = Table::default();
    table.update(&stats(10), Duration::from_secs(1)).unwrap();
    table.update(&stats(40), Duration::from_secs(3)).unwrap();
    let first = |sort| {
        table.lines(sort, 1)[2..]
            .concat()
            .split_whitespace()
            .skip(6)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(first(Column::Own), "50 0 3 ns 4 ns helper [ext4]");
    assert_eq!(first(Column::Rate), "40 15 3 ns 4 ns vfs_read");
    assert!(table.update("1 2 vfs_read", Duration::ZERO).is_err());
}

#[test]
fn a_partial_count_says_so_and_keeps_its_rate() {
    let mut table = Table::default();
    table
        .update("900 9 9 0 1 2 3 4 kfree", Duration::from_secs(1))
        .unwrap();
    let notice = "# calls skipped by a full return stack: 3";
    let text = format!("{notice}\n1000 9 9 0 1 2 3 4 kfree (muted at 1.500000)");
    table.update(&text, Duration::from_secs(2)).unwrap();
    let lines = table.lines(Column::Own, 1);
    assert_eq!(
        lines[..2],
        ["at least 1000 calls of 1 functions in 2.0 s", notice]
    );
    let words = Vec::from_iter(lines[3].split_whitespace().skip(6));
    assert_eq!(
        words.join(" "),
        ">=1000 100 3 ns 4 ns kfree (muted at 1.500000)"
    );
}
