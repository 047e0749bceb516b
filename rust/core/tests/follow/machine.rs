// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tasks that call, sleep and are interrupted, by a clock that the test sets.

use crate::support::call;
use rftrace_core::{
    probe::{
        call_graph::{self, PerCpuTree},
        depth::Generation,
        overhead::Calibration,
        shadow_stack::{CallEntry, Pool, Position, ProbeContext, StackTracker, Verdict},
    },
    read::call_graph::{Figures, Label, Line, MergedGraph},
    util::local::{Local64, StableSlice},
};
use rftrace_format::{
    context::Context,
    record::Arguments,
    sched::{Interrupt, RunState},
    storage::Heap,
};
use std::{
    cell::{Cell, RefCell},
    ops::Deref,
    sync::atomic::{AtomicUsize, Ordering},
};

const FUNCTION_WORDS: usize = 1 << 12;

pub const CPUS: usize = 4;
pub const TIMER: Interrupt = Interrupt::Vector(0);
pub const NET_RX: Interrupt = Interrupt::Softirq(3);

/// Words of which more and more are shown.
pub struct Growing {
    all: Vec<Local64>,
    length: AtomicUsize,
}

impl Growing {
    fn new(length: usize, reserve: usize) -> Self {
        Self {
            all: (0..length + reserve).map(|_| Local64::new(0)).collect(),
            length: length.into(),
        }
    }

    pub fn extend(&self, words: usize) {
        self.length.fetch_add(words, Ordering::SeqCst);
    }
}

impl Deref for Growing {
    type Target = [Local64];

    fn deref(&self) -> &[Local64] {
        &self.all[..self.length.load(Ordering::SeqCst)]
    }
}

// SAFETY: The length only rises, and the vector does not move.
unsafe impl StableSlice for Growing {}

pub struct Machine {
    pub tracker: StackTracker<Growing>,
    pub profile: call_graph::CallGraph<Heap, Growing>,
    pub calibration: Calibration,
}

impl Machine {
    /// Has so many chunks in all, and so many words in each CPU's tree.
    pub fn new(chunks: usize, tree_words: usize) -> Self {
        let mut shares = [0; CPUS];
        shares[0] = chunks;
        let words = Growing::new(Pool::<Growing>::words_for(&shares).unwrap(), 1 << 16);
        let shard = |_| PerCpuTree::new(Growing::new(tree_words, FUNCTION_WORDS)).unwrap();
        let eras = Growing::new(call_graph::CallGraph::<Heap, Growing>::GENERATION_WORDS, 0);
        Self {
            tracker: StackTracker::new(Pool::new(words, &shares), Generation::new(1)),
            profile: call_graph::CallGraph::new((0..CPUS).map(shard).collect(), eras),
            calibration: Calibration::default(),
        }
    }

    pub fn roomy() -> Self {
        Self::new(3, 1 << 14)
    }

    pub fn with_function_tables(self) -> Self {
        for shard in self.profile.trees() {
            shard.add_functions(|words| words.extend(FUNCTION_WORDS));
        }
        self
    }

    pub fn graph(&self) -> MergedGraph<Heap> {
        let mut graph = MergedGraph::new(self.calibration);
        (0..CPUS as u32).for_each(|cpu| graph.add(&self.profile, cpu).unwrap());
        graph
    }

    pub fn functions(&self) -> Vec<Line> {
        self.graph().functions(true).unwrap()
    }

    pub fn figures(&self, function: u32) -> Figures {
        self.figures_of(Label::Function(call(function, 0).function, None))
    }

    pub fn figures_of(&self, label: Label) -> Figures {
        let line = self
            .functions()
            .into_iter()
            .find(|line| line.label == label);
        line.unwrap().figures
    }

    pub fn task(&self) -> Task<'_> {
        Task {
            machine: self,
            word: Local64::new(0),
            cpu: Cell::new(0),
            now: Cell::new(0),
            count: Cell::new(0),
            frames: Cell::new(0),
            max_depth: Cell::new(u32::MAX),
            admission: Cell::new(None),
            ambush: RefCell::new(None),
        }
    }
}

/// An action, and how many readings of the clock pass before it.
type Ambush = (u32, fn(&Task<'_>));

pub struct Task<'a> {
    machine: &'a Machine,
    pub word: Local64,
    pub cpu: Cell<u16>,
    now: Cell<u64>,
    count: Cell<u64>,
    frames: Cell<u32>,
    pub max_depth: Cell<u32>,
    /// What the filters say of every call, which then takes the slow path.
    pub admission: Cell<Option<Verdict>>,
    /// Callbacks read the clock while they hold a stack, so this interrupts them there.
    pub ambush: RefCell<Option<Ambush>>,
}

impl ProbeContext for Task<'_> {
    fn cpu(&self) -> u16 {
        self.cpu.get()
    }
    fn preempt_count(&self) -> u64 {
        self.count.get()
    }
    fn read_clock(&self) -> u64 {
        let reading = self.now.get();
        match self.ambush.take() {
            Some((0, action)) => action(self),
            Some((later, action)) => _ = self.ambush.replace(Some((later - 1, action))),
            None => {}
        }
        reading
    }
    fn nanoseconds(&self, reading: u64) -> u64 {
        reading
    }
    fn mark_clock_unstable(&self) {
        panic!("this clock never runs backwards");
    }
    fn cost_inside(&self) -> u32 {
        self.machine.calibration.call.inside
    }
    fn cost_outside(&self) -> u32 {
        self.machine.calibration.call.outside
    }
    fn calibration(&self) -> Calibration {
        self.machine.calibration
    }
    fn counts_sleep(&self) -> bool {
        true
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
    fn return_value(&self) -> Option<u64> {
        None
    }
}

impl<'a> Task<'a> {
    pub fn both(&self) -> (&Self, &'a call_graph::CallGraph<Heap, Growing>) {
        (self, &self.machine.profile)
    }

    pub fn run(&self, nanoseconds: u64) {
        self.now.set(self.now.get() + nanoseconds);
    }

    pub fn call(&self, function: u32, body: impl FnOnce()) {
        let (tracker, call) = (&self.machine.tracker, call(function, self.frames.get()));
        let arrival = CallEntry {
            call,
            opens_interrupt: false,
            opens_preemption: false,
        };
        let admit = |place| {
            self.admission.get().unwrap_or(match place {
                Position::Nested(depth) if depth >= self.max_depth.get() => Verdict::Reject,
                Position::Nested(_) => Verdict::Trace,
                Position::Outermost { .. } => Verdict::Root,
            })
        };
        // fgraph pushes its frame before it calls back, and pops it afterwards.
        self.frames.set(call.depth + 1);
        let is_unfiltered = self.admission.get().is_none();
        let is_unlimited = is_unfiltered && self.max_depth.get() == u32::MAX;
        let is_hooked = is_unlimited
            && tracker
                .probe(self, self.both().1)
                .try_enter(&self.word, call)
            || tracker
                .probe(self, self.both().1)
                .enter(&self.word, arrival, admit);
        self.frames.set(call.depth + u32::from(is_hooked));
        body();
        if is_hooked
            && !(is_unfiltered
                && tracker
                    .probe(self, self.both().1)
                    .try_leave(&self.word, call))
        {
            tracker.probe(self, self.both().1).leave(&self.word, call);
        }
        self.frames.set(call.depth);
    }

    pub fn leaf(&self, function: u32, nanoseconds: u64) {
        self.call(function, || self.run(nanoseconds));
    }

    /// Runs `body` in an interrupt, outside its handler.
    pub fn in_interrupt(&self, source: Interrupt, body: impl FnOnce()) {
        let bit = match source {
            Interrupt::Softirq(_) => Context::SOFTIRQ,
            Interrupt::Nmi => 1 << Context::NMI_DEPTH.trailing_zeros(),
            _ => 1 << Context::HARDIRQ_DEPTH.trailing_zeros(),
        };
        self.count.set(self.count.get() + bit);
        body();
        self.count.set(self.count.get() - bit);
    }

    /// Runs `body` between a handler's tracepoints.
    pub fn handler(&self, source: Interrupt, body: impl FnOnce()) {
        let (tracker, start) = (&self.machine.tracker, self.now.get());
        if source == Interrupt::Nmi {
            body();
            return tracker
                .probe(self, self.both().1)
                .leave_nmi(&self.word, self.now.get() - start);
        }
        tracker.enter_handler(self, &self.word, source);
        body();
        tracker
            .probe(self, self.both().1)
            .leave_handler(&self.word, source);
    }

    pub fn interrupt(&self, source: Interrupt, body: impl FnOnce()) {
        self.in_interrupt(source, || self.handler(source, body));
    }

    pub fn switch_out(&self, state: RunState) {
        let from = (Some(&self.word), state);
        self.machine
            .tracker
            .probe(self, self.both().1)
            .switch(from.0, from.1, None);
    }

    pub fn wake(&self) {
        self.machine.tracker.note_wakeup(self, &self.word);
    }

    pub fn switch_in(&self, cpu: u16) {
        self.cpu.set(cpu);
        let from = (None, RunState::Runnable);
        self.machine
            .tracker
            .probe(self, self.both().1)
            .switch(from.0, from.1, Some(&self.word));
    }

    pub fn sleep(&self, blocked: u64, runnable: u64, wakes_on: u16) {
        self.switch_out(RunState::Sleeping);
        self.run(blocked);
        self.wake();
        self.run(runnable);
        self.switch_in(wakes_on);
    }

    /// What a reader of the call graph does first.
    pub fn charge_open_sleep(&self) {
        let tracker = &self.machine.tracker;
        assert!(tracker.probe(self, self.both().1).visit(
            &self.word,
            false,
            |strand, _, off_cpu| {
                let sleep = off_cpu.unwrap();
                self.machine
                    .profile
                    .charge_open_sleep(strand, sleep, |_| true);
            }
        ));
    }

    pub fn backfill(&self, functions: &[u32]) {
        let functions = Vec::from_iter(functions.iter().map(|&it| call(it, 0).function));
        self.machine
            .tracker
            .probe(self, self.both().1)
            .backfill(&self.word, &functions);
    }
}
