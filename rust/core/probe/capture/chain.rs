// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Chain`] is a growing tree's memory: a linked list of the pool's chunks.
//!
//! A cell's *place* is its number in the tree, and its *index* is that of its first word in the pool.
//!
//! ```text
//!  HEAD                                                     TAIL
//!   | link | cell | cell | ... | cell |   | link | cell | cell | . . . |   | 0 | reserved |
//!       `---------------------------------^   `----------------------------^
//! ```

use crate::{
    probe::{
        ring::MAX_RECORD_WORDS,
        shadow_stack::{Field, Pool, ShadowStack, CHUNK_WORDS},
    },
    util::local::{Local64, LocalOps, StableSlice},
};
use rftrace_format::{
    record::PREFIX_WORDS,
    tree::{Cell, CELL_WORDS},
};

/// A chunk's cells become one record, and two of those fit a block of the ring.
/// The model checker's blocks are too short for any.
pub(super) const CHUNK_CELLS: u32 = match (MAX_RECORD_WORDS / 2 - PREFIX_WORDS) / CELL_WORDS {
    0 => 2,
    cells => cells as u32,
};
const FIRST_CELL: u32 = (CHUNK_WORDS - CHUNK_CELLS as usize * CELL_WORDS) as u32;
const OFFSET_MASK: u32 = CHUNK_WORDS as u32 - 1;

/// The handle of the first chunk, or zero.
const HEAD: Field = Field::First;
/// The index of the word after the last cell.
pub(super) const TAIL: Field = Field::Second;
pub(super) const CELLS: Field = Field::Third;
/// The most cells. It is zero once a call has found no room: a later one would land under the wrong parent.
pub(super) const LIMIT: Field = Field::Fourth;
/// The index of the innermost open call's cell, or zero. Each frame holds its caller's.
pub(super) const CURRENT: Field = Field::Fifth;
/// The index of the latest interrupt's cell or zero, and in the upper half the place after its calls.
pub(super) const LAST_INTERRUPT: Field = Field::Sixth;

/// The tree of one shadow stack, which the holder has locked.
pub(super) struct Chain<'a, W> {
    pub(super) pool: &'a Pool<W>,
    pub(super) strand: ShadowStack<'a>,
}

impl<'a, W: StableSlice> Chain<'a, W> {
    #[inline(always)]
    pub(super) fn cells(&self) -> u32 {
        self.strand.get(CELLS) as u32
    }

    #[inline(always)]
    pub(super) fn limit(&self) -> u32 {
        self.strand.get(LIMIT) as u32
    }

    #[inline(always)]
    pub(super) fn words(&self, index: u64) -> Option<&'a [Local64; CELL_WORDS]> {
        let start = index as u32 as usize;
        let words = self.pool.words().get(start..start.wrapping_add(CELL_WORDS));
        words?.first_chunk()
    }

    #[inline(always)]
    pub(super) fn read(&self, index: u32) -> Cell {
        match self.words(index.into()) {
            Some([a, b, c, d]) => Cell([
                a.local_read(),
                b.local_read(),
                c.local_read(),
                d.local_read(),
            ]),
            None => Cell([0; CELL_WORDS]),
        }
    }

    /// The pool's own first words are no cell's.
    #[inline(always)]
    pub(super) fn write(&self, index: u32, cell: Cell) {
        if let Some([a, b, c, d]) = self.words(index.into()).filter(|_| index > OFFSET_MASK) {
            a.set(cell.0[0]);
            b.set(cell.0[1]);
            c.set(cell.0[2]);
            d.set(cell.0[3]);
        }
    }

    /// The index of the cell after this one, if there is one.
    #[inline(always)]
    pub(super) fn after(&self, index: u32) -> u32 {
        let next = index.wrapping_add(CELL_WORDS as u32);
        if next & OFFSET_MASK == 0 {
            self.link(index & !OFFSET_MASK) | FIRST_CELL
        } else {
            next
        }
    }

    #[inline(always)]
    pub(super) fn index_of(&self, place: u32) -> u32 {
        let handle = (0..place / CHUNK_CELLS).fold(self.link(0), |handle, _| self.link(handle));
        let offset = (place % CHUNK_CELLS).wrapping_mul(CELL_WORDS as u32);
        handle | offset.wrapping_add(FIRST_CELL)
    }

    /// The cells from `index` to the end of its chunk, but no more than `most`, and the next one's index.
    #[inline(always)]
    pub(super) fn run_from(&self, index: u32, most: u32) -> (&'a [Local64], u32) {
        let handle = index & !OFFSET_MASK;
        let chunk = self.pool.chunk(handle);
        let rest = chunk.and_then(|chunk| chunk.get((index & OFFSET_MASK) as usize..));
        let rest = rest.unwrap_or_default();
        let wanted = (most as usize).wrapping_mul(CELL_WORDS);
        (
            rest.get(..wanted).unwrap_or(rest),
            self.link(handle) | FIRST_CELL,
        )
    }

    /// How many calls are open and have cells.
    #[inline(always)]
    pub(super) fn open_calls(&self) -> u32 {
        let current = Some(self.strand.get(CURRENT) as u32).filter(|&index| index != 0);
        let depth = current.and_then(|index| self.read(index).depth());
        depth.map_or(0, |depth| depth.wrapping_add(1))
    }

    /// The index of the open call at `depth`, given [`Self::open_calls`]; or zero.
    #[inline(always)]
    pub(super) fn open_index(&self, depth: u32, open_calls: u32) -> u32 {
        let inner = depth.wrapping_add(1);
        if inner == open_calls {
            return self.strand.get(CURRENT) as u32;
        }
        let frame = self.strand.frame(inner).filter(|_| inner < open_calls);
        frame.map_or(0, |frame| frame.held().1 as u32)
    }

    /// Notes that the cell of the open call at `depth` has moved.
    #[inline(always)]
    pub(super) fn move_open(&self, depth: u32, open_calls: u32, index: u32, place: u32) {
        let inner = depth.wrapping_add(1);
        match self.strand.frame(inner).filter(|_| inner < open_calls) {
            Some(frame) => frame.hold_large(index.into()),
            None => self.strand.set(CURRENT, index.into()),
        }
        if let Some(frame) = self.strand.frame(depth) {
            frame.hold_small(place);
        }
    }

    /// Whether so many more cells fit under the limit and into the last chunk.
    #[inline(always)]
    pub(super) fn has_room(&self, cells: u32) -> bool {
        cells <= self.room_in_chunk() && self.cells().saturating_add(cells) <= self.limit()
    }

    /// Takes the chunks for so many more cells, if the limit and the pool allow it.
    #[inline(always)]
    pub(super) fn reserve(&self, cpu: u16, cells: u32) -> bool {
        if self.cells().saturating_add(cells) > self.limit() {
            return false;
        }
        let (mut room, mut last) = (self.room_in_chunk(), self.last_chunk());
        while room < cells {
            if self.link(last) == 0 {
                let Some((handle, [link, ..])) = self.pool.take(cpu) else {
                    return false;
                };
                link.set(0);
                self.set_link(last, handle);
            }
            (room, last) = (room.wrapping_add(CHUNK_CELLS), self.link(last));
        }
        true
    }

    /// Appends a cell that has been reserved, and returns its index.
    #[inline(always)]
    pub(super) fn push(&self, cell: Cell) -> u32 {
        let mut index = self.strand.get(TAIL) as u32;
        if index & OFFSET_MASK == 0 {
            index = self.link(self.last_chunk()) | FIRST_CELL;
        }
        self.write(index, cell);
        self.strand
            .set(TAIL, index.wrapping_add(CELL_WORDS as u32).into());
        self.strand.set(CELLS, self.cells().wrapping_add(1).into());
        index
    }

    /// Keeps so many cells, which end before the word `tail`, and gives the other chunks back.
    #[inline(always)]
    pub(super) fn truncate(&self, cpu: u16, cells: u32, tail: u32) {
        self.strand.set(CELLS, cells.into());
        self.strand.set(TAIL, tail.into());
        let last = self.last_chunk();
        let mut handle = self.link(last);
        self.set_link(last, 0);
        while handle != 0 {
            let next = self.link(handle);
            self.pool.give(cpu, handle);
            handle = next;
        }
    }

    #[inline(always)]
    fn room_in_chunk(&self) -> u32 {
        let words = (self.strand.get(TAIL) as u32).wrapping_neg() & OFFSET_MASK;
        (words as usize / CELL_WORDS) as u32
    }

    /// The handle of the last cell's chunk, or zero.
    #[inline(always)]
    fn last_chunk(&self) -> u32 {
        (self.strand.get(TAIL) as u32).saturating_sub(1) & !OFFSET_MASK
    }

    /// The chunk after this one. The first comes after zero, and zero after the last.
    #[inline(always)]
    fn link(&self, handle: u32) -> u32 {
        match self.pool.chunk(handle).filter(|_| handle != 0) {
            Some([link, ..]) => link.local_read() as u32,
            None if handle == 0 => self.strand.get(HEAD) as u32,
            None => 0,
        }
    }

    #[inline(always)]
    fn set_link(&self, handle: u32, next: u32) {
        match self.pool.chunk(handle).filter(|_| handle != 0) {
            Some([link, ..]) => link.set(next.into()),
            None => self.strand.set(HEAD, next.into()),
        }
    }
}
