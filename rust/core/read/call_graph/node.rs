// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! [`Node`] is the sum of the CPUs' cells for one path, or for one function's calls without a path.

use super::{Figures, Label};
use rftrace_format::{cost::FRACTION_BITS, sched::Interrupt};

/// No position in a list.
pub(super) const NONE: u32 = u32::MAX;
/// The parent of a function's calls that have no node. They stand outside the tree.
pub(super) const UNPLACED: u32 = NONE - 1;

/// Sums of nanoseconds. Running time is signed: subtracting the cost of tracing can overshoot.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub(super) running: i64,
    pub(super) sleep: u64,
    pub(super) runnable: u64,
    pub(super) interrupted: u64,
    /// Nanoseconds in the upper half, and the source below.
    pub(super) longest_interrupt: u64,
    /// What has been subtracted; fixed-point.
    pub(super) tracing: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) label: Label,
    pub(super) parent: u32,
    pub(super) calls: u64,
    pub(super) untimed: u64,
    /// Without its children, and with them.
    pub(super) own: Sums,
    pub(super) total: Sums,
    /// What has been subtracted besides the calibrated cost of each call; fixed-point.
    pub(super) extra_tracing: u64,
    /// Only if it is [`UNPLACED`]: its running time with its children's, and their calls.
    pub(super) counted_running: i64,
    pub(super) children: u64,
    pub(super) min: u64,
    pub(super) max: u64,
    pub(super) first_row: u32,
    /// Children are linked from the heaviest to the lightest.
    pub(super) first_child: u32,
    pub(super) sibling: u32,
}

impl Sums {
    pub(super) fn add(&mut self, other: &Self) {
        self.running = self.running.wrapping_add(other.running);
        self.sleep = self.sleep.wrapping_add(other.sleep);
        self.runnable = self.runnable.wrapping_add(other.runnable);
        self.interrupted = self.interrupted.wrapping_add(other.interrupted);
        self.longest_interrupt = self.longest_interrupt.max(other.longest_interrupt);
        self.tracing = self.tracing.wrapping_add(other.tracing);
    }
}

impl Node {
    pub(super) fn new(label: Label, parent: u32) -> Self {
        Self {
            label,
            parent,
            calls: 0,
            untimed: 0,
            own: Sums::default(),
            total: Sums::default(),
            extra_tracing: 0,
            counted_running: 0,
            children: 0,
            min: u64::MAX,
            max: 0,
            first_row: NONE,
            first_child: NONE,
            sibling: NONE,
        }
    }

    /// Adds a node to its function's sums. A recursive call's total is in an outer one's already.
    pub(super) fn absorb(&mut self, other: &Self, is_recursive: bool) {
        self.calls = self.calls.wrapping_add(other.calls);
        self.untimed = self.untimed.wrapping_add(other.untimed);
        self.own.add(&other.own);
        (self.min, self.max) = (self.min.min(other.min), self.max.max(other.max));
        if !is_recursive {
            self.total.add(&other.total);
        }
    }

    pub(super) fn figures(&self) -> Figures {
        let longest = self.total.longest_interrupt;
        Figures {
            calls: self.calls,
            untimed: self.untimed,
            running: self.total.running.max(0) as u64,
            own: self.own.running.max(0) as u64,
            sleep: self.total.sleep,
            own_sleep: self.own.sleep,
            runnable: self.total.runnable,
            interrupted: self.total.interrupted,
            interrupted_by: (longest >> 32 != 0).then(|| Interrupt::from_bits(longest as u32)),
            has_returned: self.min != u64::MAX,
            tracing: self.total.tracing >> FRACTION_BITS,
            own_tracing: self.own.tracing >> FRACTION_BITS,
            durations: [0; 4],
        }
    }
}
