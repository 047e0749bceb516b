// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Pages: the self-contained units in which records leave a ring, and their decoder.
//!
//! A page is a copy of one block of a ring. `trace_pipe_raw` delivers pages as little-endian words.

mod fast_path;

use crate::{
    clock::{Timebase, Timestamp},
    context::Context,
    record::{self, Body, Decoded, ReturnAddress, Task},
};
use core::fmt;

/// The length of a page, and of a block. The model checker needs short ones.
pub const PAGE_WORDS: usize = if cfg!(loom) { 16 } else { 512 };

/// The size of a page.
pub const PAGE_BYTES: usize = PAGE_WORDS * 8;

/// The version of the format that this crate writes.
pub const VERSION: u8 = 1;

/// The length of a [`Header`].
pub const HEADER_WORDS: usize = 5;

const MAGIC: [u8; 3] = *b"RFT";

/// A page's words.
pub type Page = [u64; PAGE_WORDS];

/// What a page starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The CPU that wrote the page.
    pub cpu: u16,
    /// The word at which the new records start. Earlier ones were delivered before, or cleared.
    pub start: u16,
    /// How many events the ring had stored before this block's first.
    pub first_event: u64,
    /// How many events were lost just before the new records.
    ///
    /// While the block is in its ring, this holds the ring's running total of dropped events
    /// instead.
    pub lost: u64,
    /// Converts the page's timestamps to nanoseconds.
    pub timebase: Timebase,
}

impl Header {
    /// The header's words.
    #[inline]
    pub fn encode(&self) -> [u64; HEADER_WORDS] {
        let [r, f, t] = MAGIC;
        let identity = u64::from(u32::from_le_bytes([r, f, t, VERSION]));
        [
            (u64::from(self.start) << 48) | (u64::from(self.cpu) << 32) | identity,
            self.first_event,
            self.lost,
            self.timebase.scale,
            self.timebase.offset,
        ]
    }

    /// Reads a page's header.
    pub fn decode(page: &Page) -> Result<Self, Malformed> {
        let &[identity, first_event, lost, scale, offset, ..] = page;
        match (identity as u32).to_le_bytes() {
            [magic @ .., _] if magic != MAGIC => Err(Malformed::Magic),
            [.., VERSION] => Ok(Self {
                cpu: (identity >> 32) as u16,
                start: (identity >> 48) as u16,
                first_event,
                lost,
                timebase: Timebase { scale, offset },
            }),
            [.., version] => Err(Malformed::Version(version)),
        }
    }

    /// Writes the header at the start of `page`.
    pub fn write(&self, page: &mut Page) {
        for (word, value) in page.iter_mut().zip(self.encode()) {
            *word = value;
        }
    }
}

/// Why a page cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// The magic number is wrong.
    Magic,
    /// The page is in a version of the format that this crate does not know.
    Version(u8),
    /// The record at this word is cut short, or has no sync record before it.
    Record(usize),
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Magic => f.write_str("not an rftrace page"),
            Self::Version(version) => {
                write!(f, "page in format version {version}, not {VERSION}")
            }
            Self::Record(word) => write!(f, "damaged record at word {word} of a page"),
        }
    }
}

impl core::error::Error for Malformed {}

/// A decoded record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    /// The record's time, in nanoseconds.
    pub time: u64,
    /// The task that was running.
    pub task: Task,
    /// What happened.
    pub body: Body,
}

/// Decodes a page's records in order. It does not borrow the page, so that a reader can own both.
#[derive(Clone, Copy, Debug)]
pub struct Decoder {
    header: Header,
    /// The words at which the last decoded record began and ended.
    start: usize,
    offset: usize,
    /// The content of the latest sync record.
    synced: Option<(Timestamp, Task)>,
}

impl Decoder {
    /// Starts at a page's first new record.
    pub fn new(page: &Page) -> Result<Self, Malformed> {
        Ok(Self {
            header: Header::decode(page)?,
            start: HEADER_WORDS,
            offset: HEADER_WORDS,
            synced: None,
        })
    }

    /// The page's header.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The payload of the record that was decoded last; see [`Body`].
    #[inline(always)]
    pub fn payload<'a>(&self, page: &'a Page) -> &'a [u64] {
        if !self.has_extras() {
            return &[];
        }
        record::payload(page.get(self.start..self.offset).unwrap_or_default())
    }

    /// The context of the entry or return that was decoded last, if its writer has added that.
    pub fn call_context(&self, page: &Page) -> Option<Context> {
        record::call_context(page.get(self.start..self.offset)?)
    }

    /// The return address of the entry or return that was decoded last, if its writer has added that.
    #[inline]
    pub fn return_address(&self, page: &Page) -> Option<ReturnAddress> {
        record::return_address::of(page.get(self.start..self.offset)?)
    }

    /// Whether the record that was decoded last is long enough for a payload or a call's context.
    #[inline(always)]
    pub fn has_extras(&self) -> bool {
        self.offset.wrapping_sub(self.start) > record::PREFIX_WORDS
    }

    /// The words of the record that was decoded last.
    pub fn record<'a>(&self, page: &'a Page) -> &'a [u64] {
        page.get(self.start..self.offset).unwrap_or_default()
    }

    /// The word after the last record decoded.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Decodes the next record. `page` must be the one that the decoder was made for.
    #[inline]
    pub fn next(&mut self, page: &Page) -> Result<Option<Event>, Malformed> {
        loop {
            let at = self.offset;
            let first = match page.get(at) {
                None | Some(&record::END) => return Ok(None),
                Some(&first) => first,
            };
            let end = at.saturating_add(record::length(first));
            let decoded = page.get(at..end).and_then(record::decode);
            match (decoded, self.synced) {
                (Some(Decoded::Sync(timestamp, task)), _) => {
                    self.offset = end;
                    self.synced = Some((timestamp, task));
                }
                (Some(Decoded::Body(body)), Some((synced, task))) => {
                    (self.start, self.offset) = (at, end);
                    if at >= usize::from(self.header.start) {
                        let timestamp = record::timestamp(first, synced);
                        let time = self.header.timebase.nanoseconds(timestamp);
                        return Ok(Some(Event { time, task, body }));
                    }
                }
                _ => return Err(Malformed::Record(at)),
            }
        }
    }
}
