// SPDX-License-Identifier: MIT OR Apache-2.0

//! `stop_on_close`, which ends an instance's cost when its owner has gone.

use super::model::{calls_seen_by, one_of_each};
use crate::support::background::Process;
use crate::support::*;
use std::process::Command;

tests![
    the_last_close_stops_its_tracer_and_no_other,
    a_kill_stops_the_tracer_its_triggers_and_its_probes,
    an_open_for_reading_stops_nothing,
];

const FILE: &str = "stop_on_close";

fn the_last_close_stops_its_tracer_and_no_other() -> Result<()> {
    RFTRACE.start("function_graph", "wl_leaf")?;
    let instances = one_of_each("wl_leaf")?;
    for (index, instance) in instances.iter().enumerate() {
        let file = instance.create(FILE)?;
        drop((file.try_clone()?, instance.create(FILE)?));
        run("leaves 1")?;
        assert_eq!(calls_seen_by(&instances[index..])?[0], index as u64 + 1);
        drop(file);
        assert_eq!(instance.read("current_tracer")?, "nop\n");
    }
    assert_eq!(RFTRACE.graph_trace()?.outline(), ["wl_leaf();"; 4]);

    instances[0].set("current_tracer", "function")?;
    run("leaves 2")?;
    assert_eq!(calls_seen_by(&instances[..1])?, [2], "it starts again");
    Ok(())
}

fn a_kill_stops_the_tracer_its_triggers_and_its_probes() -> Result<()> {
    let instance = Instance::create("killed")?;
    instance.set("options/record-sched", 1)?;
    instance.set("options/record-errors", 1)?;
    instance.set("capture_when", "error")?;
    instance.set("hot_action", "mute")?;
    instance.start("capture", "wl_leaf wl_twig:stacktrace")?;
    let owner = Process::spawn(
        Command::new("sleep")
            .arg("1000")
            .stdin(instance.create(FILE)?),
    )?;
    assert_ne!(FTRACE.read("enabled_functions")?, "");
    assert_eq!(errno_of(instance.remove()), Some(Errno::BUSY));

    drop(owner);
    assert_eq!(FTRACE.read("enabled_functions")?, "");
    // A probe that is left would be called for the sleep, or for the error.
    instance.truncate("trace")?;
    run("tree 1")?;
    run("sleep 1000")?;
    assert_eq!(errno_of(std::fs::read("/missing")), Some(Errno::NOENT));
    assert_eq!(instance.stats()?.bytes, 0);
    instance.remove()
}

/// As `grep -r` would, beside the owner and without one.
fn an_open_for_reading_stops_nothing() -> Result<()> {
    let instance = Instance::create("read")?;
    instance.start("function", FUNCTIONS)?;
    instance.open(FILE)?;
    let _owner = instance.create(FILE)?;
    instance.open(FILE)?;
    run("tree 1")?;
    assert_eq!(instance.function_trace()?.calls(), TREE_CALLS);
    Ok(())
}
