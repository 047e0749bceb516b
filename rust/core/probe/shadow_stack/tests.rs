// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Shadow stacks under both tracers, with an interrupt at every step.
//!
//! Every access to a word and every reading of the clock is a step. At a chosen step the access waits
//! while an interrupt runs to its end, and at a later one a second does, inside the first or after it.
//!
//! A [`Run`] logs what really happens, and the tracer's figures must agree with that to the
//! nanosecond. The only freedom is that an interrupt inside a call's own entry or return may count
//! inside or outside that call.

use super::{layout::Header, Level, StackConsumer, Verdict};
use crate::{
    probe::{
        call_graph::MIN_TREE_WORDS,
        sim::{id, Graph, Machine, Size, Task, NET_RX, TIMER},
    },
    read::call_graph::Label,
    util::local::{stepping::with_hook, Overlay},
};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use rftrace_format::{
    sched::{Interrupt, RunState},
    tree::Tree,
};
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    sync::atomic::Ordering,
};

/// So long that no running time passes for the way into an interrupt.
const MS: u64 = 1_000_000;

/// The task's outermost function, and one that interrupts call too.
const ROOT: u32 = 1;
const SHARED: u32 = 2;
/// It runs on a stack of its own, whose clock stands still while the task is off its CPU.
const SCHEDULER: u32 = 6;

/// How much of an interrupt the tracer sees.
#[derive(Clone, Copy, Debug)]
enum Seen {
    Handler,
    CallInHandler,
    HandlerInCall,
    Call,
}

type Irq = (Interrupt, Seen);

/// Interrupts, each of which comes so many steps after the one before it began.
type Schedule = [(usize, Irq)];

/// A call as it really went.
#[derive(Clone, Copy, Debug)]
struct Logged {
    function: u32,
    self_time: u64,
    /// The time from just after its entry's callback to just before its return's.
    least: u64,
    /// The time with both callbacks.
    most: u64,
    /// It was made in the root's body.
    is_inside_root: bool,
    is_tasks_own: bool,
}

struct Run<'a, K> {
    task: Task<'a, K>,
    schedule: RefCell<VecDeque<(usize, Irq)>>,
    /// Steps count only inside [`Self::exposed`].
    is_exposed: Cell<bool>,
    irqs_are_off: Cell<bool>,
    is_in_root: Cell<bool>,
    log: RefCell<Vec<Logged>>,
    /// The interrupts that can be told by name, with their times.
    named: RefCell<Vec<(u64, Interrupt)>>,
    /// Whether one has come inside another, whose name it may then count under.
    has_nested: Cell<bool>,
}

impl<'a, K: StackConsumer<Task<'a, K>>> Run<'a, K> {
    fn new(task: Task<'a, K>, schedule: &Schedule) -> Self {
        Self {
            task,
            schedule: RefCell::new(schedule.iter().copied().collect()),
            is_exposed: Cell::new(false),
            irqs_are_off: Cell::new(false),
            is_in_root: Cell::new(false),
            log: RefCell::default(),
            named: RefCell::default(),
            has_nested: Cell::new(false),
        }
    }

    /// Returns how many of the interrupts have not had their turn.
    fn play(&self, scenario: Scenario) -> usize {
        with_hook(&|| self.step(), || scenario.play(self));
        self.schedule.borrow().len()
    }

    fn step(&self) {
        let mut schedule = self.schedule.borrow_mut();
        let Some((steps, irq)) = schedule.front_mut() else {
            return;
        };
        let can_come = match (irq.0, self.task.level()) {
            (Interrupt::Nmi, level) => level != Level::Nmi,
            _ if self.irqs_are_off.get() => false,
            (Interrupt::Softirq(_), level) => level == Level::Task,
            (_, level) => matches!(level, Level::Task | Level::Softirq),
        };
        if !(can_come && self.is_exposed.get()) {
            return;
        }
        if *steps > 0 {
            return *steps -= 1;
        }
        let irq = *irq;
        schedule.pop_front();
        drop(schedule);
        self.interrupt(irq);
    }

    /// Each level takes longer than the one that it can interrupt, and has a function of its own.
    fn interrupt(&self, (source, seen): Irq) {
        let (task, verdict) = (&self.task, self.task.verdict.take());
        let (function, time) = match source {
            Interrupt::Softirq(_) => (10, 100 * MS),
            Interrupt::Nmi => (12, 10_000 * MS),
            _ => (11, 1000 * MS),
        };
        if source == Interrupt::Nmi || !matches!(seen, Seen::Call) {
            self.named.borrow_mut().push((time, source));
        }
        if task.level() != Level::Task {
            self.has_nested.set(true);
        }
        task.in_interrupt(source, || match seen {
            Seen::Handler => task.handler(source, || task.run(time)),
            Seen::CallInHandler => task.handler(source, || {
                task.run(time);
                self.call(function, time / 10, || {});
            }),
            Seen::HandlerInCall => self.logged(function, time, || {
                task.handler(source, || task.run(time));
            }),
            Seen::Call => self.call(function, time, || self.call(SHARED, time / 10, || {})),
        });
        task.verdict.set(verdict);
    }

    fn exposed(&self, body: impl FnOnce()) {
        self.is_exposed.set(true);
        body();
        self.is_exposed.set(false);
    }

    fn call(&self, function: u32, self_time: u64, body: impl FnOnce()) {
        self.logged(function, self_time, || {
            self.task.run(self_time);
            body();
        });
    }

    /// Makes a call whose `body` runs for `self_time`.
    fn logged(&self, function: u32, self_time: u64, body: impl FnOnce()) {
        let (now, mut least) = (&self.task.now, 0);
        let before = now.get();
        self.task.call(function, || {
            let start = now.get();
            self.is_in_root
                .set(self.is_in_root.get() || function == ROOT);
            body();
            self.is_in_root
                .set(self.is_in_root.get() && function != ROOT);
            least = now.get() - start;
        });
        let sleep = if function == SCHEDULER {
            Scenario::SLEEP[1]
        } else {
            0
        };
        self.log.borrow_mut().push(Logged {
            function,
            self_time,
            least: least - sleep,
            most: now.get() - before - sleep,
            is_inside_root: self.is_in_root.get(),
            is_tasks_own: self.task.level() == Level::Task && function != SCHEDULER,
        });
    }

    fn root(&self) -> Logged {
        let log = self.log.borrow();
        *log.iter().find(|call| call.function == ROOT).unwrap()
    }

    fn with_verdict(&self, verdict: Verdict, body: impl FnOnce()) {
        self.task.verdict.set(Some(verdict));
        body();
        self.task.verdict.set(None);
    }

    /// A context switch runs with interrupts off, but NMIs still come.
    fn switching(&self, body: impl FnOnce()) {
        self.irqs_are_off.set(true);
        self.exposed(body);
        self.irqs_are_off.set(false);
    }
}

/// Which callbacks the interrupts come in.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Scenario {
    /// Those that open and close the stack.
    Outermost,
    /// The same, on the fast path.
    FirstRoot,
    /// The same, with the cached stack of a root that has slept and been interrupted.
    CachedStack,
    /// Those of a call whose cells exist.
    FastPath,
    /// Those of a function's first call.
    NewNode,
    SlowPath,
    Rejected,
    /// Those of a sleep that ends on another CPU.
    Sleep,
    /// Those of a preemption, in which the scheduler makes a traced call.
    Preempted,
    /// Those of an outermost call above a backfilled frame.
    Backfilled,
}

impl Scenario {
    const ALL: [Self; 10] = [
        Self::Outermost,
        Self::FirstRoot,
        Self::CachedStack,
        Self::FastPath,
        Self::NewNode,
        Self::SlowPath,
        Self::Rejected,
        Self::Sleep,
        Self::Preempted,
        Self::Backfilled,
    ];

    /// The blocked and the runnable time of [`Self::Sleep`].
    const SLEEP: [u64; 2] = [30 * MS, 7 * MS];

    fn play<'a, K: StackConsumer<Task<'a, K>>>(self, run: &Run<'a, K>) {
        let task = &run.task;
        let leaf = || run.call(SHARED, 2 * MS, || {});
        let in_root = |body: &dyn Fn()| {
            run.call(ROOT, 2 * MS, || {
                leaf();
                body();
                run.call(3, MS, || {});
            })
        };
        match self {
            Self::Outermost => run.exposed(|| run.call(ROOT, MS, || {})),
            Self::FirstRoot => {
                task.backfill(&[]);
                Self::Outermost.play(run);
            }
            Self::CachedStack => {
                task.backfill(&[]);
                run.call(task.root.unwrap_or(7), MS, || {
                    task.sleep(MS, MS, 0);
                    task.in_interrupt(TIMER, || task.handler(TIMER, || task.run(MS)));
                    leaf();
                });
                if !task.trees.take().is_empty() {
                    run.log.take();
                }
                Self::Outermost.play(run);
            }
            Self::FastPath => in_root(&|| run.exposed(leaf)),
            Self::NewNode => in_root(&|| run.exposed(|| run.call(4, MS, || {}))),
            Self::SlowPath => in_root(&|| run.with_verdict(Verdict::Trace, || run.exposed(leaf))),
            Self::Rejected => {
                in_root(&|| run.with_verdict(Verdict::Reject, || run.exposed(|| task.leaf(4, 0))))
            }
            Self::Sleep => in_root(&|| {
                run.switching(|| task.switch_out(RunState::Sleeping));
                task.run(Self::SLEEP[0]);
                task.wake();
                task.run(Self::SLEEP[1]);
                // The outgoing task makes this callback, so an NMI would not find this one's stack.
                task.switch_in(1);
            }),
            Self::Preempted => in_root(&|| {
                run.has_nested.set(true);
                let tracker = &task.machine.tracker;
                run.exposed(|| tracker.enter_preemption(task, &task.word));
                run.logged(SCHEDULER, MS, || {
                    task.run(MS);
                    run.switching(|| task.switch_out(RunState::Runnable));
                    task.run(Self::SLEEP[1]);
                    task.switch_in(0);
                    run.is_exposed.set(true);
                });
                run.exposed(|| tracker.leave_scheduler(&task.word));
            }),
            Self::Backfilled => {
                task.backfill(&[5]);
                run.exposed(|| run.call(ROOT, MS, || {}));
                task.backfill(&[]);
            }
        }
    }

    fn sleep(self) -> [u64; 2] {
        match self {
            Self::Sleep => Self::SLEEP,
            Self::Preempted => [0, Self::SLEEP[1]],
            _ => [0, 0],
        }
    }
}

/// The tracer, and what it runs with.
#[derive(Clone, Copy, Debug)]
enum Setup {
    CallGraph,
    /// Every call overflows, so the task and the interrupts share their functions' cells.
    FullCallGraph,
    Capture,
}

impl Setup {
    const ALL: [Self; 3] = [Self::CallGraph, Self::FullCallGraph, Self::Capture];

    fn machine(self, scenario: Scenario, subtracts: bool) -> Machine {
        let (chunks, tree_words, function_words) = match self {
            Self::CallGraph => (4, 4 * MIN_TREE_WORDS, 0),
            Self::FullCallGraph => (4, MIN_TREE_WORDS, 3 * MIN_TREE_WORDS),
            Self::Capture => (8, MIN_TREE_WORDS, 0),
        };
        let mut machine = Machine::new(Size {
            cpus: if scenario == Scenario::Sleep { 2 } else { 1 },
            chunks,
            later_chunks: 0,
            tree_words,
            function_words,
        });
        // A chunk can hold anything from its last use.
        let pool = machine.tracker.pool();
        for (handle, chunk) in Vec::from_iter(std::iter::from_fn(|| pool.take(0))) {
            let header = chunk.iter().take(Header::WORDS);
            header.for_each(|word| word.store(0x5555_5555_5555, Ordering::Relaxed));
            pool.give(0, handle);
        }
        // This turns the subtraction on, and in all comes to less than a nanosecond.
        machine.calibration.call.inside = subtracts.into();
        if matches!(self, Self::FullCallGraph) {
            for tree in machine.call_graph.trees() {
                let used = &tree.counters().unwrap().tree_cells;
                used.store(tree.cells().into(), Ordering::Relaxed);
            }
        }
        machine
    }

    /// Checks one run, and returns how many of the interrupts have not had their turn.
    fn check(self, scenario: Scenario, subtracts: bool, schedule: &Schedule) -> usize {
        let case = (self, scenario, subtracts, schedule);
        let _case = PrintOnPanic(&case);
        let machine = self.machine(scenario, subtracts);
        let left;
        if matches!(self, Self::Capture) {
            let mut task = machine.capture_task();
            task.root = Some(ROOT);
            let run = Run::new(task, schedule);
            left = run.play(scenario);
            check_capture(&run, scenario);
        } else {
            let run = Run::new(machine.task(), schedule);
            left = run.play(scenario);
            check_call_graph(&run, scenario);
        }
        machine.assert_pool_is_whole();
        left
    }
}

struct PrintOnPanic<'a>(&'a dyn std::fmt::Debug);

impl Drop for PrintOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("in the case {:?}", self.0);
        }
    }
}

#[track_caller]
fn assert_between(value: u64, least: u64, most: u64) {
    assert!(
        (least..=most).contains(&value),
        "{value} is not in {least}..={most}"
    );
}

fn check_call_graph(run: &Run<'_, Graph>, scenario: Scenario) {
    let (log, lines) = (run.log.borrow(), run.task.machine.functions());
    let mut calls = 0;
    for line in &lines {
        let Label::Function(function, _) = line.label else {
            continue;
        };
        let figures = line.figures;
        let own = || log.iter().filter(|call| id(call.function) == function);
        assert_eq!(figures.calls, own().count() as u64);
        assert_eq!(
            figures.own,
            own().map(|call| call.self_time).sum(),
            "self time"
        );
        let (least, most) = (|| own().map(|it| it.least), || own().map(|it| it.most));
        let [min, .., max] = figures.durations;
        assert_between(figures.total(true), least().sum(), most().sum());
        assert_between(min, least().min().unwrap(), most().min().unwrap());
        assert_between(max, least().max().unwrap(), most().max().unwrap());
        if figures.calls == 1 {
            assert_eq!(figures.total(true), max, "the parts do not add up");
        }
        if function == id(ROOT) {
            let blocked = figures.sleep - figures.runnable;
            assert_eq!([blocked, figures.runnable], scenario.sleep());
            if run.root().least == run.root().most && !run.has_nested.get() {
                let longest = run.named.take().into_iter().max_by_key(|it| it.0);
                assert_eq!(figures.interrupted_by, longest.map(|it| it.1));
            }
        }
        calls += figures.calls;
    }
    assert_eq!(calls, log.len() as u64);
}

fn check_capture<'a, K: StackConsumer<Task<'a, K>>>(run: &Run<'a, K>, scenario: Scenario) {
    let (log, trees, root) = (run.log.borrow(), run.task.trees.take(), run.root());
    let mut trees = trees.iter().map(|cells| Tree::new(cells));
    let tree = trees
        .find(|it| it.root().unwrap().function == id(ROOT))
        .unwrap();

    let times = tree.summary().unwrap().times;
    let own_calls = log.iter().filter(|call| call.is_tasks_own);
    assert_eq!(times.running, own_calls.map(|call| call.self_time).sum());
    assert_eq!([times.blocked, times.runnable], scenario.sleep());
    assert_between(times.total(), root.least, root.most);

    // Each call in the tree has happened once, and none from the root's body is missing.
    let mut unmatched = log.clone();
    for call in tree.all_calls() {
        let is_it = |it: &Logged| {
            id(it.function) == call.function && (it.least..=it.most).contains(&call.duration)
        };
        let index = unmatched.iter().position(is_it);
        unmatched.remove(index.unwrap_or_else(|| panic!("{call:?} is none of {log:?}")));
    }
    assert!(
        !unmatched.iter().any(|call| call.is_inside_root),
        "{unmatched:?}"
    );
}

fn irqs_of(sources: &[Interrupt]) -> Vec<Irq> {
    let ways = [
        Seen::Handler,
        Seen::CallInHandler,
        Seen::HandlerInCall,
        Seen::Call,
    ];
    Vec::from_iter(
        sources
            .iter()
            .flat_map(|&source| ways.map(|seen| (source, seen))),
    )
}

fn one_interrupt_at_every_step(setup: Setup) {
    for scenario in Scenario::ALL {
        let sources = match scenario {
            Scenario::Sleep => &[Interrupt::Nmi][..],
            _ => &[NET_RX, TIMER, Interrupt::Nmi],
        };
        for irq in irqs_of(sources) {
            for subtracts in [false, true] {
                let has_come =
                    |&step: &usize| setup.check(scenario, subtracts, &[(step, irq)]) == 0;
                let steps = (0..).take_while(has_come).count();
                assert!(steps > 15, "{scenario:?} has only {steps} steps");
            }
        }
    }
}

#[test]
fn the_call_graph_is_exact_with_an_interrupt_at_any_step() {
    one_interrupt_at_every_step(Setup::CallGraph);
}

#[test]
fn a_full_call_graph_is_exact_with_an_interrupt_at_any_step() {
    one_interrupt_at_every_step(Setup::FullCallGraph);
}

#[test]
fn a_captured_tree_is_exact_with_an_interrupt_at_any_step() {
    one_interrupt_at_every_step(Setup::Capture);
}

#[test]
fn the_fast_path_is_exact_with_an_interrupt_and_an_nmi_at_any_two_steps() {
    let [first, second] = [TIMER, Interrupt::Nmi].map(|source| (source, Seen::Handler));
    for first_step in 0.. {
        let left = |second_step| {
            let schedule = [(first_step, first), (second_step, second)];
            Setup::CallGraph.check(Scenario::FastPath, true, &schedule)
        };
        if (0..).map(left).find(|&left| left > 0) == Some(2) {
            assert!(first_step > 15);
            break;
        }
    }
}

#[test]
fn a_traced_call_outside_an_nmis_handler_is_not_taken_out_of_the_next() {
    for first in irqs_of(&[Interrupt::Nmi]) {
        for second in irqs_of(&[Interrupt::Nmi]) {
            let left =
                Setup::CallGraph.check(Scenario::FastPath, false, &[(0, first), (0, second)]);
            assert_eq!(left, 0);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_figure_is_exact_with_any_two_interrupts(
        setup in select(&Setup::ALL[..]),
        scenario in select(&Scenario::ALL[..]),
        subtracts: bool,
        first in (0..150_usize, select(irqs_of(&[NET_RX, TIMER, Interrupt::Nmi]))),
        second in (0..300_usize, select(irqs_of(&[TIMER, Interrupt::Nmi]))),
    ) {
        setup.check(scenario, subtracts, &[first, second]);
    }
}
