// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All CPUs' events in order of time, with entries and exits paired.

use crate::{
    calls::{Calls, Frame, Sighting},
    context::Context,
    lane::{Item, Lane},
    overhead::{Costs, FRACTION_BITS},
    page::Event,
    record::{Arguments, Body, Call, FunctionId, Hit, Outcome, Task, DEPTHS},
    storage::{List, NoMemory, Storage},
    tree::{Added, Assembler, Captured, Part, Step, Tree, Walk},
    word::Word,
};
use core::ops::Deref;

/// An event further ahead of the present than this is from a clock that has jumped.
const PLAUSIBLE_SKEW_NS: u64 = 1_000_000_000;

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
    /// A function was called, and then so many times more until the time given, all alike.
    Repeated(Hit, u64, u64),
    /// A call began.
    Open(Call),
    /// A call had begun before the trace. Nothing shows its return.
    Earlier(Call),
    /// A call began and returned, with nothing in between.
    Leaf(Call, Outcome),
    /// A call returned.
    Close {
        /// Which.
        call: Call,
        /// It has a duration only if the writer gave one, or its entry is known for certain.
        outcome: Outcome,
        /// Whether its opening is not the latest at this depth on this CPU.
        is_far: bool,
    },
    /// A task wrote to `trace_marker`; see [`Timeline::payload`].
    Marker {
        /// What its CPU was doing.
        context: Context,
        /// How many bytes.
        length: u16,
        /// How many of the task's calls were open.
        depth: u32,
    },
    /// A stack trace; see [`Timeline::payload`].
    Stack(Context),
    /// A kept tree begins. All its steps follow, with no other row between.
    Capture {
        /// The call that was kept.
        root: Captured,
        /// How many calls the tree holds.
        calls: u64,
        /// How many more found no room.
        omitted: u64,
        /// Where its error arose.
        origin: Option<Captured>,
    },
    /// A line of that tree, and whether its call is the origin.
    Captured(Step, bool),
    /// A tree ended here, and its beginning is gone.
    Fragment,
}

/// What the rows so far have shown for one CPU.
struct Shown<S: Storage> {
    task: Option<Task>,
    /// The serial of the latest opening at each depth.
    openings: S::List<u64>,
    trees: Assembler<S>,
}

/// The tree whose steps come next.
#[derive(Clone, Copy)]
struct Unfolding {
    /// The row that it began with.
    heading: Row,
    start: u64,
    origin: Option<u32>,
}

/// A merge of lanes.
pub struct Timeline<S: Storage, W: 'static> {
    lanes: S::List<Lane<S, W>>,
    shown: S::List<Shown<S>>,
    has_every_cpu: bool,
    calls: Calls<S>,
    entries: u64,
    latest_lane: usize,
    /// Of the latest row, if that is a call.
    arguments: Option<Arguments>,
    unfolding: Option<Unfolding>,
    walk: Walk<S>,
    /// What to subtract from the durations that readers work out.
    pub costs: Option<Costs>,
    /// Whether to turn runs of equal calls into [`RowKind::Repeated`].
    pub folds_repeats: bool,
}

impl<S: Storage, W: Deref<Target = [Word]>> Timeline<S, W> {
    /// Merges `lanes`, which are sorted by CPU. `has_every_cpu` says that there are no others.
    pub fn new(lanes: S::List<Lane<S, W>>, has_every_cpu: bool) -> Result<Self, NoMemory> {
        let shown = lanes.iter().map(|_| Shown {
            task: None,
            openings: Default::default(),
            trees: Default::default(),
        });
        Ok(Self {
            shown: List::try_collect(shown)?,
            lanes,
            has_every_cpu,
            calls: Calls::new(),
            entries: 0,
            latest_lane: 0,
            arguments: None,
            unfolding: None,
            walk: Walk::new()?,
            costs: None,
            folds_repeats: false,
        })
    }

    /// The lanes, to resume them or to see how far they have come.
    pub fn lanes(&mut self) -> &mut [Lane<S, W>] {
        &mut self.lanes
    }

    /// Starts again from the first row.
    pub fn rewind(&mut self) {
        self.lanes.iter_mut().for_each(Lane::rewind);
        for shown in self.shown.iter_mut() {
            shown.task = None;
            shown.trees.forget();
        }
        self.unfolding = None;
        self.forget_calls();
    }

    /// Forgets the open calls, as when their times are by another clock.
    pub fn forget_calls(&mut self) {
        self.calls = Calls::new();
    }

    /// The next row. An error consumes nothing.
    ///
    /// A reader of live rings passes the time from before it resumed the lanes as `horizon`. Later
    /// events wait, since another lane may yet receive an earlier one.
    pub fn next(&mut self, horizon: u64) -> Result<Option<Row>, NoMemory> {
        if let Some(row) = self.unfolding.is_some().then(|| self.next_step()).flatten() {
            return Ok(Some(row));
        }
        loop {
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
            self.latest_lane = index;
            if let Some(row) = self.take_row(index)? {
                return Ok(Some(row));
            }
        }
    }

    /// Whether the next row belongs to a tree that has been consumed already.
    pub fn is_inside_tree(&self) -> bool {
        self.unfolding.is_some() && !self.walk.has_ended()
    }

    /// The latest row's text if it is a marker, its addresses if it is a stack, or its arguments.
    pub fn payload(&self, row: &Row) -> &[u64] {
        let payload = match row.kind {
            RowKind::Marker { .. } | RowKind::Stack(_) => {
                self.lanes.get(self.latest_lane).and_then(Lane::payload)
            }
            _ => self
                .arguments
                .as_ref()
                .map(|arguments| arguments.as_slice()),
        };
        payload.unwrap_or_default()
    }

    /// Returns `None` for an item that makes no row.
    fn take_row(&mut self, index: usize) -> Result<Option<Row>, NoMemory> {
        let Some((cpu, item)) = self.peek(index) else {
            return Ok(None);
        };
        let payload = self.lanes.get(index).and_then(Lane::payload);
        self.arguments = payload.and_then(|payload| payload.try_into().ok());
        let kind = match &item {
            Item::Lost { count, .. } => {
                if let Some(shown) = self.shown.get_mut(index) {
                    shown.trees.forget();
                }
                RowKind::Lost(*count)
            }
            Item::Event(event) => match event.body {
                Body::Function(hit) if self.folds_repeats => self.fold_repeats(index, event, hit),
                Body::Function(hit) => RowKind::Function(hit),
                Body::Entry(call) => self.enter(index, cpu, event, call)?,
                Body::Exit(call) => self.leave(index, cpu, event, call, Outcome::default())?,
                Body::Return(call, outcome) => self.leave(index, cpu, event, call, outcome)?,
                Body::Marker(context, length) => RowKind::Marker {
                    context,
                    length,
                    depth: self.stack_of(event, cpu)?.next_depth().unwrap_or(0),
                },
                Body::Stack(context) => RowKind::Stack(context),
                Body::Skipped(calls) => RowKind::Skipped(calls),
                Body::TreePart(part) => return self.take_part(index, cpu, event, part),
                Body::Open(call) => {
                    self.stack_of(event, cpu)?
                        .enter(call, event.time, u64::MAX)?;
                    RowKind::Earlier(call)
                }
                Body::Unknown { .. } => {
                    self.take(index);
                    return Ok(None);
                }
            },
        };
        // These have looked past their last event, and so have taken it already.
        let is_taken = match kind {
            RowKind::Open(_) | RowKind::Repeated(..) => true,
            RowKind::Function(_) => self.folds_repeats,
            _ => false,
        };
        if !is_taken {
            self.take(index);
        }
        let task = match item {
            Item::Event(event) if !matches!(kind, RowKind::Skipped(_)) => Some(event.task),
            _ => None,
        };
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

    #[cold]
    fn take_part(
        &mut self,
        index: usize,
        cpu: u16,
        event: &Event,
        part: Part,
    ) -> Result<Option<Row>, NoMemory> {
        let (Some(lane), Some(shown)) = (self.lanes.get_mut(index), self.shown.get_mut(index))
        else {
            return Ok(None);
        };
        let added = shown.trees.add(part, lane.payload().unwrap_or_default())?;
        lane.take();
        let tree = shown.trees.tree();
        let mut heading = Row {
            cpu,
            time: event.time,
            task: event.task,
            previous_task: None,
            kind: RowKind::Fragment,
        };
        if let (Added::Whole, Some(root)) = (added, tree.root()) {
            let origin = tree.origin(|_| false);
            heading.kind = RowKind::Capture {
                root,
                calls: tree.calls().count() as u64,
                omitted: tree.omitted(),
                origin,
            };
            self.walk.start(tree);
            self.unfolding = Some(Unfolding {
                heading,
                start: event.time.saturating_sub(root.duration),
                origin: origin.map(|origin| origin.place),
            });
        }
        Ok((added != Added::Pending).then_some(heading))
    }

    #[cold]
    fn next_step(&mut self) -> Option<Row> {
        let unfolding = self.unfolding.take()?;
        let tree: Tree<'_> = self.shown.get(self.latest_lane)?.trees.tree();
        let step = self.walk.next(tree)?;
        let (call, elapsed) = match step {
            Step::Open(call) | Step::Leaf(call) => (call, 0),
            Step::Omitted(call) | Step::Close(call) => (call, call.duration),
        };
        self.arguments = tree.arguments(&call);
        self.unfolding = Some(unfolding);
        let offset = call.start.saturating_add(elapsed);
        Some(Row {
            time: unfolding.start.saturating_add(offset),
            kind: RowKind::Captured(step, unfolding.origin == Some(call.place)),
            ..unfolding.heading
        })
    }

    fn take(&mut self, index: usize) {
        self.lanes.get_mut(index).and_then(Lane::take);
    }

    fn fold_repeats(&mut self, index: usize, first: &Event, hit: Hit) -> RowKind {
        let (mut kind, mut count) = (RowKind::Function(hit), 0_u64);
        loop {
            self.take(index);
            let Some((_, Item::Event(next))) = self.peek(index) else {
                return kind;
            };
            let is_alike =
                |other: Hit| (other.function, other.caller) == (hit.function, hit.caller);
            if next.task != first.task
                || !matches!(next.body, Body::Function(other) if is_alike(other))
            {
                return kind;
            }
            count = count.saturating_add(1);
            kind = RowKind::Repeated(hit, count, next.time);
        }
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
        self.take(index);

        let shown = shown_call(call.function, &frame);
        let Some((_, Item::Event(next))) = self.peek(index) else {
            return Ok(RowKind::Open(shown));
        };
        let stayed = |task: &Task| (task.pid, task.migrations);
        match next.body.as_return() {
            Some((returned, outcome))
                if returned == call && stayed(&next.task) == stayed(&event.task) =>
            {
                let (_, outcome) = self.close(cpu, &next, call, outcome)?;
                Ok(RowKind::Leaf(shown, outcome.or_timed(&frame, &next)))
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
        outcome: Outcome,
    ) -> Result<RowKind, NoMemory> {
        let (frame, outcome) = self.close(cpu, event, call, outcome)?;
        let call = frame.map_or(call, |frame| shown_call(call.function, &frame));
        let opening = self.replace_opening(index, call.depth, 0);
        Ok(RowKind::Close {
            call,
            outcome,
            is_far: frame.is_none_or(|frame| opening != Some(frame.serial)),
        })
    }

    /// The call's frame if that is known, and its outcome with a duration. The writer's goes first:
    /// it may leave out sleep.
    #[inline]
    fn close(
        &mut self,
        cpu: u16,
        exit: &Event,
        call: Call,
        outcome: Outcome,
    ) -> Result<(Option<Frame>, Outcome), NoMemory> {
        let cost = self.costs.as_ref().map(|costs| costs.at(exit.time));
        let cost = cost.unwrap_or_default();
        let stack = self.stack_of(exit, cpu)?;
        let frame = stack.leave(call);
        let mut outcome = frame.map_or(outcome, |frame| outcome.or_timed(&frame, exit));
        let of_children = frame.map_or(0, |frame| {
            stack.overhead.wrapping_sub(frame.earlier_overhead)
        });
        let overhead = of_children.wrapping_add(cost.inside.into()) >> FRACTION_BITS;
        outcome.duration = outcome.duration.map(|time| time.saturating_sub(overhead));
        stack.overhead = stack.overhead.wrapping_add(cost.whole());
        Ok((frame, outcome))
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
                Task::ORIGIN_STEP.. => false,
                _ => self.has_every_cpu && self.lanes.iter().all(is_whole),
            };
            if !nothing_lost {
                stack.forget();
            }
        }
        Ok(stack)
    }
}

impl Outcome {
    fn or_timed(self, frame: &Frame, exit: &Event) -> Self {
        let since_entry = exit.time.saturating_sub(frame.start);
        Self {
            duration: self.duration.or(Some(since_entry)),
            ..self
        }
    }
}

fn shown_call(function: FunctionId, frame: &Frame) -> Call {
    Call {
        function,
        depth: frame.shown_depth,
    }
}
