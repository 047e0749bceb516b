// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`SelectedGraph`] is a file's call graph as a visitor sees it: the chosen nodes, with their names
//! and their totals.
//!
//! A call graph has sums for each call path, and no single calls, tasks or times of day. So it does
//! not go through `pairing`: a visitor takes all of it in [`Visitor::call_graph`], or refuses it.
//!
//! [`Visitor::call_graph`]: crate::calls::Visitor::call_graph

use crate::{
    calls::{Placement, Visibility},
    names::Names,
    selection::Selection,
    show::counted,
};
use anyhow::{ensure, Result};
use rftrace_file::{
    call_graph::{self as file, CallGraph, Durations, Losses, NodeKind},
    Space,
};
use rftrace_format::{account::Times, cost::FRACTION_BITS};
use rustc_hash::FxHashSet;
use std::ops::AddAssign;

/// The most nodes in a file. The largest tree of one CPU has 1.3 million.
pub(crate) const MAX_NODES: usize = 1 << 24;

/// The five parts of time, before any is rounded or stopped at zero, so that sums of them are exact.
/// No sum of a file's 64-bit figures can overflow them.
#[derive(Clone, Copy, Default)]
pub(crate) struct ExactTimes {
    running: i128,
    blocked: i128,
    runnable: i128,
    interrupted: i128,
    /// In 256ths of a nanosecond.
    tracing: i128,
}

impl ExactTimes {
    fn own(node: &file::Node) -> Self {
        Self {
            running: node.running.into(),
            blocked: node.blocked.into(),
            runnable: node.runnable.into(),
            interrupted: node.interrupted.into(),
            tracing: node.tracing.into(),
        }
    }

    /// Puts the cost of tracing back into the running time.
    fn restore_tracing(&mut self) {
        self.running += std::mem::take(&mut self.tracing) >> FRACTION_BITS;
    }

    pub(crate) fn rounded(&self) -> Times {
        let clamp = |time: i128| time.clamp(0, u64::MAX.into()) as u64;
        Times {
            running: clamp(self.running),
            blocked: clamp(self.blocked),
            runnable: clamp(self.runnable),
            interrupted: clamp(self.interrupted),
            tracing: clamp(self.tracing >> FRACTION_BITS),
        }
    }
}

impl AddAssign for ExactTimes {
    fn add_assign(&mut self, other: Self) {
        self.running += other.running;
        self.blocked += other.blocked;
        self.runnable += other.runnable;
        self.interrupted += other.interrupted;
        self.tracing += other.tracing;
    }
}

/// All calls on one call path.
pub(crate) struct Node {
    /// A node that is no function, such as `[hardirq]`, has a name there too.
    pub(crate) function: u32,
    pub(crate) kind: NodeKind,
    /// An index into [`SelectedGraph::nodes`].
    pub(crate) parent: Option<usize>,
    pub(crate) level: u32,
    /// No enclosing node is of the same function.
    pub(crate) is_outermost: bool,
    pub(crate) calls: u64,
    /// Without its children's time, unless those are hidden.
    pub(crate) own: ExactTimes,
    pub(crate) total: ExactTimes,
    pub(crate) durations: Durations,
    pub(crate) longest_interrupt: Option<String>,
}

impl Node {
    fn new(node: file::Node, names: &mut Names) -> Self {
        let func = match node.kind {
            NodeKind::Call | NodeKind::Backfilled => {
                names.at(Space::KERNEL, node.address, node.named_at)
            }
            NodeKind::Overflow => names.of_text("[overflow]"),
            NodeKind::Softirq => names.of_text("[softirq]"),
            NodeKind::Hardirq => names.of_text("[hardirq]"),
            NodeKind::Nmi => names.of_text("[nmi]"),
            NodeKind::Preemption => names.of_text("[preemption]"),
        };
        let own = ExactTimes::own(&node);
        Self {
            function: func.function,
            kind: node.kind,
            parent: None,
            level: 0,
            is_outermost: true,
            calls: node.calls,
            own,
            total: own,
            durations: node.durations,
            longest_interrupt: node.longest_interrupt,
        }
    }

    pub(crate) fn is_function(&self) -> bool {
        matches!(self.kind, NodeKind::Call | NodeKind::Backfilled)
    }

    /// Whether it is one of the roots that the calls in interrupts stand under.
    pub(crate) fn is_interrupt_root(&self) -> bool {
        !self.is_function() && self.kind != NodeKind::Overflow
    }
}

/// The nodes that a [`Selection`] shows.
pub(crate) struct SelectedGraph {
    /// Depth first, each node before its children.
    pub(crate) nodes: Vec<Node>,
    /// For each function, the calls that the `[overflow]` nodes stand for. Their call paths are
    /// unknown, so this is `None` under a selection, which goes by those.
    pub(crate) unplaced: Option<Vec<Node>>,
    pub(crate) losses: Losses,
    /// Whether the histograms are in the same kind of time as the sums. Under `raw_times` the cost
    /// of tracing can be put back into a sum, but not into a single duration.
    pub(crate) has_durations: bool,
}

/// A node of the file that encloses the current one.
struct Ancestor {
    placement: Placement,
    /// The shown node that its time goes to: itself, or if it is hidden the nearest around it.
    shown: Option<usize>,
    /// Its function, if it is the outermost shown node of that.
    outermost_of: Option<u32>,
}

impl SelectedGraph {
    pub(crate) fn new(
        graph: CallGraph,
        names: &mut Names,
        selection: &mut Selection,
        raw_times: bool,
    ) -> Result<Self> {
        ensure!(
            !selection.chooses_tasks() && !selection.chooses_times(),
            "it holds a call graph, whose sums are over all tasks and all the time, so --task, --since and --until cannot choose among them"
        );
        let unplaced = graph.unplaced.into_iter().map(|row| {
            let mut node = Node::new(row.sums, names);
            node.total.running = row.total_running.into();
            node.total.tracing = row.total_tracing.into();
            node
        });
        let mut unplaced = Some(Vec::from_iter(unplaced)).filter(|_| selection.is_everything);
        let mut nodes = select(graph.nodes, names, selection)?;
        for index in (0..nodes.len()).rev() {
            let Node { parent, total, .. } = nodes[index];
            if let Some(parent) = parent {
                nodes[parent].total += total;
            }
        }
        if raw_times {
            for node in nodes.iter_mut().chain(unplaced.iter_mut().flatten()) {
                node.own.restore_tracing();
                node.total.restore_tracing();
            }
        }
        Ok(Self {
            nodes,
            unplaced,
            losses: graph.losses,
            has_durations: !(raw_times && graph.is_subtracted),
        })
    }

    /// The time of all nodes.
    pub(crate) fn total(&self) -> Times {
        let mut total = ExactTimes::default();
        self.nodes.iter().for_each(|node| total += node.own);
        total.rounded()
    }

    /// What the figures lack, each as a phrase.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let losses = &self.losses;
        let durations = match self.unplaced {
            Some(_) => losses.function_durations,
            None => losses.function_durations.max(losses.node_durations),
        };
        let warnings = [
            (
                losses.overflowed_calls,
                "call",
                "without a call path, under [overflow]; raise call_graph_size_kb",
            ),
            (
                losses.untimed_calls,
                "call",
                "counted without a time; raise in_flight_size_kb",
            ),
            (
                losses.tasks_without_backfill,
                "task",
                "without the calls from before the trace; raise in_flight_size_kb",
            ),
            (
                durations,
                "duration",
                "left out of percentiles; raise call_graph_size_kb",
            ),
            (
                losses.skipped_calls,
                "call",
                "skipped by a full return stack",
            ),
        ];
        let warnings = warnings.into_iter().filter(|&(count, ..)| count > 0);
        warnings
            .map(|(count, noun, rest)| format!("{} {rest}", counted(count, noun)))
            .collect()
    }
}

/// The shown nodes. Each has the time of its hidden descendants as its own, and no other in its total yet.
fn select(all: Vec<file::Node>, names: &mut Names, selection: &mut Selection) -> Result<Vec<Node>> {
    let (mut nodes, mut ancestors) = (Vec::<Node>::new(), Vec::<Ancestor>::new());
    let mut open_functions = FxHashSet::default();
    for (index, node) in all.into_iter().enumerate() {
        let depth = node.depth as usize;
        ensure!(
            depth <= ancestors.len(),
            "node {index} of its call graph has no parent"
        );
        for function in ancestors.drain(depth..).filter_map(|it| it.outermost_of) {
            open_functions.remove(&function);
        }
        let (mut node, parent) = (Node::new(node, names), ancestors.last());
        let placement = selection.classify(
            names,
            Some(node.function),
            parent.map(|it| it.placement),
            true,
        );
        let mut ancestor = Ancestor {
            placement,
            shown: parent.and_then(|it| it.shown),
            outermost_of: None,
        };
        if placement.visibility == Visibility::Shown {
            (node.parent, node.level) = (ancestor.shown.replace(nodes.len()), placement.level);
            node.is_outermost = open_functions.insert(node.function);
            ancestor.outermost_of = node.is_outermost.then_some(node.function);
            nodes.push(node);
        } else if let Some(shown) = ancestor.shown.map(|index| &mut nodes[index]) {
            shown.own += node.own;
            shown.total += node.own;
            // The hidden node's longest interrupt may have been longer.
            shown
                .longest_interrupt
                .take_if(|_| node.own.interrupted > 0);
        }
        ancestors.push(ancestor);
    }
    Ok(nodes)
}
