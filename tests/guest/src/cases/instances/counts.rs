// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each instance counts exactly, whatever runs, starts or stops beside it.

use super::model::*;
use crate::suite::LATE_CPUS;
use crate::support::background::{KernelTracer, Repeat, Storm};
use crate::support::modules::Plugin;
use crate::support::system::Knob;
use crate::support::*;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::Arc;

tests![
    twelve_different_setups_run_at_once,
    random_setups_change_beside_each_other,
    no_call_is_missed_while_others_start_stop_and_go,
    a_call_in_flight_returns_only_to_those_that_saw_it_begin,
    they_run_beside_the_kernels_tracers,
    each_counts_every_interrupt_of_a_storm,
    each_follows_a_module_that_comes_and_goes,
    each_traces_a_cpu_that_comes_late.in_boot(LATE_CPUS),
];

fn twelve_different_setups_run_at_once() -> Result<()> {
    let [function, graph, call_graph, capture] = RECORDING_TRACERS.map(Setup::of);
    #[rustfmt::skip]
    let setups = [
        graph,
        function,
        call_graph,
        capture,
        Setup { filter: "wl_leaf wl_slow", tasks: Tasks::Pid(1), ..function },
        Setup { filter: "wl_tree wl_twig", tasks: Tasks::NotracePid(0), ..graph },
        Setup { max_depth: 2, tasks: Tasks::Cpumask(1), ..graph },
        Setup { has_threshold: true, ..graph },
        Setup { graph_function: "wl_branch", graph_notrace: "wl_twig", ..graph },
        Setup { filter: "wl_branch wl_leaf", tasks: Tasks::Pid(0), ..call_graph },
        Setup { max_depth: 3, graph_notrace: "wl_outer", ..call_graph },
        Setup { graph_function: "wl_twig", tasks: Tasks::NotracePid(1), ..capture },
    ];
    let callers = Callers::spawn()?;
    let instances = create_many(setups.len() - 1)?;
    let all = [RFTRACE].into_iter().chain(instances.iter().map(|it| **it));
    let all = Vec::from_iter(setups.into_iter().zip(all));
    for (setup, tracefs) in &all {
        setup.apply(*tracefs, &callers)?;
    }
    (0..3).try_for_each(|_| callers.run_round())?;
    all.iter()
        .try_for_each(|(setup, tracefs)| setup.check(*tracefs, 3))
}

fn create_many(count: usize) -> Result<Vec<Instance>> {
    let create = |index: usize| Instance::create(&index.to_string());
    (0..count).map(create).collect()
}

fn random_setups_change_beside_each_other() -> Result<()> {
    change_at_random(8, 6)
}

/// Gives one of `count` instances a new setup so many times, and checks all of them after each.
pub fn change_at_random(count: usize, changes: u32) -> Result<()> {
    let (mut rng, callers) = (seeded()?, Callers::spawn()?);
    let mut running = Vec::new();
    for instance in create_many(count)? {
        let setup = Setup::random(&mut rng);
        setup.apply(*instance, &callers)?;
        running.push((instance, setup));
    }
    for _ in 0..changes {
        let index = rng.usize(..count);
        let (instance, setup) = &mut running[index];
        if rng.bool() {
            instance.remove()?;
            std::fs::create_dir(instance.path(""))?;
        }
        *setup = Setup::random(&mut rng);
        setup.apply(**instance, &callers)?;

        callers.run_round()?;
        for (instance, setup) in &running {
            setup.check(**instance, 1)?;
            clear(**instance)?;
        }
    }
    Ok(())
}

/// Makes trees without a rest while `disturb` runs, and checks that no instance has missed a call.
fn assert_exact_during(instances: &[Instance], disturb: impl FnOnce() -> Result<()>) -> Result<()> {
    let trees = Arc::new(AtomicU64::new(0));
    let made = trees.clone();
    let caller = Repeat::on(1, move || {
        made.fetch_add(20, Relaxed);
        run("tree 20")
    });
    disturb()?;
    drop(caller);

    let trees = trees.load(Relaxed);
    for instance in instances {
        let is_capture = instance.read("current_tracer")? == "capture\n";
        let calls = if is_capture { trees } else { 6 * trees };
        assert_eq!(calls_seen(**instance)?, calls, "{:?}", **instance);
        clear(**instance)?;
    }
    Ok(())
}

/// ftrace and fgraph call a lone user in another way than several, so each tracer also starts out that way.
fn no_call_is_missed_while_others_start_stop_and_go() -> Result<()> {
    let visit = |tracers: &[&str]| {
        let visitor = Instance::create("visitor")?;
        for tracer in tracers {
            start_small(*visitor, tracer, "wl_tree wl_leaf")?;
        }
        visitor.set("set_ftrace_filter", "wl_twig")
    };
    let mut instances = one_of_each(FUNCTIONS)?;
    assert_exact_during(&instances, || {
        visit(&["function", "function_graph", "nop", "call_graph"])
    })?;
    instances.clear();

    for tracer in RECORDING_TRACERS {
        let alone = Instance::create("alone")?;
        start_small(*alone, tracer, FUNCTIONS)?;
        assert_exact_during(&[alone], || visit(&[tracer]))?;
    }
    Ok(())
}

fn a_call_in_flight_returns_only_to_those_that_saw_it_begin() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 1)?;
    let start = |name, tracer| {
        let instance = Instance::create(name)?;
        start_small(*instance, tracer, FUNCTIONS).map(|()| instance)
    };
    let parking = ["wl_parker() {", "  wl_park();", "  wl_leaf();", "}"];

    let leaving = start("leaving", "function_graph")?;
    let (graph, capture) = (
        start("graph", "function_graph")?,
        start("capture", "capture")?,
    );
    sleeper.park()?;
    // The next instance is likely to get its place in the module's table, and its memory.
    drop(leaving);
    let late = start("late", "function_graph")?;
    sleeper.release()?;
    assert_eq!(graph.graph_trace()?.outline(), parking);
    assert_eq!(late.graph_trace()?.outline(), ["wl_leaf();"]);
    let trees = capture.captured("trace")?;
    assert_eq!(
        Vec::from_iter(trees.iter().map(|it| it.outline())),
        [parking]
    );

    // The call begins among several instances and ends with one, and then the other way round.
    graph.truncate("trace")?;
    sleeper.park()?;
    drop((capture, late));
    sleeper.release()?;
    sleeper.park()?;
    let late = start("late", "function_graph")?;
    sleeper.release()?;
    assert_eq!(graph.graph_trace()?.outline(), parking.repeat(2));
    assert_eq!(late.graph_trace()?.outline(), ["wl_leaf();"]);
    Ok(())
}

fn they_run_beside_the_kernels_tracers() -> Result<()> {
    let (callers, setups) = (Callers::spawn()?, RECORDING_TRACERS.map(Setup::of));
    let [function, graph, ..] = setups;
    // Callbacks run newest first, so one of the kernel's comes before the instances and one after.
    let _kernel_graph = KernelTracer::start(graph.tracer, graph.filter)?;
    let instances = one_of_each(graph.filter)?;
    let kernel_function = Instance::create_in(FTRACE, "function")?;
    kernel_function.start(function.tracer, function.filter)?;

    callers.run_round()?;
    for (setup, instance) in setups.iter().zip(&instances) {
        setup.check(**instance, 1)?;
    }
    function.check(*kernel_function, 1)?;
    graph.check(FTRACE, 1)
}

fn each_counts_every_interrupt_of_a_storm() -> Result<()> {
    const TREES: u64 = 3000;
    let instances = one_of_each(FUNCTIONS)?;
    let storm = Storm::start(1000)?;
    run(format!("tree {TREES}"))?;
    let interrupts: u64 = storm.stop()?.iter().sum();
    ensure!(interrupts > 0, "the storm had no interrupt");

    let (calls, roots) = (6 * TREES + 2 * interrupts, TREES + interrupts);
    assert_eq!(calls_seen_by(&instances)?, [calls, calls, calls, roots]);
    nesting::check_whole(&instances[1].graph_trace()?, own_pid())
}

fn each_follows_a_module_that_comes_and_goes() -> Result<()> {
    let instances = one_of_each("plugin_helper:mod:plugin_a")?;
    RFTRACE.start("function_graph", "plugin_helper:mod:plugin_b")?;
    for (plugin, calls) in [("plugin_a", 3), ("plugin_b", 5)] {
        Plugin::load(plugin)?.call(calls)?;
    }
    assert_eq!(calls_seen_by(&instances)?, [3; 4]);

    // Clearing one buffer must not let go of the names that another still needs.
    assert_eq!(RFTRACE.graph_trace()?.count("plugin_helper [plugin_b]"), 5);
    clear(RFTRACE)?;
    drop(Plugin::load("plugin_b")?);
    let name = "plugin_helper [plugin_a]";
    assert_eq!(instances[1].graph_trace()?.count(name), 3);
    assert_eq!(instances[2].profile("call_graph")?.row(name)?.calls, 3);
    Ok(())
}

fn each_traces_a_cpu_that_comes_late() -> Result<()> {
    // More than the smallest buffer holds, which is all that a CPU has until it is online.
    const CALLS: u64 = 5000;
    let instances = one_of_each("wl_leaf")?;
    let _online = Knob::cpu_online(2, true)?;
    Task::spawn("late", 2)?.run(&format!("leaves {CALLS}"))?;
    assert_eq!(calls_seen_by(&instances)?, [CALLS; 4]);
    for instance in &instances {
        assert_eq!(instance.stats()?.lost(), 0);
    }
    Ok(())
}
