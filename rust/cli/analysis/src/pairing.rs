// SPDX-License-Identifier: MIT OR Apache-2.0

//! Pairs a task's entries with its exits, and hands the calls to a [`Visitor`].
//!
//! A task has one stack: its user calls, and above them its kernel calls.

mod account;
mod backfill;
mod callers;
mod completed;
mod costs;
mod deferred;
mod fast_path;
mod interval;
mod stack;
mod trace_events;

pub(crate) use account::Charge;
pub(crate) use completed::{CapturedTree, CompletedCall};
pub(crate) use costs::Costs;
pub(crate) use fast_path::FastPath;
pub(crate) use stack::Stack;

use crate::{
    calls::{
        Arguments, EndReason, InstantEvent, OpenCall, Placement, Task, TaskContext, Visibility,
        Visitor,
    },
    names::{FunctionRef, Names, Role},
    selection::Selection,
};
use rftrace_format::{pairing::OpenCalls, record::Outcome};
use rustc_hash::FxHashSet;

/// How far down the stack to look for a user call that returns out of turn.
const MAX_SEARCH: usize = 128;

/// The beginning of a call.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) func: FunctionRef,
    pub(crate) time: u64,
    pub(crate) depth: u32,
    pub(crate) arguments: Arguments<'a>,
}

/// The return of a kernel call.
#[derive(Clone, Copy)]
pub(crate) struct Exit {
    /// `None` if ftrace printed a bare brace.
    pub(crate) func: Option<FunctionRef>,
    pub(crate) time: u64,
    pub(crate) depth: u32,
    pub(crate) outcome: Outcome,
}

/// Turns the entries and exits of all tasks into calls, and hands the selected ones to a visitor.
pub(crate) struct Pairer<'a, V> {
    pub(crate) names: &'a mut Names,
    pub(crate) selection: &'a mut Selection,
    pub(crate) visitor: &'a mut V,
    pub(crate) costs: Costs,
    /// The recording's `tracing_thresh` in nanoseconds, or 0.
    pub(crate) threshold: u64,
    /// The durations in records leave out sleep, so the timestamps count instead.
    pub(crate) ignores_durations: bool,
    /// Each task's last name and ids, by its serial number, if there has been a first pass.
    pub(crate) final_tasks: Vec<Task>,
    /// Their ids in the recorder's pid namespace, unless that is the initial one.
    pub(crate) local_ids: FxHashSet<u32>,
    /// How many tasks there have been, and how many of those that have ended were selected.
    tasks: u64,
    pub(crate) selected_tasks: u64,
}

impl<'a, V: Visitor> Pairer<'a, V> {
    pub(crate) fn new(
        names: &'a mut Names,
        selection: &'a mut Selection,
        visitor: &'a mut V,
    ) -> Self {
        Self {
            names,
            selection,
            visitor,
            costs: Costs::default(),
            threshold: 0,
            ignores_durations: false,
            final_tasks: Vec::new(),
            local_ids: FxHashSet::default(),
            tasks: 0,
            selected_tasks: 0,
        }
    }

    pub(crate) fn new_task(&mut self, tid: u32, pid: u32, name: String) -> Stack {
        let known = self.final_tasks.get(self.tasks as usize).cloned();
        let task = known.unwrap_or_else(|| Task {
            serial: self.tasks,
            tid,
            pid,
            ..Task::default()
        });
        self.tasks += 1;
        let mut stack = Stack {
            task,
            has_threshold: self.threshold > 0,
            ..Stack::default()
        };
        self.rename(&mut stack, name);
        stack
    }

    /// Renames a task, unless its last name is known from the first pass. Either name can select
    /// it.
    pub(crate) fn rename(&mut self, stack: &mut Stack, name: String) {
        stack.is_selected = self.selection.has_task(&stack.task, &name);
        match self.final_tasks.get(stack.task.serial as usize) {
            Some(last) => stack.is_selected |= self.selection.has_task(last, &last.name),
            None => stack.task.name = name,
        }
        stack.was_selected |= stack.is_selected;
    }

    pub(crate) fn enter_kernel(&mut self, stack: &mut Stack, entry: Entry, is_backfilled: bool) {
        let mut base_depth = 0;
        if stack
            .kernel_top()
            .is_none_or(|top| top.depth >= entry.depth)
        {
            base_depth = self.unwind_to(stack, entry.depth);
        }
        if entry.func.role != Role::Ordinary {
            apply_role(stack, entry.func.role);
        }
        stack.apply_deferred(u64::MAX);
        stack.count_interrupt(entry.func.role);
        stack.advance(entry.time);
        if !is_backfilled {
            let cost = self.costs.of(stack);
            stack.tracing = stack.tracing.wrapping_add(cost.outside.into());
        }
        self.push(stack, entry, |frame| {
            (frame.has_unknown_callers, frame.is_backfilled) = (base_depth > 0, is_backfilled);
            frame.level += base_depth;
        });
    }

    pub(crate) fn leave_kernel(&mut self, stack: &mut Stack, mut exit: Exit) {
        exit.outcome.overhead = exit.outcome.overhead.filter(|_| !self.costs.is_raw);
        exit.outcome.duration = exit.outcome.duration.filter(|_| !self.ignores_durations);
        let Exit {
            func,
            time,
            depth,
            outcome,
        } = exit;
        let mut calls = KernelCalls {
            pairer: self,
            stack,
        };
        if !calls.pair(func.map(|it| it.function), depth) {
            return self.leave_unopened(stack, exit);
        }
        self.emit_pending(stack);
        stack.apply_deferred(time);
        stack.end_interrupts_in_top();
        stack.advance(time);
        stack.tracing = (stack.tracing).wrapping_add(self.costs.of(stack).inside.into());
        self.pop(stack, end_reason(outcome), outcome, None);
    }

    pub(crate) fn enter_user(&mut self, stack: &mut Stack, entry: Entry, is_backfilled: bool) {
        if !stack.is_out_of_kernel() {
            self.close_kernel(stack, EndReason::Lost);
        }
        stack.advance(entry.time);
        if !is_backfilled {
            stack.tracing = stack
                .tracing
                .wrapping_add(self.names.cost(entry.func).outside.into());
        }
        self.push(stack, entry, |frame| frame.is_backfilled = is_backfilled);
        stack.user_frames += 1;
    }

    pub(crate) fn leave_user(
        &mut self,
        stack: &mut Stack,
        func: FunctionRef,
        time: u64,
        outcome: Outcome,
        fetched_result: Option<Box<[u64]>>,
    ) {
        let is_it = |frame: &OpenCall| frame.func.function == func.function;
        if !stack.is_out_of_kernel() || !stack.frames.last().is_some_and(is_it) {
            self.close_kernel(stack, EndReason::Lost);
            let Some(above) = stack.frames.iter().rev().take(MAX_SEARCH).position(is_it) else {
                let (func, value) = (Some(func), outcome.value);
                return self.instant_event(
                    stack,
                    time,
                    InstantEvent::UnmatchedReturn { func, value },
                );
            };
            self.close_above(stack, stack.frames.len() - above, EndReason::Lost);
        }
        stack.advance(time);
        stack.user_frames -= 1;
        stack.tracing = stack
            .tracing
            .wrapping_add(self.names.cost(func).inside.into());
        self.pop(stack, end_reason(outcome), outcome, fetched_result);
    }

    /// Ends the innermost user call at the task's latest event, if it is of `func`.
    pub(crate) fn miss_return(&mut self, stack: &mut Stack, func: FunctionRef) {
        let top = stack.frames[..stack.user_frames].last();
        if top.is_some_and(|top| top.func.function == func.function) {
            self.close_kernel(stack, EndReason::Lost);
            self.close_above(stack, stack.user_frames - 1, EndReason::Lost);
        }
    }

    /// Shows a task under its last name from the start. The name that it has now can still select it.
    pub(crate) fn give_last_name(&mut self, stack: &mut Stack, name: &str) {
        stack.is_selected |= self.selection.has_task(&stack.task, name);
        stack.was_selected |= stack.is_selected;
        stack.task.name = name.into();
    }

    /// Ends the kernel's calls at the task's latest event.
    pub(crate) fn close_kernel(&mut self, stack: &mut Stack, reason: EndReason) {
        self.emit_pending(stack);
        stack.apply_deferred(stack.now);
        self.close_above(stack, stack.user_frames, reason);
        stack.apply_deferred(u64::MAX);
        stack.end_interrupts_in_top();
        (stack.base_depth, stack.callers) = Default::default();
    }

    /// Ends all calls at the task's latest event.
    pub(crate) fn close_all(&mut self, stack: &mut Stack, reason: EndReason) {
        self.close_kernel(stack, reason);
        self.close_above(stack, 0, reason);
    }

    /// Ends the open calls at a gap, since the next return of an open function could be that of a
    /// later call.
    pub(crate) fn gap(&mut self, stack: &mut Stack, is_user: bool) {
        if is_user {
            self.close_all(stack, EndReason::Lost)
        } else {
            self.close_kernel(stack, EndReason::Lost)
        }
        stack.values = Default::default();
        self.instant_event(stack, stack.now, InstantEvent::Gap);
    }

    pub(crate) fn end_task(&mut self, mut stack: Stack, reason: EndReason) {
        self.emit_open_tree(&mut stack);
        self.close_all(&mut stack, reason);
        self.emit_trace_events(&mut stack, u64::MAX);
        self.selected_tasks += u64::from(stack.was_selected && stack.has_events);
        self.visitor.task_ended(TaskContext {
            task: &stack.task,
            names: self.names,
        });
    }

    pub(crate) fn instant_event(&mut self, stack: &mut Stack, time: u64, instant: InstantEvent) {
        stack.advance(time);
        let function = match instant {
            InstantEvent::Function { callee: func, .. }
            | InstantEvent::UnmatchedReturn {
                func: Some(func), ..
            } => Some(func.function),
            _ => None,
        };
        let placement = self.classify(stack, function, stack.now);
        let level = self.instant_level(stack, placement);
        if placement.visibility == Visibility::Shown {
            let cx = TaskContext {
                task: &stack.task,
                names: self.names,
            };
            self.visitor.instant_event(cx, stack.now, level, instant);
        }
    }

    /// An instant event outside all known calls is indented for the unknown ones.
    fn instant_level(&self, stack: &Stack, placement: Placement) -> u32 {
        let is_outside = self.selection.is_everything && stack.kernel_top().is_none();
        placement.level + stack.base_depth.filter(|_| is_outside).unwrap_or(0)
    }

    /// Prepares for a kernel call at `depth`. Returns how many unknown calls directly enclose it.
    fn unwind_to(&mut self, stack: &mut Stack, depth: u32) -> u32 {
        self.close_from(stack, depth);
        if stack.kernel_top().is_some() {
            return 0;
        }
        self.emit_pending(stack);
        // Keep the least depth seen: an interrupt that hits the tracer is recorded one level too
        // deep, but no call is ever recorded too shallow.
        *stack.base_depth.insert(
            stack
                .base_depth
                .map_or(depth, |base_depth| base_depth.min(depth)),
        )
    }

    /// Ends the kernel calls at `depth` and deeper, which returned while tracing was off.
    fn close_from(&mut self, stack: &mut Stack, depth: u32) {
        let mut calls = KernelCalls {
            pairer: self,
            stack,
        };
        calls.abandon_from(depth);
    }

    #[cold]
    fn close_above(&mut self, stack: &mut Stack, kept: usize, reason: EndReason) {
        stack.user_frames = stack.user_frames.min(kept);
        while stack.frames.len() > kept {
            self.pop(stack, reason, Outcome::default(), None);
        }
    }

    fn classify(&mut self, stack: &mut Stack, function: Option<u32>, time: u64) -> Placement {
        stack.has_events = true;
        self.place(stack, function, time)
    }

    fn place(&mut self, stack: &Stack, function: Option<u32>, time: u64) -> Placement {
        let parent = stack.frames.last();
        if self.selection.is_everything {
            return Placement::shown_in(parent);
        }
        let is_wanted = stack.is_selected && self.selection.has_time(time);
        self.selection.classify(
            self.names,
            function,
            parent.map(OpenCall::placement),
            is_wanted,
        )
    }

    fn push(&mut self, stack: &mut Stack, entry: Entry, adjust: impl FnOnce(&mut OpenCall)) {
        let Entry {
            func,
            depth,
            arguments,
            ..
        } = entry;
        self.emit_trace_events(stack, stack.now);
        let placement = self.classify(stack, Some(func.function), stack.now);
        let mut frame = OpenCall::new(func, stack.now, depth, placement);
        stack.assign_context(&mut frame);
        if !frame.is_interrupt {
            stack.end_interval();
        }
        adjust(&mut frame);
        if !self.selection.is_everything {
            frame.level = placement.level;
            frame.has_unknown_callers &= !self.selection.has_roots();
        }
        let callers = stack.callers.take_for(&frame);
        if placement.visibility == Visibility::Shown {
            let (word, bit) = active_bit(func);
            if word >= stack.active.len() {
                stack.active.resize(word + 1, 0);
            }
            frame.is_outermost = stack.active[word] & bit == 0;
            stack.active[word] |= bit;
            let cx = TaskContext {
                task: &stack.task,
                names: self.names,
            };
            if let Some(callers) = callers {
                self.visitor.callers(cx, &mut frame, &callers);
            }
            self.visitor
                .enter(cx, &mut frame, shown_top(&stack.frames), arguments);
        }
        stack.frames.push(frame);
    }

    fn pop(
        &mut self,
        stack: &mut Stack,
        reason: EndReason,
        outcome: Outcome,
        fetched_result: Option<Box<[u64]>>,
    ) {
        self.emit_trace_events(stack, stack.now.saturating_add(1));
        let Some((frame, mut ending)) = stack.end_call(reason, outcome) else {
            return;
        };
        ending.fetched_result = fetched_result;
        if frame.is_outermost {
            let (word, bit) = active_bit(frame.func);
            stack.active[word] &= !bit;
        }
        if frame.visibility == Visibility::Shown {
            let cx = TaskContext {
                task: &stack.task,
                names: self.names,
            };
            (self.visitor).leave(cx, &frame, shown_top(&stack.frames), &ending);
        }
    }
}

/// The kernel's calls on a task's stack, for the pairing rules that the module uses too.
struct KernelCalls<'a, 'b, V> {
    pairer: &'a mut Pairer<'b, V>,
    stack: &'a mut Stack,
}

impl<V: Visitor> OpenCalls for KernelCalls<'_, '_, V> {
    type Function = u32;

    fn innermost(&self) -> Option<(u32, u32)> {
        self.stack
            .kernel_top()
            .map(|top| (top.func.function, top.depth))
    }

    fn abandon(&mut self) {
        let kept = self.stack.frames.len() - 1;
        self.pairer.close_above(self.stack, kept, EndReason::Lost);
    }
}

fn apply_role(stack: &mut Stack, role: Role) {
    match (role, stack.frames.last_mut()) {
        (Role::Dies, _) => stack.is_dying = true,
        (Role::Resumes, Some(parent)) if parent.func.role == Role::MaySleep => {
            parent.func.role = Role::Sleeps;
        }
        _ => {}
    }
}

#[inline(always)]
fn end_reason(outcome: Outcome) -> EndReason {
    if outcome.is_unwound {
        EndReason::Unwound
    } else {
        EndReason::Returned
    }
}

#[inline(always)]
fn active_bit(func: FunctionRef) -> (usize, u64) {
    (func.function as usize / 64, 1 << (func.function % 64))
}

#[inline(always)]
fn shown_top(frames: &[OpenCall]) -> Option<&OpenCall> {
    frames
        .last()
        .filter(|frame| frame.visibility == Visibility::Shown)
}
