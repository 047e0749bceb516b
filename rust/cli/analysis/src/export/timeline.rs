// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the timeline formats share: which calls become slices, and what is said about them.

use crate::{
    calls::{Arguments, Ending, Frame, Remark, Scene, Task},
    replay::{arguments, comment},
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

pub(super) fn category(scene: Scene, frame: &Frame) -> &'static str {
    match scene.names.function(frame.named.function).identity.is_user {
        true => "user",
        false => "kernel",
    }
}

/// Names and values to show with a call that begins.
pub(super) fn opening(
    scene: Scene,
    frame: &Frame,
    given: Arguments,
) -> impl Iterator<Item = (&'static str, String)> {
    let arguments = arguments(scene.names, frame.named, given);
    let annotations = [
        (!arguments.is_empty()).then_some(("arguments", arguments)),
        frame
            .is_inherited
            .then(|| ("start", "began earlier".into())),
    ];
    annotations.into_iter().flatten()
}

/// Names and values to show with a call that has ended.
pub(super) fn annotations(
    scene: Scene,
    frame: &Frame,
    ending: &Ending,
) -> impl Iterator<Item = (&'static str, String)> {
    let value = ending
        .value
        .and_then(|register| scene.names.result(frame.named, register));
    let (times, has_parts) = (&ending.times, scene.names.has_sched_records);
    let part = |name, time| (time > 0).then(|| (name, Duration(time).to_string()));
    let duration = Corrected(ending.duration(), times.tracing);
    let annotations = [
        value.map(|value| ("result", value.text)),
        ending.fate.remark().map(|remark| ("end", remark.into())),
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

/// The name of a remark as an event without a duration.
pub(super) fn instant(scene: Scene, remark: Remark) -> Option<String> {
    match remark {
        Remark::Hit { callee, .. } => Some(scene.names.function(callee.function).label.to_string()),
        Remark::Return { .. } => None,
        _ => comment(scene.names, remark),
    }
}
