// SPDX-License-Identifier: MIT OR Apache-2.0

//! Does `mlockall` without the runtime's large mappings. Those would exceed `ulimit -l`, or else all
//! become resident.

use crate::{
    arch::{
        stubs,
        syscall::{call_raw, MLOCK2, MLOCKALL, MUNLOCKALL},
        thunks,
    },
    shared::session::INODE,
    sys::maps,
};
use core::{
    ffi::c_int,
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

const MCL_CURRENT: c_int = 1;
const MCL_FUTURE: c_int = 2;
const MCL_ONFAULT: c_int = 4;

/// Returns 0, or an error's number negated.
pub fn lock_all(flags: c_int) -> isize {
    static LOCKS_FUTURE: AtomicBool = AtomicBool::new(false);
    // SAFETY: the calls take no pointer.
    let (real, unlock_all) = unsafe {
        (
            |flags: c_int| call_raw(MLOCKALL, [flags as usize]),
            || call_raw(MUNLOCKALL, []),
        )
    };
    let has_future = flags & MCL_FUTURE != 0;
    let had_future = LOCKS_FUTURE.swap(has_future, Relaxed);
    if flags & MCL_CURRENT == 0 || flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0 {
        return real(flags);
    }
    if had_future {
        // Nothing else ends that.
        unlock_all();
    }
    match lock_current(flags & MCL_ONFAULT != 0) {
        None => real(flags),
        Some(0) if has_future => real(flags & !MCL_CURRENT),
        Some(0) => 0,
        Some(error) => {
            unlock_all();
            error
        }
    }
}

/// `None` if the mappings cannot be listed.
fn lock_current(on_fault: bool) -> Option<isize> {
    let range = |start: *mut u8, bytes| start as usize..start as usize + bytes;
    let mut own = [
        range(stubs::first_stub(), 2 * stubs::DISTANCE),
        range(thunks::first(), 2 * thunks::DISTANCE),
    ];
    if own[0].start > own[1].start {
        own.reverse();
    }
    let [low, high] = own;
    let mut error = 0;
    maps::scan(|line| {
        // The kernel's own mappings cannot be locked, and one without access has nothing to lock.
        let is_kernels = line.path.to_bytes().starts_with(b"[v");
        if is_kernels || !line.protection.is_readable() || line.inode == INODE.load(Relaxed) {
            return;
        }
        for others in [0..low.start, low.end..high.start, high.end..usize::MAX] {
            let part = line.addresses.start.max(others.start)..line.addresses.end.min(others.end);
            error = error.min(lock(part, on_fault));
        }
    })?;
    Some(error)
}

/// Fails only for the limit. Like `mlockall`, it leaves the pages that cannot be faulted in.
fn lock(pages: Range<usize>, on_fault: bool) -> isize {
    const MLOCK_ONFAULT: usize = 1;
    // SAFETY: locking changes no content.
    let lock = |flags| unsafe { call_raw(MLOCK2, [pages.start, pages.len(), flags]) };
    let result = if pages.is_empty() {
        0
    } else {
        lock(MLOCK_ONFAULT)
    };
    if result == 0 && !on_fault && !pages.is_empty() {
        lock(0);
    }
    result
}
