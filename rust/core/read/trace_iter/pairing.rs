// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The lines of entries and exits. Each method works on the task, the CPU and the time of the
//! current line, and takes the events that it uses.

use super::{LineKind, TraceIterator};
use crate::{
    read::{
        cpu_iter::{CpuIter, Item},
        task_stacks::{LastSeen, OpenCall, TaskStack},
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
        let (serial, time) = (self.entries, self.line.time);
        self.make_room_for_openings()?;
        let depth = self.stack_at(time)?.enter(call, time, serial)?;
        self.replace_opening(depth, serial);
        self.take();

        let shown = Call { depth, ..call };
        self.line.kind = LineKind::Open(shown);
        while let Some(nanoseconds) = self.next_overhead() {
            self.take_overhead(nanoseconds)?;
        }
        if let Some((end, mut outcome)) = self.return_of(call) {
            self.close(end, call, &mut outcome)?;
            outcome.duration = outcome.duration.or(Some(end.saturating_sub(time)));
            self.line.kind = LineKind::Leaf(shown, outcome);
            self.take();
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn leave(&mut self, call: Call, mut outcome: Outcome) -> Result<(), NoMemory> {
        let (depth, entry) = self.close(self.line.time, call, &mut outcome)?;
        let opening = self.replace_opening(depth, 0);
        self.line.kind = LineKind::Close {
            call: Call { depth, ..call },
            outcome,
            is_far: entry.is_none_or(|entry| opening != Some(entry.serial)),
        };
        self.take();
        Ok(())
    }

    pub(super) fn take_overhead(&mut self, nanoseconds: u64) -> Result<(), NoMemory> {
        let stack = self.stacks.stack(self.line.task.pid, self.line.cpu)?;
        stack.overhead = stack.overhead.wrapping_add(nanoseconds << FRACTION_BITS);
        self.take();
        Ok(())
    }

    /// The nanoseconds in the CPU's next record, if that is overhead of the line's task.
    #[inline(always)]
    fn next_overhead(&mut self) -> Option<u64> {
        match self.cpus.get_mut(self.current)?.peek()? {
            Item::Event(Event {
                task,
                body: Body::Overhead(nanoseconds, _),
                ..
            }) if task.pid == self.line.task.pid => Some(*nanoseconds),
            _ => None,
        }
    }

    /// The time and the outcome of the CPU's next event, if that ends `call`.
    #[inline(always)]
    fn return_of(&mut self, call: Call) -> Option<(u64, Outcome)> {
        let Item::Event(next) = self.cpus.get_mut(self.current)?.peek()? else {
            return None;
        };
        let (returned, outcome) = next.body.as_return()?;
        let identity = |task: &Task| (task.pid, task.migrations);
        (returned == call && identity(&next.task) == identity(&self.line.task))
            .then_some((next.time, outcome))
    }

    /// Closes `call`, and gives `outcome` its duration, less the overhead. A duration from the
    /// writer takes precedence, since it may leave out sleep. Returns what [`TaskStack::leave`]
    /// does.
    #[inline(always)]
    fn close(
        &mut self,
        time: u64,
        call: Call,
        outcome: &mut Outcome,
    ) -> Result<(u32, Option<OpenCall>), NoMemory> {
        let calibration = self.costs.as_ref().map(|costs| costs.at(time));
        let stack = self.stack_at(time)?;
        let (depth, entry) = stack.leave(call);
        let since_entry = entry.map(|entry| time.saturating_sub(entry.start));
        outcome.duration = outcome.duration.or(since_entry);
        if let Some(calibration) = calibration {
            let cost = calibration.of_call(stack.is_backfilled());
            let at_entry = entry.map_or(stack.overhead, |entry| entry.overhead_at_entry);
            let of_children = stack.overhead.wrapping_sub(at_entry);
            let counted = of_children.wrapping_add(cost.inside.into()) >> FRACTION_BITS;
            let overhead = outcome.overhead.unwrap_or(counted);
            outcome.duration = outcome.duration.map(|time| time.saturating_sub(overhead));
            stack.overhead = stack.overhead.wrapping_add(cost.whole());
            // The cost is an estimate, and must not make a call shorter than its children.
            if let Some((entry, duration)) = entry.zip(outcome.duration.as_mut()) {
                *duration = stack
                    .shown_time
                    .wrapping_sub(entry.shown_time_at_entry)
                    .max(*duration);
                stack.shown_time = entry.shown_time_at_entry.wrapping_add(*duration);
            }
        }
        Ok((depth, entry))
    }

    fn make_room_for_openings(&mut self) -> Result<(), NoMemory> {
        if let Some(shown) = self.shown.get_mut(self.current) {
            if shown.openings.is_empty() {
                shown.openings = List::try_filled(0, DEPTHS)?;
            }
        }
        Ok(())
    }

    fn replace_opening(&mut self, depth: u32, serial: u64) -> Option<u64> {
        let openings = &mut self.shown.get_mut(self.current)?.openings;
        Some(core::mem::replace(
            openings.get_mut(depth as usize)?,
            serial,
        ))
    }

    /// The task's stack. It is emptied if some of the task's events may have been lost since it was
    /// last seen, because the next exit could then belong to another call than the open one.
    #[inline(always)]
    pub(super) fn stack_at(&mut self, time: u64) -> Result<&mut TaskStack<S>, NoMemory> {
        let (cpu, migrations) = (self.line.cpu, self.line.task.migrations);
        let stack = self.stacks.stack(self.line.task.pid, cpu)?;
        let now = LastSeen {
            time,
            cpu,
            migrations,
        };
        let nothing_lost = stack.last_seen.replace(now).is_some_and(|before| {
            let is_lossless = |iter: &CpuIter<S, W>| iter.is_lossless(before.time, time);
            if (before.cpu, before.migrations) == (cpu, migrations) {
                self.cpus.get(self.current).is_some_and(is_lossless)
            } else {
                is_lossless_across_cpus(&self.cpus, self.has_every_cpu, before, now)
            }
        });
        if !nothing_lost {
            let iter = self.cpus.get(self.current);
            restart(stack, iter.filter(|_| !self.has_backfill))?;
        }
        Ok(stack)
    }
}

/// Empties a task's stack. The next records of `iter` tell whether their depths start too high.
#[cold]
#[inline(never)]
fn restart<S: Storage, W: Deref<Target = [Local64]>>(
    stack: &mut TaskStack<S>,
    iter: Option<&CpuIter<S, W>>,
) -> Result<(), NoMemory> {
    stack.forget();
    if let Some(iter) = iter {
        stack.empty_levels = EmptyLevels::find(iter.look_ahead()?);
    }
    Ok(())
}

/// Whether nothing has been lost on any CPU that a task may have run on between `before` and `now`.
#[cold]
fn is_lossless_across_cpus<S: Storage, W: Deref<Target = [Local64]>>(
    cpus: &[CpuIter<S, W>],
    has_every_cpu: bool,
    before: LastSeen,
    now: LastSeen,
) -> bool {
    let is_lossless = |iter: &CpuIter<S, W>| iter.is_lossless(before.time, now.time);
    let cpu_is_lossless = |cpu: u16| {
        let index = cpus.binary_search_by_key(&cpu, CpuIter::cpu);
        index.is_ok_and(|index| cpus.get(index).is_some_and(is_lossless))
    };
    match now.migrations.wrapping_sub(before.migrations) {
        0 | 1 => cpu_is_lossless(now.cpu) && cpu_is_lossless(before.cpu),
        Task::MIGRATION_COUNT_GAP.. => false,
        _ => has_every_cpu && cpus.iter().all(is_lossless),
    }
}
