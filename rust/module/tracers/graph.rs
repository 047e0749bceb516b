// SPDX-License-Identifier: GPL-2.0-only

//! The callbacks of the graph tracers, which send each call down the shortest path that it can take.
//!
//! `function_graph` writes an event at each entry and each return, and readers pair them. fgraph
//! takes one registration of ours, so the tracers that follow calls are reached through here too.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

mod backfill;
mod general;
mod plain;

use super::Following;
use crate::recorder::{Reasons, Recorder};
use kernel::sync::Arc;
use rftrace_core::probe::{
    depth::{Generation, TaskState},
    shadow_stack::Level,
};
use rftrace_ffi::{
    fgraph::{Entering, Frame, Handler, Hooked, Leaving, TaskWord},
    pinned::{CpuState, Pinned},
};
use rftrace_format::{address::function_id, record::Call};

#[derive(Clone)]
pub(crate) struct GraphTracer {
    recorder: Arc<Recorder>,
    generation: Generation,
    /// Takes every call, if there is one.
    following: Option<Arc<Following>>,
    hindrances: Hindrances,
}

/// The settings that keep a call off its tracer's short path.
#[derive(Clone, Copy)]
struct Hindrances {
    entry: Reasons,
    exit: Reasons,
}

impl Hindrances {
    fn new(follows: bool) -> Self {
        match follows {
            false => Self {
                entry: Reasons::FOR_GRAPH,
                exit: Reasons::FOR_GRAPH.without(Reasons::TASK_FILTERS),
            },
            true => Self {
                entry: Reasons::FOR_BOTH
                    | Reasons::GRAPH_NOTRACE
                    | Reasons::DEPTH_LIMIT
                    | Reasons::GRAPH_ARGUMENTS
                    | Reasons::CALIBRATING
                    | Reasons::NO_TSC
                    | Reasons::HEAT,
                exit: Reasons::OFF
                    | Reasons::PAUSED
                    | Reasons::CPU_MASK
                    | Reasons::NO_TSC
                    | Reasons::HEAT,
            },
        }
    }
}

impl Handler for GraphTracer {
    #[inline(always)]
    fn entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        entering: Entering<'_>,
        frame: Frame,
    ) -> Hooked {
        match self.recorder.gate.has(self.hindrances.entry) {
            false => self.short_entry(cpu, word, entering, frame),
            true if self.recorder.sieve.rules_out_running_task() => Hooked::new(false),
            true => self.hindered_entry(cpu, word, entering, frame),
        }
    }

    #[inline(always)]
    fn exit(&self, cpu: Pinned<'_>, word: TaskWord<'_>, leaving: Leaving<'_>, frame: Frame) {
        match self.recorder.gate.has(self.hindrances.exit) {
            false => self.short_exit(cpu, word, leaving, frame),
            true => self.hindered_exit(cpu, word, leaving, frame),
        }
    }
}

impl GraphTracer {
    pub(crate) fn new(recorder: Arc<Recorder>, following: Option<Arc<Following>>) -> Self {
        Self {
            generation: recorder.new_generation(),
            recorder,
            hindrances: Hindrances::new(following.is_some()),
            following,
        }
    }

    #[inline(always)]
    pub(crate) fn following(&self) -> Option<&Following> {
        self.following.as_deref()
    }

    /// The word that puts a task with so many `frames` on the fast path, unless it `is_slow`.
    pub(crate) fn word_for(&self, frames: u32, is_slow: bool) -> u64 {
        if self.following.is_some() {
            return 0;
        }
        let mut state = TaskState::default();
        // Unlike calls from before the trace, a root causes no unwinding.
        (state.depth, state.root_level) = (frames, is_slow.into());
        self.generation.pack(state)
    }

    #[inline(always)]
    fn short_entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        entering: Entering<'_>,
        frame: Frame,
    ) -> Hooked {
        match &self.following {
            Some(following) => following.quick_entry(cpu, word, frame),
            None if self.begins_plainly(word, frame) => self.plain_entry(cpu, word, frame),
            None => self.general_entry(cpu, word, entering, frame),
        }
    }

    #[inline(always)]
    fn short_exit(&self, cpu: Pinned<'_>, word: TaskWord<'_>, leaving: Leaving<'_>, frame: Frame) {
        match &self.following {
            Some(following) => following.quick_exit(cpu, word, leaving, frame),
            None if self.ends_plainly(cpu, word, frame) => self.plain_exit(cpu, word, frame),
            None => self.general_exit(cpu, word, leaving, frame),
        }
    }

    /// Applies the task filters and times the call for `hot_action=mute`, neither of which keeps it
    /// from a short path.
    #[inline(never)]
    fn hindered_entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        entering: Entering<'_>,
        frame: Frame,
    ) -> Hooked {
        let (recorder, reasons) = (&*self.recorder, self.recorder.gate.get());
        if reasons.has(Reasons::TASK_FILTERS) && !recorder.selects(reasons, cpu, cpu.task()) {
            return Hooked::new(false);
        }
        if reasons.has(Reasons::CALIBRATING) && recorder.calibration_sites.contains(frame.site) {
            return Hooked::new(false);
        }
        let others = reasons.without(Reasons::TASK_FILTERS | Reasons::HEAT | Reasons::CALIBRATING);
        let hooked = match &self.following {
            _ if !others.has(self.hindrances.entry) => self.short_entry(cpu, word, entering, frame),
            Some(following) => following.general_entry(cpu, word, frame, Some(entering)),
            None => self.general_entry(cpu, word, entering, frame),
        };
        let is_timed = hooked.get() && reasons.has(Reasons::HEAT);
        if let Some(counters) = is_timed.then(|| recorder.counters(cpu)).flatten() {
            let (call, level) = (call(frame, frame.below), Level::of(CpuState::count_now()));
            counters.begin(call, cpu.task().pid(), level, || {
                recorder.clock().quickly_now()
            });
        }
        hooked
    }

    #[inline(never)]
    fn hindered_exit(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        leaving: Leaving<'_>,
        frame: Frame,
    ) {
        let (recorder, reasons) = (&*self.recorder, self.recorder.gate.get());
        let is_timed = reasons.has(Reasons::HEAT);
        if let Some(counters) = is_timed.then(|| recorder.counters(cpu)).flatten() {
            let now = recorder.clock().quickly_now();
            counters.end(call(frame, frame.below), cpu.task().pid(), now);
        }
        let others = reasons.without(Reasons::HEAT);
        match &self.following {
            _ if !others.has(self.hindrances.exit) => self.short_exit(cpu, word, leaving, frame),
            Some(following) => following.general_exit(cpu, word, frame, Some(leaving)),
            None => self.general_exit(cpu, word, leaving, frame),
        }
    }
}

#[inline(always)]
fn call(frame: Frame, depth: u32) -> Call {
    Call {
        function: function_id(frame.site),
        depth,
    }
}
