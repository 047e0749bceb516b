// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Charging interrupts to the shadow stacks that they interrupt.
//!
//! An interrupt is known from its handler's tracepoints, from its own shadow stacks if its calls
//! are traced, or from both. Each of those is timed by [`ShadowStack::unaccounted`], which leaves out what
//! has been charged meanwhile. So the pieces add up, however they nest.
//!
//! A piece is first withheld from the interrupted stack's clock, and put back when the sink hears of
//! it. If the stack is busy that waits for its next event, as if the interrupt had come just after the
//! callback that it stopped. So no callback sees an interrupt between two of its own steps.
//!
//! ```text
//!   softirq_entry      net_rx_action {      }      softirq_exit
//!        |<- piece 2 ->|<----- piece 1 ---->|<- piece 2 ->|
//! ```

use super::{
    disturbance::HANDLER, strand::PENDING, Field, Level, ProbeContext, ShadowStack, StackConsumer,
    StackTracker,
};
use crate::util::local::{Local64, LocalOps, StableSlice};
use rftrace_format::{cost::FRACTION_BITS, sched::Interrupt};

/// The most finished stacks that wait on a busy one. Of further ones only the time is kept.
const MAX_WAITING: u64 = 64;

/// A piece of an interrupt.
#[derive(Clone, Copy)]
pub struct Interruption<'a> {
    /// The handler that it belongs to, or the longest that it holds, if there is one.
    pub source: Option<Interrupt>,
    /// Its nanoseconds, without the cost of tracing it.
    pub duration: u64,
    /// Its finished shadow stack, if it is a traced call and the sink adopts those.
    pub calls: Option<ShadowStack<'a>>,
}

/// A source in the low bits of a word, under a duration by which two such words compare.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Source(u64);

impl Source {
    const KNOWN: u64 = 1 << 32;
    const DURATION_SHIFT: u32 = 33;

    #[inline(always)]
    fn new(source: Interrupt) -> Self {
        Self(Self::KNOWN | u64::from(source.bits()))
    }

    #[inline(always)]
    fn get(self) -> Option<Interrupt> {
        (self.0 & Self::KNOWN != 0).then(|| Interrupt::from_bits(self.0 as u32))
    }

    /// Stores it in `field`, unless that has a source that ran for longer.
    #[inline(always)]
    fn offer(self, strand: ShadowStack<'_>, field: Field, duration: u64) {
        let duration = duration.min(u64::MAX >> Self::DURATION_SHIFT) << Self::DURATION_SHIFT;
        let word = duration | (self.0 % (1 << Self::DURATION_SHIFT));
        if self.get().is_some() && word > strand.get(field) {
            strand.set(field, word);
        }
    }
}

impl<W: StableSlice> StackTracker<W> {
    /// Hears that a handler begins, while the task that owns `word` is running.
    #[inline(always)]
    pub fn enter_handler(&self, scene: &impl ProbeContext, word: &Local64, source: Interrupt) {
        let handler = self.handler(scene, matches!(source, Interrupt::Softirq(_)));
        // A chained handler is part of the one that calls it.
        let handler = handler.filter(|[running, _]| running.local_read() == 0);
        if let (Some(strand), Some([running, start])) = (self.idle_or_busy(word), handler) {
            start.set(strand.unaccounted(scene));
            running.set(Source::new(source).0);
        }
    }

    /// Hears that it ends.
    #[inline(always)]
    pub fn leave_handler<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        word: &Local64,
        source: Interrupt,
    ) {
        let handler = self.handler(scene, matches!(source, Interrupt::Softirq(_)));
        let source = Source::new(source);
        let Some([running, start]) = handler.filter(|[it, _]| it.local_read() == source.0) else {
            return;
        };
        let start = start.local_read();
        running.set(0);
        if let Some(strand) = self.idle_or_busy(word) {
            let duration = strand.unaccounted_since(scene, start) >> FRACTION_BITS;
            self.end_handler((scene, sink), strand, source, duration);
        }
    }

    /// Hears that an NMI's handler has run for so many nanoseconds.
    #[inline(always)]
    pub fn leave_nmi<C: ProbeContext>(
        &self,
        both: (&C, &impl StackConsumer<C>),
        word: &Local64,
        duration: u64,
    ) {
        let Some(cpu) = self.pool.per_cpu(both.0.cpu()) else {
            return;
        };
        let duration = duration.saturating_sub(cpu.traced_nmi.local_read());
        cpu.traced_nmi.set(0);
        if let Some(strand) = self.idle_or_busy(word) {
            self.end_handler(both, strand, Source::new(Interrupt::Nmi), duration);
        }
    }

    #[inline(always)]
    fn handler(&self, scene: &impl ProbeContext, is_soft: bool) -> Option<[&Local64; 2]> {
        let [soft, hard] = self.pool.per_cpu(scene.cpu())?.handlers;
        Some(if is_soft { soft } else { hard })
    }

    #[inline(never)]
    fn end_handler<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
        source: Source,
        duration: u64,
    ) {
        if !strand.is_interrupted(scene.preempt_count()) {
            // The handler is part of a traced call of its own interrupt.
            if strand.level() != Level::Task {
                source.offer(strand, Field::Source, duration);
            }
        } else if !strand.is_dormant() {
            strand.note_disturbance(scene, HANDLER);
            Self::withhold(strand, source, duration, None);
            self.settle_if_idle((scene, sink), strand);
        }
    }

    /// Charges an interrupt's stack, which has ended at `time` and which no task's word names any
    /// more, to the `outer` one. Frees it, now or later.
    #[inline(never)]
    pub(super) fn hand_over<C: ProbeContext, K: StackConsumer<C>>(
        &self,
        (scene, sink): (&C, &K),
        (strand, time): (ShadowStack<'_>, u64),
        outer: ShadowStack<'_>,
    ) {
        // Otherwise a handler's tracepoints have counted on the outer stack, or there were none.
        let holds_handler = Source(strand.get(Field::Source)).get().is_some();
        outer.note_disturbance(scene, if holds_handler { HANDLER } else { 0 });
        // These came during its last callback.
        self.drain(strand, |source, duration, calls| {
            self.queue((scene, sink), outer, source, duration, calls)
        });
        let level = strand.level();
        let handler = self.handler(scene, level == Level::Softirq);
        let around = handler.map_or(0, |[running, _]| running.local_read());
        let source = Source(match level {
            Level::Nmi => Source::new(Interrupt::Nmi).0,
            Level::Preemption => Source::new(Interrupt::Preemption).0,
            _ if around != 0 => around,
            _ => strand.get(Field::Source),
        });
        let elapsed = outer.unaccounted_since(scene, strand.get(Field::OuterStart));
        let mut duration = elapsed >> FRACTION_BITS;
        if let Some(cpu) = self
            .pool
            .per_cpu(scene.cpu())
            .filter(|_| level == Level::Nmi)
        {
            cpu.traced_nmi.local_add(duration);
        }
        if scene.subtracts() {
            duration = duration.min((time.wrapping_sub(strand.began()) as i64).max(0) as u64);
            // Outside the two readings lies about as much as outside those of a root.
            let tracing = elapsed.wrapping_sub(duration << FRACTION_BITS);
            outer.add_tracing(tracing.wrapping_add(scene.calibration().slow_call.outside.into()));
        }
        outer.as_tracing(scene, || {
            self.queue((scene, sink), outer, source, duration, Some(strand))
        });
        self.settle_if_idle((scene, sink), outer);
        outer.postpone_sleep(scene);
    }

    #[inline(never)]
    fn queue<C: ProbeContext, K: StackConsumer<C>>(
        &self,
        (scene, sink): (&C, &K),
        strand: ShadowStack<'_>,
        source: Source,
        duration: u64,
        mut calls: Option<ShadowStack<'_>>,
    ) {
        let is_kept = K::ADOPTS_INTERRUPTS && strand.get(Field::Waiting) >> 32 < MAX_WAITING;
        if let Some(calls) = calls.take_if(|_| !is_kept) {
            self.free((scene, sink), calls);
        }
        Self::withhold(strand, source, duration, calls);
    }

    #[inline(always)]
    fn withhold(
        strand: ShadowStack<'_>,
        source: Source,
        duration: u64,
        calls: Option<ShadowStack<'_>>,
    ) {
        strand.withhold(duration);
        strand.add(Field::Accounted, duration << FRACTION_BITS);
        let holder = calls.unwrap_or(strand);
        holder.add(Field::Pending, duration);
        source.offer(holder, Field::PendingSource, duration);
        while let Some(calls) = calls {
            let old = strand.get(Field::Waiting);
            calls.set(Field::Link, old);
            let new = (old | u64::from(u32::MAX)).wrapping_add(1) | u64::from(calls.handle());
            if strand.local_cmpxchg(Field::Waiting, old, new) {
                break;
            }
        }
        strand.add(Field::State, PENDING);
    }

    /// Takes the pieces that wait on a stack, the oldest first.
    #[inline(always)]
    pub(super) fn drain<'a>(
        &'a self,
        strand: ShadowStack<'_>,
        mut take: impl FnMut(Source, u64, Option<ShadowStack<'a>>),
    ) {
        let pending = strand.get(Field::State) & !(PENDING - 1);
        if pending == 0 {
            return;
        }
        strand.add(Field::State, pending.wrapping_neg());
        let (mut newer, mut next) = (0, strand.take(Field::Waiting));
        while let Some(calls) = self.by_handle(next as u32) {
            next = calls.get(Field::Link);
            calls.set(Field::Link, newer);
            newer = calls.handle().into();
        }
        loop {
            let calls = self.by_handle(newer as u32);
            let holder = calls.unwrap_or(strand);
            newer = holder.get(Field::Link);
            let duration = holder.take(Field::Pending);
            if duration != 0 || calls.is_some() {
                take(Source(holder.take(Field::PendingSource)), duration, calls);
            }
            if calls.is_none() {
                return;
            }
        }
    }

    #[inline(always)]
    pub(super) fn settle_if_idle<C: ProbeContext>(
        &self,
        both: (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
    ) {
        if !strand.is_busy() {
            strand.lock();
            self.settle(both, strand);
            strand.set_idle();
        }
    }

    /// Tells the sink of the interrupts and the tracing that wait on a stack, which the caller has locked.
    #[inline(always)]
    pub(super) fn settle<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
    ) {
        if strand.get(Field::State) >= PENDING {
            self.deliver((scene, sink), strand);
        }
        if strand.get(Field::ExtraTracing) != 0 {
            sink.charge_tracing(scene, strand, strand.take(Field::ExtraTracing));
        }
    }

    #[inline(never)]
    fn deliver<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
    ) {
        let mut time = strand.peek(scene).1;
        let deliver = |source: Source, duration: u64, calls| {
            strand.withhold(duration.wrapping_neg());
            strand.add(Field::Interrupted, duration);
            if strand.level() != Level::Task {
                source.offer(strand, Field::Source, duration);
            }
            let piece = Interruption {
                source: source.get(),
                duration,
                calls,
            };
            sink.interrupt(scene, strand, piece, time);
            time = time.wrapping_add(duration);
            if let Some(calls) = calls {
                self.free((scene, sink), calls);
            }
        };
        strand.as_tracing(scene, || self.drain(strand, deliver));
    }
}
