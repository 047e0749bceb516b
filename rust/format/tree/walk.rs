// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Walk`] turns the task's own calls in a tree into the lines of a call graph.

use super::{Captured, Delays, Entry, Folded, Tree};
use crate::{
    record::{FunctionId, DEPTHS},
    storage::{List, NoMemory, Storage},
};

/// One line of a tree's call graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A call with others inside it begins.
    Open(Captured),
    /// A call with no others inside it.
    Leaf(Captured),
    /// Calls that are only counted.
    Folded(Folded),
    /// Stands for the calls at the end of this one that found no room.
    Omitted(Captured),
    /// A call that was opened ends.
    Close(Captured),
}

/// What the first line of a tree says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heading {
    /// The call that was kept.
    pub root: Captured,
    /// How many calls the tree holds one by one.
    pub calls: u64,
    /// How many more calls are folded.
    pub folded: u64,
    /// How many more calls found no room.
    pub omitted: u64,
    /// The function in which the root's error arose, if the root returned one.
    pub origin: Option<FunctionId>,
    /// Whether the root began before the trace.
    pub began_earlier: bool,
}

/// The comments on a call's leaf or closing line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Annotation {
    /// Set only in the call that [`Heading::origin`] names: the root's function and return
    /// register.
    pub origin_of: Option<(FunctionId, u64)>,
    /// The call's own waits and interrupts.
    pub delays: Delays,
}

/// Yields a tree's [`Step`]s. It does not borrow the tree, so that a reader can own both.
pub struct Walk<S: Storage> {
    /// The cell index and the depth of the next call or run of folded calls.
    next: Option<(u32, u32)>,
    /// The cell indexes of the open calls. Only the first `depth` are in use.
    open: S::List<u32>,
    depth: usize,
    has_shown_omitted: bool,
}

impl<S: Storage> Walk<S> {
    /// A walk that has ended.
    pub fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            next: None,
            open: List::try_filled(0, DEPTHS)?,
            depth: 0,
            has_shown_omitted: false,
        })
    }

    /// Starts at the root of `tree`.
    pub fn start(&mut self, tree: Tree<'_>) {
        self.next = tree.root().map(|_| (0, 0));
        (self.depth, self.has_shown_omitted) = (0, false);
    }

    /// Whether the walk has no more steps.
    pub fn has_ended(&self) -> bool {
        self.next.is_none() && self.depth == 0
    }

    /// The next step. `tree` must be the one that the walk was started in.
    pub fn next(&mut self, tree: Tree<'_>) -> Option<Step> {
        let below = self.depth.checked_sub(1);
        let top = below.and_then(|below| tree.call_at(*self.open.get(below)?));
        if let Some(top) = top.filter(|top| self.has_passed(top)) {
            self.has_shown_omitted = top.omitted > 0 && !self.has_shown_omitted;
            if self.has_shown_omitted {
                return Some(Step::Omitted(top));
            }
            self.depth = below?;
            return Some(Step::Close(top));
        }
        let (index, _) = self.next?;
        self.next = line_after(tree, index);
        if let Entry::Folded(folded) = tree.entry_at(index)? {
            return Some(Step::Folded(folded));
        }
        let call = tree.call_at(index)?;
        if call.omitted == 0 && self.has_passed(&call) {
            return Some(Step::Leaf(call));
        }
        *self.open.get_mut(self.depth)? = call.place;
        self.depth = self.depth.saturating_add(1);
        Some(Step::Open(call))
    }

    /// Whether no more lines lie inside `call`.
    fn has_passed(&self, call: &Captured) -> bool {
        self.next.is_none_or(|(_, depth)| depth <= call.depth)
    }
}

fn line_after(tree: Tree<'_>, index: u32) -> Option<(u32, u32)> {
    (index.checked_add(1)?..tree.length()).find_map(|index| {
        let entry = tree.entry_at(index)?;
        (entry.calls() > 0 && !entry.is_of_interrupt()).then_some((index, entry.depth()))
    })
}
