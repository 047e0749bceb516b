// SPDX-License-Identifier: GPL-2.0-only

//! The `function` tracer: one event for each call, with its caller and the CPU's state.

use crate::recorder::{context, Recorder};
use kernel::sync::{Arc, ArcBorrow};
use rftrace_core::probe::flags::TraceFlags;
use rftrace_ffi::{
    arch::CpuState,
    context::{PreemptDisabled, PreemptGuard},
    hooks::ftrace::{Call, Handler, Registers},
};
use rftrace_format::{
    address::{caller_id, function_id},
    context::Context,
    record::{self, FunctionEvent},
};

pub(crate) struct FunctionTracer(pub(crate) Arc<Recorder>);

impl Handler for FunctionTracer {
    #[inline(always)]
    fn call(&self, call: Call<'_>) {
        let recorder = self.0.as_arc_borrow();
        if recorder.flags.has(TraceFlags::FOR_FUNCTION) {
            if !recorder.prefilter.rules_out_running_task() {
                slow_call(call.site, call.caller, recorder, call.registers);
            }
            return;
        }
        let (guard, state) = PreemptGuard::with_native_state();
        let cpu = guard.cpu();
        let mut event = record::function(function_event(cpu, call.site, call.caller, state));
        if !recorder.try_record(cpu, &mut event) {
            let [first, second] = event;
            record_slowly(guard, first, recorder, second);
        }
    }
}

// The order of these two functions' arguments spares the fast path from moving any.

#[inline(never)]
fn slow_call(site: u64, caller: u64, recorder: ArcBorrow<'_, Recorder>, registers: Registers<'_>) {
    PreemptDisabled::run_with_state(|cpu, state| {
        let flags = recorder.flags.get();
        if !recorder.wants_unguarded_call(flags, cpu) {
            return;
        }
        let event = function_event(cpu, site, caller, state);
        if flags.has(TraceFlags::FETCH) && !fetch(recorder, cpu, site, registers) {
            return;
        }
        if flags.has(TraceFlags::ARGUMENTS) {
            let record = record::function_with_arguments(event, registers.arguments());
            recorder.record_slowly(cpu, &record);
        } else {
            recorder.record(flags, cpu, record::function(event));
        }
        if flags.has(TraceFlags::STACKS) {
            recorder.record_stack(cpu, site, event.context);
        }
    });
}

/// Runs the site's program and records its values. Returns whether the call is wanted.
#[inline(never)]
fn fetch(
    recorder: ArcBorrow<'_, Recorder>,
    cpu: PreemptDisabled<'_>,
    site: u64,
    registers: Registers<'_>,
) -> bool {
    let fetched = recorder.fetch(cpu, site, Some(registers), false);
    let call = record::Call {
        function: function_id(site),
        // An interrupt's values can come between these and their call's record.
        depth: interrupt_level(CpuState::count_now()),
    };
    recorder.record_values(cpu, call, fetched.values());
    !fetched.is_rejected
}

#[cold]
#[inline(never)]
fn record_slowly(guard: PreemptGuard, first: u64, recorder: ArcBorrow<'_, Recorder>, second: u64) {
    recorder.record_slowly(guard.cpu(), &[first, second]);
}

#[inline(always)]
fn function_event(
    cpu: PreemptDisabled<'_>,
    site: u64,
    caller: u64,
    state: CpuState,
) -> FunctionEvent {
    FunctionEvent {
        function: function_id(site),
        caller: caller_id(caller),
        context: context(cpu, state),
    }
}

/// Greater in any context than in the one that it has interrupted.
#[inline(always)]
fn interrupt_level(count: u64) -> u32 {
    let masks = [Context::SOFTIRQ, Context::HARDIRQ_DEPTH, Context::NMI_DEPTH];
    let [softirq, hardirq, nmi] = masks.map(|mask| u32::from(count & mask != 0));
    softirq | (hardirq << 1) | (nmi << 2)
}
