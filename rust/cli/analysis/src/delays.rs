// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Delays`] is what kept a call from running: its sleep and the cause of that, and the interrupts
//! that hit it.

use crate::{show::Duration, waits::WaitCause};
use rftrace_format::{account::Sleep, sched::Interrupt};
use std::rc::Rc;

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

/// The cause of the longest of some waits, and whether the others had the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Causes {
    longest: WaitCause,
    blocked: u64,
    has_other_holders: bool,
    has_other_wakers: bool,
}

impl Causes {
    fn add(&mut self, other: &Self) {
        self.has_other_holders |=
            other.has_other_holders || self.longest.holder != other.longest.holder;
        self.has_other_wakers |=
            other.has_other_wakers || self.longest.waker != other.longest.waker;
        if other.blocked > self.blocked {
            (self.longest, self.blocked) = (other.longest.clone(), other.blocked);
        }
    }

    /// Such as `mutex held by db-12`, or `mutex held by db-12 in the longest wait`.
    pub(crate) fn holders(&self) -> Option<String> {
        let others = if self.has_other_holders {
            " in the longest wait"
        } else {
            ""
        };
        Some(format!("{}{others}", self.longest.holder?))
    }

    /// Such as `woken by db-12 in f`, or `woken by db-12 in f and others`.
    pub(crate) fn wakers(&self) -> Option<String> {
        let others = if self.has_other_wakers {
            " and others"
        } else {
            ""
        };
        Some(format!("woken by {}{others}", self.longest.waker.as_ref()?))
    }
}

/// The time in which a call itself did not run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Delays {
    pub(crate) sleep: Sleep,
    /// Few calls have any, and readers move many calls.
    pub(crate) causes: Option<Rc<Causes>>,
    pub(crate) interrupts: Interrupts,
}

impl Delays {
    /// One wait. Its cause counts only if the task was blocked.
    pub(crate) fn of_wait(sleep: Sleep, cause: WaitCause) -> Self {
        let causes = Causes {
            longest: cause,
            blocked: sleep.blocked,
            has_other_holders: false,
            has_other_wakers: false,
        };
        Self {
            sleep,
            causes: (sleep.blocked > 0).then(|| Rc::new(causes)),
            ..Self::default()
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.sleep.add(other.sleep);
        self.interrupts.add(other.interrupts);
        match (&mut self.causes, &other.causes) {
            (Some(own), Some(more)) => Rc::make_mut(own).add(more),
            (own @ None, more) => own.clone_from(more),
            (Some(_), None) => {}
        }
    }

    /// Such as `blocked 6.300 ms, runnable 600.000 us`, the holder, the waker and `interrupted 6.000 ms
    /// by irq 24`.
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
        let causes = self.causes.as_deref().filter(|_| self.sleep.blocked > 0);
        let (holders, wakers) = (
            causes.and_then(Causes::holders),
            causes.and_then(Causes::wakers),
        );
        [sleep, holders, wakers, interrupted].into_iter().flatten()
    }
}
