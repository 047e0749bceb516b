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
    /// Spent in the call's own code and its children's.
    pub running: u64,
    /// Spent off the CPU, until the task was woken.
    pub blocked: u64,
    /// Spent waiting for a CPU, after a wakeup or a preemption.
    pub runnable: u64,
    /// Spent in hard interrupts, soft interrupts and NMIs, without the cost of tracing those.
    pub interrupted: u64,
    /// The tracer's own overhead.
    pub tracing: u64,
}

impl Times {
    /// Divides `elapsed` into its parts. What the arguments do not account for is running time.
    ///
    /// The parts always add up to `elapsed`. If the arguments exceed it, `tracing` is cut first,
    /// because it is an estimate.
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

/// Whether a corrected time is only approximate: more was subtracted for `tracing` than `remains`.
#[inline]
pub fn is_approximate(remains: u64, tracing: u64) -> bool {
    tracing > remains
}

/// The kernel's entry and exit code around interrupts and preemptions, as a share of `remainder`:
/// the running time between two call events of a task, with so many `handlers` and `preemptions` in
/// between.
///
/// That code runs outside the tracepoints, so it cannot be measured. Tracing stretches a call with
/// many small children over many more interrupts, which would inflate its running time. So a
/// remainder that is short enough to be all entry and exit code counts as interrupted.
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
    /// From the switch to the wakeup.
    pub blocked: u64,
    /// From the wakeup or the preemption until the task runs again.
    pub runnable: u64,
}

impl Sleep {
    /// The sum of both parts.
    #[inline]
    pub fn total(self) -> u64 {
        self.blocked.saturating_add(self.runnable)
    }

    /// Adds `more`, part by part.
    #[inline]
    pub fn add(&mut self, more: Self) {
        self.blocked = self.blocked.saturating_add(more.blocked);
        self.runnable = self.runnable.saturating_add(more.runnable);
    }
}

/// A task that has left its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffCpu {
    /// When the task was switched out.
    pub since: u64,
    /// The task's state at the switch.
    pub state: RunState,
    /// The time of the first wakeup after the switch.
    pub woken: Option<u64>,
}

impl OffCpu {
    /// The sleep so far of a task that is still off the CPU.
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

    /// The whole sleep of a task that is switched in at `now`. If no wakeup was seen, the wakeup
    /// raced with the switch out, and the task was never blocked.
    #[inline]
    pub fn end(self, now: u64) -> Sleep {
        let woken = self.woken.or(Some(self.since));
        Self { woken, ..self }.until(now)
    }
}

/// The parts of a shadow stack's time that are not running, in nanoseconds since it began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The sum of the sleeps that have ended.
    pub sleep: Sleep,
    /// The sum of the interrupts that have been reported to the stack's consumer.
    pub interrupted: u64,
    /// The tracing overhead that has been subtracted.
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
