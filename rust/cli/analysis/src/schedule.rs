// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`SchedEvent`] is a change of a task's scheduling state, as the timelines draw it.
//!
//! Only traced tasks have records. So a CPU's task is known only from that task's switch in to its
//! switch out, and in between the CPU may have run any other, or none.

use crate::calls::Task;
use rftrace_format::{account::Sleep, sched::RunState};

/// What happens to a selected task. All but [`Self::Unknown`] come in order of time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum SchedEvent<'a> {
    /// It gets a CPU. If `is_direct`, it gets that from the task of the CPU's latest switch out.
    SwitchIn { cpu: u32, is_direct: bool },
    /// It leaves its CPU. A few more of its calls can follow.
    SwitchOut { cpu: u32, state: RunState },
    /// It is woken. It need not have left its CPU yet.
    Wakeup(Wakeup<'a>),
    /// It is on this CPU, and the timeline lacks its switch in.
    FoundOn(u32),
    /// It is off the CPU, and the timeline lacks its switch out.
    FoundOff(RunState),
    /// Its state is unknown from this time on, which lies in the past: some records are missing.
    Unknown { left_cpu: Option<u32> },
}

/// Who wakes a task.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wakeup<'a> {
    pub(crate) cpu: u32,
    /// The task on that CPU. Unless it `is_selected`, only its name and its thread id are known.
    pub(crate) current: &'a Task,
    pub(crate) is_selected: bool,
    /// Whether the waker is an interrupt on top of that task.
    pub(crate) in_interrupt: bool,
}

/// A wait in a captured tree, which knows neither the CPU nor the kind of sleep.
#[derive(Clone, Debug)]
pub(crate) struct TreeWait {
    pub(crate) start: u64,
    pub(crate) sleep: Sleep,
    /// It had not ended when the tree was written.
    pub(crate) is_open: bool,
}
