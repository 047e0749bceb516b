// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Patcher`] writes to the program's code and to its read-only tables.

use crate::sys::{
    maps,
    memory::{self, Protection},
};
use core::ops::Range;

/// It keeps the mapping of its last write writable, so writes should come grouped by mapping.
#[derive(Default)]
pub struct Patcher {
    /// With the protection to give back.
    writable: Option<(Range<usize>, Protection)>,
}

impl Patcher {
    /// Stores a `T`: at once, if that is a word at its alignment.
    ///
    /// # Safety
    ///
    /// The program must go on as before with `value` there, and its mapping must stay meanwhile.
    pub unsafe fn write<T: Copy>(&mut self, address: usize, value: T) -> Option<()> {
        self.unprotect(address)?;
        (self.writable.as_ref()).filter(|(range, _)| address + size_of::<T>() <= range.end)?;
        // SAFETY: those bytes are writable now, and the rest is the precondition.
        unsafe { (address as *mut T).write_unaligned(value) };
        Some(())
    }

    fn unprotect(&mut self, address: usize) -> Option<()> {
        if (self.writable.as_ref()).is_some_and(|(range, _)| range.contains(&address)) {
            return Some(());
        }
        self.protect();
        let (range, protection) = maps::find(address, |line| (line.addresses, line.protection))?;
        // SAFETY: this forbids nothing.
        unsafe { memory::protect(range.clone(), protection.with_write()) }?;
        self.writable = Some((range, protection));
        Some(())
    }

    fn protect(&mut self) {
        if let Some((range, protection)) = self.writable.take() {
            // SAFETY: the program had the mapping so.
            unsafe { memory::protect(range, protection) };
        }
    }
}

impl Drop for Patcher {
    fn drop(&mut self) {
        self.protect();
    }
}
