// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `call_graph` tracer when its memory is full, and while things change under it.

use super::call_graph::{paths, start, top, tree_paths, with_parts};
use crate::suite::LATE_CPUS;
use crate::support::background::Repeat;
use crate::support::system::{memory_kb, Knob};
use crate::support::task::Crowd;
use crate::support::*;
use rustix::process::{setrlimit, Resource, Rlimit};

tests![
    a_full_tree_folds_into_overflow,
    calls_without_room_are_counted,
    the_pool_grows_with_a_crowd_and_is_given_back,
    ten_thousand_blocked_threads_hide_nothing,
    memory_follows_the_online_cpus.in_boot(LATE_CPUS),
    calls_that_are_too_deep_are_counted,
    it_is_read_and_reset_while_calls_run,
];

fn a_full_tree_folds_into_overflow() -> Result<()> {
    RFTRACE.set("call_graph_size_kb", 1)?;
    start()?;
    let whole = timed(|| run("linger 20"))?;
    run("tree 10")?;
    let tree = with_parts("call_graph")?;
    tree.check_sums()?;
    assert_eq!(tree.calls(), 20 + 60);
    assert_between(tree.rows[0].total, millis(20), whole);
    let overflows = tree.rows.iter().filter(|row| row.function == "[overflow]");
    let folded: u64 = overflows.map(|row| row.calls).sum();
    let notice = format!("by a full call_graph_size_kb: {folded}\n");
    assert!(folded > 60 && tree.header.contains(&notice), "{tree:?}");

    let functions = RFTRACE.profile("function_stats")?;
    let expected = [
        "wl_branch 10",
        "wl_leaf 30",
        "wl_linger 20",
        "wl_tree 10",
        "wl_twig 10",
    ];
    assert_eq!(functions.paths(), expected);
    assert_eq!(functions.row("wl_linger")?.total, tree.rows[0].total);
    assert!(!functions.header.contains("by a full"), "{functions:?}");
    Ok(())
}

fn calls_without_room_are_counted() -> Result<()> {
    RFTRACE.set("in_flight_size_kb", 4)?;
    RFTRACE.start("call_graph", "wl_park")?;
    drop(Crowd::park(10)?);
    assert_eq!(paths()?, ["[overflow] 6", "wl_park 4"]);
    let header = RFTRACE.profile("call_graph")?.header;
    assert!(header.contains("in_flight_size_kb: 6\n"), "{header}");
    drop(Crowd::park(4)?);
    assert_eq!(paths()?, ["[overflow] 6", "wl_park 8"], "room comes back");
    let functions = RFTRACE.profile("function_stats")?;
    assert_eq!(functions.paths(), ["wl_park (6 calls not timed) 14"]);
    Ok(())
}

/// Each of a crowd's threads has the workload open.
pub fn allow_many_files() -> Result<()> {
    let (current, maximum) = (Some(20_000), Some(20_000));
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

fn mapped_mb() -> Result<u64> {
    Ok(memory_kb("VmallocUsed")? / 1024)
}

fn the_pool_grows_with_a_crowd_and_is_given_back() -> Result<()> {
    RFTRACE.start("call_graph", "wl_park")?;
    allow_many_files()?;
    // The pool starts with room for 2,048 and the threads that there are.
    let crowd = Crowd::park(2500)?;
    assert_eq!(paths()?, ["wl_park 2500"]);
    let during = mapped_mb()?;
    RFTRACE.set("current_tracer", "nop")?;
    RFTRACE.truncate("call_graph")?;
    assert!(during - mapped_mb()? >= 2 * 8 + 5);
    drop(crowd);
    Ok(())
}

fn ten_thousand_blocked_threads_hide_nothing() -> Result<()> {
    allow_many_files()?;
    let _threads = Knob::set("/proc/sys/kernel/threads-max", "20000")?;
    let _crowd = Crowd::park(10_000)?;
    RFTRACE.start("call_graph", "wl_park wl_leaf")?;
    run("leaves 20")?;
    assert_eq!(
        paths()?,
        ["wl_leaf 20", "wl_park (begun before the trace) 0"]
    );
    let tree = RFTRACE.profile("call_graph")?;
    assert!(!tree.header.contains("by a full"), "{}", tree.header);
    Ok(())
}

fn memory_follows_the_online_cpus() -> Result<()> {
    // What the command's first use leaves behind is no part of the tracer.
    top("-l wl_leaf -d 1ms")?;
    let before = mapped_mb()?;
    start()?;
    let one = mapped_mb()? - before;
    assert!((9..14).contains(&one), "{one} MB for one CPU of eight");
    let online = Knob::cpu_online(1, true)?;
    Task::spawn("late", 1)?.run("tree 100")?;
    let second = RFTRACE.profile("per_cpu/cpu1/call_graph")?;
    assert_eq!(second.paths(), tree_paths(100));
    assert!(mapped_mb()? >= before + one + 8);
    drop(online);

    RFTRACE.set("current_tracer", "nop")?;
    RFTRACE.truncate("call_graph")?;
    let before = mapped_mb()?;
    top("-l wl_leaf -d 1ms")?;
    assert!(mapped_mb()? <= before + 1, "top keeps its call graph");
    Ok(())
}

fn calls_that_are_too_deep_are_counted() -> Result<()> {
    start()?;
    run("recurse 200")?;
    let tree = RFTRACE.profile("call_graph")?;
    let notice = format!("full return stack: {}\n", 200 - tree.calls());
    assert!(tree.header.contains(&notice), "{}", tree.header);
    Ok(())
}

fn it_is_read_and_reset_while_calls_run() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    RFTRACE.set("call_graph_size_kb", 64)?;
    start()?;
    sleeper.park()?;
    let caller = Repeat::on(1, || run("tree 100").and_then(|()| run("sleep 200")));
    for _ in 0..3 {
        (0..3).try_for_each(|_| paths().map(drop))?;
        RFTRACE.truncate("call_graph")?;
    }
    drop(caller);
    RFTRACE.truncate("call_graph")?;
    sleeper.release()?;
    run("tree 3")?;
    let parker = "wl_parker (begun before the trace)";
    let recovered = [" 0", ";wl_leaf 1", ";wl_park (begun before the trace) 0"];
    let recovered = recovered.map(|rest| format!("{parker}{rest}"));
    assert_eq!(paths()?, [&recovered[..], &tree_paths(3)].concat());
    Ok(())
}
