// SPDX-License-Identifier: MIT OR Apache-2.0

//! Settings that change under load, under readers and under each other.

use super::call_graph;
use crate::support::background::{Load, Repeat};
use crate::support::hammer::hammer;
use crate::support::settings::record_everything;
use crate::support::task::Crowd;
use crate::support::*;
use fastrand::Rng;
use rftrace_core::config::options::TraceOption;
use std::io::Read;
use std::thread;

tests![
    resizing_under_writers_and_readers_loses_no_count,
    several_writers_leave_one_writers_settings,
    load_change_and_unload_in_a_loop.unloaded(),
];

/// The workload's functions, and some that the load keeps busy.
const FILTERS: [&str; 5] = [
    "wl_*",
    "wl_leaf vfs_*",
    "wl_* handle_mm_fault kernel_clone do_exit",
    "wl_* schedule finish_task_switch try_to_wake_up",
    "wl_* kfree mutex_unlock hrtimer_interrupt",
];

/// What the changes may do to the text.
#[derive(Clone, Copy, PartialEq)]
enum Text {
    /// It keeps the default layout, so that readers can check every line.
    Plain,
    Any,
}

fn change_something(rng: &mut Rng, text: Text) -> Result<()> {
    match rng.u8(..6) {
        0 => change_a_choice(rng),
        1 if text == Text::Any => change_the_text(rng),
        2 | 3 if text == Text::Any => change_call_graph_capture_or_tiers(rng),
        _ => change_the_basics(rng),
    }
}

fn change_the_basics(rng: &mut Rng) -> Result<()> {
    let tracers = ["function", "function_graph", "function_graph", "nop"];
    match rng.u8(..10) {
        0 | 1 => RFTRACE.set("current_tracer", pick(rng, &tracers)),
        2 => RFTRACE.set("set_ftrace_filter", pick(rng, &FILTERS)),
        3 => RFTRACE.set("buffer_size_kb", rng.u32(1..=64)),
        4 => RFTRACE.set("per_cpu/cpu1/buffer_size_kb", rng.u32(1..=64)),
        5 => RFTRACE.truncate(pick(rng, &["trace", "per_cpu/cpu0/trace"])),
        6 => RFTRACE.set("set_ftrace_pid", pick(rng, &["", "", "0 1"])),
        7 => RFTRACE.set("max_graph_depth", rng.u8(..4)),
        8 => RFTRACE.set("options/overwrite", rng.u8(..2)),
        _ => RFTRACE.set("tracing_on", pick(rng, &[0, 1, 1])),
    }
}

/// Changes what is recorded, in ways that the strict parsers still take.
fn change_a_choice(rng: &mut Rng) -> Result<()> {
    let functions = ["", "wl_twig", "wl_branch schedule", "*:mod:plugin_a"];
    let lists = [
        "set_ftrace_notrace",
        "set_graph_function",
        "set_graph_notrace",
    ];
    let tasks = ["set_ftrace_notrace_pid", "set_process"];
    let options = [
        "function-fork",
        "funcgraph-irqs",
        "sleep-time",
        "pause-on-trace",
        "funcgraph-tail",
    ];
    match rng.u8(..12) {
        11 => RFTRACE.set(
            "set_fetch",
            pick(rng, &["", &super::fetch::for_busy_functions()]),
        ),
        0 | 1 => RFTRACE.set(pick(rng, &lists), pick(rng, &functions)),
        2 => RFTRACE.set(
            pick(rng, &tasks),
            pick(rng, &["", "1", &std::process::id().to_string()]),
        ),
        3 if rng.bool() => RFTRACE.set("set_comm", pick(rng, &["", "*", "sh"])),
        3 => RFTRACE.set("set_cgroup", pick(rng, &["", "/"])),
        4 => RFTRACE.set("tracing_cpumask", rng.u8(1..=3)),
        5 => RFTRACE.set("tracing_thresh", pick(rng, &[0, 1, 100])),
        6 => RFTRACE.set("trace_clock", pick(rng, &["local", "mono"])),
        7 => RFTRACE.set("snapshot", pick(rng, &[0, 1, 1, 2])),
        8 => RFTRACE.set(&format!("options/{}", pick(rng, &options)), rng.u8(..2)),
        _ => {
            let command = pick(rng, &["traceon", "traceoff", "snapshot"]);
            change_a_trigger(rng, command)
        }
    }
}

fn change_call_graph_capture_or_tiers(rng: &mut Rng) -> Result<()> {
    let conditions = [
        "",
        "error",
        "slower_than 0ns",
        "slower_than 1ms errno EAGAIN",
    ];
    match rng.u8(..12) {
        9.. => RFTRACE.set("hot_action", pick(rng, &["off", "mute", "mute", "promote"])),
        0..=2 => RFTRACE.set("current_tracer", pick(rng, &["call_graph", "capture"])),
        3 => RFTRACE.set("capture_when", pick(rng, &conditions)),
        4 => RFTRACE.set(
            "capture_action",
            pick(rng, &["none", "snapshot", "traceoff"]),
        ),
        5 => RFTRACE.set("capture_tree_kb", rng.u32(1..=8)),
        6 => RFTRACE.set("call_graph_size_kb", rng.u32(1..=64)),
        7 => RFTRACE.set("in_flight_size_kb", rng.u32(4..=64)),
        8 => RFTRACE.truncate("call_graph"),
    }
}

fn change_the_text(rng: &mut Rng) -> Result<()> {
    match rng.u8(..5) {
        0 => change_a_trigger(rng, "stacktrace"),
        2 => RFTRACE.set(
            "set_event",
            pick(rng, &["", "*:*", "sched", arch::NMI_SYSTEM]),
        ),
        1 => {
            let errno = errno_of(RFTRACE.set("trace_marker", "x".repeat(rng.usize(..3000))));
            ensure!(matches!(errno, None | Some(Errno::BADF)), "{errno:?}");
            Ok(())
        }
        _ => {
            let option = pick(rng, TraceOption::ALL).name();
            RFTRACE.set(&format!("options/{option}"), rng.u8(..2))
        }
    }
}

fn change_a_trigger(rng: &mut Rng, command: &str) -> Result<()> {
    let function = pick(rng, &["wl_twig", "kernel_clone", "hrtimer_interrupt"]);
    // Removing follows adding, so that there is something to remove whatever others have done.
    let ending = pick(rng, &["", ":5", &format!(" !*:{command}")]).to_owned();
    RFTRACE.append("set_ftrace_filter", format!("{function}:{command}{ending}"))
}

fn resizing_under_writers_and_readers_loses_no_count() -> Result<()> {
    for tracer in TRACERS {
        tracer.start()?;
        hammer(tracer, 2, 5000, seeded()?)?;
    }
    Ok(())
}

fn several_writers_leave_one_writers_settings() -> Result<()> {
    let lists = ["wl_tree wl_twig", "wl_branch wl_twig", "wl_tree wl_branch"];
    let mut rng = seeded()?;
    Tracer::Graph.start()?;
    let caller = Repeat::on(1, || run("tree 20").and_then(|()| run("sleep 500")));
    let writers = [0, 1, 2].map(|index| {
        let mut rng = rng.fork();
        thread::spawn(move || {
            pin_to(index % 2)?;
            (0..15).try_for_each(|_| change_something(&mut rng, Text::Any))?;
            RFTRACE.set("set_ftrace_filter", lists[index])
        })
    });
    writers.into_iter().try_for_each(task::join)?;
    drop(caller);

    // What the file says is one writer's list, and it is what the tracer does.
    record_everything()?;
    let filter = RFTRACE
        .read("set_ftrace_filter")?
        .replace(" [workload]", "");
    let names: Vec<_> = filter.lines().collect();
    assert_eq!(names.len(), 2, "{names:?}");
    RFTRACE.set("current_tracer", "function")?;
    RFTRACE.truncate("trace")?;
    run("tree 1")?;
    let trace = RFTRACE.function_trace()?;
    let callees = trace.callees();
    assert!(lists.contains(&&callees.join(" ")[..]), "{callees:?}");
    assert!(names.iter().all(|name| callees.contains(name)));
    Ok(())
}

fn load_change_and_unload_in_a_loop() -> Result<()> {
    churn(&mut seeded()?, 2, 16, 20_000).map(drop)
}

/// Each cycle ends with `burst` events that must all be accounted for. Returns how many were.
pub fn churn(rng: &mut Rng, cycles: u32, changes: u32, burst: u64) -> Result<u64> {
    let load = Load::start()?;
    let mut events = 0;
    for index in 0..cycles {
        let text = [Text::Plain, Text::Any][index as usize % 2];
        events += cycle(rng, text, changes, burst).with_context(|| format!("cycle {index}"))?;
        if index % 10 == 9 {
            eprint!("{} ", index + 1);
        }
    }
    load.stop()?;
    modules::assert_nothing_left()?;
    Ok(events)
}

fn cycle(rng: &mut Rng, text: Text, changes: u32, burst: u64) -> Result<u64> {
    let filter = pick(rng, &FILTERS).replace(' ', ",");
    let tracer = pick(rng, &TRACERS).name();
    modules::load(&format!(
        "tracer={tracer} filter={filter} buffer_size_kb=16"
    ))?;
    RFTRACE.set("call_graph_size_kb", 64)?;
    RFTRACE.set("in_flight_size_kb", 64)?;
    RFTRACE.set("capture_when", "slower_than 10us")?;
    RFTRACE.set("hot_threshold", 50)?;
    RFTRACE.set("hot_shorter_than_ns", 20_000)?;
    let readers = start_readers(rng, text)?;
    for _ in 0..changes {
        change_something(rng, text)?;
        run("tree 50")?;
    }

    let tracer = pick(rng, &TRACERS);
    record_everything()?;
    // A restart, or calls that began under the old filter would add their exits.
    RFTRACE.set("current_tracer", "nop")?;
    tracer.start()?;
    let calls = burst / tracer.events(1);
    run(format!("leaves {calls}"))?;
    let stats = RFTRACE.stats()?;
    assert_eq!(stats.seen(), tracer.events(calls), "{stats:?}");

    if text == Text::Any {
        RFTRACE.set("call_graph_size_kb", 64)?;
        RFTRACE.set("current_tracer", "call_graph")?;
        run("tree 1000")?;
        assert_eq!(call_graph::paths()?, call_graph::tree_paths(1000));
        RFTRACE.set("current_tracer", pick(rng, &["call_graph", "capture"]))?;
    }

    drop(readers);
    RFTRACE.set("set_ftrace_filter", pick(rng, &FILTERS))?;
    let _sleepers = Crowd::park(2)?;
    modules::unload()?;
    Ok(stats.seen())
}

fn start_readers(rng: &mut Rng, layout: Text) -> Result<[Repeat; 2]> {
    let mut own_rng = rng.fork();
    let viewer = Repeat::on(1, move || {
        sleep(millis(50));
        let text = RFTRACE.read(pick(&mut own_rng, &["trace", "trace", "snapshot"]))?;
        if layout == Text::Any {
            ensure!(
                text.starts_with("# tracer: ") && text.ends_with('\n'),
                "{text}"
            );
            return RFTRACE.profile("call_graph")?.check_sums();
        }
        let is_graph = text.starts_with("# tracer: function_graph\n");
        let counts = TRACERS[usize::from(is_graph)].count_events(&text)?;
        let lost = counts.header.overwritten + counts.header.dropped;
        ensure!(counts.lost <= lost, "gaps beyond the header's: {counts:?}");
        Ok(())
    });

    let pipes = ["trace_pipe", "per_cpu/cpu0/trace_pipe_raw"];
    let mut pipe = pipe::open_nonblocking(pick(rng, &pipes))?;
    let consumer = Repeat::on(1, move || {
        sleep(millis(2));
        let errno = errno_of(pipe.read(&mut [0; 4096]));
        ensure!(matches!(errno, None | Some(Errno::AGAIN)), "{errno:?}");
        Ok(())
    });
    Ok([viewer, consumer])
}
