// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Folding`] chooses the lines of a tree: those that explain its time, those that explain its
//! error, or all.

use super::{
    account::is_schedulers,
    nodes::{children_of, duration, sum, Node},
};
use rftrace_format::{
    glob,
    record::FunctionId,
    sched::Interrupt,
    tree::{Captured, Entry},
};

/// Calls are opened if they took at least the root's duration divided by this.
const NOTABLE_SHARE: u64 = 10;
/// Neighbours that together took less than the root's duration divided by this get no line.
const NEGLIGIBLE_SHARE: u64 = 20;
/// So many notable calls of one function are a loop. Fewer are if they are deep, and so take many lines.
const MIN_ITERATIONS: usize = 3;
const MIN_DEEP_LEVELS: u32 = 4;

/// Of a longer run of calls beside an error, only the first `RUN_HEAD` and the last `RUN_TAIL` are
/// shown.
const LONGEST_RUN: usize = 100;
const RUN_HEAD: usize = 12;
const RUN_TAIL: usize = 6;

/// Bookkeeping that is everywhere and explains no error.
const NOISE: [&str; 14] = [
    "_raw_*lock*",
    "*rcu_read_*lock*",
    "rcu_all_qs",
    "rcu_is_watching",
    "__cond_resched",
    "__might_*",
    "preempt_count_*",
    "mutex_lock",
    "mutex_unlock",
    "down_read",
    "up_read",
    "down_write",
    "up_write",
    "__local_bh_*",
];

/// What a tree is to explain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    Everything,
    Time,
    Error,
}

/// Some children of a call, by their indices, and how they are shown.
pub(super) enum Row {
    /// Calls of one function or interrupts of one source, summed, with their children below.
    Opened(Vec<usize>),
    /// The same, as one line.
    Closed(Vec<usize>),
    /// Various calls, as one line.
    Folded(Vec<usize>),
    /// They count only in the last line of their caller.
    Hidden(Vec<usize>),
}

pub(super) struct Folding<'p> {
    pub(super) nodes: &'p [Node],
    pub(super) subject: Subject,
    pub(super) name_of: &'p dyn Fn(FunctionId) -> String,
    /// Whether a call is shown however quick it was, and so are its callers.
    pub(super) is_wanted: &'p dyn Fn(&Captured) -> bool,
    /// Whether a call has returned the root's error.
    pub(super) has_failed: &'p dyn Fn(&Captured) -> bool,
}

/// What the iterations of a loop have in common.
#[derive(Clone, Copy, PartialEq)]
enum Callee {
    Function(FunctionId),
    Interrupt(Option<Interrupt>),
}

impl Folding<'_> {
    /// The least duration that is opened.
    pub(super) fn notable(&self) -> u64 {
        self.nodes[0].entry.duration() / NOTABLE_SHARE
    }

    /// Less time than this is not worth a line.
    pub(super) fn negligible(&self) -> u64 {
        match self.subject {
            Subject::Time => self.nodes[0].entry.duration() / NEGLIGIBLE_SHARE,
            Subject::Everything | Subject::Error => 0,
        }
    }

    /// The children of all `parents`.
    pub(super) fn rows(&self, parents: &[usize]) -> Vec<Row> {
        let children = parents.iter().flat_map(|&it| children_of(self.nodes, it));
        let (children, callless): (Vec<_>, Vec<_>) =
            children.partition(|&index| match self.nodes[index].entry {
                Entry::Call(_) | Entry::Folded(_) => true,
                _ => self.nodes[index].traced_calls > 0,
            });
        let mut rows = match self.subject {
            Subject::Everything => children.iter().map(|&index| self.whole(index)).collect(),
            Subject::Time => self.rows_by_time(&children),
            Subject::Error => self.rows_by_error(&children),
        };
        rows.push(Row::Hidden(callless));
        rows
    }

    fn whole(&self, index: usize) -> Row {
        match self.nodes[index].entry {
            Entry::Folded(_) => Row::Folded(vec![index]),
            _ => Row::Opened(vec![index]),
        }
    }

    fn holds_wanted(&self, index: usize) -> bool {
        let inside = &self.nodes[index..self.nodes[index].end];
        inside
            .iter()
            .any(|it| matches!(it.entry, Entry::Call(call) if (self.is_wanted)(&call)))
    }

    /// Each function that took notable time stands where it was first called. The rest is folded.
    fn rows_by_time(&self, children: &[usize]) -> Vec<Row> {
        let mut groups = self.groups(children);
        groups.retain(|group| {
            duration(self.nodes, group) >= self.notable() || self.holds_wanted(group[0])
        });
        groups.sort_by_key(|group| group[0]);
        let mut grouped = groups.concat();
        grouped.sort_unstable();
        let is_cheap = |index: &usize| grouped.binary_search(index).is_err();
        let mut cheap = children.iter().copied().filter(is_cheap).peekable();
        let mut rows = Vec::new();
        for group in groups {
            let before = std::iter::from_fn(|| cheap.next_if(|&index| index < group[0]));
            rows.extend(self.cheap_rows(before.collect()));
            rows.push(if self.only_sleeps(&group) {
                Row::Closed(group)
            } else {
                Row::Opened(group)
            });
        }
        rows.extend(self.cheap_rows(cheap.collect()));
        rows
    }

    /// Groups by callee. Notable calls are kept from quick ones, so that an outlier stays in sight.
    fn groups(&self, children: &[usize]) -> Vec<Vec<usize>> {
        let (mut alone, mut loops) = (Vec::new(), Vec::<((Callee, bool), Vec<usize>)>::new());
        for &index in children {
            let entry = self.nodes[index].entry;
            let is_notable = entry.duration() >= self.notable();
            let key = match entry {
                _ if self.holds_wanted(index) => {
                    alone.push(index);
                    continue;
                }
                Entry::Call(call) => (Callee::Function(call.function), is_notable),
                Entry::Interrupt(it) => (Callee::Interrupt(it.source), is_notable),
                _ => continue,
            };
            match loops.iter_mut().find(|(known, _)| *known == key) {
                Some((_, group)) => group.push(index),
                None => loops.push((key, vec![index])),
            }
        }
        let mut groups = Vec::new();
        for ((_, is_notable), group) in loops {
            if is_notable && group.len() < MIN_ITERATIONS && !self.is_deep(group[0]) {
                alone.extend(group);
            } else {
                groups.push(group);
            }
        }
        groups.extend(alone.into_iter().map(|index| vec![index]));
        groups
    }

    fn is_deep(&self, index: usize) -> bool {
        let deep = self.nodes[index].entry.depth() + MIN_DEEP_LEVELS;
        let mut inside = self.nodes[index..self.nodes[index].end].iter();
        inside.any(|it| it.entry.depth() > deep && it.entry.duration() >= self.notable())
    }

    /// Whether these are calls of the scheduler, in which the task itself did nothing notable.
    fn only_sleeps(&self, group: &[usize]) -> bool {
        let Entry::Call(call) = self.nodes[group[0]].entry else {
            return false;
        };
        let sleep = sum(self.nodes, group, |node| node.sleep);
        is_schedulers(&(self.name_of)(call.function))
            && duration(self.nodes, group).saturating_sub(sleep) < self.notable()
    }

    /// An interrupt that is not opened shows only in the delays of the call that it hit.
    fn cheap_rows(&self, run: Vec<usize>) -> [Row; 2] {
        let (interrupts, calls): (Vec<_>, Vec<_>) = run
            .into_iter()
            .partition(|&index| matches!(self.nodes[index].entry, Entry::Interrupt(_)));
        let function = |&index: &usize| match self.nodes[index].entry {
            Entry::Call(call) => Some(call.function),
            _ => None,
        };
        let first = calls.first().and_then(function);
        let row = if duration(self.nodes, &calls) < self.negligible().max(1) {
            Row::Hidden(calls)
        } else if first.is_some() && calls.iter().all(|index| function(index) == first) {
            Row::Closed(calls)
        } else {
            Row::Folded(calls)
        };
        [row, Row::Hidden(interrupts)]
    }

    /// The calls with the error are opened. Their neighbours show what had been done by then.
    fn rows_by_error(&self, children: &[usize]) -> Vec<Row> {
        let is_opened = |index: usize| {
            let entry = self.nodes[index].entry;
            matches!(entry, Entry::Call(call) if (self.has_failed)(&call))
                || self.holds_wanted(index)
        };
        let mut children = children.to_vec();
        children
            .retain(|&it| is_opened(it) || !matches!(self.nodes[it].entry, Entry::Interrupt(_)));
        let row = |&index: &usize| match self.nodes[index].entry {
            _ if is_opened(index) => Some(Row::Opened(vec![index])),
            Entry::Call(call) if !self.is_noise(call.function) => Some(Row::Closed(vec![index])),
            Entry::Folded(_) if self.nodes[index].calls > 0 => Some(Row::Folded(vec![index])),
            _ => None,
        };
        let mut rows = Vec::new();
        for run in children.chunk_by(|&a, &b| !is_opened(a) && !is_opened(b)) {
            if !self.is_long(run) {
                rows.extend(run.iter().filter_map(row));
                continue;
            }
            let (head, rest) = run.split_at(RUN_HEAD);
            let (middle, tail) = rest.split_at(rest.len() - RUN_TAIL);
            rows.extend(head.iter().filter_map(row));
            rows.push(Row::Folded(middle.to_vec()));
            rows.extend(tail.iter().filter_map(row));
        }
        rows
    }

    fn is_noise(&self, function: FunctionId) -> bool {
        let name = (self.name_of)(function);
        let matches = |pattern: &&str| glob::matches(pattern.as_bytes(), name.as_bytes());
        NOISE.iter().any(matches)
    }

    /// Whether a run would take many lines. Repeats of one call take one.
    fn is_long(&self, run: &[usize]) -> bool {
        let shape = |&index: &usize| match self.nodes[index].entry {
            Entry::Call(call) => Some((call.function, self.nodes[index].calls)),
            _ => None,
        };
        let has_folded = run.iter().any(|index| shape(index).is_none());
        let longest = if has_folded {
            RUN_HEAD + RUN_TAIL + 1
        } else {
            LONGEST_RUN
        };
        run.len() > longest && run.iter().any(|index| shape(index) != shape(&run[0]))
    }
}
