// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel functions on a waker's stack that say how it woke a task, and not why.

const PREFIXES: [&str; 11] = [
    "traceiter_",
    "wake_up",
    "swake_up",
    "signal_wake_up",
    "queue_work",
    "sock_def_",
    "rwsem_",
    "rwbase_",
    "rt_mutex_",
    "rt_spin_unlock",
    "mutex_unlock",
];

/// Whether a function belongs to the scheduler, a wait queue, a completion or a lock's release.
pub(super) fn passes_wakeups_on(label: &str) -> bool {
    let name = stem(label);
    let is_listed = matches!(
        name,
        "try_to_wake_up"
            | "rcuwait_wake_up"
            | "complete"
            | "complete_all"
            | "complete_on_current_cpu"
            | "complete_with_flags"
            | "complete_signal"
            | "child_wait_callback"
            | "pollwake"
            | "ep_poll_callback"
            | "ep_poll_safewake"
            | "wake_bit_function"
            | "wake_page_function"
            | "folio_wake_bit"
            | "folio_unlock"
            | "unlock_page"
            | "unlock_buffer"
            | "kick_pool"
            | "wakeup_softirqd"
            | "up"
            | "up_read"
            | "up_write"
            | "downgrade_write"
            | "percpu_up_write"
            | "ww_mutex_unlock"
            | "rt_read_unlock"
            | "rt_write_unlock"
    );
    is_listed || name.ends_with("_wake_function") || PREFIXES.iter().any(|it| name.starts_with(it))
}

/// Whether a function runs at the end of an interrupt, when the preemption count shows that no more.
pub(super) fn ends_interrupts(label: &str) -> bool {
    matches!(stem(label), "irq_exit" | "irq_exit_rcu")
}

/// A name without leading underscores, a clone's suffix or a module.
fn stem(label: &str) -> &str {
    let name = label.trim_start_matches('_');
    name.split(['.', ' ']).next().unwrap_or(name)
}
