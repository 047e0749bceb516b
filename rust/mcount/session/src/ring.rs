// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Ring`] is a thread's buffer, and [`RingSizes`] says where its pages are.

use crate::RINGS_OFFSET;
use core::{
    ops::Range,
    sync::atomic::{AtomicU32, AtomicU64},
};

/// How many threads can be traced at once.
pub const MAX_RINGS: usize = 1 << 16;

const PAGE_BYTES: usize = 4096;
const FULL_SIZED: usize = 256;
const SMALL_PER_WINDOW: usize = 16;

/// The state of one thread's pages. Page `head` is being written, and always ends in a zero word.
/// Those from `tail` up to it are complete. Both count on for ever, modulo 2^32.
#[repr(C, align(64))]
pub struct Ring {
    /// [`Self::FREE`], [`Self::CLAIMED`], [`Self::DONE`], or the serial number of its writer.
    pub owner: AtomicU64,
    /// The inode of the namespace that `pid` and `tid` are from.
    pub pid_namespace: AtomicU64,
    /// Set by a writer in another namespace than the recorder's, until that has translated both ids;
    /// a futex.
    pub needs_ids: AtomicU32,
    /// The writer's process.
    pub pid: AtomicU32,
    /// The writer.
    pub tid: AtomicU32,
    /// Raised by the writer.
    pub head: AtomicU32,
    /// Raised by the recorder; a futex.
    pub tail: AtomicU32,
    /// Set while the writer waits for `tail`.
    pub is_waiting: AtomicU32,
    /// Calls by signal handlers that the writer has yet to record. They are lost if it dies now.
    pub backlog: AtomicU32,
}

impl Ring {
    /// No writer has it.
    pub const FREE: u64 = 0;
    /// A writer is setting it up.
    pub const CLAIMED: u64 = 1 << 32;
    /// A bit beside the serial number: the writer has left.
    pub const DONE: u64 = 1 << 33;
}

/// The first rings have the size that the user has asked for. Later ones have a sixteenth, so that
/// thousands of threads do not take gigabytes. A process maps those a *window* at a time, since it
/// may have only so many mappings.
#[derive(Clone, Copy)]
pub struct RingSizes {
    /// The pages of a full-sized ring: a power of two, and at least 2.
    pub full_pages: u32,
}

impl RingSizes {
    /// How many windows there are.
    pub const WINDOWS: usize = (MAX_RINGS - FULL_SIZED) / SMALL_PER_WINDOW;

    /// The pages of a ring.
    pub fn pages(self, ring: usize) -> u32 {
        if ring < FULL_SIZED {
            self.full_pages
        } else {
            (self.full_pages / SMALL_PER_WINDOW as u32).max(2)
        }
    }

    /// Where a ring's pages start in the shared memory. That of [`MAX_RINGS`] is the memory's size.
    pub fn offset(self, ring: usize) -> usize {
        let full = ring.min(FULL_SIZED);
        let pages = full * self.full_pages as usize + (ring - full) * self.pages(ring) as usize;
        RINGS_OFFSET + pages * PAGE_BYTES
    }

    /// The number and the bytes of a small ring's window.
    pub fn window(self, ring: usize) -> Option<(usize, Range<usize>)> {
        let small = ring.checked_sub(FULL_SIZED)?;
        let first = ring - small % SMALL_PER_WINDOW;
        Some((
            small / SMALL_PER_WINDOW,
            self.offset(first)..self.offset(first + SMALL_PER_WINDOW),
        ))
    }
}
