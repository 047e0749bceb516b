// SPDX-License-Identifier: GPL-2.0-only

//! The settings that choose tasks and CPUs.

use super::{apply::provide, Instance};
use crate::{
    failure::Failure,
    recorder::{self, Recorder, TaskLists, TaskNames},
    storage::{enomem, Kernel, List, Text},
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::config::{
    cpumask::{self, CpuMask},
    input::InputError,
    pids,
    plan::Cause,
    settings::TaskList,
};
use rftrace_ffi::{cpu, tasks::Cgroup};
use rftrace_format::storage::List as _;

pub(crate) type PidList = pids::PidList<Kernel>;

/// A change to a task list. Forks change the list meanwhile, so it is applied as a difference.
pub(crate) struct StagedPids {
    pub(crate) list: TaskList,
    pub(crate) pids: PidList,
    /// The members that it started from, unless it replaces them all.
    pub(crate) base: Option<PidList>,
}

impl StagedPids {
    pub(super) fn add_new(&self, lists: &TaskLists, recorder: &Recorder) {
        let added = self
            .pids
            .members()
            .iter()
            .filter(|pid| self.was_in_base(pid) != Some(true));
        added.for_each(|&pid| lists.set(self.list, pid, true, recorder));
    }

    /// Children that have joined the list since `base` was read stay in it.
    pub(super) fn remove_old(&self, lists: &TaskLists, recorder: &Recorder) {
        let old = lists
            .pids(self.list)
            .filter(|pid| self.was_in_base(pid) != Some(false));
        let removed = old.filter(|pid| self.pids.members().binary_search(pid).is_err());
        removed.for_each(|pid| lists.set(self.list, pid, false, recorder));
    }

    fn was_in_base(&self, pid: &u32) -> Option<bool> {
        Some(self.base.as_ref()?.members().binary_search(pid).is_ok())
    }
}

/// The value of `set_cgroup`.
pub(super) struct CgroupFilter {
    pub(super) cgroup: Arc<Cgroup>,
    /// As it was written.
    path: List<u8>,
}

impl CgroupFilter {
    fn find(path: &[u8]) -> Result<Arc<Self>, Failure> {
        let cgroup = match Cgroup::find(path) {
            Err(error) if error != ENOMEM => {
                return Err(
                    InputError::Invalid("no cgroup of the v2 hierarchy has this path").into(),
                )
            }
            found => found?,
        };
        let this = Self {
            cgroup: Arc::new(cgroup, GFP_KERNEL)?,
            path: List::try_collect(path.iter().copied())?,
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }
}

impl Instance {
    /// A list, without the tasks that have gone.
    pub(crate) fn pids(&self, list: TaskList) -> Result<PidList> {
        let control = self.control.lock();
        match &control.resources.task_lists {
            Some(lists) if control.settings.task_lists[list as usize] => {
                let pids = lists.pids(list).filter(|&pid| !lists.has_gone(list, pid));
                PidList::of(pids).map_err(enomem)
            }
            _ => Ok(PidList::default()),
        }
    }

    pub(crate) fn set_pids(&self, staged: &StagedPids) -> Result<(), Failure> {
        self.update(Cause::Other, |change, _| {
            change.settings.task_lists[staged.list as usize] = !staged.pids.is_clear();
            change.pids = Some(staged);
            Ok(())
        })
    }

    pub(crate) fn show_cgroup(&self, text: &mut Text) -> Result {
        let control = self.control.lock();
        text.print(|out| {
            match &control.settings.cgroup {
                Some(filter) => out.escaped(&filter.path),
                None => out.bytes(b"no cgroup"),
            }
            out.byte(b'\n');
        })
    }

    /// Traces only a cgroup's tasks; all, if the path is empty.
    pub(crate) fn set_cgroup(&self, path: &[u8]) -> Result<(), Failure> {
        let cgroup = (!path.is_empty())
            .then(|| CgroupFilter::find(path))
            .transpose()?;
        self.update(Cause::Other, |change, _| {
            change.settings.cgroup = cgroup;
            Ok(())
        })
    }

    pub(crate) fn show_comm(&self, text: &mut Text) -> Result {
        let names = self.control.lock().settings.task_names.clone();
        text.print(|out| {
            let patterns = names.as_ref().map_or(&b"no comm"[..], |it| &it.patterns);
            for pattern in patterns.split(|&byte| byte == b'\n') {
                out.escaped(pattern);
                out.byte(b'\n');
            }
        })
    }

    /// Traces only the tasks whose names match one of these lines; all, if there is none.
    pub(crate) fn set_comm(&self, patterns: &[u8]) -> Result<(), Failure> {
        let names = provide(!patterns.is_empty(), None, || TaskNames::new(patterns))?;
        self.update(Cause::Other, |change, _| {
            change.settings.task_names = names.clone();
            Ok(())
        })?;
        if let Some(names) = names {
            // The probes have missed the forks and renames since the first scan.
            names.scan();
            self.recorder.forget_verdicts();
        }
        Ok(())
    }

    pub(crate) fn show_cpumask(&self, text: &mut Text) -> Result {
        let masked = self.control.lock().settings.masked_cpus.clone();
        let records = |cpu| !masked.as_ref().is_some_and(|masked| masked.contains(cpu));
        text.print(|out| cpumask::print(out, cpu::id_limit(), records))
    }

    pub(crate) fn set_cpumask(&self, mask: &CpuMask<'_>) -> Result<(), Failure> {
        let left_out = || cpu::possible().filter(|&cpu| !mask.contains(cpu));
        let masked = provide(left_out().next().is_some(), None, || {
            recorder::cpu_set(left_out())
        })?;
        self.update(Cause::Other, |change, _| {
            change.settings.masked_cpus = masked;
            Ok(())
        })
    }
}
