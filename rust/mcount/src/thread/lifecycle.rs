// SPDX-License-Identifier: MIT OR Apache-2.0

//! Gives a thread its state at its first call, and frees that at its end.
//!
//! ```text
//! New -+-> Off        there is no recorder
//!      +-> NoRing     there is no ring or no memory
//!      +-> Sandboxed  the process has forbidden itself what the runtime needs; also from traced
//!      +-> Dormant    the recording has yet to start; then as from New
//!      +-> traced -+-> Off       the recorder has gone
//!                  +-> New       a round of key destructors is over
//!                  +-> Exited    the last round is over
//! ```

use crate::{
    arch::{cpu, syscall::IS_SANDBOXED},
    shared::{
        lock::{exclusive, Exclusive},
        session::{self, LOST_CALLS, SESSION},
        tls::{self, SavedTls, ThreadHeader, Untraced},
    },
    sys::{
        signal::{with_signals_blocked, SignalsBlocked},
        task,
    },
    thread::{calibration, costs::Costs, Thread},
    tracker::{self, OpenCalls, Tracker},
    writer::Writer,
};
use core::{
    ffi::{c_int, c_uint, c_void},
    ops::Range,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};
use rftrace_session::{LossReason, Session};

/// glibc allocates memory for the values of later keys, which a signal handler must not do.
const PREALLOCATED_KEYS: c_uint = 32;
const NO_KEY: c_uint = c_uint::MAX;
/// The pthread key whose destructor tells of a thread's end. It is set under the process lock.
static EXIT_KEY: AtomicU32 = AtomicU32::new(NO_KEY);

extern "C" {
    fn pthread_key_create(key: *mut c_uint, destructor: unsafe extern "C" fn(*mut c_void))
        -> c_int;
    fn pthread_key_delete(key: c_uint) -> c_int;
    fn pthread_getspecific(key: c_uint) -> *mut c_void;
    fn pthread_setspecific(key: c_uint, value: *const c_void) -> c_int;
}

/// For a thread that is making a call: the session, unless the call is of no interest or is lost.
#[inline]
pub fn session_for_call() -> Option<&'static Session> {
    if tls::is(Untraced::New) {
        start();
    }
    match tls::get() {
        Err(Untraced::Off) => {}
        Err(Untraced::NoRing) => match LOST_CALLS.get() {
            Some(count) => _ = count.fetch_add(1, Relaxed),
            None => SESSION.get()?.lose_call(LossReason::Rings),
        },
        Err(Untraced::Exited) => SESSION.get()?.lose_call(LossReason::ThreadExited),
        Err(Untraced::Sandboxed) => SESSION.get()?.lose_call(LossReason::Sandbox),
        // Such a thread may not read the clock.
        Err(_) if IS_SANDBOXED.load(Relaxed) => SESSION.get()?.lose_call(LossReason::Sandbox),
        _ => return SESSION.get(),
    }
    None
}

/// The session, unless this thread may hold the process lock, or may make no system call.
pub fn session_unless_off() -> Option<&'static Session> {
    SESSION
        .get()
        .filter(|_| !IS_SANDBOXED.load(Relaxed) && !tls::is(Untraced::Off))
}

/// Starts tracing the thread, if it is new and there is a recorder.
#[cold]
pub fn start() {
    start_on(task::stack);
}

/// The same, for a task whose own stack is `stack()`.
pub fn start_on(stack: impl FnOnce() -> Range<usize>) {
    if IS_SANDBOXED.load(Relaxed) {
        return;
    }
    let began = cpu::ticks();
    with_signals_blocked(|blocked| {
        if tls::is(Untraced::New) {
            match first_state(stack, blocked) {
                // SAFETY: the state is new, and `Thread::destroy` takes it out before freeing it.
                Ok(thread) => unsafe { tls::set_traced(thread) },
                Err(state) => tls::set(state),
            }
            tls::note_runtime_work(began);
        }
    });
}

fn first_state(
    stack: impl FnOnce() -> Range<usize>,
    blocked: &SignalsBlocked,
) -> Result<*const ThreadHeader, Untraced> {
    let session = exclusive(|lock| {
        let session = session::attach(lock)?;
        create_exit_key(lock);
        arm_exit_key(1);
        Some(session)
    });
    match session {
        Some(session) if session.is_dormant.load(Relaxed) != 0 => Err(Untraced::Dormant),
        Some(session) if session.has_recorder() => {
            calibration::calibrate(session, blocked);
            create(session, stack()).ok_or(Untraced::NoRing)
        }
        None if LOST_CALLS.get().is_some() => Err(Untraced::NoRing),
        _ => Err(Untraced::Off),
    }
}

fn create(session: &'static Session, stack: Range<usize>) -> Option<*const ThreadHeader> {
    let calls = OpenCalls::new(session, tracker::new_stack(session)?, Writer::new(session)?);
    let tracker = Tracker::new(calls, stack, session.records_values.load(Relaxed) != 0);
    Thread::create(tracker, Costs::new(session))
}

/// Starts tracing the thread if it is dormant, and returns it then.
pub fn start_dormant(_: &SignalsBlocked) -> Option<&'static Thread> {
    if !tls::is(Untraced::Dormant) {
        return None;
    }
    tls::set(Untraced::New);
    start();
    Thread::current()
}

/// Takes the last of the preallocated keys. The program's keys then keep their numbers, and so do
/// those of a second C library from `dlmopen`, which shares the threads' values but not the table.
pub fn create_exit_key(_: &Exclusive<'_>) {
    if EXIT_KEY.load(Relaxed) != NO_KEY {
        return;
    }
    let mut keys = [NO_KEY; PREALLOCATED_KEYS as usize];
    for key in &mut keys {
        // SAFETY: the pointer is valid, and the library is never unloaded.
        unsafe { pthread_key_create(key, at_thread_exit) };
    }
    let last = keys
        .iter()
        .copied()
        .filter(|&key| key < PREALLOCATED_KEYS)
        .max();
    for key in keys
        .into_iter()
        .filter(|&key| key != NO_KEY && Some(key) != last)
    {
        // SAFETY: the key exists, and nothing has used it.
        unsafe { pthread_key_delete(key) };
    }
    EXIT_KEY.store(last.unwrap_or(PREALLOCATED_KEYS), Relaxed);
}

/// Has [`at_thread_exit`] called with `round`, unless a call is due already.
fn arm_exit_key(round: usize) {
    let key = EXIT_KEY.load(Relaxed);
    // SAFETY: such a key exists, and its value is never taken for an address.
    unsafe {
        if key < PREALLOCATED_KEYS && pthread_getspecific(key).is_null() {
            pthread_setspecific(key, round as *const c_void);
        }
    }
}

/// # Safety
///
/// The thread must be ending, so that it returns to no hook.
unsafe extern "C" fn at_thread_exit(round: *mut c_void) {
    const PTHREAD_DESTRUCTOR_ITERATIONS: usize = 4;
    // SAFETY: the thread is ending.
    with_signals_blocked(|blocked| unsafe {
        if (round as usize) < PTHREAD_DESTRUCTOR_ITERATIONS {
            // Later destructors may make calls, which start afresh.
            end(Untraced::New, blocked);
            arm_exit_key(round as usize + 1);
        } else {
            // glibc goes on to call `free`, which may be the program's.
            end(Untraced::Exited, blocked);
        }
    });
}

/// Closes the task's open calls, frees its state and puts `successor` in its place.
///
/// # Safety
///
/// The task must return to no hook.
pub unsafe fn end(successor: Untraced, _: &SignalsBlocked) {
    // SAFETY: no hook goes on, so none uses the state again.
    unsafe {
        if let Some(thread) = Thread::current() {
            thread.finish();
        }
        Thread::destroy(successor);
    }
}

/// Forgets the state that a child has copied from its parent, for one that starts on a new stack.
///
/// # Safety
///
/// The child must return to no hook.
pub unsafe fn forget_parent(_: &SignalsBlocked) {
    if Thread::current().is_some() {
        // SAFETY: no hook goes on, so none uses the state again.
        unsafe { Thread::destroy(Untraced::New) };
    }
}

/// Hides the thread's state from a `vfork` child, which shares the thread-local word.
pub fn before_vfork() -> SavedTls {
    SavedTls::replace(if tls::is(Untraced::Off) {
        Untraced::Off
    } else {
        Untraced::New
    })
}

/// Frees the state that the child has left behind, and gives the parent its own again.
///
/// # Safety
///
/// The child must have exited or called `execve`.
pub unsafe fn after_vfork(parent: SavedTls) {
    // SAFETY: only the child had references to the state that is in the word now.
    unsafe { Thread::destroy(Untraced::Off) };
    parent.restore();
}
