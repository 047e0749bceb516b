// SPDX-License-Identifier: MIT OR Apache-2.0

//! `set_ftrace_pid`.

use crate::support::*;
use std::io::Write;

tests![
    only_listed_tasks_are_traced,
    the_list_reads_back_sorted,
    a_task_that_has_exited_selects_nothing,
    depth_recovers_when_a_task_is_dropped_inside_a_call,
    bad_pids_are_refused,
    the_list_has_a_limit,
];

const FILE: &str = "set_ftrace_pid";

fn only_listed_tasks_are_traced() -> Result<()> {
    let (near, far) = (Task::spawn("near", 0)?, Task::spawn("far", 1)?);
    for tracer in TRACERS {
        // The digits of the result say which of the three tasks were traced.
        let traced_calls = || -> Result<u64> {
            RFTRACE.truncate("trace")?;
            run("leaves 100")?;
            near.run("leaves 10")?;
            far.run("leaves 1")?;
            Ok(tracer.count_events(&RFTRACE.read("trace")?)?.shown / tracer.events(1))
        };
        RFTRACE.set(FILE, near.pid)?;
        tracer.start()?;
        assert_eq!(traced_calls()?, 10);
        RFTRACE.append(FILE, far.pid)?;
        assert_eq!(traced_calls()?, 11);
        RFTRACE.append(FILE, format!("!{}", near.pid))?;
        assert_eq!(traced_calls()?, 1);
        RFTRACE.set(FILE, own_pid())?;
        assert_eq!(traced_calls()?, 100);
        RFTRACE.append(FILE, format!("!{}", own_pid()))?;
        assert_eq!(RFTRACE.read(FILE)?, "#### no tasks enabled ####\n");
        assert_eq!(traced_calls()?, 0);
        RFTRACE.truncate(FILE)?;
        assert_eq!(traced_calls()?, 111);
    }
    Ok(())
}

fn the_list_reads_back_sorted() -> Result<()> {
    assert_eq!(RFTRACE.read(FILE)?, "no pid\n");
    let mut file = RFTRACE.create(FILE)?;
    file.write_all("\u{feff}4194303 30\r\n\r\n1 30 2".as_bytes())?;
    file.write_all(b"00")?;
    drop(file);
    assert_eq!(RFTRACE.read(FILE)?, "1\n30\n200\n4194303\n");
    RFTRACE.set(FILE, "")?;
    assert_eq!(RFTRACE.read(FILE)?, "no pid\n");
    Ok(())
}

fn a_task_that_has_exited_selects_nothing() -> Result<()> {
    let task = Task::spawn("brief", 0)?;
    let entry = format!("/proc/self/task/{}", task.pid);
    RFTRACE.set(FILE, task.pid)?;
    Tracer::Function.start()?;
    task.run("tree 1")?;
    drop(task);
    wait_until("the task exits", || Ok(!std::fs::exists(&entry)?))?;
    run("leaves 1")?;
    Task::spawn("later", 0)?.run("leaves 1")?;
    assert_eq!(RFTRACE.function_trace()?.calls(), TREE_CALLS);
    Ok(())
}

fn depth_recovers_when_a_task_is_dropped_inside_a_call() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    Tracer::Graph.start()?;
    sleeper.park()?;
    RFTRACE.set(FILE, own_pid())?;
    sleeper.release()?;
    RFTRACE.set(FILE, sleeper.pid)?;
    RFTRACE.truncate("trace")?;
    sleeper.run("tree 1")?;
    assert_eq!(RFTRACE.graph_trace()?.outline(), TREE);
    Ok(())
}

fn bad_pids_are_refused() -> Result<()> {
    RFTRACE.set(FILE, 1)?;
    for words in [
        "4194304",
        "-1",
        "7 bash",
        "1.5",
        "!",
        "99999999999999999999",
    ] {
        assert_refused(FILE, format!("{words}\n"), Errno::INVAL)?;
    }
    Ok(())
}

fn the_list_has_a_limit() -> Result<()> {
    let others = |count| (0..count).map(|index| format!("{}\n", 100_000 + 3 * index));
    assert_refused(FILE, String::from_iter(others(65_537)), Errno::TOOBIG)?;

    let list = format!("{}\n", own_pid()) + &String::from_iter(others(65_535));
    RFTRACE.write(FILE, &list)?;
    assert!(RFTRACE.read(FILE)? == list, "the list reads back changed");
    Tracer::Function.start()?;
    Task::spawn("other", 0)?.run("leaves 1")?;
    run("tree 1")?;
    assert_eq!(RFTRACE.function_trace()?.calls(), TREE_CALLS);
    Ok(())
}
