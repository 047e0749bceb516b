// SPDX-License-Identifier: GPL-2.0-only

//! [`GraphTracer`]: an instance's handler for fgraph, which picks each call's path.
//!
//! ```text
//! entry ──── no flag of the mask ───────────────► unfiltered_entry ──► fast path
//!   └─ some ─► pid prefilter ─► filtered_entry ─── only filters ─┘ └──► slow path
//!                                 └─ other flags ─────────────────────► slow path
//! ```
//!
//! `function_graph` writes an event at each entry and each return, and readers pair them. Its two
//! paths are in this folder. `call_graph` and `capture` have theirs in [`ShadowStackTracer`]. All three
//! share this handler, so that changing between them patches nothing.

mod backfill;
mod fast_path;
mod slow_path;

use super::ShadowStackTracer;
use crate::recorder::Recorder;
use kernel::sync::Arc;
use rftrace_core::probe::{
    depth::{Generation, TaskState},
    flags::TraceFlags,
    shadow_stack::Level,
};
use rftrace_ffi::{
    arch::CpuState,
    context::PreemptDisabled,
    hooks::fgraph::{EntryState, GraphFrame, Handler, Hooked, ReturnState, TaskVar},
};
use rftrace_format::{address::function_id, record::Call};

#[derive(Clone)]
pub(crate) struct GraphTracer {
    recorder: Arc<Recorder>,
    generation: Generation,
    /// Only under `call_graph` and `capture`, where it takes every call.
    stacks: Option<Arc<ShadowStackTracer>>,
    slow_path_mask: SlowPathMask,
}

/// The flags that keep a call off its tracer's fast path.
#[derive(Clone, Copy)]
struct SlowPathMask {
    entry: TraceFlags,
    exit: TraceFlags,
}

impl SlowPathMask {
    const OF_FUNCTION_GRAPH: Self = Self {
        entry: TraceFlags::FOR_GRAPH,
        exit: TraceFlags::FOR_GRAPH.without(TraceFlags::TASK_FILTERS),
    };

    fn of_shadow_stacks() -> Self {
        let both = TraceFlags::SLOW_CLOCK | TraceFlags::MUTING;
        Self {
            entry: both
                | TraceFlags::FOR_ALL
                | TraceFlags::GRAPH_NOTRACE
                | TraceFlags::DEPTH_LIMIT
                | TraceFlags::GRAPH_ARGUMENTS
                | TraceFlags::CALIBRATING,
            exit: both | TraceFlags::OFF | TraceFlags::PAUSED | TraceFlags::CPU_MASK,
        }
    }
}

impl Handler for GraphTracer {
    #[inline(always)]
    fn entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        if !self.recorder.flags.has(self.slow_path_mask.entry) {
            self.unfiltered_entry(cpu, var, entry, frame)
        } else if self.recorder.prefilter.rules_out_running_task() {
            Hooked::new(false)
        } else {
            self.filtered_entry(cpu, var, entry, frame)
        }
    }

    #[inline(always)]
    fn exit(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    ) {
        if self.recorder.flags.has(self.slow_path_mask.exit) {
            self.filtered_exit(cpu, var, returning, frame)
        } else {
            self.unfiltered_exit(cpu, var, returning, frame)
        }
    }
}

impl GraphTracer {
    pub(crate) fn new(
        recorder: Arc<Recorder>,
        generation: Generation,
        stacks: Option<Arc<ShadowStackTracer>>,
    ) -> Self {
        let slow_path_mask = match stacks {
            Some(_) => SlowPathMask::of_shadow_stacks(),
            None => SlowPathMask::OF_FUNCTION_GRAPH,
        };
        Self {
            recorder,
            generation,
            stacks,
            slow_path_mask,
        }
    }

    #[inline(always)]
    pub(crate) fn stacks(&self) -> Option<&ShadowStackTracer> {
        self.stacks.as_deref()
    }

    /// The task variable that puts a task with so many `frames` on the fast path, unless it `is_slow`.
    pub(crate) fn task_var_for(&self, frames: u32, is_slow: bool) -> u64 {
        if self.stacks.is_some() {
            return 0;
        }
        let mut state = TaskState::default();
        // Unlike calls from before the trace, a root causes no unwinding.
        (state.depth, state.root_level) = (frames, is_slow.into());
        self.generation.pack(state)
    }

    #[inline(always)]
    fn unfiltered_entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        match &self.stacks {
            Some(stacks) => stacks.fast_entry(cpu, var, frame),
            None if self.entry_is_fast(var, frame) => self.fast_entry(cpu, var, frame),
            None => self.slow_entry(cpu, var, entry, frame),
        }
    }

    #[inline(always)]
    fn unfiltered_exit(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    ) {
        match &self.stacks {
            Some(stacks) => stacks.fast_exit(cpu, var, returning, frame),
            None if self.exit_is_fast(cpu, var, frame) => self.fast_exit(cpu, var, frame),
            None => self.slow_exit(cpu, var, returning, frame),
        }
    }

    /// Applies the task filters and times the call for `hot_action=mute`, neither of which keeps it
    /// from a fast path.
    #[inline(never)]
    fn filtered_entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        let (recorder, flags) = (&*self.recorder, self.recorder.flags.get());
        if flags.has(TraceFlags::TASK_FILTERS) && !recorder.selects(flags, cpu, cpu.task()) {
            return Hooked::new(false);
        }
        if flags.has(TraceFlags::CALIBRATING) && recorder.calibration_sites.contains(frame.site) {
            return Hooked::new(false);
        }
        let others =
            flags.without(TraceFlags::TASK_FILTERS | TraceFlags::MUTING | TraceFlags::CALIBRATING);
        let hooked = match &self.stacks {
            _ if !others.has(self.slow_path_mask.entry) => {
                self.unfiltered_entry(cpu, var, entry, frame)
            }
            Some(stacks) => stacks.slow_entry(cpu, var, frame, Some(entry)),
            None => self.slow_entry(cpu, var, entry, frame),
        };
        let is_timed = hooked.get() && flags.has(TraceFlags::MUTING);
        if let Some(counters) = is_timed.then(|| recorder.counters(cpu)).flatten() {
            let (call, level) = (call(frame, frame.below), Level::of(CpuState::count_now()));
            counters.begin(call, cpu.task().pid(), level, || {
                recorder.clock().now_unchecked()
            });
        }
        hooked
    }

    #[inline(never)]
    fn filtered_exit(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    ) {
        let (recorder, flags) = (&*self.recorder, self.recorder.flags.get());
        let is_timed = flags.has(TraceFlags::MUTING);
        if let Some(counters) = is_timed.then(|| recorder.counters(cpu)).flatten() {
            let now = recorder.clock().now_unchecked();
            counters.end(call(frame, frame.below), cpu.task().pid(), now);
        }
        let others = flags.without(TraceFlags::MUTING);
        match &self.stacks {
            _ if !others.has(self.slow_path_mask.exit) => {
                self.unfiltered_exit(cpu, var, returning, frame)
            }
            Some(stacks) => stacks.slow_exit(cpu, var, frame, Some(returning)),
            None => self.slow_exit(cpu, var, returning, frame),
        }
    }
}

#[inline(always)]
fn call(frame: GraphFrame, depth: u32) -> Call {
    Call {
        function: function_id(frame.site),
        depth,
    }
}
