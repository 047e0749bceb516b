// SPDX-License-Identifier: MIT OR Apache-2.0

//! `options/subtract-overhead`.

use super::capture::{only_tree, EVERY_CALL};
use super::{call_graph, tiers};
use crate::suite::COUNTED;
use crate::support::modules::Plugin;
use crate::support::*;

tests![
    the_header_names_it_and_the_filter_stays,
    a_header_fits_its_figures_while_the_option_changes,
    a_tracer_is_calibrated_before_it_has_a_function,
    a_module_that_comes_needs_no_new_calibration,
    a_calibration_makes_no_function_hot,
    a_parent_takes_as_long_as_with_untraced_children.in_boot(COUNTED),
    filtered_out_calls_cost_nothing_either.in_boot(COUNTED),
    a_hidden_interrupts_call_is_not_calibrated_as_a_traced_one.in_boot(COUNTED),
    a_threshold_compares_corrected_times.in_boot(COUNTED),
    another_instance_leaves_no_cost_behind.in_boot(COUNTED),
];

const OPTION: &str = "options/subtract-overhead";

fn the_header_names_it_and_the_filter_stays() -> Result<()> {
    let notice = |file| -> Result<Option<String>> {
        let mut lines = RFTRACE.lines(file)?.into_iter();
        Ok(lines.find(|line| line.starts_with("# subtract-overhead: ")))
    };
    let is_measured = |line: Option<String>| line.is_some_and(|l| l.ends_with("each traced call"));
    RFTRACE.set(OPTION, 0)?;
    Tracer::Graph.start()?;
    let patched = FTRACE.lines("enabled_functions")?.len();
    assert_eq!(
        (notice("trace")?, RFTRACE.read("overhead")?),
        (None, String::new())
    );
    RFTRACE.set(OPTION, 1)?;
    assert!(is_measured(notice("trace")?));
    assert!(RFTRACE.read("overhead")?.starts_with("call_inside: "));
    assert_eq!(FTRACE.lines("enabled_functions")?.len(), patched);
    assert_eq!(lines::traced("tree 1")?, TREE);
    RFTRACE.set("current_tracer", "call_graph")?;
    assert!(is_measured(notice("function_stats")?));
    RFTRACE.set(OPTION, 0)?;
    assert_eq!(notice("function_stats")?, None);
    assert_eq!(RFTRACE.read("error_log")?, "");
    Ok(())
}

/// Changing the option resets the call graph, so its rows show whether a read came before or after.
fn a_header_fits_its_figures_while_the_option_changes() -> Result<()> {
    RFTRACE.set("call_graph_size_kb", 64)?;
    RFTRACE.start("call_graph", "wl_leaf")?;
    for _ in 0..3 {
        RFTRACE.set(OPTION, 0)?;
        run("leaves 1")?;
        let change = std::thread::spawn(|| pin_to(1).and_then(|()| RFTRACE.set(OPTION, 1)));
        let mut has_changed = false;
        while !has_changed {
            has_changed = change.is_finished();
            let graph = RFTRACE.profile("call_graph")?;
            let subtracts = graph.header.contains("subtract-overhead");
            assert_eq!(subtracts, graph.rows.is_empty(), "{graph:?}");
        }
        task::join(change)?;
    }
    Ok(())
}

/// A calibration resets the call graph, so a late one would lose the first calls.
fn a_tracer_is_calibrated_before_it_has_a_function() -> Result<()> {
    RFTRACE.start("call_graph", "plugin_helper:mod:plugin_a")?;
    let calibration = RFTRACE.read("overhead")?;
    let plugin = Plugin::load("plugin_a")?;
    plugin.call(3)?;
    RFTRACE.set("tracing_on", 0)?;
    assert_eq!(call_graph::paths()?, ["plugin_helper [plugin_a] 3"]);
    assert!(calibration.starts_with("call_inside: "));

    RFTRACE.set("current_tracer", "nop")?;
    RFTRACE.set("hot_action", "promote")?;
    RFTRACE.start("call_graph", "wl_leaf")?;
    assert!(RFTRACE.read("overhead")?.starts_with("call_inside: "));
    Ok(())
}

fn a_module_that_comes_needs_no_new_calibration() -> Result<()> {
    RFTRACE.set("set_graph_notrace", "plugin_helper:mod:plugin_a")?;
    RFTRACE.start("function_graph", "wl_leaf *:mod:plugin_a")?;
    let calibration = RFTRACE.read("overhead")?;
    assert!(calibration.starts_with("call_inside: "));
    let _plugin = Plugin::load("plugin_a")?;
    RFTRACE.set("tracing_on", 0)?;
    assert_eq!(RFTRACE.read("overhead")?, calibration);
    Ok(())
}

/// A calibration calls `noop_fsync`. Each promotion shows that the worker has read the counts since one.
fn a_calibration_makes_no_function_hot() -> Result<()> {
    RFTRACE.set("hot_action", "promote")?;
    RFTRACE.start("function_graph", "noop_fsync wl_leaf wl_twig")?;
    run("leaves 1000")?;
    tiers::await_changes(&["promoted 1000 wl_leaf"])?;
    RFTRACE.set("max_graph_depth", 9)?;
    run("tree 1000")?;
    tiers::await_changes(&["promoted 1000 wl_leaf", "promoted 1000 wl_twig"])
}

/// The duration of a call that no interrupt meets, so that it repeats. `account` has those that do.
fn parents_time(tracer: &str) -> Result<Duration> {
    let once = |_| {
        RFTRACE.truncate("trace")?;
        run("shielded_parent 1000")?;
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
    RFTRACE.truncate("call_graph")?;
    // Making a call graph's nodes adds time to one round, and so can a ring's sync record.
    let times = (0..3).map(once).collect::<Result<Vec<_>>>()?;
    times.into_iter().min().context("no time")
}

fn a_parent_takes_as_long_as_with_untraced_children() -> Result<()> {
    RFTRACE.set("capture_when", EVERY_CALL)?;
    for tracer in ["function_graph", "call_graph", "capture"] {
        RFTRACE.start(tracer, "wl_parent")?;
        RFTRACE.set(OPTION, 1)?;
        let alone = parents_time(tracer)?;
        RFTRACE.set("set_ftrace_filter", "wl_parent wl_leaf")?;
        let corrected = parents_time(tracer)?;
        RFTRACE.set(OPTION, 0)?;
        let inflated = parents_time(tracer)?;
        print!("({tracer}: {alone:?}, {inflated:?}, {corrected:?}) ");
        assert!(inflated > 10 * alone);
        assert!(corrected.abs_diff(alone) <= alone / 10, "{tracer}");
    }
    Ok(())
}

fn filtered_out_calls_cost_nothing_either() -> Result<()> {
    RFTRACE.set("capture_when", EVERY_CALL)?;
    let mut faults = Vec::new();
    for tracer in ["function_graph", "call_graph", "capture"] {
        RFTRACE.start(tracer, "wl_parent")?;
        let alone = parents_time(tracer)?;
        RFTRACE.set("set_ftrace_filter", "wl_parent wl_leaf")?;
        for (file, value, default) in [
            ("max_graph_depth", "1", "0"),
            ("set_graph_notrace", "wl_leaf", ""),
            ("tracing_thresh", "1", "0"),
        ] {
            RFTRACE.set(file, value)?;
            let corrected = parents_time(tracer)?;
            RFTRACE.set(file, default)?;
            if corrected.abs_diff(alone) > alone / 10 {
                faults.push(format!("{tracer}, {file}: {corrected:?} for {alone:?}"));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
    Ok(())
}

fn a_threshold_compares_corrected_times() -> Result<()> {
    RFTRACE.start("function_graph", "wl_parent wl_leaf")?;
    RFTRACE.set("tracing_thresh", 100)?;
    let recorded = |children: u32| -> Result<usize> {
        RFTRACE.truncate("trace")?;
        (0..9).try_for_each(|_| run(format!("shielded_parent {children}")))?;
        Ok(RFTRACE.read("trace")?.matches("wl_parent").count())
    };
    // A leaf takes about 7 ns, and a hundred times that while it is traced.
    assert_eq!((recorded(1000)?, recorded(50_000)?), (0, 9));
    RFTRACE.set(OPTION, 0)?;
    assert_eq!(recorded(1000)?, 9);
    Ok(())
}

/// While it runs, another tracer on the calibration's function makes those calls dearer.
fn another_instance_leaves_no_cost_behind() -> Result<()> {
    let cost = || -> Result<u64> {
        let lines = RFTRACE.lines("overhead")?;
        let parts = lines
            .iter()
            .filter_map(|line| line.strip_prefix("call_")?.split_once(": "));
        parts.map(|(_, cost)| Ok(cost.parse::<u64>()?)).sum()
    };
    let calibrate = || RFTRACE.set(OPTION, 0).and_then(|()| RFTRACE.set(OPTION, 1));
    RFTRACE.start("function_graph", "wl_leaf noop_fsync")?;
    let alone = cost()?;
    for tracer in ["function", "function_graph"] {
        let other = Instance::create("other")?;
        other.start(tracer, "noop_fsync")?;
        calibrate()?;
        let beside = cost()?;
        assert_eq!(other.stats()?.seen(), 0, "{tracer} saw the calibration");
        drop(other);
        let after = cost()?;
        assert!(
            beside > alone * 11 / 10,
            "{tracer}: {beside} against {alone}"
        );
        assert!(
            after.abs_diff(alone) < alone / 50,
            "{tracer}: {after} against {alone}"
        );
    }
    Ok(())
}

fn a_hidden_interrupts_call_is_not_calibrated_as_a_traced_one() -> Result<()> {
    RFTRACE.set("options/funcgraph-irqs", 0)?;
    RFTRACE.start("call_graph", "wl_leaf")?;
    let lines = RFTRACE.lines("overhead")?;
    let cost = |name: &str| -> Result<u64> {
        let figure = lines.iter().find_map(|line| line.strip_prefix(name));
        Ok(figure.context("no such line")?.parse()?)
    };
    let traced = cost("call_inside: ")? + cost("call_outside: ")?;
    assert!(
        cost("hidden: ")?.abs_diff(traced) > traced / 50,
        "{lines:?}"
    );
    Ok(())
}
