// SPDX-License-Identifier: MIT OR Apache-2.0

//! Having the module mute or promote hot functions, and noting in a file which it did.

use crate::control;
use anyhow::{Context, Result};
use rftrace_file::{Muted, Space};
use rftrace_read::show::parse_duration;
use std::{collections::HashSet, time::Duration};

/// What becomes of hot functions.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Hot functions")]
#[command(group = clap::ArgGroup::new("hot_action").args(["mute", "promote"]))]
pub struct Tiers {
    /// Stop tracing functions that turn out to be hot and short; their time goes to their callers
    #[arg(long)]
    pub mute: bool,

    /// Only count calls at first, and trace each function once it is hot
    #[arg(long)]
    pub promote: bool,

    /// How many calls make a function hot [default: 1000]
    #[arg(long, value_name = "CALLS", requires = "hot_action", value_parser = clap::value_parser!(u64).range(1..))]
    pub hot_threshold: Option<u64>,

    /// Mute only functions whose mean duration is less than this [default: 2us]
    #[arg(long, value_name = "TIME", requires = "hot_action", conflicts_with = "promote", value_parser = crate::time::duration)]
    pub hot_shorter_than: Option<Duration>,
}

impl Tiers {
    pub(crate) fn is_on(&self) -> bool {
        self.mute || self.promote
    }

    /// This can clear the buffers, so it comes before the recording.
    pub(crate) fn apply(&self) -> Result<()> {
        if let Some(calls) = self.hot_threshold {
            control::write("hot_threshold", &calls.to_string())?;
        }
        if let Some(limit) = self.hot_shorter_than {
            control::write("hot_shorter_than_ns", &limit.as_nanos().to_string())?;
        }
        match (self.mute, self.promote) {
            (true, _) => control::write("hot_action", "mute"),
            (_, true) => control::write("hot_action", "promote"),
            _ => Ok(()),
        }
    }
}

/// The changes of tier that a file has been told.
#[derive(Default)]
pub(crate) struct Changes {
    told: HashSet<(u64, String)>,
}

impl Changes {
    /// When each function that has changed tier since the last call goes untraced.
    pub(crate) fn news(&mut self) -> Result<Vec<Muted>> {
        let mut news = Vec::new();
        for line in control::read("hot_functions")?.lines().skip(1) {
            let (time, gap) = parse(line)
                .with_context(|| format!("hot_functions has the strange line {line:?}"))?;
            if self
                .told
                .insert((time, format!("{} {}", gap.name, gap.object)))
            {
                news.push(gap);
            }
        }
        Ok(news)
    }

    pub(crate) fn count(&self) -> u64 {
        self.told.len() as u64
    }
}

/// When a line's function changed tier, and when that leaves it untraced.
fn parse(line: &str) -> Option<(u64, Muted)> {
    let words: Vec<_> = line.split_ascii_whitespace().collect();
    let [since, until, tier, _calls, _mean, name @ ..] = &*words else {
        return None;
    };
    let time = |seconds| parse_duration(&format!("{seconds}s")).ok();
    let changed = time(since)?;
    let (since, until) = match *tier {
        "muted" => (changed, time(until)),
        "promoted" => (0, Some(changed)),
        _ => return None,
    };
    let label = name.join(" ");
    let in_module = label
        .strip_suffix(']')
        .and_then(|label| label.rsplit_once(" ["));
    let (name, object) = in_module.unwrap_or((&label, ""));
    Some((
        changed,
        Muted {
            space: Space::KERNEL,
            object: object.into(),
            name: name.into(),
            since,
            until,
        },
    ))
}

#[test]
fn a_promoted_function_was_untraced_until_then() {
    let gap = |line| parse(line).map(|(_, gap)| (gap.name, gap.object, gap.since, gap.until));
    let muted = ("kfree".into(), String::new(), 2_500_001_000, None);
    assert_eq!(gap("  2.500001  - muted  1002  80  kfree"), Some(muted));
    let promoted = ("f".into(), "ext4".into(), 0, Some(3_000_000_000));
    assert_eq!(
        gap("3.000000 4.000000 promoted 1000 - f [ext4]"),
        Some(promoted)
    );
    assert_eq!(gap("3.000000 - frozen 1000 - f"), None);
}
