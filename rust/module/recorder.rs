// SPDX-License-Identifier: GPL-2.0-only

//! All that callbacks use: the rings, the clock, and the settings that concern an event.
//!
//! Each callback has a short path for the plain case, which one test of the gate admits it to, and
//! a general path out of line. So a setting that is off costs nothing, and changing one repatches
//! nothing and loses no call in flight.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

mod backfill;
mod capture;
mod errors;
mod gate;
mod overhead;
mod sched;
mod sieve;
mod snapshot;
mod tasks;
mod timing;

pub(crate) use backfill::{Backfill, Traced};
pub(crate) use capture::{CaptureAction, CaptureSettings};
pub(crate) use errors::{ErrorCounter, ErrorCounts, ReturnTypes};
pub(crate) use gate::{Gate, Reasons};
pub(crate) use overhead::TracingClocks;
pub(crate) use sieve::Sieve;
pub(crate) use tasks::{TaskList, TaskLists};
pub(crate) use timing::Sleep;

use crate::{
    buffers::Buffers,
    clock::{self, Clock},
    storage::Kernel,
};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    probe::{
        depth::Generation,
        hot_counters,
        ring::{self, EventSource},
        site_set::SiteSet,
    },
    util::bitmap::Bitmap,
};
use rftrace_ffi::{
    cpu, guarded,
    memory::VmallocBuf,
    per_cpu::PerCpuPair,
    pinned::{self, CpuState, Pinned},
    rcu::Rcu,
    tasks::{Cgroup, PidNamespace},
};
use rftrace_format::{
    clock::{Timebase, Timestamp},
    context::Context,
    record::{self, Task, PREFIX_WORDS},
};

/// They are gathered on the stack of whatever is being traced, so there cannot be many more.
const MAX_STACK_FRAMES: usize = 96;

/// The length of the call at an fentry site.
const SITE_BYTES: u64 = 5;

pub(crate) type HotCounters = hot_counters::HotCounters<VmallocBuf>;
pub(crate) type Ring = ring::Ring<VmallocBuf>;

/// The sites of `set_graph_function`, unless it is clear, and of `set_graph_notrace`.
pub(crate) struct GraphRules {
    pub(crate) roots: Option<SiteSet<Kernel>>,
    pub(crate) muted: SiteSet<Kernel>,
}

/// Written only when a setting changes, so every CPU can keep it in its cache.
pub(crate) struct Recorder {
    pub(crate) gate: Gate,
    pub(crate) rings: PerCpuPair<Ring>,
    pub(crate) timebase: Timebase,
    pub(crate) masked_cpus: Bitmap<VmallocBuf>,
    pub(crate) sieve: Sieve,
    pub(crate) task_lists: Rcu<TaskLists>,
    pub(crate) cgroup: Rcu<Cgroup>,
    pub(crate) graph_rules: Rcu<GraphRules>,
    /// Only while calls from before the trace are looked for.
    pub(crate) traced: Rcu<Traced>,
    /// Only under `record-sched`: the namespace of whoever turned that on.
    pub(crate) sched_records: Rcu<PidNamespace>,
    pub(crate) heat: Rcu<HotCounters>,
    pub(crate) max_depth: AtomicU32,
    pub(crate) threshold_ns: AtomicU64,
    pub(crate) sleep: Rcu<Sleep>,
    /// The serial of the commands that act. Two sets are registered while one replaces the other.
    pub(crate) commands: AtomicU64,
    pub(crate) capture: CaptureSettings,
    pub(crate) errors: errors::Errors,
    /// All zeros unless overhead is subtracted.
    pub(crate) cost: overhead::SharedCost,
    unrecorded_cost: overhead::UnrecordedCost,
    pub(crate) tracing_clocks: Rcu<TracingClocks>,
    pub(crate) calibration_sites: overhead::CalibrationSites,
    snapshot: snapshot::Turn,
    generation: AtomicU64,
}

impl Recorder {
    /// A recorder, and the buffers that it writes to.
    pub(crate) fn new(buffer_size_kb: u64) -> Result<(Arc<Self>, Buffers)> {
        let timebase = clock::calibrate();
        let (buffers, rings) = Buffers::new(buffer_size_kb, timebase.unwrap_or_default())?;
        let recorder = Self {
            gate: Default::default(),
            rings,
            timebase: timebase.unwrap_or_default(),
            masked_cpus: Bitmap::new(VmallocBuf::zeroed(cpu::id_limit().div_ceil(64) as usize)?),
            sieve: Sieve::new()?,
            task_lists: Rcu::default(),
            cgroup: Rcu::default(),
            graph_rules: Rcu::default(),
            traced: Rcu::default(),
            sched_records: Rcu::default(),
            heat: Rcu::default(),
            max_depth: AtomicU32::new(0),
            threshold_ns: AtomicU64::new(0),
            sleep: Rcu::default(),
            commands: AtomicU64::new(0),
            capture: CaptureSettings::new(),
            errors: Default::default(),
            cost: Default::default(),
            unrecorded_cost: overhead::UnrecordedCost::new()?,
            tracing_clocks: Rcu::default(),
            calibration_sites: Default::default(),
            snapshot: Default::default(),
            generation: AtomicU64::new(0),
        };
        recorder.gate.set(Reasons::NO_TSC, timebase.is_none());
        Ok((Arc::new(recorder, GFP_KERNEL)?, buffers))
    }

    #[inline(always)]
    pub(crate) fn clock(&self) -> Clock<'_> {
        Clock {
            timebase: &self.timebase,
            gate: &self.gate,
        }
    }

    /// One that no task's word has, also from an earlier load. Callers take turns.
    pub(crate) fn new_generation(&self) -> Generation {
        let earlier = self.generation.load(Ordering::Relaxed);
        let unique = (self.clock().now() / 100_000).max(earlier.wrapping_add(1));
        self.generation.store(unique, Ordering::Relaxed);
        Generation::new(unique)
    }

    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        !self.gate.get().has(Reasons::OFF)
    }

    /// Whether this CPU records anything now.
    #[inline(always)]
    pub(crate) fn is_recording(&self, reasons: Reasons, cpu: Pinned<'_>) -> bool {
        let is_masked = || self.masked_cpus.contains(self.cpu_number(cpu).into());
        !(reasons.has(Reasons::OFF | Reasons::PAUSED)
            || reasons.has(Reasons::CPU_MASK) && is_masked())
    }

    /// Whether a call that begins here and now is wanted.
    #[inline(always)]
    pub(crate) fn wants_call(&self, reasons: Reasons, cpu: Pinned<'_>) -> bool {
        let uses_guard =
            Reasons::MONOTONIC | Reasons::STACKS | Reasons::STACK_COMMANDS | Reasons::EARLIER;
        self.selects(reasons, cpu, cpu.task())
            && self.is_recording(reasons, cpu)
            && !(reasons.has(uses_guard) && guarded::is_inside(cpu))
    }

    /// Records an event the quick way, or returns `false`. Only for the `local` clock.
    #[inline(always)]
    pub(crate) fn try_record<const N: usize>(&self, cpu: Pinned<'_>, event: &mut [u64; N]) -> bool {
        // If the counter is distrusted, the ring's last sync record is far from it and this fails.
        let origin = Here(cpu, || Timestamp::ticks(rftrace_ffi::clock::tsc()));
        self.rings.get(cpu).try_append(&origin, event)
    }

    #[inline(always)]
    pub(crate) fn record<const N: usize>(
        &self,
        reasons: Reasons,
        cpu: Pinned<'_>,
        mut event: [u64; N],
    ) {
        if reasons.has(Reasons::MONOTONIC) || !self.try_record(cpu, &mut event) {
            self.record_slowly(cpu, &event);
        }
    }

    #[inline(never)]
    pub(crate) fn record_slowly(&self, cpu: Pinned<'_>, record: &[u64]) {
        let ring = self.rings.get(cpu);
        self.clock().check_against(ring.synced_stamp());
        ring.append(&Here(cpu, || self.stamp()), record);
    }

    /// Records that some of the running task's calls could not be traced.
    #[cold]
    #[inline(never)]
    pub(crate) fn record_skipped(&self, cpu: Pinned<'_>, calls: u32) {
        self.rings.get(cpu).count_skipped(calls.into());
        self.record_slowly(cpu, &record::skipped(calls.into()));
    }

    /// Records a marker, unless this CPU is not recording or `space` is too short for it.
    pub(crate) fn mark(&self, text: &[u8], space: &mut [u64]) -> bool {
        let length = text.len().div_ceil(8).saturating_add(PREFIX_WORDS);
        let Some(record) = space.get_mut(..length) else {
            return false;
        };
        let payload = record.iter_mut().skip(PREFIX_WORDS);
        for (word, value) in payload.zip(record::marker_payload(text)) {
            *word = value;
        }
        let mut is_recorded = false;
        Pinned::run_with_state(|cpu, state| {
            is_recorded = self.is_recording(self.gate.get(), cpu);
            if let (true, Some(prefix)) = (is_recorded, record.first_chunk_mut()) {
                *prefix = record::marker_prefix(context(cpu, state), text.len() as u16);
                self.record_slowly(cpu, record);
            }
        });
        is_recorded
    }

    /// This CPU's counters for `hot_action`.
    #[inline(always)]
    pub(crate) fn counters<'a>(&'a self, cpu: Pinned<'a>) -> Option<hot_counters::Counters<'a>> {
        self.heat.get(cpu)?.of(self.cpu_number(cpu))
    }

    /// Records the stack, from the function whose fentry site is calling back.
    #[inline(never)]
    pub(crate) fn record_stack(&self, cpu: Pinned<'_>, site: u64, context: Context) {
        let mut words = [0; PREFIX_WORDS + MAX_STACK_FRAMES];
        let [_, _, addresses @ ..] = &mut words;
        let depth = guarded::stack_trace(addresses);
        let mut found = addresses.iter().take(depth);
        let ours = found.position(|&address| address == site.wrapping_add(SITE_BYTES));
        // The prefix takes the place of the last two of our own frames.
        let record = words.get_mut(ours.unwrap_or(0)..depth.wrapping_add(PREFIX_WORDS));
        if let Some(record) = record {
            if let [first, second, frames @ ..] = record {
                [*first, *second] = record::stack_prefix(context, frames.len() as u16);
            }
            self.record_slowly(cpu, record);
        }
    }

    /// The time in nanoseconds, by the clock that events have.
    pub(crate) fn now(&self) -> u64 {
        self.timebase.nanoseconds(self.stamp())
    }

    #[inline(always)]
    fn stamp(&self) -> Timestamp {
        match self.gate.get().has(Reasons::MONOTONIC) {
            true => Timestamp::nanoseconds(guarded::monotonic()),
            false => self.clock().stamp(),
        }
    }

    #[inline(always)]
    pub(crate) fn cpu_number(&self, cpu: Pinned<'_>) -> u16 {
        self.rings.get(cpu).cpu()
    }
}

/// A CPU's state, as records hold it.
#[inline(always)]
pub(crate) fn context(cpu: Pinned<'_>, state: CpuState) -> Context {
    let flag = |flag: u32, is_set: bool| u32::from(is_set).wrapping_mul(flag);
    let (need_resched, lazy) = cpu.task().need_resched();
    Context {
        count: state.count(),
        flags: flag(Context::NEED_RESCHED, need_resched)
            | flag(Context::NEED_RESCHED_LAZY, lazy)
            | flag(Context::IRQS_ON, state.irqs_enabled())
            | (cpu.task().migration_disabled() & Context::MIGRATION_DEPTH),
    }
}

/// The running task, and a way to read the clock.
struct Here<'a, C>(Pinned<'a>, C);

impl<C: Fn() -> Timestamp> EventSource for Here<'_, C> {
    #[inline(always)]
    fn stamp(&self) -> Timestamp {
        (self.1)()
    }

    /// Two tasks of one name differ by a multiple of 2^31 or so, which no count of migrations makes up.
    #[inline(always)]
    fn task_hash(&self) -> u64 {
        let task = self.0.task();
        let ids = task.ids().wrapping_mul(0x7f4a_7c15);
        ids.wrapping_add(task.migrations())
            .wrapping_add(task.name::<0>())
            ^ task.name::<1>()
    }

    #[inline(always)]
    fn task(&self) -> Task {
        describe(self.0.task())
    }
}

/// A task, as sync records hold it.
#[inline(always)]
fn describe(task: pinned::Task<'_>) -> Task {
    Task {
        pid: task.pid(),
        migrations: Task::origin(task.identity()).wrapping_add(task.migrations() as u32),
        name: [task.name::<0>(), task.name::<1>()],
    }
}
