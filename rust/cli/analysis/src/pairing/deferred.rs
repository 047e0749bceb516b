// SPDX-License-Identifier: MIT OR Apache-2.0

//! Charges that wait until it is known which call they fell in.
//!
//! Under a threshold a call is known only from its return. A backfilled call returns unseen, so only
//! a later event shows that the task was still inside it.

use super::{Charge, Stack};
use crate::{
    calls::{Frame, Sight},
    names::Named,
};
use rftrace_format::{cost::FRACTION_BITS, record::Cause};
use std::{collections::VecDeque, mem};

/// Once twice as many charges wait, the older ones are summed, [`GROUP`] at a time. A call that
/// begins among a group contains at least this many, so its share of the group hardly matters.
const KEPT_APART: usize = 1 << 13;
const GROUP: usize = 64;

#[derive(Default)]
pub(super) struct Deferred {
    /// In order, each with its time.
    charges: VecDeque<(u64, Charge)>,
    /// How many of them have been through summing.
    summed: usize,
}

impl Deferred {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.charges.is_empty()
    }
}

impl Stack {
    /// Takes what a record of the task says about the time up to `time`.
    pub(crate) fn charge(&mut self, time: u64, charge: Charge) {
        if self.has_threshold || self.kernel_top().is_some_and(|top| top.is_inherited) {
            self.deferred.charges.push_back((time, charge));
            if self.deferred.charges.len() >= self.deferred.summed + 2 * KEPT_APART {
                self.sum_older_charges();
            }
        } else {
            self.settle(time);
            self.apply(time, charge);
            self.advance(time);
        }
    }

    /// Notes that the task is inside all its open calls at `time`.
    pub(crate) fn confirm(&mut self, time: u64) {
        self.interval();
        self.advance(time);
        if !self.has_threshold {
            self.settle(u64::MAX);
        }
    }

    /// Charges the innermost open call with what has waited up to `until`.
    #[inline]
    pub(super) fn settle(&mut self, until: u64) {
        while (self.deferred.charges.front()).is_some_and(|&(time, _)| time <= until) {
            if let Some((time, charge)) = self.deferred.charges.pop_front() {
                self.deferred.summed = self.deferred.summed.saturating_sub(1);
                self.apply(time, charge);
            }
        }
    }

    /// No group spans the beginning or the end of a call that is known, or cuts an interrupt.
    #[cold]
    fn sum_older_charges(&mut self) {
        let mut edges = Vec::from_iter(self.waiting.edges());
        edges.sort_unstable();
        let mut charges = Vec::from(mem::take(&mut self.deferred.charges));
        let unsummed = charges.split_off(self.deferred.summed);
        let mut rest = &unsummed[..];
        while rest.len() > KEPT_APART {
            let edge = edges.get(edges.partition_point(|&edge| edge < rest[0].0));
            let mut length = 0;
            while length < GROUP {
                let next = length + undivided(&rest[length..]);
                if next == rest.len() || edge.is_some_and(|&edge| rest[next - 1].0 >= edge) {
                    break;
                }
                length = next;
            }
            let (group, after) = rest.split_at(length.max(undivided(rest)));
            match length {
                0 => charges.extend_from_slice(group),
                _ => charges.extend(sum(group)),
            }
            rest = after;
        }
        self.deferred.summed = charges.len();
        charges.extend_from_slice(rest);
        self.deferred.charges = charges.into();
    }
}

/// The length of the first charge, or of the whole interrupt that it begins.
fn undivided(charges: &[(u64, Charge)]) -> usize {
    let mut open = 0_usize;
    let last = charges.iter().position(|(_, charge)| {
        open = match charge {
            Charge::InterruptEntry(_) => open + 1,
            Charge::InterruptExit(_) => open.saturating_sub(1),
            Charge::Sleep(_) => 0,
            _ => open,
        };
        open == 0
    });
    last.map_or(charges.len(), |last| last + 1)
}

/// What a call would be charged for all of `group`.
fn sum(group: &[(u64, Charge)]) -> [(u64, Charge); 2] {
    let (mut stack, mut end) = (Stack::default(), 0);
    (stack.frames).push(Frame::new(Named::NONE, 0, 0, (Sight::Shown, 0)));
    for (time, charge) in group {
        stack.apply(*time, charge.clone());
        end = *time;
    }
    let tracing = Charge::Tracing(stack.tracing >> FRACTION_BITS, Cause::HiddenCalls);
    [tracing, Charge::Sum(stack.top_delays().into())].map(|charge| (end, charge))
}
