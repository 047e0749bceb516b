// SPDX-License-Identifier: GPL-2.0-only

//! What a follower learns from, and does through, the callback that it runs in.

use crate::recorder::{Reasons, Recorder};
use rftrace_core::probe::{
    overhead::Calibration,
    shadow_stack::{ProbeContext, ShadowStack},
};
use rftrace_ffi::{
    clock,
    fgraph::{Entering, Leaving},
    pinned::{CpuState, Pinned, Task},
};
use rftrace_format::record::Arguments;

/// One callback. A `QUICK` one has found that the TSC can be trusted.
#[derive(Clone, Copy)]
pub(super) struct Moment<'a, const QUICK: bool> {
    pub(super) recorder: &'a Recorder,
    pub(super) cpu: Pinned<'a>,
    /// The task whose stack it is about, unless that is the running one.
    visited: Option<Task<'a>>,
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
            visited: None,
            is_recording: true,
            entering: None,
            leaving: None,
        }
    }

    /// The same, for a visit to the stack of `task`.
    #[inline(always)]
    pub(super) fn about(self, task: Task<'a>) -> Self {
        let visited = Some(task);
        Self { visited, ..self }
    }

    /// The task whose stack it is about.
    #[inline(always)]
    pub(super) fn task(&self) -> Task<'a> {
        self.visited.unwrap_or(self.cpu.task())
    }

    #[inline(never)]
    fn run<T>(
        recorder: &'a Recorder,
        cpu: Pinned<'a>,
        with: &T,
        strand: ShadowStack<'_>,
        work: impl FnOnce(&Self, &T, ShadowStack<'_>),
    ) {
        work(&Self::new(recorder, cpu), with, strand)
    }
}

impl<const QUICK: bool> ProbeContext for Moment<'_, QUICK> {
    #[inline(always)]
    fn cpu(&self) -> u16 {
        self.recorder.cpu_number(self.cpu)
    }

    #[inline(always)]
    fn preempt_count(&self) -> u64 {
        CpuState::count_now()
    }

    #[inline(always)]
    fn read_clock(&self) -> u64 {
        match QUICK {
            true => clock::whole_tsc(),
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
    fn mark_clock_unstable(&self) {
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
    fn calibration(&self) -> Calibration {
        let cost = &self.recorder.cost;
        Calibration {
            call: cost.of_call(false),
            slow_call: cost.of_call(true),
            too_deep: cost.too_deep(),
            hidden: cost.hidden(),
            notrace_call: cost.notrace_call(),
            ..Calibration::default()
        }
    }

    #[inline(always)]
    fn out_of_line<T>(
        &self,
        with: &T,
        strand: ShadowStack<'_>,
        work: impl FnOnce(&Self, &T, ShadowStack<'_>),
    ) {
        Self::run(self.recorder, self.cpu, with, strand, work)
    }

    #[inline(always)]
    fn counts_sleep(&self) -> bool {
        !self.recorder.gate.has(Reasons::NO_SLEEP)
    }

    #[inline(always)]
    fn is_recording(&self) -> bool {
        self.is_recording
    }

    #[inline(always)]
    fn overruns(&self) -> u32 {
        self.task().return_stack_overruns()
    }

    #[inline(always)]
    fn arguments(&self) -> Option<Arguments> {
        let entering = self
            .entering
            .filter(|_| self.recorder.gate.get().has(Reasons::GRAPH_ARGUMENTS));
        entering?.arguments()
    }

    #[inline(always)]
    fn return_value(&self) -> Option<u64> {
        self.leaving?.value()
    }
}
