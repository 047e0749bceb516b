// SPDX-License-Identifier: GPL-2.0-only

//! The `capture` tracer's settings, and what happens to a tree that it keeps.

use super::{describe, sched::OtherTask, Recorder, RunningTask};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicU8, Ordering};
use rftrace_core::{
    config::settings::{CaptureAction, Config, CELLS_PER_KB},
    probe::{capture::MAX_CELL_LIMIT, flags::TraceFlags},
};
use rftrace_ffi::context::{PreemptDisabled, Task};
use rftrace_format::{record, tree::Part};

/// The state of `capture_running`. Only the holder of the instance's `control` changes it.
#[derive(Default)]
pub(crate) struct OpenTreeRequests {
    /// How many requests for all open trees there have been.
    restarts: AtomicU64,
    is_collecting: AtomicBool,
    /// Whether the last request has stopped early.
    pub(crate) has_more: AtomicBool,
}

impl OpenTreeRequests {
    /// Returns the request's round, which is a new one if it `restarts`.
    pub(crate) fn begin(&self, restarts: bool) -> u64 {
        self.restarts.fetch_add(restarts.into(), Ordering::Relaxed);
        // The scheduler's locks, which the visit to each task takes, order this for its next switch.
        self.is_collecting.store(true, Ordering::Release);
        self.round()
    }

    pub(crate) fn end(&self) {
        self.is_collecting.store(false, Ordering::Relaxed);
    }

    #[inline(always)]
    pub(crate) fn collecting_round(&self) -> Option<u64> {
        self.is_collecting
            .load(Ordering::Acquire)
            .then(|| self.round())
    }

    #[inline(always)]
    fn round(&self) -> u64 {
        self.restarts.load(Ordering::Relaxed).wrapping_add(1)
    }
}

#[derive(Default)]
pub(crate) struct CaptureSettings {
    pub(crate) requests: OpenTreeRequests,
    pub(crate) cell_limit: AtomicU32,
    action: AtomicU8,
}

impl CaptureSettings {
    pub(super) fn set(&self, config: &Config) {
        let cells = config.capture_tree_kb.saturating_mul(CELLS_PER_KB);
        self.cell_limit
            .store(cells.min(MAX_CELL_LIMIT.into()) as u32, Ordering::Relaxed);
        self.action
            .store(config.capture_action as u8, Ordering::Relaxed);
    }

    #[inline(always)]
    fn action(&self) -> CaptureAction {
        let action = CaptureAction::ALL.get(usize::from(self.action.load(Ordering::Relaxed)));
        action.copied().unwrap_or(CaptureAction::None)
    }
}

impl Recorder {
    /// Unless `task` is the running one, the caller must not have interrupted any writer.
    #[inline(never)]
    pub(crate) fn record_tree_part(
        &self,
        cpu: PreemptDisabled<'_>,
        task: Task<'_>,
        part: Part,
        cells: &[AtomicU64],
    ) {
        let (ring, prefix) = (
            self.rings.get(cpu),
            record::tree_part_prefix(part, cells.len() as u16),
        );
        self.clock().check_against(ring.synced_stamp());
        if task.pid() == cpu.task().pid() {
            ring.append_with_payload(
                &RunningTask::<false> {
                    recorder: self,
                    cpu,
                },
                &prefix,
                cells,
            );
        } else {
            let source = OtherTask {
                recorder: self,
                task: describe(task),
            };
            ring.append_with_payload(&source, &prefix, cells);
        }
    }

    /// Like a trigger, this changes what all CPUs share.
    #[inline(never)]
    pub(crate) fn act_on_capture(&self, cpu: PreemptDisabled<'_>) {
        match self.capture.action() {
            CaptureAction::None => {}
            CaptureAction::Snapshot => _ = self.try_snapshot(cpu, || true),
            CaptureAction::TraceOff => self.flags.set(TraceFlags::OFF, true),
        }
    }
}
