// SPDX-License-Identifier: GPL-2.0-only

//! What the shadow stacks learn from the scheduler probe, and from unwinding tasks.

use super::{CallbackContext, Consumer, ShadowStackTracer};
use crate::recorder::Backfill;
use core::sync::atomic::{AtomicU64, Ordering};
use rftrace_core::probe::shadow_stack::Level;
use rftrace_ffi::{
    arch::CpuState,
    context::{PreemptDisabled, Task},
    hooks::fgraph::{GraphFrame, LockedTask, TaskVar},
};
use rftrace_format::{
    record::FunctionId,
    sched::{Interrupt, RunState},
};

impl ShadowStackTracer {
    #[inline(always)]
    fn var_of<'a>(&self, cpu: PreemptDisabled<'a>, task: Task<'a>) -> Option<&'a AtomicU64> {
        self.recorder
            .slot
            .task_var(cpu, task)
            .map(TaskVar::as_atomic)
    }

    #[inline(never)]
    pub(crate) fn on_switch(&self, cpu: PreemptDisabled<'_>, state: RunState, to: Task<'_>) {
        self.recorder.clock().check_stability();
        let (context, from) = (self.context(cpu), self.var_of(cpu, cpu.task()));
        let needs_backfill = |var: &_| state != RunState::Dead && self.tracker.needs_backfill(var);
        if let Some(var) = from.filter(|var| needs_backfill(var)) {
            self.backfill_at_switch(cpu, var);
        }
        if self.tracker.is_worker(to.pid()) {
            self.tracker.worker_switch_in(&context);
        }
        if let Some(var) = self
            .var_of(cpu, to)
            .filter(|_| self.tracker.is_worker(cpu.task().pid()))
        {
            self.tracker.worker_switch_out(&context, var);
        }
        with_consumer!(self, |consumer| {
            self.tracker
                .probe(&context, consumer)
                .switch_from(from, state)
        });
        if let Some(var) = self.var_of(cpu, to) {
            let context = context.about(to);
            with_consumer!(self, |consumer| {
                self.tracker.probe(&context, consumer).switch_to(var)
            });
        }
    }

    #[inline(always)]
    pub(crate) fn awaits_wakeup(&self, cpu: PreemptDisabled<'_>, task: Task<'_>) -> bool {
        let var = self.var_of(cpu, task);
        var.is_some_and(|var| self.tracker.awaits_wakeup(var))
    }

    /// Runs `work`, and subtracts its time from the running task's calls.
    #[inline(always)]
    pub(crate) fn as_tracing<R>(&self, cpu: PreemptDisabled<'_>, work: impl FnOnce() -> R) -> R {
        let context = CallbackContext::<false>::new(&self.recorder, cpu);
        match self.var_of(cpu, cpu.task()) {
            Some(var) => self.tracker.as_tracing(&context, var, work),
            None => work(),
        }
    }

    pub(crate) fn on_wakeup(&self, cpu: PreemptDisabled<'_>, task: Task<'_>) {
        if let Some(var) = self.var_of(cpu, task) {
            self.tracker.note_wakeup(&self.context(cpu), var);
        }
    }

    pub(crate) fn on_interrupt_entry(&self, cpu: PreemptDisabled<'_>, source: Interrupt) {
        if let Some(var) = self.var_of(cpu, cpu.task()) {
            let context = CallbackContext::<false>::new(&self.recorder, cpu);
            self.tracker.enter_handler(&context, var, source);
        }
    }

    pub(crate) fn on_interrupt_exit(&self, cpu: PreemptDisabled<'_>, source: Interrupt) {
        if let Some(var) = self.var_of(cpu, cpu.task()) {
            let context = self.context(cpu);
            with_consumer!(self, |consumer| {
                self.tracker
                    .probe(&context, consumer)
                    .leave_handler(var, source)
            });
        }
    }

    pub(crate) fn on_preemption(&self, cpu: PreemptDisabled<'_>) {
        if let Some(var) = self.var_of(cpu, cpu.task()) {
            let context = CallbackContext::<false>::new(&self.recorder, cpu);
            self.tracker.enter_preemption(&context, var);
        }
    }

    pub(crate) fn on_scheduler_exit(&self, cpu: PreemptDisabled<'_>) {
        if let Some(var) = self.var_of(cpu, cpu.task()) {
            self.tracker.leave_scheduler(var);
        }
    }

    pub(crate) fn on_nmi(&self, cpu: PreemptDisabled<'_>, duration: u64) {
        if let Some(var) = self.var_of(cpu, cpu.task()) {
            let context = self.context(cpu);
            with_consumer!(self, |consumer| {
                self.tracker
                    .probe(&context, consumer)
                    .leave_nmi(var, duration)
            });
        }
    }

    /// Gives a task that is off its CPU, as recording begins, a stack of the calls that it is in.
    pub(in crate::tracers) fn backfill(
        &self,
        cpu: PreemptDisabled<'_>,
        locked: LockedTask<'_>,
        found: &Backfill,
    ) {
        let is_traced = |_: &_| !self.tracker.is_worker(locked.task().pid());
        let Some(var) = locked.var().filter(is_traced).map(TaskVar::as_atomic) else {
            return;
        };
        let context = self.context(cpu).about(locked.task());
        let had_stack = self.tracker.has_stack(var);
        self.set_base_from(&context, var, found);
        with_consumer!(self, |consumer| {
            let probe = self.tracker.probe(&context, consumer);
            if had_stack {
                probe.switch_out(var, locked.state())
            } else {
                probe.sleep_since_backfill(var, locked.state())
            }
        });
        // What it has slept before now is no part of the trace.
        self.charge_sleep(cpu, locked, |_| false);
    }

    /// Adds a task's unfinished sleep to the call graph.
    pub(crate) fn charge_open_sleep(&self, cpu: PreemptDisabled<'_>, locked: LockedTask<'_>) {
        let (recorder, flags) = (&*self.recorder, self.recorder.flags.get());
        self.charge_sleep(cpu, locked, |number| {
            recorder.is_recording_on(flags, cpu, || number)
        });
    }

    fn charge_sleep(
        &self,
        cpu: PreemptDisabled<'_>,
        locked: LockedTask<'_>,
        is_recording: impl Fn(u16) -> bool,
    ) {
        let (Consumer::CallGraph(call_graph), Some(var)) = (&self.consumer, locked.var()) else {
            return;
        };
        let context = self.context(cpu).about(locked.task());
        let is_runnable = locked.state() == RunState::Runnable;
        self.tracker.probe(&context, &**call_graph).visit(
            var.as_atomic(),
            is_runnable,
            |stack, _, off_cpu| {
                if let Some(sleep) = off_cpu {
                    call_graph.charge_open_sleep(stack, sleep, is_recording);
                }
            },
        );
    }

    /// Finds the calls from before the trace around an entry. Returns whether to trace it.
    #[cold]
    #[inline(never)]
    pub(super) fn backfill_at_entry(
        &self,
        cpu: PreemptDisabled<'_>,
        var: &AtomicU64,
        frame: GraphFrame,
    ) -> bool {
        if Level::of(CpuState::count_now()) != Level::Task || frame.site == self.interrupt_site {
            return true;
        }
        // The pool's worker is never backfilled, so each of its calls comes here.
        if self.tracker.is_worker(cpu.task().pid()) {
            return false;
        }
        let context = CallbackContext::<false>::new(&self.recorder, cpu);
        // Without roots, `capture` judges each outermost call that it can see return.
        if matches!(self.consumer, Consumer::Capture(_)) && !self.has_roots(cpu) {
            self.set_base(&context, var, &[]);
            return true;
        }
        let found = self.tracker.as_tracing(&context, var, || {
            self.recorder.backfill_running(cpu, Some(frame.site))
        });
        self.set_base_from(&context, var, &found);
        !found.in_notrace
    }

    /// Finds the calls from before the trace that the running task is about to sleep in.
    #[cold]
    #[inline(never)]
    fn backfill_at_switch(&self, cpu: PreemptDisabled<'_>, var: &AtomicU64) {
        if self.tracker.is_worker(cpu.task().pid()) {
            return;
        }
        let (context, flags) = (self.context(cpu), self.recorder.flags.get());
        if self.recorder.wants_call(flags, cpu) {
            let unwind = || self.recorder.backfill_running(cpu, None);
            let found = self.tracker.as_tracing(&context, var, unwind);
            self.set_base_from(&context, var, &found);
        } else if self.tracker.has_stack(var) {
            self.set_base(&context, var, &[]);
            self.tracker.require_backfill(var);
        }
    }

    /// A task that is inside a call of `set_graph_notrace` is unwound until it has left that, and
    /// one with an unreliable stack trace until it has a reliable one.
    #[inline(always)]
    fn set_base_from(
        &self,
        context: &CallbackContext<'_, false>,
        var: &AtomicU64,
        found: &Backfill,
    ) {
        self.set_base(context, var, found.functions());
        if found.in_notrace || !found.is_reliable {
            self.tracker.require_backfill(var);
        }
    }

    #[inline(never)]
    fn set_base(
        &self,
        context: &CallbackContext<'_, false>,
        var: &AtomicU64,
        functions: &[FunctionId],
    ) {
        let limit = self.recorder.max_depth.load(Ordering::Relaxed) as usize;
        let shown = functions.get(..limit).filter(|_| limit != 0);
        with_consumer!(self, |consumer| {
            self.tracker
                .probe(context, consumer)
                .backfill(var, shown.unwrap_or(functions))
        });
    }

    #[inline(always)]
    pub(super) fn has_roots(&self, cpu: PreemptDisabled<'_>) -> bool {
        let filters = self.recorder.rcu.graph_filters.get(cpu);
        filters.is_some_and(|filters| filters.roots.is_some())
    }
}
