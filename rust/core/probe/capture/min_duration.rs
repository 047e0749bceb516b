// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! No call is shorter than its waits and interrupts.
//!
//! The cost of tracing is an estimate. Over a million calls its error can exceed a sleep among them,
//! and would hide that. The fast path cannot afford to check, so durations are raised before any is
//! judged: a root's at its return, and the others' before a fold and before the tree is stored.

use super::chain::Chain;
use crate::util::local::{LocalOps, StableSlice};
use rftrace_format::{
    record::DEPTHS,
    tree::{Kind, IS_OPEN},
};

impl<W: StableSlice> Chain<'_, W> {
    /// The time of all the task's waits and interrupts so far.
    #[inline(always)]
    pub(super) fn delays(&self) -> u64 {
        let totals = self.stack.totals();
        totals.sleep.total().saturating_add(totals.interrupted)
    }

    /// Raises the durations of the calls among so many cells from `next` on. Those that are marked
    /// as open also hold the task's `open_sleep`.
    #[inline(never)]
    pub(super) fn raise_to_delays(&self, mut next: u32, length: u32, open_sleep: u64) {
        if self.delays() == 0 && open_sleep == 0 {
            return;
        }
        // For each depth: the call around the present cell, and the sum of the delays before it.
        let (mut indexes, mut sums) = ([0_u32; DEPTHS], [0_u64; DEPTHS]);
        let (mut levels, mut sum) = (0_usize, 0_u64);
        for left in (0..=length).rev() {
            let (index, cell) = (next, self.read(next));
            // The last round ends all calls.
            let depth = match cell.depth() {
                _ if left == 0 => 0,
                Some(depth) if !cell.in_interrupt() => depth as usize,
                _ => usize::MAX,
            };
            while levels > depth {
                levels = levels.wrapping_sub(1);
                if let (Some(index), Some(&before)) = (indexes.get_mut(levels), sums.get(levels)) {
                    if sum != before || open_sleep != 0 {
                        self.raise(*index, sum.wrapping_sub(before), open_sleep);
                    }
                    *index = 0;
                }
            }
            next = self.after(index);
            match (indexes.get_mut(depth), sums.get_mut(depth)) {
                (Some(slot), Some(before)) if cell.is_call() => {
                    (*slot, *before, levels) = (index, sum, depth.wrapping_add(1));
                }
                (Some(_), _) if cell.is(Kind::Interrupt) => sum = sum.wrapping_add(cell.duration()),
                (Some(_), _) => sum = sum.wrapping_add(cell.sleep()),
                _ => {}
            }
        }
    }

    /// Raises the duration of the call at `index` to its `delays`, and returns by how much.
    #[inline(always)]
    pub(super) fn raise(&self, index: u32, delays: u64, open_sleep: u64) -> u64 {
        let Some(cell) = self.cell(index.into()).filter(|_| index != 0) else {
            return 0;
        };
        let is_open = cell.head.local_read() & IS_OPEN != 0;
        let least = delays.saturating_add(if is_open { open_sleep } else { 0 });
        let lack = least.saturating_sub(cell.duration.local_read());
        cell.duration.local_add(lack);
        lack
    }
}
