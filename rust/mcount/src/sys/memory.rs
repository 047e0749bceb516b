// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Region`]: a mapping, which takes the place of an allocator.

use crate::{
    arch::syscall::{address, call, MADVISE, MMAP, MPROTECT, MREMAP, MSYNC, MUNMAP},
    sys::file::File,
};
use core::{ops::Range, ptr::NonNull};

pub use crate::arch::syscall::PAGE_BYTES;

const MREMAP_MAYMOVE: usize = 1;
const PRIVATE_ANONYMOUS_NORESERVE: usize = 0x4022;
const READ_WRITE: usize = Protection::READ_WRITE.0;

#[derive(Clone, Copy)]
pub struct Protection(usize);

impl Protection {
    pub const READ_WRITE: Self = Self::new(true, true, false);
    pub const READ_EXECUTE: Self = Self::new(true, false, true);

    pub const fn new(read: bool, write: bool, execute: bool) -> Self {
        Self(read as usize | ((write as usize) << 1) | ((execute as usize) << 2))
    }

    pub fn with_write(self) -> Self {
        Self(self.0 | READ_WRITE)
    }

    pub fn is_readable(self) -> bool {
        self.0 & 1 != 0
    }
}

#[derive(Clone, Copy)]
pub enum Advice {
    DontDump = 16,
    WipeOnFork = 18,
    PopulateWrite = 23,
}

/// Pages that are readable and writable until this is dropped.
pub struct Region {
    start: NonNull<u8>,
    bytes: usize,
}

impl Region {
    /// Zeros, which take up no memory until they are touched.
    pub fn private(bytes: usize) -> Option<Self> {
        Self::near(0, bytes)
    }

    /// The same, at `address` if that is free.
    pub fn near(address: usize, bytes: usize) -> Option<Self> {
        // SAFETY: the kernel picks an unused address.
        let start = unsafe {
            call(
                MMAP,
                [address, bytes, READ_WRITE, PRIVATE_ANONYMOUS_NORESERVE],
            )
        }?;
        NonNull::new(start as *mut u8).map(|start| Self { start, bytes })
    }

    /// The start of a file.
    pub fn shared(file: &File, bytes: usize) -> Option<Self> {
        const MAP_SHARED: usize = 1;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { call(MMAP, [0, bytes, READ_WRITE, MAP_SHARED, file.descriptor()]) }?;
        NonNull::new(start as *mut u8).map(|start| Self { start, bytes })
    }

    /// Maps a later part of the file whose start is mapped at `first`. It needs no descriptor, which
    /// the program might have closed, and no path, which it might no longer reach.
    ///
    /// # Safety
    ///
    /// `first` must be the start of a [`Self::shared`] mapping, and `offset` a multiple of a page.
    pub unsafe fn later_part<T>(first: &T, offset: usize, bytes: usize) -> Option<Self> {
        // A mapping can be copied at a greater length, and then lose its start. Where the address
        // space is limited, that takes several steps.
        let (mut part, mut left, mut step) = (None::<Self>, offset, offset);
        while left > 0 {
            let from = part
                .as_ref()
                .map_or(address(first), |it| address(it.start()));
            step = step.min(left);
            // SAFETY: with an old size of zero, a shared mapping stays and the new one is elsewhere.
            match unsafe { call(MREMAP, [from, 0, step + bytes, MREMAP_MAYMOVE]) } {
                Some(start) => {
                    // SAFETY: the pages are the new mapping's.
                    unsafe { call(MUNMAP, [start, step]) };
                    part =
                        NonNull::new((start + step) as *mut u8).map(|start| Self { start, bytes });
                    left -= step;
                }
                None if step > bytes.max(PAGE_BYTES) => {
                    step = (step / 2).next_multiple_of(PAGE_BYTES)
                }
                None => return None,
            }
        }
        part
    }

    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is this value's own, and any bytes will do.
        unsafe { core::slice::from_raw_parts_mut(self.start(), self.bytes) }
    }

    /// Keeps the pages for ever.
    pub fn leak(self) -> *mut u8 {
        core::mem::ManuallyDrop::new(self).start()
    }

    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Doubles the size, and may move the contents.
    pub fn grow(&mut self) -> Option<()> {
        let bytes = self.bytes * 2;
        let arguments = [address(self.start()), self.bytes, bytes, MREMAP_MAYMOVE];
        // SAFETY: the mapping is this value's own, and is not borrowed.
        let start = unsafe { call(MREMAP, arguments) }?;
        (self.start, self.bytes) = (NonNull::new(start as *mut u8)?, bytes);
        Some(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { call(MUNMAP, [address(self.start()), self.bytes]) };
    }
}

pub fn is_mapped(pages: Range<usize>) -> bool {
    const MS_ASYNC: usize = 1;
    // SAFETY: with this flag, the kernel only looks up the addresses.
    unsafe { call(MSYNC, [pages.start, pages.len(), MS_ASYNC]) }.is_some()
}

/// # Safety
///
/// The pages must be the runtime's. For [`Advice::WipeOnFork`], zeros must be valid in them.
pub unsafe fn advise(start: *const u8, bytes: usize, advice: Advice) -> Option<usize> {
    // SAFETY: only that advice changes the contents, and then to zeros.
    unsafe { call(MADVISE, [address(start), bytes, advice as usize]) }
}

/// # Safety
///
/// Nothing may use the pages in a way that `protection` forbids.
pub unsafe fn protect(pages: Range<usize>, protection: Protection) -> Option<usize> {
    // SAFETY: the contents stay, and by the precondition no access will fault.
    unsafe { call(MPROTECT, [pages.start, pages.len(), protection.0]) }
}

/// Fills `bytes` at `start` with a piece of `code` at each `stride`, given that piece's address,
/// and makes them executable.
///
/// # Safety
///
/// Those must be whole pages of the runtime's, which nothing uses yet.
pub unsafe fn write_code<const N: usize>(
    start: *mut u8,
    bytes: usize,
    stride: usize,
    code: impl Fn(usize) -> [u8; N],
) -> Option<()> {
    let pages = start as usize..start as usize + bytes;
    // SAFETY: the pages are unused, and a piece is no longer than its stride.
    unsafe {
        protect(pages.clone(), Protection::READ_WRITE)?;
        for offset in (0..bytes / stride.max(N)).map(|index| index * stride.max(N)) {
            start
                .add(offset)
                .cast::<[u8; N]>()
                .write(code(pages.start + offset));
        }
        protect(pages, Protection::READ_EXECUTE).map(drop)
    }
}
