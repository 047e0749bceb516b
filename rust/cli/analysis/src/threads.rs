// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the readers' worker threads share.

use std::{
    sync::{Mutex, MutexGuard},
    thread,
};

/// How many cores the calling thread may use, besides the one that it is on.
pub(crate) fn spare_cores() -> usize {
    thread::available_parallelism().map_or(0, |cores| cores.get() - 1)
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("another thread has panicked")
}
