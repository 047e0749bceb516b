// SPDX-License-Identifier: MIT OR Apache-2.0

//! `snapshot`.

use crate::support::background::Repeat;
use crate::support::lines::bodies;
use crate::support::*;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::Arc;

tests![
    a_snapshot_takes_the_events_of_every_cpu,
    a_snapshot_is_cleared_and_freed,
    a_snapshot_outlasts_a_buffer_that_wraps,
    a_snapshot_keeps_the_header_and_layout_of_its_tracer,
    no_snapshot_is_taken_between_two_tracers,
    snapshots_under_a_writer_lose_no_event,
    a_snapshot_during_an_open_is_not_mixed_with_the_one_before,
    a_spent_command_swallows_no_snapshot_by_hand,
];

const FILE: &str = "snapshot";

fn a_snapshot_takes_the_events_of_every_cpu() -> Result<()> {
    let far = Task::spawn("far", 1)?;
    for tracer in TRACERS {
        tracer.start()?;
        for trees in [1, 2] {
            run(format!("tree {trees}"))?;
            far.run("leaves 1")?;
            let before = RFTRACE.read("trace")?;
            assert_eq!(
                tracer.count_events(&before)?.shown,
                tracer.events(6 * trees + 1)
            );
            RFTRACE.set(FILE, 1)?;
            assert_eq!(bodies("trace")?, [""; 0]);
            // Reading consumes nothing.
            assert_eq!([RFTRACE.read(FILE)?, RFTRACE.read(FILE)?], [&before[..]; 2]);
        }
    }
    Ok(())
}

fn a_snapshot_is_cleared_and_freed() -> Result<()> {
    let assert_empty = |state: &str| -> Result<()> {
        let text = RFTRACE.read(FILE)?;
        assert!(
            text.contains(&format!("# * Snapshot is {state} *\n")),
            "{text}"
        );
        assert_eq!(bodies(FILE)?, [""; 0]);
        Ok(())
    };
    assert_empty("freed")?;
    Tracer::Function.start()?;
    for (value, state) in [(2, "allocated"), (0, "freed")] {
        RFTRACE.truncate("trace")?;
        run("tree 1")?;
        RFTRACE.set(FILE, 1)?;
        run("leaves 1")?;
        assert_refused(FILE, "now\n", Errno::INVAL)?;
        assert_eq!(bodies(FILE)?, TREE_CALLS);
        RFTRACE.set(FILE, value)?;
        assert_empty(state)?;
        assert_eq!(bodies("trace")?, ["wl_leaf <-workload_leaves"]);
    }
    Ok(())
}

fn a_snapshot_outlasts_a_buffer_that_wraps() -> Result<()> {
    RFTRACE.set("buffer_size_kb", 4)?;
    Tracer::Graph.start()?;
    run("tree 1")?;
    RFTRACE.set(FILE, 1)?;
    run("leaves 10000")?;
    assert!(RFTRACE.stats()?.overrun > 0);
    RFTRACE.truncate("trace")?;
    assert_eq!(bodies(FILE)?, TREE);
    Ok(())
}

fn a_snapshot_keeps_the_header_and_layout_of_its_tracer() -> Result<()> {
    for (tracer, other) in TRACERS.into_iter().zip(TRACERS.into_iter().rev()) {
        tracer.start()?;
        run("tree 1")?;
        RFTRACE.set("trace_marker", "here")?;
        let before = RFTRACE.read("trace")?;
        RFTRACE.set(FILE, 1)?;
        for later in [other.name(), "nop"] {
            RFTRACE.set("current_tracer", later)?;
            assert_eq!(RFTRACE.read(FILE)?, before, "under {later}");
        }
    }
    RFTRACE.set(FILE, 2)?;
    assert!(RFTRACE.read(FILE)?.starts_with("# tracer: nop\n"));
    Ok(())
}

/// ftrace waits for the old tracer's callbacks when the new tracer already writes.
fn no_snapshot_is_taken_between_two_tracers() -> Result<()> {
    Tracer::Function.start()?;
    let commands = "synchronize_rcu_tasks*:snapshot wl_spin:snapshot";
    RFTRACE.append("set_ftrace_filter", commands)?;
    run("tree 1")?;
    RFTRACE.set(FILE, 1)?;
    RFTRACE.set("current_tracer", "function_graph")?;
    assert_eq!(bodies(FILE)?, TREE_CALLS);

    run("tree 1")?;
    run("spin 1")?;
    assert!(RFTRACE
        .read(FILE)?
        .starts_with("# tracer: function_graph\n"));
    assert_eq!(bodies(FILE)?[..TREE.len()], TREE);
    Ok(())
}

/// The writer never rests, so that most snapshots find it in the middle of an event.
fn snapshots_under_a_writer_lose_no_event() -> Result<()> {
    RFTRACE.set("buffer_size_kb", 4)?;
    Tracer::Function.start()?;
    let take = || -> Result<u64> {
        RFTRACE.set(FILE, 1)?;
        let counts = Tracer::Function.count_events(&RFTRACE.read(FILE)?)?;
        Ok(counts.shown + counts.header.overwritten)
    };
    let mut taken = take()?;
    let calls = Arc::new(AtomicU64::new(0));
    let made = calls.clone();
    let writer = Repeat::on(1, move || {
        made.fetch_add(10_000, Relaxed);
        run("leaves 10000")
    });
    wait_until("the writer runs", || Ok(calls.load(Relaxed) > 0))?;
    for _ in 0..20 {
        taken += take()?;
    }
    drop(writer);
    assert_eq!(taken + take()?, calls.load(Relaxed));
    Ok(())
}

/// The open itself sets off the command, when it allocates the copy of the first CPU's buffer.
fn a_snapshot_during_an_open_is_not_mixed_with_the_one_before() -> Result<()> {
    let far = Task::spawn("far", 1)?;
    let on_both_cpus = |command| run(command).and_then(|()| far.run(command));
    Tracer::Function.start()?;
    on_both_cpus("tree 1")?;
    RFTRACE.set(FILE, 1)?;
    on_both_cpus("leaves 1")?;
    RFTRACE.append("set_ftrace_filter", "__vmalloc_node_noprof:snapshot:1")?;
    assert_eq!(bodies(FILE)?, ["wl_leaf <-workload_leaves"; 2]);
    Ok(())
}

fn a_spent_command_swallows_no_snapshot_by_hand() -> Result<()> {
    RFTRACE.set("buffer_size_kb", 4)?;
    RFTRACE.start("function", "wl_spin wl_tree:snapshot:0")?;
    let caller = Repeat::on(1, || run("tree 100"));
    for _ in 0..10 {
        RFTRACE.truncate("trace")?;
        run("spin 1")?;
        RFTRACE.set(FILE, 1)?;
        assert_eq!(bodies(FILE)?, ["wl_spin <-workload_spin"]);
    }
    drop(caller);
    Ok(())
}
