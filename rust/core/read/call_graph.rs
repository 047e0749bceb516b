// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`MergedGraph`] is a reader's copy of some CPUs' [trees](crate::probe::call_graph).
//!
//! Those hold only self times. This adds them up by path, works out the totals, and lists the result
//! as a tree or by function.

mod figures;
mod histogram;
mod merge;
mod node;
mod raw;

pub use figures::{Figures, Label, Line, Losses};
pub use raw::{RawHeader, RawListing};

use crate::{
    probe::{call_graph::histogram::ORDERS, overhead::Calibration, shadow_stack::Level},
    util::index::Indexed,
};
use core::cmp::Reverse;
use histogram::{add_counts, durations, Row};
use node::{Node, Sums, NONE, UNPLACED};
use rftrace_format::{
    record::DEPTHS,
    storage::{sort_by_key, List, NoMemory, Storage},
};

/// A histogram row, in a list of its node's rows.
#[derive(Clone, Copy)]
struct LinkedRow {
    order: u32,
    next: u32,
    counts: Row,
}

/// A calling-context tree. A parent stands before its children.
pub struct MergedGraph<S: Storage> {
    nodes: Indexed<S, Node>,
    rows: Indexed<S, LinkedRow>,
    losses: Losses,
    /// The durations that the functions' percentiles leave out.
    unbucketed_in_functions: u64,
    calibration: Calibration,
}

impl<S: Storage> Default for MergedGraph<S> {
    fn default() -> Self {
        Self::new(Calibration::default())
    }
}

impl<S: Storage> MergedGraph<S> {
    /// An empty graph, for counters from which `calibration` has been subtracted.
    pub fn new(calibration: Calibration) -> Self {
        Self {
            nodes: Default::default(),
            rows: Default::default(),
            losses: Losses::default(),
            unbucketed_in_functions: 0,
            calibration,
        }
    }

    /// What [`Self::tree`] lacks.
    pub fn losses(&self) -> Losses {
        let calls = self
            .overflows()
            .fold(0, |sum, it| it.calls.wrapping_add(sum));
        Losses {
            overflowed: calls.saturating_sub(self.losses.no_stack),
            ..self.losses
        }
    }

    /// What [`Self::functions`] lacks.
    pub fn losses_of_functions(&self) -> Losses {
        let mut unplaced = self.nodes.iter().filter(|node| node.parent == UNPLACED);
        let others = unplaced.find(|node| node.label == Label::Overflow);
        Losses {
            overflowed: others.map_or(0, |node| node.calls.saturating_sub(node.untimed)),
            unbucketed: self.unbucketed_in_functions,
            ..self.losses
        }
    }

    fn overflows(&self) -> impl Iterator<Item = &Node> {
        let is_overflow = |node: &&Node| node.label == Label::Overflow && node.parent != UNPLACED;
        self.nodes.iter().filter(is_overflow)
    }

    /// A line for each node, under its parent and after its heavier siblings. Weight includes sleep
    /// if `counts_sleep`.
    pub fn tree(&mut self, counts_sleep: bool) -> Result<S::List<Line>, NoMemory> {
        self.link(counts_sleep)?;
        let (mut lines, mut rows) = (
            S::List::default(),
            S::List::try_filled(Row::default(), ORDERS)?,
        );
        lines.try_reserve(self.nodes.len())?;
        self.walk(|node, depth| {
            let mut figures = node.figures();
            self.gather(node, &mut rows);
            figures.durations = durations(node.min, node.max, &mut rows);
            lines.try_push(Line {
                label: node.label,
                depth,
                figures,
            })
        })?;
        Ok(lines)
    }

    /// A line for each function, the heaviest first. A call inside another of the same function adds
    /// nothing to its total.
    pub fn functions(&mut self, counts_sleep: bool) -> Result<S::List<Line>, NoMemory> {
        self.link(counts_sleep)?;
        let mut functions = Indexed::<S, Node>::default();
        let (mut members, mut path) = (S::List::default(), S::List::try_filled(NONE, DEPTHS)?);
        let mut absorb = |node: &Node, outer: &[u32]| {
            let (kind, time) = node.label.key();
            let position =
                functions.position((kind.into(), time), || Node::new(node.label, NONE))?;
            let function = functions.get_mut(position as usize).ok_or(NoMemory)?;
            function.absorb(node, outer.contains(&position));
            members.try_push((position, node.first_row))?;
            Ok(position)
        };
        self.walk(|node, depth| {
            let (outer, rest) = path.split_at_mut_checked(depth as usize).ok_or(NoMemory)?;
            *rest.first_mut().ok_or(NoMemory)? = match node.label {
                Label::Root(_) | Label::Overflow => NONE,
                _ => absorb(node, outer)?,
            };
            Ok(())
        })?;
        for node in self.nodes.iter().filter(|node| node.parent == UNPLACED) {
            if node.label != Label::Overflow || node.calls > 0 {
                absorb(node, &[])?;
            }
        }

        sort_by_key(&mut members, |&(position, _)| position);
        let (mut lines, mut rows) = (
            S::List::default(),
            S::List::try_filled(Row::default(), ORDERS)?,
        );
        for (function, members) in functions.iter().zip(members.chunk_by(|a, b| a.0 == b.0)) {
            for &(_, first_row) in members {
                self.gather(
                    &Node {
                        first_row,
                        ..*function
                    },
                    &mut rows,
                );
            }
            let mut figures = function.figures();
            figures.durations = durations(function.min, function.max, &mut rows);
            lines.try_push(Line {
                label: function.label,
                depth: 0,
                figures,
            })?;
        }
        sort_by_key(&mut lines, |line: &Line| {
            (Reverse(line.figures.total(counts_sleep)), line.label.key())
        });
        Ok(lines)
    }

    /// Works out what has been subtracted from each node's own time. The fast path does not count that.
    fn sum_own_tracing(&mut self) -> Result<(), NoMemory> {
        for node in self.nodes.iter_mut() {
            node.own.tracing = node.extra_tracing;
        }
        let add = |node: &mut Node, calls: u64, cost: u32| {
            node.own.tracing = node
                .own
                .tracing
                .wrapping_add(calls.wrapping_mul(cost.into()));
        };
        for position in 0..self.nodes.len() {
            let node = *self.nodes.get(position).ok_or(NoMemory)?;
            let parent = self.nodes.get_mut(node.parent as usize);
            let label = parent.as_ref().map(|parent| parent.label);
            let is_outermost = matches!(label, Some(Label::Root(_) | Label::Backfilled(..)));
            let is_overflow = node.label == Label::Overflow;
            let cost = self.calibration.of_call(is_outermost && !is_overflow);
            let (calls, mut children) = (node.calls.saturating_sub(node.untimed), node.children);
            match parent.filter(|_| !is_outermost) {
                _ if is_overflow => children = calls,
                Some(parent) => add(parent, calls, cost.outside),
                None => {}
            }
            if !matches!(node.label, Label::Root(_)) {
                let node = self.nodes.get_mut(position).ok_or(NoMemory)?;
                add(node, calls, cost.inside);
                add(node, children, self.calibration.call.outside);
            }
        }
        Ok(())
    }

    /// Gives totals to the calls that have no node. What tracing their children has cost is not
    /// counted, so it is taken to be the same share as in all the overflow.
    fn sum_unplaced(&mut self) {
        let mut overflow = Sums::default();
        self.overflows().for_each(|node| overflow.add(&node.own));
        let share = overflow.tracing.checked_div(overflow.running.max(0) as u64);
        let is_function =
            |node: &&mut Node| node.parent == UNPLACED && node.label != Label::Overflow;
        for node in self.nodes.iter_mut().filter(is_function) {
            node.total.running = node.counted_running;
            let below = node.counted_running.saturating_sub(node.own.running).max(0) as u64;
            let below = below.saturating_mul(share.unwrap_or(0));
            node.total.tracing = node.own.tracing.saturating_add(below);
        }
    }

    /// Works out the totals, and the order of siblings.
    fn link(&mut self, counts_sleep: bool) -> Result<(), NoMemory> {
        self.sum_own_tracing()?;
        for node in self.nodes.iter_mut() {
            (node.total, node.first_child) = (node.own, NONE);
            if let Label::Root(_) = node.label {
                node.calls = 0;
            }
        }
        self.sum_unplaced();
        let mut order = S::List::default();
        order.try_reserve(self.nodes.len())?;
        for position in (0..self.nodes.len()).rev() {
            let node = *self.nodes.get(position).ok_or(NoMemory)?;
            if let Some(parent) = self.nodes.get_mut(node.parent as usize) {
                parent.total.add(&node.total);
                if matches!(parent.label, Label::Root(_)) {
                    parent.calls = parent.calls.wrapping_add(node.calls);
                }
                order.try_push((node.figures().total(counts_sleep), position as u32))?;
            }
        }
        sort_by_key(&mut order, |&entry| entry);
        for &(_, position) in order.iter() {
            let parent = self.nodes.get(position as usize).ok_or(NoMemory)?.parent;
            let parent = self.nodes.get_mut(parent as usize).ok_or(NoMemory)?;
            let sibling = core::mem::replace(&mut parent.first_child, position);
            self.nodes
                .get_mut(position as usize)
                .ok_or(NoMemory)?
                .sibling = sibling;
        }
        Ok(())
    }

    /// Visits each node with its depth, the tasks' first. A root with nothing under it is left out.
    fn walk(
        &self,
        mut visit: impl FnMut(&Node, u32) -> Result<(), NoMemory>,
    ) -> Result<(), NoMemory> {
        let node_at = |position: u32| self.nodes.get(position as usize);
        for level in Level::ALL {
            let is_it = |node: &&Node| node.label == Label::Root(level) && node.first_child != NONE;
            let Some(root) = self.nodes.iter().take(Level::ALL.len()).find(is_it) else {
                continue;
            };
            let mut depth = u32::from(level != Level::Task);
            if depth > 0 {
                visit(root, 0)?;
            }
            let mut next = node_at(root.first_child);
            while let Some(mut node) = next {
                visit(node, depth)?;
                next = node_at(node.first_child);
                depth = depth.wrapping_add(1);
                while next.is_none() && node.parent != NONE {
                    (next, depth) = (node_at(node.sibling), depth.wrapping_sub(1));
                    node = node_at(node.parent).ok_or(NoMemory)?;
                }
            }
        }
        Ok(())
    }

    /// Adds a node's histogram to `rows`.
    fn gather(&self, node: &Node, rows: &mut [Row]) {
        let mut next = node.first_row;
        while let Some(row) = self.rows.get(next as usize) {
            if let Some(sum) = rows.get_mut(row.order as usize) {
                add_counts(sum, &row.counts);
            }
            next = row.next;
        }
    }
}
