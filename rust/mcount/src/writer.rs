// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Writer`]: appends one thread's records to its ring, which the recorder empties.
//!
//! ```text
//! page `head`:  | header | sync | entry f | entry g | exit g | 0 | stale words ... |
//!                                                             ^ cursor            ^ limit
//! ```
//!
//! The page is valid after every store, so the recorder can take it whenever the program dies. A
//! record is written in four steps:
//!
//! 1. Store its later words, and a zero after them. The zero at `cursor` still hides them.
//! 2. Store its first word over that zero. The record is in the trace now.
//! 3. Run the caller's `commit`, which pushes or pops the shadow stack.
//! 4. Move `cursor` past it.
//!
//! A signal handler may `longjmp` out between any two. After step 2, [`Writer::unfinished`] has the
//! record, and the shadow stack tells whether step 3 was done.

mod marker;
mod ring;

use crate::{
    arch::cpu,
    shared::tls,
    sys::{memory::Region, task},
    values,
};
use core::{
    fmt,
    mem::offset_of,
    ptr,
    sync::atomic::{compiler_fence, Ordering::*},
};
use marker::Marker;
use rftrace_format::{
    clock::{Timebase, Timestamp},
    page::{Header, HEADER_WORDS, PAGE_BYTES, PAGE_WORDS},
    record::{self, Call, Task, PREFIX_WORDS, SYNC_WORDS, TIME_SPAN},
};
use rftrace_session::{Ring, Session};
use ring::OwnRing;

/// A `last_sync` that is far from any time, so that the next record gets a sync record.
const UNSYNCED: u64 = 1 << 63;
/// The longest record that fits in a new page, between a sync record and the final zero.
const MAX_RECORD_WORDS: usize = PAGE_WORDS - HEADER_WORDS - SYNC_WORDS - 1;

/// # Invariants
///
/// `cursor` is in a page of `destination`. `limit` is that page's last word, or null while the page is
/// being changed.
#[repr(C)]
pub struct Writer {
    cursor: *mut u64,
    limit: *mut u64,
    last_sync: u64,
    last_time: u64,
    task: Task,
    /// The events so far, less the words of this page's records. The fast path's events are one word
    /// each, so it leaves this alone.
    events_less_words: u64,
    destination: Destination,
    has_lost_recorder: bool,
}

enum Destination {
    Ring(OwnRing),
    /// One page that nobody reads, for the calibration.
    Scratch(Region),
}

impl Writer {
    // For `hooks.S`.
    pub const CURSOR: usize = offset_of!(Self, cursor);
    pub const LIMIT: usize = offset_of!(Self, limit);
    pub const LAST_SYNC: usize = offset_of!(Self, last_sync);
    pub const LAST_TIME: usize = offset_of!(Self, last_time);
    pub const EVENTS_LESS_WORDS: usize = offset_of!(Self, events_less_words);

    /// Takes a ring for the calling thread.
    pub fn new(session: &'static Session) -> Option<Self> {
        let ring = OwnRing::claim(session)?;
        let task = Task {
            pid: ring.state.tid.load(Relaxed),
            migrations: Task::first_migration_count(ring.serial.into()),
            name: task::name(),
        };
        let writer = Self::to(Destination::Ring(ring), task);
        writer.own_ring()?.publish();
        Some(writer)
    }

    pub fn scratch() -> Option<Self> {
        Some(Self::to(
            Destination::Scratch(Region::private(PAGE_BYTES)?),
            Task::default(),
        ))
    }

    fn to(destination: Destination, task: Task) -> Self {
        let mut writer = Self {
            cursor: ptr::null_mut(),
            limit: ptr::null_mut(),
            last_sync: UNSYNCED,
            last_time: 0,
            task,
            events_less_words: 0,
            destination,
            has_lost_recorder: false,
        };
        writer.begin_page(0, 0);
        writer
    }

    fn own_ring(&self) -> Option<&OwnRing> {
        match &self.destination {
            Destination::Ring(ring) => Some(ring),
            Destination::Scratch(_) => None,
        }
    }

    pub fn ring(&self) -> Option<&'static Ring> {
        Some(self.own_ring()?.state)
    }

    /// The time of the latest record.
    pub fn last_time(&self) -> u64 {
        self.last_time
    }

    /// The words of the present page's records.
    pub fn records(&self) -> &[u64] {
        let words = (self.cursor as usize % PAGE_BYTES / 8).saturating_sub(HEADER_WORDS);
        // SAFETY: those words lie before the cursor, in its page.
        unsafe { core::slice::from_raw_parts(self.cursor.sub(words), words) }
    }

    pub fn has_lost_recorder(&self) -> bool {
        self.has_lost_recorder
    }

    pub fn task(&self) -> Task {
        self.task
    }

    /// Says whose the next records are.
    pub fn set_task(&mut self, task: Task) {
        self.last_sync = UNSYNCED;
        self.task = task;
    }

    /// Writes an entry or a return.
    #[inline]
    pub fn write_event<const N: usize>(
        &mut self,
        ticks: u64,
        words: &[u64; N],
        commit: impl FnOnce(),
    ) {
        const { assert!(N <= MAX_RECORD_WORDS) };
        // SAFETY: the length has been asserted.
        unsafe { self.write(ticks, words, &[], 1, commit) };
    }

    /// Writes a record that is not an event.
    pub fn write_other<const N: usize>(
        &mut self,
        ticks: u64,
        words: &[u64; N],
        commit: impl FnOnce(),
    ) {
        const { assert!(N <= MAX_RECORD_WORDS) };
        // SAFETY: the length has been asserted.
        unsafe { self.write(ticks, words, &[], 0, commit) };
    }

    /// Writes the values of `call`, if there are any.
    pub fn write_values(&mut self, ticks: u64, call: Call, words: &[u64]) {
        const { assert!(PREFIX_WORDS + values::MAX_WORDS <= MAX_RECORD_WORDS) };
        if (1..=values::MAX_WORDS).contains(&words.len()) {
            // SAFETY: the length has been asserted.
            unsafe {
                self.write(
                    ticks,
                    &record::values_prefix(call, words.len() as u16),
                    words,
                    0,
                    || (),
                )
            };
        }
    }

    pub fn write_marker(&mut self, ticks: u64, text: fmt::Arguments<'_>) {
        const { assert!(marker::MAX_WORDS <= MAX_RECORD_WORDS) };
        // SAFETY: the length has been asserted.
        unsafe { self.write(ticks, Marker::new(text).words(), &[], 1, || ()) };
    }

    /// # Safety
    ///
    /// `words` and `payload` together must be no longer than [`MAX_RECORD_WORDS`].
    #[inline(always)]
    unsafe fn write(
        &mut self,
        ticks: u64,
        words: &[u64],
        payload: &[u64],
        events: u64,
        commit: impl FnOnce(),
    ) {
        let (ticks, length) = (ticks.max(self.last_time), words.len() + payload.len());
        if self.cursor.wrapping_add(SYNC_WORDS + length) > self.limit {
            self.next_page(0);
        }
        self.last_time = ticks;
        // SAFETY: the page has room for both records and a zero, as was checked, or it is new.
        unsafe {
            if ticks.wrapping_sub(self.last_sync) >= TIME_SPAN {
                self.store(&record::sync(Timestamp::ticks(ticks), &self.task), &[], 0);
                self.advance(SYNC_WORDS, 0);
                self.last_sync = ticks;
            }
            self.store(words, payload, ticks);
            commit();
            self.advance(length, events);
        }
    }

    /// Steps 1 and 2.
    ///
    /// # Safety
    ///
    /// The page must have room for `words`, `payload` and a zero.
    #[inline]
    unsafe fn store(&mut self, words: &[u64], payload: &[u64], ticks: u64) {
        let Some((&first, rest)) = words.split_first() else {
            return;
        };
        // SAFETY: the cursor is in a page, which has room for these stores.
        unsafe {
            for (index, &word) in rest.iter().chain(payload).enumerate() {
                self.cursor.add(1 + index).write_volatile(word);
            }
            self.cursor
                .add(words.len() + payload.len())
                .write_volatile(0);
            let first = record::with_timestamp(first, Timestamp::ticks(ticks));
            self.cursor.write_volatile(first);
        }
        compiler_fence(SeqCst);
    }

    /// Step 4.
    ///
    /// # Safety
    ///
    /// A record of that many `words` must have been stored at the cursor.
    #[inline]
    unsafe fn advance(&mut self, words: usize, events: u64) {
        compiler_fence(SeqCst);
        self.cursor = self.cursor.wrapping_add(words);
        self.events_less_words = self.events_less_words.wrapping_sub(words as u64 - events);
    }

    /// The first two words of a record whose writing was abandoned, or zeros.
    pub fn unfinished(&self) -> [u64; 2] {
        // SAFETY: the cursor is in a page, and a record is followed by another word.
        unsafe {
            match self.cursor.read_volatile() {
                0 => [0; 2],
                first => [first, self.cursor.add(1).read_volatile()],
            }
        }
    }

    pub fn discard_unfinished(&mut self) {
        // SAFETY: the cursor is in a page.
        unsafe { self.cursor.write_volatile(0) };
    }

    /// Hands the page to the recorder, and waits until the next one is free. That one says that `lost`
    /// events are missing before it.
    #[cold]
    pub fn next_page(&mut self, lost: u64) {
        let began = cpu::ticks();
        self.limit = ptr::null_mut();
        compiler_fence(SeqCst);
        self.events_less_words = self
            .events_less_words
            .wrapping_add(self.records().len() as u64);
        let Some(ring) = self.own_ring() else {
            return self.begin_page(0, lost);
        };
        let head = ring.state.head.load(Relaxed);
        let next = head.wrapping_add(1);
        let has_waited = ring.wait_for_page(next);
        // Under a kernel trace the recorder polls often enough, and a wake-up would be traced.
        let is_beside_kernel = ring.is_beside_kernel();
        self.has_lost_recorder = has_waited.is_none();
        self.begin_page(if self.has_lost_recorder { head } else { next }, lost);
        if let Some(ring) = self.own_ring().filter(|_| !is_beside_kernel) {
            ring.wake_recorder_at(next);
        }
        if has_waited == Some(true) || !is_beside_kernel {
            tls::note_runtime_work(began);
        }
    }

    fn begin_page(&mut self, number: u32, lost: u64) {
        let page = match &self.destination {
            Destination::Ring(ring) => ring.page(number),
            Destination::Scratch(region) => region.start().cast(),
        };
        let header = Header {
            cpu: 0,
            start: HEADER_WORDS as u16,
            first_event: self.events_less_words,
            lost,
            // The recorder fills it in.
            timebase: Timebase::default(),
        };
        // SAFETY: the page is this writer's.
        unsafe {
            for (index, word) in header.encode().into_iter().enumerate() {
                page.add(index).write_volatile(word);
            }
            page.add(HEADER_WORDS).write_volatile(0);
        }
        self.last_sync = UNSYNCED;
        if let Some(ring) = self.ring() {
            ring.head.store(number, Release);
        }
        self.cursor = page.wrapping_add(HEADER_WORDS);
        compiler_fence(SeqCst);
        self.limit = page.wrapping_add(PAGE_WORDS - 1);
    }

    /// Hands the ring back.
    pub fn release(&self) {
        self.own_ring().into_iter().for_each(OwnRing::release);
    }
}
