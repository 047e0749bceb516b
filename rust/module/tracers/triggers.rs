// SPDX-License-Identifier: GPL-2.0-only

//! The callback for the triggers in `set_ftrace_filter`. It has its own `ftrace_ops`, so it works
//! under every tracer and whatever the filters say.

use crate::{
    recorder::{context, Recorder},
    storage::Kernel,
};
use core::sync::atomic::Ordering;
use kernel::sync::Arc;
use rftrace_core::{
    config::{pattern::TriggerAction, triggers},
    probe::flags::TraceFlags,
};
use rftrace_ffi::{
    arch::CpuState,
    context::PreemptDisabled,
    hooks::{
        ftrace::{Call, Handler},
        recursion,
    },
};

pub(crate) type Triggers = triggers::Triggers<Kernel>;

pub(crate) struct TriggerRunner {
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) triggers: Arc<Triggers>,
    pub(crate) serial: u64,
}

impl Handler for TriggerRunner {
    #[inline(always)]
    fn call(&self, call: Call<'_>) {
        PreemptDisabled::run_with_state(|cpu, state| self.run(cpu, call.site, state));
    }
}

impl TriggerRunner {
    #[inline(always)]
    fn run(&self, cpu: PreemptDisabled<'_>, site: u64, state: CpuState) {
        let recorder = &*self.recorder;
        if recorder.trigger_serial.load(Ordering::Relaxed) != self.serial
            || recursion::is_inside(cpu)
        {
            return;
        }
        // As in ftrace, a count goes down only when the trigger has an effect.
        for trigger in self.triggers.at(site) {
            match trigger.action {
                TriggerAction::TraceOn | TriggerAction::TraceOff => {
                    let turns_off = trigger.action == TriggerAction::TraceOff;
                    if recorder.is_on() == turns_off && trigger.take_one() {
                        recorder.flags.set(TraceFlags::OFF, turns_off);
                    }
                }
                TriggerAction::StackTrace => {
                    if recorder.is_recording(recorder.flags.get(), cpu) && trigger.take_one() {
                        recorder.record_stack(cpu, site, context(cpu, state));
                    }
                }
                TriggerAction::Snapshot if trigger.remaining() == Some(0) => {}
                TriggerAction::Snapshot => _ = recorder.try_snapshot(cpu, || trigger.take_one()),
            }
        }
    }
}
