// SPDX-License-Identifier: MIT OR Apache-2.0

//! CPUs that come and go, many CPUs, and suspend.

use super::timekeeping::suspend;
use crate::suite::{BRIEF_SUSPENDS, LATE_CPUS};
use crate::support::hammer::hammer;
use crate::support::system::Knob;
use crate::support::*;
use std::{collections::HashSet, fs, io::Read, thread};

tests![
    a_cpu_that_comes_late_and_goes_keeps_its_calls.in_boot(LATE_CPUS),
    tracing_goes_on_after_suspend_to_idle.in_boot(LATE_CPUS),
    a_graph_pauses_for_the_calls_that_suspend_to_ram.in_boot(BRIEF_SUSPENDS),
    the_whole_kernel_is_traced_across_suspend_to_ram.in_boot(BRIEF_SUSPENDS),
    buffers_and_tracers_change_while_a_cpu_comes_and_goes.in_boot(LATE_CPUS),
    a_raw_reader_waits_for_no_lock_but_its_cpus.in_boot(LATE_CPUS),
    // Last, and leaves them online: taking one of many emulated CPUs down takes seconds.
    eight_cpus_account_for_every_event.in_boot(LATE_CPUS),
];

fn a_cpu_that_comes_late_and_goes_keeps_its_calls() -> Result<()> {
    assert_eq!(fs::read_to_string("/sys/devices/system/cpu/online")?, "0\n");
    for tracer in TRACERS {
        tracer.start()?;
        let online = Knob::cpu_online(1, true)?;
        Task::spawn("late", 1)?.run("leaves 100")?;
        drop(online);

        let events = tracer.events(100);
        assert_eq!(tracer.count_events(&RFTRACE.read("trace")?)?.shown, events);
        assert_eq!(RFTRACE.cpu_stats(1)?.entries, events);
        RFTRACE.set("buffer_size_kb", events)?;
        let piped = pipe::drain(&pipe::open_nonblocking("per_cpu/cpu1/trace_pipe")?)?;
        assert_eq!(tracer.count_events(&piped)?.shown, events);
    }
    Ok(())
}

fn eight_cpus_account_for_every_event() -> Result<()> {
    Tracer::Graph.start()?;
    for cpu in 1..8 {
        fs::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), "1")?;
    }

    (1..8).try_for_each(|cpu| run(format!("migrate {cpu}")))?;
    let trace = RFTRACE.graph_trace()?;
    let cpus: Vec<_> = trace.calls().map(|call| call.cpu).collect();
    let expected = (1..8).flat_map(|cpu| [cpu - 1, cpu - 1, cpu, cpu]);
    assert_eq!(cpus, expected.collect::<Vec<_>>());
    nesting::check_whole(&trace, own_pid())?;

    hammer(Tracer::Graph, 8, 1000, seeded()?).map(drop)
}

fn tracing_goes_on_after_suspend_to_idle() -> Result<()> {
    let _online = Knob::cpu_online(1, true)?;
    let filter = "wl_* pm_suspend dpm_suspend* dpm_resume* *s2idle* tick_nohz_idle_*";
    RFTRACE.set("set_ftrace_pid", format!("0 {}", own_pid()))?;
    RFTRACE.start("function_graph", filter)?;

    run("wakeup 700")?;
    let elapsed = timed(|| Ok(fs::write("/sys/power/state", "freeze")?))?;
    RFTRACE.set("set_ftrace_filter", FUNCTIONS)?;
    let trace = RFTRACE.graph_trace()?;
    assert_eq!(trace.count("pm_suspend"), 1);
    assert_eq!(trace.count("dpm_resume_noirq"), 1);
    nesting::check_tail(&trace)?;
    let longest = trace.calls().filter_map(|call| call.duration).max();
    assert_between(longest, millis(700), elapsed);

    RFTRACE.truncate("trace")?;
    let elapsed = timed(|| run("spin 2000"))?;
    run("tree 1")?;
    let trace = RFTRACE.graph_trace()?;
    assert_eq!(trace.outline()[1..], TREE);
    assert_between(trace.calls().next().unwrap().duration, millis(2), elapsed);
    Ok(())
}

/// The last calls never return, since the CPU starts afresh. So the kernel pauses graph tracing for
/// them, and a frame that was pushed all the same would take the next return.
fn a_graph_pauses_for_the_calls_that_suspend_to_ram() -> Result<()> {
    const LAST: &str = "acpi_enter_sleep_state";
    let filter =
        format!("pm_suspend *acpi_suspend_* x86_acpi_* {LAST} acpi_hw_*sleep* *_processor_state");
    RFTRACE.start("function", &filter)?;
    suspend("deep")?;
    assert_eq!(RFTRACE.function_trace()?.count(LAST), 1);

    RFTRACE.set("current_tracer", "function_graph")?;
    hook::assert_hooked(&[LAST])?;
    suspend("deep")?;
    let trace = RFTRACE.graph_trace()?;
    nesting::check_whole(&trace, own_pid())?;
    let counts = ["pm_suspend", "x86_acpi_suspend_lowlevel", LAST].map(|name| trace.count(name));
    assert_eq!(counts, [1, 1, 0]);
    Ok(())
}

fn the_whole_kernel_is_traced_across_suspend_to_ram() -> Result<()> {
    for tracer in TRACERS {
        RFTRACE.set("tracing_on", 1)?;
        RFTRACE.set("current_tracer", tracer.name())?;
        suspend("deep")?;
        run("signatures 10")?;
        RFTRACE.set("tracing_on", 0)?;
        let trace = RFTRACE.read("trace")?;
        tracer.count_events(&trace)?;
        let is_call = |line: &&str| line.contains(" wl_pair ");
        assert_eq!(trace.lines().filter(is_call).count(), 10, "{tracer:?}");
    }
    nesting::check_tail(&RFTRACE.graph_trace()?)
}

fn buffers_and_tracers_change_while_a_cpu_comes_and_goes() -> Result<()> {
    // A dying CPU calls some of these after it has left RCU.
    let filter = &format!("wl_* {} cpuhp_*", arch::CPU_DEATH);
    RFTRACE.start("function", filter)?;
    let hotplug = thread::spawn(|| (0..8).try_for_each(|_| Knob::cpu_online(1, true).map(drop)));
    let tracers = ["function_graph", "call_graph", "function", "capture"];
    for (round, tracer) in tracers.iter().cycle().enumerate() {
        RFTRACE.set("current_tracer", tracer)?;
        for size_kb in [8, 600, 40] {
            RFTRACE.set("buffer_size_kb", size_kb)?;
        }
        if round >= tracers.len() && hotplug.is_finished() {
            break;
        }
    }
    task::join(hotplug)?;

    RFTRACE.start("function", filter)?;
    let online = Knob::cpu_online(1, true)?;
    Task::spawn("late", 1)?.run("leaves 100")?;
    drop(online);
    let trace = RFTRACE.read("per_cpu/cpu1/trace")?;
    assert_eq!(trace.matches(" wl_leaf <-").count(), 100);
    assert!(trace.contains(" cpuhp_ap_report_dead <-"));
    Ok(())
}

/// Another instance watches which mutexes the readers take.
fn a_raw_reader_waits_for_no_lock_but_its_cpus() -> Result<()> {
    let _online = Knob::cpu_online(1, true)?;
    let watcher = Instance::create("watcher")?;
    watcher.set("tracing_on", 0)?;
    watcher.set("set_ftrace_pid", own_pid())?;
    watcher.set("options/func-args", 1)?;
    watcher.start("function", "mutex_unlock ksys_read do_sys_openat2")?;
    Tracer::Function.start()?;
    let mut locks = Vec::new();
    for cpu in 0..2 {
        Task::spawn("writer", cpu)?.run("leaves 1000")?;
        let mut pipe = pipe::open_nonblocking(&format!("per_cpu/cpu{cpu}/trace_pipe_raw"))?;
        watcher.truncate("trace")?;
        watcher.set("tracing_on", 1)?;
        pipe.read_exact(&mut [0; 4096])?;
        watcher.set("tracing_on", 0)?;

        let trace = watcher.read("trace")?;
        let (_, read) = trace.split_once(" ksys_read(").context("no read")?;
        let (read, _) = read.split_once(" do_sys_openat2(").context("no open")?;
        let unlocks = read.split(" mutex_unlock(").skip(1);
        let mutexes = unlocks.filter_map(|arguments| Some(arguments.split_once(',')?.0.to_owned()));
        // The file stays open, so that the next one's mutex has another address.
        locks.push((HashSet::<_>::from_iter(mutexes), pipe));
    }
    let (first, second) = (&locks[0].0, &locks[1].0);
    assert!(first.len() >= 2 && first.is_disjoint(second), "{locks:?}");
    Ok(())
}
