// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Processes`] keeps the recording going until the last of the program's processes has ended.

use anyhow::{Context, Result};
use rftrace_child::{Child, Descendants, Signals};
use rftrace_kernel::{
    descendants::{describe, names},
    say,
};
use std::{
    process::ExitStatus,
    time::{Duration, Instant},
};

/// Those that end this soon after the first, or after Ctrl-C, are waited for without a word.
const GRACE: Duration = Duration::from_millis(250);

pub struct Processes<'a> {
    first: &'a mut Child,
    all: Descendants,
    signals: &'a Signals,
    /// The first one's status, and when that became known.
    first_end: Option<(ExitStatus, Instant)>,
    asked_to_end_at: Option<Instant>,
    has_said_so: bool,
    /// Those that were still running when the recording was ended.
    pub left_running: Option<String>,
}

impl<'a> Processes<'a> {
    pub fn new(first: &'a mut Child, all: Descendants, signals: &'a Signals) -> Self {
        Self {
            first,
            all,
            signals,
            first_end: None,
            asked_to_end_at: None,
            has_said_so: false,
            left_running: None,
        }
    }

    /// The ids and the statuses of the recorder's children that have ended since the last call.
    pub fn reap(&mut self) -> Result<Vec<(u32, ExitStatus)>> {
        let ended = self
            .all
            .reap(self.first)
            .context("cannot wait for the program")?;
        let first = ended.iter().find(|it| it.0 == self.first.id());
        self.first_end = self.first_end.or(first.map(|it| (it.1, Instant::now())));
        Ok(ended)
    }

    /// The first one's status, once the recording is to end.
    pub fn outcome(&mut self) -> Option<ExitStatus> {
        let (status, ended_at) = self.first_end?;
        if !self.all.remain() {
            return Some(status);
        }
        let running = |all: &Descendants| {
            names(&Vec::from_iter(
                all.running().into_iter().filter_map(describe),
            ))
        };
        if self.signals.is_asked_to_end() {
            if self
                .asked_to_end_at
                .get_or_insert_with(Instant::now)
                .elapsed()
                > GRACE
            {
                self.left_running = Some(running(&self.all));
                return Some(status);
            }
        } else if ended_at.elapsed() > GRACE && !std::mem::replace(&mut self.has_said_so, true) {
            say(format_args!(
                "the program has ended; waiting for {}; Ctrl-C ends the recording",
                running(&self.all)
            ));
        }
        None
    }
}
