// SPDX-License-Identifier: MIT OR Apache-2.0

//! Living beside the kernel's tracers, kretprobes and the stack unwinder.

use crate::support::background::KernelTracer;
use crate::support::system::Knob;
use crate::support::*;
use std::fs;

tests![
    callers_are_real_under_the_kernels_return_hooks,
    both_graphs_are_whole_beside_the_kernels_function_tracer,
    depth_counts_only_rftraces_own_frames,
    no_index_brings_the_returns_of_another_graph_tracer,
    the_next_user_of_an_index_inherits_nothing,
    each_return_hook_can_stop_while_a_task_sleeps_inside,
    stack_traces_stay_whole,
    ftrace_enabled_stops_and_resumes_tracing,
];

const PARKING: [&str; 4] = ["wl_parker() {", "  wl_park();", "  wl_leaf();", "}"];

/// A kretprobe on `wl_park`, with a buffer of its own, until dropped.
struct Kretprobe(());

impl Kretprobe {
    const INSTANCE: &str = "instances/probe";
    const SWITCH: &str = "instances/probe/events/kprobes/unparked/enable";

    fn attach() -> Result<Self> {
        FTRACE.append("kprobe_events", "r:unparked wl_park")?;
        fs::create_dir(FTRACE.path(Self::INSTANCE))?;
        FTRACE.set(Self::SWITCH, 1)?;
        Ok(Self(()))
    }

    fn returns(&self) -> Result<usize> {
        let text = FTRACE.read("instances/probe/trace")?;
        Ok(text.matches(" unparked: ").count())
    }
}

impl Drop for Kretprobe {
    fn drop(&mut self) {
        undo(FTRACE.set(Self::SWITCH, 0));
        undo(fs::remove_dir(FTRACE.path(Self::INSTANCE)).map_err(Into::into));
        undo(FTRACE.truncate("kprobe_events"));
    }
}

fn callers_are_real_under_the_kernels_return_hooks() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    let others = [
        "wl_tail <-workload_tail",
        "wl_leaf <-workload_tail",
        "wl_parker <-workload_park",
        "wl_park <-wl_parker",
        "wl_leaf <-wl_parker",
    ];
    let mut check = || -> Result<()> {
        RFTRACE.truncate("trace")?;
        run("tree 1")?;
        run("tail")?;
        sleeper.park()?;
        sleeper.release()?;
        let expected = [&TREE_CALLS[..], &others].concat();
        assert_eq!(RFTRACE.function_trace()?.calls(), expected);
        Ok(())
    };

    // Callbacks run newest first, so both orders are needed.
    Tracer::Function.start()?;
    let _kernel = KernelTracer::start("function_graph", FUNCTIONS)?;
    let _probe = Kretprobe::attach()?;
    check()?;
    RFTRACE.set("current_tracer", "nop")?;
    RFTRACE.set("current_tracer", "function")?;
    check()
}

fn both_graphs_are_whole_beside_the_kernels_function_tracer() -> Result<()> {
    Tracer::Graph.start()?;
    let _kernel = KernelTracer::start("function", FUNCTIONS)?;
    run("tree 1")?;
    assert_eq!(FTRACE.function_trace()?.calls(), TREE_CALLS);
    FTRACE.set("current_tracer", "function_graph")?;
    run("tree 1")?;
    assert_eq!(FTRACE.graph_trace()?.outline(), TREE);
    assert_eq!(RFTRACE.graph_trace()?.outline(), TREE.repeat(2));
    Ok(())
}

fn depth_counts_only_rftraces_own_frames() -> Result<()> {
    let _kernel = KernelTracer::start("function_graph", "wl_tree wl_twig")?;
    RFTRACE.start("function_graph", "wl_branch wl_leaf")?;
    run("tree 1")?;
    RFTRACE.set("max_graph_depth", 1)?;
    run("tree 1")?;
    let whole = ["wl_branch() {", "  wl_leaf();", "  wl_leaf();", "}"];
    let rest = ["wl_leaf();", "wl_branch();", "wl_leaf();"];
    let expected = [&whole[..], &rest].concat();
    assert_eq!(RFTRACE.graph_trace()?.outline(), expected);
    Ok(())
}

/// fgraph hands out its 16 indexes in turn. The kernel's tracer has another in each pass.
fn no_index_brings_the_returns_of_another_graph_tracer() -> Result<()> {
    for _pass in 0..2 {
        let _kernel = KernelTracer::start("function_graph", "wl_branch")?;
        for _index in 0..15 {
            RFTRACE.set("current_tracer", "nop")?;
            RFTRACE.start("function_graph", "wl_tree wl_twig")?;
            run("tree 1")?;
            let expected = ["wl_tree() {", "  wl_twig();", "}"];
            assert_eq!(RFTRACE.graph_trace()?.outline(), expected);
        }
    }
    Ok(())
}

/// rftrace is stopped at depth 1 under each index. To the kernel's tracer, a 1 in a task's variable
/// means that the task is inside a root.
fn the_next_user_of_an_index_inherits_nothing() -> Result<()> {
    let inside_roots = || -> Result<Vec<String>> {
        FTRACE.set("set_graph_function", "wl_twig")?;
        let _kernel = KernelTracer::start("function_graph", "wl_tree wl_twig")?;
        run("tree 1")?;
        let trace = FTRACE.graph_trace()?;
        FTRACE.set("set_graph_function", "")?;
        Ok(trace.outline())
    };
    assert_eq!(inside_roots()?, ["wl_twig();"]);
    for _index in 0..16 {
        RFTRACE.start("function_graph", "vfs_write")?;
        RFTRACE.set("current_tracer", "nop")?;
    }
    assert_eq!(inside_roots()?, ["wl_twig();"]);
    Ok(())
}

fn each_return_hook_can_stop_while_a_task_sleeps_inside() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    let mut park_across = |stop: &dyn Fn() -> Result<()>| -> Result<()> {
        RFTRACE.truncate("trace")?;
        FTRACE.truncate("trace")?;
        sleeper.park()?;
        stop()?;
        sleeper.release()
    };
    let _kernel = KernelTracer::start("function_graph", FUNCTIONS)?;
    let probe = Kretprobe::attach()?;
    Tracer::Graph.start()?;

    park_across(&|| RFTRACE.set("current_tracer", "nop"))?;
    assert_eq!(FTRACE.graph_trace()?.outline(), PARKING);
    assert_eq!(probe.returns()?, 1);
    RFTRACE.set("current_tracer", "function_graph")?;

    park_across(&|| FTRACE.set("current_tracer", "nop"))?;
    assert_eq!(RFTRACE.graph_trace()?.outline(), PARKING);
    assert_eq!(probe.returns()?, 2);
    FTRACE.set("current_tracer", "function_graph")?;

    park_across(&|| FTRACE.set(Kretprobe::SWITCH, 0))?;
    assert_eq!(RFTRACE.graph_trace()?.outline(), PARKING);
    assert_eq!(FTRACE.graph_trace()?.outline(), PARKING);
    Ok(())
}

fn stack_traces_stay_whole() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    let file = format!("/proc/self/task/{}/stack", sleeper.pid);
    let mut parked_stack = || -> Result<String> {
        sleeper.park()?;
        let stack = fs::read_to_string(&file)?;
        sleeper.release().map(|()| stack)
    };
    let untraced = parked_stack()?;
    assert!(
        untraced.contains("wl_parker") && untraced.contains(arch::SYSCALL_VECTOR),
        "{untraced}"
    );

    RFTRACE.start("function_graph", "wl_* workload_park vfs_write schedule")?;
    assert_eq!(parked_stack()?, untraced);
    Ok(())
}

fn ftrace_enabled_stops_and_resumes_tracing() -> Result<()> {
    const SYSCTL: &str = "/proc/sys/kernel/ftrace_enabled";
    for tracer in TRACERS {
        tracer.start()?;
        let off = Knob::set(SYSCTL, "0")?;
        run("leaves 10")?;
        drop(off);
        run("leaves 1")?;
        assert_eq!(RFTRACE.stats()?.seen(), tracer.events(1));
    }

    let off = Knob::set(SYSCTL, "0")?;
    RFTRACE.start("function", "wl_twig")?;
    drop(off);
    run("tree 1")?;
    assert_eq!(RFTRACE.function_trace()?.callees(), ["wl_twig"]);

    let off = Knob::set(SYSCTL, "0")?;
    modules::unload()?;
    drop(off);
    run("tree 1")?;
    modules::assert_nothing_left()
}
