// SPDX-License-Identifier: GPL-2.0-only

//! `function_graph`'s way for any call, under any settings.

use super::{call, GraphTracer};
use crate::recorder::Reasons;
use core::sync::atomic::Ordering;
use rftrace_core::{
    context::Context,
    depth::{TaskState, UNKNOWN_EARLIER},
    follow::Level,
    record::{self, Call, Outcome},
    sleep::Start,
    word::Access,
};
use rftrace_ffi::{
    fgraph::{self, Entering, Frame, Hooked, Leaving, TaskWord},
    pinned::{CpuState, Pinned},
};

impl GraphTracer {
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
            if state.depth == 0 && !self.recorder.gate.get().has(Reasons::EARLIER) {
                state.earlier = 0;
            }
            let skipped = state.report(overruns);
            let result = change(&mut state);
            let new = self.generation.pack(state);
            if new == old || word.as_atomic().replace(old, new) {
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
        if reasons.has(Reasons::EARLIER) && !self.recover(reasons, cpu, word, frame) {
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
            let call = call(frame, state.shown(depth));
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

    /// Notes that the task is entering a call that may still run when recording begins.
    #[inline(never)]
    fn miss_call(&self, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame) {
        self.update(cpu, word, frame.below, |state| {
            if state.depth == 0 {
                state.earlier = UNKNOWN_EARLIER;
            }
        });
    }

    /// Before a task's outermost call, records the calls from before the trace that it is in, unless
    /// that has been done. Returns `false` if one of them hides the call.
    #[inline(never)]
    fn recover(&self, reasons: Reasons, cpu: Pinned<'_>, word: TaskWord<'_>, frame: Frame) -> bool {
        let state = self.update(cpu, word, frame.below, |state| *state);
        if state.depth > 0 || state.earlier == 0 || Level::of(CpuState::count_now()) != Level::Task
        {
            return true;
        }
        let earlier = self.recorder.earlier_calls(cpu, frame.site);
        if earlier.is_muted {
            return false;
        }
        let count = earlier.functions().len() as u32;
        self.update(cpu, word, frame.below, |state| state.earlier = count);
        if count > state.base() && !reasons.has(Reasons::THRESHOLD) {
            for (depth, &function) in (0..count).zip(earlier.functions()) {
                let open = record::open(Call { function, depth });
                self.recorder.record_slowly(cpu, &open);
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
                _ if outside.root_level > 0 || outside.base() > 0 => {}
                Some(roots) if !roots.contains(site) => return None,
                Some(_) => {
                    (inside.root_level, inside.root_is_in_irq) = (inside.depth, is_in_irq());
                }
                None => {}
            }
        }
        let limit = self.recorder.max_depth.load(Ordering::Relaxed);
        let is_too_deep = (1..inside.shown(inside.depth)).contains(&limit);
        let is_unwanted_irq =
            reasons.has(Reasons::NO_IRQS) && !inside.root_is_in_irq && is_in_irq();
        (!is_too_deep && !is_unwanted_irq).then_some(inside)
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
        if !state.is_muted && self.recorder.is_recording(reasons, cpu) {
            self.record_exit(reasons, cpu, call(frame, state.shown(depth)), &leaving);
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
