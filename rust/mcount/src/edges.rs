// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Edge`]: a function together with one of its return addresses. Each has a stub to return through.
//!
//! Edges are kept in a hash table that is read without a lock, and changed under the process lock.
//! They are never removed, since a call may return through a stub at any later time.
//!
//! ```text
//! BUCKETS           edges, by offset                             stubs, by offset
//! [hash] = 64 --+    0  unused, since 0 ends a chain
//!               |   32  callee: f, caller: main+9, next: 0       32  returns to main+9
//!               +-> 64  callee: g, caller: f+20,   next: 32      64  returns to f+20
//! ```
//!
//! When `f` first calls `g`, the lookup fails. `add` then describes the pair to the recorder as a
//! site, looks up what the filters say of `g`, writes edge 64, and links it in last. From then on
//! the fast path finds it, and `g` returns through stub 64.

pub mod library_calls;
mod objects;
mod sites;

pub use sites::{is_signal_return, locate, EntryKind, Quirks};

use crate::{
    arch::stubs::{self, DISTANCE, STRIDE},
    shared::{
        lock::{exclusive, Exclusive, Locked},
        session, windows,
    },
    sys::memory,
};
use core::{
    mem::offset_of,
    ops::{Range, RangeInclusive},
    sync::atomic::{AtomicU32, AtomicU8, AtomicUsize, Ordering::*},
};
use rftrace_format::record::FunctionId;
use rftrace_session::{
    plan::Plan, Boundary, CodeAddress, LossReason, Session, Site, Verdict, ID_STEP,
};

/// Stubs are written, and then made executable, this many bytes at a time.
const BATCH_BYTES: usize = 4 * memory::PAGE_BYTES;
/// The `key` of an edge whose code has been unloaded.
const UNLOADED: u32 = u32::MAX;

pub const HASH_FACTOR: u32 = 0x61c8_8647;
pub const HASH_SHIFT: u32 = 16;

/// # Invariants
///
/// Each is 0 or the offset of an edge below [`END`], as is each edge's `next`.
#[repr(transparent)]
pub struct Buckets([AtomicU32; 1 << (32 - HASH_SHIFT)]);

pub static BUCKETS: Buckets = Buckets([const { AtomicU32::new(0) }; 1 << (32 - HASH_SHIFT)]);
/// The offset after the last edge. Below it, only the edges' atomic fields change.
static END: AtomicUsize = AtomicUsize::new(0);
/// The offset after the last stub that is executable.
static STUBS_END: Locked<usize> = Locked::new(0);

#[repr(C)]
pub struct Edge {
    /// An address in the function, near its start.
    pub callee: usize,
    /// The real return address.
    pub caller: usize,
    /// The low half of the address in its [`EntryKind`], if any. It is part of the hash key.
    pub key: AtomicU32,
    /// The offset of the next edge in the chain, or 0.
    pub next: u32,
    /// The function id of its records.
    pub id: u32,
    /// A [`Verdict`], which muting changes.
    pub verdict: AtomicU8,
    /// Whether a call starts the recording.
    pub is_trigger: bool,
    /// What keeps its calls off the fast path.
    pub quirks: Quirks,
}

const _: () = assert!(size_of::<Edge>() == STRIDE);
const _: () = assert!(offset_of!(Edge, caller) == stubs::CALLER_OFFSET);

impl Edge {
    /// Looks an edge up, and adds it if it is new. A failure counts the call as lost.
    #[inline]
    pub fn get(
        session: &'static Session,
        callee: usize,
        caller: usize,
        kind: EntryKind,
    ) -> Option<&'static Self> {
        find(callee, caller, kind).or_else(|| {
            let added = exclusive(|lock| add(session, lock, callee, caller, kind));
            added.map_err(|reason| session.lose_call(reason)).ok()
        })
    }

    /// The edge whose stub holds `address`.
    pub fn of_stub(address: usize) -> Option<&'static Self> {
        let offset = address.wrapping_sub(stubs::first_stub() as usize);
        // SAFETY: the offset is rounded to an edge's, and is below the end.
        (offset < END.load(Acquire)).then(|| unsafe { at(offset - offset % STRIDE) })
    }

    /// The edge by which a frame was entered, if that has run the code in `passed` and will return
    /// to `caller`. The first hook in a function is its own; later ones are of inlined functions.
    pub fn of_frame(passed: RangeInclusive<usize>, caller: usize) -> Option<&'static Self> {
        let (start, end) = passed.into_inner();
        let hook_offset = |edge: &Self| match edge.key.load(Relaxed) {
            key if edge.has_exit_hook() => key.wrapping_sub(start as u32) as usize,
            0 => edge.callee.wrapping_sub(start),
            _ => usize::MAX,
        };
        all()
            .filter(|edge| edge.caller == caller && hook_offset(edge) <= end.wrapping_sub(start))
            .min_by_key(|edge| hook_offset(edge))
    }

    /// Whether the call is made by the function of `outer` itself, as far as the symbols tell.
    /// A stripped file has none, but each edge shows where a function is.
    pub fn is_called_by(&self, outer: &Self) -> bool {
        const MAX_FUNCTION_BYTES: usize = 1 << 20;
        let between = outer.callee + 1..self.caller;
        let is_across_boundary = |session| {
            let start =
                |address| objects::boundary(session, CodeAddress(address)).map(Boundary::offset);
            let call = self.site(session)?.caller.load(Relaxed).wrapping_sub(1);
            Some(start(call) != start(outer.site(session)?.function.load(Relaxed)))
        };
        (1..MAX_FUNCTION_BYTES).contains(&between.len())
            && session::SESSION.get().and_then(is_across_boundary) != Some(true)
            && !all().any(|edge| between.contains(&edge.callee))
    }

    /// Where its arguments and its result are, if those are recorded.
    pub fn plan(&self, session: &'static Session) -> Option<Plan<'static>> {
        let site = (session.records_values.load(Relaxed) != 0).then(|| self.site(session))??;
        let index = Some(site.plan.load(Relaxed)).filter(|&index| index != 0)?;
        session.words.get(index as usize..).map(Plan)
    }

    fn site(&self, session: &'static Session) -> Option<&'static Site> {
        windows::site(session, self.id / ID_STEP)
    }

    pub fn has_exit_hook(&self) -> bool {
        self.quirks.has(Quirks::EXIT_HOOK)
    }

    /// Whether its return is caught by its stub.
    pub fn needs_stub(&self) -> bool {
        !self.has_exit_hook() && !self.quirks.has(Quirks::KEEPS_RETURN_ADDRESS)
    }

    pub fn stub(&self) -> usize {
        self as *const Self as usize - DISTANCE
    }

    pub fn function(&self) -> FunctionId {
        FunctionId::new(self.id)
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::from_bits(self.verdict.load(Relaxed))
    }
}

/// # Safety
///
/// `offset` must be a multiple of [`STRIDE`], and below [`END`].
unsafe fn at(offset: usize) -> &'static Edge {
    // SAFETY: such an edge is in the array and is no longer written to. The first is valid as zeros.
    unsafe { &*stubs::first_edge().add(offset).cast() }
}

fn all() -> impl Iterator<Item = &'static Edge> {
    let offsets = (STRIDE..END.load(Acquire)).step_by(STRIDE);
    // SAFETY: the range has only such offsets.
    offsets.map(|offset| unsafe { at(offset) })
}

/// `hooks.S` has the same hash function.
fn bucket(callee: usize, caller: usize, kind: EntryKind) -> Option<&'static AtomicU32> {
    let sum = (callee.wrapping_add(caller << 3) as u32).wrapping_add(kind.key());
    let hash = sum.wrapping_mul(HASH_FACTOR) >> HASH_SHIFT;
    BUCKETS.0.get(hash as usize)
}

#[inline]
fn find(callee: usize, caller: usize, kind: EntryKind) -> Option<&'static Edge> {
    let mut offset = bucket(callee, caller, kind)?.load(Acquire);
    while offset != 0 {
        // SAFETY: by the invariants of `Buckets`.
        let edge = unsafe { at(offset as usize) };
        if edge.callee == callee && edge.caller == caller && edge.key.load(Relaxed) == kind.key() {
            return Some(edge);
        }
        offset = edge.next;
    }
    None
}

fn add(
    session: &'static Session,
    lock: &mut Exclusive<'_>,
    callee: usize,
    caller: usize,
    kind: EntryKind,
) -> Result<&'static Edge, LossReason> {
    if let Some(edge) = find(callee, caller, kind) {
        return Ok(edge);
    }
    let offset = prepare_stub(lock)?;
    let (index, rule) = sites::describe(session, lock, callee, caller, kind)?;
    let bucket = bucket(callee, caller, kind).ok_or(LossReason::Sites)?;
    let edge = Edge {
        callee,
        caller,
        key: AtomicU32::new(kind.key()),
        next: bucket.load(Relaxed),
        id: index * ID_STEP,
        verdict: AtomicU8::new(rule.verdict as u8),
        is_trigger: rule.is_trigger,
        quirks: sites::quirks(callee, caller, kind, rule),
    };
    // SAFETY: the edge is in the array, and nothing refers to it until `END` has passed it.
    let edge = unsafe {
        stubs::first_edge().add(offset).cast::<Edge>().write(edge);
        END.store(offset + STRIDE, Release);
        at(offset)
    };
    bucket.store(offset as u32, Release);
    Ok(edge)
}

/// The offset for the next edge, whose stub is executable then.
fn prepare_stub(lock: &mut Exclusive<'_>) -> Result<usize, LossReason> {
    let offset = END.load(Relaxed).max(STRIDE);
    if offset >= DISTANCE {
        return Err(LossReason::Sites);
    }
    let stubs_end = STUBS_END.get(lock);
    if offset >= *stubs_end {
        let batch = stubs::first_stub().wrapping_add(*stubs_end);
        // SAFETY: the batch is in the array, and no edge has a stub in it yet.
        unsafe { memory::write_code(batch, BATCH_BYTES, STRIDE, stubs::code) }
            .ok_or(LossReason::Memory)?;
        *stubs_end += BATCH_BYTES;
    }
    Ok(offset)
}

/// The last [`Session::mute_generation`] that has been applied.
static MUTE_GENERATION: AtomicU32 = AtomicU32::new(0);

/// Stops tracing the edges that the recorder has muted. Calls in flight still return through their
/// stubs, and are closed.
#[inline]
pub fn apply_muting(session: &'static Session) {
    let generation = session.mute_generation.load(Acquire);
    if MUTE_GENERATION.load(Relaxed) != generation {
        mute(session, generation);
    }
}

#[cold]
fn mute(session: &'static Session, generation: u32) {
    exclusive(|_| {
        for edge in all() {
            if edge
                .site(session)
                .is_some_and(|site| site.is_muted.load(Relaxed) != 0)
            {
                edge.verdict.store(Verdict::Ignored as u8, Relaxed);
            }
        }
        MUTE_GENERATION.store(generation, Relaxed);
    });
}

/// Keeps the edges of code that has been unmapped from being found. Their stubs still work.
pub fn forget_unloaded() {
    let forget = |code: Range<usize>| {
        let keys = code.start as u32..code.end as u32;
        for edge in all() {
            if code.contains(&edge.callee)
                || code.contains(&edge.caller)
                || (!edge.has_exit_hook() && keys.contains(&edge.key.load(Relaxed)))
            {
                edge.key.store(UNLOADED, Relaxed);
            }
        }
    };
    exclusive(|lock| sites::OBJECTS.get(lock).prune(forget));
}
