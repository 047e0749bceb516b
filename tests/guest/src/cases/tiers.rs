// SPDX-License-Identifier: MIT OR Apache-2.0

//! `hot_action`. Whether a call is below a fixed limit depends on the machine, so most of muting is
//! tested where nanoseconds count instructions, on calls that nothing interrupts.

use super::call_graph;
use crate::suite::COUNTED;
use crate::support::modules::Plugin;
use crate::support::*;
use rftrace_testkit::tracefs::Tracefs;

tests![
    hot_short_functions_are_muted_until_off.in_boot(COUNTED),
    roots_named_slow_and_long_functions_are_not.in_boot(COUNTED),
    the_cost_of_tracing_is_not_judged.in_boot(COUNTED),
    the_default_mutes_callers_after_their_children.in_boot(COUNTED),
    the_default_needs_no_counted_clock,
    a_call_that_is_asleep_protects_its_function.in_boot(COUNTED),
    a_muted_functions_time_is_its_callers.in_boot(COUNTED),
    a_call_returns_after_its_function_was_muted.in_boot(COUNTED),
    hot_functions_are_promoted_from_counting,
    calls_in_flight_stay_balanced,
    a_call_returns_after_promotion_has_begun,
    a_tier_leaves_with_its_module,
    unloading_stops_the_worker,
];

/// `TIER CALLS FUNCTION` for each change that is in force, sorted.
fn changes_of(tracefs: Tracefs) -> Result<Vec<String>> {
    let text = tracefs.read("hot_functions")?;
    let rows = text
        .lines()
        .skip(1)
        .map(|line| Vec::from_iter(line.split_whitespace()));
    let current = rows.filter(|row| row[1] == "-");
    let mut changes = Vec::from_iter(current.map(|row| [row[2], row[3], row[5]].join(" ")));
    changes.sort();
    Ok(changes)
}

pub fn await_changes(expected: &[&str]) -> Result<()> {
    await_changes_of(RFTRACE, expected)
}

pub fn await_changes_of(tracefs: Tracefs, expected: &[&str]) -> Result<()> {
    wait_until("the tiers change", || {
        Ok(changes_of(tracefs)?.len() >= expected.len())
    })?;
    assert_eq!(changes_of(tracefs)?, expected);
    Ok(())
}

fn start(action: &str, tracer: &str, filter: &str) -> Result<()> {
    RFTRACE.set("hot_threshold", 100)?;
    RFTRACE.set("hot_shorter_than_ns", 20_000)?;
    RFTRACE.set("hot_action", action)?;
    RFTRACE.start(tracer, filter)
}

/// The call graph's paths, with `T` for each time.
fn paths() -> Result<Vec<String>> {
    let is_time = |word: &str| {
        word.split_once('.')
            .is_some_and(|s| s.0.parse::<u64>().is_ok())
    };
    let hide = |word: &str| match is_time(word) {
        true => "T".to_owned() + word.trim_start_matches(|c: char| c != ')'),
        false => word.into(),
    };
    let path = |path: String| Vec::from_iter(path.split(' ').map(hide)).join(" ");
    Ok(call_graph::paths()?.into_iter().map(path).collect())
}

fn hot_short_functions_are_muted_until_off() -> Result<()> {
    start("mute", "function_graph", FUNCTIONS)?;
    let (filter, patched) = (
        RFTRACE.read("set_ftrace_filter")?,
        FTRACE.lines("enabled_functions")?,
    );
    run("shielded 34")?;
    await_changes(&["muted 102 wl_leaf"])?;
    let text = RFTRACE.read("trace")?;
    assert!(text.contains("# hot_action=mute from ") && text.contains(": wl_leaf [workload]\n"));
    assert!(text.contains("/* rftrace: muted wl_leaf [workload] */"));
    assert_eq!(FTRACE.lines("enabled_functions")?.len(), patched.len() - 1);
    assert_eq!(RFTRACE.read("set_ftrace_filter")?, filter);
    let without = [
        "wl_tree() {",
        "  wl_branch() {",
        "    wl_twig();",
        "  }",
        "}",
    ];
    assert_eq!(lines::traced("tree 1")?, without);

    RFTRACE.set("hot_action", "off")?;
    assert_eq!(lines::traced("tree 1")?, TREE);
    assert!(changes_of(RFTRACE)?.is_empty() && RFTRACE.read("trace")?.contains(" until "));
    Ok(())
}

fn roots_named_slow_and_long_functions_are_not() -> Result<()> {
    RFTRACE.set("set_graph_function", "wl_tree wl_parent")?;
    start("mute", "function_graph", "wl_* wl_twig")?;
    run("shielded 100")?;
    await_changes(&["muted 100 wl_branch", "muted 300 wl_leaf"])?;
    RFTRACE.append("set_ftrace_filter", "wl_leaf")?;
    assert_eq!(changes_of(RFTRACE)?, ["muted 100 wl_branch"]);

    RFTRACE.set("hot_action", "off")?;
    RFTRACE.truncate("set_graph_function")?;
    for (first, others) in [(60, 0), (30, 30)] {
        start("mute", "function_graph", "wl_spi[n] wl_lea[f]")?;
        run(format!("spin {first}"))?;
        (0..200).try_for_each(|_| run(format!("spin {others}")))?;
        run("shielded 34")?;
        await_changes(&["muted 102 wl_leaf"])?;
        RFTRACE.set("hot_action", "off")?;
    }
    Ok(())
}

/// The `mean_ns` of a function in `hot_functions`.
fn mean_of(function: &str) -> Result<u64> {
    let text = RFTRACE.read("hot_functions")?;
    let mut rows = text
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()));
    let row = rows.find(|row| row[5] == function);
    Ok(row.context("it has not changed")?[4].parse()?)
}

/// `wl_parent` takes some hundreds of instructions, and tracing its children tens of thousands. The
/// child is named, and so stays.
fn the_cost_of_tracing_is_not_judged() -> Result<()> {
    for tracer in ["function_graph", "call_graph", "capture"] {
        for subtracts in [1, 0] {
            RFTRACE.set("options/subtract-overhead", subtracts)?;
            start("mute", tracer, "wl_paren[t] wl_leaf wl_erran[d]")?;
            RFTRACE.set("hot_shorter_than_ns", 10_000)?;
            (0..100).try_for_each(|_| run("shielded_parent 200"))?;
            run("errands 100")?;
            await_changes(&["muted 100 wl_errand", "muted 100 wl_parent"])?;
            let mean = mean_of("wl_errand")?;
            assert!(mean < 30, "{tracer}: an empty function took {mean}");
            assert_eq!(
                RFTRACE.read("overhead")?.contains("call_inside"),
                subtracts == 1
            );
            RFTRACE.set("hot_action", "off")?;
        }
    }
    Ok(())
}

/// A spin of 5 us is long for a traced call of some hundreds of instructions.
fn the_default_mutes_callers_after_their_children() -> Result<()> {
    RFTRACE.set("hot_action", "mute")?;
    RFTRACE.start("function_graph", "wl_paren[t] wl_lea[f] wl_spi[n]")?;
    let calls =
        || (0..1000).try_for_each(|_| run("spin 5").and_then(|()| run("shielded_parent 20")));
    // No review comes between the calls, since this thread has real-time priority.
    calls()?;
    await_changes(&["muted 20000 wl_leaf"])?;
    calls()?;
    await_changes(&["muted 2000 wl_parent", "muted 20000 wl_leaf"])
}

/// On any machine, an empty function is short beside a traced call, and 100 us are not.
fn the_default_needs_no_counted_clock() -> Result<()> {
    RFTRACE.set("hot_action", "mute")?;
    RFTRACE.start("function_graph", "wl_lea[f] wl_spi[n]")?;
    (0..1000).try_for_each(|_| run("spin 100"))?;
    wait_until("the empty function is muted", || {
        run("leaves 10000")?;
        Ok(!changes_of(RFTRACE)?.is_empty())
    })?;
    let changes = changes_of(RFTRACE)?;
    assert!(
        matches!(&changes[..], [only] if only.ends_with(" wl_leaf")),
        "{changes:?}"
    );
    Ok(())
}

/// The worker looks several times while the hundred-and-first read sleeps.
fn a_call_that_is_asleep_protects_its_function() -> Result<()> {
    start("mute", "function_graph", "wl_rea[d] wl_lea[f]")?;
    run("reads 1000000")?;
    assert_eq!(changes_of(RFTRACE)?, ["muted 201 wl_leaf"]);
    Ok(())
}

fn calls_in_flight_stay_balanced() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 1)?;
    start("promote", "function_graph", "wl_park")?;
    RFTRACE.set("hot_threshold", 1)?;
    sleeper.park()?;
    await_changes(&["promoted 1 wl_park"])?;
    sleeper.release()?;
    assert_eq!(RFTRACE.stats()?.seen(), 1, "the marker alone");

    // A root is traced from the start, and only counted once it is none.
    RFTRACE.set("hot_action", "off")?;
    RFTRACE.set("set_graph_function", "wl_park")?;
    start("promote", "function_graph", "wl_park wl_twig")?;
    sleeper.park()?;
    RFTRACE.set("set_graph_function", "wl_twig")?;
    sleeper.release()?;
    assert_eq!(lines::bodies("trace")?, ["wl_park();"]);
    Ok(())
}

/// Nothing is hot yet, so the tracer is left without a function.
fn a_call_returns_after_promotion_has_begun() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 1)?;
    start("off", "function_graph", "wl_park")?;
    sleeper.park()?;
    RFTRACE.set("hot_action", "promote")?;
    sleeper.release()?;
    assert_eq!(lines::bodies("trace")?, ["wl_park();"]);
    Ok(())
}

/// The long call falls asleep before muting is on, so it does not protect its function.
fn a_call_returns_after_its_function_was_muted() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    let mut mute_during_a_call = |tracer| {
        start("off", tracer, "wl_erran[d]")?;
        sleeper.enter("long_errand")?;
        RFTRACE.set("hot_action", "mute")?;
        run("errands 100")?;
        await_changes(&["muted 100 wl_errand"])?;
        sleeper.release()?;
        run("errands 5")
    };

    mute_during_a_call("function_graph")?;
    let mut calls = lines::bodies("trace")?;
    calls.retain(|line| line.contains("wl_errand") && !line.contains("muted"));
    let short = ["wl_errand();"; 100];
    let expected = [&["wl_errand() {"][..], &short, &["} /* wl_errand */"]].concat();
    assert_eq!(calls, expected);

    mute_during_a_call("call_graph")?;
    assert_eq!(paths()?, ["wl_errand (muted at T) 101"]);
    Ok(())
}

fn a_muted_functions_time_is_its_callers() -> Result<()> {
    start("mute", "call_graph", "wl_twig wl_lea[f]")?;
    run("shielded 34")?;
    await_changes(&["muted 102 wl_leaf"])?;
    let before = RFTRACE.profile("call_graph")?.row("wl_twig")?.clone();
    run("shielded 6")?;
    let expected = [
        "wl_leaf (muted at T) 68",
        "wl_twig 40",
        "wl_twig;wl_leaf (muted at T) 34",
    ];
    assert_eq!(paths()?, expected);
    let after = RFTRACE.profile("call_graph")?.row("wl_twig")?.clone();
    assert_eq!(after.own - before.own, after.total - before.total);
    assert!(RFTRACE.read("call_graph_folded")?.contains(" (muted at "));

    RFTRACE.set("hot_action", "off")?;
    assert_eq!(paths()?, expected, "the counts are still partial");
    RFTRACE.truncate("call_graph")?;
    run("leaves 1")?;
    assert_eq!(paths()?, ["wl_leaf 1"]);
    Ok(())
}

fn hot_functions_are_promoted_from_counting() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 1)?;
    start("promote", "call_graph", FUNCTIONS)?;
    sleeper.park()?;
    run("tree 33")?;
    assert!(paths()?.is_empty());
    sleeper.release()?;
    await_changes(&["promoted 100 wl_leaf"])?;
    run("tree 2")?;
    assert_eq!(paths()?, ["wl_leaf (promoted at T) 6"]);

    RFTRACE.set("hot_action", "off")?;
    run("recurse 1")?;
    let expected = [
        "wl_leaf (promoted at T) 6",
        "wl_recurse (partial before T) 1",
    ];
    assert_eq!(paths()?, expected);
    RFTRACE.set("current_tracer", "nop")?;
    assert_eq!(FTRACE.read("enabled_functions")?, "");
    Ok(())
}

fn a_tier_leaves_with_its_module() -> Result<()> {
    start(
        "promote",
        "function",
        "wl_leaf *_helper:mod:plugin_a *_helper:mod:plugin_b",
    )?;
    let first = Plugin::load("plugin_a")?;
    first.call(100)?;
    await_changes(&["promoted 100 plugin_helper"])?;
    drop(first);
    assert!(changes_of(RFTRACE)?.is_empty());
    assert!(RFTRACE.read("hot_functions")?.ends_with(" [plugin_a]\n"));
    RFTRACE.truncate("trace")?;
    Plugin::load("plugin_b")?.call(5)?;
    assert_eq!(RFTRACE.stats()?.seen(), 0);
    Ok(())
}

fn unloading_stops_the_worker() -> Result<()> {
    start("promote", "function_graph", FUNCTIONS)?;
    run("tree 100")?;
    modules::unload()?;
    modules::assert_nothing_left()
}
