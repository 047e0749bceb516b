// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Node`] is an entry of a tree, with sums over itself and all that lies inside it.

use rftrace_format::tree::{Entry, Tree};

pub(super) struct Node {
    pub(super) entry: Entry,
    /// The index after the last node inside it.
    pub(super) end: usize,
    /// Its calls, without those of the interrupts inside it.
    pub(super) calls: u64,
    /// Its calls, with those of the interrupts.
    pub(super) traced_calls: u64,
    pub(super) sleep: u64,
}

/// The tree's entries in their order, the root first.
pub(super) fn nodes(tree: &Tree) -> Vec<Node> {
    let node = |(index, entry): (usize, Entry)| Node {
        entry,
        end: index + 1,
        calls: entry.calls(),
        traced_calls: entry.calls(),
        sleep: match entry {
            Entry::Wait(wait) => wait.sleep.total(),
            Entry::Folded(folded) => folded.sleep,
            _ => 0,
        },
    };
    let mut nodes: Vec<_> = tree.entries().enumerate().map(node).collect();
    for index in (0..nodes.len()).rev() {
        let (before, after) = nodes.split_at_mut(index + 1);
        let parent = &mut before[index];
        while let Some(child) = after.get(parent.end - index - 1) {
            if child.entry.depth() <= parent.entry.depth() {
                break;
            }
            if !matches!(child.entry, Entry::Interrupt(_)) {
                parent.calls = parent.calls.saturating_add(child.calls);
            }
            parent.traced_calls = parent.traced_calls.saturating_add(child.traced_calls);
            parent.sleep = parent.sleep.saturating_add(child.sleep);
            parent.end = child.end;
        }
    }
    nodes
}

pub(super) fn children_of(nodes: &[Node], parent: usize) -> impl Iterator<Item = usize> + '_ {
    let end = nodes[parent].end;
    let inside = move |index: usize| Some(index).filter(|&index| index < end);
    std::iter::successors(inside(parent + 1), move |&index| inside(nodes[index].end))
}

pub(super) fn sum(nodes: &[Node], indices: &[usize], part: impl Fn(&Node) -> u64) -> u64 {
    let parts = indices.iter().map(|&index| part(&nodes[index]));
    parts.fold(0, u64::saturating_add)
}

pub(super) fn duration(nodes: &[Node], indices: &[usize]) -> u64 {
    sum(nodes, indices, |node| node.entry.duration())
}
