// SPDX-License-Identifier: MIT OR Apache-2.0

//! What is written to one instance, or read from it, leaves the others alone.

use super::model::{calls_seen_by, start_small};
use crate::cases::tiers::await_changes_of;
use crate::suite::COUNTED;
use crate::support::settings::{changed_settings, state_of};
use crate::support::*;

tests![
    no_setting_is_shared_or_inherited,
    buffers_readers_and_logs_are_apart,
    a_trigger_acts_on_its_own_instance,
    each_follows_its_own_tasks_children,
    promoting_in_one_hides_nothing_from_another,
    muting_in_one_hides_nothing_from_another.in_boot(COUNTED),
];

/// Two instances that run `tracer` on the workload's functions.
fn pair(tracer: &str) -> Result<[Instance; 2]> {
    let pair = [Instance::create("one")?, Instance::create("other")?];
    for instance in &pair {
        start_small(**instance, tracer, FUNCTIONS)?;
    }
    Ok(pair)
}

fn no_setting_is_shared_or_inherited() -> Result<()> {
    let defaults = state()?;
    let (changed, sibling) = (Instance::create("changed")?, Instance::create("sibling")?);
    for (tracefs, others) in [(*changed, [RFTRACE, *sibling]), (RFTRACE, [*sibling; 2])] {
        for (file, value) in changed_settings()? {
            let before = tracefs.read(file)?;
            tracefs.set(file, value)?;
            assert_ne!(tracefs.read(file)?, before, "{file}");
        }
        for other in others {
            assert_eq!(state_of(other)?, defaults, "{other:?}");
        }
    }
    assert_eq!(state_of(*Instance::create("later")?)?, defaults);
    Ok(())
}

fn buffers_readers_and_logs_are_apart() -> Result<()> {
    let [one, other] = pair("function")?;
    let changes = other.read("changes")?;
    let _reader = other.open("trace_pipe")?;
    one.set("buffer_size_kb", 1)?;
    run("tree 1000")?;
    assert!(one.stats()?.lost() > 0);

    // Each of these would show in the other's text, or take from it.
    one.set("trace_marker", "mine")?;
    assert_eq!(errno_of(one.set("current_tracer", "x")), Some(Errno::INVAL));
    one.set("options/pause-on-trace", 1)?;
    let pause = one.open("trace")?;
    run("tree 1")?;
    drop(pause);
    one.set("tracing_on", 0)?;
    run("tree 1")?;
    assert!(one.read("trace_pipe")?.ends_with(": mine\n"));
    one.set("snapshot", 1)?;
    one.set("trace_clock", "mono")?;
    one.truncate("trace")?;

    assert_same(&other.function_trace()?.calls(), &TREE_CALLS.repeat(1002));
    assert_eq!(other.read("changes")?, changes);
    assert_ne!(one.read("error_log")?, "");
    for tracefs in [*other, RFTRACE] {
        assert_eq!(tracefs.read("error_log")?, "");
    }
    assert_eq!(RFTRACE.stats()?.seen(), 0);
    Ok(())
}

fn a_trigger_acts_on_its_own_instance() -> Result<()> {
    let [one, other] = pair("function")?;
    one.set("set_ftrace_filter", "wl_leaf wl_twig:traceoff")?;
    other.set("set_ftrace_filter", "wl_leaf wl_twig:snapshot:1")?;
    RFTRACE.start("function", "wl_leaf")?;
    run("tree 2")?;
    assert_eq!(RFTRACE.function_trace()?.count("wl_leaf"), 6);
    assert_eq!(other.function_trace()?.count("wl_leaf"), 5);
    assert_eq!(one.function_trace()?.count("wl_leaf"), 1);
    Ok(())
}

fn each_follows_its_own_tasks_children() -> Result<()> {
    let instances = pair("function_graph")?;
    for instance in &instances {
        instance.set("set_ftrace_pid", own_pid())?;
    }
    instances[1].set("options/function-fork", 1)?;
    run("leaves 1")?;
    Task::spawn("child", 1)?.run("leaves 10")?;
    assert_eq!(calls_seen_by(&instances)?, [1, 11]);
    Ok(())
}

fn promoting_in_one_hides_nothing_from_another() -> Result<()> {
    let instances = pair("call_graph")?;
    instances[0].set("hot_threshold", 100)?;
    instances[0].set("hot_action", "promote")?;
    run("leaves 100")?;
    await_changes_of(*instances[0], &["promoted 100 wl_leaf"])?;
    run("tree 1")?;
    assert_eq!(calls_seen_by(&instances)?, [3, 106]);
    Ok(())
}

fn muting_in_one_hides_nothing_from_another() -> Result<()> {
    let instances = pair("call_graph")?;
    instances[0].set("hot_threshold", 100)?;
    instances[0].set("hot_shorter_than_ns", 20_000)?;
    instances[0].set("hot_action", "mute")?;
    run("shielded 34")?;
    await_changes_of(*instances[0], &["muted 102 wl_leaf"])?;
    run("shielded 1")?;
    assert_eq!(calls_seen_by(&instances)?, [34 * 6 + 3, 35 * 6]);
    Ok(())
}
