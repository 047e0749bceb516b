// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One CPU's tree: a hash table of cells, each a cache line, that only this CPU writes.
//!
//! ```text
//!        63   52 51    31 30       2 1 0
//! node  |  era  | parent | function | 1 |  calls  time  sleep  !min  max  overflow: calls  time
//! row   |       |  node  |  octave  | 2 |  seven counts of the node's histogram
//! ```
//!
//! A key is written once, by an instruction that no interrupt can split, and cells are never freed.
//! Calls that find no cell are folded into their parent's overflow. The first cells are the roots of
//! the [`Level`]s, and the table's own counters.

use super::histogram::{self, Row};
use crate::{
    follow::Level,
    record::FunctionId,
    word::{self, Access, Runs, Steady, Word},
};

const CELL_WORDS: usize = 8;

/// The least and the greatest length of a shard.
pub const MIN_SHARD_WORDS: usize = 16 * CELL_WORDS;
/// An [`Account`] has 24 bits.
pub const MAX_SHARD_WORDS: usize = 1 << 24;

pub(super) const ERAS: usize = 1 << (64 - ERA_SHIFT);

const TAG_MASK: u64 = 3;
/// A node for calls that began before the trace.
const TAG_EARLIER: u64 = 0;
const TAG_NODE: u64 = 1;
const TAG_ROW: u64 = 2;
const TAG_FIXED: u64 = 3;
const OWNER_SHIFT: u32 = 31;
const ERA_SHIFT: u32 = 52;

const TIME: u32 = 2;
const OVERFLOW_TIME: u32 = 7;

const COUNTERS_CELL: u32 = Level::ALL.len() as u32;

/// Bounds the work of a callback.
const MAX_PROBES: usize = 64;

type Cell = [Word; CELL_WORDS];

/// The index of the word that a call's time goes to: its node's, or an ancestor's overflow.
#[derive(Clone, Copy)]
pub(super) struct Account(pub(super) u32);

impl Account {
    #[inline(always)]
    pub(super) fn root(level: Level) -> Self {
        Self::of(level as u32, TIME)
    }

    #[inline(always)]
    fn of(cell: u32, word: u32) -> Self {
        Self(cell.wrapping_mul(CELL_WORDS as u32) | word)
    }

    #[inline(always)]
    fn cell(self) -> u32 {
        (self.0 as usize / CELL_WORDS) as u32
    }

    #[inline(always)]
    fn is_overflow(self) -> bool {
        self.0 & 1 != 0
    }
}

/// A node's counters. Times are signed: subtracting the cost of tracing can overshoot.
#[derive(Clone, Copy)]
pub(super) struct Counters {
    pub(super) calls: u64,
    pub(super) time: i64,
    pub(super) sleep: u64,
    /// `u64::MAX` until a call has returned.
    pub(super) min: u64,
    pub(super) max: u64,
    pub(super) overflow: (u64, i64),
}

/// What a cell holds.
pub(super) enum Content {
    Root(Level, Counters),
    Node {
        parent: u32,
        function: FunctionId,
        era: usize,
        is_earlier: bool,
        counters: Counters,
    },
    Row {
        node: u32,
        octave: u32,
        counts: Row,
    },
}

/// One CPU's tree.
pub struct Shard<W> {
    words: Runs<W, CELL_WORDS>,
    cells: u32,
}

impl<W: Steady> Shard<W> {
    /// Makes an empty tree, unless the zeros in `words` are too few or too many.
    pub fn new(words: W) -> Option<Self> {
        (MIN_SHARD_WORDS..=MAX_SHARD_WORDS)
            .contains(&words.len())
            .then_some(())?;
        let cells = (words.len() / CELL_WORDS) as u32;
        let words = Runs::new(words);
        let this = Self { words, cells };
        (0..=COUNTERS_CELL)
            .try_for_each(|index| this.cell(index).map(|cell| cell[0].set(TAG_FIXED)))?;
        Some(this)
    }

    #[inline(always)]
    pub(super) fn charge(&self, account: Account, nanoseconds: u64) {
        if let Some(word) = self.words.get(account.0 as usize) {
            word.increase(nanoseconds);
        }
    }

    #[inline(always)]
    pub(super) fn charge_sleep(&self, account: Account, nanoseconds: u64) {
        if let Some([_, _, _, sleep, ..]) = self.cell(account.cell()) {
            sleep.increase(nanoseconds);
        }
    }

    /// Counts `calls` of `function` from `parent`, and returns their account.
    #[inline(always)]
    pub(super) fn child(&self, parent: Account, function: FunctionId, calls: u64) -> Account {
        self.tagged_child(parent, function, calls, TAG_NODE)
    }

    /// The account of a call of `function` from `parent` that began before the trace.
    #[inline(always)]
    pub(super) fn earlier_child(&self, parent: Account, function: FunctionId) -> Account {
        self.tagged_child(parent, function, 0, TAG_EARLIER)
    }

    #[inline(always)]
    fn tagged_child(&self, parent: Account, function: FunctionId, calls: u64, tag: u64) -> Account {
        let key = key(parent, function.bits(), tag);
        if let Some((index, cell)) = (!parent.is_overflow()).then(|| self.find(key)).flatten() {
            cell[1].increase(calls);
            return Account::of(index, TIME);
        }
        if let Some([.., overflow_calls, _]) = self.cell(parent.cell()) {
            overflow_calls.increase(calls);
        }
        Account::of(parent.cell(), OVERFLOW_TIME)
    }

    /// Charges the last of a call's own time, and notes how long it took.
    #[inline(always)]
    pub(super) fn end_call(&self, account: Account, own: u64, duration: u64) {
        if account.is_overflow() {
            return self.charge(account, own);
        }
        let cell = self
            .words
            .at(u64::from(account.0).wrapping_sub(TIME.into()));
        let Some(cell @ [_, _, _, _, inverted_min, max, ..]) = cell else {
            return;
        };
        word::increase_at::<{ TIME as usize }, CELL_WORDS>(cell, own);
        // Subtracting costs can overshoot. A branch for that would itself change the cost.
        let duration = (duration as i64).max(0) as u64;
        widen(inverted_min, max, duration);
        let (octave, bucket) = histogram::bucket(duration);
        let (key, home) = row(account, octave);
        match self.words.at(home).filter(|cell| key == cell[0].get_own()) {
            Some([_, counts @ ..]) => counts.get(bucket).map_or((), Word::increment),
            None => self.count_in_row(account, octave, bucket),
        }
    }

    #[inline(never)]
    fn count_in_row(&self, account: Account, octave: u32, bucket: usize) {
        let (key, home) = row(account, octave);
        let home = ((home as usize / CELL_WORDS) as u32).checked_rem(self.cells);
        let index = home.and_then(|home| self.probe(key, home));
        match index.and_then(|index| self.cell(index)) {
            Some([_, counts @ ..]) => counts.get(bucket).map_or((), Word::increment),
            None => self.count(Counter::Unbucketed, 1),
        }
    }

    /// Counts one call like [`Self::child`], if its node is where the search begins.
    #[inline(always)]
    pub(super) fn known_child(&self, parent: Account, function: FunctionId) -> Option<Account> {
        if parent.is_overflow() {
            return None;
        }
        let key = key(parent, function.bits(), TAG_NODE);
        let start = home(key, self.cells).wrapping_mul(CELL_WORDS as u32);
        let cell = self.words.at(start.into());
        let [_, calls, ..] = cell.filter(|cell| key == cell[0].get_own())?;
        calls.increment();
        Some(Account(start | TIME))
    }

    #[inline(always)]
    pub(super) fn count_skipped(&self, calls: u64) {
        self.count(Counter::Skipped, calls);
    }

    #[inline(always)]
    pub(super) fn count_unfollowed(&self, level: Level) {
        self.count(Counter::Unfollowed, 1);
        if let Some([.., overflow_calls, _]) = self.cell(level as u32) {
            overflow_calls.increase(1);
        }
    }

    /// Moves the nodes of some functions into `era`, where no call finds them. Those functions do
    /// not run meanwhile. Returns whether there were any.
    pub(super) fn retire(&self, era: usize, has_gone: impl Fn(FunctionId) -> bool) -> bool {
        let mut has_retired = false;
        for word in self.words.iter().step_by(CELL_WORDS) {
            let key = word.get();
            if key != 0
                && key & TAG_MASK <= TAG_NODE
                && key >> ERA_SHIFT == 0
                && has_gone(FunctionId::new(key as u32))
            {
                word.set(key | ((era as u64) << ERA_SHIFT));
                has_retired = true;
            }
        }
        has_retired
    }

    pub(super) fn cells(&self) -> u32 {
        self.cells
    }

    pub(super) fn counter(&self, counter: Counter) -> u64 {
        self.counter_word(counter).map_or(0, Word::get)
    }

    /// Reads a cell, on any CPU.
    pub(super) fn content(&self, index: u32) -> Option<Content> {
        let [key, rest @ ..] = self.cell(index)?;
        let key = Some(key.get()).filter(|&key| key != 0)?;
        let counts: Row = rest.each_ref().map(Word::get);
        let [calls, time, sleep, inverted_min, max, overflow_calls, overflow_time] = counts;
        let counters = Counters {
            calls,
            time: time as i64,
            sleep,
            min: !inverted_min,
            max,
            overflow: (overflow_calls, overflow_time as i64),
        };
        let owner = (key >> OWNER_SHIFT) as u32 & ((1 << (ERA_SHIFT - OWNER_SHIFT)) - 1);
        let function = FunctionId::new(key as u32);
        Some(match key & TAG_MASK {
            tag @ (TAG_NODE | TAG_EARLIER) => Content::Node {
                is_earlier: tag == TAG_EARLIER,
                parent: owner,
                function,
                era: (key >> ERA_SHIFT) as usize,
                counters,
            },
            TAG_ROW => Content::Row {
                node: owner,
                octave: function.bits() >> 2,
                counts,
            },
            _ => Content::Root(*Level::ALL.get(index as usize)?, counters),
        })
    }

    #[inline(always)]
    fn cell(&self, index: u32) -> Option<&Cell> {
        self.words
            .at(u64::from(index).wrapping_mul(CELL_WORDS as u64))
    }

    #[inline(always)]
    fn counter_word(&self, counter: Counter) -> Option<&Word> {
        self.cell(COUNTERS_CELL)?.get(counter as usize)
    }

    #[inline(always)]
    fn count(&self, counter: Counter, amount: u64) {
        if let Some(word) = self.counter_word(counter) {
            word.increase(amount);
        }
    }

    /// The cell with this key, which is made if there is room.
    #[inline(always)]
    fn find(&self, key: u64) -> Option<(u32, &Cell)> {
        let index = self.probe(key, home(key, self.cells))?;
        Some((index, self.cell(index)?))
    }

    #[inline(never)]
    fn probe(&self, key: u64, mut index: u32) -> Option<u32> {
        // Nodes stop first, so that those that there are can go on filling their histograms.
        let eighths = if key & TAG_MASK <= TAG_NODE { 5 } else { 7 };
        for _ in 0..MAX_PROBES {
            let [place, ..] = self.cell(index)?;
            if place.get_own() == 0 {
                if self.counter(Counter::Used) >= u64::from(self.cells / 8).wrapping_mul(eighths) {
                    return None;
                }
                if place.replace(0, key) {
                    self.count(Counter::Used, 1);
                }
            }
            if place.get_own() == key {
                return Some(index);
            }
            index = Some(index.wrapping_add(1))
                .filter(|&next| next < self.cells)
                .unwrap_or(0);
        }
        None
    }
}

#[derive(Clone, Copy)]
pub(super) enum Counter {
    Used = 1,
    Skipped,
    Unfollowed,
    Unbucketed,
}

/// The key of a node's row, and the word at which the search for it begins, modulo the table's
/// length. Nodes are scattered already, so a row takes one of the 128 cells around its node.
#[inline(always)]
fn row(node: Account, octave: u32) -> (u64, u64) {
    let odd_cell = u64::from(octave).wrapping_mul(2) | 1;
    let start = u64::from(node.0).wrapping_sub(TIME.into());
    let home = start ^ odd_cell.wrapping_mul(CELL_WORDS as u64);
    (key(node, octave << 2, TAG_ROW), home)
}

/// Where the search for a node begins.
#[inline(always)]
fn home(key: u64, cells: u32) -> u32 {
    let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (hash.wrapping_mul(cells.into()) >> 32) as u32
}

#[inline(always)]
fn widen(inverted_min: &Word, max: &Word, duration: u64) {
    if !duration > inverted_min.get_own() {
        inverted_min.set(!duration);
    }
    if duration > max.get_own() {
        max.set(duration);
    }
}

/// `owner` is a node's own account, and so a fixed way into its cell.
#[inline(always)]
fn key(owner: Account, what: u32, tag: u64) -> u64 {
    const SHIFT: u32 = OWNER_SHIFT - CELL_WORDS.ilog2();
    let rest = u64::from(what).wrapping_add(tag.wrapping_sub(u64::from(TIME) << SHIFT));
    (u64::from(owner.0) << SHIFT).wrapping_add(rest)
}
