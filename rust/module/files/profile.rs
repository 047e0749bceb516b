// SPDX-License-Identifier: GPL-2.0-only

//! The `call_graph` tracer's files: its figures as they were when the file was opened.

use super::{
    notices, tiers,
    window::{Source, BATCH_BYTES},
    Node,
};
use crate::{
    functions::Names,
    session::{History, Overhead},
    storage::{enomem, Kernel, List, Text},
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    options::Switch,
    profile::{Graph, Label, Line, Losses},
    record::MAX_DEPTH,
    storage::List as _,
    text::{profile, MAX_ROW_BYTES},
};
use rftrace_ffi::{cpu, sched};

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
    counts_sleep: bool,
    losses: Losses,
    overhead: Overhead,
    tiers: Option<Arc<History>>,
    has_run: bool,
}

impl Listing {
    pub(super) fn open(node: &Node, view: View) -> Result<Self> {
        let (session, mut graph) = (&node.session, Graph::<Kernel>::default());
        let (table, opened, has_run, tiers) = session.steadily(|steady| {
            let (profile, tiers) = steady.profile();
            let cpus = cpu::possible().filter(|&cpu| node.cpus.0.is_none_or(|only| only == cpu));
            for (profile, cpu) in profile.iter().cycle().zip(cpus) {
                graph.add(profile, cpu).map_err(enomem)?;
                sched::pause()?;
            }
            Ok::<_, Error>((
                session.table(),
                session.recorder.now(),
                profile.is_some(),
                tiers.cloned(),
            ))
        })?;
        let counts_sleep = session.style().options.has(Switch::SleepTime);
        let lines = match view {
            View::Functions => graph.functions(counts_sleep),
            _ => graph.tree(counts_sleep),
        };
        Ok(Self {
            view,
            lines: lines.map_err(enomem)?,
            next: 0,
            path: List::try_filled(Label::Overflow, MAX_DEPTH as usize + 1).map_err(enomem)?,
            names: Names::new(table)?,
            opened,
            counts_sleep,
            losses: graph.losses(),
            overhead: session.profile_overhead(),
            tiers,
            has_run,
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
        text.print(|out| profile::titles(out, &self.losses))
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
                (View::Tree | View::Functions, _) => {
                    profile::line(out, line, self.counts_sleep, labels)
                }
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
