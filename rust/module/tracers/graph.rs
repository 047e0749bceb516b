// SPDX-License-Identifier: GPL-2.0-only

//! The `function_graph` tracer: an event at each entry and each return. Readers pair them.
//!
//! The depth goes up before an entry is recorded, and down after an exit is. An interrupt in
//! between then looks too deep, which a reader can correct, and never looks like a sibling.
//!
//! fgraph takes one registration of ours, so the other graph tracers are reached through this one.

#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

use super::Following;
use crate::recorder::{Reasons, Recorder};
use core::sync::atomic::Ordering;
use kernel::sync::Arc;
use rftrace_core::{
    context::Context,
    depth::{Generation, TaskState},
    record::{self, Call, Outcome},
    sleep::Start,
    table::function_id,
};
use rftrace_ffi::{
    fgraph::{self, Entering, Frame, Handler, Leaving, TaskWord},
    pinned::{CpuState, Pinned},
};

#[derive(Clone)]
pub(crate) struct GraphTracer {
    recorder: Arc<Recorder>,
    generation: Generation,
    /// Takes every call, if there is one. No task's word is then plain.
    following: Option<Arc<Following>>,
}

impl Handler for GraphTracer {
    #[inline(always)]
    fn entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        frame: Frame,
        entering: Entering<'_>,
    ) -> bool {
        if !self.is_plain(word, frame.below) {
            return match &self.following {
                Some(following) => following.entry(cpu, word, frame, entering),
                None => self.general_entry(cpu, word, frame, entering),
            };
        }
        word.add::<1>();
        let mut event = record::entry(call(frame, frame.below));
        self.recorder.try_record(cpu, &mut event) || self.slow_entry(cpu, event[0])
    }

    #[inline(always)]
    fn exit(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame, leaving: Leaving<'_>) {
        if !self.is_plain(word, frame.below.wrapping_add(1))
            || cpu.task().return_stack_overruns() != 0
        {
            return match &self.following {
                Some(following) => following.exit(cpu, word, frame, leaving),
                None => self.general_exit(cpu, word, frame, leaving),
            };
        }
        let mut event = record::exit(call(frame, frame.below));
        if !self.recorder.try_record(cpu, &mut event) {
            return self.slow_exit(cpu, word, event[0]);
        }
        word.add::<-1>();
    }
}

impl GraphTracer {
    pub(crate) fn new(recorder: Arc<Recorder>, following: Option<Arc<Following>>) -> Self {
        Self {
            generation: recorder.new_generation(),
            recorder,
            following,
        }
    }

    /// The word that puts a task with so many `frames` on the shortest path that it can take.
    pub(crate) fn plain_word(&self, frames: u32) -> u64 {
        match self.following {
            Some(_) => 0,
            None => self.generation.plain(frames),
        }
    }

    /// Whether no setting applies, and all of the task's `frames` are ours.
    #[inline(always)]
    fn is_plain(&self, word: TaskWord<'_>, frames: u32) -> bool {
        !self.recorder.gate.get().has(Reasons::FOR_GRAPH)
            && word.get() == self.generation.plain(frames)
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

    /// Has `change` edit the task's state, in which it has `frames` for all users. Reports the calls
    /// that its return stack has had no room for since last time.
    #[inline(always)]
    fn update<R>(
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
            let skipped = state.report(overruns);
            let result = change(&mut state);
            let new = self.generation.pack(state);
            if new == old || word.replace(old, new) {
                if skipped > 0 && self.recorder.wants_call(self.recorder.gate.get(), cpu) {
                    self.recorder.record_skipped(cpu, skipped);
                }
                return result;
            }
        }
    }

    #[inline(never)]
    fn general_entry(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        frame: Frame,
        entering: Entering<'_>,
    ) -> bool {
        let (recorder, reasons) = (&*self.recorder, self.recorder.gate.get());
        if !recorder.wants_call(reasons, cpu) {
            return false;
        }
        let admit = |state: &mut TaskState| {
            self.admit(reasons, cpu, frame.site, *state)
                .inspect(|new| *state = *new)
        };
        let Some(state) = self.update(cpu, word, frame.below, admit) else {
            return false;
        };
        let depth = state.depth.wrapping_sub(1);
        let is_recorded = !reasons.has(Reasons::THRESHOLD);
        if reasons.has(Reasons::THRESHOLD | Reasons::NO_SLEEP) || needs_proof(&state, frame) {
            let (time, epoch) = recorder.task_time(cpu);
            if !entering.note(Start::new(time, epoch, is_recorded).0) {
                self.update(cpu, word, frame.below.wrapping_add(1), |state| {
                    state.return_to(depth)
                });
                recorder.record_skipped(cpu, 1);
                return false;
            }
        }
        if is_recorded && !state.is_muted {
            let call = call(frame, depth);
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

    /// The task's state inside a call at `site`, if that call is to return to us.
    #[inline(always)]
    fn admit(
        &self,
        reasons: Reasons,
        cpu: Pinned<'_>,
        site: u64,
        outside: TaskState,
    ) -> Option<TaskState> {
        if outside.is_muted {
            return None;
        }
        let mut inside = outside;
        inside.depth = outside.depth.wrapping_add(1);
        let is_in_irq = || CpuState::count_now() & Context::HARDIRQ_DEPTH != 0;

        if let Some(rules) = self.recorder.graph_rules.get(cpu) {
            inside.is_muted = rules.muted.contains(site);
            match &rules.roots {
                _ if inside.is_muted => return Some(inside),
                Some(roots) if outside.root_level == 0 && !roots.contains(site) => return None,
                Some(_) if outside.root_level == 0 => {
                    (inside.root_level, inside.root_is_in_irq) = (inside.depth, is_in_irq());
                }
                _ => {}
            }
        }
        let is_too_deep =
            (1..inside.depth).contains(&self.recorder.max_depth.load(Ordering::Relaxed));
        let is_unwanted_irq =
            reasons.has(Reasons::NO_IRQS) && !inside.root_is_in_irq && is_in_irq();
        (!is_too_deep && !is_unwanted_irq).then_some(inside)
    }

    #[inline(never)]
    fn general_exit(
        &self,
        cpu: Pinned<'_>,
        word: TaskWord<'_>,
        frame: Frame,
        leaving: Leaving<'_>,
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
        if !state.is_muted && self.recorder.is_recording(reasons, cpu) {
            self.record_exit(reasons, cpu, call(frame, depth), &leaving);
        }
        self.update(cpu, word, frames, |state| state.return_to(depth));
    }

    #[inline(always)]
    fn record_exit(&self, reasons: Reasons, cpu: Pinned<'_>, call: Call, leaving: &Leaving<'_>) {
        let (recorder, mut outcome) = (&*self.recorder, Outcome::default());
        let is_timed = reasons.has(Reasons::THRESHOLD | Reasons::NO_SLEEP);
        if let Some(start) = is_timed.then(|| leaving.note()).flatten().map(Start) {
            let (time, epoch) = recorder.task_time(cpu);
            outcome.duration = start.elapsed(time, epoch);
            let threshold = recorder.threshold_ns.load(Ordering::Relaxed);
            if !start.is_recorded() && outcome.duration.is_none_or(|duration| duration < threshold)
            {
                return;
            }
        }
        if reasons.has(Reasons::RETURN_VALUES) {
            outcome.value = leaving.value();
        }
        match outcome {
            Outcome {
                value: None,
                duration: None,
                ..
            } => recorder.record(reasons, cpu, record::exit(call)),
            _ => recorder.record_slowly(cpu, record::returned(call, outcome, &mut [0; 4])),
        }
    }
}

/// Whether only a note can show that the top frame is ours, given the task's state inside it.
#[inline(always)]
fn needs_proof(inside: &TaskState, frame: Frame) -> bool {
    fgraph::hears_foreign_exits() && inside.depth <= frame.below
}

#[inline(always)]
fn call(frame: Frame, depth: u32) -> Call {
    Call {
        function: function_id(frame.site),
        depth,
    }
}
