// SPDX-License-Identifier: MIT OR Apache-2.0

//! Divides each call's time into the parts of [`Times`].
//!
//! Sleep and interrupts are charged to the innermost open call, and pass to its caller when it ends.
//! An interrupt is known by its entry and exit records, by its traced calls, or by both.
//! Each call has an [`IrqContext`], and only a higher one interrupts it.
//!
//! ```text
//! victim          |--------------------------------------------------------|
//!   irq_enter_rcu      |--|
//!   records                 [ local_timer              ]
//!     hrtimer_interrupt         |------------------|
//! victim's time    self  child   own       child    own          self
//!                      \\____________ interrupted _______/
//! ```

use super::{interval::Interval, Stack};
use crate::{
    calls::{CallEnd, EndReason, IrqContext, OpenCall, Visibility},
    delays::{Delays, Interrupts},
    names::Role,
    waits::WaitCause,
};
use rftrace_format::{
    account::{Sleep, Times},
    cost::FRACTION_BITS,
    record::{Cause, Outcome},
    sched::Interrupt,
};

/// With more interrupts than this open, their exits must be missing.
const MAX_OPEN_INTERRUPTS: usize = 8;

/// What a record says about a task's time.
#[derive(Clone, Debug)]
pub(crate) enum Charge {
    /// The task has just been off the CPU.
    Sleep(Box<Delays>),
    InterruptEntry(Interrupt),
    InterruptExit(Interrupt),
    /// An NMI has just taken so many nanoseconds.
    Nmi(u64),
    /// Tracing has added so many nanoseconds.
    Tracing(u64, Cause),
    /// Several charges that were summed to save memory.
    Sum(Box<Delays>),
}

impl Charge {
    pub(crate) fn sleep(sleep: Sleep, cause: WaitCause) -> Self {
        Self::Sleep(Box::new(Delays::of_wait(sleep, cause)))
    }
}

/// The sleep and the interrupts of an open call. Few calls have any, so frames do not hold it.
#[derive(Clone, Default)]
pub(super) struct DelayAccount {
    own: Delays,
    /// The call's time in interrupts, without the traced calls in those.
    pub(super) own_interrupted: u64,
    children_sleep: Sleep,
    children_interrupted: u64,
    pub(super) interval: Interval,
}

/// An interrupt whose entry record has come, and whose exit record has not.
pub(super) struct OpenInterrupt {
    source: Interrupt,
    start: u64,
    /// How many calls were open at its entry.
    pub(super) frames: usize,
    /// The stack's sum of tracing, and [`Stack::charged`], at its start.
    tracing: u64,
    charged: Charged,
}

/// How much of the innermost call's time so far is accounted for.
#[derive(Clone, Copy, Default)]
pub(super) struct Charged {
    /// All that is neither its self time nor tracing.
    pub(super) not_self: u64,
    /// The part of that in which it slept, or was in an interrupt that has ended.
    delayed: u64,
}

fn context_of(source: Interrupt) -> IrqContext {
    match source {
        Interrupt::Preemption => IrqContext::Preemption,
        Interrupt::Softirq(_) => IrqContext::Softirq,
        Interrupt::Device(_) | Interrupt::Vector(_) => IrqContext::Hardirq,
        Interrupt::Nmi => IrqContext::Nmi,
    }
}

/// The nanoseconds between two sums of tracing. Rounding the sums keeps errors from adding up.
#[inline(always)]
pub(super) fn tracing_between(earlier: u64, later: u64) -> u64 {
    (later >> FRACTION_BITS).wrapping_sub(earlier >> FRACTION_BITS)
}

impl OpenCall {
    /// The call's end at `time`, when `Stack::tracing` is `tracing`.
    #[inline(always)]
    pub(super) fn ending(
        &self,
        time: u64,
        tracing: u64,
        reason: EndReason,
        outcome: Outcome,
        delayed: &DelayAccount,
    ) -> CallEnd {
        let elapsed = outcome.duration.unwrap_or(time.saturating_sub(self.start));
        let counted = tracing_between(self.earlier_tracing, tracing);
        let tracing = outcome.overhead.unwrap_or(counted);
        let own = Times::divide(
            elapsed.saturating_sub(self.children),
            delayed.own.sleep,
            delayed.own_interrupted,
            tracing.saturating_sub(self.children_tracing),
        );
        let (mut sleep, mut delays) = (delayed.children_sleep, delayed.own.clone());
        delays.sleep = sleep_of(&own);
        delays.interrupts.time = delays.interrupts.time.max(own.interrupted);
        sleep.add(delays.sleep);
        let interrupted = (delayed.children_interrupted).saturating_add(own.interrupted);
        CallEnd {
            reason,
            time,
            times: Times::divide(elapsed, sleep, interrupted, tracing),
            own,
            delays,
            value: outcome.value,
            fetched_result: None,
        }
    }

    /// Takes a call that it has made out of its self time.
    #[inline(always)]
    pub(super) fn add_child(&mut self, times: &Times) {
        // The parts add up to the elapsed time, so this cannot overflow.
        let elapsed = times.total().wrapping_add(times.tracing);
        self.children = self.children.saturating_add(elapsed);
        self.children_tracing = self.children_tracing.wrapping_add(times.tracing);
    }
}

#[inline(always)]
fn sleep_of(times: &Times) -> Sleep {
    Sleep {
        blocked: times.blocked,
        runnable: times.runnable,
    }
}

impl Stack {
    /// Gives a call that is about to be pushed its context.
    pub(super) fn assign_context(&self, frame: &mut OpenCall) {
        let caller = self
            .frames
            .last()
            .map_or(IrqContext::Task, |top| top.context);
        let interrupt = self.open_interrupts.last();
        let interrupt = interrupt.filter(|interrupt| interrupt.frames == self.frames.len());
        let around = interrupt.map_or(caller, |interrupt| context_of(interrupt.source));
        frame.context = match frame.func.role {
            Role::Interrupt(context) => context.max(around),
            Role::IrqExit => IrqContext::Softirq,
            _ => around,
        };
        frame.is_interrupt = frame.context > caller || frame.func.role == Role::IrqExit;
        frame.earlier_tracing = self.tracing;
    }

    /// Ends the innermost call at the task's latest event, and charges its caller.
    pub(super) fn end_call(
        &mut self,
        reason: EndReason,
        outcome: Outcome,
    ) -> Option<(OpenCall, CallEnd)> {
        self.end_interrupts_in_top();
        self.end_interval();
        let frame = self.frames.pop()?;
        let delayed = frame.is_delayed.then(|| self.delayed.pop()).flatten();
        let mut delayed = delayed.unwrap_or_default();
        if frame.func.role == Role::Sleeps {
            delayed.own.sleep.blocked = u64::MAX;
        }
        let ending = frame.ending(self.now, self.tracing, reason, outcome, &delayed);
        let (times, is_hidden) = (&ending.times, frame.visibility == Visibility::Hidden);
        if let Some(parent) = self.frames.last_mut().filter(|_| !is_hidden) {
            parent.add_child(times);
        }
        let interrupted = times.interrupted + u64::from(frame.is_interrupt) * times.running;
        let is_delayed = interrupted > 0 || times.sleep() > 0;
        match is_delayed.then(|| self.top_delayed()).flatten() {
            None => {}
            Some(parent) if is_hidden => {
                parent.own.add(&ending.delays);
                parent.own_interrupted = parent.own_interrupted.saturating_add(interrupted);
            }
            Some(parent) => {
                parent.children_sleep.add(sleep_of(times));
                parent.children_interrupted =
                    parent.children_interrupted.saturating_add(interrupted);
            }
        }
        Some((frame, ending))
    }

    /// Charges the innermost open call.
    pub(super) fn apply(&mut self, time: u64, charge: Charge) {
        let context = self
            .frames
            .last()
            .map_or(IrqContext::Task, |top| top.context);
        if let Some(interval) = self.interval() {
            let is_handler = matches!(charge, Charge::InterruptEntry(_) | Charge::Nmi(_));
            interval.handlers = interval.handlers.saturating_add(is_handler.into());
            interval.hides_calls |= matches!(
                charge,
                Charge::Tracing(_, Cause::HiddenCalls) | Charge::Sum(_)
            );
        }
        match charge {
            Charge::InterruptEntry(source) => self.begin_interrupt(source, time, context),
            Charge::InterruptExit(source) => {
                if let Some(index) = self
                    .open_interrupts
                    .iter()
                    .rposition(|it| it.source == source)
                {
                    self.end_interrupts(index, time);
                }
            }
            Charge::Nmi(duration) if context < IrqContext::Nmi => self.delay(&Delays {
                interrupts: Interrupts::new(Some(Interrupt::Nmi), duration),
                ..Delays::default()
            }),
            Charge::Nmi(_) => {}
            Charge::Tracing(duration, _) => {
                let cost = duration.saturating_mul(1 << FRACTION_BITS);
                self.tracing = self.tracing.wrapping_add(cost);
            }
            Charge::Sleep(delays) | Charge::Sum(delays) => self.delay(&delays),
        }
    }

    /// Ends the interrupts that began in the innermost call. Their exit records must be missing.
    #[inline(always)]
    pub(super) fn end_interrupts_in_top(&mut self) {
        if self.open_interrupts.is_empty() {
            return;
        }
        let kept = (self.open_interrupts)
            .partition_point(|interrupt| interrupt.frames < self.frames.len());
        self.end_interrupts(kept, self.now);
    }

    /// Charges the innermost open call with time in which no traced call ran.
    pub(super) fn delay(&mut self, delays: &Delays) {
        if let Some(top) = self.top_delayed() {
            top.own.add(delays);
            top.own_interrupted = top.own_interrupted.saturating_add(delays.interrupts.time);
        }
    }

    /// What the innermost call has itself been charged with.
    pub(super) fn top_delays(&mut self) -> Delays {
        self.top_delayed()
            .map(|top| top.own.clone())
            .unwrap_or_default()
    }

    pub(super) fn top_delayed(&mut self) -> Option<&mut DelayAccount> {
        if !std::mem::replace(&mut self.frames.last_mut()?.is_delayed, true) {
            self.delayed.push(DelayAccount::default());
        }
        self.delayed.last_mut()
    }

    pub(super) fn charged(&mut self) -> Charged {
        let top = self.frames.last();
        let children = top.map_or(0, |top| top.children.saturating_sub(top.children_tracing));
        self.top_delayed().map_or(Charged::default(), |top| {
            let own = top.own.sleep.total().saturating_add(top.own_interrupted);
            Charged {
                not_self: own.saturating_add(children),
                delayed: (top.own.interrupts.time).saturating_add(top.own.sleep.total()),
            }
        })
    }

    fn begin_interrupt(&mut self, source: Interrupt, time: u64, around: IrqContext) {
        let context = context_of(source);
        // Only hard interrupts nest in their own kind, as those of chained controllers do.
        let is_over = |open: &OpenInterrupt| {
            let cannot_nest = context <= IrqContext::Softirq && context_of(open.source) >= context;
            cannot_nest
                || open.source == source
                || self.open_interrupts.len() >= MAX_OPEN_INTERRUPTS
        };
        if let Some(index) = self.open_interrupts.iter().position(is_over) {
            self.end_interrupts(index, self.now);
        }
        // If the context does not rise, the innermost call is part of this interrupt, and accounts
        // for it.
        if context > around {
            let interrupt = OpenInterrupt {
                source,
                start: time,
                frames: self.frames.len(),
                tracing: self.tracing,
                charged: self.charged(),
            };
            self.open_interrupts.push(interrupt);
        }
    }

    fn end_interrupts(&mut self, kept: usize, time: u64) {
        while let Some(interrupt) = (self.open_interrupts.len() > kept)
            .then(|| self.open_interrupts.pop())
            .flatten()
        {
            // A call that began inside the interrupt and is still open accounts for it.
            if interrupt.frames != self.frames.len() {
                continue;
            }
            let tracing = tracing_between(interrupt.tracing, self.tracing);
            let duration = time.saturating_sub(interrupt.start).saturating_sub(tracing);
            let Charged { not_self, delayed } = self.charged();
            let rest = duration.saturating_sub(not_self.saturating_sub(interrupt.charged.not_self));
            let unnested =
                duration.saturating_sub(delayed.saturating_sub(interrupt.charged.delayed));
            if let Some(top) = self.top_delayed() {
                top.own_interrupted = top.own_interrupted.saturating_add(rest);
                (top.own.interrupts).add(Interrupts::new(Some(interrupt.source), unnested));
            }
        }
    }
}
