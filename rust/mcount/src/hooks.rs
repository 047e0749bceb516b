// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where the program enters the runtime. `hooks.s` deals with plain calls and returns by itself, and
//! comes here with all else.

use crate::{
    edges::{self, Edge, Via},
    frames::{self, Slot},
    late,
    process::{self, SESSION, UNFORKED},
    shadow::{Frame, Shadow},
    thread::{self, Thread},
    tracker::{Step, Tracker},
    unwinder::Unwinder,
    writer::Writer,
};
use core::{
    arch::global_asm,
    ffi::{c_int, c_void},
    mem::offset_of,
};
use rftrace_format::record::{MAX_DEPTH, TIME_SPAN};
use rftrace_session::{Session, Verdict};

const TRACKER: usize = offset_of!(Thread, tracker);
const WRITER: usize = TRACKER + offset_of!(Tracker, writer);
const SHADOW: usize = TRACKER + offset_of!(Tracker, shadow);
const TIME_SHIFT: u32 = 64 - TIME_SPAN.ilog2();
const DEPTH_BITS: u32 = MAX_DEPTH.count_ones();

global_asm!(
    include_str!("hooks.s"),
    OFF = const thread::OFF,
    DORMANT = const thread::DORMANT,
    IS_DORMANT = const offset_of!(Session, is_dormant),
    IS_TRIGGER = const offset_of!(Edge, is_trigger),
    HOLDER = const offset_of!(Thread, holder),
    DEFERRED = const offset_of!(Thread, deferred),
    GATE = const TRACKER + offset_of!(Tracker, gate),
    CURSOR = const WRITER + offset_of!(Writer, cursor),
    LIMIT = const WRITER + offset_of!(Writer, limit),
    SYNCED = const WRITER + offset_of!(Writer, synced),
    LATEST = const WRITER + offset_of!(Writer, latest),
    TOP = const SHADOW + offset_of!(Shadow, top),
    LAST = const SHADOW + offset_of!(Shadow, last),
    FRAME = const size_of::<Frame>(),
    POSITION = const offset_of!(Frame, position),
    EXIT = const offset_of!(Frame, exit),
    EDGE = const offset_of!(Frame, edge),
    CALLEE = const offset_of!(Edge, callee),
    CALLER = const offset_of!(Edge, caller),
    VIA = const offset_of!(Edge, via),
    NEXT = const offset_of!(Edge, next),
    ID = const offset_of!(Edge, id),
    VERDICT = const offset_of!(Edge, verdict),
    IS_REALIGNED = const offset_of!(Edge, is_realigned),
    IGNORED = const Verdict::Ignored as u8,
    STUB_DISTANCE = const edges::STUB_DISTANCE,
    HASH_FACTOR = const edges::HASH_FACTOR,
    HASH_SHIFT = const edges::HASH_SHIFT,
    TIME_SPAN = const TIME_SPAN,
    TIME_SHIFT = const TIME_SHIFT,
    DEPTH_SHIFT = const TIME_SHIFT - DEPTH_BITS,
    MAX_DEPTH = const MAX_DEPTH,
    buckets = sym edges::BUCKETS,
    session = sym SESSION,
    epoch = sym UNFORKED,
    called = sym called,
    returned = sym returned,
    catch_up = sym catch_up,
    began = sym began,
    ended = sym ended,
);

/// The edge of a call that is being made, and its thread, if that is being traced.
#[inline]
pub fn admit(callee: usize, caller: usize, via: Via) -> Option<(&'static Thread, &'static Edge)> {
    let session = thread::calling()?;
    let edge = Edge::get(session, callee, caller, via)?;
    let thread = thread::existing().or_else(|| late::join(session, edge))?;
    Some((thread, edge))
}

/// # Safety
///
/// `hook_slot` must hold the hook's return address, and `slot` be as [`Slot::new`] asks, or just
/// below that in a nested function. Code that calls `__fentry__` must be readable.
unsafe extern "C" fn called(hook_slot: *mut usize, slot: *mut usize) {
    let is_bare = slot == hook_slot.wrapping_add(1);
    // SAFETY: as the caller promises.
    let (callee, mut slot) = unsafe {
        let callee = hook_slot.read();
        let skipped = usize::from(is_bare && frames::has_pushed_chain(callee));
        (callee, Slot::new(slot.add(skipped)))
    };
    // A call would have stored a return address of its own.
    let jumper = Edge::of_stub(slot.get());
    let (caller, via) = match jumper {
        Some(jumper) => (jumper.caller, Via::Tail(jumper.callee, is_bare)),
        None if is_bare => (slot.get(), Via::BareCall),
        None => (slot.get(), Via::Call),
    };
    let admitted = admit(callee, caller, via);
    let Some((thread, edge)) = admitted.filter(|(_, edge)| edge.verdict() != Verdict::Ignored)
    else {
        return;
    };
    if edge.is_realigned {
        slot = slot.original();
    }
    let step = jumper.map_or(Step::Call(edge), |_| Step::TailCall(edge));
    if thread.record(step, slot.address()) {
        slot.redirect(edge.stub());
    }
}

extern "C" fn returned(_: usize, slot: usize) {
    if let Some(thread) = thread::existing() {
        thread.record(Step::Return, slot);
    }
}

/// If `slot` holds a stub, ends its call now and puts the real return address back.
pub fn return_early(slot: Slot) {
    if let Some(edge) = Edge::of_stub(slot.get()) {
        returned(0, slot.address());
        slot.redirect(edge.caller);
    }
}

extern "C" fn catch_up(_: usize, slot: usize) {
    if let Some(thread) = thread::existing() {
        thread.catch_up(slot);
    }
}

/// # Safety
///
/// `hook_slot` must hold the hook's return address, into a function that will return to `caller`.
unsafe extern "C" fn began(function: usize, caller: usize, hook_slot: *const usize) {
    let bottom = hook_slot.wrapping_add(1);
    // SAFETY: as the caller promises.
    let hook = unsafe { hook_slot.read() };
    let real_caller = Edge::of_stub(caller).map_or(caller, |edge| edge.caller);
    if let Some((thread, edge)) = admit(function, real_caller, Via::Hook(hook)) {
        // SAFETY: as the caller promises.
        let top = unsafe { frames::top(bottom, caller) };
        thread.record(Step::Begin(edge, top), bottom as usize);
    }
}

extern "C" fn ended(function: usize, caller: usize, hook_slot: &usize) {
    if let Some(thread) = thread::existing() {
        let step = match *hook_slot == caller {
            true => Step::TailEnd(function),
            false => Step::End(function),
        };
        thread.record(
            step,
            hook_slot as *const usize as usize + size_of::<usize>(),
        );
    }
}

/// The stubs' personality routine, which an unwinder calls as it passes one.
///
/// # Safety
///
/// Only an unwinder may call it.
pub unsafe extern "C" fn personality(
    _version: c_int,
    actions: c_int,
    _class: u64,
    exception: usize,
    context: *mut c_void,
) -> c_int {
    const CLEANUP_PHASE: c_int = 2;
    const HANDLER_FRAME: c_int = 4;
    const INSTALL_CONTEXT: c_int = 7;
    const CONTINUE_UNWINDING: c_int = 8;
    if let Some(thread) = thread::existing().filter(|_| actions & CLEANUP_PHASE != 0) {
        thread.record(Step::Unwind, &raw const actions as usize);
    }
    // The search knows the catching frame by its stack pointer. A stub that a late start has put in
    // since then is taken for that frame, and the unwinder aborts unless it lands here.
    if actions & HANDLER_FRAME != 0 {
        // SAFETY: these are the unwinder's arguments, and only the cleanup phase has that flag.
        let removed = Unwinder::find().and_then(|it| unsafe { it.remove_stub(exception, context) });
        return removed.map_or(CONTINUE_UNWINDING, |()| INSTALL_CONTEXT);
    }
    CONTINUE_UNWINDING
}

/// Attaches before the program can change its environment, its root or its user.
extern "C" fn at_start() {
    process::exclusive(|tables| process::attach(tables).and_then(|_| thread::exit_key()));
    // A call from `.preinit_array` has found no environment yet.
    thread::reconsider();
    late::prepare();
}

extern "C" fn at_exit() {
    thread::finish();
}

#[used]
#[link_section = ".init_array"]
static AT_START: extern "C" fn() = at_start;

#[used]
#[link_section = ".fini_array"]
static AT_EXIT: extern "C" fn() = at_exit;
