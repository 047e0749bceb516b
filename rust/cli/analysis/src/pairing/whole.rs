// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls that are known only after their end: captured trees, and returns under a threshold.

use super::{heed_role, Entry, Pairer, Stack};
use crate::{
    calls::{Arguments, Fate, Remark, Visitor},
    delays::Delays,
    names::{Named, Role},
};
use rftrace_format::record::{self, Outcome, MAX_DEPTH};
use std::mem;

/// How many returns wait for those of their callers, in a trace without entries.
const MAX_WAITING: usize = 1 << 20;

/// A call that was recorded only once it had returned.
pub(crate) struct Whole {
    pub(crate) named: Named,
    pub(crate) depth: u32,
    pub(crate) start: u64,
    /// The time from entry to return, and how much of that is tracing.
    pub(crate) duration: u64,
    pub(crate) tracing: Option<u64>,
    pub(crate) fate: Fate,
    pub(crate) value: Option<u64>,
    pub(crate) arguments: Option<Box<record::Arguments>>,
    pub(crate) omitted: u64,
    pub(crate) is_origin: bool,
    /// What a captured tree says: that it interrupted its caller, and what delayed it.
    pub(crate) is_interrupt: bool,
    pub(crate) delays: Option<Box<Delays>>,
    /// How many of the calls that follow it in a list are inside it. The pairer counts them.
    pub(crate) inside: usize,
}

impl Whole {
    pub(crate) fn new(named: Named, depth: u32, start: u64, duration: u64) -> Self {
        Self {
            named,
            depth,
            start,
            duration,
            tracing: None,
            fate: Fate::Returned,
            value: None,
            arguments: None,
            omitted: 0,
            is_origin: false,
            is_interrupt: false,
            delays: None,
            inside: 0,
        }
    }

    fn end(&self) -> u64 {
        self.start.saturating_add(self.duration)
    }
}

/// Trees of calls that have returned, whose callers have not. A threshold leaves only returns, so
/// callers come after what they called.
#[derive(Default)]
pub(super) struct Waiting {
    /// In the order in which they began.
    calls: Vec<Whole>,
    /// Where each tree starts.
    roots: Vec<usize>,
}

impl Waiting {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// When the calls began and ended.
    pub(super) fn edges(&self) -> impl Iterator<Item = u64> + '_ {
        self.calls.iter().flat_map(|call| [call.start, call.end()])
    }

    /// Makes `call` the root of the latest trees that are deeper than it.
    pub(super) fn add(&mut self, mut call: Whole) {
        // An interrupt that hits the tracer itself can look one level too deep.
        let is_stray = |it: &Whole| {
            matches!(it.named.role, Role::Interrupt(_) | Role::IrqExit) && it.end() < call.start
        };
        let mut kept = self.first_deeper(call.depth);
        while (self.roots.get(kept)).is_some_and(|&root| is_stray(&self.calls[root])) {
            kept += 1;
        }
        let index = self.roots.get(kept).copied().unwrap_or(self.calls.len());
        call.inside = self.calls.len() - index;
        self.calls.insert(index, call);
        self.roots.truncate(kept);
        self.roots.push(index);
    }

    /// The index in `roots` from which all trees are deeper than `depth`.
    fn first_deeper(&self, depth: u32) -> usize {
        let is_outside = |&root: &usize| self.calls[root].depth <= depth;
        (self.roots.iter().rposition(is_outside)).map_or(0, |last| last + 1)
    }
}

/// The calls that were open as recording ended, and had passed its threshold.
#[derive(Default)]
pub(super) struct Unreturned {
    /// The outermost first.
    calls: Vec<Whole>,
    /// When a call last returned at each depth. The tracer goes on while it looks for open calls.
    returns: Vec<u64>,
}

impl Unreturned {
    fn note_return(&mut self, depth: u32, time: u64) {
        self.returns.resize(depth.min(MAX_DEPTH) as usize, 0);
        self.returns.push(time);
    }
}

impl Stack {
    /// When the first began of the waiting calls that one at `depth` would have made.
    pub(crate) fn waiting_since(&self, depth: u32) -> Option<u64> {
        let root = self.waiting.roots.get(self.waiting.first_deeper(depth))?;
        Some(self.waiting.calls[*root].start)
    }

    pub(crate) fn add_unreturned(&mut self, call: Whole) {
        self.unreturned.calls.push(call);
    }

    /// Takes the calls that were open at the end, but for those whose returns were still recorded.
    pub(crate) fn take_unreturned(&mut self) -> Vec<Whole> {
        let Unreturned { mut calls, returns } = mem::take(&mut self.unreturned);
        calls.retain(|call| {
            let mut outer = returns.iter().take(call.depth as usize + 1);
            outer.all(|&time| time <= call.start)
        });
        calls
    }
}

impl<V: Visitor> Pairer<'_, V> {
    /// Shows a captured tree, whose calls are in the order in which they began.
    pub(crate) fn play_tree(&mut self, stack: &mut Stack, mut calls: Vec<Whole>) {
        for index in (0..calls.len()).rev() {
            let (mut next, depth) = (index + 1, calls[index].depth);
            while let Some(child) = calls.get(next).filter(|it| it.depth > depth) {
                next += 1 + child.inside;
            }
            calls[index].inside = next - index - 1;
        }
        self.play(stack, &calls);
    }

    #[cold]
    pub(super) fn leave_unopened(
        &mut self,
        stack: &mut Stack,
        named: Option<Named>,
        (time, depth): (u64, u32),
        outcome: Outcome,
    ) {
        stack.floor = Some(depth);
        let value = outcome.value;
        let (Some(named), Some(duration)) = (named, outcome.duration) else {
            return self.remark(stack, time, Remark::Return { named, value });
        };
        stack.advance(time);
        stack.unreturned.note_return(depth, time);
        stack.waiting.add(Whole {
            value,
            tracing: outcome.overhead,
            ..Whole::new(named, depth, time.saturating_sub(duration), duration)
        });
        if depth <= stack.next_depth() || stack.waiting.calls.len() >= MAX_WAITING {
            self.play_waiting(stack);
        }
    }

    /// Shows `calls`, the outermost first, as still running at the trace's `end`.
    pub(crate) fn play_unreturned(&mut self, stack: &mut Stack, calls: Vec<Whole>, end: u64) {
        for call in calls.into_iter().rev() {
            stack.waiting.add(Whole {
                fate: Fate::Running,
                duration: end.saturating_sub(call.start),
                ..call
            });
        }
        self.play_waiting(stack);
    }

    pub(super) fn play_waiting(&mut self, stack: &mut Stack) {
        if !stack.waiting.is_empty() {
            let waiting = mem::take(&mut stack.waiting);
            self.play(stack, &waiting.calls);
        }
    }

    /// Shows kernel calls that are over already, and charges them with what has waited for them.
    fn play(&mut self, stack: &mut Stack, calls: &[Whole]) {
        let (now, base) = (stack.now, stack.next_depth());
        // Each with the index of the first call after it.
        let mut open: Vec<(&Whole, usize)> = Vec::new();
        stack.now = stack.frames.last().map_or(0, |parent| parent.start);
        for index in 0..=calls.len() {
            while let Some(&(last, _)) = open.last().filter(|&&(_, after)| after <= index) {
                self.end_whole(stack, last);
                open.pop();
            }
            let Some(call) = calls.get(index) else { break };
            let registers = call.arguments.as_deref().map_or(&[][..], |all| all);
            let entry = Entry {
                named: call.named,
                time: call.start,
                depth: call.depth,
                arguments: Arguments::Registers(registers),
            };
            heed_role(stack, call.named.role);
            stack.settle(call.start);
            stack.advance(call.start);
            self.push(stack, entry, |frame| {
                frame.is_origin = call.is_origin;
                frame.is_interrupt |= call.is_interrupt;
                frame.is_rootless = open.is_empty() && call.depth > base;
            });
            open.push((call, index + 1 + call.inside));
        }
        stack.advance(now);
    }

    fn end_whole(&mut self, stack: &mut Stack, call: &Whole) {
        stack.settle(call.end());
        stack.advance(call.end());
        if let Some(delays) = &call.delays {
            stack.delay(**delays);
        }
        if call.omitted > 0 {
            self.remark(stack, call.end(), Remark::Skipped(call.omitted));
        }
        let outcome = Outcome {
            value: call.value,
            duration: Some(call.duration),
            overhead: call.tracing,
            is_unwound: false,
        };
        self.pop(stack, call.fate, outcome);
    }
}
