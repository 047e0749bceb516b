// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`PerCpuTree`] is one CPU's cells, and the updates that callbacks make to them.

use super::{
    cell::{
        Cell, CellRef, Content, Counters, Details, Function, HistogramRow, Kind, Node, CELL_WORDS,
        COUNTERS, FIXED_KEY, GENERATION_SHIFT, OTHER_FUNCTIONS,
    },
    hash_table::{hash, MaxLoad, Table},
    histogram,
};
use crate::{
    probe::shadow_stack::Level,
    util::local::{self, Arena, AtomicU32, Local64, LocalOps, Overlay, StableSlice},
};
use core::{mem::offset_of, sync::atomic::Ordering};
use rftrace_format::{record::FunctionId, sched::Interrupt};

/// The least length of a tree.
pub const MIN_TREE_WORDS: usize = 16 * CELL_WORDS;
/// The greatest length, with the table of functions. A frame has 24 bits for a word's index.
pub const MAX_TREE_WORDS: usize = 1 << 24;
/// The length of the table of functions. A busy kernel runs some 10,000, each of which takes a few cells.
pub const FUNCTION_WORDS: usize = 1 << 19;

/// One CPU's tree, followed by its table of functions.
// A length that is a power of two makes a CPU's tree quicker to find.
#[repr(align(64))]
pub struct PerCpuTree<W> {
    words: Arena<W, Cell>,
    tree_cells: AtomicU32,
    function_cells: AtomicU32,
}

/// Setting up, growing and reading, from any CPU.
impl<W: StableSlice> PerCpuTree<W> {
    /// Makes an empty tree, unless the zeros in `words` are too few or too many.
    pub fn new(words: W) -> Option<Self> {
        if !(MIN_TREE_WORDS..=MAX_TREE_WORDS).contains(&words.len()) {
            return None;
        }
        let this = Self {
            tree_cells: AtomicU32::new(tree_cells_in(words.len())),
            function_cells: AtomicU32::new(0),
            words: Arena::new(words),
        };
        for index in 0..=COUNTERS {
            this.cell::<Node>(index)?.key.set(FIXED_KEY);
        }
        Some(this)
    }

    /// Has `extend` append zeros to the tree of a CPU that is offline, unless that has been used.
    pub fn enlarge<R>(&self, extend: impl FnOnce(&W) -> R) -> Option<R> {
        let is_unused = self.used_cells() == 0 && self.cells_of(Table::Functions) == 0;
        is_unused.then(|| {
            let result = self.words.grow(extend);
            let cells = tree_cells_in(self.words.len());
            self.tree_cells.store(cells, Ordering::Release);
            result
        })
    }

    /// Whether the tree lacks a table of functions, and could soon need one.
    pub fn needs_functions(&self, lacks_stacks: bool) -> bool {
        let cells = u64::from(self.cells_of(Table::Tree));
        let room = cells.saturating_sub(self.used_cells());
        // A tree takes no more nodes once three eighths of it are left.
        let is_filling = room <= (cells / 4).saturating_mul(3).max(1 << 15);
        self.cells_of(Table::Functions) == 0 && (is_filling || lacks_stacks)
    }

    /// Has `extend` append [`FUNCTION_WORDS`] zeros for the table of functions. Only the pool's
    /// worker calls this, and whoever starts the worker before that.
    pub fn add_functions<R>(&self, extend: impl FnOnce(&W) -> R) -> R {
        let result = self.words.grow(extend);
        if self.cells_of(Table::Functions) == 0 {
            let cells = cells_in(self.words.len()).saturating_sub(self.cells_of(Table::Tree));
            self.function_cells.store(cells, Ordering::Release);
        }
        result
    }

    /// Moves the cells of some functions into `generation`, where no call finds them. Those functions
    /// do not run meanwhile. Returns whether there were any.
    pub(super) fn retire(&self, generation: usize, has_gone: impl Fn(FunctionId) -> bool) -> bool {
        let mut has_retired = false;
        for (index, key) in (0..).zip(self.words.iter().step_by(CELL_WORDS)) {
            let content = Content::decode(index, key.get());
            if matches!(content, Some(Content::Call { function, generation: 0, .. }) if has_gone(function))
            {
                // The generation's time is there first; pairs with the load in `content`.
                key.set(key.get() | ((generation as u64) << GENERATION_SHIFT));
                has_retired = true;
            }
        }
        has_retired
    }

    /// The number of cells, free or not.
    pub(crate) fn cells(&self) -> u32 {
        let tree = self.cells_of(Table::Tree);
        tree.saturating_add(self.cells_of(Table::Functions))
    }

    /// What the cell at `index` is, unless it is free.
    pub(crate) fn content(&self, index: u32) -> Option<Content> {
        Content::decode(index, self.cell::<Node>(index)?.key.get())
    }

    /// Views the cell at `index` as a `T`.
    #[inline(always)]
    pub(crate) fn cell<T: Overlay>(&self, index: u32) -> Option<&T> {
        let first_word = u64::from(index).wrapping_mul(CELL_WORDS as u64);
        self.words.at(first_word).map(local::cast)
    }

    #[inline(always)]
    pub(crate) fn counters(&self) -> Option<&Counters> {
        self.cell(COUNTERS)
    }

    #[inline(always)]
    pub(super) fn cells_of(&self, table: Table) -> u32 {
        match table {
            Table::Tree => self.tree_cells.load(Ordering::Acquire),
            Table::Functions => self.function_cells.load(Ordering::Acquire),
        }
    }

    fn used_cells(&self) -> u64 {
        self.counters().map_or(0, |it| it.tree_cells.get())
    }

    /// Adds to a call's sleep. The audit of the machine code allows a `lock` prefix here, by name.
    #[inline(never)]
    pub(super) fn add_sleep(&self, call: CellRef, total: u64, runnable: u64) {
        if let Some(node) = self.cell::<Node>(call.index()) {
            node.sleep.fetch_add(total, Ordering::Relaxed);
        }
        if let Some(details) = self.find_details(call, MaxLoad::FindOnly) {
            details.runnable.fetch_add(runnable, Ordering::Relaxed);
        }
    }
}

/// Updates, on the tree's own CPU.
impl<W: StableSlice> PerCpuTree<W> {
    #[inline(always)]
    pub(super) fn add_self_time(&self, call: CellRef, nanoseconds: u64) {
        self.words.view().local_add(call.0, nanoseconds);
    }

    /// Adds to the `parent`'s self time. Then counts a call of `function` and returns its node, if
    /// that is the first cell that a search would try.
    #[inline(always)]
    pub(super) fn enter_fast(
        &self,
        parent: CellRef,
        self_time: u64,
        function: FunctionId,
    ) -> Option<CellRef> {
        let words = self.words.view();
        words.local_add(parent.0, self_time);
        // For a parent that has overflowed, the key names its cell or the next. Neither is the parent
        // of anything in the tree.
        let key = parent.child_key(function, Kind::Traced);
        let start = hash(key, local::read_once(&self.tree_cells)).wrapping_mul(CELL_WORDS as u32);
        let node = words.at(start.into()).map(local::cast::<Node, _>);
        let node = node.filter(|node| key == node.key.local_read())?;
        local::add_const_to_field::<{ offset_of!(Node, calls) }, 1, _>(node);
        Some(CellRef::node_at(start))
    }

    /// Adds the last of a call's self time. Returns whether it has also done the work of
    /// [`Self::add_duration`], because the histogram row is the first cell that a search would try.
    #[inline(always)]
    pub(super) fn leave_fast(&self, call: CellRef, self_time: u64, duration: u64) -> bool {
        if call.is_overflow() {
            self.add_self_time(call, self_time);
            return false;
        }
        let words = self.words.view();
        let Some(node) = words.at(call.node_start()).map(local::cast::<Node, _>) else {
            return false;
        };
        local::add_to_field::<{ offset_of!(Node, self_time) }, _>(node, self_time);
        let (order, bucket) = histogram::bucket(node.extremes.widen_node(duration));
        let key = call.node_row_key(order);
        let row = words.at(call.row_start(order));
        let row = row.map(local::cast::<HistogramRow, _>);
        let row = row.filter(|row| key == row.key.local_read());
        row.map(|row| row.counts.get(bucket).map(Local64::local_inc))
            .is_some()
    }

    /// The node for calls of `function` from `parent`, if there is room for it.
    #[inline(always)]
    pub(super) fn child(
        &self,
        parent: CellRef,
        function: FunctionId,
        kind: Kind,
    ) -> Option<CellRef> {
        let key = (!parent.is_overflow()).then(|| parent.child_key(function, kind))?;
        self.find(Table::Tree, key, MaxLoad::Low).map(CellRef::node)
    }

    /// The cell for calls of `function` that have no node.
    #[inline(never)]
    pub(super) fn function(&self, function: FunctionId, kind: Kind) -> CellRef {
        let key = CellRef::node(COUNTERS).child_key(function, kind);
        let index = self.find(Table::Functions, key, MaxLoad::High);
        CellRef::function(index.unwrap_or(OTHER_FUNCTIONS))
    }

    /// Adds `amount` to a `field` of a call's cell, which is a `T`.
    #[inline(always)]
    pub(super) fn add<T: Overlay>(
        &self,
        call: CellRef,
        field: impl Fn(&T) -> &Local64,
        amount: u64,
    ) {
        if let Some(cell) = self.cell(call.index()) {
            field(cell).local_add(amount);
        }
    }

    /// Adds `amount` to one of the tree's own counters.
    #[inline(always)]
    pub(super) fn count(&self, counter: impl Fn(&Counters) -> &Local64, amount: u64) {
        self.add(CellRef::node(COUNTERS), counter, amount);
    }

    /// Notes how long a call took. If its node has no room for a histogram row, its function takes it.
    #[inline(never)]
    pub(super) fn add_duration(&self, mut call: CellRef, duration: u64) {
        let Some(node) = self.cell::<Node>(call.index()) else {
            return;
        };
        let (order, bucket) = histogram::bucket(node.extremes.widen(duration));
        let mut row = None;
        if !call.is_overflow() {
            let start = (call.row_start(order) as usize / CELL_WORDS) as u32;
            row = start
                .checked_rem(self.cells_of(Table::Tree))
                .and_then(|start| {
                    self.find_from(Table::Tree, call.row_key(order), start, MaxLoad::Medium)
                });
            if row.is_none() {
                self.count(|it| &it.no_node_row, 1);
                call = self.function(FunctionId::new(node.key.local_read() as u32), Kind::Traced);
            }
        }
        let row = row.or_else(|| self.find(Table::Functions, call.row_key(order), MaxLoad::Low));
        match row.and_then(|index| self.cell::<HistogramRow>(index)) {
            Some(row) => row.counts.get(bucket).map_or((), Local64::local_inc),
            None => self.count(|it| &it.no_function_row, 1),
        }
    }

    #[inline(never)]
    pub(super) fn add_interrupt(&self, call: CellRef, duration: u64, source: Option<Interrupt>) {
        let Some(details) = self.details(call) else {
            return;
        };
        details.interrupted.local_add(duration);
        if let Some(source) = source {
            let new = (duration.min(u32::MAX.into()) << 32) | u64::from(source.bits());
            details.longest_interrupt.local_max(new);
        }
    }

    /// Counts a call that has found no shadow stack, and so has neither a path nor a time.
    #[inline(never)]
    pub(super) fn count_no_stack(&self, level: Level, function: FunctionId) {
        self.count(|it| &it.no_stack, 1);
        self.add(CellRef::root(level), |it: &Node| &it.overflow_calls, 1);
        let function = self.function(function, Kind::Traced);
        self.add(function, |it: &Function| &it.calls, 1);
        if let Some(details) = self.details(function) {
            details.untimed.local_inc();
        }
    }

    /// A call's details, which are claimed if there is room.
    #[inline(always)]
    pub(super) fn details(&self, call: CellRef) -> Option<&Details> {
        self.find_details(call, MaxLoad::High)
    }

    /// A node's details lie in the tree while that has room, and all others in the table of functions.
    #[inline(never)]
    fn find_details(&self, call: CellRef, load: MaxLoad) -> Option<&Details> {
        let key = call.details_key();
        let in_tree = (!call.is_overflow()).then(|| self.find(Table::Tree, key, load));
        let in_functions = || self.find(Table::Functions, key, load);
        self.cell(in_tree.flatten().or_else(in_functions)?)
    }
}

/// The last cell stays unused, so that the arena's bounds check passes for any word of the others.
fn cells_in(words: usize) -> u32 {
    (words.min(MAX_TREE_WORDS) / CELL_WORDS).saturating_sub(1) as u32
}

fn tree_cells_in(words: usize) -> u32 {
    cells_in(words.min(MAX_TREE_WORDS - FUNCTION_WORDS))
}
