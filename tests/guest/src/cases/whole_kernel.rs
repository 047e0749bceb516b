// SPDX-License-Identifier: MIT OR Apache-2.0

//! Every function traced. Patching them all takes seconds, so each test does much with one start.

use crate::support::background::{Load, Storm};
use crate::support::system::{Knob, KMEMLEAK};
use crate::support::*;
use std::path::Path;

tests![
    a_plain_insmod_graphs_everything.unloaded(),
    the_function_tracer_takes_everything,
    a_call_graph_of_everything_survives_hotplug_and_muting,
    a_call_graph_of_the_core_survives_hotplug_and_muting,
];

/// On a slow host, interrupts and their scattered durations can fill a tree of the default size.
const AMPLE_TREE_KB: u32 = 48 << 10;

fn start_storm() -> Result<Storm> {
    // Traced whole on the debug kernel, an interrupt takes milliseconds. More would starve all tasks.
    let is_debug = Path::new(KMEMLEAK).exists();
    Storm::start(if is_debug { 25_000 } else { 5000 })
}

/// Survives load, interrupts and hotplug, then stops with a tree and an NMI among the last events.
fn exercise(tracer: Tracer) -> Result<()> {
    RFTRACE.set("buffer_size_kb", 32)?;
    drop(Knob::cpu_online(1, false)?);

    let load = Load::start()?;
    let storm = start_storm()?;
    let nmis = counters()?.interrupts[2];
    wait_until("NMIs arrive", || Ok(counters()?.interrupts[2] > nmis + 30))?;
    storm.stop()?;
    load.stop()?;

    // Reading makes events far faster than it shows them, and must end all the same.
    assert!(tracer.count_events(&RFTRACE.read("trace")?)?.shown > 1000);

    // One CPU is enough to hold the end, whatever the other does meanwhile.
    RFTRACE.set("per_cpu/cpu0/buffer_size_kb", 512)?;
    run("tree 1")?;
    run("interrupt 2")?;
    RFTRACE.set("tracing_on", 0)?;

    // A callback that had seen tracing on may still be writing, until a grace period has passed.
    rustix::thread::membarrier(rustix::thread::MembarrierCommand::Global)?;
    let (counts, stats) = (
        tracer.count_events(&RFTRACE.read("trace")?)?,
        RFTRACE.stats()?,
    );
    assert_eq!((counts.shown, counts.lost), (stats.entries, stats.lost()));
    assert_eq!(counts.header.overwritten, stats.overrun);
    Ok(())
}

fn a_plain_insmod_graphs_everything() -> Result<()> {
    let log = system::KernelLog::follow()?;
    modules::load("")?;
    let lines = super::loading::announcements(&log)?;
    let says_all = |line: &str| {
        line.starts_with("tracing all ")
            && line.contains(" functions with function_graph; to stop: echo nop ")
    };
    assert!(matches!(&lines[..], [line] if says_all(line)), "{lines:?}");
    assert_eq!(RFTRACE.read("current_tracer")?, "function_graph\n");
    exercise(Tracer::Graph)?;
    let trace = RFTRACE.graph_trace()?;
    assert_eq!(trace.count("wl_tree [workload]"), 1);
    assert!(trace.count("wl_nmi [workload]") > 0 && trace.count("vfs_write") >= 3);
    nesting::check_tail(&trace)?;
    profile_and_capture_everything()?;
    modules::unload()?;
    modules::assert_nothing_left()
}

/// Changing between the graph tracers patches nothing.
fn profile_and_capture_everything() -> Result<()> {
    let work = || -> Result<()> {
        let storm = start_storm()?;
        ensure!(std::process::Command::new("true").status()?.success());
        run("tree 1")?;
        run("fail 22")?;
        run("interrupt 2")?;
        storm.stop()?;
        RFTRACE.set("tracing_on", 0)
    };
    RFTRACE.set("call_graph_size_kb", AMPLE_TREE_KB)?;
    RFTRACE.set("current_tracer", "call_graph")?;
    RFTRACE.set("tracing_on", 1)?;
    work()?;
    let functions = RFTRACE.profile("function_stats")?;
    assert_eq!(functions.row("wl_leaf")?.calls, 3);
    assert!(functions.row("wl_nmi")?.calls > 0);
    let paths = RFTRACE.profile("per_cpu/cpu0/call_graph")?.paths();
    let path = paths.iter().find(|path| path.ends_with(";wl_tree 1"));
    assert!(
        path.is_some_and(|path| path.contains(";vfs_write;")),
        "{path:?}"
    );

    RFTRACE.set("set_graph_function", "wl_mount")?;
    RFTRACE.set("capture_when", "error")?;
    RFTRACE.set("current_tracer", "capture")?;
    RFTRACE.set("tracing_on", 1)?;
    work()?;
    assert!(super::capture::only_tree("trace")?
        .heading
        .ends_with("from wl_check"));
    Ok(())
}

fn a_call_graph_of_everything_survives_hotplug_and_muting() -> Result<()> {
    mute_a_call_graph_under_load()
}

/// Each batch makes ftrace allocate and free an entry for every site that stays. With all of them,
/// KASAN, kmemleak and the emulator make that slow enough to wake the kernel's watchdogs.
fn a_call_graph_of_the_core_survives_hotplug_and_muting() -> Result<()> {
    let core = "wl_* vfs_* *_fault *schedule* *wake_up* *_softirq* hrtimer_* cpuhp_* *_cpu_* \
        kmem_cache_* kfree mutex_* copy_* exit_* do_exit kernel_clone";
    RFTRACE.set("set_ftrace_filter", core)?;
    mute_a_call_graph_under_load()
}

fn mute_a_call_graph_under_load() -> Result<()> {
    // A high limit mutes many functions in few batches, each of which is slow under KASAN.
    RFTRACE.set("hot_shorter_than_ns", 40_000)?;
    RFTRACE.set("hot_action", "mute")?;
    RFTRACE.set("call_graph_size_kb", AMPLE_TREE_KB)?;
    RFTRACE.set("current_tracer", "call_graph")?;
    drop(Knob::cpu_online(1, false)?);
    let (load, storm) = (Load::start()?, start_storm()?);
    wait_until("functions are muted", || {
        Ok(RFTRACE.lines("hot_functions")?.len() > 1)
    })?;
    run("tree 1")?;
    storm.stop()?;
    load.stop()?;
    RFTRACE.set("current_tracer", "nop")?;
    let functions = RFTRACE.profile("function_stats")?;
    assert_eq!(functions.row("wl_leaf")?.calls, 3);
    assert!(functions.header.contains("muted at"));
    Ok(())
}

fn the_function_tracer_takes_everything() -> Result<()> {
    RFTRACE.set("current_tracer", "function")?;
    exercise(Tracer::Function)?;
    let trace = RFTRACE.function_trace()?;
    RFTRACE.set("current_tracer", "nop")?;

    let mut calls = trace.calls();
    assert!(calls.contains(&"vfs_write <-ksys_write".into()));
    assert!(calls.contains(&"wl_nmi <-claim_nmi".into()));
    calls.retain(|call| TREE_CALLS.contains(&&call[..]));
    assert_eq!(calls, TREE_CALLS);
    let is_name =
        |name: &str| name.starts_with(|first: char| first.is_alphabetic() || first == '_');
    let nameless = trace.events().find(|event| !is_name(&event.caller));
    assert_eq!(nameless, None);
    Ok(())
}
