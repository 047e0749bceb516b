// SPDX-License-Identifier: MIT OR Apache-2.0

//! Words for calls and instant events, which `replay` and the timelines share.

use crate::{
    calls::{Arguments, InstantEvent, OpenCall},
    names::{FunctionRef, Names},
    show::{counted, escaped},
    values::{self, Item, Recorded},
};
use rftrace_file::arguments::Role;

/// What stands between a call's parentheses.
pub(crate) fn arguments(names: &Names, func: FunctionRef, given: Arguments) -> String {
    match given {
        Arguments::Registers([]) => String::new(),
        Arguments::Text(text) => escaped(text).into(),
        _ => values::joined(argument_items(names, func, given)),
    }
}

/// Whether a call has values of `--show`, or a system call's own arguments.
pub(crate) fn has_chosen_arguments(names: &Names, func: FunctionRef, given: Arguments) -> bool {
    let signature = || names.site(func.site).signature.as_ref();
    matches!(given, Arguments::Fetched(_))
        && signature().is_some_and(|it| it.arguments.iter().any(|it| it.role != Role::Parameter))
}

/// A call's arguments one by one. Those from ftrace's text are not taken apart.
fn argument_items(names: &Names, func: FunctionRef, given: Arguments) -> Vec<Item> {
    let (recorded, time) = match given {
        Arguments::Registers(registers) => (
            Recorded {
                registers,
                values: &[],
            },
            0,
        ),
        Arguments::Fetched(fetched) => *fetched,
        Arguments::Text(_) => return Vec::new(),
    };
    let signature = names.site(func.site).signature.as_ref();
    recorded.items(signature, &|address| {
        names.of_function_pointer(address, time)
    })
}

/// Says that a call has not returned by the trace's end, where there is no line of its own for that.
pub(crate) fn still_running(names: &Names, frame: &OpenCall) -> String {
    format!(
        "{} still running",
        names.function(frame.func.function).label
    )
}

/// Such as `vfs_read <- ksys_read`.
pub(crate) fn chain(names: &Names, callers: &[FunctionRef]) -> String {
    let label = |func: &FunctionRef| &*names.function(func.function).label;
    callers.iter().map(label).collect::<Vec<_>>().join(" <- ")
}

/// An instant event in words.
pub(crate) fn comment(names: &Names, instant: InstantEvent) -> Option<String> {
    let label = |func: &FunctionRef| &*names.function(func.function).label;
    Some(match instant {
        InstantEvent::Function { caller, .. } => format!("from {}", label(&caller?)),
        InstantEvent::UnmatchedReturn { .. } => "start not recorded".into(),
        InstantEvent::Marker(text) => escaped(text).into(),
        InstantEvent::Trace(event) => event.line(names),
        InstantEvent::Stack(callers) => format!("stack: {}", chain(names, callers)),
        InstantEvent::Skipped(calls) => format!("{} not recorded", counted(calls, "call")),
        InstantEvent::Gap => "events lost here".into(),
    })
}
