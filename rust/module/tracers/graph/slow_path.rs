// SPDX-License-Identifier: GPL-2.0-only

//! `function_graph`'s slow path: for any call, under any settings.

use super::{call, GraphTracer};
use crate::recorder::context;
use core::sync::atomic::Ordering;
use rftrace_core::{
    probe::{
        depth::TaskState, flags::TraceFlags, overhead::TracingClock, shadow_stack::Level,
        sleep::Start, unreturned::Labels,
    },
    util::local::LocalOps,
};
use rftrace_ffi::{
    arch::CpuState,
    context::PreemptDisabled,
    hooks::fgraph::{EntryState, GraphFrame, Hooked, ReturnState, TaskVar},
};
use rftrace_format::{
    context::Context,
    record::{self, Call, Outcome},
};

/// Why a call is turned away.
#[derive(Clone, Copy)]
pub(super) enum Rejection {
    OutsideRoots,
    TooDeep,
    /// By `set_graph_notrace` or `nofuncgraph-irqs`.
    Hidden,
}

impl GraphTracer {
    /// Has `change` edit the task's state, in which it has `frames` for all users. Reports the calls
    /// that its return stack has had no room for since last time.
    #[inline(always)]
    pub(super) fn update<R>(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        frames: u32,
        change: impl Fn(&mut TaskState) -> R,
    ) -> R {
        loop {
            let old = var.get();
            let overruns = cpu.task().return_stack_overruns();
            let mut state = self.generation.unpack(old, overruns, frames);
            if state.depth == 0 && !self.recorder.flags.get().has(TraceFlags::BACKFILL) {
                state.backfilled = 0;
            }
            let skipped = state.take_new_overruns(overruns);
            let result = change(&mut state);
            let new = self.generation.pack(state);
            if new == old || var.as_atomic().local_cmpxchg(old, new) {
                if skipped > 0 && self.recorder.wants_call(self.recorder.flags.get(), cpu) {
                    self.recorder.record_skipped(cpu, skipped);
                }
                return result;
            }
        }
    }

    #[inline(never)]
    pub(super) fn slow_entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> Hooked {
        Hooked::new(self.record_entry(cpu, var, entry, frame))
    }

    /// Returns whether to hook the call's return.
    #[inline(always)]
    fn record_entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        entry: EntryState<'_>,
        frame: GraphFrame,
    ) -> bool {
        let (recorder, flags) = (&*self.recorder, self.recorder.flags.get());
        if !recorder.wants_call(flags, cpu) {
            if flags.has(TraceFlags::BACKFILL) && flags.has(TraceFlags::OFF | TraceFlags::PAUSED) {
                self.miss_call(cpu, var, frame);
            }
            return false;
        }
        if flags.has(TraceFlags::BACKFILL)
            && !self.refresh_backfill(flags, cpu, var, frame.below, Some(frame.site))
        {
            return false;
        }
        let fetched = (flags.has(TraceFlags::FETCH)).then(|| self.fetch(cpu, var, entry, frame));
        let is_hidden = fetched.as_ref().is_some_and(|fetched| fetched.is_rejected);
        let admit = |state: &mut TaskState| {
            self.admit(flags, cpu, frame.site, *state, is_hidden)
                .inspect(|new| *state = *new)
        };
        let state = match self.update(cpu, var, frame.below, admit) {
            Ok(state) => state,
            Err(Rejection::OutsideRoots) => return false,
            Err(rejection) => {
                let cost = match rejection {
                    Rejection::TooDeep => recorder.cost.too_deep(),
                    _ => recorder.cost.hidden(),
                };
                recorder.add_unrecorded_cost(cpu, cost.into());
                return false;
            }
        };
        let depth = state.depth.wrapping_sub(1);
        if flags.has(TraceFlags::STACKS) && state.recorded_depth(depth) == 0 && !state.in_notrace {
            self.record_callers(cpu, frame.site);
        }
        if let Some(fetched) = fetched {
            self.record_fetched(cpu, call(frame, state.recorded_depth(depth)), &fetched);
        }
        let is_recorded = !flags.has(TraceFlags::THRESHOLD);
        if flags.has(TraceFlags::THRESHOLD | TraceFlags::NO_SLEEP)
            || self.must_mark_frame(&state, frame)
        {
            let tracing = recorder
                .tracing_clock(cpu, cpu.task())
                .map(TracingClock::read);
            let (time, epoch) = recorder.task_time(cpu, cpu.task());
            let Start(start) = Start::new(time, epoch, is_recorded);
            let is_stored = match tracing {
                _ if !is_recorded && !state.in_notrace && flags.has(TraceFlags::BACKFILL) => {
                    let labels = Labels::new(self.generation, cpu.task().pid());
                    let label = labels.of(call(frame, state.recorded_depth(depth)));
                    entry.store_data(recorder.slot, [start, tracing.unwrap_or(0), label])
                }
                Some(tracing) => entry.store_data(recorder.slot, [start, tracing]),
                None => entry.store_data(recorder.slot, [start]),
            };
            if !is_stored {
                self.update(cpu, var, frame.below.wrapping_add(1), |state| {
                    state.return_to(depth)
                });
                recorder.record_skipped(cpu, 1);
                return false;
            }
        }
        if state.in_notrace {
            recorder.add_unrecorded_cost(cpu, recorder.cost.notrace_call().into());
        } else if is_recorded {
            recorder.flush_unrecorded_cost(flags, cpu);
            if has_foreign_frames(&state, frame) {
                recorder.record_stacked_cost(cpu, false, state.base() > 0);
            }
            let call = call(frame, state.recorded_depth(depth));
            if flags.has(TraceFlags::RETURN_ADDRESSES) {
                self.record_entry_from(flags, cpu, call, entry);
            } else if flags.has(TraceFlags::GRAPH_ARGUMENTS | TraceFlags::GRAPH_CONTEXT) {
                self.record_long_entry(flags, cpu, call, entry);
            } else {
                recorder.record(flags, cpu, record::entry(call));
            }
        }
        true
    }

    /// Comes before the call's start is taken, so that unwinding is in no duration.
    #[inline(always)]
    fn record_callers(&self, cpu: PreemptDisabled<'_>, site: u64) {
        // Outside interrupts, an idle task also runs where RCU, which the unwinder needs, does not watch.
        let can_unwind = cpu.task().pid() != 0 || Level::of(CpuState::count_now()) != Level::Task;
        if can_unwind && self.recorder.records_callers.load(Ordering::Relaxed) {
            self.recorder.record_callers(cpu, site, traced_context(cpu));
        }
    }

    /// Records an entry with its arguments, its context or both.
    #[inline(never)]
    fn record_long_entry(
        &self,
        flags: TraceFlags,
        cpu: PreemptDisabled<'_>,
        call: Call,
        entry: EntryState<'_>,
    ) {
        let recorder = &*self.recorder;
        let arguments = flags
            .has(TraceFlags::GRAPH_ARGUMENTS)
            .then(|| entry.arguments())
            .flatten();
        match arguments {
            _ if flags.has(TraceFlags::GRAPH_CONTEXT) => recorder.record_slowly(
                cpu,
                record::entry_with_context(call, arguments, traced_context(cpu), &mut [0; 9]),
            ),
            Some(arguments) => {
                recorder.record_slowly(cpu, &record::entry_with_arguments(call, arguments))
            }
            None => recorder.record_slowly(cpu, &record::entry(call)),
        }
    }

    #[inline(never)]
    fn record_return_with_context(&self, cpu: PreemptDisabled<'_>, call: Call, outcome: Outcome) {
        let buffer = &mut [0; 6];
        let record = record::return_with_context(call, outcome, traced_context(cpu), buffer);
        self.recorder.record_slowly(cpu, record);
    }

    /// Whether only data stored with the top frame can show that this tracer has hooked it.
    #[inline(always)]
    fn must_mark_frame(&self, inside: &TaskState, frame: GraphFrame) -> bool {
        self.recorder.slot.gets_foreign_exits() && has_foreign_frames(inside, frame)
    }

    /// The task's state inside a call at `site`, if the call is to return to us. One whose condition
    /// is false `is_hidden`.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        flags: TraceFlags,
        cpu: PreemptDisabled<'_>,
        site: u64,
        outside: TaskState,
        is_hidden: bool,
    ) -> Result<TaskState, Rejection> {
        if outside.in_notrace {
            return Err(Rejection::Hidden);
        }
        let mut inside = outside;
        inside.depth = outside.depth.wrapping_add(1);
        if is_hidden {
            inside.in_notrace = true;
            return Ok(inside);
        }
        let is_in_irq = || CpuState::count_now() & Context::HARDIRQ_DEPTH != 0;

        if let Some(filters) = self.recorder.rcu.graph_filters.get(cpu) {
            inside.in_notrace = filters.notrace.contains(site);
            match &filters.roots {
                _ if inside.in_notrace => return Ok(inside),
                _ if outside.root_level > 0 || outside.base() > 0 => {}
                Some(roots) if !roots.contains(site) => return Err(Rejection::OutsideRoots),
                Some(_) => {
                    inside.root_level = inside.depth;
                    inside.root_is_in_irq = flags.has(TraceFlags::NO_IRQS) && is_in_irq();
                }
                None => {}
            }
        }
        let limit = self.recorder.max_depth.load(Ordering::Relaxed);
        if (1..inside.recorded_depth(inside.depth)).contains(&limit) {
            Err(Rejection::TooDeep)
        } else if flags.has(TraceFlags::NO_IRQS) && !inside.root_is_in_irq && is_in_irq() {
            Err(Rejection::Hidden)
        } else {
            Ok(inside)
        }
    }

    #[inline(never)]
    pub(super) fn slow_exit(
        &self,
        cpu: PreemptDisabled<'_>,
        var: TaskVar<'_>,
        returning: ReturnState<'_>,
        frame: GraphFrame,
    ) {
        let frames = frame.below.wrapping_add(1);
        let state = self.update(cpu, var, frames, |state| *state);
        // Frames from an earlier registration lie below all of this one's.
        let Some(depth) = state.depth.checked_sub(1) else {
            return;
        };
        if self.must_mark_frame(&state, frame)
            && returning.retrieve_data(self.recorder.slot).is_none()
        {
            return;
        }
        let flags = self.recorder.flags.get();
        if !state.in_notrace && self.recorder.is_recording(flags, cpu) {
            if has_foreign_frames(&state, frame) && !flags.has(TraceFlags::THRESHOLD) {
                self.recorder
                    .record_stacked_cost(cpu, true, state.base() > 0);
            }
            self.record_exit(
                flags,
                cpu,
                call(frame, state.recorded_depth(depth)),
                &returning,
            );
        }
        self.update(cpu, var, frames, |state| state.return_to(depth));
    }

    #[inline(always)]
    fn record_exit(
        &self,
        flags: TraceFlags,
        cpu: PreemptDisabled<'_>,
        call: Call,
        returning: &ReturnState<'_>,
    ) {
        let (recorder, mut outcome) = (&*self.recorder, Outcome::default());
        let is_timed = flags.has(TraceFlags::THRESHOLD | TraceFlags::NO_SLEEP);
        if let Some((start, tracing)) = is_timed
            .then(|| returning.retrieve_data(self.recorder.slot))
            .flatten()
        {
            let (start, (time, epoch)) = (Start(start), recorder.task_time(cpu, cpu.task()));
            outcome.duration = start.elapsed(time, epoch);
            if !start.is_recorded() {
                let clock = recorder.tracing_clock(cpu, cpu.task()).zip(tracing);
                let inside = recorder.cost.inside();
                outcome.overhead = clock.and_then(|(clock, earlier)| clock.since(earlier, inside));
                let overhead = outcome.overhead.unwrap_or(0);
                let threshold = recorder.threshold_ns.load(Ordering::Relaxed);
                let is_slow = (outcome.duration)
                    .is_some_and(|duration| duration.saturating_sub(overhead) >= threshold);
                recorder.add_unrecorded_cost(cpu, recorder.cost.of_call(is_slow).whole());
                if !is_slow {
                    return;
                }
            }
        }
        recorder.flush_unrecorded_cost(flags, cpu);
        if flags.has(TraceFlags::RETURN_VALUES) {
            outcome.value = returning.value();
        }
        match outcome {
            _ if flags.has(TraceFlags::RETURN_ADDRESSES) && flags.has(TraceFlags::THRESHOLD) => {
                self.record_return_to(flags, cpu, call, &outcome, *returning)
            }
            _ if flags.has(TraceFlags::GRAPH_CONTEXT) => {
                self.record_return_with_context(cpu, call, outcome)
            }
            Outcome {
                value: None,
                duration: None,
                ..
            } => recorder.record(flags, cpu, record::exit(call)),
            _ => recorder.record_slowly(cpu, record::returned(call, outcome, &mut [0; 5])),
        }
    }
}

/// The traced code's context. The way to a graph callback has disabled preemption once more.
#[inline(always)]
pub(super) fn traced_context(cpu: PreemptDisabled<'_>) -> Context {
    context(cpu, CpuState::read_without(1))
}

/// Whether the return stack has frames that the task's state `inside` a call does not count.
#[inline(always)]
fn has_foreign_frames(inside: &TaskState, frame: GraphFrame) -> bool {
    inside.depth <= frame.below
}
