// SPDX-License-Identifier: MIT OR Apache-2.0

//! Writes one thread's records into its ring. The page that is being written is valid after every
//! store, so the recorder can take it whenever the program dies.

use crate::{
    process,
    sys::{self, Advice, Region},
};
use core::{
    ptr,
    sync::atomic::{compiler_fence, Ordering::*},
};
use rftrace_format::{
    clock::{Timebase, Timestamp},
    page::{Header, HEADER_WORDS, PAGE_BYTES, PAGE_WORDS},
    record::{self, Task, SYNC_WORDS, TIME_SPAN},
};
use rftrace_session::{Ring, Session, RINGS_OFFSET};

/// The `synced` that makes any stamp need a sync record.
const UNSYNCED: u64 = 1 << 63;

/// # Invariants
///
/// `cursor` is in a page of `pages`. `limit` is that page's last word, or null.
#[repr(C)]
pub struct Writer {
    /// Where the zero word after the last record is.
    pub cursor: *mut u64,
    pub limit: *mut u64,
    /// The stamp of the last sync record.
    pub synced: u64,
    /// The stamp of the last record.
    pub latest: u64,
    task: Task,
    /// The words written before this page that stand for an event, less those in it that do not.
    events: u64,
    session: &'static Session,
    ring: &'static Ring,
    serial: u32,
    pages: Region,
    pub is_closed: bool,
}

impl Writer {
    /// Takes a ring for the calling thread.
    pub fn new(session: &'static Session) -> Option<Self> {
        let (index, ring) = claim(session)?;
        let bytes = session.ring_pages.load(Relaxed) as usize * PAGE_BYTES;
        let Some(pages) = Region::further(session, RINGS_OFFSET + index * bytes, bytes) else {
            ring.owner.store(Ring::FREE, Release);
            return None;
        };
        if session.marks_own_work.load(Relaxed) != 0 {
            // Later faults would pass for the program's own.
            pages.advise(Advice::Populate);
        }
        let (serial, tid) = (session.next_serial(), sys::tid());
        let namespace = sys::status(c"/proc/thread-self/ns/pid").unwrap_or_default();
        ring.pid_namespace.store(namespace.inode, Relaxed);
        ring.pid.store(sys::pid(), Relaxed);
        ring.tid.store(tid, Relaxed);
        for counter in [&ring.head, &ring.tail, &ring.is_waiting, &ring.backlog] {
            counter.store(0, Relaxed);
        }
        let mut writer = Self {
            cursor: pages.start().cast(),
            limit: ptr::null_mut(),
            synced: UNSYNCED,
            latest: 0,
            task: Task {
                pid: tid,
                migrations: Task::origin(serial.into()),
                name: sys::thread_name(),
            },
            events: 0,
            session,
            ring,
            serial,
            pages,
            is_closed: false,
        };
        writer.begin_page(0);
        ring.owner.store(serial.into(), Release);
        Some(writer)
    }

    pub fn ring(&self) -> &'static Ring {
        self.ring
    }

    pub fn task(&self) -> Task {
        self.task
    }

    /// Says whose the next records are.
    pub fn set_task(&mut self, task: Task) {
        self.synced = UNSYNCED;
        self.task = task;
    }

    /// Writes a record, and runs `apply` before it moves on. If a signal handler jumps out of the
    /// middle of this, [`Self::unfinished`] has the record.
    #[inline]
    pub fn write(&mut self, ticks: u64, words: &[u64], is_event: bool, apply: impl FnOnce()) {
        let ticks = ticks.max(self.latest);
        if self.cursor.wrapping_add(SYNC_WORDS + words.len()) > self.limit {
            self.turn_page();
        }
        self.latest = ticks;
        if ticks.wrapping_sub(self.synced) >= TIME_SPAN {
            self.put(&record::sync(Timestamp::ticks(ticks), &self.task), 0);
            self.advance(SYNC_WORDS, false);
            self.synced = ticks;
        }
        self.put(words, ticks);
        apply();
        self.advance(words.len(), is_event);
    }

    /// The first word goes in last, over the zero that hides the others.
    #[inline]
    fn put(&mut self, words: &[u64], ticks: u64) {
        let Some((&first, rest)) = words.split_first() else {
            return;
        };
        // SAFETY: `write` has made room for the words and a zero.
        unsafe {
            for (index, &word) in rest.iter().enumerate() {
                self.cursor.add(1 + index).write_volatile(word);
            }
            self.cursor.add(words.len()).write_volatile(0);
            let first = record::stamped(first, Timestamp::ticks(ticks));
            self.cursor.write_volatile(first);
        }
        compiler_fence(SeqCst);
    }

    #[inline]
    fn advance(&mut self, words: usize, is_event: bool) {
        compiler_fence(SeqCst);
        self.cursor = self.cursor.wrapping_add(words);
        self.events = (self.events).wrapping_sub(words as u64 - u64::from(is_event));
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

    /// Ends the page, with or without the [`Self::unfinished`] record.
    pub fn recover(&mut self, keeps_unfinished: bool) {
        if !keeps_unfinished {
            // SAFETY: the cursor is in a page.
            unsafe { self.cursor.write_volatile(0) };
        }
        self.turn_page();
    }

    #[cold]
    fn turn_page(&mut self) {
        self.limit = ptr::null_mut();
        compiler_fence(SeqCst);
        let used = self.cursor as usize % PAGE_BYTES / 8;
        self.events = (self.events).wrapping_add(used.saturating_sub(HEADER_WORDS) as u64);
        let count = (self.pages.bytes() / PAGE_BYTES) as u32;
        let head = self.ring.head.load(Relaxed);
        let next = head.wrapping_add(1);
        self.is_closed = !self.wait_for_page(next, count);
        self.begin_page(if self.is_closed { head } else { next });
        // Under a kernel trace the recorder looks often enough, and a wake-up would show.
        if next % (count / 2).max(1) == 0 && self.session.marks_own_work.load(Relaxed) == 0 {
            process::ring_bell(self.session);
        }
    }

    /// Fails if the recorder has gone.
    fn wait_for_page(&self, page: u32, count: u32) -> bool {
        while self.session.is_open() {
            let tail = self.ring.tail.load(Acquire);
            if page.wrapping_sub(tail) < count {
                return true;
            }
            // The recorder stores `tail` and then reads this; the kernel reads `tail` again.
            self.ring.is_waiting.store(1, SeqCst);
            process::ring_bell(self.session);
            sys::wait(&self.ring.tail, tail);
        }
        false
    }

    fn begin_page(&mut self, number: u32) {
        let offset = (number as usize * PAGE_BYTES) & (self.pages.bytes() - 1);
        let page = self.pages.start().wrapping_add(offset).cast::<u64>();
        let header = Header {
            cpu: 0,
            start: HEADER_WORDS as u16,
            first_event: self.events,
            lost: 0,
            // The recorder fills it in.
            timebase: Timebase::default(),
        };
        // SAFETY: the page is within the region, whose size is a power of two.
        unsafe {
            for (index, word) in header.encode().into_iter().enumerate() {
                page.add(index).write_volatile(word);
            }
            page.add(HEADER_WORDS).write_volatile(0);
        }
        self.synced = UNSYNCED;
        self.ring.head.store(number, Release);
        self.cursor = page.wrapping_add(HEADER_WORDS);
        compiler_fence(SeqCst);
        self.limit = page.wrapping_add(PAGE_WORDS - 1);
    }

    /// Hands the ring back, unless the recorder has seen its thread die and taken it already.
    pub fn release(&self) {
        let owner = u64::from(self.serial);
        let _ = (self.ring.owner).compare_exchange(owner, owner | Ring::DONE, Release, Relaxed);
    }
}

fn claim(session: &'static Session) -> Option<(usize, &'static Ring)> {
    // Unless it is stalled, the recorder has freed the rings of dead threads long before this.
    const ATTEMPTS: u32 = 20;
    let take = |ring: &Ring| {
        let owner = &ring.owner;
        owner.load(Relaxed) == Ring::FREE
            && (owner.compare_exchange(Ring::FREE, Ring::CLAIMED, Acquire, Relaxed)).is_ok()
    };
    let mut attempts = 0;
    while attempts < ATTEMPTS && session.is_open() {
        let mut rings = session.rings.iter().enumerate();
        if let Some((index, ring)) = rings.find(|(_, ring)| take(ring)) {
            session.ring_count.fetch_max(index as u32 + 1, Release);
            return Some((index, ring));
        }
        session.lacks_rings.store(1, Relaxed);
        process::ring_bell(session);
        sys::sleep(1000);
        let is_done = |ring: &Ring| ring.owner.load(Relaxed) & Ring::DONE != 0;
        attempts += u32::from(!session.rings.iter().any(is_done));
    }
    None
}
