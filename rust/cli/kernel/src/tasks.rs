// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `/proc` knows of a task.

use std::fs;

/// The process of a thread that is still there.
pub(crate) fn process_of(thread: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    crate::tracer_dir::field(&String::from_utf8_lossy(&status), "Tgid")?
        .try_into()
        .ok()
}
