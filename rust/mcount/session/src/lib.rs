// SPDX-License-Identifier: MIT OR Apache-2.0

//! The memory that traced programs share with their recorder. It is sparse, and valid as all zeros.
//!
//! ```text
//! 0              Session: settings, counters, notices[], rings[], objects[], words[]
//! SITES_OFFSET   site 0, site 1, ...
//! RINGS_OFFSET   the pages of ring 0, the pages of ring 1, ...
//! ```
//!
//! The first time that a thread calls `f` from `main`:
//!
//! 1. The thread claims a [`Ring`], and maps its pages.
//! 2. It describes the file that holds `f` as an [`Object`], wakes the recorder, and waits.
//! 3. The recorder reads the file, and answers with a [`Boundary`] at each offset where the
//!    [`Rule`] changes.
//! 4. The thread describes the call as a [`Site`], and writes a record with that site's id.
//! 5. The recorder copies full pages to the trace file, and gives each new site a name there.

#![no_std]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod code;
pub mod environment;
pub mod executable;
mod notice;
pub mod plan;
mod ring;

pub use code::{
    Boundary, CodeAddress, FrameUse, Import, Object, ReturnAddressUse, Rule, Site, Span, Verdict,
};
pub use notice::{Notice, NoticeKind, LINK_ARROW};
pub use ring::{Ring, RingSizes, MAX_RINGS};

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

/// The first word. Its last byte is the layout's version, which a static program must share.
pub const MAGIC: u64 = u64::from_le_bytes(*b"RFTUSER2");
/// Where the sites start.
pub const SITES_OFFSET: usize = size_of::<Session>();
/// Where the first ring's pages start.
pub const RINGS_OFFSET: usize = SITES_OFFSET + MAX_SITES * size_of::<Site>();

/// How many files of code a run can name.
pub const MAX_OBJECTS: usize = 4096;
/// How many sites all processes together can have.
pub const MAX_SITES: usize = 1 << 22;
/// The longest path of an object, with its final zero.
pub const PATH_BYTES: usize = 4096;

/// A record's function id is this many times its site's index.
pub const ID_STEP: u32 = 4;
/// The site that stands for the runtime's slow work. Those up to it are never handed out.
pub const RUNTIME_SITE: u32 = 1;
/// Coroutines are tasks with ids above this, which no thread has.
pub const FIRST_COROUTINE: u32 = 1 << 22;

/// One run's settings and tables.
#[repr(C, align(4096))]
pub struct Session {
    /// [`MAGIC`].
    pub magic: AtomicU64,
    /// A robust `pthread_mutex_t` that the recorder holds, so that the kernel marks its death.
    pub recorder: [AtomicU32; 16],
    /// The [`environment::Locator::key`] of this run.
    pub key: AtomicU64,
    /// The inode of the recorder's pid namespace.
    pub pid_namespace: AtomicU64,
    /// Nanoseconds per tick, with 32 fractional bits.
    pub tick_scale: AtomicU64,
    /// The recorder's process, which adopts orphans.
    pub recorder_pid: AtomicU32,
    /// The process that the recorder has started.
    pub first_pid: AtomicU32,
    /// The pages in a full-sized ring, a power of two.
    pub ring_pages: AtomicU32,
    /// Calls with this many traced calls around them are left out.
    pub max_depth: AtomicU32,
    /// If set, only a [`Verdict::Root`] starts a tree.
    pub has_roots: AtomicU32,
    /// If set, the kernel is traced too, and the runtime records its slow work as [`RUNTIME_SITE`].
    pub traces_kernel: AtomicU32,
    /// If set, the executable's [`Import`]s are traced even if it has no hooks.
    pub traces_libraries: AtomicU32,
    /// If set, each traced site needs a [`plan::Plan`].
    pub records_values: AtomicU32,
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
    /// Where to start looking for a free ring.
    pub free_ring_hint: AtomicU32,
    /// How many objects have been handed out.
    pub object_count: AtomicU32,
    /// How many sites have been handed out.
    pub site_count: AtomicU32,
    /// Set once `costs` are known.
    pub is_calibrated: AtomicU32,
    /// For each [`CallPath`], the `inside` and the `outside` of its cost.
    pub costs: [[AtomicU32; 2]; CallPath::ALL.len()],
    /// For each [`LossReason`], the calls that it has affected.
    pub lost_calls: [AtomicU64; LossReason::ALL.len()],
    /// News for the recorder, in no order.
    pub notices: [Notice; 256],
    /// The rings' states.
    pub rings: [Ring; MAX_RINGS],
    /// The files of code.
    pub objects: [Object; MAX_OBJECTS],
    /// The recorder's answers. The first is the [`Boundary`] of code without a name.
    pub words: [AtomicU64; 1 << 20],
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

    /// Hands out a site's index, unless all are taken.
    pub fn next_site(&self) -> Option<u32> {
        let next = |count: u32| ((count as usize) < MAX_SITES).then_some(count + 1);
        self.site_count.fetch_update(Relaxed, Relaxed, next).ok()
    }

    /// The words of `span`; none if it is out of bounds.
    pub fn span(&self, span: &Span) -> &[AtomicU64] {
        let [first, count] = [&span.first, &span.count].map(|it| it.load(Relaxed) as usize);
        self.words.get(first..first + count).unwrap_or_default()
    }

    /// The `inside` and the `outside` of what a call on `path` costs.
    pub fn cost(&self, path: CallPath) -> [u32; 2] {
        self.costs[path as usize]
            .each_ref()
            .map(|it| it.load(Relaxed))
    }

    /// Counts a call that goes untraced, or whose return does.
    pub fn lose_call(&self, reason: LossReason) {
        self.lose_calls(reason, 1);
    }

    /// The same, for several.
    pub fn lose_calls(&self, reason: LossReason, count: u64) {
        self.lost_calls[reason as usize].fetch_add(count, Relaxed);
    }
}

/// The ways through the runtime that are calibrated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallPath {
    /// Under `-pg`, traced on the fast path.
    Fast,
    /// Traced on the slow path.
    Slow,
    /// Turned away by name.
    Ignored,
    /// Turned away for its depth, or for lack of a root.
    TooDeep,
    /// Under `-finstrument-functions`, traced.
    Instrumented,
    /// The same, turned away.
    InstrumentedIgnored,
}

impl CallPath {
    /// In the order of [`Session::costs`].
    pub const ALL: [Self; 6] = {
        use CallPath::*;
        [
            Fast,
            Slow,
            Ignored,
            TooDeep,
            Instrumented,
            InstrumentedIgnored,
        ]
    };
}

/// Why a call could not be traced, or only its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossReason {
    /// Its thread has no ring.
    Rings,
    /// A table of sites is full.
    Sites,
    /// The system refused memory, or to make it executable.
    Memory,
    /// Too many calls were made by a signal handler that had interrupted the runtime.
    Backlog,
    /// Its thread had run its last destructor, after which nothing would free a ring.
    ThreadExited,
    /// It came before the runtime had been relocated, or had thread-local storage.
    TooEarly,
    /// Its process had forbidden itself the system calls or the clock that the runtime needs.
    Sandbox,
    /// Only its return: the CPU keeps its own copy of each return address.
    HardwareShadowStack,
    /// Only its return: the program reads the return address.
    ReturnAddressRead,
}

impl LossReason {
    /// In the order of [`Session::lost_calls`].
    pub const ALL: [Self; 9] = {
        use LossReason::*;
        [
            Rings,
            Sites,
            Memory,
            Backlog,
            ThreadExited,
            TooEarly,
            Sandbox,
            HardwareShadowStack,
            ReturnAddressRead,
        ]
    };

    /// Whether the call's entry is in the trace.
    pub fn keeps_entry(self) -> bool {
        matches!(self, Self::HardwareShadowStack | Self::ReturnAddressRead)
    }
}

/// A static program of another layout must not take this one for its own.
#[test]
fn the_layout_is_that_of_its_version() {
    use core::mem::offset_of;
    let offsets = [
        offset_of!(Session, lost_calls),
        offset_of!(Session, rings),
        RINGS_OFFSET,
    ];
    let sizes = [size_of::<Ring>(), size_of::<Object>(), size_of::<Site>()];
    assert_eq!(MAGIC.to_le_bytes()[7], b'2');
    assert_eq!(
        (offsets, sizes),
        ([216, 65856, 197_431_296], [64, 4152, 40])
    );
}
