// SPDX-License-Identifier: GPL-2.0-only

//! How `capture` judges and stores a tree, from the callback that it runs in.

use super::CallbackContext;
use core::sync::atomic::{AtomicU64, Ordering};
use rftrace_core::probe::{
    capture::{self, CapturePolicy},
    flags::TraceFlags,
};
use rftrace_format::{
    fetch::Header,
    record::FunctionId,
    tree::{Cell, Part},
    wait::WAKER_WORDS,
};

impl<const FAST: bool> CapturePolicy for CallbackContext<'_, FAST> {
    #[inline(always)]
    fn cell_limit(&self) -> u32 {
        let in_ring = capture::cells_in_ring(self.recorder.rings.get(self.cpu).slots());
        let setting = self.recorder.capture.cell_limit.load(Ordering::Relaxed);
        in_ring.min(setting as usize) as u32
    }

    #[inline(always)]
    fn wants(&self, root: FunctionId, duration: u64, value: Option<u64>) -> bool {
        self.recorder.wants_tree(self.cpu, root, duration, value)
    }

    #[inline(always)]
    fn chunk_share(&self) -> u32 {
        self.recorder.cost.chunk_share()
    }

    #[inline(always)]
    fn store(&self, part: Part, cells: &[AtomicU64]) {
        self.recorder
            .record_tree_part(self.cpu, self.task(), part, cells);
    }

    #[inline(always)]
    fn on_kept(&self) {
        self.recorder.act_on_capture(self.cpu);
    }

    #[inline(always)]
    fn has_programs(&self) -> bool {
        self.recorder.flags.has(TraceFlags::FETCH)
    }

    #[inline(always)]
    fn refetch(&self, header: Header, words: [u64; 2], take: impl FnOnce(&[AtomicU64])) {
        if let Some(fetched) = self.recorder.refetch(self.cpu, header, words) {
            take(fetched.values());
        }
    }

    #[inline(always)]
    fn collecting_round(&self) -> Option<u64> {
        self.recorder.capture.requests.collecting_round()
    }

    #[inline(always)]
    fn holder(&self) -> Option<Cell> {
        let table = self.recorder.rcu.waits.get(self.cpu)?;
        table.contention(self.task().pid())?.holder()
    }

    #[inline(always)]
    fn waker(&self) -> Option<[u64; WAKER_WORDS]> {
        let table = self.recorder.rcu.waits.get(self.cpu)?;
        table.waker(self.task().pid())
    }
}
