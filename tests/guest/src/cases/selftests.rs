// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's own selftests, which `tests/run` brings from the stock kernel's source.

use crate::support::system::Knob;
use crate::support::*;
use std::process::Command;

macro_rules! selftests {
    ($($name:ident $case:literal)*) => {
        tests![$($name),*];
        $(fn $name() -> Result<()> {
            assert_passes($case)
        })*
    };
}

selftests! {
    basic1 "00basic/basic1.tc"
    basic2 "00basic/basic2.tc"
    basic3 "00basic/basic3.tc"
    ringbuffer_size "00basic/ringbuffer_size.tc"
    snapshot "00basic/snapshot.tc"
    snapshot1 "00basic/snapshot1.tc"
    trace_pipe "00basic/trace_pipe.tc"
    fgraph_filter "ftrace/fgraph-filter.tc"
    fgraph_retval "ftrace/fgraph-retval.tc"
    func_filter_glob "ftrace/func-filter-glob.tc"
    func_filter_pid "ftrace/func-filter-pid.tc"
    func_filter_notrace_pid "ftrace/func-filter-notrace-pid.tc"
    func_filter_stacktrace "ftrace/func-filter-stacktrace.tc"
    func_cpumask "ftrace/func_cpumask.tc"
    func_hotplug "ftrace/func_hotplug.tc"
    func_set_ftrace_file "ftrace/func_set_ftrace_file.tc"
    func_traceonoff_triggers "ftrace/func_traceonoff_triggers.tc"
    fgraph_multi "ftrace/fgraph-multi.tc"
    instance "instances/instance.tc"
    instance_event "instances/instance-event.tc"
    event_enable "event/event-enable.tc"
    subsystem_enable "event/subsystem-enable.tc"
    toplevel_enable "event/toplevel-enable.tc"
}

fn assert_passes(case: &str) -> Result<()> {
    // Some cases grep whole lines for a pid. One of seven digits cannot turn up in a time.
    let _limit = Knob::set("/proc/sys/kernel/pid_max", "4194304")?;
    let _next = Knob::set("/proc/sys/kernel/ns_last_pid", "3000000")?;
    let both_cpus = "3";
    let output = Command::new("taskset")
        .args([both_cpus, "selftests/run", "ftrace", case])
        .output()?;
    let report = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    // The runner repeats a case with this flag inside an instance.
    let source = std::fs::read_to_string(format!("ftrace/test.d/{case}"))?;
    let passes = 1 + u8::from(source.contains("\n# flags: instance\n"));
    // It also succeeds for a case that is untested or expected to fail.
    let has_passed = report.contains(&format!("\n# of passed:  {passes}\n"));
    ensure!(output.status.success() && has_passed, "{report}");
    Ok(())
}
