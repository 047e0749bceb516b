// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sets up a run: makes the session and the trace file, and starts the program.

use crate::{
    clock::Clock,
    descendants::Processes,
    handover::Handover,
    muting::Muter,
    namespaces,
    notices::{self, Notices},
    options::Run,
    output::Output,
    recorder::Recorder,
    rings::Rings,
    runtime::{self, Preload},
    shared::SessionMemory,
    stream_writer::StreamWriter,
    switches::Switches,
    symbolizer::{self, Symbolizer},
    time_filter::TimeFilter,
};
use anyhow::{anyhow, ensure, Context, Result};
use rftrace_child::{shell_status, Descendants, Program, Signals, StartError};
use rftrace_file::Note;
use rftrace_kernel::{create_trace_file, say, Recording};
use rftrace_session::{environment::Locator, executable::Obstacle, NoticeKind, Session};
use rustix::rand::{getrandom, GetRandomFlags};
use std::{
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    process::{self, Command, ExitCode},
    sync::atomic::Ordering::Relaxed,
    thread,
    time::SystemTime,
};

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
    let timebase = kernel.as_ref().and_then(Recording::pin_timebase);
    ensure!(
        kernel.is_none() || timebase.is_some(),
        "--kernel needs one clock for both traces, and this kernel has found the TSC unstable"
    );
    if rftrace_kernel::is_tsc_unstable() {
        say(format_args!(
            "warning: the kernel has found the TSC unstable, so times may be wrong"
        ));
    }
    let clock = Clock::new(timebase);
    let preload = Preload::new()?;
    let memory = SessionMemory::new(options.ring_pages())?;
    configure(memory.session(), options, kernel.is_some());
    let symbolizer = Symbolizer::new(&memory, options);

    let (command, mut notices) = (program.command(), Notices::default());
    let handover = lead_to_session(command, &preload, &memory, &mut notices)?;
    let mut description = match &kernel {
        Some(kernel) => {
            kernel.follow_from_exec(command)?;
            kernel.description(options.command_line())?
        }
        None => describe(options),
    };
    // The kernel's trace has the switches, and their wakeups too.
    let switches = kernel.is_none().then(open_switches).flatten();
    description.has_sleep_records = switches.is_some();
    let file = create_trace_file(&options.output)?;
    let mut streams = StreamWriter::new(file, options)?;
    streams.note(&Note::Recording(description.clone()))?;
    if kernel.is_some() {
        streams.note(&symbolizer::runtime_symbol())?;
    }
    caught.iter().try_for_each(Signals::ensure_none)?;

    let descendants = Descendants::adopt().context("cannot follow the program's processes")?;
    (memory.session().tick_scale).store(clock.present_timebase().scale, Relaxed);
    let (mut child, signals) = program.spawn_with_relay(options.start_on.map(Into::into))?;
    memory.session().first_pid.store(child.id(), Relaxed);
    if let Some(signal) = options.start_on {
        say(format_args!(
            "to start recording: kill -{signal:?} {}",
            process::id()
        ));
    }
    let recorder = Recorder {
        options,
        memory: &memory,
        clock: &clock,
        rings: Rings::new(&memory, &clock, switches),
        handover,
        notices,
        symbolizer,
        output: Output {
            muter: Muter::new(&memory, &options.muting),
            time_filter: options.threshold.map(|it| TimeFilter::new(&memory, it)),
            streams,
            events: 0,
            lost: 0,
        },
        kernel,
        description,
    };
    let recorded = recorder.record(Processes::new(&mut child, descendants, &signals), &signals);
    // After a failure, this lets the program go on untraced.
    drop(memory);
    let status = child.wait().context("cannot wait for the program")?;
    // A closed pipe is a failure here, unlike on a reader's output.
    recorded.map_err(|error| anyhow!("{error:#}"))?;
    Ok(ExitCode::from(shell_status(status)))
}

/// Gives `command` what its runtime needs to find the session, unless no runtime can start in it.
fn lead_to_session(
    command: &mut Command,
    preload: &Preload,
    memory: &SessionMemory,
    notices: &mut Notices,
) -> Result<Option<Handover>> {
    let mut random = [[0; 8]; 2];
    getrandom(random.as_flattened_mut(), GetRandomFlags::empty())
        .context("cannot make the session's key")?;
    let [name, key] = random.map(u64::from_ne_bytes);
    memory.session().key.store(key, Relaxed);
    let (socket, key, path) = (format!("rftrace-{name:x}"), key.to_string(), memory.path());
    let program = PathBuf::from(command.get_program());
    let obstacle = notices::first_obstacle(&program);
    if let Some(obstacle) = obstacle {
        notices.add(
            NoticeKind::Untraceable(obstacle),
            program.as_os_str().as_bytes().into(),
        );
    }
    if matches!(obstacle, None | Some(Obstacle::Static)) {
        let locator = Locator {
            library: preload.path().as_os_str().as_bytes(),
            path: path.as_os_str().as_bytes(),
            socket: socket.as_bytes(),
            key: key.as_bytes(),
        };
        runtime::add_variables(command, locator);
    }
    // Without it, a process that needs it is named as untraced.
    Ok(Handover::listen(&socket).ok())
}

fn open_switches() -> Option<Switches> {
    let switches = Switches::open().inspect_err(|error| {
        say(format_args!("time off the CPU will be unknown: perf's records of context switches are refused ({error}); see kernel.perf_event_paranoid"));
    });
    switches.ok()
}

fn configure(session: &Session, options: &Run, has_kernel: bool) {
    let filter = &options.filter;
    let has_roots = !filter.roots.is_empty();
    (session.max_depth).store(filter.depth.unwrap_or(u32::MAX), Relaxed);
    session.has_roots.store(has_roots.into(), Relaxed);
    session
        .is_dormant
        .store(options.starts_late().into(), Relaxed);
    session.traces_kernel.store(has_kernel.into(), Relaxed);
    session
        .traces_libraries
        .store(options.libcalls.into(), Relaxed);
    session
        .records_values
        .store(options.records_values().into(), Relaxed);
    session.recorder_pid.store(process::id(), Relaxed);
    session
        .pid_namespace
        .store(namespaces::pid_namespace("self").unwrap_or(0), Relaxed);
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
