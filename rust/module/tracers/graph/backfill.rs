// SPDX-License-Identifier: GPL-2.0-only

//! How `function_graph` keeps track of the calls that began before the trace, or outlast it.

use super::GraphTracer;
use crate::recorder::{Backfill, Reasons};
use core::sync::atomic::Ordering;
use rftrace_core::{
    probe::{depth::BACKFILL_UNKNOWN, shadow_stack::Level, unreturned::Labels},
    util::local::LocalOps,
};
use rftrace_ffi::{
    fgraph::{self, Frame, LockedTask, TaskWord},
    pinned::{CpuState, Pinned},
};
use rftrace_format::{
    record::{self, Call},
    sched::{RunState, SchedRecord},
};

impl GraphTracer {
    /// Takes note of what a task is in as recording begins.
    pub(crate) fn backfill(&self, cpu: Pinned<'_>, locked: LockedTask<'_>, found: &Backfill) {
        if let Some(following) = &self.following {
            return following.backfill(cpu, locked, found);
        }
        // Without a stack record, the task's first call records its frames.
        let task = locked.task();
        let is_recorded = self.recorder.sched_writer(cpu, task).is_some();
        if let Some(word) = locked.word().filter(|_| is_recorded && !found.is_muted) {
            let overruns = task.return_stack_overruns();
            let mut state = self.generation.unpack(word.get(), overruns, task.frames());
            if state.depth == 0 {
                state.backfilled = earlier_calls(found);
                word.as_atomic().set(self.generation.pack(state));
            }
        }
    }

    /// As recording ends, records the calls of a task that have passed the threshold and not returned.
    pub(crate) fn record_unreturned(&self, cpu: Pinned<'_>, locked: LockedTask<'_>) {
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
    pub(crate) fn depth_at_switch(&self, cpu: Pinned<'_>) -> u32 {
        let (task, reasons) = (cpu.task(), self.recorder.gate.get());
        let Some(word) = fgraph::task_word(cpu, task).filter(|_| self.following.is_none()) else {
            return 0;
        };
        if reasons.has(Reasons::EARLIER) {
            self.refresh_backfill(reasons, cpu, word, task.frames(), None);
        }
        let state = self.update(cpu, word, task.frames(), |state| *state);
        state.recorded_depth(state.depth.saturating_sub(state.in_notrace.into()))
    }

    /// Notes that the task is entering a call that may still run when recording begins.
    #[inline(never)]
    pub(super) fn miss_call(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame) {
        self.update(cpu, word, frame.below, |state| {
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
        reasons: Reasons,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        frames: u32,
        site: Option<u64>,
    ) -> bool {
        let state = self.update(cpu, word, frames, |state| *state);
        if state.depth > 0
            || state.backfilled == 0
            || Level::of(CpuState::count_now()) != Level::Task
        {
            return true;
        }
        let found = self.recorder.backfill_running(cpu, site);
        if found.is_muted {
            return false;
        }
        let count = found.functions().len() as u32;
        self.update(cpu, word, frames, |state| {
            state.backfilled = earlier_calls(&found)
        });
        if reasons.has(Reasons::THRESHOLD) {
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

/// The value for `TaskState::earlier`. With zero there, a task is never unwound again.
#[inline(always)]
fn earlier_calls(found: &Backfill) -> u32 {
    match found.functions().len() as u32 {
        0 if !found.is_reliable => BACKFILL_UNKNOWN,
        count => count,
    }
}
