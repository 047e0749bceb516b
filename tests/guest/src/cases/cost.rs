// SPDX-License-Identifier: MIT OR Apache-2.0

//! The callbacks' instructions, against `tests/cost-baseline`. The count repeats, so this is no
//! timed test.

use crate::suite::COUNTED;
use crate::support::*;

tests![no_callback_has_grown.in_boot(COUNTED)];

const BASELINE: &str = include_str!("../../../cost-baseline");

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

fn no_callback_has_grown() -> Result<()> {
    let floor = |kind: u8| -> Result<f64> {
        run(format!("floor {kind}"))?;
        let cost = per_call();
        run("floor 0").and(cost)
    };
    let (entry, graph) = (floor(1)?, floor(2)?);
    let rows = BASELINE.lines().filter(|line| !line.starts_with('#'));
    let mut faults = Vec::new();
    for row in rows {
        let (tracer, baseline) = row.split_once(' ').context("a row has no count")?;
        RFTRACE.start(tracer, "wl_parent wl_leaf")?;
        let cost = per_call()? - if tracer == "function" { entry } else { graph };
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
