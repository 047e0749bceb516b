// SPDX-License-Identifier: MIT OR Apache-2.0

//! The same calls under the kernel's tracer and then under rftrace give the same text, times aside.

use crate::support::background::KernelTracer;
use crate::support::*;
use rftrace_testkit::tracefs::Tracefs;

tests![
    function_text_is_the_kernels,
    graph_text_is_the_kernels,
    graph_text_with_a_depth_limit_is_the_kernels,
    an_empty_trace_is_the_kernels,
    the_traceable_functions_are_the_kernels,
];

/// The same threads serve both tracers, so that their pids agree.
struct Threads {
    near: Task,
    far: Task,
}

impl Threads {
    fn new() -> Result<Self> {
        Ok(Self {
            near: Task::spawn("long-named-task", 0)?,
            far: Task::spawn("f", 1)?,
        })
    }

    fn run_workload(&mut self) -> Result<()> {
        ["tree 2", "recurse 12", "tail", "sleep 1000", "spin 200"]
            .into_iter()
            .try_for_each(run)?;
        (0..16).try_for_each(|mask| run(format!("masked {mask}")))?;
        (0..3).try_for_each(|kind| run(format!("interrupt {kind}")))?;
        self.far.run("tree 1")?;
        self.near.park()?;
        run("tree 1")?;
        self.near.release()?;
        run("migrate 1")?;
        // The kernel would take the next call's exit for that of the entry left open on CPU 0.
        self.near.run("leaves 1")?;
        run("migrate 0")?;
        // The kernel learns a task's name only when it switches away from it.
        sleep(millis(5));
        Ok(())
    }
}

/// Blanks the time, and need-resched, which depends on the timer tick.
fn function_text(tracefs: Tracefs) -> Result<Vec<String>> {
    let trace = tracefs.function_trace()?;
    let events = trace.events().map(|event| {
        let mut event = event.clone();
        (event.flags, event.time) = (event.steady_flags(), Duration::ZERO);
        event.to_string()
    });
    Ok(trace.header.iter().cloned().chain(events).collect())
}

/// Replaces each duration, and its mark, by the word `TIME`.
fn graph_text(tracefs: Tracefs) -> Result<Vec<String>> {
    tracefs.graph_trace()?;
    let blank = |line: &String| match (line.split_once(") "), line.split_once(" us ")) {
        (Some((cpu, _)), Some((_, call))) => format!("{cpu}) TIME {}", call.trim_start()),
        _ => line.clone(),
    };
    let lines = rftrace_testkit::text::without_overhead_notice(tracefs.lines("trace")?);
    Ok(lines.iter().map(blank).collect())
}

fn compare(tracer: Tracer, text: fn(Tracefs) -> Result<Vec<String>>) -> Result<()> {
    let mut threads = Threads::new()?;
    let kernel = KernelTracer::start(tracer.name(), FUNCTIONS)?;
    threads.run_workload()?;
    let expected = text(FTRACE)?;
    assert!(expected.len() > 50, "the kernel shows only {expected:#?}");
    drop(kernel);

    tracer.start()?;
    threads.run_workload()?;
    comparison::assert_same_as_kernels(&text(RFTRACE)?, expected);
    Ok(())
}

fn function_text_is_the_kernels() -> Result<()> {
    compare(Tracer::Function, function_text)
}

fn graph_text_is_the_kernels() -> Result<()> {
    compare(Tracer::Graph, graph_text)
}

fn graph_text_with_a_depth_limit_is_the_kernels() -> Result<()> {
    let _limit = system::Knob::set("/sys/kernel/tracing/max_graph_depth", "2")?;
    RFTRACE.set("max_graph_depth", 2)?;
    compare(Tracer::Graph, graph_text)
}

fn an_empty_trace_is_the_kernels() -> Result<()> {
    FTRACE.truncate("trace")?;
    assert_same(&RFTRACE.lines("trace")?, &FTRACE.lines("trace")?);
    Ok(())
}

fn the_traceable_functions_are_the_kernels() -> Result<()> {
    let list = |tracefs: Tracefs| -> Result<Vec<String>> {
        let mut names = tracefs.lines("available_filter_functions")?;
        // The kernel's placeholder for a site that belongs to no function.
        names.retain(|name| !name.starts_with("__ftrace_invalid_address__"));
        names.sort_unstable();
        Ok(names)
    };
    let expected = list(FTRACE)?;
    assert!(expected.contains(&"wl_leaf [workload]".into()));
    assert_same(&list(RFTRACE)?, &expected);
    Ok(())
}
