// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`StreamCursor`] decodes one stream's events, a chunk at a time, and remembers its gaps.

use super::read_ahead::ReadAhead;
use anyhow::{Context, Result};
use indicatif::ProgressBar;
use rftrace_file::{Extent, Reader, Space, Stream};
use rftrace_format::{
    page::{Decoder, Event, Page},
    record::{Body, ReturnAddress, Task},
};
use std::{fs::File, iter};

/// The file, and what all cursors share to unpack its chunks.
pub(super) struct ChunkSource<'a> {
    pub(super) reader: &'a Reader<File>,
    pub(super) read_ahead: ReadAhead<'a, File>,
    pub(super) progress: ProgressBar,
    /// As in [`rftrace_file::Recording`].
    pub(super) complete_until: Option<u64>,
}

/// A position in a stream.
pub(super) struct StreamCursor<'a> {
    pub(super) stream: Stream,
    extents: &'a [Extent],
    pages: Vec<Page>,
    page: usize,
    decoder: Option<Decoder>,
    /// The event to be handled next.
    pub(super) head: Option<Event>,
    /// The time of the event before it.
    pub(super) latest: u64,
    /// The time of the latest event that a running task has written about itself.
    pub(super) busy_until: u64,
    /// How many events were lost before the head.
    pub(super) lost: u64,
    /// The times of the events on both sides of each gap so far.
    gaps: Vec<(u64, u64)>,
}

impl<'a> StreamCursor<'a> {
    /// A cursor that has read nothing yet.
    pub(super) fn new(stream: Stream, extents: &'a [Extent]) -> Self {
        Self {
            stream,
            extents,
            pages: Vec::new(),
            page: 0,
            decoder: None,
            head: None,
            latest: 0,
            busy_until: 0,
            lost: 0,
            gaps: Vec::new(),
        }
    }

    /// The CPU, for a stream of the kernel's.
    pub(super) fn cpu(&self) -> Option<u32> {
        (self.stream.space == Space::KERNEL).then_some(self.stream.number)
    }

    /// The payload of the head.
    #[inline]
    pub(super) fn payload(&self) -> &[u64] {
        let decoder = self.decoder.as_ref();
        decoder.map_or(&[], |decoder| decoder.payload(&self.pages[self.page]))
    }

    /// The return address in the head.
    #[inline]
    pub(super) fn return_address(&self) -> Option<ReturnAddress> {
        self.decoder
            .as_ref()?
            .return_address(&self.pages[self.page])
    }

    /// Whether events between these times may be missing. The head must not be before `until`.
    pub(super) fn has_gap(&self, since: u64, until: u64) -> bool {
        let first = self
            .gaps
            .partition_point(|&(start, end)| end <= since && start < since);
        self.gaps
            .get(first)
            .is_some_and(|&(start, _)| start <= until)
    }

    /// The event after the one at `time`. The caller makes it the head if it stops there.
    #[inline(always)]
    pub(super) fn next(&mut self, time: u64, chunks: &mut ChunkSource) -> Result<Option<Event>> {
        self.latest = time;
        if let Some(decoder) = &mut self.decoder {
            if let Ok(Some(event)) = decoder.next(&self.pages[self.page]) {
                return Ok(Some(event));
            }
        }
        self.turn_page(chunks)
    }

    /// The records that follow in the chunk, up to a gap, a migration of `task` or another task's.
    pub(super) fn look_ahead(&self, task: Task) -> impl Iterator<Item = Body> + '_ {
        let pages = &self.pages[self.page..];
        let later = pages.iter().skip(1).map_while(|page| {
            let decoder = Decoder::new(page).ok();
            decoder.filter(|decoder| decoder.header().lost == 0)
        });
        let decoders = self.decoder.into_iter().chain(later).zip(pages);
        decoders
            .flat_map(|(mut decoder, page)| iter::from_fn(move || decoder.next(page).ok()?))
            .map_while(move |event| (event.task == task).then_some(event.body))
    }

    /// Goes past the calls that follow in the page; see [`Decoder::each_call`].
    #[inline(always)]
    pub(super) fn each_call(&mut self, until: u64, take: impl FnMut(u64, Body) -> bool) {
        if let Some(decoder) = &mut self.decoder {
            decoder.each_call(&self.pages[self.page], until, take);
        }
    }

    #[inline(never)]
    fn turn_page(&mut self, chunks: &mut ChunkSource) -> Result<Option<Event>> {
        let Stream { space, number } = self.stream;
        let place = || format!("stream {number} of space {} is damaged", space.0);
        let event = loop {
            if let Some(decoder) = &mut self.decoder {
                match decoder.next(&self.pages[self.page]).with_context(place)? {
                    Some(event) => break Some(event),
                    None => (self.page, self.decoder) = (self.page + 1, None),
                }
            }
            if let Some(page) = self.pages.get(self.page) {
                let decoder = self.decoder.insert(Decoder::new(page).with_context(place)?);
                self.lost = self.lost.saturating_add(decoder.header().lost);
            } else if let Some((&extent, rest)) = self.extents.split_first() {
                // Many cursors only look at a stream's first chunk.
                if !self.pages.is_empty() {
                    chunks.read_ahead.request(rest);
                }
                chunks.read_ahead.pages(extent, &mut self.pages)?;
                chunks.progress.inc(extent.length.into());
                (self.extents, self.page) = (rest, 0);
            } else {
                self.pages = Vec::new();
                break None;
            }
        };
        // The streams of a file that is cut short end at different times.
        if self.lost > 0 || (event.is_none() && chunks.reader.is_cut_short) {
            self.gaps
                .push((self.latest, event.map_or(u64::MAX, |event| event.time)));
        } else if let (None, Some(until)) = (&event, chunks.complete_until) {
            let start = self.latest.max(until.saturating_add(1));
            self.gaps.push((start, u64::MAX));
        }
        Ok(event)
    }
}
