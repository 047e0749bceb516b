// SPDX-License-Identifier: MIT OR Apache-2.0

//! The calling thread: its ids, its `errno`, and ways to sleep.

use crate::arch::syscall::{address, call, FUTEX, GETPID, GETTID, NANOSLEEP, PRCTL};
use core::{ffi::c_int, sync::atomic::AtomicU32};

extern "C" {
    fn __errno_location() -> *mut c_int;
}

pub fn pid() -> u32 {
    // SAFETY: the call takes nothing.
    unsafe { call(GETPID, []) }.unwrap_or(0) as u32
}

pub fn tid() -> u32 {
    // SAFETY: the call takes nothing.
    unsafe { call(GETTID, []) }.unwrap_or(0) as u32
}

pub fn name() -> [u64; 2] {
    const PR_GET_NAME: usize = 16;
    let mut name = [0; 2];
    // SAFETY: the kernel writes 16 bytes.
    unsafe { call(PRCTL, [PR_GET_NAME, address(&raw mut name)]) };
    name
}

/// Turns a system call's result into the C function's.
pub fn with_errno(result: c_int) -> c_int {
    if result < 0 {
        // SAFETY: the C library returns this thread's `errno`.
        unsafe { *__errno_location() = -result };
    }
    result.max(-1)
}

pub fn sleep(microseconds: u64) {
    let time = [0, microseconds * 1000];
    // SAFETY: the kernel reads a `timespec`, which is two words.
    unsafe { call(NANOSLEEP, [address(&time)]) };
}

/// Sleeps while `word` holds `value`, until a wake-up, a signal or a tenth of a second.
pub fn futex_wait(word: &AtomicU32, value: u32) {
    const FUTEX_WAIT: usize = 0;
    let limit = [0_u64, 100_000_000];
    let arguments = [address(word), FUTEX_WAIT, value as usize, address(&limit)];
    // SAFETY: the kernel reads the word and a `timespec`.
    unsafe { call(FUTEX, arguments) };
}

pub fn futex_wake(word: &AtomicU32) {
    const FUTEX_WAKE: usize = 1;
    // SAFETY: the kernel only looks up the address.
    unsafe { call(FUTEX, [address(word), FUTEX_WAKE, 1]) };
}
