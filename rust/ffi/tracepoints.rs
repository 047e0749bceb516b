// SPDX-License-Identifier: GPL-2.0-only

//! Probes on the kernel's tracepoints, which are found by name since they are not exported.
//!
//! C headers: `include/linux/tracepoint.h`, `include/trace/events/{sched,task}.h`.

use crate::{
    bindings::{self, task_struct, tracepoint},
    pinned::{self, Pinned, Task},
    symbols::c_string,
};
use kernel::{
    error::to_result,
    ffi::{c_uint, c_void},
    prelude::*,
    sync::Arc,
};

/// Hears of something between two tasks, under the same rules as a tracing callback.
pub trait Handler: Send + Sync + 'static {
    /// `from` is running, and `to` is not yet.
    fn handle(&self, cpu: Pinned<'_>, from: Task<'_>, to: Task<'_>);
}

/// A probe. Dropping it waits for the calls in progress.
///
/// # Invariants
///
/// `function` is registered on `tracepoint`, with the address of the handler as its data.
pub struct Probe<H: Handler> {
    tracepoint: *mut tracepoint,
    function: *mut c_void,
    handler: Arc<H>,
}

// SAFETY: The tracepoint is the kernel's for good, and any task can unregister from it.
unsafe impl<H: Handler> Send for Probe<H> {}

impl<H: Handler> Probe<H> {
    /// Calls `handler` with the parent and the child, before a new task first runs. The
    /// scheduler's own tracepoint for this misses io_uring's threads.
    pub fn on_fork(handler: Arc<H>) -> Result<Self> {
        // SAFETY: The function has this tracepoint's prototype.
        unsafe { Self::register(b"task_newtask", on_fork::<H> as *mut c_void, handler) }
    }

    /// Calls `handler` just before a CPU passes from one task to another.
    pub fn on_switch(handler: Arc<H>) -> Result<Self> {
        // SAFETY: The function has this tracepoint's prototype.
        unsafe { Self::register(b"sched_switch", on_switch::<H> as *mut c_void, handler) }
    }

    /// # Safety
    ///
    /// `function` has the tracepoint's prototype, and takes an `H` as its data.
    unsafe fn register(name: &[u8], function: *mut c_void, handler: Arc<H>) -> Result<Self> {
        let tracepoint = find(name).ok_or(ENOENT)?;
        // SAFETY: The caller vouches for the function. The handler is kept until `drop` has waited.
        to_result(unsafe {
            bindings::tracepoint_probe_register(tracepoint, function, data(&handler))
        })?;
        Ok(Self {
            tracepoint,
            function,
            handler,
        })
    }
}

impl<H: Handler> Drop for Probe<H> {
    fn drop(&mut self) {
        // SAFETY: The probe is registered, so this cannot fail: without memory for a shorter list,
        // the kernel puts a stub in its place.
        unsafe {
            bindings::tracepoint_probe_unregister(
                self.tracepoint,
                self.function,
                data(&self.handler),
            );
            bindings::rftrace_tracepoint_synchronize();
        }
    }
}

fn data<H>(handler: &Arc<H>) -> *mut c_void {
    (&raw const **handler).cast_mut().cast()
}

fn find(name: &[u8]) -> Option<*mut tracepoint> {
    type Search<'a> = (&'a [u8], Option<*mut tracepoint>);

    /// # Safety
    ///
    /// `search` is an unshared `Search`, and `tracepoint` is one of the kernel's.
    unsafe extern "C" fn compare(tracepoint: *mut tracepoint, search: *mut c_void) {
        // SAFETY: The caller says so, and a tracepoint's name is a string literal.
        let ((wanted, found), name) = unsafe {
            (
                &mut *search.cast::<Search<'_>>(),
                c_string((*tracepoint).name),
            )
        };
        if name == *wanted {
            *found = Some(tracepoint);
        }
    }

    let mut search: Search<'_> = (name, None);
    // SAFETY: The function passes `compare` our pointer, and does not keep it.
    unsafe { bindings::for_each_kernel_tracepoint(Some(compare), (&raw mut search).cast()) };
    search.1
}

/// # Safety
///
/// `handler` is a live `H`, and both tasks stay live during the call.
#[inline(always)]
unsafe fn call<H: Handler>(handler: *mut c_void, from: *mut task_struct, to: *mut task_struct) {
    // SAFETY: The caller says so.
    let (handler, from, to) = unsafe {
        (
            &*handler.cast::<H>(),
            Task::from_raw(from),
            Task::from_raw(to),
        )
    };
    // Newer kernels run probes with preemption on.
    Pinned::run(|cpu| handler.handle(cpu, from, to));
}

/// # Safety
///
/// As for [`call`].
unsafe extern "C" fn on_fork<H: Handler>(
    handler: *mut c_void,
    child: *mut task_struct,
    _flags: u64,
) {
    // SAFETY: The caller says so, and the current task is live.
    unsafe { call::<H>(handler, pinned::current(), child) }
}

/// # Safety
///
/// As for [`call`].
unsafe extern "C" fn on_switch<H: Handler>(
    handler: *mut c_void,
    _is_preemption: bool,
    from: *mut task_struct,
    to: *mut task_struct,
    _state: c_uint,
) {
    // SAFETY: The caller says so.
    unsafe { call::<H>(handler, from, to) }
}
