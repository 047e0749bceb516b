// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's way into and out of an interrupt or a preemption, which no record covers.
//!
//! It shows as self time in the *interval* between two of a task's own call events. If the interval
//! has no more of that than its interrupts can explain, it counts as interrupted.

use super::{account::tracing_between, Stack};
use crate::{calls::IrqContext, names::Role};
use rftrace_format::account::entry_and_exit_time;

/// The innermost call's time since it began or its latest child returned.
#[derive(Clone, Copy, Default)]
pub(super) struct Interval {
    start: u64,
    /// The stack's sum of tracing, and what the call had been charged with, at the start.
    tracing: u64,
    charged: u64,
    pub(super) handlers: u32,
    preemptions: u32,
    /// Calls that left no record ran in it, so it is really many intervals.
    pub(super) hides_calls: bool,
}

impl Stack {
    /// The current interval. The first use must come before the task's time moves on from the
    /// interval's start.
    pub(super) fn interval(&mut self) -> Option<&mut Interval> {
        let top = self.frames.last_mut();
        let top = top.filter(|top| top.context == IrqContext::Task && !self.has_threshold)?;
        if !std::mem::replace(&mut top.has_interval, true) {
            let interval = Interval {
                start: self.now,
                tracing: self.tracing,
                charged: self.charged().not_self,
                ..Interval::default()
            };
            self.top_delayed()?.interval = interval;
        }
        Some(&mut self.top_delayed()?.interval)
    }

    pub(crate) fn count_preemption(&mut self) {
        if let Some(interval) = self.interval() {
            interval.preemptions = interval.preemptions.saturating_add(1);
        }
    }

    /// Counts the interrupt that a call with `role` is part of. One interrupt makes several such
    /// calls, so only its `IrqExit` adds to the count.
    pub(super) fn count_interrupt(&mut self, role: Role) {
        if matches!(role, Role::Interrupt(_) | Role::IrqExit) {
            if let Some(interval) = self.interval() {
                let ended = u32::from(role == Role::IrqExit);
                interval.handlers = interval.handlers.saturating_add(ended).max(1);
            }
        }
    }

    /// Ends the current interval at the task's latest event.
    #[inline(always)]
    pub(super) fn end_interval(&mut self) {
        let top = self.frames.last_mut();
        if top.is_some_and(|top| std::mem::take(&mut top.has_interval)) {
            self.charge_entry_and_exit_time();
        }
    }

    fn charge_entry_and_exit_time(&mut self) {
        let (now, tracing, charged) = (self.now, self.tracing, self.charged().not_self);
        if let Some(top) = self.top_delayed().filter(|top| !top.interval.hides_calls) {
            let interval = top.interval;
            let remainder = (now.saturating_sub(interval.start))
                .saturating_sub(tracing_between(interval.tracing, tracing))
                .saturating_sub(charged.saturating_sub(interval.charged));
            let time = entry_and_exit_time(remainder, interval.handlers, interval.preemptions);
            top.own_interrupted = top.own_interrupted.saturating_add(time);
        }
    }
}
