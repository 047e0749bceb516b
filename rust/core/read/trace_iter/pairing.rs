// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rows of entries and exits. Each method is about the task, the CPU and the time that the row
//! has been given, and takes the events that it uses.

use super::{LineKind, TraceIterator};
use crate::{
    read::{
        calls::{Frame, LastSeen, Stack},
        cpu_iter::{CpuIter, Item},
    },
    util::local::Local64,
};
use core::ops::Deref;
use rftrace_format::{
    cost::FRACTION_BITS,
    empty_levels::EmptyLevels,
    page::Event,
    record::{Body, Call, Outcome, Task, DEPTHS},
    storage::{List, NoMemory, Storage},
};

impl<S: Storage, W: Deref<Target = [Local64]>> TraceIterator<S, W> {
    #[inline]
    pub(super) fn enter(&mut self, call: Call) -> Result<(), NoMemory> {
        self.entries = self.entries.wrapping_add(1);
        let (serial, time) = (self.entries, self.row.time);
        self.make_room_for_openings()?;
        let depth = self.stack_at(time)?.enter(call, time, serial)?;
        self.replace_opening(depth, serial);
        self.take();

        let shown = Call { depth, ..call };
        self.row.kind = LineKind::Open(shown);
        while let Some(nanoseconds) = self.next_overhead() {
            self.take_overhead(nanoseconds)?;
        }
        if let Some((end, mut outcome)) = self.return_of(call) {
            self.close(end, call, &mut outcome)?;
            outcome.duration = outcome.duration.or(Some(end.saturating_sub(time)));
            self.row.kind = LineKind::Leaf(shown, outcome);
            self.take();
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn leave(&mut self, call: Call, mut outcome: Outcome) -> Result<(), NoMemory> {
        let (depth, frame) = self.close(self.row.time, call, &mut outcome)?;
        let opening = self.replace_opening(depth, 0);
        self.row.kind = LineKind::Close {
            call: Call { depth, ..call },
            outcome,
            is_far: frame.is_none_or(|frame| opening != Some(frame.serial)),
        };
        self.take();
        Ok(())
    }

    pub(super) fn take_overhead(&mut self, nanoseconds: u64) -> Result<(), NoMemory> {
        let stack = self.calls.stack(self.row.task.pid, self.row.cpu)?;
        stack.overhead = stack.overhead.wrapping_add(nanoseconds << FRACTION_BITS);
        self.take();
        Ok(())
    }

    /// The lane's next record, if that is overhead of the row's task.
    #[inline(always)]
    fn next_overhead(&mut self) -> Option<u64> {
        match self.lanes.get_mut(self.lane)?.peek()? {
            Item::Event(Event {
                task,
                body: Body::Overhead(nanoseconds, _),
                ..
            }) if task.pid == self.row.task.pid => Some(*nanoseconds),
            _ => None,
        }
    }

    /// The time and the outcome of the lane's next event, if that ends `call`.
    #[inline(always)]
    fn return_of(&mut self, call: Call) -> Option<(u64, Outcome)> {
        let Item::Event(next) = self.lanes.get_mut(self.lane)?.peek()? else {
            return None;
        };
        let (returned, outcome) = next.body.as_return()?;
        let stay = |task: &Task| (task.pid, task.migrations);
        (returned == call && stay(&next.task) == stay(&self.row.task))
            .then_some((next.time, outcome))
    }

    /// Returns what [`Stack::leave`] does, and gives the call's outcome a duration. The writer's goes
    /// first: it may leave out sleep.
    #[inline(always)]
    fn close(
        &mut self,
        time: u64,
        call: Call,
        outcome: &mut Outcome,
    ) -> Result<(u32, Option<Frame>), NoMemory> {
        let calibration = self.costs.as_ref().map(|costs| costs.at(time));
        let stack = self.stack_at(time)?;
        let (depth, frame) = stack.leave(call);
        let since_entry = frame.map(|frame| time.saturating_sub(frame.start));
        outcome.duration = outcome.duration.or(since_entry);
        if let Some(calibration) = calibration {
            let cost = calibration.of_call(stack.is_backfilled());
            let earlier = frame.map_or(stack.overhead, |frame| frame.earlier_overhead);
            let of_children = stack.overhead.wrapping_sub(earlier);
            let counted = of_children.wrapping_add(cost.inside.into()) >> FRACTION_BITS;
            let overhead = outcome.overhead.unwrap_or(counted);
            outcome.duration = outcome.duration.map(|time| time.saturating_sub(overhead));
            stack.overhead = stack.overhead.wrapping_add(cost.whole());
            // The cost is an estimate, and must not make a call shorter than its children.
            if let Some((frame, duration)) = frame.zip(outcome.duration.as_mut()) {
                *duration = stack.shown.wrapping_sub(frame.earlier_shown).max(*duration);
                stack.shown = frame.earlier_shown.wrapping_add(*duration);
            }
        }
        Ok((depth, frame))
    }

    fn make_room_for_openings(&mut self) -> Result<(), NoMemory> {
        if let Some(shown) = self.shown.get_mut(self.lane) {
            if shown.openings.is_empty() {
                shown.openings = List::try_filled(0, DEPTHS)?;
            }
        }
        Ok(())
    }

    fn replace_opening(&mut self, depth: u32, serial: u64) -> Option<u64> {
        let openings = &mut self.shown.get_mut(self.lane)?.openings;
        Some(core::mem::replace(
            openings.get_mut(depth as usize)?,
            serial,
        ))
    }

    /// The task's stack, emptied if some of its events may have been lost since it was last seen: a
    /// later exit could belong to a later call.
    #[inline(always)]
    pub(super) fn stack_at(&mut self, time: u64) -> Result<&mut Stack<S>, NoMemory> {
        let (cpu, migrations) = (self.row.cpu, self.row.task.migrations);
        let stack = self.calls.stack(self.row.task.pid, cpu)?;
        let now = LastSeen {
            time,
            cpu,
            migrations,
        };
        let nothing_lost = stack.last_seen.replace(now).is_some_and(|before| {
            let is_whole = |lane: &CpuIter<S, W>| lane.is_whole(before.time, time);
            match (before.cpu, before.migrations) == (cpu, migrations) {
                true => self.lanes.get(self.lane).is_some_and(is_whole),
                false => is_whole_journey(&self.lanes, self.has_every_cpu, before, now),
            }
        });
        if !nothing_lost {
            let lane = self.lanes.get(self.lane);
            restart(stack, lane.filter(|_| !self.has_backfill))?;
        }
        Ok(stack)
    }
}

/// Empties a task's stack. The next records in `lane` tell whether its depth starts too high.
#[cold]
#[inline(never)]
fn restart<S: Storage, W: Deref<Target = [Local64]>>(
    stack: &mut Stack<S>,
    lane: Option<&CpuIter<S, W>>,
) -> Result<(), NoMemory> {
    stack.forget();
    if let Some(lane) = lane {
        stack.empty_levels = EmptyLevels::find(lane.look_ahead()?);
    }
    Ok(())
}

/// Whether nothing has been lost on any CPU that a task may have run on between two sightings.
#[cold]
fn is_whole_journey<S: Storage, W: Deref<Target = [Local64]>>(
    lanes: &[CpuIter<S, W>],
    has_every_cpu: bool,
    before: LastSeen,
    now: LastSeen,
) -> bool {
    let is_whole = |lane: &CpuIter<S, W>| lane.is_whole(before.time, now.time);
    let cpu_is_whole = |cpu: u16| {
        let index = lanes.binary_search_by_key(&cpu, CpuIter::cpu);
        index.is_ok_and(|index| lanes.get(index).is_some_and(is_whole))
    };
    match now.migrations.wrapping_sub(before.migrations) {
        0 | 1 => cpu_is_whole(now.cpu) && cpu_is_whole(before.cpu),
        Task::ORIGIN_STEP.. => false,
        _ => has_every_cpu && lanes.iter().all(is_whole),
    }
}
