// SPDX-License-Identifier: GPL-2.0-only

//! [`GraphTracer`]: an instance's handler for fgraph, which picks each call's path.
//!
//! ```text
//! the trampoline, with no other flag than the task filters and the roots ──► fast_entry
//! the trampoline, with muting too ─────────────► muting_entry ─────────────► fast_entry
//! entry ──── no flag of the mask ──────────────────────────────────────────► fast_entry
//!   └─ some ─► pid prefilter ─► filtered_entry ─── only filters and muting ► fast_entry
//!                                 └─ other flags ──────────────────────────► slow path
//! ```
//!
//! `fast_entry` too falls back on the slow path, for a task in an unusual state.
//!
//! `function_graph` writes an event at each entry and each return, and readers pair them. Its two
//! paths are in this folder. `call_graph` and `capture` have theirs in [`ShadowStackTracer`]. All three
//! share this handler, so that changing between them patches nothing.

mod backfill;
mod fast_path;
mod muting;
mod slow_path;

use super::ShadowStackTracer;
use crate::recorder::Recorder;
use kernel::sync::Arc;
use rftrace_core::probe::{
    depth::{Generation, TaskState},
    flags::TraceFlags,
};
use rftrace_ffi::{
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
    /// The flags that keep an entry off its fast path.
    entry_mask: TraceFlags,
}

/// The flags that keep a return off the fast paths of `function_graph`, and of the shadow stacks.
const GRAPH_EXIT_MASK: TraceFlags = TraceFlags::FOR_GRAPH
    .without(TraceFlags::TASK_FILTERS)
    .without(TraceFlags::GRAPH_ROOTS)
    .without(TraceFlags::RETURN_VALUES);
const STACKS_EXIT_MASK: TraceFlags = TraceFlags::SLOW_CLOCK
    .with(TraceFlags::MUTING)
    .with(TraceFlags::OFF)
    .with(TraceFlags::PAUSED)
    .with(TraceFlags::CPU_MASK);

impl Handler for GraphTracer {
    #[inline(always)]
    fn entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        if !self.recorder.flags.has(self.entry_mask) {
            self.fast_entry::<false>(cpu, var, entry, frame)
        } else if self.recorder.prefilter.rules_out_running_task() {
            Hooked::new(false)
        } else {
            self.filtered_entry(cpu, var, entry, frame)
        }
    }

    #[inline(always)]
    fn fast_entry<const HAS_ROOTS: bool>(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        // Shadow stacks have a generation of their own, so their tasks never pass this test.
        if self.try_descend::<HAS_ROOTS>(cpu, var, frame) {
            return self.record_fast_entry(cpu, frame);
        }
        match &self.stacks {
            Some(stacks) => stacks.fast_entry(cpu, var, frame),
            None => self.slow_entry(cpu, var, entry, frame),
        }
    }

    #[inline(always)]
    fn muting_entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        let hooked = if self.recorder.flags.has(TraceFlags::GRAPH_ROOTS) {
            self.fast_entry::<true>(cpu, var, entry, frame)
        } else {
            self.fast_entry::<false>(cpu, var, entry, frame)
        };
        if hooked.get() {
            self.begin_timing(cpu, frame);
        }
        hooked
    }

    fn var_outside_roots(&self) -> u64 {
        match &self.stacks {
            Some(stacks) => stacks.tracker.word_without_stack(),
            None => self.generation.tag(0),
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
        self.exit_despite(TraceFlags::default(), cpu, var, returning, frame, || {
            self.muting_exit(cpu, var, returning, frame)
        })
    }
}

impl GraphTracer {
    pub(crate) fn new(
        recorder: Arc<Recorder>,
        generation: Generation,
        stacks: Option<Arc<ShadowStackTracer>>,
    ) -> Self {
        let entry_mask = match stacks {
            Some(_) => {
                TraceFlags::FOR_ALL
                    | TraceFlags::MUTING
                    | TraceFlags::GRAPH_NOTRACE
                    | TraceFlags::DEPTH_LIMIT
                    | TraceFlags::GRAPH_ARGUMENTS
                    | TraceFlags::CALIBRATING
            }
            None => TraceFlags::FOR_GRAPH.without(TraceFlags::RETURN_VALUES),
        };
        Self {
            recorder,
            generation,
            stacks,
            entry_mask,
        }
    }

    #[inline(always)]
    pub(crate) fn stacks(&self) -> Option<&ShadowStackTracer> {
        self.stacks.as_deref()
    }

    /// The task variable that puts a task with so many `frames` on the fast path, unless it `is_slow`.
    pub(crate) fn task_var_for(&self, frames: u32, is_slow: bool) -> u64 {
        if self.stacks.is_some() {
            return self.var_outside_roots();
        }
        let mut state = TaskState::default();
        let has_roots = self.recorder.flags.has(TraceFlags::GRAPH_ROOTS);
        // Unlike calls from before the trace, a root in an interrupt causes no unwinding.
        (state.depth, state.root_level) = (frames, (has_roots || is_slow).into());
        state.root_is_in_irq = is_slow;
        self.generation.pack(state)
    }

    /// Takes the fast path that the task's state allows, unless a flag but the `ignored` ones
    /// forbids that.
    #[inline(always)]
    fn exit_despite(
        &self,
        ignored: TraceFlags,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
        otherwise: impl FnOnce(),
    ) {
        let has = |flags: TraceFlags| self.recorder.flags.has(flags.without(ignored));
        let extra = self.extra_state_at_exit(var, frame);
        if extra == 0 && !has(GRAPH_EXIT_MASK | TraceFlags::RETURN_VALUES) {
            return self.fast_exit::<false, false>(cpu, var, returning, frame);
        }
        match &self.stacks {
            Some(stacks) if !has(STACKS_EXIT_MASK) => stacks.fast_exit(cpu, var, returning, frame),
            None if !has(GRAPH_EXIT_MASK) => {
                self.exit_with_options(cpu, var, returning, frame, extra)
            }
            _ => otherwise(),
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
        let handled = TraceFlags::TASK_FILTERS
            | TraceFlags::GRAPH_ROOTS
            | TraceFlags::MUTING
            | TraceFlags::CALIBRATING;
        let is_fast = !flags.without(handled).has(self.entry_mask);
        let hooked = match &self.stacks {
            _ if is_fast && flags.has(TraceFlags::GRAPH_ROOTS) => {
                self.fast_entry::<true>(cpu, var, entry, frame)
            }
            _ if is_fast => self.fast_entry::<false>(cpu, var, entry, frame),
            Some(stacks) => stacks.slow_entry(cpu, var, frame, Some(entry)),
            None => self.slow_entry(cpu, var, entry, frame),
        };
        if hooked.get() && flags.has(TraceFlags::MUTING) {
            self.begin_timing(cpu, frame);
        }
        hooked
    }

    /// Any return that a flag keeps off its fast path. Muting is the commonest cause.
    #[inline(never)]
    fn muting_exit(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    ) {
        if self.try_end_timing(cpu, frame) {
            self.exit_after_timing(cpu, var, returning, frame)
        } else {
            self.filtered_exit(cpu, var, returning, frame)
        }
    }

    #[inline(never)]
    fn filtered_exit(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    ) {
        self.end_timing(cpu, frame);
        self.exit_after_timing(cpu, var, returning, frame)
    }

    #[inline(always)]
    fn exit_after_timing(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    ) {
        self.exit_despite(
            TraceFlags::MUTING,
            cpu,
            var,
            returning,
            frame,
            || match &self.stacks {
                Some(stacks) => stacks.slow_exit(cpu, var, frame, Some(returning)),
                None => self.slow_exit(cpu, var, returning, frame),
            },
        )
    }
}

#[inline(always)]
fn call(frame: GraphFrame, depth: u32) -> Call {
    Call {
        function: function_id(frame.site),
        depth,
    }
}
