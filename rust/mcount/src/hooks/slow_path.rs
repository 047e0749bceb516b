// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls and returns that the fast path turns away, and all those of `-finstrument-functions`.

use crate::{
    arch::{
        cpu,
        frame::{HookFrame, ReturnSlot},
        registers::SavedRegisters,
    },
    edges::{Edge, EntryKind, Quirks},
    hooks::backfill,
    shared::{
        session::SESSION,
        tls::{self, Untraced},
    },
    sys::peek,
    thread::{lifecycle, Thread},
    tracker::{coroutines, HookEvent},
    values::{self, Values},
};
use core::sync::atomic::Ordering::Relaxed;
use rftrace_session::{
    plan::{Place, Plan},
    Verdict,
};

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

/// [`Thread::record`], if the thread is being traced.
///
/// # Safety
///
/// As for [`Thread::record`].
#[inline]
pub unsafe fn record(event: HookEvent, position: usize) -> bool {
    // SAFETY: both functions have the same precondition.
    Thread::current().is_some_and(|thread| unsafe { thread.record(event, position) })
}

/// # Safety
///
/// `frame` must be that of `mcount` or `__fentry__`, and `slot` as [`HookFrame::entry`] asks.
pub unsafe extern "C" fn on_call(frame: HookFrame, slot: usize) {
    // SAFETY: both functions ask the same of the slot, and running code stays mapped.
    let (hook, mut slot) = unsafe { frame.entry(slot, |code| peek::value(code)) };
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
    let Some((thread, edge)) = look_up(frame.return_address(), caller, kind) else {
        return;
    };
    // SAFETY: only an edge of `mcount` is realigned. The slot is the running function's, and the
    // edge's stub leads to `caller`, where that would have returned.
    unsafe {
        if edge.quirks.has(Quirks::REALIGNED) {
            slot = slot.original();
        }
        let event = match tail_caller {
            Some(_) if edge.needs_stub() => HookEvent::TailCall(edge),
            Some(_) => {
                return_early(slot);
                HookEvent::Call(edge)
            }
            None => HookEvent::Call(edge),
        };
        let concerns_others =
            edge.quirks.has(Quirks::WALKS_FRAMES) || edge.quirks.has(Quirks::STARTS_STACK);
        if edge.verdict() == Verdict::Ignored && !concerns_others {
            return thread.record_runtime_work(slot.position());
        }
        let is_traced = match SESSION.get().and_then(|session| edge.plan(session)) {
            Some(plan) => record_with_arguments(thread, event, plan, frame, slot),
            None => thread.record(event, slot.position()),
        };
        if is_traced && edge.needs_stub() {
            slot.set(edge.stub());
        }
    }
}

/// # Safety
///
/// The function that has `plan` and `slot` must be calling the hook of `frame`, on its slow path.
#[inline(never)]
unsafe fn record_with_arguments(
    thread: &Thread,
    event: HookEvent,
    plan: Plan<'_>,
    frame: HookFrame,
    slot: ReturnSlot,
) -> bool {
    let (began, mut values) = (cpu::ticks(), Values::new());
    // SAFETY: these are the preconditions of both calls.
    unsafe {
        values.add_arguments(plan, frame.registers(), slot);
        tls::note_runtime_work(began);
        thread.record_with(event, slot.position(), values.words())
    }
}

/// # Safety
///
/// A function must just have returned through `slot`, and its stub's hook be on its slow path.
pub unsafe extern "C" fn on_return(_: usize, slot: ReturnSlot) {
    start_if_resuming();
    let (Some(thread), Some(session)) = (Thread::current(), SESSION.get()) else {
        return;
    };
    // SAFETY: the thread is running there, and the slot holds the hook's return address now.
    unsafe {
        if session.records_values.load(Relaxed) == 0 {
            thread.record(HookEvent::Return, slot.position());
            return;
        }
        // The function that has made a tail call may have a result of another type.
        let may_be_x87 = Edge::of_stub(slot.get()).is_some_and(|edge| {
            let result = edge.plan(session).and_then(Plan::result);
            result.map_or(edge.key.load(Relaxed) != 0, |step| step.place == Place::X87)
        });
        let registers =
            values::result_registers(SavedRegisters::below(slot.position()), may_be_x87);
        thread.record_with(HookEvent::Return, slot.position(), &registers);
    }
}

/// A thread whose first event is a return has resumed another's coroutine.
fn start_if_resuming() {
    if tls::is(Untraced::New) && coroutines::exist() {
        lifecycle::start();
    }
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
            record(HookEvent::Return, slot.position());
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
    let outer = Edge::of_stub(caller);
    let (real_caller, from) = (
        outer.map_or(caller, |it| it.caller),
        outer.map(|it| it.callee),
    );
    let found = look_up(
        function,
        real_caller,
        EntryKind::Instrumented { hook_site, from },
    );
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
    start_if_resuming();
    let event = HookEvent::FuncExit {
        function,
        is_tail_call: frame.return_address() == caller,
    };
    // SAFETY: the thread is running in that frame.
    unsafe { record(event, frame.position()) };
}
