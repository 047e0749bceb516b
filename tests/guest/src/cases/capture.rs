// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `capture` tracer: slow calls, and its bounds.

use crate::support::background::Storm;
use crate::support::task::Crowd;
use crate::support::*;
use rftrace_testkit::capture::{self, Tree};
use rftrace_testkit::tracefs::Tracefs;

tests![
    one_slow_read_among_thousands_is_kept_whole,
    a_tree_stays_whole_while_others_run,
    interrupts_add_no_lines_to_a_tree,
    a_tree_that_is_too_big_is_folded,
    open_calls_that_outgrow_a_tree_are_marked,
    calls_that_are_still_running_are_stored_on_request,
    a_call_without_room_is_counted,
    the_pipe_streams_trees,
    conditions_read_back_and_bad_ones_are_refused,
];

pub const EVERY_CALL: &str = "slower_than 0ns";

pub fn start(root: &str, conditions: &str) -> Result<()> {
    RFTRACE.set("set_graph_function", root)?;
    RFTRACE.set("capture_when", conditions)?;
    RFTRACE.start("capture", FUNCTIONS)
}

pub fn only_tree(file: &str) -> Result<Tree> {
    let mut trees = RFTRACE.captured(file)?;
    ensure!(
        trees.len() == 1,
        "not one tree: {:#?}",
        Vec::from_iter(trees.iter().map(|tree| &tree.heading))
    );
    Ok(trees.remove(0))
}

/// The calls, and those that were kept, incomplete and without room.
pub fn counts() -> Result<Vec<u64>> {
    counts_of(RFTRACE)
}

pub fn counts_of(tracefs: Tracefs) -> Result<Vec<u64>> {
    let lines = tracefs.lines("capture_stats")?;
    let count = |line: &String| Ok(line.split_once(": ").context("no count")?.1.parse()?);
    lines.iter().map(count).collect()
}

fn one_slow_read_among_thousands_is_kept_whole() -> Result<()> {
    // As events, the reads after the slow one would fill this many times over.
    RFTRACE.set("buffer_size_kb", 16)?;
    start("wl_read", "slower_than 100ms")?;
    let whole = timed(|| run("reads 100001"))?;
    let mut trees = RFTRACE.captured("trace")?;
    assert_eq!(counts()?, [5000, trees.len() as u64, 0, 0]);
    // A stalled CPU can make another read slow, but it must then be shown as slow.
    for tree in &trees {
        assert_between(tree.duration, millis(100), whole);
    }
    trees.retain(|tree| tree.summary().starts_with("4 calls"));
    let lines = [
        "wl_read() {",
        "  wl_leaf();",
        "  wl_sleep();",
        "  wl_leaf();",
        "}",
    ];
    assert_eq!(Vec::from_iter(trees.iter().map(Tree::outline)), [lines]);
    assert!(trees[0].lines[4].starts_with("} /* wl_read "));
    assert_eq!(trees[0].pid, own_pid());
    Ok(())
}

fn a_tree_stays_whole_while_others_run() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    start("wl_parker wl_migrate wl_tree", "slower_than 3600s")?;
    sleeper.park()?;
    run("tree 20000")?;
    RFTRACE.set("capture_when", EVERY_CALL)?;
    let mut mask = rustix::thread::CpuSet::new();
    mask.set(1);
    let pid = rustix::process::Pid::from_raw(sleeper.pid as i32);
    rustix::thread::sched_setaffinity(pid, &mask)?;
    sleeper.release()?;
    run("migrate 1")?;

    let trees = RFTRACE.captured("per_cpu/cpu1/trace")?;
    let parker = ["wl_parker() {", "  wl_park();", "  wl_leaf();", "}"];
    let migrant = ["wl_migrate() {", "  wl_leaf();", "  wl_leaf();", "}"];
    let seen = Vec::from_iter(trees.iter().map(|tree| (tree.pid, tree.outline())));
    assert_eq!(
        seen,
        [(sleeper.pid, parker.into()), (own_pid(), migrant.into())]
    );
    assert_eq!(counts()?, [20_002, 2, 0, 0]);
    Ok(())
}

fn interrupts_add_no_lines_to_a_tree() -> Result<()> {
    start("wl_tree wl_interrupted", EVERY_CALL)?;
    (0..3).try_for_each(|kind| run(format!("interrupt {kind}")))?;
    let storm = Storm::start(300)?;
    run("tree 500")?;
    storm.stop()?;
    let trees = RFTRACE.captured("trace")?;
    let expected = [vec![vec!["wl_interrupted();"]; 3], vec![TREE.to_vec(); 500]].concat();
    assert_same(&Vec::from_iter(trees.iter().map(Tree::outline)), &expected);
    Ok(())
}

fn a_tree_that_is_too_big_is_folded() -> Result<()> {
    start("wl_parent wl_marathon", EVERY_CALL)?;
    run("parent 1000")?;
    assert_eq!(only_tree("trace")?.outline().len(), 1002);

    // The limit is the setting, or else the buffer that the tree goes to.
    for (tree_kb, buffer_kb) in [(512, 1408), (4, 1408), (512, 16)] {
        RFTRACE.set("capture_tree_kb", tree_kb)?;
        RFTRACE.set("buffer_size_kb", buffer_kb)?;
        RFTRACE.truncate("trace")?;
        run("marathon 50")?;
        let tree = only_tree("trace")?;
        assert_eq!(tree.calls()?, 1 + 50 * 1001 + 3 + 20 * 1002, "{tree:?}");
        assert!(tree.summary().ends_with(" more folded"), "{tree:?}");
        let is_sleep =
            |line: &String| line.starts_with("    wl_sleep();") && line.contains("/* blocked ");
        assert!(tree.lines.iter().any(is_sleep), "{tree:?}");
        assert_eq!(counts()?, [1, 1, 0, 0]);
    }
    Ok(())
}

fn open_calls_that_outgrow_a_tree_are_marked() -> Result<()> {
    RFTRACE.set("capture_tree_kb", 1)?;
    start("", EVERY_CALL)?;
    run("linger 40")?;
    let tree = only_tree("trace")?;
    assert!(
        tree.summary().contains("incomplete: no room for "),
        "{tree:?}"
    );
    assert!(tree
        .lines
        .iter()
        .any(|line| line.trim().starts_with("/* no room for ")));
    assert_eq!(counts()?, [1, 1, 1, 0]);
    Ok(())
}

fn calls_that_are_still_running_are_stored_on_request() -> Result<()> {
    assert_refused("capture_running", "new\n", Errno::INVAL)?;
    let (mut sleeper, mut spinner) = (Task::spawn("sleeper", 0)?, Task::spawn("spinner", 1)?);
    start("wl_parker wl_hog", "slower_than 3600s")?;
    assert_refused("capture_running", "some\n", Errno::INVAL)?;
    sleeper.park()?;
    spinner.hog()?;
    let stored_after = |request| -> Result<Vec<Tree>> {
        RFTRACE.truncate("trace")?;
        RFTRACE.set("capture_running", request)?;
        assert_eq!(RFTRACE.read("capture_running")?, "done\n");
        let mut trees = RFTRACE.captured("trace")?;
        trees.sort_by_key(|tree| tree.pid != sleeper.pid);
        Ok(trees)
    };
    assert!(stored_after("new")?.is_empty());
    RFTRACE.set("capture_when", EVERY_CALL)?;
    for (request, count) in [("new", 2), ("new", 0), ("all", 2), ("new", 0)] {
        let trees = stored_after(request)?;
        let seen = Vec::from_iter(trees.iter().map(|tree| (tree.pid, tree.outline())));
        let expected = [
            (sleeper.pid, vec!["wl_parker() {", "  wl_park();", "}"]),
            (spinner.pid, vec!["wl_hog();"]),
        ];
        assert_eq!(seen, expected[..count]);
        assert!(trees
            .iter()
            .all(|tree| tree.summary().ends_with(", still running")));
    }
    assert_eq!(counts()?, [0; 4]);
    Ok(())
}

fn a_call_without_room_is_counted() -> Result<()> {
    RFTRACE.set("in_flight_size_kb", 4)?;
    start("wl_parker", EVERY_CALL)?;
    drop(Crowd::park(10)?);
    assert_eq!(counts()?, [2, 2, 0, 8]);
    assert!(RFTRACE.read("trace")?.contains("no room: 8\n"));
    Ok(())
}

fn the_pipe_streams_trees() -> Result<()> {
    start("wl_tree", EVERY_CALL)?;
    let mut cat = pipe::Cat::start()?;
    for _ in 0..2 {
        run("tree 1")?;
        let trees = capture::trees(&cat.lines(1 + TREE.len())?)?;
        assert_eq!(Vec::from_iter(trees.iter().map(Tree::outline)), [TREE]);
    }
    Ok(())
}

fn conditions_read_back_and_bad_ones_are_refused() -> Result<()> {
    let file = "capture_when";
    RFTRACE.write(file, "\u{feff}errno 2 \r\n\r\nslower_than 1.5ms\r\nerror")?;
    let all = ["slower_than 1500us", "error", "errno ENOENT"];
    assert_eq!(RFTRACE.lines(file)?, all);
    RFTRACE.append(file, "!error")?;
    assert_eq!(RFTRACE.lines(file)?, [all[0], all[2]]);
    for bad in ["slow\n", "slower_than 5\n", "errno EWHAT\n", "errno 4096\n"] {
        assert_refused(file, bad, Errno::INVAL)?;
    }
    RFTRACE.set(file, "slower_than")?;
    assert!(RFTRACE.read("error_log")?.contains("takes a time"));
    assert_eq!(RFTRACE.lines(file)?, [all[0], all[2]]);
    Ok(())
}
