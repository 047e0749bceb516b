// SPDX-License-Identifier: MIT OR Apache-2.0

//! Divides each call's time into the parts of [`Times`].
//!
//! Sleep and interrupts are charged to the innermost open call, and pass to its caller when it ends.
//! An interrupt is known by a *window*, from its entry record to its exit record, by its traced
//! calls, or by both. Each call has a [`Context`], and only a higher one interrupts it.
//!
//! ```text
//! victim          |--------------------------------------------------------|
//!   irq_enter_rcu      |--|
//!   window                  [ local_timer              ]
//!     hrtimer_interrupt         |------------------|
//! victim's time    self  child   own       child    own          self
//!                      \\____________ interrupted _______/
//! ```

use super::{interval::Interval, Stack};
use crate::{
    calls::{Context, Ending, Fate, Frame, Sight},
    delays::{add_sleep, Delays, Interrupts},
    names::Role,
};
use rftrace_format::{
    account::{Sleep, Times},
    cost::FRACTION_BITS,
    record::{Cause, Outcome},
    sched::Interrupt,
};

/// With more windows than this open, their exits must be missing.
const MAX_WINDOWS: usize = 8;

/// What a record says about a task's time.
#[derive(Clone, Debug)]
pub(crate) enum Charge {
    /// It has just been off the CPU.
    Sleep(Sleep),
    InterruptEntry(Interrupt),
    InterruptExit(Interrupt),
    /// An NMI has just taken so many nanoseconds.
    Nmi(u64),
    /// Tracing has added so many nanoseconds.
    Tracing(u64, Cause),
    /// The sum of several.
    Sum(Box<Delays>),
}

/// The sleep and the interrupts of an open call. Few calls have any, so frames do not hold it.
#[derive(Clone, Copy, Default)]
pub(super) struct Delayed {
    own: Delays,
    /// In interrupts, and not in their traced calls.
    pub(super) own_interrupted: u64,
    children_sleep: Sleep,
    children_interrupted: u64,
    pub(super) interval: Interval,
}

/// An interrupt that has begun.
pub(super) struct Window {
    source: Interrupt,
    start: u64,
    /// How many calls were open.
    pub(super) frames: usize,
    /// The stack's sum of tracing, and [`Stack::charged`], at its start.
    tracing: u64,
    charged: (u64, u64),
}

fn context_of(source: Interrupt) -> Context {
    match source {
        Interrupt::Preemption => Context::Preemption,
        Interrupt::Softirq(_) => Context::Softirq,
        Interrupt::Device(_) | Interrupt::Vector(_) => Context::Hardirq,
        Interrupt::Nmi => Context::Nmi,
    }
}

/// The nanoseconds between two sums of tracing. Rounding the sums keeps errors from adding up.
#[inline(always)]
pub(super) fn tracing_between(earlier: u64, later: u64) -> u64 {
    (later >> FRACTION_BITS).wrapping_sub(earlier >> FRACTION_BITS)
}

impl Frame {
    /// How it ends at `time`, when its stack's sum of tracing is `tracing`.
    #[inline(always)]
    pub(super) fn ending(
        &self,
        (time, tracing): (u64, u64),
        fate: Fate,
        outcome: Outcome,
        delayed: &Delayed,
    ) -> Ending {
        let elapsed = outcome.duration.unwrap_or(time.saturating_sub(self.start));
        let counted = tracing_between(self.earlier_tracing, tracing);
        let tracing = outcome.overhead.unwrap_or(counted);
        let own = Times::divide(
            elapsed.saturating_sub(self.children),
            delayed.own.sleep,
            delayed.own_interrupted,
            tracing.saturating_sub(self.children_tracing),
        );
        let (mut sleep, mut delays) = (delayed.children_sleep, delayed.own);
        delays.sleep = sleep_of(&own);
        delays.interrupts.time = delays.interrupts.time.max(own.interrupted);
        add_sleep(&mut sleep, delays.sleep);
        let interrupted = (delayed.children_interrupted).saturating_add(own.interrupted);
        Ending {
            fate,
            time,
            times: Times::divide(elapsed, sleep, interrupted, tracing),
            own,
            delays,
            value: outcome.value,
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
    pub(super) fn place(&self, frame: &mut Frame) {
        let caller = self.frames.last().map_or(Context::Task, |top| top.context);
        let window = self.windows.last();
        let window = window.filter(|window| window.frames == self.frames.len());
        let around = window.map_or(caller, |window| context_of(window.source));
        frame.context = match frame.named.role {
            Role::Interrupt(context) => context.max(around),
            Role::IrqExit => Context::Softirq,
            _ => around,
        };
        frame.is_interrupt = frame.context > caller || frame.named.role == Role::IrqExit;
        frame.earlier_tracing = self.tracing;
    }

    /// Ends the innermost call at the task's latest event, and charges its caller.
    pub(super) fn end_call(&mut self, fate: Fate, outcome: Outcome) -> Option<(Frame, Ending)> {
        self.end_windows_in_top();
        self.end_interval();
        let frame = self.frames.pop()?;
        let delayed = frame.is_delayed.then(|| self.delayed.pop()).flatten();
        let mut delayed = delayed.unwrap_or_default();
        if frame.named.role == Role::Sleeps {
            delayed.own.sleep.blocked = u64::MAX;
        }
        let ending = frame.ending((self.now, self.tracing), fate, outcome, &delayed);
        let (times, is_hidden) = (&ending.times, frame.sight == Sight::Hidden);
        if let Some(parent) = self.frames.last_mut().filter(|_| !is_hidden) {
            parent.add_child(times);
        }
        let interrupted = times.interrupted + u64::from(frame.is_interrupt) * times.running;
        let is_delayed = interrupted > 0 || times.sleep() > 0;
        match is_delayed.then(|| self.top_delayed()).flatten() {
            None => {}
            Some(parent) if is_hidden => {
                parent.own.add(ending.delays);
                parent.own_interrupted = parent.own_interrupted.saturating_add(interrupted);
            }
            Some(parent) => {
                add_sleep(&mut parent.children_sleep, sleep_of(times));
                parent.children_interrupted =
                    parent.children_interrupted.saturating_add(interrupted);
            }
        }
        Some((frame, ending))
    }

    /// Charges the innermost open call.
    pub(super) fn apply(&mut self, time: u64, charge: Charge) {
        let context = self.frames.last().map_or(Context::Task, |top| top.context);
        if let Some(interval) = self.interval() {
            let is_handler = matches!(charge, Charge::InterruptEntry(_) | Charge::Nmi(_));
            interval.handlers = interval.handlers.saturating_add(is_handler.into());
            interval.hides_calls |= matches!(
                charge,
                Charge::Tracing(_, Cause::HiddenCalls) | Charge::Sum(_)
            );
        }
        match charge {
            Charge::Sleep(sleep) => self.delay(Delays {
                sleep,
                ..Delays::default()
            }),
            Charge::InterruptEntry(source) => self.begin_window(source, time, context),
            Charge::InterruptExit(source) => {
                if let Some(index) = self.windows.iter().rposition(|it| it.source == source) {
                    self.end_windows(index, time);
                }
            }
            Charge::Nmi(duration) if context < Context::Nmi => self.delay(Delays {
                interrupts: Interrupts::new(Some(Interrupt::Nmi), duration),
                ..Delays::default()
            }),
            Charge::Nmi(_) => {}
            Charge::Tracing(duration, _) => {
                let cost = duration.saturating_mul(1 << FRACTION_BITS);
                self.tracing = self.tracing.wrapping_add(cost);
            }
            Charge::Sum(delays) => self.delay(*delays),
        }
    }

    /// Ends the windows that began in the innermost call, whose exits must be missing.
    pub(super) fn end_windows_in_top(&mut self) {
        let kept = (self.windows).partition_point(|window| window.frames < self.frames.len());
        self.end_windows(kept, self.now);
    }

    /// Charges the innermost open call with time in which no traced call ran.
    pub(super) fn delay(&mut self, delays: Delays) {
        if let Some(top) = self.top_delayed() {
            top.own.add(delays);
            top.own_interrupted = top.own_interrupted.saturating_add(delays.interrupts.time);
        }
    }

    /// What the innermost call has itself been charged with.
    pub(super) fn top_delays(&mut self) -> Delays {
        self.top_delayed().map(|top| top.own).unwrap_or_default()
    }

    pub(super) fn top_delayed(&mut self) -> Option<&mut Delayed> {
        if !std::mem::replace(&mut self.frames.last_mut()?.is_delayed, true) {
            self.delayed.push(Delayed::default());
        }
        self.delayed.last_mut()
    }

    /// How much of the innermost call's time is known not to be its self time or tracing, and how
    /// much of that is in windows or asleep.
    pub(super) fn charged(&mut self) -> (u64, u64) {
        let top = self.frames.last();
        let children = top.map_or(0, |top| top.children.saturating_sub(top.children_tracing));
        self.top_delayed().map_or((0, 0), |top| {
            let own = top.own.sleep.total().saturating_add(top.own_interrupted);
            let nested = top
                .own
                .interrupts
                .time
                .saturating_add(top.own.sleep.total());
            (own.saturating_add(children), nested)
        })
    }

    fn begin_window(&mut self, source: Interrupt, time: u64, around: Context) {
        let context = context_of(source);
        // Only hard interrupts nest in their own kind, as those of chained controllers do.
        let is_over = |open: &Window| {
            let cannot_nest = context <= Context::Softirq && context_of(open.source) >= context;
            cannot_nest || open.source == source || self.windows.len() >= MAX_WINDOWS
        };
        if let Some(index) = self.windows.iter().position(is_over) {
            self.end_windows(index, self.now);
        }
        // Otherwise the innermost call is this interrupt's own.
        if context > around {
            let window = Window {
                source,
                start: time,
                frames: self.frames.len(),
                tracing: self.tracing,
                charged: self.charged(),
            };
            self.windows.push(window);
        }
    }

    fn end_windows(&mut self, kept: usize, time: u64) {
        while let Some(window) = (self.windows.len() > kept)
            .then(|| self.windows.pop())
            .flatten()
        {
            // A call that began in it and is still open stands for it.
            if window.frames != self.frames.len() {
                continue;
            }
            let tracing = tracing_between(window.tracing, self.tracing);
            let duration = time.saturating_sub(window.start).saturating_sub(tracing);
            let (charged, nested) = self.charged();
            let rest = duration.saturating_sub(charged.saturating_sub(window.charged.0));
            let unnested = duration.saturating_sub(nested.saturating_sub(window.charged.1));
            if let Some(top) = self.top_delayed() {
                top.own_interrupted = top.own_interrupted.saturating_add(rest);
                (top.own.interrupts).add(Interrupts::new(Some(window.source), unnested));
            }
        }
    }
}
