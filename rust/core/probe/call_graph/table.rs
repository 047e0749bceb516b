// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding a cell of a [`PerCpuTree`] by its key: open addressing, in the tree or in the table of functions.

use super::{cell::Counter, shard::PerCpuTree};
use crate::util::local::{LocalOps, StableSlice};

/// Bounds the work of a callback.
const MAX_PROBES: usize = 64;

/// A range of a shard's cells.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub(super) first: u32,
    pub(super) cells: u32,
    /// Counts those that are taken.
    pub(super) used: Counter,
}

/// How full a region may be for a new cell, in sixteenths. What matters most stops last.
#[derive(Clone, Copy)]
pub(super) enum Fill {
    Never = 0,
    Nodes = 10,
    Histograms = 12,
    Most = 14,
}

/// Where the search for a key begins, among so many cells.
#[inline(always)]
pub(super) fn home(key: u64, cells: u32) -> u32 {
    let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (hash.wrapping_mul(cells.into()) >> 32) as u32
}

impl<W: StableSlice> PerCpuTree<W> {
    /// The cell with this key, which is made if there is room.
    #[inline(always)]
    pub(super) fn find(&self, region: Region, key: u64, fill: Fill) -> Option<u32> {
        self.probe(
            (region.first, region.cells),
            region.used,
            key,
            home(key, region.cells),
            fill,
        )
    }

    /// The same, searching from the region's cell at `offset`.
    #[inline(never)]
    pub(super) fn probe(
        &self,
        (first, cells): (u32, u32),
        used: Counter,
        key: u64,
        mut offset: u32,
        fill: Fill,
    ) -> Option<u32> {
        for _ in 0..MAX_PROBES.min(cells as usize) {
            let index = first.wrapping_add(offset);
            let [place, ..] = self.cell(index)?;
            if place.get() == 0 {
                if self.counter(used) >= u64::from(cells).wrapping_mul(fill as u64) / 16 {
                    return None;
                }
                if place.local_cmpxchg(0, key) {
                    self.count(used, 1);
                }
            }
            if place.get() == key {
                return Some(index);
            }
            offset = Some(offset.wrapping_add(1))
                .filter(|&next| next < cells)
                .unwrap_or(0);
        }
        None
    }
}
