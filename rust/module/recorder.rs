// SPDX-License-Identifier: GPL-2.0-only

//! [`Recorder`]: all that an instance's callbacks use. That is the rings, the clock, and a copy of
//! the settings that concern an event.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

mod backfill;
mod capture;
mod errors;
mod events;
mod fetch;
mod overhead;
mod prefilter;
mod resources;
mod sched;
mod snapshot;
mod task_names;
mod tasks;
mod timing;
mod waits;

pub(crate) use backfill::{Backfill, BackfillSites};
pub(crate) use capture::CaptureSettings;
pub(crate) use errors::{ErrorCounter, ErrorCounts, ReturnTypes};
pub(crate) use fetch::{BoundPrograms, Fetched, Programs};
pub(crate) use overhead::TracingClocks;
pub(crate) use resources::{cpu_set, CpuSet, GraphFilters, HotCounters, Resources};
pub(crate) use task_names::TaskNames;
pub(crate) use tasks::TaskLists;
pub(crate) use timing::SleepClocks;
pub(crate) use waits::new_wait_table;

use crate::{clock::Clock, global::Global, instance::buffers::Buffers};
use core::{
    ops::Deref,
    sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering},
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::{options::TraceOption, settings::Config},
    probe::{
        clock::ClockState,
        flags::TraceFlags,
        hot_counters,
        ring::{self, EventSource},
    },
};
use rftrace_ffi::{
    arch::{self, CpuState, SITE_BYTES},
    clock::KernelClocks,
    context::{self, PreemptDisabled},
    hooks::{fgraph::Slot, recursion, trampoline},
    memory::VmallocBuf,
};
use rftrace_format::{
    clock::{Timebase, Timestamp},
    context::Context,
    record::{self, Task, PREFIX_WORDS},
};

/// They are gathered on the stack of whatever is being traced, so there cannot be many more.
const MAX_STACK_FRAMES: usize = 96;

pub(crate) type Ring = ring::Ring<VmallocBuf>;

/// It is read-mostly, so every CPU can keep it in its cache.
#[repr(C)]
pub(crate) struct Recorder {
    /// The flags and the rings. The trampolines need it to come first.
    state: trampoline::State,
    clock: ClockState,
    pub(crate) slot: Slot,
    pub(crate) prefilter: prefilter::PidPrefilter,
    pub(crate) rcu: resources::RcuResources,
    pub(crate) max_depth: AtomicU32,
    /// `funcgraph-stack`. A calibration has its flag, and so takes its path, but must not unwind.
    pub(crate) records_callers: AtomicBool,
    pub(crate) threshold_ns: AtomicU64,
    /// The serial of the triggers that act. Two sets are registered while one replaces the other.
    pub(crate) trigger_serial: AtomicU64,
    /// The bits of the trace events that are enabled.
    events: AtomicU64,
    pub(crate) capture: CaptureSettings,
    return_types: Arc<ReturnTypes>,
    /// All zeros unless overhead is subtracted.
    pub(crate) cost: overhead::SharedCost,
    unrecorded_cost: overhead::UnrecordedCost,
    pub(crate) calibration_sites: overhead::CalibrationSites,
    snapshot: snapshot::SnapshotLock,
}

impl Deref for Recorder {
    type Target = trampoline::State;

    #[inline(always)]
    fn deref(&self) -> &trampoline::State {
        &self.state
    }
}

impl trampoline::Recorder for Recorder {
    #[inline(always)]
    fn selects_running_task(&self, cpu: PreemptDisabled<'_>) -> bool {
        self.selects(self.flags.get(), cpu, cpu.task())
    }
}

impl Recorder {
    /// A recorder with the default settings, and the buffers that it writes to.
    pub(crate) fn new(
        global: &Global,
        slot: Slot,
        buffer_size_kb: u64,
    ) -> Result<(Arc<Self>, Buffers)> {
        let (clock, has_tsc) = global.timekeeper.new_clock();
        let (buffers, rings) = Buffers::new(buffer_size_kb)?;
        let recorder = Self {
            state: trampoline::State::new(rings),
            clock,
            slot,
            prefilter: prefilter::PidPrefilter::new()?,
            rcu: Default::default(),
            max_depth: Default::default(),
            records_callers: Default::default(),
            threshold_ns: Default::default(),
            trigger_serial: Default::default(),
            events: Default::default(),
            capture: Default::default(),
            return_types: global.return_types.clone(),
            cost: Default::default(),
            unrecorded_cost: overhead::UnrecordedCost::new()?,
            calibration_sites: Default::default(),
            snapshot: snapshot::SnapshotLock::new(),
        };
        recorder.flags.set(TraceFlags::NO_TSC, !has_tsc);
        recorder
            .flags
            .set(TraceFlags::VIRTUAL_IRQ_FLAG, arch::has_virtual_irq_flag());
        recorder.set_values(&Config::default());
        Ok((Arc::new(recorder, GFP_KERNEL)?, buffers))
    }

    /// Copies the numbers that callbacks need. The caller holds `control`.
    pub(crate) fn set_values(&self, config: &Config) {
        self.max_depth
            .store(config.max_graph_depth as u32, Ordering::Relaxed);
        self.threshold_ns.store(
            config.tracing_thresh.saturating_mul(1000),
            Ordering::Relaxed,
        );
        let records_callers = config.options.has(TraceOption::GraphStack);
        self.records_callers
            .store(records_callers, Ordering::Relaxed);
        self.events.store(config.events.bits(), Ordering::Relaxed);
        self.capture.set(config);
    }

    /// The caller holds `control`.
    pub(crate) fn set_planned_flags(&self, flags: TraceFlags) {
        self.flags.set_planned(flags);
        // A listed process's threads pass whatever their own ids are.
        self.prefilter
            .set_enabled(flags.has(TraceFlags::THREADS) && !flags.has(TraceFlags::PROCESSES));
        self.forget_verdicts();
    }

    #[inline(always)]
    pub(crate) fn clock(&self) -> Clock<'_> {
        Clock {
            clocks: KernelClocks,
            state: &self.clock,
            flags: &self.flags,
        }
    }

    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        !self.flags.get().has(TraceFlags::OFF)
    }

    /// Whether this CPU records anything now.
    #[inline(always)]
    pub(crate) fn is_recording(&self, flags: TraceFlags, cpu: PreemptDisabled<'_>) -> bool {
        self.is_recording_on(flags, cpu, || self.cpu_number(cpu))
    }

    /// Whether the CPU with this `number` does.
    #[inline(always)]
    pub(crate) fn is_recording_on(
        &self,
        flags: TraceFlags,
        cpu: PreemptDisabled<'_>,
        number: impl FnOnce() -> u16,
    ) -> bool {
        let is_masked = || {
            self.rcu
                .masked_cpus
                .get(cpu)
                .is_some_and(|masked| masked.contains(number().into()))
        };
        !(flags.has(TraceFlags::OFF | TraceFlags::PAUSED)
            || flags.has(TraceFlags::CPU_MASK) && is_masked())
    }

    /// Whether a call that begins here and now is wanted.
    #[inline(always)]
    pub(crate) fn wants_call(&self, flags: TraceFlags, cpu: PreemptDisabled<'_>) -> bool {
        self.selects(flags, cpu, cpu.task()) && self.is_recording(flags, cpu)
    }

    /// [`Self::wants_call`] for an `ftrace_ops`, which is also called inside the recursion guard.
    #[inline(always)]
    pub(crate) fn wants_unguarded_call(&self, flags: TraceFlags, cpu: PreemptDisabled<'_>) -> bool {
        self.wants_call(flags, cpu)
            && !(flags.has(TraceFlags::USES_GUARD) && recursion::is_inside(cpu))
    }

    /// Whether `set_graph_function` names the function with this site.
    #[inline(always)]
    pub(crate) fn is_root(&self, cpu: PreemptDisabled<'_>, site: u64) -> bool {
        let roots = self
            .rcu
            .graph_filters
            .get(cpu)
            .and_then(|filters| filters.roots.as_ref());
        roots.is_some_and(|roots| roots.contains(site))
    }

    /// Records an event on the ring's fast path, or returns `false`. Only for the `local` clock.
    #[inline(always)]
    pub(crate) fn try_record<const N: usize>(
        &self,
        cpu: PreemptDisabled<'_>,
        event: &mut [u64; N],
    ) -> bool {
        // If the counter is distrusted, the ring's last sync record is far from it and this fails.
        let source = RunningTask::<true> {
            recorder: self,
            cpu,
        };
        self.rings.get(cpu).try_append(&source, event)
    }

    #[inline(always)]
    pub(crate) fn record<const N: usize>(
        &self,
        flags: TraceFlags,
        cpu: PreemptDisabled<'_>,
        mut event: [u64; N],
    ) {
        if flags.has(TraceFlags::MONOTONIC) || !self.try_record(cpu, &mut event) {
            self.record_slowly(cpu, &event);
        }
    }

    #[inline(never)]
    pub(crate) fn record_slowly(&self, cpu: PreemptDisabled<'_>, record: &[u64]) {
        let ring = self.rings.get(cpu);
        self.clock().check_against(ring.synced_stamp());
        ring.append(
            &RunningTask::<false> {
                recorder: self,
                cpu,
            },
            record,
        );
    }

    /// Records that some of the running task's calls could not be traced.
    #[cold]
    #[inline(never)]
    pub(crate) fn record_skipped(&self, cpu: PreemptDisabled<'_>, calls: u32) {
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
        PreemptDisabled::run_with_state(|cpu, state| {
            is_recorded = self.is_recording(self.flags.get(), cpu);
            if let (true, Some(prefix)) = (is_recorded, record.first_chunk_mut()) {
                *prefix = record::marker_prefix(context(cpu, state), text.len() as u16);
                self.record_slowly(cpu, record);
            }
        });
        is_recorded
    }

    /// This CPU's counters for `hot_action`.
    #[inline(always)]
    pub(crate) fn counters<'a>(
        &'a self,
        cpu: PreemptDisabled<'a>,
    ) -> Option<hot_counters::Counters<'a>> {
        self.rcu.hot_counters.get(cpu)?.of(self.cpu_number(cpu))
    }

    /// Records the stack, from the function whose fentry site is calling back.
    #[inline(never)]
    pub(crate) fn record_stack(&self, cpu: PreemptDisabled<'_>, site: u64, context: Context) {
        self.unwind(cpu, site, |frames| record::stack_prefix(context, frames));
    }

    /// The same, ahead of the function's entry.
    #[inline(never)]
    pub(crate) fn record_callers(&self, cpu: PreemptDisabled<'_>, site: u64, context: Context) {
        self.unwind(cpu, site, |frames| record::callers_prefix(context, frames));
    }

    #[inline(always)]
    fn unwind(
        &self,
        cpu: PreemptDisabled<'_>,
        site: u64,
        prefix: impl Fn(u16) -> [u64; PREFIX_WORDS],
    ) {
        let mut words = [0; PREFIX_WORDS + MAX_STACK_FRAMES];
        let [_, _, addresses @ ..] = &mut words;
        let depth = recursion::stack_trace(addresses);
        // `position` counts with an overflow check, which not every compiler removes.
        let is_ours = |&index: &usize| addresses.get(index) == Some(&site.wrapping_add(SITE_BYTES));
        let ours = (0..depth).find(is_ours);
        // The prefix takes the place of the last two of our own frames.
        let record = words.get_mut(ours.unwrap_or(0)..depth.wrapping_add(PREFIX_WORDS));
        if let Some(record) = record {
            if let [first, second, frames @ ..] = record {
                [*first, *second] = prefix(frames.len() as u16);
            }
            self.record_slowly(cpu, record);
        }
    }

    /// The time in nanoseconds, by the clock that events have.
    pub(crate) fn now(&self) -> u64 {
        let mut now = 0;
        PreemptDisabled::run(|_| now = self.clock().timebase().nanoseconds(self.stamp()));
        now
    }

    /// The time in nanoseconds by the `local` clock, for a caller that can be preempted.
    pub(crate) fn local_time(&self) -> u64 {
        let mut now = 0;
        PreemptDisabled::run(|_| now = self.clock().now());
        now
    }

    /// Has the next event on each CPU look at the clock afresh.
    pub(crate) fn force_sync(&self, cpu: PreemptDisabled<'_>) {
        self.rings.all(cpu).for_each(Ring::force_sync);
    }

    #[inline(always)]
    fn stamp(&self) -> Timestamp {
        if self.flags.get().has(TraceFlags::MONOTONIC) {
            Timestamp::nanoseconds(recursion::monotonic())
        } else {
            self.clock().stamp()
        }
    }

    #[inline(always)]
    pub(crate) fn cpu_number(&self, cpu: PreemptDisabled<'_>) -> u16 {
        self.rings.get(cpu).cpu()
    }
}

/// A CPU's state, as records hold it.
#[inline(always)]
pub(crate) fn context(cpu: PreemptDisabled<'_>, state: CpuState) -> Context {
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

/// The running task as a ring's writer. A `FAST` one reads the TSC whatever the flags say.
struct RunningTask<'a, const FAST: bool> {
    recorder: &'a Recorder,
    cpu: PreemptDisabled<'a>,
}

impl<const FAST: bool> EventSource for RunningTask<'_, FAST> {
    #[inline(always)]
    fn stamp(&self) -> Timestamp {
        if FAST {
            Timestamp::ticks(arch::tsc())
        } else {
            self.recorder.stamp()
        }
    }

    #[inline(always)]
    fn timebase(&self) -> Option<Timebase> {
        Some(self.recorder.clock().timebase())
    }

    #[inline(always)]
    fn task_hash(&self) -> u64 {
        self.cpu.task().hash()
    }

    #[inline(always)]
    fn task(&self) -> Task {
        describe(self.cpu.task())
    }
}

/// A task, as sync records hold it.
#[inline(always)]
pub(crate) fn describe(task: context::Task<'_>) -> Task {
    Task {
        pid: task.pid(),
        migrations: Task::first_migration_count(task.identity())
            .wrapping_add(task.migrations() as u32),
        name: [task.name::<0>(), task.name::<1>()],
    }
}
