// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Adding a CPU's cells to a [`MergedGraph`].

use super::{add_counts, Label, LinkedRow, MergedGraph, Node, Row, NONE, UNPLACED};
use crate::{
    probe::call_graph::{
        cell::{self, Content, Details, HistogramRow, Kind},
        CallGraph, PerCpuTree,
    },
    util::local::{Local64, LocalOps, StableSlice},
};
use rftrace_format::{
    record::DEPTHS,
    storage::{List, NoMemory, Storage},
};

/// Adds a CPU's counter to a sum.
fn add(sum: &mut u64, counter: &Local64) {
    *sum = sum.wrapping_add(counter.get());
}

fn add_signed(sum: &mut i64, counter: &Local64) {
    *sum = sum.wrapping_add(counter.get() as i64);
}

impl<S: Storage> MergedGraph<S> {
    /// Adds what one CPU has counted so far. That CPU may go on counting meanwhile.
    pub fn add<W: StableSlice>(
        &mut self,
        graph: &CallGraph<S, W>,
        cpu: u32,
    ) -> Result<(), NoMemory> {
        let Some(tree) = graph.trees().get(cpu as usize) else {
            return Ok(());
        };
        let mut positions = S::List::try_filled(NONE, tree.cells() as usize)?;
        for index in 0..positions.len() as u32 {
            let Some(content) = tree.content(index) else {
                continue;
            };
            let owner = match content {
                Content::Row { owner, .. } | Content::Details { owner } => owner,
                _ => index,
            };
            // The table of functions can be newer than `positions`.
            if owner as usize >= positions.len() {
                continue;
            }
            let node = self.position_of(graph, tree, &mut positions, owner)?;
            let added = match content {
                Content::Row { order, .. } => {
                    tree.cell(index).map(|it| self.add_row(node, order, it))
                }
                Content::Details { .. } => tree.cell(index).map(|it| self.add_details(node, it)),
                Content::OtherFunctions | Content::Call { parent: None, .. } => {
                    tree.cell(index).map(|it| self.add_function(node, it))
                }
                Content::Root(_) | Content::Call { .. } => {
                    tree.cell(index).map(|it| self.add_node(node, it))
                }
            };
            added.transpose()?;
        }
        if let Some(counters) = tree.counters() {
            add(&mut self.losses.no_stack, &counters.no_stack);
            add(&mut self.losses.no_backfill, &counters.no_backfill);
            add(&mut self.losses.skipped, &counters.skipped);
            add(&mut self.losses.unbucketed, &counters.no_node_row);
            add(&mut self.unbucketed_in_functions, &counters.no_function_row);
        }
        Ok(())
    }

    /// The position of the node for the cell `wanted`. `positions` caches those of the tree's cells.
    fn position_of<W: StableSlice>(
        &mut self,
        graph: &CallGraph<S, W>,
        tree: &PerCpuTree<W>,
        positions: &mut [u32],
        wanted: u32,
    ) -> Result<u32, NoMemory> {
        let known = |positions: &[u32], index: u32| {
            let position = positions.get(index as usize).copied();
            position.filter(|&position| position != NONE)
        };
        // Each round climbs to the outermost ancestor that is not known, since a stack would be large.
        for _ in 0..=DEPTHS {
            if let Some(position) = known(positions, wanted) {
                return Ok(position);
            }
            let mut index = wanted;
            for _ in 0..=DEPTHS {
                let (label, parent) = match tree.content(index).ok_or(NoMemory)? {
                    Content::Root(level) => (Label::Root(level), NONE),
                    Content::OtherFunctions => (Label::Overflow, UNPLACED),
                    Content::Call {
                        parent: Some(parent),
                        ..
                    } if known(positions, parent).is_none() => {
                        index = parent;
                        continue;
                    }
                    Content::Call {
                        parent,
                        function,
                        generation,
                        kind,
                    } => {
                        let label = match kind {
                            Kind::Backfilled => Label::Backfilled,
                            Kind::Traced => Label::Function,
                        };
                        let parent = parent.and_then(|parent| known(positions, parent));
                        let time = graph.time_of(generation);
                        (label(function, time), parent.unwrap_or(UNPLACED))
                    }
                    Content::Row { .. } | Content::Details { .. } => return Err(NoMemory),
                };
                *positions.get_mut(index as usize).ok_or(NoMemory)? = self.child(parent, label)?;
                break;
            }
        }
        Err(NoMemory)
    }

    fn child(&mut self, parent: u32, label: Label) -> Result<u32, NoMemory> {
        let (kind, time) = label.key();
        let key = ((u64::from(parent) << 32) | u64::from(kind), time);
        self.nodes.position(key, || Node::new(label, parent))
    }

    fn node(&mut self, position: u32) -> Result<&mut Node, NoMemory> {
        self.nodes.get_mut(position as usize).ok_or(NoMemory)
    }

    fn overflow_of(&mut self, position: u32) -> Result<&mut Node, NoMemory> {
        let overflow = self.child(position, Label::Overflow)?;
        self.node(overflow)
    }

    fn add_node(&mut self, position: u32, cell: &cell::Node) -> Result<(), NoMemory> {
        let node = self.node(position)?;
        node.add_calls(&cell.calls, &cell.self_time, &cell.sleep, &cell.extremes);
        if cell.overflow_calls.get() != 0 || cell.overflow_time.get() != 0 {
            let overflow = self.overflow_of(position)?;
            add(&mut overflow.calls, &cell.overflow_calls);
            add_signed(&mut overflow.own.running, &cell.overflow_time);
        }
        Ok(())
    }

    fn add_function(&mut self, position: u32, cell: &cell::Function) -> Result<(), NoMemory> {
        let node = self.node(position)?;
        node.add_calls(&cell.calls, &cell.self_time, &cell.sleep, &cell.extremes);
        add_signed(&mut node.counted_running, &cell.running);
        add(&mut node.children, &cell.child_calls);
        Ok(())
    }

    fn add_details(&mut self, position: u32, cell: &Details) -> Result<(), NoMemory> {
        let node = self.node(position)?;
        add(&mut node.own.runnable, &cell.runnable);
        add(&mut node.own.interrupted, &cell.interrupted);
        add(&mut node.extra_tracing, &cell.tracing);
        add(&mut node.untimed, &cell.untimed);
        node.own.longest_interrupt = node.own.longest_interrupt.max(cell.longest_interrupt.get());
        if cell.overflow_tracing.get() != 0 {
            let overflow = self.overflow_of(position)?;
            add(&mut overflow.extra_tracing, &cell.overflow_tracing);
        }
        Ok(())
    }

    fn add_row(&mut self, position: u32, order: u32, cell: &HistogramRow) -> Result<(), NoMemory> {
        let node = self.nodes.get_mut(position as usize).ok_or(NoMemory)?;
        let empty = LinkedRow {
            order,
            next: node.first_row,
            counts: Row::default(),
        };
        let rows_before = self.rows.len();
        let key = (position.into(), order.into());
        let row = self.rows.position(key, || empty)?;
        if row as usize == rows_before {
            node.first_row = row;
        }
        let row = self.rows.get_mut(row as usize).ok_or(NoMemory)?;
        add_counts(&mut row.counts, &cell.counts.each_ref().map(Local64::get));
        Ok(())
    }
}

impl Node {
    /// Adds the counters that a node's cell and a function's have in common.
    fn add_calls(
        &mut self,
        calls: &Local64,
        self_time: &Local64,
        sleep: &Local64,
        extremes: &cell::Extremes,
    ) {
        add(&mut self.calls, calls);
        add_signed(&mut self.own.running, self_time);
        add(&mut self.own.sleep, sleep);
        self.min = self.min.min(!extremes.inverted_min.get());
        self.max = self.max.max(extremes.max.get());
    }
}
