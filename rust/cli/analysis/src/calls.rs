// SPDX-License-Identifier: MIT OR Apache-2.0

//! Calls as every [`Visitor`] sees them, whatever the input: properly nested in each task, each
//! with a beginning, an end and the reason for that end.

use crate::{
    call_graph::SelectedGraph,
    delays::Delays,
    names::{FunctionRef, Names},
    schedule::{SchedEvent, TreeWait},
    selection::Selection,
    show::escaped,
    trace_events::TraceEvent,
    values::Recorded,
};
use anyhow::{bail, Result};
use rftrace_file::Recording;
use rftrace_format::account::Times;
use std::io;

/// A thread, a CPU's idle task or a coroutine.
#[derive(Clone, Debug, Default)]
pub(crate) struct Task {
    /// Unique in the trace, unlike the ids, which the kernel reuses. Counts from 0.
    pub(crate) serial: u64,
    /// Its first id: in the recorder's pid namespace, if it has one there.
    pub(crate) tid: u32,
    /// Its process, or failing that `tid`.
    pub(crate) pid: u32,
    /// Its thread and process in the initial namespace, if the ids above are the recorder's.
    pub(crate) global_ids: Option<(u32, u32)>,
    /// It has no id in the recorder's pid namespace, and another task has its `tid` there.
    pub(crate) is_shadowed: bool,
    /// Whether it leads its process, if an `exec` has changed that.
    pub(crate) leads: Option<bool>,
    /// Its latest name, or its last where that is known in advance.
    pub(crate) name: String,
    /// The CPU of its latest event; `None` after an event in user code.
    pub(crate) cpu: Option<u32>,
}

impl Task {
    /// Whether its process goes by its name.
    pub(crate) fn is_leader(&self) -> bool {
        self.leads.unwrap_or(self.pid == self.tid)
    }

    /// `name-tid`, safe to print.
    pub(crate) fn label(&self) -> String {
        [&escaped(&self.name), itoa::Buffer::new().format(self.tid)].join("-")
    }
}

/// How the selection treats a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Visibility {
    Shown,
    /// The call is outside the chosen functions, but one that it makes may be shown.
    Outside,
    /// The call is inside a chosen function, but its task or its time is not chosen.
    Deselected,
    /// The call, with all that is inside it, counts as its caller's self time.
    Hidden,
}

/// Whether a call is shown, and how far it is indented.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub(crate) visibility: Visibility,
    pub(crate) level: u32,
}

impl Placement {
    /// Shown, directly inside `parent`.
    #[inline(always)]
    pub(crate) fn shown_in(parent: Option<&OpenCall>) -> Self {
        Self {
            visibility: Visibility::Shown,
            level: parent.map_or(0, |parent| parent.level + 1),
        }
    }
}

/// The context that a call runs in. Each can be interrupted by the later ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum IrqContext {
    Task,
    Preemption,
    Softirq,
    Hardirq,
    Nmi,
}

/// A frame of a task's stack: a call that has begun and not yet ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OpenCall {
    pub(crate) func: FunctionRef,
    pub(crate) start: u64,
    /// How far to indent it.
    pub(crate) level: u32,
    /// For the visitor's own use.
    pub(crate) tag: u32,
    /// No enclosing call is of the same function.
    pub(crate) is_outermost: bool,
    /// The call began before the trace, and was found on the stack at `start`.
    pub(crate) is_backfilled: bool,
    /// The entries of the calls around it are missing.
    pub(crate) has_unknown_callers: bool,
    /// The error of a captured tree arose here.
    pub(crate) is_origin: bool,
    pub(crate) visibility: Visibility,
    /// The depth in its record.
    pub(crate) depth: u32,
    pub(crate) context: IrqContext,
    /// The call is an interrupt of the enclosing one, and not its callee.
    pub(crate) is_interrupt: bool,
    /// The call has slept or been interrupted, and so has an entry in `Stack::delayed`.
    pub(crate) is_delayed: bool,
    /// The task has a record other than a call since this one's latest entry or exit, so its entry
    /// in `Stack::delayed` holds an `Interval`.
    pub(crate) has_interval: bool,
    /// The elapsed time of the calls that it made, and how much of that was tracing.
    pub(crate) children: u64,
    pub(crate) children_tracing: u64,
    /// `Stack::tracing` at its entry.
    pub(crate) earlier_tracing: u64,
}

impl OpenCall {
    #[inline(always)]
    pub(crate) fn new(func: FunctionRef, start: u64, depth: u32, placement: Placement) -> Self {
        Self {
            func,
            start,
            level: placement.level,
            tag: 0,
            is_outermost: false,
            is_backfilled: false,
            has_unknown_callers: false,
            is_origin: false,
            visibility: placement.visibility,
            depth,
            context: IrqContext::Task,
            is_interrupt: false,
            is_delayed: false,
            has_interval: false,
            children: 0,
            children_tracing: 0,
            earlier_tracing: 0,
        }
    }

    pub(crate) fn placement(&self) -> Placement {
        Placement {
            visibility: self.visibility,
            level: self.level,
        }
    }

    /// Whether a return at `depth` from `func` ends this call. A bare brace in ftrace's text has no
    /// `func`.
    #[inline(always)]
    pub(crate) fn is(&self, depth: u32, func: Option<FunctionRef>) -> bool {
        self.depth == depth && func.is_none_or(|func| func.function == self.func.function)
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndReason {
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

impl EndReason {
    /// Whether the call's end is known. If not, its duration runs up to the last event that was
    /// certainly inside it.
    pub(crate) fn is_complete(self) -> bool {
        !matches!(self, Self::Running | Self::Unfinished | Self::Lost)
    }

    pub(crate) fn description(self) -> Option<&'static str> {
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
#[derive(Clone, Debug)]
pub(crate) struct CallEnd {
    pub(crate) reason: EndReason,
    pub(crate) time: u64,
    /// From entry to return. Sleep counts as blocked where the trace does not show the wakeup.
    pub(crate) times: Times,
    /// The part of `times` outside its callees. Its running time is the self time.
    pub(crate) own: Times,
    /// What kept the call itself from running.
    pub(crate) delays: Delays,
    pub(crate) value: Option<u64>,
    /// The words of a result that a register does not hold.
    pub(crate) fetched_result: Option<Box<[u64]>>,
}

impl CallEnd {
    /// The time from entry to return, without the cost of tracing.
    #[inline(always)]
    pub(crate) fn duration(&self) -> u64 {
        self.times.total()
    }
}

/// A call's arguments.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Arguments<'a> {
    /// Empty if they were not recorded.
    Registers(&'a [u64]),
    /// With fetched values, and the time of the call.
    Fetched(&'a (Recorded<'a>, u64)),
    /// As ftrace printed them.
    Text(&'a str),
}

impl<'a> Arguments<'a> {
    pub(crate) fn of(fetched: &'a (Recorded<'a>, u64)) -> Self {
        match fetched.0.values {
            [] => Self::Registers(fetched.0.registers),
            _ => Self::Fetched(fetched),
        }
    }
}

/// An event without a duration.
#[derive(Clone, Copy, Debug)]
pub(crate) enum InstantEvent<'a> {
    /// A call seen by the `function` tracer, which knows no duration.
    Function {
        callee: FunctionRef,
        caller: Option<FunctionRef>,
        arguments: Arguments<'a>,
    },
    /// The return of a call whose entry is missing.
    UnmatchedReturn {
        func: Option<FunctionRef>,
        value: Option<u64>,
    },
    Marker(&'a str),
    /// One of the kernel's trace events. Its time can be before that of the task's latest call.
    Trace(TraceEvent<'a>),
    /// The functions on the stack, the innermost first.
    Stack(&'a [FunctionRef]),
    /// This many calls were not traced.
    Skipped(u64),
    /// Some of the task's events may be missing here.
    Gap,
}

/// What a visitor needs to describe an event: its task, and the names of functions.
#[derive(Clone, Copy)]
pub(crate) struct TaskContext<'a> {
    pub(crate) task: &'a Task,
    pub(crate) names: &'a Names,
}

/// The error for an output that a call graph cannot give.
pub(crate) const NO_TIMELINE: &str = "it holds a call graph, which has sums but no single calls and no timeline; \
    report, diff, replay without --flat, --time or --no-fold, and the formats svg, folded, pprof and dot can show it";

/// Takes the selected calls of a trace. `parent` is the enclosing call, if that is selected too.
pub(crate) trait Visitor {
    /// Whether different tasks' events must come in order of time, which is slower.
    const NEEDS_ORDER: bool = false;
    /// Whether it takes the scheduler's events and the waits of trees.
    const NEEDS_SCHED: bool = false;

    /// Whether it prints a task's name before the task ends. It then gets each task's last name and
    /// its process from the start, at the price of reading the trace twice.
    fn names_tasks(&self) -> bool {
        false
    }

    /// Comes before the events of a trace file.
    fn begin(&mut self, _: &Recording, _: &Names, _: &Selection) {}
    /// The selected time begins, in a trace with the scheduler's records. No CPU's task is known yet.
    fn begin_schedule(&mut self, _time: u64) {}
    fn sched_event(&mut self, _: TaskContext, _time: u64, _: SchedEvent) {}
    /// Comes after the calls of its tree.
    fn tree_wait(&mut self, _: TaskContext, _: &TreeWait) {}

    /// Comes just before [`Self::enter`], for an outermost call whose stack was recorded. The stack
    /// begins with the call's own function.
    fn callers(&mut self, cx: TaskContext, call: &mut OpenCall, stack: &[FunctionRef]) {
        self.instant_event(cx, call.start, call.level, InstantEvent::Stack(stack));
    }
    fn enter(
        &mut self,
        _: TaskContext,
        _: &mut OpenCall,
        _parent: Option<&OpenCall>,
        _: Arguments,
    ) {
    }
    fn leave(&mut self, _: TaskContext, _: &OpenCall, _parent: Option<&OpenCall>, _: &CallEnd) {}
    fn instant_event(&mut self, _: TaskContext, _time: u64, _level: u32, _: InstantEvent) {}
    /// So many events are missing from a CPU, or from a user thread, after `time`.
    fn lost(&mut self, _cpu: Option<u32>, _time: u64, _events: u64) {}
    /// A hot function was muted at about `time`. `text` says so, and is safe to print.
    fn muted(&mut self, _time: u64, _text: &str) {}
    /// The task has no more events.
    fn task_ended(&mut self, _: TaskContext) {}
    /// Takes a file's call graph, in place of all events. A visitor that needs single calls refuses.
    fn call_graph(&mut self, _: &SelectedGraph, _: &Names) -> Result<()> {
        bail!(NO_TIMELINE)
    }

    /// The trace has no more events.
    fn finish(&mut self) {}
    /// Called now and then. An error ends the reading.
    fn check(&mut self) -> io::Result<()> {
        Ok(())
    }
}
