// SPDX-License-Identifier: GPL-2.0-only

//! One ring as its readers see it.

use crate::{
    instance::Instance,
    recorder::{Recorder, Ring},
    storage::{enomem, Kernel},
};
use core::ops::DerefMut;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rftrace_core::{
    probe::ring::{Consumer, Cursor, End, Stats},
    read::cpu_iter,
};
use rftrace_ffi::{
    memory::{self, VmallocBuf},
    per_cpu::Side,
};
use rftrace_format::{
    clock::Timebase,
    page::{PAGE_BYTES, PAGE_WORDS},
};

/// How often to try for a copy that writers have not overtaken.
const COPY_ATTEMPTS: usize = 3;

pub(crate) type CpuIter = cpu_iter::CpuIter<Kernel, VmallocBuf>;

pub(crate) struct Buffer {
    pub(crate) ring: Arc<Ring>,
    consumer: Consumer,
    /// When events were last cleared or consumed. A call that began earlier may have ended among them.
    removed_at: u64,
}

impl Buffer {
    fn new(ring: Arc<Ring>) -> Self {
        let consumer = Consumer::default();
        Self {
            ring,
            consumer,
            removed_at: 0,
        }
    }

    /// Takes note of a snapshot that has restarted the ring.
    pub(super) fn catch_up(&mut self) {
        self.consumer.catch_up(&self.ring);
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
    pub(crate) fn iter(&self, now: u64) -> Result<CpuIter> {
        CpuIter::new(self.ring.clone(), self.cursor(), self.removed_at, now).map_err(enomem)
    }

    /// The time of the first event not consumed.
    pub(crate) fn oldest_time(&self, now: u64) -> Result<Option<u64>> {
        Ok(self.iter(now)?.peek().map(cpu_iter::Item::time))
    }

    /// What the ring holds now, where writers cannot disturb it. If there is little memory for a
    /// copy that is the ring itself, and what they overwrite shows as gaps.
    pub(crate) fn freeze(&self, recorder: &Recorder) -> Frozen {
        let cursor = self.consumer.cursor();
        let (mut ring, mut time) = (self.ring.clone(), recorder.now());
        for attempt in 0..COPY_ATTEMPTS {
            // Allocating is itself traced, and adds to what there is to copy.
            let in_use = self.ring.slots_in_use(&cursor);
            let slots = ((in_use + in_use / 8 + 8) << attempt).min(self.ring.slots());
            // Any number of readers can each hold a copy.
            let copy = memory::leaves_plenty(slots * PAGE_BYTES)
                .then(|| new_ring(self.ring.cpu().into(), slots));
            let Some(Ok(copy)) = copy else {
                break;
            };
            (ring, time) = (copy, recorder.now());
            if ring.adopt(&self.ring, &cursor) {
                break;
            }
        }
        Frozen {
            end: ring.end(),
            ring,
            cursor,
            time,
        }
    }

    /// A reader of [`Self::freeze`]'s result, and the account of its events.
    pub(super) fn frozen_iter(&self, recorder: &Recorder) -> Result<(CpuIter, Stats)> {
        let Frozen {
            ring, cursor, time, ..
        } = self.freeze(recorder);
        let iter = CpuIter::new(ring.clone(), cursor, self.removed_at, time).map_err(enomem)?;
        let stats = self.consumer.stats(&ring, iter.end());
        Ok((iter, stats))
    }
}

/// What a buffer held at one `time`: the part of `ring` from `cursor` to `end`.
pub(crate) struct Frozen {
    pub(crate) ring: Arc<Ring>,
    pub(crate) cursor: Cursor,
    pub(crate) end: End,
    time: u64,
}

/// A CPU's two buffers, one for each [`Side`]. Never hold both locks.
#[derive(Clone)]
pub(crate) struct BufferPair([Arc<Mutex<Buffer>>; 2]);

impl BufferPair {
    pub(super) fn new([first, second]: [Arc<Ring>; 2]) -> Result<Self> {
        let share = |ring| Arc::pin_init(new_mutex!(Buffer::new(ring)), GFP_KERNEL);
        Ok(Self([share(first)?, share(second)?]))
    }

    pub(super) fn lock(&self, side: Side) -> impl DerefMut<Target = Buffer> + '_ {
        self.0[side as usize].lock()
    }

    /// The live buffer, and where it ended while it was that. The instance's `buffers` lock is needed
    /// only if a snapshot comes in between.
    pub(crate) fn lock_live(
        &self,
        instance: &Instance,
    ) -> (impl DerefMut<Target = Buffer> + '_, End) {
        let recorder = &*instance.recorder;
        let lock = || {
            let mut buffer = self.lock(recorder.rings.live_side());
            buffer.catch_up();
            let end = buffer.ring.end();
            (buffer, end)
        };
        let locked = recorder.unless_snapshot(lock);
        locked.unwrap_or_else(|| instance.buffers().between_snapshots(recorder, |_| lock()))
    }
}

pub(super) fn new_ring(cpu: u32, slots: usize) -> Result<Arc<Ring>> {
    let words = VmallocBuf::near(cpu, slots * PAGE_WORDS)?;
    // Its writers bring the timebase.
    let ring = Ring::new(words, cpu.try_into()?, Timebase::default()).ok_or(EINVAL)?;
    Ok(Arc::new(ring, GFP_KERNEL)?)
}
