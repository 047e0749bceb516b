// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What a reader of the call graph is shown.

use crate::probe::shadow_stack::Level;
use rftrace_format::{record::FunctionId, sched::Interrupt};

/// What a node stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// All the shadow stacks of one level. The tasks' root is never listed.
    Root(Level),
    /// A function, and a time at which it had its name, unless it still has.
    Function(FunctionId, Option<u64>),
    /// A function likewise, for its calls that began before the trace.
    Backfilled(FunctionId, Option<u64>),
    /// The calls that found no room.
    Overflow,
}

impl Label {
    pub(super) fn key(self) -> (u32, u64) {
        match self {
            Self::Root(level) => (1, level as u64),
            Self::Overflow => (2, 0),
            Self::Backfilled(function, time) => (function.bits(), time.unwrap_or(u64::MAX)),
            Self::Function(function, time) => (function.bits() | 3, time.unwrap_or(u64::MAX)),
        }
    }
}

/// What is known of a node or a function. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    /// The calls that have begun.
    pub calls: u64,
    /// Those of them that found no shadow stack, and so have no times.
    pub untimed: u64,
    /// Their running time, with what they called.
    pub running: u64,
    /// Their running time, without what they called.
    pub own: u64,
    /// Their time off a CPU, with what they called.
    pub sleep: u64,
    /// Their time off a CPU, without what they called.
    pub own_sleep: u64,
    /// The part of `sleep` in which they waited for a CPU.
    pub runnable: u64,
    /// The time in which they, or what they called, were interrupted.
    pub interrupted: u64,
    /// The longest of those interrupts.
    pub interrupted_by: Option<Interrupt>,
    /// What has been subtracted for tracing them and what they called.
    pub tracing: u64,
    /// The part of that which has been subtracted from `own`.
    pub own_tracing: u64,
    /// Whether any has ended.
    pub has_returned: bool,
    /// The least, the median, the 99th percentile and the greatest of the durations of those that
    /// have ended.
    pub durations: [u64; 4],
}

impl Figures {
    /// The time of the calls, with their sleep if `counts_sleep`.
    pub fn total(&self, counts_sleep: bool) -> u64 {
        let on_cpu = self.running.saturating_add(self.interrupted);
        on_cpu.saturating_add(if counts_sleep { self.sleep } else { 0 })
    }
}

/// A line of a listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line {
    /// The node or the function.
    pub label: Label,
    /// How many lines enclose it.
    pub depth: u32,
    /// Its counts and times.
    pub figures: Figures,
}

/// What the figures lack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Calls that found the tree full. Overflow nodes have their count and their time.
    pub overflowed: u64,
    /// Calls that found no room for a shadow stack. Overflow nodes have their count.
    pub no_stack: u64,
    /// Tasks that found no stack for their calls from before the trace.
    pub no_backfill: u64,
    /// Calls that were too deep. Their time is their callers' own.
    pub skipped: u64,
    /// Durations that the percentiles leave out.
    pub unbucketed: u64,
}
