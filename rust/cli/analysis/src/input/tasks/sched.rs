// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the scheduler probe's records say about tasks: switches, wakeups, ids and stacks.

use super::{find, Key, TaskState, TaskTracker};
use crate::{
    calls::Visitor,
    input::stream::StreamCursor,
    pairing::{Charge, CompletedCall, Pairer},
    waits::{Holder, WaitCause, Waker},
};
use rftrace_file::Space;
use rftrace_format::{
    account::OffCpu,
    page::Event,
    record::{Body, FunctionId},
    sched::{RunState, SchedRecord, TaskChange, TaskIds},
};

/// How many threads can be between the start of an `exec` and their change of id.
const MAX_EXECS: usize = 256;

/// Whether a record must come after all earlier ones, also those of other tasks and CPUs.
pub(in crate::input) fn needs_order(body: &Body) -> bool {
    use SchedRecord::{InterruptEntry, InterruptExit, Nmi};
    match body {
        Body::Sched(InterruptEntry(_) | InterruptExit(_) | Nmi(_)) => false,
        other => matches!(other, Body::Sched(_)),
    }
}

impl TaskTracker {
    /// Handles a record that [`needs_order`].
    pub(super) fn handle_sched(
        &mut self,
        cpus: &[StreamCursor],
        cursor: &StreamCursor,
        event: &Event,
        record: SchedRecord,
        pairer: &mut Pairer<impl Visitor>,
    ) {
        let (cpu, time) = (cursor.stream.number, event.time);
        match record {
            SchedRecord::SwitchOut { state, depth, .. } => {
                let task = self.resume(cpus, cursor, event, pairer);
                pairer.switch_out(&mut task.stack, time, depth);
                if state == RunState::Runnable {
                    task.stack.count_preemption();
                }
                task.stack.is_dying |= state == RunState::Dead;
                task.begin_sleep(time, state);
            }
            SchedRecord::SwitchIn(ids) => {
                let key = self.identify(cpu, event, pairer);
                let task = self.state_of(key, event, pairer);
                task.note_record(cpus, Some(cpu), event, pairer);
                task.switched_in = Some((cpu, time));
                task.set_ids(key, ids);
            }
            SchedRecord::Wakeup { woken, .. } => {
                let Some(task) = self.states.get_mut(&(woken, 0)) else {
                    return;
                };
                if let Some(OffCpu {
                    woken: woken @ None,
                    ..
                }) = &mut task.off_cpu
                {
                    *woken = Some(time);
                    task.cause.waker = Waker::read(cursor.payload(), pairer.names, time);
                }
            }
            SchedRecord::Holder => {
                let key = self.identify(cpu, event, pairer);
                if let Some(task) = self.states.get_mut(&key) {
                    task.cause.holder = Holder::read(cursor.payload());
                }
            }
            SchedRecord::Task(change, ids) => {
                if change == TaskChange::Fork {
                    self.end((event.task.pid, 0), None, pairer);
                }
                let key = self.identify(cpu, event, pairer);
                self.describe(cpus, key, event, pairer).set_ids(key, ids);
                if change == TaskChange::Present {
                    self.expects_stack.insert(cpu, key);
                } else if change == TaskChange::Exec && ids.process != key.0 {
                    self.execs.truncate(MAX_EXECS - 1);
                    self.execs.push_front((key, (ids.process, 0)));
                }
            }
            SchedRecord::Stack { state, is_last } => {
                self.handle_stack(cpus, cursor, event, state, is_last, pairer);
            }
            SchedRecord::Unreturned {
                call,
                duration,
                overhead,
            } => {
                let key = self.identify(cpu, event, pairer);
                let func = pairer.names.of_id(Space::KERNEL, call.function, time);
                let tracing = Some(overhead).filter(|_| !pairer.costs.is_raw);
                let task = self.describe(cpus, key, event, pairer);
                let values = task.stack.values.take(call);
                let call =
                    CompletedCall::new(func, call.depth, time.saturating_sub(duration), duration);
                task.stack.add_unreturned(CompletedCall {
                    tracing,
                    values,
                    ..call
                });
            }
            _ => {}
        }
    }

    /// Swaps a thread and its leader, if the record of one of them has the id that the other had.
    pub(super) fn swap_after_exec(&mut self, key: Key, migrations: u32) {
        let is_swapped = |&(thread, leader): &(Key, Key)| {
            let other = if key == thread { leader } else { thread };
            [thread, leader].contains(&key)
                && self.matches_migrations(other, migrations) == Some(true)
        };
        let index = self.execs.iter().position(is_swapped);
        let Some((thread, leader)) = index.and_then(|index| self.execs.remove(index)) else {
            return;
        };
        let tasks = [thread, leader].map(|key| self.states.remove(&key));
        for (task, key) in tasks.into_iter().zip([leader, thread]) {
            if let Some(mut task) = task {
                task.stack.task.leads = Some(key == leader);
                self.states.insert(key, task);
            }
        }
        for running in self.running.values_mut() {
            if *running == thread {
                *running = leader;
            } else if *running == leader {
                *running = thread;
            }
        }
    }

    /// The task that `event` describes. It need not be running on the event's CPU.
    fn describe(
        &mut self,
        cpus: &[StreamCursor],
        key: Key,
        event: &Event,
        pairer: &mut Pairer<impl Visitor>,
    ) -> &mut TaskState {
        let task = self.state_of(key, event, pairer);
        task.note_record(cpus, None, event, pairer);
        if task.switched_in.is_some() {
            task.end_sleep(cpus, event.time);
        }
        task
    }

    fn handle_stack(
        &mut self,
        cpus: &[StreamCursor],
        cursor: &StreamCursor,
        event: &Event,
        state: RunState,
        is_last: bool,
        pairer: &mut Pairer<impl Visitor>,
    ) {
        let cpu = cursor.stream.number;
        let (key, time) = (self.identify(cpu, event, pairer), event.time);
        let is_first = self.expects_stack.remove(&cpu) == Some(key);
        self.has_last_stacks |= is_last;
        let ids = cursor
            .payload()
            .iter()
            .map(|&id| FunctionId::new(id as u32));
        let functions: Vec<_> = ids
            .map(|id| pairer.names.of_id(Space::KERNEL, id, time))
            .collect();
        let task = self.describe(cpus, key, event, pairer);
        // Timelines need a CPU for each call.
        task.stack.task.cpu.get_or_insert(cpu);
        task.is_alive_at_end = is_last;
        if is_last {
            task.last_stack = (state != RunState::Running).then_some(functions);
        } else if task.off_cpu.is_none() && (state != RunState::Running || !is_first) {
            // Only for a task that is off its CPU: the `Open` records of one that runs give its
            // stack.
            pairer.backfill(&mut task.stack, time, &functions);
            task.begin_sleep(time, state);
        }
    }
}

impl TaskState {
    fn begin_sleep(&mut self, since: u64, state: RunState) {
        let off_cpu = OffCpu {
            since,
            state,
            woken: None,
        };
        self.off_cpu = (!matches!(state, RunState::Running | RunState::Dead)).then_some(off_cpu);
        self.cause = WaitCause::default();
    }

    /// Charges its sleep, now that it is seen running at `time`.
    ///
    /// Both switch records precede the last calls of the task that leaves. So the sleep begins after
    /// this task's, and ends after those of the task before it.
    pub(super) fn end_sleep(&mut self, cpus: &[StreamCursor], time: u64) {
        let switched_in = self.switched_in.take();
        let Some(off_cpu) = self.asleep_since_last_call() else {
            return;
        };
        let end = switched_in.map_or(time, |(cpu, switch)| {
            let busy_until = find(cpus, cpu).map_or(0, |cursor| cursor.busy_until);
            switch.max(busy_until.min(time))
        });
        let may_be_lost = || cpus.iter().any(|cursor| cursor.has_gap(off_cpu.since, end));
        let sleep = if off_cpu.woken.is_none() && may_be_lost() {
            off_cpu.until(end)
        } else {
            off_cpu.end(end)
        };
        let cause = std::mem::take(&mut self.cause);
        self.stack.charge(end, Charge::sleep(sleep, cause));
        self.stack.confirm(end);
    }

    /// Takes its sleep in progress.
    pub(super) fn asleep_since_last_call(&mut self) -> Option<OffCpu> {
        let off_cpu = self.off_cpu.take()?;
        let since = off_cpu.since.max(self.stack.now);
        Some(OffCpu { since, ..off_cpu })
    }

    /// Keeps a task's first ids: it loses those of its pid namespace as it dies, and its thread id
    /// in an `exec`.
    fn set_ids(&mut self, key: Key, ids: TaskIds) {
        if self.process.replace(ids.process).is_some() {
            return;
        }
        let (task, global) = (&mut self.stack.task, (key.0, ids.process));
        let is_local = ids.local_thread != 0;
        task.global_ids = is_local.then_some(global);
        (task.tid, task.pid) = if is_local {
            (ids.local_thread, ids.local_process)
        } else {
            global
        };
    }
}
