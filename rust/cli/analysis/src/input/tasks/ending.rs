// SPDX-License-Identifier: MIT OR Apache-2.0

//! How a task's open calls end: with the task, with the trace, or at a gap.

use super::{find, Followed, Key, Tasks};
use crate::{
    calls::{Fate, Visitor},
    input::lane::Lane,
    pairing::{Charge, Pairer},
};
use rftrace_file::End;

impl Tasks {
    /// Ends the tasks that are left at the trace's `end`.
    pub(in crate::input) fn end_all(
        mut self,
        cpus: &[Lane],
        end: u64,
        pairer: &mut Pairer<impl Visitor>,
    ) {
        let mut left: Vec<_> = self
            .followed
            .iter()
            .map(|(key, task)| (task.stack.task.serial, *key))
            .collect();
        left.sort_unstable();
        for (_, key) in left {
            let Some(task) = self.followed.get_mut(&key) else {
                continue;
            };
            let is_whole = !task.has_final_gap(cpus);
            if !is_whole {
                pairer.close_kernel(&mut task.stack, Fate::Lost);
            } else if task.switched_in.is_some() {
                task.end_sleep(cpus, end);
            }
            // The idle tasks' stacks are not looked at.
            let is_there = task.is_there_at_end || !self.has_last_stacks || key.0 == 0;
            let lasts =
                pairer.names.has_sched_records && is_whole && (is_there || task.off_cpu.is_some());
            let until = if lasts { end } else { 0 };
            self.end(key, Some(until), pairer);
        }
    }

    /// Ends a task that is gone, or else is known to be there `until` some time.
    pub(super) fn end(&mut self, key: Key, until: Option<u64>, pairer: &mut Pairer<impl Visitor>) {
        let Some(mut task) = self.followed.remove(&key) else {
            return;
        };
        let now = task.stack.now;
        let process = task.process.unwrap_or(task.stack.task.pid);
        let ids = [(key.0, false), (process, true)];
        let ends = ids
            .iter()
            .filter_map(|id| self.notes.ends.get(id))
            .flatten();
        // Ids are reused.
        let end = ends.min_by_key(|end| (end.time < now, end.time.abs_diff(now)));
        let is_gone = until.is_none() || (task.stack.is_exiting() && task.off_cpu.is_none());
        let fate = match (end, until) {
            (
                Some(&End {
                    signal: Some(signal),
                    ..
                }),
                _,
            ) => Fate::Killed(signal),
            (None, Some(0)) if !is_gone => Fate::Unfinished,
            (None, Some(until)) if !is_gone => {
                task.last_until(until, pairer);
                Fate::Running
            }
            _ => Fate::NeverReturned,
        };
        let mut stack = task.stack;
        if stack.has_user_calls() && fate.is_complete() {
            pairer.close_kernel(&mut stack, Fate::NeverReturned);
            // The kernel's last event is nearer to the end than the recorder's notice of it.
            if let Some(end) = end.filter(|_| !is_gone) {
                stack.now = stack.now.max(end.time);
            }
        }
        pairer.end_task(stack, fate);
    }
}

impl Followed {
    /// Whether events may be missing after its last record.
    fn has_final_gap(&self, cpus: &[Lane]) -> bool {
        let Some(seen) = self.in_kernel.filter(|_| !self.is_there_at_end) else {
            return false;
        };
        let has_gap = |lane: &Lane| lane.has_gap(self.stack.now.max(seen.time), u64::MAX);
        match seen.cpu.filter(|_| self.off_cpu.is_none()) {
            Some(cpu) => find(cpus, cpu).is_some_and(has_gap),
            None => cpus.iter().any(has_gap),
        }
    }

    /// Makes the calls that it is known to be in last until `end`.
    fn last_until(&mut self, end: u64, pairer: &mut Pairer<impl Visitor>) {
        let (off_cpu, unreturned) = (self.asleep_since_last_call(), self.stack.take_unreturned());
        let backfilled = match (unreturned.first(), off_cpu, &self.last_stack) {
            (Some(outermost), ..) => outermost.depth,
            // A task that runs may have left its backfilled calls unseen.
            (None, None, _) => 0,
            (None, Some(_), Some(last)) if pairer.threshold > 0 => {
                self.stack.common_prefix(last) as u32
            }
            (None, Some(_), _) => u32::MAX,
        };
        if let Some(off_cpu) = off_cpu {
            self.stack.charge(end, Charge::Sleep(off_cpu.until(end)));
        }
        pairer.end_backfilled(&mut self.stack, backfilled);
        pairer.play_unreturned(&mut self.stack, unreturned, end);
        self.stack.confirm(end);
    }
}
