// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`OwnRing`]: a ring that the calling thread has taken, and its dealings with the recorder.

use crate::{
    shared::{
        session,
        windows::{self, RingPages},
    },
    sys::{
        file,
        memory::{self, Advice},
        task,
    },
};
use core::sync::atomic::Ordering::*;
use rftrace_format::page::PAGE_BYTES;
use rftrace_session::{Ring, Session};

pub struct OwnRing {
    pub state: &'static Ring,
    pub serial: u32,
    session: &'static Session,
    pages: RingPages,
}

impl OwnRing {
    /// The recorder leaves the ring alone until [`Self::publish`].
    pub fn claim(session: &'static Session) -> Option<Self> {
        let (index, state) = find_free(session)?;
        let Some(pages) = windows::ring_pages(session, index) else {
            state.owner.store(Ring::FREE, Release);
            return None;
        };
        let ring = Self {
            state,
            serial: session.next_serial(),
            session,
            pages,
        };
        if ring.is_beside_kernel() {
            // SAFETY: the pages are this thread's. Later faults would be taken for the program's own.
            unsafe {
                memory::advise(
                    ring.pages.start,
                    ring.pages.count as usize * PAGE_BYTES,
                    Advice::PopulateWrite,
                )
            };
        }
        for counter in [&state.head, &state.tail, &state.is_waiting, &state.backlog] {
            counter.store(0, Relaxed);
        }
        let namespace = file::stat(c"/proc/thread-self/ns/pid").inode;
        state.pid_namespace.store(namespace, Relaxed);
        state.pid.store(task::pid(), Relaxed);
        state.tid.store(task::tid(), Relaxed);
        if ![0, session.pid_namespace.load(Relaxed)].contains(&namespace) {
            state.needs_ids.store(1, Release);
            session::await_answer(session, &state.needs_ids, 1);
        }
        Some(ring)
    }

    pub fn publish(&self) {
        self.state.owner.store(self.serial.into(), Release);
    }

    /// Whether the kernel is traced too.
    pub fn is_beside_kernel(&self) -> bool {
        self.session.traces_kernel.load(Relaxed) != 0
    }

    pub fn page(&self, number: u32) -> *mut u64 {
        self.pages
            .start
            .wrapping_add((number & (self.pages.count - 1)) as usize * PAGE_BYTES)
            .cast()
    }

    /// Says whether it had to wait. Fails if the recorder has gone.
    pub fn wait_for_page(&self, number: u32) -> Option<bool> {
        let mut has_waited = false;
        while self.session.has_recorder() {
            let tail = self.state.tail.load(Acquire);
            if number.wrapping_sub(tail) < self.pages.count {
                return Some(has_waited);
            }
            // No wake-up is missed: the recorder stores `tail` and then reads `is_waiting`, and the
            // kernel compares `tail` again before the thread sleeps.
            self.state.is_waiting.store(1, SeqCst);
            session::wake_recorder(self.session);
            task::futex_wait(&self.state.tail, tail);
            has_waited = true;
        }
        None
    }

    /// Wakes the recorder twice a lap.
    pub fn wake_recorder_at(&self, page: u32) {
        if page % (self.pages.count / 2).max(1) == 0 {
            session::wake_recorder(self.session);
        }
    }

    /// Hands the ring back, unless the recorder has seen its thread die and taken it already.
    pub fn release(&self) {
        let owner = u64::from(self.serial);
        let _ = (self.state.owner).compare_exchange(owner, owner | Ring::DONE, Release, Relaxed);
    }
}

fn find_free(session: &'static Session) -> Option<(usize, &'static Ring)> {
    // Unless it is stalled, the recorder has freed the rings of dead threads long before the last.
    const ATTEMPTS: u32 = 20;
    let take = |ring: &Ring| {
        let owner = &ring.owner;
        owner.load(Relaxed) == Ring::FREE
            && (owner.compare_exchange(Ring::FREE, Ring::CLAIMED, Acquire, Relaxed)).is_ok()
    };
    let mut attempts = 0;
    while attempts < ATTEMPTS && session.has_recorder() {
        let hint = session.free_ring_hint.load(Relaxed);
        let mut rings = session.rings.iter().enumerate().skip(hint as usize);
        if let Some((index, ring)) = rings.find(|(_, ring)| take(ring)) {
            let next = index as u32 + 1;
            let _ = (session.free_ring_hint).compare_exchange(hint, next, Relaxed, Relaxed);
            session.ring_count.fetch_max(next, Release);
            return Some((index, ring));
        }
        session.needs_rings.store(1, Relaxed);
        session::wake_recorder(session);
        task::sleep(1000);
        // While a ring is about to be freed, the attempt does not count.
        let is_done = |ring: &Ring| ring.owner.load(Relaxed) & Ring::DONE != 0;
        attempts += u32::from(!session.rings.iter().any(is_done));
    }
    None
}
