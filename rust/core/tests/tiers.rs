// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which functions count as hot and short.

mod support;

use rftrace_core::{
    config::{
        muting::{LastBatch, ShortLimit},
        tiers::{Hot, HotAction, HotPolicy, Limits},
    },
    probe::{
        hot_counters::{Counters, HotCounters, SLOW_NS, WORDS_PER_CPU},
        shadow_stack::Level,
    },
    util::local::Local64,
};
use rftrace_format::{cost::Cost, storage::Heap};
use support::call;

const FIXED: Limits = Limits {
    threshold: 10,
    shorter_than: ShortLimit::Fixed(20_000),
    least_waste: 0,
};
const AUTO: Limits = Limits {
    shorter_than: ShortLimit::Auto,
    ..FIXED
};
const LONG: u64 = 2 * SLOW_NS;

fn two_cpus() -> HotCounters<Vec<Local64>> {
    HotCounters::new(Vec::from_iter(
        (0..2 * WORDS_PER_CPU).map(|_| Local64::new(0)),
    ))
}

/// Two CPUs on which a traced call costs `cost`, a quarter of it between the counters' readings.
struct Machine {
    counters: HotCounters<Vec<Local64>>,
    policy: HotPolicy<Heap>,
    cost: u64,
}

impl Machine {
    fn new(cost: u64) -> Self {
        Self::calibrated_as(cost, cost)
    }

    fn calibrated_as(cost: u64, measured: u64) -> Self {
        let (counters, calibration, empty) = (two_cpus(), two_cpus(), call(9, 0));
        let cpu = calibration.of(1).unwrap();
        cpu.begin(empty, 7, Level::Task, || 0);
        cpu.end(empty, 7, measured / 4);
        let whole = Cost::of(1, measured, measured / 2).unwrap();
        counters.calibrate(&calibration, empty.function, whole);
        Self {
            counters,
            policy: HotPolicy::default(),
            cost,
        }
    }

    /// Calls function 1, which untraced would take `time` with its empty `children`.
    fn call(&self, times: u64, time: u64, children: u64) {
        for cpu in (0..times).map(|index| self.counters.of(index as u16 % 2).unwrap()) {
            cpu.begin(call(1, 0), 7, Level::Task, || 0);
            for start in (0..children).map(|child| child * self.cost) {
                cpu.begin(call(2, 1), 7, Level::Task, || start);
                cpu.end(call(2, 1), 7, start + self.cost / 4);
            }
            let now = time + children * self.cost + self.cost / 4;
            if !cpu.try_end(call(1, 0), 7, || now) {
                cpu.end(call(1, 0), 7, now);
            }
        }
    }

    /// Function 1, if it is to be muted. No other may be.
    fn review(&mut self, limits: Limits) -> Option<Hot> {
        let may_take = |function| function == call(1, 0).function;
        let hot = self
            .policy
            .review(&self.counters, HotAction::Mute, limits, may_take);
        let hot = hot.unwrap();
        assert!(hot.iter().all(|hot| may_take(hot.function)));
        hot.first().copied()
    }

    fn mutes(mut self, limits: Limits, time: u64, children: u64) -> bool {
        self.call(10, time, children);
        self.review(limits).is_some()
    }
}

/// Whether function 1 is muted after many short calls on two CPUs, and one that begins at time 0,
/// goes on with `story`, and ends when that says.
fn is_muted_after(story: impl FnOnce(Counters<'_>) -> u64) -> bool {
    let mut machine = Machine::new(0);
    machine.call(10, 100, 0);
    let cpu = machine.counters.of(0).unwrap();
    cpu.begin(call(1, 0), 7, Level::Task, || 0);
    cpu.end(call(1, 0), 7, story(cpu));
    machine.review(FIXED).is_some()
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

#[test]
fn the_mean_is_without_the_cost_of_tracing() {
    // With 500 children, the raw time is also far above that of a slow call.
    for children in [0, 3, 500] {
        let mut machine = Machine::new(400);
        machine.call(10, 19_999, children);
        assert_eq!(machine.review(FIXED).map(|hot| hot.mean), Some(19_999));
        assert!(!machine.mutes(FIXED, 20_000, children));
    }
}

#[test]
fn an_interrupts_calls_are_not_taken_out_twice() {
    let mut machine = Machine::new(400);
    let cpu = machine.counters.of(0).unwrap();
    for _ in 0..10 {
        cpu.begin(call(1, 0), 7, Level::Task, || 0);
        cpu.begin(call(2, 1), 7, Level::Hardirq, || 0);
        for _ in 0..20 {
            cpu.begin(call(3, 2), 7, Level::Hardirq, || 0);
            cpu.end(call(3, 2), 7, 100);
        }
        cpu.end(call(2, 1), 7, 9000);
        cpu.end(call(1, 0), 7, 9000 + 5000 + 400);
    }
    let mean = machine.review(FIXED).unwrap().mean;
    assert!((4900..=5000).contains(&mean), "{mean}");
}

#[test]
fn the_default_is_the_same_on_a_fast_machine_and_a_slow_one() {
    for cost in [60, 400, 8000] {
        assert!(Machine::new(cost).mutes(AUTO, cost * 3 / 2, 0));
        assert!(!Machine::new(cost).mutes(AUTO, cost * 3, 0));
    }
    assert!(!Machine::new(0).mutes(AUTO, 0, 0), "without a calibration");
}

#[test]
fn the_default_bears_a_calibration_that_is_too_high() {
    assert!(!Machine::calibrated_as(400, 700).mutes(AUTO, 2000, 30));

    let mut machine = Machine::new(400);
    machine.call(10, 100, 30);
    assert_eq!(machine.review(AUTO), None);
    assert!(machine.mutes(AUTO, 100, 0), "once its children are muted");
}

#[test]
fn under_the_default_a_stall_protects_for_a_while_and_sleep_for_good() {
    let mut machine = Machine::new(400);
    machine.call(1, LONG, 0);
    machine.call(999, 100, 0);
    assert_eq!(machine.review(AUTO), None);
    assert!(machine.mutes(AUTO, 100, 0));

    let mut machine = Machine::new(400);
    let cpu = machine.counters.of(0).unwrap();
    cpu.begin(call(1, 0), 7, Level::Task, || 0);
    cpu.end(call(1, 0), 7, away(cpu, 10, true) + LONG);
    machine.call(100_000, 100, 0);
    assert_eq!(machine.review(AUTO), None);
}

#[test]
fn a_small_batch_waits_until_it_pays_or_is_overdue() {
    let last = LastBatch {
        ended: 1_000_000,
        took: 32_000,
    };
    let at = |now| Limits {
        least_waste: last.least_waste(now),
        ..AUTO
    };
    let mut machine = Machine::new(400);
    machine.call(19, 100, 0);
    assert_eq!(machine.review(at(last.ended)), None);
    machine.call(1, 100, 0);
    assert_eq!(
        machine.review(at(last.ended)).map(|hot| hot.calls),
        Some(20)
    );

    machine.call(10, 100, 0);
    let due = last.ended + 20 * last.took;
    assert_eq!(machine.review(at(due - 1)), None);
    assert!(machine.review(at(due)).is_some());
    assert_eq!(machine.review(at(due)), None, "it is named once");
}

#[test]
fn the_fast_end_takes_only_ordinary_calls() {
    let machine = Machine::new(0);
    machine.call(1, 100, 0);
    let cpu = machine.counters.of(0).unwrap();
    let takes = |level, pid, now| {
        cpu.begin(call(1, 0), 7, level, || 1000);
        cpu.try_end(call(1, 0), pid, || now)
    };
    assert!(takes(Level::Task, 7, 1000 + SLOW_NS));
    assert!(!takes(Level::Task, 7, 1001 + SLOW_NS));
    assert!(!takes(Level::Task, 7, 999));
    assert!(!takes(Level::Task, 8, 1100));
    assert!(!takes(Level::Softirq, 7, 1100));
    cpu.begin(call(1, 1), 7, Level::Softirq, || 1000);
    assert!(cpu.try_end(call(1, 1), 7, || 1100), "inside that interrupt");
}
