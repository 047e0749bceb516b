// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`RawCallGraph`] parses the module's `call_graph_raw`, which `Documentation/trace-file.md` specifies.

use crate::tiers;
use anyhow::{ensure, Context, Result};
use rftrace_file::{
    call_graph::{CallGraph, Durations, Node, NodeKind, Unplaced},
    Muted,
};
use rftrace_format::sched::Interrupt;
use std::str::{FromStr, SplitAsciiWhitespace};

const FIRST_LINE: &str = "version 1";

#[derive(Default)]
pub(super) struct RawCallGraph {
    pub(super) graph: CallGraph,
    /// Whether the histograms leave out sleep.
    pub(super) omits_sleep: bool,
    /// The functions that were muted or promoted while the graph grew.
    pub(super) untraced: Vec<Muted>,
}

impl RawCallGraph {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let (mut raw, mut lines) = (Self::default(), text.lines());
        ensure!(lines.next() == Some(FIRST_LINE), "call_graph_raw does not begin with {FIRST_LINE:?}; use the rftrace that goes with the loaded module");
        for line in lines {
            raw.add(line)
                .with_context(|| format!("call_graph_raw has the strange line {line:?}"))?;
        }
        Ok(raw)
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let (keyword, rest) = line.split_once(' ')?;
        let (mut words, losses) = (Words(rest.split_ascii_whitespace()), &mut self.graph.losses);
        match keyword {
            "subtract-overhead" => self.graph.is_subtracted = words.number::<u8>()? != 0,
            "sleep-time" => self.omits_sleep = words.number::<u8>()? == 0,
            "overflowed_calls" => losses.overflowed_calls = words.number()?,
            "untimed_calls" => losses.untimed_calls = words.number()?,
            "skipped_calls" => losses.skipped_calls = words.number()?,
            "tasks_without_backfill" => losses.tasks_without_backfill = words.number()?,
            "node_durations" => losses.node_durations = words.number()?,
            "function_durations" => losses.function_durations = words.number()?,
            "hot" => self.untraced.extend(tiers::untraced([rest]).ok()?),
            "node" => {
                let depth = words.number()?;
                self.graph.nodes.push(Node {
                    depth,
                    ..words.node()?
                });
            }
            "unplaced" => self.graph.unplaced.push(Unplaced {
                total_running: words.number()?,
                total_tracing: words.number()?,
                sums: words.node()?,
            }),
            // From a later module.
            _ => {}
        }
        Some(())
    }
}

/// The rest of a line.
struct Words<'a>(SplitAsciiWhitespace<'a>);

impl Words<'_> {
    fn number<T: FromStr>(&mut self) -> Option<T> {
        self.0.next()?.parse().ok()
    }

    /// The outer `None` is an error, and the inner one a dash.
    fn number_or_dash<T: FromStr>(&mut self) -> Option<Option<T>> {
        match self.0.next()? {
            "-" => Some(None),
            word => word.parse().ok().map(Some),
        }
    }

    fn node(&mut self) -> Option<Node> {
        let kind = match self.0.next()? {
            "call" => NodeKind::Call,
            "backfilled" => NodeKind::Backfilled,
            "overflow" => NodeKind::Overflow,
            "softirq" => NodeKind::Softirq,
            "hardirq" => NodeKind::Hardirq,
            "nmi" => NodeKind::Nmi,
            "preemption" => NodeKind::Preemption,
            _ => return None,
        };
        // The fields are evaluated in this order, which is that of the line.
        Some(Node {
            depth: 0,
            kind,
            address: u64::from_str_radix(self.0.next()?, 16).ok()?,
            named_at: self.number()?,
            calls: self.number()?,
            running: self.number()?,
            blocked: self.number()?,
            runnable: self.number()?,
            interrupted: self.number()?,
            tracing: self.number()?,
            longest_interrupt: (self.number_or_dash()?)
                .map(|bits| Interrupt::from_bits(bits).to_string()),
            durations: Durations {
                range: self.number_or_dash()?.zip(self.number_or_dash()?),
                buckets: self.0.by_ref().map(bucket).collect::<Option<_>>()?,
            },
        })
    }
}

fn bucket(word: &str) -> Option<(u64, u64)> {
    let (middle, count) = word.split_once(':')?;
    Some((middle.parse().ok()?, count.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_reaches_its_field() {
        let text = "version 1\nsleep-time 0\nuntimed_calls 3\nweather fine\n\
            hot 2.500001 - muted 1002 80 kfree\n\
            node 1 call ff 2 3 -4 5 6 7 8 2147483651 9 10 9:1 10:2\n\
            unplaced -11 12 overflow 0 0 1 0 0 0 0 0 - - -";
        let raw = RawCallGraph::parse(text).unwrap();
        let node = Node {
            depth: 1,
            kind: NodeKind::Call,
            address: 0xff,
            named_at: 2,
            calls: 3,
            running: -4,
            blocked: 5,
            runnable: 6,
            interrupted: 7,
            tracing: 8,
            longest_interrupt: Some("softirq NET_RX".into()),
            durations: Durations {
                range: Some((9, 10)),
                buckets: vec![(9, 1), (10, 2)],
            },
        };
        let sums = Node {
            kind: NodeKind::Overflow,
            calls: 1,
            ..Node::default()
        };
        assert_eq!(raw.graph.nodes, [node]);
        assert_eq!(
            raw.graph.unplaced,
            [Unplaced {
                sums,
                total_running: -11,
                total_tracing: 12
            }]
        );
        assert!(raw.omits_sleep && raw.graph.losses.untimed_calls == 3);
        assert_eq!(raw.untraced[0].name, "kfree");
    }

    #[test]
    fn another_version_and_a_short_line_are_errors() {
        let error = |text| RawCallGraph::parse(text).err().unwrap().to_string();
        assert!(error("version 2").contains("does not begin with"));
        assert!(error("version 1\nnode 0 call ff 2 3").contains("strange line"));
    }
}
