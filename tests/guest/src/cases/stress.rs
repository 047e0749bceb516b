// SPDX-License-Identifier: MIT OR Apache-2.0

//! The long versions, which `tests/stress` runs.

use super::leaks::nothing_has_leaked;
use super::{churn, faults, instances, loading};
use crate::suite::{PARALLEL, STRESS};
use crate::support::hammer::hammer;
use crate::support::system::{shorten_grace_periods, Knob};
use crate::support::*;

tests![
    race_opens_with_fifty_unloads.in_boot(STRESS).unloaded(),
    race_two_hundred_rmdirs_with_opens.in_boot(STRESS),
    race_mkdir_and_rmdir_with_fifty_unloads
        .in_boot(STRESS)
        .unloaded(),
    // Part of the way through, these shorten RCU's grace periods for the rest of the boot.
    churn_for_two_hundred_cycles.in_boot(STRESS).unloaded(),
    churn_for_fifty_cycles.in_boot(STRESS).unloaded(),
    change_twelve_instances_two_hundred_times.in_boot(STRESS),
    fail_every_allocation_of_a_mkdir.in_boot(STRESS),
    fail_every_allocation_of_a_load.in_boot(STRESS).unloaded(),
    nothing_has_leaked.in_boot(STRESS),
    hammer_on_parallel_cpus.in_boot(PARALLEL),
];

fn churn_for_two_hundred_cycles() -> Result<()> {
    churn_for(200)
}

fn churn_for_fifty_cycles() -> Result<()> {
    churn_for(50)
}

/// The first tenth keeps the kernel's own grace periods, which take about half of a cycle's time.
fn churn_for(cycles: u32) -> Result<()> {
    const BURST: u64 = 500_000;
    let mut rng = seeded()?;
    let mut events = churn::churn(&mut rng, cycles / 10, 8, BURST)?;
    shorten_grace_periods();
    events += churn::churn(&mut rng, cycles - cycles / 10, 8, BURST)?;
    assert!(events >= u64::from(cycles) * BURST);
    print!("({events} events accounted for) ");
    Ok(())
}

fn race_opens_with_fifty_unloads() -> Result<()> {
    loading::race_opens_with_unloads(50)
}

fn race_two_hundred_rmdirs_with_opens() -> Result<()> {
    instances::race_rmdir_with_opens(200)
}

fn race_mkdir_and_rmdir_with_fifty_unloads() -> Result<()> {
    instances::race_with_unloads(50)
}

fn change_twelve_instances_two_hundred_times() -> Result<()> {
    instances::change_at_random(12, 200)
}

fn fail_every_allocation_of_a_mkdir() -> Result<()> {
    print!("({} calls failed cleanly) ", faults::sweep_mkdir(1)?);
    Ok(())
}

fn fail_every_allocation_of_a_load() -> Result<()> {
    faults::sweep_load(1)
}

fn hammer_on_parallel_cpus() -> Result<()> {
    let mut rng = seeded()?;
    let mut events = 0;
    for tracer in TRACERS {
        tracer.start()?;
        let _online = Knob::cpu_online(1, true)?;
        for _ in 0..10 {
            events += hammer(tracer, 2, 50_000, rng.fork())?;
        }
    }
    print!("({events} events accounted for) ");
    Ok(())
}
