// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`TraceIterator`] merges all CPUs' events by time, pairs entries with exits, and yields a
//! [`TraceLine`] for each line of text.

mod line;
mod pairing;
mod trees;

pub use line::{LineKind, TraceLine};

use crate::{
    probe::overhead::Costs,
    read::{
        cpu_iter::{CpuIter, Item},
        task_stacks::{TaskStacks, BACKFILLED},
    },
    util::local::Local64,
};
use core::ops::Deref;
use rftrace_format::{
    page::PAGE_WORDS,
    record::{Body, FunctionEvent, Outcome, Task},
    storage::{List, NoMemory, Storage},
    tree::{Assembler, Walk},
};
use trees::CurrentTree;

/// An event further ahead of the present than this is from a clock that has jumped.
const PLAUSIBLE_SKEW_NS: u64 = 1_000_000_000;

/// What the lines so far have shown for one CPU.
struct CpuOutput<S: Storage> {
    task: Option<Task>,
    /// For each depth, the serial of the call whose opening line came last.
    openings: S::List<u64>,
    trees: Assembler<S>,
}

/// A merge of [`CpuIter`]s. The work of each step happens in [`Self::advance`].
pub struct TraceIterator<S: Storage, W: 'static> {
    cpus: S::List<CpuIter<S, W>>,
    /// One for each of `cpus`.
    shown: S::List<CpuOutput<S>>,
    has_every_cpu: bool,
    stacks: TaskStacks<S>,
    /// How many entries have been read. It numbers the calls.
    entries: u64,
    /// The current line. It is built in place, since copying it would show in the cost of a line.
    line: TraceLine,
    /// The index of the CPU that the line is from.
    current: usize,
    /// A copy of the line's payload, since looking at the next record can replace the page.
    payload: S::List<u64>,
    payload_words: usize,
    current_tree: Option<CurrentTree>,
    walk: Walk<S>,
    /// The overhead to subtract from durations, if any.
    pub costs: Option<Costs>,
    /// Whether to turn runs of equal calls into [`LineKind::Repeated`].
    pub folds_repeats: bool,
    /// Whether depths also count the calls from before the trace.
    pub has_backfill: bool,
    /// Whether to fill in [`TraceLine::next_time`].
    pub finds_next_time: bool,
}

impl<S: Storage, W: Deref<Target = [Local64]>> TraceIterator<S, W> {
    /// Merges `cpus`, which are sorted by CPU. `has_every_cpu` says that no CPU is left out.
    pub fn new(cpus: S::List<CpuIter<S, W>>, has_every_cpu: bool) -> Result<Self, NoMemory> {
        let shown = cpus.iter().map(|_| CpuOutput {
            task: None,
            openings: Default::default(),
            trees: Default::default(),
        });
        Ok(Self {
            shown: List::try_collect(shown)?,
            cpus,
            has_every_cpu,
            stacks: TaskStacks::new(),
            entries: 0,
            line: TraceLine {
                cpu: 0,
                time: 0,
                task: Task::default(),
                previous_task: None,
                call_context: None,
                return_address: None,
                next_time: 0,
                kind: LineKind::Fragment,
            },
            current: 0,
            payload: List::try_filled(0, PAGE_WORDS)?,
            payload_words: 0,
            current_tree: None,
            walk: Walk::new()?,
            costs: None,
            folds_repeats: false,
            has_backfill: false,
            finds_next_time: false,
        })
    }

    /// Each CPU's iterator, to resume it or to see how far it has come.
    pub fn cpus_mut(&mut self) -> &mut [CpuIter<S, W>] {
        &mut self.cpus
    }

    /// Starts again from the first line.
    pub fn rewind(&mut self) {
        self.cpus.iter_mut().for_each(CpuIter::rewind);
        for shown in self.shown.iter_mut() {
            shown.task = None;
            shown.trees.forget();
        }
        self.current_tree = None;
        self.forget_calls();
    }

    /// Forgets the open calls. Their start times mean nothing after a change of clock.
    pub fn forget_calls(&mut self) {
        self.stacks = TaskStacks::new();
    }

    /// Moves on to the next line, and returns whether there is one. An error consumes nothing.
    ///
    /// A reader of live rings passes as `horizon` the time from before it resumed the CPUs'
    /// iterators. Later events wait, since another CPU may yet deliver an earlier one.
    #[inline]
    pub fn advance(&mut self, horizon: u64) -> Result<bool, NoMemory> {
        if self.current_tree.is_some() && self.next_step().is_some() {
            return Ok(true);
        }
        loop {
            let Some((time, index)) = self.earliest() else {
                return Ok(false);
            };
            if time > horizon && time.wrapping_sub(horizon) < PLAUSIBLE_SKEW_NS {
                return Ok(false);
            }
            (self.line.time, self.current) = (time, index);
            if self.take_line()? {
                if self.finds_next_time {
                    self.find_next_time();
                }
                return Ok(true);
            }
        }
    }

    /// The time of the earliest item that has not been taken, and the index of its CPU.
    #[inline(always)]
    fn earliest(&mut self) -> Option<(u64, usize)> {
        let mut earliest = None;
        for (index, iter) in self.cpus.iter_mut().enumerate() {
            let time = iter.peek().map(Item::time);
            if let Some(time) = time.filter(|&time| earliest.is_none_or(|(least, _)| time < least))
            {
                earliest = Some((time, index));
            }
        }
        earliest
    }

    #[cold]
    #[inline(never)]
    fn find_next_time(&mut self) {
        self.line.next_time = self.earliest().map_or(0, |(time, _)| time);
    }

    /// The line that [`Self::advance`] has just found.
    pub fn line(&self) -> &TraceLine {
        &self.line
    }

    /// The line's payload: a marker's text, a stack's addresses, an event's fields, or a call's
    /// arguments.
    #[inline]
    pub fn payload(&self) -> &[u64] {
        self.payload.get(..self.payload_words).unwrap_or_default()
    }

    /// Whether the next line belongs to a tree whose records have been consumed already.
    pub fn is_inside_tree(&self) -> bool {
        self.current_tree.is_some() && !self.walk.has_ended()
    }

    /// Takes the current CPU's next item, and returns whether it makes a line.
    #[inline(always)]
    fn take_line(&mut self) -> Result<bool, NoMemory> {
        let Some(iter) = self.cpus.get_mut(self.current) else {
            return Ok(false);
        };
        self.line.cpu = iter.cpu();
        (self.payload_words, self.line.call_context) = (0, None);
        self.line.return_address = None;
        if iter.has_extras() {
            self.line.return_address = iter.return_address();
            self.payload_words = copy(iter.payload(), &mut self.payload);
            self.line.call_context = iter.call_context();
        }
        let event = match iter.peek() {
            Some(Item::Event(event)) => event,
            Some(&Item::Lost { count, .. }) => {
                if let Some(shown) = self.shown.get_mut(self.current) {
                    shown.trees.forget();
                }
                return Ok(self.take_gap(LineKind::Lost(count)));
            }
            None => return Ok(false),
        };
        self.line.task = event.task;
        match event.body {
            Body::Function(event) => self.take_calls(event),
            Body::Entry(call) => self.enter(call)?,
            Body::Exit(call) => self.leave(call, Outcome::default())?,
            Body::Return(call, outcome) => self.leave(call, outcome)?,
            Body::Marker(context, length) => {
                let depth = self.next_depth()?;
                self.take_as(LineKind::Marker {
                    context,
                    length,
                    depth,
                });
            }
            Body::TraceEvent(context, id) => {
                let depth = self.next_depth()?;
                self.take_as(LineKind::TraceEvent { context, id, depth });
            }
            Body::Stack(context) | Body::Callers(context) => self.take_as(LineKind::Stack(context)),
            Body::Open(call) => {
                let time = self.line.time;
                self.stack_at(time)?.enter(call, time, BACKFILLED)?;
                self.take_as(LineKind::Backfilled(call));
            }
            Body::Skipped(calls) => return Ok(self.take_gap(LineKind::Skipped(calls))),
            Body::TreePart(part) => return self.take_part(part),
            Body::Overhead(nanoseconds, _) => {
                self.take_overhead(nanoseconds)?;
                return Ok(false);
            }
            _ => {
                self.take();
                return Ok(false);
            }
        }
        self.note_task();
        Ok(true)
    }

    /// The depth at which a call of the line's task would be shown.
    #[cold]
    fn next_depth(&mut self) -> Result<u32, NoMemory> {
        Ok(self.stack_at(self.line.time)?.next_depth().unwrap_or(0))
    }

    #[inline(always)]
    fn note_task(&mut self) {
        self.line.previous_task = None;
        if let Some(shown) = self.shown.get_mut(self.current) {
            if shown
                .task
                .is_some_and(|task| task.pid != self.line.task.pid)
            {
                self.line.previous_task = shown.task;
            }
            shown.task = Some(self.line.task);
        }
    }

    #[inline(always)]
    fn take(&mut self) {
        if let Some(iter) = self.cpus.get_mut(self.current) {
            iter.take();
        }
    }

    #[cold]
    fn take_as(&mut self, kind: LineKind) {
        self.line.kind = kind;
        self.take();
    }

    /// Takes a gap, whose line belongs to no task. Returns `true`, for the line that it makes.
    #[cold]
    fn take_gap(&mut self, kind: LineKind) -> bool {
        (self.line.task, self.line.previous_task) = (Task::default(), None);
        self.take_as(kind);
        true
    }

    /// Takes a `function` event, and those that repeat it if they are to be folded.
    #[inline(always)]
    fn take_calls(&mut self, event: FunctionEvent) {
        self.line.kind = LineKind::Function(event);
        self.take();
        let mut count = 0_u64;
        while let Some(time) = self.folds_repeats.then(|| self.repeat_of(event)).flatten() {
            count = count.saturating_add(1);
            self.take_as(LineKind::Repeated(event, count, time));
        }
    }

    /// The time of the current CPU's next event, if that is the same call again.
    fn repeat_of(&mut self, event: FunctionEvent) -> Option<u64> {
        let Item::Event(next) = self.cpus.get_mut(self.current)?.peek()? else {
            return None;
        };
        let is_alike =
            |other: FunctionEvent| (other.function, other.caller) == (event.function, event.caller);
        let repeats = matches!(next.body, Body::Function(other) if is_alike(other));
        (repeats && next.task == self.line.task).then_some(next.time)
    }
}

/// Copies `words` to the start of `buffer`, and returns how many they are.
#[inline(never)]
fn copy(words: &[u64], buffer: &mut [u64]) -> usize {
    let pairs = buffer.iter_mut().zip(words);
    pairs.map(|(copy, &word)| *copy = word).count()
}
