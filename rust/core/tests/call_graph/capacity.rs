// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The pool and the tree when they are full, shared or growing.

use crate::sim::{Machine, Size, Task, NET_RX, ROOMY, TIMER};
use proptest::prelude::*;
use rftrace_core::{
    probe::{
        call_graph::MIN_TREE_WORDS,
        shadow_stack::{Demand, CHUNK_WORDS},
    },
    read::call_graph::{Figures, Label, Line},
};
use rftrace_format::cost::FRACTION_BITS;
use std::thread;

pub fn with_function_tables(tree_words: usize) -> Machine {
    Machine::new(Size {
        later_chunks: 20,
        tree_words,
        function_words: 1 << 12,
        ..ROOMY
    })
}

/// Has so many tasks be inside function 1 at once.
fn crowd(machine: &Machine, size: usize, cpu: u16) {
    let task = machine.task();
    task.cpu.set(cpu);
    if size > 0 {
        task.call(1, || crowd(machine, size - 1, cpu));
    }
}

#[test]
fn one_cpu_can_use_the_whole_pool_and_what_it_grows_by() {
    let machine = with_function_tables(1 << 14);
    crowd(&machine, 5, 1);
    let figures = machine.figures(1);
    assert_eq!((figures.calls, figures.untimed), (5, 2));

    let pool = machine.tracker.pool();
    pool.grow(|words| words.extend(2 * CHUNK_WORDS));
    crowd(&machine, 5, 2);
    let figures = machine.figures(1);
    assert_eq!((figures.calls, figures.untimed), (10, 2));
    assert_eq!((pool.capacity(), pool.spare()), (5, 5));
}

#[test]
fn cpus_share_a_growing_pool_without_losing_a_chunk() {
    const ROUNDS: u64 = 5000;
    let machine = &with_function_tables(1 << 14);
    let pool = machine.tracker.pool();
    thread::scope(|scope| {
        for cpu in 0..ROOMY.cpus as u16 {
            scope.spawn(move || (0..ROUNDS).for_each(|_| crowd(machine, 3, cpu)));
        }
        for _ in 0..20 {
            pool.grow(|words| words.extend(CHUNK_WORDS));
            thread::yield_now();
        }
    });
    assert_eq!(machine.figures(1).calls, 3 * ROUNDS * ROOMY.cpus as u64);
    assert_eq!((pool.capacity(), pool.spare()), (23, 23));
}

#[test]
fn a_pool_grows_ahead_of_need_and_within_its_limit() {
    let demand = |limit, expected| Demand {
        base: 100,
        limit,
        expected,
    };
    assert_eq!(demand(1000, 0).missing(100, 60), 0);
    assert_eq!(demand(1000, 0).missing(100, 40), 100);
    assert_eq!(demand(1000, 300).missing(100, 100), 300);
    assert_eq!(demand(1000, 0).missing(900, 0), 100);
    assert_eq!(demand(0, 300).missing(50, 0), 50);
}

#[test]
fn a_total_without_a_node_is_right_after_too_much_was_subtracted() {
    let mut machine = with_function_tables(MIN_TREE_WORDS);
    machine.calibration.call.outside = 1000 << FRACTION_BITS;
    machine.calibration.slow_call = machine.calibration.call;
    let task = machine.task();
    task.call(1, || {
        (10..30).for_each(|function| task.leaf(function, 1));
        task.call(2, || {
            task.sleep(5, 0, 0);
            (0..10).for_each(|_| task.leaf(3, 20));
        });
    });
    assert_eq!(machine.figures(3).running, 200);
}

#[derive(Clone, Debug)]
enum Step {
    Run(u64),
    Sleep(u64, u64, u16),
    Interrupt(u64),
    Softirq(u32, u64),
    Call(u32, Vec<Step>),
}

fn steps() -> impl Strategy<Value = Step> {
    let leaf = prop_oneof![
        (1..100_u64).prop_map(Step::Run),
        (0..99_u64, 0..99_u64, 0..2_u16).prop_map(|(a, b, cpu)| Step::Sleep(a, b, cpu)),
        (1..100_u64).prop_map(Step::Interrupt),
        (1..9_u32, 1..100_u64).prop_map(|(function, time)| Step::Softirq(function, time)),
    ];
    leaf.prop_recursive(7, 200, 6, |inner| {
        let body = prop::collection::vec(inner, 0..6);
        (1..9_u32, body).prop_map(|(function, body)| Step::Call(function, body))
    })
}

fn play(task: &Task<'_>, step: &Step) {
    match *step {
        Step::Run(time) => task.run(time),
        Step::Sleep(blocked, runnable, cpu) => task.sleep(blocked, runnable, cpu),
        Step::Interrupt(time) => task.interrupt(TIMER, || task.run(time)),
        Step::Softirq(function, time) => task.interrupt(NET_RX, || task.leaf(function, time)),
        Step::Call(function, ref body) => {
            task.call(function, || body.iter().for_each(|step| play(task, step)))
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    #[test]
    fn a_full_tree_changes_no_figure_of_a_function(steps in prop::collection::vec(steps(), 1..9)) {
        let [roomy, full] = [1 << 15, MIN_TREE_WORDS].map(|tree_words| {
            let machine = with_function_tables(tree_words);
            let task = machine.task();
            task.call(9, || steps.iter().for_each(|step| play(&task, step)));
            let figures = |line: Line| (line.label, Figures { own_sleep: 0, ..line.figures });
            let functions = Vec::from_iter(machine.functions().into_iter().map(figures));
            let tree = machine.graph().tree(true).unwrap();
            let tops = tree.iter().filter(|line| line.depth == 0);
            let tops = tops.map(|line| (line.figures.running, line.figures.total(true)));
            (functions, Vec::from_iter(tops))
        });
        prop_assert!(full.0.iter().all(|(label, _)| *label != Label::Overflow));
        prop_assert_eq!(roomy, full);
    }
}
