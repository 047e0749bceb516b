// SPDX-License-Identifier: GPL-2.0-only

//! A kernel thread that does a job again and again.
//!
//! C header: `include/linux/kthread.h`.

use crate::{
    bindings::{self, task_struct},
    context::Task,
};
use kernel::{
    error::to_result,
    ffi::{c_int, c_void},
    prelude::*,
    sync::Arc,
};

/// What a [`Worker`] does.
pub trait Job: Send + Sync + 'static {
    /// The thread's name.
    const NAME: &'static str = "rftrace";

    /// May sleep. Returns the milliseconds to rest before the next time.
    fn work(&self) -> u32;
}

/// The thread. Dropping it waits for the job, so the caller must hold no lock that the job takes.
///
/// # Invariants
///
/// `task` is a thread that has been given the address of `_job`, and ends only when it is stopped.
pub struct Worker<J: Job> {
    task: *mut task_struct,
    _job: Arc<J>,
}

// SAFETY: Any task can stop the thread.
unsafe impl<J: Job> Send for Worker<J> {}
// SAFETY: Any task can read the thread's id or set its priority.
unsafe impl<J: Job> Sync for Worker<J> {}

impl<J: Job> Worker<J> {
    /// Starts the thread.
    pub fn start(job: Arc<J>) -> Result<Self> {
        let (data, mut error) = ((&raw const *job).cast_mut().cast(), 0);
        let (name, length) = (J::NAME.as_ptr().cast(), J::NAME.len().try_into()?);
        // SAFETY: `run::<J>` takes a `J`, which is kept until `drop` has waited for the thread. The
        // name has that many bytes.
        let task = unsafe {
            bindings::rftrace_worker_start(Some(run::<J>), data, name, length, &mut error)
        };
        to_result(error)?;
        Ok(Self { task, _job: job })
    }

    /// Puts the thread ahead of ordinary tasks.
    pub fn raise_priority(&self) {
        // SAFETY: By the invariant the thread is still there.
        unsafe { bindings::rftrace_worker_raise_priority(self.task) };
    }

    /// Its thread id.
    pub fn pid(&self) -> u32 {
        // SAFETY: By the invariant the thread is still there.
        unsafe { Task::from_raw(self.task) }.pid()
    }
}

impl<J: Job> Drop for Worker<J> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the thread is still there.
        unsafe { bindings::rftrace_worker_stop(self.task) };
    }
}

/// # Safety
///
/// Runs as a kernel thread, and `data` is a `J` that outlives it.
unsafe extern "C" fn run<J: Job>(data: *mut c_void) -> c_int {
    // SAFETY: By the precondition the job is valid for as long as this thread runs.
    let job = unsafe { &*data.cast::<J>() };
    let mut rest = 0;
    // SAFETY: This is a kernel thread.
    while unsafe { bindings::rftrace_worker_rest(rest) } {
        rest = job.work();
    }
    0
}
