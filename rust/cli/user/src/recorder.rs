// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Recorder`]: the loop that records a running program.

use crate::{
    clock::Clock,
    descendants::Processes,
    handover::Handover,
    muting::Muter,
    notices::Notices,
    options::Run,
    output::Output,
    rings::{Reclaim, Rings},
    shared::{self, SessionMemory},
    stream_writer::WRITE_FAILED,
    summary::{self, Losses},
    symbolizer::Symbolizer,
};
use anyhow::{Context, Result};
use rftrace_child::{shell_status, Signals};
use rftrace_file::{End, Note};
use rftrace_kernel::{say, Recording};
use std::{
    mem,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    sync::atomic::Ordering::*,
    time::{Duration, Instant},
};

/// The longest wait between polls of the rings, and of the kernel's buffers.
const POLL_PERIOD: Duration = Duration::from_millis(10);
/// The same, while the program switches so often that perf's buffers could fill up.
const BUSY_POLL_PERIOD: Duration = Duration::from_millis(2);
/// How often symbols and buffered pages are written, in case the recorder is killed.
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(1);

pub struct Recorder<'a> {
    pub options: &'a Run,
    pub memory: &'a SessionMemory,
    pub clock: &'a Clock,
    pub rings: Rings<'a>,
    pub handover: Option<Handover>,
    pub notices: Notices,
    pub symbolizer: Symbolizer<'a>,
    pub output: Output<'a>,
    pub kernel: Option<Recording>,
    pub description: rftrace_file::Recording,
}

impl Recorder<'_> {
    /// Goes on until the `processes` have ended. The signal that `signals` notes starts a dormant
    /// recording.
    pub fn record(mut self, mut processes: Processes, signals: &Signals) -> Result<()> {
        let (session, mut checkpoint) = (self.memory.session(), Instant::now() + CHECKPOINT_PERIOD);
        let status = loop {
            let wakeups = session.wakeups.load(Acquire);
            if signals.received().is_some() && session.is_dormant.swap(0, SeqCst) != 0 {
                say(format_args!("recording"));
            }
            let is_due = Instant::now() >= checkpoint;
            self.poll(is_due)?;
            if is_due {
                self.checkpoint()?;
                checkpoint = Instant::now() + CHECKPOINT_PERIOD;
            }
            for (id, status) in processes.reap()? {
                let end = End {
                    id,
                    is_process: true,
                    time: self.clock.now(),
                    signal: status.signal(),
                };
                self.output.streams.note(&Note::End(end))?;
            }
            if let Some(status) = processes.outcome() {
                break status;
            }
            let is_busy = self
                .rings
                .switches
                .as_mut()
                .is_some_and(|it| mem::take(&mut it.is_busy));
            shared::wait(
                &session.wakeups,
                wakeups,
                if is_busy {
                    BUSY_POLL_PERIOD
                } else {
                    POLL_PERIOD
                },
            );
        };
        self.finish(status, processes.left_running)
    }

    fn poll(&mut self, is_checkpoint: bool) -> Result<()> {
        let session = self.memory.session();
        self.symbolizer.answer_requests()?;
        self.handover
            .iter()
            .for_each(|it| it.serve(self.memory.file()));
        self.notices.collect(session);
        session
            .tick_scale
            .store(self.clock.present_timebase().scale, Relaxed);
        let needs_rings = session.needs_rings.swap(0, Relaxed) != 0;
        let reclaim = if needs_rings || is_checkpoint {
            Reclaim::Dead
        } else {
            Reclaim::Released
        };
        self.rings.drain(&mut self.output, reclaim)?;
        if let Some(muter) = &mut self.output.muter {
            let streams = &mut self.output.streams;
            muter.mute(&self.symbolizer, &self.options.filter, self.clock, streams)?;
        }
        if let Some(kernel) = &mut self.kernel {
            kernel.drain(&mut self.output.streams.writer)?;
        }
        Ok(())
    }

    fn checkpoint(&mut self) -> Result<()> {
        // A symbol has its cost, which is measured as the first thread begins to record.
        if self.memory.session().ring_count.load(Relaxed) > 0 {
            self.write_symbols()?;
        }
        self.output.streams.writer.flush().context(WRITE_FAILED)
    }

    fn write_symbols(&mut self) -> Result<()> {
        (self.symbolizer.new_symbols()?.iter()).try_for_each(|note| self.output.streams.note(note))
    }

    fn finish(mut self, status: ExitStatus, left_running: Option<String>) -> Result<()> {
        let session = self.memory.session();
        self.rings.drain(&mut self.output, Reclaim::All)?;
        let kernel = self.kernel.take();
        let kernel = kernel.map(|kernel| kernel.finish(&mut self.output.streams.writer));
        let kernel = kernel.transpose()?.unwrap_or_default();
        self.write_symbols()?;

        self.notices.collect(session);
        let (losses, switches) = (
            Losses::new(session, self.rings.lost_calls),
            self.rings.switches.take(),
        );
        let (execs, lost_switches) = switches.map(|it| (it.execs, it.lost)).unwrap_or_default();
        let mut warnings = self.notices.warnings(execs);
        warnings.extend(losses.warnings().chain(self.symbolizer.warnings()));
        warnings.extend(
            left_running.map(|names| format!("the recording was ended with {names} still running")),
        );
        warnings.extend((lost_switches > 0).then(|| format!("{lost_switches} context switches were lost, so some time off the CPU counts as running")));
        let streams = &mut self.output.streams;
        (warnings.iter().cloned()).try_for_each(|text| streams.note(&Note::Warning { text }))?;
        if losses.events() > 0 {
            streams.note(&Note::Lost {
                events: losses.events(),
            })?;
        }
        self.description.exit_status = Some(shell_status(status).into());
        streams.note(&Note::Recording(self.description))?;
        let (kept, overwritten) = (streams.kept, streams.overwritten);
        let (_, size) = self.output.streams.writer.finish().context(WRITE_FAILED)?;

        let lost = losses.events() + self.output.lost;
        let totals = rftrace_kernel::Totals {
            events: self.output.events + kernel.events,
            lost: lost + kernel.lost,
            ..kernel
        };
        let totals = match overwritten {
            0 => totals.to_string(),
            _ => format!("{kept} events kept, {overwritten} overwritten, {lost} lost"),
        };
        let (size, path) = (rftrace_kernel::megabytes(size), &self.options.output);
        say(format_args!("{totals}, {size} in {}", path.display()));
        kernel.warn();
        self.output.muter.iter().for_each(Muter::report);
        summary::advise(session, &self.symbolizer, &warnings, status);
        Ok(())
    }
}
