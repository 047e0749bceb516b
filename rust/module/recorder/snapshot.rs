// SPDX-License-Identifier: GPL-2.0-only

//! Taking a snapshot: every CPU's spare ring becomes its live one, emptied.

use super::{Recorder, Ring};
use crate::instance::buffers::Role;
use core::sync::atomic::{AtomicU64, AtomicU8, Ordering};
use rftrace_core::{config::settings::Tracer, util::seqcount::SeqCount};
use rftrace_ffi::{context::PreemptDisabled, sched};

const NO_SPARES: u8 = 0;
const READY: u8 = 1;
const BUSY: u8 = 2;

const NO_AUTHOR: u8 = u8::MAX;

/// Held to flip or to replace the rings. A callback cannot wait, so it only tries to take it.
pub(super) struct SnapshotLock {
    state: AtomicU8,
    /// Counts the flips.
    sequence: SeqCount,
    /// The numbers of the tracers whose events are in the live rings, and in the snapshot.
    live_author: AtomicU8,
    snapshot_author: AtomicU8,
    /// When the live rings were last cleared, and when they had been as the snapshot was taken.
    live_cleared_at: AtomicU64,
    snapshot_cleared_at: AtomicU64,
}

impl SnapshotLock {
    pub(super) fn new() -> Self {
        Self {
            state: AtomicU8::new(NO_SPARES),
            sequence: SeqCount::default(),
            live_author: AtomicU8::new(Tracer::Nop as u8),
            snapshot_author: AtomicU8::new(NO_AUTHOR),
            live_cleared_at: AtomicU64::new(0),
            snapshot_cleared_at: AtomicU64::new(0),
        }
    }
}

impl Recorder {
    /// Takes a snapshot if the spares are ready and `is_wanted` agrees. Returns whether they were.
    #[inline(always)]
    pub(crate) fn try_snapshot(
        &self,
        cpu: PreemptDisabled<'_>,
        is_wanted: impl FnOnce() -> bool,
    ) -> bool {
        let state = &self.snapshot.state;
        let locked = state.compare_exchange(READY, BUSY, Ordering::Acquire, Ordering::Relaxed);
        if locked.is_ok() {
            let author = self.snapshot.live_author.load(Ordering::Relaxed);
            if author != NO_AUTHOR && is_wanted() {
                self.snapshot.sequence.write(|| {
                    (self.snapshot.snapshot_author).store(author, Ordering::Release);
                    (self.snapshot.snapshot_cleared_at)
                        .store(self.cleared_at(Role::Live), Ordering::Relaxed);
                    self.rings.flip(cpu, Ring::restart);
                });
            }
            state.store(READY, Ordering::Release);
        }
        locked.is_ok()
    }

    /// Says whose events the live rings hold. While they are no one tracer's, no snapshot is taken.
    /// The caller is inside [`Self::without_snapshots`].
    pub(crate) fn set_live_author(&self, author: Option<Tracer>) {
        (self.snapshot.live_author)
            .store(author.map_or(NO_AUTHOR, |it| it as u8), Ordering::Relaxed);
    }

    pub(crate) fn live_author(&self) -> Option<Tracer> {
        let author = self.snapshot.live_author.load(Ordering::Relaxed);
        Tracer::ALL.get(usize::from(author)).copied()
    }

    pub(crate) fn snapshot_author(&self) -> Option<Tracer> {
        let author = self.snapshot.snapshot_author.load(Ordering::Acquire);
        Tracer::ALL.get(usize::from(author)).copied()
    }

    /// Notes that the live rings are about to be cleared.
    pub(crate) fn note_clear(&self) {
        (self.snapshot.live_cleared_at).store(self.now(), Ordering::Relaxed);
    }

    /// The time from which `latency-format` counts.
    #[inline(always)]
    pub(crate) fn cleared_at(&self, role: Role) -> u64 {
        match role {
            Role::Live => self.snapshot.live_cleared_at.load(Ordering::Relaxed),
            Role::Snapshot => self.snapshot.snapshot_cleared_at.load(Ordering::Relaxed),
        }
    }

    /// Runs `work`, and returns its result unless a snapshot was taken meanwhile.
    pub(crate) fn unless_snapshot<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        self.snapshot.sequence.read(|_| work())
    }

    /// Runs `work` while no snapshot can be taken. It returns whether the spares are ready after,
    /// and a result. The caller holds `buffers`.
    pub(crate) fn without_snapshots<R>(&self, work: impl FnOnce() -> (bool, R)) -> R {
        let state = &self.snapshot.state;
        while state.swap(BUSY, Ordering::Acquire) == BUSY {
            // Being killed is no reason to stop: the callback is nearly done.
            let _ = sched::cond_resched();
        }
        let (is_ready, result) = work();
        state.store(if is_ready { READY } else { NO_SPARES }, Ordering::Release);
        result
    }
}
