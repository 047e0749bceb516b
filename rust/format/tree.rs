// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The trees that the `capture` tracer keeps. `Documentation/raw-format.md` is the specification.
//!
//! A [`Tree`] is a list of [`Cell`]s: calls, waits and interrupts in the order in which they began,
//! and then a summary.

mod assembler;
mod cell;
mod entry;
mod origin;
mod walk;

pub use crate::account::Totals;
pub use assembler::{Added, Assembler};
pub use cell::{
    argument_cells, call_word, with_omitted, Cell, Kind, CELL_WORDS, HAS_VALUE, IS_OPEN,
};
pub use entry::{Captured, Delays, Entry, Folded, Interrupted, Summary, Wait};
pub use walk::{Annotation, Heading, Step, Walk};

use crate::{
    account::Times,
    cost::Cost,
    record::{Arguments, ReturnAddress},
};

/// The most cells that a tree has.
pub const MAX_CELLS: u32 = 1 << 22;

/// Where a record's cells belong in their tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// How many of the tree's cells come before the record's.
    pub first: u32,
    /// How many cells the whole tree has.
    pub total: u32,
}

/// A whole tree. Its root returned just before the time of its last part, unless it is still open.
#[derive(Clone, Copy, Debug)]
pub struct Tree<'a>(&'a [u64]);

impl<'a> Tree<'a> {
    /// The tree in these cells.
    pub fn new(cells: &'a [u64]) -> Self {
        Self(cells)
    }

    /// The words of the tree's cells.
    pub fn cells(self) -> &'a [u64] {
        self.0
    }

    /// The call that was kept, unless the tree is damaged.
    pub fn root(self) -> Option<Captured> {
        self.call_at(0)
    }

    /// Identifies the root's call among its task's calls of that function. A call that is stored
    /// while it is still running has several trees, which share this number.
    pub fn call_id(self) -> u64 {
        self.cell(0).map_or(0, Cell::start)
    }

    /// The account of the root's time. Trees from modules that kept no account have none.
    pub fn summary(self) -> Option<Summary> {
        let mut end = (0..self.length())
            .rev()
            .filter_map(|index| self.cell(index));
        let mut find = |kind| {
            let mut end = end.by_ref().take_while(|cell| cell.depth().is_none());
            end.find(|cell| cell.is(kind))
        };
        let (trailer, totals) = (find(Kind::Trailer)?, find(Kind::Totals)?.totals());
        let [_, inside, outside, _] = trailer.0.map(|word| word as u32);
        let times = Times::divide(self.root()?.duration, totals.sleep, totals.interrupted, 0);
        Some(Summary {
            times: Times {
                tracing: totals.tracing,
                ..times
            },
            cost: Cost { inside, outside },
            began_earlier: trailer.has_flag(),
        })
    }

    /// All entries, in the order in which they began.
    pub fn entries(self) -> impl Iterator<Item = Entry> + 'a {
        self.entries_from(0)
    }

    /// The entries that lie inside a call, at any depth.
    pub fn inside(self, call: &Captured) -> impl Iterator<Item = Entry> + 'a {
        let depth = call.depth;
        self.entries_from(call.place.saturating_add(1))
            .take_while(move |entry| entry.depth() > depth)
    }

    /// The waits and interrupts directly inside `call`, without those inside its children.
    pub fn own_delays(self, call: &Captured) -> Delays {
        let (mut delays, mut longest) = (Delays::default(), 0);
        let depth = call.depth.saturating_add(1);
        for entry in self.inside(call).filter(|entry| entry.depth() == depth) {
            match entry {
                Entry::Wait(Wait { sleep, .. }) => {
                    let sum = &mut delays.sleep;
                    sum.blocked = sum.blocked.saturating_add(sleep.blocked);
                    sum.runnable = sum.runnable.saturating_add(sleep.runnable);
                }
                Entry::Interrupt(it) => {
                    delays.interrupted = delays.interrupted.saturating_add(it.duration);
                    if it.duration >= longest {
                        (delays.source, longest) = (it.source, it.duration);
                    }
                }
                Entry::Call(_) | Entry::Folded(_) => {}
            }
        }
        delays
    }

    /// The task's own calls, in the order in which they began.
    pub fn calls(self) -> impl Iterator<Item = Captured> + 'a {
        self.all_calls().filter(|call| !call.in_interrupt)
    }

    /// The calls of the task and of interrupts, in the order in which they began.
    pub fn all_calls(self) -> impl Iterator<Item = Captured> + 'a {
        self.entries().filter_map(|entry| match entry {
            Entry::Call(call) => Some(call),
            _ => None,
        })
    }

    /// A call's argument registers, if they were recorded.
    pub fn arguments(self, call: &Captured) -> Option<Arguments> {
        let half = |cells_on: u32| self.cell(call.place.checked_add(cells_on)?)?.registers();
        let ([a, b, c], [d, e, f]) = (half(1)?, half(2)?);
        Some([a, b, c, d, e, f])
    }

    /// A call's return address, if that was recorded.
    pub fn return_address(self, call: &Captured) -> Option<ReturnAddress> {
        let later = (call.place.saturating_add(1)..).map_while(|index| self.cell(index));
        later
            .take_while(|cell| cell.depth().is_none())
            .find_map(Cell::as_return_address)
    }

    /// The return addresses in these cells, which may be only a part of a tree.
    pub fn return_addresses(self) -> impl Iterator<Item = ReturnAddress> + 'a {
        (0..self.length()).filter_map(move |index| self.cell(index)?.as_return_address())
    }

    /// The words of a call's [`Values`](crate::fetch::Values).
    pub fn values(self, call: &Captured) -> impl Iterator<Item = u64> + 'a {
        (call.place.saturating_add(1)..self.length())
            .map_while(move |index| self.cell(index).filter(|cell| cell.depth().is_none()))
            .filter(|cell| cell.is(Kind::Values))
            .flat_map(|Cell([_, words @ ..])| words)
    }

    /// The words of the cells that tell [why](crate::wait) a wait lasted.
    pub fn cause_of(self, wait: &Wait) -> &'a [u64] {
        let first = wait.place.saturating_add(1);
        let cells = (first..self.length()).map_while(|index| self.cell(index));
        let count = cells.take_while(|cell| cell.depth().is_none()).count();
        let rest = self.0.get((first as usize).saturating_mul(CELL_WORDS)..);
        let own = rest.and_then(|rest| rest.get(..count.saturating_mul(CELL_WORDS)));
        own.unwrap_or_default()
    }

    /// How many of the task's calls found no room.
    pub fn omitted(self) -> u64 {
        self.calls().map(|call| u64::from(call.omitted)).sum()
    }

    /// How many calls are folded, outside interrupts.
    pub fn folded(self) -> u64 {
        let calls = self.entries().map(|entry| match entry {
            Entry::Folded(folded) if !folded.in_interrupt => folded.calls,
            _ => 0,
        });
        calls.fold(0, u64::saturating_add)
    }

    fn length(self) -> u32 {
        (self.0.len() / CELL_WORDS) as u32
    }

    fn cell(self, index: u32) -> Option<Cell> {
        let start = (index as usize).checked_mul(CELL_WORDS)?;
        self.0.get(start..)?.first_chunk().copied().map(Cell)
    }

    fn entries_from(self, first: u32) -> impl Iterator<Item = Entry> + 'a {
        (first..self.length()).filter_map(move |index| self.entry_at(index))
    }

    fn entry_at(self, index: u32) -> Option<Entry> {
        Entry::decode(self.cell(index)?, index, self.cell(0)?)
    }

    fn call_at(self, index: u32) -> Option<Captured> {
        match self.entry_at(index)? {
            Entry::Call(call) if !call.in_interrupt => Some(call),
            _ => None,
        }
    }
}
