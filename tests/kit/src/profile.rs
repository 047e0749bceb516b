// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `call_graph` and `function_stats` files.

use anyhow::{ensure, Context, Error, Result};
use std::cmp::Ordering;
use std::str::FromStr;
use std::time::Duration;

const SOURCE_WIDTH: usize = 24;

#[derive(Debug)]
pub struct Profile {
    /// The lines that start with `#`.
    pub header: String,
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub depth: usize,
    /// Without the workload's ` [workload]`.
    pub function: String,
    pub calls: u64,
    pub total: Duration,
    pub own: Duration,
    pub sleep: Duration,
    /// The least, the median, the 99th percentile and the greatest.
    pub durations: [Duration; 4],
    /// Only under `options/call-graph-parts`.
    pub parts: Option<Parts>,
}

#[derive(Clone, Debug)]
pub struct Parts {
    pub runnable: Duration,
    pub interrupted: Duration,
    pub tracing: Duration,
    pub longest_interrupt: String,
}

impl FromStr for Profile {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (header, rows): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.starts_with('#'));
        let has_parts = header.iter().any(|line| line.contains("runnable_ns"));
        let row = |line: &str| Row::parse(line, has_parts).with_context(|| format!("in {line:?}"));
        Ok(Self {
            header: header.join("\n"),
            rows: rows.into_iter().map(row).collect::<Result<_>>()?,
        })
    }
}

impl Row {
    fn parse(mut rest: &str, has_parts: bool) -> Result<Self> {
        let mut column = || {
            let word;
            (word, rest) = (rest.trim_start().split_once(' ')).context("too few columns")?;
            Ok::<_, Error>(word)
        };
        let mut numbers = [0; 12];
        for number in &mut numbers[..if has_parts { 12 } else { 8 }] {
            *number = column()?.parse()?;
        }
        let source = has_parts.then(column).transpose()?;
        if let Some(source) = source {
            // This column is aligned to the left.
            rest = &rest[SOURCE_WIDTH.saturating_sub(source.len())..];
        }
        let [_, total, own, sleep, durations @ .., runnable, interrupted, tracing, _] =
            numbers.map(Duration::from_nanos);
        ensure!(durations.is_sorted(), "the percentiles are out of order");
        let function = rest.trim_start();
        Ok(Self {
            depth: (rest.len() - function.len()) / 2,
            function: function
                .replace(" [workload]", "")
                .replace(" (still running)", ""),
            calls: numbers[0],
            total,
            own,
            sleep,
            durations,
            parts: source.map(|source| Parts {
                runnable,
                interrupted,
                tracing,
                longest_interrupt: source.into(),
            }),
        })
    }

    pub fn parts(&self) -> Result<&Parts> {
        self.parts.as_ref().context("call-graph-parts is off")
    }

    /// Its running time with its children's. Without the parts, interrupts are in it too.
    pub fn running(&self) -> Duration {
        let interrupted = self.parts.as_ref().map(|parts| parts.interrupted);
        self.total - self.sleep - interrupted.unwrap_or_default()
    }
}

impl Profile {
    /// The one row of a function.
    pub fn row(&self, function: &str) -> Result<&Row> {
        let mut rows = self.rows.iter().filter(|row| row.function == function);
        let row = rows.next().filter(|_| rows.next().is_none());
        row.with_context(|| format!("not one row for {function}: {:#?}", self.paths()))
    }

    /// `a;b;c CALLS` for each node, sorted, since the file's order depends on the times.
    pub fn paths(&self) -> Vec<String> {
        let (mut path, mut paths) = (Vec::new(), Vec::new());
        for row in &self.rows {
            path.truncate(row.depth);
            path.push(&row.function[..]);
            paths.push(format!("{} {}", path.join(";"), row.calls));
        }
        paths.sort();
        paths
    }

    /// The calls in all rows.
    pub fn calls(&self) -> u64 {
        self.rows.iter().map(|row| row.calls).sum()
    }

    /// Checks that each node's running time is its own and its children's.
    pub fn check_sums(&self) -> Result<()> {
        for (index, row) in self.rows.iter().enumerate() {
            let below = self.rows[index + 1..].iter();
            let below = below.take_while(|other| other.depth > row.depth);
            let children = below.clone().filter(|other| other.depth == row.depth + 1);
            let running: Duration = children.clone().map(Row::running).sum();
            // Where too much has been taken out for tracing, a figure stops at zero. Interrupts can
            // hide that in a child's total, but not in the self time that has caused it.
            let has_interrupts = row.parts.is_none();
            let has_zero = row.own.is_zero()
                || children.map(Row::running).any(|it| it.is_zero())
                || has_interrupts && below.map(|it| it.own).any(|it| it.is_zero());
            let is_clamped = self.header.contains("subtract-overhead") && has_zero;
            let agrees = match row.running().cmp(&(row.own + running)) {
                Ordering::Less => is_clamped,
                Ordering::Equal => true,
                Ordering::Greater => has_interrupts,
            };
            ensure!(agrees, "its children ran for {running:?}: {row:?}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str =
        "# tracer: call_graph\n  1 90 30 20 90 90 90 90  a\n  2 50 40 10 20 20 30 30    b\n";

    #[test]
    fn a_tree_is_read_and_its_sums_are_checked() {
        let profile: Profile = TEXT.parse().unwrap();
        assert_eq!(profile.paths(), ["a 1", "a;b 2"]);
        profile.check_sums().unwrap();
        let wrong: Profile = TEXT.replace("90 30", "90 31").parse().unwrap();
        assert!(wrong.check_sums().is_err());
    }

    #[test]
    fn a_child_may_have_stopped_at_zero_and_been_interrupted() {
        let check = |header: &str, own| {
            let text = format!("{header}\n1 90 30 0 0 0 0 0  a\n1 80 {own} 0 0 0 0 0    b\n");
            text.parse::<Profile>().unwrap().check_sums()
        };
        check("# subtract-overhead", 0).unwrap();
        assert!(check("# subtract-overhead", 1).is_err());
        assert!(check("#", 0).is_err());
    }
}
