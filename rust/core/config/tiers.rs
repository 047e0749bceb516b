// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Deciding which functions change tier, and remembering which have.

use crate::{
    config::{
        input::InputError,
        muting::{corrected_mean, ShortLimit},
    },
    probe::hot_counters::{HotCounters, Usage},
    util::{
        index::Indexed,
        local::{Local64, LocalOps},
    },
};
use core::ops::Deref;
use rftrace_format::{
    cost::FRACTION_BITS,
    record::FunctionId,
    storage::{sort_by_key, List, NoMemory, Storage},
};

/// Bounds the memory that a loop of module loads can take. Then no more functions change.
const MAX_CHANGES: usize = 1 << 17;

choices! {
    /// What happens to hot functions: nothing, the short ones are no longer traced, or they are traced
    /// while the others are only counted.
    HotAction, InputError::Invalid("not off, mute or promote");
    Off "off", Mute "mute", Promote "promote"
}

impl HotAction {
    /// What it makes of a function.
    pub fn participle(self) -> &'static str {
        match self {
            Self::Off => "restored",
            Self::Mute => "muted",
            Self::Promote => "promoted",
        }
    }
}

/// When a function is hot.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// After so many calls.
    pub threshold: u64,
    /// To be muted, those must also have had a mean below this.
    pub shorter_than: ShortLimit,
    /// None is muted until tracing those calls of them all has cost so many nanoseconds.
    pub least_waste: u64,
}

/// A function that is hot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hot {
    /// Which.
    pub function: FunctionId,
    /// All its calls so far.
    pub calls: u64,
    /// The mean nanoseconds of the latest without the cost of tracing, if they were timed.
    pub mean: u64,
}

#[derive(Clone, Copy)]
struct Judged {
    function: FunctionId,
    usage: Usage,
    /// What it was when the function was last judged. Its callees may have been muted since.
    judged: Usage,
}

/// Adds up the CPUs' counters.
pub struct HotPolicy<S: Storage>(Indexed<S, Judged>);

impl<S: Storage> Default for HotPolicy<S> {
    fn default() -> Self {
        Self(Indexed::default())
    }
}

impl<S: Storage> HotPolicy<S> {
    /// The functions that `action` should now take, of those that it `may_take`. Each needs as many
    /// calls again to be named again.
    pub fn review<W: Deref<Target = [Local64]>>(
        &mut self,
        counters: &HotCounters<W>,
        action: HotAction,
        limits: Limits,
        may_take: impl Fn(FunctionId) -> bool,
    ) -> Result<S::List<Hot>, NoMemory> {
        self.add_up(counters)?;
        let (mut found, cost) = (S::List::default(), counters.call_cost());
        let mut wasted_calls = 0_u64;
        for entry in self.0.iter_mut() {
            let (function, latest) = (entry.function, entry.usage.since(&entry.judged));
            if latest.calls < limits.threshold {
                continue;
            }
            let is_short = || {
                limits.shorter_than.admits(&latest, &entry.usage, cost)
                    && !counters.all().any(|cpu| cpu.may_have_missed(function))
            };
            if (action == HotAction::Promote || is_short()) && may_take(function) {
                wasted_calls = wasted_calls.saturating_add(latest.calls);
                found.try_push(Hot {
                    function,
                    calls: entry.usage.calls,
                    mean: corrected_mean(&latest, cost),
                })?;
            } else {
                entry.judged = entry.usage;
            }
        }

        let waste = wasted_calls.saturating_mul(cost.whole()) >> FRACTION_BITS;
        if action == HotAction::Mute && waste < limits.least_waste {
            return Ok(S::List::default());
        }
        for entry in self.0.iter_mut() {
            if entry.usage.since(&entry.judged).calls >= limits.threshold {
                entry.judged = entry.usage;
            }
        }
        Ok(found)
    }

    /// Disregards the calls so far of functions that have left memory.
    pub fn forget<W: Deref<Target = [Local64]>>(
        &mut self,
        counters: &HotCounters<W>,
        has_gone: impl Fn(FunctionId) -> bool,
    ) -> Result<(), NoMemory> {
        self.add_up(counters)?;
        for entry in self.0.iter_mut().filter(|entry| has_gone(entry.function)) {
            entry.judged = entry.usage;
        }
        Ok(())
    }

    fn add_up<W: Deref<Target = [Local64]>>(
        &mut self,
        counters: &HotCounters<W>,
    ) -> Result<(), NoMemory> {
        for entry in self.0.iter_mut() {
            entry.usage = Usage::default();
        }
        for cpu in counters.all() {
            cpu.try_for_each(|function, usage| {
                let new = || Judged {
                    function,
                    usage: Usage::default(),
                    judged: Usage::default(),
                };
                let position = self.0.position((function.bits().into(), 0), new)?;
                let sum = &mut self.0.get_mut(position as usize).ok_or(NoMemory)?.usage;
                sum.add(&usage);
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// One function's change of tier.
pub struct Change {
    /// The function, as it was then.
    pub hot: Hot,
    /// When the patching began.
    pub since: u64,
    /// Changes in place, so that ending it cannot fail.
    until: Local64,
}

impl Change {
    /// When it stopped applying, if it has.
    pub fn until(&self) -> Option<u64> {
        Some(self.until.get()).filter(|&until| until != u64::MAX)
    }

    /// Notes that it no longer applies.
    pub fn end(&self, time: u64) {
        self.until.set(self.until.get().min(time));
    }
}

/// The changes since an action was chosen. New ones go into a copy.
pub struct History<S: Storage> {
    /// Which.
    pub action: HotAction,
    /// When.
    pub began: u64,
    ended: Local64,
    changes: S::List<Change>,
    /// Their positions, sorted by function.
    order: S::List<(u32, u32)>,
}

impl<S: Storage> History<S> {
    /// One with no change yet.
    pub fn new(action: HotAction, began: u64) -> Self {
        Self {
            action,
            began,
            ended: Local64::new(u64::MAX),
            changes: Default::default(),
            order: Default::default(),
        }
    }

    /// A copy in which more functions have changed at `time`.
    pub fn with(&self, more: &[Hot], time: u64) -> Result<Self, NoMemory> {
        let change = |hot, since, until| Change {
            hot,
            since,
            until: Local64::new(until),
        };
        let mut copy = Self::new(self.action, self.began);
        for old in self.changes.iter() {
            copy.changes
                .try_push(change(old.hot, old.since, old.until.get()))?;
        }
        for &hot in more {
            copy.changes.try_push(change(hot, time, u64::MAX))?;
        }
        for (position, change) in (0..u32::MAX).zip(copy.changes.iter()) {
            copy.order
                .try_push((change.hot.function.bits(), position))?;
        }
        sort_by_key(&mut copy.order, |&entry| entry);
        Ok(copy)
    }

    /// Whether it takes no more.
    pub fn is_full(&self) -> bool {
        self.changes.len() >= MAX_CHANGES
    }

    /// In order of time.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// A function's latest.
    pub fn latest(&self, function: FunctionId) -> Option<&Change> {
        let bits = function.bits();
        let after = self.order.partition_point(|&(other, _)| other <= bits);
        let &(other, position) = self.order.get(after.checked_sub(1)?)?;
        self.changes
            .get(position as usize)
            .filter(|_| other == bits)
    }

    /// Whether a change of this function is in force.
    pub fn applies_to(&self, function: FunctionId) -> bool {
        self.latest(function)
            .is_some_and(|change| change.until().is_none())
    }

    /// When the action was turned off, if it has been.
    pub fn ended(&self) -> Option<u64> {
        Some(self.ended.get()).filter(|&ended| ended != u64::MAX)
    }

    /// Notes that the action has been turned off.
    pub fn end(&self, time: u64) {
        self.ended.set(self.ended.get().min(time));
        self.changes.iter().for_each(|change| change.end(time));
    }
}
