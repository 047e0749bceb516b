// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Folding: making room in a tree by replacing finished calls with their count.
//!
//! A fold surveys the tree's last cells: it finds the duration above which there are few enough calls
//! to keep, and marks each failure that a later one supersedes. A second pass moves the cells that
//! stay towards the front, and turns each run of other siblings into one cell.
//!
//! ```text
//! root {  a  b { c d }  slow { e  wait }  f  failed  g  open {  h
//! root {  (4 calls)     slow { (1) wait } (1) failed (1) open { (1)
//! ```
//!
//! A fold reads at most [`WINDOW`] cells and frees a fixed share of them, so each call pays for a few.

use super::chain::{Chain, CHUNK_CELLS};
use crate::util::local::{LocalOps, StableSlice};
use rftrace_format::{
    errno::{Errno, Returns},
    record::Call,
    tree::{Cell, Kind, CELL_WORDS, IS_OPEN},
};

/// The most cells that one fold reads. A bigger tree keeps its beginning as it is.
const WINDOW: u32 = 1 << 14;
/// The most cells that the slowest calls keep, and the newest.
const MAX_SLOW_CELLS: u32 = 1024;
const MAX_NEWEST_CELLS: u32 = 256;
/// A smaller tree takes another chunk even if the pool is low.
const SMALL_TREE: u32 = 4 * CHUNK_CELLS;
/// A tree that shrinks can still lack a chunk, so an effort may be made more than once.
const MAX_FOLDS: u32 = 6;

/// Between the two passes, a finished call has this bit if a later failure supersedes it.
const SUPERSEDED: u64 = IS_OPEN;

/// How much a fold gives up. A greater effort follows only if the one before has freed too little.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// Under each call that stays, each function's last failure with each error stays. So the
    /// origin of any error is the same as before.
    Gentle,
    /// Only the last failure of all stays, and fewer slow calls.
    Hard,
    /// Only open calls stay.
    Utmost,
}

impl<W: StableSlice> Chain<'_, W> {
    /// Whether the tree is big, and others need the pool more.
    #[inline(always)]
    pub(super) fn should_shrink(&self) -> bool {
        self.cells() >= SMALL_TREE && self.limit() != 0 && self.pool.is_low()
    }

    /// Folds until so many more cells are reserved. It fails if the open calls fill the tree.
    #[cold]
    #[inline(never)]
    pub(super) fn fold_for(&self, cpu: u16, cells: u32) -> bool {
        let mut effort = Effort::Gentle;
        for _ in 0..MAX_FOLDS {
            let before = self.cells();
            self.fold(cpu, effort);
            let is_enough = before.wrapping_sub(self.cells()) > before.min(WINDOW) / 8;
            if (is_enough || effort == Effort::Utmost) && self.reserve(cpu, cells) {
                return true;
            }
            effort = match effort {
                _ if is_enough => effort,
                Effort::Gentle => Effort::Hard,
                Effort::Hard => Effort::Utmost,
                Effort::Utmost => break,
            };
        }
        false
    }

    /// Folds the tree's last cells once, and frees the chunks that this empties.
    #[cold]
    #[inline(never)]
    pub(super) fn fold(&self, cpu: u16, effort: Effort) {
        let (total, open_calls) = (self.cells(), self.open_calls());
        let length = total.min(WINDOW);
        if length == 0 {
            return;
        }
        let first = total.wrapping_sub(length);
        let start = self.index_of(first);
        let (slow_cells, newest) = match effort {
            Effort::Gentle => (
                (length / 2).min(MAX_SLOW_CELLS),
                (length / 16).min(MAX_NEWEST_CELLS),
            ),
            Effort::Hard => ((length / 8).min(MAX_SLOW_CELLS), 0),
            Effort::Utmost => (0, 0),
        };
        self.raise_to_delays(start, length, 0);
        let threshold = self.fold_threshold(start, length, effort, slow_cells);

        let mut out = Writer {
            chain: self,
            index: start,
            position: first,
            tail: 0,
            run: None,
        };
        let mut next = start;
        for left in (0..length).rev() {
            let (index, mut cell) = (next, self.read(next));
            next = self.after(index);
            let Some(depth) = cell.depth() else {
                // Arguments go where their call went.
                if out.run.is_none() {
                    out.write(cell);
                }
                continue;
            };
            if let Some(run) = out.run.as_mut().filter(|run| depth > run.depth) {
                run.add_inner(cell);
                continue;
            }
            if index == self.open_index(depth, open_calls) {
                out.end_run();
                self.move_open(depth, open_calls, out.index, out.position);
                out.write(cell);
                continue;
            }
            let has_failed = failure(cell).is_some();
            let Cell([head, ..]) = &mut cell;
            let is_needed = has_failed && *head & SUPERSEDED == 0 && effort != Effort::Utmost;
            if has_failed {
                *head &= !SUPERSEDED;
            }
            let stays = is_needed || cell.duration() > threshold || left < newest;
            if stays && !cell.is(Kind::Folded) {
                out.end_run();
                out.write(cell);
            } else {
                out.fold(cell, depth, has_failed && effort != Effort::Gentle);
            }
        }
        out.end_run();
        self.state().last_interrupt.local_set(0);
        self.truncate(cpu, out.position, out.tail);
    }

    /// Not inlined, so that `survey`'s tables are never on the stack with those of `raise_to_delays`.
    #[inline(never)]
    fn fold_threshold(&self, start: u32, length: u32, effort: Effort, slow_cells: u32) -> u64 {
        self.survey(start, length, effort).threshold(slow_cells)
    }

    /// Marks the failures that are superseded, and counts the finished cells by duration.
    #[inline(always)]
    fn survey(&self, mut next: u32, length: u32, effort: Effort) -> Histogram {
        let (mut histogram, mut failures) = (Histogram([0; 64]), Failures::new());
        let (open_calls, mut latest) = (self.open_calls(), None);
        for _ in 0..length {
            let (index, cell) = (next, self.read(next));
            next = self.after(index);
            let Some(depth) = cell.depth() else {
                latest
                    .into_iter()
                    .for_each(|duration| histogram.add(duration, 1));
                continue;
            };
            failures.forget_deeper(depth);
            latest = None;
            if cell.is(Kind::Folded) || index == self.open_index(depth, open_calls) {
                continue;
            }
            // A call that stays can also part a run in two.
            latest = Some(cell.duration());
            histogram.add(cell.duration(), 2);
            let Some(errno) = failure(cell) else {
                continue;
            };
            let Cell([head, ..]) = cell;
            let key = match effort {
                Effort::Gentle => (Call::decode(head).function.bits(), errno.number()),
                Effort::Hard | Effort::Utmost => (0, 0),
            };
            let depth = depth as u8;
            let superseded = failures.replace(Failure { depth, key, index });
            if let Some(cell) = superseded.and_then(|index| self.cell(index.into())) {
                cell.head.local_set(cell.head.local_read() | SUPERSEDED);
            }
        }
        histogram
    }
}

/// The error of one of the task's calls, whatever its type turns out to be.
#[inline(always)]
fn failure(cell: Cell) -> Option<Errno> {
    let value = cell
        .value()
        .filter(|_| cell.is_call() && !cell.in_interrupt());
    Errno::returned(value?, Returns::Int)
}

/// How many cells have a duration with each highest bit.
struct Histogram([u32; 64]);

impl Histogram {
    #[inline(always)]
    fn add(&mut self, duration: u64, cells: u32) {
        if let Some(count) = self.0.get_mut((duration | 1).leading_zeros() as usize) {
            *count = count.wrapping_add(cells);
        }
    }

    /// The least duration, a power of two less one, that no more than so many `cells` exceed.
    #[inline(always)]
    fn threshold(&self, cells: u32) -> u64 {
        let (mut longest, mut sum) = (u64::MAX, 0_u32);
        for &count in &self.0 {
            sum = sum.wrapping_add(count);
            if sum > cells {
                break;
            }
            longest >>= 1;
        }
        longest
    }
}

#[derive(Clone, Copy, Default)]
struct Failure {
    depth: u8,
    /// The function and the error.
    key: (u32, u16),
    index: u32,
}

/// The latest failures under the calls around the survey's position, the outermost first. A failure
/// that finds no room here is never superseded.
struct Failures {
    latest: [Failure; 32],
    count: usize,
}

impl Failures {
    #[inline(always)]
    fn new() -> Self {
        Self {
            latest: [Failure::default(); 32],
            count: 0,
        }
    }

    #[inline(always)]
    fn forget_deeper(&mut self, depth: u32) {
        let is_deeper = |it: &Failure| u32::from(it.depth) > depth;
        while self
            .latest
            .get(self.count.wrapping_sub(1))
            .is_some_and(is_deeper)
        {
            self.count = self.count.wrapping_sub(1);
        }
    }

    /// Remembers a failure, and returns the index of the sibling that it supersedes.
    #[inline(always)]
    fn replace(&mut self, new: Failure) -> Option<u32> {
        let known = self.latest.get_mut(..self.count)?;
        if let Some(old) = known
            .iter_mut()
            .rfind(|old| (old.depth, old.key) == (new.depth, new.key))
        {
            return Some(core::mem::replace(&mut old.index, new.index));
        }
        self.count = self.count.wrapping_add(1).min(self.latest.len());
        *self.latest.get_mut(self.count.wrapping_sub(1))? = new;
        None
    }
}

/// Siblings that are being folded into one cell.
#[derive(Clone, Copy)]
struct Run {
    depth: u32,
    in_interrupt: bool,
    start: u64,
    duration: u64,
    calls: u64,
    sleep: u64,
    hides_failure: bool,
}

impl Run {
    /// Counts a cell whose time is counted already. An interrupt's calls are not the task's.
    #[inline(always)]
    fn add_inner(&mut self, cell: Cell) {
        if cell.in_interrupt() == self.in_interrupt {
            self.calls = self.calls.wrapping_add(cell.calls());
        }
        self.sleep = self.sleep.wrapping_add(cell.sleep());
    }
}

/// Where the second pass writes. It never passes the reader, since a run stands for one cell or more.
struct Writer<'a, W> {
    chain: &'a Chain<'a, W>,
    index: u32,
    position: u32,
    /// The index of the word after the last cell that it wrote.
    tail: u32,
    run: Option<Run>,
}

impl<W: StableSlice> Writer<'_, W> {
    #[inline(always)]
    fn write(&mut self, cell: Cell) {
        self.chain.write(self.index, cell);
        self.tail = self.index.wrapping_add(CELL_WORDS as u32);
        (self.index, self.position) = (self.chain.after(self.index), self.position.wrapping_add(1));
    }

    #[inline(always)]
    fn fold(&mut self, cell: Cell, depth: u32, hides_failure: bool) {
        if self.run.is_some_and(|run| run.depth != depth) {
            self.end_run();
        }
        let run = self.run.get_or_insert(Run {
            depth,
            in_interrupt: cell.in_interrupt(),
            start: cell.start(),
            duration: 0,
            calls: 0,
            sleep: 0,
            hides_failure: false,
        });
        run.duration = run.duration.wrapping_add(cell.duration());
        run.hides_failure |= hides_failure || (cell.is(Kind::Folded) && cell.has_flag());
        run.add_inner(cell);
    }

    #[inline(never)]
    fn end_run(&mut self) {
        let Some(run) = self.run.take() else {
            return;
        };
        let cell = Cell::folded(run.depth, run.start, run.duration, run.calls, run.sleep);
        let cell = cell.flagged(run.hides_failure);
        self.write(if run.in_interrupt {
            cell.moved_into_interrupt(0, 0)
        } else {
            cell
        });
    }
}
