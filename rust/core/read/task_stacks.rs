// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`TaskStacks`] holds each task's open calls while a trace is read, to pair exits with entries.
//!
//! A writer changes its task's depth in one instruction and reserves the record in another. An
//! interrupt in between records its calls one level too deep. So while none of a task's records is
//! lost, the recorded depth only identifies a call, and the depth shown is one more than that of
//! the enclosing call.

use rftrace_format::{
    empty_levels::EmptyLevels,
    pairing::OpenCalls,
    record::{Call, FunctionId},
    storage::{sort_by_key, List, NoMemory, Storage},
};

/// Bounds the memory of a reader that stays open while tasks come and go.
const MAX_TASKS: usize = 1 << 15;

/// The serial of every call that began before the trace.
pub(crate) const BACKFILLED: u64 = u64::MAX;

/// When and where a task was seen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LastSeen {
    pub(crate) time: u64,
    pub(crate) cpu: u16,
    pub(crate) migrations: u32,
}

/// A call whose entry has been read, and whose exit has not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenCall {
    recorded: Call,
    pub(crate) shown_depth: u32,
    pub(crate) start: u64,
    /// [`TaskStack::overhead`] at the entry.
    pub(crate) overhead_at_entry: u64,
    /// [`TaskStack::shown_time`] at the entry.
    pub(crate) shown_time_at_entry: u64,
    /// Identifies the call among all that the reader has seen, unless it is [`BACKFILLED`].
    pub(crate) serial: u64,
}

/// One task's open calls.
pub(crate) struct TaskStack<S: Storage> {
    key: u64,
    pub(crate) last_seen: Option<LastSeen>,
    /// The tracing overhead of the task's calls so far, in the units of a `Cost`.
    pub(crate) overhead: u64,
    /// The sum of the corrected durations of the task's outermost finished calls, at each level
    /// that is still open. Its growth during a call is the time shown for that call's children.
    pub(crate) shown_time: u64,
    /// Only the first `open` are in use.
    calls: S::List<OpenCall>,
    open: usize,
    /// The depth of a call that no open call encloses, once an exit has revealed it.
    base_depth: Option<u32>,
    pub(crate) empty_levels: EmptyLevels,
}

impl<S: Storage> TaskStack<S> {
    /// Forgets the open calls, because their exits may have been lost.
    pub(crate) fn forget(&mut self) {
        (self.open, self.base_depth, self.empty_levels) = Default::default();
    }

    #[inline(always)]
    fn top(&self) -> Option<&OpenCall> {
        self.calls.get(self.open.wrapping_sub(1))
    }

    /// Whether the task is inside a call from before the trace.
    #[inline(always)]
    pub(crate) fn is_backfilled(&self) -> bool {
        let outermost = self.calls.first().filter(|_| self.open > 0);
        outermost.is_some_and(|entry| entry.serial == BACKFILLED)
    }

    /// The depth at which a call would be shown now, if that is known.
    pub(crate) fn next_depth(&self) -> Option<u32> {
        let inside_top = self.top().map(|top| top.shown_depth.saturating_add(1));
        inside_top.or(self.base_depth)
    }

    /// Opens a call, and returns the depth to show it at.
    #[inline(always)]
    pub(crate) fn enter(&mut self, call: Call, start: u64, serial: u64) -> Result<u32, NoMemory> {
        self.abandon_from(call.depth);
        let depth = match self.open {
            0 => self.empty_levels.correct(call.depth),
            _ => call.depth,
        };
        let entry = OpenCall {
            recorded: call,
            shown_depth: depth.min(self.next_depth().unwrap_or(u32::MAX)),
            start,
            overhead_at_entry: self.overhead,
            shown_time_at_entry: self.shown_time,
            serial,
        };
        match self.calls.get_mut(self.open) {
            Some(unused) => *unused = entry,
            None => self.calls.try_push(entry)?,
        }
        self.open = self.open.wrapping_add(1);
        Ok(entry.shown_depth)
    }

    /// Closes a call. Returns the depth to show it at, and its entry if that was read.
    #[inline(always)]
    pub(crate) fn leave(&mut self, call: Call) -> (u32, Option<OpenCall>) {
        let is_paired = self.pair(Some(call.function), call.depth);
        let entry = self.top().filter(|_| is_paired).copied();
        self.open = self.open.wrapping_sub(is_paired.into());
        let depth = match entry {
            Some(entry) => entry.shown_depth,
            None => self.empty_levels.correct(call.depth),
        };
        if self.open == 0 {
            self.base_depth = Some(depth);
        }
        (depth, entry)
    }
}

impl<S: Storage> OpenCalls for TaskStack<S> {
    type Function = FunctionId;

    #[inline(always)]
    fn innermost(&self) -> Option<(FunctionId, u32)> {
        self.top()
            .map(|top| (top.recorded.function, top.recorded.depth))
    }

    #[inline(always)]
    fn abandon(&mut self) {
        self.open = self.open.wrapping_sub(1);
    }
}

/// The stacks of all tasks.
pub(crate) struct TaskStacks<S: Storage> {
    /// Sorted by key.
    stacks: S::List<TaskStack<S>>,
    /// The index of the latest hit. Consecutive records mostly belong to one task.
    latest: usize,
}

impl<S: Storage> TaskStacks<S> {
    pub(crate) fn new() -> Self {
        Self {
            stacks: Default::default(),
            latest: 0,
        }
    }

    /// The stack of a task that is running on `cpu`.
    #[inline(always)]
    pub(crate) fn stack(&mut self, pid: u32, cpu: u16) -> Result<&mut TaskStack<S>, NoMemory> {
        // Idle tasks share a pid, and never migrate.
        let key = match pid {
            0 => u64::from(cpu),
            pid => u64::from(pid) << 16,
        };
        if self
            .stacks
            .get(self.latest)
            .is_none_or(|stack| stack.key != key)
        {
            self.latest = self.find(key)?;
        }
        self.stacks.get_mut(self.latest).ok_or(NoMemory)
    }

    #[inline(never)]
    fn find(&mut self, key: u64) -> Result<usize, NoMemory> {
        let found = self.stacks.binary_search_by_key(&key, |stack| stack.key);
        found.or_else(|_| self.insert(key))
    }

    #[cold]
    fn insert(&mut self, key: u64) -> Result<usize, NoMemory> {
        if self.stacks.len() >= MAX_TASKS {
            self.forget_older_half()?;
        }
        let index = self.stacks.partition_point(|stack| stack.key < key);
        self.stacks.try_push(TaskStack {
            key,
            last_seen: None,
            overhead: 0,
            shown_time: 0,
            calls: Default::default(),
            open: 0,
            base_depth: None,
            empty_levels: EmptyLevels::default(),
        })?;
        // Move the new stack into place. Pids mostly rise, so it is mostly there already.
        for later in (index..self.stacks.len().saturating_sub(1)).rev() {
            self.stacks.swap(later, later.saturating_add(1));
        }
        Ok(index)
    }

    /// Forgets tasks with no open call first, then those seen longest ago.
    fn forget_older_half(&mut self) -> Result<(), NoMemory> {
        let priority = |stack: &TaskStack<S>| {
            let time = stack.last_seen.map(|seen| seen.time);
            (stack.open > 0, time, stack.key)
        };
        let mut priorities = S::List::try_collect(self.stacks.iter().map(priority))?;
        sort_by_key(&mut priorities, |&priority| priority);
        let median = priorities.get(priorities.len() / 2).copied();

        let mut kept = S::List::default();
        kept.try_reserve(MAX_TASKS)?;
        let survivors = self
            .stacks
            .iter_mut()
            .filter(|stack| Some(priority(stack)) >= median);
        kept.try_extend(survivors.map(|stack| TaskStack {
            calls: core::mem::take(&mut stack.calls),
            ..*stack
        }))?;
        self.stacks = kept;
        Ok(())
    }
}
