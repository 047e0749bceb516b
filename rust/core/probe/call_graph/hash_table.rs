// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finding or claiming a cell of a [`PerCpuTree`] by its key, with linear probing.

use super::{cell::Cell, PerCpuTree};
use crate::util::local::{LocalOps, StableSlice};

/// Bounds the work of a callback.
const MAX_PROBES: u32 = 64;

/// Each of a [`PerCpuTree`]'s two hash tables.
#[derive(Clone, Copy)]
pub(super) enum Table {
    Tree,
    Functions,
}

/// How full a table may be for a new cell, in sixteenths. The counters of the nodes that exist
/// matter more than further nodes, so they stop later.
#[derive(Clone, Copy)]
pub(super) enum MaxLoad {
    /// Claim no cell. Any CPU may search like this.
    FindOnly = 0,
    Low = 10,
    Medium = 12,
    High = 14,
}

/// The cell at which the search for `key` begins, in a table of so many.
#[inline(always)]
pub(super) fn hash(key: u64, cells: u32) -> u32 {
    let hash = u128::from(key.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    (hash.wrapping_mul(cells.into()) >> u64::BITS) as u32
}

impl<W: StableSlice> PerCpuTree<W> {
    /// The index of the cell with this key, which is claimed if there is none and `load` allows it.
    #[inline(always)]
    pub(super) fn find(&self, table: Table, key: u64, load: MaxLoad) -> Option<u32> {
        self.find_from(table, key, hash(key, self.cells_of(table)), load)
    }

    /// [`Self::find`], beginning at the table's cell `offset`.
    #[inline(never)]
    pub(super) fn find_from(
        &self,
        table: Table,
        key: u64,
        mut offset: u32,
        load: MaxLoad,
    ) -> Option<u32> {
        let (cells, counters) = (self.cells_of(table), self.counters()?);
        let (first, used) = match table {
            Table::Tree => (0, &counters.tree_cells),
            Table::Functions => (self.cells_of(Table::Tree), &counters.function_cells),
        };
        for _ in 0..MAX_PROBES.min(cells) {
            let index = first.wrapping_add(offset);
            let [found, ..] = self.cell::<Cell>(index)?;
            if found.get() == 0 {
                if used.get() >= u64::from(cells).wrapping_mul(load as u64) / 16 {
                    return None;
                }
                // A reader of this key finds its owner's too; pairs with the load in `content`.
                if found.local_cmpxchg_release(0, key) {
                    used.local_inc();
                }
            }
            // An interrupt may have claimed the cell first, for this key or for another.
            if found.get() == key {
                return Some(index);
            }
            offset = offset.wrapping_add(1);
            if offset >= cells {
                offset = 0;
            }
        }
        None
    }
}
