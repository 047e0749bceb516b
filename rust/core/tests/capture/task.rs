// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A task under the `capture` tracer, with a clock that the test sets.

use crate::support::call;
use rftrace_core::{
    probe::{
        capture::{Capture, CapturePolicy, CaptureStats},
        depth::Generation,
        overhead::Calibration,
        shadow_stack::{CallEntry, Pool, Position, ProbeContext, StackTracker, Verdict},
    },
    util::local::Local64,
};
use rftrace_format::{
    context::Context,
    cost::FRACTION_BITS,
    record::{Arguments, FunctionId},
    sched::{Interrupt, RunState},
    storage::Heap,
    tree::{Added, Assembler, Part},
};
use std::{
    cell::{Cell, RefCell},
    sync::atomic::Ordering,
};

const HARDIRQ: u64 = 1 << Context::HARDIRQ_DEPTH.trailing_zeros();
pub const EINVAL: u64 = -22_i64 as u64;
pub const ENOENT: u64 = -2_i64 as u64;
pub const DEVICE: Interrupt = Interrupt::Device(24);

/// Functions with a meaning: a root wherever it is called, and one that returns nothing.
pub const ROOT: u32 = 100;
pub const VOID: u32 = 101;

pub const PLENTY: u32 = 1 << 21;

#[derive(Default)]
pub struct Moment {
    pub now: Cell<u64>,
    pub count: Cell<u64>,
    pub value: Cell<u64>,
    pub limit: u32,
    pub has_arguments: bool,
    pub slower_than: u64,
    /// What each return subtracts, in nanoseconds.
    pub cost: u32,
    pub assembler: RefCell<Assembler<Heap>>,
    pub trees: RefCell<Vec<Vec<u64>>>,
}

impl ProbeContext for Moment {
    fn cpu(&self) -> u16 {
        0
    }
    fn preempt_count(&self) -> u64 {
        self.count.get()
    }
    fn read_clock(&self) -> u64 {
        self.now.get()
    }
    fn nanoseconds(&self, reading: u64) -> u64 {
        reading
    }
    fn mark_clock_unstable(&self) {
        panic!("this clock never runs backwards");
    }
    fn cost_inside(&self) -> u32 {
        self.cost << FRACTION_BITS
    }
    fn cost_outside(&self) -> u32 {
        0
    }
    fn calibration(&self) -> Calibration {
        Calibration::default()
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
    fn return_value(&self) -> Option<u64> {
        Some(self.value.get())
    }
}

impl CapturePolicy for Moment {
    fn cell_limit(&self) -> u32 {
        self.limit
    }
    fn wants(&self, _: FunctionId, duration: u64, _: Option<u64>) -> bool {
        duration >= self.slower_than
    }
    fn store(&self, part: Part, cells: &[Local64]) {
        let words = Vec::from_iter(cells.iter().map(|word| word.load(Ordering::Relaxed)));
        let mut assembler = self.assembler.borrow_mut();
        if assembler.add(part, &words).unwrap() == Added::Whole {
            self.trees
                .borrow_mut()
                .push(assembler.tree().cells().into());
        }
    }
    fn chunk_share(&self) -> u32 {
        0
    }
    fn on_kept(&self) {}
    fn collecting_round(&self) -> Option<u64> {
        None
    }
}

pub struct Task {
    pub tracker: StackTracker<Vec<Local64>>,
    pub tally: CaptureStats<Vec<Local64>>,
    pub at: Moment,
    pub word: Local64,
    pub frames: Cell<u32>,
}

fn zeros(length: usize) -> Vec<Local64> {
    (0..length).map(|_| Local64::new(0)).collect()
}

pub fn id(function: u32) -> FunctionId {
    call(function, 0).function
}

impl Task {
    pub fn new(limit: u32, chunks: usize) -> Self {
        let words = zeros(Pool::<Vec<Local64>>::words_for(&[chunks]).unwrap());
        Self {
            tracker: StackTracker::new(Pool::new(words, &[chunks]), Generation::new(1)),
            tally: CaptureStats::new(zeros(8)),
            at: Moment {
                limit,
                ..Moment::default()
            },
            word: Local64::new(0),
            frames: Cell::new(0),
        }
    }

    pub fn sink(&self) -> Capture<'_, Vec<Local64>> {
        Capture {
            pool: self.tracker.pool(),
            stats: &self.tally,
        }
    }

    pub fn run(&self, nanoseconds: u64) {
        self.at.now.set(self.at.now() + nanoseconds);
    }

    /// `body` gives the result. Each call takes a nanosecond more, so that no two have one start.
    pub fn call(&self, function: u32, body: impl FnOnce() -> u64) -> u64 {
        let call = call(function, self.frames.get());
        let arrival = CallEntry {
            call,
            opens_interrupt: false,
            opens_preemption: false,
        };
        let admit = |_: Position| {
            if function == ROOT {
                Verdict::Root
            } else {
                Verdict::Trace
            }
        };
        let both = (&self.at, &self.sink());
        let is_ordinary = function != ROOT && !self.at.has_arguments;
        let is_hooked = (is_ordinary
            && self
                .tracker
                .probe(both.0, both.1)
                .try_enter(&self.word, call))
            || self
                .tracker
                .probe(both.0, both.1)
                .enter(&self.word, arrival, admit);
        self.frames.set(call.depth + u32::from(is_hooked));
        self.run(1);
        self.at.value.set(body());
        self.frames.set(call.depth);
        if is_hooked
            && !self
                .tracker
                .probe(both.0, both.1)
                .try_leave(&self.word, call)
        {
            self.tracker.probe(both.0, both.1).leave(&self.word, call);
        }
        self.at.value.get()
    }

    pub fn leaves(&self, count: usize) -> u64 {
        (0..count).for_each(|_| _ = self.call(9, || 0));
        0
    }

    pub fn leave_cpu(&self) {
        let from = (Some(&self.word), RunState::Sleeping);
        self.tracker
            .probe(&self.at, &self.sink())
            .switch(from.0, from.1, None);
    }

    pub fn come_back(&self, blocked: u64, runnable: u64) {
        self.run(blocked);
        self.tracker.note_wakeup(&self.at, &self.word);
        self.run(runnable);
        let from = (None, RunState::Runnable);
        self.tracker
            .probe(&self.at, &self.sink())
            .switch(from.0, from.1, Some(&self.word));
    }

    pub fn sleep(&self, blocked: u64, runnable: u64) -> u64 {
        self.leave_cpu();
        self.come_back(blocked, runnable);
        0
    }

    /// The handler takes so long before its traced call, which makes so many more.
    pub fn interrupt(&self, nanoseconds: u64, calls: usize) -> u64 {
        self.at.count.set(HARDIRQ);
        self.tracker.enter_handler(&self.at, &self.word, DEVICE);
        self.run(nanoseconds);
        self.call(8, || self.leaves(calls));
        self.tracker
            .probe(&self.at, &self.sink())
            .leave_handler(&self.word, DEVICE);
        self.at.count.set(0);
        0
    }

    pub fn store_open(&self, round: u64) {
        let sink = self.sink();
        assert!(self.tracker.probe(&self.at, &sink).visit(
            &self.word,
            false,
            |strand, time, off_cpu| {
                sink.store_open(&self.at, strand, round, time, off_cpu);
            }
        ));
    }

    pub fn play(&self, action: &Action) {
        match action {
            Action::Run(time) => self.run(*time),
            Action::Sleep(blocked, runnable) => _ = self.sleep(*blocked, *runnable),
            Action::Interrupt(time, calls) => _ = self.interrupt(*time, *calls),
            Action::Leaves(count) => _ = self.leaves(*count),
            Action::Call(function, value, inside) => {
                self.call(*function, || {
                    inside.iter().for_each(|action| self.play(action));
                    *value
                });
            }
        }
    }

    pub fn trees(&self) -> Vec<Vec<u64>> {
        self.at.trees.take()
    }
}

#[derive(Clone, Debug)]
pub enum Action {
    Run(u64),
    Sleep(u64, u64),
    Interrupt(u64, usize),
    Leaves(usize),
    Call(u32, u64, Vec<Action>),
}
