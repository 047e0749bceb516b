// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `/proc` knows of the tasks in a trace.

use std::{fs, os::unix::fs::MetadataExt};

/// The inode number that the kernel gives to the first pid namespace.
const INITIAL_NAMESPACE: u64 = 0xefff_fffc;

/// Whether the ids in pages, which are the initial namespace's, mean the same here.
pub(crate) fn shares_ids_with_kernel() -> bool {
    // Without the file there are no namespaces.
    fs::metadata("/proc/self/ns/pid").map_or(true, |file| file.ino() == INITIAL_NAMESPACE)
}

/// The process of a thread that is still there.
pub(crate) fn process_of(thread: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{thread}/status")).ok()?;
    crate::control::field(&String::from_utf8_lossy(&status), "Tgid")?
        .try_into()
        .ok()
}
