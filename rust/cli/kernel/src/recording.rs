// SPDX-License-Identifier: MIT OR Apache-2.0

//! Recording the kernel's calls into a trace file.

use crate::{
    control,
    names::{self, Names},
    pages::{Pipe, Totals},
    process,
    pump::{Batch, Pumps},
    session::Session,
    tiers::Changes,
    Options,
};
use anyhow::{Context, Result};
use rftrace_file::{Calibration, Cost, Note, Object, Writer};
use rftrace_format::{
    clock::{Timebase, Timestamp},
    page::{Header, PAGE_WORDS},
};
use std::{io::Write, process::Command, sync::Arc, time::SystemTime};

const TRACER: &str = "function_graph";

/// The word of a page that holds the stamp of its first record, which is always a sync record.
const FIRST_STAMP: usize = 6;

/// The module, set up to record. Dropping it restores every setting.
pub struct Recording {
    pumps: Pumps,
    pub(crate) session: Session,
    scribe: Scribe,
    timebase: Option<Timebase>,
    /// While they are open, the module keeps the names of modules that have gone.
    _pipes: Arc<[Pipe]>,
}

impl Recording {
    /// Loads the module if needed, and patches the kernel. Nothing is recorded yet.
    pub fn prepare(options: &Options) -> Result<Self> {
        let (session, pipes) = Session::claim(options.setup.force, Pipe::open_all)?;
        let timebase = find_timebase(&session, &pipes)?;
        if timebase.is_none() {
            control::write("trace_clock", "mono")?;
        }
        options.apply()?;
        control::write("options/record-sched", "1")?;
        let names = Names::load()?;
        if (options.args || options.retval) && !names.has_types() {
            crate::say(format_args!(
                "warning: this kernel has no BTF, so values will have no types"
            ));
        }
        session.start(TRACER)?;
        let pipes = pipes.into();
        Ok(Self {
            pumps: Pumps::start(&pipes)?,
            session,
            scribe: Scribe {
                names,
                lost: 0,
                has_begun: false,
                changes: options.tiers.is_on().then(Changes::default),
            },
            timebase,
            _pipes: pipes,
        })
    }

    /// How the pages turn TSC ticks into time. With none, their times are `CLOCK_MONOTONIC`.
    pub fn timebase(&self) -> Option<Timebase> {
        self.timebase
    }

    /// Where, when and how the trace is made. It is the caller's to write.
    pub fn description(&self, command: Vec<String>) -> Result<rftrace_file::Recording> {
        let system = rustix::system::uname();
        Ok(rftrace_file::Recording {
            host: system.nodename().to_string_lossy().into(),
            kernel: system.release().to_string_lossy().into(),
            command,
            tracer: TRACER.into(),
            clock: if self.timebase.is_some() {
                "local"
            } else {
                "mono"
            }
            .into(),
            unix_time_ns: SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_nanos() as u64,
            cpus: control::cpus()?.len() as u32,
            has_sched_records: true,
            threshold_ns: control::read("tracing_thresh")?.parse::<u64>()? * 1000,
            ..Default::default()
        })
    }

    /// Arranges that recording starts with `command`'s `execve`. Add no `pre_exec` hook after this.
    pub fn follow_from_exec(&self, command: &mut Command) -> Result<()> {
        self.session.follow(&[])?;
        process::trace_from_exec(command)
    }

    /// Writes what has arrived, without waiting for more. Call it many times a second.
    pub fn drain(&mut self, writer: &mut Writer<impl Write>) -> Result<()> {
        let batches = self.pumps.ready().collect::<Result<Vec<_>>>()?;
        if batches.iter().any(|batch| batch.pages.is_some()) {
            self.scribe.write_changes(writer)?;
        }
        batches
            .into_iter()
            .try_for_each(|batch| self.scribe.write(batch, writer))
    }

    /// Stops, writes the rest and restores every setting. The writer is left open. If another program
    /// has interfered this fails, so that the file gets no end and reads as cut short.
    pub fn finish(mut self, writer: &mut Writer<impl Write>) -> Result<Totals> {
        self.session.pause()?;
        self.scribe.write_changes(writer)?;
        self.pumps
            .finish(|batch| self.scribe.write(batch, writer))?;
        write_objects(self.scribe.names.last_news()?, writer)?;
        let counted = Totals::read()?;
        let totals = Totals {
            lost: counted.lost.max(self.scribe.lost),
            retiered: self.scribe.changes.as_ref().map_or(0, Changes::count),
            ..counted
        };
        self.session.end()?;
        Ok(totals)
    }
}

/// Only a page tells the timebase, so this makes one.
fn find_timebase(session: &Session, pipes: &[Pipe]) -> Result<Option<Timebase>> {
    control::truncate("trace")?;
    session.resume()?;
    control::write("trace_marker", "rftrace")?;
    session.pause()?;
    let mut pages = [[0; PAGE_WORDS]];
    for pipe in pipes {
        if pipe.read(&mut pages)? > 0 {
            let timebase = Header::decode(&pages[0])?.timebase;
            return Ok(Timestamp(pages[0][FIRST_STAMP])
                .as_ticks()
                .map(|_| timebase));
        }
    }
    anyhow::bail!("the module does not record; is another program changing its settings?")
}

/// What the module has measured under its present settings, if it could.
fn calibration() -> Result<Option<Calibration>> {
    let text = control::read("overhead")?;
    let field = |call: &str, part: &str| {
        u32::try_from(control::field(&text, &format!("{call}_{part}"))?).ok()
    };
    let cost = |call| {
        Some(Cost {
            inside: field(call, "inside")?,
            outside: field(call, "outside")?,
        })
    };
    let costs = cost("call").zip(cost("slow_call"));
    Ok(costs.map(|(call, backfilled_call)| Calibration {
        since: 0,
        call,
        backfilled_call,
    }))
}

/// Writes pages, each after the notes that explain it, so that a file can be cut anywhere.
struct Scribe {
    names: Names,
    /// Unlike the module's counts, this includes gaps in records that are no events.
    lost: u64,
    has_begun: bool,
    /// Only while functions can change tier.
    changes: Option<Changes>,
}

impl Scribe {
    fn write_changes(&mut self, writer: &mut Writer<impl Write>) -> Result<()> {
        let functions = self
            .changes
            .as_mut()
            .map_or(Ok(Vec::new()), Changes::news)?;
        if !functions.is_empty() {
            writer.note(&Note::Muted { functions }).context(WRITING)?;
        }
        Ok(())
    }

    fn write(&mut self, batch: Batch, writer: &mut Writer<impl Write>) -> Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            write_objects(vec![names::kernel_identity()], writer)?;
            // By now the task filters are set, which change the cost.
            match calibration()? {
                Some(found) => writer.note(&Note::Calibration(found)).context(WRITING)?,
                None => crate::say(format_args!(
                    "warning: times will include the cost of tracing; {}/error_log says why",
                    control::DIRECTORY
                )),
            }
        }
        self.names.meet(batch.functions);
        write_objects(self.names.news()?, writer)?;

        self.lost += batch.lost;
        batch
            .pages
            .map_or(Ok(()), |pages| writer.packed(&pages))
            .context(WRITING)
    }
}

pub(crate) const WRITING: &str = "cannot write the trace";

fn write_objects(objects: Vec<Object>, writer: &mut Writer<impl Write>) -> Result<()> {
    let mut notes = objects.into_iter().map(Note::Object);
    notes
        .try_for_each(|note| writer.note(&note))
        .context(WRITING)
}
