// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`TraceFlags`]: one word that tells a callback whether any setting concerns it.
//!
//! A callback tests the word against a mask once, and takes its fast path if no bit matches. So a
//! setting that is off costs nothing, and changing one repatches nothing.

use crate::util::local::{self, AtomicU32};
use core::{
    ops::{BitAnd, BitOr},
    sync::atomic::Ordering,
};

/// A set of settings that are in force.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TraceFlags(u32);

impl TraceFlags {
    /// `tracing_on` is 0.
    pub const OFF: Self = Self(1 << 0);
    /// `trace` is open under `pause-on-trace`.
    pub const PAUSED: Self = Self(1 << 1);
    /// `tracing_cpumask` leaves out some CPU.
    pub const CPU_MASK: Self = Self(1 << 2);
    /// `set_ftrace_pid` is not clear.
    pub const THREADS: Self = Self(1 << 3);
    /// `set_ftrace_notrace_pid` is not clear.
    pub const EXCLUDED_THREADS: Self = Self(1 << 4);
    /// `set_process` is not clear.
    pub const PROCESSES: Self = Self(1 << 5);
    /// `set_cgroup` or `set_comm` is not clear.
    pub const CGROUP_OR_COMM: Self = Self(1 << 6);
    /// `trace_clock` is `mono`.
    pub const MONOTONIC: Self = Self(1 << 7);
    /// Some function has a `stacktrace` trigger.
    pub const STACK_TRIGGERS: Self = Self(1 << 8);
    /// Another instance may enter the recursion guard.
    pub const OTHER_INSTANCES: Self = Self(1 << 9);
    /// `func_stack_trace` with a filter, or `funcgraph-stack`, as the tracer has it.
    pub const STACKS: Self = Self(1 << 10);
    /// `func-args`.
    pub const ARGUMENTS: Self = Self(1 << 11);
    /// The interrupt flag is not the processor's, as under Xen PV.
    pub const VIRTUAL_IRQ_FLAG: Self = Self(1 << 12);
    /// `max_graph_depth` is not 0.
    pub const DEPTH_LIMIT: Self = Self(1 << 13);
    /// `set_graph_function` is not clear.
    pub const GRAPH_ROOTS: Self = Self(1 << 14);
    /// `nofuncgraph-irqs`.
    pub const NO_IRQS: Self = Self(1 << 15);
    /// `tracing_thresh` is not 0.
    pub const THRESHOLD: Self = Self(1 << 16);
    /// `nosleep-time`.
    pub const NO_SLEEP: Self = Self(1 << 17);
    /// `funcgraph-retval`.
    pub const RETURN_VALUES: Self = Self(1 << 18);
    /// `funcgraph-args`.
    pub const GRAPH_ARGUMENTS: Self = Self(1 << 19);
    /// `hot_action` is `mute`, so calls are timed.
    pub const MUTING: Self = Self(1 << 20);
    /// Some sites are patched only for a calibration.
    pub const CALIBRATING: Self = Self(1 << 21);
    /// `set_graph_notrace` is not clear, or a fetch program has a condition.
    pub const GRAPH_NOTRACE: Self = Self(1 << 22);
    /// `function-fork`.
    pub const FOLLOW_FORKS: Self = Self(1 << 23);
    /// Tasks are unwound to find the calls that began before the trace.
    pub const BACKFILL: Self = Self(1 << 24);
    /// The TSC cannot be trusted. Rings notice that without this flag.
    pub const NO_TSC: Self = Self(1 << 25);
    /// `latency-format`, so entries and returns are recorded with their context.
    pub const GRAPH_CONTEXT: Self = Self(1 << 26);
    /// The machine is on its way into a suspend, or out of it.
    pub const SUSPENDED: Self = Self(1 << 27);
    /// The timebase is being replaced.
    pub const NEW_TIMEBASE: Self = Self(1 << 28);

    /// The tracer is `call_graph` or `capture`. It only spares their returns a test.
    pub const SHADOW_STACKS: Self = Self(1 << 29);

    /// `set_fetch` is not clear.
    pub const FETCH: Self = Self(1 << 30);
    /// `funcgraph-retaddr`.
    pub const RETURN_ADDRESSES: Self = Self(1 << 31);

    /// The flags under which a callback cannot convert the TSC in line.
    pub const SLOW_CLOCK: Self = Self(Self::NO_TSC.0 | Self::SUSPENDED.0 | Self::NEW_TIMEBASE.0);
    /// The filters that choose tasks.
    pub const TASK_FILTERS: Self = Self::between(Self::THREADS, Self::CGROUP_OR_COMM);
    /// The flags that concern every tracer.
    pub const FOR_ALL: Self = Self::between(Self::OFF, Self::MONOTONIC);
    /// The flags that send `function` to its slow path.
    pub const FOR_FUNCTION: Self =
        Self::between(Self::OFF, Self::VIRTUAL_IRQ_FLAG).with(Self::FETCH);
    /// The two lists of functions that graph tracers have.
    pub const GRAPH_FILTERS: Self = Self(Self::GRAPH_ROOTS.0 | Self::GRAPH_NOTRACE.0);
    /// The flags that concern `function_graph`.
    pub const FOR_GRAPH: Self = Self(
        Self::FOR_ALL.0
            | Self::between(Self::DEPTH_LIMIT, Self::GRAPH_NOTRACE).0
            | Self::FETCH.0
            | Self::RETURN_ADDRESSES.0
            | Self::STACKS.0
            | Self::GRAPH_CONTEXT.0,
    );
    /// The flags that keep some graph tracer's entries off its fast path, in a task that is selected.
    pub const FOR_ANY_GRAPH_ENTRY: Self = Self(
        Self::FOR_GRAPH.0 & !(Self::TASK_FILTERS.0 | Self::GRAPH_ROOTS.0 | Self::RETURN_VALUES.0),
    );
    /// The flags under which a call may come from inside the recursion guard.
    pub const USES_GUARD: Self =
        Self(Self::between(Self::MONOTONIC, Self::STACKS).0 | Self::BACKFILL.0 | Self::FETCH.0);
    /// The flags that turn calls away inside traced ones.
    pub const HIDE_CALLS: Self =
        Self(Self::DEPTH_LIMIT.0 | Self::NO_IRQS.0 | Self::GRAPH_NOTRACE.0);
    /// The flags that change what a call costs under a graph tracer.
    pub const CHANGE_COST: Self =
        Self((Self::FOR_GRAPH.0 | Self::BACKFILL.0 | Self::SHADOW_STACKS.0) & !Self::TRANSIENT.0);
    /// The flags that no [`Plan`](crate::config::plan::Plan) decides.
    const TRANSIENT: Self = Self(
        Self::OFF.0
            | Self::PAUSED.0
            | Self::OTHER_INSTANCES.0
            | Self::CALIBRATING.0
            | Self::SLOW_CLOCK.0
            | Self::VIRTUAL_IRQ_FLAG.0,
    );

    /// Both, and all that are declared between them.
    const fn between(first: Self, last: Self) -> Self {
        Self((last.0 << 1).wrapping_sub(first.0))
    }

    /// The word, as assembly tests it.
    pub const fn bits(self) -> u32 {
        self.0
    }

    /// The set and some `flags`, where `|` cannot be used.
    #[must_use]
    pub const fn with(self, flags: Self) -> Self {
        Self(self.0 | flags.0)
    }

    /// The set less some `flags`.
    #[inline(always)]
    #[must_use]
    pub const fn without(self, flags: Self) -> Self {
        Self(self.0 & !flags.0)
    }

    /// Whether any of `flags` is in the set.
    #[inline(always)]
    pub fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }
}

impl BitOr for TraceFlags {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for TraceFlags {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// [`TraceFlags`] that change while callbacks read them.
#[derive(Default)]
#[repr(transparent)]
pub struct AtomicFlags(AtomicU32);

impl AtomicFlags {
    /// The flags, and through them all that was stored before one changed.
    #[inline(always)]
    pub fn get(&self) -> TraceFlags {
        TraceFlags(self.0.load(Ordering::Acquire))
    }

    /// Whether any of `flags` is set, in one instruction. It orders nothing.
    #[inline(always)]
    pub fn has(&self, flags: TraceFlags) -> bool {
        local::read_once(&self.0) & flags.0 != 0
    }

    /// Sets or clears `flags`.
    #[inline(always)]
    pub fn set(&self, flags: TraceFlags, is_set: bool) {
        if is_set {
            self.0.fetch_or(flags.0, Ordering::Release);
        } else {
            self.0.fetch_and(!flags.0, Ordering::Release);
        }
    }

    /// Replaces all the flags that a plan decides, in one step.
    // The new name of `fetch_update` is not stable in 1.85.
    #[allow(deprecated)]
    pub fn set_planned(&self, planned: TraceFlags) {
        let replace = |old: u32| Some(old & TraceFlags::TRANSIENT.0 | planned.0);
        // The closure never declines.
        let _ = self
            .0
            .fetch_update(Ordering::Release, Ordering::Relaxed, replace);
    }
}
