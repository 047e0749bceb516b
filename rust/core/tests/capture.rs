// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Captured trees. A folded tree is compared with the same run's whole one.

mod sim;
#[path = "capture/task.rs"]
mod task;

use proptest::{collection::vec, prelude::*};
use rftrace_core::probe::capture::Counts;
use rftrace_format::{
    account::Sleep,
    cost::FRACTION_BITS,
    errno::Returns,
    record::FunctionId,
    sched::RunState,
    tree::{Captured, Entry, Tree},
};
use sim::id;
use task::*;

fn action() -> impl Strategy<Value = Action> {
    let time = || (0..24_u32, 1..4_u64).prop_map(|(bits, factor)| factor << bits);
    let value = || prop::sample::select(&[0, 0, 0, 7, EINVAL, EINVAL, ENOENT][..]);
    let simple = prop_oneof![
        time().prop_map(Action::Run),
        (time(), time()).prop_map(|(blocked, runnable)| Action::Sleep(blocked, runnable)),
        (time(), 0..80_usize).prop_map(|(time, calls)| Action::Interrupt(time, calls)),
        (1..200_usize).prop_map(Action::Leaves),
        (1..4_u32, value()).prop_map(|(function, value)| Action::Call(function, value, vec![])),
        value().prop_map(|value| Action::Call(VOID, value, vec![])),
    ];
    simple.prop_recursive(5, 200, 8, move |inner| {
        let function = prop::sample::select(&[1, 2, 3, 4, 5, 6, ROOT][..]);
        (function, value(), vec(inner, 0..8))
            .prop_map(|(function, value, inside)| Action::Call(function, value, inside))
    })
}

fn origin(tree: Tree<'_>) -> Option<(FunctionId, u64)> {
    let returns = |function| {
        if function == id(VOID) {
            Returns::Void
        } else {
            Returns::Int
        }
    };
    tree.error_origin(returns)
        .map(|call| (call.function, call.start))
}

/// What folding must not change in a call: what lies inside it adds up to the same.
fn facts(tree: Tree<'_>, call: &Captured) -> impl PartialEq + std::fmt::Debug {
    let (mut calls, mut sleep, mut children) = (0, 0, 0);
    for entry in tree.inside(call) {
        calls += if entry.is_of_interrupt() {
            0
        } else {
            entry.calls()
        };
        children += if entry.depth() == call.depth + 1 {
            entry.duration()
        } else {
            0
        };
        sleep += match entry {
            Entry::Wait(wait) => wait.sleep.total(),
            Entry::Folded(folded) => folded.sleep,
            _ => 0,
        };
    }
    let call_itself = Captured { place: 0, ..*call };
    let extras = (tree.arguments(call), tree.return_address(call));
    (call_itself, extras, calls, sleep, children)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(100))]

    #[test]
    fn a_folded_tree_agrees_with_the_whole_one(
        actions in vec(action(), 1..12),
        (limit, chunks) in prop_oneof![(64..600_u32, Just(600)), (Just(PLENTY), 4..12_usize)],
        has_arguments: bool,
        has_return_addresses: bool,
    ) {
        let root = Action::Call(ROOT, EINVAL, actions);
        let [whole, folded] = [(PLENTY, 3000), (limit, chunks)].map(|(limit, chunks)| {
            let machine = machine(chunks);
let mut task = Task::new(&machine, limit);
            task.has_arguments = has_arguments;
            task.has_return_addresses = has_return_addresses;
            task.play(&root);
            assert_eq!(machine.capture_stats.counts(None).no_room, 0);
            task.trees()
        });
        prop_assert_eq!(whole.len(), folded.len());
        for (whole, folded) in whole.iter().zip(&folded) {
            let (whole, folded) = (Tree::new(whole), Tree::new(folded));
            prop_assert_eq!((whole.folded(), folded.omitted()), (0, 0));
            prop_assert_eq!(whole.summary(), folded.summary());
            prop_assert!(folded.cells().len() / 4 <= limit as usize + 2);
            let mut originals = whole.calls();
            for call in folded.calls() {
                let original = originals.find(|it| it.start == call.start).unwrap();
                prop_assert_eq!(facts(whole, &original), facts(folded, &call));
                prop_assert_eq!(folded.return_address(&call).is_some(), has_return_addresses);
            }
            let hides_failure = |entry| matches!(entry, Entry::Folded(it) if it.hides_failure);
            if origin(folded).is_some() || !folded.entries().any(hides_failure) {
                prop_assert_eq!(origin(whole), origin(folded));
            }
        }
    }
}

#[test]
fn among_a_million_calls_the_slow_one_and_the_origin_stay() {
    // At the default limit, at one beyond what a fold reads, and with a pool that runs out.
    for (limit, chunks) in [(1 << 14, 3000), (50_000, 3000), (PLENTY, 6)] {
        let machine = machine(chunks);
        let task = Task::new(&machine, limit);
        let work = || {
            for _ in 0..500 {
                task.call(1, || task.leaves(997));
                task.call(2, || task.call(3, || ENOENT));
            }
        };
        task.call(ROOT, || {
            work();
            task.call(4, || task.call(5, || task.sleep(9_000_000, 500)));
            task.call(6, || task.call(7, || EINVAL));
            task.call(VOID, || EINVAL);
            work();
            EINVAL
        });
        let trees = task.trees();
        let tree = Tree::new(&trees[0]);
        assert_eq!(tree.calls().count() as u64 + tree.folded(), 1_000_006);
        assert_eq!(origin(tree).unwrap().0, id(7));
        let sleeper = tree.calls().find(|call| call.function == id(5)).unwrap();
        let sleep = Sleep {
            blocked: 9_000_000,
            runnable: 500,
        };
        assert_eq!((sleeper.depth, tree.own_delays(&sleeper).sleep), (2, sleep));
        let counts = Counts {
            calls: 1,
            kept: 1,
            incomplete: 0,
            no_room: 0,
        };
        assert_eq!(machine.capture_stats.counts(None), counts);
    }
}

#[test]
fn an_overestimated_cost_hides_no_sleep() {
    let mut machine = machine(600);
    machine.calibration.call.inside = 100 << FRACTION_BITS;
    let mut task = Task::new(&machine, 1000);
    task.run(1 << 30);
    task.slower_than = 5000;
    task.call(ROOT, || {
        task.call(1, || {
            task.leaves(100) + task.call(2, || task.sleep(5000, 0)) + task.leaves(100)
        });
        task.leaves(3000)
    });
    let trees = task.trees();
    let tree = Tree::new(&trees[0]);
    let slow = Vec::from_iter(
        tree.calls()
            .filter(|call| call.duration >= 5000)
            .map(|it| it.function),
    );
    assert_eq!(slow, [id(ROOT), id(1), id(2)]);
    let times = tree.summary().unwrap().times;
    assert_eq!((times.running, times.blocked), (0, 5000));
}

#[test]
fn every_chunk_comes_back() {
    let machine = machine(8);
    let task = Task::new(&machine, PLENTY);
    for _ in 0..20 {
        task.call(ROOT, || task.leaves(3000) + task.interrupt(5, 100));
    }
    let sizes = Vec::from_iter(task.trees().iter().map(Vec::len));
    assert_eq!(sizes, [sizes[0]; 20]);
    machine.assert_pool_is_whole();
}

#[test]
fn an_origin_that_is_folded_away_is_unknown() {
    let machine = machine(600);
    let task = Task::new(&machine, 32);
    task.call(ROOT, || {
        task.call(1, || EINVAL);
        (2..60).for_each(|function| _ = task.call(function, || ENOENT));
        EINVAL
    });
    assert_eq!(origin(Tree::new(&task.trees()[0])), None);
}

#[test]
fn calls_deeper_than_the_limit_are_counted_as_omitted() {
    fn descend(task: &Task, depth: u32) -> u64 {
        task.call(1, || {
            if depth > 1 {
                descend(task, depth - 1)
            } else {
                0
            }
        })
    }
    let machine = machine(600);
    let task = Task::new(&machine, 32);
    task.call(ROOT, || descend(&task, 40));
    let trees = task.trees();
    assert_eq!(
        (
            Tree::new(&trees[0]).calls().count(),
            Tree::new(&trees[0]).omitted()
        ),
        (32, 9)
    );
    assert_eq!(machine.capture_stats.counts(None).incomplete, 1);
}

#[test]
fn each_root_has_the_account_of_its_own_time() {
    let machine = machine(600);
    let task = Task::new(&machine, PLENTY);
    task.call(ROOT, || {
        task.sleep(1000, 200);
        task.call(ROOT, || task.interrupt(300, 2) + task.sleep(50, 7))
    });
    let trees = task.trees();
    let parts = |cells| {
        let times = Tree::new(cells).summary().unwrap().times;
        [
            times.running,
            times.blocked,
            times.runnable,
            times.interrupted,
        ]
    };
    // The inner root's one nanosecond counts as the way into the interrupt.
    assert_eq!(
        [parts(&trees[0]), parts(&trees[1])],
        [[0, 50, 7, 304], [1, 1050, 207, 304]]
    );

    let inner = Tree::new(&trees[0]);
    let shape = Vec::from_iter(
        inner
            .entries()
            .map(|entry| (entry.depth(), entry.duration())),
    );
    assert_eq!(
        shape,
        [(0, 361), (1, 303), (2, 3), (3, 1), (3, 1), (1, 57), (1, 1)]
    );
    assert_eq!(
        inner.own_delays(&inner.root().unwrap()).source,
        Some(DEVICE)
    );
    assert_eq!((inner.calls().count(), inner.all_calls().count()), (1, 4));
}

#[test]
fn an_open_call_is_stored_once_in_each_round_and_again_at_its_return() {
    let machine = machine(600);
    let mut task = Task::new(&machine, PLENTY);
    task.slower_than = 1000;
    task.call(ROOT, || {
        task.leaves(1);
        task.call(1, || {
            task.switch_out(RunState::Sleeping);
            for (time, round) in [(500, 1), (1000, 1), (100, 1), (400, 2)] {
                task.run(time);
                task.store_open(round);
            }
            task.come_back(0, 10);
            0
        })
    });
    let trees = task.trees();
    let describe = |cells| {
        let tree = Tree::new(cells);
        let open = tree.calls().filter(|call| call.is_open).count();
        let blocked = tree.summary().unwrap().times.blocked;
        (tree.call_id(), tree.root().unwrap().duration, open, blocked)
    };
    let expected = [(0, 1503, 2, 1500), (0, 2003, 2, 2000), (0, 2013, 0, 2000)];
    assert_eq!(
        Vec::from_iter(trees.iter().map(|cells| describe(cells))),
        expected
    );
}

#[test]
fn a_call_from_before_the_trace_is_shown_from_its_stack() {
    let machine = machine(600);
    let mut task = Task::new(&machine, PLENTY);
    task.slower_than = 1000;
    task.backfill(&[ROOT, 1]);
    task.switch_out(RunState::Sleeping);
    task.run(5000);
    task.store_open(1);
    task.come_back(1000, 0);
    task.backfill(&[]);
    let trees = task.trees();
    let describe = |cells| {
        let (tree, root) = (Tree::new(cells), Tree::new(cells).root().unwrap());
        assert!(tree.summary().unwrap().began_earlier);
        (tree.calls().count(), root.duration, root.is_open)
    };
    let expected = [(2, 5000, true), (2, 6000, false)];
    assert_eq!(
        Vec::from_iter(trees.iter().map(|cells| describe(cells))),
        expected
    );
}

#[test]
fn a_long_wait_keeps_its_cause_through_folds_and_a_preemption_gets_none() {
    use rftrace_format::{record::CallerId, wait};

    let machine = machine(64);
    let task = Task::new(&machine, 200);
    let holder = wait::Holder {
        lock: wait::Lock::Rwsem,
        readers: 2,
        thread: None,
    };
    let waker = |blocked: u64| wait::Waker {
        who: wait::Who::Interrupt(Some(DEVICE)),
        callers: [CallerId::new(blocked as u32); wait::MAX_CALLERS],
    };
    task.holder.set(Some(holder.encode()));
    task.call(ROOT, || {
        for round in 0..1000 {
            let blocked = if round == 100 { 1 << 30 } else { 1 + round % 7 };
            task.waker.set(Some(waker(blocked).encode()));
            task.call(1, || task.sleep(blocked, 1));
        }
        task.sleep(0, 1 << 30)
    });
    let trees = task.trees.borrow();
    let tree = Tree::new(&trees[0]);
    assert!(tree.folded() > 900);
    let mut long_waits = 0;
    for entry in tree.entries() {
        if let Entry::Wait(it) = entry {
            let (cause, blocked) = (tree.cause_of(&it), it.sleep.blocked);
            let found = wait::Holder::decode(cause).zip(wait::Waker::decode(cause));
            assert_eq!(found, (blocked > 0).then(|| (holder, waker(blocked))));
            long_waits += u32::from(it.sleep.total() >= 1 << 30);
        }
    }
    assert_eq!(long_waits, 2);
}
