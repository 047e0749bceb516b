// SPDX-License-Identifier: GPL-2.0-only

//! Calls whose only cost is that of tracing them; see `shim/yardstick.c`.

use crate::bindings;
use core::ptr::null_mut;

/// The function that is called once in a round.
pub const OUTER: &[u8] = b"execute_in_process_context";

/// The one that is called many times inside it.
pub const INNER: &[u8] = b"noop_fsync";

/// The nanoseconds that a round of `calls` takes, with interrupts off.
pub fn time(calls: u32) -> u64 {
    // SAFETY: Without a word, the function changes nothing.
    unsafe { bindings::rftrace_time_empty_calls(calls, null_mut(), null_mut(), 0) }
}
