// SPDX-License-Identifier: GPL-2.0-only

//! The options, the clock, and the graph's limits.

use super::{sched::ProbeUser, Control, FunctionList, Session};
use crate::{
    buffers::{Cpus, Role},
    failure::Failure,
    recorder::{Reasons, Sleep},
    storage::enomem,
    tracers::Tracer,
};
use core::sync::atomic::Ordering;
use kernel::{prelude::*, sync::Arc};
use rftrace_core::{
    config::{input::InputError, options::TraceOption},
    probe::ring::Policy,
};
use rftrace_ffi::{cpu, fgraph, rcu, sched};

pub(crate) const NO_RETURN_VALUES: InputError =
    InputError::Invalid("this kernel passes return values only with CONFIG_FUNCTION_GRAPH_RETVAL");

impl Session {
    pub(crate) fn set_option(&self, switch: TraceOption, is_on: bool) -> Result<(), Failure> {
        let (mut control, gate) = (self.control.lock(), &self.recorder.gate);
        let options = self.style().options;
        match switch {
            _ if options.has(switch) == is_on => return Ok(()),
            TraceOption::Overwrite if is_on => self.buffers().set_policy(Policy::Overwrite),
            TraceOption::Overwrite => self.buffers().set_policy(Policy::Drop),
            TraceOption::FunctionFork => gate.set(Reasons::FOLLOW_FORKS, is_on),
            TraceOption::GraphIrqs => gate.set(Reasons::NO_IRQS, !is_on),
            TraceOption::GraphRetval if fgraph::HAS_RETURN_VALUES => {
                gate.set(Reasons::RETURN_VALUES, is_on)
            }
            TraceOption::GraphRetval => return Err(NO_RETURN_VALUES.into()),
            TraceOption::Arguments => gate.set(Reasons::ARGUMENTS, is_on),
            TraceOption::GraphArguments if fgraph::HAS_ARGUMENTS => {
                gate.set(Reasons::GRAPH_ARGUMENTS, is_on)
            }
            TraceOption::GraphArguments => {
                let reason = "this kernel passes no registers to graph tracers; func-args works";
                return Err(InputError::Invalid(reason).into());
            }
            TraceOption::GraphEarlier => {
                let tracer = control.tracer;
                self.look_for_earlier_calls(&mut control, tracer, options.with(switch, is_on))?
            }
            TraceOption::SleepTime => self.count_sleep(&mut control, is_on)?,
            TraceOption::RecordErrors => self.record_errors(&mut control, is_on)?,
            TraceOption::RecordSched => self.record_sched(&mut control, is_on)?,
            // The others concern readers, or `allow_stacks` or `review_overhead` looks at them.
            _ => {}
        }
        self.style.lock().options = options.with(switch, is_on);
        self.allow_stacks(&control);
        Ok(())
    }

    /// Unwinding at every call of every function can leave a machine no time for anything else, so
    /// clearing the filter does not lead to that.
    pub(super) fn allow_stacks(&self, control: &Control) {
        let is_filtered = !control.functions.list(FunctionList::Traced).is_clear();
        let is_wanted = self.style().options.has(TraceOption::StackTrace);
        self.recorder
            .gate
            .set(Reasons::STACKS, is_wanted && is_filtered);
    }

    fn count_sleep(&self, control: &mut Control, counts: bool) -> Result {
        let mut sleep = None;
        if counts {
            self.release_probe(&mut control.sched, ProbeUser::SleepClocks);
        } else {
            sleep = Some(Sleep::new(control.sleep_serial)?);
            self.need_probe(&mut control.sched, ProbeUser::SleepClocks)?;
            control.sleep_serial = control.sleep_serial.wrapping_add(1);
        }
        control.sleep = sleep.clone();
        cpu::while_settled(|settled| self.recorder.sleep.replace(sleep, settled));
        self.recorder.gate.set(Reasons::NO_SLEEP, !counts);
        Ok(())
    }

    pub(crate) fn set_max_depth(&self, depth: u32) {
        let _control = self.control.lock();
        self.recorder.max_depth.store(depth, Ordering::Relaxed);
        self.recorder.gate.set(Reasons::DEPTH_LIMIT, depth != 0);
    }

    pub(crate) fn set_threshold(&self, nanoseconds: u64) {
        let _control = self.control.lock();
        self.recorder
            .threshold_ns
            .store(nanoseconds, Ordering::Relaxed);
        self.recorder.gate.set(Reasons::THRESHOLD, nanoseconds != 0);
    }

    /// Changes the clock, and clears all that was stamped by the old one.
    pub(crate) fn use_monotonic_clock(&self, uses: bool) -> Result {
        let mut control = self.control.lock();
        let table = Arc::new(self.table().without_history().map_err(enomem)?, GFP_KERNEL)?;
        self.restart_profile(&mut control)?;
        cpu::while_settled(|settled| {
            // Held throughout, so that no reader sees stamps of both.
            let mut buffers = self.buffers();
            self.recorder.gate.set(Reasons::MONOTONIC, uses);
            rcu::wait_for_callbacks(settled);
            if uses && control.tracer == Tracer::Function {
                // Its callback can be preempted between the gate and the counter.
                sched::wait_for_tasks();
            }
            buffers.clear(Role::Live, Cpus::ALL, &self.recorder);
            buffers.clear(Role::Snapshot, Cpus::ALL, &self.recorder);
            *self.table.lock() = table;
        });
        Ok(())
    }
}

/// Keeps recording paused, without changing `tracing_on`.
pub(crate) struct Pause(Arc<Session>);

impl Pause {
    pub(crate) fn new(session: &Arc<Session>) -> Self {
        let mut pauses = session.pauses.lock();
        *pauses += 1;
        session.recorder.gate.set(Reasons::PAUSED, true);
        Self(session.clone())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        let mut pauses = self.0.pauses.lock();
        *pauses -= 1;
        self.0.recorder.gate.set(Reasons::PAUSED, *pauses > 0);
    }
}
