// SPDX-License-Identifier: MIT OR Apache-2.0

//! Edges: each pair of a function and a return address that the process has seen, in a hash table
//! that is read without a lock, and each with a stub to return through.
//!
//! ```text
//! stub:  call rftrace_return         edge:  callee   STUB_DISTANCE after its stub
//!        jmp *caller  ------------------->  caller
//! ```
//!
//! One unwind entry covers all stubs, and finds the real return address in the same way. So
//! exceptions, cancellation and debuggers pass through, with any copy of any unwinder.

use crate::{
    frames, objects,
    process::{self, Tables},
    sys,
};
use core::{
    arch::global_asm,
    mem::offset_of,
    ops::{Range, RangeInclusive},
    sync::atomic::{AtomicU32, AtomicU8, Ordering::*},
};
use rftrace_format::record::FunctionId;
use rftrace_session::{Session, Shortage, Verdict, ID_STEP};

const MAX_EDGES: usize = 1 << 20;
const EDGE_BYTES: usize = 32;
pub const STUB_DISTANCE: usize = MAX_EDGES * EDGE_BYTES;
/// Stubs are written, and then made executable, this many bytes at a time.
const BATCH_BYTES: usize = 4 * sys::PAGE_BYTES;

pub const HASH_FACTOR: u32 = 0x61c8_8647;
pub const HASH_SHIFT: u32 = 16;
/// Each is the offset of a chain's first edge, or 0.
pub static BUCKETS: [AtomicU32; 1 << (32 - HASH_SHIFT)] =
    [const { AtomicU32::new(0) }; 1 << (32 - HASH_SHIFT)];

/// The `via` of an edge whose code has been unloaded.
const FORGOTTEN: u32 = u32::MAX;

global_asm!(
    ".pushsection .bss.rftrace_stubs, \"aw\", @nobits",
    ".globl rftrace_stubs, rftrace_edges",
    ".hidden rftrace_stubs, rftrace_edges",
    ".balign 4096",
    "rftrace_stubs:",
    ".cfi_startproc simple",
    ".cfi_personality 0x1b, {personality}",
    // A stub's frame is empty, but libgcc tells frames apart by their CFA. So it claims 4 bytes,
    // and says that the caller's stack pointer is CFA - 4.
    ".cfi_def_cfa rsp, 4",
    ".cfi_escape 0x16, 7, 2, 0x34, 0x1c",
    // The return address is at (rip & -32) + the distance to the edge's `caller`.
    ".cfi_escape 0x16, 16, 12, 0x80, 0, 0x09, 0xe0, 0x1a, 0x0c, {caller}, 0, 0, {high}, 0x22, 0x06",
    ".zero {distance}",
    ".cfi_endproc",
    "rftrace_edges:",
    ".zero {distance}",
    ".popsection",
    personality = sym crate::hooks::personality,
    caller = const offset_of!(Edge, caller),
    high = const STUB_DISTANCE >> 24,
    distance = const STUB_DISTANCE,
);

const _: () = assert!(size_of::<Edge>() == EDGE_BYTES && STUB_DISTANCE % (1 << 24) == 0);

extern "C" {
    static mut rftrace_stubs: [u8; STUB_DISTANCE];
    static mut rftrace_edges: [Edge; MAX_EDGES];
    fn rftrace_return();
}

/// How a function was reached.
#[derive(Clone, Copy)]
pub enum Via {
    /// A call, seen by `mcount`.
    Call,
    /// A call, seen by `__fentry__`.
    BareCall,
    /// A jump from the function at this address, seen by the one or the other.
    Tail(usize, bool),
    /// `-finstrument-functions` called its hook from this address.
    Hook(usize),
}

impl Via {
    fn key(self) -> u32 {
        match self {
            Self::Call | Self::BareCall => 0,
            Self::Tail(address, _) | Self::Hook(address) => address as u32,
        }
    }
}

#[repr(C)]
pub struct Edge {
    /// In the function, near its start.
    pub callee: usize,
    /// The real return address.
    pub caller: usize,
    pub via: AtomicU32,
    /// The offset of the next edge in the chain, or 0.
    pub next: u32,
    pub id: u32,
    /// A [`Verdict`], which muting changes.
    pub verdict: AtomicU8,
    /// Whether a call starts the recording.
    pub is_trigger: bool,
    /// Whether [`frames::realigns_stack`].
    pub is_realigned: bool,
    /// Whether the function reports its own return.
    pub is_explicit: bool,
}

impl Edge {
    /// Looks an edge up, and adds it if it is new.
    #[inline]
    pub fn get(session: &Session, callee: usize, caller: usize, via: Via) -> Option<&'static Self> {
        find(callee, caller, via).or_else(|| {
            let added = process::exclusive(|tables| add(session, tables, callee, caller, via));
            added.map_err(|shortage| session.skip(shortage)).ok()
        })
    }

    /// The edge whose stub holds `address`.
    pub fn of_stub(address: usize) -> Option<&'static Self> {
        let offset = address.wrapping_sub(&raw const rftrace_stubs as usize);
        (offset < STUB_DISTANCE).then(|| at(offset))
    }

    pub fn stub(&self) -> usize {
        self as *const Self as usize - STUB_DISTANCE
    }

    pub fn function(&self) -> FunctionId {
        FunctionId::new(self.id)
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::from_bits(self.verdict.load(Relaxed))
    }
}

fn pointer(offset: usize) -> *mut Edge {
    let index = offset / EDGE_BYTES % MAX_EDGES;
    (&raw mut rftrace_edges).cast::<Edge>().wrapping_add(index)
}

fn at(offset: usize) -> &'static Edge {
    // SAFETY: the pointer is within the array. Zeros make an edge, and once one can be found only
    // its atomic parts change.
    unsafe { &*pointer(offset) }
}

fn bucket(callee: usize, caller: usize, via: Via) -> Option<&'static AtomicU32> {
    let sum = (callee.wrapping_add(caller << 3) as u32).wrapping_add(via.key());
    BUCKETS.get((sum.wrapping_mul(HASH_FACTOR) >> HASH_SHIFT) as usize)
}

#[inline]
fn find(callee: usize, caller: usize, via: Via) -> Option<&'static Edge> {
    let mut offset = bucket(callee, caller, via)?.load(Acquire);
    while offset != 0 {
        let edge = at(offset as usize);
        if edge.callee == callee && edge.caller == caller && edge.via.load(Relaxed) == via.key() {
            return Some(edge);
        }
        offset = edge.next;
    }
    None
}

fn add(
    session: &Session,
    tables: &mut Tables,
    callee: usize,
    caller: usize,
    via: Via,
) -> Result<&'static Edge, Shortage> {
    if let Some(edge) = find(callee, caller, via) {
        return Ok(edge);
    }
    let is_explicit = matches!(via, Via::Hook(_));
    if !is_explicit && sys::has_shadow_stack() {
        return Err(Shortage::Hardware);
    }
    let offset = tables.edges.allocate()?;
    let count = &session.site_count;
    let next = |count: u32| ((count as usize) < session.sites.len()).then_some(count + 1);
    let index = count.fetch_update(Relaxed, Relaxed, next);
    let index = index.map_err(|_| Shortage::Sites)?;
    let site = session.sites.get(index as usize).ok_or(Shortage::Sites)?;

    let function = tables.objects.locate(session, callee);
    let mut place = |address| tables.objects.locate(session, address).place.0;
    site.caller.store(place(caller), Relaxed);
    match via {
        Via::Call | Via::BareCall => {}
        Via::Tail(address, _) => site.tail_caller.store(place(address), Relaxed),
        Via::Hook(address) => site.hook.store(place(address), Relaxed),
    }
    site.function.store(function.place.0, Release);

    let bucket = bucket(callee, caller, via).ok_or(Shortage::Sites)?;
    let rule = objects::rule(session, function.place);
    let edge = Edge {
        callee,
        caller,
        via: AtomicU32::new(via.key()),
        next: bucket.load(Relaxed),
        id: index * ID_STEP,
        verdict: AtomicU8::new(rule.verdict as u8),
        is_trigger: rule.is_trigger,
        is_realigned: matches!(via, Via::Call | Via::Tail(_, false))
            // SAFETY: those bytes are in the mapping of running code, which was listed as readable.
            && unsafe { frames::realigns_stack(callee, function.bytes_before) },
        is_explicit,
    };
    // SAFETY: the edge is within the array, and nothing refers to it yet.
    unsafe { pointer(offset).write(edge) };
    bucket.store(offset as u32, Release);
    Ok(at(offset))
}

/// Stops tracing the edges that the recorder has muted. Calls in flight still return through their
/// stubs, and are closed.
#[inline]
pub fn heed_mutings(session: &Session) {
    static HEEDED: AtomicU32 = AtomicU32::new(0);
    let mutings = session.mutings.load(Acquire);
    if HEEDED.load(Relaxed) != mutings {
        process::exclusive(|tables| {
            for edge in tables.edges.all() {
                let site = session.sites.get((edge.id / ID_STEP) as usize);
                if site.is_some_and(|site| site.is_muted.load(Relaxed) != 0) {
                    edge.verdict.store(Verdict::Ignored as u8, Relaxed);
                }
            }
            HEEDED.store(mutings, Relaxed);
        });
    }
}

/// Hands out edges whose stubs are ready.
pub struct Allocator {
    /// The offset of the last one. The first is unused, since 0 ends a chain.
    last: usize,
    ready_bytes: usize,
}

impl Allocator {
    pub const fn new() -> Self {
        Self {
            last: 0,
            ready_bytes: 0,
        }
    }

    fn allocate(&mut self) -> Result<usize, Shortage> {
        let offset = self.last + EDGE_BYTES;
        if offset >= STUB_DISTANCE {
            return Err(Shortage::Sites);
        }
        if offset >= self.ready_bytes {
            self.write_stubs().ok_or(Shortage::Memory)?;
        }
        self.last = offset;
        Ok(offset)
    }

    fn write_stubs(&mut self) -> Option<()> {
        const CALL_BYTES: usize = 5;
        const JUMP_END: usize = CALL_BYTES + 7;
        let to_caller = STUB_DISTANCE + offset_of!(Edge, caller) - JUMP_END;
        let [e, f, g, h] = (to_caller as u32).to_le_bytes();
        let batch = (&raw mut rftrace_stubs).cast::<u8>();
        let batch = batch.wrapping_add(self.ready_bytes);
        // SAFETY: the batch is within the stubs, and none of it has been handed out.
        unsafe {
            sys::protect(batch, BATCH_BYTES, false)?;
            for offset in (0..BATCH_BYTES).step_by(EDGE_BYTES) {
                let stub = batch.add(offset);
                let hook = rftrace_return as *const () as usize;
                let to_hook = hook.wrapping_sub(stub as usize + CALL_BYTES);
                let [a, b, c, d] = (to_hook as u32).to_le_bytes();
                // call rftrace_return; notrack jmp *caller(%rip); int3
                let code = [0xe8, a, b, c, d, 0x3e, 0xff, 0x25, e, f, g, h, 0xcc];
                stub.cast::<[u8; JUMP_END + 1]>().write(code);
            }
            sys::protect(batch, BATCH_BYTES, true)?;
        }
        self.ready_bytes += BATCH_BYTES;
        Some(())
    }

    fn all(&self) -> impl Iterator<Item = &'static Edge> {
        (EDGE_BYTES..=self.last).step_by(EDGE_BYTES).map(at)
    }

    /// The edge by which a frame was entered, if that has run the code in `passed` and will return
    /// to `caller`. The first hook in a function is its own; later ones are of inlined functions.
    pub fn of_frame(&self, passed: RangeInclusive<usize>, caller: usize) -> Option<&'static Edge> {
        let (start, end) = passed.into_inner();
        let hook_offset = |edge: &Edge| match (edge.is_explicit, edge.via.load(Relaxed)) {
            (true, via) => via.wrapping_sub(start as u32) as usize,
            (false, 0) => edge.callee.wrapping_sub(start),
            (false, _) => usize::MAX,
        };
        self.all()
            .filter(|edge| edge.caller == caller && hook_offset(edge) <= end.wrapping_sub(start))
            .min_by_key(|edge| hook_offset(edge))
    }

    /// Keeps the edges of code that is gone from being found. Their stubs still work.
    pub fn forget(&self, code: Range<usize>) {
        let low_halves = code.start as u32..code.end as u32;
        for edge in self.all() {
            if code.contains(&edge.callee)
                || code.contains(&edge.caller)
                || (!edge.is_explicit && low_halves.contains(&edge.via.load(Relaxed)))
            {
                edge.via.store(FORGOTTEN, Relaxed);
            }
        }
    }
}
