// SPDX-License-Identifier: GPL-2.0-only

//! What the stack tracker learns from, and does through, the callback that it runs in.

use crate::recorder::{Fetched, Recorder};
use core::sync::atomic::AtomicU64;
use rftrace_core::probe::{
    flags::TraceFlags,
    overhead::Calibration,
    shadow_stack::{ProbeContext, ShadowStack},
};
use rftrace_ffi::{
    arch::{self, CpuState},
    context::{PreemptDisabled, Task},
    hooks::fgraph::{EntryState, ReturnState},
};
use rftrace_format::record::{Arguments, ReturnAddress};

/// One callback. A `FAST` one is on the fast path, and so knows that the TSC can be trusted.
#[derive(Clone, Copy)]
pub(super) struct CallbackContext<'a, const FAST: bool> {
    pub(super) recorder: &'a Recorder,
    pub(super) cpu: PreemptDisabled<'a>,
    /// The task whose stack it is about, unless that is the running one.
    visited: Option<Task<'a>>,
    pub(super) is_recording: bool,
    pub(super) entry: Option<EntryState<'a>>,
    pub(super) fetched: Option<&'a Fetched<'a>>,
    pub(super) returning: Option<ReturnState<'a>>,
}

impl<'a, const FAST: bool> CallbackContext<'a, FAST> {
    #[inline(always)]
    pub(super) fn new(recorder: &'a Recorder, cpu: PreemptDisabled<'a>) -> Self {
        Self {
            recorder,
            cpu,
            visited: None,
            is_recording: true,
            entry: None,
            fetched: None,
            returning: None,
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
        cpu: PreemptDisabled<'a>,
        with: &T,
        stack: ShadowStack<'_>,
        work: impl FnOnce(&Self, &T, ShadowStack<'_>),
    ) {
        work(&Self::new(recorder, cpu), with, stack)
    }
}

impl<const FAST: bool> ProbeContext for CallbackContext<'_, FAST> {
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
        if FAST {
            arch::tsc_in_one_register()
        } else {
            self.recorder.clock().now_unchecked()
        }
    }

    #[inline(always)]
    fn nanoseconds(&self, reading: u64) -> u64 {
        if FAST {
            self.recorder.clock().fast_nanoseconds(reading)
        } else {
            reading
        }
    }

    #[inline(always)]
    fn mark_clock_unstable(&self) {
        self.recorder.clock().mark_tsc_unstable();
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
    fn cost_inside_outermost(&self) -> u32 {
        self.recorder.cost.outermost_inside()
    }

    #[inline(always)]
    fn calibration(&self) -> Calibration {
        let cost = &self.recorder.cost;
        Calibration {
            call: cost.of_call(false),
            slow_call: cost.of_call(true),
            instruction: cost.instruction(),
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
        stack: ShadowStack<'_>,
        work: impl FnOnce(&Self, &T, ShadowStack<'_>),
    ) {
        Self::run(self.recorder, self.cpu, with, stack, work)
    }

    #[inline(always)]
    fn counts_sleep(&self) -> bool {
        !self.recorder.flags.has(TraceFlags::NO_SLEEP)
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
        let entry = self
            .entry
            .filter(|_| self.recorder.flags.get().has(TraceFlags::GRAPH_ARGUMENTS));
        entry?.arguments()
    }

    #[inline(always)]
    fn return_address(&self) -> Option<ReturnAddress> {
        let is_wanted = |_: &_| self.recorder.flags.has(TraceFlags::RETURN_ADDRESSES);
        self.entry.filter(is_wanted).map(EntryState::return_address)
    }

    #[inline(always)]
    fn values(&self) -> &[AtomicU64] {
        self.fetched.map_or(&[], Fetched::values)
    }

    #[inline(always)]
    fn return_value(&self) -> Option<u64> {
        self.returning?.value()
    }
}
