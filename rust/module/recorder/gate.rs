// SPDX-License-Identifier: GPL-2.0-only

//! The one word that tells a callback whether any setting concerns it.

use core::{
    ops::BitOr,
    sync::atomic::{AtomicU32, Ordering},
};
use rftrace_core::util::local;

/// A set of settings that are in force.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reasons(u32);

impl Reasons {
    pub(crate) const OFF: Self = Self(1 << 0);
    pub(crate) const PAUSED: Self = Self(1 << 1);
    pub(crate) const CPU_MASK: Self = Self(1 << 2);
    pub(crate) const THREADS: Self = Self(1 << 3);
    pub(crate) const EXCLUDED_THREADS: Self = Self(1 << 4);
    pub(crate) const PROCESSES: Self = Self(1 << 5);
    pub(crate) const CGROUP: Self = Self(1 << 6);
    pub(crate) const TASK_FILTERS: Self = Self::between(Self::THREADS, Self::CGROUP);
    pub(crate) const MONOTONIC: Self = Self(1 << 7);
    pub(crate) const STACK_COMMANDS: Self = Self(1 << 8);
    pub(crate) const FOR_BOTH: Self = Self::between(Self::OFF, Self::STACK_COMMANDS);

    pub(crate) const STACKS: Self = Self(1 << 9);
    pub(crate) const ARGUMENTS: Self = Self(1 << 10);
    pub(crate) const FOR_FUNCTION: Self = Self::between(Self::OFF, Self::ARGUMENTS);

    pub(crate) const DEPTH_LIMIT: Self = Self(1 << 11);
    pub(crate) const GRAPH_RULES: Self = Self(1 << 12);
    pub(crate) const NO_IRQS: Self = Self(1 << 13);
    pub(crate) const THRESHOLD: Self = Self(1 << 14);
    pub(crate) const NO_SLEEP: Self = Self(1 << 15);
    pub(crate) const RETURN_VALUES: Self = Self(1 << 16);
    pub(crate) const GRAPH_ARGUMENTS: Self = Self(1 << 17);
    pub(crate) const HEAT: Self = Self(1 << 18);
    /// Some sites are patched only for a calibration.
    pub(crate) const CALIBRATING: Self = Self(1 << 19);
    pub(crate) const FOR_GRAPH: Self =
        Self(Self::FOR_BOTH.0 | Self::between(Self::DEPTH_LIMIT, Self::CALIBRATING).0);

    /// Of the graph's rules, `set_graph_notrace` is not clear.
    pub(crate) const GRAPH_NOTRACE: Self = Self(1 << 20);
    /// These turn calls away inside traced ones.
    pub(crate) const HIDE_CALLS: Self =
        Self(Self::DEPTH_LIMIT.0 | Self::NO_IRQS.0 | Self::GRAPH_NOTRACE.0);

    /// These send no call off a short path.
    pub(crate) const FOLLOW_FORKS: Self = Self(1 << 21);
    pub(crate) const EARLIER: Self = Self(1 << 22);

    /// The cycle counter cannot be trusted. Rings notice that by themselves.
    pub(crate) const NO_TSC: Self = Self(1 << 23);

    /// Both, and all that are declared between them.
    const fn between(first: Self, last: Self) -> Self {
        Self((last.0 << 1).wrapping_sub(first.0))
    }

    /// Those that change what a recorded call costs in a graph.
    pub(crate) fn that_cost(self) -> Self {
        let all = Self::FOR_GRAPH.0 | Self::GRAPH_NOTRACE.0 | Self::EARLIER.0;
        Self(self.0 & all & !(Self::OFF.0 | Self::PAUSED.0 | Self::CALIBRATING.0))
    }

    #[inline(always)]
    pub(crate) fn without(self, reasons: Self) -> Self {
        Self(self.0 & !reasons.0)
    }

    /// Whether any of `reasons` is in the set.
    #[inline(always)]
    pub(crate) fn has(self, reasons: Self) -> bool {
        self.0 & reasons.0 != 0
    }
}

impl BitOr for Reasons {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Default)]
pub(crate) struct Gate(AtomicU32);

impl Gate {
    /// What a reason depends on is stored before the reason is set.
    #[inline(always)]
    pub(crate) fn get(&self) -> Reasons {
        Reasons(self.0.load(Ordering::Acquire))
    }

    /// Whether any of `reasons` applies, in one instruction. It orders nothing.
    #[inline(always)]
    pub(crate) fn has(&self, reasons: Reasons) -> bool {
        local::read_once(&self.0) & reasons.0 != 0
    }

    #[inline(always)]
    pub(crate) fn set(&self, reason: Reasons, applies: bool) {
        if applies {
            self.0.fetch_or(reason.0, Ordering::Release);
        } else {
            self.0.fetch_and(!reason.0, Ordering::Release);
        }
    }
}
