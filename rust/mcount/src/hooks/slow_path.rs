// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls and returns that the fast path turns away, and all those of `-finstrument-functions`.

use crate::{
    arch::frame::{HookFrame, ReturnSlot},
    edges::{Edge, EntryKind},
    hooks::backfill,
    thread::{lifecycle, Thread},
    tracker::HookEvent,
};
use rftrace_session::Verdict;

/// The calling thread and the edge of the call that it is making, if the thread is being traced.
#[inline(always)]
pub fn look_up(
    callee: usize,
    caller: usize,
    kind: EntryKind,
) -> Option<(&'static Thread, &'static Edge)> {
    let session = lifecycle::session_for_call()?;
    let edge = Edge::get(session, callee, caller, kind)?;
    let thread = Thread::current().or_else(|| backfill::start_thread(session, edge))?;
    Some((thread, edge))
}

/// Records an event, if the thread is being traced.
///
/// # Safety
///
/// As for [`Thread::record`].
#[inline]
pub unsafe fn record(event: HookEvent, position: usize) {
    if let Some(thread) = Thread::current() {
        // SAFETY: both functions have the same precondition.
        unsafe { thread.record(event, position) };
    }
}

/// # Safety
///
/// `frame` must be that of `mcount` or `__fentry__`, and `slot` as [`HookFrame::entry`] asks.
pub unsafe extern "C" fn on_call(frame: HookFrame, slot: usize) {
    // SAFETY: both functions ask the same of the slot.
    let (hook, mut slot) = unsafe { frame.entry(slot) };
    // A call stores a return address of its own, so a stub in the slot means a tail call.
    let tail_caller = Edge::of_stub(slot.get());
    let (caller, kind) = match tail_caller {
        Some(edge) => (
            edge.caller,
            EntryKind::TailCall {
                from: edge.callee,
                hook,
            },
        ),
        None => (slot.get(), EntryKind::Call(hook)),
    };
    let found = look_up(frame.return_address(), caller, kind);
    let Some((thread, edge)) = found.filter(|(_, edge)| edge.verdict() != Verdict::Ignored) else {
        return;
    };
    let event = tail_caller.map_or(HookEvent::Call(edge), |_| HookEvent::TailCall(edge));
    // SAFETY: only an edge of `mcount` is realigned. The slot is the running function's, and the
    // edge's stub leads to `caller`, where that would have returned.
    unsafe {
        if edge.is_realigned {
            slot = slot.original();
        }
        if thread.record(event, slot.position()) {
            slot.set(edge.stub());
        }
    }
}

/// # Safety
///
/// A function must just have returned through the slot at `position`.
pub unsafe extern "C" fn on_return(_: usize, position: usize) {
    // SAFETY: the thread is running there.
    unsafe { record(HookEvent::Return, position) };
}

/// If `slot` holds a stub, ends its call now and puts the real return address back.
///
/// # Safety
///
/// `slot` must be that of the function which has entered the runtime.
pub unsafe fn return_early(slot: ReturnSlot) {
    if let Some(edge) = Edge::of_stub(slot.get()) {
        // SAFETY: the thread is running there, and the stub leads to the edge's `caller`.
        unsafe {
            on_return(0, slot.position());
            slot.set(edge.caller);
        }
    }
}

/// # Safety
///
/// The fast path, running at `position`, must just have released the recursion guard.
pub unsafe extern "C" fn flush_backlog(_: usize, position: usize) {
    if let Some(thread) = Thread::current() {
        // SAFETY: the guard is free, and the thread is running there.
        unsafe { thread.flush_backlog(position) };
    }
}

/// # Safety
///
/// `function` must be calling the hook that has `frame`, and have `caller` as its return address.
pub unsafe extern "C" fn on_func_enter(function: usize, caller: usize, frame: HookFrame) {
    let hook_site = frame.return_address();
    let real_caller = Edge::of_stub(caller).map_or(caller, |edge| edge.caller);
    let found = look_up(function, real_caller, EntryKind::Instrumented { hook_site });
    if let Some((thread, edge)) = found {
        // SAFETY: `caller` is on the function's stack, and the thread is running in that frame.
        unsafe {
            let top = frame.top(caller);
            thread.record(HookEvent::FuncEnter { edge, top }, frame.position());
        }
    }
}

/// # Safety
///
/// `frame` must be that of the running hook.
pub unsafe extern "C" fn on_func_exit(function: usize, caller: usize, frame: HookFrame) {
    let event = HookEvent::FuncExit {
        function,
        is_tail_call: frame.return_address() == caller,
    };
    // SAFETY: the thread is running in that frame.
    unsafe { record(event, frame.position()) };
}
