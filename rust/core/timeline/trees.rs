// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rows of the trees that `capture` has kept.

use super::{RowKind, Timeline};
use crate::{
    storage::{NoMemory, Storage},
    tree::{Added, Part, Step},
    word::Word,
};
use core::ops::Deref;

/// The tree whose steps come next.
#[derive(Clone, Copy)]
pub(super) struct Unfolding {
    start: u64,
    origin: Option<u32>,
}

impl<S: Storage, W: Deref<Target = [Word]>> Timeline<S, W> {
    /// Returns whether the part makes a row.
    #[cold]
    pub(super) fn take_part(&mut self, part: Part) -> Result<bool, NoMemory> {
        let (Some(lane), Some(shown)) =
            (self.lanes.get_mut(self.lane), self.shown.get_mut(self.lane))
        else {
            return Ok(false);
        };
        let added = shown.trees.add(part, lane.payload().unwrap_or_default())?;
        lane.take();
        let tree = shown.trees.tree();
        (self.row.previous_task, self.row.kind) = (None, RowKind::Fragment);
        if let (Added::Whole, Some(root)) = (added, tree.root()) {
            let origin = tree.origin(|_| false);
            self.row.kind = RowKind::Capture {
                root,
                calls: tree.calls().count() as u64,
                omitted: tree.omitted(),
                origin,
            };
            self.walk.start(tree);
            self.unfolding = Some(Unfolding {
                start: self.row.time.saturating_sub(root.duration),
                origin: origin.map(|origin| origin.place),
            });
        }
        Ok(added != Added::Pending)
    }

    /// Turns the row into its tree's next one, if there is any.
    #[cold]
    pub(super) fn next_step(&mut self) -> Option<()> {
        let unfolding = self.unfolding.take()?;
        let tree = self.shown.get(self.lane)?.trees.tree();
        let step = self.walk.next(tree)?;
        let (call, elapsed) = match step {
            Step::Open(call) | Step::Leaf(call) => (call, 0),
            Step::Omitted(call) | Step::Close(call) => (call, call.duration),
        };
        self.arguments = tree.arguments(&call);
        self.unfolding = Some(unfolding);
        self.row.time = unfolding
            .start
            .saturating_add(call.start.saturating_add(elapsed));
        self.row.kind = RowKind::Captured(step, unfolding.origin == Some(call.place));
        Some(())
    }
}
