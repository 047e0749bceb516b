// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A call's fetched values, in the cells after its own.
//!
//! A user string is often not paged in until the kernel itself reads it. A root's values leave room
//! for such a string, and get it when the task sleeps or the tree is stored.

use super::{chain::Chain, CapturePolicy};
use crate::util::local::{Local64, LocalOps, StableSlice};
use rftrace_format::{
    fetch::{Header, Kind as ValueKind},
    tree::{Cell, Kind, CELL_WORDS},
};

pub(super) const WORDS_PER_CELL: usize = CELL_WORDS - 1;

/// How many cells these words take.
#[inline(always)]
pub(super) fn cells_of(values: &[Local64]) -> u32 {
    values.len().div_ceil(WORDS_PER_CELL) as u32
}

/// The words of one call's values, in order.
struct Words<'a, W> {
    chain: &'a Chain<'a, W>,
    /// The index of a cell, and the words in it that are still to come.
    index: u32,
    rest: &'a [Local64],
    /// How many cells the tree has after it.
    cells_left: u32,
}

impl<'a, W: StableSlice> Words<'a, W> {
    #[inline(never)]
    fn next(&mut self) -> Option<&'a Local64> {
        loop {
            if let [word, rest @ ..] = self.rest {
                self.rest = rest;
                return Some(word);
            }
            self.cells_left = self.cells_left.checked_sub(1)?;
            self.index = self.chain.after(self.index);
            let cell = self.chain.read(self.index);
            if cell.depth().is_some() {
                self.cells_left = 0;
            } else if cell.is(Kind::Values) {
                self.rest = self.chain.run_from(self.index, 1).0.get(1..)?;
            }
        }
    }
}

impl<W: StableSlice> Chain<'_, W> {
    /// Appends values, whose cells have been reserved.
    #[inline(never)]
    pub(super) fn push_values(&self, values: &[Local64]) {
        for words in values.chunks(WORDS_PER_CELL) {
            let word = |index: usize| words.get(index).map_or(0, Local64::local_read);
            self.push(Cell::values([word(0), word(1), word(2)]));
        }
    }

    /// [`Self::refetch`] for each open root.
    #[inline(never)]
    pub(super) fn refetch_open(&self, ctx: &impl CapturePolicy) {
        let open_calls = self.open_calls();
        for depth in 0..open_calls {
            if let Some(frame) = self.stack.frame(depth).filter(|frame| frame.is_root()) {
                self.refetch(ctx, self.open_index(depth, open_calls), frame.small());
            }
        }
    }

    /// Tries the strings again that were not paged in when the call in this cell began.
    #[inline(never)]
    pub(super) fn refetch(&self, ctx: &impl CapturePolicy, index: u32, position: u32) {
        let mut words = Words {
            chain: self,
            index,
            rest: &[],
            cells_left: self.cells().saturating_sub(position.saturating_add(1)),
        };
        while let Some(first) = words.next() {
            let Some(header) = Header::decode(first.local_read()) else {
                return;
            };
            if header.kind == ValueKind::NotPagedIn {
                refill(ctx, header, first, Words { ..words });
            }
            (0..header.words).for_each(|_| _ = words.next());
        }
    }
}

/// Puts a string into the `room` after its `first` word, if it can be read now.
#[inline(always)]
fn refill<W: StableSlice>(
    ctx: &impl CapturePolicy,
    old: Header,
    first: &Local64,
    mut room: Words<'_, W>,
) -> Option<()> {
    let (address, exec_id) = (room.next()?, room.next()?);
    ctx.refetch(old, [address, exec_id].map(Local64::local_read), |value| {
        let mut words = value.iter().map(Local64::local_read);
        if let Some(new) = words.next().and_then(Header::decode) {
            let header = Header {
                words: old.words,
                ..new
            };
            first.local_set(header.encode());
            address.local_set(words.next().unwrap_or(0));
            exec_id.local_set(words.next().unwrap_or(0));
            words.for_each(|word| _ = room.next().map(|place| place.local_set(word)));
        }
    });
    Some(())
}
