// SPDX-License-Identifier: GPL-2.0-only

//! The `call_graph` tracer's files: its figures as they were when the file was opened.

use super::{
    notices,
    seq_reader::{Source, BATCH_BYTES},
    tiers, Node,
};
use crate::{
    instance::{buffers::Cpus, CallGraphState, History, Overhead},
    storage::{enomem, Kernel, List, Text},
    symbols::Names,
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::options::TraceOption,
    read::{
        call_graph::{Label, Line, Losses, MergedGraph},
        text::{
            profile::{self, Columns},
            MAX_ROW_BYTES,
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

pub(super) struct Listing {
    view: View,
    lines: List<Line>,
    next: usize,
    /// The labels of the latest line and of those that enclose it.
    path: List<Label>,
    names: Names,
    opened: u64,
    columns: Columns,
    losses: Losses,
    overhead: Overhead,
    tiers: Option<Arc<History>>,
    has_run: bool,
}

/// The chosen CPUs' trees, added up.
fn merge(state: &CallGraphState, cpus: Cpus) -> Result<MergedGraph<Kernel>> {
    let costs = state.overhead.costs();
    let mut merged = MergedGraph::new(costs.map(|costs| costs.at(u64::MAX)).unwrap_or_default());
    if let Some(graph) = &state.graph {
        for cpu in cpu::possible().filter(|&cpu| cpus.0.is_none_or(|only| only == cpu)) {
            merged.add(graph, cpu).map_err(enomem)?;
            sched::cond_resched()?;
        }
    }
    Ok(merged)
}

impl Listing {
    pub(super) fn open(node: &Node, view: View) -> Result<Self> {
        let instance = &node.instance;
        instance.update_call_graph();
        let options = instance.config().options;
        let columns = Columns {
            counts_sleep: options.has(TraceOption::SleepTime),
            has_parts: options.has(TraceOption::CallGraphParts),
        };

        // The names and the time must be those of the moment of the copy.
        let config = instance.lock_config();
        let state = config.call_graph();
        let mut graph = merge(state, node.cpus)?;
        let mut this = Self {
            view,
            lines: List::default(),
            next: 0,
            path: List::try_filled(Label::Overflow, MAX_DEPTH as usize + 1).map_err(enomem)?,
            names: Names::new(instance.table())?,
            opened: instance.recorder.now(),
            columns,
            losses: match view {
                View::Functions => graph.losses_of_functions(),
                _ => graph.losses(),
            },
            overhead: state.overhead,
            tiers: state.tiers.clone(),
            has_run: state.graph.is_some(),
        };
        drop(config);

        let lines = match view {
            View::Functions => graph.functions(columns.counts_sleep),
            _ => graph.tree(columns.counts_sleep),
        };
        this.lines = lines.map_err(enomem)?;
        Ok(this)
    }
}

impl Source for Listing {
    fn start(&mut self, text: &mut Text) -> Result {
        self.next = 0;
        if matches!(self.view, View::Folded | View::FoldedSleep) {
            return Ok(());
        }
        text.line(format_args!("# tracer: call_graph\n#"))?;
        if !self.has_run {
            text.line(format_args!(
                "# nothing to show: echo call_graph > current_tracer\n#"
            ))?;
        }
        notices::overhead(&self.overhead, text)?;
        if let Some(history) = &self.tiers {
            tiers::notice(history, &mut self.names, text)?;
        }
        text.print(|out| profile::titles(out, &self.losses, self.columns))
    }

    fn more(&mut self, text: &mut Text) -> Result {
        while let Some(line) = self
            .lines
            .get(self.next)
            .filter(|_| text.len() < BATCH_BYTES)
        {
            text.reserve(MAX_ROW_BYTES)?;
            let path = self.path.get_mut(..=line.depth as usize).ok_or(E2BIG)?;
            path[line.depth as usize] = line.label;
            let labels = &mut profile::Labels {
                now: self.opened,
                names: &mut self.names,
                tiers: self.tiers.as_deref(),
            };
            text.print(|out| match (self.view, line.figures) {
                (View::Tree | View::Functions, _) => profile::line(out, line, self.columns, labels),
                (View::Folded, figures) if figures.own > 0 => {
                    profile::folded(out, path, figures.own, labels)
                }
                (View::FoldedSleep, figures) if figures.own_sleep > 0 => {
                    profile::folded(out, path, figures.own_sleep, labels)
                }
                _ => {}
            })?;
            self.next += 1;
        }
        Ok(())
    }
}
