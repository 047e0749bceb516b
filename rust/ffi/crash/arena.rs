// SPDX-License-Identifier: GPL-2.0-only

//! [`Arena`]: a static block of memory for a dump, which must not ask the kernel for any.
//!
//! It is a bump allocator. Memory comes back when the newest block is freed, and all of it when the
//! last one is.

use core::{
    cell::UnsafeCell,
    mem::MaybeUninit,
    ops::{Deref, DerefMut},
    ptr::{self, NonNull},
    slice,
    sync::atomic::{AtomicU64, Ordering},
};
use kernel::sync::Arc;
use rftrace_format::storage::{List, NoMemory, Storage};

/// A CPU's reader takes 5 KB of it. A dump that does not fit is made of fewer events.
const BYTES: usize = 512 * 1024;
const ALIGNMENT: usize = 16;

#[repr(align(16))]
struct Memory(UnsafeCell<MaybeUninit<[u8; BYTES]>>);

// SAFETY: Each byte is used through one block at a time, and `STATE` orders their handing on.
unsafe impl Sync for Memory {}

static MEMORY: Memory = Memory(UnsafeCell::new(MaybeUninit::uninit()));

/// How many blocks there are, in the upper half, and an offset above them all, in the lower.
static STATE: AtomicU64 = AtomicU64::new(0);

/// Changes the count and the offset in `STATE`, unless `change` declines. Returns the old offset.
// The new name of `fetch_update` is not stable in 1.85.
#[allow(deprecated)]
fn update(change: impl Fn(u64, usize) -> Option<(u64, usize)>) -> Option<usize> {
    let old = STATE.fetch_update(Ordering::AcqRel, Ordering::Acquire, |state| {
        let (blocks, top) = change(state >> 32, state as u32 as usize)?;
        Some((blocks << 32) | top as u64)
    });
    old.ok().map(|state| state as u32 as usize)
}

/// # Invariants
///
/// `start..end` lies in `MEMORY`, starts at a multiple of `ALIGNMENT`, and overlaps no other block.
struct Block {
    start: usize,
    end: usize,
}

impl Block {
    fn new(bytes: usize) -> Option<Self> {
        let bytes = bytes.checked_next_multiple_of(ALIGNMENT)?;
        let start =
            update(|blocks, top| (bytes <= BYTES - top).then(|| (blocks + 1, top + bytes)))?;
        Some(Self {
            start,
            end: start + bytes,
        })
    }

    fn as_ptr<T>(&self) -> *mut T {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        MEMORY.0.get().wrapping_byte_add(self.start).cast()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        update(|blocks, top| match blocks {
            ..=1 => Some((0, 0)),
            _ if top == self.end => Some((blocks - 1, self.start)),
            _ => Some((blocks - 1, top)),
        });
    }
}

/// The allocator. It takes no lock, and so works in any context.
pub struct Arena;

impl Storage for Arena {
    type List<T: 'static> = ArenaList<T>;
    type Shared<T: 'static> = Arc<T>;

    /// A dump only counts references to what exists already.
    fn share<T: 'static>(_: T) -> Result<Arc<T>, NoMemory> {
        Err(NoMemory)
    }
}

/// A vector in the arena.
///
/// # Invariants
///
/// `items` has room for `capacity` items, in `_block` if that is not 0. The first `length` are valid.
pub struct ArenaList<T> {
    items: *mut T,
    length: usize,
    capacity: usize,
    _block: Option<Block>,
}

impl<T> Default for ArenaList<T> {
    fn default() -> Self {
        Self {
            items: NonNull::dangling().as_ptr(),
            length: 0,
            capacity: 0,
            _block: None,
        }
    }
}

impl<T> Deref for ArenaList<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: By the invariant so many items are valid.
        unsafe { slice::from_raw_parts(self.items, self.length) }
    }
}

impl<T> DerefMut for ArenaList<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: By the invariant so many items are valid, and the block is this list's alone.
        unsafe { slice::from_raw_parts_mut(self.items, self.length) }
    }
}

impl<T> List<T> for ArenaList<T> {
    fn try_reserve(&mut self, additional: usize) -> Result<(), NoMemory> {
        let needed = self.length.saturating_add(additional);
        if needed > self.capacity {
            let capacity = needed.max(self.capacity.saturating_mul(2));
            let block = Block::new(capacity.saturating_mul(size_of::<T>())).ok_or(NoMemory)?;
            // SAFETY: The items are valid, and the new block is aligned, larger and elsewhere. The
            // old one is then freed without dropping them.
            unsafe { ptr::copy_nonoverlapping(self.items, block.as_ptr(), self.length) };
            (self.items, self.capacity, self._block) = (block.as_ptr(), capacity, Some(block));
        }
        Ok(())
    }

    fn try_push(&mut self, item: T) -> Result<(), NoMemory> {
        self.try_reserve(1)?;
        // SAFETY: There is room for one more item, as has just been made sure.
        unsafe { self.items.add(self.length).write(item) };
        self.length += 1;
        Ok(())
    }
}

impl<T> Drop for ArenaList<T> {
    fn drop(&mut self) {
        // SAFETY: The items are valid, and are not used again.
        unsafe { ptr::drop_in_place(&raw mut **self) };
    }
}
