// SPDX-License-Identifier: GPL-2.0-only

//! Taking a snapshot: every CPU's spare ring becomes its live one, emptied.

use super::{Recorder, Ring};
use core::sync::atomic::{AtomicU64, AtomicU8, Ordering};
use rftrace_ffi::{pinned::Pinned, sched};

const NO_SPARES: u8 = 0;
const READY: u8 = 1;
const BUSY: u8 = 2;

const NO_AUTHOR: u8 = u8::MAX;

/// Whose turn it is to flip or replace the rings. A callback cannot wait, so it only tries.
#[derive(Default)]
pub(super) struct Turn {
    state: AtomicU8,
    /// Twice the number of flips, and odd during one.
    sequence: AtomicU64,
    /// The numbers of the tracers whose events are in the live rings, and in the snapshot.
    live_author: AtomicU8,
    snapshot_author: AtomicU8,
}

impl Recorder {
    /// Takes a snapshot if the spares are ready and `is_wanted` agrees. Returns whether they were.
    #[inline(always)]
    pub(crate) fn try_snapshot(&self, cpu: Pinned<'_>, is_wanted: impl FnOnce() -> bool) -> bool {
        let turn = &self.snapshot.state;
        let has_turn = turn.compare_exchange(READY, BUSY, Ordering::Acquire, Ordering::Relaxed);
        if has_turn.is_ok() {
            let author = self.snapshot.live_author.load(Ordering::Relaxed);
            if author != NO_AUTHOR && is_wanted() {
                self.snapshot.sequence.fetch_add(1, Ordering::AcqRel);
                (self.snapshot.snapshot_author).store(author, Ordering::Release);
                self.rings.flip(cpu, Ring::restart);
                self.snapshot.sequence.fetch_add(1, Ordering::AcqRel);
            }
            turn.store(READY, Ordering::Release);
        }
        has_turn.is_ok()
    }

    /// Says whose events the live rings hold. While they are no one tracer's, no snapshot is taken.
    /// It belongs inside [`Self::without_snapshots`].
    pub(crate) fn set_live_author(&self, author: Option<u8>) {
        (self.snapshot.live_author).store(author.unwrap_or(NO_AUTHOR), Ordering::Relaxed);
    }

    pub(crate) fn snapshot_author(&self) -> u8 {
        self.snapshot.snapshot_author.load(Ordering::Acquire)
    }

    /// Runs `work`, and returns its result unless a snapshot was taken meanwhile.
    pub(crate) fn unless_snapshot<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        let sequence = || self.snapshot.sequence.load(Ordering::Acquire);
        let before = sequence();
        let result = (before % 2 == 0).then(work);
        result.filter(|_| sequence() == before)
    }

    /// Runs `work` while no snapshot can be taken. It returns whether the spares are ready after,
    /// and a result. Callers take turns.
    pub(crate) fn without_snapshots<R>(&self, work: impl FnOnce() -> (bool, R)) -> R {
        let turn = &self.snapshot.state;
        while turn.swap(BUSY, Ordering::Acquire) == BUSY {
            // Being killed is no reason to stop: the callback is nearly done.
            let _ = sched::pause();
        }
        let (is_ready, result) = work();
        turn.store(if is_ready { READY } else { NO_SPARES }, Ordering::Release);
        result
    }
}
