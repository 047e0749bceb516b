// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A simulated machine for the tracers that are built on shadow stacks. Its tasks call, sleep and are
//! interrupted by a clock that the test sets, and its callbacks take no time.

// Each test binary uses some of it.
#![allow(dead_code, unsafe_code)]

mod task;

pub use task::Task;

use rftrace_core::{
    probe::{
        call_graph::{CallGraph, PerCpuTree},
        capture::{Capture, CaptureStats},
        depth::Generation,
        overhead::Calibration,
        shadow_stack::{Pool, StackTracker, CHUNK_WORDS},
    },
    read::call_graph::{Figures, Label, Line, MergedGraph},
    util::local::{Local64, StableSlice},
};
use rftrace_format::{record::FunctionId, sched::Interrupt, storage::Heap};
use std::{
    ops::Deref,
    sync::{
        atomic::{AtomicUsize, Ordering},
        Arc,
    },
};

pub const TIMER: Interrupt = Interrupt::Vector(0);
pub const NET_RX: Interrupt = Interrupt::Softirq(3);

pub type Graph = CallGraph<Heap, Growing>;

/// The function with this number.
pub fn id(function: u32) -> FunctionId {
    match function {
        AT_BOUNDARY => FunctionId::new(0),
        _ => FunctionId::new(0x0100_0004 + function * 0x40),
    }
}

/// The function whose site lies at a multiple of 2 GiB, as one can on arm64.
pub const AT_BOUNDARY: u32 = u32::MAX;

/// Zeros, of which more and more are shown.
pub struct Growing {
    all: Vec<Local64>,
    length: AtomicUsize,
}

impl Growing {
    pub fn new(length: usize, reserve: usize) -> Self {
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

/// A machine's memory.
#[derive(Clone, Copy)]
pub struct Size {
    pub cpus: usize,
    /// The pool's chunks. With fewer than four, no CPU keeps any on its own list.
    pub chunks: usize,
    /// How many more it can grow by.
    pub later_chunks: usize,
    /// The words of each CPU's tree, and of its table of functions.
    pub tree_words: usize,
    pub function_words: usize,
}

pub const ROOMY: Size = Size {
    cpus: 4,
    chunks: 3,
    later_chunks: 0,
    tree_words: 1 << 14,
    function_words: 0,
};

impl Size {
    pub fn pool(self) -> Pool<Growing> {
        let mut chunks = vec![0; self.cpus];
        chunks[0] = self.chunks;
        let length = Pool::<Growing>::words_for(&chunks).unwrap();
        Pool::new(
            Growing::new(length, self.later_chunks * CHUNK_WORDS),
            &chunks,
        )
    }

    pub fn tree(self) -> PerCpuTree<Growing> {
        let tree = PerCpuTree::new(Growing::new(self.tree_words, self.function_words)).unwrap();
        tree.add_functions(|words| words.extend(self.function_words));
        tree
    }
}

/// Takes every free chunk on any of so many CPUs, and returns the handles in order.
pub fn drain(pool: &Pool<Growing>, cpus: usize) -> Vec<u32> {
    let on_cpu = |cpu| std::iter::from_fn(move || Some(pool.take(cpu)?.0));
    // A corrupt list can be a cycle.
    let handles = (0..cpus as u16).flat_map(on_cpu).take(pool.capacity() + 1);
    let mut handles = Vec::from_iter(handles);
    handles.sort();
    handles
}

/// Checks that the pool has each of its chunks once, if those that are `held` are counted too.
pub fn assert_is_whole(pool: &Pool<Growing>, cpus: usize, held: &[u32]) {
    let mut handles = [&drain(pool, cpus), held].concat();
    handles.sort();
    let all = (1..=pool.capacity()).map(|number| (number * CHUNK_WORDS) as u32);
    assert_eq!(handles, Vec::from_iter(all), "chunks lost or doubled");
}

pub struct Machine {
    pub tracker: StackTracker<Growing>,
    pub call_graph: Arc<Graph>,
    pub capture_stats: CaptureStats<Growing>,
    /// How many trees its tasks have stored.
    pub stored_trees: Local64,
    pub calibration: Calibration,
    pub cpus: usize,
    /// Whether its cached stacks are `capture`'s.
    pub has_captured: std::sync::atomic::AtomicBool,
}

impl Machine {
    pub fn new(size: Size) -> Self {
        let trees = (0..size.cpus).map(|_| size.tree()).collect();
        let stats = Growing::new(size.cpus * CaptureStats::<Growing>::WORDS_PER_CPU, 0);
        Self {
            tracker: StackTracker::new(size.pool(), Generation::new(1)),
            call_graph: Arc::new(CallGraph::new(trees, Growing::new(4, 0))),
            capture_stats: CaptureStats::new(stats),
            stored_trees: Local64::new(0),
            calibration: Calibration::default(),
            cpus: size.cpus,
            has_captured: false.into(),
        }
    }

    pub fn roomy() -> Self {
        Self::new(ROOMY)
    }

    /// A task under `call_graph`.
    pub fn task(&self) -> Task<'_> {
        Task::new(self, self.call_graph.clone())
    }

    /// A task under `capture`.
    pub fn capture_task(&self) -> Task<'_, Capture<'_, Growing>> {
        self.has_captured.store(true, Ordering::SeqCst);
        let (pool, stats) = (self.tracker.pool(), &self.capture_stats);
        Task::new(self, Arc::new(Capture { pool, stats }))
    }

    pub fn assert_pool_is_whole(&self) {
        if self.has_captured.load(Ordering::SeqCst) {
            self.capture_task().free_cached_stacks();
        } else {
            self.task().free_cached_stacks();
        }
        assert_is_whole(self.tracker.pool(), self.cpus, &[]);
    }

    pub fn graph(&self) -> MergedGraph<Heap> {
        let mut graph = MergedGraph::new(self.calibration);
        (0..self.cpus as u32).for_each(|cpu| graph.add(&self.call_graph, cpu).unwrap());
        graph
    }

    pub fn functions(&self) -> Vec<Line> {
        self.graph().functions(true).unwrap()
    }

    pub fn figures(&self, function: u32) -> Figures {
        self.figures_of(Label::Function(id(function), None))
    }

    pub fn figures_of(&self, label: Label) -> Figures {
        let mut lines = self.functions().into_iter();
        lines.find(|line| line.label == label).unwrap().figures
    }
}
