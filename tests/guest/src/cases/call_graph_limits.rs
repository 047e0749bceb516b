// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `call_graph` tracer when its memory is full, and while things change under it.

use super::call_graph::{paths, start, tree_paths};
use crate::support::background::Repeat;
use crate::support::task::Crowd;
use crate::support::*;

tests![
    a_full_tree_folds_into_overflow,
    calls_without_room_are_counted,
    calls_that_are_too_deep_are_counted,
    it_is_read_and_reset_while_calls_run,
];

fn a_full_tree_folds_into_overflow() -> Result<()> {
    RFTRACE.set("call_graph_size_kb", 1)?;
    start()?;
    let whole = timed(|| run("linger 20"))?;
    run("tree 10")?;
    let tree = RFTRACE.profile("call_graph")?;
    tree.check_sums()?;
    assert_eq!(tree.calls(), 20 + 60);
    assert_between(tree.rows[0].total, millis(20), whole);
    let overflows = tree.rows.iter().filter(|row| row.function == "[overflow]");
    let folded: u64 = overflows.map(|row| row.calls).sum();
    let notice = format!("by a full call_graph_size_kb: {folded}\n");
    assert!(folded > 60 && tree.header.contains(&notice), "{tree:?}");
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
    let recovered = [format!("{parker} 0"), format!("{parker};wl_leaf 1")];
    assert_eq!(paths()?, [&recovered[..], &tree_paths(3)].concat());
    Ok(())
}
