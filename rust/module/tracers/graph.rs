// SPDX-License-Identifier: GPL-2.0-only

//! [`GraphTracer`]: an instance's handler for fgraph, which picks each call's path.
//!
//! ```text
//! the trampoline ─► push_and_enter or muting_entry ────────────────────────► a fast path
//! entry ──── no flag of the mask ──────────────────────────────────────────► a fast path
//!   └─ some ─► pid prefilter ─► filtered_entry ─── only filters and muting ► a fast path
//!                                 ├─ fetch programs of other functions ─► a fast path
//!                                 └─ other flags ──────────────────────────► the slow path
//! ```
//!
//! A fast path too falls back on the slow one, for a task in an unusual state. Returns are in `exit`.
//!
//! `function_graph` writes an event at each entry and each return, and readers pair them. Its two
//! paths are in this folder. `call_graph` and `capture` have theirs in [`ShadowStackTracer`]. All three
//! share this handler, so that changing between them patches nothing.

mod backfill;
mod exit;
mod fast_path;
mod fetch;
mod muting;
mod return_address;
mod slow_path;

use super::ShadowStackTracer;
use crate::recorder::Recorder;
use kernel::sync::Arc;
use rftrace_core::probe::{
    depth::{Base, Generation, TaskState, IN_ROOT},
    flags::TraceFlags,
};
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::fgraph::{
        EntryState, FastEntry, GraphFrame, Handler, Hooked, NewCall, ReturnState, TaskVar,
    },
};
use rftrace_format::{address::function_id, record::Call};

#[derive(Clone)]
pub(crate) struct GraphTracer {
    recorder: Arc<Recorder>,
    generation: Generation,
    /// What the fast paths expect in a task's variable, beside its depth.
    at_entry: Base,
    at_entry_in_root: Base,
    at_exit: Base,
    /// Only under `call_graph` and `capture`, where it takes every call.
    stacks: Option<Arc<ShadowStackTracer>>,
    /// The flags that keep an entry off its fast path.
    entry_mask: TraceFlags,
}

impl FastEntry<Self> for GraphTracer {
    #[inline(always)]
    fn push_and_enter<const HAS_ROOTS: bool>(&self, call: NewCall<'_, Self>) {
        // Each caller has one tracer's fast path in line. All in one would save the registers of all.
        if HAS_ROOTS {
            push_and_enter_rooted(call, self);
        } else {
            call.push(|cpu, var, entry, frame| self.graph_entry::<false>(cpu, var, entry, frame));
        }
    }
}

impl Handler for GraphTracer {
    type Delegate = ShadowStackTracer;

    fn delegate(&self) -> Option<&ShadowStackTracer> {
        self.stacks()
    }

    #[inline(always)]
    fn entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        if !self.recorder.flags.has(self.entry_mask) {
            self.fast_entry(false, cpu, var, entry, frame)
        } else if self.recorder.prefilter.rules_out_running_task() {
            Hooked::new(false)
        } else {
            self.filtered_entry(cpu, var, entry, frame)
        }
    }

    #[inline(always)]
    fn muting_entry(&self, call: NewCall<'_, Self>) {
        call.push(|cpu, var, entry, frame| {
            let has_roots = self.recorder.flags.has(TraceFlags::GRAPH_ROOTS);
            let hooked = self.fast_entry(has_roots, cpu, var, entry, frame);
            if hooked.get() {
                self.begin_timing(cpu, frame);
            }
            hooked
        });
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
        self.on_exit(cpu, var, returning, frame);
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
                    | TraceFlags::FETCH
                    | TraceFlags::RETURN_ADDRESSES
                    | TraceFlags::CALIBRATING
            }
            None => TraceFlags::FOR_GRAPH.without(TraceFlags::RETURN_VALUES),
        };
        Self {
            recorder,
            generation,
            at_entry: generation.base(0),
            at_entry_in_root: generation.base(IN_ROOT),
            at_exit: generation.base(1),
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
        match &self.stacks {
            Some(stacks) if is_slow => return stacks.tracker.word_for_slow_path(),
            Some(stacks) => return stacks.tracker.word_without_stack(),
            None => {}
        }
        let mut state = TaskState::default();
        let has_roots = self.recorder.flags.has(TraceFlags::GRAPH_ROOTS);
        // Unlike calls from before the trace, a root in an interrupt causes no unwinding.
        (state.depth, state.root_level) = (frames, (has_roots || is_slow).into());
        state.root_is_in_irq = is_slow;
        self.generation.pack(state)
    }

    #[inline(always)]
    fn fast_entry(
        &self,
        has_roots: bool,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        match &self.stacks {
            Some(stacks) => stacks.fast_entry(cpu, var, frame),
            None if has_roots => self.graph_entry::<true>(cpu, var, entry, frame),
            None => self.graph_entry::<false>(cpu, var, entry, frame),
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
        let slow = flags.without(handled) & self.entry_mask;
        let is_fast = slow == TraceFlags::default()
            || (slow == TraceFlags::FETCH && recorder.program_at(cpu, frame.site).is_none());
        let hooked = match &self.stacks {
            _ if is_fast => {
                self.fast_entry(flags.has(TraceFlags::GRAPH_ROOTS), cpu, var, entry, frame)
            }
            Some(stacks) => stacks.slow_entry(cpu, var, frame, Some(entry)),
            None => self.slow_entry(cpu, var, entry, frame),
        };
        if hooked.get() && flags.has(TraceFlags::MUTING) {
            self.begin_timing(cpu, frame);
        }
        hooked
    }
}

#[inline(never)]
fn push_and_enter_rooted(call: NewCall<'_, GraphTracer>, tracer: &GraphTracer) {
    call.push(|cpu, var, entry, frame| tracer.graph_entry::<true>(cpu, var, entry, frame));
}

#[inline(always)]
fn call(frame: GraphFrame, depth: u32) -> Call {
    Call {
        function: function_id(frame.site),
        depth,
    }
}
