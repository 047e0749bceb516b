// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`ProgramTable`] finds the program of an fentry site.

use rftrace_format::storage::{List, NoMemory, Storage};

/// Sites lie within 2 GiB, so a key has this bit to spare.
const USED: u32 = 1 << 31;

/// An insertion that moves more sites than this has met a cycle.
const MAX_MOVES: usize = 64;

/// A cuckoo hash table that does not change. Every miss takes equally long, so a calibration knows it.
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
        let mut length = bound.len().saturating_mul(3).next_power_of_two();
        loop {
            let mut table = Self(List::try_filled(Slot::default(), length)?);
            let slot = |&(site, program): &(u64, u32)| Slot {
                key: key(site),
                program,
            };
            let add = |it: &(u64, u32)| table.get(it.0).is_some() || table.insert(slot(it));
            if bound.iter().rev().all(add) {
                return Ok(table);
            }
            length = length.checked_mul(2).ok_or(NoMemory)?;
        }
    }

    /// Returns `false` if some site is left without a slot.
    fn insert(&mut self, mut evicted: Slot) -> bool {
        let [mut index, _] = self.indexes_of(evicted.key);
        for _ in 0..MAX_MOVES {
            let Some(slot) = self.0.get_mut(index) else {
                break;
            };
            evicted = core::mem::replace(slot, evicted);
            if evicted.key == 0 {
                return true;
            }
            let [first, second] = self.indexes_of(evicted.key);
            index = if index == first { second } else { first };
        }
        false
    }

    /// The number of a site's program.
    #[inline(always)]
    pub fn get(&self, site: u64) -> Option<u32> {
        let key = key(site);
        let [first, second] = self.indexes_of(key);
        let at = |index: usize| self.0.get(index).filter(|slot| slot.key == key);
        Some(at(first).or(at(second))?.program)
    }

    /// The low 31 bits of each site.
    pub fn sites(&self) -> impl Iterator<Item = u64> + '_ {
        let keys = self.0.iter().filter(|slot| slot.key != 0);
        keys.map(|slot| (slot.key & !USED).into())
    }

    /// The two slots that a key can be in.
    #[inline(always)]
    fn indexes_of(&self, key: u32) -> [usize; 2] {
        // Sites are evenly spaced, and one multiplication would keep that pattern.
        let once = u64::from(key).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hash = (once ^ (once >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
        let mask = self.0.len().wrapping_sub(1);
        [(hash >> 40) as usize & mask, (hash >> 16) as usize & mask]
    }
}

#[inline(always)]
fn key(site: u64) -> u32 {
    site as u32 | USED
}
