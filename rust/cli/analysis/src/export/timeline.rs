// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the timeline formats share: which calls become slices, and what is said about them.

use crate::{
    calls::{Arguments, CallEnd, InstantEvent, OpenCall, Task, TaskContext},
    delays::Causes,
    describe::{arguments, comment},
    schedule::{TreeWait, Wakeup},
    show::{Corrected, Duration},
};

/// The name of the task that stands for whatever a CPU has run besides the selected ones.
pub(super) const UNKNOWN: &str = "[unknown]";

/// The records have no priorities. trace-cmd insists on one, and Perfetto takes none for real-time.
pub(super) const NO_PRIORITY: u32 = 999;

/// No real id is as high as these. Viewers take id 0 for none, so each CPU's idle task needs its own.
const FIRST_IDLE_ID: u32 = 1 << 30;
const FIRST_SHADOWED_ID: u32 = 1_000_000_000;
const FIRST_UNKNOWN_ID: u32 = 2_000_000_000;
pub(super) const INTERRUPT_ID: u32 = FIRST_UNKNOWN_ID - 1;

/// The thread id of [`UNKNOWN`] on `cpu`.
pub(super) fn unknown_id(cpu: u32) -> u32 {
    FIRST_UNKNOWN_ID.saturating_add(cpu)
}

/// A task's thread id, which no other has at the same time. It is 0 for an idle task.
#[inline]
pub(super) fn tid(task: &Task) -> u32 {
    unshadowed(task, task.tid)
}

/// The ids of a task's process and thread.
pub(super) fn ids(task: &Task) -> (u32, u32) {
    match task.tid {
        0 => (
            FIRST_IDLE_ID,
            FIRST_IDLE_ID.saturating_add(task.cpu.unwrap_or(0)),
        ),
        _ => (unshadowed(task, task.pid), tid(task)),
    }
}

#[inline]
fn unshadowed(task: &Task, id: u32) -> u32 {
    id.saturating_add(u32::from(task.is_shadowed) * FIRST_SHADOWED_ID)
}

/// What follows `woken by`.
pub(super) fn waker(wakeup: &Wakeup) -> String {
    if wakeup.in_interrupt {
        "an interrupt".into()
    } else {
        wakeup.current.label()
    }
}

/// Names and values to show with a wait of a tree.
pub(super) fn of_wait(wait: &TreeWait) -> impl Iterator<Item = (&'static str, String)> {
    wait.is_open
        .then(|| ("end", "still waiting".into()))
        .into_iter()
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
        (cx.names.shown_site(frame.func, None)).map(|site| ("called from", site.place())),
    ];
    annotations.into_iter().flatten()
}

/// Names and values to show with a call that has ended.
pub(super) fn annotations(
    cx: TaskContext,
    frame: &OpenCall,
    ending: &CallEnd,
) -> impl Iterator<Item = (&'static str, String)> {
    let value = ending.value.and_then(|register| {
        cx.names
            .result(frame.func, register, ending.fetched_result.as_deref())
    });
    let (times, has_parts) = (&ending.times, cx.names.knows_sleep_parts());
    let part = |name, time| (time > 0).then(|| (name, Duration(time).to_string()));
    let duration = Corrected(ending.duration(), times.tracing);
    let causes = ending.delays.causes.as_deref();
    let annotations = [
        value.map(|value| ("result", value.text)),
        ending.reason.description().map(|text| ("end", text.into())),
        part("sleep", times.sleep()),
        part("blocked", times.blocked).filter(|_| has_parts),
        part("runnable", times.runnable),
        causes.and_then(Causes::holders).map(|it| ("lock", it)),
        causes.and_then(Causes::wakers).map(|it| ("wakeup", it)),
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
