// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Thread`]: a thread's [`Tracker`], behind a recursion guard that loses no call.
//!
//! A signal can arrive while a hook is using the tracker, and its handler may be instrumented. The
//! guard is `owner`, the stack position of the hook that holds it. A hook that finds the guard taken
//! compares its own position with that:
//!
//! ```text
//! owner = 0x7f00   the hook for f is interrupted
//!   at 0x7a00      deeper, so in the handler: its events wait in the backlog, with their times
//!   then, either   the handler returns: the hook for f goes on, and records the backlog
//!   or at 0x7f40   not deeper, so the handler has jumped out: this hook takes the guard over,
//!                  repairs what the other left half done, and records the backlog
//! ```

mod backlog;
pub mod calibration;
mod costs;
pub mod lifecycle;

use crate::{
    arch::{cpu, frame::is_on, syscall::IS_SANDBOXED},
    edges,
    shared::{
        signal_stack,
        tls::{self, ThreadHeader, Untraced},
    },
    sys::{memory::Region, signal::with_signals_blocked},
    tracker::{HookEvent, Tracker},
};
use backlog::Backlog;
use core::{
    cell::{Cell, UnsafeCell},
    mem::offset_of,
    ptr,
    sync::atomic::{compiler_fence, AtomicUsize, Ordering::*},
};
use costs::Costs;
use rftrace_session::{LossReason, Ring, Session};

/// An `owner` above every position, so that no hook takes the guard over.
const PINNED: usize = usize::MAX;

/// # Invariants
///
/// Only the hook that has set `owner` touches `tracker`. The value lives in `region`.
#[repr(C)]
pub struct Thread {
    header: ThreadHeader,
    /// The position of the hook that holds the recursion guard, or 0.
    owner: AtomicUsize,
    backlog: Backlog,
    costs: Costs,
    tracker: UnsafeCell<Tracker>,
    session: &'static Session,
    /// The tracker's, for a hook that does not hold the guard.
    ring: Cell<Option<&'static Ring>>,
    region: Region,
}

impl Thread {
    // For `hooks.S`.
    pub const OWNER: usize = offset_of!(Self, owner);
    pub const BACKLOG_LENGTH: usize = offset_of!(Self, backlog) + Backlog::LENGTH;
    pub const UNRECORDED_COST: usize = offset_of!(Self, costs) + Costs::UNRECORDED;
    pub const IGNORED_COST: usize = offset_of!(Self, costs) + Costs::IGNORED;
    pub const TRACKER: usize = offset_of!(Self, tracker);

    /// The calling thread's state, if it is being traced. It lasts until [`Self::destroy`].
    #[inline]
    pub fn current() -> Option<&'static Self> {
        // SAFETY: the word holds only addresses of valid threads, each of which starts with its header.
        tls::get().ok().map(|header| unsafe { &*header.cast() })
    }

    /// Makes a state, for the caller to put in the thread-local word.
    fn create(tracker: Tracker, costs: Costs) -> Option<*const ThreadHeader> {
        let Some(region) = Region::private(size_of::<Self>()) else {
            tracker.calls.writer.release();
            return None;
        };
        let address = region.start().cast::<Self>();
        let thread = Self {
            header: ThreadHeader::default(),
            owner: AtomicUsize::new(0),
            backlog: Backlog::new(),
            costs,
            session: tracker.calls.session,
            ring: Cell::new(tracker.calls.writer.ring()),
            tracker: UnsafeCell::new(tracker),
            region,
        };
        // SAFETY: the region has a thread's size.
        unsafe { address.write(thread) };
        Some(address.cast())
    }

    /// Frees the calling thread's state, if it has one, and puts `successor` in its place.
    ///
    /// # Safety
    ///
    /// No reference from [`Self::current`] may be used afterwards.
    unsafe fn destroy(successor: Untraced) {
        let thread = Self::current();
        tls::set(successor);
        if let Some(thread) = thread {
            // SAFETY: no hook can reach the state any more, and each part is taken out once.
            unsafe {
                let tracker = thread.tracker.get();
                if !(*tracker).is_forked() {
                    (*tracker).calls.writer.release();
                }
                tracker.drop_in_place();
                drop(ptr::read(&thread.backlog));
                drop(ptr::read(&thread.region));
            }
        }
    }

    /// Records an event, now or later. The result is that of [`Tracker::apply`], or for later whether
    /// it is a call.
    ///
    /// # Safety
    ///
    /// The thread must be running at `position`, or be about to: that is how hooks tell whether the
    /// guard's owner can still go on. While the guard is free and signals are blocked, any position on
    /// the running stack will do.
    #[inline]
    pub unsafe fn record(&self, event: HookEvent, position: usize) -> bool {
        // SAFETY: both functions have the same precondition.
        unsafe { self.record_with(event, position, &[]) }
    }

    /// The same, with a call's arguments or with the registers of a return.
    ///
    /// # Safety
    ///
    /// As for [`Self::record`].
    #[inline]
    pub unsafe fn record_with(
        &self,
        mut event: HookEvent,
        position: usize,
        values: &[u64],
    ) -> bool {
        let ticks = cpu::ticks();
        let owner = self.owner.load(Relaxed);
        if IS_SANDBOXED.load(Relaxed) {
            if event.is_call() {
                self.session.lose_call(LossReason::Sandbox);
            }
            if owner != 0 {
                return false;
            }
            event = HookEvent::Sandbox;
        }
        // SAFETY: the thread is running there.
        if owner != 0 && unsafe { has_interrupted(position, owner) } {
            return self.defer(event, position, ticks, values);
        }
        let work = |tracker: &mut Tracker| {
            self.write_runtime_work(tracker);
            self.costs
                .add_ticks(self.session, &self.header.search_ticks);
            self.costs
                .write_unrecorded(&mut tracker.calls, event, ticks);
            // SAFETY: the thread is running there.
            let is_traced = unsafe { tracker.apply(event, position, ticks, values, false) };
            self.costs.add_slow_path(event, is_traced);
            is_traced
        };
        // SAFETY: the guard is free, or the thread has left its owner's frame for good.
        let result = unsafe { self.with_guard(position, owner != 0, work) };
        if matches!(event, HookEvent::Sandbox) {
            tls::set(Untraced::Sandboxed);
        }
        result
    }

    /// Records the runtime's slow work, for a hook that has no event to record.
    ///
    /// # Safety
    ///
    /// The thread must be running at `position`.
    pub unsafe fn record_runtime_work(&self, position: usize) {
        if self.header.runtime_work[0].load(Relaxed) != 0 && self.owner.load(Relaxed) == 0 {
            // SAFETY: the guard is free, and the thread is running there.
            unsafe { self.flush_backlog(position) };
        }
    }

    #[inline]
    fn write_runtime_work(&self, tracker: &mut Tracker) {
        let [began, ended] = &self.header.runtime_work;
        if began.load(Relaxed) != 0 {
            (tracker.calls).write_runtime_work(began.swap(0, Relaxed), ended.load(Relaxed));
        }
    }

    /// Records the backlog, for the fast path.
    ///
    /// # Safety
    ///
    /// The guard must be free, and the thread be running at `position`.
    pub unsafe fn flush_backlog(&self, position: usize) {
        // SAFETY: the guard is free.
        unsafe { self.with_guard(position, false, |_| false) };
    }

    /// Closes all open calls.
    ///
    /// # Safety
    ///
    /// The thread must be ending, so that it returns to no hook.
    pub unsafe fn finish(&self) {
        let is_abandoned = self.owner.load(Relaxed) != 0;
        // SAFETY: the thread is running there, and a hook that holds the guard never goes on.
        unsafe {
            let work = |tracker: &mut Tracker| {
                tracker.apply(
                    HookEvent::Exit,
                    cpu::stack_pointer(),
                    cpu::ticks(),
                    &[],
                    false,
                )
            };
            self.with_guard(PINNED, is_abandoned, work);
        }
    }

    /// Keeps the guard with its owner, if it has one. A signal handler that calls `swapcontext` goes
    /// on at any position, and may still come back.
    pub fn pin_owner(&self) {
        if self.owner.load(Relaxed) != 0 {
            self.owner.store(PINNED, Relaxed);
        }
    }

    /// Takes the guard, and records the backlog before and after `work`. `is_abandoned` says that
    /// the guard is taken over from another hook.
    ///
    /// # Safety
    ///
    /// If a hook holds the guard, it must never go on.
    #[inline]
    unsafe fn with_guard(
        &self,
        position: usize,
        is_abandoned: bool,
        work: impl FnOnce(&mut Tracker) -> bool,
    ) -> bool {
        let mut work = Some(work);
        let mut result = false;
        loop {
            self.owner.store(position, Relaxed);
            compiler_fence(SeqCst);
            // SAFETY: this hook is the owner now, and no earlier one goes on.
            let tracker = unsafe { &mut *self.tracker.get() };
            if tracker.is_forked() {
                let began = cpu::ticks();
                if with_signals_blocked(|_| tracker.start_child(began)).is_none() {
                    tls::set(Untraced::NoRing);
                    return false;
                }
                self.ring.set(tracker.calls.writer.ring());
                tls::note_runtime_work(began);
            } else if is_abandoned && work.is_some() {
                tracker.calls.recover();
            }
            if !self.backlog.is_empty() {
                self.apply_backlog(tracker);
            }
            if let Some(work) = work.take() {
                result = work(tracker);
            }
            edges::apply_muting(self.session);
            self.write_runtime_work(tracker);
            if tracker.calls.writer.has_lost_recorder() {
                tls::set(Untraced::Off);
            }
            compiler_fence(SeqCst);
            self.owner.store(0, Relaxed);
            compiler_fence(SeqCst);
            if self.backlog.is_empty() {
                return result;
            }
        }
    }

    #[cold]
    fn defer(&self, event: HookEvent, position: usize, ticks: u64, values: &[u64]) -> bool {
        let is_kept = with_signals_blocked(|blocked| {
            self.backlog.add(event, position, ticks, values, blocked)
        });
        match (event.is_call(), is_kept, self.ring.get()) {
            (true, None, _) => self.session.lose_call(LossReason::Backlog),
            (true, Some(()), Some(ring)) => _ = ring.backlog.fetch_add(1, Relaxed),
            _ => {}
        }
        event.is_call() && is_kept.is_some()
    }

    #[cold]
    fn apply_backlog(&self, tracker: &mut Tracker) {
        // A handler could otherwise add events faster than they are recorded, or jump out of here.
        with_signals_blocked(|blocked| {
            self.backlog
                .drain(blocked, |event, position, ticks, values| {
                    // SAFETY: the thread has been in a signal handler there.
                    unsafe { tracker.apply(event, position, ticks, values, true) };
                });
            if let Some(ring) = self.ring.get() {
                ring.backlog.store(0, Relaxed);
            }
        });
    }
}

/// Whether code at `position` runs in a signal handler that has interrupted the hook at `owner`.
/// If not, the handler has jumped out of that hook.
///
/// # Safety
///
/// The thread must be running at `position`, or be about to.
#[cold]
unsafe fn has_interrupted(position: usize, owner: usize) -> bool {
    const MAX_HANDLER_BYTES: usize = 64 << 10;
    let judge = || {
        let stack = signal_stack::get();
        if is_on(&stack, position) == is_on(&stack, owner) {
            position < owner
        } else {
            is_on(&stack, position)
        }
    };
    // SAFETY: the stack above that position is live.
    judge() || (unsafe { signal_stack::search(position, MAX_HANDLER_BYTES) } && judge())
}
