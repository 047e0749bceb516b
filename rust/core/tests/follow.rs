// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The call graph and captured trees, with a clock that the test sets.

mod support;

use rftrace_core::{
    capture::{Capture, Keeper, Tally},
    context::Context,
    depth::Generation,
    follow::{Admission, Arrival, Follower, Level, Place, Pool, Scene, Sink},
    overhead::{Cost, FRACTION_BITS},
    profile::{Figures, Graph, Label, Line, Profile, Shard},
    record::Arguments,
    storage::Heap,
    tree::{Part, Tree},
    word::Word,
};
use std::{
    cell::{Cell, RefCell},
    sync::atomic::Ordering,
};
use support::call;

const HARDIRQ: u64 = 1 << Context::HARDIRQ_DEPTH.trailing_zeros();
const EINVAL: u64 = -22_i64 as u64;

#[derive(Default)]
struct Moment {
    cpu: Cell<u16>,
    now: Cell<u64>,
    count: Cell<u64>,
    cost: Cell<Cost>,
    value: Cell<u64>,
    kept: RefCell<Vec<u64>>,
}

impl Scene for Moment {
    fn cpu(&self) -> u16 {
        self.cpu.get()
    }
    fn count(&self) -> u64 {
        self.count.get()
    }
    fn read_clock(&self) -> u64 {
        self.now.get()
    }
    fn nanoseconds(&self, reading: u64) -> u64 {
        reading
    }
    fn distrust_clock(&self) {
        panic!("this clock never runs backwards");
    }
    fn cost_inside(&self) -> u32 {
        self.cost.get().inside
    }
    fn cost_outside(&self) -> u32 {
        self.cost.get().outside
    }
    fn is_recording(&self) -> bool {
        true
    }
    fn overruns(&self) -> u32 {
        0
    }
    fn arguments(&self) -> Option<Arguments> {
        None
    }
    fn value(&self) -> Option<u64> {
        Some(self.value.get())
    }
}

impl Keeper for Moment {
    fn cell_limit(&self) -> u32 {
        1000
    }
    fn wants(&self, _: u64, value: Option<u64>) -> bool {
        value == Some(EINVAL)
    }
    fn store(&self, _: Part, cells: &[Word]) {
        let words = cells.iter().map(|word| word.load(Ordering::Relaxed));
        self.kept.borrow_mut().extend(words);
    }
    fn has_kept(&self) {}
}

fn zeros(length: usize) -> Vec<Word> {
    (0..length).map(|_| Word::new(0)).collect()
}

fn follower(chunks: usize) -> Follower<Vec<Word>> {
    let words = zeros(Pool::<Vec<Word>>::words_for(&[chunks; 2]).unwrap());
    Follower::new(Pool::new(words, &[chunks; 2]), Generation::new(1))
}

fn profile() -> Profile<Heap, Vec<Word>> {
    let shard = || Shard::new(zeros(1 << 14)).unwrap();
    let eras = zeros(Profile::<Heap, Vec<Word>>::ERA_WORDS);
    Profile::new(vec![shard(), shard()], eras)
}

fn lines(profile: &Profile<Heap, Vec<Word>>) -> Vec<Line> {
    let mut graph = Graph::default();
    (0..2).for_each(|cpu| graph.add(profile, cpu).unwrap());
    graph.tree(true).unwrap()
}

fn figures(profile: &Profile<Heap, Vec<Word>>, function: u32) -> Figures {
    let label = Label::Function(call(function, 0).function, None);
    let line = lines(profile).into_iter().find(|line| line.label == label);
    line.unwrap().figures
}

struct Task<'a, K> {
    follower: &'a Follower<Vec<Word>>,
    sink: &'a K,
    at: Moment,
    word: Word,
    frames: Cell<u32>,
}

impl<'a, K: Sink<Moment>> Task<'a, K> {
    fn new(follower: &'a Follower<Vec<Word>>, sink: &'a K) -> Self {
        Self {
            follower,
            sink,
            at: Moment::default(),
            word: Word::new(0),
            frames: Cell::new(0),
        }
    }

    fn run(&self, nanoseconds: u64) {
        self.at.now.set(self.at.now() + nanoseconds);
    }

    /// `body` gives the result.
    fn call(&self, function: u32, body: impl FnOnce() -> u64) -> u64 {
        let call = call(function, self.frames.get());
        let arrival = Arrival {
            call,
            opens_interrupt: false,
        };
        let admit = |place| match place {
            Place::Inside(_) => Admission::Followed,
            Place::Outermost { .. } => Admission::Root,
        };
        let both = (&self.at, self.sink);
        let is_hooked = self.follower.try_enter(both, &self.word, call)
            || self.follower.enter(both, &self.word, arrival, admit);
        self.frames.set(call.depth + u32::from(is_hooked));
        self.at.value.set(body());
        self.frames.set(call.depth);
        if is_hooked && !self.follower.try_leave(both, &self.word, call) {
            self.follower.leave(both, &self.word, call);
        }
        self.at.value.get()
    }

    fn leaf(&self, function: u32, nanoseconds: u64) -> u64 {
        self.call(function, || {
            self.run(nanoseconds);
            0
        })
    }

    fn sleep(&self, nanoseconds: u64, wakes_on: u16) {
        let (both, word) = ((&self.at, self.sink), Some(&self.word));
        self.follower.switch(both, (word, false), None, true);
        self.run(nanoseconds);
        self.at.cpu.set(wakes_on);
        self.follower.switch(both, (None, false), word, true);
    }
}

#[test]
fn percentiles_are_within_a_tenth() {
    for scale in [1, 7, 1000, 123_457, 1 << 30] {
        let (follower, profile) = (follower(2), profile());
        let task = Task::new(&follower, &profile);
        for step in 1..=1000 {
            task.leaf(1, step * scale);
        }
        let [min, median, high, max] = figures(&profile, 1).durations;
        assert_eq!((min, max), (scale, 1000 * scale));
        assert!(median.abs_diff(500 * scale) <= 50 * scale, "{median}");
        assert!(high.abs_diff(990 * scale) <= 99 * scale, "{high}");
    }
}

#[test]
fn interrupts_and_sleep_are_not_running_time() {
    let (follower, profile) = (follower(2), profile());
    let task = Task::new(&follower, &profile);
    task.call(1, || {
        task.run(10);
        task.at.count.set(HARDIRQ);
        task.leaf(2, 300);
        task.at.count.set(0);
        task.call(3, || {
            task.sleep(5000, 1);
            task.leaf(4, 20)
        })
    });
    let outer = figures(&profile, 1);
    assert_eq!((outer.own, outer.running, outer.sleep), (10, 30, 5000));
    assert_eq!(outer.durations, [5030; 4]);
    assert_eq!(figures(&profile, 3).own_sleep, 5000);
    let roots = lines(&profile).into_iter().filter(|line| line.depth == 0);
    let roots = Vec::from_iter(roots.map(|line| (line.label, line.figures.running)));
    assert!(roots.contains(&(Label::Root(Level::Hardirq), 300)));
}

#[test]
fn the_cost_of_each_call_leaves_every_ancestor() {
    let (follower, profile) = (follower(2), profile());
    let task = Task::new(&follower, &profile);
    let (inside, outside) = (40 << FRACTION_BITS, 60 << FRACTION_BITS);
    task.at.cost.set(Cost { inside, outside });
    task.call(1, || {
        for _ in 0..1000 {
            task.run(60);
            task.leaf(2, 40 + 3);
        }
        task.run(40);
        0
    });
    assert_eq!(figures(&profile, 1).durations, [3000; 4]);
    assert_eq!(figures(&profile, 2).running, 3000);
}

#[test]
fn chunks_come_home_from_other_cpus() {
    let (follower, profile) = (follower(1), profile());
    let task = Task::new(&follower, &profile);
    for _ in 0..100 {
        task.at.cpu.set(0);
        task.call(1, || {
            task.sleep(1, 1);
            0
        });
    }
    assert_eq!(figures(&profile, 1).calls, 100);
}

#[test]
fn only_a_wanted_tree_is_kept_and_types_improve_its_origin() {
    let (follower, tally) = (follower(8), Tally::new(zeros(16)));
    let (pool, tally) = (follower.pool(), &tally);
    let sink = Capture { pool, tally };
    let task = Task::new(&follower, &sink);
    let (handled, origin, void) = (2, 3, 4);
    for result in [0, 0, 0, 0, EINVAL, 0] {
        task.call(1, || {
            task.call(handled, || EINVAL);
            (0..200).for_each(|_| _ = task.leaf(5, 1));
            task.call(origin, || EINVAL);
            task.call(void, || EINVAL);
            result
        });
    }
    let counts = tally.counts(None);
    assert_eq!((counts.calls, counts.kept, counts.incomplete), (6, 1, 0));
    let cells = task.at.kept.borrow();
    let tree = Tree::new(&cells);
    assert_eq!(tree.calls().count(), 204);
    assert_eq!(tree.root().unwrap().duration, 200);
    let id = |function| call(function, 0).function;
    assert_eq!(tree.origin(|_| false).unwrap().function, id(void));
    let typed = tree.origin(|function| function == id(void));
    assert_eq!(typed.unwrap().function, id(origin));
}
