// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rows of `function_stats`, with rates, as text.

use super::row::Row;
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

/// Something that the module says the figures lack.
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
        start: "# calls folded into",
        text: "calls are in [overflow], for lack of memory; trace fewer functions with -l or -g",
        hides_calls: false,
    },
    Loss {
        start: "# calls counted without their time",
        text: "calls are not timed, for lack of memory; trace fewer tasks with -p, or functions with -l",
        hides_calls: false,
    },
    Loss {
        start: "# tasks left without",
        text: "blocked tasks are not shown, for lack of memory; trace fewer tasks with -p",
        hides_calls: false,
    },
    Loss {
        start: "# durations left out",
        text: "calls are left out of P99, for lack of memory; trace fewer functions with -l or -g",
        hides_calls: false,
    },
    Loss {
        start: "# calls skipped",
        text: "calls were too deep to count; leave out some of their callers with -n or -g",
        hides_calls: true,
    },
];

#[derive(Default)]
pub(super) struct Table {
    rows: Vec<Row>,
    notices: Vec<String>,
    lacks_calls: bool,
    elapsed: Duration,
}

impl Table {
    /// Takes the text of `function_stats`, as it is `elapsed` after the start.
    pub(super) fn update(&mut self, text: &str, elapsed: Duration) -> Result<()> {
        let seconds = elapsed.saturating_sub(self.elapsed).as_secs_f64();
        let (header, lines): (Vec<_>, Vec<_>) = text.lines().partition(|it| it.starts_with('#'));
        let rows = lines.into_iter().map(|line| {
            Row::parse(line)
                .with_context(|| format!("function_stats has the strange line {line:?}"))
        });
        let mut rows = rows.collect::<Result<Vec<_>>>()?;
        // Static functions can share a name. Such rows get a rate only together, in the first.
        let mut news = HashMap::<String, i128>::new();
        for (rows, sign) in [(&rows, 1), (&self.rows, -1)] {
            for row in rows {
                *news.entry(row.name.clone()).or_default() += sign * i128::from(row.calls);
            }
        }
        for row in rows.iter_mut().filter(|row| row.calls > 0) {
            let calls = news.remove(&row.name).unwrap_or(0);
            row.rate = (calls as f64 / seconds).round() as u64;
        }
        *self = Self {
            rows,
            elapsed,
            ..Self::default()
        };
        header.into_iter().for_each(|line| self.note(line));
        Ok(())
    }

    /// Keeps what a line of the header says that the figures lack.
    fn note(&mut self, line: &str) {
        if line.starts_with("# hot_action=") {
            let notice = line.trim_end_matches("; see hot_functions");
            self.notices.push(notice.into());
            self.lacks_calls = true;
        }
        let loss = LOSSES.iter().find(|loss| line.starts_with(loss.start));
        if let Some((loss, (_, count))) = loss.zip(line.rsplit_once(": ")) {
            self.notices.push(format!("# {count} {}", loss.text));
            self.lacks_calls |= loss.hides_calls;
        }
    }

    /// A summary, the titles, and up to `limit` rows.
    pub(super) fn lines(&self, sort: Column, limit: usize) -> Vec<String> {
        let mut rows: Vec<_> = self.rows.iter().collect();
        rows.sort_by_key(|row| {
            (
                Reverse([sort, Column::Total].map(|it| row.value(it))),
                &row.name,
            )
        });
        let line = |cells: [String; 7], name: &str| {
            cells.map(|cell| format!("{cell:>10} ")).concat() + " " + name
        };
        let titles = Column::SHOWN
            .map(|column| [if column == sort { "*" } else { "" }, column.title()].concat());
        let rows = rows.into_iter().take(limit);
        let rows = rows.map(|row| line(Column::SHOWN.map(|column| row.cell(column)), &row.label()));
        let heading = [
            vec![self.summary()],
            self.notices.clone(),
            vec![line(titles, "FUNCTION")],
        ];
        heading.into_iter().flatten().chain(rows).collect()
    }

    fn summary(&self) -> String {
        let sum = |part: fn(&Row) -> u64| self.rows.iter().map(part).sum::<u64>();
        let taken_out = show::taken_out(sum(|row| row.own_tracing));
        format!(
            "{}{} calls of {} functions in {:.1} s{}",
            if self.lacks_calls { "at least " } else { "" },
            sum(|row| row.calls),
            sum(|row| (row.calls > 0).into()),
            self.elapsed.as_secs_f64(),
            taken_out.map_or(String::new(), |text| format!("; {text}")),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines for a `function_stats`, with single spaces.
    fn shown(table: &mut Table, text: &str, seconds: u64, sort: Column) -> Vec<String> {
        table.update(text, Duration::from_secs(seconds)).unwrap();
        let squeeze = |line: &String| Vec::from_iter(line.split_whitespace()).join(" ");
        table.lines(sort, 9).iter().map(squeeze).collect()
    }

    #[test]
    fn rates_are_of_the_last_interval_and_any_column_sorts() {
        let stats = |reads| {
            format!(
                "# calls ...\n{reads} 900 100 0 1 2 3 4 0 0 0 0 - vfs_read\n\
                 50 800 700 0 1 2 3 4 0 0 0 0 - helper [ext4]\n"
            )
        };
        let table = &mut Table::default();
        let first = shown(table, &stats(10), 1, Column::Own);
        assert_eq!(first[2], "700 ns 800 ns 0 ns 50 50 3 ns 4 ns helper [ext4]");
        let second = shown(table, &stats(40), 3, Column::Rate);
        assert_eq!(second[2], "100 ns 900 ns 0 ns 40 15 3 ns 4 ns vfs_read");
        assert!(table.update("1 2 vfs_read", Duration::ZERO).is_err());
    }

    #[test]
    fn a_partial_count_says_so_and_keeps_its_rate() {
        let table = &mut Table::default();
        shown(table, "900 9 9 0 1 2 3 4 0 0 0 0 - kfree", 1, Column::Own);
        let text = "# calls skipped by a full return stack: 3\n\
            1000 9 9 0 1 2 3 4 0 0 0 0 - kfree (muted at 1.500000)";
        let lines = shown(table, text, 2, Column::Own);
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
}
