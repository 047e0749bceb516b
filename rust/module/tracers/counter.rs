// SPDX-License-Identifier: GPL-2.0-only

//! The callback that `hot_action=promote` needs beside a tracer's.

use crate::recorder::Recorder;
use kernel::sync::Arc;
use rftrace_core::probe::flags::TraceFlags;
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::ftrace::{Call, Handler},
};
use rftrace_format::address::function_id;

/// The count-only tier of `promote`.
pub(crate) struct Counter(pub(crate) Arc<Recorder>);

impl Handler for Counter {
    #[inline(always)]
    fn call(&self, call: Call<'_>) {
        PreemptDisabled::run(|cpu| {
            let (recorder, flags) = (&*self.0, self.0.flags.get());
            if flags.has(TraceFlags::FOR_ALL | TraceFlags::USES_GUARD)
                && !recorder.wants_unguarded_call(flags, cpu)
            {
                return;
            }
            if let Some(counters) = recorder.counters(cpu) {
                counters.count(function_id(call.site));
            }
        });
    }
}
