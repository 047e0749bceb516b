// SPDX-License-Identifier: MIT OR Apache-2.0

//! How a task's open calls end: with the task, with the trace, or at a gap.

use super::{find, Key, TaskState, TaskTracker};
use crate::{
    calls::{EndReason, Visitor},
    input::stream::StreamCursor,
    pairing::{Charge, Pairer},
};
use rftrace_file::End;

impl TaskTracker {
    /// Ends the tasks that are left at the trace's `end`.
    pub(in crate::input) fn end_all(
        mut self,
        cpus: &[StreamCursor],
        end: u64,
        pairer: &mut Pairer<impl Visitor>,
    ) {
        if self.reports_schedule {
            self.begin_schedule(end, pairer);
        }
        let mut left: Vec<_> = self
            .states
            .iter()
            .map(|(key, task)| (task.stack.task.serial, *key))
            .collect();
        left.sort_unstable();
        for (_, key) in left {
            let Some(task) = self.states.get_mut(&key) else {
                continue;
            };
            let is_gapless = !task.has_final_gap(cpus, end);
            if !is_gapless {
                pairer.close_kernel(&mut task.stack, EndReason::Lost);
            } else if task.switched_in.is_some() {
                task.end_sleep(cpus, end);
            }
            // The idle tasks' stacks are not looked at.
            let is_alive = task.is_alive_at_end || !self.has_last_stacks || key.0 == 0;
            let lasts =
                pairer.names.has_time_parts && is_gapless && (is_alive || task.off_cpu.is_some());
            let until = if lasts { end } else { 0 };
            self.end(key, Some(until), pairer);
        }
    }

    /// Ends a task and its open calls. `until` is `None` if the task is gone, 0 if the trace does
    /// not tell, and otherwise the time up to which it was alive.
    pub(super) fn end(&mut self, key: Key, until: Option<u64>, pairer: &mut Pairer<impl Visitor>) {
        let Some(mut task) = self.states.remove(&key) else {
            return;
        };
        if until.is_none_or(|time| time == 0) {
            self.lose_track(&mut task, pairer);
        }
        let now = task.stack.now;
        let process = task.process.unwrap_or(task.stack.task.pid);
        let ids = [(key.0, false), (process, true)];
        let ends = ids
            .iter()
            .filter_map(|id| self.notes.ends.get(id))
            .flatten();
        // Ids are reused, so take the nearest end that is not before the task's last event.
        let end = ends.min_by_key(|end| (end.time < now, end.time.abs_diff(now)));
        let is_gone = until.is_none() || (task.stack.is_exiting() && task.off_cpu.is_none());
        let reason = match (end, until) {
            (
                Some(&End {
                    signal: Some(signal),
                    ..
                }),
                _,
            ) => EndReason::Killed(signal),
            (None, Some(0)) if !is_gone => EndReason::Unfinished,
            (None, Some(until)) if !is_gone => {
                task.extend_to(until, pairer);
                EndReason::Running
            }
            _ => EndReason::NeverReturned,
        };
        let mut stack = task.stack;
        if stack.has_user_calls() && reason.is_complete() {
            pairer.close_kernel(&mut stack, EndReason::NeverReturned);
            // The recorder notices an end late, so the kernel's own last event is better if there
            // is one.
            if let Some(end) = end.filter(|_| !is_gone) {
                stack.now = stack.now.max(end.time);
            }
        }
        pairer.end_task(stack, reason);
    }
}

impl TaskState {
    /// Whether events may be missing between the task's last record and the trace's `end`.
    fn has_final_gap(&self, cpus: &[StreamCursor], end: u64) -> bool {
        let Some(seen) = self.in_kernel.filter(|_| !self.is_alive_at_end) else {
            return false;
        };
        let has_gap = |cursor: &StreamCursor| cursor.has_gap(self.last_seen(), end);
        match seen.cpu.filter(|_| self.off_cpu.is_none()) {
            Some(cpu) => find(cpus, cpu).is_some_and(has_gap),
            None => cpus.iter().any(has_gap),
        }
    }

    /// Extends the calls that the task is known to be in up to `end`.
    fn extend_to(&mut self, end: u64, pairer: &mut Pairer<impl Visitor>) {
        let (off_cpu, unreturned) = (self.asleep_since_last_call(), self.stack.take_unreturned());
        let backfilled = match (unreturned.first(), off_cpu, &self.last_stack) {
            (Some(outermost), ..) => outermost.depth,
            // Returns from backfilled calls are not recorded, so a running task may have left them
            // all.
            (None, None, _) => 0,
            (None, Some(_), Some(last)) if pairer.threshold > 0 => {
                self.stack.common_prefix(last) as u32
            }
            (None, Some(_), _) => u32::MAX,
        };
        if let Some(off_cpu) = off_cpu {
            let cause = std::mem::take(&mut self.cause);
            self.stack
                .charge(end, Charge::sleep(off_cpu.until(end), cause));
        }
        pairer.end_backfilled(&mut self.stack, backfilled);
        pairer.emit_unreturned(&mut self.stack, unreturned, end);
        self.stack.confirm(end);
    }
}
