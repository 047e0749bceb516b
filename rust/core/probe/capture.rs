// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `capture` tracer. Each shadow stack holds its [`tree`] in a chain of chunks, and at a root's
//! return the tree is written out or forgotten. A tree that outgrows its memory is folded.

mod chain;
mod floor;
mod fold;
mod interrupts;
mod store;
mod tally;

pub use tally::{CaptureStats, Counts};

use crate::{
    probe::shadow_stack::{
        Frame, Interruption, Level, Pool, ProbeContext, ShadowStack, StackConsumer, CHUNK_WORDS,
    },
    util::local::{Local64, LocalOps, StableSlice},
};
use chain::{Chain, CELLS, CHUNK_CELLS, CURRENT, LIMIT, TAIL};
use fold::Effort;
use rftrace_format::{
    account::Sleep,
    record::{Arguments, Call, FunctionId},
    sched::RunState,
    tree::{self, Cell, Part, CELL_WORDS, HAS_VALUE, MAX_CELLS},
};
use store::{Root, LAST_CELLS};
use tally::Counter;

/// A root's frame holds the place of its cell. A backfilled frame that has no cell holds this.
const NO_CELL: u32 = MAX_CELLS;

/// How many cells a ring with so many slots can hold at once.
#[inline(always)]
pub fn cells_in_ring(slots: usize) -> usize {
    let halves = slots.wrapping_mul(2).saturating_sub(3);
    halves.wrapping_mul(CHUNK_CELLS as usize)
}

#[inline(always)]
fn cells_of_call(arguments: &Option<Arguments>) -> u32 {
    if arguments.is_some() {
        3
    } else {
        1
    }
}

/// Decides on trees, and stores them.
pub trait CapturePolicy: ProbeContext {
    /// The most cells that a tree may have.
    fn cell_limit(&self) -> u32;

    /// Whether a call of the root `function` is wanted. One that is still running has no value.
    fn wants(&self, function: FunctionId, duration: u64, value: Option<u64>) -> bool;

    /// See [`Calibration::chunk_share`](crate::probe::overhead::Calibration).
    fn chunk_share(&self) -> u32;

    /// Stores part of a tree.
    fn store(&self, part: Part, cells: &[Local64]);

    /// The tree of a root that has returned has been stored.
    fn on_kept(&self);

    /// While open trees are being collected, the round; see [`Capture::store_open`].
    fn collecting_round(&self) -> Option<u64>;
}

/// The [`StackConsumer`].
pub struct Capture<'a, W> {
    /// The follower's own.
    pub pool: &'a Pool<W>,
    /// Where it counts.
    pub stats: &'a CaptureStats<W>,
}

impl<C: CapturePolicy, W: StableSlice> StackConsumer<C> for Capture<'_, W> {
    const ADOPTS_INTERRUPTS: bool = true;

    #[inline(always)]
    fn begin(&self, scene: &C, strand: ShadowStack<'_>, _: Level, _: u64) {
        strand.set(LIMIT, scene.cell_limit().min(MAX_CELLS - LAST_CELLS).into());
    }

    #[inline(always)]
    fn enter(
        &self,
        scene: &C,
        strand: ShadowStack<'_>,
        function: FunctionId,
        is_root: bool,
        time: u64,
    ) -> Option<(u32, u64)> {
        let arguments = scene.arguments();
        let (cells, is_ordinary) = (cells_of_call(&arguments), !is_root && strand.depth() > 0);
        let chain = self.chain(strand);
        // A root's own cost covers its first chunk. The others pay for all the calls that fit.
        if is_ordinary && !chain.has_room(cells) && chain.limit() != 0 {
            let cost = u64::from(scene.chunk_share()).wrapping_mul(CHUNK_CELLS.into());
            strand.add_tracing(cost.checked_div(cells.into()).unwrap_or(0));
        }
        self.push_call(scene, strand, (function, arguments), is_root, time)
    }

    #[inline(always)]
    fn inherit(
        &self,
        scene: &C,
        strand: ShadowStack<'_>,
        function: FunctionId,
        time: u64,
    ) -> (u32, u64) {
        let held = self.push_call(scene, strand, (function, None), strand.depth() == 0, time);
        held.unwrap_or((NO_CELL, 0))
    }

    #[inline(always)]
    fn has_room(&self, strand: ShadowStack<'_>) -> bool {
        strand.get(TAIL) as usize % CHUNK_WORDS != 0 && strand.get(CELLS) < strand.get(LIMIT)
    }

    #[inline(always)]
    fn enter_quickly(&self, scene: &C, strand: ShadowStack<'_>, frame: Frame<'_>, call: Call) {
        frame.name(call, 0);
        frame.hold_large(strand.get(CURRENT));
        let index = strand.get(TAIL);
        strand.set(CURRENT, index);
        strand.set(TAIL, index.wrapping_add(CELL_WORDS as u64));
        strand.set(CELLS, strand.get(CELLS).wrapping_add(1));
        if let Some([word, start, ..]) = self.chain(strand).words(index) {
            let depth = strand.depth().wrapping_sub(1);
            word.set(tree::call_word(Call { depth, ..call }));
            start.set(strand.quick_time(scene, scene.cost_outside()));
        }
        strand.set_idle();
    }

    #[inline(always)]
    fn leave_quickly(&self, scene: &C, strand: ShadowStack<'_>, frame: Frame<'_>) {
        let time = strand.quick_time(scene, scene.cost_inside());
        self.complete(strand, frame, time, scene.return_value());
        strand.set_idle();
    }

    #[inline(always)]
    fn leave(
        &self,
        scene: &C,
        strand: ShadowStack<'_>,
        frame: Frame<'_>,
        time: u64,
        returned: bool,
    ) {
        let (index, (place, _)) = (strand.get(CURRENT) as u32, frame.held());
        if place == NO_CELL {
            return;
        }
        let value = scene.return_value().filter(|_| returned);
        let elapsed = self.complete(strand, frame, time, value);
        // The return of a backfilled call is never seen. Its duration may still be known to be long.
        let is_backfilled = strand.depth() <= strand.base();
        if !(frame.is_root() && (returned || is_backfilled) && scene.is_recording()) {
            return;
        }
        let root = Root { index, place };
        let duration = self
            .chain(strand)
            .duration_of(scene, root, elapsed, Sleep::default());
        let is_wanted = scene.wants(frame.call().function, duration, value);
        if returned || is_wanted {
            self.stats.count(scene.cpu(), Counter::Calls);
        }
        if is_wanted {
            self.keep(scene, strand, root);
        }
    }

    #[inline(always)]
    fn end(&self, scene: &C, strand: ShadowStack<'_>) {
        self.chain(strand).truncate(scene.cpu(), 0, 0);
    }

    #[inline(always)]
    fn skip(&self, _: &C, strand: ShadowStack<'_>, calls: u64) {
        let current = Some(strand.get(CURRENT)).filter(|&index| index != 0);
        if let Some([word, ..]) = current.and_then(|index| self.chain(strand).words(index)) {
            word.set(tree::with_omitted(word.local_read(), calls));
        }
    }

    #[inline(always)]
    fn miss(&self, scene: &C, _: Level, _: FunctionId, is_root: bool) {
        if is_root {
            self.stats.count(scene.cpu(), Counter::NoRoom);
        }
    }

    #[inline(always)]
    fn miss_backfill(&self, scene: &C, _: FunctionId) {
        self.stats.count(scene.cpu(), Counter::NoRoom);
    }

    #[inline(always)]
    fn pause(&self, scene: &C, strand: ShadowStack<'_>, time: u64, state: RunState) {
        let chain = self.chain(strand);
        // Otherwise a task could slip between the visits to sleeping tasks and to running ones.
        if let Some(round) = scene.collecting_round().filter(|_| state != RunState::Dead) {
            chain.store_open(scene, round, time, None);
        }
        if state.is_blocked() && chain.should_shrink() {
            strand.as_tracing(scene, || chain.fold(scene.cpu(), Effort::Gentle));
        }
    }

    #[inline(always)]
    fn resume(&self, scene: &C, strand: ShadowStack<'_>, time: u64, sleep: Sleep) {
        let chain = self.chain(strand);
        let (depth, start) = (chain.open_calls(), time.wrapping_sub(sleep.total()));
        if depth > 0
            && sleep.total() > 0
            && scene.counts_sleep()
            && self.make_room(scene, strand, 1)
        {
            chain.push(Cell::wait(depth, start, sleep));
        }
    }

    #[inline(always)]
    fn interrupt(&self, scene: &C, strand: ShadowStack<'_>, piece: Interruption<'_>, time: u64) {
        self.chain(strand).add_interrupt(scene.cpu(), piece, time);
    }
}

impl<W: StableSlice> Capture<'_, W> {
    /// Stores the tree so far of each open root that is wanted by `time`, unless this `round`, which
    /// is not zero, has stored it before. `sleep` is the task's present one. Returns how many cells
    /// that took.
    #[inline(always)]
    pub fn store_open(
        &self,
        scene: &impl CapturePolicy,
        strand: ShadowStack<'_>,
        round: u64,
        time: u64,
        sleep: Option<Sleep>,
    ) -> u32 {
        self.chain(strand).store_open(scene, round, time, sleep)
    }

    /// Whether all its open calls are backfilled. A running task may have left those unseen.
    #[inline(always)]
    pub fn is_backfill_only(&self, strand: ShadowStack<'_>) -> bool {
        strand.depth() == strand.base()
    }

    #[inline(always)]
    fn chain<'a>(&'a self, strand: ShadowStack<'a>) -> Chain<'a, W> {
        Chain {
            pool: self.pool,
            strand,
        }
    }

    /// Appends a call's cells, and returns what its frame is to hold.
    #[inline(always)]
    fn push_call(
        &self,
        scene: &impl CapturePolicy,
        strand: ShadowStack<'_>,
        (function, arguments): (FunctionId, Option<Arguments>),
        is_root: bool,
        time: u64,
    ) -> Option<(u32, u64)> {
        let (chain, depth) = (self.chain(strand), strand.depth());
        let has_baseline = is_root && depth > 0;
        let cells = cells_of_call(&arguments).wrapping_add(has_baseline.into());
        if !(chain.has_room(cells) || self.make_room(scene, strand, cells)) {
            self.refuse(scene, strand, is_root);
            return None;
        }
        let held = (chain.cells(), strand.get(CURRENT));
        let index = chain.push(Cell([
            tree::call_word(Call { function, depth }),
            time,
            0,
            0,
        ]));
        strand.set(CURRENT, index.into());
        if let Some(arguments) = arguments {
            let [a, b, c, d, second @ ..] = tree::argument_cells(arguments);
            chain.push(Cell([a, b, c, d]));
            chain.push(Cell(second));
        }
        if has_baseline {
            chain.push(chain.baseline());
        }
        Some(held)
    }

    /// Reserves so many more cells, by taking a chunk or by folding.
    #[inline(never)]
    fn make_room(&self, scene: &impl CapturePolicy, strand: ShadowStack<'_>, cells: u32) -> bool {
        let (chain, cpu) = (self.chain(strand), scene.cpu());
        if chain.has_room(cells) || (!chain.should_shrink() && chain.reserve(cpu, cells)) {
            return true;
        }
        chain.limit() != 0 && strand.as_tracing(scene, || chain.fold_for(cpu, cells))
    }

    /// Fills in the rest of the innermost call's cell. Returns its duration.
    #[inline(always)]
    fn complete(
        &self,
        strand: ShadowStack<'_>,
        frame: Frame<'_>,
        time: u64,
        value: Option<u64>,
    ) -> u64 {
        let index = strand.get(CURRENT);
        strand.set(CURRENT, frame.held().1);
        let Some([word, start, duration, result]) = self.chain(strand).words(index) else {
            return 0;
        };
        let elapsed = store::since(start, time);
        duration.set(elapsed);
        result.set(value.unwrap_or(0));
        if value.is_some() {
            word.set(word.local_read() | HAS_VALUE);
        }
        elapsed
    }

    #[cold]
    #[inline(never)]
    fn refuse(&self, scene: &impl CapturePolicy, strand: ShadowStack<'_>, is_root: bool) {
        strand.set(LIMIT, 0);
        self.skip(scene, strand, 1);
        if is_root {
            self.stats.count(scene.cpu(), Counter::NoRoom);
        }
    }

    #[cold]
    #[inline(never)]
    fn keep(&self, scene: &impl CapturePolicy, strand: ShadowStack<'_>, root: Root) {
        if strand.as_tracing(scene, || self.chain(strand).store(scene, root, None)) {
            self.stats.count(scene.cpu(), Counter::Incomplete);
        }
        self.stats.count(scene.cpu(), Counter::Kept);
        scene.on_kept();
    }
}
