// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls as every reader sees them, whatever the input: properly nested in each task, each with a
//! beginning and an end, and with an honest account of how it ended.

use crate::{
    names::{Named, Names},
    show::escaped,
};
use std::io;

/// A thread, a CPU's idle task or a coroutine.
#[derive(Clone, Debug, Default)]
pub(crate) struct Task {
    /// Tells it from the trace's other tasks, whose ids may be the same. Counts from 0.
    pub(crate) serial: u64,
    pub(crate) tid: u32,
    /// Its process, or failing that `tid`.
    pub(crate) pid: u32,
    /// Its latest name.
    pub(crate) name: String,
    /// Where its latest event was, if that was the kernel's.
    pub(crate) cpu: Option<u32>,
}

impl Task {
    /// `name-tid`, safe to print.
    pub(crate) fn label(&self) -> String {
        format!("{}-{}", escaped(&self.name), self.tid)
    }
}

/// How the selection treats a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sight {
    Shown,
    /// Calls inside it may be shown.
    Outside,
    /// It is below a chosen function, but in another task or at another time than those chosen.
    Passed,
    /// It counts as its caller's own time, with all that is inside it.
    Hidden,
}

/// A call that has begun.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Frame {
    pub(crate) named: Named,
    pub(crate) start: u64,
    /// How far to indent it.
    pub(crate) level: u32,
    /// For the visitor's own use.
    pub(crate) tag: u32,
    /// No enclosing call is of the same function.
    pub(crate) is_outermost: bool,
    /// It began before the trace did, and `start` is only when it was first known.
    pub(crate) is_inherited: bool,
    /// Calls enclose it whose entries are missing.
    pub(crate) is_rootless: bool,
    /// The error of a captured tree arose here.
    pub(crate) is_origin: bool,
    pub(crate) sight: Sight,
    /// The depth in its record.
    pub(crate) depth: u32,
    /// The time in the calls that it made, and how much of that was sleep.
    pub(crate) children: u64,
    pub(crate) children_sleep: u64,
    pub(crate) own_sleep: u64,
}

impl Frame {
    #[inline(always)]
    pub(crate) fn new(named: Named, start: u64, depth: u32, (sight, level): (Sight, u32)) -> Self {
        Self {
            named,
            start,
            level,
            tag: 0,
            is_outermost: false,
            is_inherited: false,
            is_rootless: false,
            is_origin: false,
            sight,
            depth,
            children: 0,
            children_sleep: 0,
            own_sleep: 0,
        }
    }

    /// Whether a return at `depth` from this function, or from an unnamed one, is its own.
    #[inline(always)]
    pub(crate) fn is(&self, depth: u32, named: Option<Named>) -> bool {
        self.depth == depth && named.is_none_or(|named| named.function == self.named.function)
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Returned,
    /// By an exception or a `longjmp`.
    Unwound,
    /// Its task ended, or ran another program.
    NeverReturned,
    /// This signal killed its task.
    Killed(i32),
    /// The trace ended first.
    Unfinished,
    /// Its return may be among lost events.
    Lost,
}

impl Fate {
    /// Whether the call's duration is all of it. If not, it runs up to the last event that was
    /// certainly inside the call.
    pub(crate) fn is_complete(self) -> bool {
        !matches!(self, Self::Unfinished | Self::Lost)
    }

    pub(crate) fn remark(self) -> Option<&'static str> {
        match self {
            Self::Returned => None,
            Self::Unwound => Some("unwound"),
            Self::NeverReturned | Self::Killed(_) => Some("never returned"),
            Self::Unfinished => Some("still open at the end"),
            Self::Lost => Some("end not recorded"),
        }
    }
}

/// The end of a call. Times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ending {
    pub(crate) fate: Fate,
    pub(crate) time: u64,
    pub(crate) duration: u64,
    /// Running, and not in the calls that it made.
    pub(crate) own: u64,
    /// Off the CPU, and not in the calls that it made.
    pub(crate) own_sleep: u64,
    /// Off the CPU, at any depth.
    pub(crate) sleep: u64,
    pub(crate) value: Option<u64>,
}

/// What a call was given.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Arguments<'a> {
    /// Empty if they were not recorded.
    Registers(&'a [u64]),
    /// As ftrace printed them.
    Text(&'a str),
}

/// What is neither the beginning of a call nor its end.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Remark<'a> {
    /// A call seen by the `function` tracer, which knows no duration.
    Hit {
        callee: Named,
        caller: Option<Named>,
        arguments: Arguments<'a>,
    },
    /// The return of a call whose entry is missing.
    Return {
        named: Option<Named>,
        value: Option<u64>,
    },
    Marker(&'a str),
    /// The functions on the stack, the innermost first.
    Stack(&'a [Named]),
    /// This many calls were not traced.
    Skipped(u64),
    /// Some of the task's events may be missing here.
    Gap,
}

/// Whose event it is.
#[derive(Clone, Copy)]
pub(crate) struct Scene<'a> {
    pub(crate) task: &'a Task,
    pub(crate) names: &'a Names,
}

/// Takes the selected calls of a trace. `parent` is the enclosing call, if that is selected too.
pub(crate) trait Visitor {
    /// Whether different tasks' events must come in order of time, which is slower.
    const NEEDS_ORDER: bool = false;

    fn enter(&mut self, _: Scene, _: &mut Frame, _parent: Option<&Frame>, _: Arguments) {}
    fn leave(&mut self, _: Scene, _: &Frame, _parent: Option<&Frame>, _: &Ending) {}
    fn remark(&mut self, _: Scene, _time: u64, _level: u32, _: Remark) {}
    /// So many events are missing from a CPU, or from a user thread, after `time`.
    fn lost(&mut self, _cpu: Option<u32>, _time: u64, _events: u64) {}
    /// Says, safe to print, that a function's calls are missing from about `time` on.
    fn muted(&mut self, _time: u64, _text: &str) {}
    /// The task has no more events.
    fn task_ended(&mut self, _: Scene) {}
    /// The trace has no more events.
    fn finish(&mut self) {}
    /// Called now and then. An error ends the reading.
    fn check(&mut self) -> io::Result<()> {
        Ok(())
    }
}
