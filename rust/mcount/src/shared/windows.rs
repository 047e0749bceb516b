// SPDX-License-Identifier: MIT OR Apache-2.0

//! The sites and the rings, which are too large to map as a whole. A process maps each *window* on
//! them when it first needs that, and keeps it. A full-sized ring has a mapping of its own.

use crate::sys::memory::{self, Region};
use core::{
    ops::Range,
    ptr::{self, NonNull},
    sync::atomic::{AtomicPtr, AtomicU32, Ordering::*},
};
use rftrace_format::page::PAGE_BYTES;
use rftrace_session::{RingSizes, Session, Site, MAX_SITES, RINGS_OFFSET, SITES_OFFSET};

const SITES_PER_WINDOW: usize = 1 << 15;
const SITE_WINDOW_BYTES: usize = SITES_PER_WINDOW * size_of::<Site>();

const _: () = assert!(
    (SITES_OFFSET | SITE_WINDOW_BYTES | RINGS_OFFSET | PAGE_BYTES) % memory::PAGE_BYTES == 0
);

/// Null, or the start of a mapping that lasts for ever.
struct Window(AtomicPtr<u8>);

static SITES: [Window; MAX_SITES / SITES_PER_WINDOW] =
    [const { Window::new() }; MAX_SITES / SITES_PER_WINDOW];
static RINGS: [Window; RingSizes::WINDOWS] = [const { Window::new() }; RingSizes::WINDOWS];

impl Window {
    const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// `bytes` of the session's file are whole pages, and the same in each call.
    fn start(&self, session: &'static Session, bytes: Range<usize>) -> Option<NonNull<u8>> {
        if self.0.load(Acquire).is_null() {
            // SAFETY: a static session is the start of a shared mapping.
            let region = unsafe { Region::later_part(session, bytes.start, bytes.len()) }?;
            if (self
                .0
                .compare_exchange(ptr::null_mut(), region.start(), Release, Relaxed))
            .is_ok()
            {
                region.leak();
            }
        }
        NonNull::new(self.0.load(Acquire))
    }
}

/// Fails for lack of address space.
pub fn site(session: &'static Session, index: u32) -> Option<&'static Site> {
    let (window, within) = (
        index as usize / SITES_PER_WINDOW,
        index as usize % SITES_PER_WINDOW,
    );
    let first = SITES_OFFSET + window * SITE_WINDOW_BYTES;
    let start = SITES
        .get(window)?
        .start(session, first..first + SITE_WINDOW_BYTES)?;
    // SAFETY: the window holds that many sites, and any bytes make one.
    Some(unsafe { start.cast::<Site>().add(within).as_ref() })
}

/// The pages of a ring.
pub struct RingPages {
    pub start: *mut u8,
    /// A power of two.
    pub count: u32,
    _own_mapping: Option<Region>,
}

pub fn ring_pages(session: &'static Session, ring: usize) -> Option<RingPages> {
    // The first reading counts, so that a damaged session cannot lead outside a window.
    static FULL_PAGES: AtomicU32 = AtomicU32::new(0);
    let _ = FULL_PAGES.compare_exchange(0, session.ring_pages.load(Relaxed), Relaxed, Relaxed);
    let full_pages = Some(FULL_PAGES.load(Relaxed)).filter(|it| it.is_power_of_two())?;
    let sizes = RingSizes { full_pages };
    let (offset, count) = (sizes.offset(ring), sizes.pages(ring));
    let (start, own_mapping) = match sizes.window(ring) {
        Some((window, bytes)) => {
            let within = offset - bytes.start;
            (
                RINGS
                    .get(window)?
                    .start(session, bytes)?
                    .as_ptr()
                    .wrapping_add(within),
                None,
            )
        }
        None => {
            let bytes = count as usize * PAGE_BYTES;
            // SAFETY: a static session is the start of a shared mapping, and a ring is whole pages.
            let region = unsafe { Region::later_part(session, offset, bytes) }?;
            (region.start(), Some(region))
        }
    };
    Some(RingPages {
        start,
        count,
        _own_mapping: own_mapping,
    })
}
