// SPDX-License-Identifier: MIT OR Apache-2.0

//! The memory that traced programs share with their recorder. It is sparse, and valid as all zeros.
//!
//! ```text
//! 0              Session: settings, counters, rings[], objects[], boundaries[], sites[]
//! RINGS_OFFSET   the pages of ring 0, the pages of ring 1, ...
//! ```
//!
//! The first time that a thread calls `f` from `main`:
//!
//! 1. The thread claims a [`Ring`], and maps its pages.
//! 2. It describes the file that holds `f` as an [`Object`], wakes the recorder, and waits.
//! 3. The recorder reads the file's symbols, and answers with a [`Boundary`] at each offset where
//!    the filters' [`Rule`] changes.
//! 4. The thread describes the call as a [`Site`], and writes a record with that site's id.
//! 5. The recorder copies full pages to the trace file, and gives each new site a name there.
//!
//! Programs carry the static library from one release to the next. So the layout is fixed, and a
//! recorder that needs another must go on offering this one under [`VARIABLE`].

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

use core::{
    ffi::CStr,
    sync::atomic::{AtomicU32, AtomicU64, AtomicU8, Ordering::*},
};

/// The environment variable that holds the memory's path.
pub const VARIABLE: &CStr = c"RFTRACE_SESSION";
/// The first word. Its last byte is the layout's version.
pub const MAGIC: u64 = u64::from_le_bytes(*b"RFTUSER1");
/// Where the first ring's pages start.
pub const RINGS_OFFSET: usize = size_of::<Session>();

/// How many threads can be traced at once.
pub const MAX_RINGS: usize = 4096;
/// How many files of code a run can name.
pub const MAX_OBJECTS: usize = 4096;
/// How many sites all processes together can have.
pub const MAX_SITES: usize = 1 << 22;
/// How many [`Boundary`]s all objects together can have.
pub const MAX_BOUNDARIES: usize = 1 << 20;
/// The longest path of an object, with its final zero.
pub const PATH_BYTES: usize = 4096;

/// A record's function id is this many times its site's index.
pub const ID_STEP: u32 = 4;
/// The site that stands for the runtime's slow work. Those up to it are never handed out.
pub const RUNTIME_SITE: u32 = 1;
/// Coroutines, which `makecontext` makes, are tasks with ids above this, which no thread has.
pub const FIRST_COROUTINE: u32 = 1 << 22;

/// One run's settings, tables and rings.
#[repr(C, align(4096))]
pub struct Session {
    /// [`MAGIC`].
    pub magic: AtomicU64,
    /// A robust `pthread_mutex_t` that the recorder holds, so that the kernel marks its death.
    pub recorder: [AtomicU32; 16],
    /// The pages in each ring, a power of two.
    pub ring_pages: AtomicU32,
    /// Calls with this many traced calls around them are left out.
    pub max_depth: AtomicU32,
    /// If set, only a [`Verdict::Root`] starts a tree.
    pub has_roots: AtomicU32,
    /// If set, the kernel is traced too, and the runtime records its slow work as [`RUNTIME_SITE`].
    pub traces_kernel: AtomicU32,
    /// Set until recording starts, if that is not at once.
    pub is_dormant: AtomicU32,
    /// Rises after [`Site::is_muted`] has been set for some sites.
    pub mute_generation: AtomicU32,
    /// A futex that rises when the recorder has something to do.
    pub wakeups: AtomicU32,
    /// Set by a thread that found no free ring.
    pub needs_rings: AtomicU32,
    /// The last number given to a process, a ring's owner or a coroutine.
    pub serial: AtomicU32,
    /// How many rings have ever been used.
    pub ring_count: AtomicU32,
    /// How many objects have been handed out.
    pub object_count: AtomicU32,
    /// How many sites have been handed out.
    pub site_count: AtomicU32,
    /// For each [`LossReason`], the calls that it left untraced.
    pub lost_calls: [AtomicU64; LossReason::ALL.len()],
    /// The rings' states.
    pub rings: [Ring; MAX_RINGS],
    /// The files of code.
    pub objects: [Object; MAX_OBJECTS],
    /// The objects' [`Boundary`]s.
    pub boundaries: [AtomicU64; MAX_BOUNDARIES],
    /// A record's function id is [`ID_STEP`] times an index into this.
    pub sites: [Site; MAX_SITES],
}

impl Session {
    /// Whether the recorder is still there.
    pub fn has_recorder(&self) -> bool {
        const FUTEX_TID_MASK: u32 = 0x3fff_ffff;
        self.recorder[0].load(Relaxed) & FUTEX_TID_MASK != 0
    }

    /// A number above 0 that nothing else in the run has.
    pub fn next_serial(&self) -> u32 {
        self.serial.fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// Hands out a site and its index, unless all are taken.
    pub fn add_site(&self) -> Option<(u32, &Site)> {
        let next = |count: u32| ((count as usize) < MAX_SITES).then_some(count + 1);
        let index = self.site_count.fetch_update(Relaxed, Relaxed, next).ok()?;
        Some((index, self.sites.get(index as usize)?))
    }

    /// Counts a call that goes untraced.
    pub fn lose_call(&self, reason: LossReason) {
        self.lost_calls[reason as usize].fetch_add(1, Relaxed);
    }
}

/// Why a call could not be traced.
#[derive(Clone, Copy, Debug)]
pub enum LossReason {
    /// Its thread has no ring.
    Rings,
    /// A table of sites is full.
    Sites,
    /// The system refused memory, or to make it executable.
    Memory,
    /// Too many calls were made by a signal handler that had interrupted the runtime.
    Backlog,
    /// The CPU keeps its own copy of each return address, so none can be replaced.
    HardwareShadowStack,
    /// Its thread had run its last destructor, after which nothing would free a ring.
    ThreadExited,
}

impl LossReason {
    /// In the order of [`Session::lost_calls`].
    pub const ALL: [Self; 6] = [
        Self::Rings,
        Self::Sites,
        Self::Memory,
        Self::Backlog,
        Self::HardwareShadowStack,
        Self::ThreadExited,
    ];
}

/// The state of one thread's pages. Page `head` is being written, and always ends in a zero word.
/// Those from `tail` up to it are complete. Both count on for ever, modulo 2^32.
#[repr(C, align(128))]
pub struct Ring {
    /// [`Self::FREE`], [`Self::CLAIMED`], [`Self::DONE`], or the serial number of its writer.
    pub owner: AtomicU64,
    /// The inode of the namespace that `pid` and `tid` are from.
    pub pid_namespace: AtomicU64,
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

/// A file of code. The runtime describes it and waits until the recorder has read it.
#[repr(C)]
pub struct Object {
    /// 0, [`Self::ASKED`] or [`Self::ANSWERED`]; a futex.
    pub state: AtomicU32,
    /// The process that asked.
    pub pid: AtomicU32,
    /// The file's inode.
    pub inode: AtomicU64,
    /// When it was last written, in nanoseconds.
    pub modified: AtomicU64,
    /// Where its boundaries start in [`Session::boundaries`].
    pub first_boundary: AtomicU32,
    /// How many it has.
    pub boundary_count: AtomicU32,
    /// Its path, up to a zero.
    pub path: [AtomicU8; PATH_BYTES],
}

impl Object {
    /// The runtime has filled in its part.
    pub const ASKED: u32 = 1;
    /// The recorder has filled in the boundaries.
    pub const ANSWERED: u32 = 2;

    /// The bytes of the path.
    pub fn path(&self) -> impl Iterator<Item = u8> + '_ {
        let bytes = self.path.iter().map(|byte| byte.load(Relaxed));
        bytes.take_while(|&byte| byte != 0)
    }
}

/// What the filters say of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Verdict {
    /// It is traced, if it is inside a root or there are none.
    Traced,
    /// It is not traced, though what it calls may be.
    Ignored,
    /// It is traced, and so is what it calls.
    Root,
}

impl Verdict {
    /// The inverse of `as u8`.
    pub fn from_bits(bits: u8) -> Self {
        match bits {
            1 => Self::Ignored,
            2 => Self::Root,
            _ => Self::Traced,
        }
    }
}

/// All that the options say of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    /// Whether it is traced.
    pub verdict: Verdict,
    /// Whether a call of it starts the recording.
    pub is_trigger: bool,
}

/// The offset in a file from which a rule holds, up to the next boundary.
#[derive(Clone, Copy)]
pub struct Boundary(pub u64);

impl Boundary {
    /// Packs an offset and a rule into a word.
    pub fn new(offset: u64, rule: Rule) -> Self {
        Self((offset << 3) | (u64::from(rule.is_trigger) << 2) | rule.verdict as u64)
    }

    /// The offset in the file.
    pub fn offset(self) -> u64 {
        self.0 >> 3
    }

    /// The rule from that offset on.
    pub fn rule(self) -> Rule {
        Rule {
            verdict: Verdict::from_bits(self.0 as u8 & 3),
            is_trigger: self.0 & 4 != 0,
        }
    }
}

/// An address that means the same in every process: an object and an offset in it. Code that has no
/// file has its plain address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeAddress(pub u64);

impl CodeAddress {
    const OFFSET_BITS: u32 = 48;
    const OFFSET_MASK: u64 = (1 << Self::OFFSET_BITS) - 1;

    /// Packs an index into [`Session::objects`] and an offset.
    pub fn new(object: Option<usize>, offset: u64) -> Self {
        let object = object.map_or(0, |index| index as u64 + 1);
        Self((object << Self::OFFSET_BITS) | (offset & Self::OFFSET_MASK))
    }

    /// The object's index.
    pub fn object(self) -> Option<usize> {
        ((self.0 >> Self::OFFSET_BITS) as usize).checked_sub(1)
    }

    /// The offset or the address.
    pub fn offset(self) -> u64 {
        self.0 & Self::OFFSET_MASK
    }
}

/// A function as called from one place. Each address is a [`CodeAddress`].
#[repr(C)]
pub struct Site {
    /// In the function, near its start. Written last, and never zero.
    pub function: AtomicU64,
    /// The return address.
    pub caller: AtomicU64,
    /// After a tail call, an address in the function that made it; otherwise zero.
    pub tail_caller: AtomicU64,
    /// With `-finstrument-functions`, the return address of the hook, which lies in another
    /// function if this one was inlined; otherwise zero.
    pub hook: AtomicU64,
    /// Set by the recorder once it wants no more of these calls.
    pub is_muted: AtomicU32,
}

/// A program that was linked with an earlier release must still find everything in its place.
#[test]
fn the_layout_is_that_of_its_version() {
    use core::mem::offset_of;
    let words = [
        offset_of!(Session, ring_pages),
        offset_of!(Session, is_dormant),
        offset_of!(Session, wakeups),
        offset_of!(Session, site_count),
        offset_of!(Session, lost_calls),
        offset_of!(Session, rings),
    ];
    assert_eq!(MAGIC.to_le_bytes()[7], b'1');
    assert_eq!(words, [72, 88, 96, 116, 120, 256]);
    assert_eq!(
        [size_of::<Ring>(), size_of::<Object>(), size_of::<Site>()],
        [128, 4128, 40]
    );
    assert_eq!(RINGS_OFFSET, 193_597_440);
}
