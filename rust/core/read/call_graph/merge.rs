// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Adding a CPU's cells to a [`MergedGraph`].

use super::{add_counts, Label, LinkedRow, MergedGraph, Node, NONE, UNPLACED};
use crate::{
    probe::call_graph::{
        cell::{Content, Counter, Detail, Kind},
        histogram::Row,
        CallGraph, PerCpuTree,
    },
    util::local::{Local64, LocalOps, StableSlice},
};
use rftrace_format::{
    record::DEPTHS,
    storage::{List, NoMemory, Storage},
};

impl<S: Storage> MergedGraph<S> {
    /// Adds what one CPU has counted so far.
    pub fn add<W: StableSlice>(
        &mut self,
        profile: &CallGraph<S, W>,
        cpu: u32,
    ) -> Result<(), NoMemory> {
        let Some(shard) = profile.trees().get(cpu as usize) else {
            return Ok(());
        };
        let mut places = S::List::try_filled(NONE, shard.cells() as usize)?;
        for index in 0..places.len() as u32 {
            let Some((content, counts)) = shard.content(index) else {
                continue;
            };
            let owner = match content {
                Content::Row { owner, .. } | Content::Details { owner } => owner,
                _ => index,
            };
            // A function can be newer than `places`.
            if owner as usize >= places.len() {
                continue;
            }
            let node = self.place(profile, shard, &mut places, owner)?;
            match content {
                Content::Row { octave, .. } => self.add_row(node, octave, &counts)?,
                Content::Details { .. } => self.add_details(node, &counts)?,
                _ => self.count(node, counts)?,
            }
        }
        let add = |sum: &mut u64, counter| *sum = sum.wrapping_add(shard.counter(counter));
        add(&mut self.losses.unfollowed, Counter::Unfollowed);
        add(&mut self.losses.unfollowed_tasks, Counter::UnfollowedTasks);
        add(&mut self.losses.skipped, Counter::Skipped);
        add(&mut self.losses.unbucketed, Counter::Unbucketed);
        add(&mut self.unranked, Counter::Unranked);
        Ok(())
    }

    /// The node for a shard's cell. `places` remembers those that are known.
    fn place<W: StableSlice>(
        &mut self,
        profile: &CallGraph<S, W>,
        shard: &PerCpuTree<W>,
        places: &mut [u32],
        wanted: u32,
    ) -> Result<u32, NoMemory> {
        let known = |places: &[u32], index: u32| {
            places
                .get(index as usize)
                .copied()
                .filter(|&node| node != NONE)
        };
        // Each round climbs to the outermost ancestor that is not known, since a stack would be large.
        for _ in 0..=DEPTHS {
            if let Some(node) = known(places, wanted) {
                return Ok(node);
            }
            let mut index = wanted;
            for _ in 0..=DEPTHS {
                let (label, parent) = match shard.content(index).ok_or(NoMemory)?.0 {
                    Content::Root(level) => (Label::Root(level), NONE),
                    Content::OtherFunctions => (Label::Overflow, UNPLACED),
                    Content::Node {
                        parent,
                        function,
                        era,
                        kind,
                    } => {
                        let node = match parent.map(|parent| (parent, known(places, parent))) {
                            None => UNPLACED,
                            Some((_, Some(node))) => node,
                            Some((parent, None)) => {
                                index = parent;
                                continue;
                            }
                        };
                        let time = profile.eras.get(era).filter(|_| era > 0).map(Local64::get);
                        match kind {
                            Kind::Backfilled => (Label::Backfilled(function, time), node),
                            Kind::Traced => (Label::Function(function, time), node),
                        }
                    }
                    Content::Row { .. } | Content::Details { .. } => return Err(NoMemory),
                };
                *places.get_mut(index as usize).ok_or(NoMemory)? = self.child(parent, label)?;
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

    fn count(&mut self, position: u32, counts: Row) -> Result<(), NoMemory> {
        let [calls, time, sleep, inverted_min, max, other_calls, other_time] = counts;
        let node = self.node(position)?;
        node.calls = node.calls.wrapping_add(calls);
        node.own.sleep = node.own.sleep.wrapping_add(sleep);
        (node.min, node.max) = (node.min.min(!inverted_min), node.max.max(max));
        if node.parent == UNPLACED {
            node.own.running = node.own.running.wrapping_add(other_time as i64);
            node.counted_running = node.counted_running.wrapping_add(time as i64);
            node.children = node.children.wrapping_add(other_calls);
            return Ok(());
        }
        node.own.running = node.own.running.wrapping_add(time as i64);
        if (other_calls, other_time) != (0, 0) {
            let overflow = self.child(position, Label::Overflow)?;
            let node = self.node(overflow)?;
            node.calls = node.calls.wrapping_add(other_calls);
            node.own.running = node.own.running.wrapping_add(other_time as i64);
        }
        Ok(())
    }

    fn add_details(&mut self, position: u32, counts: &Row) -> Result<(), NoMemory> {
        let count = |detail: Detail| counts.get(detail as usize).copied().unwrap_or(0);
        let add = |sum: &mut u64, detail| *sum = sum.wrapping_add(count(detail));
        let node = self.node(position)?;
        add(&mut node.own.runnable, Detail::Runnable);
        add(&mut node.own.interrupted, Detail::Interrupted);
        add(&mut node.extra_tracing, Detail::Tracing);
        add(&mut node.untimed, Detail::Untimed);
        node.own.longest_interrupt = node.own.longest_interrupt.max(count(Detail::Longest));
        if count(Detail::OverflowTracing) != 0 {
            let overflow = self.child(position, Label::Overflow)?;
            add(
                &mut self.node(overflow)?.extra_tracing,
                Detail::OverflowTracing,
            );
        }
        Ok(())
    }

    fn add_row(&mut self, position: u32, octave: u32, counts: &Row) -> Result<(), NoMemory> {
        let (node, known) = (
            self.nodes.get_mut(position as usize).ok_or(NoMemory)?,
            self.rows.len(),
        );
        let row = LinkedRow {
            octave,
            next: node.first_row,
            counts: Row::default(),
        };
        let place = self
            .rows
            .position((position.into(), octave.into()), || row)?;
        if place as usize == known {
            node.first_row = place;
        }
        add_counts(
            &mut self.rows.get_mut(place as usize).ok_or(NoMemory)?.counts,
            counts,
        );
        Ok(())
    }
}
