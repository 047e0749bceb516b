// SPDX-License-Identifier: GPL-2.0-only

//! All that callbacks use: the rings, the clock, and the settings that can turn an event away.
//!
//! Each callback has a short path for the plain case, which one test of the gate admits it to, and
//! a general path out of line. So a setting that is off costs nothing, and changing one repatches
//! nothing and loses no call in flight.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

use crate::clock::Clock;
use core::sync::atomic::{AtomicU32, Ordering};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    clock::Stamp,
    pids::{self, PidMap},
    record::Task,
    ring::{self, Origin},
};
use rftrace_ffi::{memory::Words, per_cpu::PerCpu, pinned::Pinned};

pub(crate) type Ring = ring::Ring<Words>;

/// Reasons to take the general path.
const OFF: u32 = 1 << 0;
const PID_FILTER: u32 = 1 << 1;
const DEPTH_LIMIT: u32 = 1 << 2;

/// Written only when a setting changes, so every CPU can keep it in its cache.
pub(crate) struct Recorder {
    gate: AtomicU32,
    max_depth: AtomicU32,
    pids: PidMap<Words>,
    pub(crate) rings: PerCpu<Ring>,
    pub(crate) clock: Clock,
}

impl Recorder {
    pub(crate) fn new(clock: Clock, rings: PerCpu<Ring>) -> Result<Arc<Self>> {
        let recorder = Self {
            gate: AtomicU32::new(0),
            max_depth: AtomicU32::new(0),
            pids: PidMap::new(Words::zeroed(pids::MAP_WORDS)?),
            rings,
            clock,
        };
        Ok(Arc::new(recorder, GFP_KERNEL)?)
    }

    /// Whether every event is wanted.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.gate.load(Ordering::Relaxed) == 0
    }

    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        !self.has(OFF)
    }

    /// Whether the running task's calls are wanted now.
    #[inline(always)]
    pub(crate) fn wants_task(&self, cpu: Pinned<'_>) -> bool {
        self.is_on() && (!self.has(PID_FILTER) || self.pids.contains(cpu.task().pid()))
    }

    /// How many levels of calls are wanted; zero for all.
    #[inline(always)]
    pub(crate) fn max_depth(&self) -> u32 {
        self.max_depth.load(Ordering::Relaxed)
    }

    /// Records an event the quick way, or returns `false`.
    #[inline(always)]
    pub(crate) fn try_record<const N: usize>(&self, cpu: Pinned<'_>, event: [u64; N]) -> bool {
        // If the counter is not the clock, the ring's last sync record is far from it and this fails.
        let origin = Here(cpu, || Stamp::ticks(rftrace_ffi::clock::tsc()));
        self.rings.get(cpu).try_append(&origin, event)
    }

    #[inline(always)]
    pub(crate) fn record<const N: usize>(&self, cpu: Pinned<'_>, event: [u64; N]) {
        if !self.try_record(cpu, event) {
            self.record_slowly(cpu, &event);
        }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn record_slowly(&self, cpu: Pinned<'_>, record: &[u64]) {
        let ring = self.rings.get(cpu);
        self.clock.check_against(ring.synced_stamp());
        ring.append(&Here(cpu, || self.clock.stamp()), record);
    }

    /// Records that some of the running task's calls could not be traced.
    #[cold]
    #[inline(never)]
    pub(crate) fn record_skipped(&self, cpu: Pinned<'_>, calls: u32) {
        self.rings.get(cpu).count_skipped(calls.into());
        self.record_slowly(cpu, &rftrace_core::record::skipped(calls.into()));
    }

    pub(crate) fn set_on(&self, is_on: bool) {
        self.set(OFF, !is_on);
    }

    /// Callers take turns.
    pub(crate) fn set_max_depth(&self, depth: u32) {
        self.max_depth.store(depth, Ordering::Relaxed);
        self.set(DEPTH_LIMIT, depth != 0);
    }

    /// Goes from tracing the pids `old` to `new`; `None` is every task. Callers take turns.
    pub(crate) fn set_pids(&self, old: &[u32], new: Option<&[u32]>) {
        if new.is_none() {
            self.set(PID_FILTER, false);
        }
        self.pids.replace(old, new.unwrap_or_default());
        self.set(PID_FILTER, new.is_some());
    }

    #[inline(always)]
    fn has(&self, reason: u32) -> bool {
        self.gate.load(Ordering::Acquire) & reason != 0
    }

    fn set(&self, reason: u32, applies: bool) {
        if applies {
            self.gate.fetch_or(reason, Ordering::Release);
        } else {
            self.gate.fetch_and(!reason, Ordering::Release);
        }
    }
}

/// The running task, and a way to read the clock.
struct Here<'a, C>(Pinned<'a>, C);

impl<C: Fn() -> Stamp> Origin for Here<'_, C> {
    #[inline(always)]
    fn stamp(&self) -> Stamp {
        (self.1)()
    }

    #[inline(always)]
    fn pid(&self) -> u32 {
        self.0.task().pid()
    }

    #[inline(always)]
    fn digest(&self) -> u64 {
        let task = self.0.task();
        task.migrations().wrapping_add(task.name::<0>()) ^ task.name::<1>()
    }

    #[inline(always)]
    fn task(&self) -> Task {
        let task = self.0.task();
        Task {
            pid: task.pid(),
            migrations: task.migrations() as u32,
            name: [task.name::<0>(), task.name::<1>()],
        }
    }
}
