// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`CallGraph`] is the note that holds the sums of the `call_graph` tracer, in place of pages.
//!
//! A node has only its own time. A total is the sum over a subtree, which the reader works out.

use serde::{Deserialize, Serialize};

/// A calling-context tree, or a piece of one. A later piece continues the lists of the earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallGraph {
    /// Whether the cost of tracing has been taken out of all times.
    pub is_subtracted: bool,
    /// What the figures lack. Every piece has the same.
    pub losses: Losses,
    /// Depth first: each node comes after its parent, and before its parent's next child.
    pub nodes: Vec<Node>,
    /// What found no room in the tree, by function. The `Overflow` nodes count the same calls.
    pub unplaced: Vec<Unplaced>,
}

/// What a call graph lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Losses {
    /// Calls that found the tree full, and so have no call path.
    pub overflowed_calls: u64,
    /// Calls that found no shadow stack, and so have neither a call path nor a time.
    pub untimed_calls: u64,
    /// Calls that were too deep for the return stack. They count as their callers' own time.
    pub skipped_calls: u64,
    /// Tasks that found no shadow stack for their calls from before the trace.
    pub tasks_without_backfill: u64,
    /// Durations that are missing from their nodes' histograms.
    pub node_durations: u64,
    /// Durations that are missing from the histograms of [`CallGraph::unplaced`] too.
    pub function_durations: u64,
}

/// What a node stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    /// Calls of a function.
    #[default]
    Call,
    /// Calls of a function that began before the trace. They are not counted.
    Backfilled,
    /// All calls below its parent that found no room.
    Overflow,
    /// The root of the calls in soft interrupts.
    Softirq,
    /// The root of the calls in hard interrupts.
    Hardirq,
    /// The root of the calls in NMIs.
    Nmi,
    /// The root of the scheduler's calls while it preempts a task.
    Preemption,
}

/// The sums of all calls on one call path. Times are in nanoseconds, without those of its children.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    /// How many nodes enclose it.
    pub depth: u32,
    /// What it stands for.
    pub kind: NodeKind,
    /// An address in its function, if it has one.
    pub address: u64,
    /// A time at which the function was at that address.
    pub named_at: u64,
    /// The calls that have begun.
    pub calls: u64,
    /// It is negative if too much was taken out for tracing, which the caller's time makes up for.
    pub running: i64,
    /// Off the CPU, until it was woken.
    pub blocked: u64,
    /// Waiting for a CPU.
    pub runnable: u64,
    /// In interrupts. The calls that were traced in those have the same time under their own root.
    pub interrupted: u64,
    /// What has been taken out of `running`, in 256ths of a nanosecond.
    pub tracing: u64,
    /// The source of the longest interrupt, such as `softirq NET_RX`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longest_interrupt: Option<String>,
    /// Of the calls that have ended, from entry to return.
    pub durations: Durations,
}

/// A function's calls that have no node, and the durations that its nodes had no room for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unplaced {
    /// Its `blocked`, `runnable` and `interrupted` include those of the callees. The kind `Overflow`
    /// stands for the functions that found no room here either.
    pub sums: Node,
    /// `running`, with that of the callees. A recursion counts once.
    pub total_running: i64,
    /// `tracing`, with an estimate of that of the callees.
    pub total_tracing: u64,
}

/// A histogram of durations, in nanoseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Durations {
    /// The shortest and the longest, exactly.
    pub range: Option<(u64, u64)>,
    /// The middle of each bucket, and its count.
    pub buckets: Vec<(u64, u64)>,
}
