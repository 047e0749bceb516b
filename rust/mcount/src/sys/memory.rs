// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Region`]: a mapping, which takes the place of an allocator.

use crate::{
    arch::syscall::{address, call, MADVISE, MMAP, MPROTECT, MREMAP, MSYNC, MUNMAP},
    sys::file::File,
};
use core::{ops::Range, ptr::NonNull};

pub use crate::arch::syscall::PAGE_BYTES;

const MREMAP_MAYMOVE: usize = 1;
const READ_WRITE: usize = Protection::ReadWrite as usize;

#[derive(Clone, Copy)]
pub enum Protection {
    ReadWrite = 3,
    ReadExecute = 5,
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
        const PRIVATE_ANONYMOUS_NORESERVE: usize = 0x4022;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { call(MMAP, [0, bytes, READ_WRITE, PRIVATE_ANONYMOUS_NORESERVE]) }?;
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
        // SAFETY: with an old size of zero, a shared mapping stays and the new one is elsewhere.
        // The pages that are then unmapped are the new one's.
        let start = unsafe {
            let start = call(MREMAP, [address(first), 0, offset + bytes, MREMAP_MAYMOVE])?;
            call(MUNMAP, [start, offset]);
            start + offset
        };
        NonNull::new(start as *mut u8).map(|start| Self { start, bytes })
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
        // SAFETY: the mapping is this value's own, and it lends out no references.
        let start = unsafe { call(MREMAP, arguments) }?;
        (self.start, self.bytes) = (NonNull::new(start as *mut u8)?, bytes);
        Some(())
    }

    pub fn advise(&self, advice: Advice) {
        // SAFETY: the mapping is this value's own, and it lends out no references.
        unsafe { advise(self.start(), self.bytes, advice) };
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
pub unsafe fn protect(start: *const u8, bytes: usize, protection: Protection) -> Option<usize> {
    // SAFETY: the contents stay, and by the precondition no access will fault.
    unsafe { call(MPROTECT, [address(start), bytes, protection as usize]) }
}
