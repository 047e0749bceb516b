// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Tail`]: a ring's newest events, found without its consumer and so without any lock.

use super::{Cursor, Head, Ring};
use crate::util::local::{Local64, LocalOps};
use core::ops::Deref;
use rftrace_format::{page::HEADER_WORDS, record};

/// Where a ring's newest events begin. Those that have been consumed are among them.
#[derive(Clone, Copy, Debug)]
pub struct Tail {
    /// Reading from here reports no gap before the first event.
    pub cursor: Cursor,
    /// How many events were stored between the last clear and `cursor`.
    pub earlier: u64,
    /// How many events cannot be read, because a writer has not finished.
    pub unfinished: u64,
}

impl<W: Deref<Target = [Local64]>> Ring<W> {
    /// Up to `events` of the newest events since the last clear. The work is in proportion to that.
    pub fn tail(&self, events: u64) -> Tail {
        let end = self.end();
        let cleared = self.cleared.get().max(self.events_at_restart());
        let wanted = end.events.saturating_sub(events).max(cleared);
        let mut cursor = Cursor::at(&end);
        for block in (0..=end.block).rev().take(events as usize) {
            let mut found = None;
            let is_held = cursor.events > wanted
                && self.copy_block(block, &end, |words| found = seek(block, words, wanted));
            match found.filter(|_| is_held) {
                Some(earlier) => cursor = earlier,
                None => break,
            }
        }
        Tail {
            cursor,
            earlier: cursor.events.saturating_sub(cleared),
            unfinished: (self.events_before(Head(self.head.get()))).saturating_sub(end.events),
        }
    }
}

/// The first place among a block's `words` that has at least `wanted` events before it.
fn seek(block: u64, words: &[Local64], wanted: u64) -> Option<Cursor> {
    let [_, first_event, dropped, ..] = words else {
        return None;
    };
    let (mut offset, mut events) = (HEADER_WORDS, first_event.local_read());
    while events < wanted {
        let first = words.get(offset)?.local_read();
        offset = offset.saturating_add(record::length(first).max(1));
        events = events.saturating_add(record::is_event(first).into());
    }
    Some(Cursor {
        block,
        offset,
        events,
        dropped: dropped.local_read(),
        read: 0,
    })
}
