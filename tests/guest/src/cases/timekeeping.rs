// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `local` clock against ftrace's, while the kernel's clock jumps, drifts and loses its trust.
//! The last two tests change that clock for the rest of their boot.

use super::clock::reads_tsc;
use crate::suite::{SUSPEND, TWO_NODES};
use crate::support::background::KernelTracer;
use crate::support::system::Knob;
use crate::support::*;
use rftrace_testkit::{function::Event, text::Trace, tracefs::Tracefs};
use std::fs;

tests![
    every_instance_keeps_ftraces_time_across_suspend_to_ram.in_boot(SUSPEND),
    a_suspend_to_idle_that_stops_the_kernels_clock_stops_ours.in_boot(SUSPEND),
    a_drifting_scheduler_clock_is_followed.in_boot(TWO_NODES),
    an_unstable_scheduler_clock_is_reason_enough_to_leave_the_tsc.in_boot(TWO_NODES),
];

/// What the module leaves alone, and as much for the emulator's slow readings.
const TOLERANCE: Duration = Duration::from_micros(20);

fn times(tracefs: Tracefs) -> Result<Vec<Duration>> {
    let trace = tracefs.function_trace()?;
    Ok(trace.events().map(|event| event.time).collect())
}

/// Makes a marker in ftrace, and returns its time.
fn kernel_time() -> Result<Duration> {
    FTRACE.truncate("trace")?;
    FTRACE.set("trace_marker", "now")?;
    let trace = FTRACE.read("trace")?;
    let (before, _) = trace.rsplit_once(": tracing_mark").context("no marker")?;
    let seconds = before.rsplit(' ').next().unwrap_or_default();
    Ok(Duration::from_micros(seconds.replace('.', "").parse()?))
}

/// How far the `function` tracer's times certainly are from ftrace's. Of calls in a row, each of its
/// events lies between ftrace's events of the calls before and after.
fn error(tracefs: Tracefs) -> Result<Duration> {
    const CALLS: usize = 20;
    FTRACE.truncate("trace")?;
    run(format!("leaves {CALLS}"))?;
    let (ours, theirs) = (times(tracefs)?, times(FTRACE)?);
    assert_eq!(theirs.len(), CALLS);
    let errors = (ours[ours.len() - CALLS + 1..].iter().zip(theirs.windows(3)))
        .map(|(&ours, around)| ours.abs_diff(ours.clamp(around[0], around[2])));
    errors.max().context("no events")
}

/// `depth` is one of the words in `mem_sleep`.
pub fn suspend(depth: &str) -> Result<()> {
    fs::write("/sys/power/mem_sleep", depth)?;
    fs::write("/sys/class/rtc/rtc0/wakealarm", "0")?;
    fs::write("/sys/class/rtc/rtc0/wakealarm", "+4")?;
    Ok(fs::write("/sys/power/state", "mem")?)
}

fn every_instance_keeps_ftraces_time_across_suspend_to_ram() -> Result<()> {
    let [idle, busy, profile] = ["idle", "busy", "profile"].map(Instance::create);
    let (idle, busy, profile) = (idle?, busy?, profile?);
    let _kernel = KernelTracer::start("function", FUNCTIONS)?;
    Tracer::Function.start()?;
    // These run on the way down and up, some while the kernel's own clock is wrong.
    let around_sleep =
        "*syscore* timekeeping_suspend timekeeping_resume tsc_verify_tsc_adjust acpi_suspend_enter";
    busy.set("set_ftrace_pid", own_pid())?;
    busy.start("function", &format!("{FUNCTIONS} {around_sleep}"))?;
    profile.start("call_graph", "pm_suspend")?;
    run("leaves 3")?;
    let before = times(RFTRACE)?;

    let (start, wall_clock) = (kernel_time()?, std::time::SystemTime::now());
    suspend("deep")?;
    let (end, elapsed) = (kernel_time()?, wall_clock.elapsed()?);
    assert!(elapsed > end - start + millis(200), "it has not slept");

    idle.start("function", FUNCTIONS)?;
    let late = Instance::create("late")?;
    late.start("function", FUNCTIONS)?;
    // The kernel's clock forgets its last moments before the sleep, so ours may have some to lose.
    let first_error = error(RFTRACE)?;
    print!("(at first {first_error:?} apart) ");
    assert!(first_error < millis(100), "{first_error:?}");
    wait_until("the clocks agree", || Ok(error(RFTRACE)? <= TOLERANCE))?;
    for tracefs in [*idle, *busy, *late] {
        let error = error(tracefs)?;
        assert!(error <= 2 * TOLERANCE, "{error:?}");
    }
    assert_eq!(times(RFTRACE)?[..3], before);
    assert!(reads_tsc()?);

    let trace = busy.read("per_cpu/cpu0/trace")?;
    let trace = Trace::<Event>::parse(&trace)?;
    assert!(trace.events().map(|event| event.time).is_sorted());
    let restoring = |event: &&Event| {
        event.callee == "tsc_verify_tsc_adjust" && event.caller.contains("restore")
    };
    let restored_at = trace.events().find(restoring).context("no resume")?.time;
    assert!((start..end).contains(&restored_at), "{restored_at:?}");
    let total = profile.profile("call_graph")?;
    assert_between(
        total.row("pm_suspend")?.total,
        (end - start) / 2,
        end - start,
    );
    Ok(())
}

fn a_suspend_to_idle_that_stops_the_kernels_clock_stops_ours() -> Result<()> {
    run("idle_driver")?;
    let _kernel = KernelTracer::start("function", FUNCTIONS)?;
    RFTRACE.start(
        "function",
        &format!("{FUNCTIONS} tick_*freeze timekeeping_*"),
    )?;

    let (start, wall_clock) = (kernel_time()?, std::time::SystemTime::now());
    suspend("s2idle")?;
    let (end, elapsed) = (kernel_time()?, wall_clock.elapsed()?);
    assert!(
        elapsed > end - start + millis(1000),
        "the kernel's clock ran on"
    );

    assert!(times(RFTRACE)?.is_sorted());
    RFTRACE.set("set_ftrace_filter", FUNCTIONS)?;
    let error = error(RFTRACE)?;
    assert!(error < millis(100), "{error:?}");
    assert!(reads_tsc()?);
    Ok(())
}

fn run_with_address(command: &str, function: &str) -> Result<()> {
    run(format!("{command} {}", kernel::address_of(function)?))
}

fn a_drifting_scheduler_clock_is_followed() -> Result<()> {
    let _kernel = KernelTracer::start("function", FUNCTIONS)?;
    Tracer::Function.start()?;
    run_with_address("slow_clock", "paravirt_set_sched_clock")?;
    // By then a clock that does not follow is a millisecond ahead.
    sleep(millis(2000));
    let mut agreeing_since = Instant::now();
    wait_until("the clocks agree for two seconds", || {
        sleep(millis(100));
        if error(RFTRACE)? > TOLERANCE {
            agreeing_since = Instant::now();
        }
        Ok(agreeing_since.elapsed() > millis(2000))
    })?;
    assert!(times(RFTRACE)?.is_sorted());
    assert!(reads_tsc()?);
    Ok(())
}

fn an_unstable_scheduler_clock_is_reason_enough_to_leave_the_tsc() -> Result<()> {
    let _quiet = Knob::set("/proc/sys/kernel/printk", "4")?;
    Tracer::Function.start()?;
    run_with_address("unstable_clock", "clear_sched_clock_stable")?;
    let is_in_nanoseconds = || {
        run("leaves 1")?;
        Ok(!reads_tsc()?)
    };
    wait_until("the running module leaves the TSC", is_in_nanoseconds)?;
    modules::unload()?;
    modules::load("tracer=function filter=wl_leaf")?;
    assert!(is_in_nanoseconds()?);
    Ok(())
}
