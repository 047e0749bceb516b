// SPDX-License-Identifier: GPL-2.0-only

//! The cost of tracing, as callbacks subtract it or pass it on to readers.

use super::Recorder;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use kernel::prelude::*;
use rftrace_core::{
    config::pids,
    probe::{
        flags::TraceFlags,
        overhead::{self, Calibration},
    },
    util::local::{Local64, LocalOps},
};
use rftrace_ffi::{
    context::{PreemptDisabled, Task},
    cpu,
    memory::VmallocBuf,
};
use rftrace_format::{
    cost::{Cost, FRACTION_BITS},
    record::{self, Cause},
};

/// Each CPU has a page, on its NUMA node.
const WORDS_PER_CPU: usize = rftrace_ffi::memory::PAGE_WORDS;

/// Declares [`SharedCost`], with a getter for each figure of a calibration.
macro_rules! shared_cost {
    ($($name:ident: $($field:ident).+,)*) => {
        /// A [`Calibration`] that can change under callbacks.
        #[derive(Default)]
        pub(crate) struct SharedCost {
            $($name: AtomicU32,)*
        }

        impl SharedCost {
            $(#[inline(always)]
            pub(crate) fn $name(&self) -> u32 {
                self.$name.load(Ordering::Relaxed)
            })*

            pub(crate) fn get(&self) -> Calibration {
                let mut calibration = Calibration::default();
                $(calibration.$($field).+ = self.$name();)*
                calibration
            }

            pub(crate) fn set(&self, calibration: Calibration) {
                $(self.$name.store(calibration.$($field).+, Ordering::Relaxed);)*
            }
        }
    };
}

shared_cost! {
    inside: call.inside,
    outside: call.outside,
    slow_inside: slow_call.inside,
    slow_outside: slow_call.outside,
    outermost_inside: outermost_inside,
    stacked_inside: stacked_call.inside,
    stacked_outside: stacked_call.outside,
    instruction: instruction,
    too_deep: too_deep,
    hidden: hidden,
    notrace_call: notrace_call,
    overhead_record: overhead_record,
    chunk_share: chunk_share,
    fetch: fetch,
    fetch_inside: fetch_inside,
    false_condition: false_condition,
}

impl SharedCost {
    #[inline(always)]
    pub(crate) fn of_call(&self, is_slow: bool) -> Cost {
        let (inside, outside) = if is_slow {
            (self.slow_inside(), self.slow_outside())
        } else {
            (self.inside(), self.outside())
        };
        Cost { inside, outside }
    }
}

/// For each CPU, the cost that its task has had since its latest record, and that no record shows.
pub(crate) struct UnrecordedCost(VmallocBuf);

impl UnrecordedCost {
    pub(super) fn new() -> Result<Self> {
        VmallocBuf::per_cpu::<WORDS_PER_CPU>().map(Self)
    }

    #[inline(always)]
    fn of(&self, cpu: u16) -> Option<&Local64> {
        self.0.get(usize::from(cpu).wrapping_mul(WORDS_PER_CPU))
    }
}

/// What tracing has cost each task, for `tracing_thresh` to take out.
pub(crate) struct TracingClocks(overhead::TracingClocks<VmallocBuf>);

impl TracingClocks {
    pub(crate) fn new() -> Result<Self> {
        let words = VmallocBuf::zeroed(pids::task_slots(cpu::id_limit()))?;
        Ok(Self(overhead::TracingClocks::new(words)))
    }
}

/// The sites that are patched for a calibration alone. Other tasks' calls of them are turned away.
#[derive(Default)]
pub(crate) struct CalibrationSites([AtomicU64; 2]);

impl CalibrationSites {
    pub(crate) fn set(&self, sites: [Option<u64>; 2]) {
        for (word, site) in self.0.iter().zip(sites) {
            word.store(site.unwrap_or(0), Ordering::Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn contains(&self, site: u64) -> bool {
        self.0
            .iter()
            .any(|word| word.load(Ordering::Relaxed) == site)
    }
}

impl Recorder {
    /// A task's tracing clock, while there is a threshold to correct.
    #[inline(always)]
    pub(crate) fn tracing_clock<'a>(
        &'a self,
        cpu: PreemptDisabled<'a>,
        task: Task<'_>,
    ) -> Option<overhead::TracingClock<'a>> {
        let TracingClocks(clocks) = self.rcu.tracing_clocks.get(cpu)?;
        clocks.of(task.pid(), self.cpu_number(cpu))
    }

    /// Notes a cost of the running task's that no record of a call will account for.
    #[inline(always)]
    pub(crate) fn add_unrecorded_cost(&self, cpu: PreemptDisabled<'_>, cost: u64) {
        if let Some(word) = self.unrecorded_cost.of(self.cpu_number(cpu)) {
            word.local_add(cost);
        }
        if let Some(clock) = self.tracing_clock(cpu, cpu.task()) {
            clock.advance(cost);
        }
    }

    /// Runs `work` that no calibration covers, and tells `function_graph`'s readers what it took.
    #[inline(always)]
    pub(crate) fn as_tracing<R>(&self, cpu: PreemptDisabled<'_>, work: impl FnOnce() -> R) -> R {
        let (flags, start) = (self.flags.get(), self.clock().now_unchecked());
        let result = work();
        if self.cost.inside() != 0 && self.wants_call(flags, cpu) {
            let taken = self.clock().now_unchecked().saturating_sub(start);
            if flags.has(TraceFlags::HIDE_CALLS | TraceFlags::THRESHOLD) {
                self.add_unrecorded_cost(cpu, taken << FRACTION_BITS);
            } else {
                self.record_slowly(cpu, &record::overhead(taken, Cause::HiddenCalls));
            }
        }
        result
    }

    /// Records that cost. This comes before each record that divides the task's time.
    #[inline(always)]
    pub(crate) fn flush_unrecorded_cost(&self, flags: TraceFlags, cpu: PreemptDisabled<'_>) {
        if flags.has(TraceFlags::HIDE_CALLS | TraceFlags::THRESHOLD) {
            let word = self.unrecorded_cost.of(self.cpu_number(cpu));
            if let Some(word) = word.filter(|word| word.local_read() >> FRACTION_BITS != 0) {
                self.record_overhead(flags, cpu, word);
            }
        }
    }

    /// For a call above frames that the tracer does not count: records by how much the inside or the
    /// outside of its cost exceeds what readers assume.
    #[inline(never)]
    pub(crate) fn record_stacked_cost(
        &self,
        cpu: PreemptDisabled<'_>,
        is_inside: bool,
        is_backfilled: bool,
    ) {
        let assumed = self.cost.of_call(is_backfilled);
        let (cost, assumed) = if is_inside {
            (self.cost.stacked_inside(), assumed.inside)
        } else {
            (self.cost.stacked_outside(), assumed.outside)
        };
        if cost != 0 {
            let excess = cost.saturating_sub(assumed) >> FRACTION_BITS;
            self.record_slowly(cpu, &record::overhead(excess.into(), Cause::SlowPath));
        }
    }

    #[inline(never)]
    fn record_overhead(&self, flags: TraceFlags, cpu: PreemptDisabled<'_>, word: &Local64) {
        // Under a threshold each return has its own overhead, and the records serve only to take
        // tracing out of interrupts.
        let is_wanted = self.is_recording(flags, cpu)
            && (!flags.has(TraceFlags::THRESHOLD) || self.rcu.sched_namespace.get(cpu).is_some());
        if is_wanted {
            self.add_unrecorded_cost(cpu, self.cost.overhead_record().into());
        }
        let nanoseconds = loop {
            let cost = word.local_read();
            if word.local_cmpxchg(cost, cost % (1 << FRACTION_BITS)) {
                break cost >> FRACTION_BITS;
            }
        };
        if is_wanted {
            self.record_slowly(cpu, &record::overhead(nanoseconds, Cause::HiddenCalls));
        }
    }
}
