// SPDX-License-Identifier: MIT OR Apache-2.0

//! A thread's [`Tracker`], and the guard around it.
//!
//! A signal can arrive while a hook is using the tracker. The handler's steps then wait in a
//! backlog, with their times, and the hook that was interrupted records them before it returns.

use crate::{
    alternate, edges,
    frames::is_on,
    process,
    sys::{self, Region},
    tracker::{Step, Tracker},
};
use core::{
    arch::{asm, global_asm},
    cell::{Cell, UnsafeCell},
    ffi::{c_int, c_uint, c_void},
    marker::PhantomData,
    mem::MaybeUninit,
    ops::Range,
    ptr,
    sync::atomic::{compiler_fence, AtomicU32, AtomicU64, AtomicUsize, Ordering::*},
};
use rftrace_session::{Ring, Session, Shortage};

const BACKLOG: usize = 1 << 16;
/// A `holder` whose signal handler has changed context, and may come back at any time.
const SUSPENDED: usize = usize::MAX;

// The thread-local word is a `Thread`'s address, or one of these.
const NEW: usize = 0;
pub const OFF: usize = 1;
/// Its calls are only counted.
const RINGLESS: usize = 2;
/// Likewise, since it has run its last destructor.
const ENDED: usize = 3;
/// It has made calls while the session was dormant. The highest of these values.
pub const DORMANT: usize = 4;

global_asm!(
    ".pushsection .tbss.rftrace_thread, \"awT\", @nobits",
    ".globl rftrace_thread",
    ".hidden rftrace_thread",
    ".type rftrace_thread, @tls_object",
    ".balign 8",
    // The word, and then the bounds of the `disarming_stack`.
    "rftrace_thread: .zero 24",
    ".popsection",
);

extern "C" {
    fn pthread_key_create(key: *mut c_uint, destructor: extern "C" fn(*mut c_void)) -> c_int;
    fn pthread_getspecific(key: c_uint) -> *mut c_void;
    fn pthread_setspecific(key: c_uint, value: *const c_void) -> c_int;
}

#[inline(always)]
fn word() -> *mut usize {
    let address;
    // SAFETY: this is the ABI's way to a thread-local variable's address.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + rftrace_thread@gottpoff]",
            out(reg) address,
            options(nostack, readonly),
        );
    }
    address
}

#[inline(always)]
fn get() -> usize {
    // SAFETY: the word is this thread's own.
    unsafe { word().read_volatile() }
}

/// `value` must be one of the constants, or the address of this thread's live state.
fn replace(value: usize) -> usize {
    let old = get();
    // SAFETY: the word is this thread's own.
    unsafe { word().write_volatile(value) };
    old
}

/// The thread's signal stack, if that has `SS_AUTODISARM`.
pub fn disarming_stack() -> Range<usize> {
    // SAFETY: the two words after the first are this thread's own too.
    unsafe { word().add(1).read_volatile()..word().add(2).read_volatile() }
}

/// Signals must be blocked.
pub fn set_disarming_stack(stack: Range<usize>) {
    // SAFETY: the two words after the first are this thread's own too.
    unsafe {
        word().add(1).write_volatile(stack.start);
        word().add(2).write_volatile(stack.end);
    }
}

/// What the thread-local word held. Nothing frees that state while it is put aside, and it cannot
/// leave its thread.
#[must_use]
#[repr(transparent)]
pub struct Aside(usize, PhantomData<*const ()>);

impl Aside {
    pub fn restore(self) {
        replace(self.0);
    }
}

pub fn turn_off() -> Aside {
    Aside(replace(OFF), PhantomData)
}

#[derive(Clone, Copy)]
struct Deferred {
    step: Step,
    position: usize,
    ticks: u64,
}

/// # Invariants
///
/// Only the hook that has set `holder` touches `tracker`. The entries of `backlog` whose flag is
/// set are initialised.
#[repr(C)]
pub struct Thread {
    /// The stack position of the hook that is using the tracker, or 0.
    pub holder: AtomicUsize,
    /// How much of the backlog is taken.
    pub deferred: AtomicUsize,
    /// When the runtime's own work began, if that is yet to be recorded.
    pub own_work: AtomicU64,
    pub tracker: UnsafeCell<Tracker>,
    pub session: &'static Session,
    ring: Cell<&'static Ring>,
    region: Region,
    backlog: [UnsafeCell<(bool, MaybeUninit<Deferred>)>; BACKLOG],
}

/// The calling thread's state, if it is being traced. It lasts until the thread ends.
#[inline]
pub fn existing() -> Option<&'static Thread> {
    let address = get();
    // SAFETY: only this module sets the word. Any other value is from `create`, and `discard` takes
    // it out before freeing the state.
    (address > DORMANT).then(|| unsafe { &*(address as *const Thread) })
}

/// The session of a thread that is making a call, and may be new, unless the call is of no interest.
#[inline]
pub fn calling() -> Option<&'static Session> {
    if get() == NEW {
        start();
    }
    match get() {
        OFF => None,
        RINGLESS => {
            match process::untraced_calls() {
                Some(count) => _ = count.fetch_add(1, Relaxed),
                None => process::session()?.skip(Shortage::Rings),
            }
            None
        }
        ENDED => {
            process::session()?.skip(Shortage::Ending);
            None
        }
        _ => process::session(),
    }
}

/// Starts tracing a thread if it is [`DORMANT`], and returns it then. Signals must be blocked.
pub fn wake() -> Option<&'static Thread> {
    (get() == DORMANT).then(|| {
        replace(NEW);
        start();
        existing()
    })?
}

/// Gives the thread another look for the recorder.
pub fn reconsider() {
    if is_off() {
        replace(NEW);
    }
}

pub fn is_off() -> bool {
    get() == OFF
}

pub fn note_own_work(began: u64) {
    if let Some(thread) = existing().filter(|it| it.session.marks_own_work.load(Relaxed) != 0) {
        let _ = thread.own_work.compare_exchange(0, began, Relaxed, Relaxed);
    }
}

#[cold]
pub fn start() {
    let began = sys::ticks();
    let mask = sys::block_signals(!0);
    if get() == NEW {
        replace(process::exclusive(|tables| match process::attach(tables) {
            Some(session) if session.is_dormant.load(Relaxed) != 0 => DORMANT,
            Some(session) if session.is_open() => create(session).unwrap_or(RINGLESS),
            None if process::untraced_calls().is_some() => RINGLESS,
            _ => OFF,
        }));
        note_own_work(began);
    }
    sys::block_signals(mask);
}

fn create(session: &'static Session) -> Option<usize> {
    let region = Region::private(size_of::<Thread>())?;
    let tracker = Tracker::new(session)?;
    let thread = region.start().cast::<Thread>();
    // SAFETY: the region has a thread's size, and zeros suit the other fields.
    unsafe {
        (&raw mut (*thread).ring).write(Cell::new(tracker.writer.ring()));
        (&raw mut (*thread).tracker).write(UnsafeCell::new(tracker));
        (&raw mut (*thread).session).write(session);
        (&raw mut (*thread).region).write(region);
    }
    await_exit(1);
    Some(thread as usize)
}

/// Has `at_thread_exit` called with `round`, unless a call is due already.
fn await_exit(round: usize) {
    if let Some(key) = exit_key() {
        // SAFETY: the key exists, and its value is never taken for an address.
        unsafe {
            if pthread_getspecific(key).is_null() {
                pthread_setspecific(key, round as *const c_void);
            }
        }
    }
}

/// The key whose destructor tells of a thread's end. The first call must be within
/// `process::exclusive`.
pub fn exit_key() -> Option<c_uint> {
    // glibc allocates memory for the values of later keys, which a signal handler must not.
    const PREALLOCATED_KEYS: c_uint = 32;
    static KEY_PLUS_ONE: AtomicU32 = AtomicU32::new(0);
    if KEY_PLUS_ONE.load(Relaxed) == 0 {
        let mut key = PREALLOCATED_KEYS;
        // SAFETY: the pointer is valid, and the library is never unloaded.
        unsafe { pthread_key_create(&mut key, at_thread_exit) };
        KEY_PLUS_ONE.store(key + 1, Relaxed);
    }
    Some(KEY_PLUS_ONE.load(Relaxed) - 1).filter(|&key| key < PREALLOCATED_KEYS)
}

extern "C" fn at_thread_exit(round: *mut c_void) {
    const PTHREAD_DESTRUCTOR_ITERATIONS: usize = 4;
    let mask = sys::block_signals(!0);
    finish();
    if (round as usize) < PTHREAD_DESTRUCTOR_ITERATIONS {
        // Later destructors may make calls, which start afresh.
        discard(NEW);
        await_exit(round as usize + 1);
    } else {
        // glibc goes on to call `free`, which may be the program's.
        discard(ENDED);
    }
    sys::block_signals(mask);
}

/// Closes the open calls of a thread that will not return to them, or to any hook.
pub fn finish() {
    if let Some(thread) = existing() {
        let is_abandoned = thread.holder.load(Relaxed) != 0;
        thread.hold(SUSPENDED, is_abandoned, |tracker| {
            tracker.apply(Step::Finish, 0, sys::ticks())
        });
    }
}

/// Frees the calling thread's state, which nothing may be using, and puts `successor` in its place.
fn discard(successor: usize) {
    let thread = existing();
    replace(successor);
    if let Some(thread) = thread {
        // SAFETY: no hook can reach the state any more, and each part is taken out once.
        unsafe {
            let tracker = thread.tracker.get();
            if !(*tracker).is_forked() {
                (*tracker).writer.release();
            }
            tracker.drop_in_place();
            drop(ptr::read(&thread.region));
        }
    }
}

/// Hides the thread's state from a `vfork` child, which shares the thread-local word.
pub fn lend() -> Aside {
    Aside(replace(if is_off() { OFF } else { NEW }), PhantomData)
}

/// Frees the state that the child has left behind, and goes back to what [`lend`] returned.
pub fn take_back(own: Aside) {
    discard(own.0);
}

impl Thread {
    /// Records a step, now or later. For a call, says whether its return is wanted.
    #[inline]
    pub fn record(&self, step: Step, position: usize) -> bool {
        let ticks = sys::ticks();
        let holder = self.holder.load(Relaxed);
        if holder != 0 && may_resume(holder, position) {
            return self.defer(step, position, ticks);
        }
        self.hold(position, holder != 0, |tracker| {
            let began = self.own_work.load(Relaxed);
            if began != 0 {
                self.own_work.store(0, Relaxed);
                tracker.mark_own_work(began, ticks);
            }
            tracker.apply(step, position, ticks)
        })
    }

    /// Records the backlog, after the assembly has left the tracker.
    pub fn catch_up(&self, position: usize) {
        self.hold(position, false, |_| false);
    }

    /// Keeps a hook that a signal has interrupted from being given up for dead.
    pub fn suspend_holder(&self) {
        if self.holder.load(Relaxed) != 0 {
            self.holder.store(SUSPENDED, Relaxed);
        }
    }

    #[inline]
    fn hold(
        &self,
        position: usize,
        is_abandoned: bool,
        work: impl FnOnce(&mut Tracker) -> bool,
    ) -> bool {
        let mut work = Some(work);
        let mut result = false;
        loop {
            self.holder.store(position, Relaxed);
            compiler_fence(SeqCst);
            // SAFETY: this is the holder now. An earlier one has left, or never goes on: `may_resume`
            // can tell on each stack that `alternate::stack` or `suspend_holder` has been told of.
            let tracker = unsafe { &mut *self.tracker.get() };
            if tracker.is_forked() {
                let began = sys::ticks();
                if tracker.start_child(began).is_none() {
                    replace(RINGLESS);
                    return false;
                }
                self.ring.set(tracker.writer.ring());
            } else if is_abandoned && work.is_some() {
                tracker.recover();
            }
            if self.deferred.load(Relaxed) != 0 {
                self.work_off_backlog(tracker);
            }
            if let Some(work) = work.take() {
                result = work(tracker);
            }
            edges::heed_mutings(self.session);
            if tracker.writer.is_closed {
                replace(OFF);
            }
            compiler_fence(SeqCst);
            self.holder.store(0, Relaxed);
            compiler_fence(SeqCst);
            if self.deferred.load(Relaxed) == 0 {
                return result;
            }
        }
    }

    #[cold]
    fn defer(&self, step: Step, position: usize, ticks: u64) -> bool {
        let is_call = matches!(step, Step::Call(_) | Step::TailCall(_) | Step::Begin(..));
        let Some(entry) = self.backlog.get(self.deferred.fetch_add(1, SeqCst)) else {
            if is_call {
                self.session.skip(Shortage::Backlog);
            }
            return false;
        };
        let deferred = Deferred {
            step,
            position,
            ticks,
        };
        // SAFETY: the entry is this hook's alone until its flag is set.
        unsafe {
            (*entry.get()).1.write(deferred);
            compiler_fence(SeqCst);
            (*entry.get()).0 = true;
        }
        self.ring.get().backlog.fetch_add(is_call.into(), Relaxed);
        true
    }

    #[cold]
    fn work_off_backlog(&self, tracker: &mut Tracker) {
        // Else a handler could add steps faster than they are recorded, or jump out of here.
        let mask = sys::block_signals(!0);
        for entry in self.backlog.iter().take(self.deferred.load(SeqCst)) {
            // SAFETY: by the invariants; no hook is writing an entry while the holder runs.
            let deferred = unsafe {
                let (is_filled, deferred) = &mut *entry.get();
                core::mem::take(is_filled).then(|| deferred.assume_init())
            };
            if let Some(deferred) = deferred {
                tracker.apply(deferred.step, deferred.position, deferred.ticks);
            }
        }
        self.deferred.store(0, SeqCst);
        self.ring.get().backlog.store(0, Relaxed);
        sys::block_signals(mask);
    }
}

/// Whether code at `position` runs in a signal handler that has interrupted the hook at `holder`.
/// If not, the handler has jumped out of it.
#[cold]
fn may_resume(holder: usize, position: usize) -> bool {
    let alternate = alternate::stack();
    match (is_on(&alternate, holder), is_on(&alternate, position)) {
        (false, true) => true,
        (true, false) => false,
        _ => position < holder,
    }
}
