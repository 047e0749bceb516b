// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the whole kernel costs once `hot_action=mute` has settled, at its defaults.

use crate::arch::{GOALS, SYSCALL_PREFIX};
use crate::mix::Mix;
use crate::report::Report;
use crate::timing::mean;
use crate::tracer::Tracer;
use crate::whole_kernel::{count_lines, Baseline};
use anyhow::{bail, ensure, Result};
use rftrace_testkit::tracefs::RFTRACE;

/// Muting has settled once so many rounds have muted nothing.
const QUIET_ROUNDS: u64 = 60;
/// The rounds between two looks at `hot_functions`.
const STEP: u64 = 5;
const MAX_ROUNDS: u64 = 2000;

/// The functions that must still be in the trace.
fn main_steps(mix: Mix) -> Vec<String> {
    let (syscall, steps) = match mix {
        Mix::Syscalls => ("newfstatat", "vfs_statx filename_lookup handle_mm_fault kernel_clone copy_process do_exit"),
        Mix::Io => ("write", "load_elf_binary unix_stream_sendmsg tcp_sendmsg tcp_v4_rcv shmem_file_write_iter handle_mm_fault schedule"),
    };
    let steps = steps.split(' ').map(String::from);
    steps
        .chain([format!("{SYSCALL_PREFIX}{syscall}")])
        .collect()
}

pub fn measure(report: &mut Report) -> Result<()> {
    report
        .section("Every function under function_graph and hot_action=mute, once that has settled");
    let tracer = Tracer::FunctionGraph;
    for baseline in Baseline::of_each_mix()? {
        let label = |what: &str| format!("{}: {what}", baseline.mix);
        tracer.run("", || {
            report.slowdown(
                &label("slowdown before"),
                baseline.traced(tracer, RFTRACE)?.slowdown,
                None,
            );
            RFTRACE.set("hot_action", "mute")?;
            let settled = settle(baseline.mix)?;
            report.slowdown(
                &label("slowdown"),
                settled.time / baseline.time,
                GOALS.muted,
            );
            report.single(&label("calls a round"), settled.calls);
            report.single(&label("functions muted"), muted_functions()? as f64);
            report.single(&label("rounds until it had settled"), settled.rounds as f64);
            for step in missing_steps(baseline.mix)? {
                report.failure(&label(&format!("{step} has gone from the trace")));
            }
            Ok(())
        })?;
        RFTRACE.set("hot_action", "off")?;
    }
    Ok(())
}

fn muted_functions() -> Result<u64> {
    Ok(count_lines(RFTRACE.open("hot_functions")?)? - 1)
}

/// The means of the quiet rounds, and the number of rounds before them.
struct Settled {
    time: f64,
    calls: f64,
    rounds: u64,
}

fn settle(mix: Mix) -> Result<Settled> {
    let (mut functions, mut last_change, mut time, mut calls) = (0, 0, 0.0, 0);
    for round in (STEP..MAX_ROUNDS).step_by(STEP as usize) {
        let step = Tracer::FunctionGraph.count_calls(RFTRACE, || mean(STEP, || mix.run()))?;
        (time, calls) = (time + step.0 * STEP as f64, calls + step.1);
        // The read waits for a batch that is being patched.
        let muted = muted_functions()?;
        if muted != functions {
            (functions, last_change, time, calls) = (muted, round, 0.0, 0);
        } else if round - last_change >= QUIET_ROUNDS {
            let quiet = (round - last_change) as f64;
            return Ok(Settled {
                time: time / quiet,
                calls: calls as f64 / quiet,
                rounds: last_change,
            });
        }
    }
    bail!("muting does not settle")
}

/// This leaves only one function traced, so that reading is quick.
fn missing_steps(mix: Mix) -> Result<Vec<String>> {
    const AMPLE_KB: u32 = 32 << 10;
    let usual = RFTRACE.read("buffer_size_kb")?;
    RFTRACE.set("buffer_size_kb", AMPLE_KB)?;
    RFTRACE.truncate("trace")?;
    mix.run()?;
    RFTRACE.set("tracing_on", 0)?;
    RFTRACE.set("set_ftrace_filter", "wl_leaf")?;
    let stats = RFTRACE.cpu_stats(0)?;
    ensure!(stats.overrun == 0, "a round did not fit: {stats:?}");
    let text = RFTRACE.read("trace")?;
    RFTRACE.write("buffer_size_kb", &usual)?;
    let mut steps = main_steps(mix);
    steps.retain(|step| !text.contains(&format!(" {step}(")));
    Ok(steps)
}
