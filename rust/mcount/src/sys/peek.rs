// SPDX-License-Identifier: MIT OR Apache-2.0

//! Reads memory that may not be readable, without a fault.

use crate::{
    arch::syscall::{
        address, call, call_raw, IS_SANDBOXED, PAGE_BYTES, PROCESS_VM_READV, RT_SIGPROCMASK,
    },
    sys::task,
};
use core::{ops::Range, sync::atomic::Ordering::Relaxed};

/// Whether the thread can read the page of `position`. The kernel fetches a signal mask before it
/// refuses an unknown way to apply that.
pub fn is_readable(position: usize) -> bool {
    const EINVAL: isize = -22;
    let page = position & !(PAGE_BYTES - 1);
    // SAFETY: the call fails either way, and changes nothing.
    let probe = || unsafe { call_raw(RT_SIGPROCMASK, [!0, page, 0, 8]) };
    page != 0 && !IS_SANDBOXED.load(Relaxed) && probe() == EINVAL
}

/// The value at `position`, unless that is unreadable.
///
/// # Safety
///
/// Any bytes must make a `T`, of at most a page. No thread may unmap the memory meanwhile.
pub unsafe fn value<T: Copy>(position: usize) -> Option<T> {
    let last = position.checked_add(size_of::<T>() - 1)?;
    let is_whole =
        is_readable(position) && (last / PAGE_BYTES == position / PAGE_BYTES || is_readable(last));
    // SAFETY: its pages are readable, and stay so.
    is_whole.then(|| unsafe { (position as *const T).read_unaligned() })
}

/// The values that begin at each word of `range`, with their places, until one is unreadable.
///
/// # Safety
///
/// As for [`value`].
pub unsafe fn at_each_word<T: Copy>(range: Range<usize>) -> impl Iterator<Item = (usize, T)> {
    let has_start = is_readable(range.start);
    let is_whole = move |at: &usize| {
        let last = at + size_of::<T>() - 1;
        has_start && (last % PAGE_BYTES >= size_of::<T>() || is_readable(last))
    };
    let places = range.step_by(size_of::<usize>()).take_while(is_whole);
    // SAFETY: each page on the way has been found readable, and stays so.
    places.map(|at| (at, unsafe { (at as *const T).read_unaligned() }))
}

/// Fills as much of `words` from `position` on as is readable, whatever other threads do, and says
/// how many bytes that is.
pub fn copy(position: usize, words: &mut [u64]) -> usize {
    // The kernel copies a piece whole or not at all.
    let (bytes, in_page) = (size_of_val(words), PAGE_BYTES - position % PAGE_BYTES);
    let from = [
        [position, bytes.min(in_page)],
        [
            position.wrapping_add(in_page),
            bytes.saturating_sub(in_page),
        ],
    ];
    let to = [address(words.as_mut_ptr()), bytes];
    let arguments = [
        task::tid() as usize,
        address(&to),
        1,
        address(&from),
        from.len(),
    ];
    // SAFETY: the kernel writes only to `words`.
    unsafe { call(PROCESS_VM_READV, arguments) }.unwrap_or(0)
}
