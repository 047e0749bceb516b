// SPDX-License-Identifier: GPL-2.0-only

//! Storing the trees of one task's roots that are still running.

use super::{Consumer, ShadowStackTracer};
use core::sync::atomic::AtomicU64;
use rftrace_ffi::{
    context::{PreemptDisabled, Task},
    hooks::fgraph::{self, LockedTask},
};
use rftrace_format::sched::RunState;

impl ShadowStackTracer {
    /// For a task that is off its CPU. Returns how many cells it has stored.
    pub(crate) fn store_open_trees(
        &self,
        cpu: PreemptDisabled<'_>,
        locked: LockedTask<'_>,
        round: u64,
    ) -> u32 {
        let is_runnable = locked.state() == RunState::Runnable;
        let visit = |var: fgraph::TaskVar<'_>| {
            self.visit_open_trees(cpu, locked.task(), var.as_atomic(), is_runnable, round)
        };
        locked.var().and_then(visit).unwrap_or(0)
    }

    /// For the task that the caller's interrupt has stopped. Returns `false` if that was in a callback.
    pub(crate) fn store_running_trees(&self, cpu: PreemptDisabled<'_>, round: u64) -> bool {
        self.recorder
            .slot
            .task_var(cpu, cpu.task())
            .is_none_or(|var| {
                self.visit_open_trees(cpu, cpu.task(), var.as_atomic(), false, round)
                    .is_some()
            })
    }

    #[inline(never)]
    fn visit_open_trees(
        &self,
        cpu: PreemptDisabled<'_>,
        task: Task<'_>,
        var: &AtomicU64,
        is_runnable: bool,
        round: u64,
    ) -> Option<u32> {
        let (recorder, context) = (&*self.recorder, self.context(cpu).about(task));
        let is_selected = recorder.selects(recorder.flags.get(), cpu, task);
        let (Consumer::Capture(stats), true) = (&self.consumer, is_selected) else {
            return Some(0);
        };
        let (consumer, mut cells) = (self.capture(stats), 0);
        let is_in_root = || !recorder.backfill_running(cpu, None).functions().is_empty();
        let is_visited = self.tracker.probe(&context, &consumer).visit(
            var,
            is_runnable,
            |stack, time, sleep| {
                let store = || consumer.store_open(&context, stack, round, time, sleep);
                // The visit costs only a running task any time.
                if sleep.is_some() {
                    cells = store();
                } else if !consumer.is_backfill_only(stack) || is_in_root() {
                    cells = stack.as_tracing(&context, store);
                }
            },
        );
        is_visited.then_some(cells)
    }
}
