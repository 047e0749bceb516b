// SPDX-License-Identifier: MIT OR Apache-2.0

//! The counters in `per_cpu/cpuN/stats`.

use anyhow::{ensure, Context, Result};
use std::iter::Sum;
use std::str::FromStr;

/// The fields in their order. The kernel's file lacks the last.
const FIELDS: [&str; 9] = [
    "entries",
    "overrun",
    "commit overrun",
    "bytes",
    "oldest event ts",
    "now ts",
    "dropped events",
    "read events",
    "skipped calls",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub entries: u64,
    pub overrun: u64,
    pub commit_overrun: u64,
    pub bytes: u64,
    pub dropped: u64,
    pub read: u64,
    pub skipped: u64,
}

impl Stats {
    pub fn lost(&self) -> u64 {
        self.overrun + self.dropped
    }

    /// Every traced event, whatever became of it.
    pub fn seen(&self) -> u64 {
        self.entries + self.lost() + self.read
    }
}

impl FromStr for Stats {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let fields = text.lines().map(|line| line.split_once(": "));
        let fields: Option<(Vec<_>, Vec<_>)> = fields.collect();
        let (names, values) = fields.with_context(|| format!("malformed stats:\n{text}"))?;
        ensure!(
            names == FIELDS || names == FIELDS[..8],
            "unexpected fields in stats:\n{text}"
        );
        Ok(Self {
            entries: values[0].parse()?,
            overrun: values[1].parse()?,
            commit_overrun: values[2].parse()?,
            bytes: values[3].parse()?,
            dropped: values[6].parse()?,
            read: values[7].parse()?,
            skipped: values.get(8).map_or(Ok(0), |value| value.parse())?,
        })
    }
}

impl Sum for Stats {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            entries: a.entries + b.entries,
            overrun: a.overrun + b.overrun,
            commit_overrun: a.commit_overrun + b.commit_overrun,
            bytes: a.bytes + b.bytes,
            dropped: a.dropped + b.dropped,
            read: a.read + b.read,
            skipped: a.skipped + b.skipped,
        })
    }
}
