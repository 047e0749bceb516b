// SPDX-License-Identifier: MIT OR Apache-2.0

//! Readers that are slow, stopped, killed or wrong.

use crate::support::pipe::{drain, drain_by, open_nonblocking, Cat};
use crate::support::*;
use rustix::process::Signal;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

tests![
    open_traces_cannot_use_up_the_memory,
    trace_shows_what_was_held_at_open,
    trace_seeks,
    one_byte_at_a_time_gives_the_same_text,
    a_stopped_reader_holds_nothing_up,
    a_killed_reader_frees_the_pipe,
    a_bad_pointer_gives_efault_and_loses_nothing,
];

fn trace_shows_what_was_held_at_open() -> Result<()> {
    Tracer::Graph.start()?;
    run("tree 300")?;
    let expected = RFTRACE.read("trace")?;
    let mut file = RFTRACE.open("trace")?;
    let mut start = [0; 5000];
    file.read_exact(&mut start)?;

    RFTRACE.set("buffer_size_kb", 1)?;
    run("leaves 20000")?;
    drain(&open_nonblocking("trace_pipe")?)?;
    RFTRACE.truncate("trace")?;
    RFTRACE.set("current_tracer", "function")?;
    run("leaves 10")?;
    let text = String::from_utf8(start.into())? + &drain(&file)?;
    assert!(text == expected, "the text changed under its reader");
    Ok(())
}

fn trace_seeks() -> Result<()> {
    Tracer::Graph.start()?;
    run("tree 100")?;
    let mut file = RFTRACE.open("trace")?;
    let whole = drain(&file)?;
    for offset in [0, 10_001, 17, whole.len() - 1, whole.len()] {
        file.seek(SeekFrom::Start(offset as u64))?;
        assert!(drain(&file)? == whole[offset..], "from {offset}");
    }
    let mut piece = [0; 100];
    file.read_exact_at(&mut piece, 5000)?;
    assert_eq!(piece, whole.as_bytes()[5000..5100]);
    assert_eq!(file.read_at(&mut piece, 1 << 40)?, 0);
    Ok(())
}

fn one_byte_at_a_time_gives_the_same_text() -> Result<()> {
    Tracer::Graph.start()?;
    RFTRACE.set("set_ftrace_pid", own_pid())?;
    run("tree 2")?;
    for name in SETTINGS.iter().chain(&["trace"]) {
        let bytes = drain_by(&RFTRACE.open(name)?, 1)?;
        assert_eq!(String::from_utf8(bytes)?, RFTRACE.read(name)?, "{name}");
    }
    let trace = RFTRACE.read("trace")?;
    let piped = String::from_utf8(drain_by(&open_nonblocking("trace_pipe")?, 1)?)?;
    assert_eq!(piped.lines().count(), 2 * TREE.len());
    assert!(trace.ends_with(&piped), "{piped}");
    Ok(())
}

fn a_stopped_reader_holds_nothing_up() -> Result<()> {
    Tracer::Graph.start()?;
    let mut cat = Cat::start()?;
    cat.0.signal(Signal::STOP)?;
    cat.await_state('T')?;

    RFTRACE.set("buffer_size_kb", 4)?;
    run("leaves 20000")?;
    RFTRACE.truncate("trace")?;
    Tracer::Function.start()?;
    run("tree 1")?;
    assert_eq!(RFTRACE.function_trace()?.calls(), TREE_CALLS);

    cat.0.signal(Signal::CONT)?;
    let counts = Tracer::Function.count_events(&cat.lines(6)?)?;
    assert_eq!((counts.shown, counts.lost), (6, 0));
    Ok(())
}

fn a_killed_reader_frees_the_pipe() -> Result<()> {
    Tracer::Function.start()?;
    // Asleep in its read, and then stuck halfway because nobody takes its output.
    for calls in [0, 5000] {
        RFTRACE.truncate("trace")?;
        let mut cat = Cat::start()?;
        run(format!("leaves {calls}"))?;
        cat.lines(calls.min(1))?;
        drop(cat);

        let left = RFTRACE.stats()?.entries;
        let counts = Tracer::Function.count_events(&drain(&open_nonblocking("trace_pipe")?)?)?;
        assert_eq!(counts.shown, left);
        assert_eq!(RFTRACE.stats()?.read, calls as u64);
    }
    Ok(())
}

/// Calls `read` or `write` on a page that is never mapped.
fn with_bad_pointer(call: libc::c_long, file: &File, size: usize) -> io::Result<()> {
    // SAFETY: The kernel checks the address, and the first page holds none of this program's memory.
    match unsafe { libc::syscall(call, file.as_raw_fd(), 8usize, size) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn a_bad_pointer_gives_efault_and_loses_nothing() -> Result<()> {
    Tracer::Function.start()?;
    RFTRACE.set("set_ftrace_pid", own_pid())?;
    // An empty list has nothing to copy.
    RFTRACE.set("capture_when", "error")?;
    RFTRACE.set("set_fetch", "= wl_park")?;
    run("tree 1")?;
    RFTRACE.set("tracing_on", 0)?;
    RFTRACE.set("set_event", "sched_switch")?;
    let before = state()?;
    for name in SETTINGS.iter() {
        let result = with_bad_pointer(libc::SYS_write, &RFTRACE.create(name)?, 4);
        assert_eq!(errno_of(result), Some(Errno::FAULT), "writing {name}");
    }
    for name in SETTINGS.iter().chain(&["trace", "README", "error_log"]) {
        let result = with_bad_pointer(libc::SYS_read, &RFTRACE.open(name)?, 4096);
        assert_eq!(errno_of(result), Some(Errno::FAULT), "reading {name}");
    }
    assert_eq!(state()?, before);

    let raw = open_nonblocking("per_cpu/cpu0/trace_pipe_raw")?;
    let result = with_bad_pointer(libc::SYS_read, &raw, 4096);
    assert_eq!(errno_of(result), Some(Errno::FAULT));
    assert_eq!(drain_by(&raw, 4096)?.len(), 4096);
    drop(raw);

    RFTRACE.truncate("set_event")?;
    RFTRACE.set("tracing_on", 1)?;
    run("tree 1")?;
    let pipe = open_nonblocking("trace_pipe")?;
    let result = with_bad_pointer(libc::SYS_read, &pipe, 4096);
    assert_eq!(errno_of(result), Some(Errno::FAULT));
    assert_eq!(Tracer::Function.count_events(&drain(&pipe)?)?.shown, 6);
    Ok(())
}

/// Together their copies would be larger than the guest.
fn open_traces_cannot_use_up_the_memory() -> Result<()> {
    let kilobytes = |field: &str| -> Result<u64> {
        let text = std::fs::read_to_string("/proc/meminfo")?;
        let line = text.lines().find_map(|line| line.strip_prefix(field));
        Ok(line
            .context("no such field")?
            .trim_matches([' ', 'k', 'B'])
            .parse()?)
    };
    RFTRACE.set("per_cpu/cpu0/buffer_size_kb", 16_384)?;
    Tracer::Function.start()?;
    run("leaves 1000000")?;
    let open = |_| std::fs::File::open(RFTRACE.path("trace"));
    let mut files = (0..80).map(open).collect::<std::io::Result<Vec<_>>>()?;
    assert!(kilobytes("MemAvailable:")? > kilobytes("MemTotal:")? / 10);

    let mut start = [0; 100];
    std::io::Read::read_exact(files.last_mut().context("none opened")?, &mut start)?;
    assert!(std::str::from_utf8(&start)?.contains(": 1000000/1000000 "));
    Ok(())
}
