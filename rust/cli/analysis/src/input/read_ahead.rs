// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`ReadAhead`] unpacks each stream's next chunks on other cores.
//!
//! A chunk is unpacked by whichever thread locks it first. So the reader never waits for a worker
//! that has not begun, and it meets a damaged chunk just where it would without workers.

#[cfg(test)]
mod tests;

use crate::threads::{lock, spare_cores};
use rftrace_file::{Error, Extent, Reader, Storage, Unpacker};
use rftrace_format::page::Page;
use rustc_hash::FxHashMap;
use std::{
    iter, mem,
    sync::{
        mpsc::{self, Receiver, SyncSender},
        Arc, Mutex, Weak,
    },
    thread,
};

/// One worker unpacks about as fast as the reader pairs, so more would only be idle.
const MAX_WORKERS: usize = 2;
/// How far ahead a stream is read.
const CHUNKS_PER_STREAM: usize = 6;
/// How many chunks of all streams are held. The reader unpacks any others itself.
const MAX_CHUNKS: usize = 64;

struct Chunk {
    extent: Extent,
    pages: Vec<Page>,
    /// Set once it is unpacked.
    result: Option<Result<(), Error>>,
}

/// A worker skips a chunk that the reader has taken or given up.
type Request = Weak<Mutex<Chunk>>;

pub(super) struct ReadAhead<'a, S> {
    reader: &'a Reader<S>,
    unpacker: Unpacker,
    /// `None` without workers.
    requests: Option<SyncSender<Request>>,
    /// By offset in the file.
    requested: FxHashMap<u64, Arc<Mutex<Chunk>>>,
    spare_buffers: Vec<Vec<Page>>,
}

/// How many workers are worth starting for a file, on this machine.
pub(super) fn workers_for<S>(reader: &Reader<S>) -> usize {
    if reader.streams.values().all(|extents| extents.len() <= 2) {
        return 0;
    }
    spare_cores().min(MAX_WORKERS)
}

impl<S: Storage + Sync> ReadAhead<'_, S> {
    /// Runs `read` beside so many workers, or as many as the system allows.
    pub(super) fn scope<T>(
        reader: &Reader<S>,
        workers: usize,
        read: impl FnOnce(ReadAhead<S>) -> T,
    ) -> T {
        let (sender, receiver) = mpsc::sync_channel(MAX_CHUNKS);
        let receiver = Mutex::new(receiver);
        thread::scope(|scope| {
            let spawn = |_: &usize| {
                let builder = thread::Builder::new().name("unpack".into());
                (builder.spawn_scoped(scope, || work(reader, &receiver))).is_ok()
            };
            let started = (0..workers).take_while(spawn).count();
            // The workers end when this is dropped.
            read(ReadAhead {
                reader,
                unpacker: Unpacker::default(),
                requests: (started > 0).then_some(sender),
                requested: FxHashMap::default(),
                spare_buffers: Vec::new(),
            })
        })
    }

    /// Has the workers unpack the first few of `extents`, the rest of a stream.
    pub(super) fn request(&mut self, extents: &[Extent]) {
        let Some(requests) = &self.requests else {
            return;
        };
        // Waking a worker is dear, so it gets several chunks at a time, when one is left.
        let is_requested = |extent: &Extent| self.requested.contains_key(&extent.offset);
        if extents.get(1).is_some_and(is_requested) {
            return;
        }
        // With many streams, the places go further at one for each.
        let is_crowded = self.requested.len() >= MAX_CHUNKS / 2;
        let count = if is_crowded { 1 } else { CHUNKS_PER_STREAM };
        for &extent in extents.iter().take(count) {
            if self.requested.len() < MAX_CHUNKS && !self.requested.contains_key(&extent.offset) {
                let chunk = Arc::new(Mutex::new(Chunk {
                    extent,
                    pages: self.spare_buffers.pop().unwrap_or_default(),
                    result: None,
                }));
                // If the workers are that far behind, the reader unpacks the chunk itself.
                let _ = requests.try_send(Arc::downgrade(&chunk));
                self.requested.insert(extent.offset, chunk);
            }
        }
    }

    /// Replaces `pages` with those of one chunk, whether it has been requested or not.
    pub(super) fn pages(&mut self, extent: Extent, pages: &mut Vec<Page>) -> Result<(), Error> {
        if let Some(chunk) = self.requested.remove(&extent.offset) {
            let mut chunk = lock(&chunk);
            let result = chunk.result.replace(Ok(()));
            if result.is_some() {
                // One copy fetches the pages from the other core's cache faster than decoding would.
                pages.clone_from(&chunk.pages);
            }
            self.spare_buffers.push(mem::take(&mut chunk.pages));
            if let Some(result) = result {
                return result;
            }
        }
        self.reader.pages(extent, &mut self.unpacker, pages)
    }
}

fn work<S: Storage>(reader: &Reader<S>, requests: &Mutex<Receiver<Request>>) {
    let mut unpacker = Unpacker::default();
    let next = || lock(requests).recv().ok();
    for chunk in iter::from_fn(next).filter_map(|request| request.upgrade()) {
        let chunk = &mut *lock(&chunk);
        (chunk.result)
            .get_or_insert_with(|| reader.pages(chunk.extent, &mut unpacker, &mut chunk.pages));
    }
}
