// SPDX-License-Identifier: GPL-2.0-only

//! `function_graph`'s records under `funcgraph-retaddr`.

use super::{slow_path::traced_context, GraphTracer};
use rftrace_core::probe::flags::TraceFlags;
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::fgraph::{EntryState, ReturnState},
};
use rftrace_format::{
    context::Context,
    record::{self, Call, Outcome},
};

impl GraphTracer {
    /// Records an entry with its return address, and whatever else the flags ask for.
    #[inline(never)]
    pub(super) fn record_entry_from(
        &self,
        flags: TraceFlags,
        cpu: PreemptDisabled<'_>,
        call: Call,
        entry: EntryState<'_>,
    ) {
        let (from, buffer) = (entry.return_address(), &mut [0; 10]);
        let has_arguments = flags.has(TraceFlags::GRAPH_ARGUMENTS);
        let arguments = has_arguments.then(|| entry.arguments()).flatten();
        let record = record::entry_from(call, from, arguments, context(flags, cpu), buffer);
        self.recorder.record_slowly(cpu, record);
    }

    /// Under a threshold entries have no records, so the return has the address.
    #[inline(never)]
    pub(super) fn record_return_to(
        &self,
        flags: TraceFlags,
        cpu: PreemptDisabled<'_>,
        call: Call,
        outcome: &Outcome,
        returning: ReturnState<'_>,
    ) {
        let (to, buffer) = (returning.return_address(), &mut [0; 7]);
        let record = record::return_to(call, to, *outcome, context(flags, cpu), buffer);
        self.recorder.record_slowly(cpu, record);
    }
}

#[inline(always)]
fn context(flags: TraceFlags, cpu: PreemptDisabled<'_>) -> Option<Context> {
    flags
        .has(TraceFlags::GRAPH_CONTEXT)
        .then(|| traced_context(cpu))
}
