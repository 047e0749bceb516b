// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Workers`] are the threads that empty the CPUs' ring buffers, so that neither a slow disk nor a
//! symbol lookup lets a buffer overflow.

use anyhow::{anyhow, Context, Result};
use std::{
    iter::StepBy,
    ops::Range,
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{sync_channel, Receiver, SyncSender},
        Arc,
    },
    thread,
    time::Duration,
};

/// Bounds the memory that waits for the disk: about 30 MB, and 160 MB at the worst.
const QUEUED_BATCHES: usize = 1024;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long data waits for its chunk to fill. A file that is cut short lacks no more than this.
pub(crate) const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

/// Threads that send batches of type `B`.
pub(crate) struct Workers<B> {
    batches: Receiver<Result<B>>,
    is_ending: Arc<AtomicBool>,
    threads: Vec<thread::JoinHandle<()>>,
}

/// One thread's side of [`Workers`].
pub(crate) struct Worker<B> {
    sender: SyncSender<Result<B>>,
    is_ending: Arc<AtomicBool>,
}

impl<B: Send + 'static> Workers<B> {
    /// Each thread runs `work` with the indexes of its share of so many `pipes`.
    pub(crate) fn start(
        pipes: usize,
        work: impl Fn(StepBy<Range<usize>>, &Worker<B>) -> Result<()> + Clone + Send + 'static,
    ) -> Result<Self> {
        let (sender, batches) = sync_channel(QUEUED_BATCHES);
        let mut workers = Self {
            batches,
            is_ending: Arc::default(),
            threads: Vec::new(),
        };
        // Many machines list far more CPUs than they have, and each of those has a pipe.
        let count = thread::available_parallelism().map_or(pipes, |it| pipes.min(it.get()));
        for first in 0..count {
            let worker = Worker {
                sender: sender.clone(),
                is_ending: workers.is_ending.clone(),
            };
            let work = work.clone();
            let thread = thread::Builder::new().spawn(move || {
                if let Err(error) = work((first..pipes).step_by(count), &worker) {
                    // Sending fails only if the recording has been abandoned.
                    let _ = worker.sender.send(Err(error));
                }
            });
            let thread = thread.context("cannot start a reader thread")?;
            workers.threads.push(thread);
        }
        Ok(workers)
    }

    /// The queued batches. Their number is bounded, so that the caller gets back to its deadline.
    pub(crate) fn ready(&self) -> impl Iterator<Item = Result<B>> + '_ {
        self.batches.try_iter().take(QUEUED_BATCHES)
    }

    /// Passes the remaining batches to `write`, and joins the threads. Recording must have stopped.
    pub(crate) fn finish(&mut self, mut write: impl FnMut(B) -> Result<()>) -> Result<()> {
        self.is_ending.store(true, Ordering::Release);
        self.batches.iter().try_for_each(|batch| write(batch?))?;
        let joined = self.threads.drain(..).try_for_each(|thread| thread.join());
        joined.map_err(|_| anyhow!("a reader thread has failed"))
    }
}

impl<B> Drop for Workers<B> {
    fn drop(&mut self) {
        self.is_ending.store(true, Ordering::Release);
        // Dropping the receiver wakes a thread that is blocked on a full queue.
        self.batches = sync_channel(0).1;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

impl<B> Worker<B> {
    /// Waits while the queue is full.
    pub(crate) fn send(&self, batch: B) -> Result<()> {
        let sent = self.sender.send(Ok(batch));
        sent.map_err(|_| anyhow!("the recording has been abandoned"))
    }

    /// Calls `read` until the recording has ended and all is read. That is told whether the recording
    /// has ended, and says whether there is more to read.
    pub(crate) fn poll(&self, mut read: impl FnMut(bool) -> Result<bool>) -> Result<()> {
        loop {
            let is_draining = self.is_ending.load(Ordering::Acquire);
            if read(is_draining)? {
                continue;
            }
            if is_draining {
                return Ok(());
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}
