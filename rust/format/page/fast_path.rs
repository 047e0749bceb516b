// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The decoder's fast paths, for the calls that make up most of a page.

use super::{Decoder, Event, Page};
use crate::record::{self, Body, Call, Decoded};

impl Decoder {
    /// If the next record is a short one, passes `take` what [`Self::next`] would return. Otherwise
    /// it returns `false`, and the caller falls back on `next`.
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
            .nanoseconds(record::timestamp(first, synced));
        take(Event { time, task, body });
        true
    }

    /// Moves past the entries and exits of one word that come next, and returns their words. Before
    /// the page's first new record it takes none.
    #[inline(always)]
    pub fn skip_entries_and_exits<'a>(&mut self, page: &'a Page) -> &'a [u64] {
        let is_ready = self.synced.is_some() && self.offset >= self.header.start.into();
        let rest = page
            .get(self.offset..)
            .filter(|_| is_ready)
            .unwrap_or_default();
        let count = record::entries_and_exits(rest);
        self.offset = self.offset.wrapping_add(count);
        self.start = self.offset;
        rest.get(..count).unwrap_or_default()
    }

    /// Passes `take` the time and the body of each record, while those are returns or entries
    /// without arguments or a return address, and not after `until`. They all belong to the task of the record before
    /// them. A record for which `take` returns `false` stays for [`Self::next`].
    #[inline(always)]
    pub fn each_call(&mut self, page: &Page, until: u64, mut take: impl FnMut(u64, Body) -> bool) {
        let (timebase, mut at) = (self.header.timebase, self.offset);
        let Some((synced, _)) = self.synced.filter(|_| at >= self.header.start.into()) else {
            return;
        };
        while let Some(&first) = page.get(at) {
            let time = timebase.nanoseconds(record::timestamp(first, synced));
            // Bit 1 is set in the tags of an entry and an exit, and bit 0 tells them apart.
            let (is_taken, length) = if time > until {
                break;
            } else if first & 2 == 0 {
                let length = record::length(first);
                let words = page.get(at..at.wrapping_add(length));
                let Some(Decoded::Body(Body::Return(call, outcome))) = words
                    .filter(|words| record::return_address::of(words).is_none())
                    .and_then(record::decode)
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
