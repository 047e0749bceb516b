// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`States`] writes the CPUs' tracks, the threads' states and the wakeups.
//!
//! Perfetto keeps a state until the thread's next one, and has no event for an unknown state. It
//! gives a thread none only when another takes its CPU unannounced. So each state is held back
//! until it has ended, and is left out if records turn out to be missing. Perfetto draws an idle CPU
//! blank, so one whose task is not known gets a thread that says so.

use super::{
    proto::{
        FtraceEvent, FtraceEventBundle, GenericKernelTaskRenameEvent, GenericKernelTaskStateEvent,
        SchedPacket, SchedWakingFtraceEvent, TrackEvent,
    },
    writer::{instant, Writer},
};
use crate::{
    calls::Task,
    export::timeline::{self, NO_PRIORITY, UNKNOWN},
    schedule::{SchedEvent, Wakeup},
    show::escaped,
};
use rftrace_format::sched::RunState;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Perfetto takes no more.
const MAX_CPUS: u32 = 4096;

/// A state that has not been written yet.
enum Held {
    Run { cpu: u32, start: u64 },
    Wait(Wait),
}

struct Wait {
    /// The CPU that it has left, whose slice ends with this state.
    cpu: u32,
    start: u64,
    state: RunState,
    woken: Option<Woken>,
}

struct Woken {
    time: u64,
    cpu: u32,
    waker_tid: u32,
    /// The end of the flow from the waker.
    arrival: TrackEvent,
}

#[derive(Default)]
pub(super) struct States {
    /// When the timeline begins.
    start: u64,
    /// By the tasks' serial numbers.
    held: FxHashMap<u64, Held>,
    /// Since when each CPU's task is unknown, or `None` while it has a selected one.
    unknown_since: BTreeMap<u32, Option<u64>>,
    /// The names that the wakers without a track have been given.
    wakers: FxHashMap<u32, String>,
    flows: u64,
}

fn write_state(out: &mut Writer, time: u64, cpu: u32, tid: u32, name: &str, state: RunState) {
    let state = match state {
        RunState::Runnable => 2,
        RunState::Running => 3,
        RunState::Sleeping => 4,
        RunState::Uninterruptible => 5,
        RunState::Stopped => 6,
        RunState::Dead => 7,
    };
    out.sched_packet(SchedPacket {
        timestamp: time,
        task_state: Some(GenericKernelTaskStateEvent {
            cpu,
            comm: escaped(if tid == 0 { "swapper" } else { name }).into(),
            tid,
            state,
            prio: NO_PRIORITY,
        }),
        ..SchedPacket::default()
    });
}

fn write_run(out: &mut Writer, task: &Task, start: u64, cpu: u32) {
    let tid = timeline::tid(task);
    write_state(out, start, cpu, tid, &task.name, RunState::Running);
}

fn write_unknown(out: &mut Writer, time: u64, cpu: u32) {
    out.describe_unknown(cpu, time);
    let tid = timeline::unknown_id(cpu);
    write_state(out, time, cpu, tid, UNKNOWN, RunState::Running);
}

impl States {
    pub(super) fn begin(&mut self, time: u64, cpus: u32) {
        self.start = time;
        (self.unknown_since).extend((0..cpus.min(MAX_CPUS)).map(|cpu| (cpu, Some(time))));
    }

    pub(super) fn add(&mut self, out: &mut Writer, task: &Task, time: u64, event: SchedEvent) {
        if task.tid != 0 {
            out.task_track(task, Some(time));
        }
        let wait = |cpu, start, state| {
            let woken = None;
            Held::Wait(Wait {
                cpu,
                start,
                state,
                woken,
            })
        };
        let held = match (event, self.held.remove(&task.serial)) {
            (SchedEvent::SwitchIn { cpu, is_direct }, held) if cpu < MAX_CPUS => {
                Some(self.begin_run(out, task, time, cpu, is_direct, held))
            }
            (SchedEvent::FoundOn(cpu), _) if cpu < MAX_CPUS => {
                Some(self.begin_run(out, task, time, cpu, false, None))
            }
            (SchedEvent::SwitchOut { cpu, state }, Some(run)) => {
                Some(wait(cpu, self.end_run(out, task, time, run), state))
            }
            (SchedEvent::FoundOff(state), _) => Some(wait(0, time, state)),
            (SchedEvent::Wakeup(wakeup), Some(Held::Wait(mut wait))) if wait.woken.is_none() => {
                wait.woken = Some(self.begin_flow(out, task, time, wakeup));
                Some(Held::Wait(wait))
            }
            (SchedEvent::Wakeup(_), held) => held,
            (SchedEvent::Unknown { .. }, Some(run)) => {
                self.end_run(out, task, time, run);
                None
            }
            _ => None,
        };
        self.held.extend(held.map(|held| (task.serial, held)));
    }

    /// Writes the state in which the task stays.
    pub(super) fn end_task(&mut self, out: &mut Writer, task: &Task) {
        match self.held.remove(&task.serial) {
            Some(Held::Run { cpu, start }) => write_run(out, task, start, cpu),
            Some(Held::Wait(wait)) => wait.write(out, task, None),
            None => {}
        }
    }

    pub(super) fn finish(&mut self, out: &mut Writer) {
        for (cpu, since) in std::mem::take(&mut self.unknown_since) {
            if let Some(since) = since {
                write_unknown(out, since, cpu);
            }
        }
    }

    /// Perfetto counts a state without a duration as an error, so each here gets a nanosecond.
    fn begin_run(
        &mut self,
        out: &mut Writer,
        task: &Task,
        time: u64,
        cpu: u32,
        is_direct: bool,
        held: Option<Held>,
    ) -> Held {
        let since = self.unknown_since.insert(cpu, None);
        let since = since.unwrap_or(Some(self.start)).unwrap_or(time);
        let mut start = time.max(since);
        if let Some(Held::Wait(wait)) = held {
            start = start.max(wait.start.saturating_add(1));
            wait.write(out, task, Some(start));
        }
        if since < start && !is_direct {
            write_unknown(out, since, cpu);
        }
        Held::Run { cpu, start }
    }

    /// Returns when the run has ended.
    fn end_run(&mut self, out: &mut Writer, task: &Task, time: u64, run: Held) -> u64 {
        let Held::Run { cpu, start } = run else {
            return time;
        };
        write_run(out, task, start, cpu);
        let end = time.max(start.saturating_add(1));
        self.unknown_since.insert(cpu, Some(end));
        end
    }

    /// Marks the wakeup on its waker's track.
    fn begin_flow(&mut self, out: &mut Writer, task: &Task, time: u64, wakeup: Wakeup) -> Woken {
        let waker = timeline::waker(&wakeup);
        // Perfetto would name the task that the interrupt has hit.
        let (waker_tid, name) = if wakeup.in_interrupt {
            (timeline::INTERRUPT_ID, "[interrupt]")
        } else {
            (timeline::tid(wakeup.current), &*wakeup.current.name)
        };
        let track = if wakeup.is_selected && !wakeup.in_interrupt {
            out.task_track(wakeup.current, Some(time))
        } else {
            self.name_waker(out, time, waker_tid, name);
            let group = out.named_track(0, "Other wakers");
            out.named_track(group, &waker)
        };
        self.flows += 1;
        let departure = TrackEvent {
            flow_id: Some(self.flows),
            ..instant(format!("wakes {}", task.label()))
        };
        out.event(track, time, departure, None);
        Woken {
            time,
            cpu: wakeup.cpu.min(MAX_CPUS - 1),
            waker_tid,
            arrival: TrackEvent {
                terminating_flow_id: Some(self.flows),
                ..instant(format!("woken by {waker}"))
            },
        }
    }

    fn name_waker(&mut self, out: &mut Writer, time: u64, tid: u32, name: &str) {
        if tid != 0 && self.wakers.get(&tid).is_none_or(|known| known != name) {
            self.wakers.insert(tid, name.into());
            let comm = escaped(name).into();
            out.sched_packet(SchedPacket {
                timestamp: time,
                task_rename: Some(GenericKernelTaskRenameEvent { tid, comm }),
                ..SchedPacket::default()
            });
        }
    }
}

impl Wait {
    /// `end` is when the task gets a CPU again, if it does.
    fn write(self, out: &mut Writer, task: &Task, end: Option<u64>) {
        if task.tid == 0 {
            return;
        }
        // As in the account of time, a wakeup that is not seen has come before the switch out.
        let woken = (self.woken.as_ref()).map_or(end.and(Some(self.start)), |it| Some(it.time));
        let is_blocked = self.state.is_blocked() && woken.is_none_or(|time| time > self.start);
        let state = if is_blocked {
            self.state
        } else {
            RunState::Runnable
        };
        write_state(
            out,
            self.start,
            self.cpu,
            timeline::tid(task),
            &task.name,
            state,
        );
        let Some(woken) = self.woken else { return };
        if is_blocked && end.is_none_or(|end| woken.time < end) {
            let event = FtraceEvent {
                timestamp: woken.time,
                pid: woken.waker_tid,
                sched_waking: SchedWakingFtraceEvent {
                    comm: escaped(&task.name).into(),
                    pid: timeline::tid(task),
                },
            };
            let cpu = woken.cpu;
            out.sched_packet(SchedPacket {
                ftrace_events: Some(FtraceEventBundle { cpu, event }),
                ..SchedPacket::default()
            });
        }
        let track = out.task_track(task, None);
        out.event(track, end.unwrap_or(woken.time), woken.arrival, None);
    }
}
