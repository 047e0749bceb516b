// SPDX-License-Identifier: MIT OR Apache-2.0

//! What tracing every function costs each [`Mix`].

use crate::arch::{GOALS, SYSCALL_PREFIX};
use crate::mix::{Mix, ROUNDS};
use crate::per_call::IDLE_ROOT;
use crate::report::Report;
use crate::timing::nanoseconds;
use crate::tracer::{with_each_clock, wrap_buffer, Setting, Tracer};
use anyhow::{ensure, Result};
use rftrace_testkit::tracefs::{Tracefs, FTRACE, RFTRACE};
use std::fs::File;
use std::io::Read;

const MAX_DRIFT: f64 = 1.02;

/// A mix, and the time of a round of it while nothing is traced.
#[derive(Clone, Copy)]
pub struct Baseline {
    pub mix: Mix,
    pub time: f64,
}

impl Baseline {
    pub fn of_each_mix() -> Result<Vec<Self>> {
        let measure = |mix: Mix| {
            Ok(Self {
                mix,
                time: mix.untraced_time()?,
            })
        };
        Mix::ALL.into_iter().map(measure).collect()
    }

    /// Measures a round under the running tracer, which writes events.
    pub fn traced(self, tracer: Tracer, tracefs: Tracefs) -> Result<Traced> {
        wrap_buffer(tracefs, || self.mix.warm_up())?;
        let (time, calls) = tracer.count_calls(tracefs, || self.mix.time())?;
        let calls = calls as f64 / ROUNDS as f64;
        Ok(Traced {
            slowdown: time / self.time,
            calls,
            per_call: (time - self.time) / calls,
        })
    }

    /// Misses a goal if a mix no longer takes its untraced time, on which all the figures rest.
    pub fn confirm(baselines: &[Self], report: &mut Report) -> Result<()> {
        for &Self { mix, time } in baselines {
            let ratio = mix.untraced_time()? / time;
            let label = format!("{mix}: untraced, longer or shorter afterwards");
            report.slowdown(&label, ratio.max(ratio.recip()), Some(MAX_DRIFT));
        }
        Ok(())
    }

    /// The time of a round under whatever is running.
    pub fn time_now(self) -> Result<f64> {
        self.mix.warm_up()?;
        self.mix.time()
    }
}

#[derive(Clone, Copy)]
pub struct Traced {
    pub slowdown: f64,
    /// In a round. A slower tracer also meets more timer ticks.
    pub calls: f64,
    pub per_call: f64,
}

/// Compares the tracers with the kernel's.
pub fn compare(report: &mut Report) -> Result<()> {
    let baselines = Baseline::of_each_mix()?;
    report.table("Every function traced");
    for tracer in Tracer::WRITERS {
        let each_mix = |tracefs| {
            let traced = baselines
                .iter()
                .map(|baseline| baseline.traced(tracer, tracefs));
            traced.collect::<Result<Vec<_>>>()
        };
        let (clocks, ftrace_line) = tracer.run_in(FTRACE, "", || {
            Ok((
                with_each_clock(|| each_mix(FTRACE))?,
                time_of_a_line(tracer, FTRACE)?,
            ))
        })?;
        let line = tracer.run("", || {
            for (index, (baseline, own)) in baselines.iter().zip(each_mix(RFTRACE)?).enumerate() {
                let label = |tracer, what| format!("{tracer}: {}, {what}", baseline.mix);
                let ftrace = |figure: fn(Traced) -> f64| {
                    Vec::from_iter(clocks.iter().map(|mixes| figure(mixes[index])))
                };
                report.figures(
                    &label(tracer, "calls a round"),
                    &ftrace(|it| it.calls),
                    own.calls,
                );
                report.times_cheaper(
                    &label(tracer, "slowdown"),
                    &ftrace(|it| it.slowdown),
                    own.slowdown,
                    None,
                );
                let per_call = ftrace(|it| it.per_call);
                report.times_cheaper(
                    &label(tracer, "per call"),
                    &per_call,
                    own.per_call,
                    tracer.goal(),
                );
                if tracer == Tracer::FunctionGraph {
                    // Some of these calls are in a root and some are outermost, so neither goal applies.
                    for follower in Tracer::FOLLOWERS {
                        follower.take_over(RFTRACE)?;
                        let cost = (baseline.time_now()? - baseline.time) / own.calls;
                        report.times_cheaper(&label(follower, "per call"), &per_call, cost, None);
                    }
                }
            }
            tracer.take_over(RFTRACE)?;
            time_of_a_line(tracer, RFTRACE)
        })?;
        report.times_cheaper(
            &format!("{tracer}: per line of trace"),
            &[ftrace_line],
            line,
            GOALS.line,
        );
    }
    Baseline::confirm(&baselines, report)
}

/// Measures what the commands' settings add, and work outside the roots.
pub fn settings(report: &mut Report) -> Result<()> {
    let baselines = Baseline::of_each_mix()?;
    let tracer = Tracer::FunctionGraph;
    let roots = format!("{SYSCALL_PREFIX}* handle_mm_fault");
    tracer.run("", || {
        report.section(
            "Every function traced: a recorded call with a setting, as a multiple of one without",
        );
        for baseline in &baselines {
            let cost = || Ok(baseline.traced(tracer, RFTRACE)?.per_call);
            let plain = cost()?;
            for setting in [
                Setting::ThisProcess,
                Setting::Roots(&roots),
                Setting::ReturnValues,
                Setting::SchedulerRecords,
            ] {
                let label = format!("{tracer}: {}, {setting}", baseline.mix);
                report.multiple(&label, setting.during(RFTRACE, cost)?, plain, GOALS.setting);
            }
        }

        report.section("Every function traced: the slowdown outside the roots");
        Setting::Roots(IDLE_ROOT).during(RFTRACE, || {
            // Each starts afresh, so that no call from before the roots returns into the trace.
            for tracer in [Tracer::CallGraph, Tracer::Capture, tracer] {
                tracer.take_over(RFTRACE)?;
                for baseline in &baselines {
                    let (time, calls) = tracer.count_calls(RFTRACE, || baseline.time_now())?;
                    ensure!(calls == 0, "{calls} calls were traced outside the roots");
                    let label = format!("{tracer}: {}", baseline.mix);
                    report.slowdown(&label, time / baseline.time, GOALS.outside_roots);
                }
            }
            Ok(())
        })
    })?;
    Baseline::confirm(&baselines, report)
}

/// The time to read one line of the full buffer, which is filled by [`Mix::Syscalls`]. This leaves
/// only one function traced, since the reader's own calls must not pay for being hooked.
fn time_of_a_line(tracer: Tracer, tracefs: Tracefs) -> Result<f64> {
    tracefs.truncate("trace")?;
    wrap_buffer(tracefs, || Mix::Syscalls.run())?;
    tracefs.set("tracing_on", 0)?;
    let stats = tracefs.cpu_stats(0)?;
    tracefs.set("set_ftrace_filter", "wl_leaf")?;
    let mut lines = 0;
    let reading = nanoseconds(|| {
        lines = count_lines(tracefs.open("per_cpu/cpu0/trace")?)?;
        Ok(())
    })?;
    ensure!(
        lines >= stats.entries / tracer.events_per_call(),
        "{lines} lines for {stats:?}"
    );
    Ok(reading / lines as f64)
}

/// Keeps no text: a process that had grown would make later forks dearer.
pub fn count_lines(mut file: File) -> Result<u64> {
    let (mut piece, mut lines) = ([0; 1 << 16], 0);
    loop {
        match file.read(&mut piece)? {
            0 => return Ok(lines),
            size => lines += piece[..size].iter().filter(|&&byte| byte == b'\n').count() as u64,
        }
    }
}
