// SPDX-License-Identifier: GPL-2.0-only

//! What the shadow stacks learn from the scheduler probe, and from unwinding tasks.

use super::{Following, Moment, Purpose};
use crate::recorder::{Backfill, Reasons};
use core::sync::atomic::{AtomicU64, Ordering};
use rftrace_core::probe::shadow_stack::Level;
use rftrace_ffi::{
    fgraph::{self, Frame, LockedTask, TaskWord},
    guarded,
    pinned::{CpuState, Pinned, Task},
};
use rftrace_format::{
    record::FunctionId,
    sched::{Interrupt, RunState},
};

#[inline(always)]
fn word_of<'a>(cpu: Pinned<'a>, task: Task<'a>) -> Option<&'a AtomicU64> {
    fgraph::task_word(cpu, task).map(TaskWord::as_atomic)
}

impl Following {
    #[inline(never)]
    pub(crate) fn on_switch(&self, cpu: Pinned<'_>, state: RunState, to: Task<'_>) {
        self.recorder.clock().heed_kernel();
        let (moment, from) = (self.moment(cpu), word_of(cpu, cpu.task()));
        let needs_backfill =
            |word: &_| state != RunState::Dead && self.tracker.needs_backfill(word);
        if let Some(word) = from.filter(|word| needs_backfill(word)) {
            self.backfill_at_switch(cpu, word);
        }
        if self.tracker.is_worker(to.pid()) {
            self.tracker.worker_switch_in(&moment);
        }
        if let Some(word) = word_of(cpu, to).filter(|_| self.tracker.is_worker(cpu.task().pid())) {
            self.tracker.worker_switch_out(&moment, word);
        }
        with_sink!(self, |sink| {
            self.tracker
                .probe(&moment, sink)
                .switch(from, state, word_of(cpu, to))
        });
    }

    pub(crate) fn on_wakeup(&self, cpu: Pinned<'_>, task: Task<'_>) {
        if let Some(word) = word_of(cpu, task) {
            self.tracker.note_wakeup(&self.moment(cpu), word);
        }
    }

    pub(crate) fn on_interrupt_entry(&self, cpu: Pinned<'_>, source: Interrupt) {
        if let Some(word) = word_of(cpu, cpu.task()) {
            let moment = Moment::<false>::new(&self.recorder, cpu);
            self.tracker.enter_handler(&moment, word, source);
        }
    }

    pub(crate) fn on_interrupt_exit(&self, cpu: Pinned<'_>, source: Interrupt) {
        if let Some(word) = word_of(cpu, cpu.task()) {
            let moment = self.moment(cpu);
            with_sink!(self, |sink| {
                self.tracker
                    .probe(&moment, sink)
                    .leave_handler(word, source)
            });
        }
    }

    pub(crate) fn on_preemption(&self, cpu: Pinned<'_>) {
        if let Some(word) = word_of(cpu, cpu.task()) {
            let moment = Moment::<false>::new(&self.recorder, cpu);
            self.tracker.enter_preemption(&moment, word);
        }
    }

    pub(crate) fn on_scheduler_exit(&self, cpu: Pinned<'_>) {
        if let Some(word) = word_of(cpu, cpu.task()) {
            self.tracker.leave_scheduler(word);
        }
    }

    pub(crate) fn on_nmi(&self, cpu: Pinned<'_>, duration: u64) {
        if let Some(word) = word_of(cpu, cpu.task()) {
            let moment = self.moment(cpu);
            with_sink!(self, |sink| {
                self.tracker.probe(&moment, sink).leave_nmi(word, duration)
            });
        }
    }

    /// Gives a task that is off its CPU, as recording begins, a stack of the calls that it is in.
    pub(in crate::tracers) fn backfill(
        &self,
        cpu: Pinned<'_>,
        locked: LockedTask<'_>,
        found: &Backfill,
    ) {
        let is_traced = |_: &_| !self.tracker.is_worker(locked.task().pid());
        let Some(word) = locked.word().filter(is_traced).map(TaskWord::as_atomic) else {
            return;
        };
        let moment = self.moment(cpu).about(locked.task());
        self.set_base_from(&moment, word, found);
        with_sink!(self, |sink| {
            self.tracker
                .probe(&moment, sink)
                .switch_out(word, locked.state())
        });
        // What it has slept before now is no part of the trace.
        self.charge_sleep(cpu, locked, |_| false);
    }

    /// Adds a task's unfinished sleep to the call graph.
    pub(crate) fn charge_open_sleep(&self, cpu: Pinned<'_>, locked: LockedTask<'_>) {
        let (recorder, reasons) = (&*self.recorder, self.recorder.gate.get());
        self.charge_sleep(cpu, locked, |number| {
            !(reasons.has(Reasons::OFF | Reasons::PAUSED)
                || reasons.has(Reasons::CPU_MASK) && recorder.masked_cpus.contains(number.into()))
        });
    }

    fn charge_sleep(
        &self,
        cpu: Pinned<'_>,
        locked: LockedTask<'_>,
        is_recording: impl Fn(u16) -> bool,
    ) {
        let (Purpose::CallGraph(profile), Some(word)) = (&self.purpose, locked.word()) else {
            return;
        };
        let moment = self.moment(cpu).about(locked.task());
        let is_runnable = locked.state() == RunState::Runnable;
        self.tracker.probe(&moment, &**profile).visit(
            word.as_atomic(),
            is_runnable,
            |strand, _, off_cpu| {
                if let Some(sleep) = off_cpu {
                    profile.charge_open_sleep(strand, sleep, is_recording);
                }
            },
        );
    }

    /// Finds the calls from before the trace around an entry. Returns whether to go on with that.
    #[cold]
    #[inline(never)]
    pub(super) fn backfill_at_entry(
        &self,
        cpu: Pinned<'_>,
        word: &AtomicU64,
        frame: Frame,
    ) -> bool {
        if guarded::is_inside(cpu) {
            return false;
        }
        if Level::of(CpuState::count_now()) != Level::Task || frame.site == self.interrupt_site {
            return true;
        }
        // The pool's worker is never backfilled, so each of its calls comes here.
        if self.tracker.is_worker(cpu.task().pid()) {
            return false;
        }
        let moment = Moment::<false>::new(&self.recorder, cpu);
        // Without roots, `capture` judges each outermost call that it can see return.
        if matches!(self.purpose, Purpose::Capture(_)) && !self.has_roots(cpu) {
            self.set_base(&moment, word, &[]);
            return true;
        }
        let found = self.tracker.as_tracing(&moment, word, || {
            self.recorder.backfill_running(cpu, Some(frame.site))
        });
        self.set_base_from(&moment, word, &found);
        !found.is_muted
    }

    /// Finds those that the running task is about to sleep in.
    #[cold]
    #[inline(never)]
    fn backfill_at_switch(&self, cpu: Pinned<'_>, word: &AtomicU64) {
        if self.tracker.is_worker(cpu.task().pid()) {
            return;
        }
        let (moment, reasons) = (self.moment(cpu), self.recorder.gate.get());
        if self.recorder.wants_call(reasons, cpu) {
            let unwind = || self.recorder.backfill_running(cpu, None);
            let found = self.tracker.as_tracing(&moment, word, unwind);
            self.set_base_from(&moment, word, &found);
        } else if self.tracker.has_stack(word) {
            self.set_base(&moment, word, &[]);
            self.tracker.require_backfill(word);
        }
    }

    /// A task that is inside a call of `set_graph_notrace` is unwound until it has left that, and
    /// one with an unreliable stack trace until it has a reliable one.
    #[inline(always)]
    fn set_base_from(&self, moment: &Moment<'_, false>, word: &AtomicU64, found: &Backfill) {
        self.set_base(moment, word, found.functions());
        if found.is_muted || !found.is_reliable {
            self.tracker.require_backfill(word);
        }
    }

    #[inline(never)]
    fn set_base(&self, moment: &Moment<'_, false>, word: &AtomicU64, functions: &[FunctionId]) {
        let limit = self.recorder.max_depth.load(Ordering::Relaxed) as usize;
        let shown = functions.get(..limit).filter(|_| limit != 0);
        with_sink!(self, |sink| {
            self.tracker
                .probe(moment, sink)
                .backfill(word, shown.unwrap_or(functions))
        });
    }

    #[inline(always)]
    fn has_roots(&self, cpu: Pinned<'_>) -> bool {
        let rules = self.recorder.graph_rules.get(cpu);
        rules.is_some_and(|rules| rules.roots.is_some())
    }
}
