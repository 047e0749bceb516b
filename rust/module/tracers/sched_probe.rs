// SPDX-License-Identifier: GPL-2.0-only

//! An instance's scheduler probe. It hands context switches, wakeups, waits for locks, interrupts and
//! changes of tasks to all that need them, whatever the function filter says.

use crate::{
    recorder::Recorder,
    tracers::{GraphTracer, ShadowStackTracer},
};
use kernel::sync::Arc;
use rftrace_core::probe::{flags::TraceFlags, shadow_stack::Level};
use rftrace_ffi::{
    arch::CpuState,
    context::{PreemptDisabled, Task},
    hooks::tracepoints::sched::Handler,
    locks::SleepingLock,
    rcu::Rcu,
};
use rftrace_format::sched::{Interrupt, RunState, SchedRecord, TaskChange};

pub(crate) struct SchedProbe {
    pub(crate) recorder: Arc<Recorder>,
    /// A copy of the graph tracer that is attached, if one is.
    pub(crate) tracer: Rcu<GraphTracer>,
}

impl SchedProbe {
    #[inline(always)]
    fn stacks<'a>(&'a self, cpu: PreemptDisabled<'a>) -> Option<&'a ShadowStackTracer> {
        self.tracer.get(cpu)?.stacks()
    }

    /// Records what has happened to the running task, if that is traced.
    #[inline(always)]
    fn record(&self, cpu: PreemptDisabled<'_>, record: SchedRecord) {
        let recorder = &*self.recorder;
        if let Some(writer) = recorder.sched_writer(cpu, cpu.task()) {
            recorder.flush_unrecorded_cost(recorder.flags.get(), cpu);
            writer.write(record);
        }
    }
}

impl Handler for SchedProbe {
    fn on_fork(&self, cpu: PreemptDisabled<'_>, child: Task<'_>) {
        self.recorder.list_new_task(cpu, child);
        let name = [child.name::<0>(), child.name::<1>()];
        self.recorder.match_new_name(cpu, child.pid(), name);
        self.recorder.note_cgroup_change(cpu);
        if let Some(writer) = self.recorder.sched_writer(cpu, child) {
            writer.write_change(TaskChange::Fork, None);
        }
    }

    fn on_exec(&self, cpu: PreemptDisabled<'_>) {
        if let Some(writer) = self.recorder.sched_writer(cpu, cpu.task()) {
            writer.write_change(TaskChange::Exec, None);
        }
    }

    fn on_rename(&self, cpu: PreemptDisabled<'_>, task: Task<'_>, name: [u64; 2]) {
        self.recorder.match_new_name(cpu, task.pid(), name);
        // A thread that calls `execve` has by now taken over its leader's pid.
        self.recorder.note_cgroup_change(cpu);
        if let Some(writer) = self.recorder.sched_writer(cpu, task) {
            writer.write_change(TaskChange::Rename, Some(name));
        }
    }

    fn on_cgroup_move(&self, cpu: PreemptDisabled<'_>) {
        self.recorder.note_cgroup_change(cpu);
    }

    fn on_switch(&self, cpu: PreemptDisabled<'_>, state: RunState, next: Task<'_>) {
        let (recorder, prev) = (&*self.recorder, cpu.task());
        recorder.flush_unrecorded_cost(recorder.flags.get(), cpu);
        if let Some(writer) = recorder.sched_writer(cpu, prev) {
            let tracer = self.tracer.get(cpu);
            writer.write(SchedRecord::SwitchOut {
                state,
                depth: tracer.map_or(0, |tracer| tracer.depth_at_switch(cpu)),
                next: next.pid(),
            });
        }
        if state.is_blocked() {
            recorder.find_holder(cpu, prev);
        }
        if let Some(writer) = recorder.sched_writer(cpu, next) {
            writer.write_switch_in();
        }
        recorder.switch_sleep_clocks(cpu, next);
        let is_muting = recorder.flags.has(TraceFlags::MUTING);
        if let Some(counters) = recorder.counters(cpu).filter(|_| is_muting) {
            let now = recorder.clock().now_unchecked();
            counters.switch(prev.pid(), prev.frames(), state.is_blocked(), now);
        }
        if let Some(stacks) = self.stacks(cpu) {
            stacks.on_switch(cpu, state, next);
        }
    }

    fn on_wakeup(&self, cpu: PreemptDisabled<'_>, task: Task<'_>) {
        let (recorder, stacks) = (&*self.recorder, self.stacks(cpu));
        let writer = recorder.sched_writer(cpu, task);
        let sleeper = stacks.filter(|stacks| stacks.awaits_wakeup(cpu, task));
        let table = sleeper.and(recorder.rcu.waits.get(cpu));
        // The unwinding comes before the wakeup's time, or the task would seem to wait for a CPU.
        if writer.is_some() || table.is_some() {
            let waker = match stacks {
                Some(stacks) => stacks.as_tracing(cpu, || recorder.waker(cpu)),
                None => recorder.as_tracing(cpu, || recorder.waker(cpu)),
            };
            if let Some(table) = table {
                table.post_waker(task.pid(), &waker);
            }
            if let Some(writer) = writer {
                writer.write_wakeup(Level::of(CpuState::count_now()) != Level::Task, &waker);
            }
        }
        if let Some(stacks) = sleeper {
            stacks.on_wakeup(cpu, task);
        }
    }

    fn on_contention(&self, cpu: PreemptDisabled<'_>, lock: SleepingLock) {
        self.recorder.begin_contention(cpu, lock);
    }

    fn on_contention_end(&self, cpu: PreemptDisabled<'_>, address: u64) {
        self.recorder.end_contention(cpu, address);
    }

    #[inline(never)]
    fn on_interrupt_entry(&self, cpu: PreemptDisabled<'_>, source: Interrupt) {
        self.record(cpu, SchedRecord::InterruptEntry(source));
        self.recorder.note_handler(cpu, source, true);
        if let Some(stacks) = self.stacks(cpu) {
            stacks.on_interrupt_entry(cpu, source);
        }
    }

    #[inline(never)]
    fn on_interrupt_exit(&self, cpu: PreemptDisabled<'_>, source: Interrupt) {
        self.recorder.note_handler(cpu, source, false);
        if let Some(stacks) = self.stacks(cpu) {
            stacks.on_interrupt_exit(cpu, source);
        }
        self.record(cpu, SchedRecord::InterruptExit(source));
    }

    fn on_preemption(&self, cpu: PreemptDisabled<'_>) {
        self.record(cpu, SchedRecord::InterruptEntry(Interrupt::Preemption));
        if let Some(stacks) = self.stacks(cpu) {
            stacks.on_preemption(cpu);
        }
    }

    fn on_scheduler_exit(&self, cpu: PreemptDisabled<'_>) {
        if let Some(stacks) = self.stacks(cpu) {
            stacks.on_scheduler_exit(cpu);
        }
        self.record(cpu, SchedRecord::InterruptExit(Interrupt::Preemption));
    }

    fn on_nmi(&self, cpu: PreemptDisabled<'_>, duration: u64) {
        self.record(cpu, SchedRecord::Nmi(duration));
        if let Some(stacks) = self.stacks(cpu) {
            stacks.on_nmi(cpu, duration);
        }
    }
}
