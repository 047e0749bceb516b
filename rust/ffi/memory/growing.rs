// SPDX-License-Identifier: GPL-2.0-only

//! Words that can be appended to while callbacks use them.

use super::{VmallocBuf, PAGE_WORDS};
use crate::bindings;
use core::{
    ops::Deref,
    ptr::NonNull,
    sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering},
};
use kernel::{ffi::c_void, new_mutex, prelude::*, sync::Mutex};
use rftrace_core::util::local::StableSlice;

/// Zeroed words that any context can touch. To grow, it maps its pages and some new ones at a new
/// address. The old addresses stay valid and name the same memory, so nobody has to be waited for.
///
/// # Invariants
///
/// Every value that `start` has had maps, until the drop, at least the `length` of that time. It
/// changes before `length` does.
pub struct GrowingWords {
    start: AtomicPtr<AtomicU64>,
    length: AtomicUsize,
    memory: Pin<KBox<Mutex<Memory>>>,
}

/// The mappings go before their pages do.
struct Memory {
    mappings: KVec<Mapping>,
    blocks: KVec<VmallocBuf>,
    /// The CPU on whose node the blocks are, if only one uses them.
    cpu: Option<u32>,
}

/// # Invariants
///
/// The pointer is a result of `rftrace_map_both`.
struct Mapping(NonNull<c_void>);

// SAFETY: Any task can unmap it.
unsafe impl Send for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and its owner has lent out no words any more.
        unsafe { bindings::rftrace_unmap(self.0.as_ptr()) };
    }
}

impl GrowingWords {
    /// Allocates `length` words, like [`VmallocBuf::zeroed`].
    pub fn zeroed(length: usize) -> Result<Self> {
        Self::new(block(None, length)?, length, None)
    }

    /// Allocates `length` words, like [`VmallocBuf::near`], and later ones too.
    pub fn near(cpu: u32, length: usize) -> Result<Self> {
        Self::new(block(Some(cpu), length)?, length, Some(cpu))
    }

    /// Starts with [`VmallocBuf::per_cpu`].
    pub fn per_cpu<const WORDS: usize>() -> Result<Self> {
        let first = VmallocBuf::per_cpu::<WORDS>()?;
        let length = first.len();
        Self::new(first, length, None)
    }

    /// `first` is `length` words, rounded up to whole pages.
    fn new(first: VmallocBuf, length: usize, cpu: Option<u32>) -> Result<Self> {
        let start = AtomicPtr::new(first.as_ptr().cast_mut());
        let (mappings, mut blocks) = (KVec::new(), KVec::new());
        blocks.push(first, GFP_KERNEL)?;
        Ok(Self {
            start,
            length: AtomicUsize::new(length),
            memory: KBox::pin_init(
                new_mutex!(Memory {
                    mappings,
                    blocks,
                    cpu
                }),
                GFP_KERNEL,
            )?,
        })
    }

    /// Appends zeros until there are `length` words, or changes nothing. It may sleep.
    pub fn grow_to(&self, length: usize) -> Result {
        let mut memory = self.memory.lock();
        let mapped = self.len().next_multiple_of(PAGE_WORDS);
        if length > mapped {
            memory.mappings.reserve(1, GFP_KERNEL)?;
            memory.blocks.reserve(1, GFP_KERNEL)?;
            let block = block(memory.cpu, length - mapped)?;
            // SAFETY: Both ranges are whole pages in the vmalloc area, which `memory` keeps for
            // longer than the new mapping.
            let start = unsafe {
                bindings::rftrace_map_both(
                    self.start().cast(),
                    mapped / PAGE_WORDS,
                    block.as_ptr().cast(),
                    block.len() / PAGE_WORDS,
                )
            };
            let mapping = Mapping(NonNull::new(start).ok_or(ENOMEM)?);
            // There is room for both.
            memory.blocks.push(block, GFP_KERNEL)?;
            memory.mappings.push(mapping, GFP_KERNEL)?;
            // INVARIANT: The new mapping is kept, and is longer than any before.
            self.start.store(start.cast(), Ordering::Release);
        }
        self.length.fetch_max(length, Ordering::Release);
        Ok(())
    }
}

/// Whole pages for `length` words.
fn block(cpu: Option<u32>, length: usize) -> Result<VmallocBuf> {
    let length = length.next_multiple_of(PAGE_WORDS);
    cpu.map_or_else(
        || VmallocBuf::zeroed(length),
        |cpu| VmallocBuf::near(cpu, length),
    )
}

impl Deref for GrowingWords {
    type Target = [AtomicU64];

    #[inline(always)]
    fn deref(&self) -> &[AtomicU64] {
        let length = self.length.load(Ordering::Acquire);
        // SAFETY: `start` is read second, so by the invariant it maps that many, for as long as
        // `self` lives. They began as zeros, and are only ever used as atomics.
        unsafe { core::slice::from_raw_parts(self.start(), length) }
    }
}

// SAFETY: `length` only rises, and by the invariant `start` maps at least any earlier one.
unsafe impl StableSlice for GrowingWords {
    #[inline(always)]
    fn start(&self) -> *const AtomicU64 {
        let start = self.start.load(Ordering::Acquire);
        // SAFETY: It is the address of a mapping. Knowing that saves each callback some tests.
        unsafe { core::hint::assert_unchecked(!start.is_null()) };
        start
    }
}
