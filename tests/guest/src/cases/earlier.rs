// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls that were already running when tracing began.

use super::call_graph;
use crate::support::*;

tests![
    a_call_graph_starts_at_the_real_root,
    the_text_shows_them_under_an_option,
    the_graphs_rules_apply_to_them,
];

const OPTION: &str = "options/funcgraph-earlier";
const RECOVERED: [&str; 2] = ["wl_parker() { /* begun before the trace */", "  wl_leaf();"];

fn a_call_graph_starts_at_the_real_root() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 1)?;
    sleeper.park()?;
    RFTRACE.start("call_graph", "wl_* workload_park")?;
    sleeper.release()?;
    sleeper.run("leaves 2")?;
    let outer = "workload_park (begun before the trace)";
    let inner = format!("{outer};wl_parker (begun before the trace)");
    let expected = [
        "wl_leaf 2".into(),
        format!("{outer} 0"),
        format!("{inner} 0"),
        format!("{inner};wl_leaf 1"),
    ];
    assert_eq!(call_graph::paths()?, expected);

    RFTRACE.truncate("call_graph")?;
    sleeper.run("leaves 2")?;
    RFTRACE.set("tracing_on", 0)?;
    sleeper.park()?;
    RFTRACE.set("tracing_on", 1)?;
    sleeper.release()?;
    assert_eq!(call_graph::paths()?, expected);
    Ok(())
}

/// What a task leaves in the trace that was parked while recording was off.
fn after_parking(sleeper: &mut Task) -> Result<Vec<String>> {
    RFTRACE.set("tracing_on", 0)?;
    sleeper.park()?;
    RFTRACE.truncate("trace")?;
    RFTRACE.set("tracing_on", 1)?;
    sleeper.release()?;
    lines::bodies("trace")
}

fn the_text_shows_them_under_an_option() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 1)?;
    sleeper.park()?;
    RFTRACE.set(OPTION, 1)?;
    Tracer::Graph.start()?;
    sleeper.release()?;
    sleeper.run("tree 1")?;
    assert_eq!(lines::bodies("trace")?, [&RECOVERED[..], &TREE].concat());
    assert_eq!(RFTRACE.stats()?.seen(), 14, "they are no events");
    assert_eq!(after_parking(&mut sleeper)?, RECOVERED);

    RFTRACE.set(OPTION, 0)?;
    assert_eq!(after_parking(&mut sleeper)?, ["wl_leaf();"]);
    Ok(())
}

fn the_graphs_rules_apply_to_them() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 1)?;
    RFTRACE.set(OPTION, 1)?;
    // The unwinder's own calls must stay out.
    RFTRACE.set("set_ftrace_pid", sleeper.pid)?;
    RFTRACE.start(
        "function_graph",
        "wl_* workload_park stack_trace_save unwind_*",
    )?;
    RFTRACE.set("set_graph_function", "wl_parker")?;
    assert_eq!(after_parking(&mut sleeper)?, RECOVERED);
    RFTRACE.set("max_graph_depth", 1)?;
    assert_eq!(after_parking(&mut sleeper)?, RECOVERED[..1]);
    RFTRACE.set("max_graph_depth", 0)?;
    RFTRACE.set("set_graph_notrace", "workload_park")?;
    assert!(after_parking(&mut sleeper)?.is_empty());
    Ok(())
}
