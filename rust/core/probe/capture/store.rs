// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writing a root's tree out, when the root has returned or while it is still running.

use super::{chain::Chain, CapturePolicy};
use crate::{
    probe::shadow_stack::elapsed,
    util::local::{Local64, LocalOps, StableSlice},
};
use rftrace_format::{
    account::Sleep,
    tree::{Cell, Kind, Part, Totals, CELL_WORDS, IS_OPEN},
};

/// The most cells that follow a tree's own: an unfinished wait, its holder, and the summary.
pub(super) const LAST_CELLS: u32 = 4;

/// Where a root's cell is.
#[derive(Clone, Copy)]
pub(super) struct Root {
    pub(super) index: u32,
    pub(super) position: u32,
}

impl<W: StableSlice> Chain<'_, W> {
    /// Stores the trees of the open roots that are wanted by `time` and not yet stored in this
    /// `round`. `sleep` is the task's present one. Returns how many cells that took.
    #[cold]
    #[inline(never)]
    pub(super) fn store_open(
        &self,
        ctx: &impl CapturePolicy,
        round: u64,
        time: u64,
        sleep: Option<Sleep>,
    ) -> u32 {
        let (open_calls, mut stored) = (self.open_calls(), 0_u32);
        for depth in 0..open_calls {
            let Some(frame) = self.stack.frame(depth).filter(|frame| frame.is_root()) else {
                continue;
            };
            let index = self.open_index(depth, open_calls);
            // Until a root returns, the word for its value holds the last round that stored it.
            let Some(cell) = self.cell(index.into()) else {
                continue;
            };
            let (last_round, so_far) = (&cell.value, elapsed(cell.start.local_read(), time));
            let root = Root {
                index,
                position: frame.small(),
            };
            let duration = self.duration_of(ctx, root, so_far, sleep.unwrap_or_default());
            if last_round.local_read() == round || !ctx.wants(frame.call().function, duration, None)
            {
                continue;
            }
            last_round.local_set(round);
            self.mark_open(open_calls, Some(time));
            self.store(ctx, root, sleep.map(|sleep| (time, sleep)));
            self.mark_open(open_calls, None);
            let cells = self
                .cells()
                .wrapping_sub(root.position)
                .wrapping_add(LAST_CELLS);
            stored = stored.saturating_add(cells);
        }
        stored
    }

    /// Gives the open calls their flag and their durations until `time`, or takes the flag away.
    #[inline(always)]
    fn mark_open(&self, open_calls: u32, time: Option<u64>) {
        for depth in 0..open_calls {
            if let Some(cell) = self.cell(self.open_index(depth, open_calls).into()) {
                let flag = time.map_or(0, |_| IS_OPEN);
                cell.head
                    .local_set((cell.head.local_read() & !IS_OPEN) | flag);
                cell.duration
                    .local_set(time.map_or(0, |time| elapsed(cell.start.local_read(), time)));
            }
        }
    }

    /// Stores the cells from the root's on, then a `wait` that has lasted until its time, and the
    /// summary. Returns whether any call in them found no room.
    #[cold]
    #[inline(never)]
    pub(super) fn store(
        &self,
        ctx: &impl CapturePolicy,
        root: Root,
        wait: Option<(u64, Sleep)>,
    ) -> bool {
        let wait = wait.filter(|_| ctx.counts_sleep());
        let (_, sleep) = wait.unwrap_or_default();
        let is_backfilled = self.read(root.index).depth() < Some(self.stack.backfilled());
        let own = self.cells().wrapping_sub(root.position);
        let mut totals = self.totals(ctx, root, sleep);
        let delays = totals.sleep.total().saturating_add(totals.interrupted);
        totals.tracing = totals
            .tracing
            .saturating_sub(self.raise(root.index, delays, 0));
        self.raise_to_delays(root.index, own, sleep.total());
        let has_holder = wait.is_some() && ctx.holder().is_some();
        let last_cells = u32::from(wait.is_some()).wrapping_add(has_holder.into());
        let total = own.wrapping_add(last_cells).wrapping_add(2);
        let (mut first, mut index, mut is_incomplete) = (0, root.index, false);
        while first < own {
            let (cells, next) = self.run_from(index, own.wrapping_sub(first));
            let mut words = cells.chunks_exact(CELL_WORDS).filter_map(<[_]>::first);
            is_incomplete |= words.any(|word| {
                let cell = Cell([word.local_read(), 0, 0, 0]);
                cell.omitted() > 0 && !cell.in_interrupt()
            });
            ctx.store(Part { first, total }, cells);
            first = first.saturating_add((cells.len() / CELL_WORDS).max(1) as u32);
            index = next;
        }
        self.store_last(ctx, Part { first, total }, wait, totals, is_backfilled);
        is_incomplete
    }

    /// Stores the cells that follow a tree's own.
    #[inline(never)]
    fn store_last(
        &self,
        ctx: &impl CapturePolicy,
        part: Part,
        wait: Option<(u64, Sleep)>,
        totals: Totals,
        is_backfilled: bool,
    ) {
        let words: [Local64; LAST_CELLS as usize * CELL_WORDS] = Default::default();
        let mut length = 0_usize;
        let mut push = |Cell(cell)| {
            for word in cell {
                if let Some(place) = words.get(length) {
                    place.local_set(word);
                }
                length = length.wrapping_add(1);
            }
        };
        if let Some((time, sleep)) = wait {
            let start = time.wrapping_sub(sleep.total());
            push(Cell::wait(self.open_calls(), start, sleep).flagged(true));
            if let Some(holder) = ctx.holder() {
                push(holder);
            }
        }
        let [totals, trailer] = Cell::summary(totals, ctx.calibration().call, is_backfilled);
        push(totals);
        push(trailer);
        ctx.store(part, words.get(..length).unwrap_or_default());
    }

    /// A root's `measured` duration, raised to its delays, which include the `open_sleep`.
    #[inline(always)]
    pub(super) fn duration_of(
        &self,
        ctx: &impl CapturePolicy,
        root: Root,
        measured: u64,
        open_sleep: Sleep,
    ) -> u64 {
        if measured >= self.delays().saturating_add(open_sleep.total()) {
            return measured;
        }
        let totals = self.totals(ctx, root, open_sleep);
        measured.max(totals.sleep.total().saturating_add(totals.interrupted))
    }

    /// The task's totals so far, as a cell for a root that begins inside another.
    #[inline(always)]
    pub(super) fn baseline(&self) -> Cell {
        Cell::with_totals(Kind::Baseline, self.stack.totals())
    }

    /// The totals since the root's entry, with the `open_sleep`.
    #[inline(never)]
    fn totals(&self, ctx: &impl CapturePolicy, root: Root, open_sleep: Sleep) -> Totals {
        let (mut then, mut index) = (Totals::default(), root.index);
        for _ in root.position.wrapping_add(1)..self.cells() {
            index = self.after(index);
            let cell = self.read(index);
            if cell.depth().is_some() {
                break;
            } else if cell.is(Kind::Baseline) {
                then = cell.totals();
            }
        }
        let now = self.stack.totals();
        let part = |now: u64, then, open| {
            let sleep = now.saturating_sub(then).saturating_add(open);
            if ctx.counts_sleep() {
                sleep
            } else {
                0
            }
        };
        Totals {
            sleep: Sleep {
                blocked: part(now.sleep.blocked, then.sleep.blocked, open_sleep.blocked),
                runnable: part(now.sleep.runnable, then.sleep.runnable, open_sleep.runnable),
            },
            interrupted: now.interrupted.saturating_sub(then.interrupted),
            tracing: now.tracing.saturating_sub(then.tracing),
        }
    }
}
