// SPDX-License-Identifier: MIT OR Apache-2.0

//! Pages as the kernel's ring buffer has them: a time, a length, and events that each start with
//! their size and the time since the one before.

pub(super) const PAGE_BYTES: usize = 4096;

pub(super) const PAGE_LAYOUT: &str = "\
    \tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n\
    \tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;\n\
    \tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n\
    \tfield: char data;\toffset:16;\tsize:4080;\tsigned:1;\n";

pub(super) const EVENT_LAYOUT: &str =
    "\ttype_len : 5 bits\n\ttime_delta : 27 bits\n\tarray : 32 bits\n";

/// What is left after the header, and room for a count of lost events.
const ROOM: usize = PAGE_BYTES - 16 - 8;
/// The most that an event adds to its data: an extension of the time, a header and a length.
const OVERHEAD: usize = 16;
pub(super) const MAX_EVENT_BYTES: usize = ROOM - OVERHEAD;
const TYPE_BITS: u32 = 5;
const DELTA_BITS: u32 = 27;
const MAX_SHORT_WORDS: usize = 28;
const TIME_EXTEND: u32 = 30;
/// In the length: events were lost before this page, and their count follows its data.
const HAS_LOSS: u64 = 3 << 30;

/// The page that is being filled for one CPU.
#[derive(Default)]
pub(super) struct Ring {
    words: Vec<u32>,
    start: u64,
    latest: u64,
    lost_before: u64,
    lost_since: u64,
}

impl Ring {
    /// The time of the latest event.
    pub(super) fn latest(&self) -> u64 {
        self.latest
    }

    pub(super) fn lose(&mut self, events: u64) {
        self.lost_since = self.lost_since.saturating_add(events);
    }

    /// Adds an event, and returns the page before it if that is finished.
    pub(super) fn add(&mut self, time: u64, data: &[u8]) -> Option<Vec<u8>> {
        let length = data.len().div_ceil(4);
        let is_near = time
            .checked_sub(self.latest)
            .is_some_and(|delta| delta >> (DELTA_BITS + 32) == 0);
        let fits =
            (self.words.len() + length) * 4 + OVERHEAD <= ROOM && is_near && self.lost_since == 0;
        let finished = if fits { None } else { self.finish_page() };
        if self.words.is_empty() {
            (self.start, self.latest) = (time, time);
            self.lost_before = std::mem::take(&mut self.lost_since);
        }
        let mut delta = time - std::mem::replace(&mut self.latest, time);
        if delta >> DELTA_BITS != 0 {
            self.words.extend([
                ((delta as u32) << TYPE_BITS) | TIME_EXTEND,
                (delta >> DELTA_BITS) as u32,
            ]);
            delta = 0;
        }
        let header = (delta as u32) << TYPE_BITS;
        match length {
            ..=MAX_SHORT_WORDS => self.words.push(header | length as u32),
            _ => self.words.extend([header, (length as u32 + 1) * 4]),
        }
        let word = |bytes: &[u8]| {
            bytes
                .iter()
                .rfold(0, |word, &byte| (word << 8) | u32::from(byte))
        };
        self.words.extend(data.chunks(4).map(word));
        finished
    }

    pub(super) fn finish_page(&mut self) -> Option<Vec<u8>> {
        if self.words.is_empty() {
            return None;
        }
        let length =
            (self.words.len() as u64 * 4) | if self.lost_before > 0 { HAS_LOSS } else { 0 };
        let mut page = [self.start, length].map(u64::to_le_bytes).concat();
        page.extend(self.words.drain(..).flat_map(u32::to_le_bytes));
        page.extend(self.lost_before.to_le_bytes());
        page.resize(PAGE_BYTES, 0);
        Some(page)
    }
}
