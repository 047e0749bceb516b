// SPDX-License-Identifier: GPL-2.0-only

//! Keeping the probes on just the tracepoints that the plan names.

use crate::{
    recorder::Recorder,
    tracers::{ErrorProbe, SchedProbe},
};
use kernel::{prelude::*, sync::Arc};
use rftrace_core::config::plan::Tracepoints;
use rftrace_ffi::hooks::tracepoints::{events::EventProbes, Probes};

#[derive(Default)]
pub(super) struct Registered {
    task_changes: Option<Probes<SchedProbe>>,
    switches: Option<Probes<SchedProbe>>,
    wakeups_and_interrupts: Option<Probes<SchedProbe>>,
    errors: Option<Probes<ErrorProbe>>,
    events: EventProbes<Recorder>,
}

impl Registered {
    /// Registers the probes that are `wanted` and missing. After a failure it may have some of them.
    pub(super) fn add(&mut self, wanted: Tracepoints, probe: &Arc<SchedProbe>) -> Result {
        add(&mut self.task_changes, wanted.task_changes, || {
            Probes::on_task_changes(probe.clone())
        })?;
        add(&mut self.switches, wanted.switches, || {
            Probes::on_switches(probe.clone())
        })?;
        add(
            &mut self.wakeups_and_interrupts,
            wanted.wakeups_and_interrupts,
            || Probes::on_wakeups_and_interrupts(probe.clone()),
        )?;
        add(&mut self.errors, wanted.errors, || {
            Probes::on_results(ErrorProbe::new(probe.recorder.clone())?)
        })?;
        wanted
            .events
            .iter()
            .try_for_each(|id| self.events.add(id, &probe.recorder))
    }

    pub(super) fn keep_only(&mut self, wanted: Tracepoints) {
        self.task_changes.take_if(|_| !wanted.task_changes);
        self.switches.take_if(|_| !wanted.switches);
        self.wakeups_and_interrupts
            .take_if(|_| !wanted.wakeups_and_interrupts);
        self.errors.take_if(|_| !wanted.errors);
        self.events.retain(|id| wanted.events.contains(id));
    }
}

fn add<T>(place: &mut Option<T>, is_wanted: bool, register: impl FnOnce() -> Result<T>) -> Result {
    if is_wanted && place.is_none() {
        *place = Some(register()?);
    }
    Ok(())
}
