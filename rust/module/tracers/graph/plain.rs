// SPDX-License-Identifier: GPL-2.0-only

//! `function_graph`'s short path, for a task all of whose frames are ours.
//!
//! The depth goes up before an entry is recorded, and down after an exit is. An interrupt in
//! between then looks too deep, which a reader can correct, and never looks like a sibling.

use super::{call, GraphTracer};
use rftrace_ffi::{
    fgraph::{Frame, Hooked, TaskWord},
    pinned::Pinned,
};
use rftrace_format::record;

impl GraphTracer {
    #[inline(always)]
    pub(super) fn begins_plainly(&self, word: TaskWord<'_>, frame: Frame) -> bool {
        self.generation.is_tag_of(word.get(), frame.below)
    }

    #[inline(always)]
    pub(super) fn ends_plainly(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame) -> bool {
        self.generation
            .is_tag_of(word.get().wrapping_sub(1), frame.below)
            && cpu.task().return_stack_overruns() == 0
    }

    #[inline(always)]
    pub(super) fn plain_entry(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame) -> Hooked {
        word.add::<1>();
        let mut event = record::shallow::<true>(call(frame, frame.below));
        match self.recorder.try_record(cpu, &mut event) {
            true => Hooked::new(true),
            false => self.slow_entry(cpu, event[0]),
        }
    }

    #[inline(always)]
    pub(super) fn plain_exit(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame) {
        let mut event = record::shallow::<false>(call(frame, frame.below));
        if !self.recorder.try_record(cpu, &mut event) {
            return self.slow_exit(cpu, word, event[0]);
        }
        word.add::<-1>();
    }

    #[cold]
    #[inline(never)]
    fn slow_entry(&self, cpu: Pinned<'_>, event: u64) -> Hooked {
        self.recorder.record_slowly(cpu, &[event]);
        Hooked::new(true)
    }

    #[cold]
    #[inline(never)]
    fn slow_exit(&self, cpu: Pinned<'_>, word: TaskWord<'_>, event: u64) {
        self.recorder.record_slowly(cpu, &[event]);
        word.add::<-1>();
    }
}
