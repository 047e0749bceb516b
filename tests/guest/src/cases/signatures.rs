// SPDX-License-Identifier: MIT OR Apache-2.0

//! A traced call gets its arguments and gives its result untouched, on every path through the hook.
//! The workload compares them itself, and fails its command if one differs.

use super::instances::model::{calls_seen, clear, start_small, RECORDING_TRACERS};
use crate::suite::PARALLEL;
use crate::support::background::{Repeat, Storm};
use crate::support::system::Knob;
use crate::support::*;

tests![
    recorded_calls_keep_their_arguments_and_results,
    so_do_calls_that_take_a_slow_path_or_are_turned_away,
    so_do_calls_that_find_the_return_stack_full,
    so_do_calls_on_cpus_that_run_at_once.in_boot(PARALLEL),
];

const ROUNDS: u64 = 2000;
/// The calls in each round of `signatures`.
const CALLS: u64 = 6;

/// What [`calls_seen`] gives for so many rounds and interrupts.
fn expected(tracer: &str, rounds: u64, interrupts: u64) -> u64 {
    if tracer == "capture" {
        rounds + interrupts
    } else {
        CALLS * rounds + 2 * interrupts
    }
}

/// Runs a command in a storm, and returns the number of interrupts.
fn in_storm(command: impl FnOnce() -> Result<()>) -> Result<u64> {
    let storm = Storm::start(500)?;
    command()?;
    Ok(storm.stop()?.iter().sum())
}

fn recorded_calls_keep_their_arguments_and_results() -> Result<()> {
    // It preempts the calls, which a callback then has to put off until its end.
    let _rival = Repeat::on(0, || {
        sleep(Duration::from_micros(500));
        Ok(())
    });
    for tracer in RECORDING_TRACERS {
        start_small(RFTRACE, tracer, FUNCTIONS)?;
        hook::assert_hooked(&["wl_on_stack", "wl_pair"])?;
        clear(RFTRACE)?;
        let interrupts = in_storm(|| run(format!("signatures {ROUNDS}")))?;
        let expected = expected(tracer, ROUNDS, interrupts);
        assert_eq!(calls_seen(RFTRACE)?, expected, "{tracer}");
    }
    Ok(())
}

fn so_do_calls_that_take_a_slow_path_or_are_turned_away() -> Result<()> {
    let pid = own_pid().to_string();
    // Each setting, and how many calls of a round `function` and `function_graph` then record.
    let settings = [
        ("options/func-args", "1", [CALLS, CALLS]),
        ("options/funcgraph-args", "1", [CALLS, CALLS]),
        ("options/funcgraph-retval", "1", [CALLS, CALLS]),
        ("trace_clock", "mono", [CALLS, CALLS]),
        ("set_ftrace_pid", &pid, [CALLS, CALLS]),
        ("set_ftrace_pid", "1", [0, 0]),
        ("set_process", "1", [0, 0]),
        ("set_ftrace_notrace_pid", &pid, [0, 0]),
        ("tracing_cpumask", "2", [0, 0]),
        ("tracing_on", "0", [0, 0]),
        ("set_graph_function", "wl_on_stack", [CALLS, 2]),
        ("set_graph_notrace", "wl_on_stack", [CALLS, CALLS - 2]),
        ("max_graph_depth", "1", [CALLS, 1]),
    ];
    for (index, tracer) in TRACERS.into_iter().enumerate() {
        tracer.start()?;
        for (file, value, calls) in settings {
            RFTRACE.set(file, value)?;
            RFTRACE.truncate("trace")?;
            run("signatures 200").with_context(|| format!("{tracer:?} with {file}"))?;
            let seen = calls_seen(RFTRACE)?;
            assert_eq!(seen, 200 * calls[index], "{tracer:?} with {file}={value}");
            settings::record_everything()?;
        }
    }
    Ok(())
}

fn so_do_calls_that_find_the_return_stack_full() -> Result<()> {
    const DEPTH: u64 = 200;
    Tracer::Graph.start()?;
    let interrupts = in_storm(|| run(format!("buried {ROUNDS}")))?;
    let (stats, calls) = (RFTRACE.stats()?, DEPTH + CALLS * ROUNDS + 2 * interrupts);
    assert!(stats.skipped > CALLS * ROUNDS, "{stats:?}");
    assert_eq!(stats.seen() + 2 * stats.skipped, 2 * calls, "{stats:?}");
    RFTRACE.truncate("trace")?;
    run("tree 1")?;
    assert_eq!(RFTRACE.graph_trace()?.outline(), TREE);
    Ok(())
}

/// Four tasks keep changing CPUs, and one of them is not traced.
fn so_do_calls_on_cpus_that_run_at_once() -> Result<()> {
    const TURNS: u64 = 20;
    let work = |task: &Task| {
        (0..TURNS).try_for_each(|turn| {
            task.run(&format!("signatures {ROUNDS}"))?;
            task.run(&format!("migrate {}", (turn + u64::from(task.pid)) % 2))
        })
    };
    RFTRACE.set("set_ftrace_notrace", "wl_migrate wl_leaf")?;
    for tracer in RECORDING_TRACERS {
        let mut tasks = Result::<Vec<_>>::from_iter((0..4).map(|_| Task::spawn("caller", 0)))?;
        RFTRACE.set("set_ftrace_notrace_pid", tasks[0].pid)?;
        start_small(RFTRACE, tracer, FUNCTIONS)?;
        clear(RFTRACE)?;
        let online = Knob::cpu_online(1, true)?;
        std::thread::scope(|scope| {
            let threads = tasks.iter_mut().map(|task| scope.spawn(move || work(task)));
            let mut threads = Vec::from_iter(threads).into_iter();
            threads.try_for_each(|thread| thread.join().expect("a caller has failed"))
        })?;
        drop(online);
        let expected = expected(tracer, 3 * TURNS * ROUNDS, 0);
        assert_eq!(calls_seen(RFTRACE)?, expected, "{tracer}");
    }
    Ok(())
}
