// SPDX-License-Identifier: MIT OR Apache-2.0

//! `trace_pipe`: consuming, blocking, polling and exclusive.

use crate::support::pipe::{drain, is_readable, open_nonblocking, Cat};
use crate::support::*;
use rftrace_testkit::text::Trace;
use rftrace_testkit::{function, graph};
use rustix::process::Signal;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::thread;

tests![
    it_gives_the_lines_of_trace_and_consumes_them,
    a_cpus_pipe_takes_only_that_cpus_events,
    a_blocked_reader_gets_a_lone_event_and_ends_on_a_signal,
    a_call_that_has_not_returned_arrives_and_pairs_later,
    an_empty_pipe_gives_eagain_and_poll_waits,
    a_cpu_has_one_reader_at_a_time,
    it_ends_once_tracing_is_off_and_something_was_read,
    it_follows_a_switch_of_tracer,
];

fn calls(text: &str) -> Result<Vec<String>> {
    Ok(Trace::<function::Event>::parse(text)?.calls())
}

fn it_gives_the_lines_of_trace_and_consumes_them() -> Result<()> {
    let far = Task::spawn("far", 1)?;
    for tracer in TRACERS {
        tracer.start()?;
        for _ in 0..3 {
            run("tree 100")?;
            far.run("tree 50")?;
        }
        let mut expected = RFTRACE.lines("trace")?;
        expected.retain(|line| !line.starts_with('#'));

        let text = drain(&open_nonblocking("trace_pipe")?)?;
        assert_same(&text.lines().collect::<Vec<_>>(), &expected);
        assert_eq!(tracer.count_events(&RFTRACE.read("trace")?)?.shown, 0);
        let stats = RFTRACE.stats()?;
        assert_eq!((stats.entries, stats.read), (0, tracer.events(450 * 6)));
    }
    Ok(())
}

fn a_cpus_pipe_takes_only_that_cpus_events() -> Result<()> {
    Tracer::Function.start()?;
    run("leaves 1")?;
    Task::spawn("far", 1)?.run("tree 1")?;
    let text = drain(&open_nonblocking("per_cpu/cpu1/trace_pipe")?)?;
    assert_eq!(calls(&text)?, TREE_CALLS);
    assert_eq!(RFTRACE.function_trace()?.callees(), ["wl_leaf"]);
    Ok(())
}

fn a_blocked_reader_gets_a_lone_event_and_ends_on_a_signal() -> Result<()> {
    Tracer::Function.start()?;
    let mut cat = Cat::start()?;
    for cpu in [1, 0] {
        cat.await_state('S')?;
        pin_to(cpu)?;
        run("leaves 1")?;
        assert_eq!(calls(&cat.lines(1)?)?, ["wl_leaf <-workload_leaves"]);
    }
    assert_eq!(errno_of(RFTRACE.open("trace_pipe")), Some(Errno::BUSY));
    assert_eq!(errno_of(modules::unload()), Some(Errno::WOULDBLOCK));

    cat.await_state('S')?;
    cat.0.signal(Signal::INT)?;
    assert_eq!(cat.0 .0.wait()?.signal(), Some(libc::SIGINT));
    RFTRACE.open("trace_pipe").map(drop)
}

fn a_call_that_has_not_returned_arrives_and_pairs_later() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 1)?;
    Tracer::Graph.start()?;
    let mut cat = Cat::start()?;
    let start = Instant::now();
    sleeper.park()?;
    let mut text = cat.lines(2)?;
    sleep(millis(20));
    sleeper.release()?;
    let elapsed = start.elapsed();

    // The reader may catch the leaf half done, and then cannot fold it.
    while !text.ends_with("|  }\n") {
        text += &cat.lines(1)?;
    }
    let trace = Trace::<graph::Event>::parse(&text)?;
    assert_eq!(
        trace.outline()[..3],
        ["wl_parker() {", "  wl_park() {", "  }"]
    );
    assert_eq!(trace.event_count(), 6);
    assert_between(trace.calls().last().unwrap().duration, millis(20), elapsed);
    Ok(())
}

fn an_empty_pipe_gives_eagain_and_poll_waits() -> Result<()> {
    Tracer::Function.start()?;
    let mut pipe = open_nonblocking("trace_pipe")?;
    assert_eq!(errno_of(pipe.read(&mut [0; 100])), Some(Errno::AGAIN));
    assert!(!is_readable(&pipe, millis(50))?);

    let caller = thread::spawn(|| {
        sleep(millis(50));
        run("leaves 1")
    });
    // At its timeout, poll looks once more, and would find the event without any wake-up.
    let start = Instant::now();
    assert!(is_readable(&pipe, PATIENCE)? && start.elapsed() < PATIENCE);
    task::join(caller)?;

    // The rest of a line counts as something to read.
    pipe.read_exact(&mut [0; 3])?;
    assert!(is_readable(&pipe, Duration::ZERO)?);
    assert!(drain(&pipe)?.ends_with("wl_leaf <-workload_leaves\n"));
    assert!(!is_readable(&pipe, Duration::ZERO)?);
    Ok(())
}

fn a_cpu_has_one_reader_at_a_time() -> Result<()> {
    let files = [
        ("trace_pipe", 0b11),
        ("per_cpu/cpu0/trace_pipe", 0b01),
        ("per_cpu/cpu0/trace_pipe_raw", 0b01),
        ("per_cpu/cpu1/trace_pipe", 0b10),
        ("per_cpu/cpu1/trace_pipe_raw", 0b10),
    ];
    for (first, its_cpus) in files {
        let _reader = RFTRACE.open(first)?;
        for (second, cpus) in files {
            let expected = (its_cpus & cpus != 0).then_some(Errno::BUSY);
            let seen = errno_of(RFTRACE.open(second));
            assert_eq!(seen, expected, "{second} after {first}");
        }
    }
    Ok(())
}

fn it_ends_once_tracing_is_off_and_something_was_read() -> Result<()> {
    Tracer::Function.start()?;
    RFTRACE.set("tracing_on", 0)?;
    let mut cat = Cat::start()?;
    sleep(millis(200));
    assert_eq!(cat.0 .0.try_wait()?, None);

    RFTRACE.set("tracing_on", 1)?;
    run("tree 1")?;
    assert_eq!(calls(&cat.lines(6)?)?, TREE_CALLS);
    cat.await_state('S')?;
    RFTRACE.set("tracing_on", 0)?;
    cat.await_state('Z')?;
    assert!(cat.0 .0.wait()?.success());
    Ok(())
}

fn it_follows_a_switch_of_tracer() -> Result<()> {
    Tracer::Function.start()?;
    let pipe = open_nonblocking("trace_pipe")?;
    run("tree 1")?;
    assert_eq!(calls(&drain(&pipe)?)?, TREE_CALLS);
    run("leaves 9")?;
    RFTRACE.set("current_tracer", "function_graph")?;
    run("tree 1")?;
    assert_eq!(Trace::parse(&drain(&pipe)?)?.outline(), TREE);
    Ok(())
}
