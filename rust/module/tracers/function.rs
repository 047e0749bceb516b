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
    let flag = |flag: u32, is_set: bool| u32::from(is_set).wrapping_mul(flag);
    let (need_resched, lazy) = cpu.task().need_resched();
    Context {
        count: state.count(),
        flags: flag(Context::NEED_RESCHED, need_resched)
            | flag(Context::NEED_RESCHED_LAZY, lazy)
            | flag(Context::IRQS_ON, state.irqs_enabled())
            | (cpu.task().migration_disabled() & Context::MIGRATION_DEPTH),
    }
}
