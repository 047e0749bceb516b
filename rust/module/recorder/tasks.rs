// SPDX-License-Identifier: GPL-2.0-only

//! The task lists, as callbacks test them and as forks change them.

use super::{Reasons, Recorder, Sieve};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{config::pids::PID_LIMIT, util::bitmap::Bitmap};
use rftrace_ffi::{
    memory::VmallocBuf,
    pinned::{Pinned, Task},
    tasks::{self, Cgroup},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TaskList {
    Threads,
    ExcludedThreads,
    Processes,
}

impl TaskList {
    pub(crate) const ALL: [Self; 3] = [Self::Threads, Self::ExcludedThreads, Self::Processes];

    /// In force unless the list is clear.
    pub(crate) fn reason(self) -> Reasons {
        match self {
            Self::Threads => Reasons::THREADS,
            Self::ExcludedThreads => Reasons::EXCLUDED_THREADS,
            Self::Processes => Reasons::PROCESSES,
        }
    }

    /// The bit that says that `pid` is listed.
    #[inline(always)]
    fn listed(self, pid: u32) -> u32 {
        (self as u32).wrapping_mul(2 * PID_LIMIT) | pid
    }

    /// The bit that says that no task had `pid` when it was listed, and none has had it since.
    #[inline(always)]
    fn awaited(self, pid: u32) -> u32 {
        self.listed(pid) | PID_LIMIT
    }
}

/// A task stays listed to its very end. Its bit is put right when the pid is next handed out.
pub(crate) struct TaskLists(Bitmap<VmallocBuf>);

impl TaskLists {
    pub(crate) fn new() -> Result<Arc<Self>> {
        const WORDS: usize = TaskList::ALL.len() * 2 * PID_LIMIT as usize / 64;
        Ok(Arc::new(
            Self(Bitmap::new(VmallocBuf::zeroed(WORDS)?)),
            GFP_KERNEL,
        )?)
    }

    #[inline(always)]
    fn select(&self, reasons: Reasons, task: Task<'_>) -> bool {
        let has =
            |list: TaskList, pid| reasons.has(list.reason()) && self.0.contains(list.listed(pid));
        let is_chosen = !reasons.has(Reasons::THREADS | Reasons::PROCESSES)
            || has(TaskList::Threads, task.pid())
            || has(TaskList::Processes, task.tgid());
        is_chosen && !has(TaskList::ExcludedThreads, task.pid())
    }

    /// The listed pids in rising order, those of tasks that have gone included.
    pub(crate) fn pids(&self, list: TaskList) -> impl Iterator<Item = u32> + '_ {
        let bits = self.0.members(list.listed(0)..list.awaited(0));
        bits.map(|bit| bit % PID_LIMIT)
    }

    pub(crate) fn has_gone(&self, list: TaskList, pid: u32) -> bool {
        !self.0.contains(list.awaited(pid)) && !tasks::exists(pid)
    }

    /// `sieve` is that of the recorder that has these lists, or is to.
    pub(crate) fn set(&self, list: TaskList, pid: u32, is_listed: bool, sieve: &Sieve) {
        // In this order, a task that is born meanwhile is not missed.
        self.0.set(list.awaited(pid), is_listed);
        self.set_listed(list, pid, is_listed, sieve);
        if is_listed && tasks::exists(pid) {
            self.0.set(list.awaited(pid), false);
        }
    }

    fn set_listed(&self, list: TaskList, pid: u32, is_listed: bool, sieve: &Sieve) {
        if self.0.set(list.listed(pid), is_listed) && list == TaskList::Threads {
            sieve.note(pid, is_listed);
        }
    }
}

impl Recorder {
    /// Whether the task filters choose a task.
    #[inline(always)]
    pub(crate) fn selects(&self, reasons: Reasons, cpu: Pinned<'_>, task: Task<'_>) -> bool {
        let is_listed = |lists: &TaskLists| lists.select(reasons, task);
        let is_in_cgroup = |cgroup: &Cgroup| cgroup.contains(cpu, task);
        self.task_lists.get(cpu).is_none_or(is_listed)
            && self.cgroup.get(cpu).is_none_or(is_in_cgroup)
    }

    /// Decides the lists for a task that the running one has just made.
    #[inline(never)]
    pub(crate) fn list_new_task(&self, cpu: Pinned<'_>, child: Task<'_>) {
        let Some(lists @ TaskLists(bits)) = self.task_lists.get(cpu) else {
            return;
        };
        let parent = cpu.task();
        let (follows, pid) = (self.gate.get().has(Reasons::FOLLOW_FORKS), child.pid());
        for list in TaskList::ALL {
            let inherits = match list {
                TaskList::Processes => {
                    pid == child.tgid() && bits.contains(list.listed(parent.tgid()))
                }
                _ => bits.contains(list.listed(parent.pid())),
            };
            if bits.contains(list.awaited(pid)) {
                bits.set(list.awaited(pid), false);
            } else if bits.contains(list.listed(pid)) != (follows && inherits) {
                lists.set_listed(list, pid, follows && inherits, &self.sieve);
            }
        }
    }
}
