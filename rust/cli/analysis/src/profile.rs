// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Profile`] sums the calls of each function, and of each pair of caller and callee.

mod histograms;

use crate::{
    call_graph::{ExactTimes, Node, SelectedGraph},
    calls::{CallEnd, EndReason, InstantEvent, OpenCall, TaskContext, Visitor},
    histogram,
    names::{FunctionRef, Names},
    trace_events::EventCounts,
};
use anyhow::Result;
use histograms::Histograms;
use rftrace_file::call_graph::{Durations, NodeKind};
use rftrace_format::account::Times;
use rustc_hash::FxHashMap;

/// One function's sums, in nanoseconds. A recursion's time counts once, at its outermost call.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sums {
    pub(crate) calls: u64,
    pub(crate) total: u64,
    pub(crate) own: u64,
    /// The cost of tracing that has been taken out of `total`, and out of `own`.
    pub(crate) tracing: u64,
    pub(crate) own_tracing: u64,
    /// The parts of `total` off the CPU, waiting for a CPU, and in interrupts.
    pub(crate) sleep: u64,
    pub(crate) runnable: u64,
    pub(crate) interrupted: u64,
    /// How many of the calls have no known duration.
    pub(crate) incomplete: u64,
    /// How many were still running at the trace's end, those from before the trace included.
    pub(crate) still_running: u64,
}

/// The calls from one function to another.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Edge {
    pub(crate) calls: u64,
    /// Their part of the callee's total, and of the tracing taken out of that.
    pub(crate) total: u64,
    pub(crate) tracing: u64,
}

#[derive(Default)]
pub(crate) struct Profile {
    functions: Vec<Sums>,
    /// Of each function's complete calls.
    durations: Histograms,
    /// In place of those, from a call graph. Its buckets are coarser, and must not be rounded again.
    graph_durations: FxHashMap<u32, Durations>,
    /// By caller and callee. Only [`Self::with_edges`] keeps them.
    pub(crate) edges: Option<FxHashMap<(u32, u32), Edge>>,
    /// The time in outermost calls.
    pub(crate) total: u64,
    /// The cost of tracing that has been taken out of that.
    pub(crate) tracing: u64,
    /// How many calls were not traced.
    pub(crate) skipped: u64,
    pub(crate) trace_events: EventCounts,
}

impl Profile {
    pub(crate) fn with_edges() -> Self {
        Self {
            edges: Some(FxHashMap::default()),
            ..Self::default()
        }
    }

    /// The functions that were called, or took time.
    pub(crate) fn functions(&self) -> impl Iterator<Item = (u32, &Sums)> {
        (0..)
            .zip(&self.functions)
            .filter(|(_, sums)| sums.calls > 0 || sums.total > 0 || sums.still_running > 0)
    }

    /// `function` must be one of [`Self::functions`].
    pub(crate) fn sums_of(&self, function: u32) -> &Sums {
        &self.functions[function as usize]
    }

    /// The durations of a function's complete calls. It must be one of [`Self::functions`].
    pub(crate) fn durations(&self, function: u32) -> Durations {
        let of_graph = self.graph_durations.get(&function).cloned();
        of_graph.unwrap_or_else(|| self.durations.of(function))
    }

    /// How many calls all functions have.
    pub(crate) fn calls(&self) -> u64 {
        (self.functions.iter()).fold(0, |sum, it| sum.saturating_add(it.calls))
    }

    /// Each caller, callee and their edge, the greatest total first.
    pub(crate) fn sorted_edges(&self) -> Vec<(u32, u32, Edge)> {
        let edges = self.edges.iter().flatten();
        let mut edges: Vec<_> = edges
            .map(|(&(caller, callee), &edge)| (caller, callee, edge))
            .collect();
        edges.sort_by_key(|&(caller, callee, edge)| (!edge.total, !edge.calls, caller, callee));
        edges
    }

    #[inline(always)]
    fn sums(&mut self, function: u32) -> &mut Sums {
        if function as usize >= self.functions.len() {
            self.grow(function);
        }
        &mut self.functions[function as usize]
    }

    #[cold]
    fn grow(&mut self, function: u32) {
        (self.functions).resize_with(function as usize + 1, Sums::default);
    }

    #[inline(always)]
    fn add_edge(&mut self, pair: (u32, u32), calls: u64, times: &Times) {
        if let Some(edges) = &mut self.edges {
            add_edge(edges, pair, calls, times.total(), times.tracing);
        }
    }
}

#[inline(never)]
fn add_edge(
    edges: &mut FxHashMap<(u32, u32), Edge>,
    pair: (u32, u32),
    calls: u64,
    total: u64,
    tracing: u64,
) {
    let edge = edges.entry(pair).or_default();
    (edge.calls, edge.total) = (
        edge.calls.saturating_add(calls),
        edge.total.saturating_add(total),
    );
    edge.tracing = edge.tracing.saturating_add(tracing);
}

/// The sums over one function's nodes in a call graph.
#[derive(Default)]
struct NodeSums {
    calls: u64,
    own: ExactTimes,
    total: ExactTimes,
    durations: Durations,
}

impl NodeSums {
    fn add(&mut self, node: &Node) {
        self.calls = self.calls.saturating_add(node.calls);
        self.own += node.own;
        if node.is_outermost {
            self.total += node.total;
        }
        histogram::merge(&mut self.durations, &node.durations);
    }

    fn rounded(&self) -> Sums {
        let (total, own) = (self.total.rounded(), self.own.rounded());
        Sums {
            calls: self.calls,
            total: total.total(),
            own: own.running,
            tracing: total.tracing,
            own_tracing: own.tracing,
            sleep: total.sleep(),
            runnable: total.runnable,
            interrupted: total.interrupted,
            incomplete: self.calls.saturating_sub(histogram::count(&self.durations)),
            still_running: 0,
        }
    }
}

impl Visitor for Profile {
    /// The tag is 1 more than the caller's function.
    fn callers(&mut self, _: TaskContext, call: &mut OpenCall, stack: &[FunctionRef]) {
        call.tag = stack.get(1).map_or(0, |caller| caller.function + 1);
    }

    #[inline(always)]
    fn leave(
        &mut self,
        _: TaskContext,
        frame: &OpenCall,
        parent: Option<&OpenCall>,
        ending: &CallEnd,
    ) {
        let sums = self.sums(frame.func.function);
        let calls = u64::from(!frame.is_backfilled);
        let times = if frame.is_outermost {
            ending.times
        } else {
            Times::default()
        };
        let total = times.total();
        sums.calls += calls;
        sums.total = sums.total.saturating_add(total);
        sums.own = sums.own.saturating_add(ending.own.running);
        sums.tracing = sums.tracing.wrapping_add(times.tracing);
        sums.own_tracing = sums.own_tracing.wrapping_add(ending.own.tracing);
        if total > times.running {
            sums.sleep = sums.sleep.saturating_add(times.sleep());
            sums.runnable = sums.runnable.saturating_add(times.runnable);
            sums.interrupted = sums.interrupted.saturating_add(times.interrupted);
        }
        if ending.reason.is_complete() && !frame.is_backfilled {
            self.durations.add(frame.func.function, ending.duration());
        } else {
            sums.incomplete += calls;
            sums.still_running += u64::from(ending.reason == EndReason::Running);
        }
        match parent {
            Some(parent) => {
                self.add_edge((parent.func.function, frame.func.function), calls, &times)
            }
            None => {
                if let Some(caller) = frame.tag.checked_sub(1) {
                    self.add_edge((caller, frame.func.function), calls, &times);
                }
                self.total = self.total.saturating_add(ending.duration());
                self.tracing = self.tracing.saturating_add(ending.times.tracing);
            }
        }
    }

    fn call_graph(&mut self, graph: &SelectedGraph, _: &Names) -> Result<()> {
        // Overflowed calls count once: by function if that is possible, and else as `[overflow]`.
        let has_row = |node: &&Node| {
            node.is_function() || (node.kind == NodeKind::Overflow && graph.unplaced.is_none())
        };
        let mut functions = FxHashMap::<u32, NodeSums>::default();
        for node in (graph.nodes.iter().filter(has_row)).chain(graph.unplaced.iter().flatten()) {
            functions.entry(node.function).or_default().add(node);
        }
        for (function, mut sums) in functions {
            *self.sums(function) = sums.rounded();
            if graph.has_durations {
                sums.durations.buckets.sort_unstable();
                self.graph_durations.insert(function, sums.durations);
            }
        }
        for node in &graph.nodes {
            let Some(parent) = node.parent else { continue };
            let times = node.is_outermost.then(|| node.total.rounded());
            self.add_edge(
                (graph.nodes[parent].function, node.function),
                node.calls,
                &times.unwrap_or_default(),
            );
        }
        let total = graph.total();
        (self.total, self.tracing) = (total.total(), total.tracing);
        self.skipped = graph.losses.skipped_calls;
        Ok(())
    }

    fn finish(&mut self) {
        self.durations.finish();
    }

    fn instant_event(&mut self, _: TaskContext, _: u64, _: u32, instant: InstantEvent) {
        match instant {
            InstantEvent::Function { callee, caller, .. } => {
                self.sums(callee.function).calls += 1;
                if let Some(caller) = caller {
                    self.add_edge((caller.function, callee.function), 1, &Times::default());
                }
            }
            InstantEvent::Trace(event) => self.trace_events.add(event),
            InstantEvent::Skipped(calls) => self.skipped = self.skipped.saturating_add(calls),
            _ => {}
        }
    }
}
