// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Assembler`] joins the parts in one CPU's records into trees.

use super::{Part, Tree, CELL_WORDS, MAX_CELLS};
use crate::storage::{List, NoMemory, Storage};
use core::ops::Range;

/// An interrupt can write a tree between two parts of another: one for each kind of context.
const MAX_UNFINISHED: usize = 4;

/// The result of adding a part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Added {
    /// More parts are to come.
    Pending,
    /// [`Assembler::tree`] is ready.
    Whole,
    /// The part was the last of a tree whose beginning has been lost.
    Fragment,
}

#[derive(Clone, Copy, Default)]
struct Unfinished {
    start: usize,
    expected: Option<Part>,
}

/// A stack of unfinished trees, the innermost last.
pub struct Assembler<S: Storage> {
    /// Only the first `length` are in use.
    words: S::List<u64>,
    length: usize,
    unfinished: [Unfinished; MAX_UNFINISHED],
    count: usize,
    whole: Range<usize>,
}

impl<S: Storage> Default for Assembler<S> {
    fn default() -> Self {
        Self {
            words: Default::default(),
            length: 0,
            unfinished: Default::default(),
            count: 0,
            whole: 0..0,
        }
    }
}

impl<S: Storage> Assembler<S> {
    /// Drops the unfinished trees. Call it at a gap in the records.
    pub fn forget(&mut self) {
        (self.length, self.count) = (0, 0);
    }

    /// Adds a record's part and payload. An error changes nothing, so the call can be repeated.
    pub fn add(&mut self, part: Part, payload: &[u64]) -> Result<Added, NoMemory> {
        let cells = payload.len() / CELL_WORDS;
        let payload = payload.get(..cells.wrapping_mul(CELL_WORDS));
        let payload = payload.unwrap_or_default();
        let missing = self.length.saturating_add(payload.len());
        let missing = missing.saturating_sub(self.words.len());
        self.words.try_extend(core::iter::repeat(0).take(missing))?;

        let next = part.first.saturating_add(cells as u32);
        let is_last = next >= part.total;
        let Some(start) = self.resume(part) else {
            return Ok(if is_last {
                Added::Fragment
            } else {
                Added::Pending
            });
        };
        let room = self.words.iter_mut().skip(self.length);
        room.zip(payload).for_each(|(word, &value)| *word = value);
        self.length = self.length.saturating_add(payload.len());
        if is_last {
            self.whole = start..core::mem::replace(&mut self.length, start);
            return Ok(Added::Whole);
        }
        if let Some(slot) = self.unfinished.get_mut(self.count) {
            let expected = Some(Part {
                first: next,
                ..part
            });
            *slot = Unfinished { start, expected };
            self.count = self.count.saturating_add(1);
        }
        Ok(Added::Pending)
    }

    /// The tree that the latest part has completed.
    pub fn tree(&self) -> Tree<'_> {
        Tree::new(self.words.get(self.whole.clone()).unwrap_or_default())
    }

    /// Takes the tree that `part` belongs to off the stack, and returns where its words start.
    fn resume(&mut self, part: Part) -> Option<usize> {
        if part.first == 0 && part.total <= MAX_CELLS {
            if self.count == MAX_UNFINISHED {
                self.forget();
            }
            return Some(self.length);
        }
        let stack = self.unfinished.get(..self.count)?;
        let level = stack.iter().rposition(|tree| tree.expected == Some(part))?;
        let start = stack.get(level)?.start;
        self.count = level;
        self.length = start.saturating_add((part.first as usize).saturating_mul(CELL_WORDS));
        Some(start)
    }
}
