// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`ReaderThreads`] empty the CPUs' ring buffers and compress the pages, so that neither a slow disk
//! nor a symbol lookup lets a buffer overflow.

use super::chunk::Chunk;
use crate::{
    process::Priority,
    raw_pages::RawPages,
    trace_file::{Batch, Batcher},
};
use anyhow::{anyhow, Context, Result};
use rftrace_format::{address::TextBase, clock::Timebase, page::Header};
use std::{
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{sync_channel, Receiver, SyncSender},
        Arc, OnceLock,
    },
    thread,
    time::{Duration, Instant},
};

/// Bounds the memory that waits for the disk: about 30 MB, and 160 MB at the worst.
const QUEUED_BATCHES: usize = 1024;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long pages wait for their chunk to fill. A file that is cut short lacks no more than this.
const FLUSH_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct ReaderThreads {
    batches: Receiver<Result<Batch>>,
    is_ending: Arc<AtomicBool>,
    /// Once set, it replaces the timebase of each page.
    pub(super) pinned_timebase: Arc<OnceLock<Timebase>>,
    threads: Vec<thread::JoinHandle<()>>,
}

impl ReaderThreads {
    pub(super) fn start(pipes: &Arc<[RawPages]>, text_base: TextBase) -> Result<Self> {
        let (sender, batches) = sync_channel(QUEUED_BATCHES);
        let mut readers = Self {
            batches,
            is_ending: Arc::default(),
            pinned_timebase: Arc::default(),
            threads: Vec::new(),
        };
        // Many machines list far more CPUs than they have, and each of those has a pipe.
        let count =
            thread::available_parallelism().map_or(pipes.len(), |it| pipes.len().min(it.get()));
        for first in 0..count {
            let (pipes, sender) = (pipes.clone(), sender.clone());
            let (is_ending, timebase) =
                (readers.is_ending.clone(), readers.pinned_timebase.clone());
            let thread = thread::Builder::new().spawn(move || {
                let cpus = pipes.iter().skip(first).step_by(count).map(CpuReader::new);
                let read = read_cpus(cpus.collect(), text_base, &sender, &is_ending, &timebase);
                if let Err(error) = read {
                    // Sending fails only if the recording has been abandoned.
                    let _ = sender.send(Err(error));
                }
            });
            let thread = thread.context("cannot start a reader thread")?;
            readers.threads.push(thread);
        }
        Ok(readers)
    }

    /// The queued batches. Their number is bounded, so that the caller gets back to its deadline.
    pub(super) fn ready(&self) -> impl Iterator<Item = Result<Batch>> + '_ {
        self.batches.try_iter().take(QUEUED_BATCHES)
    }

    /// Passes the remaining batches to `write`, and joins the threads. Recording must have stopped.
    pub(super) fn finish(&mut self, mut write: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        self.is_ending.store(true, Ordering::Release);
        self.batches.iter().try_for_each(|batch| write(batch?))?;
        let joined = self.threads.drain(..).try_for_each(|thread| thread.join());
        joined.map_err(|_| anyhow!("a reader thread has failed"))
    }
}

impl Drop for ReaderThreads {
    fn drop(&mut self) {
        self.is_ending.store(true, Ordering::Release);
        // Dropping the receiver wakes a thread that is blocked on a full queue.
        self.batches = sync_channel(0).1;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

/// One CPU's pipe, and the chunk that is being filled from it.
struct CpuReader<'a> {
    pipe: &'a RawPages,
    chunk: Chunk,
    flushed_at: Instant,
}

impl<'a> CpuReader<'a> {
    fn new(pipe: &'a RawPages) -> Self {
        Self {
            pipe,
            chunk: Chunk::new(),
            flushed_at: Instant::now(),
        }
    }
}

/// The body of a reader thread.
fn read_cpus(
    mut cpus: Vec<CpuReader>,
    text_base: TextBase,
    sender: &SyncSender<Result<Batch>>,
    is_ending: &AtomicBool,
    pinned_timebase: &OnceLock<Timebase>,
) -> Result<()> {
    Priority::raise();
    let mut batcher = Batcher::new(text_base)?;
    loop {
        let is_draining = is_ending.load(Ordering::Acquire);
        let mut is_behind = false;
        for cpu in &mut cpus {
            let room = cpu.chunk.room();
            let (count, wanted) = (cpu.pipe.read(room)?, room.len());
            if let Some(&timebase) = pinned_timebase.get() {
                for page in &mut room[..count] {
                    let header = Header::decode(page)?;
                    Header { timebase, ..header }.write(page);
                }
            }
            let mut batch = batcher.scan(&room[..count])?;
            cpu.chunk.add(count)?;
            let is_full = count == wanted;
            is_behind |= is_full || (is_draining && count > 0);

            let is_drained = is_draining && count == 0;
            let must_flush = is_full || is_drained || cpu.flushed_at.elapsed() > FLUSH_INTERVAL;
            if must_flush && !cpu.chunk.is_empty() {
                batch.pages = Some(batcher.pack(cpu.pipe.cpu, cpu.chunk.take())?);
                cpu.flushed_at = Instant::now();
            }
            if !batch.is_empty() && sender.send(Ok(batch)).is_err() {
                return Ok(());
            }
        }
        if is_behind {
            continue;
        }
        if is_draining {
            return Ok(());
        }
        thread::sleep(POLL_INTERVAL);
    }
}
