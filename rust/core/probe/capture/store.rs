// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writing a root's tree out, when the root has returned or while it is still running.

use super::{chain::Chain, CapturePolicy};
use crate::util::local::{Local64, LocalOps, StableSlice};
use rftrace_format::{
    account::Sleep,
    tree::{Cell, Kind, Part, Totals, CELL_WORDS, IS_OPEN},
};

/// The most cells that follow a tree's own: an unfinished wait, and the summary.
pub(super) const LAST_CELLS: u32 = 3;

/// Where a root's cell is.
#[derive(Clone, Copy)]
pub(super) struct Root {
    pub(super) index: u32,
    pub(super) place: u32,
}

impl<W: StableSlice> Chain<'_, W> {
    /// Stores the trees of the open roots that are wanted by `time` and not yet stored in this
    /// `round`. `sleep` is the task's present one. Returns how many cells that took.
    #[cold]
    #[inline(never)]
    pub(super) fn store_open(
        &self,
        scene: &impl CapturePolicy,
        round: u64,
        time: u64,
        sleep: Option<Sleep>,
    ) -> u32 {
        let (open_calls, mut stored) = (self.open_calls(), 0_u32);
        for depth in 0..open_calls {
            let Some(frame) = self.strand.frame(depth).filter(|frame| frame.is_root()) else {
                continue;
            };
            let index = self.open_index(depth, open_calls);
            // Until a root returns, the word for its value holds the last round that stored it.
            let Some([_, start, _, last_round]) = self.words(index.into()) else {
                continue;
            };
            let root = Root {
                index,
                place: frame.held().0,
            };
            let duration =
                self.duration_of(scene, root, since(start, time), sleep.unwrap_or_default());
            if last_round.local_read() == round
                || !scene.wants(frame.call().function, duration, None)
            {
                continue;
            }
            last_round.set(round);
            self.mark_open(open_calls, Some(time));
            self.store(scene, root, sleep.map(|sleep| (time, sleep)));
            self.mark_open(open_calls, None);
            let cells = self
                .cells()
                .wrapping_sub(root.place)
                .wrapping_add(LAST_CELLS);
            stored = stored.saturating_add(cells);
        }
        stored
    }

    /// Gives the open calls their flag and their durations until `time`, or takes the flag away.
    #[inline(always)]
    fn mark_open(&self, open_calls: u32, time: Option<u64>) {
        for depth in 0..open_calls {
            if let Some([word, start, duration, _]) =
                self.words(self.open_index(depth, open_calls).into())
            {
                word.set((word.local_read() & !IS_OPEN) | time.map_or(0, |_| IS_OPEN));
                duration.set(time.map_or(0, |time| since(start, time)));
            }
        }
    }

    /// Stores the cells from the root's on, then a `wait` that has lasted until its time, and the
    /// summary. Returns whether any call in them found no room.
    #[cold]
    #[inline(never)]
    pub(super) fn store(
        &self,
        scene: &impl CapturePolicy,
        root: Root,
        wait: Option<(u64, Sleep)>,
    ) -> bool {
        let wait = wait.filter(|_| scene.counts_sleep());
        let (time, sleep) = wait.unwrap_or_default();
        let wait_cell = Cell::wait(self.open_calls(), time.wrapping_sub(sleep.total()), sleep);
        let began_earlier = self.read(root.index).depth() < Some(self.strand.base());
        let own = self.cells().wrapping_sub(root.place);
        let mut totals = self.totals(scene, root, sleep);
        let delays = totals.sleep.total().saturating_add(totals.interrupted);
        totals.tracing = totals
            .tracing
            .saturating_sub(self.raise(root.index, delays, 0));
        self.raise_to_delays(root.index, own, sleep.total());
        let [totals, trailer] = Cell::summary(totals, scene.calibration().call, began_earlier);
        let last = [wait_cell.flagged(true).0, totals.0, trailer.0];
        let last: [Local64; LAST_CELLS as usize * CELL_WORDS] = core::array::from_fn(|index| {
            Local64::new(last.as_flattened().get(index).copied().unwrap_or(0))
        });
        let last = last
            .get(if wait.is_some() { 0 } else { CELL_WORDS }..)
            .unwrap_or_default();

        let total = own.wrapping_add((last.len() / CELL_WORDS) as u32);
        let (mut first, mut index, mut is_incomplete) = (0, root.index, false);
        while first < own {
            let (cells, next) = self.run_from(index, own.wrapping_sub(first));
            let mut words = cells.iter().step_by(CELL_WORDS);
            is_incomplete |= words.any(|word| {
                let cell = Cell([word.local_read(), 0, 0, 0]);
                cell.omitted() > 0 && !cell.in_interrupt()
            });
            scene.store(Part { first, total }, cells);
            first = first.saturating_add((cells.len() / CELL_WORDS).max(1) as u32);
            index = next;
        }
        scene.store(Part { first, total }, last);
        is_incomplete
    }

    /// A root's duration, which is no less than its delays with the `present` sleep.
    #[inline(always)]
    pub(super) fn duration_of(
        &self,
        scene: &impl CapturePolicy,
        root: Root,
        elapsed: u64,
        present: Sleep,
    ) -> u64 {
        if elapsed >= self.delays().saturating_add(present.total()) {
            return elapsed;
        }
        let totals = self.totals(scene, root, present);
        elapsed.max(totals.sleep.total().saturating_add(totals.interrupted))
    }

    /// The task's totals so far, as a cell for a root that begins inside another.
    #[inline(always)]
    pub(super) fn baseline(&self) -> Cell {
        Cell::with_totals(Kind::Baseline, self.strand.totals())
    }

    /// The totals since the root's entry, with the `present` sleep.
    #[inline(never)]
    fn totals(&self, scene: &impl CapturePolicy, root: Root, present: Sleep) -> Totals {
        let (mut then, mut index) = (Totals::default(), root.index);
        for _ in root.place.wrapping_add(1)..self.cells() {
            index = self.after(index);
            let cell = self.read(index);
            if cell.depth().is_some() {
                break;
            } else if cell.is(Kind::Baseline) {
                then = cell.totals();
            }
        }
        let now = self.strand.totals();
        let part = |now: u64, then, present| match scene.counts_sleep() {
            true => now.saturating_sub(then).saturating_add(present),
            false => 0,
        };
        Totals {
            sleep: Sleep {
                blocked: part(now.sleep.blocked, then.sleep.blocked, present.blocked),
                runnable: part(now.sleep.runnable, then.sleep.runnable, present.runnable),
            },
            interrupted: now.interrupted.saturating_sub(then.interrupted),
            tracing: now.tracing.saturating_sub(then.tracing),
        }
    }
}

/// The time since a call's start. The cost that is subtracted can exceed it.
#[inline(always)]
pub(super) fn since(start: &Local64, time: u64) -> u64 {
    (time.wrapping_sub(start.local_read()) as i64).max(0) as u64
}
