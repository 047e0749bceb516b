// SPDX-License-Identifier: GPL-2.0-only

//! Writing the trace events that `set_event` has enabled.

use super::{context, Recorder};
use core::sync::atomic::Ordering;
use rftrace_core::config::events::EventSet;
use rftrace_ffi::{arch::CpuState, context::PreemptDisabled, hooks::tracepoints::events::Handler};
use rftrace_format::{
    event::{EventId, Fields, MAX_FIELD_WORDS},
    record::{self, PREFIX_WORDS},
};

impl Handler for Recorder {
    /// As in ftrace, the task filters of the function tracers do not apply.
    #[inline(never)]
    fn on_event(&self, cpu: PreemptDisabled<'_>, state: CpuState, id: EventId, fields: &Fields) {
        // A probe is registered before its change is committed, which may never happen.
        let is_enabled = EventSet::from_bits(self.events.load(Ordering::Relaxed)).contains(id);
        if is_enabled && self.is_recording(self.flags.get(), cpu) {
            let buffer = &mut [0; PREFIX_WORDS + MAX_FIELD_WORDS];
            self.record_slowly(
                cpu,
                record::trace_event(id, context(cpu, state), fields, buffer),
            );
        }
    }
}
