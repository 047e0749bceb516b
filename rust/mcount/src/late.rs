// SPDX-License-Identifier: MIT OR Apache-2.0

//! Recording that starts while the program runs.
//!
//! Until then a hook only sees to it that its call has an edge. Afterwards, a thread's first call
//! walks its stack. A frame that has an edge is of an instrumented function: it is opened in the
//! trace, and its return address is replaced as if its entry had been traced.

use crate::{
    contexts,
    edges::{Allocator, Edge},
    frames::Slot,
    process,
    sys::{self, Region},
    thread::{self, Thread},
    tracker::Step,
    unwinder::Unwinder,
};
use core::{
    slice,
    sync::atomic::{AtomicBool, Ordering::*},
};
use rftrace_session::{Session, Shortage};

static HAS_UNWINDER: AtomicBool = AtomicBool::new(false);

/// Does the unwinder's loading and allocating now, since a hook may run in a signal handler.
pub fn prepare() {
    if process::session().is_some_and(|session| session.is_dormant.load(Relaxed) != 0) {
        if let Some(unwinder) = Unwinder::find() {
            unwinder.walk(|_| 0);
            HAS_UNWINDER.store(true, Release);
        }
    }
}

/// For a dormant thread that is making a call: starts tracing it, if the time has come.
#[cold]
pub fn join(session: &Session, entering: &'static Edge) -> Option<&'static Thread> {
    if entering.is_trigger {
        session.is_dormant.store(0, Relaxed);
    }
    if session.is_dormant.load(Relaxed) != 0 {
        return None;
    }
    let mask = sys::block_signals(!0);
    if let Some(thread) = thread::wake().filter(|_| HAS_UNWINDER.load(Acquire)) {
        match process::exclusive(|tables| LiveCalls::find(&tables.edges)) {
            Some(calls) => inherit(thread, calls.all(), entering),
            None => session.skip(Shortage::Memory),
        }
    }
    sys::block_signals(mask);
    thread::existing()
}

fn inherit(thread: &Thread, calls: &[(Slot, &'static Edge)], entering: &Edge) {
    if contexts::EXIST.load(Relaxed) {
        thread.record(Step::Jump, &raw const calls as usize);
    }
    let outer = match calls {
        [(_, innermost), outer @ ..] if core::ptr::eq(*innermost, entering) => outer,
        all => all,
    };
    for &(slot, edge) in outer.iter().rev() {
        if thread.record(Step::Inherit(edge), slot.address()) && !edge.is_explicit {
            slot.redirect(edge.stub());
        }
    }
}

/// The instrumented calls on the running stack, the innermost first.
///
/// # Invariants
///
/// The region starts with `count` of them.
struct LiveCalls {
    region: Region,
    count: usize,
}

impl LiveCalls {
    fn find(edges: &Allocator) -> Option<Self> {
        const GO_ON: i32 = 0;
        const STOP: i32 = 4;
        let mut calls = Some(Self {
            region: Region::private(sys::PAGE_BYTES)?,
            count: 0,
        });
        let mut inner = None;
        Unwinder::find()?.walk(|frame| {
            let here = frame.instruction();
            let passed = inner.replace(frame.function()..=here);
            // A `vfork` child may have hooked the return already.
            let edge = Edge::of_stub(here).or_else(|| edges.of_frame(passed?, here));
            if let Some(edge) = edge {
                // SAFETY: the frame before this one was called from `here`, and is still running.
                let slot = unsafe { Slot::new((frame.stack_pointer() as *mut usize).sub(1)) };
                if slot.get() == here {
                    calls = calls.take().and_then(|calls| calls.with(slot, edge));
                }
            }
            calls.as_ref().map_or(STOP, |_| GO_ON)
        });
        calls
    }

    fn with(mut self, slot: Slot, edge: &'static Edge) -> Option<Self> {
        if size_of_val(self.all()) == self.region.bytes() {
            self.region.grow()?;
        }
        let start = self.region.start().cast::<(Slot, &Edge)>();
        // SAFETY: the region's size is a multiple of a call's, so there is room for one more.
        unsafe { start.add(self.count).write((slot, edge)) };
        self.count += 1;
        Some(self)
    }

    fn all(&self) -> &[(Slot, &'static Edge)] {
        // SAFETY: by the invariants.
        unsafe { slice::from_raw_parts(self.region.start().cast(), self.count) }
    }
}
