// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads a trace file: first its notes, and then its events or its call graph.

use super::{merge, tasks::TaskTracker, vmlinux, Input, Summary};
use crate::{
    call_graph::{SelectedGraph, MAX_NODES},
    calls::{Task, TaskContext, Visitor},
    pairing::{Costs, Pairer},
    selection::{Filters, Selection},
    show::escaped,
};
use anyhow::{ensure, Context, Result};
use indicatif::ProgressBar;
use rftrace_file::{call_graph::CallGraph, Note, Reader};
use rustc_hash::FxHashMap;
use std::fs::File;

pub(super) fn read<V: Visitor>(
    input: &Input,
    file: File,
    pairer: &mut Pairer<V>,
    summary: &mut Summary,
    progress: &ProgressBar,
) -> Result<()> {
    let (mut tasks, mut calibrations, mut graph) = (TaskTracker::default(), Vec::new(), None);
    let reader = Reader::open(file, |note| match note {
        Note::Recording(recording) => summary.recording = recording,
        Note::Object(piece) => pairer.names.add(piece),
        Note::Threads { threads } => tasks.note_threads(threads),
        Note::End(end) => tasks.note_end(end),
        Note::Lost { events } => summary.lost = summary.lost.saturating_add(events),
        Note::Muted { functions } => {
            (functions.into_iter()).for_each(|muted| pairer.names.muted_functions.add(muted));
        }
        Note::Calibration(calibration) => calibrations.push(calibration),
        Note::CallGraph(piece) => append(graph.get_or_insert_default(), piece),
        Note::Warning { text } => summary.caveats.push(escaped(&text).into()),
        Note::Unknown => {}
    })?;
    pairer.names.sort();
    summary.is_cut_short = reader.is_cut_short;
    if let Some(path) = &input.vmlinux {
        vmlinux::add_sources(path, pairer.names)
            .with_context(|| format!("cannot use {}", path.display()))?;
    }
    if let Some(graph) = graph {
        ensure!(
            reader.streams.is_empty(),
            "it has both a call graph and events"
        );
        return read_call_graph(graph, input.raw_times, pairer, summary);
    }

    // A captured tree has its own waits and interrupts, and no cost of tracing left in it.
    let is_capture = summary.recording.tracer == "capture";
    summary.is_calibrated = !calibrations.is_empty();
    summary.is_overhead_unknown = is_capture;
    if is_capture && summary.is_calibrated && input.raw_times {
        let text = "the tracer has already taken out the cost of tracing, so --raw-times cannot leave it in";
        summary.caveats.push(text.into());
    }
    let has_waits = is_capture && !summary.recording.omits_sleep;
    pairer.names.has_time_parts = summary.recording.has_sched_records || has_waits;
    pairer.threshold = summary.recording.threshold_ns;
    pairer.ignores_durations = summary.recording.omits_sleep && pairer.threshold == 0;
    calibrations.retain(|_| pairer.threshold == 0);
    pairer.costs = Costs::new(calibrations, input.raw_times);

    let names_tasks = pairer.visitor.names_tasks() || pairer.selection.chooses_tasks();
    if names_tasks && summary.recording.has_sched_records {
        progress.inc_length(progress.length().unwrap_or(0));
        let (mut final_tasks, mut all) =
            (FinalTasks::default(), Selection::new(&Filters::default()));
        let first_pass = &mut Pairer::new(pairer.names, &mut all, &mut final_tasks);
        first_pass.threshold = pairer.threshold;
        let (tasks, summary) = (tasks.fresh(), &mut Summary::default());
        // The second pass reports any damage, after it has shown what comes before that.
        let result = merge::read(
            &reader,
            V::NEEDS_ORDER,
            tasks,
            first_pass,
            summary,
            progress,
        );
        if result.is_ok() {
            final_tasks.demote_replaced_leaders();
            final_tasks.0.sort_by_key(|task| task.serial);
            pairer.selection.prefer_local_ids(&final_tasks.0);
            pairer.final_tasks = final_tasks.0;
        }
    }
    merge::read(&reader, V::NEEDS_ORDER, tasks, pairer, summary, progress)
}

fn size(graph: &CallGraph) -> usize {
    graph.nodes.len() + graph.unplaced.len()
}

/// Adds a piece to `graph`, unless that is over the limit already.
fn append(graph: &mut CallGraph, piece: CallGraph) {
    if size(graph) <= MAX_NODES {
        (graph.is_subtracted, graph.losses) = (piece.is_subtracted, piece.losses);
        graph.nodes.extend(piece.nodes);
        graph.unplaced.extend(piece.unplaced);
    }
}

fn read_call_graph(
    graph: CallGraph,
    raw_times: bool,
    pairer: &mut Pairer<impl Visitor>,
    summary: &mut Summary,
) -> Result<()> {
    ensure!(
        size(&graph) <= MAX_NODES,
        "its call graph has over {MAX_NODES} nodes"
    );
    (summary.is_calibrated, summary.graph_losses) = (graph.is_subtracted, Some(graph.losses));
    pairer.names.has_time_parts = true;
    let graph = SelectedGraph::new(graph, pairer.names, pairer.selection, raw_times)?;
    summary.caveats.extend(graph.warnings());
    pairer.visitor.call_graph(&graph, pairer.names)
}

/// The visitor of the first pass. It collects each task's last name and ids, in the order in which
/// the tasks end.
#[derive(Default)]
struct FinalTasks(Vec<Task>);

impl FinalTasks {
    /// When a thread calls `exec`, it replaces its process's leader. That has usually ended
    /// already, still marked as the leader.
    fn demote_replaced_leaders(&mut self) {
        let mut leaders = FxHashMap::default();
        for index in 0..self.0.len() {
            let task = &self.0[index];
            if task.is_leader() {
                let is_replacement = task.leads == Some(true);
                if let Some(old) = leaders.insert(task.pid, index).filter(|_| is_replacement) {
                    self.0[old].leads = Some(false);
                }
            }
        }
    }
}

impl Visitor for FinalTasks {
    fn task_ended(&mut self, TaskContext { task, .. }: TaskContext) {
        self.0.push(Task {
            cpu: None,
            ..task.clone()
        });
    }
}
