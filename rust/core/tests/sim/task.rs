// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Task`] makes the callbacks that the kernel would make for one task, and is their context.

use super::{id, Graph, Machine};
use rftrace_core::{
    probe::{
        capture::CapturePolicy,
        overhead::Calibration,
        shadow_stack::{
            CallEntry, Level, Position, ProbeContext, StackConsumer, StackProbe, Verdict,
        },
    },
    util::local::{Local64, LocalOps},
};
use rftrace_format::{
    context::Context,
    fetch::Header,
    record::{Arguments, Call, FunctionId, ReturnAddress},
    sched::{Interrupt, RunState},
    storage::Heap,
    tree::{Added, Assembler, Part},
};
use std::{
    cell::{Cell, RefCell},
    sync::{atomic::Ordering, Arc},
};

/// An action, and how many readings of the clock pass before it.
type AtReading<T> = (u32, fn(&T));

pub struct Task<'a, K = Graph> {
    pub machine: &'a Machine,
    pub consumer: Arc<K>,
    pub word: Arc<Local64>,
    pub cpu: Cell<u16>,
    pub now: Cell<u64>,
    preempt_count: Cell<u64>,
    /// The depth of fgraph's return stack.
    frames: Cell<u32>,
    /// A word that each reading of the clock loads first, so that it counts as a step.
    clock_step: Local64,
    /// Callbacks read the clock while they have a stack locked, so this interrupts them there.
    pub at_reading: Cell<Option<AtReading<Self>>>,

    pub max_depth: Cell<u32>,
    /// What the filters say of every call, which then takes the slow path.
    pub verdict: Cell<Option<Verdict>>,
    /// The only root, wherever it is called. Without one, each outermost call is a root.
    pub root: Option<u32>,

    // For `capture`.
    pub has_arguments: bool,
    pub has_return_addresses: bool,
    /// What the next calls' programs have recorded, and what a string that was not paged in gives now.
    pub values: Vec<Local64>,
    pub paged_in: RefCell<Vec<Local64>>,
    pub return_value: Cell<u64>,
    pub cell_limit: u32,
    pub holder: Cell<Option<rftrace_format::tree::Cell>>,
    pub waker: Cell<Option<[u64; rftrace_format::wait::WAKER_WORDS]>>,
    pub slower_than: u64,
    assembler: RefCell<Assembler<Heap>>,
    /// The cells of each tree that has been stored.
    pub trees: RefCell<Vec<Vec<u64>>>,
}

impl<K> ProbeContext for Task<'_, K> {
    fn cpu(&self) -> u16 {
        self.cpu.get()
    }
    fn preempt_count(&self) -> u64 {
        self.preempt_count.get()
    }
    fn read_clock(&self) -> u64 {
        self.clock_step.get();
        let reading = self.now.get();
        match self.at_reading.take() {
            Some((0, action)) => action(self),
            Some((later, action)) => self.at_reading.set(Some((later - 1, action))),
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
    fn cost_inside_outermost(&self) -> u32 {
        self.machine.calibration.outermost_inside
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
        self.has_arguments.then(|| [self.now.get(); 6])
    }
    fn return_address(&self) -> Option<ReturnAddress> {
        (self.has_return_addresses).then(|| ReturnAddress(self.now.get()))
    }
    fn values(&self) -> &[Local64] {
        &self.values
    }
    fn return_value(&self) -> Option<u64> {
        Some(self.return_value.get())
    }
}

impl<K> CapturePolicy for Task<'_, K> {
    fn cell_limit(&self) -> u32 {
        self.cell_limit
    }
    fn wants(&self, _: FunctionId, duration: u64, _: Option<u64>) -> bool {
        duration >= self.slower_than
    }
    fn store(&self, part: Part, cells: &[Local64]) {
        let words = Vec::from_iter(cells.iter().map(|word| word.load(Ordering::Relaxed)));
        let mut assembler = self.assembler.borrow_mut();
        if assembler.add(part, &words).unwrap() == Added::Whole {
            let cells = assembler.tree().cells().into();
            self.trees.borrow_mut().push(cells);
            let stored = &self.machine.stored_trees;
            stored.store(stored.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        }
    }
    fn chunk_share(&self) -> u32 {
        0
    }
    fn on_kept(&self) {}
    fn has_programs(&self) -> bool {
        !self.values.is_empty()
    }
    fn refetch(&self, _: Header, _: [u64; 2], take: impl FnOnce(&[Local64])) {
        take(&self.paged_in.borrow());
    }
    fn holder(&self) -> Option<rftrace_format::tree::Cell> {
        self.holder.get()
    }
    fn waker(&self) -> Option<[u64; rftrace_format::wait::WAKER_WORDS]> {
        self.waker.get()
    }
    fn collecting_round(&self) -> Option<u64> {
        None
    }
}

impl<'a, K: StackConsumer<Self>> Task<'a, K> {
    pub(super) fn new(machine: &'a Machine, consumer: Arc<K>) -> Self {
        Self {
            machine,
            consumer,
            word: Arc::new(Local64::new(0)),
            cpu: Cell::new(0),
            now: Cell::new(0),
            preempt_count: Cell::new(0),
            frames: Cell::new(0),
            clock_step: Local64::new(0),
            at_reading: Cell::new(None),
            max_depth: Cell::new(u32::MAX),
            verdict: Cell::new(None),
            holder: Cell::new(None),
            waker: Cell::new(None),
            root: None,
            has_arguments: false,
            has_return_addresses: false,
            values: Vec::new(),
            paged_in: RefCell::default(),
            return_value: Cell::new(0),
            cell_limit: u32::MAX,
            slower_than: 0,
            assembler: RefCell::default(),
            trees: RefCell::default(),
        }
    }

    pub fn probe(&self) -> StackProbe<'_, super::Growing, Self, K> {
        self.machine.tracker.probe(self, &*self.consumer)
    }

    pub fn free_cached_stacks(&self) {
        for cpu in 0..self.machine.cpus {
            self.cpu.set(cpu as u16);
            self.probe().free_cached_stack();
        }
    }

    pub fn level(&self) -> Level {
        Level::of(self.preempt_count.get())
    }

    pub fn run(&self, nanoseconds: u64) {
        self.now.set(self.now.get() + nanoseconds);
    }

    pub fn call(&self, function: u32, body: impl FnOnce()) {
        let call = Call {
            function: id(function),
            depth: self.frames.get(),
        };
        // fgraph pushes its frame before it calls back, and pops it afterwards.
        self.frames.set(call.depth + 1);
        let is_hooked = self.on_entry(call);
        self.frames.set(call.depth + u32::from(is_hooked));
        body();
        if is_hooked {
            self.on_return(call);
        }
        self.frames.set(call.depth);
    }

    fn on_entry(&self, call: Call) -> bool {
        let entry = CallEntry {
            call,
            opens_interrupt: false,
            opens_preemption: false,
        };
        let is_root = self.root.map(id) == Some(call.function);
        let filter = |position| {
            self.verdict.get().unwrap_or(match position {
                Position::Nested(depth) if depth >= self.max_depth.get() => Verdict::Reject,
                Position::Outermost { .. } if self.root.is_none() => Verdict::Root,
                _ if is_root => Verdict::Root,
                _ => Verdict::Trace,
            })
        };
        let is_unfiltered = self.verdict.get().is_none() && self.max_depth.get() == u32::MAX;
        let has_extras = self.has_arguments || self.has_return_addresses || !self.values.is_empty();
        let may_be_fast = is_unfiltered && !is_root && !has_extras;
        let may_be_outermost = is_unfiltered && (is_root || self.root.is_none()) && !has_extras;
        may_be_fast && self.probe().try_enter(&self.word, call)
            || may_be_outermost
                && (self.probe().try_enter_outermost(&self.word, call)
                    || self.probe().refill_and_enter_outermost(&self.word, call))
            || self.probe().enter(&self.word, entry, filter)
    }

    fn on_return(&self, call: Call) {
        let (probe, word) = (self.probe(), &self.word);
        let try_leave = || probe.try_leave(word, call) || probe.try_leave_outermost(word, call);
        if !(self.verdict.get().is_none() && try_leave()) {
            self.probe().leave(&self.word, call);
        }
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
        self.preempt_count.set(self.preempt_count.get() + bit);
        body();
        self.preempt_count.set(self.preempt_count.get() - bit);
    }

    /// Runs `body` between a handler's tracepoints.
    pub fn handler(&self, source: Interrupt, body: impl FnOnce()) {
        let start = self.now.get();
        if source != Interrupt::Nmi {
            self.machine.tracker.enter_handler(self, &self.word, source);
        }
        body();
        self.on_handler_exit(source, start);
    }

    fn on_handler_exit(&self, source: Interrupt, start: u64) {
        match source {
            Interrupt::Nmi => self.probe().leave_nmi(&self.word, self.now.get() - start),
            _ => self.probe().leave_handler(&self.word, source),
        }
    }

    pub fn interrupt(&self, source: Interrupt, body: impl FnOnce()) {
        self.in_interrupt(source, || self.handler(source, body));
    }

    pub fn switch_out(&self, state: RunState) {
        self.probe().switch_from(Some(&*self.word), state);
    }

    pub fn wake(&self) {
        self.machine.tracker.note_wakeup(self, &self.word);
    }

    pub fn switch_in(&self, cpu: u16) {
        self.cpu.set(cpu);
        self.probe().switch_from(None, RunState::Runnable);
        self.probe().switch_to(&self.word);
    }

    pub fn sleep(&self, blocked: u64, runnable: u64, wakes_on: u16) {
        self.switch_out(RunState::Sleeping);
        self.run(blocked);
        self.wake();
        self.run(runnable);
        self.switch_in(wakes_on);
    }

    pub fn backfill(&self, functions: &[u32]) {
        let functions = Vec::from_iter(functions.iter().copied().map(id));
        self.probe().backfill(&self.word, &functions);
    }
}

impl Task<'_> {
    /// What a reader of the call graph does first, for each task that is off its CPU.
    pub fn charge_open_sleep(&self) {
        assert!(self.probe().visit(&self.word, false, |stack, _, sleep| {
            self.consumer
                .charge_open_sleep(stack, sleep.unwrap(), |_| true);
        }));
    }
}
