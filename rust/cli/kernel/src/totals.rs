// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Totals`] adds up the CPUs' `stats`, and warns of losses.

use crate::{
    trace_events::EventTotals,
    tracer_dir::{field, TracerDir},
};
use anyhow::{Context, Result};
use std::fmt;

/// The counts of a recording, over all CPUs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    /// Events that were read.
    pub events: u64,
    /// Events that were overwritten or dropped before they were read.
    pub lost: u64,
    /// Calls that were too deep for a task's return stack.
    pub skipped: u64,
    /// Functions that were muted or promoted.
    pub tier_changes: u64,
    /// Those of `--event`.
    pub trace_events: Option<EventTotals>,
}

impl Totals {
    pub(crate) fn read(dir: &TracerDir) -> Result<Self> {
        let mut totals = Self::default();
        for cpu in dir.cpus()? {
            let stats = dir.read(&format!("per_cpu/cpu{cpu}/stats"))?;
            let counter =
                |name| field(&stats, name).with_context(|| format!("stats has no '{name}'"));
            totals.events += counter("read events")?;
            totals.lost += counter("overrun")? + counter("dropped events")?;
            totals.skipped += counter("skipped calls")?;
        }
        Ok(totals)
    }

    /// Says how to lose less, if anything was lost.
    pub fn warn(&self) {
        if self.lost > 0 {
            crate::say(format_args!(
                "warning: {} events were lost; raise --buffer-size, or trace less with -l, -g or --depth",
                self.lost
            ));
        }
        if let Some(EventTotals {
            lost: lost @ 1.., ..
        }) = self.trace_events
        {
            crate::say(format_args!(
                "warning: {lost} trace events were lost; raise --buffer-size, or choose fewer with --event"
            ));
        }
        if self.skipped > 0 {
            crate::say(format_args!(
                "warning: {} calls were too deep for the kernel's return stack",
                self.skipped
            ));
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} events, {} lost", self.events, self.lost)?;
        match self.trace_events {
            Some(EventTotals { written, lost }) => {
                write!(f, "; {written} trace events, {lost} lost")
            }
            None => Ok(()),
        }
    }
}
