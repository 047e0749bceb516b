// SPDX-License-Identifier: GPL-2.0-only

//! The Bloom filters by which the graph trampoline tells that a call needs less than others.
//!
//! They share a table of bytes. Each of the two hashes is 16 bits of the site's end, which the assembly
//! gets with one load, and has a bit of its own in the byte that it selects.

use crate::arch::{HAS_TRAMPOLINES, SITE_BYTES};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// A set of sites. Its number is the place of its four bits in each byte.
#[derive(Clone, Copy)]
pub enum SiteFilter {
    /// Other calls are turned away outside the roots.
    Roots = 0,
    /// Other calls keep the fast path while there are fetch programs.
    Programs = 4,
}

const LENGTH: usize = if HAS_TRAMPOLINES { 1 << u16::BITS } else { 0 };
/// Each hash's shift, and its bit.
const HASHES: [(u32, u8); 2] = [(0, 1), (8, 2)];
const BOTH_BITS: u8 = 3;
/// A new set is gathered so many bits further up, so that no site of both sets is ever missing.
const STAGING_SHIFT: u32 = 2;

#[export_name = "rftrace_trampoline_sites"]
static TABLE: [AtomicU8; LENGTH] = [const { AtomicU8::new(0) }; LENGTH];

/// Lets every site pass. The caller has claimed the trampoline.
pub(crate) fn pass_all() {
    let bits = (BOTH_BITS << SiteFilter::Roots as u8) | (BOTH_BITS << SiteFilter::Programs as u8);
    TABLE.iter().for_each(|byte| byte.store(bits, Relaxed));
}

/// Lets `sites` pass, and few others. The caller has claimed the trampoline.
pub(crate) fn pass_only(filter: SiteFilter, sites: impl Iterator<Item = u64>) {
    for site in sites {
        for (shift, bit) in HASHES {
            let hash = (site.wrapping_add(SITE_BYTES) >> shift) as u16;
            if let Some(byte) = TABLE.get(usize::from(hash)) {
                byte.fetch_or(bit << STAGING_SHIFT << filter as u8, Relaxed);
            }
        }
    }
    let live = BOTH_BITS << filter as u8;
    let others = !(live | (live << STAGING_SHIFT));
    for byte in &TABLE {
        let bits = byte.load(Relaxed);
        byte.store((bits & others) | ((bits >> STAGING_SHIFT) & live), Relaxed);
    }
}
