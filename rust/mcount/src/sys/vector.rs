// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Vector`]: a list that grows, without an allocator.

use crate::sys::memory::{Region, PAGE_BYTES};
use core::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
};

/// # Invariants
///
/// The region starts with `length` items. Without a region there are none.
pub struct Vector<T> {
    region: Option<Region>,
    length: usize,
    items: PhantomData<T>,
}

// SAFETY: the region is the vector's own, and holds only its items.
unsafe impl<T: Send> Send for Vector<T> {}

impl<T> Vector<T> {
    pub const fn new() -> Self {
        const { assert!(size_of::<T>() <= PAGE_BYTES) };
        Self {
            region: None,
            length: 0,
            items: PhantomData,
        }
    }

    fn start(&self) -> *mut T {
        (self.region.as_ref()).map_or(NonNull::dangling().as_ptr(), |it| it.start().cast())
    }

    /// Fails for lack of memory.
    pub fn push(&mut self, item: T) -> Option<()> {
        match &mut self.region {
            Some(region) if (self.length + 1) * size_of::<T>() > region.bytes() => region.grow()?,
            Some(_) => {}
            none => *none = Some(Region::private(PAGE_BYTES)?),
        }
        // SAFETY: the region has room for one more.
        unsafe { self.start().add(self.length).write(item) };
        self.length += 1;
        Some(())
    }

    /// Fails for lack of memory, or if `index` is beyond the end.
    pub fn insert(&mut self, index: usize, item: T) -> Option<()> {
        let moved = self.length.checked_sub(index)?;
        self.push(item)?;
        // SAFETY: all these items are in the region, and each ends up there once.
        unsafe {
            let place = self.start().add(index);
            let item = place.add(moved).read();
            place.copy_to(place.add(1), moved);
            place.write(item);
        }
        Some(())
    }

    pub fn remove(&mut self, index: usize) -> Option<T> {
        let moved = self.length.checked_sub(index + 1)?;
        self.length -= 1;
        // SAFETY: all these items are in the region, and the one that is read is overwritten.
        unsafe {
            let place = self.start().add(index);
            let item = place.read();
            place.add(1).copy_to(place, moved);
            Some(item)
        }
    }

    pub fn clear(&mut self) {
        while self
            .length
            .checked_sub(1)
            .and_then(|last| self.remove(last))
            .is_some()
        {}
    }
}

impl<T> Deref for Vector<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: by the invariants, that many are initialised.
        unsafe { slice::from_raw_parts(self.start(), self.length) }
    }
}

impl<T> DerefMut for Vector<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: by the invariants, that many are initialised.
        unsafe { slice::from_raw_parts_mut(self.start(), self.length) }
    }
}

impl<T> Drop for Vector<T> {
    fn drop(&mut self) {
        self.clear();
    }
}
