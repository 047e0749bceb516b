// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Chain`] is a growing tree's memory: a linked list of the pool's chunks.
//!
//! A cell's *position* is its number in the tree, and its *index* is that of its first word in the pool.
//!
//! ```text
//!  head                                                     tail
//!   | link | cell | cell | ... | cell |   | link | cell | cell | . . . |   | 0 | reserved |
//!       `---------------------------------^   `----------------------------^
//! ```

use crate::{
    probe::{
        ring::MAX_RECORD_WORDS,
        shadow_stack::{Pool, ShadowStack, CHUNK_WORDS},
    },
    util::local::{self, overlay, Local64, LocalOps, StableSlice},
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

overlay! {
    /// `capture`'s words in a stack's header.
    pub(super) struct ChainState {
        /// The handle of the first chunk, or zero.
        head: Local64,
        /// The index of the word after the last cell.
        pub(super) tail: Local64,
        /// The number of cells.
        pub(super) cells: Local64,
        /// The most cells. It is zero once a call has found no room, since a later call would land
        /// under the wrong parent.
        pub(super) limit: Local64,
        /// The index of the innermost open call's cell, or zero.
        pub(super) current: Local64,
        /// The index of the latest interrupt's cell, or zero, and the position after its calls.
        pub(super) last_interrupt: Local64,
        pub(super) last_interrupt_end: Local64,
    }

    /// A [`Cell`] in the pool, by the names that a call's words have.
    pub(super) struct CellWords {
        pub(super) head: Local64,
        pub(super) start: Local64,
        pub(super) duration: Local64,
        pub(super) value: Local64,
    }
}

#[inline(always)]
pub(super) fn state(stack: ShadowStack<'_>) -> &ChainState {
    stack.consumer_state()
}

/// The tree of one shadow stack, which the caller has locked.
pub(super) struct Chain<'a, W> {
    pub(super) pool: &'a Pool<W>,
    pub(super) stack: ShadowStack<'a>,
}

impl<'a, W: StableSlice> Chain<'a, W> {
    #[inline(always)]
    pub(super) fn state(&self) -> &'a ChainState {
        state(self.stack)
    }

    #[inline(always)]
    pub(super) fn cells(&self) -> u32 {
        self.state().cells.local_read() as u32
    }

    #[inline(always)]
    pub(super) fn limit(&self) -> u32 {
        self.state().limit.local_read() as u32
    }

    #[inline(always)]
    pub(super) fn cell(&self, index: u64) -> Option<&'a CellWords> {
        let start = index as u32 as usize;
        let words = self.pool.words().get(start..start.wrapping_add(CELL_WORDS));
        local::try_cast(words?)
    }

    #[inline(always)]
    pub(super) fn read(&self, index: u32) -> Cell {
        match self.cell(index.into()) {
            Some(cell) => Cell([
                cell.head.local_read(),
                cell.start.local_read(),
                cell.duration.local_read(),
                cell.value.local_read(),
            ]),
            None => Cell([0; CELL_WORDS]),
        }
    }

    /// Writes a cell, unless `index` lies in the pool's own first words, as after a zero link.
    #[inline(always)]
    pub(super) fn write(&self, index: u32, Cell([head, start, duration, value]): Cell) {
        if let Some(cell) = self.cell(index.into()).filter(|_| index > OFFSET_MASK) {
            cell.head.local_set(head);
            cell.start.local_set(start);
            cell.duration.local_set(duration);
            cell.value.local_set(value);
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

    /// The index of the cell at `position`.
    #[inline(always)]
    pub(super) fn index_of(&self, position: u32) -> u32 {
        let handle = (0..position / CHUNK_CELLS).fold(self.link(0), |handle, _| self.link(handle));
        let offset = (position % CHUNK_CELLS).wrapping_mul(CELL_WORDS as u32);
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
        let current = Some(self.state().current.local_read() as u32).filter(|&index| index != 0);
        let depth = current.and_then(|index| self.read(index).depth());
        depth.map_or(0, |depth| depth.wrapping_add(1))
    }

    /// The index of the open call at `depth`, given [`Self::open_calls`]; or zero.
    #[inline(always)]
    pub(super) fn open_index(&self, depth: u32, open_calls: u32) -> u32 {
        let inner = depth.wrapping_add(1);
        if inner == open_calls {
            return self.state().current.local_read() as u32;
        }
        let frame = self.stack.frame(inner).filter(|_| inner < open_calls);
        frame.map_or(0, |frame| frame.large() as u32)
    }

    /// Notes that the cell of the open call at `depth` has moved.
    #[inline(always)]
    pub(super) fn move_open(&self, depth: u32, open_calls: u32, index: u32, position: u32) {
        let inner = depth.wrapping_add(1);
        match self.stack.frame(inner).filter(|_| inner < open_calls) {
            Some(frame) => frame.set_large(index.into()),
            None => self.state().current.local_set(index.into()),
        }
        if let Some(frame) = self.stack.frame(depth) {
            frame.set_small(position);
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
                link.local_set(0);
                self.set_link(last, handle);
            }
            (room, last) = (room.wrapping_add(CHUNK_CELLS), self.link(last));
        }
        true
    }

    /// Appends a cell that has been reserved, and returns its index.
    #[inline(always)]
    pub(super) fn push(&self, cell: Cell) -> u32 {
        let mut index = self.state().tail.local_read() as u32;
        if index & OFFSET_MASK == 0 {
            index = self.link(self.last_chunk()) | FIRST_CELL;
        }
        self.write(index, cell);
        self.state()
            .tail
            .local_set(index.wrapping_add(CELL_WORDS as u32).into());
        self.state()
            .cells
            .local_set(self.cells().wrapping_add(1).into());
        index
    }

    /// Keeps so many cells, which end before the word `tail`, and gives the other chunks back.
    #[inline(always)]
    pub(super) fn truncate(&self, cpu: u16, cells: u32, tail: u32) {
        self.state().cells.local_set(cells.into());
        self.state().tail.local_set(tail.into());
        let last = self.last_chunk();
        let mut handle = self.link(last);
        self.set_link(last, 0);
        while handle != 0 {
            let next = self.link(handle);
            self.pool.give(cpu, handle);
            handle = next;
        }
    }

    /// Whether its cells lie in one chunk, and it has reserved no other.
    #[inline(always)]
    pub(super) fn has_one_chunk(&self) -> bool {
        let first = self.pool.linked_chunk(self.state().head.local_read());
        first.is_some_and(|[link, ..]| link.local_read() == 0)
    }

    /// The index of the first cell, in a chain that has a chunk.
    #[inline(always)]
    pub(super) fn first_index(&self) -> u64 {
        self.state().head.local_read() | u64::from(FIRST_CELL)
    }

    #[inline(always)]
    fn room_in_chunk(&self) -> u32 {
        let words = (self.state().tail.local_read() as u32).wrapping_neg() & OFFSET_MASK;
        (words as usize / CELL_WORDS) as u32
    }

    /// The handle of the last cell's chunk, or zero.
    #[inline(always)]
    fn last_chunk(&self) -> u32 {
        (self.state().tail.local_read() as u32).saturating_sub(1) & !OFFSET_MASK
    }

    /// The chunk after this one. The first comes after zero, and zero after the last.
    #[inline(always)]
    fn link(&self, handle: u32) -> u32 {
        match self.pool.linked_chunk(handle.into()) {
            Some([link, ..]) => link.local_read() as u32,
            None if handle == 0 => self.state().head.local_read() as u32,
            None => 0,
        }
    }

    #[inline(always)]
    fn set_link(&self, handle: u32, next: u32) {
        match self.pool.linked_chunk(handle.into()) {
            Some([link, ..]) => link.local_set(next.into()),
            None => self.state().head.local_set(next.into()),
        }
    }
}
