// SPDX-License-Identifier: GPL-2.0-only

//! The `function` tracer: one event for each call, with its caller and the CPU's state.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

use crate::recorder::Recorder;
use kernel::sync::Arc;
use rftrace_core::{
    context::Context,
    record::{self, Hit},
    table::{caller_id, function_id},
};
use rftrace_ffi::{
    ftrace::{Call, Handler},
    pinned::{CpuState, Pinned},
};

pub(crate) struct FunctionTracer(pub(super) Arc<Recorder>);

impl Handler for FunctionTracer {
    #[inline(always)]
    fn call(&self, cpu: Pinned<'_>, call: Call) {
        let recorder = &*self.0;
        if recorder.is_plain() || recorder.wants_task(cpu) {
            let [first, second] = record::function(Hit {
                function: function_id(call.site),
                caller: caller_id(call.caller),
                context: context(cpu, call.state),
            });
            if !recorder.try_record(cpu, [first, second]) {
                record_slowly(recorder, cpu, first, second);
            }
        }
    }
}

/// Takes the words in registers, which spares the short path a stack frame.
#[cold]
#[inline(never)]
fn record_slowly(recorder: &Recorder, cpu: Pinned<'_>, first: u64, second: u64) {
    recorder.record_slowly(cpu, &[first, second]);
}

#[inline(always)]
fn context(cpu: Pinned<'_>, state: CpuState) -> Context {
    let field = |mask: u32, value: u32| (value << mask.trailing_zeros()) & mask;
    let (need_resched, lazy) = cpu.task().need_resched();
    Context {
        bits: field(Context::PREEMPT_DEPTH, state.preempt_depth())
            | field(Context::SOFTIRQ | Context::BH_DEPTH, state.softirq_count())
            | field(Context::HARDIRQ_DEPTH, state.hardirq_depth())
            | field(Context::NMI_DEPTH, state.nmi_depth())
            | field(Context::IRQS_ON, state.irqs_enabled().into())
            | field(Context::NEED_RESCHED, need_resched.into())
            | field(Context::NEED_RESCHED_LAZY, lazy.into())
            | field(
                Context::NO_PREEMPT_RESCHED,
                (!state.preempt_resched()).into(),
            ),
        migration_disabled: cpu.task().migration_disabled(),
    }
}
