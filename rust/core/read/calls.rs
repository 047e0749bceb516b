// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Each task's open calls, as the module's text learns of them.
//!
//! A writer changes its task's depth in one instruction and reserves the record in another. An
//! interrupt in between records its calls one level too deep. So while nothing of a task has been
//! lost, recorded depths only identify frames, and the depth shown comes from the frames below.

use rftrace_format::{
    empty_levels::EmptyLevels,
    pairing::OpenCalls,
    record::{Call, FunctionId},
    storage::{List, NoMemory, Storage},
};

/// Bounds the memory of a reader that stays open while tasks come and go.
const MAX_TASKS: usize = 1 << 15;

/// When and where a task was seen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LastSeen {
    pub(crate) time: u64,
    pub(crate) cpu: u16,
    pub(crate) migrations: u32,
}

/// A call that has begun.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    recorded: Call,
    pub(crate) shown_depth: u32,
    pub(crate) start: u64,
    /// Its stack's `overhead` when it began.
    pub(crate) earlier_overhead: u64,
    /// Its stack's `shown` when it began.
    pub(crate) earlier_shown: u64,
    /// Tells this call from every other.
    pub(crate) serial: u64,
}

/// One task's open calls.
pub(crate) struct Stack<S: Storage> {
    key: u64,
    pub(crate) last_seen: Option<LastSeen>,
    /// What tracing has cost the task so far, as far as that is subtracted.
    pub(crate) overhead: u64,
    /// The sum of the corrected durations of its calls, each without those inside it.
    pub(crate) shown: u64,
    /// Only the first `open` are in use.
    frames: S::List<Frame>,
    open: usize,
    /// The depth of a call with no known frame below it, if an exit has revealed it.
    floor: Option<u32>,
    pub(crate) empty_levels: EmptyLevels,
}

impl<S: Storage> Stack<S> {
    /// Forgets the open calls, because they may have returned unseen.
    pub(crate) fn forget(&mut self) {
        (self.open, self.floor, self.empty_levels) = Default::default();
    }

    #[inline(always)]
    fn top(&self) -> Option<&Frame> {
        self.frames.get(self.open.wrapping_sub(1))
    }

    /// Whether the task is inside a call from before the trace.
    #[inline(always)]
    pub(crate) fn is_backfilled(&self) -> bool {
        let outermost = self.frames.first().filter(|_| self.open > 0);
        outermost.is_some_and(|frame| frame.serial == u64::MAX)
    }

    /// The depth at which a call would be shown now, if that is known.
    pub(crate) fn next_depth(&self) -> Option<u32> {
        let below_top = self.top().map(|top| top.shown_depth.saturating_add(1));
        below_top.or(self.floor)
    }

    /// Returns the depth to show the call at.
    #[inline(always)]
    pub(crate) fn enter(&mut self, call: Call, start: u64, serial: u64) -> Result<u32, NoMemory> {
        self.abandon_from(call.depth);
        let depth = match self.open {
            0 => self.empty_levels.correct(call.depth),
            _ => call.depth,
        };
        let frame = Frame {
            recorded: call,
            shown_depth: depth.min(self.next_depth().unwrap_or(u32::MAX)),
            start,
            earlier_overhead: self.overhead,
            earlier_shown: self.shown,
            serial,
        };
        match self.frames.get_mut(self.open) {
            Some(unused) => *unused = frame,
            None => self.frames.try_push(frame)?,
        }
        self.open = self.open.wrapping_add(1);
        Ok(frame.shown_depth)
    }

    /// Returns the depth to show the call at, and its frame if its entry is known.
    #[inline(always)]
    pub(crate) fn leave(&mut self, call: Call) -> (u32, Option<Frame>) {
        let is_paired = self.pair(Some(call.function), call.depth);
        let frame = self.top().filter(|_| is_paired).copied();
        self.open = self.open.wrapping_sub(is_paired.into());
        let depth = match frame {
            Some(frame) => frame.shown_depth,
            None => self.empty_levels.correct(call.depth),
        };
        if self.open == 0 {
            self.floor = Some(depth);
        }
        (depth, frame)
    }
}

impl<S: Storage> OpenCalls for Stack<S> {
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
pub(crate) struct Calls<S: Storage> {
    /// Sorted by key.
    stacks: S::List<Stack<S>>,
    /// Where the latest was found, and so the next one most likely is.
    latest: usize,
}

impl<S: Storage> Calls<S> {
    pub(crate) fn new() -> Self {
        Self {
            stacks: Default::default(),
            latest: 0,
        }
    }

    /// The stack of a task that is running on `cpu`.
    #[inline(always)]
    pub(crate) fn stack(&mut self, pid: u32, cpu: u16) -> Result<&mut Stack<S>, NoMemory> {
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
        self.stacks.try_push(Stack {
            key,
            last_seen: None,
            overhead: 0,
            shown: 0,
            frames: Default::default(),
            open: 0,
            floor: None,
            empty_levels: EmptyLevels::default(),
        })?;
        // Pids mostly rise, so this mostly moves nothing.
        for later in (index..self.stacks.len().saturating_sub(1)).rev() {
            self.stacks.swap(later, later.saturating_add(1));
        }
        Ok(index)
    }

    /// Forgets tasks with no open call first, then those seen longest ago.
    fn forget_older_half(&mut self) -> Result<(), NoMemory> {
        let worth = |stack: &Stack<S>| {
            let time = stack.last_seen.map(|seen| seen.time);
            (stack.open > 0, time, stack.key)
        };
        let mut worths = S::List::try_collect(self.stacks.iter().map(worth))?;
        rftrace_format::storage::sort_by_key(&mut worths, |&worth| worth);
        let median = worths.get(worths.len() / 2).copied();

        let mut kept = S::List::default();
        kept.try_reserve(MAX_TASKS)?;
        let worthy = self
            .stacks
            .iter_mut()
            .filter(|stack| Some(worth(stack)) >= median);
        kept.try_extend(worthy.map(|stack| Stack {
            frames: core::mem::take(&mut stack.frames),
            ..*stack
        }))?;
        self.stacks = kept;
        Ok(())
    }
}
