// SPDX-License-Identifier: GPL-2.0-only

//! [`Settings`]: all that users have asked of an instance, and the methods that read and write it.

use super::{apply::Change, tasks::CgroupFilter, Control, History, Instance};
use crate::{
    failure::Failure,
    recorder::{CpuSet, Programs, TaskNames},
    storage::{enomem, Kernel},
    symbols::SymbolTable,
    tracers::Triggers,
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::config::{
    conditions::Conditions,
    events::EventSet,
    filter,
    options::TraceOption,
    pattern::TriggerAction,
    plan::{Cause, ListsInUse},
    selection::FunctionLists,
    settings::{Config, FunctionList, List, Setting, TaskList},
    tiers::HotAction,
};

pub(crate) type Filter = filter::Filter<Kernel>;

/// A change edits a copy, so what is large is shared and never changed in place.
#[derive(Clone)]
pub(super) struct Settings {
    pub(super) config: Config,
    /// In the order of [`FunctionList::ALL`].
    pub(super) filters: [Arc<Filter>; FunctionList::ALL.len()],
    /// `None` rather than empty, like the next five.
    pub(super) triggers: Option<Arc<Triggers>>,
    pub(super) conditions: Option<Arc<Conditions>>,
    pub(super) programs: Option<Arc<Programs>>,
    pub(super) cgroup: Option<Arc<CgroupFilter>>,
    pub(super) task_names: Option<Arc<TaskNames>>,
    pub(super) masked_cpus: Option<Arc<CpuSet>>,
    /// Which of [`TaskList::ALL`] are not clear. Forks change their members, so the recorder has those.
    pub(super) task_lists: [bool; TaskList::ALL.len()],
    /// What `hot_action` has done so far, unless it is `off`.
    pub(super) tiers: Option<Arc<History>>,
}

impl Settings {
    pub(super) fn new() -> Result<Self> {
        let clear = Arc::new(Filter::default(), GFP_KERNEL)?;
        Ok(Self {
            config: Config::default(),
            filters: FunctionList::ALL.map(|_| clear.clone()),
            triggers: None,
            conditions: None,
            programs: None,
            cgroup: None,
            task_names: None,
            masked_cpus: None,
            task_lists: Default::default(),
            tiers: None,
        })
    }

    pub(super) fn filter(&self, list: FunctionList) -> &Filter {
        &self.filters[list as usize]
    }

    pub(super) fn function_lists<'a>(
        &'a self,
        table: &'a SymbolTable,
    ) -> FunctionLists<'a, Kernel> {
        FunctionLists {
            table,
            filter: self.filter(FunctionList::Filter),
            notrace: self.filter(FunctionList::Notrace),
            graph_function: self.filter(FunctionList::GraphFunction),
            graph_notrace: self.filter(FunctionList::GraphNotrace),
        }
    }

    pub(super) fn lists_in_use(&self) -> ListsInUse {
        let names_any = |list| !self.filter(list).is_clear();
        let triggers = self.triggers.as_ref().map_or(&[][..], |it| it.all());
        let has_trigger = |action| triggers.iter().any(|trigger| trigger.action == action);
        ListsInUse {
            filter: names_any(FunctionList::Filter),
            graph_function: names_any(FunctionList::GraphFunction),
            graph_notrace: names_any(FunctionList::GraphNotrace),
            programs: self.programs.is_some(),
            fetch_conditions: self.programs.as_ref().is_some_and(|it| it.has_conditions()),
            tasks: self.task_lists,
            cgroup_or_comm: self.cgroup.is_some() || self.task_names.is_some(),
            cpumask: self.masked_cpus.is_some(),
            stack_triggers: has_trigger(TriggerAction::StackTrace),
            snapshot_triggers: has_trigger(TriggerAction::Snapshot),
        }
    }

    /// Takes the triggers of the functions that are in memory.
    pub(super) fn set_triggers(&mut self, triggers: &Triggers, table: &SymbolTable) -> Result {
        let triggers = triggers.copy(table).map_err(enomem)?;
        self.triggers = share_if(!triggers.all().is_empty(), triggers)?;
        Ok(())
    }
}

fn share_if<T>(is_wanted: bool, value: T) -> Result<Option<Arc<T>>> {
    Ok(is_wanted.then(|| Arc::new(value, GFP_KERNEL)).transpose()?)
}

impl Instance {
    /// Takes what was written to a setting's file.
    pub(crate) fn set(this: &Arc<Self>, setting: Setting, value: &[u8]) -> Result<(), Failure> {
        this.update(Cause::Write(setting), |change, control| {
            let config = &mut change.settings.config;
            config.set(setting, value)?;
            if config.hot_action != HotAction::Off {
                control.tiers.start_worker(this)?;
            }
            Ok(())
        })
    }

    pub(crate) fn set_option(&self, option: TraceOption, is_on: bool) -> Result<(), Failure> {
        self.update(Cause::Other, |Change { settings, .. }, _| {
            settings.config.options = settings.config.options.with(option, is_on);
            Ok(())
        })
    }

    /// Has `edit` change the set of enabled trace events.
    pub(crate) fn set_events(
        &self,
        edit: impl FnOnce(EventSet) -> EventSet,
    ) -> Result<(), Failure> {
        self.update(Cause::Other, |Change { settings, .. }, _| {
            settings.config.events = edit(settings.config.events);
            Ok(())
        })
    }

    /// Ends all that costs time: the tracer, the triggers, the worker and the probes.
    /// `is_wanted` is asked under `control`.
    pub(crate) fn stop_if(&self, is_wanted: impl FnOnce() -> bool) {
        // Settings that need nothing allocate nothing, so this cannot fail.
        let _ = self.update(Cause::Other, |Change { settings, .. }, _| {
            if is_wanted() {
                settings.config = settings.config.stopped();
                (settings.triggers, settings.task_lists) = Default::default();
                (settings.cgroup, settings.task_names) = Default::default();
            }
            Ok(())
        });
    }

    /// A copy of a list.
    pub(crate) fn functions(&self, list: FunctionList) -> Result<Filter> {
        let control = self.control.lock();
        control
            .settings
            .filter(list)
            .copy(&self.table())
            .map_err(enomem)
    }

    /// A copy of the triggers.
    pub(crate) fn triggers(&self) -> Result<Triggers> {
        match &self.control.lock().settings.triggers {
            Some(triggers) => triggers.copy(&self.table()).map_err(enomem),
            None => Ok(Triggers::default()),
        }
    }

    /// Replaces a list, and the triggers too if there are new ones.
    pub(crate) fn set_functions(
        &self,
        list: FunctionList,
        filter: Filter,
        triggers: Option<Triggers>,
    ) -> Result<(), Failure> {
        self.update(Cause::Functions, |Change { settings, .. }, _| {
            if let Some(triggers) = triggers {
                settings.set_triggers(&triggers, &self.table())?;
            }
            Ok(self.set_filter(settings, list, filter)?)
        })
    }

    /// Puts `filter` into `settings`, after applying its words whose modules have come.
    pub(super) fn set_filter(
        &self,
        settings: &mut Settings,
        list: FunctionList,
        mut filter: Filter,
    ) -> Result {
        let file = List::Functions(list).name();
        let report = |word: &[u8], error| _ = self.log_error(file, From::from(error), word);
        filter
            .admit_modules(&self.table(), report)
            .map_err(enomem)?;
        settings.filters[list as usize] = Arc::new(filter, GFP_KERNEL)?;
        Ok(())
    }

    pub(crate) fn conditions(&self) -> Conditions {
        let control = self.control.lock();
        control
            .settings
            .conditions
            .as_deref()
            .cloned()
            .unwrap_or_default()
    }

    pub(crate) fn set_conditions(&self, conditions: &Conditions) -> Result<(), Failure> {
        let conditions = share_if(!conditions.is_empty(), conditions.clone())?;
        self.update(Cause::Other, |Change { settings, .. }, _| {
            settings.conditions = conditions;
            Ok(())
        })
    }

    pub(crate) fn programs(&self) -> Option<Arc<Programs>> {
        self.control.lock().settings.programs.clone()
    }

    pub(crate) fn set_programs(&self, programs: Programs) -> Result<(), Failure> {
        let programs = share_if(!programs.is_empty(), programs)?;
        self.update(Cause::Functions, |Change { settings, .. }, _| {
            settings.programs = programs;
            Ok(())
        })
    }

    /// Empties the call graph, and frees it unless its tracer is running.
    pub(crate) fn reset_call_graph(&self) -> Result<(), Failure> {
        self.update(Cause::ResetCallGraph, |_, _| Ok(()))
    }

    /// The same for the holder of `control`, after a change that has already taken effect.
    pub(super) fn reset_call_graph_or_log(&self, control: &mut Control) {
        let reset = control.new_change(Cause::ResetCallGraph);
        if let Err(failure) = self.apply(control, reset) {
            self.log_error("call_graph", failure, b"");
        }
    }
}
