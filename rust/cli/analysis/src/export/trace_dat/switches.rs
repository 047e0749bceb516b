// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Switches`] writes `sched_switch` and `sched_waking`.
//!
//! KernelShark gives a CPU to the task of its latest event, and draws it blank for idle. So a task
//! named [`UNKNOWN`] takes the CPU whenever no selected one has it. A marker gives the CPU back
//! after an event of a task that is not known to stay there.

use super::{
    buffers::{ring_of, Buffers, MAX_CPU},
    formats::{self, comm, Event, SWITCH, WAKING},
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

const IN_HARDIRQ: u8 = 0x08;

/// A side of a switch.
#[derive(Clone, Copy)]
struct Side {
    tid: u32,
    comm: [u8; 16],
}

#[derive(Clone, Copy, Default)]
enum Cpu {
    #[default]
    Unknown,
    Runs(u32),
    /// The switch waits for its other side.
    Left(Side, u64, RunState),
}

#[derive(Default)]
pub(super) struct Switches {
    /// The names of the tasks that appear only here.
    pub(super) names: BTreeMap<u32, String>,
    /// Whether to use the ids of the initial pid namespace, as the kernel's trace events do.
    pub(super) uses_global_ids: bool,
    cpus: Vec<Cpu>,
    /// When each task came to each of its CPUs, if calls can come late. By the serial numbers.
    migrations: FxHashMap<u64, Vec<(u64, u32)>>,
}

fn unknown(cpu: u32) -> Side {
    Side {
        tid: timeline::unknown_id(cpu),
        comm: comm(UNKNOWN),
    }
}

fn mark_unknown(out: &mut Buffers, cpu: u32, time: u64) {
    out.marker(cpu, time, timeline::unknown_id(cpu), "other tasks, or idle");
}

fn write_switch(out: &mut Buffers, cpu: u32, time: u64, from: Side, state: RunState, to: Side) {
    let state = match state {
        RunState::Running | RunState::Runnable => 0,
        RunState::Sleeping => 1,
        RunState::Uninterruptible => 2,
        RunState::Stopped => 4,
        RunState::Dead => 16,
    };
    let (priority, names) = (NO_PRIORITY.into(), [from.comm, to.comm]);
    let values = [from.tid.into(), to.tid.into(), state, priority, priority];
    let event = Event {
        tail: names.as_flattened(),
        ..Event::new(&SWITCH, from.tid, &values)
    };
    out.event(cpu, time, event);
}

impl Switches {
    #[inline]
    pub(super) fn tid(&self, task: &Task) -> u32 {
        if self.uses_global_ids {
            task.global_ids.map_or(task.tid, |(tid, _)| tid)
        } else {
            timeline::tid(task)
        }
    }

    pub(super) fn begin(&mut self, out: &mut Buffers, time: u64, cpus: u32) {
        for cpu in 0..cpus.min(MAX_CPU) {
            // If the selected time has begun among a task's calls, those show who has the CPU.
            if out.in_order(cpu, time) == time {
                self.give_back(out, cpu, time);
            }
        }
    }

    /// Takes any event but a wakeup.
    pub(super) fn add(&mut self, out: &mut Buffers, task: &Task, time: u64, event: SchedEvent) {
        match event {
            SchedEvent::SwitchIn { cpu, is_direct } => {
                let cpu = ring_of(Some(cpu));
                if let (Cpu::Left(from, time, state), true) = (*self.cpu(cpu), is_direct) {
                    write_switch(out, cpu, time, from, state, self.side(task));
                } else {
                    self.settle(out, cpu);
                    let state = RunState::Sleeping;
                    write_switch(out, cpu, time, unknown(cpu), state, self.side(task));
                }
                self.arrive(cpu, task);
            }
            SchedEvent::FoundOn(cpu) => {
                let cpu = ring_of(Some(cpu));
                self.settle(out, cpu);
                self.arrive(cpu, task);
                self.give_back(out, cpu, out.in_order(cpu, time));
            }
            SchedEvent::SwitchOut { cpu, state } => {
                *self.cpu(ring_of(Some(cpu))) = Cpu::Left(self.side(task), time, state);
            }
            SchedEvent::Unknown {
                left_cpu: Some(cpu),
            } => {
                let cpu = ring_of(Some(cpu));
                *self.cpu(cpu) = Cpu::Unknown;
                self.give_back(out, cpu, out.in_order(cpu, time));
            }
            _ => {}
        }
    }

    /// Returns whether it has named another task than the one that has the CPU.
    pub(super) fn write_waking(
        &mut self,
        out: &mut Buffers,
        task: &Task,
        time: u64,
        wakeup: Wakeup,
    ) -> bool {
        let (cpu, tid) = (ring_of(Some(wakeup.cpu)), self.tid(wakeup.current));
        self.settle(out, cpu);
        let (waker, woken) = (timeline::waker(&wakeup), [self.tid(task).into()]);
        let event = Event {
            flags: if wakeup.in_interrupt { IN_HARDIRQ } else { 0 },
            tail: &[&comm(&task.name), formats::text(&waker), b"\0"].concat(),
            ..Event::new(&WAKING, tid, &woken)
        };
        out.event(cpu, time, event);
        let is_other = self.current(cpu) != Some(tid);
        if is_other {
            self.names.insert(tid, escaped(&wakeup.current.name).into());
        }
        is_other
    }

    /// Must come before any other event on `cpu`. Writes a switch out that no switch in has followed.
    #[inline]
    pub(super) fn settle(&mut self, out: &mut Buffers, cpu: u32) {
        if let Some(&Cpu::Left(from, time, state)) = self.cpus.get(cpu as usize) {
            *self.cpu(cpu) = Cpu::Unknown;
            write_switch(out, cpu, time, from, state, unknown(cpu));
        }
    }

    /// Marks who has the CPU.
    pub(super) fn give_back(&mut self, out: &mut Buffers, cpu: u32, time: u64) {
        match *self.cpu(cpu) {
            Cpu::Runs(tid) => out.marker(cpu, time, tid, "running"),
            _ => mark_unknown(out, cpu, time),
        }
    }

    /// The thread that has `cpu`, in a trace with the scheduler's records.
    pub(super) fn current(&self, cpu: u32) -> Option<u32> {
        Some(match self.cpus.get(cpu as usize)? {
            Cpu::Runs(tid) => *tid,
            _ => timeline::unknown_id(cpu),
        })
    }

    /// Keeps what [`Self::cpu_at`] needs.
    pub(super) fn note_cpu(&mut self, task: &Task, time: u64, event: SchedEvent) {
        if let SchedEvent::SwitchIn { cpu, .. } | SchedEvent::FoundOn(cpu) = event {
            let migrations = self.migrations.entry(task.serial).or_default();
            if migrations.last().is_none_or(|&(_, last)| last != cpu) {
                migrations.push((time, cpu));
            }
        }
    }

    /// Follows an event of `task`. One without switches must not keep the CPU.
    pub(super) fn after_trace_event(
        &mut self,
        out: &mut Buffers,
        cpu: u32,
        task: &Task,
        time: u64,
    ) {
        if !self.migrations.contains_key(&task.serial) {
            self.cpu(cpu);
            mark_unknown(out, cpu, time);
        }
    }

    /// The CPU that `task` was on at `time`.
    #[inline]
    pub(super) fn cpu_at(&self, task: &Task, time: u64) -> Option<u32> {
        let earlier = || {
            let migrations = self.migrations.get(&task.serial)?;
            let count = migrations.partition_point(|&(since, _)| since <= time);
            Some(migrations[count.saturating_sub(1)].1)
        };
        task.cpu.map(|latest| earlier().unwrap_or(latest))
    }

    pub(super) fn end_task(&mut self, task: &Task) {
        self.migrations.remove(&task.serial);
    }

    pub(super) fn finish(&mut self, out: &mut Buffers) {
        for cpu in 0..self.cpus.len() as u32 {
            self.settle(out, cpu);
            self.names.insert(unknown(cpu).tid, UNKNOWN.into());
        }
    }

    fn side(&self, task: &Task) -> Side {
        Side {
            tid: self.tid(task),
            comm: comm(&task.name),
        }
    }

    fn cpu(&mut self, cpu: u32) -> &mut Cpu {
        let index = cpu as usize;
        (self.cpus).resize(self.cpus.len().max(index + 1), Cpu::Unknown);
        &mut self.cpus[index]
    }

    fn arrive(&mut self, cpu: u32, task: &Task) {
        *self.cpu(cpu) = Cpu::Runs(self.tid(task));
    }
}
