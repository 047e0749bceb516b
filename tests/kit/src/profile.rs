// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `call_graph` and `function_stats` files.

use anyhow::{ensure, Context, Error, Result};
use std::str::FromStr;
use std::time::Duration;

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
}

impl FromStr for Profile {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (header, rows): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.starts_with('#'));
        let row = |line: &str| line.parse::<Row>().with_context(|| format!("in {line:?}"));
        Ok(Self {
            header: header.join("\n"),
            rows: rows.into_iter().map(row).collect::<Result<_>>()?,
        })
    }
}

impl FromStr for Row {
    type Err = Error;

    fn from_str(mut rest: &str) -> Result<Self> {
        let mut numbers = [0; 8];
        for number in &mut numbers {
            let column = rest.trim_start().split_once(' ');
            let (digits, after) = column.context("too few columns")?;
            (*number, rest) = (digits.parse()?, after);
        }
        let [_, total, own, sleep, durations @ ..] = numbers.map(Duration::from_nanos);
        ensure!(durations.is_sorted(), "the percentiles are out of order");
        let function = rest.trim_start();
        Ok(Self {
            depth: (rest.len() - function.len()) / 2,
            function: function.replace(" [workload]", ""),
            calls: numbers[0],
            total,
            own,
            sleep,
            durations,
        })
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
            let children = below.filter(|other| other.depth == row.depth + 1);
            let running: Duration = children.map(|child| child.total - child.sleep).sum();
            ensure!(
                row.total - row.sleep == row.own + running,
                "its children ran for {running:?}: {row:?}"
            );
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
}
