// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Schedule`] turns the scheduler's records into [`SchedEvent`]s, for a visitor that wants them.

use super::{key_of, Key, TaskState, TaskTracker};
use crate::{
    calls::{Task, TaskContext, Visitor},
    input::stream::StreamCursor,
    pairing::Pairer,
    schedule::{SchedEvent, Wakeup},
};
use rftrace_format::{
    page::Event,
    record::Body,
    sched::{RunState, SchedRecord},
};
use rustc_hash::FxHashMap;

/// A selected task's state.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Known {
    On(u32),
    Off { state: RunState, since: u64 },
}

/// What the records so far say about the CPUs.
#[derive(Default)]
pub(super) struct Schedule {
    /// The task that was last seen on each CPU.
    current: FxHashMap<u32, Key>,
    /// The thread id that each CPU goes to, if a selected task has just left it.
    next: FxHashMap<u32, u32>,
    /// When the selected time began, once it has.
    start: Option<u64>,
}

impl TaskTracker {
    /// Tells the visitor what `event` shows, after the tracker has handled it.
    pub(super) fn report_schedule(
        &mut self,
        cpus: &[StreamCursor],
        cursor: &StreamCursor,
        event: &Event,
        pairer: &mut Pairer<impl Visitor>,
    ) {
        use SchedRecord::{Stack, SwitchIn, SwitchOut, Unreturned};
        let (cpu, time) = (cursor.stream.number, event.time);
        self.begin_schedule(time, pairer);
        if cursor.lost > 0 {
            self.schedule.next.remove(&cpu);
            self.displace(cpu, None, pairer);
        }
        let record = match event.body {
            Body::Sched(SchedRecord::Wakeup {
                woken,
                in_interrupt,
            }) => return self.report_wakeup(cpu, event, woken, in_interrupt, pairer),
            Body::Sched(record) => Some(record),
            _ => None,
        };
        let key = key_of(cpu, event);
        let is_here = match record {
            Some(SwitchIn(_) | SwitchOut { .. }) => true,
            Some(
                SchedRecord::Task(..) | SchedRecord::Holder | Stack { .. } | Unreturned { .. },
            ) => false,
            // A task that has left its CPU makes a few more calls on its way.
            _ => {
                (self.states.get(&key)).is_some_and(|it| it.off_cpu.is_none() && !it.stack.is_dying)
            }
        };
        let mut is_direct = false;
        if is_here {
            is_direct = self.schedule.next.remove(&cpu) == Some(key.0);
            self.displace(cpu, Some(key), pairer);
        }
        let (start, task) = (self.schedule.start, self.states.get_mut(&key));
        let Some(task) = task.filter(|task| task.stack.was_selected) else {
            return;
        };
        let is_switch_in = matches!(record, Some(SwitchIn(_)));
        let (previous, is_gapless) = task.previous_record;
        let follows = match task.known {
            Some(Known::On(known)) => !is_here || (known == cpu && !is_switch_in),
            // The wakeup is in its waker's stream.
            Some(Known::Off { state, since }) if is_switch_in => {
                !(state.is_blocked() && cpus.iter().any(|it| it.has_gap(since, time)))
            }
            _ => !is_here,
        };
        if !(is_gapless && follows) {
            task.forget(previous, start, pairer);
        }
        let mut change = |task: &mut TaskState, known, event| {
            task.known = Some(known);
            task.report(time, event, start, pairer);
        };
        if is_switch_in {
            change(
                task,
                Known::On(cpu),
                SchedEvent::SwitchIn { cpu, is_direct },
            );
        } else if is_here && task.known.is_none() {
            change(task, Known::On(cpu), SchedEvent::FoundOn(cpu));
        }
        let off = |state| Known::Off { state, since: time };
        match record {
            Some(SwitchOut { state, next, .. }) => {
                change(task, off(state), SchedEvent::SwitchOut { cpu, state });
                self.schedule.next.insert(cpu, next);
            }
            Some(Stack { state, .. }) if task.known.is_none() && task.off_cpu.is_some() => {
                change(task, off(state), SchedEvent::FoundOff(state));
            }
            _ => {}
        }
    }

    /// Gives every task's state at the start of the selected time, if `time` is the first in that.
    pub(super) fn begin_schedule(&mut self, time: u64, pairer: &mut Pairer<impl Visitor>) {
        let start = pairer.selection.timeline().0;
        if self.schedule.start.is_some() || time < start {
            return;
        }
        self.schedule.start = Some(start);
        pairer.visitor.begin_schedule(start);
        let mut tasks = Vec::from_iter(self.states.values());
        tasks.sort_unstable_by_key(|task| task.stack.task.serial);
        for task in tasks {
            let event = match task.known {
                Some(Known::On(cpu)) => SchedEvent::FoundOn(cpu),
                Some(Known::Off { state, .. }) if state != RunState::Dead => {
                    SchedEvent::FoundOff(state)
                }
                _ => continue,
            };
            task.report(start, event, Some(start), pairer);
        }
    }

    /// Notes that the trace does not show what has become of `task`.
    pub(super) fn lose_track(&self, task: &mut TaskState, pairer: &mut Pairer<impl Visitor>) {
        task.forget(task.last_seen(), self.schedule.start, pairer);
    }

    /// Notes that `cpu` has the task at `key`, or an unknown one.
    fn displace(&mut self, cpu: u32, key: Option<Key>, pairer: &mut Pairer<impl Visitor>) {
        let previous = match key {
            Some(key) => self.schedule.current.insert(cpu, key),
            None => self.schedule.current.remove(&cpu),
        };
        let previous = previous.filter(|&it| Some(it) != key);
        let task = previous.and_then(|it| self.states.get_mut(&it));
        if let Some(task) = task.filter(|task| task.known == Some(Known::On(cpu))) {
            // After a gap the event that is being handled can be this task's own.
            let until = match task.previous_record {
                (previous, false) => previous,
                (_, true) => task.last_seen(),
            };
            task.forget(until, self.schedule.start, pairer);
        }
    }

    fn report_wakeup(
        &mut self,
        cpu: u32,
        event: &Event,
        woken: u32,
        in_interrupt: bool,
        pairer: &mut Pairer<impl Visitor>,
    ) {
        let task = self.states.get_mut(&(woken, 0));
        let Some(task) = task.filter(|task| task.stack.was_selected) else {
            return;
        };
        if let Some(Known::Off { state, .. }) = &mut task.known {
            *state = RunState::Runnable;
        }
        let key = key_of(cpu, event);
        let is_traced = self.matches_migrations(key, event.task.migrations) == Some(true);
        let traced = self.states.get(&key).filter(|_| is_traced);
        let current = match traced {
            Some(task) => &task.stack.task,
            None => &Task {
                tid: key.0,
                pid: key.0,
                name: crate::show::task_name(&event.task),
                cpu: Some(cpu),
                is_shadowed: pairer.local_ids.contains(&key.0),
                ..Task::default()
            },
        };
        let wakeup = SchedEvent::Wakeup(Wakeup {
            cpu,
            current,
            is_selected: traced.is_some_and(|task| task.stack.was_selected),
            in_interrupt,
        });
        self.states[&(woken, 0)].report(event.time, wakeup, self.schedule.start, pairer);
    }
}

impl TaskState {
    /// Hands `event` to the visitor, unless it is outside the selected time, which began at `start`.
    fn report(
        &self,
        time: u64,
        event: SchedEvent,
        start: Option<u64>,
        pairer: &mut Pairer<impl Visitor>,
    ) {
        let time = start.map(|start| time.max(start));
        if let Some(time) = time.filter(|&time| time < pairer.selection.timeline().1) {
            let (task, names) = (&self.stack.task, &*pairer.names);
            (pairer.visitor).sched_event(TaskContext { task, names }, time, event);
        }
    }

    /// Takes back its state: a run from `last_seen` on, and a wait as a whole.
    fn forget(&mut self, last_seen: u64, start: Option<u64>, pairer: &mut Pairer<impl Visitor>) {
        let (time, left_cpu) = match self.known.take() {
            Some(Known::On(cpu)) => (last_seen, Some(cpu)),
            Some(Known::Off { state, since }) if state != RunState::Dead => (since, None),
            _ => return,
        };
        self.report(time, SchedEvent::Unknown { left_cpu }, start, pairer);
    }
}
