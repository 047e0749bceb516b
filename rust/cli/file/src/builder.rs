// SPDX-License-Identifier: MIT OR Apache-2.0

//! Makes pages from records, for traces that come from somewhere other than a ring.

use rftrace_core::{
    clock::Stamp,
    page::{self, PAGE_BYTES, PAGE_WORDS},
    record::{self, Task, TIME_SPAN},
};

const HEADER_WORDS: usize = 5;
const SYNC_KIND: u8 = 1;
const SYNC_WORDS: usize = 5;

/// One stream's pages, from records that `rftrace_core::record` has encoded.
#[derive(Default)]
pub struct PageBuilder {
    cpu: u16,
    words: Vec<u64>,
    synced: Option<(u64, Task)>,
    finished: Vec<u8>,
    events: u64,
}

impl PageBuilder {
    /// The longest record that fits in a page.
    pub const MAX_RECORD_WORDS: usize = PAGE_WORDS - HEADER_WORDS - SYNC_WORDS - 1;

    /// For pages that say that they are from `cpu`.
    pub fn new(cpu: u16) -> Self {
        Self {
            cpu,
            ..Self::default()
        }
    }

    /// Adds an event at `time` nanoseconds.
    ///
    /// # Panics
    ///
    /// If the record is empty, or longer than [`Self::MAX_RECORD_WORDS`].
    pub fn push(&mut self, time: u64, task: Task, record: &[u64]) {
        assert!((1..=Self::MAX_RECORD_WORDS).contains(&record.len()));
        if self.words.is_empty() || self.words.len() + SYNC_WORDS + record.len() >= PAGE_WORDS {
            self.start_page(0);
        }
        let stamp = Stamp::nanoseconds(time).0;
        let stamped = |first: u64| first | (stamp << (64 - TIME_SPAN.ilog2()));
        let is_near = |(synced, of)| of == task && stamp.wrapping_sub(synced) < TIME_SPAN;
        if !self.synced.is_some_and(is_near) {
            let first = stamped(record::long_header(SYNC_KIND, SYNC_WORDS as u16, false));
            let ids = (u64::from(task.migrations) << 32) | u64::from(task.pid);
            self.words
                .extend([first, stamp, ids, task.name[0], task.name[1]]);
            self.synced = Some((stamp, task));
        }
        self.words.push(stamped(record[0]));
        self.words.extend(&record[1..]);
        self.events += 1;
    }

    /// Says that so many events are missing before the next.
    pub fn lose(&mut self, events: u64) {
        self.start_page(events);
    }

    /// Takes the pages that are full.
    pub fn take_full(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.finished)
    }

    /// Takes all pages, the last one however short.
    pub fn take_all(&mut self) -> Vec<u8> {
        self.finish_page();
        self.take_full()
    }

    fn start_page(&mut self, lost: u64) {
        self.finish_page();
        let magic = u64::from(u32::from_le_bytes([b'R', b'F', b'T', page::VERSION]));
        let identity = magic | (u64::from(self.cpu) << 32) | ((HEADER_WORDS as u64) << 48);
        self.words.extend([identity, self.events, lost, 0, 0]);
    }

    fn finish_page(&mut self) {
        self.synced = None;
        self.finished
            .extend(self.words.drain(..).flat_map(u64::to_le_bytes));
        self.finished
            .resize(self.finished.len().next_multiple_of(PAGE_BYTES), 0);
    }
}
