// SPDX-License-Identifier: GPL-2.0-only

//! Large allocations, whose size a user chooses.

mod growing;

pub use growing::GrowingWords;

use crate::{bindings, cpu};
use core::{
    ops::Deref,
    ptr::NonNull,
    sync::atomic::{AtomicU64, AtomicU8},
};
use kernel::{ffi::c_void, page::PAGE_SIZE, prelude::*};
use rftrace_core::util::local::StableSlice;

/// The length of a page, which is the least that can lie on a NUMA node of its own.
pub const PAGE_WORDS: usize = PAGE_SIZE / 8;

/// Whether `bytes` can be had without squeezing the rest of the system: an eighth of the available
/// memory must remain.
pub fn can_spare(bytes: usize) -> bool {
    let pages = available_pages();
    bytes.div_ceil(PAGE_SIZE) <= pages - pages / 8
}

/// Whether an eighth of all memory would still be available after taking `bytes`.
pub fn leaves_plenty(bytes: usize) -> bool {
    let total = total_bytes() / PAGE_SIZE;
    available_pages().saturating_sub(bytes.div_ceil(PAGE_SIZE)) >= total / 8
}

/// The machine's memory.
pub fn total_bytes() -> usize {
    // SAFETY: The function only reads a counter.
    unsafe { bindings::rftrace_total_pages() * PAGE_SIZE }
}

fn available_pages() -> usize {
    // SAFETY: The function only reads counters.
    usize::try_from(unsafe { bindings::si_mem_available() }).unwrap_or(0)
}

/// Zeroed words that any context can touch, also an NMI.
///
/// # Invariants
///
/// The words are a whole allocation of one of the `rftrace_alloc_zeroed_pages` functions.
pub struct VmallocBuf {
    start: NonNull<AtomicU64>,
    length: usize,
}

// SAFETY: It owns atomics, and any task can free them.
unsafe impl Send for VmallocBuf {}
// SAFETY: It shares only atomics.
unsafe impl Sync for VmallocBuf {}

impl VmallocBuf {
    /// Where assembly finds the pointer to the words.
    pub const START_OFFSET: usize = core::mem::offset_of!(Self, start);

    /// Allocates `length` words, or fails with `ENOMEM` before the OOM killer would wake.
    pub fn zeroed(length: usize) -> Result<Self> {
        // SAFETY: The size is not zero.
        Self::allocate(length, |bytes| unsafe {
            bindings::rftrace_alloc_zeroed_pages(bytes)
        })
    }

    /// The same, on the NUMA node of `cpu` if that has room.
    pub fn near(cpu: u32, length: usize) -> Result<Self> {
        // SAFETY: The size is not zero, and the function takes any number for a CPU.
        Self::allocate(length, |bytes| unsafe {
            bindings::rftrace_alloc_zeroed_pages_near(bytes, cpu)
        })
    }

    /// Allocates `WORDS` for each CPU number in turn, each part like [`Self::near`]. A page that
    /// several parts share is near the first.
    pub fn per_cpu<const WORDS: usize>() -> Result<Self> {
        let length = WORDS.saturating_mul(cpu::id_limit() as usize);
        // SAFETY: The size is not zero, and these parts make it up.
        Self::allocate(length, |_| unsafe {
            bindings::rftrace_alloc_zeroed_pages_per_cpu(WORDS * 8)
        })
    }

    /// `allocate` is given a size that is not zero, and returns null or so many zeroed bytes.
    fn allocate(length: usize, allocate: impl FnOnce(usize) -> *mut c_void) -> Result<Self> {
        let bytes = length.checked_mul(8).filter(|&bytes| can_spare(bytes));
        let bytes = bytes.filter(|&bytes| bytes > 0).ok_or(ENOMEM)?;
        let start = NonNull::new(allocate(bytes).cast()).ok_or(ENOMEM)?;
        Ok(Self { start, length })
    }
}

impl Deref for VmallocBuf {
    type Target = [AtomicU64];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: The allocation is page-aligned, this long, and zeroed, and lives as long as `self`.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

// SAFETY: The slice is fixed when it is allocated.
unsafe impl StableSlice for VmallocBuf {}

impl Drop for VmallocBuf {
    fn drop(&mut self) {
        // SAFETY: The allocation is ours, and is not used again.
        unsafe { bindings::rftrace_free_pages(self.start.as_ptr().cast()) };
    }
}

/// Like [`VmallocBuf`], but bytes, and so many that the compiler can see an index to be in bounds.
///
/// # Invariants
///
/// The words take at least `N` bytes, and are never used as words.
pub struct Bytes<const N: usize>(VmallocBuf);

impl<const N: usize> Bytes<N> {
    /// Allocates them.
    pub fn zeroed() -> Result<Self> {
        VmallocBuf::zeroed(N.div_ceil(8)).map(Self)
    }
}

impl<const N: usize> Deref for Bytes<N> {
    type Target = [AtomicU8; N];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        // SAFETY: By the invariant there are that many, and all accesses to them have one size.
        unsafe { self.0.start.cast().as_ref() }
    }
}
