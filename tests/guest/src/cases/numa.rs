// SPDX-License-Identifier: MIT OR Apache-2.0

//! A CPU's memory lies on its NUMA node. CPU 1 is on node 1, and starts offline.

use crate::suite::TWO_NODES;
use crate::support::system::Knob;
use crate::support::*;
use std::fs;

tests![each_cpus_memory_is_on_its_node.in_boot(TWO_NODES)];

/// The KiB of the module's large allocations that are on node 1.
fn remote_kb() -> Result<u64> {
    let areas = fs::read_to_string("/proc/vmallocinfo")?;
    let ours = areas.lines().filter(|line| line.contains("[rftrace]"));
    let counts = ours.filter_map(|line| line.split(' ').find_map(|it| it.strip_prefix("N1=")));
    counts.map(|pages| Ok(4 * pages.parse::<u64>()?)).sum()
}

#[track_caller]
fn assert_adds(kb: u64, action: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = remote_kb()?;
    action()?;
    let added = remote_kb()?.saturating_sub(before);
    assert!((kb * 9 / 10..kb * 5 / 4).contains(&added), "{added} KiB");
    Ok(())
}

fn each_cpus_memory_is_on_its_node() -> Result<()> {
    // This thread is on node 0, which is where the kernel would put all of it.
    assert_eq!(fs::read_to_string("/sys/devices/system/cpu/online")?, "0\n");
    RFTRACE.set("buffer_size_kb", 4000)?;
    RFTRACE.set("call_graph_size_kb", 8000)?;
    RFTRACE.start("call_graph", FUNCTIONS)?;
    let mut online = None;
    assert_adds(4000 + 8000, || {
        Knob::cpu_online(1, true).map(|it| online = Some(it))
    })?;

    RFTRACE.set("current_tracer", "nop")?;
    assert_adds(6000, || RFTRACE.set("buffer_size_kb", 10_000))?;
    assert_adds(10_000, || RFTRACE.set("snapshot", 1))?;
    RFTRACE.set("call_graph_size_kb", 16_000)?;
    // The new call graph replaces the old one.
    assert_adds(16_000 - 8000, || {
        RFTRACE.set("current_tracer", "call_graph")
    })?;

    Tracer::Graph.start()?;
    assert_adds(520, || RFTRACE.set("hot_action", "mute"))
}
