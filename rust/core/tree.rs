// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The trees that the `capture` tracer keeps. `Documentation/raw-format.md` is the specification.
//!
//! A tree is a list of *cells*, with its calls in the order in which they began.
//!
//! ```text
//!             63     40    38     37   31 30      2 1 0
//! call       | omitted | value? | depth | function | 2 |   start   duration   value
//! arguments  |                                       1 |   three registers
//! ```

mod assembler;
mod walk;

pub use assembler::{Added, Assembler};
pub use walk::{Step, Walk};

use crate::{
    errno::Errno,
    record::{Arguments, Call, FunctionId},
};

/// The length of a cell.
pub const CELL_WORDS: usize = 4;

/// The most cells that a tree has.
pub const MAX_CELLS: u32 = 1 << 22;

const TAG_MASK: u64 = 3;
const TAG_ARGUMENTS: u64 = 1;
const TAG_CALL: u64 = 2;
const OMITTED_SHIFT: u32 = 40;
const MAX_OMITTED: u64 = u64::MAX >> OMITTED_SHIFT;

/// In a call's first word: its last word is what it returned.
pub const HAS_VALUE: u64 = 1 << 38;

/// The first word of a call's cell.
#[inline(always)]
pub fn call_word(call: Call) -> u64 {
    call.encode(TAG_CALL)
}

/// The same word, with more `calls` omitted.
#[inline(always)]
pub fn with_omitted(word: u64, calls: u64) -> u64 {
    let room = MAX_OMITTED.wrapping_sub(omitted_in(word).into());
    word.wrapping_add(calls.min(room) << OMITTED_SHIFT)
}

/// How many calls a cell's first word says are omitted.
#[inline(always)]
pub fn omitted_in(word: u64) -> u32 {
    (word >> OMITTED_SHIFT) as u32
}

/// The two cells that follow a call's.
#[inline(always)]
pub fn argument_cells([a, b, c, d, e, f]: Arguments) -> [u64; 2 * CELL_WORDS] {
    [TAG_ARGUMENTS, a, b, c, TAG_ARGUMENTS, d, e, f]
}

/// Where a record's cells belong in their tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// How many cells come before them.
    pub first: u32,
    /// How many the whole tree has.
    pub total: u32,
}

/// A call in a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Captured {
    /// The number of its cell, which tells it from the tree's other calls.
    pub place: u32,
    /// The function.
    pub function: FunctionId,
    /// How many of the tree's calls enclose it.
    pub depth: u32,
    /// When it began, in nanoseconds after the root did.
    pub start: u64,
    /// How long it took, in nanoseconds.
    pub duration: u64,
    /// Its return register, if that is known.
    pub value: Option<u64>,
    /// How many calls at its end, at any depth below it, found no room.
    pub omitted: u32,
}

impl Captured {
    /// The error that it seems to have returned.
    pub fn errno(&self) -> Option<Errno> {
        Errno::in_value(self.value?)
    }
}

/// A whole tree. Its root returned just before the time of its last part.
#[derive(Clone, Copy, Debug)]
pub struct Tree<'a>(&'a [u64]);

impl<'a> Tree<'a> {
    /// The tree in these cells.
    pub fn new(cells: &'a [u64]) -> Self {
        Self(cells)
    }

    /// The call that was kept, unless the tree is damaged.
    pub fn root(self) -> Option<Captured> {
        self.call_at(0)
    }

    /// The calls, in the order in which they began.
    pub fn calls(self) -> impl Iterator<Item = Captured> + 'a {
        let places = 0..(self.0.len() / CELL_WORDS) as u32;
        places.filter_map(move |place| self.call_at(place))
    }

    /// A call's argument registers, if they were recorded.
    pub fn arguments(self, call: &Captured) -> Option<Arguments> {
        let half = |cells_on: u32| match *self.cell(call.place.checked_add(cells_on)?)? {
            [TAG_ARGUMENTS, a, b, c] => Some((a, b, c)),
            _ => None,
        };
        let ((a, b, c), (d, e, f)) = (half(1)?, half(2)?);
        Some([a, b, c, d, e, f])
    }

    /// How many calls found no room.
    pub fn omitted(self) -> u64 {
        self.calls().map(|call| u64::from(call.omitted)).sum()
    }

    /// Where the root's error seems to have arisen: from the root, follow the last child that
    /// returned the same error. A function that `is_void` only passes on what its children left in
    /// the register. There is no answer if omitted calls could change it.
    pub fn origin(self, is_void: impl Fn(FunctionId) -> bool) -> Option<Captured> {
        let mut origin = self.root()?;
        let errno = origin.errno()?;
        loop {
            if origin.omitted > 0 {
                return None;
            }
            match self.last_failure_below(&origin, errno, &is_void) {
                Some(child) => origin = child,
                None => return Some(origin),
            }
        }
    }

    /// Looks at `parent`'s children, and through the void ones at theirs.
    fn last_failure_below(
        self,
        parent: &Captured,
        errno: Errno,
        is_void: impl Fn(FunctionId) -> bool,
    ) -> Option<Captured> {
        let (mut found, mut previous) = (None, *parent);
        let mut visible_depth = parent.depth.saturating_add(1);
        while let Some(call) = self.call_after(&previous) {
            if call.depth <= parent.depth {
                break;
            }
            if call.depth <= visible_depth {
                let has_failed = call.errno() == Some(errno);
                let passes_on = has_failed && is_void(call.function);
                visible_depth = call.depth.saturating_add(passes_on.into());
                found = (has_failed && !passes_on).then_some(call).or(found);
            }
            previous = call;
        }
        found
    }

    fn cell(self, place: u32) -> Option<&'a [u64; CELL_WORDS]> {
        let index = (place as usize).checked_mul(CELL_WORDS)?;
        self.0.get(index..)?.first_chunk()
    }

    fn call_after(self, call: &Captured) -> Option<Captured> {
        let mut places = call.place.checked_add(1)?..(self.0.len() / CELL_WORDS) as u32;
        places.find_map(|place| self.call_at(place))
    }

    fn call_at(self, place: u32) -> Option<Captured> {
        let &[root, root_start, ..] = self.cell(0)?;
        let &[word, start, duration, value] = self.cell(place)?;
        let call = Call::decode(word);
        (word & TAG_MASK == TAG_CALL).then(|| Captured {
            place,
            function: call.function,
            depth: call.depth.saturating_sub(Call::decode(root).depth),
            start: (start.wrapping_sub(root_start) as i64).max(0) as u64,
            duration,
            value: (word & HAS_VALUE != 0).then_some(value),
            omitted: omitted_in(word),
        })
    }
}
