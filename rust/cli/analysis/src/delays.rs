// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Delays`] is what kept a call from running: its sleep, and the interrupts that hit it.

use crate::show::Duration;
use rftrace_format::{account::Sleep, sched::Interrupt};

/// The interrupts that hit a call itself, and not one of the calls that it made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interrupts {
    /// Their time, with that of their traced calls.
    pub(crate) time: u64,
    /// Of those with a known source, the longest: its source and its duration.
    longest: Option<(Interrupt, u64)>,
    has_other_sources: bool,
}

impl Interrupts {
    pub(crate) fn new(source: Option<Interrupt>, time: u64) -> Self {
        Self {
            time,
            longest: source.map(|source| (source, time)),
            has_other_sources: false,
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.time = self.time.saturating_add(other.time);
        let both = self.longest.zip(other.longest);
        self.has_other_sources |= other.has_other_sources || both.is_some_and(|(a, b)| a.0 != b.0);
        let longest = self.longest.into_iter().chain(other.longest);
        self.longest = longest.max_by_key(|&(_, time)| time);
    }

    /// Reads `irq local_timer`, or `softirq NET_RX and others`.
    pub(crate) fn sources(&self) -> Option<String> {
        let others = if self.has_other_sources {
            " and others"
        } else {
            ""
        };
        Some(format!("{}{others}", self.longest?.0))
    }
}

/// The time in which a call itself did not run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Delays {
    pub(crate) sleep: Sleep,
    pub(crate) interrupts: Interrupts,
}

impl Delays {
    pub(crate) fn add(&mut self, other: Self) {
        add_sleep(&mut self.sleep, other.sleep);
        self.interrupts.add(other.interrupts);
    }

    /// Such as `blocked 6.300 ms, runnable 600.000 us` and `interrupted 6.000 ms by irq 24`.
    pub(crate) fn comments(&self) -> impl Iterator<Item = String> {
        let part = |name, time| (time > 0).then(|| format!("{name} {}", Duration(time)));
        let sleep = match (
            part("blocked", self.sleep.blocked),
            part("runnable", self.sleep.runnable),
        ) {
            (Some(blocked), Some(runnable)) => Some(format!("{blocked}, {runnable}")),
            (blocked, runnable) => blocked.or(runnable),
        };
        let mut interrupted = part("interrupted", self.interrupts.time);
        if let Some(text) = &mut interrupted {
            text.extend(self.interrupts.sources().map(|it| format!(" by {it}")));
        }
        sleep.into_iter().chain(interrupted)
    }
}

pub(crate) fn add_sleep(sum: &mut Sleep, more: Sleep) {
    sum.blocked = sum.blocked.saturating_add(more.blocked);
    sum.runnable = sum.runnable.saturating_add(more.runnable);
}
