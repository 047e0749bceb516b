// SPDX-License-Identifier: GPL-2.0-only

//! The `call_graph` tracer's files: its figures as they were when the file was opened.

use super::{
    notices,
    seq_reader::{Source, BATCH_BYTES},
    tiers, Node,
};
use crate::{
    instance::{History, Overhead},
    storage::{enomem, Kernel, List, Text},
    symbols::Names,
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::options::TraceOption,
    read::{
        call_graph::{Label, Line, Losses, MergedGraph, RawHeader, RawListing},
        text::{
            call_graph::{self, Columns},
            MAX_TRACE_LINE_BYTES,
        },
    },
};
use rftrace_ffi::{cpu, sched};
use rftrace_format::{record::MAX_DEPTH, storage::List as _};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum View {
    Tree,
    Functions,
    Folded,
    FoldedSleep,
}

/// What describes a copy of the call graph, as of the moment of copying.
struct Metadata {
    overhead: Overhead,
    tiers: Option<Arc<History>>,
    names: Names,
    time: u64,
    has_run: bool,
}

/// Adds up the trees of a file's CPUs.
fn merge(node: &Node) -> Result<(MergedGraph<Kernel>, Metadata)> {
    node.instance.update_call_graph();
    let config = node.instance.lock_config();
    let state = config.call_graph();
    let costs = state.overhead.costs();
    let mut merged = MergedGraph::new(costs.map(|costs| costs.at(u64::MAX)).unwrap_or_default());
    if let Some(graph) = &state.graph {
        for cpu in cpu::possible().filter(|&cpu| node.cpus.0.is_none_or(|only| only == cpu)) {
            merged.add(graph, cpu).map_err(enomem)?;
            sched::cond_resched()?;
        }
    }
    let metadata = Metadata {
        overhead: state.overhead,
        tiers: state.tiers.clone(),
        names: Names::new(node.instance.table())?,
        time: node.instance.recorder.now(),
        has_run: state.graph.is_some(),
    };
    Ok((merged, metadata))
}

/// One of the [`View`]s.
pub(super) struct Listing {
    view: View,
    lines: List<Line>,
    next: usize,
    /// The labels of the latest line and of those that enclose it.
    path: List<Label>,
    columns: Columns,
    losses: Losses,
    metadata: Metadata,
}

impl Listing {
    pub(super) fn open(node: &Node, view: View) -> Result<Self> {
        let (mut graph, metadata) = merge(node)?;
        let options = node.instance.config().options;
        let columns = Columns {
            counts_sleep: options.has(TraceOption::SleepTime),
            has_parts: options.has(TraceOption::CallGraphParts),
        };
        let (losses, lines) = match view {
            View::Functions => (
                graph.losses_of_functions(),
                graph.functions(columns.counts_sleep),
            ),
            _ => (graph.losses(), graph.tree(columns.counts_sleep)),
        };
        Ok(Self {
            view,
            lines: lines.map_err(enomem)?,
            next: 0,
            path: List::try_filled(Label::Overflow, MAX_DEPTH as usize + 1).map_err(enomem)?,
            columns,
            losses,
            metadata,
        })
    }
}

impl Source for Listing {
    fn start(&mut self, text: &mut Text) -> Result {
        self.next = 0;
        if matches!(self.view, View::Folded | View::FoldedSleep) {
            return Ok(());
        }
        text.line(format_args!("# tracer: call_graph\n#"))?;
        if !self.metadata.has_run {
            text.line(format_args!(
                "# nothing to show: echo call_graph > current_tracer\n#"
            ))?;
        }
        notices::overhead(&self.metadata.overhead, text)?;
        if let Some(history) = &self.metadata.tiers {
            tiers::notice(history, &mut self.metadata.names, text)?;
        }
        text.print(|out| call_graph::titles(out, &self.losses, self.columns))
    }

    fn more(&mut self, text: &mut Text) -> Result {
        while let Some(line) = self
            .lines
            .get(self.next)
            .filter(|_| text.len() < BATCH_BYTES)
        {
            text.reserve(MAX_TRACE_LINE_BYTES)?;
            let path = self.path.get_mut(..=line.depth as usize).ok_or(E2BIG)?;
            path[line.depth as usize] = line.label;
            let labels = &mut call_graph::Labels {
                now: self.metadata.time,
                names: &mut self.metadata.names,
                tiers: self.metadata.tiers.as_deref(),
            };
            text.print(|out| match (self.view, line.figures) {
                (View::Tree | View::Functions, _) => {
                    call_graph::line(out, line, self.columns, labels)
                }
                (View::Folded, figures) if figures.own > 0 => {
                    call_graph::folded(out, path, figures.own, labels)
                }
                (View::FoldedSleep, figures) if figures.own_sleep > 0 => {
                    call_graph::folded(out, path, figures.own_sleep, labels)
                }
                _ => {}
            })?;
            self.next += 1;
        }
        Ok(())
    }
}

/// `call_graph_raw`.
pub(super) struct RawCallGraph {
    listing: RawListing<Kernel>,
    next: usize,
    metadata: Metadata,
}

impl RawCallGraph {
    pub(super) fn open(node: &Node) -> Result<Self> {
        let (graph, metadata) = merge(node)?;
        let header = RawHeader {
            now: metadata.time,
            is_subtracted: metadata.overhead.costs().is_some(),
            counts_sleep: node.instance.config().options.has(TraceOption::SleepTime),
        };
        let listing = RawListing::new(graph, header).map_err(enomem)?;
        Ok(Self {
            listing,
            next: 0,
            metadata,
        })
    }
}

impl Source for RawCallGraph {
    fn start(&mut self, _: &mut Text) -> Result {
        self.next = 0;
        Ok(())
    }

    fn more(&mut self, text: &mut Text) -> Result {
        let (Metadata { tiers, names, .. }, mut has_more) = (&mut self.metadata, true);
        while has_more && text.len() < BATCH_BYTES {
            text.reserve(MAX_TRACE_LINE_BYTES)?;
            text.print(|out| {
                has_more = self.listing.print(out, self.next, tiers.as_deref(), names)
            })?;
            self.next += usize::from(has_more);
        }
        Ok(())
    }
}
