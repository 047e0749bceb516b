// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Compression`] decides whether to compress a thread's pages. A flood of calls takes much of a core
//! to compress, so that is done only where the core is not the program's to miss.

use std::{
    collections::HashMap,
    fs, thread,
    time::{Duration, Instant},
};

/// The time for a page at about a million calls a second.
const PAGE_TIME: Duration = Duration::from_micros(300);
/// A thread floods while it is this far ahead of that rate.
const FLOOD_LEAD: Duration = Duration::from_millis(10);
/// Bounds for how long a flood counts once it is over.
const MAX_LEAD: Duration = Duration::from_millis(20);
/// For how long a count of the running tasks holds.
const LOAD_PERIOD: Duration = Duration::from_millis(20);

pub struct Compression {
    is_forced: bool,
    /// By stream.
    meters: HashMap<u32, FloodMeter>,
    /// Whether a core was free, and until when that holds.
    load: Option<(bool, Instant)>,
}

impl Compression {
    pub fn new(is_forced: bool) -> Self {
        Self {
            is_forced,
            meters: HashMap::new(),
            load: None,
        }
    }

    /// Counts a batch of a stream's pages, and says whether to compress it.
    pub fn is_due(&mut self, stream: u32, pages: u32) -> bool {
        let now = Instant::now();
        if self.is_forced || !self.meters.entry(stream).or_default().add(pages, now) {
            return true;
        }
        let known = self.load.filter(|&(_, until)| now < until);
        let load = known.unwrap_or_else(|| (has_free_core(self.floods(now)), now + LOAD_PERIOD));
        self.load.insert(load).0
    }

    pub fn end(&mut self, stream: u32) {
        self.meters.remove(&stream);
    }

    fn floods(&self, now: Instant) -> usize {
        self.meters
            .values()
            .filter(|it| it.lead(now) >= FLOOD_LEAD)
            .count()
    }
}

/// The run may be confined to a few CPUs, and others may be using the machine.
fn has_free_core(floods: usize) -> bool {
    let allowed = thread::available_parallelism().map_or(1, |count| count.get());
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let running = load.split([' ', '/']).nth(3).and_then(|it| it.parse().ok());
    floods < allowed && running.unwrap_or(0) <= crate::switches::possible_cpus()
}

/// A leaky bucket. The size of one batch would not do: the ring's end and other threads' wake-ups
/// cut a flood into small ones.
#[derive(Default)]
struct FloodMeter {
    /// When the pages so far would have come, at one for each [`PAGE_TIME`].
    due: Option<Instant>,
}

impl FloodMeter {
    fn lead(&self, now: Instant) -> Duration {
        self.due.map_or(Duration::ZERO, |due| due - now)
    }

    /// Counts a batch of pages, and says whether it is part of a flood.
    fn add(&mut self, pages: u32, now: Instant) -> bool {
        let lead = MAX_LEAD.min(self.lead(now) + PAGE_TIME * pages);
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
