// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Walk`] turns the task's own calls in a tree into the lines of a call graph.

use super::{Captured, Delays, Entry, Folded, Tree};
use crate::{
    record::{FunctionId, DEPTHS},
    storage::{List, NoMemory, Storage},
};

/// One line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A call with others inside it begins.
    Open(Captured),
    /// A call with none.
    Leaf(Captured),
    /// Calls that are only counted.
    Folded(Folded),
    /// Here belong the calls that are omitted from this one.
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
    /// How many more are folded.
    pub folded: u64,
    /// How many more found no room.
    pub omitted: u64,
    /// Where its error arose, if what the root returned is one.
    pub origin: Option<FunctionId>,
    /// Whether the root began before the trace.
    pub began_earlier: bool,
}

/// What the last line of a call in a tree says besides the call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Annotation {
    /// In the call that [`Heading::origin`] names: the root, and what that returned.
    pub origin_of: Option<(FunctionId, u64)>,
    /// Its own waits and interrupts.
    pub delays: Delays,
}

/// A position in a tree. It holds no reference, so that a reader can own both.
pub struct Walk<S: Storage> {
    /// The place and the depth of the next call or run of folded calls.
    next: Option<(u32, u32)>,
    /// The places of the open calls. Only the first `depth` are in use.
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

    /// Whether it has no more steps.
    pub fn has_ended(&self) -> bool {
        self.next.is_none() && self.depth == 0
    }

    /// The next step in the tree that it was started in.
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
        let (place, _) = self.next?;
        self.next = line_after(tree, place);
        if let Entry::Folded(folded) = tree.entry_at(place)? {
            return Some(Step::Folded(folded));
        }
        let call = tree.call_at(place)?;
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

fn line_after(tree: Tree<'_>, place: u32) -> Option<(u32, u32)> {
    (place.checked_add(1)?..tree.length()).find_map(|place| {
        let entry = tree.entry_at(place)?;
        (entry.calls() > 0 && !entry.is_of_interrupt()).then_some((place, entry.depth()))
    })
}
