// SPDX-License-Identifier: GPL-2.0-only

//! How users name tasks: by pid in their own namespace, by name and by cgroup.

use crate::{
    bindings,
    context::{PreemptDisabled, Task},
};
use kernel::{
    error::to_result,
    ffi::{c_int, c_void},
    prelude::*,
};

/// How many threads the machine has.
pub fn count() -> usize {
    // SAFETY: The function takes the RCU lock that it needs.
    unsafe { bindings::rftrace_thread_count() }
}

fn translate(pid: u32, lookup: impl Fn(i32) -> i32) -> Option<u32> {
    // SAFETY: The function only needs a current task.
    if unsafe { bindings::rftrace_in_initial_pid_namespace() } {
        return Some(pid);
    }
    u32::try_from(lookup(pid.try_into().ok()?))
        .ok()
        .filter(|&pid| pid != 0)
}

/// The initial namespace's number for what the current task calls `pid`. In another namespace the
/// task must exist.
pub fn pid_from_caller(pid: u32) -> Option<u32> {
    // SAFETY: The function takes any number.
    translate(pid, |pid| unsafe {
        bindings::rftrace_pid_from_namespace(pid)
    })
}

/// The reverse of [`pid_from_caller`].
pub fn pid_for_caller(pid: u32) -> Option<u32> {
    // SAFETY: The function takes any number.
    translate(pid, |pid| unsafe {
        bindings::rftrace_pid_to_namespace(pid)
    })
}

/// Whether a task has this number in the initial namespace.
pub fn exists(pid: u32) -> bool {
    // SAFETY: The function takes any number.
    unsafe { bindings::rftrace_pid_exists(pid as i32) }
}

/// Calls `visit` for each task but the idle ones, under the rules of a tracing callback. No instance
/// sees the calls that this makes.
pub fn for_each(mut visit: impl FnMut(Task<'_>)) {
    // SAFETY: The task is live.
    for_each_locked(|task| visit(unsafe { Task::from_raw(task) }));
}

/// Like [`for_each`]. `task_call_func` holds each task's locks, so it is live and preemption is off.
pub(crate) fn for_each_locked<F: FnMut(*mut bindings::task_struct)>(mut visit: F) {
    /// # Safety
    ///
    /// `visit` is an unshared `F`.
    unsafe extern "C" fn call<F: FnMut(*mut bindings::task_struct)>(
        task: *mut bindings::task_struct,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: `visit` is an unshared `F`.
        unsafe { (*visit.cast::<F>())(task) };
        0
    }

    let mut pid = 1;
    while pid != 0 {
        // SAFETY: `call` gets the type that it expects.
        pid = unsafe {
            bindings::rftrace_call_on_next_task(pid, Some(call::<F>), (&raw mut visit).cast())
        };
    }
}

/// A pid namespace.
///
/// # Invariants
///
/// It holds a reference on the namespace.
pub struct PidNamespace(*mut c_void);

// SAFETY: Any task can drop the reference.
unsafe impl Send for PidNamespace {}
// SAFETY: Only the namespace's level is read, which never changes.
unsafe impl Sync for PidNamespace {}

impl PidNamespace {
    /// The current task's.
    pub fn of_caller() -> Self {
        // SAFETY: The function only needs a current task that has not been reaped.
        Self(unsafe { bindings::rftrace_pid_namespace_get() })
    }

    /// A task's thread id and process id in it, or zeros if it has none there.
    #[inline(always)]
    pub fn ids_of(&self, _: PreemptDisabled<'_>, task: Task<'_>) -> (u32, u32) {
        // SAFETY: We hold the namespace, the task is live, and `PreemptDisabled`'s RCU section keeps its pids.
        let ids = unsafe { bindings::rftrace_task_ids_in(task.as_raw(), self.0) };
        (ids as u32, (ids >> 32) as u32)
    }
}

impl Drop for PidNamespace {
    fn drop(&mut self) {
        // SAFETY: The reference is ours.
        unsafe { bindings::rftrace_pid_namespace_put(self.0) };
    }
}

/// A cgroup of the v2 hierarchy.
///
/// # Invariants
///
/// It holds a reference on the cgroup.
pub struct Cgroup(*mut bindings::cgroup);

// SAFETY: Any task can drop the reference.
unsafe impl Send for Cgroup {}
// SAFETY: Only the cgroup's place in the hierarchy is read, which never changes.
unsafe impl Sync for Cgroup {}

impl Cgroup {
    /// Finds a cgroup of the current task's cgroup namespace by its directory under any mount, or
    /// else by its path in the hierarchy.
    pub fn find(path: &[u8]) -> Result<Self> {
        if path.contains(&0) {
            return Err(ENOENT);
        }
        let mut terminated = KVec::with_capacity(path.len() + 1, GFP_KERNEL)?;
        terminated.extend_from_slice(path, GFP_KERNEL)?;
        terminated.push(0, GFP_KERNEL)?;
        let mut error = 0;
        // SAFETY: The path is a C string.
        let cgroup =
            unsafe { bindings::rftrace_cgroup_get(terminated.as_ptr().cast(), &mut error) };
        to_result(error).map(|()| Self(cgroup))
    }

    /// Whether a task is in it or below it.
    #[inline(always)]
    pub fn contains(&self, _: PreemptDisabled<'_>, task: Task<'_>) -> bool {
        // SAFETY: We hold the cgroup, the task is live, and `PreemptDisabled`'s RCU section keeps its cgroup.
        unsafe { bindings::rftrace_task_under_cgroup(task.as_raw(), self.0) }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // SAFETY: The reference is ours.
        unsafe { bindings::rftrace_cgroup_put(self.0) };
    }
}
