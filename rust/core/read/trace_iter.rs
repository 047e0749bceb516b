// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! All CPUs' events in order of time, with entries and exits paired.

mod pairing;
mod row;
mod trees;

pub use row::{LineKind, TraceLine};

use crate::{
    probe::overhead::Costs,
    read::{
        calls::Calls,
        cpu_iter::{CpuIter, Item},
    },
    util::local::Local64,
};
use core::ops::Deref;
use rftrace_format::{
    record::{Arguments, Body, FunctionEvent, Outcome, Task},
    storage::{List, NoMemory, Storage},
    tree::{Assembler, Walk},
};
use trees::Unfolding;

/// An event further ahead of the present than this is from a clock that has jumped.
const PLAUSIBLE_SKEW_NS: u64 = 1_000_000_000;

/// What the rows so far have shown for one CPU.
struct Shown<S: Storage> {
    task: Option<Task>,
    /// The serial of the latest opening at each depth.
    openings: S::List<u64>,
    trees: Assembler<S>,
}

/// A merge of lanes.
pub struct TraceIterator<S: Storage, W: 'static> {
    lanes: S::List<CpuIter<S, W>>,
    shown: S::List<Shown<S>>,
    has_every_cpu: bool,
    calls: Calls<S>,
    entries: u64,
    /// The latest row, which is too large to pass around, and the lane that it is from.
    row: TraceLine,
    lane: usize,
    /// Of the latest row, if that is a call.
    arguments: Option<Arguments>,
    unfolding: Option<Unfolding>,
    walk: Walk<S>,
    /// What to subtract from the durations that readers work out.
    pub costs: Option<Costs>,
    /// Whether to turn runs of equal calls into [`LineKind::Repeated`].
    pub folds_repeats: bool,
    /// Whether depths also count the calls from before the trace.
    pub has_backfill: bool,
}

impl<S: Storage, W: Deref<Target = [Local64]>> TraceIterator<S, W> {
    /// Merges `lanes`, which are sorted by CPU. `has_every_cpu` says that there are no others.
    pub fn new(lanes: S::List<CpuIter<S, W>>, has_every_cpu: bool) -> Result<Self, NoMemory> {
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
            row: TraceLine {
                cpu: 0,
                time: 0,
                task: Task::default(),
                previous_task: None,
                kind: LineKind::Fragment,
            },
            lane: 0,
            arguments: None,
            unfolding: None,
            walk: Walk::new()?,
            costs: None,
            folds_repeats: false,
            has_backfill: false,
        })
    }

    /// The lanes, to resume them or to see how far they have come.
    pub fn lanes(&mut self) -> &mut [CpuIter<S, W>] {
        &mut self.lanes
    }

    /// Starts again from the first row.
    pub fn rewind(&mut self) {
        self.lanes.iter_mut().for_each(CpuIter::rewind);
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

    /// Moves on to the next row, if there is one. An error consumes nothing.
    ///
    /// A reader of live rings passes the time from before it resumed the lanes as `horizon`. Later
    /// events wait, since another lane may yet receive an earlier one.
    #[inline]
    pub fn advance(&mut self, horizon: u64) -> Result<bool, NoMemory> {
        if self.unfolding.is_some() && self.next_step().is_some() {
            return Ok(true);
        }
        loop {
            let mut earliest = None;
            for (index, lane) in self.lanes.iter_mut().enumerate() {
                let time = lane.peek().map(Item::time);
                if let Some(time) =
                    time.filter(|&time| earliest.is_none_or(|(least, _)| time < least))
                {
                    earliest = Some((time, index));
                }
            }
            let Some((time, index)) = earliest else {
                return Ok(false);
            };
            if time > horizon && time.wrapping_sub(horizon) < PLAUSIBLE_SKEW_NS {
                return Ok(false);
            }
            (self.row.time, self.lane) = (time, index);
            if self.take_row()? {
                return Ok(true);
            }
        }
    }

    /// The row that [`Self::advance`] has just found.
    pub fn row(&self) -> &TraceLine {
        &self.row
    }

    /// Its text if it is a marker, its addresses if it is a stack, or its arguments.
    #[inline]
    pub fn payload(&self) -> &[u64] {
        let payload = match self.row.kind {
            LineKind::Marker { .. } | LineKind::Stack(_) => {
                self.lanes.get(self.lane).and_then(CpuIter::payload)
            }
            _ => self.arguments.as_ref().map(|words| words.as_slice()),
        };
        payload.unwrap_or_default()
    }

    /// Whether the next row belongs to a tree that has been consumed already.
    pub fn is_inside_tree(&self) -> bool {
        self.unfolding.is_some() && !self.walk.has_ended()
    }

    /// Returns whether the lane's item makes a row.
    #[inline(always)]
    fn take_row(&mut self) -> Result<bool, NoMemory> {
        let Some(lane) = self.lanes.get_mut(self.lane) else {
            return Ok(false);
        };
        self.row.cpu = lane.cpu();
        self.arguments = None;
        if let Some(arguments) = lane.payload().and_then(|words| words.try_into().ok()) {
            self.arguments = Some(arguments);
        }
        let event = match lane.peek() {
            Some(Item::Event(event)) => event,
            Some(&Item::Lost { count, .. }) => {
                if let Some(shown) = self.shown.get_mut(self.lane) {
                    shown.trees.forget();
                }
                return Ok(self.take_gap(LineKind::Lost(count)));
            }
            None => return Ok(false),
        };
        self.row.task = event.task;
        match event.body {
            Body::Function(hit) => self.take_calls(hit),
            Body::Entry(call) => self.enter(call)?,
            Body::Exit(call) => self.leave(call, Outcome::default())?,
            Body::Return(call, outcome) => self.leave(call, outcome)?,
            Body::Marker(context, length) => {
                let depth = self.stack_at(self.row.time)?.next_depth().unwrap_or(0);
                self.take_as(LineKind::Marker {
                    context,
                    length,
                    depth,
                });
            }
            Body::Stack(context) => self.take_as(LineKind::Stack(context)),
            Body::Open(call) => {
                let time = self.row.time;
                self.stack_at(time)?.enter(call, time, u64::MAX)?;
                self.take_as(LineKind::Earlier(call));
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

    #[inline(always)]
    fn note_task(&mut self) {
        self.row.previous_task = None;
        if let Some(shown) = self.shown.get_mut(self.lane) {
            if shown.task.is_some_and(|task| task.pid != self.row.task.pid) {
                self.row.previous_task = shown.task;
            }
            shown.task = Some(self.row.task);
        }
    }

    #[inline(always)]
    fn take(&mut self) {
        if let Some(lane) = self.lanes.get_mut(self.lane) {
            lane.take();
        }
    }

    #[cold]
    fn take_as(&mut self, kind: LineKind) {
        self.row.kind = kind;
        self.take();
    }

    /// A gap always makes a row, which is nobody's.
    #[cold]
    fn take_gap(&mut self, kind: LineKind) -> bool {
        (self.row.task, self.row.previous_task) = (Task::default(), None);
        self.take_as(kind);
        true
    }

    /// Takes a `function` event, and those that repeat it if they are to be folded.
    #[inline(always)]
    fn take_calls(&mut self, hit: FunctionEvent) {
        self.row.kind = LineKind::Function(hit);
        self.take();
        let mut count = 0_u64;
        while let Some(time) = self.folds_repeats.then(|| self.repeat_of(hit)).flatten() {
            count = count.saturating_add(1);
            self.take_as(LineKind::Repeated(hit, count, time));
        }
    }

    /// The time of the lane's next event, if that is the same call again.
    fn repeat_of(&mut self, hit: FunctionEvent) -> Option<u64> {
        let Item::Event(next) = self.lanes.get_mut(self.lane)?.peek()? else {
            return None;
        };
        let is_alike =
            |other: FunctionEvent| (other.function, other.caller) == (hit.function, hit.caller);
        let repeats = matches!(next.body, Body::Function(other) if is_alike(other));
        (repeats && next.task == self.row.task).then_some(next.time)
    }
}
