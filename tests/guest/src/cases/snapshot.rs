// SPDX-License-Identifier: MIT OR Apache-2.0

//! `snapshot`.

use crate::support::background::Repeat;
use crate::support::lines::bodies;
use crate::support::*;

tests![
    a_snapshot_takes_the_events_of_every_cpu,
    a_snapshot_is_cleared_and_freed,
    a_snapshot_outlasts_a_buffer_that_wraps,
    snapshots_under_a_writer_lose_no_event,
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
            assert_eq!(tracer.tally(&before)?.shown, tracer.events(6 * trees + 1));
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

fn snapshots_under_a_writer_lose_no_event() -> Result<()> {
    Tracer::Function.start()?;
    let writer = std::thread::spawn(|| {
        pin_to(1)?;
        (0..200).try_for_each(|_| run("leaves 50").map(|()| sleep(millis(1))))
    });
    let take = || -> Result<u64> {
        RFTRACE.set(FILE, 1)?;
        Ok(Tracer::Function.tally(&RFTRACE.read(FILE)?)?.shown)
    };
    let mut taken = 0;
    while !writer.is_finished() {
        taken += take()?;
    }
    task::join(writer)?;
    assert_eq!(taken + take()?, 200 * 50);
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
