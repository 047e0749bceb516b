// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the timeline formats share: which calls become slices, and what is said about them.

use crate::{
    calls::{Arguments, CallEnd, InstantEvent, OpenCall, Task, TaskContext},
    describe::{arguments, comment},
    show::{Corrected, Duration},
};

/// Viewers take id 0 for none, and each CPU's idle task needs its own. No real id is this high.
const FIRST_IDLE_ID: u32 = 1 << 30;

/// The ids of a task's process and thread.
pub(super) fn ids(task: &Task) -> (u32, u32) {
    match task.tid {
        0 => (
            FIRST_IDLE_ID,
            FIRST_IDLE_ID.saturating_add(task.cpu.unwrap_or(0)),
        ),
        tid => (task.pid, tid),
    }
}

pub(super) fn category(cx: TaskContext, frame: &OpenCall) -> &'static str {
    if cx.names.function(frame.func.function).identity.is_user {
        "user"
    } else {
        "kernel"
    }
}

/// Names and values to show with a call that begins.
pub(super) fn opening(
    cx: TaskContext,
    frame: &OpenCall,
    given: Arguments,
) -> impl Iterator<Item = (&'static str, String)> {
    let arguments = arguments(cx.names, frame.func, given);
    let annotations = [
        (!arguments.is_empty()).then_some(("arguments", arguments)),
        frame
            .is_backfilled
            .then(|| ("start", "began earlier".into())),
    ];
    annotations.into_iter().flatten()
}

/// Names and values to show with a call that has ended.
pub(super) fn annotations(
    cx: TaskContext,
    frame: &OpenCall,
    ending: &CallEnd,
) -> impl Iterator<Item = (&'static str, String)> {
    let value = ending
        .value
        .and_then(|register| cx.names.result(frame.func, register));
    let (times, has_parts) = (&ending.times, cx.names.has_time_parts);
    let part = |name, time| (time > 0).then(|| (name, Duration(time).to_string()));
    let duration = Corrected(ending.duration(), times.tracing);
    let annotations = [
        value.map(|value| ("result", value.text)),
        ending.reason.description().map(|text| ("end", text.into())),
        part("sleep", times.sleep()),
        part("blocked", times.blocked).filter(|_| has_parts),
        part("runnable", times.runnable),
        part("interrupted", times.interrupted),
        (ending.delays.interrupts.sources()).map(|sources| ("interrupted by", sources)),
        part("tracing", times.tracing),
        (times.tracing > 0).then(|| ("without tracing", duration.to_string())),
    ];
    annotations.into_iter().flatten()
}

/// The name that a timeline shows for `instant`, if it shows it.
pub(super) fn instant_name(cx: TaskContext, instant: InstantEvent) -> Option<String> {
    match instant {
        InstantEvent::Function { callee, .. } => {
            Some(cx.names.function(callee.function).label.to_string())
        }
        InstantEvent::UnmatchedReturn { .. } => None,
        _ => comment(cx.names, instant),
    }
}
