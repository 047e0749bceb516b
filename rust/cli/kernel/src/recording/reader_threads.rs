// SPDX-License-Identifier: MIT OR Apache-2.0

//! The threads that read the module's pages and compress them.

use super::chunk::Chunk;
use crate::{
    process::Priority,
    raw_pages::RawPages,
    trace_file::{Batch, Batcher},
    workers::{Worker, Workers, FLUSH_INTERVAL},
};
use anyhow::Result;
use rftrace_format::{address::TextBase, clock::Timebase, page::Header};
use std::{
    sync::{Arc, OnceLock},
    time::Instant,
};

/// Once `pinned_timebase` is set, it replaces the timebase of each page.
pub(super) fn start(
    pipes: Arc<[RawPages]>,
    text_base: TextBase,
    pinned_timebase: Arc<OnceLock<Timebase>>,
) -> Result<Workers<Batch>> {
    Workers::start(pipes.len(), move |cpus, worker| {
        let cpus = cpus.map(|index| CpuReader::new(&pipes[index]));
        read_cpus(cpus.collect(), text_base, worker, &pinned_timebase)
    })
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
    worker: &Worker<Batch>,
    pinned_timebase: &OnceLock<Timebase>,
) -> Result<()> {
    Priority::raise();
    let mut batcher = Batcher::new(text_base)?;
    worker.poll(|is_draining| {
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
            if !batch.is_empty() {
                worker.send(batch)?;
            }
        }
        Ok(is_behind)
    })
}
