// SPDX-License-Identifier: MIT OR Apache-2.0

//! `options/subtract-overhead`.

use super::capture::{only_tree, EVERY_CALL};
use crate::suite::COUNTED;
use crate::support::*;

tests![
    the_header_names_it_and_the_filter_stays,
    a_parent_takes_as_long_as_with_untraced_children
        .in_boot(COUNTED)
        .only_on(&["stock", "lts"]),
];

const OPTION: &str = "options/subtract-overhead";

fn the_header_names_it_and_the_filter_stays() -> Result<()> {
    let notice = |file| -> Result<Option<String>> {
        let mut lines = RFTRACE.lines(file)?.into_iter();
        Ok(lines.find(|line| line.starts_with("# subtract-overhead: ")))
    };
    let is_measured = |line: Option<String>| line.is_some_and(|l| l.ends_with("each traced call"));
    Tracer::Graph.start()?;
    let patched = FTRACE.lines("enabled_functions")?.len();
    assert_eq!(notice("trace")?, None);
    RFTRACE.set(OPTION, 1)?;
    assert!(is_measured(notice("trace")?));
    assert_eq!(FTRACE.lines("enabled_functions")?.len(), patched);
    assert_eq!(lines::traced("tree 1")?, TREE);
    RFTRACE.set("current_tracer", "call_graph")?;
    assert!(is_measured(notice("function_stats")?));
    RFTRACE.set(OPTION, 0)?;
    assert_eq!(notice("function_stats")?, None);
    assert_eq!(RFTRACE.read("error_log")?, "");
    Ok(())
}

/// The least of a few, since a timer's tick is no part of the call.
fn parents_time(tracer: &str) -> Result<Duration> {
    let once = |_| {
        RFTRACE.truncate("trace")?;
        RFTRACE.truncate("call_graph")?;
        // The first call makes the nodes of a call graph.
        run("parent 1000")?;
        RFTRACE.truncate("trace")?;
        run("parent 1000")?;
        Ok(match tracer {
            "call_graph" => RFTRACE.profile("call_graph")?.row("wl_parent")?.durations[0],
            "capture" => only_tree("trace")?.duration,
            _ => {
                let trace = RFTRACE.graph_trace()?;
                let last = trace.calls().last().and_then(|call| call.duration);
                last.context("no duration")?
            }
        })
    };
    let times = (0..3).map(once).collect::<Result<Vec<_>>>()?;
    times.into_iter().min().context("no time")
}

fn a_parent_takes_as_long_as_with_untraced_children() -> Result<()> {
    RFTRACE.set("capture_when", EVERY_CALL)?;
    for tracer in ["function_graph", "call_graph", "capture"] {
        RFTRACE.start(tracer, "wl_parent")?;
        let alone = parents_time(tracer)?;
        RFTRACE.set("set_ftrace_filter", "wl_parent wl_leaf")?;
        let inflated = parents_time(tracer)?;
        RFTRACE.set(OPTION, 1)?;
        let corrected = parents_time(tracer)?;
        RFTRACE.set(OPTION, 0)?;
        print!("({tracer}: {alone:?}, {inflated:?}, {corrected:?}) ");
        assert!(inflated > 10 * alone);
        assert!(corrected.abs_diff(alone) <= alone / 10, "{tracer}");
    }
    Ok(())
}
