// SPDX-License-Identifier: GPL-2.0-only

//! The `function` tracer: one event for each call, with its caller and the CPU's state.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

use crate::recorder::{context, Reasons, Recorder};
use kernel::sync::{Arc, ArcBorrow};
use rftrace_ffi::{
    ftrace::{Call, Handler, Registers},
    pinned::{CpuState, Pinned},
};
use rftrace_format::{
    address::{caller_id, function_id},
    record::{self, FunctionEvent},
};

pub(crate) struct FunctionTracer(pub(super) Arc<Recorder>);

impl Handler for FunctionTracer {
    #[inline(always)]
    fn call(&self, call: Call<'_>) {
        let recorder = self.0.as_arc_borrow();
        if recorder.gate.has(Reasons::FOR_FUNCTION) {
            if !recorder.sieve.rules_out_running_task() {
                general_call(call.site, call.caller, recorder, call.registers);
            }
            return;
        }
        Pinned::run_with_state(|cpu, state| {
            let mut event = record::function(hit(cpu, call.site, call.caller, state));
            if !recorder.try_record(cpu, &mut event) {
                let [first, second] = event;
                record_slowly(cpu, first, recorder, second);
            }
        });
    }
}

// The order of these two functions' arguments spares the short path from moving any.

#[inline(never)]
fn general_call(
    site: u64,
    caller: u64,
    recorder: ArcBorrow<'_, Recorder>,
    registers: Registers<'_>,
) {
    Pinned::run_with_state(|cpu, state| {
        let reasons = recorder.gate.get();
        if !recorder.wants_call(reasons, cpu) {
            return;
        }
        let hit = hit(cpu, site, caller, state);
        if reasons.has(Reasons::ARGUMENTS) {
            let record = record::function_with_arguments(hit, registers.arguments());
            recorder.record_slowly(cpu, &record);
        } else {
            recorder.record(reasons, cpu, record::function(hit));
        }
        if reasons.has(Reasons::STACKS) {
            recorder.record_stack(cpu, site, hit.context);
        }
    });
}

#[cold]
#[inline(never)]
fn record_slowly(cpu: Pinned<'_>, first: u64, recorder: ArcBorrow<'_, Recorder>, second: u64) {
    recorder.record_slowly(cpu, &[first, second]);
}

#[inline(always)]
fn hit(cpu: Pinned<'_>, site: u64, caller: u64, state: CpuState) -> FunctionEvent {
    FunctionEvent {
        function: function_id(site),
        caller: caller_id(caller),
        context: context(cpu, state),
    }
}
