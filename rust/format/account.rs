// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The account of time: the five parts that every tracer and every reader divides a call's time into.
//!
//! ```text
//! entry                                                                        return
//!   | running | tracing | running | blocked | runnable | running | interrupted | running |
//!                                 ^         ^          ^
//!                        switch out    wakeup          switch in
//! ```

use crate::sched::RunState;

/// The parts of the time from a call's entry to its return, or their sums. All are nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    /// In its own code and its children's.
    pub running: u64,
    /// Off the CPU, until it was woken.
    pub blocked: u64,
    /// Woken or preempted, and waiting for a CPU.
    pub runnable: u64,
    /// In hard interrupts, soft interrupts and NMIs, without the cost of tracing those.
    pub interrupted: u64,
    /// What the tracer added.
    pub tracing: u64,
}

impl Times {
    /// Divides `elapsed`. What is not accounted for is running time.
    ///
    /// The parts always add up to `elapsed`. `tracing` is an estimate, so it gives way first.
    #[inline]
    pub fn divide(elapsed: u64, sleep: Sleep, interrupted: u64, tracing: u64) -> Self {
        let mut rest = elapsed;
        let mut take = |part: u64| {
            let taken = part.min(rest);
            rest = rest.wrapping_sub(taken);
            taken
        };
        let (blocked, runnable) = (take(sleep.blocked), take(sleep.runnable));
        let (interrupted, tracing) = (take(interrupted), take(tracing));
        Self {
            running: rest,
            blocked,
            runnable,
            interrupted,
            tracing,
        }
    }

    /// The time off the CPU.
    #[inline]
    pub fn sleep(&self) -> u64 {
        self.blocked.saturating_add(self.runnable)
    }

    /// The duration to show: every part but tracing.
    #[inline]
    pub fn total(&self) -> u64 {
        let on_cpu = self.running.saturating_add(self.interrupted);
        on_cpu.saturating_add(self.sleep())
    }
}

/// Whether a figure is approximate, because more was taken out of it for `tracing` than `remains`.
#[inline]
pub fn is_approximate(remains: u64, tracing: u64) -> bool {
    tracing > remains
}

/// How much of a task's `remainder` between two of its call events also counts as interrupted, given
/// how many `handlers` have run there and how often it was preempted.
///
/// The kernel's way into and out of an interrupt or a preemption lies outside its tracepoints.
/// Tracing makes a call of many small children so much longer that it meets many more of those, so
/// they would weigh in its running time. A remainder that they can explain is theirs.
#[inline]
pub fn entry_and_exit_time(remainder: u64, handlers: u32, preemptions: u32) -> u64 {
    // Under `--icount` a tick takes up to 2,800 ns outside its handler, and a preemption 7,300.
    const AROUND_HANDLER_NS: u64 = 4000;
    const AROUND_PREEMPTION_NS: u64 = 10_000;
    let around_handlers = u64::from(handlers).wrapping_mul(AROUND_HANDLER_NS);
    let around_preemptions = u64::from(preemptions).wrapping_mul(AROUND_PREEMPTION_NS);
    if remainder <= around_handlers.wrapping_add(around_preemptions) {
        remainder
    } else {
        0
    }
}

/// Time off the CPU, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sleep {
    /// Until the wakeup.
    pub blocked: u64,
    /// From the wakeup or the preemption on.
    pub runnable: u64,
}

impl Sleep {
    /// Both parts.
    #[inline]
    pub fn total(self) -> u64 {
        self.blocked.saturating_add(self.runnable)
    }
}

/// A task that has left its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffCpu {
    /// When it left.
    pub since: u64,
    /// The state that it left in.
    pub state: RunState,
    /// When it was first woken after that.
    pub woken: Option<u64>,
}

impl OffCpu {
    /// Its sleep so far, while it is still off the CPU.
    #[inline]
    pub fn until(self, now: u64) -> Sleep {
        let elapsed = now.saturating_sub(self.since);
        let blocked = match (self.state.is_blocked(), self.woken) {
            (false, _) => 0,
            (true, Some(woken)) => woken.saturating_sub(self.since).min(elapsed),
            (true, None) => elapsed,
        };
        Sleep {
            blocked,
            runnable: elapsed.wrapping_sub(blocked),
        }
    }

    /// Its whole sleep, when it gets a CPU at `now`. If no wakeup has been seen, that came while
    /// the task was still on its way off the CPU.
    #[inline]
    pub fn end(self, now: u64) -> Sleep {
        let woken = self.woken.or(Some(self.since));
        Self { woken, ..self }.until(now)
    }
}

/// The parts of a shadow stack's time that are not running, in nanoseconds since it began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The sleeps that have ended.
    pub sleep: Sleep,
    /// The interrupts that its consumer has been told of.
    pub interrupted: u64,
    /// What has been subtracted for tracing.
    pub tracing: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sleep(blocked: u64, runnable: u64) -> Sleep {
        Sleep { blocked, runnable }
    }

    #[test]
    fn a_wakeup_divides_a_sleep() {
        let off = |state, woken| OffCpu {
            since: 100,
            state,
            woken,
        };
        assert_eq!(off(RunState::Sleeping, Some(130)).end(150), sleep(30, 20));
        assert_eq!(off(RunState::Sleeping, None).until(150), sleep(50, 0));
        assert_eq!(off(RunState::Sleeping, None).end(150), sleep(0, 50));
        assert_eq!(off(RunState::Runnable, Some(130)).end(150), sleep(0, 50));
    }

    #[test]
    fn the_parts_add_up_even_if_tracing_is_overestimated() {
        let times = Times::divide(100, sleep(50, 20), 10, 5);
        assert_eq!((times.running, times.total()), (15, 95));
        let times = Times::divide(100, sleep(50, 20), 10, 35);
        assert_eq!((times.running, times.tracing, times.total()), (0, 20, 80));
    }
}
