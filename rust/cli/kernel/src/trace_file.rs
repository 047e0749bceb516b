// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`PageWriter`] turns a tracer's raw pages into a trace file: it adds the notes that name their
//! functions, give the cost of tracing, and say which functions were muted.
//!
//! The caller writes the note from [`describe`], passes each [`Batch`] of a [`Batcher`] to
//! [`PageWriter::write`], and ends with [`PageWriter::finish`]. Nothing here changes the tracer.

mod batch;
mod symbols;

pub(crate) use batch::{Batch, Batcher};
pub(crate) use symbols::kernel_identity;

use crate::{
    function_table::FunctionTable,
    tiers::TierChanges,
    tracer_dir::{field, TracerDir},
};
use anyhow::{Context, Result};
use rftrace_expression::Signatures;
use rftrace_file::{Calibration, Cost, Note, Object, Recording, Writer};
use rftrace_format::{address::TextBase, architecture::Architecture};
use std::{io::Write, time::SystemTime};
use symbols::SymbolNotes;

pub(crate) const CANNOT_WRITE: &str = "cannot write the trace";

/// Where, when and how the tracer in `dir` records, as its settings are now.
pub(crate) fn describe(dir: &TracerDir, command: Vec<String>) -> Result<Recording> {
    let system = rustix::system::uname();
    let clocks = dir.read("trace_clock")?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let tracer = dir.read("current_tracer")?;
    // Only this tracer heeds the threshold.
    let threshold_us: u64 = match &*tracer {
        "function_graph" => dir.read("tracing_thresh")?.parse()?,
        _ => 0,
    };
    Ok(Recording {
        host: system.nodename().to_string_lossy().into(),
        kernel: system.release().to_string_lossy().into(),
        architecture: Some(Architecture::NATIVE.name().into()),
        command,
        tracer,
        clock: clocks.split(['[', ']']).nth(1).unwrap_or(&clocks).into(),
        unix_time_ns: now.as_nanos() as u64,
        cpus: dir.cpus()?.len() as u32,
        has_sched_records: dir.read("options/record-sched")? == "1",
        threshold_ns: threshold_us * 1000,
        omits_sleep: dir.read("options/sleep-time")? == "0",
        ..Default::default()
    })
}

/// Writes pages, each after the notes that explain it, so that a file can be cut anywhere.
pub(crate) struct PageWriter {
    dir: TracerDir,
    symbols: SymbolNotes,
    /// `None` while `hot_action` is off.
    tier_changes: Option<TierChanges>,
    has_written_header: bool,
    lost: u64,
}

impl PageWriter {
    /// `table` is the tracer's. Each symbol gets what `signatures` has for it.
    pub(crate) fn new(
        dir: &TracerDir,
        table: FunctionTable,
        signatures: Signatures,
    ) -> Result<Self> {
        let has_tiers = dir.read("hot_action")? != "off";
        Ok(Self {
            dir: dir.clone(),
            symbols: SymbolNotes::new(table, signatures),
            tier_changes: has_tiers.then(TierChanges::default),
            has_written_header: false,
            lost: 0,
        })
    }

    pub(crate) fn text_base(&self) -> TextBase {
        self.symbols.text_base()
    }

    /// The losses that the pages report. Unlike `stats`, they include records that are no events.
    pub(crate) fn lost(&self) -> u64 {
        self.lost
    }

    /// How many functions the file knows to have been muted or promoted.
    pub(crate) fn tier_changes(&self) -> u64 {
        self.tier_changes.as_ref().map_or(0, TierChanges::count)
    }

    /// Notes the functions that were muted or promoted since the last call. It reads
    /// `hot_functions`, so call it once before a run of batches.
    pub(crate) fn write_tier_changes(&mut self, writer: &mut Writer<impl Write>) -> Result<()> {
        let Some(changes) = &mut self.tier_changes else {
            return Ok(());
        };
        let functions = changes.read_new(&self.dir)?;
        if functions.is_empty() {
            return Ok(());
        }
        let note = Note::Muted { functions };
        writer.note(&note).context(CANNOT_WRITE)
    }

    pub(crate) fn write(&mut self, batch: Batch, writer: &mut Writer<impl Write>) -> Result<()> {
        if !std::mem::replace(&mut self.has_written_header, true) {
            self.write_header(writer)?;
        }
        write_objects(self.symbols.add(&self.dir, batch.addresses)?, writer)?;
        self.lost += batch.lost;
        let Some(pages) = batch.pages else {
            return Ok(());
        };
        writer.packed(&pages).context(CANNOT_WRITE)
    }

    /// Notes the remaining symbols, and when their modules were unloaded. `writer` stays open.
    pub(crate) fn finish(&mut self, writer: &mut Writer<impl Write>) -> Result<()> {
        write_objects(self.symbols.finish(&self.dir)?, writer)
    }

    /// This waits for the first batch, since the task filters change the calibration and are set last.
    fn write_header(&self, writer: &mut Writer<impl Write>) -> Result<()> {
        write_objects(vec![kernel_identity(self.text_base())], writer)?;
        if let Some(calibration) = calibration(&self.dir.read("overhead")?) {
            let note = Note::Calibration(calibration);
            return writer.note(&note).context(CANNOT_WRITE);
        }
        let takes_durations = !["function", "nop"].contains(&&*self.dir.read("current_tracer")?);
        if takes_durations && self.dir.read("options/subtract-overhead")? == "1" {
            crate::say(format_args!(
                "warning: times will include the cost of tracing; {}/error_log says why",
                self.dir
            ));
        }
        Ok(())
    }
}

/// Parses the text of `overhead`, which is empty if the module has measured nothing.
fn calibration(text: &str) -> Option<Calibration> {
    let cost = |call: &str| {
        let part = |part| u32::try_from(field(text, &format!("{call}_{part}"))?).ok();
        Some(Cost {
            inside: part("inside")?,
            outside: part("outside")?,
        })
    };
    Some(Calibration {
        since: 0,
        call: cost("call")?,
        backfilled_call: cost("slow_call")?,
    })
}

fn write_objects(objects: Vec<Object>, writer: &mut Writer<impl Write>) -> Result<()> {
    let mut notes = objects.into_iter().map(Note::Object);
    notes
        .try_for_each(|note| writer.note(&note))
        .context(CANNOT_WRITE)
}
