// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All CPUs' events in order of time, with entries and exits paired.

use crate::{
    calls::{Calls, Frame, Sighting},
    lane::{Item, Lane},
    page::Event,
    record::{Body, Call, FunctionId, Hit, Task, MAX_DEPTH},
    storage::{List, NoMemory, Storage},
    word::Word,
};
use core::ops::Deref;

/// An event further ahead of the present than this is from a clock that has jumped.
const PLAUSIBLE_SKEW_NS: u64 = 1_000_000_000;

const DEPTHS: usize = MAX_DEPTH as usize + 1;

/// One line's worth of trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    /// The CPU that it happened on.
    pub cpu: u16,
    /// When, in nanoseconds.
    pub time: u64,
    /// The task that was running; nobody for a gap.
    pub task: Task,
    /// The task of this CPU's previous row, if it was another.
    pub previous_task: Option<Task>,
    /// What happened.
    pub kind: RowKind,
}

/// What a [`Row`] shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    /// This many events are missing here.
    Lost(u64),
    /// This many calls went untraced because the task's return stack was full.
    Skipped(u64),
    /// A function was called.
    Function(Hit),
    /// A call began.
    Open(Call),
    /// A call began and returned, after so many nanoseconds, with nothing in between.
    Leaf(Call, u64),
    /// A call returned.
    Close {
        /// Which.
        call: Call,
        /// After how many nanoseconds, if its entry is known for certain.
        duration: Option<u64>,
        /// Whether its opening is not the latest at this depth on this CPU.
        is_far: bool,
    },
}

/// What the rows so far have shown for one CPU.
struct Shown<S: Storage> {
    task: Option<Task>,
    /// The serial of the latest opening at each depth.
    openings: S::List<u64>,
}

/// A merge of lanes.
pub struct Timeline<S: Storage, W: 'static> {
    lanes: S::List<Lane<S, W>>,
    shown: S::List<Shown<S>>,
    has_every_cpu: bool,
    calls: Calls<S>,
    entries: u64,
}

impl<S: Storage, W: Deref<Target = [Word]>> Timeline<S, W> {
    /// Merges `lanes`, which are sorted by CPU. `has_every_cpu` says that there are no others.
    pub fn new(lanes: S::List<Lane<S, W>>, has_every_cpu: bool) -> Result<Self, NoMemory> {
        let shown = lanes.iter().map(|_| Shown {
            task: None,
            openings: Default::default(),
        });
        Ok(Self {
            shown: List::try_collect(shown)?,
            lanes,
            has_every_cpu,
            calls: Calls::new(),
            entries: 0,
        })
    }

    /// The lanes, to resume them or to see how far they have come.
    pub fn lanes(&mut self) -> &mut [Lane<S, W>] {
        &mut self.lanes
    }

    /// Starts again from the first row.
    pub fn rewind(&mut self) {
        self.lanes.iter_mut().for_each(Lane::rewind);
        self.calls = Calls::new();
        self.shown.iter_mut().for_each(|shown| shown.task = None);
    }

    /// The next row. An error consumes nothing.
    ///
    /// A reader of live rings passes the time from before it resumed the lanes as `horizon`. Later
    /// events wait, since another lane may yet receive an earlier one.
    pub fn next(&mut self, horizon: u64) -> Result<Option<Row>, NoMemory> {
        let times = self
            .lanes
            .iter_mut()
            .map(|lane| lane.peek().map(Item::time));
        let candidates = times
            .enumerate()
            .filter_map(|(index, time)| Some((time?, index)));
        let Some((time, index)) = candidates.min() else {
            return Ok(None);
        };
        if time > horizon && time.wrapping_sub(horizon) < PLAUSIBLE_SKEW_NS {
            return Ok(None);
        }
        self.take_row(index)
    }

    fn take_row(&mut self, index: usize) -> Result<Option<Row>, NoMemory> {
        let Some((cpu, item)) = self.peek(index) else {
            return Ok(None);
        };
        let (task, kind) = match item {
            Item::Lost { count, .. } => (None, RowKind::Lost(count)),
            Item::Event(event) => match event.body {
                Body::Function(hit) => (Some(event.task), RowKind::Function(hit)),
                Body::Entry(call) => (Some(event.task), self.enter(index, cpu, &event, call)?),
                Body::Exit(call) => (Some(event.task), self.leave(index, cpu, &event, call)?),
                Body::Skipped(calls) => (None, RowKind::Skipped(calls)),
                Body::Unknown { .. } => return Ok(None),
            },
        };
        // An opening has looked past its own event, and is taken already.
        if !matches!(kind, RowKind::Open(_)) {
            self.lanes.get_mut(index).and_then(Lane::take);
        }
        let previous_task = task.and_then(|task| {
            let previous = self.shown.get_mut(index)?.task.replace(task)?;
            (previous.pid != task.pid).then_some(previous)
        });
        Ok(Some(Row {
            cpu,
            time: item.time(),
            task: task.unwrap_or_default(),
            previous_task,
            kind,
        }))
    }

    fn peek(&mut self, index: usize) -> Option<(u16, Item)> {
        let lane = self.lanes.get_mut(index)?;
        Some((lane.cpu(), *lane.peek()?))
    }

    fn enter(
        &mut self,
        index: usize,
        cpu: u16,
        event: &Event,
        call: Call,
    ) -> Result<RowKind, NoMemory> {
        self.entries = self.entries.wrapping_add(1);
        let serial = self.entries;
        self.make_room_for_openings(index)?;
        let frame = self.stack_of(event, cpu)?.enter(call, event.time, serial)?;
        self.replace_opening(index, frame.shown_depth, serial);
        self.lanes.get_mut(index).and_then(Lane::take);

        let shown = shown_call(call.function, &frame);
        match self.peek(index) {
            Some((_, Item::Event(next)))
                if next.body == Body::Exit(call)
                    && (next.task.pid, next.task.migrations)
                        == (event.task.pid, event.task.migrations) =>
            {
                self.stack_of(&next, cpu)?.leave(call);
                Ok(RowKind::Leaf(shown, next.time.saturating_sub(event.time)))
            }
            _ => Ok(RowKind::Open(shown)),
        }
    }

    fn leave(
        &mut self,
        index: usize,
        cpu: u16,
        event: &Event,
        call: Call,
    ) -> Result<RowKind, NoMemory> {
        let frame = self.stack_of(event, cpu)?.leave(call);
        let call = frame.map_or(call, |frame| shown_call(call.function, &frame));
        let opening = self.replace_opening(index, call.depth, 0);
        Ok(RowKind::Close {
            call,
            duration: frame.map(|frame| event.time.saturating_sub(frame.start)),
            is_far: frame.is_none_or(|frame| opening != Some(frame.serial)),
        })
    }

    fn make_room_for_openings(&mut self, index: usize) -> Result<(), NoMemory> {
        if let Some(shown) = self.shown.get_mut(index) {
            if shown.openings.is_empty() {
                shown.openings = List::try_filled(0, DEPTHS)?;
            }
        }
        Ok(())
    }

    fn replace_opening(&mut self, index: usize, depth: u32, serial: u64) -> Option<u64> {
        let opening = self
            .shown
            .get_mut(index)?
            .openings
            .get_mut(depth as usize)?;
        Some(core::mem::replace(opening, serial))
    }

    /// The stack of the event's task, emptied if some of its events may have been lost since it was
    /// last seen: a later exit could belong to a later call.
    fn stack_of(
        &mut self,
        event: &Event,
        cpu: u16,
    ) -> Result<&mut crate::calls::Stack<S>, NoMemory> {
        let stack = self.calls.stack(&event.task, cpu)?;
        let now = Sighting {
            time: event.time,
            cpu,
            migrations: event.task.migrations,
        };
        if let Some(before) = stack.last_seen.replace(now) {
            let is_whole = |lane: &Lane<S, W>| lane.is_whole(before.time, now.time);
            let cpu_is_whole = |cpu: u16| {
                let index = self.lanes.binary_search_by_key(&cpu, Lane::cpu);
                index.is_ok_and(|index| self.lanes.get(index).is_some_and(is_whole))
            };
            let nothing_lost = match now.migrations.wrapping_sub(before.migrations) {
                0 | 1 => cpu_is_whole(now.cpu) && cpu_is_whole(before.cpu),
                _ => self.has_every_cpu && self.lanes.iter().all(is_whole),
            };
            if !nothing_lost {
                stack.forget();
            }
        }
        Ok(stack)
    }
}

fn shown_call(function: FunctionId, frame: &Frame) -> Call {
    Call {
        function,
        depth: frame.shown_depth,
    }
}
