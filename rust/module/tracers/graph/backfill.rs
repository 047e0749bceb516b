// SPDX-License-Identifier: GPL-2.0-only

//! How `function_graph` keeps track of the calls that began before the trace, or outlast it.

use super::GraphTracer;
use crate::recorder::Backfill;
use core::sync::atomic::Ordering;
use rftrace_core::{
    probe::{depth::BACKFILL_UNKNOWN, flags::TraceFlags, shadow_stack::Level, unreturned::Labels},
    util::local::LocalOps,
};
use rftrace_ffi::{
    arch::CpuState,
    context::PreemptDisabled,
    hooks::fgraph::{GraphFrame, LockedTask, TaskVar},
};
use rftrace_format::{
    record::{self, Call},
    sched::{RunState, SchedRecord},
};

impl GraphTracer {
    /// Takes note of what a task is in as recording begins.
    pub(crate) fn backfill(
        &self,
        cpu: PreemptDisabled<'_>,
        locked: LockedTask<'_>,
        found: &Backfill,
    ) {
        if let Some(stacks) = &self.stacks {
            return stacks.backfill(cpu, locked, found);
        }
        // Without a stack record, the task's first call records its frames.
        let task = locked.task();
        let is_recorded = self.recorder.sched_writer(cpu, task).is_some();
        if let Some(var) = locked.var().filter(|_| is_recorded && !found.in_notrace) {
            let overruns = task.return_stack_overruns();
            let mut state = self.generation.unpack(var.get(), overruns, task.frames());
            if state.depth == 0 {
                state.backfilled = backfilled_calls(found);
                var.as_atomic().set(self.generation.pack(state));
            }
        }
    }

    /// As recording ends, records the calls of a task that have passed the threshold and not returned.
    pub(crate) fn record_unreturned(&self, cpu: PreemptDisabled<'_>, locked: LockedTask<'_>) {
        let (recorder, task) = (&*self.recorder, locked.task());
        let Some(writer) = recorder.sched_writer(cpu, task) else {
            return;
        };
        let threshold = recorder.threshold_ns.load(Ordering::Relaxed);
        for note in Labels::new(self.generation, task.pid()).find(locked.return_stack()) {
            let (time, epoch) = recorder.task_time(cpu, task);
            let clock = recorder.tracing_clock(cpu, task);
            let overhead = clock
                .and_then(|clock| clock.since(note.tracing, 0))
                .unwrap_or(0);
            let duration = note.start.elapsed(time, epoch);
            if let Some(duration) = duration.filter(|it| it.saturating_sub(overhead) >= threshold) {
                let call = note.call;
                writer.write_about(SchedRecord::Unreturned {
                    call,
                    duration,
                    overhead,
                });
            }
        }
    }

    /// How many traced calls the running task is in as it leaves its CPU.
    #[inline(never)]
    pub(crate) fn depth_at_switch(&self, cpu: PreemptDisabled<'_>) -> u32 {
        let (task, flags) = (cpu.task(), self.recorder.flags.get());
        let Some(var) = self
            .recorder
            .slot
            .task_var(cpu, task)
            .filter(|_| self.stacks.is_none())
        else {
            return 0;
        };
        if flags.has(TraceFlags::BACKFILL) {
            self.refresh_backfill(flags, cpu, var, task.frames(), None);
        }
        let state = self.update(cpu, var, task.frames(), |state| *state);
        state.recorded_depth(state.depth.saturating_sub(state.in_notrace.into()))
    }

    /// Notes that the task is entering a call that may still run when recording begins.
    #[inline(never)]
    pub(super) fn miss_call(&self, cpu: PreemptDisabled<'_>, var: TaskVar<'_>, frame: GraphFrame) {
        self.update(cpu, var, frame.below, |state| {
            if state.depth == 0 {
                state.backfilled = BACKFILL_UNKNOWN;
            }
        });
    }

    /// If the running task has no hooked call, finds out which calls from before the trace it is
    /// still in, and records what is new. Returns `false` if one of them hides what it calls.
    #[inline(never)]
    pub(super) fn refresh_backfill(
        &self,
        flags: TraceFlags,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frames: u32,
        site: Option<u64>,
    ) -> bool {
        let state = self.update(cpu, var, frames, |state| *state);
        if state.depth > 0
            || state.backfilled == 0
            || Level::of(CpuState::count_now()) != Level::Task
        {
            return true;
        }
        let found = self.recorder.backfill_running(cpu, site);
        if found.in_notrace {
            return false;
        }
        let count = found.functions().len() as u32;
        self.update(cpu, var, frames, |state| {
            state.backfilled = backfilled_calls(&found)
        });
        if flags.has(TraceFlags::THRESHOLD) {
            // No entry will show that a frame has gone.
            let writer = self.recorder.sched_writer(cpu, cpu.task());
            if let Some(writer) = writer.filter(|_| count != state.base()) {
                writer.write_stack(RunState::Running, false, found.functions());
            }
        } else if count > state.base() {
            for (depth, &function) in (0..count).zip(found.functions()) {
                let open = record::open(Call { function, depth });
                self.recorder.record_slowly(cpu, &open);
            }
        }
        true
    }
}

/// The value for `TaskState::backfilled`. With zero there, a task is never unwound again.
#[inline(always)]
fn backfilled_calls(found: &Backfill) -> u32 {
    match found.functions().len() as u32 {
        0 if !found.is_reliable => BACKFILL_UNKNOWN,
        count => count,
    }
}
