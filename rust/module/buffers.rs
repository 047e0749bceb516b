// SPDX-License-Identifier: GPL-2.0-only

//! Every CPU's ring as readers and settings see it: sizes, consumers and copies.

use crate::{
    clock::Clock,
    recorder::{Recorder, Ring},
    storage::{enomem, Kernel, List},
};
use core::ops::RangeInclusive;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    lane,
    page::{PAGE_BYTES, PAGE_WORDS},
    ring::{self, Consumer, Policy, Stats},
    storage::List as _,
};
use rftrace_ffi::{
    cpu::{self, Settled},
    memory::{self, Words},
    per_cpu::PerCpu,
};

pub(crate) const DEFAULT_SIZE_KB: u64 = 1408;
pub(crate) const SIZES_KB: RangeInclusive<u64> = 1..=4_000_000;

/// How often to try for a copy that writers have not overtaken.
const COPY_ATTEMPTS: usize = 3;

pub(crate) type Lane = lane::Lane<Kernel, Words>;

/// One CPU, or all of them.
#[derive(Clone, Copy)]
pub(crate) struct Cpus(pub(crate) Option<u32>);

impl Cpus {
    pub(crate) const ALL: Self = Self(None);

    fn include(self, buffer: &Buffer) -> bool {
        self.0.is_none_or(|cpu| cpu == buffer.cpu())
    }
}

/// One CPU's buffer.
pub(crate) struct Buffer {
    pub(crate) ring: Arc<Ring>,
    pub(crate) consumer: Consumer,
    pub(crate) has_reader: bool,
    size_kb: u64,
    /// Until then its ring is the smallest: many machines list far more CPUs than they will have.
    has_been_online: bool,
}

impl Buffer {
    fn cpu(&self) -> u32 {
        self.ring.cpu().into()
    }

    fn slots_for(&self, size_kb: u64) -> usize {
        match self.has_been_online {
            true => ring::slots_for(size_kb as usize * 1024),
            false => ring::MIN_SLOTS,
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        self.consumer.stats(&self.ring, &self.ring.end())
    }

    /// A reader of the ring itself, from the first event not consumed.
    pub(crate) fn lane(&self, now: u64) -> Result<Lane> {
        Lane::new(self.ring.clone(), self.consumer.cursor(), now).map_err(enomem)
    }

    /// The time of the first event not consumed.
    pub(crate) fn oldest_time(&self, now: u64) -> Result<Option<u64>> {
        Ok(self.lane(now)?.peek().map(lane::Item::time))
    }

    /// A reader of what the ring holds now, which writers cannot disturb, and its account. If there
    /// is no memory for a copy it reads the ring itself, and shows what they overwrite as gaps.
    pub(crate) fn freeze(&self, clock: &Clock) -> Result<(Lane, Stats)> {
        let cursor = self.consumer.cursor();
        let mut frozen = (self.ring.clone(), clock.now());
        for attempt in 0..COPY_ATTEMPTS {
            // Allocating is itself traced, and adds to what there is to copy.
            let in_use = self.ring.slots_in_use(&cursor);
            let slots = (in_use + in_use / 8 + 8) << attempt;
            let Ok(copy) = new_ring(self.cpu(), slots.min(self.ring.slots()), clock) else {
                break;
            };
            frozen = (copy, clock.now());
            if frozen.0.adopt(&self.ring, &cursor) {
                break;
            }
        }
        let (ring, time) = frozen;
        let lane = Lane::new(ring.clone(), cursor, time).map_err(enomem)?;
        let stats = self.consumer.stats(&ring, lane.end());
        Ok((lane, stats))
    }
}

/// The buffers of all possible CPUs, in order.
pub(crate) struct Buffers {
    all: List<Buffer>,
    policy: Policy,
}

impl Buffers {
    /// Makes the buffers, and the rings' handles for callbacks.
    pub(crate) fn new(size_kb: u64, clock: &Clock) -> Result<(Self, PerCpu<Ring>)> {
        let policy = Policy::Overwrite;
        let full_slots = ring::slots_for(size_kb as usize * 1024);
        check_memory(full_slots * cpu::online_count() as usize)?;
        let mut all = List::default();
        let rings = PerCpu::new(|cpu| {
            let has_been_online = cpu::is_online(cpu);
            let slots = if has_been_online {
                full_slots
            } else {
                ring::MIN_SLOTS
            };
            let ring = new_ring(cpu, slots, clock)?;
            ring.set_policy(policy);
            let buffer = Buffer {
                ring: ring.clone(),
                consumer: Consumer::default(),
                has_reader: false,
                size_kb,
                has_been_online,
            };
            all.try_push(buffer).map_err(enomem)?;
            Ok(ring)
        })?;
        Ok((Self { all, policy }, rings))
    }

    pub(crate) fn of(&mut self, cpus: Cpus) -> impl Iterator<Item = &mut Buffer> {
        self.all
            .iter_mut()
            .filter(move |buffer| cpus.include(buffer))
    }

    pub(crate) fn policy(&self) -> Policy {
        self.policy
    }

    pub(crate) fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
        self.all
            .iter()
            .for_each(|buffer| buffer.ring.set_policy(policy));
    }

    pub(crate) fn clear(&mut self, cpus: Cpus) {
        self.of(cpus)
            .for_each(|buffer| buffer.consumer.clear(&buffer.ring));
    }

    /// The size that the CPUs have, unless they differ.
    pub(crate) fn size_kb(&mut self, cpus: Cpus) -> Option<u64> {
        let mut sizes = self.of(cpus).map(|buffer| buffer.size_kb);
        sizes
            .next()
            .filter(|&first| sizes.all(|size| size == first))
    }

    /// Gives a CPU that is coming online its full size.
    pub(crate) fn prepare(
        &mut self,
        cpu: u32,
        recorder: &Recorder,
        settled: &Settled<'_>,
    ) -> Result {
        let cpus = Cpus(Some(cpu));
        self.of(cpus)
            .for_each(|buffer| buffer.has_been_online = true);
        let size_kb = self.size_kb(cpus).ok_or(EINVAL)?;
        self.resize(cpus, size_kb, recorder, settled)
    }

    /// Changes the size of all of `cpus` or of none. They keep their events, as far as those fit.
    /// Events that arrive while the old ones are being carried over are counted as dropped.
    pub(crate) fn resize(
        &mut self,
        cpus: Cpus,
        size_kb: u64,
        recorder: &Recorder,
        settled: &Settled<'_>,
    ) -> Result {
        let changes = || {
            let chosen = self.all.iter().filter(|buffer| cpus.include(buffer));
            let slots = chosen.map(|buffer| (buffer, buffer.slots_for(size_kb)));
            slots.filter(|(buffer, slots)| buffer.ring.slots() != *slots)
        };
        check_memory(changes().map(|(_, slots)| slots).sum())?;
        let mut rings = List::default();
        for (buffer, slots) in changes() {
            let ring = new_ring(buffer.cpu(), slots, &recorder.clock)?;
            rings.try_push((buffer.cpu(), ring)).map_err(enomem)?;
        }
        if !rings.is_empty() {
            recorder.rings.replace(&rings, settled)?;
        }

        let policy = self.policy;
        for (cpu, ring) in rings.iter() {
            for buffer in self.of(Cpus(Some(*cpu))) {
                ring.adopt(&buffer.ring, &buffer.consumer.cursor());
                ring.set_policy(policy);
                buffer.ring = ring.clone();
            }
        }
        self.of(cpus).for_each(|buffer| buffer.size_kb = size_kb);
        Ok(())
    }
}

/// Fails at once, and not after most of the memory has been taken.
fn check_memory(slots: usize) -> Result {
    let is_spare = memory::can_spare(slots.saturating_mul(PAGE_BYTES));
    is_spare.then_some(()).ok_or(ENOMEM)
}

fn new_ring(cpu: u32, slots: usize, clock: &Clock) -> Result<Arc<Ring>> {
    let words = Words::zeroed(slots * PAGE_WORDS)?;
    let ring = Ring::new(words, cpu.try_into()?, clock.timebase()).ok_or(EINVAL)?;
    Ok(Arc::new(ring, GFP_KERNEL)?)
}
