// SPDX-License-Identifier: MIT OR Apache-2.0

//! The threads that empty the CPUs' buffers and compress the pages, so that a slow disk or a symbol
//! lookup does not hold them up.

use crate::{pages::Pipe, process::Priority};
use anyhow::{anyhow, Context, Result};
use rftrace_file::{Packed, Packer, Stream, CHUNK_PAGES};
use rftrace_format::{
    page::{Decoder, Page, PAGE_WORDS},
    record::{Body, FunctionId},
    sched::SchedRecord,
};
use std::{
    collections::HashSet,
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{sync_channel, Receiver, SyncSender},
        Arc,
    },
    thread,
    time::{Duration, Instant},
};

const MAX_THREADS: usize = 32;
/// Bounds the memory that waits for the disk: about 40 MB, and 130 MB at the worst.
const QUEUED_BATCHES: usize = 1024;
const NAP: Duration = Duration::from_millis(10);
/// How long a few pages wait for a full chunk. A file that is cut short lacks no more than this.
const PATIENCE: Duration = Duration::from_millis(500);
const RECENT_FUNCTIONS: usize = 1 << 14;

/// Some news from one thread.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) pages: Option<Packed>,
    /// The losses that the pages report.
    pub(crate) lost: u64,
    /// The functions that it had not met before.
    pub(crate) functions: Vec<FunctionId>,
}

pub(crate) struct Pumps {
    batches: Receiver<Result<Batch>>,
    is_ending: Arc<AtomicBool>,
    threads: Vec<thread::JoinHandle<()>>,
}

impl Pumps {
    pub(crate) fn start(pipes: &Arc<[Pipe]>) -> Result<Self> {
        let (sender, batches) = sync_channel(QUEUED_BATCHES);
        let mut pumps = Self {
            batches,
            is_ending: Arc::default(),
            threads: Vec::new(),
        };
        let count = pipes.len().min(MAX_THREADS);
        for first in 0..count {
            let (pipes, sender, is_ending) =
                (pipes.clone(), sender.clone(), pumps.is_ending.clone());
            let thread = thread::Builder::new().spawn(move || {
                let own = pipes.iter().skip(first).step_by(count);
                if let Err(error) = pump(own.map(Lane::new).collect(), &sender, &is_ending) {
                    // With no receiver, nobody cares.
                    let _ = sender.send(Err(error));
                }
            });
            pumps
                .threads
                .push(thread.context("cannot start a reader thread")?);
        }
        Ok(pumps)
    }

    /// Some of what has arrived: never so much that a caller would stop looking at the clock.
    pub(crate) fn ready(&self) -> impl Iterator<Item = Result<Batch>> + '_ {
        self.batches.try_iter().take(QUEUED_BATCHES)
    }

    /// Passes all that is left to `take`. Recording must have stopped.
    pub(crate) fn finish(&mut self, mut take: impl FnMut(Batch) -> Result<()>) -> Result<()> {
        self.is_ending.store(true, Ordering::Release);
        self.batches.iter().try_for_each(|batch| take(batch?))?;
        let mut threads = self.threads.drain(..);
        threads.try_for_each(|thread| {
            thread
                .join()
                .map_err(|_| anyhow!("a reader thread has failed"))
        })
    }
}

impl Drop for Pumps {
    fn drop(&mut self) {
        self.is_ending.store(true, Ordering::Release);
        // Without a receiver, a thread ends at its next batch.
        self.batches = sync_channel(0).1;
        self.threads
            .drain(..)
            .for_each(|thread| drop(thread.join()));
    }
}

/// A CPU's pages that are not yet a chunk.
struct Lane<'a> {
    pipe: &'a Pipe,
    pages: Vec<Page>,
    filled: usize,
    packed_at: Instant,
}

impl<'a> Lane<'a> {
    fn new(pipe: &'a Pipe) -> Self {
        Self {
            pipe,
            pages: vec![[0; PAGE_WORDS]; CHUNK_PAGES],
            filled: 0,
            packed_at: Instant::now(),
        }
    }
}

fn pump(
    mut lanes: Vec<Lane>,
    sender: &SyncSender<Result<Batch>>,
    is_ending: &AtomicBool,
) -> Result<()> {
    Priority::raise();
    let (mut packer, mut census) = (Packer::new()?, Census::new());
    loop {
        let is_last_round = is_ending.load(Ordering::Acquire);
        let mut is_behind = false;
        for lane in &mut lanes {
            let (mut batch, start) = (Batch::default(), lane.filled);
            lane.filled += lane.pipe.read(&mut lane.pages[start..])?;
            for page in &lane.pages[start..lane.filled] {
                census.count(page, &mut batch)?;
            }
            // Chasing a writer would fetch the same unfinished page again and again.
            is_behind |=
                lane.filled - start > usize::from(!is_last_round) || lane.filled == CHUNK_PAGES;

            let is_due = lane.filled == CHUNK_PAGES
                || lane.filled == start && is_last_round
                || lane.packed_at.elapsed() > PATIENCE;
            if is_due && lane.filled > 0 {
                let bytes = bytemuck::cast_slice(&lane.pages[..lane.filled]);
                batch.pages = Some(packer.pack(Stream::cpu(lane.pipe.cpu.into()), bytes)?);
                (lane.filled, lane.packed_at) = (0, Instant::now());
            }
            let has_news = batch.pages.is_some() || !batch.functions.is_empty() || batch.lost > 0;
            if has_news && sender.send(Ok(batch)).is_err() {
                return Ok(());
            }
        }
        match (is_behind, is_last_round) {
            (true, _) => {}
            (false, true) => return Ok(()),
            (false, false) => thread::sleep(NAP),
        }
    }
}

/// The functions that a thread has met.
struct Census {
    /// Spares most events the hash set.
    recent: Box<[u32; RECENT_FUNCTIONS]>,
    functions: HashSet<u32>,
}

impl Census {
    fn new() -> Self {
        Self {
            recent: Box::new([u32::MAX; RECENT_FUNCTIONS]),
            functions: HashSet::new(),
        }
    }

    fn count(&mut self, page: &Page, news: &mut Batch) -> Result<()> {
        let mut decoder = Decoder::new(page)?;
        news.lost += decoder.header().lost;
        while let Some(event) = decoder.next(page)? {
            match event.body {
                Body::Entry(call)
                | Body::Open(call)
                | Body::Exit(call)
                | Body::Return(call, _)
                | Body::Sched(SchedRecord::Unreturned { call, .. }) => {
                    self.meet(call.function, news)
                }
                Body::Sched(SchedRecord::Stack { .. }) => {
                    for &word in decoder.payload(page) {
                        self.meet(FunctionId::new(word as u32), news);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    #[inline]
    fn meet(&mut self, function: FunctionId, news: &mut Batch) {
        let id = function.bits();
        // Functions are aligned to 16 bytes.
        let recent = &mut self.recent[(id >> 4) as usize % RECENT_FUNCTIONS];
        if std::mem::replace(recent, id) != id && self.functions.insert(id) {
            news.functions.push(function);
        }
    }
}
