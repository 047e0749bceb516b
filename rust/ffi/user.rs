// SPDX-License-Identifier: GPL-2.0-only

//! The buffers that `read` and `write` are given. The kernel crate's differ between versions.

use crate::bindings;
use kernel::{ffi::c_ulong, prelude::*};

/// A span of user memory, and how much of it has been used. Nothing is assumed of the address.
pub struct UserBuffer {
    address: usize,
    length: usize,
    used: usize,
}

impl UserBuffer {
    pub(crate) fn new(address: usize, length: usize) -> Self {
        Self {
            address,
            length,
            used: 0,
        }
    }

    /// How many bytes have been copied.
    pub fn used(&self) -> usize {
        self.used
    }

    /// How many bytes are left.
    pub fn remaining(&self) -> usize {
        self.length - self.used
    }

    /// Copies out as much of `bytes` as fits, and returns how much that was.
    pub fn put(&mut self, bytes: &[u8]) -> Result<usize> {
        let (to, count) = self.next(bytes.len());
        // SAFETY: `bytes` is at least that long, and the function checks the user's address.
        let missed = unsafe {
            bindings::rftrace_copy_to_user(to.cast(), bytes.as_ptr().cast(), count as c_ulong)
        };
        self.advance(count, missed)
    }

    /// Copies in as much as fits into `buffer`, and returns that part of it.
    pub fn take<'a>(&mut self, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
        let (from, count) = self.next(buffer.len());
        let to = buffer.as_mut_ptr().cast();
        // SAFETY: `buffer` is at least that long, and the function checks the user's address.
        let missed = unsafe { bindings::rftrace_copy_from_user(to, from.cast(), count as c_ulong) };
        Ok(&buffer[..self.advance(count, missed)?])
    }

    /// Uses up the rest without looking at it.
    pub fn skip(&mut self) {
        self.used = self.length;
    }

    fn next(&self, wanted: usize) -> (*mut u8, usize) {
        let address = self.address.wrapping_add(self.used);
        (address as *mut u8, wanted.min(self.remaining()))
    }

    fn advance(&mut self, count: usize, missed: c_ulong) -> Result<usize> {
        if missed != 0 {
            return Err(EFAULT);
        }
        self.used += count;
        Ok(count)
    }
}
