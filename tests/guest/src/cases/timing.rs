// SPDX-License-Identifier: MIT OR Apache-2.0

//! `tracing_thresh`, `sleep-time` and `trace_clock`.

use crate::support::*;
use rftrace_testkit::graph::{Call, Shape};

tests![
    a_threshold_keeps_the_slow_calls_nested,
    a_threshold_times_each_level_of_a_recursion,
    a_threshold_changes_while_a_task_is_inside_a_call,
    sleep_time_can_be_left_out,
    the_mono_clock_is_that_of_user_programs,
    no_call_is_timed_across_a_change_of_clock,
    bad_values_are_refused,
];

const THRESHOLD: &str = "tracing_thresh";

fn calls() -> Result<Vec<Call>> {
    Ok(RFTRACE.graph_trace()?.calls().cloned().collect())
}

fn outline(calls: &[Call]) -> Vec<String> {
    let line = |call: &Call| call.to_string().replace(" [workload]", "");
    calls.iter().map(line).collect()
}

fn a_threshold_keeps_the_slow_calls_nested() -> Result<()> {
    RFTRACE.set(THRESHOLD, 1000)?;
    assert_eq!(RFTRACE.read(THRESHOLD)?, "1000\n");
    Tracer::Graph.start()?;
    let whole = timed(|| run("uneven"))?;
    let mut calls = calls()?;
    // A stalled CPU can make the fast call slow, but it must then be shown as slow.
    calls
        .iter()
        .for_each(|call| assert_between(call.duration, millis(1), whole));
    calls.retain(|call| !call.function.starts_with("wl_fast"));
    assert_eq!(outline(&calls), ["  } /* wl_slow */", "} /* wl_outer */"]);
    assert_between(
        calls[0].duration,
        millis(5),
        calls[1].duration.context("no duration")?,
    );

    // Nothing here can take an hour.
    RFTRACE.set(THRESHOLD, 3_600_000_000u64)?;
    assert_eq!(lines::traced("uneven")?, [""; 0]);
    RFTRACE.set(THRESHOLD, 0)?;
    assert_eq!(
        lines::traced("uneven")?,
        ["wl_outer() {", "  wl_fast();", "  wl_slow();", "}"]
    );
    Ok(())
}

fn a_threshold_times_each_level_of_a_recursion() -> Result<()> {
    RFTRACE.set(THRESHOLD, 900)?;
    Tracer::Graph.start()?;
    let whole = timed(|| run("linger 5"))?;
    let calls = calls()?;
    let brace = |depth| format!("{}}} /* wl_linger */", "  ".repeat(depth));
    assert_eq!(outline(&calls), [4, 3, 2, 1, 0].map(brace));
    let mut inner = Duration::ZERO;
    for call in calls {
        assert_between(call.duration, inner + millis(1), whole);
        inner = call.duration.context("no duration")?;
    }
    Ok(())
}

fn a_threshold_changes_while_a_task_is_inside_a_call() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    RFTRACE.start("function_graph", "wl_park")?;
    // An opening that was recorded gets its brace, and a call that was being timed gets its time.
    for (before, after, shape) in [
        (0, 3_600_000_000u64, Shape::Leaf),
        (1000, 2000, Shape::Close),
    ] {
        RFTRACE.set(THRESHOLD, before)?;
        RFTRACE.truncate("trace")?;
        let whole = timed(|| {
            sleeper.park()?;
            RFTRACE.set(THRESHOLD, after)?;
            sleep(millis(5));
            sleeper.release()
        })?;
        let calls = calls()?;
        assert_eq!(Vec::from_iter(calls.iter().map(|call| call.shape)), [shape]);
        assert_between(calls[0].duration, millis(5), whole);
    }
    Ok(())
}

fn sleep_time_can_be_left_out() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    RFTRACE.start("function_graph", "wl_park wl_spin")?;
    for counts_sleep in [false, true] {
        RFTRACE.set("options/sleep-time", u8::from(counts_sleep))?;
        RFTRACE.truncate("trace")?;
        let start = Instant::now();
        sleeper.park()?;
        let pause = Instant::now();
        sleep(millis(100));
        let asleep = pause.elapsed();
        sleeper.release()?;
        let whole = start.elapsed();
        let (least, most) = match counts_sleep {
            true => (asleep, whole),
            false => (Duration::ZERO, whole - asleep),
        };
        assert_between(calls()?[0].duration, least, most);
    }

    // Running time still counts. Preemption is left out too, so only some of it is certain.
    RFTRACE.set("options/sleep-time", 0)?;
    RFTRACE.truncate("trace")?;
    let whole = timed(|| run("spin 20000"))?;
    assert_between(calls()?[0].duration, Duration::from_micros(10), whole);
    Ok(())
}

fn monotonic() -> Duration {
    let mut now = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: `now` is valid for the write.
    let result = unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
    assert_eq!(result, 0);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

fn the_mono_clock_is_that_of_user_programs() -> Result<()> {
    assert_eq!(RFTRACE.read("trace_clock")?, "[local] mono\n");
    Tracer::Function.start()?;
    RFTRACE.set("trace_clock", "mono")?;
    assert_eq!(RFTRACE.read("trace_clock")?, "local [mono]\n");
    let rounding = Duration::from_micros(1);
    let mut windows = Vec::new();
    for cpu in [0, 1].repeat(10) {
        pin_to(cpu)?;
        let before = monotonic();
        run("leaves 1")?;
        windows.push(before - rounding..=monotonic() + rounding);
    }
    let trace = RFTRACE.function_trace()?;
    assert_eq!(trace.events().count(), windows.len());
    for (event, window) in trace.events().zip(windows) {
        assert!(
            window.contains(&event.time),
            "{event} is outside {window:?}"
        );
    }

    RFTRACE.start("function_graph", "wl_spin")?;
    let whole = timed(|| run("spin 2000"))?;
    assert_between(calls()?[0].duration, millis(2), whole);
    Ok(())
}

fn no_call_is_timed_across_a_change_of_clock() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    RFTRACE.start("function_graph", "wl_park")?;
    let reader = pipe::open_nonblocking("trace_pipe")?;
    sleeper.park()?;
    assert!(pipe::drain(&reader)?.ends_with("wl_park [workload]() {\n"));
    RFTRACE.set("trace_clock", "mono")?;
    sleeper.release()?;
    let brace = pipe::drain(&reader)?;
    assert!(
        brace.contains("} /* wl_park") && !brace.contains(" us "),
        "{brace}"
    );
    Ok(())
}

fn bad_values_are_refused() -> Result<()> {
    for (file, value) in [
        (THRESHOLD, "-1\n"),
        (THRESHOLD, "5ms\n"),
        (THRESHOLD, "18446744073709552\n"),
        ("trace_clock", "sundial\n"),
    ] {
        assert_refused(file, value, Errno::INVAL)?;
    }
    Ok(())
}
