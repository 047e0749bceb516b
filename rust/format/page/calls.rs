// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Short ways through the calls that make up most of a page.

use super::{Decoder, Event, Page};
use crate::record::{self, Body, Call, Decoded};

impl Decoder {
    /// Hands `take` what [`Self::next`] would give, if that is a short record. Returns whether it is.
    #[inline(always)]
    pub fn next_short(&mut self, page: &Page, take: impl FnOnce(Event)) -> bool {
        let at = self.offset;
        let (Some((synced, task)), Some(&[first, second])) =
            (self.synced, page.get(at..).and_then(<[u64]>::first_chunk))
        else {
            return false;
        };
        let short = record::decode_short(first, second);
        let Some(body) = short.filter(|_| at >= self.header.start.into()) else {
            return false;
        };
        (self.start, self.offset) = (at, at.wrapping_add(record::length(first)));
        let time = self
            .header
            .timebase
            .nanoseconds(record::stamp(first, synced));
        take(Event { time, task, body });
        true
    }

    /// Hands `take` the time and the body of each event that [`Self::next`] would give, as long as
    /// it is a return or an entry without arguments, and not after `until`. They all belong to the
    /// task of the event before them. One for which `take` gives `false` is left for `next`.
    #[inline(always)]
    pub fn each_call(&mut self, page: &Page, until: u64, mut take: impl FnMut(u64, Body) -> bool) {
        let (timebase, mut at) = (self.header.timebase, self.offset);
        let Some((synced, _)) = self.synced.filter(|_| at >= self.header.start.into()) else {
            return;
        };
        while let Some(&first) = page.get(at) {
            let time = timebase.nanoseconds(record::stamp(first, synced));
            // Bit 1 is set in the tags of an entry and an exit, and bit 0 tells them apart.
            let (is_taken, length) = if time > until {
                break;
            } else if first & 2 == 0 {
                let length = record::length(first);
                let words = page.get(at..at.wrapping_add(length));
                let Some(Decoded::Body(Body::Return(call, outcome))) =
                    words.and_then(record::decode)
                else {
                    break;
                };
                (take(time, Body::Return(call, outcome)), length)
            } else if first & 1 == 0 {
                (take(time, Body::Entry(Call::decode(first))), 1)
            } else {
                (take(time, Body::Exit(Call::decode(first))), 1)
            };
            if !is_taken {
                break;
            }
            at = at.wrapping_add(length);
        }
        (self.start, self.offset) = (at, at);
    }
}
