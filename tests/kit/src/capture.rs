// SPDX-License-Identifier: MIT OR Apache-2.0

//! The trees that the `capture` tracer has kept.

use anyhow::{Context, Result};
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Tree {
    /// What follows `# capture `. Here and below the workload's ` [workload]` is left out.
    pub heading: String,
    pub pid: u32,
    pub duration: Duration,
    /// What stands to the right of the bar.
    pub lines: Vec<String>,
}

/// Reads `trace`, `trace_pipe` or `snapshot`.
pub fn trees(text: &str) -> Result<Vec<Tree>> {
    let mut trees = Vec::new();
    for line in text.replace(" [workload]", "").lines() {
        if let Some(heading) = line.strip_prefix("# capture ") {
            trees.push(Tree::new(heading).with_context(|| format!("a malformed {line:?}"))?);
        } else if let Some((_, body)) = line.split_once("|  ").filter(|_| !line.starts_with('#')) {
            let tree = trees.last_mut();
            let tree = tree.with_context(|| format!("{line:?} has no heading"))?;
            tree.lines.push(body.into());
        }
    }
    Ok(trees)
}

impl Tree {
    fn new(heading: &str) -> Option<Self> {
        let (task, rest) = heading.split_once(" at ")?;
        let (nanoseconds, _) = rest.split_once(" took ")?.1.split_once(" ns in ")?;
        Some(Self {
            heading: heading.into(),
            pid: task.rsplit_once('-')?.1.parse().ok()?,
            duration: Duration::from_nanos(nanoseconds.parse().ok()?),
            lines: Vec::new(),
        })
    }

    /// The lines without their comments, since a `void` function returns anything.
    pub fn outline(&self) -> Vec<&str> {
        let lines = self.lines.iter().map(String::as_str);
        let bare = lines.map(|line| line.split_once(" /*").map_or(line, |parts| parts.0));
        bare.filter(|line| !line.trim().is_empty()).collect()
    }

    /// How many calls it has, with those that its lines say are folded.
    pub fn calls(&self) -> Result<u64> {
        let count = |line: &String| match line.trim().strip_prefix("/* ") {
            Some(comment) => Ok(comment.split(' ').next().context("no count")?.parse()?),
            None => Ok(u64::from(!line.trim().starts_with('}'))),
        };
        self.lines.iter().map(count).sum()
    }

    /// What the heading says after the duration.
    pub fn summary(&self) -> &str {
        self.heading.split_once(" ns in ").map_or("", |s| s.1)
    }
}
