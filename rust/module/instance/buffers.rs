// SPDX-License-Identifier: GPL-2.0-only

//! Every CPU's two buffers, the live one and the snapshot, and their sizes.

mod buffer;

pub(crate) use buffer::{Buffer, BufferPair, CpuIter, Frozen};

use crate::{
    recorder::{Recorder, Ring},
    storage::{enomem, List},
};
use buffer::new_ring;
use core::ops::DerefMut;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::settings::Tracer,
    probe::ring::{self, Policy, Stats},
};
use rftrace_ffi::{
    cpu::{self, CpusReadGuard},
    memory,
    per_cpu::{PerCpuPair, Side},
};
use rftrace_format::{page::PAGE_BYTES, storage::List as _};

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
    buffers: BufferPair,
    size_kb: u64,
    /// A CPU that has never been online has the smallest rings: many machines list far more CPUs
    /// than they will have.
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
    /// How often `trace_raw` is open.
    pub(crate) raw_traces: usize,
}

impl Buffers {
    /// Makes the buffers, and the rings' handles for callbacks.
    pub(crate) fn new(size_kb: u64) -> Result<(Self, PerCpuPair<Ring>)> {
        let mut this = Self {
            cpus: List::default(),
            live: Side::First,
            has_snapshot: false,
            policy: Policy::Overwrite,
            raw_traces: 0,
        };
        check_memory(slots(size_kb, true) * cpu::online_count() as usize)?;
        let rings = PerCpuPair::new(|number| {
            let has_been_online = cpu::is_online(number);
            let live = new_ring(number, slots(size_kb, has_been_online))?;
            let rings = [live, new_ring(number, slots(size_kb, false))?];
            let cpu = Cpu {
                number,
                buffers: BufferPair::new(rings.clone())?,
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
        self.all().for_each(|mut buffer| buffer.catch_up());
    }

    /// Runs `look` with the sides in one role throughout. It is first tried without holding off the
    /// callbacks' snapshots, which would be missed.
    pub(crate) fn between_snapshots<R>(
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
    pub(crate) fn set_author(&mut self, author: Option<Tracer>, recorder: &Recorder) {
        recorder.without_snapshots(|| (self.has_snapshot, recorder.set_live_author(author)));
    }

    /// Locks each buffer in turn. An item must be dropped before the next is taken.
    pub(crate) fn all(&self) -> impl Iterator<Item = impl DerefMut<Target = Buffer> + '_> {
        Iterator::chain(
            self.of(Role::Live, Cpus::ALL),
            self.of(Role::Snapshot, Cpus::ALL),
        )
    }

    /// Some of [`Self::all`].
    pub(crate) fn of(
        &self,
        role: Role,
        cpus: Cpus,
    ) -> impl Iterator<Item = impl DerefMut<Target = Buffer> + '_> {
        let side = match role {
            Role::Live => self.live,
            Role::Snapshot => self.live.other(),
        };
        let chosen = self.cpus.iter().filter(move |cpu| cpus.include(cpu));
        chosen.map(move |cpu| cpu.buffers.lock(side))
    }

    /// The first chosen CPU's buffers, for use without this lock.
    pub(crate) fn pair_of(&mut self, cpus: Cpus) -> Option<BufferPair> {
        self.chosen(cpus).next().map(|cpu| cpu.buffers.clone())
    }

    /// Readers of what the CPUs' buffers hold now, and their summed statistics.
    pub(crate) fn freeze(
        &mut self,
        role: Role,
        cpus: Cpus,
        recorder: &Recorder,
    ) -> Result<(List<CpuIter>, Stats)> {
        let (mut iters, mut stats) = (List::default(), Stats::default());
        for buffer in self.of(role, cpus) {
            let (iter, own) = buffer.frozen_iter(recorder)?;
            iters.try_push(iter).map_err(enomem)?;
            stats = stats.plus(&own);
        }
        Ok((iters, stats))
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

    /// Whether some reader may have raw pages whose functions it has yet to name.
    pub(crate) fn has_reader(&self) -> bool {
        self.raw_traces > 0 || self.cpus.iter().any(|cpu| cpu.has_reader)
    }

    pub(crate) fn unclaim(&mut self, cpus: Cpus) {
        self.chosen(cpus).for_each(|cpu| cpu.has_reader = false);
    }

    pub(crate) fn set_policy(&mut self, policy: Policy) {
        self.policy = policy;
        self.all().for_each(|buffer| buffer.ring.set_policy(policy));
    }

    pub(crate) fn clear(&mut self, role: Role, cpus: Cpus, recorder: &Recorder) {
        if role == Role::Live && cpus.0.is_none() {
            recorder.note_clear();
        }
        self.of(role, cpus)
            .for_each(|mut buffer| buffer.clear(recorder));
    }

    /// The size that the CPUs have, unless they differ.
    pub(crate) fn size_kb(&mut self, cpus: Cpus) -> Option<u64> {
        let mut sizes = self.chosen(cpus).map(|cpu| cpu.size_kb);
        sizes
            .next()
            .filter(|&first| sizes.all(|size| size == first))
    }

    pub(crate) fn total_size_kb(&self) -> u64 {
        self.cpus
            .iter()
            .filter(|cpu| cpu.has_been_online)
            .map(|cpu| cpu.size_kb)
            .sum()
    }

    pub(crate) fn has_snapshot(&self) -> bool {
        self.has_snapshot
    }

    /// Gives a CPU that is coming online its full size.
    pub(crate) fn prepare(
        &mut self,
        number: u32,
        recorder: &Recorder,
        cpus_lock: &CpusReadGuard<'_>,
    ) -> Result {
        self.chosen(Cpus(Some(number)))
            .for_each(|cpu| cpu.has_been_online = true);
        self.reshape(|cpu| cpu.size_kb, self.has_snapshot, recorder, cpus_lock)
    }

    pub(crate) fn resize(
        &mut self,
        cpus: Cpus,
        size_kb: u64,
        recorder: &Recorder,
        cpus_lock: &CpusReadGuard<'_>,
    ) -> Result {
        let size_kb = |cpu: &Cpu| {
            if cpus.include(cpu) {
                size_kb
            } else {
                cpu.size_kb
            }
        };
        self.reshape(size_kb, self.has_snapshot, recorder, cpus_lock)
    }

    /// Allocates or frees the snapshot.
    pub(crate) fn keep_snapshot(
        &mut self,
        keeps: bool,
        recorder: &Recorder,
        cpus_lock: &CpusReadGuard<'_>,
    ) -> Result {
        self.reshape(|cpu| cpu.size_kb, keeps, recorder, cpus_lock)?;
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
        cpus_lock: &CpusReadGuard<'_>,
    ) -> Result {
        // The sides must keep their roles meanwhile, and a restart of a new ring would be lost.
        recorder.without_snapshots(|| {
            self.catch_up(recorder);
            let result = self.new_rings(&size_kb, has_snapshot).and_then(|rings| {
                self.install(&rings, recorder, cpus_lock)?;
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
    ) -> Result<List<(Side, u32, Arc<Ring>)>> {
        let changes = || {
            let sides = self
                .cpus
                .iter()
                .flat_map(|cpu| Side::BOTH.map(|side| (cpu, side)));
            sides.filter_map(|(cpu, side)| {
                let is_used = cpu.has_been_online && (has_snapshot || side == self.live);
                let slots = slots(size_kb(cpu), is_used);
                (cpu.buffers.lock(side).ring.slots() != slots).then_some((side, cpu.number, slots))
            })
        };
        check_memory(changes().map(|(.., slots)| slots).sum())?;
        let mut rings = List::default();
        for (side, cpu, slots) in changes() {
            rings
                .try_push((side, cpu, new_ring(cpu, slots)?))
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
        cpus_lock: &CpusReadGuard<'_>,
    ) -> Result {
        if !rings.is_empty() {
            recorder.rings.replace(rings, cpus_lock)?;
        }
        let policy = self.policy;
        for (side, number, ring) in rings {
            for cpu in self.chosen(Cpus(Some(*number))) {
                let mut buffer = cpu.buffers.lock(*side);
                ring.adopt(&buffer.ring, &buffer.cursor());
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
