// SPDX-License-Identifier: GPL-2.0-only

//! What callbacks need to time calls themselves: for a threshold, or to leave out sleep.

use super::Recorder;
use kernel::prelude::*;
use rftrace_core::{config::pids, probe::sleep};
use rftrace_ffi::{
    context::{PreemptDisabled, Task},
    cpu,
    memory::VmallocBuf,
};

/// The tasks' time off their CPUs since `sleep-time` was turned off.
pub(crate) struct SleepClocks {
    clocks: sleep::SleepClocks<VmallocBuf>,
    serial: u32,
}

impl SleepClocks {
    /// `serial` counts how many there have been.
    pub(crate) fn new(serial: u32) -> Result<Self> {
        let words = VmallocBuf::zeroed(pids::task_slots(cpu::id_limit()))?;
        Ok(Self {
            clocks: sleep::SleepClocks::new(words),
            serial,
        })
    }
}

impl Recorder {
    /// A task's time, and the epoch of its clock.
    #[inline(always)]
    pub(crate) fn task_time(&self, cpu: PreemptDisabled<'_>, task: Task<'_>) -> (u64, u16) {
        let (pid, number) = (task.pid(), self.cpu_number(cpu));
        let now = self.clock().now();
        self.rcu.sleep_clocks.get(cpu).map_or((now, 0), |sleep| {
            // Each pid has a clock of its own, and `execve` can change a thread's pid.
            let epoch = sleep.serial.wrapping_mul(97).wrapping_add(pid) % 511;
            (
                sleep.clocks.running_time(pid, number, now),
                (epoch as u16).wrapping_add(1),
            )
        })
    }

    /// Stops the running task's clock, and starts that of `next`.
    #[inline(always)]
    pub(crate) fn switch_sleep_clocks(&self, cpu: PreemptDisabled<'_>, next: Task<'_>) {
        if let Some(sleep) = self.rcu.sleep_clocks.get(cpu) {
            let (number, now) = (self.cpu_number(cpu), self.clock().now());
            sleep
                .clocks
                .switch(number, cpu.task().pid(), next.pid(), now);
        }
    }
}
