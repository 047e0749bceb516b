// SPDX-License-Identifier: GPL-2.0-only

//! The `call_graph` tracer's files: its figures as they were when the file was opened.

use super::{
    notices, tiers,
    window::{Source, BATCH_BYTES},
    Node,
};
use crate::{
    functions::Names,
    session::{History, Overhead, Steady},
    storage::{enomem, Kernel, List, Text},
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::options::TraceOption,
    probe::overhead::Calibration,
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

/// A copy of the call graph, with all that describes it at that moment.
struct Merged {
    graph: MergedGraph<Kernel>,
    overhead: Overhead,
    tiers: Option<Arc<History>>,
    names: Names,
    time: u64,
    has_run: bool,
}

impl Merged {
    fn new(node: &Node, steady: &Steady<'_>) -> Result<Self> {
        let ((profile, tiers), overhead) = (steady.profile(), steady.profile_overhead());
        let mut graph = MergedGraph::new(match overhead {
            Overhead::Subtracted(costs) => costs.at(u64::MAX),
            _ => Calibration::default(),
        });
        let cpus = cpu::possible().filter(|&cpu| node.cpus.0.is_none_or(|only| only == cpu));
        for (profile, cpu) in profile.iter().cycle().zip(cpus) {
            graph.add(profile, cpu).map_err(enomem)?;
            sched::pause()?;
        }
        Ok(Self {
            graph,
            overhead,
            tiers: tiers.cloned(),
            names: Names::new(node.session.table())?,
            time: node.session.recorder.now(),
            has_run: profile.is_some(),
        })
    }
}

impl Listing {
    pub(super) fn open(node: &Node, view: View) -> Result<Self> {
        let session = &node.session;
        session.update_profile();
        let mut merged = session.steadily(|steady| Merged::new(node, &steady))?;
        let graph = &mut merged.graph;
        let options = session.style().options;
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
            names: merged.names,
            opened: merged.time,
            columns,
            losses,
            overhead: merged.overhead,
            tiers: merged.tiers,
            has_run: merged.has_run,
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
