// SPDX-License-Identifier: GPL-2.0-only

//! Taking a snapshot: every CPU's spare ring becomes its live one, emptied.

use super::{Recorder, Ring};
use core::sync::atomic::{AtomicU8, Ordering};
use rftrace_ffi::{pinned::Pinned, sched};

const NO_SPARES: u8 = 0;
const READY: u8 = 1;
const BUSY: u8 = 2;

/// Whose turn it is to flip or replace the rings. A callback cannot wait, so it only tries.
#[derive(Default)]
pub(super) struct Turn(AtomicU8);

impl Recorder {
    /// Takes a snapshot if the spares are ready and `is_wanted` agrees. Returns whether they were.
    #[inline(always)]
    pub(crate) fn try_snapshot(&self, cpu: Pinned<'_>, is_wanted: impl FnOnce() -> bool) -> bool {
        let Turn(turn) = &self.snapshot;
        let has_turn = turn.compare_exchange(READY, BUSY, Ordering::Acquire, Ordering::Relaxed);
        if has_turn.is_ok() {
            if is_wanted() {
                self.rings.flip(cpu, Ring::restart);
            }
            turn.store(READY, Ordering::Release);
        }
        has_turn.is_ok()
    }

    /// Runs `work` while no snapshot can be taken. It returns whether the spares are ready after.
    /// Callers take turns.
    pub(crate) fn without_snapshots(&self, work: impl FnOnce() -> bool) {
        let Turn(turn) = &self.snapshot;
        while turn.swap(BUSY, Ordering::Acquire) == BUSY {
            // Being killed is no reason to stop: the callback is nearly done.
            let _ = sched::pause();
        }
        turn.store(if work() { READY } else { NO_SPARES }, Ordering::Release);
    }
}
