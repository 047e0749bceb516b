// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A shadow stack whose task is off its CPU: context switches, wakeups, and visits from other tasks.

use super::{
    disturbance::PREEMPTION, pool::exchange, Field, Level, ProbeContext, ShadowStack,
    StackConsumer, StackTracker,
};
use crate::util::local::{Local64, LocalOps, StableSlice};
use rftrace_format::{
    account::{OffCpu, Sleep},
    cost::FRACTION_BITS,
    sched::RunState,
};

/// No time has this bit.
const NOT_WOKEN: u64 = 1 << 63;

/// What [`Field::WOKEN`] holds until the wakeup. It differs from task to task, so that a waker
/// that is too late finds no such word in a chunk that has been used again.
#[inline(always)]
fn token(word: &Local64) -> u64 {
    NOT_WOKEN | core::ptr::from_ref(word) as u64
}

impl<W: StableSlice> StackTracker<W> {
    /// Hears that a CPU passes from one task, which leaves in `state`, to another, given their words.
    #[inline(always)]
    pub fn switch<C: ProbeContext, K: StackConsumer<C>>(
        &self,
        (scene, sink): (&C, &K),
        (from, state): (Option<&Local64>, RunState),
        to: Option<&Local64>,
    ) {
        self.free_dead((scene, sink), from.filter(|_| state == RunState::Dead));
        if let Some(word) = from {
            self.pause((scene, sink), word, state);
        }
        let Some((preemption, strand)) = to.and_then(|word| self.sleeper(word)) else {
            return;
        };
        strand.lock();
        let (now, off_cpu) = (strand.checked_now(scene), off_cpu(strand));
        let sleep = off_cpu.map_or_else(Sleep::default, |off_cpu| off_cpu.end(now));
        strand.set(Field::WOKEN, 0);
        strand.set(Field::LEFT_IN, RunState::Running as u64);
        strand.set(Field::Latest, now);
        strand.add(Field::Blocked, sleep.blocked);
        strand.add(Field::Runnable, sleep.runnable);
        if !scene.counts_sleep() {
            strand.withhold(sleep.total());
        }
        let (time, traced) = (strand.time_at(now), strand.totals().tracing);
        strand.set(Field::LastSeen, time);
        strand.as_tracing(scene, || sink.resume(scene, strand, time, sleep));
        if let Some(inner) = preemption {
            // The sleep is the task's own, and no part of the interrupt.
            strand.add(Field::Accounted, sleep.total() << FRACTION_BITS);
            inner.lock();
            inner.withhold(sleep.total());
            sink.resume(scene, inner, inner.time(scene, 0), Sleep::default());
            inner.set_idle();
        } else if off_cpu.is_some() && !strand.is_preempted() {
            // The outgoing task's last calls are traced on this one's clock. They are the calls
            // that this one made when it left.
            let last_calls = traced.saturating_sub(strand.get(Field::TRACING_AT_SWITCH));
            strand.add_tracing(last_calls << FRACTION_BITS);
        }
        self.settle((scene, sink), strand);
        strand.set_idle();
    }

    /// Hears that the [own task](Self::set_own_task) gets a CPU.
    #[inline(always)]
    pub fn worker_switch_in(&self, scene: &impl ProbeContext) {
        self.own_task_since.set(scene.now());
    }

    /// Hears that it is about to hand the CPU to the task that owns `word`. If that one has been
    /// preempted, its wait for the tracer is tracing.
    #[inline(never)]
    pub fn worker_switch_out(&self, scene: &impl ProbeContext, word: &Local64) {
        let Some((preemption, strand)) = self.sleeper(word).filter(|_| scene.subtracts()) else {
            return;
        };
        if let Some(off_cpu) = off_cpu(strand).filter(|it| it.state == RunState::Runnable) {
            let since = off_cpu.since.max(self.own_task_since.get());
            let waited = scene.now().saturating_sub(since);
            strand.add(Field::Latest, waited);
            strand.add_tracing(waited << FRACTION_BITS);
            strand.add(Field::TRACING_AT_SWITCH, waited);
            if let Some(inner) = preemption {
                inner.withhold(waited);
            }
        }
    }

    /// The stack of a task that is switching, and above it that of the interrupt that preempts it.
    #[inline(always)]
    pub(super) fn sleeper(
        &self,
        word: &Local64,
    ) -> Option<(Option<ShadowStack<'_>>, ShadowStack<'_>)> {
        let top = self.idle(word)?;
        if top.level() == Level::Task {
            return Some((None, top));
        }
        let outer = self.strand(top.get(Field::Outer))?;
        (outer.level() == Level::Task && !outer.is_busy()).then_some((Some(top), outer))
    }

    /// Hears, on any CPU, that the task that owns `word` is being woken.
    #[inline(never)]
    pub fn note_wakeup(&self, scene: &impl ProbeContext, word: &Local64) {
        let woken = self.strand(word.get()).and_then(|it| it.word(Field::WOKEN));
        if let Some(woken) = woken.filter(|woken| woken.get() == token(word)) {
            exchange(woken, token(word), scene.now());
        }
    }

    /// Shows `look` a task's stack, if it has one, with its clock and its present sleep. The task
    /// is either locked off its CPU, and perhaps known to be runnable, or stopped by the caller's
    /// interrupt. Returns `false` if a callback is changing the stack.
    #[inline(always)]
    pub fn visit<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        word: &Local64,
        is_runnable: bool,
        look: impl FnOnce(ShadowStack<'_>, u64, Option<(RunState, Sleep)>),
    ) -> bool {
        let mut found = self.strand(word.get());
        for _ in Level::ALL {
            if let Some(inner) = found.filter(|strand| strand.level() != Level::Task) {
                found = self.strand(inner.get(Field::Outer));
            }
        }
        let Some(strand) = found.filter(|strand| strand.level() == Level::Task) else {
            return true;
        };
        if strand.is_busy() {
            return false;
        }
        strand.lock();
        let off_cpu = off_cpu(strand);
        if off_cpu.is_none() {
            self.settle((scene, sink), strand);
        }
        let (now, mut time) = strand.peek(scene);
        let sleep = off_cpu.map(|off_cpu| match is_runnable {
            true => (RunState::Runnable, off_cpu.end(now)),
            false => (off_cpu.state, off_cpu.until(now)),
        });
        if let Some((_, sleep)) = sleep.filter(|_| !scene.counts_sleep()) {
            time = time.wrapping_sub(sleep.total());
        }
        look(strand, time, sleep);
        strand.set_idle();
        true
    }

    /// Starts a task's sleep, unless that has begun.
    #[inline(always)]
    pub fn pause<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        word: &Local64,
        state: RunState,
    ) {
        let is_on_cpu = |&(_, strand): &(_, ShadowStack<'_>)| off_cpu(strand).is_none();
        let Some((_, strand)) = self.sleeper(word).filter(is_on_cpu) else {
            return;
        };
        if state == RunState::Runnable && !strand.is_dormant() {
            strand.note_disturbance(scene, PREEMPTION);
        }
        strand.lock();
        self.settle((scene, sink), strand);
        sink.pause(scene, strand, strand.time(scene, 0), state);
        strand.set(Field::TRACING_AT_SWITCH, strand.totals().tracing);
        strand.set(Field::LEFT_IN, state as u64);
        strand.set(Field::WOKEN, token(word));
        strand.set_idle();
    }

    /// A dead task still makes calls on its way off the CPU, so its stack is freed one switch later.
    #[inline(always)]
    fn free_dead<C: ProbeContext>(
        &self,
        both: (&C, &impl StackConsumer<C>),
        dying: Option<&Local64>,
    ) {
        let Some(cpu) = self.pool.per_cpu(both.0.cpu()) else {
            return;
        };
        let mut dead = self.strand(cpu.deferred_free.local_read());
        for _ in Level::ALL {
            if let Some(strand) = dead {
                dead = self.strand(strand.get(Field::Outer));
                self.release(both, strand);
            }
        }
        if let Some(word) = dying {
            // Those last calls must neither free a backfilled stack nor start one.
            self.backfill(both, word, &[]);
        }
        cpu.deferred_free.set(dying.map_or(0, Local64::local_read));
    }
}

impl ShadowStack<'_> {
    /// Notes that the task has just made a call on another strand, perhaps on its way off the CPU.
    #[inline(always)]
    pub(super) fn postpone_sleep(self, scene: &impl ProbeContext) {
        if off_cpu(self).is_some() {
            self.set(Field::Latest, scene.now());
        }
    }
}

/// A task makes a few more calls after `sched_switch`, so its sleep counts from its latest event.
#[inline(always)]
fn off_cpu(strand: ShadowStack<'_>) -> Option<OffCpu> {
    let state = RunState::from_number(strand.get(Field::LEFT_IN) as u8);
    (strand.level() == Level::Task && state != RunState::Running).then(|| OffCpu {
        since: strand.get(Field::Latest),
        state,
        woken: Some(strand.get(Field::WOKEN)).filter(|time| time & NOT_WOKEN == 0),
    })
}
