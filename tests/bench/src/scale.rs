// SPDX-License-Identifier: MIT OR Apache-2.0

//! Sizes: a call's cost with a large filter, buffer or machine, the calls that a buffer holds, and
//! the time to write a filter.

use crate::loops::{Loop, Shape};
use crate::report::Report;
use crate::timing::median;
use crate::tracer::{wrap_buffer, Tracer};
use anyhow::{ensure, Result};
use rftrace_testkit::tracefs::{Tracefs, FTRACE, RFTRACE};

/// A large case may cost this many times the small one.
const TOLERANCE: Option<f64> = Some(1.1);
const FUNCTIONS: usize = 40_000;

fn buffer_kb(tracefs: Tracefs) -> Result<u64> {
    Ok(tracefs
        .read("per_cpu/cpu0/buffer_size_kb")?
        .trim()
        .parse()?)
}

pub fn large_cases(report: &mut Report, calls: u64) -> Result<()> {
    report
        .section("A recorded call, as a multiple of one with one function and the default buffer");
    let leaves = Loop::new(Shape::LoneLeaves, calls)?;
    let available = RFTRACE.lines("available_filter_functions")?;
    let lines = (1..=FUNCTIONS.min(available.len())).map(|line| line.to_string());
    let many = Vec::from_iter(lines).join("\n") + "\nwl_leaf";
    let default_kb = buffer_kb(RFTRACE)?;
    for tracer in Tracer::WRITERS {
        tracer.run("wl_leaf", || {
            let small = leaves.recorded(tracer, RFTRACE)?;
            let mut compare =
                |what, cost| report.multiple(&format!("{tracer}: {what}"), cost, small, TOLERANCE);
            RFTRACE.set("buffer_size_kb", 10 * default_kb)?;
            RFTRACE.truncate("trace")?;
            compare("10 times the buffer", leaves.recorded(tracer, RFTRACE)?);
            RFTRACE.set("buffer_size_kb", default_kb)?;
            RFTRACE.set("set_ftrace_filter", &many)?;
            // The kernel's other calls are recorded too, so the events cannot be checked.
            wrap_buffer(RFTRACE, || leaves.round())?;
            compare("40,000 functions", leaves.added()?);
            Ok(())
        })?;
    }
    Ok(())
}

pub fn calls_held(report: &mut Report, calls: u64) -> Result<()> {
    report.table("Calls held per MB of buffer");
    let leaves = Loop::new(Shape::LoneLeaves, calls)?;
    for tracer in Tracer::WRITERS {
        let held = |tracefs| {
            tracer.run_in(tracefs, "wl_leaf", || {
                wrap_buffer(tracefs, || leaves.round())?;
                let calls = tracefs.cpu_stats(0)?.entries / tracer.events_per_call();
                Ok(calls as f64 * 1024.0 / buffer_kb(tracefs)? as f64)
            })
        };
        report.times_more(&tracer.to_string(), &[held(FTRACE)?], held(RFTRACE)?);
    }
    Ok(())
}

/// For a machine that has started with one CPU online.
pub fn more_cpus(report: &mut Report, calls: u64) -> Result<()> {
    let cpus = std::fs::read_dir(RFTRACE.path("per_cpu"))?.count();
    let costs = || -> Result<Vec<f64>> {
        let leaves = Loop::new(Shape::LoneLeaves, calls)?;
        let cost = |tracer: Tracer| tracer.run("wl_leaf", || leaves.recorded(tracer, RFTRACE));
        Tracer::WRITERS.into_iter().map(cost).collect()
    };
    let alone = costs()?;
    for cpu in 1..cpus {
        std::fs::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), "1")?;
    }
    report.section(&format!(
        "A recorded call with {cpus} CPUs online, as a multiple of that with one"
    ));
    for ((tracer, alone), cost) in Tracer::WRITERS.into_iter().zip(alone).zip(costs()?) {
        report.multiple(&tracer.to_string(), cost, alone, TOLERANCE);
    }
    Ok(())
}

pub fn filter_writes(report: &mut Report) -> Result<()> {
    const NAMES: usize = 5000;
    report.section("Writing set_ftrace_filter, with no tracer running");
    let available = RFTRACE.lines("available_filter_functions")?;
    ensure!(available.len() >= NAMES, "the kernel has too few functions");
    let spread = available
        .iter()
        .step_by(available.len() / NAMES)
        .take(NAMES);
    let names: Vec<_> = spread.filter_map(|line| line.split(' ').next()).collect();
    let time = |words: &str| median(|| RFTRACE.set("set_ftrace_filter", words));
    report.long_time("5,000 names in one write", time(&names.join("\n"))?);
    report.long_time("one glob", time("*lock*")?);
    Ok(())
}
