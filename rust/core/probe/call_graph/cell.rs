// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The cells of a [`PerCpuTree`](super::PerCpuTree). The first word of each is its key, or zero.
//!
//! ```text
//!                  63      52 51         31 30       2 1    0
//! Node            | generation |   parent    | function | kind |
//! Function        | generation |  COUNTERS   | function | kind |
//! HistogramRow    |            | owning cell |  order   |  2   |
//! Details         |            | owning cell |    64    |  2   |
//! the fixed cells |                          |    1     |  0   |
//! ```

use super::histogram::{BUCKETS, ORDERS};
use crate::{
    probe::shadow_stack::{elapsed, Level},
    util::local::{overlay, Local64, LocalOps},
};
use core::mem::offset_of;
use rftrace_format::record::FunctionId;

pub(super) const CELL_WORDS: usize = 8;

pub(super) const GENERATIONS: usize = 1 << (64 - GENERATION_SHIFT);

const TAG_MASK: u64 = 3;
const TAG_ROW: u64 = 2;
/// No call has this tag, since a function and its parent can both be number 0.
const TAG_FIXED: u64 = 0;
pub(super) const FIXED_KEY: u64 = (1 << 2) | TAG_FIXED;
const OWNER_SHIFT: u32 = 31;
pub(super) const GENERATION_SHIFT: u32 = 52;

/// The fixed cells are a root [`Node`] for each [`Level`], and these two. This one is the
/// [`Function`] of all calls that find the table of functions full too.
pub(super) const OTHER_FUNCTIONS: u32 = Level::ALL.len() as u32;
/// The [`Counters`]. It also stands as the parent of every [`Function`].
pub(super) const COUNTERS: u32 = OTHER_FUNCTIONS + 1;

// The words that a `CellRef` points to.
const NODE_TIME: u32 = (offset_of!(Node, self_time) / size_of::<Local64>()) as u32;
const FUNCTION_TIME: u32 = (offset_of!(Function, self_time) / size_of::<Local64>()) as u32;
const _: () = assert!(NODE_TIME % 2 == 0 && FUNCTION_TIME % 2 == 1);

pub(super) type Cell = [Local64; CELL_WORDS];

overlay! {
    /// The calls of one function on one path. Its times leave out those of its children.
    pub(crate) struct Node {
        pub(crate) key: Local64,
        pub(crate) calls: Local64,
        pub(crate) self_time: Local64,
        pub(crate) sleep: Local64,
        pub(crate) extremes: Extremes,
        /// The calls below it that found the tree full, and their running time.
        pub(crate) overflow_calls: Local64,
        pub(crate) overflow_time: Local64,
    }

    /// The calls of one function that have no node. Its times include those of its children, but
    /// for `self_time`. `key`, `calls`, `sleep` and `extremes` lie where a [`Node`]'s do.
    pub(crate) struct Function {
        pub(crate) key: Local64,
        pub(crate) calls: Local64,
        pub(crate) running: Local64,
        pub(crate) sleep: Local64,
        pub(crate) extremes: Extremes,
        pub(crate) child_calls: Local64,
        pub(crate) self_time: Local64,
    }

    /// The shortest and the longest duration.
    pub(crate) struct Extremes {
        /// Inverted, so that a new cell's zero stands for none.
        pub(crate) inverted_min: Local64,
        pub(crate) max: Local64,
    }

    /// The durations of a node or a function that have one order, that is, one highest bit.
    pub(crate) struct HistogramRow {
        pub(crate) key: Local64,
        pub(crate) counts: [Local64; BUCKETS],
    }

    /// The counters of a node or a function that the fast path never touches.
    pub(crate) struct Details {
        _key: Local64,
        pub(crate) runnable: Local64,
        pub(crate) interrupted: Local64,
        /// What was subtracted besides the calibrated cost of each call; fixed-point.
        pub(crate) tracing: Local64,
        /// The same for a node's overflow.
        pub(crate) overflow_tracing: Local64,
        /// A function's calls that found no shadow stack.
        pub(crate) untimed: Local64,
        /// The longest piece of an interrupt: its nanoseconds in the upper half, its source below.
        pub(crate) longest_interrupt: Local64,
    }

    /// A tree's own counts.
    pub(crate) struct Counters {
        _key: Local64,
        /// The cells in use, in the tree and in the table of functions.
        pub(crate) tree_cells: Local64,
        pub(crate) function_cells: Local64,
        /// Calls that were too deep.
        pub(crate) skipped: Local64,
        /// Calls that found the pool empty, and tasks whose backfill did.
        pub(crate) no_stack: Local64,
        pub(crate) no_backfill: Local64,
        /// Durations that their node's histogram lacks, and those that their function's lacks too.
        pub(crate) no_node_row: Local64,
        pub(crate) no_function_row: Local64,
    }
}

const _: () = assert!(
    offset_of!(Node, calls) == offset_of!(Function, calls)
        && offset_of!(Node, sleep) == offset_of!(Function, sleep)
        && offset_of!(Node, extremes) == offset_of!(Function, extremes)
);

impl Extremes {
    /// Takes in a duration, and returns it, raised to zero if too much was subtracted.
    #[inline(always)]
    pub(super) fn widen(&self, duration: u64) -> u64 {
        let duration = elapsed(0, duration);
        self.inverted_min.local_max(!duration);
        self.max.local_max(duration);
        duration
    }

    /// [`Self::widen`] for a [`Node`]. An interrupt's calls stand under another root, so none can race.
    #[inline(always)]
    pub(super) fn widen_node(&self, duration: u64) -> u64 {
        // Without a branch, which would itself change the cost.
        let duration = elapsed(0, duration);
        if duration < !self.inverted_min.local_read() {
            self.inverted_min.local_set(!duration);
        }
        if duration > self.max.local_read() {
            self.max.local_set(duration);
        }
        duration
    }
}

/// The tag of a node's or a function's key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// For calls that began before the trace.
    Backfilled = 3,
    Traced = 1,
}

/// A call's cell: its [`Node`], or if it has overflowed its [`Function`].
///
/// It is the index of that cell's `self_time` among the tree's words, so the fast path charges
/// either kind with one instruction. That index is even in a node and odd in a function.
#[derive(Clone, Copy)]
pub(super) struct CellRef(pub(super) u64);

impl CellRef {
    #[inline(always)]
    pub(super) fn root(level: Level) -> Self {
        Self::node(level as u32)
    }

    #[inline(always)]
    pub(super) fn node(index: u32) -> Self {
        Self::node_at(index.wrapping_mul(CELL_WORDS as u32))
    }

    /// The node that begins at this word.
    #[inline(always)]
    pub(super) fn node_at(first_word: u32) -> Self {
        Self((first_word | NODE_TIME).into())
    }

    #[inline(always)]
    pub(super) fn function(index: u32) -> Self {
        Self((index.wrapping_mul(CELL_WORDS as u32) | FUNCTION_TIME).into())
    }

    #[inline(always)]
    pub(super) fn index(self) -> u32 {
        (self.0 as usize / CELL_WORDS) as u32
    }

    #[inline(always)]
    pub(super) fn is_overflow(self) -> bool {
        self.0 & 1 != 0
    }

    /// The first word of a node.
    #[inline(always)]
    pub(super) fn node_start(self) -> u64 {
        self.0.wrapping_sub(NODE_TIME.into())
    }

    /// The key of a node's child.
    #[inline(always)]
    pub(super) fn child_key(self, function: FunctionId, kind: Kind) -> u64 {
        self.key(function.bits().into(), kind as u64)
    }

    /// The key of one of a node's histogram rows.
    #[inline(always)]
    pub(super) fn node_row_key(self, order: u32) -> u64 {
        self.key(u64::from(order) << 2, TAG_ROW)
    }

    /// The key of one of a node's or a function's histogram rows.
    #[inline(always)]
    pub(super) fn row_key(self, order: u32) -> u64 {
        Self::node(self.index()).node_row_key(order)
    }

    #[inline(always)]
    pub(super) fn details_key(self) -> u64 {
        self.row_key(ORDERS as u32)
    }

    /// The word at which the search for a node's row begins, modulo the tree's length. Nodes are
    /// scattered already, so a row needs no hash: it takes one of the 128 cells around its node.
    #[inline(always)]
    pub(super) fn row_start(self, order: u32) -> u64 {
        let odd_cell = u64::from(order).wrapping_mul(2) | 1;
        self.node_start() ^ odd_cell.wrapping_mul(CELL_WORDS as u64)
    }

    /// A key that a node owns. It is `index << OWNER_SHIFT | what | tag`, arranged as a shift and
    /// one `lea`.
    #[inline(always)]
    fn key(self, what: u64, tag: u64) -> u64 {
        const SHIFT: u32 = OWNER_SHIFT - CELL_WORDS.ilog2();
        let rest = what.wrapping_add(tag.wrapping_sub(u64::from(NODE_TIME) << SHIFT));
        (self.0 << SHIFT).wrapping_add(rest)
    }
}

/// What a cell's key says that it is.
pub(crate) enum Content {
    /// A [`Node`].
    Root(Level),
    /// A [`Node`], or without a parent a [`Function`].
    Call {
        parent: Option<u32>,
        function: FunctionId,
        generation: usize,
        kind: Kind,
    },
    /// A [`Function`].
    OtherFunctions,
    /// A [`HistogramRow`].
    Row { owner: u32, order: u32 },
    /// [`Details`].
    Details { owner: u32 },
}

impl Content {
    /// Decodes the key of the cell at `index`. A free cell and the [`Counters`] have no content.
    pub(super) fn decode(index: u32, key: u64) -> Option<Self> {
        let owner = (key >> OWNER_SHIFT) as u32 & ((1 << (GENERATION_SHIFT - OWNER_SHIFT)) - 1);
        let function = FunctionId::new(key as u32);
        Some(match (key & TAG_MASK, function.bits() >> 2) {
            _ if key == 0 => return None,
            (TAG_FIXED, _) if index == OTHER_FUNCTIONS => Self::OtherFunctions,
            (TAG_FIXED, _) => Self::Root(*Level::ALL.get(index as usize)?),
            (TAG_ROW, order) if order as usize == ORDERS => Self::Details { owner },
            (TAG_ROW, order) => Self::Row { owner, order },
            (tag, _) => Self::Call {
                parent: Some(owner).filter(|&owner| owner != COUNTERS),
                function,
                generation: (key >> GENERATION_SHIFT) as usize,
                kind: if tag == Kind::Traced as u64 {
                    Kind::Traced
                } else {
                    Kind::Backfilled
                },
            },
        })
    }
}
