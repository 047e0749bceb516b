// SPDX-License-Identifier: MIT OR Apache-2.0

//! Starts the program, and records it until it ends.

use crate::{
    clock::{self, Clock},
    heat::Heat,
    names::{self, Names},
    options::Run,
    output::{Output, WRITING},
    rings::{Rings, Sweep},
    runtime::{self, Preload},
    shared::{self, Shared},
};
use anyhow::{anyhow, ensure, Context, Result};
use rftrace_child::{shell_status, Child, Program, Signals, StartError};
use rftrace_file::{End, Note};
use rftrace_kernel::{create_trace_file, say, Recording};
use rftrace_read::show::escaped;
use rftrace_session::{Session, Shortage, MAX_RINGS, VARIABLE};
use std::{
    ffi::OsStr,
    os::unix::{ffi::OsStrExt, process::ExitStatusExt},
    process::{ExitCode, ExitStatus},
    sync::atomic::Ordering::*,
    thread,
    time::{Duration, Instant, SystemTime},
};

/// The longest wait between looks at the rings, and at the kernel's buffers.
const PERIOD: Duration = Duration::from_millis(10);
/// How often names and waiting pages are written, in case the recorder is killed.
const CHECKPOINT_PERIOD: Duration = Duration::from_secs(1);

pub fn run(options: &Run) -> Result<ExitCode> {
    start_and_record(options).or_else(|error| {
        let error: StartError = error.downcast()?;
        say(format_args!("{error}"));
        Ok(error.exit_code())
    })
}

fn start_and_record(options: &Run) -> Result<ExitCode> {
    // This comes first, since a typing error must not cost the last trace.
    let mut program = Program::find(&options.command[0], &options.command[1..])?;
    let kernel_options = options.kernel_options();
    let caught = kernel_options.as_ref().map(|_| Signals::catch());
    let kernel = kernel_options
        .as_ref()
        .map(Recording::prepare)
        .transpose()?;
    let timebase = kernel.as_ref().and_then(Recording::timebase);
    ensure!(
        kernel.is_none() || timebase.is_some(),
        "--kernel needs one clock for both traces, and this kernel has found the TSC unstable"
    );
    if clock::is_tsc_unstable() {
        say(format_args!(
            "warning: the kernel has found the TSC unstable, so times may be wrong"
        ));
    }
    let clock = Clock::new(timebase);
    let preload = Preload::new()?;
    let shared = Shared::new(options.ring_pages())?;
    configure(shared.session(), options, kernel.is_some());
    let names = Names::new(shared.session(), &options.filter, &options.debug_dir);

    let command = program.command();
    command.env("LD_PRELOAD", preload.list());
    command.env("ASAN_OPTIONS", runtime::asan_options());
    command.env(OsStr::from_bytes(VARIABLE.to_bytes()), shared.path());
    let description = match &kernel {
        Some(kernel) => {
            kernel.follow_from_exec(command)?;
            kernel.description(options.command_line())?
        }
        None => describe(options),
    };
    let file = create_trace_file(&options.output)?;
    let mut output = Output::new(file, options)?;
    output.heat = Heat::new(shared.session(), &options.muting);
    output.note(&Note::Recording(description.clone()))?;
    if kernel.is_some() {
        output.note(&names::own_work())?;
    }
    caught.iter().try_for_each(Signals::ensure_none)?;

    let (mut child, signals) = program.spawn_with_relay(options.start_on.map(Into::into))?;
    if let Some(signal) = options.start_on {
        say(format_args!(
            "to start recording: kill -{signal:?} {}",
            std::process::id()
        ));
    }
    let recorder = Recorder {
        options,
        session: shared.session(),
        clock: &clock,
        rings: Rings::new(&shared, &clock),
        names,
        output,
        kernel,
        description,
    };
    let recorded = recorder.record(&mut child, &signals);
    // After a failure, this lets the program go on untraced.
    drop(shared);
    let status = child.wait().context("cannot wait for the program")?;
    // A closed pipe is a failure here, unlike on a reader's output.
    recorded.map_err(|error| anyhow!("{error:#}"))?;
    Ok(ExitCode::from(shell_status(status)))
}

fn configure(session: &Session, options: &Run, has_kernel: bool) {
    let filter = &options.filter;
    let has_roots = !filter.roots.is_empty();
    (session.max_depth).store(filter.depth.unwrap_or(u32::MAX), Relaxed);
    session.has_roots.store(has_roots.into(), Relaxed);
    session
        .is_dormant
        .store(options.starts_late().into(), Relaxed);
    session.marks_own_work.store(has_kernel.into(), Relaxed);
}

fn describe(options: &Run) -> rftrace_file::Recording {
    let system = rustix::system::uname();
    let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    rftrace_file::Recording {
        host: system.nodename().to_string_lossy().into(),
        kernel: system.release().to_string_lossy().into(),
        command: options.command_line(),
        clock: "mono".into(),
        unix_time_ns: since_1970.as_nanos() as u64,
        cpus: thread::available_parallelism().map_or(1, |count| count.get() as u32),
        ..Default::default()
    }
}

struct Recorder<'a> {
    options: &'a Run,
    session: &'a Session,
    clock: &'a Clock,
    rings: Rings<'a>,
    names: Names<'a>,
    output: Output<'a>,
    kernel: Option<Recording>,
    description: rftrace_file::Recording,
}

impl Recorder<'_> {
    fn record(mut self, child: &mut Child, signals: &Signals) -> Result<()> {
        let mut checkpoint = Instant::now() + CHECKPOINT_PERIOD;
        let status = loop {
            let bell = self.session.bell.load(Acquire);
            let is_due = Instant::now() >= checkpoint;
            let sweep = match self.session.lacks_rings.swap(0, Relaxed) != 0 || is_due {
                true => Sweep::Dead,
                false => Sweep::Released,
            };
            if signals.received().is_some() && self.session.is_dormant.swap(0, SeqCst) != 0 {
                say(format_args!("recording"));
            }
            self.names.answer()?;
            self.rings.drain(&mut self.output, sweep)?;
            if let Some(heat) = &mut self.output.heat {
                let writer = &mut self.output.sink.writer;
                heat.mute(&self.names, &self.options.filter, self.clock, writer)?;
            }
            if let Some(kernel) = &mut self.kernel {
                kernel.drain(&mut self.output.sink.writer)?;
            }
            if is_due {
                self.write_names()?;
                self.output.sink.writer.flush().context(WRITING)?;
                checkpoint = Instant::now() + CHECKPOINT_PERIOD;
            }
            match child.try_wait().context("cannot wait for the program")? {
                Some(status) => break status,
                None => shared::wait(&self.session.bell, bell, PERIOD),
            }
        };
        self.finish(child.id(), status)
    }

    fn write_names(&mut self) -> Result<()> {
        (self.names.news().iter()).try_for_each(|note| self.output.note(note))
    }

    fn finish(mut self, pid: u32, status: ExitStatus) -> Result<()> {
        let end = End {
            id: pid,
            is_process: true,
            time: self.clock.now(),
            signal: status.signal(),
        };
        self.rings.drain(&mut self.output, Sweep::All)?;
        let kernel = self.kernel.take();
        let kernel = kernel.map(|kernel| kernel.finish(&mut self.output.sink.writer));
        let kernel = kernel.transpose()?.unwrap_or_default();
        self.write_names()?;
        self.output.note(&Note::End(end))?;

        let mut skipped = self.session.skipped.each_ref().map(|it| it.load(Relaxed));
        skipped[Shortage::Backlog as usize] += self.rings.lost_calls;
        let lost = 2 * skipped.iter().sum::<u64>();
        if lost > 0 {
            self.output.note(&Note::Lost { events: lost })?;
        }
        self.description.exit_status = Some(shell_status(status).into());
        self.output.note(&Note::Recording(self.description))?;
        let (_, size) = self.output.sink.writer.finish().context(WRITING)?;

        let totals = rftrace_kernel::Totals {
            events: self.output.events + kernel.events,
            lost: lost + kernel.lost,
            ..kernel
        };
        let (kept, overwritten) = (self.output.sink.kept, self.output.sink.overwritten);
        let totals = match overwritten {
            0 => totals.to_string(),
            _ => format!("{kept} events kept, {overwritten} overwritten, {lost} lost"),
        };
        let (size, path) = (rftrace_kernel::megabytes(size), &self.options.output);
        say(format_args!("{totals}, {size} in {}", path.display()));
        kernel.warn();
        self.output.heat.iter().for_each(Heat::tell);
        if self.session.is_dormant.load(Relaxed) != 0 {
            say(format_args!(
                "warning: the program ended before recording started"
            ));
        }
        warn(&self.names, skipped);
        if let Some(signal) = status.signal() {
            say(format_args!(
                "signal {signal} killed the program; `rftrace replay` ends with its open calls"
            ));
        }
        Ok(())
    }
}

fn warn(names: &Names, skipped: [u64; Shortage::ALL.len()]) {
    let shortages = Shortage::ALL.into_iter().zip(skipped);
    for (shortage, calls) in shortages.filter(|&(_, calls)| calls > 0) {
        let cause = match shortage {
            Shortage::Rings => &format!(
                "no buffer was to be had; {MAX_RINGS} threads can have one, if `ulimit -v` allows"
            ),
            Shortage::Hardware => {
                "a hardware shadow stack is on; build with -finstrument-functions"
            }
            Shortage::Ending => "their threads had run their last destructors",
            Shortage::Sites => "the program has too many call sites",
            Shortage::Memory => {
                "the system refused memory, or to make it executable; see `ulimit -v`"
            }
            Shortage::Backlog => {
                "a signal handler interrupted the tracer, and ran long or never returned"
            }
        };
        say(format_args!(
            "warning: {calls} calls were not traced: {cause}"
        ));
    }
    if names.has_sites() {
        for pattern in &names.unmatched {
            let pattern = escaped(pattern);
            say(format_args!(
                "warning: '{pattern}' matches no function that was called"
            ));
        }
    } else if skipped.iter().all(|&calls| calls == 0) {
        say(format_args!(
            "no instrumented function was called. Build the program with -pg, -pg -mfentry or \
             -finstrument-functions, or in Rust with -Zinstrument-mcount. A static program must \
             also be linked with \"$(rftrace runtime)\"."
        ));
    }
}
