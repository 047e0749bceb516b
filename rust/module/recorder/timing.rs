// SPDX-License-Identifier: GPL-2.0-only

//! What callbacks need to time calls themselves: for a threshold, or to leave out sleep or overhead.

use super::Recorder;
use core::sync::atomic::{AtomicU32, Ordering};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{overhead::Cost, sleep::SleepClocks};
use rftrace_ffi::{
    cpu,
    memory::Words,
    pinned::{Pinned, Task},
    tracepoints,
};

/// A [`Cost`] that can change under callbacks.
#[derive(Default)]
pub(crate) struct SharedCost([AtomicU32; 2]);

impl SharedCost {
    #[inline(always)]
    pub(crate) fn inside(&self) -> u32 {
        self.0[0].load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn outside(&self) -> u32 {
        self.0[1].load(Ordering::Relaxed)
    }

    pub(crate) fn set(&self, cost: Cost) {
        self.0[0].store(cost.inside, Ordering::Relaxed);
        self.0[1].store(cost.outside, Ordering::Relaxed);
    }
}

/// The tasks' time off their CPUs since `sleep-time` was turned off.
pub(crate) struct Sleep {
    clocks: SleepClocks<Words>,
    serial: u32,
}

impl Sleep {
    /// `serial` counts how many there have been.
    pub(crate) fn new(serial: u32) -> Result<Arc<Self>> {
        let words = Words::zeroed(SleepClocks::<Words>::words_for(cpu::id_limit()))?;
        let sleep = Self {
            clocks: SleepClocks::new(words),
            serial,
        };
        Ok(Arc::new(sleep, GFP_KERNEL)?)
    }
}

impl Recorder {
    /// The running task's time, and the epoch of its clock.
    #[inline(always)]
    pub(crate) fn task_time(&self, cpu: Pinned<'_>) -> (u64, u16) {
        let (pid, number) = (cpu.task().pid(), self.cpu_number(cpu));
        let now = self.clock().now();
        self.sleep.get(cpu).map_or((now, 0), |sleep| {
            // Each pid has a clock of its own, and `execve` can change a thread's pid.
            let epoch = sleep.serial.wrapping_mul(97).wrapping_add(pid) % 511;
            (
                sleep.clocks.running_time(pid, number, now),
                (epoch as u16).wrapping_add(1),
            )
        })
    }
}

/// Stops and starts the tasks' clocks.
pub(crate) struct Switches(pub(crate) Arc<Recorder>);

impl tracepoints::Handler for Switches {
    fn handle(&self, cpu: Pinned<'_>, from: Task<'_>, to: Task<'_>) {
        let Self(recorder) = self;
        if let Some(sleep) = recorder.sleep.get(cpu) {
            let (number, now) = (recorder.cpu_number(cpu), recorder.clock().now());
            sleep.clocks.switch(number, from.pid(), to.pid(), now);
        }
    }
}
