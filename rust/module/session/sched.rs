// SPDX-License-Identifier: GPL-2.0-only

//! Keeping the scheduler probe on just the tracepoints that the settings need.

use super::{Control, Session};
use crate::{
    recorder::Reasons,
    sched_probe::SchedProbe,
    tracers::{Attachment, GraphTracer},
};
use kernel::{prelude::*, sync::Arc};
use rftrace_ffi::{cpu, tasks::PidNamespace, tracepoints::Probes};
use rftrace_format::sched::TaskChange;

/// A setting that needs the probe.
#[derive(Clone, Copy)]
pub(super) enum ProbeUser {
    TaskLists,
    SleepClocks,
    Muting,
    ShadowStacks,
    Records,
    UnrecordedCost,
}

#[derive(Default)]
pub(super) struct State {
    /// A bit for each [`ProbeUser`].
    users: u32,
    tracer: Option<Arc<GraphTracer>>,
    task_changes: Option<Probes<SchedProbe>>,
    switches: Option<Probes<SchedProbe>>,
    wakeups_and_interrupts: Option<Probes<SchedProbe>>,
}

impl State {
    fn apply(&mut self, probe: &Arc<SchedProbe>) -> Result {
        use ProbeUser::*;
        let users = self.users;
        let keep = |probes: &mut Option<_>, needers: &[ProbeUser], register: fn(_) -> Result<_>| {
            if !needers.iter().any(|&user| users & (1 << user as u32) != 0) {
                *probes = None;
            } else if probes.is_none() {
                *probes = Some(register(probe.clone())?);
            }
            Ok::<_, Error>(())
        };
        let task_changes = keep(
            &mut self.task_changes,
            &[TaskLists, Records],
            Probes::on_task_changes,
        );
        let switches = keep(
            &mut self.switches,
            &[SleepClocks, Muting, ShadowStacks, Records, UnrecordedCost],
            Probes::on_switches,
        );
        let rest = keep(
            &mut self.wakeups_and_interrupts,
            &[ShadowStacks, Records],
            Probes::on_wakeups_and_interrupts,
        );
        task_changes.and(switches).and(rest)
    }
}

impl Session {
    /// Registers what `user` needs, or changes nothing.
    pub(super) fn need_probe(&self, state: &mut State, user: ProbeUser) -> Result {
        let old = state.users;
        state.users |= 1 << user as u32;
        state.apply(&self.sched_probe).inspect_err(|_| {
            state.users = old;
            // This only unregisters, which cannot fail.
            let _ = state.apply(&self.sched_probe);
        })
    }

    pub(super) fn release_probe(&self, state: &mut State, user: ProbeUser) {
        state.users &= !(1 << user as u32);
        // This only unregisters, which cannot fail.
        let _ = state.apply(&self.sched_probe);
    }

    /// Hands the probe to `tracer` before `attach` runs, since shadow stacks must hear of every switch
    /// for as long as they hear of calls. If `attach` fails, the old tracer gets the probe back.
    pub(super) fn with_probes_tracer(
        &self,
        state: &mut State,
        tracer: Option<Arc<GraphTracer>>,
        attach: impl FnOnce() -> Result,
    ) -> Result {
        let has_stacks = |tracer: &Option<Arc<GraphTracer>>| {
            tracer.as_ref().is_some_and(|it| it.following().is_some())
        };
        let publish = |tracer: &Option<_>| {
            cpu::while_settled(|settled| self.sched_probe.tracer.replace(tracer.clone(), settled))
        };
        if has_stacks(&tracer) {
            self.need_probe(state, ProbeUser::ShadowStacks)?;
        }
        publish(&tracer);
        let result = attach();
        match result {
            Ok(()) => state.tracer = tracer,
            Err(_) => publish(&state.tracer),
        }
        if !has_stacks(&state.tracer) {
            self.release_probe(state, ProbeUser::ShadowStacks);
        }
        result
    }

    pub(super) fn record_sched(&self, control: &mut Control, is_on: bool) -> Result {
        let share = || Arc::new(PidNamespace::of_caller(), GFP_KERNEL);
        let namespace = is_on.then(share).transpose()?;
        if is_on {
            self.need_probe(&mut control.sched, ProbeUser::Records)?;
        }
        cpu::while_settled(|settled| self.recorder.sched_records.replace(namespace, settled));
        if !is_on {
            self.release_probe(&mut control.sched, ProbeUser::Records);
        }
        Ok(())
    }

    pub(crate) fn set_tracing_on(&self, is_on: bool) {
        let gate = &self.recorder.gate;
        // Unless stacks are looked at, this must not wait for `control`.
        if !gate.has(Reasons::EARLIER) || is_on == self.recorder.is_on() {
            return gate.set(Reasons::OFF, !is_on);
        }
        let control = self.control.lock();
        // Either way the stacks are read while recording, so that no later wakeup is missed.
        if is_on {
            gate.set(Reasons::OFF, false);
        }
        if !is_on {
            self.charge_open_calls(&control);
        }
        self.visit_stacks(&control, !is_on);
        gate.set(Reasons::OFF, !is_on);
    }

    /// Shows the tracer what each traced task is in, as recording begins or, if `is_last`, ends.
    pub(super) fn visit_stacks(&self, control: &Control, is_last: bool) {
        let (Some(Attachment::Graph(registration)), true) = (
            &control.attachment,
            self.recorder.is_on() && self.recorder.gate.has(Reasons::EARLIER),
        ) else {
            return;
        };
        registration.for_each_task(|cpu, locked| {
            let (recorder, task) = (&*self.recorder, locked.task());
            let writer = recorder.sched_writer(cpu, task);
            let is_wanted = !is_last && recorder.selects(recorder.gate.get(), cpu, task);
            if writer.is_none() && !is_wanted {
                return;
            }
            let backfill = recorder.backfill_locked(cpu, locked);
            if let Some(writer) = writer {
                if !is_last {
                    writer.write_change(TaskChange::Present, None);
                }
                writer.write_stack(locked.state(), is_last, backfill.functions());
            }
            match is_last {
                true => registration.handler().record_unreturned(cpu, locked),
                false => registration.handler().backfill(cpu, locked, &backfill),
            }
        });
    }
}
