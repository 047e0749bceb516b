// SPDX-License-Identifier: GPL-2.0-only

//! Being fair to other tasks during long work.

use crate::bindings;
use kernel::prelude::*;

/// Lets other tasks run. Fails with `EINTR` if this one is being killed.
pub fn cond_resched() -> Result {
    // SAFETY: Both functions only need a context that may sleep.
    let is_dying = unsafe {
        bindings::rftrace_cond_resched();
        bindings::rftrace_fatal_signal_pending()
    };
    if is_dying {
        return Err(EINTR);
    }
    Ok(())
}

/// Waits until no task, not even a preempted one, is still in code that it was in before and that
/// does not sleep.
pub fn synchronize_rcu_tasks() {
    // SAFETY: The function has no preconditions but that it may sleep.
    unsafe { bindings::rftrace_synchronize_rcu_tasks() }
}
