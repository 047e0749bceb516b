// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which functions count as hot and short.

mod support;

use rftrace_core::{
    config::tiers::{HotAction, HotPolicy, Limits},
    probe::{
        hot_counters::{Counters, HotCounters, SLOW_NS, WORDS_PER_CPU},
        shadow_stack::Level,
    },
    util::local::Local64,
};
use rftrace_format::storage::Heap;
use support::call;

const LIMITS: Limits = Limits {
    threshold: 10,
    shorter_than: 20_000,
};
const LONG: u64 = 2 * SLOW_NS;

/// Whether function 1 is muted after many short calls on two CPUs, and one that begins at time 0,
/// goes on with `story`, and ends when that says.
fn is_muted_after(story: impl FnOnce(Counters<'_>) -> u64) -> bool {
    let heat = HotCounters::new(Vec::from_iter(
        (0..2 * WORDS_PER_CPU).map(|_| Local64::new(0)),
    ));
    for cpu in heat.all() {
        for _ in 0..5 {
            cpu.begin(call(1, 0), 7, Level::Task, || 0);
            cpu.end(call(1, 0), 7, 100);
        }
    }
    let cpu = heat.of(0).unwrap();
    cpu.begin(call(1, 0), 7, Level::Task, || 0);
    cpu.end(call(1, 0), 7, story(cpu));
    let hot = HotPolicy::<Heap>::default().review(&heat, HotAction::Mute, LIMITS);
    let is_it = |function| function == call(1, 0).function;
    hot.unwrap().iter().any(|hot| is_it(hot.function))
}

/// Task 7 leaves its CPU at `time`, and is back `LONG` later.
fn away(cpu: Counters<'_>, time: u64, sleeps: bool) -> u64 {
    cpu.switch(7, 1, sleeps, time);
    cpu.begin(call(2, 0), 8, Level::Task, || time);
    cpu.switch(8, 1, false, time + LONG);
    time + LONG
}

#[test]
fn one_slow_or_sleeping_call_protects_a_function() {
    assert!(is_muted_after(|_| SLOW_NS));
    assert!(!is_muted_after(|_| SLOW_NS + 1));
    assert!(!is_muted_after(|cpu| away(cpu, 10, true)));
    assert!(!is_muted_after(|cpu| away(cpu, LONG, false)));
    assert!(!is_muted_after(|cpu| away(cpu, 10, false) + LONG));
}

#[test]
fn preemption_and_interrupts_do_not() {
    assert!(is_muted_after(|cpu| away(cpu, 10, false) + 10));
    assert!(is_muted_after(|cpu| {
        cpu.begin(call(2, 1), 7, Level::Hardirq, || 10);
        cpu.begin(call(3, 2), 7, Level::Hardirq, || 20);
        cpu.end(call(3, 2), 7, LONG);
        cpu.end(call(2, 1), 7, LONG + 10);
        LONG + 20
    }));
}
