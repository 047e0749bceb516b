// SPDX-License-Identifier: GPL-2.0-only

//! What a follower learns from, and does through, the callback that it runs in.

use crate::recorder::{Reasons, Recorder};
use core::sync::atomic::{AtomicU64, Ordering};
use rftrace_core::{
    capture::{self, Keeper},
    follow::Scene,
    record::Arguments,
    tree::Part,
};
use rftrace_ffi::{
    clock,
    fgraph::{Entering, Leaving},
    pinned::{CpuState, Pinned},
};

/// One callback. A `QUICK` one has found that the TSC can be trusted.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a, const QUICK: bool> {
    recorder: &'a Recorder,
    cpu: Pinned<'a>,
    pub(super) is_recording: bool,
    pub(super) entering: Option<Entering<'a>>,
    pub(super) leaving: Option<Leaving<'a>>,
}

impl<'a, const QUICK: bool> Moment<'a, QUICK> {
    #[inline(always)]
    pub(super) fn new(recorder: &'a Recorder, cpu: Pinned<'a>) -> Self {
        Self {
            recorder,
            cpu,
            is_recording: true,
            entering: None,
            leaving: None,
        }
    }
}

impl<const QUICK: bool> Scene for Moment<'_, QUICK> {
    #[inline(always)]
    fn cpu(&self) -> u16 {
        self.recorder.cpu_number(self.cpu)
    }

    #[inline(always)]
    fn count(&self) -> u64 {
        CpuState::count_now()
    }

    #[inline(always)]
    fn read_clock(&self) -> u64 {
        match QUICK {
            true => clock::tsc(),
            false => self.recorder.clock().quickly_now(),
        }
    }

    #[inline(always)]
    fn nanoseconds(&self, reading: u64) -> u64 {
        match QUICK {
            true => self.recorder.timebase.of_ticks(reading),
            false => reading,
        }
    }

    #[inline(always)]
    fn distrust_clock(&self) {
        self.recorder.clock().distrust_tsc();
    }

    #[inline(always)]
    fn cost_inside(&self) -> u32 {
        self.recorder.cost.inside()
    }

    #[inline(always)]
    fn cost_outside(&self) -> u32 {
        self.recorder.cost.outside()
    }

    #[inline(always)]
    fn is_recording(&self) -> bool {
        self.is_recording
    }

    #[inline(always)]
    fn overruns(&self) -> u32 {
        self.cpu.task().return_stack_overruns()
    }

    #[inline(always)]
    fn arguments(&self) -> Option<Arguments> {
        let entering = self
            .entering
            .filter(|_| self.recorder.gate.get().has(Reasons::GRAPH_ARGUMENTS));
        entering?.arguments()
    }

    #[inline(always)]
    fn value(&self) -> Option<u64> {
        self.leaving?.value()
    }
}

impl<const QUICK: bool> Keeper for Moment<'_, QUICK> {
    #[inline(always)]
    fn cell_limit(&self) -> u32 {
        let in_ring = capture::cells_in_ring(self.recorder.rings.get(self.cpu).slots());
        let setting = self.recorder.capture.cell_limit.load(Ordering::Relaxed);
        in_ring.min(setting as usize) as u32
    }

    #[inline(always)]
    fn wants(&self, duration: u64, value: Option<u64>) -> bool {
        let conditions = self.recorder.capture.conditions.get(self.cpu);
        conditions.is_some_and(|conditions| conditions.keep(duration, value))
    }

    #[inline(always)]
    fn store(&self, part: Part, cells: &[AtomicU64]) {
        self.recorder.record_tree_part(self.cpu, part, cells);
    }

    #[inline(always)]
    fn has_kept(&self) {
        self.recorder.act_on_capture(self.cpu);
    }
}
