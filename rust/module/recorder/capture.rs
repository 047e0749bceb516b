// SPDX-License-Identifier: GPL-2.0-only

//! The `capture` tracer's settings, and what happens to a tree that it keeps.

use super::{Here, Reasons, Recorder};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicU8, Ordering};
use rftrace_core::{conditions::Conditions, input::Refusal, record, tree::Part};
use rftrace_ffi::{pinned::Pinned, rcu::Rcu};

/// What follows the keeping of a tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CaptureAction {
    None,
    Snapshot,
    TraceOff,
}

impl CaptureAction {
    pub(crate) fn parse(name: &[u8]) -> Result<Self, Refusal> {
        let mut all = [Self::None, Self::Snapshot, Self::TraceOff].into_iter();
        let action = all.find(|action| action.name().as_bytes() == name);
        action.ok_or(Refusal::Invalid("not none, snapshot or traceoff"))
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Snapshot => "snapshot",
            Self::TraceOff => "traceoff",
        }
    }
}

pub(crate) struct CaptureSettings {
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
    #[inline(never)]
    pub(crate) fn record_tree_part(&self, cpu: Pinned<'_>, part: Part, cells: &[AtomicU64]) {
        let (ring, prefix) = (
            self.rings.get(cpu),
            record::tree_part_prefix(part, cells.len() as u16),
        );
        self.clock().check_against(ring.synced_stamp());
        ring.append_with_payload(&Here(cpu, || self.stamp()), &prefix, cells);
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
