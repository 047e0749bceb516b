// SPDX-License-Identifier: GPL-2.0-only

//! The callback for the commands of `set_ftrace_filter`. It has its own `ftrace_ops`, so it works
//! under every tracer and whatever the filters say.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

use crate::{
    recorder::{context, Reasons, Recorder},
    storage::Kernel,
};
use core::sync::atomic::Ordering;
use kernel::sync::Arc;
use rftrace_core::config::{pattern::Action, triggers};
use rftrace_ffi::{
    ftrace::{Call, Handler},
    guarded,
    pinned::{CpuState, Pinned},
};

pub(crate) type Triggers = triggers::Triggers<Kernel>;

pub(crate) struct CommandRunner {
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) commands: Arc<Triggers>,
    pub(crate) serial: u64,
}

impl Handler for CommandRunner {
    #[inline(always)]
    fn call(&self, call: Call<'_>) {
        Pinned::run_with_state(|cpu, state| self.run(cpu, call.site, state));
    }
}

impl CommandRunner {
    #[inline(always)]
    fn run(&self, cpu: Pinned<'_>, site: u64, state: CpuState) {
        let recorder = &*self.recorder;
        if recorder.commands.load(Ordering::Relaxed) != self.serial || guarded::is_inside(cpu) {
            return;
        }
        // As in ftrace, a count goes down only when the command has an effect.
        for command in self.commands.at(site) {
            match command.action {
                Action::TraceOn | Action::TraceOff => {
                    let turns_off = command.action == Action::TraceOff;
                    if recorder.is_on() == turns_off && command.take_turn() {
                        recorder.gate.set(Reasons::OFF, turns_off);
                    }
                }
                Action::StackTrace => {
                    if recorder.is_recording(recorder.gate.get(), cpu) && command.take_turn() {
                        recorder.record_stack(cpu, site, context(cpu, state));
                    }
                }
                Action::Snapshot if command.remaining() == Some(0) => {}
                Action::Snapshot => _ = recorder.try_snapshot(cpu, || command.take_turn()),
            }
        }
    }
}
