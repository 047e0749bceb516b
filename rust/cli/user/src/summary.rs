// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the recorder says at the end about what the trace lacks.

use crate::symbolizer::Symbolizer;
use rftrace_analysis::show::{counted, escaped};
use rftrace_kernel::say;
use rftrace_session::{LossReason, Session, MAX_RINGS};
use std::{os::unix::process::ExitStatusExt, process::ExitStatus, sync::atomic::Ordering::Relaxed};

/// The reasons for which calls were lost, each with their number.
pub struct Losses(Vec<(LossReason, u64)>);

impl Losses {
    /// `in_backlogs` calls were waiting to be recorded when their threads died.
    pub fn new(session: &Session, in_backlogs: u64) -> Self {
        let mut counts = session.lost_calls.each_ref().map(|it| it.load(Relaxed));
        counts[LossReason::Backlog as usize] += in_backlogs;
        Self(
            LossReason::ALL
                .into_iter()
                .zip(counts)
                .filter(|it| it.1 > 0)
                .collect(),
        )
    }

    pub fn events(&self) -> u64 {
        let events = |&(reason, calls): &(LossReason, u64)| {
            calls.saturating_mul(if reason.keeps_entry() { 1 } else { 2 })
        };
        self.0.iter().map(events).fold(0, u64::saturating_add)
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> + '_ {
        self.0
            .iter()
            .map(|&(reason, calls)| match (reason.keeps_entry(), calls) {
                (true, _) => format!(
                    "the return was missed in {}: {}",
                    counted(calls, "call"),
                    cause(reason)
                ),
                (false, 1) => format!("1 call was not traced: {}", cause(reason)),
                (false, _) => format!("{calls} calls were not traced: {}", cause(reason)),
            })
    }
}

fn cause(reason: LossReason) -> String {
    match reason {
        LossReason::Rings => return format!("no buffer was to be had; {MAX_RINGS} threads can have one, if `ulimit -v` allows"),
        LossReason::Sites => "the program has too many call sites",
        LossReason::Memory => "the system refused memory, or to make it executable; see `ulimit -v`",
        LossReason::Backlog => "a signal handler interrupted the tracer, and ran long or never returned",
        LossReason::ThreadExited => "their threads had run their last destructors",
        LossReason::TooEarly => "an ifunc resolver ran before the runtime could start",
        LossReason::Sandbox => "the process has entered a sandbox that forbids the runtime's system calls or its clock",
        LossReason::HardwareShadowStack => "a hardware shadow stack is on; build with -finstrument-functions",
        LossReason::ReturnAddressRead => "the program reads return addresses, so those were left alone; -finstrument-functions needs none",
    }
    .into()
}

/// Prints the `warnings` that the file has too, and what concerns only this run.
pub fn advise(session: &Session, symbolizer: &Symbolizer, warnings: &[String], status: ExitStatus) {
    if session.is_dormant.load(Relaxed) != 0 {
        say(format_args!(
            "warning: the program ended before recording started"
        ));
    }
    warnings
        .iter()
        .for_each(|text| say(format_args!("warning: {text}")));
    if symbolizer.has_sites() {
        for pattern in symbolizer.unmatched.iter().map(|it| escaped(it)) {
            say(format_args!(
                "warning: '{pattern}' matches no function that was called"
            ));
        }
    } else if warnings.is_empty() && session.traces_libraries.load(Relaxed) != 0 {
        say(format_args!(
            "no function that the options choose was called"
        ));
    } else if warnings.is_empty() {
        say(format_args!(
            "no instrumented function was called. Build the program with -pg, -pg -mfentry or \
             -finstrument-functions, or in Rust with -Zinstrument-mcount; or pass --libcalls."
        ));
    }
    if let Some(signal) = status.signal() {
        say(format_args!(
            "signal {signal} killed the program; `rftrace replay` ends with its open calls"
        ));
    }
}
