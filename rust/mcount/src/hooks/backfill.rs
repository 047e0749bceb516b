// SPDX-License-Identifier: MIT OR Apache-2.0

//! A recording that starts late, while the program is already inside some calls.
//!
//! Until the start, a hook only makes sure that its call has an edge. Afterwards, a thread's first
//! call walks its stack. A frame that has an edge belongs to an instrumented function: it is opened
//! in the trace, and its return address is replaced as if its entry had been traced.

use crate::{
    arch::{
        cpu,
        frame::{return_position, ReturnSlot},
    },
    edges::Edge,
    shared::{
        lock::{exclusive, Exclusive},
        session::SESSION,
    },
    sys::{
        signal::{with_signals_blocked, SignalsBlocked},
        unwinder::{Unwinder, NORMAL_STOP, NO_REASON},
        vector::Vector,
    },
    thread::{lifecycle, Thread},
    tracker::{coroutines, HookEvent},
};
use core::{
    ptr,
    sync::atomic::{AtomicBool, Ordering::*},
};
use rftrace_session::{LossReason, Session};

static HAS_UNWINDER: AtomicBool = AtomicBool::new(false);

/// Has the unwinder do its loading and allocating now, since a hook may run in a signal handler.
pub extern "C" fn prepare() {
    if SESSION
        .get()
        .is_some_and(|session| session.is_dormant.load(Relaxed) != 0)
    {
        if let Some(unwinder) = Unwinder::find() {
            unwinder.walk(|_| NO_REASON);
            HAS_UNWINDER.store(true, Release);
        }
    }
}

/// For a dormant thread that is `entering` a function: starts tracing it, once recording has started.
#[inline]
pub fn start_thread(session: &Session, entering: &'static Edge) -> Option<&'static Thread> {
    if entering.is_trigger {
        session.is_dormant.store(0, Relaxed);
    }
    if session.is_dormant.load(Relaxed) != 0 {
        return None;
    }
    with_signals_blocked(|blocked| open_live_calls(session, entering, blocked));
    Thread::current()
}

#[cold]
fn open_live_calls(session: &Session, entering: &Edge, blocked: &SignalsBlocked) -> Option<()> {
    let thread = lifecycle::start_dormant(blocked).filter(|_| HAS_UNWINDER.load(Acquire))?;
    let Some(calls) = exclusive(|lock| live_calls(lock)) else {
        session.lose_call(LossReason::Memory);
        return None;
    };
    // The call that is being entered is left to its own hook.
    let outer = match &*calls {
        [innermost, outer @ ..] if ptr::eq(innermost.edge, entering) => outer,
        all => all,
    };
    // SAFETY: the thread's state is new and no handler runs, so no hook holds the guard, and
    // any position will do. Each edge's stub leads where its slot does now.
    unsafe {
        if coroutines::exist() {
            thread.record(HookEvent::Jump, cpu::stack_pointer());
        }
        for &LiveCall { slot, edge } in outer.iter().rev() {
            if thread.record(HookEvent::Backfill(edge), slot.position()) && edge.needs_stub() {
                slot.set(edge.stub());
            }
        }
    }
    Some(())
}

struct LiveCall {
    slot: ReturnSlot,
    edge: &'static Edge,
}

/// The instrumented calls on the running stack, the innermost first.
fn live_calls(_: &Exclusive<'_>) -> Option<Vector<LiveCall>> {
    let mut calls = Some(Vector::new());
    // The code that the frame inside the present one has run so far.
    let mut inner_code = None;
    Unwinder::find()?.walk(|frame| {
        let here = frame.instruction();
        let passed = inner_code.replace(frame.function()..=here);
        // A `vfork` child may have put a stub there already.
        let edge = Edge::of_stub(here).or_else(|| Edge::of_frame(passed?, here));
        if let Some(edge) = edge {
            // SAFETY: the inner frame was called from `here`, and outlives the running hook.
            let slot = unsafe { ReturnSlot::new(return_position(frame.stack_pointer())) };
            if slot.get() == here {
                calls =
                    (calls.take()).and_then(|mut it| it.push(LiveCall { slot, edge }).map(|()| it));
            }
        }
        calls.as_ref().map_or(NORMAL_STOP, |_| NO_REASON)
    });
    calls
}
