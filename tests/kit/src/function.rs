// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `function` tracer's lines.

use crate::text::{Layout, Trace};
use anyhow::{ensure, Context, Result};
use std::fmt;
use std::str::Lines;
use std::time::Duration;

/// What each character of the flags column may be.
const FLAGS: [&str; 5] = [
    ".dbD",
    ".nplNLbB",
    ".shHzZ",
    ".123456789abcdef",
    ".123456789abcdef",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub task: String,
    pub pid: u32,
    pub cpu: usize,
    pub flags: String,
    pub time: Duration,
    pub callee: String,
    pub caller: String,
}

impl Event {
    /// The flags, with `_` for need-resched, which depends on the timer tick.
    pub fn steady_flags(&self) -> String {
        format!("{}_{}", &self.flags[..1], &self.flags[2..])
    }

    /// Splits from the right, since a task's name may hold anything.
    fn split(line: &str) -> Option<Self> {
        let (context, call) = line.rsplit_once(": ")?;
        let (callee, caller) = call.split_once(" <-")?;
        let (task, place) = context.rsplit_once(" [")?;
        let (task, pid) = task.rsplit_once('-')?;
        let (cpu, place) = place.split_once("] ")?;
        let (flags, time) = place.split_at_checked(FLAGS.len())?;
        let (seconds, micros) = time.trim_start().split_once('.')?;
        Some(Self {
            task: task.trim_start().into(),
            pid: pid.trim_end().parse().ok()?,
            cpu: cpu.parse().ok()?,
            flags: flags.into(),
            time: Duration::from_secs(seconds.parse().ok()?)
                + Duration::from_micros(micros.parse().ok()?),
            callee: callee.into(),
            caller: caller.into(),
        })
    }
}

impl Layout for Event {
    fn parse(line: &str, _: &mut Lines) -> Result<Self> {
        let event = Self::split(line).context("not a function line")?;
        let mut flags = event.flags.chars().zip(FLAGS);
        ensure!(
            flags.all(|(flag, allowed)| allowed.contains(flag)),
            "unknown flags"
        );
        let expected = event.to_string();
        ensure!(expected == line, "the layout should be {expected:?}");
        Ok(event)
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The kernel pads by bytes, and `{:>16}` would by characters.
        let padding = 16usize.saturating_sub(self.task.len());
        let (seconds, micros) = (self.time.as_secs(), self.time.subsec_micros());
        write!(
            f,
            "{:padding$}{}-{:<7} [{:03}] {} {seconds:5}.{micros:06}: {} <-{}",
            "", self.task, self.pid, self.cpu, self.flags, self.callee, self.caller
        )
    }
}

impl Trace<Event> {
    /// Each event as `callee <-caller`.
    pub fn calls(&self) -> Vec<String> {
        let call = |event: &Event| format!("{} <-{}", event.callee, event.caller);
        self.events().map(call).collect()
    }

    pub fn callees(&self) -> Vec<&str> {
        self.events().map(|event| &event.callee[..]).collect()
    }

    pub fn count(&self, callee: &str) -> u64 {
        self.events().filter(|event| event.callee == callee).count() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &str = "     kworker/0-1-17      [001] d.h1.    12.000345: callee <-caller\n";

    #[test]
    fn every_column_is_read() {
        let trace = Trace::<Event>::parse(LINE).unwrap();
        let event = trace.events().next().unwrap();
        assert_eq!(
            (&event.task[..], event.pid, event.cpu),
            ("kworker/0-1", 17, 1)
        );
        assert_eq!(event.steady_flags(), "d_h1.");
        assert_eq!(event.time, Duration::from_micros(12_000_345));
        assert_eq!(trace.calls(), ["callee <-caller"]);
    }

    #[test]
    fn any_other_layout_is_refused() {
        for (from, to) in [("17 ", "17"), ("001", "1"), ("d.h", "x.h"), (".000", ".")] {
            let line = LINE.replace(from, to);
            assert!(Trace::<Event>::parse(&line).is_err(), "{line}");
        }
    }
}
