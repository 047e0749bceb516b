// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Input`] opens a trace file or ftrace's text, and takes a visitor through its calls.

mod merge;
mod records;
mod stream;
mod tasks;
mod text;
mod trees;
mod vmlinux;

use crate::{
    calls::{Task, TaskContext, Visitor},
    names::Names,
    pairing::{Costs, Pairer},
    selection::{Filters, Selection, Unmatched},
    show::counted,
};
use anyhow::{bail, Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rftrace_file::{Note, Reader, Recording, MAGIC};
use rustc_hash::FxHashMap;
use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

/// A smaller file is read too quickly to need a progress bar.
const LONG_FILE_BYTES: u64 = 16 << 20;

/// A trace, and how to read it.
#[derive(Clone, Debug, Default)]
pub struct Input {
    /// A trace file or ftrace's text; `-` is standard input.
    pub path: PathBuf,
    /// The traced kernel with its debugging information, for files and lines.
    pub vmlinux: Option<PathBuf>,
    /// Whether to leave the cost of tracing in the times.
    pub raw_times: bool,
    /// Whether a long file gets a progress bar on standard error.
    pub shows_progress: bool,
    pub filters: Filters,
}

/// What is known of a trace besides its calls.
#[derive(Default)]
pub(crate) struct Summary {
    pub(crate) names: Names,
    pub(crate) recording: Recording,
    /// How many events are missing.
    pub(crate) lost: u64,
    pub(crate) is_cut_short: bool,
    /// Whether the trace says what tracing has cost.
    pub(crate) is_calibrated: bool,
    /// When the first call began, and the time of the last event.
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) tasks: u64,
    /// The warning about lines of text that were passed over.
    pub(crate) unread: Option<String>,
    pub(crate) unmatched: Vec<Unmatched>,
}

impl Summary {
    /// Fails if a task or a function that was asked for is not in the trace.
    pub(crate) fn check(&self) -> Result<()> {
        match self.unmatched.iter().find(|word| word.is_error()) {
            Some(word) => bail!("{word}"),
            None => Ok(()),
        }
    }

    /// The cost of `tracing` as a figure. A zero is unknown if the trace has no calibration.
    pub(crate) fn overhead(&self, tracing: u64) -> Option<u64> {
        (self.is_calibrated || tracing > 0).then_some(tracing)
    }

    /// What the trace lacks.
    pub(crate) fn warnings(&self, path: &Path) -> Vec<String> {
        let (path, mut warnings) = (path.display(), Vec::from_iter(self.unread.clone()));
        if self.is_cut_short {
            warnings.push(format!("{path} is cut short; this is what it has"));
        }
        if self.lost > 0 {
            warnings.push(format!(
                "{path} lost {}; calls around the gaps are missing or incomplete",
                counted(self.lost, "event"),
            ));
        }
        warnings.extend(self.unmatched.iter().map(Unmatched::to_string));
        warnings
    }
}

impl Input {
    /// Hands the chosen calls to `visitor`.
    pub(crate) fn read(&self, visitor: &mut impl Visitor) -> Result<Summary> {
        let summary = self.read_unchecked(visitor)?;
        summary.check()?;
        Ok(summary)
    }

    /// Like [`Self::read`], but a task or a function that is not in the trace is no error.
    pub(crate) fn read_unchecked(&self, visitor: &mut impl Visitor) -> Result<Summary> {
        let mut selection = Selection::new(&self.filters);
        let summary = self.read_selected(visitor, &mut selection);
        visitor.finish();
        // An error of the output must not be blamed on the input.
        visitor.check().context("cannot write the output")?;
        summary.with_context(|| format!("cannot read {}", self.path.display()))
    }

    fn read_selected(
        &self,
        visitor: &mut impl Visitor,
        selection: &mut Selection,
    ) -> Result<Summary> {
        let file = open(&self.path)?;
        let size = file.metadata()?.len();
        let progress = if self.shows_progress && size >= LONG_FILE_BYTES {
            ProgressBar::new(size)
                .with_style(ProgressStyle::with_template(
                    "reading {wide_bar} {percent}% {eta}",
                )?)
                .with_finish(ProgressFinish::AndClear)
        } else {
            ProgressBar::hidden()
        };
        let mut head = [0; MAGIC.len()];
        let length = file.read_at(&mut head, 0)?;
        let (mut summary, mut names) = (Summary::default(), Names::default());
        let mut pairer = Pairer::new(&mut names, selection, visitor);
        match &head[..length] {
            [] => bail!("it is empty"),
            [0x89, b'r', b'f', ..] if head != MAGIC => {
                bail!("its first bytes are damaged or cut off; was it copied as text?")
            }
            _ if head == MAGIC => self.read_file(file, &mut pairer, &mut summary, &progress)?,
            _ if self.vmlinux.is_some() => {
                bail!("it is text, without the addresses that --vmlinux needs")
            }
            _ => text::read(&file, &mut pairer, &mut summary, &progress)?,
        }
        (summary.start, summary.tasks) = (pairer.selection.start, pairer.selected_tasks);
        summary.unmatched = selection.unmatched(&names);
        Ok(Summary { names, ..summary })
    }

    fn read_file<V: Visitor>(
        &self,
        file: File,
        pairer: &mut Pairer<V>,
        summary: &mut Summary,
        progress: &ProgressBar,
    ) -> Result<()> {
        let (mut tasks, mut calibrations) = (tasks::TaskTracker::default(), Vec::new());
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
            Note::Unknown => {}
        })?;
        pairer.names.sort();
        summary.is_cut_short = reader.is_cut_short;
        if let Some(path) = &self.vmlinux {
            vmlinux::add_sources(path, pairer.names)
                .with_context(|| format!("cannot use {}", path.display()))?;
        }
        summary.is_calibrated = !calibrations.is_empty();
        pairer.names.has_sched_records = summary.recording.has_sched_records;
        pairer.threshold = summary.recording.threshold_ns;
        calibrations.retain(|_| pairer.threshold == 0);
        pairer.costs = Costs::new(calibrations, self.raw_times);

        let names_tasks = pairer.visitor.names_tasks() || pairer.selection.chooses_tasks();
        if names_tasks && summary.recording.has_sched_records {
            progress.inc_length(progress.length().unwrap_or(0));
            let (mut final_tasks, mut all) =
                (FinalTasks::default(), Selection::new(&Filters::default()));
            let first_pass = &mut Pairer::new(pairer.names, &mut all, &mut final_tasks);
            first_pass.threshold = pairer.threshold;
            let (tasks, summary) = (tasks.fresh(), &mut Summary::default());
            // The second pass reports any damage, after it has shown what comes before that.
            if merge::read(
                &reader,
                V::NEEDS_ORDER,
                tasks,
                first_pass,
                summary,
                progress,
            )
            .is_ok()
            {
                final_tasks.demote_replaced_leaders();
                final_tasks.0.sort_by_key(|task| task.serial);
                pairer.selection.prefer_local_ids(&final_tasks.0);
                pairer.final_tasks = final_tasks.0;
            }
        }
        merge::read(&reader, V::NEEDS_ORDER, tasks, pairer, summary, progress)
    }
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

/// Streams are read side by side, so a pipe is first copied to a file. So are the files of tracefs,
/// which claim to be empty.
fn open(path: &Path) -> Result<File> {
    let mut source: Box<dyn Read> = match File::open(path) {
        _ if path == Path::new("-") => Box::new(io::stdin()),
        Ok(file) if file.metadata().is_ok_and(|it| it.is_file() && it.len() > 0) => {
            return Ok(file)
        }
        Ok(file) => Box::new(file),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("there is no such file; `rftrace record` and `rftrace run` make one")
        }
        Err(error) => return Err(error.into()),
    };
    let mut copy = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
    io::copy(&mut source, &mut copy)?;
    Ok(copy)
}
