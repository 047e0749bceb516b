// SPDX-License-Identifier: MIT OR Apache-2.0

//! The calling thread: its ids, its limits, its stack, its `errno`, and ways to sleep.

use crate::{
    arch::{
        cpu,
        syscall::{address, call, FUTEX, GETPID, GETTID, KILL, NANOSLEEP, PRCTL, PRLIMIT},
    },
    sys::environment,
};
use core::{ffi::c_int, ops::Range, slice, sync::atomic::AtomicU32};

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

/// Whether a task with this id exists, and could be signalled.
pub fn exists(tid: u32) -> bool {
    // SAFETY: the call takes no pointer, and signal 0 is not sent.
    unsafe { call(KILL, [tid as usize, 0]) }.is_some()
}

#[derive(Clone, Copy)]
pub enum Limit {
    Stack = 3,
    AddressSpace = 9,
}

/// In bytes.
pub fn limit(limit: Limit) -> u64 {
    let mut soft_and_hard = [u64::MAX; 2];
    // SAFETY: the kernel writes two words.
    unsafe {
        call(
            PRLIMIT,
            [0, limit as usize, 0, address(&raw mut soft_and_hard)],
        )
    };
    soft_and_hard[0]
}

/// The stack that the thread was given. `pthread_getattr_np` would allocate.
pub fn stack() -> Range<usize> {
    // glibc puts a thread's control block at the top of its stack, and has the start and the size of
    // that stack side by side within the block's first words.
    const SEARCHED_WORDS: usize = 256;
    const MAX_BLOCK_BYTES: usize = 64 << 10;
    const MAX_FIRST_STACK_BYTES: u64 = 1 << 36;
    let block = cpu::thread_pointer();
    // SAFETY: the block is longer than that in every version, and lasts as long as the thread.
    let words = unsafe { slice::from_raw_parts(block as *const usize, SEARCHED_WORDS) };
    let mut pairs = words.iter().zip(words.iter().skip(1));
    let own = pairs.find_map(|(&start, &bytes)| {
        let above_block = start.checked_add(bytes)?.checked_sub(block)?;
        let is_stack = 0 < bytes && bytes < start && start < block;
        (is_stack && (size_of_val(words)..MAX_BLOCK_BYTES).contains(&above_block))
            .then_some(start..block)
    });
    own.unwrap_or_else(|| {
        let end = environment::first_stack_end();
        end.saturating_sub(limit(Limit::Stack).min(MAX_FIRST_STACK_BYTES) as usize)..end
    })
}

/// Turns a system call's result into the C function's.
pub extern "C" fn with_errno(result: isize) -> isize {
    if result < 0 {
        // SAFETY: the C library returns this thread's `errno`.
        unsafe { *__errno_location() = -result as c_int };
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
