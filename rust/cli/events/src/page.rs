// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Page`] decodes what one read of ftrace's `trace_pipe_raw` gives.
//!
//! The kernel describes the layout in `events/header_page` and `events/header_event`.

use crate::Entry;
use std::fmt;

/// Bits of the header's `commit`, above the length of the data.
const MISSED_EVENTS: u64 = 1 << 31;
const LENGTH_MASK: u64 = (1 << 30) - 1;

const TYPE_BITS: u32 = 5;
const DELTA_BITS: u32 = 27;
/// The type of an entry whose length is in its second word. Those up to 28 are a length in words.
const TYPE_LONG: u32 = 0;
const TYPE_PADDING: u32 = 29;
const TYPE_TIME_EXTEND: u32 = 30;
const TYPE_TIME_STAMP: u32 = 31;
/// An absolute time stamp lacks these bits.
const HIGH_TIME_BITS: u64 = !0 << 59;

/// The events of a page, each with its time.
pub struct Page<'a> {
    /// Whether events were overwritten just before these.
    pub follows_loss: bool,
    time: u64,
    rest: &'a [u8],
}

/// A length in a page points beyond its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MalformedPage;

impl fmt::Display for MalformedPage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a page of trace events is malformed")
    }
}

impl std::error::Error for MalformedPage {}

impl<'a> Page<'a> {
    /// Reads the header.
    pub fn new(bytes: &'a [u8]) -> Result<Self, MalformedPage> {
        let (time, rest) = bytes.split_first_chunk().ok_or(MalformedPage)?;
        let (commit, rest) = rest.split_first_chunk().ok_or(MalformedPage)?;
        let commit = u64::from_le_bytes(*commit);
        Ok(Self {
            follows_loss: commit & MISSED_EVENTS != 0,
            time: u64::from_le_bytes(*time),
            rest: (rest.get(..(commit & LENGTH_MASK) as usize)).ok_or(MalformedPage)?,
        })
    }

    /// The next event, and its time.
    pub fn next_event(&mut self) -> Result<Option<(u64, Entry<'a>)>, MalformedPage> {
        while !self.rest.is_empty() {
            let header = self.word()?;
            let (kind, delta) = (header % (1 << TYPE_BITS), u64::from(header >> TYPE_BITS));
            let bytes = match kind {
                // It fills the rest of the page.
                TYPE_PADDING if delta == 0 => break,
                // A discarded event. The kernel's writer counts its time, so later events rely on it.
                TYPE_PADDING => self.long_body().map(|_| None)?,
                TYPE_TIME_EXTEND => {
                    let high = u64::from(self.word()?) << DELTA_BITS;
                    self.time = self.time.wrapping_add(high);
                    None
                }
                TYPE_TIME_STAMP => {
                    let high = u64::from(self.word()?) << DELTA_BITS;
                    self.time = (self.time & HIGH_TIME_BITS) | high;
                    None
                }
                TYPE_LONG => Some(self.long_body()?),
                words => Some(self.take(words as usize * 4)?),
            };
            self.time = self.time.wrapping_add(delta);
            if let Some(bytes) = bytes {
                return Ok(Some((self.time, Entry::new(bytes).ok_or(MalformedPage)?)));
            }
        }
        self.rest = &[];
        Ok(None)
    }

    /// The length counts its own word.
    fn long_body(&mut self) -> Result<&'a [u8], MalformedPage> {
        let length = self.word()?.checked_sub(4).ok_or(MalformedPage)?;
        self.take(length as usize)
    }

    fn word(&mut self) -> Result<u32, MalformedPage> {
        let (word, rest) = self.rest.split_first_chunk().ok_or(MalformedPage)?;
        self.rest = rest;
        Ok(u32::from_le_bytes(*word))
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8], MalformedPage> {
        let (taken, rest) = self.rest.split_at_checked(length).ok_or(MalformedPage)?;
        self.rest = rest;
        Ok(taken)
    }
}
