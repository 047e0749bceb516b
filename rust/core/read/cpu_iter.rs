// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`CpuIter`] yields one CPU's records, and the gaps between them, one at a time.

use crate::{
    probe::ring::{Cursor, End, Ring},
    util::local::Local64,
};
use core::ops::Deref;
use rftrace_format::{
    context::Context,
    page::{Decoder, Event, Page, PAGE_WORDS},
    record::{Body, ReturnAddress},
    storage::{List, NoMemory, Storage},
};

/// What a [`CpuIter`] yields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    /// A record.
    Event(Event),
    /// A gap.
    Lost {
        /// The time of the event after the gap, or else of the one before it.
        time: u64,
        /// How many events were lost.
        count: u64,
    },
}

impl Item {
    /// Where the item belongs among other CPUs' items.
    #[inline]
    pub fn time(&self) -> u64 {
        match *self {
            Self::Event(Event { time, .. }) | Self::Lost { time, .. } => time,
        }
    }
}

/// A reader of one ring that looks one item ahead.
pub struct CpuIter<S: Storage, W: 'static> {
    ring: S::Shared<Ring<W>>,
    /// Where reading starts, and the `lossless_since` that holds there.
    first: (Cursor, u64),
    /// Where reading stops. All events up to `end_time` lie before it.
    end: End,
    end_time: u64,

    /// A copy of the current block. It is on the heap, since it would fill a quarter of a kernel
    /// stack.
    page: S::List<u64>,
    /// The position in `page`, and the ring's end when the page was copied.
    open: Option<(Decoder, End)>,
    /// The item that has been peeked at and not taken.
    next: Option<Item>,
    /// The cursors before and after `next`.
    taken: Cursor,
    decoded: Cursor,

    latest_time: u64,
    /// No event after this time has been lost. It is `u64::MAX` until the first event after a gap.
    lossless_since: u64,
}

impl<S: Storage, W: Deref<Target = [Local64]>> CpuIter<S, W> {
    /// Reads from `cursor` up to the ring's present end. `now` was read before this call.
    /// `removed_at` was read after the last event before `cursor` was cleared or consumed.
    pub fn new(
        ring: S::Shared<Ring<W>>,
        cursor: Cursor,
        removed_at: u64,
        now: u64,
    ) -> Result<Self, NoMemory> {
        Ok(Self {
            end: ring.end(),
            end_time: now,
            ring,
            first: (cursor, removed_at),
            page: List::try_filled(0, PAGE_WORDS)?,
            open: None,
            next: None,
            taken: cursor,
            decoded: cursor,
            latest_time: 0,
            lossless_since: removed_at,
        })
    }

    /// Moves the end up to the ring's present one. The ring may have been replaced or cleared
    /// meanwhile.
    pub fn resume(&mut self, ring: S::Shared<Ring<W>>, cursor: Cursor, now: u64) {
        (self.end, self.end_time) = (ring.end(), now);
        let old = core::mem::replace(&mut self.ring, ring);
        if cursor != self.taken || !core::ptr::eq(&*old, &*self.ring) {
            self.seek(cursor);
            self.lossless_since = now;
        }
    }

    /// Starts again from the first cursor, with the same end.
    pub(crate) fn rewind(&mut self) {
        self.seek(self.first.0);
        (self.latest_time, self.lossless_since) = (0, self.first.1);
    }

    fn seek(&mut self, cursor: Cursor) {
        (self.open, self.next) = (None, None);
        (self.taken, self.decoded) = (cursor, cursor);
    }

    /// The CPU whose events these are.
    pub fn cpu(&self) -> u16 {
        self.ring.cpu()
    }

    /// Where reading stops.
    pub fn end(&self) -> &End {
        &self.end
    }

    /// The cursor after the last item taken.
    pub fn cursor(&self) -> Cursor {
        self.taken
    }

    /// The next item.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<&Item> {
        if self.next.is_none() {
            self.decode_next();
        }
        self.next.as_ref()
    }

    /// Moves past the item that [`Self::peek`] returned.
    #[inline(always)]
    pub fn take(&mut self) {
        let Some(item) = &self.next else {
            return;
        };
        self.latest_time = item.time();
        self.lossless_since = match item {
            Item::Lost { .. } => u64::MAX,
            Item::Event(_) => self.lossless_since.min(self.latest_time),
        };
        (self.taken, self.next) = (self.decoded, None);
    }

    /// The records from the next one on, up to a gap, a migration or another task's record. This
    /// takes none of them.
    pub(crate) fn look_ahead(&self) -> Result<impl Iterator<Item = Body>, NoMemory> {
        let mut copy = Self {
            ring: self.ring.clone(),
            page: List::try_collect(self.page.iter().copied())?,
            ..*self
        };
        let mut task = None;
        Ok(core::iter::from_fn(move || {
            let &Item::Event(event) = copy.peek()? else {
                return None;
            };
            copy.take();
            (*task.get_or_insert(event.task) == event.task).then_some(event.body)
        }))
    }

    /// Whether the record that [`Self::peek`] returned last can have a payload or a call's context.
    #[inline(always)]
    pub(crate) fn has_extras(&self) -> bool {
        self.open
            .as_ref()
            .is_some_and(|(decoder, _)| decoder.has_extras())
    }

    /// That record's payload.
    pub(crate) fn payload(&self) -> &[u64] {
        self.decoder()
            .map_or(&[], |(decoder, page)| decoder.payload(page))
    }

    /// That record's context, if it is an entry or a return that has one.
    #[cold]
    pub(crate) fn call_context(&self) -> Option<Context> {
        self.decoder()
            .and_then(|(decoder, page)| decoder.call_context(page))
    }

    /// That record's return address, if it has one.
    pub(crate) fn return_address(&self) -> Option<ReturnAddress> {
        self.decoder()
            .and_then(|(decoder, page)| decoder.return_address(page))
    }

    fn decoder(&self) -> Option<(&Decoder, &Page)> {
        Some((&self.open.as_ref()?.0, self.page.first_chunk()?))
    }

    /// Whether none of this CPU's events from `start` to `now` is missing. The caller has called
    /// [`Self::peek`], whose item is not earlier than `now`.
    #[inline(always)]
    pub(crate) fn is_lossless(&self, start: u64, now: u64) -> bool {
        self.lossless_since <= start
            && match self.next {
                Some(Item::Event(_)) => true,
                Some(Item::Lost { .. }) => false,
                None => now <= self.end_time,
            }
    }

    /// Decodes the next item. This is the fast path, for a short record in the current page.
    #[inline(never)]
    fn decode_next(&mut self) {
        if let (Some((decoder, _)), Some(page)) = (&mut self.open, self.page.first_chunk()) {
            let next = &mut self.next;
            if decoder.next_short(page, |event| *next = Some(Item::Event(event))) {
                return self.decoded.pass(decoder, true);
            }
        }
        self.next = self.decode_slowly();
    }

    /// The slow path: long records, the next page, and the gap before it.
    #[inline(never)]
    fn decode_slowly(&mut self) -> Option<Item> {
        let page: &mut Page = self.page.first_chunk_mut()?;
        loop {
            if let Some((decoder, end)) = &mut self.open {
                while let Ok(Some(event)) = decoder.next(page) {
                    self.decoded.pass(decoder, event.body.is_event());
                    if !matches!(
                        event.body,
                        Body::Unknown { .. } | Body::Sched(_) | Body::Error(_)
                    ) {
                        return Some(Item::Event(event));
                    }
                }
                self.decoded.close_page(decoder, end);
                self.open = None;
            }
            // No item is pending, so `taken` can leave the block, which frees it for writers.
            self.taken = self.decoded;

            let decoder = self.decoded.open_page(&self.ring, &self.end, page)?;
            self.open = Some((decoder, self.end));
            let count = decoder.header().lost;
            if count > 0 {
                let first = { decoder }.next(page).ok().flatten();
                let time = first.map_or(self.latest_time, |event| event.time);
                return Some(Item::Lost { time, count });
            }
        }
    }
}
