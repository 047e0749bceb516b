// SPDX-License-Identifier: MIT OR Apache-2.0

//! Pairs a task's entries with its exits, and hands the calls to a [`Visitor`].
//!
//! A task has one stack: its user calls, and above them its kernel calls.

mod account;
mod backfill;
mod costs;
mod deferred;
mod interval;
mod plain;
mod stack;
mod whole;

pub(crate) use account::Charge;
pub(crate) use costs::Costs;
pub(crate) use plain::Plain;
pub(crate) use stack::Stack;
pub(crate) use whole::Whole;

use crate::{
    calls::{Arguments, Fate, Frame, Remark, Scene, Sight, Task, Visitor},
    names::{Named, Names, Role},
    selection::Selection,
};
use rftrace_format::{pairing::OpenCalls, record::Outcome};

/// How far down the stack to look for a user call that returns out of turn.
const MAX_SEARCH: usize = 128;

/// The beginning of a call.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) named: Named,
    pub(crate) time: u64,
    pub(crate) depth: u32,
    pub(crate) arguments: Arguments<'a>,
}

pub(crate) struct Pairer<'a, V> {
    pub(crate) names: &'a mut Names,
    pub(crate) selection: &'a mut Selection,
    pub(crate) visitor: &'a mut V,
    pub(crate) costs: Costs,
    /// The kernel's calls that took less were left out, by a recorder that said so.
    pub(crate) threshold: u64,
    /// Each task as it ends, by its serial number, if a first pass has found that out.
    pub(crate) census: Vec<Task>,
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
            census: Vec::new(),
            tasks: 0,
            selected_tasks: 0,
        }
    }

    pub(crate) fn new_task(&mut self, tid: u32, pid: u32, name: String) -> Stack {
        let known = self.census.get(self.tasks as usize).cloned();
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

    /// A task whose last name is known keeps that. It is selected by either name.
    pub(crate) fn rename(&mut self, stack: &mut Stack, name: String) {
        stack.is_selected = self.selection.has_task(&stack.task, &name);
        match self.census.get(stack.task.serial as usize) {
            Some(last) => stack.is_selected |= self.selection.has_task(last, &last.name),
            None => stack.task.name = name,
        }
        stack.was_selected |= stack.is_selected;
    }

    pub(crate) fn enter_kernel(&mut self, stack: &mut Stack, entry: Entry, is_inherited: bool) {
        let mut floor = 0;
        if stack
            .kernel_top()
            .is_none_or(|top| top.depth >= entry.depth)
        {
            floor = self.make_room(stack, entry.depth);
        }
        if entry.named.role != Role::Plain {
            heed_role(stack, entry.named.role);
        }
        stack.settle(u64::MAX);
        stack.count_interrupt(entry.named.role);
        stack.advance(entry.time);
        if !is_inherited {
            let cost = self.costs.of(stack);
            stack.tracing = stack.tracing.wrapping_add(cost.outside.into());
        }
        self.push(stack, entry, |frame| {
            (frame.is_rootless, frame.is_inherited) = (floor > 0, is_inherited);
            frame.level += floor;
        });
    }

    /// `named` is missing if ftrace printed a bare brace.
    pub(crate) fn leave_kernel(
        &mut self,
        stack: &mut Stack,
        named: Option<Named>,
        (time, depth): (u64, u32),
        mut outcome: Outcome,
    ) {
        outcome.overhead = outcome.overhead.filter(|_| !self.costs.is_raw);
        if !KernelCalls(self, stack).pair(named.map(|it| it.function), depth) {
            return self.leave_unopened(stack, named, (time, depth), outcome);
        }
        self.play_waiting(stack);
        stack.settle(time);
        stack.end_windows_in_top();
        stack.advance(time);
        stack.tracing = (stack.tracing).wrapping_add(self.costs.of(stack).inside.into());
        self.pop(stack, fate(outcome), outcome);
    }

    pub(crate) fn enter_user(&mut self, stack: &mut Stack, entry: Entry, is_inherited: bool) {
        if !stack.is_out_of_kernel() {
            self.close_kernel(stack, Fate::Lost);
        }
        stack.advance(entry.time);
        self.push(stack, entry, |frame| frame.is_inherited = is_inherited);
        stack.user_frames += 1;
    }

    pub(crate) fn leave_user(
        &mut self,
        stack: &mut Stack,
        named: Named,
        time: u64,
        outcome: Outcome,
    ) {
        let is_it = |frame: &Frame| frame.named.function == named.function;
        if !stack.is_out_of_kernel() || !stack.frames.last().is_some_and(is_it) {
            self.close_kernel(stack, Fate::Lost);
            let Some(above) = stack.frames.iter().rev().take(MAX_SEARCH).position(is_it) else {
                let (named, value) = (Some(named), outcome.value);
                return self.remark(stack, time, Remark::Return { named, value });
            };
            self.close_above(stack, stack.frames.len() - above, Fate::Lost);
        }
        stack.advance(time);
        stack.user_frames -= 1;
        self.pop(stack, fate(outcome), outcome);
    }

    /// Ends the kernel's calls at the task's latest event.
    pub(crate) fn close_kernel(&mut self, stack: &mut Stack, fate: Fate) {
        self.play_waiting(stack);
        stack.settle(stack.now);
        self.close_above(stack, stack.user_frames, fate);
        stack.settle(u64::MAX);
        stack.end_windows_in_top();
        stack.floor = None;
    }

    /// Ends all calls at the task's latest event.
    pub(crate) fn close_all(&mut self, stack: &mut Stack, fate: Fate) {
        self.close_kernel(stack, fate);
        self.close_above(stack, 0, fate);
    }

    /// After a gap, the next return of an open function could be that of a later call.
    pub(crate) fn gap(&mut self, stack: &mut Stack, is_user: bool) {
        match is_user {
            true => self.close_all(stack, Fate::Lost),
            false => self.close_kernel(stack, Fate::Lost),
        }
        self.remark(stack, stack.now, Remark::Gap);
    }

    pub(crate) fn end_task(&mut self, mut stack: Stack, fate: Fate) {
        self.close_all(&mut stack, fate);
        self.selected_tasks += u64::from(stack.was_selected && stack.has_events);
        self.visitor.task_ended(Scene {
            task: &stack.task,
            names: self.names,
        });
    }

    pub(crate) fn remark(&mut self, stack: &mut Stack, time: u64, remark: Remark) {
        stack.advance(time);
        let function = match remark {
            Remark::Hit { callee: named, .. }
            | Remark::Return {
                named: Some(named), ..
            } => Some(named.function),
            _ => None,
        };
        let (sight, mut level) = self.judge(stack, function, stack.now);
        if self.selection.is_everything && stack.kernel_top().is_none() {
            level += stack.floor.unwrap_or(0);
        }
        if sight == Sight::Shown {
            let scene = Scene {
                task: &stack.task,
                names: self.names,
            };
            self.visitor.remark(scene, stack.now, level, remark);
        }
    }

    /// Prepares for a kernel call at `depth`. Returns how many unknown calls directly enclose it.
    fn make_room(&mut self, stack: &mut Stack, depth: u32) -> u32 {
        self.close_from(stack, depth);
        if stack.kernel_top().is_some() {
            return 0;
        }
        self.play_waiting(stack);
        // An interrupt can look one level too deep, but nothing looks too shallow.
        *stack
            .floor
            .insert(stack.floor.map_or(depth, |floor| floor.min(depth)))
    }

    /// Ends the kernel calls at `depth` and deeper, which returned while tracing was off.
    fn close_from(&mut self, stack: &mut Stack, depth: u32) {
        KernelCalls(self, stack).abandon_from(depth);
    }

    #[cold]
    fn close_above(&mut self, stack: &mut Stack, kept: usize, fate: Fate) {
        stack.user_frames = stack.user_frames.min(kept);
        while stack.frames.len() > kept {
            self.pop(stack, fate, Outcome::default());
        }
    }

    fn judge(&mut self, stack: &mut Stack, function: Option<u32>, time: u64) -> (Sight, u32) {
        stack.has_events = true;
        let parent = stack.frames.last();
        if self.selection.is_everything {
            return (Sight::Shown, parent.map_or(0, |parent| parent.level + 1));
        }
        let is_wanted = stack.is_selected && self.selection.has_time(time);
        self.selection
            .judge(self.names, function, parent, is_wanted)
    }

    fn push(&mut self, stack: &mut Stack, entry: Entry, adjust: impl FnOnce(&mut Frame)) {
        let Entry {
            named,
            depth,
            arguments,
            ..
        } = entry;
        let (sight, level) = self.judge(stack, Some(named.function), stack.now);
        let mut frame = Frame::new(named, stack.now, depth, (sight, level));
        stack.place(&mut frame);
        if !frame.is_interrupt {
            stack.end_interval();
        }
        adjust(&mut frame);
        if !self.selection.is_everything {
            frame.level = level;
            frame.is_rootless &= !self.selection.has_roots();
        }
        if sight == Sight::Shown {
            let (word, bit) = active_bit(named);
            if word >= stack.active.len() {
                stack.active.resize(word + 1, 0);
            }
            frame.is_outermost = stack.active[word] & bit == 0;
            stack.active[word] |= bit;
            let scene = Scene {
                task: &stack.task,
                names: self.names,
            };
            self.visitor
                .enter(scene, &mut frame, shown_top(&stack.frames), arguments);
        }
        stack.frames.push(frame);
    }

    fn pop(&mut self, stack: &mut Stack, fate: Fate, outcome: Outcome) {
        let Some((frame, ending)) = stack.end_call(fate, outcome) else {
            return;
        };
        if frame.is_outermost {
            let (word, bit) = active_bit(frame.named);
            stack.active[word] &= !bit;
        }
        if frame.sight == Sight::Shown {
            let scene = Scene {
                task: &stack.task,
                names: self.names,
            };
            (self.visitor).leave(scene, &frame, shown_top(&stack.frames), &ending);
        }
    }
}

/// The kernel's calls on a task's stack.
struct KernelCalls<'a, 'b, V>(&'a mut Pairer<'b, V>, &'a mut Stack);

impl<V: Visitor> OpenCalls for KernelCalls<'_, '_, V> {
    type Function = u32;

    fn innermost(&self) -> Option<(u32, u32)> {
        self.1
            .kernel_top()
            .map(|top| (top.named.function, top.depth))
    }

    fn abandon(&mut self) {
        (self.0).close_above(self.1, self.1.frames.len() - 1, Fate::Lost);
    }
}

fn heed_role(stack: &mut Stack, role: Role) {
    match (role, stack.frames.last_mut()) {
        (Role::Dies, _) => stack.is_dying = true,
        (Role::Resumes, Some(parent)) if parent.named.role == Role::MaySleep => {
            parent.named.role = Role::Sleeps;
        }
        _ => {}
    }
}

#[inline(always)]
fn fate(outcome: Outcome) -> Fate {
    if outcome.is_unwound {
        Fate::Unwound
    } else {
        Fate::Returned
    }
}

#[inline(always)]
fn active_bit(named: Named) -> (usize, u64) {
    (named.function as usize / 64, 1 << (named.function % 64))
}

#[inline(always)]
fn shown_top(frames: &[Frame]) -> Option<&Frame> {
    frames.last().filter(|frame| frame.sight == Sight::Shown)
}
