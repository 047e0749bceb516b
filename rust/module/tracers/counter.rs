// SPDX-License-Identifier: GPL-2.0-only

//! The callback that `hot_action=promote` needs beside a tracer's.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

use crate::recorder::{Reasons, Recorder};
use kernel::sync::Arc;
use rftrace_ffi::{
    ftrace::{Call, Handler},
    pinned::Pinned,
};
use rftrace_format::address::function_id;

/// The count-only tier of `promote`.
pub(crate) struct Counter(pub(crate) Arc<Recorder>);

impl Handler for Counter {
    #[inline(always)]
    fn call(&self, call: Call<'_>) {
        Pinned::run(|cpu| {
            let (recorder, reasons) = (&*self.0, self.0.gate.get());
            if reasons.has(Reasons::FOR_BOTH) && !recorder.wants_call(reasons, cpu) {
                return;
            }
            if let Some(counters) = recorder.counters(cpu) {
                counters.count(function_id(call.site));
            }
        });
    }
}
