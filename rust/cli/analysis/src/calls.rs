// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls as every reader sees them, whatever the input: properly nested in each task, each with a
//! beginning and an end, and with an honest account of how it ended.

use crate::{
    delays::Delays,
    names::{Named, Names},
    show::escaped,
};
use rftrace_format::account::Times;
use std::io;

/// A thread, a CPU's idle task or a coroutine.
#[derive(Clone, Debug, Default)]
pub(crate) struct Task {
    /// Tells it from the trace's other tasks, whose ids may be the same. Counts from 0.
    pub(crate) serial: u64,
    /// Its first id: in the recorder's pid namespace, if it has one there.
    pub(crate) tid: u32,
    /// Its process, or failing that `tid`.
    pub(crate) pid: u32,
    /// Its thread and process in the initial namespace, if the ids above are the recorder's.
    pub(crate) global_ids: Option<(u32, u32)>,
    /// Whether it leads its process, if an `exec` has changed that.
    pub(crate) leads: Option<bool>,
    /// Its latest name, or its last where that is known in advance.
    pub(crate) name: String,
    /// Where its latest event was, if that was the kernel's.
    pub(crate) cpu: Option<u32>,
}

impl Task {
    /// Whether its process goes by its name.
    pub(crate) fn is_leader(&self) -> bool {
        self.leads.unwrap_or(self.pid == self.tid)
    }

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

/// What a CPU is running. Each can be interrupted by the later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Context {
    Task,
    Preemption,
    Softirq,
    Hardirq,
    Nmi,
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
    pub(crate) context: Context,
    /// It has interrupted the enclosing call.
    pub(crate) is_interrupt: bool,
    /// It has slept or been interrupted. Its stack has the figures.
    pub(crate) is_delayed: bool,
    /// More than time has passed since its latest call event. Its stack has the details.
    pub(crate) has_interval: bool,
    /// The elapsed time of the calls that it made, and how much of that was tracing.
    pub(crate) children: u64,
    pub(crate) children_tracing: u64,
    /// Its stack's sum of the cost of tracing when it began.
    pub(crate) earlier_tracing: u64,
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
            context: Context::Task,
            is_interrupt: false,
            is_delayed: false,
            has_interval: false,
            children: 0,
            children_tracing: 0,
            earlier_tracing: 0,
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
    /// It was still running when the trace ended, and lasts until then.
    Running,
    /// The trace ended first, and does not tell whether the task was still there.
    Unfinished,
    /// Its return may be among lost events.
    Lost,
}

impl Fate {
    /// Whether the call's duration is all of it. If not, it runs up to the last moment that was
    /// certainly inside the call.
    pub(crate) fn is_complete(self) -> bool {
        !matches!(self, Self::Running | Self::Unfinished | Self::Lost)
    }

    pub(crate) fn remark(self) -> Option<&'static str> {
        match self {
            Self::Returned => None,
            Self::Unwound => Some("unwound"),
            Self::NeverReturned | Self::Killed(_) => Some("never returned"),
            Self::Running => Some("still running"),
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
    /// All of the call. Sleep that the trace cannot divide counts as blocked.
    pub(crate) times: Times,
    /// What is not in the calls that it made. The running time is its self time.
    pub(crate) own: Times,
    /// What kept the call itself from running.
    pub(crate) delays: Delays,
    pub(crate) value: Option<u64>,
}

impl Ending {
    /// The time from entry to return, without the cost of tracing.
    #[inline(always)]
    pub(crate) fn duration(&self) -> u64 {
        self.times.total()
    }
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

    /// Whether it names a task before that has ended. It then gets each task's last name and its
    /// process from the start, at the price of reading the trace twice.
    fn names_tasks(&self) -> bool {
        false
    }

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
