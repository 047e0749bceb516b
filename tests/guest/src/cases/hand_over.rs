// SPDX-License-Identifier: MIT OR Apache-2.0

//! Another user of ftrace comes and goes beside rftrace, and rftrace beside it. A site that gets a
//! second user changes from rftrace's trampoline to ftrace's, and back, while calls go on.

mod parties;

use crate::support::background::Repeat;
use crate::support::*;
use parties::{Bpf, LivePatch, Party, Probe, ProbeEvent, Tracing, SHARED};
use rftrace_testkit::bpf::Attach;
use std::fs;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::Arc;

tests![
    ftraces_function_on_the_same_function,
    ftraces_graph_on_the_same_function,
    an_instance_on_the_same_function,
    kprobes_on_the_same_function,
    an_fprobe_on_the_same_function,
    bpf_on_the_same_function,
    a_live_patch_on_the_same_function,
    ftraces_tracers_on_another_function,
    an_instance_on_another_function,
    kprobes_on_another_function,
    an_fprobe_on_another_function,
    bpf_on_another_function,
    a_live_patch_on_another_function,
    a_live_patch_sees_through_traced_calls,
];

/// What rftrace traces. Its neighbour is always on [`SHARED`].
type Functions = &'static [&'static str];
const SAME: Functions = &["wl_caller", SHARED, "wl_callee"];
const AROUND: Functions = &["wl_caller", "wl_callee"];

/// What goes on during a change.
#[derive(Clone, Copy)]
struct Traffic {
    /// A task keeps calling on each. Two would not do, since BPF leaves out a call while its program
    /// is preempted on that CPU.
    cpus: &'static [usize],
    /// Whether another task sleeps inside the functions.
    has_sleeper: bool,
}

const BUSY: Traffic = Traffic {
    cpus: &[0, 1],
    has_sleeper: true,
};
/// A live patch waits for a sleeper. And on 6.12 it rewrites thousands of static calls one by one,
/// each of which would wait for another emulated CPU's turn to end.
const LIGHT: Traffic = Traffic {
    cpus: &[0],
    has_sleeper: false,
};

/// Makes a change while tasks keep calling, and checks that `resident` has seen each call once.
fn change_beside<T>(
    resident: &mut dyn Party,
    traffic: Traffic,
    change: impl FnOnce() -> Result<T>,
) -> Result<T> {
    const BATCH: u64 = 20;
    let (mut task, rounds) = (Task::spawn("sleeper", 0)?, Arc::new(AtomicU64::new(0)));
    resident.clear()?;
    if traffic.has_sleeper {
        task.enter("shared_park")?;
        rounds.fetch_add(1, Relaxed);
    }
    let callers = traffic.cpus.iter().map(|&cpu| {
        let rounds = rounds.clone();
        Repeat::on(cpu, move || {
            rounds.fetch_add(BATCH, Relaxed);
            run(format!("shared {BATCH}"))
        })
    });
    let callers = Vec::from_iter(callers);
    wait_until("calls are made", || Ok(rounds.load(Relaxed) > BATCH))?;
    let result = change()?;
    drop(callers);
    if traffic.has_sleeper {
        task.release()?;
    }
    assert_eq!(resident.rounds()?, rounds.load(Relaxed));

    // The task whose call has spanned the change is at the right depth again.
    check_round(&mut [resident], &task)?;
    Ok(result)
}

fn check_round(parties: &mut [&mut dyn Party], task: &Task) -> Result<()> {
    parties.iter_mut().try_for_each(|party| party.clear())?;
    task.run("shared 1")?;
    let has_graph = RFTRACE.read("current_tracer")? == "function_graph\n";
    for party in parties {
        assert_eq!(party.rounds()?, 1);
        party.check_round(has_graph)?;
    }
    Ok(())
}

/// Each of the two comes and goes beside the other.
fn take_turns<P: Party>(
    functions: Functions,
    traffic: Traffic,
    attach: impl Fn() -> Result<P>,
) -> Result<()> {
    let task = Task::spawn("caller", 0)?;
    // A worker releases a BPF program's link.
    let detach = |theirs: P| {
        drop(theirs);
        wait_until("the neighbour has gone", || has_gone(functions))
    };
    for tracer in TRACERS {
        let step = |what| format!("while {what}, with {tracer:?}");
        let start = || Tracing::start(RFTRACE, tracer, functions);
        let mut ours = start()?;
        hook::assert_hooked(functions)?;

        let mut theirs = change_beside(&mut ours, traffic, &attach).context(step("it comes"))?;
        check_round(&mut [&mut ours, &mut theirs], &task)?;
        hook::assert_hooked(AROUND)?;
        change_beside(&mut ours, traffic, || detach(theirs)).context(step("it goes"))?;
        hook::assert_hooked(functions)?;

        let mut theirs = attach()?;
        let stop = || {
            drop(ours);
            Ok(())
        };
        change_beside(&mut theirs, BUSY, stop).context(step("rftrace goes"))?;
        let mut ours = change_beside(&mut theirs, BUSY, start).context(step("rftrace comes"))?;
        check_round(&mut [&mut ours, &mut theirs], &task)?;
        detach(theirs)?;
    }
    Ok(())
}

/// Whether [`SHARED`] has neither a direct call nor a user that wants all registers, and no user at
/// all unless it is among rftrace's `functions`.
fn has_gone(functions: Functions) -> Result<bool> {
    let sites = FTRACE.lines("enabled_functions")?;
    let row = sites.iter().find(|row| row.starts_with(SHARED));
    let is_alone = |row: &String| !row.contains(" D ") && !row.contains(" R ");
    Ok(row.is_none_or(|row| functions == SAME && is_alone(row)))
}

fn beside_ftrace(functions: Functions, tracer: Tracer) -> Result<()> {
    take_turns(functions, BUSY, || {
        Tracing::start(FTRACE, tracer, &[SHARED])
    })
}

fn beside_an_instance(functions: Functions) -> Result<()> {
    let instance = Instance::create("neighbour")?;
    TRACERS.into_iter().try_for_each(|tracer| {
        take_turns(functions, BUSY, || {
            Tracing::start(*instance, tracer, &[SHARED])
        })
    })
}

fn beside_probes(functions: Functions, probes: &[Probe]) -> Result<()> {
    let beside = |&probe| take_turns(functions, BUSY, || ProbeEvent::attach(probe));
    probes.iter().try_for_each(beside)
}

fn beside_bpf(functions: Functions) -> Result<()> {
    let beside = |place| take_turns(functions, BUSY, || Bpf::attach(place));
    [Attach::Fentry, Attach::Fexit]
        .into_iter()
        .try_for_each(beside)
}

fn ftraces_function_on_the_same_function() -> Result<()> {
    beside_ftrace(SAME, Tracer::Function)
}

fn ftraces_graph_on_the_same_function() -> Result<()> {
    beside_ftrace(SAME, Tracer::Graph)
}

fn ftraces_tracers_on_another_function() -> Result<()> {
    beside_ftrace(AROUND, Tracer::Function)?;
    beside_ftrace(AROUND, Tracer::Graph)
}

fn an_instance_on_the_same_function() -> Result<()> {
    beside_an_instance(SAME)
}

fn an_instance_on_another_function() -> Result<()> {
    beside_an_instance(AROUND)
}

fn kprobes_on_the_same_function() -> Result<()> {
    beside_probes(SAME, &[Probe::Kprobe, Probe::Kretprobe])
}

fn kprobes_on_another_function() -> Result<()> {
    beside_probes(AROUND, &[Probe::Kprobe, Probe::Kretprobe])
}

fn an_fprobe_on_the_same_function() -> Result<()> {
    beside_probes(SAME, &[Probe::Fprobe])
}

fn an_fprobe_on_another_function() -> Result<()> {
    beside_probes(AROUND, &[Probe::Fprobe])
}

fn bpf_on_the_same_function() -> Result<()> {
    beside_bpf(SAME)
}

fn bpf_on_another_function() -> Result<()> {
    beside_bpf(AROUND)
}

fn a_live_patch_on_the_same_function() -> Result<()> {
    take_turns(SAME, LIGHT, LivePatch::attach)
}

fn a_live_patch_on_another_function() -> Result<()> {
    take_turns(AROUND, LIGHT, LivePatch::attach)
}

/// It patches a sleeping task only if it can unwind it reliably, and finds its function nowhere.
fn a_live_patch_sees_through_traced_calls() -> Result<()> {
    RFTRACE.start(
        "function_graph",
        &format!("wl_* {SHARED} *notifier_call_chain"),
    )?;
    let (mut inside, mut outside) = (Task::spawn("inside", 0)?, Task::spawn("outside", 0)?);
    inside.enter("shared_park")?;
    outside.park()?;
    let patch = LivePatch::load()?;
    let state = |task: &Task| fs::read_to_string(format!("/proc/{}/patch_state", task.pid));
    assert_eq!([state(&inside)?, state(&outside)?], ["0\n", "1\n"]);

    inside.release()?;
    outside.release()?;
    wait_until("all tasks are patched", || patch.has_all_tasks())?;
    inside.run("shared 3")?;
    assert_eq!(patch.rounds()?, 3);
    Ok(())
}
