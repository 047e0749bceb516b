// SPDX-License-Identifier: MIT OR Apache-2.0

//! Charges that wait until it is known which call they fell in.
//!
//! Under a threshold a call is known only from its return. A backfilled call returns unseen, so only
//! a later event shows that the task was still inside it.

use super::{Charge, Stack};
use crate::{
    calls::{OpenCall, Placement},
    names::FunctionRef,
};
use rftrace_format::{cost::FRACTION_BITS, record::Cause};
use std::{collections::VecDeque, mem};

/// Once twice this many charges are deferred, the older ones are summed, [`GROUP`] at a time. A
/// call that begins inside a group contains at least this many charges, so its share of that group
/// hardly matters.
const UNSUMMED: usize = 1 << 13;
const GROUP: usize = 64;

#[derive(Default)]
pub(super) struct Deferred {
    /// In order, each with its time.
    charges: VecDeque<(u64, Charge)>,
    /// How many of the first `charges` have been summed already.
    summed: usize,
}

impl Deferred {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.charges.is_empty()
    }
}

impl Stack {
    /// Whether the task may be in other calls than its open ones.
    pub(crate) fn has_uncertain_calls(&self) -> bool {
        self.has_threshold || self.kernel_top().is_some_and(|top| top.is_backfilled)
    }

    /// Charges the innermost call with what happened up to `time`, or defers that if the call is
    /// not known yet.
    pub(crate) fn charge(&mut self, time: u64, charge: Charge) {
        if self.has_uncertain_calls() {
            self.deferred.charges.push_back((time, charge));
            if self.deferred.charges.len() >= self.deferred.summed + 2 * UNSUMMED {
                self.sum_older_charges();
            }
        } else {
            self.apply_deferred(time);
            self.apply(time, charge);
            self.advance(time);
        }
    }

    /// Notes that the task is inside all its open calls at `time`.
    pub(crate) fn confirm(&mut self, time: u64) {
        self.interval();
        self.advance(time);
        if !self.has_threshold {
            self.apply_deferred(u64::MAX);
        }
    }

    /// Charges the innermost open call with what was deferred, up to `until`.
    #[inline]
    pub(super) fn apply_deferred(&mut self, until: u64) {
        while (self.deferred.charges.front()).is_some_and(|&(time, _)| time <= until) {
            if let Some((time, charge)) = self.deferred.charges.pop_front() {
                self.deferred.summed = self.deferred.summed.saturating_sub(1);
                self.apply(time, charge);
            }
        }
    }

    /// Bounds the memory of deferred charges. No group spans the entry or the return of a known
    /// call, or splits an interrupt.
    #[cold]
    fn sum_older_charges(&mut self) {
        let mut edges = Vec::from_iter(self.pending.edges());
        edges.sort_unstable();
        let mut charges = Vec::from(mem::take(&mut self.deferred.charges));
        let unsummed = charges.split_off(self.deferred.summed);
        let mut rest = &unsummed[..];
        while rest.len() > UNSUMMED {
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
    (stack.frames).push(OpenCall::new(
        FunctionRef::NONE,
        0,
        0,
        Placement::shown_in(None),
    ));
    for (time, charge) in group {
        stack.apply(*time, charge.clone());
        end = *time;
    }
    let tracing = Charge::Tracing(stack.tracing >> FRACTION_BITS, Cause::HiddenCalls);
    [tracing, Charge::Sum(stack.top_delays().into())].map(|charge| (end, charge))
}
