// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`EventRecording`] is `record --event`. It has the kernel's own tracer record trace events in a
//! temporary instance, and streams them into the trace file beside the calls.

mod cpu_reader;
mod formats;
mod notes;

pub(crate) use formats::pattern;

use crate::{
    instance::{Instance, TemporaryDir},
    process::Priority,
    raw_pages::RawPages,
    trace_file::{Batch, PageWriter, CANNOT_WRITE},
    tracer_dir::TracerDir,
    workers::Workers,
};
use anyhow::{Context, Result};
use cpu_reader::{CpuReader, EventBatch, Shared};
use notes::EventNotes;
use rftrace_file::{EventFormat, Note, Writer};
use std::{
    fs::File,
    io::Write,
    mem,
    sync::{Arc, OnceLock},
};

/// The only clock that both tracers read in the very same way, on every architecture and across a
/// suspend. The module's `local` is within microseconds of ftrace's, which is longer than a call.
const CLOCK: &str = "mono";

/// Traceable functions that only serve to record an event. The event would lie inside them.
const MACHINERY: [&str; 5] = [
    "__traceiter_*",
    "trace_event_raw_event_*",
    "arch_counter_read",
    "read_hpet",
    "acpi_pm_read*",
];

/// These put their return address in the events of the group `skb`, as the place of a drop. Tracing
/// them would replace that address.
const SKB_LOCATORS: [&str; 5] = [
    "sk_skb_reason_drop",
    "kfree_skb_list_reason",
    "consume_skb",
    "__consume_stateless_skb",
    "napi_consume_skb",
];

/// The counts of a recording's trace events.
#[derive(Clone, Copy, Debug, Default)]
pub struct EventTotals {
    pub(crate) written: u64,
    pub(crate) lost: u64,
}

pub(crate) struct EventRecording {
    readers: Workers<EventBatch>,
    shared: Arc<Shared>,
    /// The formats that the file does not have yet.
    unwritten: Vec<EventFormat>,
    notes: EventNotes,
    totals: EventTotals,
    /// It comes after all that has its files open.
    _tracing_on: Arc<File>,
    _instance: TemporaryDir,
}

impl EventRecording {
    /// Enables the events that match `patterns`. They are recorded while `calls` records, whose
    /// buffers and function lists must have been set.
    pub(crate) fn prepare(patterns: &[String], calls: &Instance) -> Result<Self> {
        let names = formats::select(patterns, &TracerDir::ftrace().read("available_events")?)?;
        let instance = TemporaryDir::in_ftrace()?;
        let dir = instance.dir();
        let buffer_size = calls.dir().read("buffer_size_kb")?;
        // A new instance records at once, and has the options of the top level.
        for (file, value) in [
            ("tracing_on", "0"),
            ("options/disable_on_free", "1"),
            ("options/overwrite", "1"),
            ("trace_clock", CLOCK),
            ("buffer_size_kb", &buffer_size),
        ] {
            dir.write(file, value)?;
        }
        calls.dir().write("trace_clock", CLOCK)?;
        let has_skb = names.iter().any(|name| name.starts_with("skb:"));
        for pattern in MACHINERY
            .iter()
            .chain(SKB_LOCATORS.iter().filter(|_| has_skb))
        {
            // It is refused where the kernel has no such function.
            let _ = calls.dir().append("set_ftrace_notrace", pattern);
        }
        let (formats, unwritten) = formats::read(dir, &names)?;
        for name in &names {
            let enabled = dir.append("set_event", name);
            enabled.with_context(|| format!("the kernel refuses to record {name}"))?;
        }

        let shared = Arc::new(Shared {
            dir: dir.clone(),
            formats,
            pipes: RawPages::open_pipes(dir)?,
            own_threads: OnceLock::new(),
        });
        let for_readers = shared.clone();
        let readers = Workers::start(shared.pipes.len(), move |cpus, worker| {
            Priority::raise();
            let cpus = cpus.map(|index| CpuReader::new(&for_readers, index));
            let mut cpus = Vec::from_iter(cpus);
            worker.poll(|is_draining| {
                let mut is_behind = false;
                for cpu in &mut cpus {
                    is_behind |= cpu.read(is_draining, |batch| worker.send(batch))?;
                }
                Ok(is_behind)
            })
        })?;
        let tracing_on = Arc::new(dir.open_for_writing("tracing_on")?);
        calls.switch_along(&tracing_on);
        Ok(Self {
            readers,
            shared,
            unwritten,
            notes: EventNotes::default(),
            totals: EventTotals::default(),
            _tracing_on: tracing_on,
            _instance: instance,
        })
    }

    /// Leaves out the events of the threads that this process has now.
    pub(crate) fn exclude_self(&self) {
        self.shared.own_threads.get_or_init(notes::own_threads);
    }

    /// Writes what has arrived, without waiting for more.
    pub(crate) fn drain(
        &mut self,
        pages: &mut PageWriter,
        writer: &mut Writer<impl Write>,
    ) -> Result<()> {
        for format in mem::take(&mut self.unwritten) {
            (writer.note(&Note::EventFormat(format))).context(CANNOT_WRITE)?;
        }
        let (notes, totals) = (&mut self.notes, &mut self.totals);
        (self.readers.ready()).try_for_each(|batch| write(batch?, notes, totals, pages, writer))
    }

    /// Writes the rest, and removes the instance. Recording must have stopped.
    pub(crate) fn finish(
        mut self,
        pages: &mut PageWriter,
        writer: &mut Writer<impl Write>,
    ) -> Result<EventTotals> {
        self.drain(pages, writer)?;
        let (notes, totals) = (&mut self.notes, &mut self.totals);
        (self.readers).finish(|batch| write(batch, notes, totals, pages, writer))?;
        if let Some(note) = self.notes.unnamed_threads() {
            writer.note(&note).context(CANNOT_WRITE)?;
        }
        Ok(self.totals)
    }
}

/// Writes a batch's events after the notes that explain them.
fn write(
    batch: EventBatch,
    notes: &mut EventNotes,
    totals: &mut EventTotals,
    pages: &mut PageWriter,
    writer: &mut Writer<impl Write>,
) -> Result<()> {
    totals.written += batch.count;
    totals.lost += batch.lost;
    let symbols = Batch {
        addresses: batch.symbols,
        ..Batch::default()
    };
    if !symbols.is_empty() {
        pages.write(symbols, writer)?;
    }
    let new = [notes.strings(&batch.strings)?, notes.threads(&batch.pids)];
    (new.iter().flatten())
        .try_for_each(|note| writer.note(note))
        .and_then(|()| (batch.chunks.iter()).try_for_each(|it| writer.trace_events(it)))
        .context(CANNOT_WRITE)
}
