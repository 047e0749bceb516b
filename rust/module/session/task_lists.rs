// SPDX-License-Identifier: GPL-2.0-only

//! The settings that choose tasks and CPUs.

use super::{sched::ProbeUser, Session};
use crate::{
    failure::Failure,
    recorder::{Reasons, TaskList, TaskLists},
    storage::{enomem, Kernel, List, Text},
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::config::{cpumask::CpuMask, input::InputError, pids};
use rftrace_ffi::{cpu, tasks::Cgroup};
use rftrace_format::storage::List as _;

/// Where users see the hierarchy, and so what they are likely to paste.
const CGROUP_MOUNT: &[u8] = b"/sys/fs/cgroup";

pub(crate) type PidList = pids::PidList<Kernel>;

/// A change to a task list.
pub(crate) struct PidDraft {
    pub(crate) list: TaskList,
    pub(crate) pids: PidList,
    /// What it started from, unless that was nothing. Children that are added meanwhile then stay.
    pub(crate) base: Option<PidList>,
}

#[derive(Default)]
pub(super) struct State {
    /// Only while some list is not clear.
    lists: Option<Arc<TaskLists>>,
    cgroup_path: List<u8>,
}

impl Session {
    /// A list, without the tasks that have gone.
    pub(crate) fn pids(&self, list: TaskList) -> Result<PidList> {
        match &self.control.lock().tasks.lists {
            Some(lists) if self.recorder.gate.get().has(list.reason()) => {
                let pids = lists.pids(list).filter(|&pid| !lists.has_gone(list, pid));
                PidList::of(pids).map_err(enomem)
            }
            _ => Ok(PidList::default()),
        }
    }

    pub(crate) fn set_pids(&self, draft: &PidDraft) -> Result {
        let (mut control, recorder) = (self.control.lock(), &self.recorder);
        let (list, new) = (draft.list, draft.pids.members());
        if control.tasks.lists.is_none() && !draft.pids.is_clear() {
            let lists = TaskLists::new()?;
            self.need_probe(&mut control.sched, ProbeUser::TaskLists)?;
            cpu::while_settled(|settled| recorder.task_lists.replace(Some(lists.clone()), settled));
            control.tasks.lists = Some(lists);
        }
        let Some(lists) = &control.tasks.lists else {
            return Ok(());
        };

        // No task that is in both the old list and the new is ever left out.
        let base = draft.base.as_ref().map(PidList::members);
        let was_in_base = |pid: &u32| base.map(|base| base.binary_search(pid).is_ok());
        let added = new.iter().filter(|pid| was_in_base(pid) != Some(true));
        added.for_each(|&pid| lists.set(list, pid, true, &recorder.sieve));
        let has = |list: TaskList| recorder.gate.has(list.reason());
        let can_sieve = || has(TaskList::Threads) && !has(TaskList::Processes);
        let could_sieve = can_sieve();
        recorder.gate.set(list.reason(), !draft.pids.is_clear());
        if can_sieve() != could_sieve {
            recorder.sieve.turn(could_sieve);
        }
        let removed = lists
            .pids(list)
            .filter(|pid| was_in_base(pid) != Some(false));
        let removed = removed.filter(|pid| new.binary_search(pid).is_err());
        removed.for_each(|pid| lists.set(list, pid, false, &recorder.sieve));

        if !TaskList::ALL.into_iter().any(has) {
            cpu::while_settled(|settled| recorder.task_lists.replace(None, settled));
            control.tasks.lists = None;
            self.release_probe(&mut control.sched, ProbeUser::TaskLists);
            recorder.sieve.reset();
        }
        Ok(())
    }

    pub(crate) fn show_cgroup(&self, text: &mut Text) -> Result {
        let control = self.control.lock();
        text.print(|out| {
            match &*control.tasks.cgroup_path {
                [] => out.bytes(b"no cgroup"),
                path => out.escaped(path),
            }
            out.byte(b'\n');
        })
    }

    /// Traces only a cgroup's tasks; all, if the path is empty.
    pub(crate) fn set_cgroup(&self, path: &[u8]) -> Result<(), Failure> {
        let find = || -> Result<_, Failure> {
            let inside = path
                .strip_prefix(CGROUP_MOUNT)
                .filter(|rest| matches!(rest, [] | [b'/', ..]));
            let cgroup =
                Cgroup::find(inside.unwrap_or(path)).map_err(|error| match error == ENOMEM {
                    true => InputError::NoMemory,
                    false => InputError::Invalid("no cgroup of the v2 hierarchy has this path"),
                })?;
            Ok(Arc::new(cgroup, GFP_KERNEL).or(Err(InputError::NoMemory))?)
        };
        let cgroup = (!path.is_empty()).then(find).transpose()?;
        let path = List::try_collect(path.iter().copied())?;

        let mut control = self.control.lock();
        self.recorder.gate.set(Reasons::CGROUP, cgroup.is_some());
        cpu::while_settled(|settled| self.recorder.cgroup.replace(cgroup, settled));
        control.tasks.cgroup_path = path;
        Ok(())
    }

    pub(crate) fn set_cpus(&self, mask: &CpuMask<'_>) {
        let _control = self.control.lock();
        cpu::possible().for_each(|cpu| _ = self.recorder.masked_cpus.set(cpu, !mask.contains(cpu)));
        let masks_any = cpu::possible().any(|cpu| !mask.contains(cpu));
        self.recorder.gate.set(Reasons::CPU_MASK, masks_any);
    }
}
