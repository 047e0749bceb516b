// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Indexed`] is a list whose items are also found by a key.

use core::ops::{Deref, DerefMut};
use rftrace_format::storage::{List, NoMemory, Storage};

const EMPTY: u32 = u32::MAX;

pub(crate) struct Indexed<S: Storage, T: 'static> {
    items: S::List<T>,
    keys: S::List<u128>,
    /// A hash table of positions, at most half full.
    slots: S::List<u32>,
}

impl<S: Storage, T> Default for Indexed<S, T> {
    fn default() -> Self {
        Self {
            items: Default::default(),
            keys: Default::default(),
            slots: Default::default(),
        }
    }
}

impl<S: Storage, T> Indexed<S, T> {
    /// The position of the item with this key, which is made if there is none.
    pub(crate) fn position(
        &mut self,
        key: (u64, u64),
        make: impl FnOnce() -> T,
    ) -> Result<u32, NoMemory> {
        if self.keys.len() >= self.slots.len() / 2 {
            self.grow()?;
        }
        let key = (u128::from(key.0) << 64) | u128::from(key.1);
        let slot = self.slot(key);
        let position = self.slots.get_mut(slot).ok_or(NoMemory)?;
        if *position == EMPTY {
            self.keys.try_reserve(1)?;
            self.items.try_push(make())?;
            *position = self.keys.len() as u32;
            self.keys.try_push(key)?;
        }
        Ok(*position)
    }

    /// The slot that has the key, or the free one that it belongs in.
    fn slot(&self, key: u128) -> usize {
        const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
        let mixed = ((key >> 64) as u64).wrapping_mul(MIX).rotate_left(32) ^ key as u64;
        let mut slot = (mixed.wrapping_mul(MIX) >> 32) as usize;
        loop {
            slot &= self.slots.len().wrapping_sub(1);
            let position = self.slots.get(slot).map_or(EMPTY, |&position| position);
            if self
                .keys
                .get(position as usize)
                .is_none_or(|&found| found == key)
            {
                return slot;
            }
            slot = slot.wrapping_add(1);
        }
    }

    fn grow(&mut self) -> Result<(), NoMemory> {
        self.slots = List::try_filled(EMPTY, self.slots.len().saturating_mul(2).max(64))?;
        for (position, &key) in (0..EMPTY).zip(self.keys.iter()) {
            let slot = self.slot(key);
            *self.slots.get_mut(slot).ok_or(NoMemory)? = position;
        }
        Ok(())
    }
}

impl<S: Storage, T> Deref for Indexed<S, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<S: Storage, T> DerefMut for Indexed<S, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}
