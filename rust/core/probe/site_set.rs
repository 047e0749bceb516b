// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A set of fentry sites that a callback can test in a few instructions.

use rftrace_format::{
    record::{FunctionId, FUNCTION_MASK},
    storage::{List, NoMemory, Storage},
};

const EMPTY: u32 = 0;
/// An insertion that has displaced so many keys is taken to be in a cycle.
const MAX_DISPLACEMENTS: usize = 64;

/// A cuckoo hash table that does not change. A test costs the same for every site that it lacks, so
/// that the calibration of one function holds for all.
pub struct SiteSet<S: Storage>(S::List<u32>);

impl<S: Storage> SiteSet<S> {
    /// Builds the set of these sites. It allocates, so it cannot run in a callback.
    pub fn new(sites: &[u64]) -> Result<Self, NoMemory> {
        let mut length = sites.len().saturating_mul(3).next_power_of_two();
        loop {
            let mut set = Self(List::try_filled(EMPTY, length)?);
            if sites.iter().all(|&site| set.insert(site)) {
                return Ok(set);
            }
            length = length.checked_mul(2).ok_or(NoMemory)?;
        }
    }

    /// Whether the set has this site.
    #[inline(always)]
    pub fn contains(&self, site: u64) -> bool {
        let (key, table) = (key(site), &*self.0);
        let (first, second) = self.slots(key);
        // The compiler sees that a mask keeps both indexes in a table that is not empty.
        !table.is_empty() && (table.get(first) == Some(&key) || table.get(second) == Some(&key))
    }

    /// Whether the set has this function's site.
    #[inline(always)]
    pub fn contains_function(&self, function: FunctionId) -> bool {
        self.contains(function.bits().into())
    }

    /// Returns `false`, and may lose another key, if the table is too small.
    fn insert(&mut self, site: u64) -> bool {
        if self.contains(site) {
            return true;
        }
        let mut displaced = key(site);
        let mut index = self.slots(displaced).0;
        for _ in 0..MAX_DISPLACEMENTS {
            if let Some(slot) = self.0.get_mut(index) {
                displaced = core::mem::replace(slot, displaced);
            }
            if displaced == EMPTY {
                return true;
            }
            let (first, second) = self.slots(displaced);
            index = if index == first { second } else { first };
        }
        false
    }

    #[inline(always)]
    fn slots(&self, key: u32) -> (usize, usize) {
        let hash = u64::from(key).wrapping_mul(0x9e37_79b9_7f4a_7c15) as usize;
        let mask = self.0.len().wrapping_sub(1);
        ((hash >> 42) & mask, (hash >> 21) & mask)
    }
}

/// The site's id, with ones for the bits that an id lacks. So it is never [`EMPTY`].
#[inline(always)]
fn key(site: u64) -> u32 {
    site as u32 | !FUNCTION_MASK
}
