// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Clearing a ring from a callback, which cannot reach its consumer: it leaves a mark for that.

use super::{Consumer, End, Missed, Ring};
use crate::util::{
    local::{Local64, LocalOps},
    seqcount::SeqCount,
};
use core::ops::Deref;

/// An [`End`] under a sequence count.
#[derive(Default)]
pub(super) struct Mark {
    sequence: SeqCount,
    end: [Local64; 6],
    /// The sequence count that the consumer has dealt with.
    seen: Local64,
}

impl<W: Deref<Target = [Local64]>> Ring<W> {
    /// Has the consumer forget what the ring holds now. Any context may call this, one at a time.
    #[inline(always)]
    pub fn restart(&self) {
        let (mark, end) = (&self.mark, self.end());
        let Missed {
            dropped,
            lapped,
            skipped,
        } = end.missed;
        let values = [
            end.block,
            end.offset as u64,
            end.events,
            dropped,
            lapped,
            skipped,
        ];
        mark.sequence.write(|| {
            for (word, value) in mark.end.iter().zip(values) {
                word.local_set(value);
            }
        });
        self.wanted.set(end.block);
    }

    /// How many events had been stored at the latest restart.
    pub(super) fn events_at_restart(&self) -> u64 {
        let [_, _, events, ..] = &self.mark.end;
        events.local_read()
    }
}

impl Consumer {
    /// Obeys the latest [`Ring::restart`]. One that is under way waits for the next call.
    pub fn catch_up<W: Deref<Target = [Local64]>>(&mut self, ring: &Ring<W>) {
        let mark = &ring.mark;
        let read = |sequence| (sequence, mark.end.each_ref().map(Local64::local_read));
        let is_new = |&(sequence, _): &_| sequence != mark.seen.local_read();
        if let Some((sequence, values)) = mark.sequence.read(read).filter(is_new) {
            let [block, offset, events, dropped, lapped, skipped] = values;
            mark.seen.local_set(sequence);
            let end = End {
                block,
                offset: offset as usize,
                events,
                missed: Missed {
                    dropped,
                    lapped,
                    skipped,
                },
            };
            self.clear_to(ring, &end);
        }
    }
}
