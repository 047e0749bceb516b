// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`File`]: an open descriptor.

use crate::arch::syscall::{address, call, Stat, CLOSE, LSEEK, OPEN, READ, STAT};
use core::ffi::CStr;

/// All zeros if the file cannot be reached.
pub fn stat(path: &CStr) -> Stat {
    let mut stat = Stat::default();
    // SAFETY: the path ends in a zero, and the kernel writes a `struct stat`.
    unsafe { call(STAT, [address(path), address(&raw mut stat)]) };
    stat
}

#[derive(Clone, Copy)]
pub enum Access {
    Read = 0,
    ReadWrite = 2,
}

pub struct File(usize);

impl File {
    pub fn open(path: &CStr, access: Access) -> Option<Self> {
        const O_CLOEXEC: usize = 0o2000000;
        // SAFETY: the path ends in a zero.
        unsafe { call(OPEN, [address(path), O_CLOEXEC | access as usize]) }.map(Self)
    }

    pub fn descriptor(&self) -> usize {
        self.0
    }

    pub fn read(&self, buffer: &mut [u8]) -> Option<usize> {
        // SAFETY: the kernel writes no more than the buffer's length.
        unsafe { call(READ, [self.0, address(buffer.as_mut_ptr()), buffer.len()]) }
    }

    /// Leaves the position at the end.
    pub fn size(&self) -> Option<usize> {
        const SEEK_END: usize = 2;
        // SAFETY: the call takes no pointer.
        unsafe { call(LSEEK, [self.0, 0, SEEK_END]) }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's own.
        unsafe { call(CLOSE, [self.0]) };
    }
}
