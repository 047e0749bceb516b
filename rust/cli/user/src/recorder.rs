// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Recorder`]: the loop that records a running program, and the summary at its end.

use crate::{
    clock::Clock,
    muting::Muter,
    options::Run,
    output::Output,
    rings::{Reclaim, Rings},
    shared,
    stream_writer::WRITE_FAILED,
    symbolizer::Symbolizer,
};
use anyhow::{Context, Result};
use rftrace_analysis::show::escaped;
use rftrace_child::{shell_status, Child, Signals};
use rftrace_file::{End, Note};
use rftrace_kernel::{say, Recording};
use rftrace_session::{LossReason, Session, MAX_RINGS};
use std::{
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    sync::atomic::Ordering::*,
    time::{Duration, Instant},
};

/// The longest wait between polls of the rings, and of the kernel's buffers.
const POLL_PERIOD: Duration = Duration::from_millis(10);
/// How often symbols and buffered pages are written, in case the recorder is killed.
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(1);

pub struct Recorder<'a> {
    pub options: &'a Run,
    pub session: &'a Session,
    pub clock: &'a Clock,
    pub rings: Rings<'a>,
    pub symbolizer: Symbolizer<'a>,
    pub output: Output<'a>,
    pub kernel: Option<Recording>,
    pub description: rftrace_file::Recording,
}

impl Recorder<'_> {
    /// Goes on until `child` has ended. The signal that `signals` notes starts a dormant recording.
    pub fn record(mut self, child: &mut Child, signals: &Signals) -> Result<()> {
        let mut checkpoint = Instant::now() + CHECKPOINT_PERIOD;
        let status = loop {
            let wakeups = self.session.wakeups.load(Acquire);
            let is_due = Instant::now() >= checkpoint;
            let needs_rings = self.session.needs_rings.swap(0, Relaxed) != 0;
            let reclaim = if needs_rings || is_due {
                Reclaim::Dead
            } else {
                Reclaim::Released
            };
            if signals.received().is_some() && self.session.is_dormant.swap(0, SeqCst) != 0 {
                say(format_args!("recording"));
            }
            self.symbolizer.answer_requests()?;
            self.rings.drain(&mut self.output, reclaim)?;
            if let Some(muter) = &mut self.output.muter {
                let streams = &mut self.output.streams;
                muter.mute(&self.symbolizer, &self.options.filter, self.clock, streams)?;
            }
            if let Some(kernel) = &mut self.kernel {
                kernel.drain(&mut self.output.streams.writer)?;
            }
            if is_due {
                self.write_symbols()?;
                self.output.streams.writer.flush().context(WRITE_FAILED)?;
                checkpoint = Instant::now() + CHECKPOINT_PERIOD;
            }
            match child.try_wait().context("cannot wait for the program")? {
                Some(status) => break status,
                None => shared::wait(&self.session.wakeups, wakeups, POLL_PERIOD),
            }
        };
        self.finish(child.id(), status)
    }

    fn write_symbols(&mut self) -> Result<()> {
        (self.symbolizer.new_symbols().iter()).try_for_each(|note| self.output.streams.note(note))
    }

    fn finish(mut self, pid: u32, status: ExitStatus) -> Result<()> {
        let end = End {
            id: pid,
            is_process: true,
            time: self.clock.now(),
            signal: status.signal(),
        };
        self.rings.drain(&mut self.output, Reclaim::All)?;
        let kernel = self.kernel.take();
        let kernel = kernel.map(|kernel| kernel.finish(&mut self.output.streams.writer));
        let kernel = kernel.transpose()?.unwrap_or_default();
        self.write_symbols()?;
        self.output.streams.note(&Note::End(end))?;

        let mut lost_calls = self
            .session
            .lost_calls
            .each_ref()
            .map(|it| it.load(Relaxed));
        lost_calls[LossReason::Backlog as usize] += self.rings.lost_calls;
        let lost = 2 * lost_calls.iter().sum::<u64>();
        if lost > 0 {
            self.output.streams.note(&Note::Lost { events: lost })?;
        }
        self.description.exit_status = Some(shell_status(status).into());
        self.output
            .streams
            .note(&Note::Recording(self.description))?;
        let (_, size) = self.output.streams.writer.finish().context(WRITE_FAILED)?;

        let totals = rftrace_kernel::Totals {
            events: self.output.events + kernel.events,
            lost: lost + kernel.lost,
            ..kernel
        };
        let (kept, overwritten) = (self.output.streams.kept, self.output.streams.overwritten);
        let totals = match overwritten {
            0 => totals.to_string(),
            _ => format!("{kept} events kept, {overwritten} overwritten, {lost} lost"),
        };
        let (size, path) = (rftrace_kernel::megabytes(size), &self.options.output);
        say(format_args!("{totals}, {size} in {}", path.display()));
        kernel.warn();
        self.output.muter.iter().for_each(Muter::report);
        if self.session.is_dormant.load(Relaxed) != 0 {
            say(format_args!(
                "warning: the program ended before recording started"
            ));
        }
        warn(&self.symbolizer, lost_calls);
        if let Some(signal) = status.signal() {
            say(format_args!(
                "signal {signal} killed the program; `rftrace replay` ends with its open calls"
            ));
        }
        Ok(())
    }
}

fn warn(symbolizer: &Symbolizer, lost_calls: [u64; LossReason::ALL.len()]) {
    let reasons = LossReason::ALL.into_iter().zip(lost_calls);
    for (reason, calls) in reasons.filter(|&(_, calls)| calls > 0) {
        let cause = match reason {
            LossReason::Rings => &format!(
                "no buffer was to be had; {MAX_RINGS} threads can have one, if `ulimit -v` allows"
            ),
            LossReason::HardwareShadowStack => {
                "a hardware shadow stack is on; build with -finstrument-functions"
            }
            LossReason::ThreadExited => "their threads had run their last destructors",
            LossReason::Sites => "the program has too many call sites",
            LossReason::Memory => {
                "the system refused memory, or to make it executable; see `ulimit -v`"
            }
            LossReason::Backlog => {
                "a signal handler interrupted the tracer, and ran long or never returned"
            }
        };
        say(format_args!(
            "warning: {calls} calls were not traced: {cause}"
        ));
    }
    if symbolizer.has_sites() {
        for pattern in &symbolizer.unmatched {
            let pattern = escaped(pattern);
            say(format_args!(
                "warning: '{pattern}' matches no function that was called"
            ));
        }
    } else if lost_calls.iter().all(|&calls| calls == 0) {
        say(format_args!(
            "no instrumented function was called. Build the program with -pg, -pg -mfentry or \
             -finstrument-functions, or in Rust with -Zinstrument-mcount. A static program must \
             also be linked with \"$(rftrace runtime)\"."
        ));
    }
}
