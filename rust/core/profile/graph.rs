// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A reader's copy of some CPUs' trees, merged, with the totals worked out.

use super::{
    histogram::{self, Row, OCTAVES},
    shard::{Content, Counter, Counters, Shard},
    Profile,
};
use crate::{
    follow::Level,
    index::Indexed,
    record::{FunctionId, DEPTHS},
    storage::{sort_by_key, List, NoMemory, Storage},
    word::{Access, Steady, Word},
};
use core::cmp::Reverse;

const NONE: u32 = u32::MAX;

/// What a node stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// All the strands of one kind. That of tasks is never listed.
    Root(Level),
    /// A function, and a time at which it had its name, unless it still has.
    Function(FunctionId, Option<u64>),
    /// The same, for calls that began before the trace.
    Earlier(FunctionId, Option<u64>),
    /// The calls that found no room.
    Overflow,
}

impl Label {
    fn key(self) -> (u32, u64) {
        match self {
            Self::Root(level) => (1, level as u64),
            Self::Overflow => (2, 0),
            Self::Earlier(function, time) => (function.bits(), time.unwrap_or(u64::MAX)),
            Self::Function(function, time) => (function.bits() | 3, time.unwrap_or(u64::MAX)),
        }
    }
}

/// What is known of a node or a function. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    /// The calls that have begun.
    pub calls: u64,
    /// Their time on a CPU, with what they called.
    pub running: u64,
    /// The same without.
    pub own: u64,
    /// Their time off it, with what they called.
    pub sleep: u64,
    /// The same without.
    pub own_sleep: u64,
    /// The least, the median, the 99th percentile and the greatest of the durations of those that
    /// have ended.
    pub durations: [u64; 4],
}

/// A line of a listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    /// What it is about.
    pub label: Label,
    /// How many lines enclose it.
    pub depth: u32,
    /// Its numbers.
    pub figures: Figures,
}

/// What the figures lack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Calls that found the tree full. Overflow nodes have their count and their time.
    pub folded: u64,
    /// Calls that found no room to be followed. Overflow nodes have their count.
    pub unfollowed: u64,
    /// Calls that were too deep. Their time is their callers' own.
    pub skipped: u64,
    /// Durations that the percentiles leave out.
    pub unbucketed: u64,
}

#[derive(Clone, Copy)]
struct Node {
    label: Label,
    parent: u32,
    calls: u64,
    own: i64,
    own_sleep: u64,
    min: u64,
    max: u64,
    running: i64,
    sleep: u64,
    first_row: u32,
    /// In a walk from the heaviest child to the lightest.
    first_child: u32,
    sibling: u32,
}

#[derive(Clone, Copy)]
struct LinkedRow {
    octave: u32,
    next: u32,
    counts: Row,
}

/// A calling-context tree. A parent stands before its children.
pub struct Graph<S: Storage> {
    nodes: Indexed<S, Node>,
    rows: Indexed<S, LinkedRow>,
    losses: Losses,
}

impl<S: Storage> Default for Graph<S> {
    fn default() -> Self {
        Self {
            nodes: Default::default(),
            rows: Default::default(),
            losses: Losses::default(),
        }
    }
}

impl<S: Storage> Graph<S> {
    /// Adds what one CPU has counted so far.
    pub fn add<W: Steady>(&mut self, profile: &Profile<S, W>, cpu: u32) -> Result<(), NoMemory> {
        let Some(shard) = profile.shards.get(cpu as usize) else {
            return Ok(());
        };
        let mut places = S::List::try_filled(NONE, shard.cells() as usize)?;
        for index in 0..shard.cells() {
            match shard.content(index) {
                Some(Content::Root(_, counters) | Content::Node { counters, .. }) => {
                    let node = self.place(profile, shard, &mut places, index)?;
                    self.count(node, &counters)?;
                }
                Some(Content::Row {
                    node,
                    octave,
                    counts,
                }) => {
                    let node = self.place(profile, shard, &mut places, node)?;
                    self.add_row(node, octave, &counts)?;
                }
                None => {}
            }
        }
        let add = |sum: &mut u64, counter| *sum = sum.wrapping_add(shard.counter(counter));
        add(&mut self.losses.unfollowed, Counter::Unfollowed);
        add(&mut self.losses.skipped, Counter::Skipped);
        add(&mut self.losses.unbucketed, Counter::Unbucketed);
        Ok(())
    }

    /// What it lacks.
    pub fn losses(&self) -> Losses {
        let overflows = self
            .nodes
            .iter()
            .filter(|node| node.label == Label::Overflow);
        let calls = overflows.fold(0, |sum, node| node.calls.wrapping_add(sum));
        Losses {
            folded: calls.saturating_sub(self.losses.unfollowed),
            ..self.losses
        }
    }

    /// A line for each node, under its parent and after its heavier siblings. Sleep weighs if it `counts`.
    pub fn tree(&mut self, counts_sleep: bool) -> Result<S::List<Line>, NoMemory> {
        self.link(counts_sleep)?;
        let (mut lines, mut rows) = (S::List::default(), S::List::try_filled([0; 7], OCTAVES)?);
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
        self.walk(|node, depth| {
            let mut position = NONE;
            if !matches!(node.label, Label::Root(_)) {
                let (kind, time) = node.label.key();
                position =
                    functions.position((kind.into(), time), || Node::new(node.label, NONE))?;
                let is_recursive = path
                    .iter()
                    .take(depth as usize)
                    .any(|&outer| outer == position);
                let function = functions.get_mut(position as usize).ok_or(NoMemory)?;
                function.absorb(node, is_recursive);
                members.try_push((position, node.first_row))?;
            }
            path.get_mut(depth as usize)
                .map(|place| *place = position)
                .ok_or(NoMemory)
        })?;

        sort_by_key(&mut members, |&(position, _)| position);
        let (mut lines, mut rows) = (S::List::default(), S::List::try_filled([0; 7], OCTAVES)?);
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

    /// The node for a shard's cell. `places` remembers those that are known.
    fn place<W: Steady>(
        &mut self,
        profile: &Profile<S, W>,
        shard: &Shard<W>,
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
                let (label, parent) = match shard.content(index).ok_or(NoMemory)? {
                    Content::Root(level, _) => (Label::Root(level), NONE),
                    Content::Node {
                        parent,
                        function,
                        era,
                        is_earlier,
                        ..
                    } => {
                        let Some(node) = known(places, parent) else {
                            index = parent;
                            continue;
                        };
                        let time = profile.eras.get(era).filter(|_| era > 0).map(Word::get);
                        match is_earlier {
                            true => (Label::Earlier(function, time), node),
                            false => (Label::Function(function, time), node),
                        }
                    }
                    Content::Row { .. } => return Err(NoMemory),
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

    fn count(&mut self, position: u32, counters: &Counters) -> Result<(), NoMemory> {
        let node = self.nodes.get_mut(position as usize).ok_or(NoMemory)?;
        node.calls = node.calls.wrapping_add(counters.calls);
        node.own = node.own.wrapping_add(counters.time);
        node.own_sleep = node.own_sleep.wrapping_add(counters.sleep);
        (node.min, node.max) = (node.min.min(counters.min), node.max.max(counters.max));
        let (calls, time) = counters.overflow;
        if (calls, time) != (0, 0) {
            let overflow = self.child(position, Label::Overflow)?;
            let node = self.nodes.get_mut(overflow as usize).ok_or(NoMemory)?;
            node.calls = node.calls.wrapping_add(calls);
            node.own = node.own.wrapping_add(time);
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

    /// Works out the totals, and the order of siblings.
    fn link(&mut self, counts_sleep: bool) -> Result<(), NoMemory> {
        for node in self.nodes.iter_mut() {
            (node.running, node.sleep, node.first_child) = (node.own, node.own_sleep, NONE);
        }
        let mut order = S::List::default();
        order.try_reserve(self.nodes.len())?;
        for position in (0..self.nodes.len()).rev() {
            let node = *self.nodes.get(position).ok_or(NoMemory)?;
            if let Some(parent) = self.nodes.get_mut(node.parent as usize) {
                parent.running = parent.running.wrapping_add(node.running);
                parent.sleep = parent.sleep.wrapping_add(node.sleep);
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
            if let Some(sum) = rows.get_mut(row.octave as usize) {
                add_counts(sum, &row.counts);
            }
            next = row.next;
        }
    }
}

impl Figures {
    /// The time of the calls, with their sleep if that `counts`.
    pub fn total(&self, counts_sleep: bool) -> u64 {
        self.running
            .saturating_add(if counts_sleep { self.sleep } else { 0 })
    }
}

impl Node {
    fn new(label: Label, parent: u32) -> Self {
        Self {
            label,
            parent,
            calls: 0,
            own: 0,
            own_sleep: 0,
            min: u64::MAX,
            max: 0,
            running: 0,
            sleep: 0,
            first_row: NONE,
            first_child: NONE,
            sibling: NONE,
        }
    }

    fn absorb(&mut self, other: &Self, is_recursive: bool) {
        self.calls = self.calls.wrapping_add(other.calls);
        self.own = self.own.wrapping_add(other.own);
        self.own_sleep = self.own_sleep.wrapping_add(other.own_sleep);
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        if !is_recursive {
            self.running = self.running.wrapping_add(other.running);
            self.sleep = self.sleep.wrapping_add(other.sleep);
        }
    }

    fn figures(&self) -> Figures {
        Figures {
            calls: self.calls,
            running: self.running.max(0) as u64,
            own: self.own.max(0) as u64,
            sleep: self.sleep,
            own_sleep: self.own_sleep,
            durations: [0; 4],
        }
    }
}

fn add_counts(sum: &mut Row, counts: &Row) {
    for (sum, &count) in sum.iter_mut().zip(counts) {
        *sum = sum.wrapping_add(count);
    }
}

/// [`Figures::durations`], from `rows`, which it empties.
fn durations(min: u64, max: u64, rows: &mut [Row]) -> [u64; 4] {
    // A writer may be halfway, so a count can lie beyond the extremes.
    let used = rows.iter().rposition(|row| *row != Row::default());
    let rows = used
        .and_then(|last| rows.get_mut(..=last))
        .unwrap_or_default();
    let min = min.min(max);
    let percentile = |percent| histogram::percentile(rows, percent).max(min).min(max);
    let durations = [min, percentile(50), percentile(99), max];
    rows.fill(Row::default());
    durations
}
