// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`FloodMeter`] tells whether a thread's pages come too fast to compress, which would add half as
//! much again to what its calls cost.

use std::time::{Duration, Instant};

/// The time for a page at about a million calls a second.
const PAGE_TIME: Duration = Duration::from_micros(300);
/// A thread floods while it is this far ahead of that rate.
const FLOOD_LEAD: Duration = Duration::from_millis(10);
/// Bounds for how long a flood counts once it is over.
const MAX_LEAD: Duration = Duration::from_millis(20);

/// A leaky bucket. The size of one batch would not do: the ring's end and other threads' wake-ups
/// cut a flood into small ones.
#[derive(Default)]
pub struct FloodMeter {
    /// When the pages so far would have come, at one for each [`PAGE_TIME`].
    due: Option<Instant>,
}

impl FloodMeter {
    /// Counts a batch of pages, and says whether it is part of a flood.
    pub fn add(&mut self, pages: u32, now: Instant) -> bool {
        let earlier = self.due.map_or(Duration::ZERO, |due| due - now);
        let lead = MAX_LEAD.min(earlier + PAGE_TIME * pages);
        self.due = Some(now + lead);
        lead >= FLOOD_LEAD
    }
}

#[test]
fn a_flood_is_known_by_its_rate() {
    let floods = |batches: &[(u32, u64)]| {
        let (mut meter, start) = (FloodMeter::default(), Instant::now());
        let add = |&(pages, ms): &_| meter.add(pages, start + Duration::from_millis(ms));
        Vec::from_iter(batches.iter().map(add))
    };
    assert_eq!(floods(&[(30, 0), (30, 10), (30, 20)]), [false; 3]);
    assert_eq!(floods(&[(20, 0), (20, 1), (20, 2)]), [false, true, true]);
    assert_eq!(floods(&[(9999, 0), (3, 1), (3, 20)]), [true, true, false]);
}
