// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Histograms`] counts each function's durations. The counts miss the CPU's cache, so it adds
//! them in batches, and on another core if there is one. Their order makes no difference.

use crate::{
    histogram::Histogram,
    threads::{lock, spare_cores},
};
use rftrace_file::call_graph::Durations;
use std::{
    mem,
    sync::{
        mpsc::{self, Receiver, SyncSender, TrySendError},
        Arc, Mutex,
    },
    thread::{self, JoinHandle},
};

/// Enough to be worth waking a thread for.
const BATCH_LENGTH: usize = 1 << 15;
const RECENT_LENGTH: usize = BATCH_LENGTH / 8;
/// How many batches can wait for the worker. The reader counts any others itself.
const MAX_WAITING: usize = 4;

/// Functions, each with a duration.
type Batch = Vec<(u32, u32)>;

#[derive(Default)]
pub(super) struct Histograms {
    by_function: Arc<Mutex<Vec<Histogram>>>,
    /// Stays in this core's cache, unlike `batch`, whose memory the worker has read before.
    recent: Batch,
    batch: Batch,
    /// Set at the first full batch.
    worker: Option<Option<Worker>>,
}

struct Worker {
    full: SyncSender<Batch>,
    emptied: Receiver<Batch>,
    thread: JoinHandle<()>,
}

impl Worker {
    fn start(by_function: Arc<Mutex<Vec<Histogram>>>) -> Option<Self> {
        let (full, batches) = mpsc::sync_channel(MAX_WAITING);
        let (give_back, emptied) = mpsc::channel();
        let work = move || {
            for mut batch in batches {
                count(&by_function, &mut batch);
                let _ = give_back.send(batch);
            }
        };
        let builder = (spare_cores() > 0).then(|| thread::Builder::new().name("count".into()))?;
        let thread = builder.spawn(work).ok()?;
        Some(Self {
            full,
            emptied,
            thread,
        })
    }
}

impl Histograms {
    #[inline(always)]
    pub(super) fn add(&mut self, function: u32, duration: u64) {
        match u32::try_from(duration) {
            Ok(duration) => self.recent.push((function, duration)),
            Err(_) => self.add_long(function, duration),
        }
        if self.recent.len() == RECENT_LENGTH {
            self.hand_over();
        }
    }

    /// Waits until all durations are counted.
    pub(super) fn finish(&mut self) {
        self.batch.append(&mut self.recent);
        count(&self.by_function, &mut self.batch);
        if let Some(Worker { full, thread, .. }) = self.worker.take().flatten() {
            drop(full);
            thread.join().expect("the worker has panicked");
        }
    }

    /// [`Self::finish`] must come first.
    pub(super) fn of(&self, function: u32) -> Durations {
        let all = lock(&self.by_function);
        (all.get(function as usize)).map_or_else(Durations::default, Histogram::durations)
    }

    #[cold]
    fn add_long(&mut self, function: u32, duration: u64) {
        entry(&mut lock(&self.by_function), function).add(duration);
    }

    #[cold]
    fn hand_over(&mut self) {
        self.batch.append(&mut self.recent);
        if self.batch.len() < BATCH_LENGTH {
            return;
        }
        let start = || Worker::start(self.by_function.clone());
        if let Some(worker) = self.worker.get_or_insert_with(start) {
            self.batch = match worker.full.try_send(mem::take(&mut self.batch)) {
                Ok(()) => worker.emptied.try_recv().unwrap_or_default(),
                Err(TrySendError::Full(batch) | TrySendError::Disconnected(batch)) => batch,
            };
        }
        if !self.batch.is_empty() {
            count(&self.by_function, &mut self.batch);
        }
    }
}

fn count(by_function: &Mutex<Vec<Histogram>>, batch: &mut Batch) {
    let mut all = lock(by_function);
    for (function, duration) in batch.drain(..) {
        entry(&mut all, function).add(duration.into());
    }
}

#[inline(always)]
fn entry(all: &mut Vec<Histogram>, function: u32) -> &mut Histogram {
    if function as usize >= all.len() {
        all.resize_with(function as usize + 1, Histogram::default);
    }
    &mut all[function as usize]
}

#[test]
fn batches_count_as_single_durations_do() {
    for worker in [None, Some(None)] {
        let mut batched = Histograms {
            worker,
            ..Histograms::default()
        };
        let mut single = vec![Histogram::default(); 3];
        for index in 0..20 * BATCH_LENGTH as u64 + 7 {
            let (function, duration) = (index % 3, index << (index % 17));
            batched.add(function as u32, duration);
            single[function as usize].add(duration);
        }
        batched.finish();
        for (function, histogram) in (0..).zip(single) {
            assert_eq!(batched.of(function), histogram.durations());
        }
        assert_eq!(batched.of(3), Durations::default());
    }
}
