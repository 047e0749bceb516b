// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`CompletedCall`] is a call that is known only after its end: one of a captured tree, or a
//! return under a threshold. Such calls are put in order of their entries, and then pushed and
//! popped like any other.

use super::{apply_role, Entry, Exit, Pairer, Stack};
use crate::{
    calls::{Arguments, EndReason, InstantEvent, TaskContext, Visitor},
    delays::Delays,
    names::{FunctionRef, Role},
    schedule::TreeWait,
    values::Recorded,
};
use rftrace_format::record::{self, Outcome, MAX_DEPTH};
use rftrace_format::record::{Call, FunctionId};
use std::mem;

/// How many returns wait for those of their callers, in a trace without entries.
const MAX_PENDING: usize = 1 << 20;

/// A call that was recorded only once it had returned.
pub(crate) struct CompletedCall {
    pub(crate) func: FunctionRef,
    pub(crate) depth: u32,
    pub(crate) start: u64,
    /// The time from entry to return, and how much of that is tracing.
    pub(crate) duration: u64,
    pub(crate) tracing: Option<u64>,
    pub(crate) reason: EndReason,
    pub(crate) value: Option<u64>,
    pub(crate) arguments: Option<Box<record::Arguments>>,
    /// The words of its fetched values.
    pub(crate) values: Option<Box<[u64]>>,
    pub(crate) omitted: u64,
    pub(crate) is_origin: bool,
    /// What a captured tree says: that it interrupted its caller, and what delayed it.
    pub(crate) is_interrupt: bool,
    pub(crate) delays: Option<Box<Delays>>,
    /// How many of the calls that follow it in a list are inside it. The pairer counts them.
    pub(crate) inside: usize,
}

impl CompletedCall {
    pub(crate) fn new(func: FunctionRef, depth: u32, start: u64, duration: u64) -> Self {
        Self {
            func,
            depth,
            start,
            duration,
            tracing: None,
            reason: EndReason::Returned,
            value: None,
            arguments: None,
            values: None,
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

/// A tree of the `capture` tracer.
pub(crate) struct CapturedTree {
    /// The same for all trees that are stored of one call.
    pub(crate) id: u64,
    /// In the order in which they began.
    pub(crate) calls: Vec<CompletedCall>,
    /// Empty unless the visitor wants them.
    pub(crate) waits: Vec<TreeWait>,
}

/// Trees of calls that have returned, whose callers have not. A threshold leaves only returns, so
/// callers come after what they called.
#[derive(Default)]
pub(super) struct PendingCalls {
    /// In the order in which they began.
    calls: Vec<CompletedCall>,
    /// Where each tree starts.
    roots: Vec<usize>,
}

impl PendingCalls {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    /// When the calls began and ended.
    pub(super) fn edges(&self) -> impl Iterator<Item = u64> + '_ {
        self.calls.iter().flat_map(|call| [call.start, call.end()])
    }

    /// Makes `call` the root of the latest trees that are deeper than it.
    pub(super) fn add(&mut self, mut call: CompletedCall) {
        // An interrupt that hits the tracer itself can look one level too deep.
        let is_misplaced = |it: &CompletedCall| {
            matches!(it.func.role, Role::Interrupt(_) | Role::IrqExit) && it.end() < call.start
        };
        let mut kept = self.first_deeper(call.depth);
        while (self.roots.get(kept)).is_some_and(|&root| is_misplaced(&self.calls[root])) {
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
    calls: Vec<CompletedCall>,
    /// When a call last returned at each depth. Recording goes on while the module lists the open
    /// calls, so a listed one may have returned after all.
    returns: Vec<u64>,
}

impl Unreturned {
    fn note_return(&mut self, depth: u32, time: u64) {
        self.returns.resize(depth.min(MAX_DEPTH) as usize, 0);
        self.returns.push(time);
    }
}

impl Stack {
    /// When the earliest pending call began that a call at `depth` would have made.
    pub(crate) fn pending_since(&self, depth: u32) -> Option<u64> {
        let root = self.pending.roots.get(self.pending.first_deeper(depth))?;
        Some(self.pending.calls[*root].start)
    }

    pub(crate) fn add_unreturned(&mut self, call: CompletedCall) {
        self.unreturned.calls.push(call);
    }

    /// Takes the calls that were open at the end, but for those whose returns were still recorded.
    pub(crate) fn take_unreturned(&mut self) -> Vec<CompletedCall> {
        let Unreturned { mut calls, returns } = mem::take(&mut self.unreturned);
        calls.retain(|call| {
            let mut outer = returns.iter().take(call.depth as usize + 1);
            outer.all(|&time| time <= call.start)
        });
        calls
    }
}

impl<V: Visitor> Pairer<'_, V> {
    /// Shows a tree. One whose root is still open is held back, since a later one may replace it.
    pub(crate) fn add_tree(&mut self, stack: &mut Stack, tree: CapturedTree) {
        stack.open_tree.take_if(|earlier| earlier.id == tree.id);
        if tree
            .calls
            .first()
            .is_none_or(|root| root.reason.is_complete())
        {
            return self.emit_tree(stack, tree);
        }
        self.emit_open_tree(stack);
        stack.open_tree = Some(tree.into());
    }

    pub(super) fn emit_open_tree(&mut self, stack: &mut Stack) {
        if let Some(tree) = stack.open_tree.take() {
            self.emit_tree(stack, *tree);
        }
    }

    fn emit_tree(&mut self, stack: &mut Stack, tree: CapturedTree) {
        let mut calls = tree.calls;
        for index in (0..calls.len()).rev() {
            let (mut next, depth) = (index + 1, calls[index].depth);
            while let Some(child) = calls.get(next).filter(|it| it.depth > depth) {
                next += 1 + child.inside;
            }
            calls[index].inside = next - index - 1;
        }
        self.emit(stack, &calls);
        // A root that is shown keeps its waits, also those after the selected time.
        let has_root = (calls.first()).is_some_and(|root| self.selection.has_time(root.start));
        for wait in &tree.waits {
            if stack.is_selected && (has_root || self.selection.has_time(wait.start)) {
                let (task, names) = (&stack.task, &*self.names);
                self.visitor.tree_wait(TaskContext { task, names }, wait);
            }
        }
    }

    #[cold]
    pub(super) fn leave_unopened(&mut self, stack: &mut Stack, exit: Exit) {
        let Exit {
            func,
            time,
            depth,
            outcome,
        } = exit;
        stack.base_depth = Some(depth);
        let value = outcome.value;
        let (Some(func), Some(duration)) = (func, outcome.duration) else {
            return self.instant_event(stack, time, InstantEvent::UnmatchedReturn { func, value });
        };
        stack.advance(time);
        stack.unreturned.note_return(depth, time);
        stack.pending.add(CompletedCall {
            value,
            values: stack.values.take(Call {
                function: FunctionId::new(func.id),
                depth,
            }),
            tracing: outcome.overhead,
            ..CompletedCall::new(func, depth, time.saturating_sub(duration), duration)
        });
        if depth <= stack.next_depth() || stack.pending.calls.len() >= MAX_PENDING {
            self.emit_pending(stack);
        }
    }

    /// Shows `calls`, the outermost first, as still running at the trace's `end`.
    pub(crate) fn emit_unreturned(
        &mut self,
        stack: &mut Stack,
        calls: Vec<CompletedCall>,
        end: u64,
    ) {
        for call in calls.into_iter().rev() {
            stack.pending.add(CompletedCall {
                reason: EndReason::Running,
                duration: end.saturating_sub(call.start),
                ..call
            });
        }
        self.emit_pending(stack);
    }

    pub(super) fn emit_pending(&mut self, stack: &mut Stack) {
        if !stack.pending.is_empty() {
            let pending = mem::take(&mut stack.pending);
            self.emit(stack, &pending.calls);
        }
    }

    /// Pushes and pops kernel calls that are over already, and applies the charges that were
    /// deferred for them.
    fn emit(&mut self, stack: &mut Stack, calls: &[CompletedCall]) {
        let (now, base) = (stack.now, stack.next_depth());
        // The calls that are pushed, each with the index in `calls` of the first that is not inside
        // it.
        let mut open: Vec<(&CompletedCall, usize)> = Vec::new();
        stack.now = stack.frames.last().map_or(0, |parent| parent.start);
        for index in 0..=calls.len() {
            while let Some(&(last, _)) = open.last().filter(|&&(_, after)| after <= index) {
                self.end_completed(stack, last);
                open.pop();
            }
            let Some(call) = calls.get(index) else { break };
            let registers = call.arguments.as_deref().map_or(&[][..], |all| all);
            let values = call.values.as_deref().unwrap_or_default();
            let fetched = (Recorded { registers, values }, call.start);
            let entry = Entry {
                func: call.func,
                time: call.start,
                depth: call.depth,
                arguments: Arguments::of(&fetched),
            };
            apply_role(stack, call.func.role);
            stack.apply_deferred(call.start);
            stack.advance(call.start);
            self.push(stack, entry, |frame| {
                frame.is_origin = call.is_origin;
                frame.is_interrupt |= call.is_interrupt;
                frame.has_unknown_callers = open.is_empty() && call.depth > base;
            });
            open.push((call, index + 1 + call.inside));
        }
        stack.advance(now);
    }

    fn end_completed(&mut self, stack: &mut Stack, call: &CompletedCall) {
        stack.apply_deferred(call.end());
        stack.advance(call.end());
        if let Some(delays) = &call.delays {
            stack.delay(delays);
        }
        if call.omitted > 0 {
            self.instant_event(stack, call.end(), InstantEvent::Skipped(call.omitted));
        }
        let outcome = Outcome {
            value: call.value,
            duration: Some(call.duration),
            overhead: call.tracing,
            is_unwound: false,
        };
        self.pop(stack, call.reason, outcome, None);
    }
}
