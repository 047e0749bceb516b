// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Appending to a ring: reserve with one instruction, fill in, publish.
//!
//! Every method here must run on the ring's CPU with preemption off. A writer can be interrupted
//! anywhere by another, which then runs to its end. It decides everything from a snapshot of the
//! head, and starts again if the head has moved by the time it reserves.

use super::{Head, Policy, Ring, CLOSED, MAX_RECORD_WORDS, SEALED};
use crate::util::local::{self, fence, Local64, LocalOps, StableSlice};
use core::{ops::Deref, sync::atomic::Ordering};
use rftrace_format::{
    clock::{Timebase, Timestamp},
    page::{Header, HEADER_WORDS},
    record::{self, Task, SYNC_WORDS, TIME_SPAN},
};

/// Tells a writer when and for whom it writes.
pub trait EventSource {
    /// Whether its task is the running one. A writer for another must not interrupt any writer.
    const IS_RUNNING: bool = true;

    /// Reads the clock.
    fn stamp(&self) -> Timestamp;

    /// Converts the clock's ticks, if that can change. Another timebase ends the ring's block.
    #[inline(always)]
    fn timebase(&self) -> Option<Timebase> {
        None
    }

    /// A number that changes when anything in the running task's description does.
    fn task_hash(&self) -> u64;

    /// Describes the running task.
    fn task(&self) -> Task;
}

enum Claim {
    Slot(usize),
    Interrupted,
    Full,
    Lapped,
}

impl<W: StableSlice> Ring<W> {
    /// Appends an event if it needs neither a sync record nor a new block, and meets no other writer.
    /// Otherwise returns `false`, and the caller passes `event` to [`Self::append`]. It may have been
    /// given a time by then: keeping the original would cost a register.
    ///
    /// `source` must read the cycle counter. x86-64's `trampoline.S` takes the same steps.
    #[inline(always)]
    #[must_use]
    pub fn try_append<const N: usize>(
        &self,
        source: &impl EventSource,
        event: &mut [u64; N],
    ) -> bool {
        let Some((old, new, room)) = self
            .room::<N>()
            .filter(|_| source.task_hash() == self.synced_task_hash.local_read())
        else {
            return false;
        };
        // Read between the snapshot and the reservation, so that stamps rise in ring order.
        let stamp = source.stamp();
        if !self.is_synced_window(stamp) {
            return false;
        }
        if let Some(first) = event.first_mut() {
            *first = record::with_timestamp(*first, stamp);
        }
        // `old` is the commit, so this also fails if we have interrupted a writer.
        if !self.head.local_cmpxchg(old.0, new.0) {
            return false;
        }
        for (word, &mut value) in room.iter().zip(event) {
            word.local_set(value);
        }
        // As `publish` does, but without a second `cmpxchg` unless something has interrupted. The
        // release pairs with the load in `end`.
        self.commit.set(new.0);
        if new.0 != self.head.local_read() {
            self.publish_all();
        }
        true
    }
}

impl<W: Deref<Target = [Local64]>> Ring<W> {
    /// Appends a record, or counts it as dropped.
    #[inline]
    pub fn append(&self, source: &impl EventSource, record: &[u64]) {
        self.append_with_payload(source, record, &[]);
    }

    /// The same for a record whose last words lie apart.
    #[inline(always)]
    pub fn append_with_payload<O: EventSource>(
        &self,
        source: &O,
        record: &[u64],
        payload: &[Local64],
    ) {
        let words = record.len().wrapping_add(payload.len());
        let events = u32::from(record.first().is_some_and(|&first| record::is_event(first)));
        loop {
            // Read before the head: until a ring opens, another CPU is setting it up. Pairs with
            // `set_policy`.
            let policy = self.policy.get();
            if policy == CLOSED {
                return self.missed.dropped.local_add(events.into());
            }
            let old = Head(self.head.local_read());
            let stamp = source.stamp();
            if !O::IS_RUNNING {
                // Whoever writes after the reservation, even in an NMI, must name its own task again.
                self.synced_task_hash.local_set(0);
            }
            let sync_words = if O::IS_RUNNING && self.is_synced(source, stamp) {
                0
            } else {
                SYNC_WORDS
            };
            let length = words.wrapping_add(sync_words);

            let new_timebase = source.timebase().filter(|&it| it != self.timebase.get());
            let fits = old.offset().wrapping_add(length) <= SEALED && new_timebase.is_none();

            let (new, sync_at) = if fits {
                let new = old.advance(length, events);
                if !self.head.local_cmpxchg(old.0, new.0) {
                    continue;
                }
                (new, (sync_words > 0).then_some(old.index()))
            } else {
                let claim = self.claim_next_block(old, policy, words);
                let Claim::Slot(slot) = claim else {
                    if self.refuse(old, &claim, events) {
                        return;
                    }
                    continue;
                };
                let start = old.moved_to(slot, HEADER_WORDS);
                let new = start.advance(words.wrapping_add(SYNC_WORDS), events);
                if !self.start_block(old, new, source) {
                    continue;
                }
                (new, Some(start.index()))
            };

            if let Some(index) = sync_at {
                self.write_sync(index, stamp, source);
            }
            let index = new.index().wrapping_sub(words);
            fill(self.words_from(index), record, stamp);
            let room = self.words_from(index.wrapping_add(record.len()));
            for (word, value) in room.iter().zip(payload) {
                word.local_set(value.local_read());
            }
            return self.publish(old);
        }
    }

    /// Counts calls that went untraced, even if their [`record::skipped`] finds no room.
    #[inline]
    pub fn count_skipped(&self, calls: u64) {
        self.missed.skipped.local_add(calls);
    }

    /// Sends the next writer to [`Self::append`], and forgets the clock's earlier readings. Any CPU
    /// may call this, but it is lost if the ring's own is writing a sync record just then.
    pub fn force_sync(&self) {
        self.synced_task_hash.set(0);
        self.synced_stamp.set(0);
    }

    /// The stamp of a recent sync record, which no later stamp of the same clock should precede.
    #[inline]
    pub fn synced_stamp(&self) -> Timestamp {
        Timestamp(self.synced_stamp.local_read())
    }

    #[inline(always)]
    fn is_synced(&self, source: &impl EventSource, stamp: Timestamp) -> bool {
        task_hash(source, stamp) == self.synced_task_hash.local_read()
            && stamp.0.wrapping_sub(self.synced_stamp.local_read()) < TIME_SPAN
            && self.is_synced_window(stamp)
    }

    #[inline(always)]
    fn is_synced_window(&self, stamp: Timestamp) -> bool {
        stamp.window() == local::read_once(&self.synced_window)
    }

    /// A nested writer that sees the old values, or whose newer ones we overwrite, causes one sync
    /// record too many and no harm: it runs in the same task.
    #[inline]
    fn write_sync<O: EventSource>(&self, index: usize, stamp: Timestamp, source: &O) {
        // In this order, a rename in between is caught by the next event.
        let (task_hash, task) = (task_hash(source, stamp), source.task());
        fill(self.words_from(index), &record::sync(stamp, &task), stamp);
        if !O::IS_RUNNING {
            return;
        }
        local::write_once(&self.synced_window, stamp.window());
        self.synced_stamp.local_set(stamp.0);
        self.synced_task_hash.local_set(task_hash);
    }

    #[inline]
    fn claim_next_block(&self, old: Head, policy: u64, record_words: usize) -> Claim {
        let (claimed, commit) = (self.claimed.local_read(), Head(self.commit.local_read()));
        if self.head.local_read() != old.0 {
            return Claim::Interrupted;
        }
        // A writer that we interrupted, or one that interrupted us, may have claimed it already.
        let is_new = self.slot_of(claimed) == old.slot();
        let next = claimed.wrapping_add(is_new.into());
        let slot = self.slot_of(next);
        if slot == commit.slot() {
            return Claim::Lapped;
        }
        // The load pairs with the store in `Consumer::advance`, which follows the consumer's copy.
        let holds_unread = is_new && next.saturating_sub(self.wanted.get()) >= self.slots.get();
        if record_words > MAX_RECORD_WORDS || (holds_unread && policy == Policy::Drop as u64) {
            return Claim::Full;
        }
        // The release pairs with the first load in `end`, which must not find the commit a lap
        // behind. It fails only if the block has been claimed meanwhile.
        self.claimed
            .local_cmpxchg_release(next.wrapping_sub(1), next);
        // The claim precedes every store to the slot; pairs with the fence in `copy_block`. A writer
        // that interrupts before this fence passes it itself.
        fence(Ordering::Release);
        Claim::Slot(slot)
    }

    /// Reserves the rest of the block at `old` and the next block up to `new`.
    #[inline]
    fn start_block(&self, old: Head, new: Head, source: &impl EventSource) -> bool {
        let timebase = source.timebase();
        let header = Header {
            cpu: self.cpu,
            start: 0,
            first_event: self.events_before(old),
            lost: self.missed().dropped,
            timebase: timebase.unwrap_or_else(|| self.timebase.get()),
        };
        if !self.head.local_cmpxchg(old.0, new.0) {
            return false;
        }
        self.end_block(old);
        let words = self.words_from(Head::new(0, new.slot(), 0).index());
        for (word, value) in words.iter().zip(header.encode()) {
            word.local_set(value);
        }
        self.recent_events.local_set(header.first_event);
        // A nested writer that comes before this, or whose newer one we overwrite, causes one block
        // too many and no harm.
        if let Some(timebase) = timebase {
            self.timebase.set(timebase);
        }
        true
    }

    #[inline]
    fn end_block(&self, at: Head) {
        if let Some(word) = self.words.get(at.index()) {
            word.local_set(record::END);
        }
    }

    /// Counts a record as dropped, unless the writer was interrupted and should start again.
    ///
    /// The block is sealed, so that no shorter record slips in: gaps lie only between blocks.
    #[inline]
    fn refuse(&self, old: Head, claim: &Claim, events: u32) -> bool {
        let sealed = old.moved_to(old.slot(), SEALED);
        if matches!(claim, Claim::Interrupted) || !self.head.local_cmpxchg(old.0, sealed.0) {
            return false;
        }
        if sealed != old {
            self.end_block(old);
            self.publish(old);
        }
        // Both pair with the loads in `missed`.
        self.missed.dropped.local_add_release(events.into());
        if matches!(claim, Claim::Lapped) {
            self.missed.lapped.local_add_release(events.into());
        }
        true
    }

    /// Shows readers the reservation from `old` on, and those of the writers that interrupted it. If
    /// an earlier one is unfinished, that is left to its writer, which we interrupted.
    #[inline(always)]
    fn publish(&self, old: Head) {
        if old.0 == self.commit.local_read() {
            self.publish_all();
        }
    }

    /// Each store to the commit pairs with the load in `end`.
    #[inline(always)]
    fn publish_all(&self) {
        loop {
            let (commit, head) = (self.commit.local_read(), self.head.local_read());
            if commit == head {
                return;
            }
            self.commit.local_cmpxchg_release(commit, head);
        }
    }
}

#[inline(always)]
fn task_hash(source: &impl EventSource, stamp: Timestamp) -> u64 {
    match stamp.as_ticks() {
        Some(_) => source.task_hash(),
        None => !source.task_hash(),
    }
}

#[inline(always)]
fn fill(room: &[Local64], record: &[u64], stamp: Timestamp) {
    let mut pairs = room.iter().zip(record);
    if let Some((word, &first)) = pairs.next() {
        word.local_set(record::with_timestamp(
            record::without_timestamp(first),
            stamp,
        ));
    }
    for (word, &value) in pairs {
        word.local_set(value);
    }
}
