// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Input`] opens a trace file or ftrace's text, and takes a visitor through its calls.

mod file;
mod merge;
mod read_ahead;
mod records;
mod stream;
mod tasks;
mod text;
mod trace_events;
mod trees;

use crate::{
    calls::Visitor,
    names::{Names, ShownLines},
    pairing::Pairer,
    selection::{Filters, Selection, Unmatched},
    show::counted,
    sources::DebugPaths,
};
use anyhow::{bail, Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rftrace_file::{call_graph::Losses, Recording, MAGIC};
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
    /// A trace file, ftrace's text or a kernel's log; `-` is standard input.
    pub path: PathBuf,
    /// The traced kernel and its modules with their debugging information, for files and lines.
    pub debug_paths: DebugPaths,
    /// Which lines to look up. A `vmlinux` gives definitions in any case.
    pub shown_lines: ShownLines,
    /// Which of a log's dumps to read, from 1. By default it is the last with calls.
    pub dump: Option<usize>,
    /// Whether to leave the cost of tracing in the times.
    pub raw_times: bool,
    /// Whether to show a program's C++ and Rust names whole.
    pub has_full_names: bool,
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
    pub(crate) lost_trace_events: u64,
    pub(crate) is_cut_short: bool,
    /// Whether the trace says what tracing has cost.
    pub(crate) is_calibrated: bool,
    /// Whether the tracer took that out by itself, and left no figure for each call.
    pub(crate) is_overhead_unknown: bool,
    /// Set if the file holds a call graph, and no events.
    pub(crate) graph_losses: Option<Losses>,
    /// Further limits of the figures, each a phrase that is safe to print.
    pub(crate) caveats: Vec<String>,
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
        (self.is_calibrated && !self.is_overhead_unknown || tracing > 0).then_some(tracing)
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
        if self.lost_trace_events > 0 {
            let events = counted(self.lost_trace_events, "trace event");
            warnings.push(format!("{path} lost {events}; replay --flat shows where"));
        }
        warnings.extend(self.caveats.iter().map(|text| format!("{path}: {text}")));
        warnings.extend(self.unmatched.iter().map(Unmatched::to_string));
        warnings
    }
}

impl Input {
    /// The same, for a reader that shows where calls were made, and perhaps `definitions` too.
    pub(crate) fn with_lines(&self, definitions: bool) -> Self {
        Self {
            shown_lines: ShownLines {
                calls: true,
                definitions,
            },
            ..self.clone()
        }
    }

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
            _ if head == MAGIC && self.dump.is_some() => {
                bail!("it is a trace file, and --dump is for a kernel's log")
            }
            _ if head == MAGIC => file::read(self, file, &mut pairer, &mut summary, &progress)?,
            _ if self.debug_paths.vmlinux.is_some() => {
                bail!("it is text, without the addresses that --vmlinux needs")
            }
            _ => text::read(&file, self.dump, &mut pairer, &mut summary, &progress)?,
        }
        (summary.start, summary.tasks) = (pairer.selection.start, pairer.selected_tasks);
        summary.unmatched = selection.unmatched(&names);
        Ok(Summary { names, ..summary })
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
