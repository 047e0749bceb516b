// SPDX-License-Identifier: GPL-2.0-only

//! Calls whose only cost is that of tracing them; see `shim/fgraph.c`.

use crate::bindings;
use core::ptr;

/// The function that is called once in a round.
pub const OUTER: &[u8] = b"execute_in_process_context";

/// The one that is called many times inside it.
pub const INNER: &[u8] = b"noop_fsync";

/// A round of calls of [`INNER`].
#[derive(Clone, Copy)]
pub struct Calls {
    /// How many.
    pub count: u32,
    /// Whether they lie inside one of [`OUTER`].
    pub is_nested: bool,
    /// Whether fgraph counts one frame more below them than the tracer does.
    pub has_foreign_frames: bool,
}

/// The nanoseconds that a round of `calls` takes, with interrupts off.
pub fn time(calls: u32) -> u64 {
    // SAFETY: The function takes null for no stand-in, and may sleep.
    unsafe { bindings::rftrace_time_empty_calls(calls, true, ptr::null()) }
}
