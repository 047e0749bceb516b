// SPDX-License-Identifier: GPL-2.0-only

//! The task lists, as callbacks test them and as forks change them.

use super::{Recorder, TaskNames};
use core::sync::atomic::{fence, Ordering};
use kernel::prelude::*;
use rftrace_core::{
    config::{pids::PID_LIMIT, settings::TaskList},
    probe::flags::TraceFlags,
    util::bitmap::Bitmap,
};
use rftrace_ffi::{
    context::{PreemptDisabled, Task},
    memory::VmallocBuf,
    tasks::{self, Cgroup},
};

/// The bit that says that `pid` is in `list`.
#[inline(always)]
fn listed(list: TaskList, pid: u32) -> u32 {
    (list as u32).wrapping_mul(2 * PID_LIMIT) | pid
}

/// The bit that says that no task had `pid` when it was listed, and none has had it since.
#[inline(always)]
fn awaited(list: TaskList, pid: u32) -> u32 {
    listed(list, pid) | PID_LIMIT
}

/// A task stays listed to its very end. Its bit is put right when the pid is next handed out.
pub(crate) struct TaskLists(Bitmap<VmallocBuf>);

impl TaskLists {
    pub(crate) fn new() -> Result<Self> {
        const WORDS: usize = TaskList::ALL.len() * 2 * PID_LIMIT as usize / 64;
        Ok(Self(Bitmap::new(VmallocBuf::zeroed(WORDS)?)))
    }

    #[inline(always)]
    fn select(&self, flags: TraceFlags, task: Task<'_>) -> bool {
        let has =
            |list: TaskList, pid| flags.has(list.flag()) && self.0.contains(listed(list, pid));
        let is_chosen = !flags.has(TraceFlags::THREADS | TraceFlags::PROCESSES)
            || has(TaskList::Threads, task.pid())
            || has(TaskList::Processes, task.tgid());
        is_chosen && !has(TaskList::ExcludedThreads, task.pid())
    }

    /// The listed pids in rising order, those of tasks that have gone included.
    pub(crate) fn pids(&self, list: TaskList) -> impl Iterator<Item = u32> + '_ {
        let bits = self.0.members(listed(list, 0)..awaited(list, 0));
        bits.map(|bit| bit % PID_LIMIT)
    }

    pub(crate) fn has_gone(&self, list: TaskList, pid: u32) -> bool {
        !self.0.contains(awaited(list, pid)) && !tasks::exists(pid)
    }

    /// `recorder` has these lists, or is to.
    pub(crate) fn set(&self, list: TaskList, pid: u32, is_listed: bool, recorder: &Recorder) {
        // In this order, a task that is born meanwhile is not missed.
        self.0.set(awaited(list, pid), is_listed);
        self.set_listed(list, pid, is_listed, recorder);
        // The bits are out before the pid is looked up. On the side of `list_new_task`, releasing the
        // tasklist lock orders the new pid before its loads, which acquire.
        fence(Ordering::SeqCst);
        if is_listed && tasks::exists(pid) {
            self.0.set(awaited(list, pid), false);
        }
    }

    fn set_listed(&self, list: TaskList, pid: u32, is_listed: bool, recorder: &Recorder) {
        if self.0.set(listed(list, pid), is_listed) {
            if list == TaskList::Threads {
                recorder.prefilter.note(pid, is_listed);
            }
            recorder.forget_verdicts();
        }
    }
}

impl Recorder {
    /// Whether the task filters choose a task.
    #[inline(always)]
    pub(crate) fn selects(
        &self,
        flags: TraceFlags,
        cpu: PreemptDisabled<'_>,
        task: Task<'_>,
    ) -> bool {
        let is_listed = |lists: &TaskLists| lists.select(flags, task);
        let is_in_cgroup = |cgroup: &Cgroup| cgroup.contains(cpu, task);
        let is_named = |names: &TaskNames| names.select(task);
        self.rcu.task_lists.get(cpu).is_none_or(is_listed)
            && self.rcu.cgroup.get(cpu).is_none_or(is_in_cgroup)
            && self.rcu.task_names.get(cpu).is_none_or(is_named)
    }

    /// Notes that some pid may now belong to another cgroup.
    #[inline(never)]
    pub(crate) fn note_cgroup_change(&self, cpu: PreemptDisabled<'_>) {
        if self.rcu.cgroup.get(cpu).is_some() {
            self.forget_verdicts();
        }
    }

    /// Decides the lists for a task that the running one has just made.
    #[inline(never)]
    pub(crate) fn list_new_task(&self, cpu: PreemptDisabled<'_>, child: Task<'_>) {
        let Some(lists @ TaskLists(bits)) = self.rcu.task_lists.get(cpu) else {
            return;
        };
        let parent = cpu.task();
        let (follows, pid) = (self.flags.get().has(TraceFlags::FOLLOW_FORKS), child.pid());
        for list in TaskList::ALL {
            let inherits = match list {
                TaskList::Processes => {
                    pid == child.tgid() && bits.contains(listed(list, parent.tgid()))
                }
                _ => bits.contains(listed(list, parent.pid())),
            };
            if bits.contains(awaited(list, pid)) {
                bits.set(awaited(list, pid), false);
            } else if bits.contains(listed(list, pid)) != (follows && inherits) {
                lists.set_listed(list, pid, follows && inherits, self);
            }
        }
    }
}
