// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`ProgramTable`] finds the program of an fentry site.

use rftrace_format::storage::{List, NoMemory, Storage};

/// Sites lie within 2 GiB, so a key has this bit to spare.
const USED: u32 = 1 << 31;

/// A hash table that does not change. At most half of its slots are in use, so a search ends.
pub struct ProgramTable<S: Storage>(S::List<Slot>);

#[derive(Clone, Copy, Default)]
struct Slot {
    /// Zero if the slot is free.
    key: u32,
    program: u32,
}

impl<S: Storage> ProgramTable<S> {
    /// Builds the table of these sites, each with its program's number. It allocates, so it cannot
    /// run in a callback.
    pub fn new(bound: &[(u64, u32)]) -> Result<Self, NoMemory> {
        let length = bound.len().saturating_mul(2).next_power_of_two();
        let mut table = Self(List::try_filled(Slot::default(), length)?);
        for &(site, program) in bound {
            let (index, key) = (table.index_of(site), key(site));
            *table.0.get_mut(index).ok_or(NoMemory)? = Slot { key, program };
        }
        Ok(table)
    }

    /// The number of a site's program.
    #[inline(always)]
    pub fn get(&self, site: u64) -> Option<u32> {
        let slot = self.0.get(self.index_of(site))?;
        (slot.key != 0).then_some(slot.program)
    }

    /// The low 31 bits of each site.
    pub fn sites(&self) -> impl Iterator<Item = u64> + '_ {
        let keys = self.0.iter().filter(|slot| slot.key != 0);
        keys.map(|slot| (slot.key & !USED).into())
    }

    /// The slot that has the site, or else the one that would get it.
    #[inline(always)]
    fn index_of(&self, site: u64) -> usize {
        let (key, mask) = (key(site), self.0.len().wrapping_sub(1));
        let mut index = (u64::from(key).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize & mask;
        while (self.0.get(index)).is_some_and(|slot| slot.key != 0 && slot.key != key) {
            index = index.wrapping_add(1) & mask;
        }
        index
    }
}

#[inline(always)]
fn key(site: u64) -> u32 {
    site as u32 | USED
}
