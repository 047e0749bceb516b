// SPDX-License-Identifier: GPL-2.0-only

//! Picking a return's path. All but `function_graph`'s plainest are functions of their own, or
//! that one would save their registers.

use super::GraphTracer;
use rftrace_core::probe::{depth::IN_ROOT, flags::TraceFlags};
use rftrace_ffi::{
    context::PreemptDisabled,
    hooks::fgraph::{GraphFrame, ReturnState, TaskVar},
};

/// The flags that keep a return off the fast paths of `function_graph`, and of the shadow stacks.
const GRAPH_EXIT_MASK: TraceFlags = TraceFlags::FOR_GRAPH
    .without(TraceFlags::TASK_FILTERS)
    .without(TraceFlags::GRAPH_ROOTS)
    .without(TraceFlags::FETCH)
    .without(TraceFlags::STACKS)
    .without(TraceFlags::RETURN_VALUES);
const STACKS_EXIT_MASK: TraceFlags = TraceFlags::SLOW_CLOCK
    .with(TraceFlags::MUTING)
    .with(TraceFlags::OFF)
    .with(TraceFlags::PAUSED)
    .with(TraceFlags::CPU_MASK);

impl GraphTracer {
    #[inline(always)]
    pub(super) fn on_exit(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    ) {
        self.exit_despite(TraceFlags::default(), cpu, var, returning, frame, || {
            self.flagged_exit(cpu, var, returning, frame)
        });
    }

    /// Takes a fast path, unless the task's state or a flag but the `ignored` ones forbids that.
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
        let extra = || self.at_exit.difference(var.get(), frame.below);
        // Shadow stacks have a generation of their own, so their tasks have neither of these states.
        if !has(GRAPH_EXIT_MASK | TraceFlags::RETURN_VALUES | TraceFlags::SHADOW_STACKS) {
            match extra() {
                0 => return self.fast_exit::<false, false>(cpu, var, returning, frame),
                IN_ROOT => return self.exit_with::<true, false>(cpu, var, returning, frame),
                _ => {}
            }
        } else if let Some(stacks) = &self.stacks {
            if !has(STACKS_EXIT_MASK) {
                return stacks.fast_exit(cpu, var, returning, frame);
            }
        } else if self.recorder.flags.get()
            & (GRAPH_EXIT_MASK | TraceFlags::RETURN_VALUES).without(ignored)
            == TraceFlags::RETURN_VALUES
        {
            match extra() {
                0 => return self.exit_with::<false, true>(cpu, var, returning, frame),
                IN_ROOT => return self.exit_with::<true, true>(cpu, var, returning, frame),
                _ => {}
            }
        }
        otherwise();
    }

    #[inline(never)]
    fn exit_with<const IS_IN_ROOT: bool, const HAS_VALUE: bool>(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    ) {
        self.fast_exit::<IS_IN_ROOT, HAS_VALUE>(cpu, var, returning, frame);
    }

    /// Any return that a flag keeps off its fast path. Muting is the commonest cause.
    #[inline(never)]
    fn flagged_exit(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    ) {
        if self.try_end_timing(cpu, frame) {
            self.exit_after_timing(cpu, var, returning, frame)
        } else {
            self.end_timing_and_exit(cpu, var, returning, frame)
        }
    }

    #[inline(never)]
    fn end_timing_and_exit(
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
