// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One CPU's ring buffer. `Documentation/ring.md` explains the protocol.
//!
//! A ring is a circle of *slots*, each holding one *block*. Blocks are numbered in the order they
//! are started, and block `b` lives in slot `b % slots`. Writers all run on one CPU, cannot be
//! preempted, and may interrupt each other. Readers run anywhere, copy a block, and then check that
//! no writer had claimed its slot.

mod copy;
mod head;
mod reader;
mod restart;
mod tail;
#[cfg(test)]
mod tests;
mod writer;

pub use head::MAX_SLOTS;
pub use reader::{Consumer, Cursor, End, Stats};
pub use tail::Tail;
pub use writer::EventSource;

use super::clock::SharedTimebase;
use crate::util::local::{AtomicU32, Local64, LocalOps};
use core::{mem::offset_of, num::NonZeroU64, ops::Deref};
use head::Head;
use rftrace_format::{
    clock::Timebase,
    page::{HEADER_WORDS, PAGE_WORDS},
    record::SYNC_WORDS,
};

/// The offset of a block's last word. It is kept for an end mark, so a head there admits nothing.
const SEALED: usize = PAGE_WORDS - 1;

/// The words of a block that are left for events. No record is longer.
pub const MAX_RECORD_WORDS: usize = SEALED - HEADER_WORDS - SYNC_WORDS;

/// One slot to read while another is written.
pub const MIN_SLOTS: usize = 2;

/// How many slots it takes to always hold the latest `bytes` of one task's events.
pub fn slots_for(bytes: usize) -> usize {
    let being_overwritten = 1;
    let full = bytes.div_ceil(MAX_RECORD_WORDS * 8);
    full.saturating_add(being_overwritten).max(MIN_SLOTS)
}

/// What a writer does when the next block would replace one that is unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Lose the oldest events.
    Overwrite = 1,
    /// Lose the new event.
    Drop = 2,
}

/// The policy of a ring that drops everything, because it is not ready.
const CLOSED: u64 = 0;

/// Counts of what never entered a ring.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Missed {
    /// Events that found no room.
    pub dropped: u64,
    /// Those of them that would have overwritten the record of a writer they had interrupted.
    pub lapped: u64,
    /// Calls that were not traced because a return stack was full.
    pub skipped: u64,
}

#[derive(Default)]
struct MissedCounters {
    dropped: Local64,
    lapped: Local64,
    skipped: Local64,
}

/// A ring in the memory `W`.
///
/// # Invariants
///
/// - `head` and `commit` are in one of the `slots`, and `words` has room for them all.
/// - Everything before `commit` is written, and `commit` is less than a lap behind `claimed`.
/// - `claimed` is the head's block or the next one.
/// - `synced_*` describe the latest sync record or an earlier one.
// The fields that every event touches come first, and share a cache line with no other CPU's.
#[repr(C, align(64))]
pub struct Ring<W> {
    /// The end of what writers have reserved.
    head: Local64,
    /// The end of what readers may see.
    commit: Local64,
    /// The [`Timestamp::window`](rftrace_format::clock::Timestamp::window) of `synced_stamp`.
    synced_window: AtomicU32,
    /// Inverted unless `synced_stamp` is the counter's, so that [`Self::try_append`] declines.
    synced_task_hash: Local64,
    words: W,

    synced_stamp: Local64,
    /// The newest block that may be being written. What its slot held is gone.
    claimed: Local64,
    /// The full count of events at some time in the last two laps.
    recent_events: Local64,
    /// Changed by writers alone.
    missed: MissedCounters,
    /// What the ring that this one replaced had missed.
    inherited: MissedCounters,
    policy: Local64,
    /// The oldest block that the consumer still wants.
    wanted: Local64,
    /// The oldest block that the ring ever held.
    floor: Local64,
    /// How many events had been stored at the consumer's last clear.
    cleared: Local64,
    mark: restart::Mark,
    slots: NonZeroU64,
    cpu: u16,
    /// That of the head's block, or of an earlier one.
    timebase: SharedTimebase,
}

/// Where the fields lie that a writer in assembly needs for the steps of [`Ring::try_append`].
#[allow(missing_docs)]
pub struct Offsets {
    pub head: usize,
    pub commit: usize,
    pub synced_window: usize,
    pub synced_task_hash: usize,
    pub words: usize,
}

impl<W: Deref<Target = [Local64]>> Ring<W> {
    /// For such a writer.
    pub const OFFSETS: Offsets = Offsets {
        head: offset_of!(Self, head),
        commit: offset_of!(Self, commit),
        synced_window: offset_of!(Self, synced_window),
        synced_task_hash: offset_of!(Self, synced_task_hash),
        words: offset_of!(Self, words),
    };

    /// Makes an empty ring, which drops every event until it is given a [`Policy`].
    ///
    /// Returns `None` unless `words` has room for [`MIN_SLOTS`] to [`MAX_SLOTS`] pages.
    pub fn new(words: W, cpu: u16, timebase: Timebase) -> Option<Self> {
        let slots = words.len() / PAGE_WORDS;
        if !(MIN_SLOTS..=MAX_SLOTS).contains(&slots) {
            return None;
        }
        // Block 0 is imaginary and full, so the first event starts block 1 like any other.
        let head = Head::new(0, 0, SEALED);
        Some(Self {
            head: Local64::new(head.0),
            commit: Local64::new(head.0),
            synced_stamp: Local64::default(),
            synced_window: AtomicU32::default(),
            synced_task_hash: Local64::default(),
            words,
            claimed: Local64::default(),
            recent_events: Local64::default(),
            missed: MissedCounters::default(),
            inherited: MissedCounters::default(),
            policy: Local64::new(CLOSED),
            wanted: Local64::new(1),
            floor: Local64::new(1),
            cleared: Local64::default(),
            mark: restart::Mark::default(),
            slots: NonZeroU64::new(slots as u64)?,
            cpu,
            timebase: SharedTimebase::new(timebase),
        })
    }

    /// Opens the ring to writers, or changes what they do when it is full. The store pairs with the load
    /// in `append_with_payload`.
    pub fn set_policy(&self, policy: Policy) {
        self.policy.set(policy as u64);
    }

    /// The CPU that writes here.
    #[inline]
    pub fn cpu(&self) -> u16 {
        self.cpu
    }

    /// How many blocks the ring holds.
    #[inline]
    pub fn slots(&self) -> usize {
        self.slots.get() as usize
    }

    #[inline]
    fn slot_of(&self, block: u64) -> usize {
        (block % self.slots) as usize
    }

    #[inline]
    fn words_from(&self, index: usize) -> &[Local64] {
        self.words.get(index..).unwrap_or_default()
    }

    /// The words of the slot in which `block` lives, and of all later slots.
    fn block(&self, block: u64) -> &[Local64] {
        self.words_from(self.slot_of(block).wrapping_mul(PAGE_WORDS))
    }

    /// The full count of the events before `head`.
    #[inline]
    fn events_before(&self, head: Head) -> u64 {
        let recent = self.recent_events.get();
        let since = head.events().wrapping_sub(recent as u32) as i32;
        recent.wrapping_add_signed(i64::from(since))
    }

    #[inline]
    fn missed(&self) -> Missed {
        let sum = |own: &Local64, inherited: &Local64| own.get().wrapping_add(inherited.get());
        Missed {
            // Read before `dropped`, which a writer increases first.
            lapped: sum(&self.missed.lapped, &self.inherited.lapped),
            dropped: sum(&self.missed.dropped, &self.inherited.dropped),
            skipped: sum(&self.missed.skipped, &self.inherited.skipped),
        }
    }
}
