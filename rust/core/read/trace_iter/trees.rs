// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The lines of the trees that the `capture` tracer has stored.

use super::{copy, LineKind, TraceIterator};
use crate::util::local::Local64;
use core::ops::Deref;
use rftrace_format::{
    errno::Returns,
    storage::{NoMemory, Storage},
    tree::{Added, Annotation, Captured, Delays, Heading, Part, Step, Tree},
};

/// The tree whose lines come next.
#[derive(Clone, Copy)]
pub(super) struct CurrentTree {
    /// When the root began.
    start: u64,
    /// The cell index of the call in which the root's error arose.
    origin: Option<u32>,
}

impl<S: Storage, W: Deref<Target = [Local64]>> TraceIterator<S, W> {
    /// Takes a part of a tree, and returns whether it makes a line.
    #[cold]
    pub(super) fn take_part(&mut self, part: Part) -> Result<bool, NoMemory> {
        let (Some(iter), Some(shown)) = (
            self.cpus.get_mut(self.current),
            self.shown.get_mut(self.current),
        ) else {
            return Ok(false);
        };
        let added = shown.trees.add(part, iter.payload())?;
        iter.take();
        let tree = shown.trees.tree();
        (self.line.previous_task, self.line.kind) = (None, LineKind::Fragment);
        if let (Added::Whole, Some(root)) = (added, tree.root()) {
            // Whether the root's value is an error depends on its name, which only the text knows.
            let origin = tree.error_origin(|function| {
                if function == root.function {
                    Returns::IntOfEitherSign
                } else {
                    Returns::Unknown
                }
            });
            let summary = tree.summary();
            self.line.kind = LineKind::Capture(Heading {
                root,
                calls: tree.calls().count() as u64,
                folded: tree.folded(),
                omitted: tree.omitted(),
                origin: origin.map(|origin| origin.function),
                began_earlier: summary.is_some_and(|it| it.began_earlier),
            });
            self.walk.start(tree);
            let tracing = summary.map_or(0, |it| it.times.tracing);
            let elapsed = root.duration.saturating_add(tracing);
            self.current_tree = Some(CurrentTree {
                start: self.line.time.saturating_sub(elapsed),
                origin: origin.map(|origin| origin.place),
            });
        }
        Ok(added != Added::Pending)
    }

    /// Turns the line into its tree's next one, if there is any.
    #[cold]
    pub(super) fn next_step(&mut self) -> Option<()> {
        let current_tree = self.current_tree.take()?;
        let tree = self.shown.get(self.current)?.trees.tree();
        let step = self.walk.next(tree)?;
        let (call, start, elapsed) = match step {
            Step::Open(call) | Step::Leaf(call) => (Some(call), call.start, 0),
            Step::Omitted(call) | Step::Close(call) => (Some(call), call.start, call.duration),
            Step::Folded(folded) => (None, folded.start, 0),
        };
        let annotation = match step {
            Step::Leaf(call) | Step::Close(call) => annotation(tree, &call, current_tree.origin),
            _ => Annotation::default(),
        };
        let arguments = call.and_then(|call| tree.arguments(&call));
        self.payload_words = arguments.map_or(0, |words| copy(&words, &mut self.payload));
        self.line.return_address = call.and_then(|call| tree.return_address(&call));
        self.current_tree = Some(current_tree);
        self.line.time = current_tree
            .start
            .saturating_add(start.saturating_add(elapsed));
        self.line.kind = LineKind::Captured(step, annotation);
        Some(())
    }
}

fn annotation(tree: Tree<'_>, call: &Captured, origin: Option<u32>) -> Annotation {
    let root = tree.root();
    let result = root.and_then(|root| Some((root.function, root.value?)));
    // A tree that explains an error leaves delays out: a passing timer tick is only noise there.
    let delays = if root.is_some_and(|root| root.errno().is_some()) {
        Delays::default()
    } else {
        tree.own_delays(call)
    };
    Annotation {
        origin_of: result.filter(|_| origin == Some(call.place)),
        delays,
    }
}
