// SPDX-License-Identifier: GPL-2.0-only

//! The calls that the running task is in, as its return stack has them.

use super::{return_stack::FIRST_USER, Slot};
use crate::{
    bindings::{self, RFTRACE_FRAME_FUNC as FUNC, RFTRACE_FRAME_WORDS as FRAME_WORDS},
    context::PreemptDisabled,
};
use kernel::ffi::c_int;

/// No return stack has more frames, whatever a damaged task says.
const MAX_FRAMES: usize = bindings::RFTRACE_RETURN_STACK_BYTES / 8 / FRAME_WORDS;

impl Slot {
    /// The sites of the running task's calls whose returns this slot awaits, the outermost first.
    pub fn open_calls(self, cpu: PreemptDisabled<'_>) -> impl Iterator<Item = u64> + '_ {
        let frames = self.task_var(cpu, cpu.task()).map(|_| cpu.task().frames());
        let frames = (frames.unwrap_or(0) as usize).min(MAX_FRAMES);
        (0..frames).rev().filter_map(move |from_top| {
            // SAFETY: A slot with a task variable has a registration, so the call is bound, and the
            // task has a return stack. The function returns null, or a frame there with its top word.
            let (site, top_word) = unsafe {
                let frame = bindings::rftrace_graph_frame(from_top as c_int).cast::<u64>();
                frame.as_ref()?;
                (frame.add(FUNC).read(), frame.add(FRAME_WORDS).read())
            };
            (top_word & (FIRST_USER << self.index()) != 0).then_some(site)
        })
    }
}
