// SPDX-License-Identifier: GPL-2.0-only

//! The `function_graph` tracer: an event at each entry and each return. Readers pair them.
//!
//! The depth goes up before an entry is recorded, and down after an exit is. An interrupt in
//! between then looks too deep, which a reader can correct, and never looks like a sibling.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

use crate::recorder::Recorder;
use kernel::sync::Arc;
use rftrace_core::{
    depth::Generation,
    record::{self, Call},
    table::function_id,
};
use rftrace_ffi::{
    fgraph::{Frame, Handler, TaskWord},
    pinned::Pinned,
};

pub(crate) struct GraphTracer {
    recorder: Arc<Recorder>,
    generation: Generation,
}

impl GraphTracer {
    pub(super) fn new(recorder: Arc<Recorder>) -> Self {
        // Registrations are a grace period apart, and the time also differs from load to load.
        let generation = Generation::new((recorder.clock.now() / 1000) as u32);
        Self {
            recorder,
            generation,
        }
    }

    /// Whether nothing is turned away, and all of the task's `frames` are ours.
    #[inline(always)]
    fn is_plain(&self, word: TaskWord<'_>, frames: u32) -> bool {
        self.recorder.is_plain() && word.get() == self.generation.plain(frames)
    }

    /// Makes the task's word ours and current, and returns how many of its `frames` are ours.
    #[inline(always)]
    fn depth(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frames: u32) -> u32 {
        loop {
            let old = word.get();
            let overruns = cpu.task().return_stack_overruns();
            let mut state = self.generation.unpack(old, overruns, frames);
            let skipped = state.report(overruns);
            if word.replace(old, self.generation.pack(state)) {
                if skipped > 0 && self.recorder.wants_task(cpu) {
                    self.recorder.record_skipped(cpu, skipped);
                }
                return state.depth;
            }
        }
    }

    #[inline(never)]
    fn general_entry(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame) -> bool {
        if !self.recorder.wants_task(cpu) {
            return false;
        }
        let depth = self.depth(cpu, word, frame.below);
        if (1..=depth).contains(&self.recorder.max_depth()) {
            return false;
        }
        word.add::<1>();
        self.recorder.record(cpu, record::entry(call(frame, depth)));
        true
    }

    #[inline(never)]
    fn general_exit(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame) {
        // Frames from an earlier registration lie below all of this one's.
        let frames = frame.below.wrapping_add(1);
        let Some(depth) = self.depth(cpu, word, frames).checked_sub(1) else {
            return;
        };
        if self.recorder.is_on() {
            self.recorder.record(cpu, record::exit(call(frame, depth)));
        }
        word.add::<-1>();
    }

    #[cold]
    #[inline(never)]
    fn slow_entry(&self, cpu: Pinned<'_>, event: u64) -> bool {
        self.recorder.record_slowly(cpu, &[event]);
        true
    }

    #[cold]
    #[inline(never)]
    fn slow_exit(&self, cpu: Pinned<'_>, word: TaskWord<'_>, event: u64) {
        self.recorder.record_slowly(cpu, &[event]);
        word.add::<-1>();
    }
}

impl Handler for GraphTracer {
    #[inline(always)]
    fn entry(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame) -> bool {
        if !self.is_plain(word, frame.below) {
            return self.general_entry(cpu, word, frame);
        }
        word.add::<1>();
        let [event] = record::entry(call(frame, frame.below));
        self.recorder.try_record(cpu, [event]) || self.slow_entry(cpu, event)
    }

    #[inline(always)]
    fn exit(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame) {
        if !self.is_plain(word, frame.below.wrapping_add(1))
            || cpu.task().return_stack_overruns() != 0
        {
            return self.general_exit(cpu, word, frame);
        }
        let [event] = record::exit(call(frame, frame.below));
        if !self.recorder.try_record(cpu, [event]) {
            return self.slow_exit(cpu, word, event);
        }
        word.add::<-1>();
    }
}

#[inline(always)]
fn call(frame: Frame, depth: u32) -> Call {
    Call {
        function: function_id(frame.site),
        depth,
    }
}
