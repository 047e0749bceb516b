// SPDX-License-Identifier: MIT OR Apache-2.0

//! What tracing has added to each of the kernel's calls, by a file's calibrations.

use super::Stack;
use rftrace_file::{Calibration, Cost};

#[derive(Clone, Default)]
pub(crate) struct Costs {
    /// Whether the cost of tracing is left in.
    pub(crate) is_raw: bool,
    /// In order of time.
    calibrations: Vec<Calibration>,
    current: Calibration,
}

impl Costs {
    /// Under a threshold the records state all of the cost, so pass no `calibrations` then.
    pub(crate) fn new(mut calibrations: Vec<Calibration>, is_raw: bool) -> Self {
        calibrations.retain(|_| !is_raw);
        calibrations.sort_by_key(|calibration| calibration.since);
        Self {
            is_raw,
            calibrations,
            current: Calibration::default(),
        }
    }

    /// Makes the calibration of `time` the current one, and returns the last nanosecond at which it
    /// holds.
    #[inline]
    pub(crate) fn seek(&mut self, time: u64) -> u64 {
        let next = self.calibrations.partition_point(|it| it.since <= time);
        let current = self.calibrations.get(next.saturating_sub(1));
        self.current = current.cloned().unwrap_or_default();
        (self.calibrations.get(next)).map_or(u64::MAX, |next| next.since - 1)
    }

    /// The cost of a kernel call of that task.
    #[inline]
    pub(crate) fn of(&self, stack: &Stack) -> Cost {
        if stack.is_inside_backfilled() {
            self.current.backfilled_call
        } else {
            self.current.call
        }
    }
}
