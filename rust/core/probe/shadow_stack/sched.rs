// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A shadow stack whose task is off its CPU: context switches, wakeups, visits by other tasks, and
//! the task's death.

use super::{
    entry_exit::ONE_PREEMPTION, layout::PREEMPTED, Level, ProbeContext, ShadowStack, StackConsumer,
    StackProbe, StackTracker,
};
use crate::util::local::{Local64, LocalOps, StableSlice};
use rftrace_format::{
    account::{OffCpu, Sleep},
    cost::FRACTION_BITS,
    sched::RunState,
};

/// No time has this bit.
const NOT_WOKEN: u64 = 1 << 63;

/// What `Header::woken` holds until the wakeup. The token differs from task to task, so that a waker
/// with a stale handle does not find it in a chunk that has been freed and used again.
#[inline(always)]
fn sleep_token(word: &Local64) -> u64 {
    NOT_WOKEN | core::ptr::from_ref(word) as u64
}

/// The stacks that a task has at a context switch.
#[derive(Clone, Copy)]
pub(super) struct SwitchStacks<'a> {
    pub(super) task: ShadowStack<'a>,
    /// The stack of the interrupt or the scheduler that is preempting the task.
    preemption: Option<ShadowStack<'a>>,
}

impl ShadowStack<'_> {
    /// The task's present sleep. A task makes a few more calls after `sched_switch`, so that counts
    /// from its last event.
    #[inline(always)]
    fn off_cpu(self) -> Option<OffCpu> {
        let header = self.header();
        let state = RunState::from_number(self.task_fields().run_state.local_read() as u8);
        (self.level() == Level::Task && state != RunState::Running).then(|| OffCpu {
            since: header.last_event.local_read(),
            state,
            woken: Some(header.woken.get()).filter(|time| time & NOT_WOKEN == 0),
        })
    }
}

impl<W: StableSlice> StackTracker<W> {
    /// Whether the task has left its CPU with a stack, and has not been woken. Any CPU may ask.
    #[inline(always)]
    pub fn awaits_wakeup(&self, word: &Local64) -> bool {
        let stack = self.stack(word.get());
        stack.is_some_and(|stack| stack.header().woken.get() == sleep_token(word))
    }

    /// The task is being woken. Any CPU may call this, even while the task runs and frees its stack.
    #[inline(never)]
    pub fn note_wakeup(&self, ctx: &impl ProbeContext, word: &Local64) {
        let woken = self.stack(word.get()).map(|stack| &stack.header().woken);
        if let Some(woken) = woken.filter(|woken| woken.get() == sleep_token(word)) {
            woken.cmpxchg(sleep_token(word), ctx.now());
        }
    }

    /// The [worker](Self::set_worker) gets a CPU.
    #[inline(always)]
    pub fn worker_switch_in(&self, ctx: &impl ProbeContext) {
        self.worker_since.set(ctx.now());
    }

    /// The worker is about to hand its CPU to the task. If that has been preempted, its wait for the
    /// worker counts as tracing.
    #[inline(never)]
    pub fn worker_switch_out(&self, ctx: &impl ProbeContext, word: &Local64) {
        let stacks = self.stacks_at_switch(word).filter(|_| ctx.subtracts());
        let Some(SwitchStacks { task, preemption }) = stacks else {
            return;
        };
        if let Some(off_cpu) = task.off_cpu().filter(|it| it.state == RunState::Runnable) {
            let since = off_cpu.since.max(self.worker_since.get());
            let waited = ctx.now().saturating_sub(since);
            task.header().last_event.local_add(waited);
            task.add_tracing(waited << FRACTION_BITS);
            task.task_fields().tracing_at_switch.local_add(waited);
            if let Some(preemption) = preemption {
                preemption.exclude_delay(waited);
            }
        }
    }

    /// Follows an interrupt of `stack`. If the task is on its way off the CPU, its sleep begins after
    /// that, or the interrupt's time would count twice.
    #[inline(always)]
    pub(super) fn postpone_sleep(&self, ctx: &impl ProbeContext, stack: ShadowStack<'_>) {
        if let Some(task) = self
            .task_stack(Some(stack))
            .filter(|it| it.off_cpu().is_some())
        {
            task.header().last_event.local_max(ctx.now());
        }
    }

    /// The task's own stack, among `innermost` and those around it.
    #[inline(always)]
    fn task_stack<'a>(&'a self, innermost: Option<ShadowStack<'a>>) -> Option<ShadowStack<'a>> {
        self.outwards_from(innermost)
            .find(|stack| stack.level() == Level::Task)
    }

    /// `None` if the task has no stack of its own, or a callback has locked one.
    #[inline(always)]
    pub(super) fn stacks_at_switch(&self, word: &Local64) -> Option<SwitchStacks<'_>> {
        let innermost = self.current_unlocked(word)?;
        let preemption = Some(innermost).filter(|stack| stack.level() != Level::Task);
        let task = match preemption {
            Some(stack) => self
                .outer(stack)
                .filter(|outer| outer.level() == Level::Task && !outer.is_locked())?,
            None => innermost,
        };
        Some(SwitchStacks { task, preemption })
    }
}

impl<W: StableSlice, C: ProbeContext, K: StackConsumer<C>> StackProbe<'_, W, C, K> {
    /// The first half of a context switch: a task leaves the CPU.
    #[inline(always)]
    pub fn switch_from(&self, word: Option<&Local64>, state: RunState) {
        self.defer_free(word.filter(|_| state == RunState::Dead));
        if let Some(word) = word {
            self.switch_out(word, state);
        }
    }

    /// The second half: a task gets the CPU. The context is about that task.
    #[inline(always)]
    pub fn switch_to(&self, word: &Local64) {
        if let Some(stacks) = self.tracker.stacks_at_switch(word) {
            self.switch_in(stacks);
        }
    }

    /// Starts a task's sleep, unless that has begun.
    #[inline(always)]
    pub fn switch_out(&self, word: &Local64, state: RunState) {
        self.begin_sleep(word, state, true);
    }

    /// Starts the sleep of a task that was off its CPU already when its stack was made.
    #[inline(always)]
    pub fn sleep_since_backfill(&self, word: &Local64, state: RunState) {
        self.begin_sleep(word, state, false);
    }

    #[inline(always)]
    fn begin_sleep(&self, word: &Local64, state: RunState, has_run: bool) {
        let stack = self.tracker.stacks_at_switch(word).map(|it| it.task);
        let Some(stack) = stack.filter(|stack| stack.off_cpu().is_none()) else {
            return;
        };
        let (ctx, fields) = (self.ctx, stack.task_fields());
        if state == RunState::Runnable && !stack.is_backfill_only() {
            stack.note_interruption(ctx, ONE_PREEMPTION);
        }
        stack.lock();
        self.flush_pending(stack);
        // From here on an NMI postpones the sleep, which this event must not undo.
        fields.run_state.local_set(state as u64);
        let time = if has_run {
            let now = stack.read_clocks(ctx);
            stack.header().last_event.local_max(now.cpu);
            now.stack
        } else {
            stack.last_event_time()
        };
        self.consumer.switch_out(ctx, stack, time, state);
        fields.tracing_at_switch.local_set(stack.totals().tracing);
        stack.header().woken.set(sleep_token(word));
        stack.unlock();
    }

    #[inline(always)]
    fn switch_in(&self, SwitchStacks { task, preemption }: SwitchStacks<'_>) {
        let (ctx, header, fields) = (self.ctx, task.header(), task.task_fields());
        task.lock();
        let (now, off_cpu) = (task.checked_now(ctx), task.off_cpu());
        let sleep = off_cpu.map_or_else(Sleep::default, |off_cpu| off_cpu.end(now));
        if let Some(off_cpu) = off_cpu.filter(|_| preemption.is_some()) {
            // An NMI on the preempting stack may have postponed the sleep, unknown to the consumer.
            let time = task.last_event_time();
            task.as_tracing(ctx, || {
                self.consumer.switch_out(ctx, task, time, off_cpu.state)
            });
        }
        header.woken.set(0);
        fields.run_state.local_set(RunState::Running as u64);
        header.last_event.local_set(now);
        header.blocked.local_add(sleep.blocked);
        header.runnable.local_add(sleep.runnable);
        if !ctx.counts_sleep() {
            task.exclude_delay(sleep.total());
        }
        let (time, tracing) = (task.last_event_time(), task.totals().tracing);
        header.last_seen.local_set(time);
        task.as_tracing(ctx, || self.consumer.switch_in(ctx, task, time, sleep));
        if let Some(preemption) = preemption {
            // The sleep is the task's own, and no part of the interrupt that has preempted it.
            header.accounted.local_add(sleep.total() << FRACTION_BITS);
            preemption.lock();
            preemption.exclude_delay(sleep.total());
            let time = preemption.event_time(ctx);
            self.consumer
                .switch_in(ctx, preemption, time, Sleep::default());
            preemption.unlock();
        } else if off_cpu.is_some() && !task.has_state(PREEMPTED) {
            // The outgoing task's calls after `sched_switch` are traced on this task's time. They
            // cost what this task's did when it left, since they are the same calls.
            let last_calls = tracing.saturating_sub(fields.tracing_at_switch.local_read());
            task.add_tracing(last_calls << FRACTION_BITS);
        }
        self.flush_pending(task);
        task.unlock();
    }

    /// Calls `inspect` with the task's own stack, if it has one, its stack time and its present sleep.
    /// Returns `false` if a callback has locked the stack.
    ///
    /// The task is either locked off its CPU, and perhaps known to be runnable, or stopped by the
    /// caller's interrupt.
    #[inline(always)]
    pub fn visit(
        &self,
        word: &Local64,
        is_runnable: bool,
        inspect: impl FnOnce(ShadowStack<'_>, u64, Option<Sleep>),
    ) -> bool {
        let Some(stack) = self.tracker.task_stack(self.tracker.stack(word.get())) else {
            return true;
        };
        if stack.is_locked() {
            return false;
        }
        stack.lock();
        let off_cpu = stack.off_cpu();
        if off_cpu.is_none() {
            self.flush_pending(stack);
        }
        let now = stack.read_clocks(self.ctx);
        let sleep = match off_cpu {
            Some(off_cpu) if is_runnable => Some(off_cpu.end(now.cpu)),
            _ => off_cpu.map(|off_cpu| off_cpu.until(now.cpu)),
        };
        let uncounted = sleep.filter(|_| !self.ctx.counts_sleep());
        let time = now.stack.wrapping_sub(uncounted.map_or(0, Sleep::total));
        inspect(stack, time, sleep);
        stack.unlock();
        true
    }

    /// A dying task still makes calls on its way off the CPU, so its stacks are freed at that CPU's
    /// next switch. This frees those of the previous switch, and notes the `dying` task's.
    #[inline(always)]
    fn defer_free(&self, dying: Option<&Local64>) {
        let Some(cpu) = self.tracker.pool.per_cpu(self.ctx.cpu()) else {
            return;
        };
        let dead = self.tracker.stack(cpu.deferred_free.local_read());
        for stack in self.tracker.outwards_from(dead) {
            self.free_with_pending(stack);
        }
        if let Some(word) = dying {
            // Those last calls must neither free a backfilled stack nor start one.
            self.backfill(word, &[]);
        }
        cpu.deferred_free
            .local_set(dying.map_or(0, Local64::local_read));
    }
}
