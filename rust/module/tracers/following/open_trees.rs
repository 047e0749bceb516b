// SPDX-License-Identifier: GPL-2.0-only

//! Storing the trees of one task's roots that are still running.

use super::{Following, Purpose};
use core::sync::atomic::AtomicU64;
use rftrace_ffi::{
    fgraph::{self, LockedTask},
    pinned::{Pinned, Task},
};
use rftrace_format::sched::RunState;

impl Following {
    /// For a task that is off its CPU. Returns how many cells it has stored.
    pub(crate) fn store_open_trees(
        &self,
        cpu: Pinned<'_>,
        locked: LockedTask<'_>,
        round: u64,
    ) -> u32 {
        let is_runnable = locked.state() == RunState::Runnable;
        let visit = |word: fgraph::TaskWord<'_>| {
            self.visit_open_trees(cpu, locked.task(), word.as_atomic(), is_runnable, round)
        };
        locked.word().and_then(visit).unwrap_or(0)
    }

    /// For the task that the caller's interrupt has stopped. Returns `false` if that was in a callback.
    pub(crate) fn store_running_trees(&self, cpu: Pinned<'_>, round: u64) -> bool {
        fgraph::task_word(cpu, cpu.task()).is_none_or(|word| {
            self.visit_open_trees(cpu, cpu.task(), word.as_atomic(), false, round)
                .is_some()
        })
    }

    #[inline(never)]
    fn visit_open_trees(
        &self,
        cpu: Pinned<'_>,
        task: Task<'_>,
        word: &AtomicU64,
        is_runnable: bool,
        round: u64,
    ) -> Option<u32> {
        let (recorder, moment) = (&*self.recorder, self.moment(cpu).about(task));
        let is_selected = recorder.selects(recorder.gate.get(), cpu, task);
        let (Purpose::Capture(tally), true) = (&self.purpose, is_selected) else {
            return Some(0);
        };
        let (sink, mut cells) = (self.capture(tally), 0);
        let is_in_root = || !recorder.backfill_running(cpu, None).functions().is_empty();
        let is_visited =
            self.tracker
                .probe(&moment, &sink)
                .visit(word, is_runnable, |strand, time, sleep| {
                    let store = || sink.store_open(&moment, strand, round, time, sleep);
                    // The visit costs only a running task any time.
                    if sleep.is_some() {
                        cells = store();
                    } else if !sink.is_backfill_only(strand) || is_in_root() {
                        cells = strand.as_tracing(&moment, store);
                    }
                });
        is_visited.then_some(cells)
    }
}
