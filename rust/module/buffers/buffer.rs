// SPDX-License-Identifier: GPL-2.0-only

//! One ring as its readers see it.

use crate::{
    recorder::{Recorder, Ring},
    storage::{enomem, Kernel},
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    probe::ring::{Consumer, Cursor, Stats},
    read::cpu_iter,
};
use rftrace_ffi::memory::{self, VmallocBuf};
use rftrace_format::{
    clock::Timebase,
    page::{PAGE_BYTES, PAGE_WORDS},
};

/// How often to try for a copy that writers have not overtaken.
const COPY_ATTEMPTS: usize = 3;

pub(crate) type CpuIter = cpu_iter::CpuIter<Kernel, VmallocBuf>;

pub(crate) struct Buffer {
    pub(crate) ring: Arc<Ring>,
    pub(super) consumer: Consumer,
    /// When events were last cleared or consumed. A call that began earlier may have ended among them.
    removed_at: u64,
}

impl Buffer {
    pub(super) fn new(ring: Arc<Ring>) -> Self {
        let consumer = Consumer::default();
        Self {
            ring,
            consumer,
            removed_at: 0,
        }
    }

    /// The first thing not yet consumed.
    pub(crate) fn cursor(&self) -> Cursor {
        self.consumer.cursor()
    }

    /// Consumes everything before `cursor`, none of which is later than `now`.
    pub(crate) fn consume(&mut self, cursor: Cursor, now: u64) {
        if cursor != self.cursor() {
            self.consumer.advance(&self.ring, cursor);
            self.removed_at = now;
        }
    }

    pub(super) fn clear(&mut self, recorder: &Recorder) {
        self.consumer.clear(&self.ring);
        self.removed_at = recorder.now();
    }

    pub(crate) fn stats(&self) -> Stats {
        self.consumer.stats(&self.ring, &self.ring.end())
    }

    /// A reader of the ring itself, from the first event not consumed.
    pub(crate) fn lane(&self, now: u64) -> Result<CpuIter> {
        CpuIter::new(self.ring.clone(), self.cursor(), self.removed_at, now).map_err(enomem)
    }

    /// The time of the first event not consumed.
    pub(crate) fn oldest_time(&self, now: u64) -> Result<Option<u64>> {
        Ok(self.lane(now)?.peek().map(cpu_iter::Item::time))
    }

    /// A reader of what the ring holds now, which writers cannot disturb, and its account. If there
    /// is little memory for a copy it reads the ring itself, and shows what they overwrite as gaps.
    pub(super) fn freeze(&self, recorder: &Recorder) -> Result<(CpuIter, Stats)> {
        let cursor = self.consumer.cursor();
        let mut frozen = (self.ring.clone(), recorder.now());
        for attempt in 0..COPY_ATTEMPTS {
            // Allocating is itself traced, and adds to what there is to copy.
            let in_use = self.ring.slots_in_use(&cursor);
            let slots = ((in_use + in_use / 8 + 8) << attempt).min(self.ring.slots());
            // Any number of readers can each hold one.
            let copy = memory::leaves_plenty(slots * PAGE_BYTES)
                .then(|| new_ring(self.ring.cpu().into(), slots, recorder.timebase));
            let Some(Ok(copy)) = copy else {
                break;
            };
            frozen = (copy, recorder.now());
            if frozen.0.adopt(&self.ring, &cursor) {
                break;
            }
        }
        let (ring, time) = frozen;
        let lane = CpuIter::new(ring.clone(), cursor, self.removed_at, time).map_err(enomem)?;
        let stats = self.consumer.stats(&ring, lane.end());
        Ok((lane, stats))
    }
}

pub(super) fn new_ring(cpu: u32, slots: usize, timebase: Timebase) -> Result<Arc<Ring>> {
    let words = VmallocBuf::zeroed(slots * PAGE_WORDS)?;
    let ring = Ring::new(words, cpu.try_into()?, timebase).ok_or(EINVAL)?;
    Ok(Arc::new(ring, GFP_KERNEL)?)
}
