// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a tracer adds to each call of a [`Loop`].

use crate::arch::GOALS;
use crate::loops::{Loop, Shape};
use crate::report::Report;
use crate::tracer::{Setting, Tracer};
use anyhow::{ensure, Result};
use rftrace_testkit::bpf::{Attach, Counting, EmptyProgram};
use rftrace_testkit::tracefs::{Tracefs, FTRACE, RFTRACE};
use rftrace_testkit::workload;

/// A function that no loop calls.
pub const IDLE_ROOT: &str = "wl_sleep";

/// One row of a table: a tracer on a loop, and what the kernel's adds there with each clock.
pub struct Row {
    calls: Loop,
    tracer: Tracer,
    ftrace: Vec<f64>,
    goal: Option<f64>,
}

impl Row {
    fn label(&self) -> String {
        let place = if self.calls.root().is_empty() {
            "no caller"
        } else {
            "in a root"
        };
        format!("{}: {}, {place}", self.tracer, self.calls.name())
    }

    fn measure(&self) -> Result<f64> {
        let cost = || {
            self.tracer.run(&self.calls.filter(), || {
                self.calls.recorded(self.tracer, RFTRACE)
            })
        };
        with_roots_for(self.tracer, self.calls.root(), cost)
    }
}

/// `call_graph` and `capture` are always given the root, as `rftrace slow` gives it.
fn with_roots_for<T>(tracer: Tracer, root: &str, measure: impl FnOnce() -> Result<T>) -> Result<T> {
    if Tracer::FOLLOWERS.contains(&tracer) {
        Setting::Roots(root).during(RFTRACE, measure)
    } else {
        measure()
    }
}

/// Returns the rows, for [`again_under_ftrace_hook`].
pub fn recorded_calls(report: &mut Report, calls: u64) -> Result<Vec<Row>> {
    report.table("Added to a recorded call, with the buffer wrapping");
    let mut rows = Vec::new();
    for shape in [
        Shape::Leaves,
        Shape::Trees,
        Shape::LoneLeaves,
        Shape::SystemCalls,
    ] {
        let calls = Loop::new(shape, calls)?;
        let is_outermost = calls.root().is_empty();
        let mut ftrace = Vec::new();
        for tracer in Tracer::ALL {
            // `function` knows nothing of callers.
            if tracer == Tracer::Function && is_outermost {
                continue;
            }
            let mut goal = tracer.goal();
            if Tracer::WRITERS.contains(&tracer) {
                ftrace =
                    tracer.run_in_ftrace(&calls.filter(), || calls.recorded(tracer, FTRACE))?;
            } else if is_outermost {
                goal = GOALS.outermost;
            }
            let row = Row {
                calls,
                tracer,
                ftrace: ftrace.clone(),
                goal,
            };
            report.times_cheaper(&row.label(), &row.ftrace, row.measure()?, row.goal);
            rows.push(row);
        }
    }
    Ok(rows)
}

/// For a module that was loaded with `hook=ftrace`. The goals are for the default.
pub fn again_under_ftrace_hook(report: &mut Report, rows: &[Row]) -> Result<()> {
    report.table("Added to a recorded call under hook=ftrace");
    for row in rows {
        report.times_cheaper(&row.label(), &row.ftrace, row.measure()?, None);
    }
    Ok(())
}

pub fn settings(report: &mut Report, calls: u64) -> Result<()> {
    report.section("A recorded call with a setting, as a multiple of one without");
    let own_pid = std::process::id().to_string();
    for shape in [Shape::Leaves, Shape::Trees] {
        let calls = Loop::new(shape, calls)?;
        let all = [
            Setting::ThisProcess,
            Setting::Pids(&own_pid),
            Setting::Roots(calls.root()),
            Setting::ReturnValues,
            Setting::SchedulerRecords,
        ];
        for tracer in Tracer::ALL {
            // `function` has only task filters. Shadow stacks always follow returns and switches.
            let settings = match tracer {
                Tracer::Function => &all[..2],
                Tracer::FunctionGraph => &all,
                Tracer::CallGraph | Tracer::Capture => &all[..3],
            };
            tracer.run(&calls.filter(), || {
                let cost = || calls.recorded(tracer, RFTRACE);
                let plain = cost()?;
                for setting in settings {
                    let label = format!("{tracer}: {}, {setting}", calls.name());
                    report.multiple(&label, setting.during(RFTRACE, cost)?, plain, GOALS.setting);
                }
                Ok(())
            })?;
        }
    }
    Ok(())
}

pub fn skipped_calls(report: &mut Report, calls: u64, title: &str) -> Result<()> {
    report.table(title);
    let calls = Loop::new(Shape::Leaves, calls)?;
    let filter = format!("{} {IDLE_ROOT}", calls.filter());
    let pids = |count| Vec::from_iter((20_000..).take(count).map(|pid| pid.to_string())).join(" ");
    let (one, many) = (pids(1), pids(1000));
    let all = [
        ("task not among 1 pid", Setting::Pids(&one)),
        ("task not among 1,000 pids", Setting::Pids(&many)),
        ("outside the roots", Setting::Roots(IDLE_ROOT)),
    ];
    let mut ftrace = Vec::new();
    for tracer in Tracer::ALL {
        let cases = if tracer == Tracer::Function {
            &all[..2]
        } else {
            &all
        };
        let costs = |tracefs: Tracefs| {
            let cost =
                |setting: Setting| setting.during(tracefs, || calls.skipped(tracer, tracefs));
            tracer.run_in(tracefs, &filter, || {
                cases
                    .iter()
                    .map(|&(_, setting)| cost(setting))
                    .collect::<Result<Vec<_>>>()
            })
        };
        // A call that is left out reads no clock, so one clock will do.
        if Tracer::WRITERS.contains(&tracer) {
            ftrace = costs(FTRACE)?;
        }
        for (((what, setting), ftrace), cost) in cases.iter().zip(&ftrace).zip(costs(RFTRACE)?) {
            let has_goal = Tracer::WRITERS.contains(&tracer) && matches!(setting, Setting::Pids(_));
            let goal = GOALS.unlisted_task.filter(|_| has_goal);
            report.times_cheaper(&format!("{tracer}: {what}"), &[*ftrace], cost, goal);
        }
    }
    Ok(())
}

/// What other ways of hooking a call add, when they do nothing with it.
pub fn peers(report: &mut Report, calls: u64) -> Result<()> {
    report.section("Added to a call by a hook that does nothing");
    let leaves = Loop::new(Shape::LoneLeaves, calls)?;
    for (floor, what) in [(1, "an ftrace callback"), (2, "a pair of fgraph callbacks")] {
        workload::run(format!("floor {floor}"))?;
        report.single(what, leaves.added()?);
        workload::run("floor 0")?;
    }

    let leaves = Loop::new(Shape::KernelLeaves, calls)?;
    let mut programs = Vec::new();
    for (place, what) in [
        (Attach::Fentry, "BPF fentry"),
        (Attach::Fexit, "BPF fentry and fexit"),
    ] {
        programs.push(EmptyProgram::attach(place, workload::KERNEL_LEAF)?);
        report.single(what, leaves.added()?);
    }
    let _counting = Counting::start()?;
    leaves.round()?;
    for program in programs {
        ensure!(
            program.runs()? >= leaves.calls(),
            "a BPF program missed calls"
        );
    }
    Ok(())
}
