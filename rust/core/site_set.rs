// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A set of fentry sites that a callback can test in a few instructions.

use crate::{
    storage::{List, NoMemory, Storage},
    table::function_id,
};

const EMPTY: u32 = 0;

/// A hash table that is at most half full, and does not change.
pub struct SiteSet<S: Storage>(S::List<u32>);

impl<S: Storage> SiteSet<S> {
    /// The set of these sites.
    pub fn new(sites: &[u64]) -> Result<Self, NoMemory> {
        let length = sites.len().saturating_mul(2).next_power_of_two();
        let mut set = Self(List::try_filled(EMPTY, length)?);
        for key in sites.iter().map(|&site| key(site)) {
            let (place, _) = set.find(key);
            *set.0.get_mut(place).ok_or(NoMemory)? = key;
        }
        Ok(set)
    }

    /// Whether it has this site.
    #[inline(always)]
    pub fn contains(&self, site: u64) -> bool {
        self.find(key(site)).1
    }

    /// Where the key is or belongs, and whether it is there.
    #[inline(always)]
    fn find(&self, key: u32) -> (usize, bool) {
        let mut place = (u64::from(key).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
        loop {
            place &= self.0.len().wrapping_sub(1);
            match self.0.get(place) {
                None | Some(&EMPTY) => return (place, false),
                Some(&found) if found == key => return (place, true),
                Some(_) => place = place.wrapping_add(1),
            }
        }
    }
}

#[inline(always)]
fn key(site: u64) -> u32 {
    function_id(site).bits() | 1
}
