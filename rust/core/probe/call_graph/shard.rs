// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One CPU's counters: hash tables of cells. Only this CPU writes them, but for sleep.

use super::{
    cell::*,
    histogram::{self, Row, OCTAVES},
    table::{home, Fill, Region},
};
use crate::{
    probe::shadow_stack::Level,
    util::local::{self, Local64, LocalOps, Runs, StableSlice},
};
use core::sync::atomic::{AtomicU32, Ordering};
use rftrace_format::{record::FunctionId, sched::Interrupt};

/// The least and the greatest length of a shard.
pub const MIN_TREE_WORDS: usize = 16 * CELL_WORDS;
/// An [`Account`] has 24 bits.
pub const MAX_TREE_WORDS: usize = 1 << 24;
/// The length of the table of functions. A busy kernel runs some 10,000, each of which takes a few cells.
pub const FUNCTION_WORDS: usize = 1 << 19;

/// One CPU's tree.
pub struct PerCpuTree<W> {
    words: Runs<W, CELL_WORDS>,
    tree_cells: AtomicU32,
    function_cells: AtomicU32,
}

impl<W: StableSlice> PerCpuTree<W> {
    /// Makes an empty tree, unless the zeros in `words` are too few or too many.
    pub fn new(words: W) -> Option<Self> {
        (MIN_TREE_WORDS..=MAX_TREE_WORDS)
            .contains(&words.len())
            .then_some(())?;
        let this = Self {
            tree_cells: AtomicU32::new(tree_cells_in(words.len())),
            function_cells: AtomicU32::new(0),
            words: Runs::new(words),
        };
        (0..=COUNTERS_CELL)
            .try_for_each(|index| this.cell(index).map(|cell| cell[0].set(TAG_FIXED)))?;
        Some(this)
    }

    /// Has `extend` append zeros to the tree of a CPU that is offline, unless that has been used.
    pub fn enlarge<R>(&self, extend: impl FnOnce(&W) -> R) -> Option<R> {
        let is_unused = self.counter(Counter::TreeCells) == 0 && self.functions().cells == 0;
        is_unused.then(|| {
            let result = self.words.grow(extend);
            let cells = tree_cells_in(self.words.len());
            self.tree_cells.store(cells, Ordering::Release);
            result
        })
    }

    /// Whether it lacks a table of functions, and could soon need one.
    pub fn needs_functions(&self, lacks_stacks: bool) -> bool {
        let room = u64::from(self.tree().cells).saturating_sub(self.counter(Counter::TreeCells));
        // A tree takes no more nodes once three eighths of it are left.
        let is_filling = room
            <= (u64::from(self.tree().cells) / 4)
                .saturating_mul(3)
                .max(1 << 15);
        self.functions().cells == 0 && (is_filling || lacks_stacks)
    }

    /// Has `extend` append [`FUNCTION_WORDS`] zeros for that table. One caller at a time.
    pub fn add_functions<R>(&self, extend: impl FnOnce(&W) -> R) -> R {
        let result = self.words.grow(extend);
        let cells = cells_in(self.words.len());
        if self.functions().cells == 0 {
            let cells = cells.saturating_sub(self.tree().cells);
            self.function_cells.store(cells, Ordering::Release);
        }
        result
    }

    #[inline(always)]
    pub(crate) fn charge(&self, account: Account, nanoseconds: u64) {
        self.words.view().local_add(account.0, nanoseconds);
    }

    /// Any CPU may call this.
    #[inline(never)]
    pub(crate) fn add_sleep(&self, account: Account, total: u64, runnable: u64) {
        if let Some([_, _, _, sleep, ..]) = self.cell(account.cell()) {
            sleep.fetch_add(total, Ordering::Relaxed);
        }
        if let Some(word) = self.detail(account, Detail::Runnable, Fill::Never) {
            word.fetch_add(runnable, Ordering::Relaxed);
        }
    }

    #[inline(never)]
    pub(crate) fn add_detail(&self, account: Account, detail: Detail, amount: u64) {
        if let Some(word) = self.detail(account, detail, Fill::Most) {
            word.local_add(amount);
        }
    }

    #[inline(never)]
    pub(crate) fn add_interrupt(&self, account: Account, duration: u64, source: Option<Interrupt>) {
        self.add_detail(account, Detail::Interrupted, duration);
        let longest = self.detail(account, Detail::Longest, Fill::Never);
        if let Some((longest, source)) = longest.zip(source) {
            let new = (duration.min(u32::MAX.into()) << 32) | u64::from(source.bits());
            longest.set(new.max(longest.local_read()));
        }
    }

    /// Counts `calls` of `function` from `parent`, and returns their node if there is room for it.
    #[inline(always)]
    pub(crate) fn child(
        &self,
        parent: Account,
        function: FunctionId,
        kind: Kind,
        calls: u64,
    ) -> Option<Account> {
        let key =
            (!parent.is_overflow()).then(|| key(parent, function.bits().into(), kind as u64))?;
        let index = self.find(self.tree(), key, Fill::Nodes)?;
        self.cell(index)?[1].local_add(calls);
        Some(Account::of(index, TIME))
    }

    /// Charges `parent` its `own` time. Counts one call like [`Self::child`], if its node is where
    /// the search begins.
    #[inline(always)]
    pub(crate) fn known_child(
        &self,
        parent: Account,
        own: u64,
        function: FunctionId,
    ) -> Option<Account> {
        let words = self.words.view();
        words.local_add(parent.0, own);
        // For a parent that has overflowed, the key names its cell or the next. Neither is the parent
        // of anything in the tree.
        let key = key(parent, function.bits().into(), Kind::Traced as u64);
        let start = home(key, local::read_once(&self.tree_cells)).wrapping_mul(CELL_WORDS as u32);
        let cell = words.at(start.into());
        local::add_at::<1, 1, CELL_WORDS>(cell.filter(|cell| key == cell[0].local_read())?);
        Some(Account((start | TIME).into()))
    }

    /// Counts `calls` of a function that have no node, and returns their account.
    #[inline(never)]
    pub(crate) fn function(&self, function: FunctionId, kind: Kind, calls: u64) -> Account {
        let key = key(
            Account::of(COUNTERS_CELL, TIME),
            function.bits().into(),
            kind as u64,
        );
        let index = self.find(self.functions(), key, Fill::Most);
        let account = Account::of(index.unwrap_or(OTHER_FUNCTIONS_CELL), OVERFLOW_TIME);
        self.add::<1>(account, calls);
        account
    }

    /// Adds to a node's overflow.
    #[inline(always)]
    pub(crate) fn fold(&self, node: Account, calls: u64, nanoseconds: u64) {
        self.add::<6>(node, calls);
        self.add::<7>(node, nanoseconds);
    }

    #[inline(always)]
    pub(crate) fn count_children(&self, function: Account, calls: u64) {
        self.add::<6>(function, calls);
    }

    #[inline(always)]
    pub(crate) fn add_running(&self, function: Account, nanoseconds: u64) {
        self.add::<2>(function, nanoseconds);
    }

    /// Charges the last of a call's own time. Returns whether it could also do the work of
    /// [`Self::add_duration`], without a search.
    #[inline(always)]
    pub(crate) fn end_known_call(&self, account: Account, own: u64, duration: u64) -> bool {
        if account.is_overflow() {
            self.charge(account, own);
            return false;
        }
        let start = account.0.wrapping_sub(TIME.into());
        let Some(cell) = self.words.at(start) else {
            return false;
        };
        local::local_add_at::<{ TIME as usize }, CELL_WORDS>(cell, own);
        let (octave, bucket) = histogram::bucket(widen(cell, duration));
        let key = key(account, u64::from(octave) << 2, TAG_ROW);
        let row = self.words.at(row_home(account, octave));
        let row = row.filter(|cell| key == cell[0].local_read());
        row.map(|[_, counts @ ..]| counts.get(bucket).map(Local64::local_inc))
            .is_some()
    }

    /// Notes how long a call took. If its node has no room for that, its function takes it.
    #[inline(never)]
    pub(crate) fn add_duration(&self, mut account: Account, duration: u64) {
        let Some(cell) = self.cell(account.cell()) else {
            return;
        };
        let (octave, bucket) = histogram::bucket(widen(cell, duration));
        let mut row = None;
        if !account.is_overflow() {
            let Region { first, cells, used } = self.tree();
            let home =
                ((row_home(account, octave) as usize / CELL_WORDS) as u32).checked_rem(cells);
            let key = account.row_key(octave);
            row =
                home.and_then(|home| self.probe((first, cells), used, key, home, Fill::Histograms));
            if row.is_none() {
                self.count(Counter::Unbucketed, 1);
                account = self.function(
                    FunctionId::new(cell[0].local_read() as u32),
                    Kind::Traced,
                    0,
                );
            }
        }
        let row = row.or_else(|| self.find(self.functions(), account.row_key(octave), Fill::Nodes));
        match row.and_then(|index| self.cell(index)) {
            Some([_, counts @ ..]) => counts.get(bucket).map_or((), Local64::local_inc),
            None => self.count(Counter::Unranked, 1),
        }
    }

    #[inline(always)]
    pub(crate) fn count_skipped(&self, calls: u64) {
        self.count(Counter::Skipped, calls);
    }

    #[inline(never)]
    pub(crate) fn count_unfollowed(&self, level: Level, function: FunctionId) {
        self.count(Counter::Unfollowed, 1);
        self.fold(Account::root(level), 1, 0);
        self.add_detail(self.function(function, Kind::Traced, 1), Detail::Untimed, 1);
    }

    #[inline(always)]
    pub(crate) fn count_unfollowed_task(&self) {
        self.count(Counter::UnfollowedTasks, 1);
    }

    /// Moves the nodes of some functions into `era`, where no call finds them. Those functions do
    /// not run meanwhile. Returns whether there were any.
    pub(crate) fn retire(&self, era: usize, has_gone: impl Fn(FunctionId) -> bool) -> bool {
        let mut has_retired = false;
        for word in self.words.iter().step_by(CELL_WORDS) {
            let key = word.get();
            if key != 0
                && key & TAG_MASK < TAG_ROW
                && key >> ERA_SHIFT == 0
                && has_gone(FunctionId::new(key as u32))
            {
                word.set(key | ((era as u64) << ERA_SHIFT));
                has_retired = true;
            }
        }
        has_retired
    }

    pub(crate) fn cells(&self) -> u32 {
        self.tree().cells.saturating_add(self.functions().cells)
    }

    #[inline(always)]
    pub(crate) fn counter(&self, counter: Counter) -> u64 {
        self.counter_word(counter).map_or(0, Local64::get)
    }

    /// Reads a cell, on any CPU.
    pub(crate) fn content(&self, index: u32) -> Option<(Content, Row)> {
        let [key, counts @ ..] = self.cell(index)?;
        let key = Some(key.get()).filter(|&key| key != 0)?;
        let owner = (key >> OWNER_SHIFT) as u32 & ((1 << (ERA_SHIFT - OWNER_SHIFT)) - 1);
        let function = FunctionId::new(key as u32);
        let content = match (key & TAG_MASK, function.bits() >> 2) {
            (TAG_FIXED, _) if index == OTHER_FUNCTIONS_CELL => Content::OtherFunctions,
            (TAG_FIXED, _) => Content::Root(*Level::ALL.get(index as usize)?),
            (TAG_ROW, octave) if octave as usize == OCTAVES => Content::Details { owner },
            (TAG_ROW, octave) => Content::Row { owner, octave },
            (tag, _) => Content::Node {
                parent: Some(owner).filter(|&owner| owner != COUNTERS_CELL),
                function,
                era: (key >> ERA_SHIFT) as usize,
                kind: if tag == 0 {
                    Kind::Backfilled
                } else {
                    Kind::Traced
                },
            },
        };
        Some((content, counts.each_ref().map(Local64::get)))
    }

    #[inline(always)]
    pub(crate) fn cell(&self, index: u32) -> Option<&Cell> {
        self.words
            .at(u64::from(index).wrapping_mul(CELL_WORDS as u64))
    }

    #[inline(always)]
    pub(crate) fn count(&self, counter: Counter, amount: u64) {
        if let Some(word) = self.counter_word(counter) {
            word.local_add(amount);
        }
    }

    #[inline(always)]
    fn add<const WORD: usize>(&self, account: Account, amount: u64) {
        if let Some(cell) = self.cell(account.cell()) {
            local::local_add_at::<WORD, CELL_WORDS>(cell, amount);
        }
    }

    #[inline(always)]
    fn counter_word(&self, counter: Counter) -> Option<&Local64> {
        self.cell(COUNTERS_CELL)?.get(counter as usize)
    }

    /// A node's details lie in the tree while that has room.
    #[inline(always)]
    fn detail(&self, account: Account, detail: Detail, fill: Fill) -> Option<&Local64> {
        let key = account.row_key(OCTAVES as u32);
        let in_tree = (!account.is_overflow()).then(|| self.find(self.tree(), key, fill));
        let index = in_tree
            .flatten()
            .or_else(|| self.find(self.functions(), key, fill))?;
        let [_, details @ ..] = self.cell(index)?;
        details.get(detail as usize)
    }

    #[inline(always)]
    fn tree(&self) -> Region {
        Region {
            first: 0,
            cells: self.tree_cells.load(Ordering::Acquire),
            used: Counter::TreeCells,
        }
    }

    #[inline(always)]
    fn functions(&self) -> Region {
        Region {
            first: self.tree().cells,
            cells: self.function_cells.load(Ordering::Acquire),
            used: Counter::FunctionCells,
        }
    }
}

/// The last cell stays unused, so that a cell's length follows any account.
fn cells_in(words: usize) -> u32 {
    (words.min(MAX_TREE_WORDS) / CELL_WORDS).saturating_sub(1) as u32
}

fn tree_cells_in(words: usize) -> u32 {
    cells_in(words.min(MAX_TREE_WORDS - FUNCTION_WORDS))
}
