// SPDX-License-Identifier: GPL-2.0-only

//! `function_graph`'s way for any call, under any settings.

use super::{call, GraphTracer};
use crate::recorder::Reasons;
use core::sync::atomic::Ordering;
use rftrace_core::{
    probe::{depth::TaskState, overhead::TracingClock, sleep::Start, unreturned::Labels},
    util::local::LocalOps,
};
use rftrace_ffi::{
    fgraph::{self, Entering, Frame, Hooked, Leaving, TaskWord},
    pinned::{CpuState, Pinned},
};
use rftrace_format::{
    context::Context,
    record::{self, Call, Outcome},
};

/// Why a call is turned away.
#[derive(Clone, Copy)]
enum Refused {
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
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        frames: u32,
        change: impl Fn(&mut TaskState) -> R,
    ) -> R {
        loop {
            let old = word.get();
            let overruns = cpu.task().return_stack_overruns();
            let mut state = self.generation.unpack(old, overruns, frames);
            if state.depth == 0 && !self.recorder.gate.get().has(Reasons::EARLIER) {
                state.backfilled = 0;
            }
            let skipped = state.take_new_overruns(overruns);
            let result = change(&mut state);
            let new = self.generation.pack(state);
            if new == old || word.as_atomic().local_cmpxchg(old, new) {
                if skipped > 0 && self.recorder.wants_call(self.recorder.gate.get(), cpu) {
                    self.recorder.record_skipped(cpu, skipped);
                }
                return result;
            }
        }
    }

    #[inline(never)]
    pub(super) fn general_entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        entering: Entering<'_>,
        frame: Frame,
    ) -> Hooked {
        Hooked::new(self.record_entry(cpu, word, entering, frame))
    }

    /// Returns whether to hear of the call's return.
    #[inline(always)]
    fn record_entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        entering: Entering<'_>,
        frame: Frame,
    ) -> bool {
        let (recorder, reasons) = (&*self.recorder, self.recorder.gate.get());
        if !recorder.wants_call(reasons, cpu) {
            if reasons.has(Reasons::EARLIER) && reasons.has(Reasons::OFF | Reasons::PAUSED) {
                self.miss_call(cpu, word, frame);
            }
            return false;
        }
        if reasons.has(Reasons::EARLIER)
            && !self.refresh_backfill(reasons, cpu, word, frame.below, Some(frame.site))
        {
            return false;
        }
        let admit = |state: &mut TaskState| {
            self.admit(reasons, cpu, frame.site, *state)
                .inspect(|new| *state = *new)
        };
        let state = match self.update(cpu, word, frame.below, admit) {
            Ok(state) => state,
            Err(Refused::OutsideRoots) => return false,
            Err(refused) => {
                let cost = match refused {
                    Refused::TooDeep => recorder.cost.too_deep(),
                    _ => recorder.cost.hidden(),
                };
                recorder.add_unrecorded_cost(cpu, cost.into());
                return false;
            }
        };
        let depth = state.depth.wrapping_sub(1);
        let is_recorded = !reasons.has(Reasons::THRESHOLD);
        if reasons.has(Reasons::THRESHOLD | Reasons::NO_SLEEP) || needs_proof(&state, frame) {
            let tracing = recorder
                .tracing_clock(cpu, cpu.task())
                .map(TracingClock::read);
            let (time, epoch) = recorder.task_time(cpu, cpu.task());
            let Start(start) = Start::new(time, epoch, is_recorded);
            let is_noted = match tracing {
                _ if !is_recorded && !state.in_notrace && reasons.has(Reasons::EARLIER) => {
                    let labels = Labels::new(self.generation, cpu.task().pid());
                    let label = labels.of(call(frame, state.recorded_depth(depth)));
                    entering.note([start, tracing.unwrap_or(0), label])
                }
                Some(tracing) => entering.note([start, tracing]),
                None => entering.note([start]),
            };
            if !is_noted {
                self.update(cpu, word, frame.below.wrapping_add(1), |state| {
                    state.return_to(depth)
                });
                recorder.record_skipped(cpu, 1);
                return false;
            }
        }
        if state.in_notrace {
            recorder.add_unrecorded_cost(cpu, recorder.cost.notrace_call().into());
        } else if is_recorded {
            recorder.flush_unrecorded_cost(reasons, cpu);
            if is_stacked(&state, frame) {
                recorder.record_stacked_cost(cpu, false, state.base() > 0);
            }
            let call = call(frame, state.recorded_depth(depth));
            match reasons
                .has(Reasons::GRAPH_ARGUMENTS)
                .then(|| entering.arguments())
                .flatten()
            {
                Some(arguments) => {
                    recorder.record_slowly(cpu, &record::entry_with_arguments(call, arguments))
                }
                None => recorder.record(reasons, cpu, record::entry(call)),
            }
        }
        true
    }

    /// The task's state inside a call at `site`, if the call is to return to us.
    #[inline(always)]
    fn admit(
        &self,
        reasons: Reasons,
        cpu: Pinned<'_>,
        site: u64,
        outside: TaskState,
    ) -> Result<TaskState, Refused> {
        if outside.in_notrace {
            return Err(Refused::Hidden);
        }
        let mut inside = outside;
        inside.depth = outside.depth.wrapping_add(1);
        let is_in_irq = || CpuState::count_now() & Context::HARDIRQ_DEPTH != 0;

        if let Some(rules) = self.recorder.graph_rules.get(cpu) {
            inside.in_notrace = rules.muted.contains(site);
            match &rules.roots {
                _ if inside.in_notrace => return Ok(inside),
                _ if outside.root_level > 0 || outside.base() > 0 => {}
                Some(roots) if !roots.contains(site) => return Err(Refused::OutsideRoots),
                Some(_) => {
                    (inside.root_level, inside.root_is_in_irq) = (inside.depth, is_in_irq());
                }
                None => {}
            }
        }
        let limit = self.recorder.max_depth.load(Ordering::Relaxed);
        if (1..inside.recorded_depth(inside.depth)).contains(&limit) {
            Err(Refused::TooDeep)
        } else if reasons.has(Reasons::NO_IRQS) && !inside.root_is_in_irq && is_in_irq() {
            Err(Refused::Hidden)
        } else {
            Ok(inside)
        }
    }

    #[inline(never)]
    pub(super) fn general_exit(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        leaving: Leaving<'_>,
        frame: Frame,
    ) {
        let frames = frame.below.wrapping_add(1);
        let state = self.update(cpu, word, frames, |state| *state);
        // Frames from an earlier registration lie below all of this one's.
        let Some(depth) = state.depth.checked_sub(1) else {
            return;
        };
        if needs_proof(&state, frame) && leaving.note().is_none() {
            return;
        }
        let reasons = self.recorder.gate.get();
        if !state.in_notrace && self.recorder.is_recording(reasons, cpu) {
            if is_stacked(&state, frame) && !reasons.has(Reasons::THRESHOLD) {
                self.recorder
                    .record_stacked_cost(cpu, true, state.base() > 0);
            }
            self.record_exit(
                reasons,
                cpu,
                call(frame, state.recorded_depth(depth)),
                &leaving,
            );
        }
        self.update(cpu, word, frames, |state| state.return_to(depth));
    }

    #[inline(always)]
    fn record_exit(&self, reasons: Reasons, cpu: Pinned<'_>, call: Call, leaving: &Leaving<'_>) {
        let (recorder, mut outcome) = (&*self.recorder, Outcome::default());
        let is_timed = reasons.has(Reasons::THRESHOLD | Reasons::NO_SLEEP);
        if let Some((start, tracing)) = is_timed.then(|| leaving.note()).flatten() {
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
        recorder.flush_unrecorded_cost(reasons, cpu);
        if reasons.has(Reasons::RETURN_VALUES) {
            outcome.value = leaving.value();
        }
        match outcome {
            Outcome {
                value: None,
                duration: None,
                ..
            } => recorder.record(reasons, cpu, record::exit(call)),
            _ => recorder.record_slowly(cpu, record::returned(call, outcome, &mut [0; 5])),
        }
    }
}

/// Whether the return stack has frames that the task's state `inside` a call does not count.
#[inline(always)]
fn is_stacked(inside: &TaskState, frame: Frame) -> bool {
    inside.depth <= frame.below
}

/// Whether only a note can show that the top frame is ours.
#[inline(always)]
fn needs_proof(inside: &TaskState, frame: Frame) -> bool {
    fgraph::hears_foreign_exits() && is_stacked(inside, frame)
}
