// SPDX-License-Identifier: GPL-2.0-only

//! The one scheduler probe. It hands context switches, wakeups, interrupts and changes of tasks to
//! all that need them, whatever the function filter says.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

use crate::{
    recorder::{Reasons, Recorder},
    tracers::{Following, GraphTracer},
};
use kernel::sync::Arc;
use rftrace_core::probe::shadow_stack::Level;
use rftrace_ffi::{
    pinned::{CpuState, Pinned, Task},
    rcu::Rcu,
    tracepoints::sched::Handler,
};
use rftrace_format::sched::{Interrupt, RunState, SchedRecord, TaskChange};

pub(crate) struct SchedProbe {
    pub(crate) recorder: Arc<Recorder>,
    /// A copy of the graph tracer that is attached, if one is.
    pub(crate) tracer: Rcu<GraphTracer>,
}

impl SchedProbe {
    #[inline(always)]
    fn following<'a>(&'a self, cpu: Pinned<'a>) -> Option<&'a Following> {
        self.tracer.get(cpu)?.following()
    }

    /// Records what has happened to the running task, if that is traced.
    #[inline(always)]
    fn record(&self, cpu: Pinned<'_>, record: SchedRecord) {
        let recorder = &*self.recorder;
        if let Some(writer) = recorder.sched_writer(cpu, cpu.task()) {
            recorder.flush_unrecorded_cost(recorder.gate.get(), cpu);
            writer.write(record);
        }
    }
}

impl Handler for SchedProbe {
    fn on_fork(&self, cpu: Pinned<'_>, child: Task<'_>) {
        self.recorder.list_new_task(cpu, child);
        if let Some(writer) = self.recorder.sched_writer(cpu, child) {
            writer.write_change(TaskChange::Fork, None);
        }
    }

    fn on_exec(&self, cpu: Pinned<'_>) {
        if let Some(writer) = self.recorder.sched_writer(cpu, cpu.task()) {
            writer.write_change(TaskChange::Exec, None);
        }
    }

    fn on_rename(&self, cpu: Pinned<'_>, task: Task<'_>, name: [u64; 2]) {
        if let Some(writer) = self.recorder.sched_writer(cpu, task) {
            writer.write_change(TaskChange::Rename, Some(name));
        }
    }

    fn on_switch(&self, cpu: Pinned<'_>, state: RunState, next: Task<'_>) {
        let (recorder, prev) = (&*self.recorder, cpu.task());
        recorder.flush_unrecorded_cost(recorder.gate.get(), cpu);
        if let Some(writer) = recorder.sched_writer(cpu, prev) {
            let tracer = self.tracer.get(cpu);
            writer.write(SchedRecord::SwitchOut {
                state,
                depth: tracer.map_or(0, |tracer| tracer.depth_at_switch(cpu)),
                next: next.pid(),
            });
        }
        if let Some(writer) = recorder.sched_writer(cpu, next) {
            writer.write_switch_in();
        }
        recorder.switch_sleep_clocks(cpu, next);
        let is_muting = recorder.gate.has(Reasons::HEAT);
        if let Some(counters) = recorder.counters(cpu).filter(|_| is_muting) {
            let now = recorder.clock().quickly_now();
            counters.switch(prev.pid(), prev.frames(), state.is_blocked(), now);
        }
        if let Some(following) = self.following(cpu) {
            following.on_switch(cpu, state, next);
        }
    }

    fn on_wakeup(&self, cpu: Pinned<'_>, task: Task<'_>) {
        if let Some(writer) = self.recorder.sched_writer(cpu, task) {
            writer.write(SchedRecord::Wakeup {
                woken: task.pid(),
                in_interrupt: Level::of(CpuState::count_now()) != Level::Task,
            });
        }
        if let Some(following) = self.following(cpu) {
            following.on_wakeup(cpu, task);
        }
    }

    #[inline(never)]
    fn on_interrupt_entry(&self, cpu: Pinned<'_>, source: Interrupt) {
        self.record(cpu, SchedRecord::InterruptEntry(source));
        if let Some(following) = self.following(cpu) {
            following.on_interrupt_entry(cpu, source);
        }
    }

    #[inline(never)]
    fn on_interrupt_exit(&self, cpu: Pinned<'_>, source: Interrupt) {
        if let Some(following) = self.following(cpu) {
            following.on_interrupt_exit(cpu, source);
        }
        self.record(cpu, SchedRecord::InterruptExit(source));
    }

    fn on_preemption(&self, cpu: Pinned<'_>) {
        self.record(cpu, SchedRecord::InterruptEntry(Interrupt::Preemption));
        if let Some(following) = self.following(cpu) {
            following.on_preemption(cpu);
        }
    }

    fn on_scheduler_exit(&self, cpu: Pinned<'_>) {
        if let Some(following) = self.following(cpu) {
            following.on_scheduler_exit(cpu);
        }
        self.record(cpu, SchedRecord::InterruptExit(Interrupt::Preemption));
    }

    fn on_nmi(&self, cpu: Pinned<'_>, duration: u64) {
        self.record(cpu, SchedRecord::Nmi(duration));
        if let Some(following) = self.following(cpu) {
            following.on_nmi(cpu, duration);
        }
    }
}
