// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The kernel's way into and out of an interrupt or a preemption, which no tracepoint encloses.
//!
//! The first of those after an event sends the next event to the slow path. That compares the running
//! time between the two with [`entry_and_exit_time`].

use super::{
    strand::{DISTURBED, PREEMPTED},
    Field, Interruption, Level, ProbeContext, ShadowStack, StackConsumer, StackTracker,
};
use crate::util::local::{Local64, StableSlice};
use rftrace_format::account::entry_and_exit_time;

/// The units of [`Field::Disturbances`].
pub(super) const HANDLER: u64 = 1 << 32;
pub(super) const PREEMPTION: u64 = 2;
const NOTED: u64 = 1;

impl ShadowStack<'_> {
    /// Counts a [`HANDLER`], a [`PREEMPTION`] or neither, before any of its time is withheld.
    #[inline(never)]
    pub(super) fn note_disturbance(self, scene: &impl ProbeContext, count: u64) {
        let before = self.running_at(scene, self.time_at(self.get(Field::Latest)));
        if self.local_cmpxchg(Field::Disturbances, 0, NOTED) {
            self.set(Field::RunningBefore, before);
            self.add(Field::State, DISTURBED);
        }
        self.add(Field::Disturbances, count);
    }

    #[inline(always)]
    fn is_disturbed(self) -> bool {
        self.get(Field::State) & DISTURBED != 0
    }

    /// Its clock's `time` without sleep and interrupts.
    #[inline(always)]
    fn running_at(self, scene: &impl ProbeContext, time: u64) -> u64 {
        let sleep = self
            .get(Field::Blocked)
            .wrapping_add(self.get(Field::Runnable));
        let on_cpu = time.wrapping_sub(if scene.counts_sleep() { sleep } else { 0 });
        on_cpu.wrapping_sub(self.get(Field::Interrupted))
    }
}

impl<W: StableSlice> StackTracker<W> {
    /// Hears that the scheduler begins to preempt the task that owns `word`. Each call that it makes
    /// from here on starts a strand, as an interrupt's does.
    #[inline(always)]
    pub fn enter_preemption(&self, scene: &impl ProbeContext, word: &Local64) {
        let strand = self.sleeper(word).map(|(_, strand)| strand);
        if let Some(strand) = strand.filter(|it| !it.is_dormant() && !it.is_preempted()) {
            strand.note_disturbance(scene, HANDLER);
            strand.add(Field::State, PREEMPTED);
        }
    }

    /// Hears that the scheduler returns to that task, from a preemption or from anything else.
    #[inline(always)]
    pub fn leave_scheduler(&self, word: &Local64) {
        if let Some((_, strand)) = self.sleeper(word).filter(|(_, it)| it.is_preempted()) {
            strand.add(Field::State, PREEMPTED.wrapping_neg());
        }
    }

    /// Whether the task that owns `word` is in a traced call, and has been interrupted since its latest event.
    #[inline(always)]
    pub fn has_been_interrupted(&self, word: &Local64) -> bool {
        let strand = self.idle_or_busy(word).filter(|it| !it.is_dormant());
        strand.is_some_and(|it| it.level() == Level::Task && it.is_disturbed())
    }

    /// At an event at `time`, counts as interrupted what the disturbances before it can explain.
    #[inline(always)]
    pub(super) fn end_disturbances<C: ProbeContext>(
        both: (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
        time: u64,
    ) {
        if strand.is_disturbed() {
            Self::charge_disturbances(both, strand, time);
        }
    }

    #[inline(never)]
    fn charge_disturbances<C: ProbeContext>(
        (scene, sink): (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
        time: u64,
    ) {
        let before = strand.get(Field::RunningBefore);
        let counts = strand.take(Field::Disturbances);
        strand.add(Field::State, DISTURBED.wrapping_neg());
        let remainder = (strand.running_at(scene, time).wrapping_sub(before) as i64).max(0) as u64;
        let (handlers, preemptions) = (counts / HANDLER, counts % HANDLER / PREEMPTION);
        let duration = entry_and_exit_time(remainder, handlers as u32, preemptions as u32);
        if duration > 0 && strand.depth() > strand.base() {
            strand.add(Field::Interrupted, duration);
            let piece = Interruption {
                source: None,
                duration,
                calls: None,
            };
            sink.interrupt(scene, strand, piece, time.wrapping_sub(duration));
        }
        strand.subtract_since(scene, time);
    }
}
