// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Recording`] runs `function_graph`, and streams its pages into a trace file.

mod chunk;
mod reader_threads;

use crate::{
    function_table::FunctionTable,
    instance::Instance,
    process,
    raw_pages::RawPages,
    trace_events::EventRecording,
    trace_file::{self, Batch, PageWriter},
    workers::Workers,
    Options, Totals,
};
use anyhow::{bail, Result};
use rftrace_file::Writer;
use rftrace_format::{
    clock::{Timebase, Timestamp},
    page::{Header, PAGE_WORDS},
};
use std::{
    io::Write,
    process::Command,
    sync::{Arc, OnceLock},
};

/// The word of a page that holds the timestamp of its first record, which is always a sync record.
const FIRST_TIMESTAMP: usize = 6;

/// An instance that is set up to record.
pub struct Recording {
    readers: Workers<Batch>,
    events: Option<EventRecording>,
    pages: PageWriter,
    timebase: Option<Timebase>,
    pinned_timebase: Arc<OnceLock<Timebase>>,
    /// While a pipe is open, `function_table` keeps the names of modules that were unloaded.
    pipes: Arc<[RawPages]>,
    /// It is dropped last, since an instance cannot be removed while its pipes are open.
    pub(crate) instance: Instance,
}

impl Recording {
    /// Loads the module if needed, and patches the kernel. Nothing is recorded yet.
    pub fn prepare(options: &Options) -> Result<Self> {
        let instance = Instance::create(options.setup.force)?;
        let dir = instance.dir();
        let pipes: Arc<[_]> = RawPages::open_pipes(dir)?.into();
        let timebase = find_timebase(&instance, &pipes)?;
        if timebase.is_none() {
            dir.write("trace_clock", "mono")?;
        }
        let table = FunctionTable::read(dir)?;
        let signatures = options.apply(dir, &table)?;
        dir.write("options/record-sched", "1")?;
        let has_events = !options.events.is_empty();
        let events = has_events.then(|| EventRecording::prepare(&options.events, &instance));
        let events = events.transpose()?;
        let pages = PageWriter::new(dir, table, signatures)?;
        instance.start("function_graph")?;
        let pinned_timebase = Arc::new(OnceLock::new());
        let readers =
            reader_threads::start(pipes.clone(), pages.text_base(), pinned_timebase.clone())?;
        events.iter().for_each(EventRecording::exclude_self);
        Ok(Self {
            readers,
            events,
            pages,
            timebase: timebase.filter(|_| !has_events),
            pinned_timebase,
            pipes,
            instance,
        })
    }

    /// How the pages turn TSC ticks into time. With none, their times are `CLOCK_MONOTONIC`.
    ///
    /// All later pages get this one too, though the module changes its own after a suspend and to
    /// follow the kernel's clock. So they stay in line with the caller's own readings of the TSC.
    pub fn pin_timebase(&self) -> Option<Timebase> {
        (self.timebase).map(|it| *self.pinned_timebase.get_or_init(|| it))
    }

    /// Where, when and how the trace is made. The caller writes this note.
    pub fn description(&self, command: Vec<String>) -> Result<rftrace_file::Recording> {
        trace_file::describe(self.instance.dir(), command)
    }

    /// Arranges that recording starts with `command`'s `execve`. Add no `pre_exec` hook after this.
    pub fn follow_from_exec(&self, command: &mut Command) -> Result<()> {
        self.instance.follow(&[])?;
        process::trace_from_exec(command, &self.instance)
    }

    /// Writes what has arrived, without waiting for more. Call it many times a second.
    pub fn drain(&mut self, writer: &mut Writer<impl Write>) -> Result<()> {
        if let Some(events) = &mut self.events {
            events.drain(&mut self.pages, writer)?;
        }
        let batches = self.readers.ready().collect::<Result<Vec<_>>>()?;
        if batches.iter().any(|batch| batch.pages.is_some()) {
            self.pages.write_tier_changes(writer)?;
        }
        batches
            .into_iter()
            .try_for_each(|batch| self.pages.write(batch, writer))
    }

    /// Stops, writes the rest and removes the instance; `writer` stays open. It fails if another
    /// program has changed a setting, so that the file gets no end and reads as cut short.
    pub fn finish(mut self, writer: &mut Writer<impl Write>) -> Result<Totals> {
        self.instance.pause()?;
        self.pages.write_tier_changes(writer)?;
        self.readers
            .finish(|batch| self.pages.write(batch, writer))?;
        let events = self.events.take();
        let trace_events = events.map(|it| it.finish(&mut self.pages, writer));
        let trace_events = trace_events.transpose()?;
        self.pages.finish(writer)?;
        let stats = Totals::read(self.instance.dir())?;
        drop(self.pipes);
        self.instance.remove()?;
        Ok(Totals {
            lost: stats.lost.max(self.pages.lost()),
            tier_changes: self.pages.tier_changes(),
            trace_events,
            ..stats
        })
    }
}

/// Only a page's header has the timebase, so this writes a marker and reads its page.
fn find_timebase(instance: &Instance, pipes: &[RawPages]) -> Result<Option<Timebase>> {
    instance.dir().truncate("trace")?;
    instance.resume()?;
    instance.dir().write("trace_marker", "rftrace")?;
    instance.pause()?;
    let mut pages = [[0; PAGE_WORDS]];
    for pipe in pipes {
        if pipe.read(&mut pages)? > 0 {
            let timebase = Header::decode(&pages[0])?.timebase;
            let ticks = Timestamp(pages[0][FIRST_TIMESTAMP]).as_ticks();
            return Ok(ticks.map(|_| timebase));
        }
    }
    bail!("the module does not record; is another program changing its settings?")
}
