// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The planner: from an instance's settings to what it needs of the kernel.
//!
//! A [`Plan`] depends on the settings alone, never on the order in which they were written. The
//! module's `apply` gets what a new plan needs, and then lets go of what only the old one did.

use super::{
    events::EventSet,
    features::KernelFeatures,
    input::InputError,
    options::TraceOption,
    settings::{CaptureAction, Config, Setting, TaskList, TraceClock, Tracer},
    tiers::HotAction,
};
use crate::probe::flags::TraceFlags;

/// Which of the settings outside [`Config`] are in use.
#[derive(Clone, Copy, Debug, Default)]
pub struct ListsInUse {
    /// `set_ftrace_filter` names functions.
    pub filter: bool,
    /// `set_graph_function` does. A word that waits for its module counts, or loading that module
    /// would outdate the calibration.
    pub graph_function: bool,
    /// `set_graph_notrace` does, likewise.
    pub graph_notrace: bool,
    /// `set_fetch` gives some function a program.
    pub programs: bool,
    /// One of those can hide its call, as `set_graph_notrace` does.
    pub fetch_conditions: bool,
    /// Each of [`TaskList::ALL`] names tasks.
    pub tasks: [bool; TaskList::ALL.len()],
    /// `set_cgroup` or `set_comm` is not clear.
    pub cgroup_or_comm: bool,
    /// `tracing_cpumask` leaves out a CPU.
    pub cpumask: bool,
    /// Some function has a `stacktrace` trigger.
    pub stack_triggers: bool,
    /// Some function has a `snapshot` trigger.
    pub snapshot_triggers: bool,
}

/// The groups of tracepoints that need a probe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tracepoints {
    /// Forks, execs, renames and moves between cgroups.
    pub task_changes: bool,
    /// Context switches.
    pub switches: bool,
    /// Wakeups, interrupts and preemptions.
    pub wakeups_and_interrupts: bool,
    /// System calls, signals and io_uring's completions.
    pub errors: bool,
    /// The trace events, which each have a probe of their own.
    pub events: EventSet,
}

/// A tracer, and the flags that change what its calls cost. A calibration holds for one of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CostBasis {
    /// The tracer.
    pub tracer: Tracer,
    /// Some of [`TraceFlags::CHANGE_COST`].
    pub flags: TraceFlags,
    /// Whether the cost is taken out of durations. If not, it serves only muting.
    pub is_subtracted: bool,
}

/// What some settings need. The default is the plan of the default settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The flags for callbacks.
    pub flags: TraceFlags,
    /// The tracepoints to probe.
    pub tracepoints: Tracepoints,
    /// The bitmaps of the task lists.
    pub needs_task_lists: bool,
    /// A clock of tracing's cost for each task, by which `tracing_thresh` is corrected.
    pub needs_tracing_clocks: bool,
    /// The spare buffers, since a callback may take a snapshot.
    pub needs_snapshot: bool,
    /// What to calibrate, if the cost of tracing is subtracted or muting needs it.
    pub calibration: Option<CostBasis>,
}

impl Plan {
    /// Works out the plan, unless the kernel cannot do what the settings ask.
    pub fn new(
        config: &Config,
        lists: &ListsInUse,
        kernel: KernelFeatures,
    ) -> Result<Self, InputError> {
        let (tracer, flags) = (config.current_tracer, flags(config, lists));
        if flags.has(TraceFlags::RETURN_VALUES) {
            kernel.require_return_values()?;
        }
        if flags.has(TraceFlags::GRAPH_ARGUMENTS) {
            kernel.require_graph_arguments()?;
        }

        let subtracts = config.options.has(TraceOption::SubtractOverhead) && tracer.uses_fgraph();
        // `function_graph`'s readers subtract for the calls that they see, and are told of the rest.
        let graph_subtracts_under =
            |some: TraceFlags| subtracts && tracer == Tracer::FunctionGraph && flags.has(some);
        let mutes = flags.has(TraceFlags::MUTING) && tracer.uses_fgraph();
        let needs_task_lists = lists.tasks.contains(&true);
        let records_sched = config.options.has(TraceOption::RecordSched);
        let accounts_time = records_sched || tracer.has_shadow_stacks();
        Ok(Self {
            flags,
            tracepoints: Tracepoints {
                task_changes: needs_task_lists || lists.cgroup_or_comm || records_sched,
                switches: accounts_time
                    || flags.has(TraceFlags::NO_SLEEP | TraceFlags::MUTING)
                    || graph_subtracts_under(TraceFlags::HIDE_CALLS),
                wakeups_and_interrupts: accounts_time,
                errors: config.options.has(TraceOption::RecordErrors),
                events: config.events,
            },
            needs_task_lists,
            needs_tracing_clocks: graph_subtracts_under(TraceFlags::THRESHOLD),
            needs_snapshot: lists.snapshot_triggers
                || config.capture_action == CaptureAction::Snapshot,
            calibration: (subtracts || mutes).then_some(CostBasis {
                is_subtracted: subtracts,
                tracer,
                flags: flags & TraceFlags::CHANGE_COST,
            }),
        })
    }

    /// The flags for the time in which the sites change from `old`'s to this plan's. Most new flags
    /// wait for their sites, but a tracer's very first calls must be backfilled and meet their conditions, and either set of
    /// triggers may unwind. The clock changes only together with clearing the buffers.
    pub fn flags_while_patching(&self, old: &Self) -> TraceFlags {
        let early = TraceFlags::BACKFILL | TraceFlags::FETCH | TraceFlags::STACK_TRIGGERS;
        let late = TraceFlags::MONOTONIC | TraceFlags::STACK_TRIGGERS;
        (self.flags & (old.flags | early)) | (old.flags & late)
    }

    /// Whether the instance may enter the recursion guard, which others must then ask about.
    pub fn uses_guard(&self) -> bool {
        self.flags.has(TraceFlags::USES_GUARD) || self.calibration.is_some()
    }
}

impl Config {
    /// The same, without the settings whose plan has the kernel call the instance.
    #[must_use]
    pub fn stopped(self) -> Self {
        Self {
            current_tracer: Tracer::Nop,
            hot_action: HotAction::Off,
            events: EventSet::default(),
            options: (self.options)
                .with(TraceOption::RecordSched, false)
                .with(TraceOption::RecordErrors, false)
                .with(TraceOption::SleepTime, true),
            ..self
        }
    }
}

fn flags(config: &Config, lists: &ListsInUse) -> TraceFlags {
    let is_on = |option| config.options.has(option);
    let tracer = config.current_tracer;
    let backfills = tracer.has_shadow_stacks()
        || (tracer == Tracer::FunctionGraph && is_on(TraceOption::GraphEarlier));
    let records_stacks = match tracer {
        Tracer::FunctionGraph => is_on(TraceOption::GraphStack),
        Tracer::CallGraph | Tracer::Capture => false,
        // Unwinding at every call of every function can leave a machine no time for anything else.
        Tracer::Function | Tracer::Nop => is_on(TraceOption::StackTrace) && lists.filter,
    };
    let fetches = lists.programs && tracer != Tracer::CallGraph;
    let settings = [
        (TraceFlags::CPU_MASK, lists.cpumask),
        (TraceFlags::CGROUP_OR_COMM, lists.cgroup_or_comm),
        (TraceFlags::FOLLOW_FORKS, is_on(TraceOption::FunctionFork)),
        (
            TraceFlags::MONOTONIC,
            config.trace_clock == TraceClock::Mono,
        ),
        (TraceFlags::STACK_TRIGGERS, lists.stack_triggers),
        (TraceFlags::STACKS, records_stacks),
        (TraceFlags::ARGUMENTS, is_on(TraceOption::Arguments)),
        (TraceFlags::DEPTH_LIMIT, config.max_graph_depth != 0),
        (TraceFlags::GRAPH_ROOTS, lists.graph_function),
        (
            TraceFlags::GRAPH_NOTRACE,
            lists.graph_notrace || (fetches && lists.fetch_conditions),
        ),
        (TraceFlags::FETCH, fetches),
        (TraceFlags::NO_IRQS, !is_on(TraceOption::GraphIrqs)),
        (TraceFlags::THRESHOLD, config.tracing_thresh != 0),
        (TraceFlags::NO_SLEEP, !is_on(TraceOption::SleepTime)),
        (TraceFlags::RETURN_VALUES, is_on(TraceOption::GraphRetval)),
        (
            TraceFlags::GRAPH_ARGUMENTS,
            is_on(TraceOption::GraphArguments),
        ),
        // Trees have no room for flags, so their tracers keep the fast path.
        (
            TraceFlags::GRAPH_CONTEXT,
            is_on(TraceOption::LatencyFormat) && !tracer.has_shadow_stacks(),
        ),
        (
            TraceFlags::RETURN_ADDRESSES,
            is_on(TraceOption::GraphRetaddr) && tracer != Tracer::CallGraph,
        ),
        (TraceFlags::MUTING, config.hot_action == HotAction::Mute),
        (TraceFlags::BACKFILL, backfills),
        (TraceFlags::SHADOW_STACKS, tracer.has_shadow_stacks()),
    ];
    let tasks = TaskList::ALL
        .map(TaskList::flag)
        .into_iter()
        .zip(lists.tasks);
    let set = settings
        .into_iter()
        .chain(tasks)
        .filter(|&(_, is_set)| is_set);
    set.fold(TraceFlags::default(), |all, (flag, _)| all | flag)
}

/// What has led to a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A write to this setting's file. Some act even if the value stays.
    Write(Setting),
    /// A list of functions, a tier or the loaded modules have changed.
    Functions,
    /// The call graph is to start afresh.
    ResetCallGraph,
    /// Anything else.
    Other,
}

/// What a change does once, besides bringing in a new [`Plan`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// The sites are selected again. `nop` has none, and so needs no memory.
    pub selects_sites: bool,
    /// Another tracer takes over, and the live buffers are cleared.
    pub switches_tracer: bool,
    /// Another `hot_action` takes over, with an empty history.
    pub switches_hot_action: bool,
    /// The tracer starts again, knowing of no open call.
    pub restarts_tracer: bool,
    /// The call graph is dropped. `call_graph` gets an empty one.
    pub resets_call_graph: bool,
    /// All that has a timestamp is cleared.
    pub resets_clock: bool,
}

impl Effects {
    /// The effects of going from the `old` settings to the `new`.
    pub fn of(cause: Cause, old: &Config, new: &Config) -> Self {
        let tracer = new.current_tracer;
        let switches_tracer = tracer != old.current_tracer;
        let resets_clock = cause == Cause::Write(Setting::TraceClock);
        let resets_call_graph = resets_clock
            || cause == Cause::ResetCallGraph
            || (tracer == Tracer::CallGraph
                && (switches_tracer || cause == Cause::Write(Setting::CallGraphSize)));
        let switches_hot_action = new.hot_action != old.hot_action;
        Self {
            selects_sites: tracer != Tracer::Nop
                && (cause == Cause::Functions
                    || switches_hot_action
                    || old.current_tracer == Tracer::Nop),
            switches_tracer,
            switches_hot_action,
            restarts_tracer: switches_tracer
                || (tracer == Tracer::CallGraph && resets_call_graph)
                || (tracer.has_shadow_stacks() && cause == Cause::Write(Setting::InFlightSize)),
            resets_call_graph,
            resets_clock,
        }
    }
}
