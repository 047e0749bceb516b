// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Carrying a ring's contents into another: to resize it, or to read it while writers go on.

use super::{Cursor, Head, Ring, MIN_SLOTS, SEALED};
use crate::util::local::{Local64, LocalOps};
use core::ops::Deref;

impl<W: Deref<Target = [Local64]>> Ring<W> {
    /// How many slots a copy needs for what the ring holds from `cursor` on.
    pub fn slots_in_use(&self, cursor: &Cursor) -> usize {
        let first = cursor.block.max(self.oldest_block());
        let held = self.end().block.wrapping_add(1).saturating_sub(first);
        (held as usize).max(MIN_SLOTS)
    }

    /// Takes over what `source` holds from `cursor` on, with its numbering and its counts, so that
    /// cursors and consumers carry over. `self` must not have been opened. Writers may be running on
    /// either ring.
    ///
    /// Returns `false` if old blocks were lost, for lack of room or to a writer that was faster.
    /// They count as overwritten.
    pub fn adopt(&self, source: &Self, cursor: &Cursor) -> bool {
        let end = source.end();
        let first = cursor.block.max(source.oldest_block());
        let first_to_fit = end.block.wrapping_add(1).saturating_sub(self.slots.get());

        let first_copied = first.max(first_to_fit);
        let mut floor = first_copied;
        for block in first_copied..=end.block {
            let is_intact = source.copy_block(block, &end, |words| {
                let room = self.block(block);
                for (copy, word) in room.iter().zip(words) {
                    copy.local_set(word.local_read());
                }
                if let Some(mark) = room.get(words.len()) {
                    mark.set(rftrace_format::record::END);
                }
            });
            if !is_intact {
                floor = block.wrapping_add(1);
            }
        }

        // Sealed, so that writers keep to the path that tests the policy.
        let head = Head::new(end.events as u32, self.slot_of(end.block), SEALED);
        self.floor.set(floor);
        self.cleared.set(source.cleared.get());
        self.wanted.set(cursor.block.max(floor));
        self.claimed.set(end.block);
        self.recent_events.set(end.events);
        self.inherited.dropped.set(end.missed.dropped);
        self.inherited.lapped.set(end.missed.lapped);
        self.inherited.skipped.set(end.missed.skipped);
        self.commit.set(head.0);
        self.head.set(head.0);
        floor == first
    }
}
