// SPDX-License-Identifier: MIT OR Apache-2.0

//! `insmod` with its parameters, and `rmmod` at awkward moments.

use crate::support::background::Repeat;
use crate::support::modules::{assert_nothing_left, load, unload};
use crate::support::system::{files_of, KernelLog, PathDescriptors, GONE};
use crate::support::task::Crowd;
use crate::support::*;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::Arc;

tests![
    any_open_file_refuses_the_unload,
    a_path_descriptor_cannot_be_reopened_after_the_unload,
    an_idle_load_has_the_default_settings.unloaded(),
    parameters_choose_the_tracer_filter_and_size.unloaded(),
    a_bad_parameter_fails_the_load_and_leaves_nothing.unloaded(),
    tasks_may_sleep_in_traced_calls_across_unload_and_reload.unloaded(),
    opens_that_race_with_the_unload_fail_cleanly.unloaded(),
];

fn any_open_file_refuses_the_unload() -> Result<()> {
    Tracer::Graph.start()?;
    for name in files_of(RFTRACE)? {
        let _file = RFTRACE.open(&name)?;
        assert_eq!(errno_of(unload()), Some(Errno::WOULDBLOCK), "{name}");
    }
    run("tree 1")?;
    assert_eq!(RFTRACE.graph_trace()?.outline(), TREE);
    Ok(())
}

fn a_path_descriptor_cannot_be_reopened_after_the_unload() -> Result<()> {
    let descriptors = PathDescriptors::hold(RFTRACE)?;
    unload()?;
    descriptors.assert_dead();
    load("tracer=nop")?;
    descriptors.assert_dead();
    Ok(())
}

fn an_idle_load_has_the_default_settings() -> Result<()> {
    assert_nothing_left()?;
    let log = KernelLog::follow()?;
    load("tracer=nop")?;
    assert_eq!(announcements(&log)?, [""; 0]);
    assert_eq!(FTRACE.read("enabled_functions")?, "");
    // The other tests take the defaults from the module's own tables. These are documented.
    let numbers = [
        ("buffer_size_kb", 1408),
        ("call_graph_size_kb", 8192),
        ("capture_tree_kb", 512),
        ("hot_threshold", 1000),
        ("in_flight_size_kb", 2048),
        ("max_graph_depth", 0),
        ("tracing_thresh", 0),
    ];
    for (file, default) in numbers {
        assert_eq!(RFTRACE.read(file)?, format!("{default}\n"), "{file}");
    }
    assert_eq!(RFTRACE.read("hot_shorter_than_ns")?, "auto\n");
    let mut options = RFTRACE.lines("trace_options")?;
    options.retain(|option| !option.starts_with("no"));
    let expected = "print-parent overwrite irq-info funcgraph-cpu funcgraph-overhead \
        funcgraph-duration funcgraph-irqs sleep-time subtract-overhead";
    assert_eq!(options.join(" "), expected);

    let fresh = state()?;
    reset()?;
    assert_eq!(fresh, state()?);
    Ok(())
}

fn parameters_choose_the_tracer_filter_and_size() -> Result<()> {
    let log = KernelLog::follow()?;
    load("tracer=function filter=wl_tw*,wl_branch buffer_size_kb=40")?;
    run("tree 1")?;
    assert_eq!(
        RFTRACE.function_trace()?.callees(),
        ["wl_branch", "wl_twig"]
    );
    assert_eq!(RFTRACE.read("buffer_size_kb")?, "40\n");
    assert_eq!(RFTRACE.lines("set_ftrace_filter")?.len(), 2);

    let lines = announcements(&log)?;
    let [line] = &lines[..] else {
        panic!("{lines:?}")
    };
    let (what, stop) = line.split_once("; to stop: ").context(line.clone())?;
    assert_eq!(what, "tracing 2 functions with function");
    ensure!(Command::new("sh").args(["-c", stop]).status()?.success());
    assert_eq!(FTRACE.read("enabled_functions")?, "");
    Ok(())
}

/// What rftrace has logged. The first load also makes the kernel say that it is tainted.
pub fn announcements(log: &KernelLog) -> Result<Vec<String>> {
    let news = log.news()?;
    let messages = news
        .lines()
        .filter_map(|line| Some(line.split_once(";rftrace: ")?.1));
    Ok(messages
        .filter(|it| !it.contains("taint"))
        .map(String::from)
        .collect())
}

fn a_bad_parameter_fails_the_load_and_leaves_nothing() -> Result<()> {
    let log = KernelLog::follow()?;
    for (parameter, errno, cause) in [
        ("tracer=bogus", Errno::INVAL, "bogus"),
        ("hook=bpf", Errno::INVAL, "not auto or ftrace"),
        ("filter=wl_leaf,no_such_*", Errno::INVAL, "no_such_*"),
        ("buffer_size_kb=0", Errno::INVAL, "buffer_size_kb"),
        ("buffer_size_kb=many", Errno::INVAL, "buffer_size_kb"),
        ("buffer_size_kb=4000000", Errno::NOMEM, "memory"),
    ] {
        assert_eq!(errno_of(load(parameter)), Some(errno), "{parameter}");
        let news = log.news()?;
        assert!(news.contains(cause), "{parameter} logged {news:?}");
        assert_nothing_left()?;
    }
    Ok(())
}

fn tasks_may_sleep_in_traced_calls_across_unload_and_reload() -> Result<()> {
    load("filter=wl_*")?;
    let crowd = Crowd::park(8)?;
    assert_eq!(RFTRACE.graph_trace()?.count("wl_park [workload]"), 8);
    unload()?;
    assert_nothing_left()?;
    drop(crowd);

    let mut sleeper = Task::spawn("sleeper", 0)?;
    load("filter=wl_*")?;
    sleeper.park()?;
    unload()?;
    load("filter=wl_*")?;
    sleeper.release()?;
    RFTRACE.truncate("trace")?;
    sleeper.run("tree 1")?;
    assert_eq!(RFTRACE.graph_trace()?.outline(), TREE);
    Ok(())
}

fn opens_that_race_with_the_unload_fail_cleanly() -> Result<()> {
    race_opens_with_unloads(2)
}

pub fn race_opens_with_unloads(rounds: u32) -> Result<()> {
    for _ in 0..rounds {
        load("tracer=nop buffer_size_kb=1")?;
        let opened = Arc::new(AtomicU32::new(0));
        // One opener runs beside the unload, and the other preempts it or is preempted by it.
        let _openers = [(0, "tracing_on"), (1, "per_cpu/cpu0/trace")].map(|(cpu, name)| {
            let opened = opened.clone();
            Repeat::on(cpu, move || {
                match errno_of(RFTRACE.open(name)) {
                    None => drop(opened.fetch_add(1, Relaxed)),
                    Some(errno) => ensure!(GONE.contains(&errno), "opening {name}: {errno}"),
                }
                Ok(())
            })
        });
        wait_until("files are opened", || Ok(opened.load(Relaxed) > 20))?;
        wait_until("no file is open", || match errno_of(unload()) {
            None => Ok(true),
            Some(Errno::WOULDBLOCK) => Ok(false),
            Some(errno) => Err(errno).context("unloading"),
        })?;
    }
    assert_nothing_left()
}
