// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Tiers`] has the module mute or promote hot functions, and [`TierChanges`] reads which it did.

use crate::{function_table::split_module, tracer_dir::TracerDir};
use anyhow::{Context, Result};
use rftrace_analysis::show::parse_duration;
use rftrace_file::{Muted, Space};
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

    /// Mute only functions whose mean duration is less than this [default: twice the cost of tracing a call]
    #[arg(long, value_name = "TIME", requires = "hot_action", conflicts_with = "promote", value_parser = crate::time::duration)]
    pub hot_shorter_than: Option<Duration>,
}

impl Tiers {
    /// Writing `hot_action` can clear the buffers, so call this before recording.
    pub(crate) fn apply(&self, dir: &TracerDir) -> Result<()> {
        if let Some(calls) = self.hot_threshold {
            dir.write("hot_threshold", &calls.to_string())?;
        }
        if let Some(limit) = self.hot_shorter_than {
            dir.write("hot_shorter_than_ns", &limit.as_nanos().to_string())?;
        }
        if self.mute {
            dir.write("hot_action", "mute")?;
        } else if self.promote {
            dir.write("hot_action", "promote")?;
        }
        Ok(())
    }
}

/// The lines of `hot_functions` that the trace file has already, by time and function.
#[derive(Default)]
pub(crate) struct TierChanges {
    written: HashSet<(u64, String)>,
}

impl TierChanges {
    /// The functions that changed tier since the last call, each with the span in which it is untraced.
    pub(crate) fn read_new(&mut self, dir: &TracerDir) -> Result<Vec<Muted>> {
        let mut new = Vec::new();
        for line in dir.read("hot_functions")?.lines().skip(1) {
            let (time, untraced) = parse_or_fail(line)?;
            if self
                .written
                .insert((time, format!("{} {}", untraced.name, untraced.object)))
            {
                new.push(untraced);
            }
        }
        Ok(new)
    }

    pub(crate) fn count(&self) -> u64 {
        self.written.len() as u64
    }
}

/// When the functions in these lines of `hot_functions` were not traced.
pub(crate) fn untraced<'a>(lines: impl IntoIterator<Item = &'a str>) -> Result<Vec<Muted>> {
    lines
        .into_iter()
        .map(|line| Ok(parse_or_fail(line)?.1))
        .collect()
}

fn parse_or_fail(line: &str) -> Result<(u64, Muted)> {
    parse(line).with_context(|| format!("hot_functions has the strange line {line:?}"))
}

/// Returns when a line's function changed tier, and the span in which it is untraced.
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
    let (name, module) = split_module(&label);
    Some((
        changed,
        Muted {
            space: Space::KERNEL,
            object: module.unwrap_or_default().into(),
            name: name.into(),
            since,
            until,
        },
    ))
}

#[test]
fn a_promoted_function_was_untraced_until_then() {
    let untraced = |line| {
        parse(line).map(|(_, untraced)| {
            (
                untraced.name,
                untraced.object,
                untraced.since,
                untraced.until,
            )
        })
    };
    let muted = ("kfree".into(), String::new(), 2_500_001_000, None);
    assert_eq!(
        untraced("  2.500001  - muted  1002  80  kfree"),
        Some(muted)
    );
    let promoted = ("f".into(), "ext4".into(), 0, Some(3_000_000_000));
    assert_eq!(
        untraced("3.000000 4.000000 promoted 1000 - f [ext4]"),
        Some(promoted)
    );
    assert_eq!(untraced("3.000000 - frozen 1000 - f"), None);
}
