// SPDX-License-Identifier: MIT OR Apache-2.0

//! Chunks of the kernel's trace events: [`EventChunk`] is filled by a recorder, and [`EventRecords`]
//! decodes it.

use std::{io, mem, ops::Range};

/// A chunk is full from this size on.
const FULL_BYTES: usize = 128 << 10;
/// The most that it holds before compression. An event has at most 64 KiB.
const MAX_BYTES: usize = 256 << 10;
const LEVEL: i32 = 1;

/// Some of one CPU's trace events, in order of time.
#[derive(Default)]
pub struct EventChunk {
    bytes: Vec<u8>,
    time: u64,
}

/// A compressed [`EventChunk`].
pub struct PackedEvents {
    pub(crate) cpu: u32,
    pub(crate) body: Vec<u8>,
}

impl EventChunk {
    /// Adds an event as the kernel has stored it.
    pub fn push(&mut self, time: u64, event: &[u8]) {
        self.begin(time, event.len() as u32);
        self.bytes.extend(event);
    }

    /// Adds that so many `events` were lost just before `time`.
    pub fn lose(&mut self, time: u64, events: u64) {
        self.begin(time, 0);
        self.bytes.extend(events.to_le_bytes());
    }

    /// Whether nothing has been added.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Whether it must be packed before more is added.
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES
    }

    /// Empties it.
    pub fn pack(&mut self, cpu: u32) -> io::Result<PackedEvents> {
        let body = zstd::bulk::compress(&mem::take(self).bytes, LEVEL)?;
        Ok(PackedEvents { cpu, body })
    }

    fn begin(&mut self, time: u64, length: u32) {
        let difference = time.wrapping_sub(mem::replace(&mut self.time, time));
        self.bytes.extend(difference.to_le_bytes());
        self.bytes.extend(length.to_le_bytes());
    }
}

/// What a chunk holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventRecord<'a> {
    /// An event as the kernel has stored it.
    Event(&'a [u8]),
    /// So many are missing.
    Lost(u64),
}

/// The records of a chunk that are still to be taken.
#[derive(Default)]
pub struct EventRecords {
    bytes: Vec<u8>,
    /// The time and the event of each, the last first. A loss has no event, and its count follows.
    records: Vec<(u64, Range<usize>)>,
}

impl EventRecords {
    pub(crate) fn unpack(body: &[u8]) -> Option<Self> {
        let bytes = zstd::bulk::decompress(body, MAX_BYTES).ok()?;
        let (mut records, mut rest, mut time) = (Vec::new(), &bytes[..], 0_u64);
        while !rest.is_empty() {
            let (difference, after) = rest.split_first_chunk()?;
            let (length, after) = after.split_first_chunk()?;
            time = time.wrapping_add(u64::from_le_bytes(*difference));
            let (start, length) = (
                bytes.len() - after.len(),
                u32::from_le_bytes(*length) as usize,
            );
            rest = after.get(if length == 0 { 8 } else { length }..)?;
            records.push((time, start..start + length));
        }
        records.reverse();
        Some(Self { bytes, records })
    }

    /// The time of the next record.
    pub fn next_time(&self) -> Option<u64> {
        self.records.last().map(|&(time, _)| time)
    }

    /// Takes the next record.
    pub fn take(&mut self) -> Option<EventRecord<'_>> {
        let (_, event) = self.records.pop()?;
        Some(if event.is_empty() {
            EventRecord::Lost(u64::from_le_bytes(*self.bytes[event.end..].first_chunk()?))
        } else {
            EventRecord::Event(&self.bytes[event])
        })
    }
}
