// SPDX-License-Identifier: MIT OR Apache-2.0

//! Measures rftrace beside the kernel's own tracers, in one boot and on the same calls.

mod arch;
mod commands;
mod loops;
mod machine;
mod mix;
mod muting;
mod per_call;
mod report;
mod ring;
mod scale;
mod timing;
mod tracer;
mod whole_kernel;

use anyhow::{ensure, Result};
use clap::{Parser, ValueEnum};
use machine::Machine;
use report::Report;
use rftrace_testkit::tracefs::FTRACE;
use rftrace_testkit::{module, pin_to};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use timing::nanoseconds;

/// Work that boot has left for later would be counted too.
const SETTLING: Duration = Duration::from_secs(3);

/// A group of rows.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    /// What each tracer adds to a recorded call, and what empty hooks add
    Calls,
    /// What a task filter, roots, return values and the scheduler's records add to that
    Settings,
    /// A call in a task that is left out, and outside the roots
    Skipped,
    /// The rows of `calls` and `skipped`, and the same under hook=ftrace
    Hook,
    /// A large filter or buffer, and the calls that a buffer holds
    Scale,
    /// Every function traced, beside ftrace
    Kernel,
    /// Every function traced, with each of those settings and outside the roots
    KernelSettings,
    /// Other tasks, while `rftrace slow -p` or `rftrace record -p` watches one
    Others,
    /// A command under `rftrace record`
    Record,
    /// Every function under hot_action=mute
    Mute,
    /// Writing a filter, and loading the module
    SetUp,
    /// A call before and after the other CPUs come online; only if named
    Cpus,
    /// The ring buffer in this process, without root or a module; only if named, and alone
    Ring,
}

/// Measures rftrace beside the kernel's own tracers. `make bench` runs this in a guest.
#[derive(Parser)]
#[command(after_help = "\
tests/bench/run [--kernel KERNEL] [--instructions] [OPTION]... runs this in a guest: in wall time,
unless --instructions is given, and then in instructions.

On real hardware, with the kernel's own tracer idle and neither module loaded:

    make module KDIR=/path/to/kernel/build
    make -C /path/to/kernel/build M=$PWD/tests/workload
    scripts/build-static rftrace && scripts/build-static rftrace-bench
    sudo build/bin/rftrace-bench --rftrace rftrace.ko --workload tests/workload/workload.ko \\
        --command build/bin/rftrace

For an arm64 machine, `scripts/build-static --arch arm64` makes the programs.

Unless --per-call-only is given, it traces the whole kernel at times, which slows everything else.")]
struct Options {
    /// The tracer's module
    #[arg(long, value_name = "FILE", default_value = "rftrace.ko")]
    rftrace: PathBuf,

    /// The module built from tests/workload
    #[arg(long, value_name = "FILE", default_value = "workload.ko")]
    workload: PathBuf,

    /// The rftrace command
    #[arg(long, value_name = "FILE", default_value = "rftrace")]
    command: PathBuf,

    /// The clock counts instructions (qemu/run --icount); a missed goal is then a failure
    #[arg(long)]
    instructions: bool,

    /// The calls in each timed round of a loop
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1000..))]
    calls: u64,

    /// Measure only these groups of rows
    #[arg(long, value_name = "GROUP", value_delimiter = ',')]
    only: Vec<Group>,

    /// The same as --only calls,settings,skipped
    #[arg(long, conflicts_with = "only")]
    per_call_only: bool,

    /// Also write the results to this file, for --beside
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Show the results of an earlier run in wall time beside these
    #[arg(long, value_name = "FILE")]
    beside: Option<PathBuf>,

    #[arg(long, hide = true)]
    role: Option<commands::Role>,
}

impl Options {
    fn wants(&self, group: Group) -> bool {
        if self.per_call_only {
            matches!(group, Group::Calls | Group::Settings | Group::Skipped)
        } else if self.only.is_empty() {
            !matches!(group, Group::Cpus | Group::Ring)
        } else {
            self.only.contains(&group)
        }
    }

    /// Returns the time that loading took.
    fn reload(&self, parameters: &str) -> Result<f64> {
        module::unload("rftrace")?;
        nanoseconds(|| module::load(&self.rftrace, parameters))
    }
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    if let Some(role) = options.role {
        return role.play().map(|()| ExitCode::SUCCESS);
    }
    if options.wants(Group::Ring) {
        ensure!(options.only.len() == 1, "the group `ring` runs alone");
        return ring::run().map(|()| ExitCode::SUCCESS);
    }
    pin_to(0)?;
    mix::keep_heap_small()?;
    let _machine = Machine::claim(&options.workload)?;
    FTRACE.set("trace_clock", arch::CLOCKS[1])?;
    std::thread::sleep(SETTLING);

    let mut report = Report::begin(options.instructions, options.beside.as_deref())?;
    module::load(&options.rftrace, "tracer=nop")?;
    measure_loops(&mut report, &options)?;
    measure_the_rest(&mut report, &options)?;
    if let Some(path) = &options.save {
        report.save(path)?;
    }
    Ok(report.end())
}

fn measure_loops(report: &mut Report, options: &Options) -> Result<()> {
    const SKIPPED: &str = "Added to a call that is left out";
    let (calls, compares_hooks) = (options.calls, options.wants(Group::Hook));
    let mut rows = Vec::new();
    if options.wants(Group::Calls) || compares_hooks {
        rows = per_call::recorded_calls(report, calls)?;
        per_call::peers(report, calls)?;
    }
    if options.wants(Group::Settings) {
        per_call::settings(report, calls)?;
    }
    if options.wants(Group::Skipped) || compares_hooks {
        per_call::skipped_calls(report, calls, SKIPPED)?;
    }
    if compares_hooks {
        options.reload("tracer=nop hook=ftrace")?;
        per_call::again_under_ftrace_hook(report, &rows)?;
        per_call::skipped_calls(report, calls, &format!("{SKIPPED}, under hook=ftrace"))?;
        options.reload("tracer=nop")?;
    }
    if options.wants(Group::Scale) {
        scale::large_cases(report, calls)?;
        scale::calls_held(report, calls)?;
    }
    Ok(())
}

fn measure_the_rest(report: &mut Report, options: &Options) -> Result<()> {
    if options.wants(Group::Kernel) {
        whole_kernel::compare(report)?;
    }
    if options.wants(Group::KernelSettings) {
        whole_kernel::settings(report)?;
    }
    if options.wants(Group::Others) {
        commands::other_tasks(report, &options.command)?;
    }
    if options.wants(Group::Record) {
        commands::recorded_command(report, &options.command)?;
    }
    if options.wants(Group::Mute) {
        muting::measure(report)?;
    }
    if options.wants(Group::Cpus) {
        scale::more_cpus(report, options.calls)?;
    }
    if options.wants(Group::SetUp) {
        scale::filter_writes(report)?;
        report.section("Loading");
        report.long_time(
            "insmod rftrace.ko tracer=nop",
            options.reload("tracer=nop")?,
        );
        report.long_time("insmod rftrace.ko", options.reload("")?);
    }
    Ok(())
}
