// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`TaskTracker`] follows tasks from stream to stream, and notices when one has slept, lost events
//! or ended.

mod ending;
mod sched;
mod schedule;
mod trace_events;

pub(super) use sched::needs_order;

use super::stream::StreamCursor;
use crate::{
    calls::{EndReason, Visitor},
    names::FunctionRef,
    pairing::{Charge, Pairer, Stack},
    show::task_name,
    waits::WaitCause,
};
use rftrace_file::{End, Thread};
use rftrace_format::{
    account::{OffCpu, Sleep},
    page::Event,
    record::{self, Body},
};
use rustc_hash::FxHashMap;
use schedule::{Known, Schedule};
use std::collections::VecDeque;

/// No thread has an id from here on. The runtime gives them to coroutines.
pub(super) const FIRST_COROUTINE: u32 = 1 << 22;

/// With more tasks than this, those without open calls give up their memory when they are switched out.
const MANY_TASKS: usize = 1024;

/// A thread's id in the records, and for an idle task its CPU.
type Key = (u32, u32);

/// A task's latest kernel record.
#[derive(Clone, Copy)]
struct LastSeen {
    time: u64,
    /// Unknown if the task was only described, from another CPU.
    cpu: Option<u32>,
    migrations: u32,
}

#[derive(Clone, Default)]
struct Notes {
    threads: FxHashMap<u32, Thread>,
    ends: FxHashMap<(u32, bool), Vec<End>>,
}

#[derive(Default)]
struct TaskState {
    stack: Stack,
    name: Option<[u64; 2]>,
    /// Its process in the records, once the scheduler probe has told that.
    process: Option<u32>,
    in_kernel: Option<LastSeen>,
    /// The count of migrations at its latest user event, which tells one program from the next.
    in_user: Option<u32>,
    /// When another task was first seen on its CPU, in a trace without the scheduler probe's records.
    displaced_at: Option<u64>,
    /// From the scheduler's records: since when it has been off its CPU, and on which CPU and when
    /// it was switched in again.
    off_cpu: Option<OffCpu>,
    switched_in: Option<(u32, u64)>,
    /// What they have told of the cause of that wait.
    cause: WaitCause,
    /// Whether it was alive when recording ended; if it was also off its CPU, its stack then.
    is_alive_at_end: bool,
    last_stack: Option<Vec<FunctionRef>>,
    /// When it was last seen before its latest kernel record, and whether it has lost none between.
    previous_record: (u64, bool),
    /// Its scheduling state, for a visitor that wants that.
    known: Option<Known>,
}

#[derive(Default)]
pub(super) struct TaskTracker {
    states: FxHashMap<Key, Box<TaskState>>,
    running: FxHashMap<u32, Key>,
    notes: Notes,
    /// The threads that have begun an `exec`, each with the leader whose id it will get.
    execs: VecDeque<(Key, Key)>,
    /// For each CPU, the task of its latest `Present` record. That task's first stack comes next.
    expects_stack: FxHashMap<u32, Key>,
    /// Whether the trace has the stacks that are written when recording ends. A task without one
    /// has then gone.
    has_last_stacks: bool,
    /// Whether the visitor gets the scheduler's events.
    pub(super) reports_schedule: bool,
    schedule: Schedule,
}

impl TaskTracker {
    pub(super) fn note_threads(&mut self, threads: Vec<Thread>) {
        (self.notes.threads).extend(threads.into_iter().map(|thread| (thread.tid, thread)));
    }

    pub(super) fn note_end(&mut self, end: End) {
        let ends = self.notes.ends.entry((end.id, end.is_process));
        ends.or_default().push(end);
    }

    /// A tracker with the same notes that has seen no event, for another pass.
    pub(super) fn fresh(&self) -> Self {
        Self {
            notes: self.notes.clone(),
            ..Self::default()
        }
    }

    /// Updates the tasks for the next `event` of `cursor`. Returns its task's stack, unless the
    /// event needs no more handling.
    pub(super) fn handle<V: Visitor>(
        &mut self,
        cpus: &[StreamCursor],
        cursor: &StreamCursor,
        event: &Event,
        pairer: &mut Pairer<V>,
    ) -> Option<&mut Stack> {
        let Some(cpu) = (cursor.cpu()).filter(|_| V::NEEDS_SCHED && self.reports_schedule) else {
            return self.track(cpus, cursor, event, pairer);
        };
        let has_stack = self.track(cpus, cursor, event, pairer).is_some();
        self.report_schedule(cpus, cursor, event, pairer);
        let task = self.states.get_mut(&key_of(cpu, event));
        task.filter(|_| has_stack).map(|task| &mut task.stack)
    }

    fn track(
        &mut self,
        cpus: &[StreamCursor],
        cursor: &StreamCursor,
        event: &Event,
        pairer: &mut Pairer<impl Visitor>,
    ) -> Option<&mut Stack> {
        match (event.body, cursor.cpu()) {
            (Body::Sched(record), Some(_)) if pairer.names.has_time_parts => {
                if needs_order(&event.body) {
                    self.handle_sched(cpus, cursor, event, record, pairer);
                    return None;
                }
            }
            (Body::Sched(_), _) => return None,
            _ => {}
        }
        Some(match cursor.cpu() {
            Some(_) => &mut self.resume(cpus, cursor, event, pairer).stack,
            None => self.resume_user(cpus, cursor, event, pairer),
        })
    }

    /// The task that is running on `cpu`, and has written `event` about itself.
    fn resume(
        &mut self,
        cpus: &[StreamCursor],
        cursor: &StreamCursor,
        event: &Event,
        pairer: &mut Pairer<impl Visitor>,
    ) -> &mut TaskState {
        let cpu = cursor.stream.number;
        let key = self.identify(cpu, event, pairer);
        if let Some(previous) = self.running.insert(cpu, key).filter(|&it| it != key) {
            self.note_displaced(previous, cpu, event.time, pairer);
        }
        let task = self.state_of(key, event, pairer);
        let displaced_at = task.displaced_at.take();
        let was_here = task.in_kernel.is_some_and(|seen| seen.cpu == Some(cpu));
        let is_first = task.in_kernel.is_none();
        if task.note_record(cpus, Some(cpu), event, pairer) {
            if is_first && cursor.lost > 0 {
                pairer.gap(&mut task.stack, false);
            }
            if let Some(since) = displaced_at {
                let sleep = Sleep {
                    blocked: cursor.latest.saturating_sub(since),
                    runnable: 0,
                };
                task.stack
                    .charge(task.stack.now, Charge::sleep(sleep, WaitCause::default()));
            }
        }
        // A task that has left this CPU makes a few more calls on its way.
        if task.switched_in.is_some() || !was_here {
            task.end_sleep(cpus, event.time);
        }
        task
    }

    fn resume_user(
        &mut self,
        cpus: &[StreamCursor],
        cursor: &StreamCursor,
        event: &Event,
        pairer: &mut Pairer<impl Visitor>,
    ) -> &mut Stack {
        let thread = self.notes.threads.get(&event.task.pid);
        let last_name = thread.map(|it| it.name.clone()).filter(|it| !it.is_empty());
        let task = self.state_of((event.task.pid, 0), event, pairer);
        if let Some(name) = last_name.filter(|_| !pairer.names.has_time_parts) {
            pairer.give_last_name(&mut task.stack, &name);
        }
        task.displaced_at = None;
        if task.switched_in.is_some() {
            task.end_sleep(cpus, event.time);
        }
        let (stack, migrations) = (&mut task.stack, event.task.migrations);
        if (task.in_user.replace(migrations))
            .is_some_and(|before| is_other_task(before, migrations))
        {
            pairer.close_all(stack, EndReason::NeverReturned);
        }
        if cursor.lost > 0 {
            pairer.gap(stack, true);
        }
        stack.task.cpu = None;
        stack
    }

    /// The key of a kernel record's task. If the id has been reused, this ends the earlier task.
    fn identify(&mut self, cpu: u32, event: &Event, pairer: &mut Pairer<impl Visitor>) -> Key {
        let (key, migrations) = (key_of(cpu, event), event.task.migrations);
        if self.matches_migrations(key, migrations) != Some(true) {
            self.swap_after_exec(key, migrations);
            if self.matches_migrations(key, migrations) == Some(false) {
                self.end(key, None, pairer);
            }
        }
        key
    }

    /// Whether the task at `key`, if the kernel has shown one, can have that count of migrations.
    fn matches_migrations(&self, key: Key, migrations: u32) -> Option<bool> {
        let seen = self.states.get(&key)?.in_kernel?;
        Some(!is_other_task(seen.migrations, migrations))
    }

    /// The task at `key`, under the name that `event` gives it.
    fn state_of(
        &mut self,
        key: Key,
        event: &Event,
        pairer: &mut Pairer<impl Visitor>,
    ) -> &mut TaskState {
        let (task, name) = (self.state_at(key, event.time, pairer), event.task.name);
        if task.name.replace(name) != Some(name) && name[0] as u8 != 0 {
            pairer.rename(&mut task.stack, task_name(&event.task));
        }
        task
    }

    /// The task at `key`, which is first seen at `time` if it is new.
    fn state_at(
        &mut self,
        key: Key,
        time: u64,
        pairer: &mut Pairer<impl Visitor>,
    ) -> &mut TaskState {
        self.states.entry(key).or_insert_with(|| {
            let (tid, thread) = (key.0, self.notes.threads.get(&key.0));
            let (pid, name) = thread.map_or((tid, String::new()), |it| (it.pid, it.name.clone()));
            let mut stack = pairer.new_task(tid, pid, name);
            stack.now = time;
            Box::new(TaskState {
                stack,
                ..TaskState::default()
            })
        })
    }

    /// Another task has been seen running on the CPU where the one at `key` last ran.
    fn note_displaced(&mut self, key: Key, cpu: u32, time: u64, pairer: &mut Pairer<impl Visitor>) {
        let has_many_tasks = self.states.len() > MANY_TASKS;
        let Some(task) = self
            .states
            .get_mut(&key)
            .filter(|task| task.stack.task.cpu == Some(cpu))
        else {
            return;
        };
        task.displaced_at = Some(time).filter(|_| !pairer.names.has_time_parts);
        if task.stack.is_dying {
            self.end(key, None, pairer);
        } else if has_many_tasks {
            task.stack.shrink();
        }
    }
}

impl TaskState {
    fn last_seen(&self) -> u64 {
        (self.stack.now).max(self.in_kernel.map_or(0, |seen| seen.time))
    }

    /// Notes a kernel record, and the CPU that it shows the task to be on, if any. Returns `false`,
    /// and forgets what the task was doing, if some of its records since the last may be lost.
    fn note_record(
        &mut self,
        cpus: &[StreamCursor],
        cpu: Option<u32>,
        event: &Event,
        pairer: &mut Pairer<impl Visitor>,
    ) -> bool {
        let (time, migrations) = (event.time, event.task.migrations);
        let (mut now_on, mut is_gapless) = (cpu, true);
        if let Some(before) = self.in_kernel {
            let has_gap = |cursor: &StreamCursor| cursor.has_gap(self.last_seen(), time);
            let has_gap_on = |cpu| find(cpus, cpu).is_some_and(has_gap);
            let moves = migrations.wrapping_sub(before.migrations);
            is_gapless = !match (moves, before.cpu, cpu) {
                (0 | 1, Some(old), Some(new)) => has_gap_on(old) || has_gap_on(new),
                (0, Some(only), None) | (0, None, Some(only)) => has_gap_on(only),
                _ => cpus.iter().any(has_gap),
            };
            now_on = cpu.or(before.cpu.filter(|_| moves == 0));
        }
        self.previous_record = (self.last_seen(), is_gapless);
        self.in_kernel = Some(LastSeen {
            time,
            cpu: now_on,
            migrations,
        });
        if !is_gapless {
            (self.off_cpu, self.switched_in) = (None, None);
            if self.stack.has_events || !matches!(event.body, Body::Sched(_)) {
                pairer.gap(&mut self.stack, false);
            } else {
                pairer.close_kernel(&mut self.stack, EndReason::Lost);
            }
        }
        self.stack.task.cpu = cpu.or(self.stack.task.cpu);
        is_gapless
    }
}

fn key_of(cpu: u32, event: &Event) -> Key {
    let tid = event.task.pid;
    (tid, if tid == 0 { cpu } else { 0 })
}

/// Whether two counts of migrations belong to different tasks with one id. Each task's count starts
/// at its own multiple of `MIGRATION_COUNT_GAP`.
fn is_other_task(before: u32, now: u32) -> bool {
    now.wrapping_sub(before).min(before.wrapping_sub(now)) >= record::Task::MIGRATION_COUNT_GAP
}

fn find<'a, 'b>(cpus: &'a [StreamCursor<'b>], cpu: u32) -> Option<&'a StreamCursor<'b>> {
    cpus.get(
        cpus.binary_search_by_key(&cpu, |cursor| cursor.stream.number)
            .ok()?,
    )
}
