// SPDX-License-Identifier: GPL-2.0-only

//! The `capture` tracer's settings, and what happens to a tree that it keeps.

use super::{describe, sched::OnBehalf, Here, Reasons, Recorder};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicU8, Ordering};
use rftrace_core::config::{conditions::Conditions, input::InputError};
use rftrace_ffi::{
    pinned::{Pinned, Task},
    rcu::Rcu,
};
use rftrace_format::{record, tree::Part};

/// What follows the keeping of a tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CaptureAction {
    None,
    Snapshot,
    TraceOff,
}

impl CaptureAction {
    pub(crate) fn parse(name: &[u8]) -> Result<Self, InputError> {
        let mut all = [Self::None, Self::Snapshot, Self::TraceOff].into_iter();
        let action = all.find(|action| action.name().as_bytes() == name);
        action.ok_or(InputError::Invalid("not none, snapshot or traceoff"))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Snapshot => "snapshot",
            Self::TraceOff => "traceoff",
        }
    }
}

/// The state of `capture_running`. Only the holder of the session's `control` changes it.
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

pub(crate) struct CaptureSettings {
    pub(crate) requests: OpenTreeRequests,
    pub(crate) conditions: Rcu<Conditions>,
    pub(crate) cell_limit: AtomicU32,
    action: AtomicU8,
}

impl CaptureSettings {
    /// A call takes one cell, or three with its arguments.
    pub(crate) const CELLS_PER_KB: u32 = 32;
    const DEFAULT_CELL_LIMIT: u32 = 512 * Self::CELLS_PER_KB;

    pub(super) fn new() -> Self {
        Self {
            requests: OpenTreeRequests::default(),
            conditions: Rcu::default(),
            cell_limit: AtomicU32::new(Self::DEFAULT_CELL_LIMIT),
            action: AtomicU8::new(CaptureAction::None as u8),
        }
    }

    #[inline(always)]
    pub(crate) fn action(&self) -> CaptureAction {
        match self.action.load(Ordering::Relaxed) {
            0 => CaptureAction::None,
            1 => CaptureAction::Snapshot,
            _ => CaptureAction::TraceOff,
        }
    }

    pub(crate) fn set_action(&self, action: CaptureAction) {
        self.action.store(action as u8, Ordering::Relaxed);
    }
}

impl Recorder {
    /// Unless `task` is the running one, the caller must not have interrupted any writer.
    #[inline(never)]
    pub(crate) fn record_tree_part(
        &self,
        cpu: Pinned<'_>,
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
            ring.append_with_payload(&Here(cpu, || self.stamp()), &prefix, cells);
        } else {
            let origin = OnBehalf {
                recorder: self,
                task: describe(task),
            };
            ring.append_with_payload(&origin, &prefix, cells);
        }
    }

    /// Like a command, this changes what all CPUs share.
    #[inline(never)]
    pub(crate) fn act_on_capture(&self, cpu: Pinned<'_>) {
        match self.capture.action() {
            CaptureAction::None => {}
            CaptureAction::Snapshot => _ = self.try_snapshot(cpu, || true),
            CaptureAction::TraceOff => self.gate.set(Reasons::OFF, true),
        }
    }
}
