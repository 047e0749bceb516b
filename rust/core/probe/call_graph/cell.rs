// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The cells of a [`PerCpuTree`](super::Shard), each a cache line.
//!
//! ```text
//!           63   52 51    31 30       2 1 0
//! node     |  era  | parent | function | 1 |  calls  time     sleep  !min  max  overflow: calls  time
//! function |  era  |   6    | function | 1 |  calls  running  sleep  !min  max  children's calls  time
//! row      |       |  owner |  octave  | 2 |  seven counts of the owner's histogram
//! details  |       |  owner |    64    | 2 |  see `Detail`
//! ```
//!
//! A key is written once, by an instruction that no interrupt can split, and cells are never freed.
//! The first cells are the roots of the [`Level`]s, one for the functions that find no room,
//! and the shard's own counters. The tree follows, and then the table of functions, which is added
//! when the tree begins to fill; see `overflow`. A function's times include those of its children,
//! but for the last. A node's do not.

use crate::{
    probe::shadow_stack::Level,
    util::local::{Local64, LocalOps},
};
use rftrace_format::record::FunctionId;

pub(crate) const CELL_WORDS: usize = 8;

pub(crate) const ERAS: usize = 1 << (64 - ERA_SHIFT);

pub(crate) const TAG_MASK: u64 = 3;
pub(crate) const TAG_ROW: u64 = 2;
pub(crate) const TAG_FIXED: u64 = 3;
pub(crate) const OWNER_SHIFT: u32 = 31;
pub(crate) const ERA_SHIFT: u32 = 52;

pub(crate) const TIME: u32 = 2;
pub(crate) const OVERFLOW_TIME: u32 = 7;

pub(crate) const OTHER_FUNCTIONS_CELL: u32 = Level::ALL.len() as u32;
/// It also stands as the parent of every function's cell.
pub(crate) const COUNTERS_CELL: u32 = OTHER_FUNCTIONS_CELL + 1;

pub(crate) type Cell = [Local64; CELL_WORDS];

/// The tag of a node or a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// For calls that began before the trace.
    Backfilled,
    Traced,
}

/// A word of a details cell.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    Runnable,
    Interrupted,
    /// What was subtracted besides the calibrated cost of each call, with a cost's fraction.
    Tracing,
    /// The same for a node's overflow.
    OverflowTracing,
    /// A function's calls that found no shadow stack.
    Untimed,
    /// The longest piece of an interrupt: its nanoseconds, above the bits of its source.
    Longest,
}

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    TreeCells = 1,
    FunctionCells,
    Skipped,
    Unfollowed,
    UnfollowedTasks,
    /// Durations that a node's histogram lacks, and those that no function's has either.
    Unbucketed,
    Unranked,
}

/// The index of the word that a call's time goes to: its node's, or if it has overflowed its function's.
#[derive(Clone, Copy)]
pub(crate) struct Account(pub(crate) u64);

impl Account {
    #[inline(always)]
    pub(crate) fn root(level: Level) -> Self {
        Self::of(level as u32, TIME)
    }

    #[inline(always)]
    pub(crate) fn of(cell: u32, word: u32) -> Self {
        Self((cell.wrapping_mul(CELL_WORDS as u32) | word).into())
    }

    #[inline(always)]
    pub(crate) fn cell(self) -> u32 {
        (self.0 as usize / CELL_WORDS) as u32
    }

    #[inline(always)]
    pub(crate) fn is_overflow(self) -> bool {
        self.0 & 1 != 0
    }

    /// What a frame holds of it.
    #[inline(always)]
    pub(crate) fn small(self) -> u32 {
        self.0 as u32
    }

    /// The key of one of its rows.
    #[inline(always)]
    pub(crate) fn row_key(self, octave: u32) -> u64 {
        key(Self::of(self.cell(), TIME), u64::from(octave) << 2, TAG_ROW)
    }
}

/// What a cell holds, with its seven counts.
pub(crate) enum Content {
    Root(Level),
    /// A function's cell has no parent.
    Node {
        parent: Option<u32>,
        function: FunctionId,
        era: usize,
        kind: Kind,
    },
    OtherFunctions,
    Row {
        owner: u32,
        octave: u32,
    },
    Details {
        owner: u32,
    },
}

/// The word at which the search for a node's row begins, modulo the tree's length. Nodes are
/// scattered already, so a row takes one of the 128 cells around its node.
#[inline(always)]
pub(crate) fn row_home(node: Account, octave: u32) -> u64 {
    let odd_cell = u64::from(octave).wrapping_mul(2) | 1;
    let start = node.0.wrapping_sub(TIME.into());
    start ^ odd_cell.wrapping_mul(CELL_WORDS as u64)
}

/// Notes a duration among a cell's extremes, and returns it.
#[inline(always)]
pub(crate) fn widen([_, _, _, _, inverted_min, max, ..]: &Cell, duration: u64) -> u64 {
    // Subtracting costs can overshoot. A branch for that would itself change the cost.
    let duration = (duration as i64).max(0) as u64;
    if !duration > inverted_min.local_read() {
        inverted_min.set(!duration);
    }
    if duration > max.local_read() {
        max.set(duration);
    }
    duration
}

/// `owner` is a node's own account, and so a fixed way into its cell.
#[inline(always)]
pub(crate) fn key(owner: Account, what: u64, tag: u64) -> u64 {
    const SHIFT: u32 = OWNER_SHIFT - CELL_WORDS.ilog2();
    let rest = what.wrapping_add(tag.wrapping_sub(u64::from(TIME) << SHIFT));
    (owner.0 << SHIFT).wrapping_add(rest)
}
