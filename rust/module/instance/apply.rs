// SPDX-License-Identifier: GPL-2.0-only

//! Bringing the kernel in step with new settings. Every change of a setting goes through here.
//!
//! 1. **Plan.** The planner says what the settings need, and what the change does once.
//! 2. **Prepare.** All that is new is allocated and registered. New probes and triggers are called
//!    already, but ignore what has not been committed.
//! 3. **Patch.** The flags that are going are cleared, the recorder gets the new resources, and the
//!    tracer its sites. This is the last step that can fail; it then puts the old ones back.
//! 4. **Commit.** The new flags are set, and what only the old settings needed is let go.
//! 5. **Calibrate**, if a call now costs something else.
//!
//! The calibration, `promote`'s counter and a reset of the call graph for either of them come after
//! the commit, so their failures only reach `error_log`.

use super::{
    attachment::NewTracer,
    buffers::{Cpus, Role},
    settings::Settings,
    Control, Instance, StagedPids,
};
use crate::{
    failure::Failure,
    global::Activity,
    recorder::{
        BackfillSites, BoundPrograms, ErrorCounts, GraphFilters, Resources, SleepClocks, TaskLists,
        TracingClocks,
    },
    storage::{enomem, Kernel, List},
    symbols::{self, SymbolTable},
    tracers::TriggerRunner,
};
use core::sync::atomic::Ordering;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::{
        options::TraceOption,
        plan::{Cause, Effects, Plan},
        selection::Selection,
        settings::Tracer,
        tiers::HotAction,
    },
    probe::{flags::TraceFlags, ring::Policy},
};
use rftrace_ffi::{
    cpu,
    hooks::{
        calibration, fgraph,
        ftrace::{Registration, Sites},
    },
    rcu, sched,
    tasks::PidNamespace,
};
use rftrace_format::storage::List as _;

/// A request for new settings.
pub(super) struct Change<'a> {
    pub(super) settings: Settings,
    cause: Cause,
    /// New members for one of the task lists.
    pub(super) pids: Option<&'a StagedPids>,
}

impl Control {
    /// A request that starts from the settings in force.
    pub(super) fn new_change<'a>(&self, cause: Cause) -> Change<'a> {
        Change {
            settings: self.settings.clone(),
            cause,
            pids: None,
        }
    }
}

/// What a change needs that the instance does not have. `None` keeps the old.
struct Prepared {
    plan: Plan,
    effects: Effects,
    resources: Resources,
    selection: Option<Selection<Kernel>>,
    tracer: Option<NewTracer>,
    triggers: Option<Registration<TriggerRunner>>,
    /// A table without the lifetimes that the old clock has measured.
    table: Option<Arc<SymbolTable>>,
}

impl Instance {
    /// Has `edit` change a copy of the settings, and applies that.
    pub(super) fn update<'a>(
        &self,
        cause: Cause,
        edit: impl FnOnce(&mut Change<'a>, &mut Control) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut control = self.control.lock();
        let (mut change, old_load) = (control.new_change(cause), control.activity.calibration_load);
        let result =
            edit(&mut change, &mut control).and_then(|()| self.apply(&mut control, change));
        self.update_calibration(&mut control);

        // The worker takes `control`, and other instances' locks must not nest in it.
        let is_off = control.settings.config.hot_action == HotAction::Off;
        let idle_worker = control.tiers.worker.take_if(|_| is_off);
        let is_load_lower = control.activity.calibration_load < old_load;
        drop(control);
        drop(idle_worker);
        if is_load_lower {
            self.global.recalibrate_if_needed();
        }
        result
    }

    /// Steps 1 to 4. A caller that may have changed the plan goes on to `update_calibration`.
    pub(super) fn apply(
        &self,
        control: &mut Control,
        mut change: Change<'_>,
    ) -> Result<(), Failure> {
        let (old, new) = (&control.settings, &change.settings);
        if fgraph::features().needs_test_for(&new.config) {
            fgraph::test_features(&self.global.symbols);
        }
        let plan = Plan::new(&new.config, &new.lists_in_use(), fgraph::features())?;
        let effects = Effects::of(change.cause, &old.config, &new.config);

        let (slot, mut activity) = (self.recorder.slot, control.activity);
        let adds_snapshot = plan.needs_snapshot && !self.buffers().has_snapshot();
        if adds_snapshot {
            self.keep_snapshot(true)?;
        }
        activity.uses_guard |= plan.uses_guard();
        self.global.set_activity(slot, activity);
        let result = self
            .prepare(control, &mut change.settings, plan, effects)
            .and_then(|prepared| {
                self.patch(control, &change.settings, &prepared)?;
                self.commit(control, change, prepared);
                Ok(())
            });
        if adds_snapshot && result.is_err() {
            // Without memory even for the smallest rings, the large ones stay.
            let _ = self.keep_snapshot(false);
        }
        control.tracepoints.keep_only(control.plan.tracepoints);
        control.activity = self.activity(control);
        self.global.set_activity(slot, control.activity);
        Ok(result?)
    }

    fn prepare(
        &self,
        control: &mut Control,
        new: &mut Settings,
        plan: Plan,
        effects: Effects,
    ) -> Result<Prepared> {
        if effects.switches_hot_action {
            new.tiers = self.new_tier_history(new.config.hot_action)?;
        }
        let table = self.table();
        let select = || new.function_lists(&table).select(new.tiers.as_deref());
        let selection = match new.config.current_tracer {
            Tracer::Nop => Some(Selection::default()),
            _ => effects
                .selects_sites
                .then(select)
                .transpose()
                .map_err(enomem)?,
        };
        control
            .tracepoints
            .add(plan.tracepoints, &self.sched_probe)?;

        let fresh_table = || {
            Ok::<_, Error>(Arc::new(
                table.without_history().map_err(enomem)?,
                GFP_KERNEL,
            )?)
        };
        let new_tracer = || self.new_tracer(control, &new.config, effects);
        Ok(Prepared {
            tracer: effects.restarts_tracer.then(new_tracer).transpose()?,
            resources: self.resources_for(control, new, &plan, effects, selection.as_ref())?,
            triggers: self.register_triggers(&control.settings, new)?,
            table: effects.resets_clock.then(fresh_table).transpose()?,
            selection,
            plan,
            effects,
        })
    }

    /// The resources that `plan` needs, among them the old ones that still serve.
    fn resources_for(
        &self,
        control: &mut Control,
        new: &Settings,
        plan: &Plan,
        effects: Effects,
        selection: Option<&Selection<Kernel>>,
    ) -> Result<Resources> {
        let mut kept = control.resources.clone();
        if let Some(selection) = selection {
            kept.backfill_sites = None;
            if selection.graph_lists() != control.selection.graph_lists() {
                kept.graph_filters = GraphFilters::of(selection)?;
            }
        }
        if effects.switches_hot_action {
            kept.hot_counters = None;
        }

        let traced = selection.unwrap_or(&control.selection).traced.as_deref();
        let backfill_sites = || BackfillSites::new(self.table(), traced, &self.global.symbols);
        let sleep_clocks = || {
            control.sleep_serial = control.sleep_serial.wrapping_add(1);
            SleepClocks::new(control.sleep_serial)
        };
        let programs = (new.programs.as_ref()).filter(|_| {
            plan.flags.has(TraceFlags::FETCH) && new.config.current_tracer != Tracer::Nop
        });
        let bind = |programs| {
            let old = kept
                .programs
                .take_if(|old| old.is_of(programs, &self.table()));
            provide(true, old, || BoundPrograms::new(programs, &self.table()))
        };
        let has_option = |option| new.config.options.has(option);
        Ok(Resources {
            task_lists: provide(plan.needs_task_lists, kept.task_lists, TaskLists::new)?,
            cgroup: new.cgroup.as_ref().map(|filter| filter.cgroup.clone()),
            task_names: new.task_names.clone(),
            masked_cpus: new.masked_cpus.clone(),
            graph_filters: kept.graph_filters,
            conditions: new.conditions.clone(),
            programs: programs.map_or(Ok(None), bind)?,
            backfill_sites: provide(
                plan.flags.has(TraceFlags::BACKFILL),
                kept.backfill_sites,
                backfill_sites,
            )?,
            sleep_clocks: provide(
                plan.flags.has(TraceFlags::NO_SLEEP),
                kept.sleep_clocks,
                sleep_clocks,
            )?,
            tracing_clocks: provide(
                plan.needs_tracing_clocks,
                kept.tracing_clocks,
                TracingClocks::new,
            )?,
            hot_counters: provide(
                new.tiers.is_some(),
                kept.hot_counters,
                super::tiers::new_counters,
            )?,
            error_counts: provide(plan.tracepoints.errors, kept.error_counts, ErrorCounts::new)?,
            waits: provide(
                has_option(TraceOption::RecordSched)
                    || new.config.current_tracer == Tracer::Capture,
                kept.waits,
                crate::recorder::new_wait_table,
            )?,
            sched_namespace: provide(
                has_option(TraceOption::RecordSched),
                kept.sched_namespace,
                || Ok(PidNamespace::of_caller()),
            )?,
        })
    }

    /// New triggers are registered beside the old, and act once the recorder has their serial.
    fn register_triggers(
        &self,
        old: &Settings,
        new: &Settings,
    ) -> Result<Option<Registration<TriggerRunner>>> {
        let is_old = |triggers| {
            old.triggers
                .as_ref()
                .is_some_and(|old| Arc::ptr_eq(old, triggers))
        };
        let Some(triggers) = new.triggers.as_ref().filter(|&it| !is_old(it)) else {
            return Ok(None);
        };
        let sites = List::try_collect(triggers.all().iter().map(|it| it.site)).map_err(enomem)?;
        let runner = TriggerRunner {
            recorder: self.recorder.clone(),
            triggers: triggers.clone(),
            serial: self.recorder.trigger_serial.load(Ordering::Relaxed) + 1,
        };
        Registration::new(&self.global.symbols, runner, Sites::Only(&sites)).map(Some)
    }

    fn patch(&self, control: &mut Control, new: &Settings, prepared: &Prepared) -> Result {
        let (recorder, effects) = (&*self.recorder, prepared.effects);
        if effects.switches_tracer {
            self.buffers().set_author(None, recorder);
        }
        if effects.restarts_tracer {
            self.charge_open_sleep(control);
        }
        recorder.set_planned_flags(prepared.plan.flags_while_patching(&control.plan));
        recorder.rcu.publish(&prepared.resources);
        recorder.forget_verdicts();

        let tracer = new.config.current_tracer;
        let result = self.attach(
            control,
            tracer,
            prepared.tracer.as_ref(),
            prepared.selection.as_ref(),
        );
        if result.is_err() {
            recorder.rcu.publish(&control.resources);
            recorder.set_planned_flags(control.plan.flags);
            if effects.switches_tracer {
                self.buffers().set_author(Some(control.tracer()), recorder);
            }
        }
        result
    }

    fn commit(&self, control: &mut Control, change: Change<'_>, prepared: Prepared) {
        let (recorder, config, effects) =
            (&*self.recorder, change.settings.config, prepared.effects);
        let old = core::mem::replace(&mut control.settings, change.settings);
        let had_task_lists = control.plan.needs_task_lists;
        (control.plan, control.resources) = (prepared.plan, prepared.resources);

        if prepared.triggers.is_some() || control.settings.triggers.is_none() {
            recorder.trigger_serial.fetch_add(1, Ordering::Release);
            control.triggers = prepared.triggers;
        }

        // No task that is in both the old list and the new is ever left out.
        let pids = change.pids.zip(control.resources.task_lists.as_deref());
        pids.inspect(|(pids, lists)| pids.add_new(lists, recorder));
        recorder.set_values(&config);
        match prepared.table {
            Some(table) => self.reset_clock(control, table),
            None => recorder.set_planned_flags(control.plan.flags),
        }
        pids.inspect(|(pids, lists)| pids.remove_old(lists, recorder));
        if had_task_lists && !control.plan.needs_task_lists {
            recorder.prefilter.reset();
        }

        let overwrites = config.options.has(TraceOption::Overwrite);
        if overwrites != old.config.options.has(TraceOption::Overwrite) {
            self.buffers().set_policy(if overwrites {
                Policy::Overwrite
            } else {
                Policy::Drop
            });
        }
        self.status.lock().config = config;

        let has_new_roots = prepared.tracer.is_some() || prepared.selection.is_some();
        self.commit_tracer(control, prepared.tracer, effects);
        if let Some(selection) = prepared.selection {
            let old = core::mem::replace(&mut control.selection, selection);
            self.commit_selection(control, &old);
        }
        if has_new_roots {
            self.commit_roots(control);
        }
        if effects.switches_tracer {
            // Snapshots wait for this, so that none has the old tracer's events under the new one's name.
            self.clear(Role::Live, Cpus::ALL);
            self.buffers()
                .set_author(Some(config.current_tracer), recorder);
        }
        self.commit_tiers(control, old.tiers, effects);
    }

    fn activity(&self, control: &Control) -> Activity {
        let site = symbols::site_of(&self.table(), calibration::INNER).unwrap_or(0);
        let Selection {
            traced, counted, ..
        } = &control.selection;
        let is_traced = match control.tracer() {
            Tracer::Nop => false,
            Tracer::Function => traced.as_ref().is_none_or(|sites| sites.contains(&site)),
            // fgraph asks each of its users about every call.
            _ => true,
        };
        let has_trigger = control
            .settings
            .triggers
            .as_ref()
            .is_some_and(|it| it.at(site).next().is_some());
        Activity {
            uses_guard: control.plan.uses_guard(),
            calibration_load: [is_traced, counted.contains(&site), has_trigger]
                .map(usize::from)
                .iter()
                .sum(),
        }
    }

    /// Sets the new flags, the clock's among them, and clears all that the old clock has stamped.
    fn reset_clock(&self, control: &Control, table: Arc<SymbolTable>) {
        let flags = control.plan.flags;
        cpu::with_read_lock(|cpus_lock| {
            // `buffers` is held throughout, so that no text has timestamps of both clocks.
            let mut buffers = self.buffers();
            self.recorder.set_planned_flags(flags);
            rcu::wait_for_callbacks(cpus_lock);
            if flags.has(TraceFlags::MONOTONIC) && control.tracer() != Tracer::Nop {
                // A trampoline can be preempted between testing the flags and reading the TSC.
                sched::synchronize_rcu_tasks();
            }
            buffers.clear(Role::Live, Cpus::ALL, &self.recorder);
            buffers.clear(Role::Snapshot, Cpus::ALL, &self.recorder);
            self.set_table(table);
        });
    }
}

/// A resource if it `is_needed`: the `old` one, or else a new one.
pub(super) fn provide<T>(
    is_needed: bool,
    old: Option<Arc<T>>,
    new: impl FnOnce() -> Result<T>,
) -> Result<Option<Arc<T>>> {
    match old {
        _ if !is_needed => Ok(None),
        Some(old) => Ok(Some(old)),
        None => Ok(Some(Arc::new(new()?, GFP_KERNEL)?)),
    }
}
