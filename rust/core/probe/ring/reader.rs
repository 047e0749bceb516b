// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reading a ring from any CPU, and accounting for every event in it.

use super::{Head, Missed, Ring, SEALED};
use crate::util::local::{fence, Local64, LocalOps};
use core::{ops::Deref, sync::atomic::Ordering};
use rftrace_format::{
    page::{Decoder, Header, Page, HEADER_WORDS},
    record,
};

/// How far a ring had been written at one moment.
#[derive(Clone, Copy, Debug)]
pub struct End {
    pub(super) block: u64,
    pub(super) offset: usize,
    pub(super) events: u64,
    pub(super) missed: Missed,
}

/// How far a reader has come. It stays valid in a copy of its ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub(super) block: u64,
    /// Zero until the block's header has been accounted for.
    pub(super) offset: usize,
    /// How many events had been stored before this place.
    pub(super) events: u64,
    /// How many dropped events the reader knows of.
    pub(super) dropped: u64,
    /// How many events the reader has been given.
    pub(super) read: u64,
}

impl Default for Cursor {
    /// The start of a new ring.
    fn default() -> Self {
        Self {
            block: 1,
            offset: 0,
            events: 0,
            dropped: 0,
            read: 0,
        }
    }
}

impl Cursor {
    /// The place of `end`, for a reader that has been given nothing.
    pub(super) fn at(end: &End) -> Self {
        let (block, offset) = match end.offset {
            SEALED => (end.block.wrapping_add(1), 0),
            offset => (end.block, offset),
        };
        Self {
            block,
            offset,
            events: end.events,
            dropped: end.missed.dropped,
            read: 0,
        }
    }

    /// Copies out the next page before `end`, without moving past its records. A loss after the
    /// last record makes a page of its own. Returns `None` when there is nothing to tell.
    pub(crate) fn open_page<W>(
        &mut self,
        ring: &Ring<W>,
        end: &End,
        page: &mut Page,
    ) -> Option<Decoder>
    where
        W: Deref<Target = [Local64]>,
    {
        let mut header = Header {
            cpu: ring.cpu,
            start: 0,
            first_event: end.events,
            lost: 0,
            timebase: ring.timebase.get(),
        };
        let has_records = (self.block, self.offset) < (end.block, end.offset);
        match has_records.then(|| ring.copy_first_block(self.block, end, page)) {
            Some(Some(block)) => {
                let stored = Header::decode(page).ok()?;
                if (block, 0) >= (self.block, self.offset) {
                    header.lost = self.skip_to(stored.first_event, stored.lost);
                    (self.block, self.offset) = (block, HEADER_WORDS);
                }
                (header.first_event, header.start) = (stored.first_event, self.offset as u16);
                header.timebase = stored.timebase;
            }
            overwritten_or_none => {
                if overwritten_or_none.is_some() {
                    (self.block, self.offset) = (end.block.wrapping_add(1), 0);
                }
                header.lost = self.skip_to(end.events, end.missed.dropped);
                if header.lost == 0 {
                    return None;
                }
                page.fill(record::END);
            }
        }
        header.write(page);
        Decoder::new(page).ok()
    }

    /// Moves past a record that `decoder` has just returned.
    #[inline]
    pub(crate) fn pass(&mut self, decoder: &Decoder, is_event: bool) {
        self.advance(decoder.offset(), is_event.into());
    }

    #[inline]
    fn advance(&mut self, offset: usize, events: u64) {
        self.offset = offset;
        self.events = self.events.wrapping_add(events);
        self.read = self.read.wrapping_add(events);
    }

    /// Moves on from a page that was opened with `end` and has no more records.
    pub(crate) fn close_page(&mut self, decoder: &Decoder, end: &End) {
        let had_records = decoder.header().start != 0;
        if had_records && (self.block, SEALED) <= (end.block, end.offset) {
            (self.block, self.offset) = (self.block.wrapping_add(1), 0);
        } else if had_records {
            self.offset = self.offset.max(end.offset);
        }
    }

    /// Takes the next page before `end`, if there is anything to tell.
    pub fn take_page<W>(&mut self, ring: &Ring<W>, end: &End, page: &mut Page) -> bool
    where
        W: Deref<Target = [Local64]>,
    {
        loop {
            let first_unseen = self.block.wrapping_add((self.offset != 0).into());
            let Some(decoder) = self.open_page(ring, end, page) else {
                return false;
            };
            let mut header = *decoder.header();
            if header.lost == 0 && self.block > first_unseen {
                // Whole blocks have gone that held no event, but other records.
                header.lost = 1;
                header.write(page);
            }
            let new_records = page
                .get(header.start.into()..)
                .filter(|_| header.start != 0);
            let new = Extent::of(new_records.unwrap_or_default());
            let end_of_records = usize::from(header.start).wrapping_add(new.words);
            if new.words > 0 {
                self.advance(end_of_records, new.events);
            }
            self.close_page(&decoder, end);
            if header.lost > 0 || new.words > 0 {
                // What lies beyond is from an earlier lap.
                let unused = page
                    .get_mut(end_of_records.max(HEADER_WORDS)..)
                    .unwrap_or_default();
                unused.fill(record::END);
                return true;
            }
        }
    }

    /// Whether there are events or losses between here and `end`.
    pub fn is_behind(&self, end: &End) -> bool {
        self.events < end.events || self.dropped < end.missed.dropped
    }

    /// How many events lie before this place, stored or not.
    #[cfg(test)]
    pub(super) fn accounted(&self) -> u64 {
        self.events + self.dropped
    }

    /// Returns how many events that skips.
    fn skip_to(&mut self, events: u64, dropped: u64) -> u64 {
        let overwritten = events.saturating_sub(self.events);
        let newly_dropped = dropped.saturating_sub(self.dropped);
        (self.events, self.dropped) = (self.events.max(events), self.dropped.max(dropped));
        overwritten.saturating_add(newly_dropped)
    }
}

/// How far some records reach, and how many of them are events.
struct Extent {
    words: usize,
    events: u64,
}

impl Extent {
    /// Of the records that `words` starts with. It decodes none, which would cost more than their
    /// recording did.
    fn of(words: &[u64]) -> Self {
        let (mut rest, mut events) = (words, 0_u64);
        while let Some(&first) = rest.first() {
            let (length, count) = if record::is_entry_or_exit(first) {
                let run = record::entries_and_exits(rest);
                (run, run as u64)
            } else {
                (record::length(first), record::is_event(first).into())
            };
            let Some(after) = rest.get(length..).filter(|_| length > 0) else {
                break;
            };
            (rest, events) = (after, events.wrapping_add(count));
        }
        Self {
            words: words.len().wrapping_sub(rest.len()),
            events,
        }
    }
}

/// The account of a ring since it was last cleared.
///
/// `entries + overrun + missed.dropped + read` is every event that was appended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Events held and not yet consumed.
    pub entries: u64,
    /// Events overwritten before they were consumed.
    pub overrun: u64,
    /// Events consumed.
    pub read: u64,
    /// The size of the records that hold the entries.
    pub bytes: u64,
    /// What never entered the ring.
    pub missed: Missed,
}

impl Stats {
    /// The account of two rings together.
    pub fn plus(&self, other: &Self) -> Self {
        let sum = |field: fn(&Self) -> u64| field(self).saturating_add(field(other));
        Self {
            entries: sum(|stats| stats.entries),
            overrun: sum(|stats| stats.overrun),
            read: sum(|stats| stats.read),
            bytes: sum(|stats| stats.bytes),
            missed: Missed {
                dropped: sum(|stats| stats.missed.dropped),
                lapped: sum(|stats| stats.missed.lapped),
                skipped: sum(|stats| stats.missed.skipped),
            },
        }
    }
}

/// The one reader of a ring whose reading frees space.
#[derive(Clone, Copy, Debug, Default)]
pub struct Consumer {
    cursor: Cursor,
    events_at_clear: u64,
    missed_at_clear: Missed,
}

impl Consumer {
    /// The first thing not yet consumed.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Consumes everything before `cursor`.
    pub fn advance<W>(&mut self, ring: &Ring<W>, cursor: Cursor) {
        self.cursor = cursor;
        ring.wanted.set(cursor.block);
    }

    /// Forgets all that the ring holds and has lost. Writers need not stop.
    pub fn clear<W: Deref<Target = [Local64]>>(&mut self, ring: &Ring<W>) {
        self.clear_to(ring, &ring.end());
    }

    pub(super) fn clear_to<W>(&mut self, ring: &Ring<W>, end: &End) {
        if end.events < self.cursor.events {
            return;
        }
        (self.events_at_clear, self.missed_at_clear) = (end.events, end.missed);
        ring.cleared.set(end.events);
        self.advance(ring, Cursor::at(end));
    }

    /// Accounts for every event before `end`.
    pub fn stats<W: Deref<Target = [Local64]>>(&self, ring: &Ring<W>, end: &End) -> Stats {
        let mut header = [0; HEADER_WORDS];
        let oldest = ring.copy_first_block(self.cursor.block, end, &mut header);
        let [_, first_held, ..] = header;
        let first_unread = oldest.map_or(end.events, |_| first_held.max(self.cursor.events));

        let place = |block: u64, offset: usize| {
            let whole_blocks = block.wrapping_mul((SEALED - HEADER_WORDS) as u64);
            whole_blocks.wrapping_add(offset.saturating_sub(HEADER_WORDS) as u64)
        };
        let unread_words = oldest.map_or(0, |block| {
            let start = place(block, 0).max(place(self.cursor.block, self.cursor.offset));
            place(end.block, end.offset).saturating_sub(start)
        });

        let (now, before) = (end.missed, self.missed_at_clear);
        Stats {
            entries: end.events.saturating_sub(first_unread),
            overrun: first_unread
                .saturating_sub(self.events_at_clear)
                .saturating_sub(self.cursor.read),
            read: self.cursor.read,
            bytes: unread_words.wrapping_mul(8),
            missed: Missed {
                dropped: now.dropped.saturating_sub(before.dropped),
                lapped: now.lapped.saturating_sub(before.lapped),
                skipped: now.skipped.saturating_sub(before.skipped),
            },
        }
    }
}

impl<W: Deref<Target = [Local64]>> Ring<W> {
    /// How far the ring has been written.
    #[inline]
    pub fn end(&self) -> End {
        // Read before the commit, so that what precedes these losses is visible too.
        let missed = self.missed();
        loop {
            let claimed = self.claimed.get();
            let commit = Head(self.commit.get());
            let events = self.events_before(commit);
            if self.claimed.get() == claimed {
                let lap_ahead = claimed.wrapping_add(self.slots.get());
                let behind = lap_ahead.wrapping_sub(commit.slot() as u64) % self.slots;
                return End {
                    block: claimed.wrapping_sub(behind),
                    offset: commit.offset(),
                    events,
                    missed,
                };
            }
        }
    }

    /// The oldest block whose slot no writer has claimed again.
    pub(super) fn oldest_block(&self) -> u64 {
        let after_newest = self.claimed.get().wrapping_add(1);
        let oldest = after_newest.saturating_sub(self.slots.get());
        oldest.max(self.floor.get())
    }

    /// Has `store` copy the words of `block` that precede `end`. Returns whether they
    /// were really that block's.
    pub(super) fn copy_block(&self, block: u64, end: &End, store: impl FnOnce(&[Local64])) -> bool {
        if block < self.oldest_block() {
            return false;
        }
        let length = if block == end.block {
            end.offset
        } else {
            SEALED
        };
        store(self.block(block).get(..length).unwrap_or_default());
        // The copy precedes the second look at the claim; pairs with the fence in `claim_next_block`.
        fence(Ordering::Acquire);
        block >= self.oldest_block()
    }

    /// Copies the start of the oldest block from `first` to `end` that is still held.
    fn copy_first_block(&self, first: u64, end: &End, into: &mut [u64]) -> Option<u64> {
        (first.max(self.oldest_block())..=end.block).find(|&block| {
            self.copy_block(block, end, |words| {
                copy_words(words, into);
                if let Some(mark) = into.get_mut(words.len()) {
                    *mark = record::END;
                }
            })
        })
    }
}

/// Copies as many words as both have, in groups, since the compiler unrolls no loop of shared loads.
fn copy_words(words: &[Local64], into: &mut [u64]) {
    const GROUP: usize = 16;
    let copy = |words: &[Local64], into: &mut [u64]| {
        for (copy, word) in into.iter_mut().zip(words) {
            *copy = word.local_read();
        }
    };
    let count = words.len().min(into.len());
    let mut groups = words.get(..count).unwrap_or_default().chunks_exact(GROUP);
    let mut rooms = into
        .get_mut(..count)
        .unwrap_or_default()
        .chunks_exact_mut(GROUP);
    for (group, room) in groups.by_ref().zip(rooms.by_ref()) {
        copy(group, room);
    }
    copy(groups.remainder(), rooms.into_remainder());
}
