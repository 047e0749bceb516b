// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Buffers`] collects each CPU's events as pages, in order of time.

use super::{
    formats::{self, Event, MARKER},
    ring::Ring,
    FIRST_ADDRESS,
};
use crate::output::Spool;
use std::{collections::BTreeMap, mem, ops::Range};

/// User events have no CPU. They get one after all the others.
pub(super) const USER_CPU: u32 = u32::MAX;
pub(super) const MAX_CPU: u32 = 8191;

/// How many later events one can come after, and still be put in order.
const MAX_LATENESS: usize = 1 << 20;

enum Item {
    Event(Range<usize>),
    Loss(u64),
}

#[derive(Default)]
pub(super) struct Buffers {
    /// Whether events can come after later ones, as the calls do that are known by their returns.
    pub(super) must_sort: bool,
    pub(super) spool: Spool,
    rings: BTreeMap<u32, Ring>,
    /// Each with its time and its CPU.
    unsorted: Vec<(u64, u32, Item)>,
    bytes: Vec<u8>,
}

pub(super) fn ring_of(cpu: Option<u32>) -> u32 {
    cpu.map_or(USER_CPU, |cpu| cpu.min(MAX_CPU))
}

impl Buffers {
    #[inline]
    pub(super) fn event(&mut self, cpu: u32, time: u64, event: Event) {
        let start = self.bytes.len();
        event.append_to(&mut self.bytes);
        self.add(cpu, time, Item::Event(start..self.bytes.len()));
    }

    pub(super) fn kernel_event(&mut self, cpu: u32, time: u64, bytes: &[u8]) {
        let range = self.append(bytes);
        self.add(cpu, time, Item::Event(range));
    }

    /// `text` must be safe to print.
    pub(super) fn marker(&mut self, cpu: u32, time: u64, tid: u32, text: &str) {
        let event = Event {
            tail: &[formats::text(text), b"\n\0"].concat(),
            ..Event::new(&MARKER, tid, &[FIRST_ADDRESS])
        };
        self.event(cpu, time, event);
    }

    /// `time` is that of the event before the lost ones.
    pub(super) fn lose(&mut self, cpu: u32, time: u64, events: u64) {
        self.add(cpu, time, Item::Loss(events));
    }

    /// The earliest time from `time` on that keeps the CPU's events in order.
    pub(super) fn in_order(&self, cpu: u32, time: u64) -> u64 {
        (self.rings.get(&cpu)).map_or(time, |ring| time.max(ring.latest()))
    }

    /// Puts the last pages into the spool, and returns the file's CPUs.
    pub(super) fn finish(&mut self) -> Vec<u32> {
        self.store_earliest(self.unsorted.len());
        for (&cpu, ring) in &mut self.rings {
            (self.spool).put(cpu.into(), &ring.finish_page().unwrap_or_default());
        }
        let last = self
            .rings
            .range(..USER_CPU)
            .next_back()
            .map(|(cpu, _)| *cpu);
        let mut cpus: Vec<_> = last.into_iter().flat_map(|last| 0..=last).collect();
        cpus.extend((cpus.is_empty() || self.rings.contains_key(&USER_CPU)).then_some(USER_CPU));
        cpus
    }

    #[inline]
    fn add(&mut self, cpu: u32, time: u64, item: Item) {
        if !self.must_sort {
            self.store(cpu, time, item);
            return self.bytes.clear();
        }
        self.unsorted.push((time, cpu, item));
        if self.unsorted.len() >= 2 * MAX_LATENESS {
            self.store_earliest(MAX_LATENESS);
        }
    }

    fn store_earliest(&mut self, count: usize) {
        let mut items = mem::take(&mut self.unsorted);
        items.sort_by_key(|&(time, ..)| time);
        for (time, cpu, item) in items.drain(..count) {
            self.store(cpu, time, item);
        }
        let old = mem::take(&mut self.bytes);
        for (.., item) in &mut items {
            if let Item::Event(range) = item {
                *range = self.append(&old[range.clone()]);
            }
        }
        self.unsorted = items;
    }

    fn append(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    #[inline]
    fn store(&mut self, cpu: u32, time: u64, item: Item) {
        let ring = self.rings.entry(cpu).or_default();
        match item {
            Item::Loss(events) => ring.lose(events),
            Item::Event(range) => {
                if let Some(page) = ring.add(time, &self.bytes[range]) {
                    self.spool.put(cpu.into(), &page);
                }
            }
        }
    }
}
