// SPDX-License-Identifier: GPL-2.0-only

//! Every CPU's two buffers, the live one and the snapshot, and their sizes.

mod buffer;

pub(crate) use buffer::{Buffer, CpuIter};

use crate::{
    recorder::{Recorder, Ring},
    storage::{enomem, List},
};
use buffer::new_ring;
use core::ops::RangeInclusive;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::probe::ring::{self, Policy, Stats};
use rftrace_ffi::{
    cpu::{self, Settled},
    memory,
    per_cpu::{PerCpuPair, Side},
};
use rftrace_format::{clock::Timebase, page::PAGE_BYTES, storage::List as _};

pub(crate) const DEFAULT_SIZE_KB: u64 = 1408;
pub(crate) const SIZES_KB: RangeInclusive<u64> = 1..=4_000_000;

/// One CPU, or all of them.
#[derive(Clone, Copy)]
pub(crate) struct Cpus(pub(crate) Option<u32>);

impl Cpus {
    pub(crate) const ALL: Self = Self(None);

    fn include(self, cpu: &Cpu) -> bool {
        self.0.is_none_or(|number| number == cpu.number)
    }
}

/// What a buffer is for at the moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Live,
    Snapshot,
}

struct Cpu {
    number: u32,
    sides: [Buffer; 2],
    size_kb: u64,
    /// Until then its rings are the smallest: many machines list far more CPUs than they will have.
    has_been_online: bool,
    has_reader: bool,
}

/// The buffers of all possible CPUs, in order.
pub(crate) struct Buffers {
    cpus: List<Cpu>,
    /// As of the latest [`Self::catch_up`].
    live: Side,
    /// Without one, the idle side's rings are the smallest.
    has_snapshot: bool,
    policy: Policy,
}

impl Buffers {
    /// Makes the buffers, and the rings' handles for callbacks.
    pub(crate) fn new(size_kb: u64, timebase: Timebase) -> Result<(Self, PerCpuPair<Ring>)> {
        let mut this = Self {
            cpus: List::default(),
            live: Side::First,
            has_snapshot: false,
            policy: Policy::Overwrite,
        };
        check_memory(slots(size_kb, true) * cpu::online_count() as usize)?;
        let rings = PerCpuPair::new(|number| {
            let has_been_online = cpu::is_online(number);
            let live = new_ring(number, slots(size_kb, has_been_online), timebase)?;
            let rings = [live, new_ring(number, slots(size_kb, false), timebase)?];
            let cpu = Cpu {
                number,
                sides: rings.clone().map(Buffer::new),
                size_kb,
                has_been_online,
                has_reader: false,
            };
            this.cpus.try_push(cpu).map_err(enomem)?;
            Ok(rings)
        })?;
        this.set_policy(this.policy);
        Ok((this, rings))
    }

    /// Takes note of the snapshots that callbacks have taken.
    pub(crate) fn catch_up(&mut self, recorder: &Recorder) {
        self.live = recorder.rings.live_side();
        self.all()
            .for_each(|buffer| buffer.consumer.catch_up(&buffer.ring));
    }

    /// Runs `look` with the sides in one role throughout. It is first tried without holding off the
    /// callbacks' snapshots, which would be missed.
    pub(crate) fn steadily<R>(
        &mut self,
        recorder: &Recorder,
        mut look: impl FnMut(&mut Self) -> R,
    ) -> R {
        let mut attempt = |this: &mut Self| {
            this.catch_up(recorder);
            look(this)
        };
        let result = recorder.unless_snapshot(|| attempt(self));
        result.unwrap_or_else(|| recorder.without_snapshots(|| (self.has_snapshot, attempt(self))))
    }

    /// See [`Recorder::set_live_author`].
    pub(crate) fn set_author(&mut self, author: Option<u8>, recorder: &Recorder) {
        recorder.without_snapshots(|| (self.has_snapshot, recorder.set_live_author(author)));
    }

    pub(crate) fn all(&mut self) -> impl Iterator<Item = &mut Buffer> {
        self.cpus.iter_mut().flat_map(|cpu| &mut cpu.sides)
    }

    pub(crate) fn of(&mut self, role: Role, cpus: Cpus) -> impl Iterator<Item = &mut Buffer> {
        let side = match role {
            Role::Live => self.live,
            Role::Snapshot => self.live.other(),
        };
        self.chosen(cpus)
            .map(move |cpu| &mut cpu.sides[side as usize])
    }

    /// Readers of what the CPUs' buffers hold now, and their joint account.
    pub(crate) fn freeze(
        &mut self,
        role: Role,
        cpus: Cpus,
        recorder: &Recorder,
    ) -> Result<(List<CpuIter>, Stats)> {
        let (mut lanes, mut stats) = (List::default(), Stats::default());
        for buffer in self.of(role, cpus) {
            let (lane, own) = buffer.freeze(recorder)?;
            lanes.try_push(lane).map_err(enomem)?;
            stats = stats.plus(&own);
        }
        Ok((lanes, stats))
    }

    fn chosen(&mut self, cpus: Cpus) -> impl Iterator<Item = &mut Cpu> {
        self.cpus.iter_mut().filter(move |cpu| cpus.include(cpu))
    }

    /// Takes the sole right to consume the CPUs' events.
    pub(crate) fn claim(&mut self, cpus: Cpus) -> Result {
        if self.chosen(cpus).any(|cpu| cpu.has_reader) {
            return Err(EBUSY);
        }
        self.chosen(cpus).for_each(|cpu| cpu.has_reader = true);
        Ok(())
    }

    pub(crate) fn has_reader(&self) -> bool {
        self.cpus.iter().any(|cpu| cpu.has_reader)
    }

    pub(crate) fn unclaim(&mut self, cpus: Cpus) {
        self.chosen(cpus).for_each(|cpu| cpu.has_reader = false);
    }

    pub(crate) fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
        self.all().for_each(|buffer| buffer.ring.set_policy(policy));
    }

    pub(crate) fn clear(&mut self, role: Role, cpus: Cpus, recorder: &Recorder) {
        self.of(role, cpus)
            .for_each(|buffer| buffer.clear(recorder));
    }

    /// The size that the CPUs have, unless they differ.
    pub(crate) fn size_kb(&mut self, cpus: Cpus) -> Option<u64> {
        let mut sizes = self.chosen(cpus).map(|cpu| cpu.size_kb);
        sizes
            .next()
            .filter(|&first| sizes.all(|size| size == first))
    }

    pub(crate) fn has_snapshot(&self) -> bool {
        self.has_snapshot
    }

    /// Gives a CPU that is coming online its full size.
    pub(crate) fn prepare(
        &mut self,
        number: u32,
        recorder: &Recorder,
        settled: &Settled<'_>,
    ) -> Result {
        self.chosen(Cpus(Some(number)))
            .for_each(|cpu| cpu.has_been_online = true);
        self.reshape(|cpu| cpu.size_kb, self.has_snapshot, recorder, settled)
    }

    pub(crate) fn resize(
        &mut self,
        cpus: Cpus,
        size_kb: u64,
        recorder: &Recorder,
        settled: &Settled<'_>,
    ) -> Result {
        let size_kb = |cpu: &Cpu| {
            if cpus.include(cpu) {
                size_kb
            } else {
                cpu.size_kb
            }
        };
        self.reshape(size_kb, self.has_snapshot, recorder, settled)
    }

    /// Allocates or frees the snapshot.
    pub(crate) fn keep_snapshot(
        &mut self,
        keeps: bool,
        recorder: &Recorder,
        settled: &Settled<'_>,
    ) -> Result {
        self.reshape(|cpu| cpu.size_kb, keeps, recorder, settled)?;
        if !keeps {
            self.clear(Role::Snapshot, Cpus::ALL, recorder);
        }
        Ok(())
    }

    /// Changes all the sizes or none.
    fn reshape(
        &mut self,
        size_kb: impl Fn(&Cpu) -> u64,
        has_snapshot: bool,
        recorder: &Recorder,
        settled: &Settled<'_>,
    ) -> Result {
        // The sides must keep their roles meanwhile, and a restart of a new ring would be lost.
        recorder.without_snapshots(|| {
            self.catch_up(recorder);
            let result = self
                .new_rings(&size_kb, has_snapshot, recorder.timebase)
                .and_then(|rings| {
                    self.install(&rings, recorder, settled)?;
                    self.cpus
                        .iter_mut()
                        .for_each(|cpu| cpu.size_kb = size_kb(cpu));
                    self.has_snapshot = has_snapshot;
                    Ok(())
                });
            (self.has_snapshot, result)
        })
    }

    /// A ring for each buffer whose size is to change.
    fn new_rings(
        &self,
        size_kb: impl Fn(&Cpu) -> u64,
        has_snapshot: bool,
        timebase: Timebase,
    ) -> Result<List<(Side, u32, Arc<Ring>)>> {
        let changes = || {
            let sides = self
                .cpus
                .iter()
                .flat_map(|cpu| Side::BOTH.map(|side| (cpu, side)));
            sides.filter_map(|(cpu, side)| {
                let is_used = cpu.has_been_online && (has_snapshot || side == self.live);
                let slots = slots(size_kb(cpu), is_used);
                (cpu.sides[side as usize].ring.slots() != slots)
                    .then_some((side, cpu.number, slots))
            })
        };
        check_memory(changes().map(|(.., slots)| slots).sum())?;
        let mut rings = List::default();
        for (side, cpu, slots) in changes() {
            rings
                .try_push((side, cpu, new_ring(cpu, slots, timebase)?))
                .map_err(enomem)?;
        }
        Ok(rings)
    }

    /// The buffers keep their events, as far as those fit. Events that arrive while the old ones are
    /// being carried over are counted as dropped.
    fn install(
        &mut self,
        rings: &[(Side, u32, Arc<Ring>)],
        recorder: &Recorder,
        settled: &Settled<'_>,
    ) -> Result {
        if !rings.is_empty() {
            recorder.rings.replace(rings, settled)?;
        }
        let policy = self.policy;
        for (side, number, ring) in rings {
            for cpu in self.chosen(Cpus(Some(*number))) {
                let buffer = &mut cpu.sides[*side as usize];
                ring.adopt(&buffer.ring, &buffer.consumer.cursor());
                ring.set_policy(policy);
                buffer.ring = ring.clone();
            }
        }
        Ok(())
    }
}

fn slots(size_kb: u64, is_used: bool) -> usize {
    ring::slots_for(if is_used { size_kb as usize * 1024 } else { 0 })
}

/// Fails at once, and not after most of the memory has been taken.
fn check_memory(slots: usize) -> Result {
    let is_spare = memory::can_spare(slots.saturating_mul(PAGE_BYTES));
    is_spare.then_some(()).ok_or(ENOMEM)
}
