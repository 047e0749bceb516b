// SPDX-License-Identifier: MIT OR Apache-2.0

//! The callbacks' instructions, against `tests/cost-baseline`. The count repeats, so this is no
//! timed test.

use crate::suite::COUNTED;
use crate::support::*;
use rftrace_testkit::tracefs::Tracefs;

tests![
    no_callback_has_grown.in_boot(COUNTED),
    an_instance_that_runs_alone_costs_the_same.in_boot(COUNTED),
];

const BASELINE: &str = include_str!("../../../cost-baseline");

/// Each tracer, with its count on this kernel and under this hook.
fn baselines(has_trampoline: bool) -> Result<impl Iterator<Item = (&'static str, &'static str)>> {
    let rows = BASELINE.lines().filter(|line| !line.starts_with('#'));
    let mut rows = rows.map(str::split_whitespace);
    let tracers = rows.next().context("no heading")?;
    let hook = if has_trampoline { "rftrace" } else { "ftrace" };
    let counts = rows.find(|row| row.clone().take(2).eq([kernel::name(), hook]));
    let counts = counts.context("no row for this kernel and hook")?;
    ensure!(
        counts.clone().count() == tracers.clone().count(),
        "a count is missing"
    );
    Ok(tracers.zip(counts).skip(2))
}

/// The instructions of one turn of a loop of calls. The least of a few rounds has no timer's tick.
fn per_call() -> Result<f64> {
    let time = |parents: u32| -> Result<f64> {
        let command = format!("parents {parents}");
        let rounds = (0..8).map(|_| timed(|| run(&command)));
        let least = rounds.collect::<Result<Vec<_>>>()?.into_iter().min();
        Ok(least.context("no round")?.as_nanos() as f64)
    };
    Ok((time(2)? - time(1)?) / 1000.0)
}

/// What [`per_call`] gives with empty callbacks. The trampoline has none, so for it nothing is traced.
struct Floors {
    has_trampoline: bool,
    entry: f64,
    graph: f64,
}

impl Floors {
    /// No tracer may be running.
    fn measure() -> Result<Self> {
        let has_trampoline = hook::is_trampoline();
        let floor = |kind: u8| {
            run(format!("floor {}", if has_trampoline { 0 } else { kind }))?;
            let cost = per_call();
            run("floor 0").and(cost)
        };
        Ok(Self {
            has_trampoline,
            entry: floor(1)?,
            graph: floor(2)?,
        })
    }
}

fn no_callback_has_grown() -> Result<()> {
    compare_with_baseline(RFTRACE, Floors::measure()?)
}

/// Another instance is idle, and has run before.
fn an_instance_that_runs_alone_costs_the_same() -> Result<()> {
    let floors = Floors::measure()?;
    let (idle, instance) = (Instance::create("idle")?, Instance::create("alone")?);
    for tracefs in [*idle, *instance] {
        tracefs.start("function_graph", "wl_leaf")?;
    }
    idle.set("current_tracer", "nop")?;
    compare_with_baseline(*instance, floors)
}

fn compare_with_baseline(tracefs: Tracefs, floors: Floors) -> Result<()> {
    let mut faults = Vec::new();
    for (tracer, baseline) in baselines(floors.has_trampoline)? {
        tracefs.start(tracer, "wl_parent wl_leaf")?;
        let cost = per_call()?
            - if tracer == "function" {
                floors.entry
            } else {
                floors.graph
            };
        print!("({tracer} {cost:.1}) ");
        // A baseline that is far too high would let the next growth pass.
        if !(0.9..=1.05).contains(&(cost / baseline.parse::<f64>()?)) {
            faults.push(format!(
                "{tracer} takes {cost:.1}, and its baseline is {baseline}"
            ));
        }
    }
    assert_eq!(faults, [""; 0]);
    Ok(())
}
