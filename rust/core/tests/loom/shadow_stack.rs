// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The pool, the shadow stacks and the call graph, where two CPUs meet.
//!
//! Under loom a `local_` update is a load and then a store, as it is to another CPU on x86. So these
//! tests also fail if a word that two CPUs change lacks its `lock` prefix.

use crate::{
    model,
    sim::{assert_is_whole, id, Growing, Machine, Size, Task},
};
use loom::thread;
use rftrace_core::{
    probe::{
        call_graph::MIN_TREE_WORDS,
        shadow_stack::{Pool, CHUNK_WORDS},
    },
    read::call_graph::Label,
    util::local::LocalOps,
};
use rftrace_format::sched::RunState;
use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

fn size(chunks: usize) -> Size {
    Size {
        cpus: 2,
        chunks,
        later_chunks: 0,
        tree_words: MIN_TREE_WORDS,
        function_words: 0,
    }
}

/// Starts `work` on another CPU.
fn spawn<T: 'static, R: 'static>(
    shared: &Arc<T>,
    work: impl FnOnce(&T) -> R + 'static,
) -> thread::JoinHandle<R> {
    let shared = shared.clone();
    thread::spawn(move || work(&shared))
}

/// Everything that `test` can return, in order.
fn outcomes<T: Ord + Send + 'static>(test: impl Fn() -> T + Send + Sync + 'static) -> Vec<T> {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let record = seen.clone();
    model(move || {
        let outcome = test();
        record.lock().unwrap().insert(outcome);
    });
    let mut seen = seen.lock().unwrap();
    Vec::from_iter(std::mem::take(&mut *seen))
}

/// Takes a chunk, and overwrites its link with one to itself.
fn take(pool: &Pool<Growing>, cpu: u16) -> Option<u32> {
    let (handle, [next, ..]) = pool.take(cpu)?;
    next.set(handle.into());
    Some(handle)
}

#[test]
fn a_chunk_that_is_back_at_the_head_brings_no_stale_link() {
    model(|| {
        let pool = Arc::new(size(3).pool());
        let other = spawn(&pool, |pool| {
            let [first, second] = [(); 2].map(|()| take(pool, 1).unwrap());
            pool.give(1, first);
            second
        });
        let held = [take(&pool, 0).unwrap(), other.join().unwrap()];
        assert_eq!(pool.spare(), 1);
        assert_is_whole(&pool, 2, &held);
    });
}

#[test]
fn cpus_free_each_others_chunks_at_once() {
    model(|| {
        // Each CPU keeps one chunk, and gives the second to the shared list.
        let pool = Arc::new(size(4).pool());
        let [of_0, of_1] = [0, 1].map(|cpu| [(); 2].map(|()| take(&pool, cpu).unwrap()));
        let other = spawn(&pool, move |pool| of_0.map(|handle| pool.give(1, handle)));
        of_1.into_iter().for_each(|handle| pool.give(0, handle));
        other.join().unwrap();
        assert_eq!(pool.spare(), 2);
        assert_is_whole(&pool, 2, &[]);
    });
}

#[test]
fn a_pool_grows_while_a_cpu_empties_it() {
    let taken = outcomes(|| {
        let size = Size {
            later_chunks: 2,
            ..size(1)
        };
        let pool = Arc::new(size.pool());
        let worker = spawn(&pool, |it| it.grow(|words| words.extend(2 * CHUNK_WORDS)));
        let held = Vec::from_iter((0..3).filter_map(|_| take(&pool, 0)));
        worker.join().unwrap();
        assert_is_whole(&pool, 2, &held);
        held.len()
    });
    assert_eq!(taken, [1, 2, 3]);
}

#[test]
fn a_dead_tasks_stack_passes_to_a_task_on_another_cpu() {
    let untimed = outcomes(|| {
        let machine = Arc::new(Machine::new(size(1)));
        let (dying, next) = (machine.task(), machine.task());
        let mut missed = 0;
        dying.call(1, || {
            dying.switch_out(RunState::Dead);
            let other = spawn(&machine, |machine| {
                let task = machine.task();
                task.cpu.set(1);
                task.leaf(3, 70);
            });
            dying.leaf(2, 5);
            next.switch_out(RunState::Runnable);
            dying.word.set(0);
            other.join().unwrap();
            missed = machine.graph().losses().no_stack;
        });
        assert_eq!(machine.figures(2).durations, [5; 4]);
        if missed == 0 {
            assert_eq!(machine.figures(3).durations, [70; 4]);
        }
        machine.assert_pool_is_whole();
        missed
    });
    assert_eq!(untimed, [0, 1]);
}

/// Wakes `task` from CPU 1, at `time`.
fn wake(machine: &Arc<Machine>, task: &Task<'_>, time: u64) -> thread::JoinHandle<()> {
    let word = task.word.clone();
    spawn(machine, move |machine| {
        let waker = machine.task();
        waker.cpu.set(1);
        waker.run(time);
        machine.tracker.note_wakeup(&waker, &word);
    })
}

#[test]
fn a_late_waker_never_touches_the_next_user_of_a_chunk() {
    let race = |waker_starts: bool| {
        let machine = Arc::new(Machine::new(size(1)));
        let (first, second, mut waker) = (machine.task(), machine.task(), None);
        first.call(1, || {
            first.switch_out(RunState::Sleeping);
            waker = Some(wake(&machine, &first, 100));
            if waker_starts {
                thread::yield_now();
            }
            first.run(150);
            first.switch_in(0);
        });
        second.call(2, || second.sleep(400, 10, 0));
        waker.unwrap().join().unwrap();
        let (first, second) = (machine.figures(1), machine.figures(2));
        assert_eq!((first.sleep, second.sleep, second.runnable), (150, 410, 10));
        first.runnable
    };
    // loom misses a race with a store that follows a load of the same word, so each CPU starts once.
    let runnable = [false, true].map(|waker_starts| outcomes(move || race(waker_starts)));
    // A wakeup that is not seen is taken to have come at once.
    assert_eq!(BTreeSet::from_iter(runnable.concat()), [50, 150].into());
}

#[test]
fn a_reader_and_another_cpu_charge_sleep_to_one_node() {
    model(|| {
        let machine = Arc::new(Machine::new(size(2)));
        let sleeper = machine.task();
        sleeper.call(1, || {
            sleeper.switch_out(RunState::Runnable);
            let other = spawn(&machine, |machine| {
                let task = machine.task();
                task.call(1, || task.sleep(1000, 7, 0));
            });
            sleeper.run(100);
            sleeper.cpu.set(1);
            sleeper.charge_open_sleep();
            other.join().unwrap();
            let figures = machine.figures(1);
            assert_eq!((figures.sleep, figures.runnable), (1107, 107));
        });
    });
}

#[test]
fn a_reader_sees_part_of_a_growing_tree_and_nothing_else() {
    let sizes = outcomes(|| {
        let machine = Arc::new(Machine::new(size(1)));
        let reader = spawn(&machine, |machine| machine.graph().tree(true).unwrap());
        let task = machine.task();
        task.call(1, || task.leaf(2, 20));
        let lines = reader.join().unwrap();
        assert!(lines.len() <= 2);
        for (depth, line) in (0..).zip(&lines) {
            let label = Label::Function(id(depth + 1), None);
            assert_eq!((line.label, line.depth), (label, depth));
            assert!(line.figures.calls <= 1 && [0, 20].contains(&line.figures.running));
            assert!(line.figures.durations.iter().all(|it| [0, 20].contains(it)));
        }
        lines.len()
    });
    assert_eq!(sizes, [0, 1, 2]);
}
