// SPDX-License-Identifier: GPL-2.0-only

//! [`TaskNames`] is the value of `set_comm`. A name is matched once, when a task gets it, so that a
//! callback only tests bits.

use super::Recorder;
use crate::storage::{enomem, List};
use kernel::prelude::*;
use rftrace_core::{config::pids::PID_LIMIT, util::bitmap::Bitmap};
use rftrace_ffi::{
    context::{PreemptDisabled, Task},
    memory::VmallocBuf,
    tasks,
};
use rftrace_format::{name::matches_task_name, storage::List as _};

// Each pid has three bits. A scan can be slower than a rename, so it has a bit of its own.

/// The name matched when the tasks were scanned.
const MATCHED_IN_SCAN: u32 = 0;
/// The task has since been created or renamed, so the next bit holds instead.
const HAS_CHANGED: u32 = PID_LIMIT;
const MATCHES_NOW: u32 = 2 * PID_LIMIT;
const WORDS: usize = 3 * PID_LIMIT as usize / 64;

pub(crate) struct TaskNames {
    /// A glob on each line.
    pub(crate) patterns: List<u8>,
    bits: Bitmap<VmallocBuf>,
}

impl TaskNames {
    pub(crate) fn new(patterns: &[u8]) -> Result<Self> {
        let this = Self {
            patterns: List::try_collect(patterns.iter().copied()).map_err(enomem)?,
            bits: Bitmap::new(VmallocBuf::zeroed(WORDS)?),
        };
        // All idle tasks have pid 0.
        let is_idle_chosen = matches_task_name(patterns, b"swapper/0");
        this.bits.set(MATCHED_IN_SCAN, is_idle_chosen);
        this.scan();
        Ok(this)
    }

    /// Matches the names of the tasks that exist.
    pub(crate) fn scan(&self) {
        tasks::for_each(|task| {
            let is_chosen = self.matches([task.name::<0>(), task.name::<1>()]);
            self.bits.set(MATCHED_IN_SCAN | task.pid(), is_chosen);
        });
    }

    /// Whether the task's name matches, or that of its process.
    #[inline(always)]
    pub(super) fn select(&self, task: Task<'_>) -> bool {
        self.has(task.pid()) || self.has(task.tgid())
    }

    #[inline(always)]
    fn has(&self, pid: u32) -> bool {
        let has_changed = self.bits.contains(HAS_CHANGED | pid);
        let bit = if has_changed {
            MATCHES_NOW
        } else {
            MATCHED_IN_SCAN
        };
        self.bits.contains(bit | pid)
    }

    #[inline(always)]
    fn matches(&self, [first, second]: [u64; 2]) -> bool {
        let bytes = ((u128::from(second) << u64::BITS) | u128::from(first)).to_le_bytes();
        let name = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        matches_task_name(&self.patterns, name)
    }
}

impl Recorder {
    /// Notes the name that a task is getting, as it is created or renamed.
    #[inline(never)]
    pub(crate) fn match_new_name(&self, cpu: PreemptDisabled<'_>, pid: u32, name: [u64; 2]) {
        if let Some(names) = self.rcu.task_names.get(cpu) {
            let (was_chosen, is_chosen) = (names.has(pid), names.matches(name));
            names.bits.set(MATCHES_NOW | pid, is_chosen);
            names.bits.set(HAS_CHANGED | pid, true);
            if is_chosen != was_chosen {
                self.forget_verdicts();
            }
        }
    }
}
