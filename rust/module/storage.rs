// SPDX-License-Identifier: GPL-2.0-only

//! The kernel's allocators, as `rftrace_core` wants them.

use core::ops::{Deref, DerefMut};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::read::text::{Output, MAX_LINE_BYTES};
use rftrace_format::storage::{self, NoMemory, Storage};

/// `kvmalloc`, in a context that may sleep.
pub(crate) struct Kernel;

impl Storage for Kernel {
    type List<T: 'static> = List<T>;
    type Shared<T: 'static> = Arc<T>;

    fn share<T: 'static>(value: T) -> Result<Arc<T>, NoMemory> {
        Arc::new(value, GFP_KERNEL).or(Err(NoMemory))
    }
}

/// A vector.
pub(crate) struct List<T>(KVVec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(KVVec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> storage::List<T> for List<T> {
    fn try_reserve(&mut self, additional: usize) -> Result<(), NoMemory> {
        self.0.reserve(additional, GFP_KERNEL).or(Err(NoMemory))
    }

    fn try_push(&mut self, item: T) -> Result<(), NoMemory> {
        self.0.push(item, GFP_KERNEL).or(Err(NoMemory))
    }
}

/// For `map_err`: neither error type is this crate's, so `?` cannot convert.
pub(crate) fn enomem(_: NoMemory) -> Error {
    ENOMEM
}

/// Text that grows.
#[derive(Default)]
pub(crate) struct Text {
    buffer: List<u8>,
    length: usize,
}

impl Text {
    /// Makes room for the next [`Self::print`] to append this much, and not to fail.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, bytes: usize) -> Result {
        match (self.length + bytes).checked_sub(self.buffer.len()) {
            None => Ok(()),
            Some(missing) => self.grow(missing),
        }
    }

    /// In steps, or each row would lengthen it by its own few bytes.
    #[cold]
    #[inline(never)]
    fn grow(&mut self, missing: usize) -> Result {
        // A slice is copied in words, and `extend_with` goes byte by byte.
        static STEP: [u8; 4096] = [0; 4096];
        for _ in 0..=missing.div_ceil(STEP.len()) {
            self.buffer.0.extend_from_slice(&STEP, GFP_KERNEL)?;
        }
        Ok(())
    }

    /// Appends up to [`MAX_LINE_BYTES`], or what has been reserved.
    pub(crate) fn print(&mut self, print: impl FnOnce(&mut Output<'_>)) -> Result {
        self.reserve(MAX_LINE_BYTES)?;
        let mut out = Output::new(&mut self.buffer[self.length..]);
        print(&mut out);
        self.length += out.written();
        Ok(())
    }

    /// Appends a line.
    pub(crate) fn line(&mut self, line: core::fmt::Arguments<'_>) -> Result {
        self.print(|out| {
            // An `Output` never fails.
            let _ = core::fmt::write(out, line);
            out.byte(b'\n');
        })
    }

    pub(crate) fn clear(&mut self) {
        self.length = 0;
    }
}

impl Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}
