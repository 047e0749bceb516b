// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`PageBuilder`] makes pages from records, for traces that do not come from a ring buffer.

use rftrace_format::{
    clock::{Timebase, Timestamp},
    page::{Header, Page, HEADER_WORDS, PAGE_BYTES, PAGE_WORDS},
    record::{self, Task, SYNC_WORDS, TIME_SPAN},
};

/// A copy of whole pages, at their alignment.
pub fn pages_of(bytes: &[u8]) -> Vec<Page> {
    let mut pages = vec![[0; PAGE_WORDS]; bytes.len() / PAGE_BYTES];
    bytemuck::cast_slice_mut(&mut pages).copy_from_slice(bytes);
    pages
}

/// One stream's pages, from records that `rftrace_format::record` has encoded.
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

    /// `cpu` goes into each page's header.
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
        let stamp = Timestamp::nanoseconds(time);
        let is_near = |(synced, of)| of == task && time.wrapping_sub(synced) < TIME_SPAN;
        if !self.synced.is_some_and(is_near) {
            let mut sync = record::sync(stamp, &task);
            sync[0] = record::with_timestamp(sync[0], stamp);
            self.words.extend(sync);
            self.synced = Some((time, task));
        }
        self.words.push(record::with_timestamp(record[0], stamp));
        self.words.extend(&record[1..]);
        self.events += 1;
    }

    /// Records a loss of `events` before the next one.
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
        let header = Header {
            cpu: self.cpu,
            start: HEADER_WORDS as u16,
            first_event: self.events,
            lost,
            timebase: Timebase::default(),
        };
        self.words.extend(header.encode());
    }

    fn finish_page(&mut self) {
        self.synced = None;
        self.finished
            .extend(self.words.drain(..).flat_map(u64::to_le_bytes));
        self.finished
            .resize(self.finished.len().next_multiple_of(PAGE_BYTES), 0);
    }
}
