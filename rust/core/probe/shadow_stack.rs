// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Following each task's open calls while they run, for the tracers that write no event per call.
//!
//! A [`ShadowStack`] is the open calls of one task, or of one interrupt. It lives in a chunk of a
//! [`Pool`] from its outermost call's entry to its return, and the task's word names it. An
//! interrupt starts a strand of its own, and puts the word back when that ends. So no two writers
//! ever share a strand's frames. What an interrupt adds to the strand that it has stopped is in
//! `interrupts`, time off the CPU in `sleep`, and calls from before the trace in `backfill`.

mod backfill;
mod clock;
mod disturbance;
mod interrupts;
mod pairing;
mod pool;
mod quick;
mod roles;
mod sleep;
mod strand;

pub use interrupts::Interruption;
pub use pool::{Demand, Pool, CHUNK_WORDS};
pub use roles::{ProbeContext, StackConsumer};
pub use strand::{Frame, ShadowStack};

pub(crate) use strand::Field;

use crate::{
    probe::depth::Generation,
    util::local::{Local64, LocalOps, StableSlice},
};
use core::sync::atomic::{AtomicU32, Ordering};
use rftrace_format::{
    account::Sleep,
    context::Context,
    record::{Call, FunctionId},
    sched::{Interrupt, RunState},
};

const INTERRUPTS: u64 = Context::SOFTIRQ | Context::HARDIRQ_DEPTH | Context::NMI_DEPTH;
const ONE_HARDIRQ: u64 = 1 << Context::HARDIRQ_DEPTH.trailing_zeros();
/// Lies outside [`INTERRUPTS`].
const IN_PREEMPTION: u64 = 1;

/// What a strand is running in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// No interrupt.
    Task,
    /// A software interrupt.
    Softirq,
    /// A hardware interrupt.
    Hardirq,
    /// A non-maskable interrupt.
    Nmi,
    /// The scheduler, which is preempting the task. No preemption count shows that.
    Preemption,
}

impl Level {
    /// All of them.
    pub const ALL: [Self; 5] = [
        Self::Task,
        Self::Softirq,
        Self::Hardirq,
        Self::Nmi,
        Self::Preemption,
    ];

    /// That of a preemption count, as in [`Context::count`].
    #[inline(always)]
    pub fn of(count: u64) -> Self {
        let interrupts = count & INTERRUPTS;
        match interrupts {
            0 => Self::Task,
            Context::SOFTIRQ => Self::Softirq,
            _ if interrupts & Context::NMI_DEPTH == 0 => Self::Hardirq,
            _ => Self::Nmi,
        }
    }

    /// That of a strand's bits of the count, which can also be [`IN_PREEMPTION`].
    #[inline(always)]
    fn of_strand(interrupts: u64) -> Self {
        match interrupts {
            IN_PREEMPTION => Self::Preemption,
            _ => Self::of(interrupts),
        }
    }
}

/// A call that is beginning.
#[derive(Clone, Copy, Debug)]
pub struct CallEntry {
    /// The function, and how many frames the task's return stack has below it, for all its users.
    pub call: Call,
    /// The function belongs to an interrupt, although the count does not show that.
    pub opens_interrupt: bool,
    /// It calls the scheduler for an interrupt that has just ended.
    pub opens_preemption: bool,
}

/// Where a call would stand, for the filters to judge.
#[derive(Clone, Copy, Debug)]
pub enum Position {
    /// Inside so many calls of its own strand.
    Nested(u32),
    /// At the start of a strand.
    Outermost {
        /// Of which kind.
        level: Level,
        /// It interrupts another strand.
        has_outer: bool,
    },
}

/// What the filters say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Leave it alone.
    Reject,
    /// Leave out what it calls too.
    Notrace,
    /// Follow it.
    Trace,
    /// Follow it, as a root.
    Root,
}

/// The strands of all tasks. Its methods run on one CPU at a time for each task, with preemption off.
pub struct StackTracker<W> {
    pool: Pool<W>,
    generation: Generation,
    own_task: AtomicU32,
    /// When that task last got a CPU.
    own_task_since: Local64,
}

impl<W: StableSlice> StackTracker<W> {
    /// No task's word has `generation` yet.
    pub fn new(pool: Pool<W>, generation: Generation) -> Self {
        Self {
            pool,
            generation,
            own_task: AtomicU32::new(u32::MAX),
            own_task_since: Local64::new(0),
        }
    }

    /// Names the thread that grows the pool, whose work is no part of the trace.
    pub fn set_worker(&self, pid: u32) {
        self.own_task.store(pid, Ordering::Relaxed);
    }

    /// Whether `pid` is that thread.
    #[inline(always)]
    pub fn is_worker(&self, pid: u32) -> bool {
        self.own_task.load(Ordering::Relaxed) == pid
    }

    /// Where the strands live.
    #[inline(always)]
    pub fn pool(&self) -> &Pool<W> {
        &self.pool
    }

    /// Hears of an entry by the task that owns `word`. Returns whether it wants the return.
    #[inline(always)]
    pub fn enter<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        word: &Local64,
        arrival: CallEntry,
        admit: impl Fn(Position) -> Verdict,
    ) -> bool {
        let mut outer = self.idle_or_busy(word);
        if outer.is_some_and(|strand| strand.has_outlived(arrival.call.depth)) {
            self.abandon_from((scene, sink), word, arrival.call.depth);
            outer = self.idle_or_busy(word);
        }
        let mut interrupts = scene.preempt_count() & INTERRUPTS;
        let is_preemption =
            arrival.opens_preemption || outer.is_some_and(ShadowStack::is_preempted);
        let opens_strand = arrival.opens_interrupt || is_preemption;
        match outer {
            Some(strand) if strand.is_busy() => {
                // Only an interrupt gets here, even if the count does not show it.
                if interrupts == 0 {
                    interrupts = ONE_HARDIRQ;
                }
            }
            Some(strand) if strand.top().is_some_and(Frame::is_muted) => {
                let cost = scene.calibration().hidden;
                return match strand.is_interrupted(interrupts) || opens_strand {
                    true => Self::turn_away_interrupt((scene, sink), strand, cost),
                    false => self.turn_away_own((scene, sink), strand, cost),
                };
            }
            Some(strand) if !strand.is_interrupted(interrupts) && !opens_strand => {
                let admission = admit(Position::Nested(strand.depth()));
                if admission == Verdict::Reject {
                    return self.turn_away_own((scene, sink), strand, scene.calibration().too_deep);
                }
                let is_slow = admission == Verdict::Root || strand.is_dormant();
                let mut cost = scene.calibration().of_call(is_slow).outside;
                if admission == Verdict::Notrace {
                    Self::charge_own((scene, sink), strand, scene.calibration().notrace_call / 2);
                    cost = 0;
                }
                let time = self.lock_at((scene, sink), strand, cost);
                let is_followed = Self::push((scene, sink), strand, arrival.call, admission, time);
                strand.set_idle();
                return is_followed;
            }
            _ => {}
        }
        if arrival.opens_interrupt {
            interrupts |= ONE_HARDIRQ;
        } else if is_preemption && interrupts == 0 {
            interrupts = IN_PREEMPTION;
        }
        let outer = outer.filter(|strand| !strand.is_dormant());
        let admission = admit(Position::Outermost {
            level: Level::of_strand(interrupts),
            has_outer: outer.is_some(),
        });
        let is_followed = admission != Verdict::Reject
            && self.begin((scene, sink), word, arrival.call, interrupts, admission);
        if let Some(outer) = outer.filter(|_| !is_followed) {
            Self::turn_away_interrupt((scene, sink), outer, scene.calibration().hidden);
        }
        is_followed
    }

    /// Hears of a return, which may also be one that it did not ask for.
    #[inline(always)]
    pub fn leave<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        word: &Local64,
        call: Call,
    ) {
        let Some(strand) = self.idle(word) else {
            return;
        };
        match strand.hooked_top().filter(|top| top.is(call)) {
            Some(top) => self.pop((scene, sink), word, strand, top, true),
            None => self.leave_outer((scene, sink), word, call),
        }
    }

    #[inline(always)]
    fn by_handle(&self, handle: u32) -> Option<ShadowStack<'_>> {
        let chunk = self.pool.chunk(handle).filter(|_| handle != 0)?;
        Some(ShadowStack::new(handle, chunk))
    }

    #[inline(always)]
    fn strand(&self, word: u64) -> Option<ShadowStack<'_>> {
        let handle = self.generation.untag(word);
        Some(ShadowStack::new(handle as u32, self.pool.chunk(handle)?))
    }

    #[inline(always)]
    fn idle_or_busy(&self, word: &Local64) -> Option<ShadowStack<'_>> {
        self.strand(word.local_read())
    }

    /// The task's strand, unless this callback has interrupted one that is changing it.
    #[inline(always)]
    fn idle(&self, word: &Local64) -> Option<ShadowStack<'_>> {
        self.idle_or_busy(word).filter(|strand| !strand.is_busy())
    }

    /// Subtracts the `cost` of a call that the sink does not see.
    #[inline(always)]
    fn charge<C: ProbeContext>(
        (scene, sink): (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
        cost: u32,
    ) {
        strand.add_tracing(cost.into());
        if !strand.is_busy() {
            strand.lock();
            // Also for a cost of zero, so that a calibration times the same work.
            sink.charge_tracing(scene, strand, strand.take(Field::ExtraTracing));
            strand.set_idle();
        }
    }

    /// The same for a call of the strand's own code. [`Self::lock_at`] must follow.
    #[inline(always)]
    fn charge_own<C: ProbeContext>(
        both: (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
        cost: u32,
    ) {
        strand.advance_latest(cost);
        Self::charge(both, strand, cost);
    }

    /// Declines a call by an interrupt that has stopped the strand. Returns `false`.
    #[inline(always)]
    fn turn_away_interrupt<C: ProbeContext>(
        both: (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
        cost: u32,
    ) -> bool {
        strand.note_disturbance(both.0, 0);
        Self::charge(both, strand, cost);
        false
    }

    /// Declines a call of the strand's own code, which ends a disturbance as any other does.
    #[inline(never)]
    fn turn_away_own<C: ProbeContext>(
        &self,
        both: (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
        cost: u32,
    ) -> bool {
        Self::charge_own(both, strand, cost);
        self.lock_at(both, strand, 0);
        strand.set_idle();
        false
    }

    /// Locks a strand for an event that has this `cost`, and returns the event's time.
    #[inline(always)]
    fn lock_at<C: ProbeContext>(
        &self,
        both: (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
        cost: u32,
    ) -> u64 {
        strand.lock();
        strand.advance_latest(cost);
        strand.exclude(cost.into());
        self.settle(both, strand);
        let time = strand.time(both.0, 0);
        Self::end_disturbances(both, strand, time);
        time
    }

    /// Gives the task a new strand, empty and locked.
    #[inline(always)]
    fn open<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        word: &Local64,
        interrupts: u64,
    ) -> Option<ShadowStack<'_>> {
        let outer = word.local_read();
        let outer_start = self.strand(outer).map(|outer| outer.unaccounted(scene));
        let (handle, chunk) = self.pool.take(scene.cpu())?;
        let strand = ShadowStack::new(handle, chunk);
        strand.open(outer, interrupts, scene.overruns());
        strand.set(Field::OuterStart, outer_start.unwrap_or(0));
        word.set(self.generation.tag(handle));
        let time = strand.time(scene, 0);
        strand.set(Field::Began, time);
        strand.set(Field::LastSeen, time);
        // An interrupt before that reading has found no earlier event to measure from.
        strand.set(Field::RunningBefore, time);
        sink.begin(scene, strand, Level::of_strand(interrupts), time);
        Some(strand)
    }

    #[inline(always)]
    fn begin<C: ProbeContext, K: StackConsumer<C>>(
        &self,
        (scene, sink): (&C, &K),
        word: &Local64,
        call: Call,
        interrupts: u64,
        admission: Verdict,
    ) -> bool {
        let Some(strand) = self.open((scene, sink), word, interrupts) else {
            if admission != Verdict::Notrace {
                let is_root = admission == Verdict::Root;
                sink.miss(scene, Level::of_strand(interrupts), call.function, is_root);
            }
            return false;
        };
        let is_followed = Self::push((scene, sink), strand, call, admission, strand.began());
        match is_followed {
            true => strand.set_idle(),
            false => self.close((scene, sink), word, strand, strand.began()),
        }
        is_followed
    }

    #[inline(always)]
    fn push<C: ProbeContext>(
        (scene, sink): (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
        call: Call,
        admission: Verdict,
        time: u64,
    ) -> bool {
        let Some(frame) = strand.next_frame() else {
            sink.skip(scene, strand, 1);
            return false;
        };
        let held = match admission {
            Verdict::Notrace => Some((0, 0)),
            _ => sink.enter(
                scene,
                strand,
                call.function,
                admission == Verdict::Root,
                time,
            ),
        };
        if let Some(held) = held {
            frame.fill(call, admission, strand.depth() == strand.base(), held);
            strand.expect(
                (admission != Verdict::Notrace).then_some(call),
                scene.preempt_count(),
            );
            strand.set(Field::Depth, u64::from(strand.depth()).wrapping_add(1));
        }
        held.is_some()
    }

    #[inline(always)]
    fn pop<C: ProbeContext, K: StackConsumer<C>>(
        &self,
        (scene, sink): (&C, &K),
        word: &Local64,
        strand: ShadowStack<'_>,
        top: Frame<'_>,
        returned: bool,
    ) {
        let depth = strand.depth().wrapping_sub(1);
        let is_slow = top.is_root() || depth == strand.base();
        let mut cost = scene.calibration().of_call(is_slow).inside;
        if top.is_muted() && depth > 0 {
            // Its entry has subtracted the other half.
            Self::charge_own((scene, sink), strand, scene.calibration().notrace_call / 2);
            cost = 0;
        }
        let time = self.lock_at((scene, sink), strand, cost);
        if scene.overruns() != strand.overruns() {
            self.report_overruns((scene, sink), strand, top);
        }
        if !top.is_muted() {
            sink.leave(scene, strand, top, time, returned);
        }
        strand.set(Field::Depth, depth.into());
        if depth == 0 {
            return self.close((scene, sink), word, strand, time);
        }
        strand.expect(
            (depth > strand.base()).then(|| top.call()),
            scene.preempt_count(),
        );
        strand.set(Field::LastSeen, time);
        strand.set_idle();
    }

    /// Ends a strand that has no frames left, at `time`.
    #[inline(always)]
    fn close<C: ProbeContext>(
        &self,
        both: (&C, &impl StackConsumer<C>),
        word: &Local64,
        strand: ShadowStack<'_>,
        time: u64,
    ) {
        let outer = strand.get(Field::Outer);
        word.set(outer);
        match self.strand(outer).filter(|outer| !outer.is_dormant()) {
            Some(outer) => self.hand_over(both, (strand, time), outer),
            None => self.release(both, strand),
        }
    }

    /// Frees a strand that no task's word names, and those that wait on it.
    #[inline(never)]
    fn release<C: ProbeContext>(
        &self,
        both: (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
    ) {
        self.drain(strand, |_, _, calls| {
            calls.into_iter().for_each(|calls| self.free(both, calls))
        });
        self.free(both, strand);
    }

    #[inline(always)]
    fn free<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
    ) {
        sink.end(scene, strand);
        self.pool.give(scene.cpu(), strand.handle());
    }

    #[cold]
    #[inline(never)]
    fn report_overruns<C: ProbeContext>(
        &self,
        (scene, sink): (&C, &impl StackConsumer<C>),
        strand: ShadowStack<'_>,
        top: Frame<'_>,
    ) {
        let calls = scene.overruns().wrapping_sub(strand.overruns());
        if !top.is_muted() {
            sink.skip(scene, strand, calls.into());
        }
        // The strands that this one has interrupted must not report them again.
        let mut reported = Some(strand);
        for _ in Level::ALL {
            if let Some(strand) = reported {
                strand.add_overruns(calls);
                reported = self.strand(strand.get(Field::Outer));
            }
        }
    }
}

/// A [`StackTracker`] inside one callback, with that callback's context and consumer.
pub struct StackProbe<'a, W, C, K> {
    tracker: &'a StackTracker<W>,
    ctx: &'a C,
    consumer: &'a K,
}

impl<W> StackTracker<W> {
    /// Binds the tracker to the running callback.
    #[inline(always)]
    pub fn probe<'a, C, K>(&'a self, ctx: &'a C, consumer: &'a K) -> StackProbe<'a, W, C, K> {
        StackProbe {
            tracker: self,
            ctx,
            consumer,
        }
    }
}

impl<W: StableSlice, C: ProbeContext, K: StackConsumer<C>> StackProbe<'_, W, C, K> {
    /// See [`StackTracker::enter`].
    #[inline(always)]
    pub fn enter(
        &self,
        word: &Local64,
        entry: CallEntry,
        filter: impl Fn(Position) -> Verdict,
    ) -> bool {
        self.tracker
            .enter((self.ctx, self.consumer), word, entry, filter)
    }

    /// See [`StackTracker::leave`].
    #[inline(always)]
    pub fn leave(&self, word: &Local64, call: Call) {
        self.tracker.leave((self.ctx, self.consumer), word, call)
    }

    /// See [`StackTracker::try_enter`].
    #[inline(always)]
    pub fn try_enter(&self, word: &Local64, call: Call) -> bool {
        self.tracker
            .try_enter((self.ctx, self.consumer), word, call)
    }

    /// See [`StackTracker::try_leave`].
    #[inline(always)]
    pub fn try_leave(&self, word: &Local64, call: Call) -> bool {
        self.tracker
            .try_leave((self.ctx, self.consumer), word, call)
    }

    /// See [`StackTracker::switch`].
    #[inline(always)]
    pub fn switch(&self, prev: Option<&Local64>, state: RunState, next: Option<&Local64>) {
        self.tracker
            .switch((self.ctx, self.consumer), (prev, state), next)
    }

    /// See [`StackTracker::pause`].
    #[inline(always)]
    pub fn switch_out(&self, word: &Local64, state: RunState) {
        self.tracker.pause((self.ctx, self.consumer), word, state)
    }

    /// See [`StackTracker::visit`].
    #[inline(always)]
    pub fn visit(
        &self,
        word: &Local64,
        is_runnable: bool,
        look: impl FnOnce(ShadowStack<'_>, u64, Option<Sleep>),
    ) -> bool {
        self.tracker.visit(
            (self.ctx, self.consumer),
            word,
            is_runnable,
            |stack, time, off_cpu| look(stack, time, off_cpu.map(|it| it.1)),
        )
    }

    /// See [`StackTracker::backfill`].
    #[inline(always)]
    pub fn backfill(&self, word: &Local64, functions: &[FunctionId]) {
        self.tracker
            .backfill((self.ctx, self.consumer), word, functions)
    }

    /// See [`StackTracker::leave_handler`].
    #[inline(always)]
    pub fn leave_handler(&self, word: &Local64, source: Interrupt) {
        self.tracker
            .leave_handler((self.ctx, self.consumer), word, source)
    }

    /// See [`StackTracker::leave_nmi`].
    #[inline(always)]
    pub fn leave_nmi(&self, word: &Local64, duration: u64) {
        self.tracker
            .leave_nmi((self.ctx, self.consumer), word, duration)
    }
}
