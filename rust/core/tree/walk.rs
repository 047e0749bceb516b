// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A tree as the lines of a call graph.

use super::{Captured, Tree};
use crate::{
    record::DEPTHS,
    storage::{List, NoMemory, Storage},
};

/// One line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A call with others inside it begins.
    Open(Captured),
    /// A call with none.
    Leaf(Captured),
    /// Here belong the calls that are omitted from this one.
    Omitted(Captured),
    /// A call that was opened ends.
    Close(Captured),
}

/// A position in a tree. It holds no reference, so that a reader can own both.
pub struct Walk<S: Storage> {
    next: Option<Captured>,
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
        (self.next, self.depth, self.has_shown_omitted) = (tree.root(), 0, false);
    }

    /// Whether it has no more steps.
    pub fn has_ended(&self) -> bool {
        self.next.is_none() && self.depth == 0
    }

    /// The next step in the tree that it was started in.
    pub fn next(&mut self, tree: Tree<'_>) -> Option<Step> {
        let below = self.depth.checked_sub(1);
        let top = below.and_then(|below| tree.call_at(*self.open.get(below)?));
        if let Some(top) = top.filter(|top| self.next.is_none_or(|next| next.depth <= top.depth)) {
            self.has_shown_omitted = top.omitted > 0 && !self.has_shown_omitted;
            if self.has_shown_omitted {
                return Some(Step::Omitted(top));
            }
            self.depth = below?;
            return Some(Step::Close(top));
        }
        let call = self.next?;
        self.next = tree.call_after(&call);
        if call.omitted == 0 && self.next.is_none_or(|next| next.depth <= call.depth) {
            return Some(Step::Leaf(call));
        }
        *self.open.get_mut(self.depth)? = call.place;
        self.depth = self.depth.saturating_add(1);
        Some(Step::Open(call))
    }
}
