// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads a trace file: first its notes, and then its events or its call graph.

use super::{merge, tasks::TaskTracker, Input, Summary};
use crate::{
    call_graph::{SelectedGraph, MAX_NODES},
    calls::{CallEnd, OpenCall, Task, TaskContext, Visitor},
    pairing::{Costs, Pairer},
    selection::{Filters, Selection},
    show::escaped,
};
use anyhow::{ensure, Result};
use indicatif::ProgressBar;
use rftrace_file::{call_graph::CallGraph, Note, Reader};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fs::File;

pub(super) fn read<V: Visitor>(
    input: &Input,
    file: File,
    pairer: &mut Pairer<V>,
    summary: &mut Summary,
    progress: &ProgressBar,
) -> Result<()> {
    let (mut tasks, mut calibrations, mut graph) = (TaskTracker::default(), Vec::new(), None);
    let mut formats = Vec::new();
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
        Note::EventFormat(format) => formats.push(format),
        Note::Strings { strings } => pairer.names.trace_events.add_strings(strings),
        Note::Unknown => {}
    })?;
    pairer.names.sort();
    if !input.has_full_names {
        pairer.names.shorten();
    }
    (formats.iter()).try_for_each(|format| pairer.names.trace_events.add(format))?;
    summary.is_cut_short = reader.is_cut_short;
    let (paths, mut shown) = (&input.debug_paths, input.shown_lines);
    shown.definitions |= paths.vmlinux.is_some();
    (pairer.names).find_lines(&summary.recording.kernel, paths, shown)?;
    if let Some(graph) = graph {
        ensure!(
            reader.streams.is_empty(),
            "it has both a call graph and events"
        );
        return read_call_graph(graph, input.raw_times, pairer, summary);
    }

    // A captured tree has its own waits and interrupts, and no cost of tracing left in it.
    let is_capture = summary.recording.tracer == "capture";
    summary.is_calibrated = pairer.names.find_costs(input.raw_times) || !calibrations.is_empty();
    pairer.names.has_sleep_records = summary.recording.has_sleep_records;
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

    let size_of_pass = progress.length().unwrap_or(0);
    let names_tasks = pairer.visitor.names_tasks() || pairer.selection.chooses_tasks();
    if names_tasks && summary.recording.has_sched_records {
        progress.inc_length(size_of_pass);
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
            pairer.local_ids = final_tasks.mark_shadowed();
            pairer.final_tasks = final_tasks.0;
        }
    }
    if V::NEEDS_SCHED && summary.recording.has_sched_records && input.filters.until.is_some() {
        progress.inc_length(size_of_pass);
        let (mut last, mut selection) = (LastReturn(0), Selection::new(&input.filters));
        selection.prefer_local_ids(&pairer.final_tasks);
        let pass = &mut Pairer::new(pairer.names, &mut selection, &mut last);
        (pass.threshold, pass.final_tasks) = (pairer.threshold, pairer.final_tasks.clone());
        let (tasks, summary) = (tasks.fresh(), &mut Summary::default());
        // Here too, the last pass reports any damage.
        _ = merge::read(&reader, V::NEEDS_ORDER, tasks, pass, summary, progress);
        pairer.selection.last_return = last.0;
    }
    tasks.reports_schedule = V::NEEDS_SCHED && summary.recording.has_sched_records;
    (pairer.visitor).begin(&summary.recording, pairer.names, pairer.selection);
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
    /// Marks the tasks outside the recorder's pid namespace whose ids are in use there, and returns
    /// the ids that are. The initial namespace has none.
    fn mark_shadowed(&mut self) -> FxHashSet<u32> {
        let is_renumbered = |task: &&Task| task.global_ids.is_some_and(|ids| ids.0 != task.tid);
        let ids = FxHashSet::from_iter(self.0.iter().filter(is_renumbered).map(|task| task.tid));
        for task in &mut self.0 {
            task.is_shadowed = task.global_ids.is_none() && ids.contains(&task.tid);
        }
        ids
    }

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

/// Finds when the last of the selected calls ends.
struct LastReturn(u64);

impl Visitor for LastReturn {
    fn leave(&mut self, _: TaskContext, _: &OpenCall, _: Option<&OpenCall>, ending: &CallEnd) {
        self.0 = self.0.max(ending.time);
    }
}
