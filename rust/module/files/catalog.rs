// SPDX-License-Identifier: GPL-2.0-only

//! Every file: its name, its behaviour and its line in `README`.

use super::{lists, settings::*, tiers, Declaration, Kind, ListId, Node, View};
use crate::{buffers::Role, recorder::TaskList, session::FunctionList, storage::Text};
use kernel::prelude::*;
use rftrace_core::config::options::TraceOption;

const fn file(name: &'static str, kind: Kind, help: &'static str) -> Declaration {
    Declaration { name, kind, help }
}

const fn functions(list: FunctionList, help: &'static str) -> Declaration {
    file(list.file(), Kind::List(ListId::Functions(list)), help)
}

const fn tasks(name: &'static str, list: TaskList, help: &'static str) -> Declaration {
    file(name, Kind::List(ListId::Tasks(list)), help)
}

const TRACE: Declaration = file(
    "trace",
    Kind::Trace(Role::Live),
    "What the buffers hold; truncate to clear: echo > trace",
);
const TRACE_PIPE: Declaration = file(
    "trace_pipe",
    Kind::Pipe,
    "Like trace, but consumes events and waits for more",
);
const BUFFER_SIZE_KB: Declaration = file(
    "buffer_size_kb",
    Kind::Value(show_buffer_size, store_buffer_size),
    "How many kilobytes of events each CPU holds",
);
const CALL_GRAPH: Declaration = file(
    "call_graph",
    Kind::CallGraph(View::Tree),
    "The call_graph tracer's tree; truncate to reset",
);
const FOLDED: Declaration = file(
    "call_graph_folded",
    Kind::CallGraph(View::Folded),
    "Its stacks with their time on a CPU, for flame graphs",
);
const FOLDED_SLEEP: Declaration = file(
    "call_graph_folded_sleep",
    Kind::CallGraph(View::FoldedSleep),
    "The same with their time off it",
);
const FUNCTION_STATS: Declaration = file(
    "function_stats",
    Kind::CallGraph(View::Functions),
    "Its figures for each function",
);

pub(super) const TOP: &[Declaration] = &[
    file("README", Kind::Text(show_readme), "This text"),
    TRACE,
    TRACE_PIPE,
    file(
        "snapshot",
        Kind::Trace(Role::Snapshot),
        "1 moves the buffers' content here, 2 clears it, 0 frees it",
    ),
    file(
        "trace_marker",
        Kind::Marker,
        "What is written here appears in the trace",
    ),
    file(
        "tracing_on",
        Kind::Value(show_tracing_on, store_tracing_on),
        "0 pauses recording, 1 resumes it",
    ),
    file(
        "available_tracers",
        Kind::Text(show_available_tracers),
        "The choices for current_tracer",
    ),
    file(
        "current_tracer",
        Kind::Value(show_tracer, store_tracer),
        "What is recorded; changing it clears the buffers",
    ),
    file(
        "available_filter_functions",
        Kind::Text(lists::show_available),
        "The functions that can be traced",
    ),
    file(
        "function_table",
        Kind::Text(lists::show_table),
        "Their addresses and lifetimes, for naming what is in raw pages",
    ),
    functions(
        FunctionList::Traced,
        "Trace only these functions; also takes commands",
    ),
    functions(FunctionList::Untraced, "Never trace these functions"),
    functions(
        FunctionList::GraphRoots,
        "Graph only these functions and what they call",
    ),
    functions(
        FunctionList::GraphMuted,
        "Graph neither these functions nor what they call",
    ),
    tasks(
        "set_ftrace_pid",
        TaskList::Threads,
        "Trace only the threads with these ids",
    ),
    tasks(
        "set_ftrace_notrace_pid",
        TaskList::ExcludedThreads,
        "Never trace the threads with these ids",
    ),
    tasks(
        "set_process",
        TaskList::Processes,
        "Trace only these processes, with all their threads",
    ),
    file(
        "set_cgroup",
        Kind::Path(show_cgroup, store_cgroup),
        "Trace only the tasks in or below this v2 cgroup",
    ),
    file(
        "tracing_cpumask",
        Kind::Mask(show_cpumask, store_cpumask),
        "Record only on these CPUs, in hexadecimal",
    ),
    file(
        "max_graph_depth",
        Kind::Value(show_max_depth, store_max_depth),
        "How many levels of calls to follow; 0 for all",
    ),
    file(
        "tracing_thresh",
        Kind::Value(show_threshold, store_threshold),
        "Graph only the returns of calls of this many microseconds",
    ),
    BUFFER_SIZE_KB,
    CALL_GRAPH,
    FOLDED,
    FOLDED_SLEEP,
    FUNCTION_STATS,
    file(
        "call_graph_size_kb",
        Kind::Value(show_bound, store_bound),
        "How many kilobytes each CPU's tree has; changing it resets",
    ),
    file(
        "capture_when",
        Kind::List(ListId::Conditions),
        "Which calls capture keeps: slower_than 5ms, error, errno ENOENT",
    ),
    file(
        "capture_action",
        Kind::Value(show_capture_action, store_capture_action),
        "What it does after keeping one: none, snapshot or traceoff",
    ),
    file(
        "capture_tree_kb",
        Kind::Value(show_tree_size, store_tree_size),
        "How many kilobytes one tree may have, at 32 bytes a call, before it is folded",
    ),
    file(
        "capture_running",
        Kind::Value(show_capture_running, store_capture_running),
        "Write new or all to store the trees of slow calls that are still running",
    ),
    file(
        "capture_stats",
        Kind::Text(show_capture_stats),
        "How many calls it has judged, kept, and had no room for",
    ),
    file(
        "in_flight_size_kb",
        Kind::Value(show_bound, store_bound),
        "Kilobytes for each CPU's open calls; it grows with the work unless set below 2048",
    ),
    file(
        "hot_action",
        Kind::Value(tiers::show_action, tiers::store_action),
        "off; mute hot, short functions; or promote hot ones from counting to tracing",
    ),
    file(
        "hot_threshold",
        Kind::Value(tiers::show_threshold, tiers::store_threshold),
        "How many calls make a function hot",
    ),
    file(
        "hot_shorter_than_ns",
        Kind::Value(tiers::show_shorter_than, tiers::store_shorter_than),
        "The mean duration below which a hot function is muted",
    ),
    file(
        "hot_functions",
        Kind::Text(tiers::show_functions),
        "The functions that have changed tier, when, and their counts",
    ),
    file(
        "overhead",
        Kind::Text(show_overhead),
        "What subtract-overhead takes out for each kind of call, in 256ths of a nanosecond",
    ),
    file(
        "trace_clock",
        Kind::Value(show_clock, store_clock),
        "local, or mono for CLOCK_MONOTONIC; changing it clears the buffers",
    ),
    file(
        "trace_options",
        Kind::Value(show_options, store_options),
        "Write OPTION to turn it on, noOPTION to turn it off",
    ),
    file(
        "changes",
        Kind::Text(show_changes),
        "How often a setting was changed or the trace cleared while recording, and which last",
    ),
    file(
        "error_log",
        Kind::Log(show_errors, clear_errors),
        "Why the latest writes were refused; truncate to clear",
    ),
];

pub(super) const OPTIONS: &[Declaration] = &{
    let mut files = [TRACE; TraceOption::ALL.len()];
    let mut index = 0;
    while index < files.len() {
        let switch = TraceOption::ALL[index];
        files[index] = file(
            switch.name(),
            Kind::Value(show_option, store_option),
            switch.help(),
        );
        index += 1;
    }
    files
};

pub(super) const PER_CPU: &[Declaration] = &[
    TRACE,
    TRACE_PIPE,
    file(
        "trace_pipe_raw",
        Kind::RawPipe,
        "Like trace_pipe, but in binary pages of 4096 bytes",
    ),
    file(
        "stats",
        Kind::Text(show_stats),
        "How many events are held, consumed and lost",
    ),
    BUFFER_SIZE_KB,
    CALL_GRAPH,
    FOLDED,
    FOLDED_SLEEP,
    FUNCTION_STATS,
];

/// Scripts look for `accepts: ... glob-matching-pattern` to learn that globs work.
const LIST_SYNTAX: &str = "
A list takes words. > replaces it, >> adds to it, and !WORD removes from it.
A list of functions
  accepts: a name, a line number of available_filter_functions, or a glob-matching-pattern
  then :mod:MODULE for one module's functions, also before it is loaded
  or, in set_ftrace_filter, :COMMAND[:COUNT] with traceon, traceoff, stacktrace or snapshot";

fn show_readme(_: &Node, text: &mut Text) -> Result {
    text.line(format_args!("rftrace: a function and call-graph tracer"))?;
    for (title, declarations) in [
        ("Files", TOP),
        ("In options/, each 0 or 1", OPTIONS),
        ("In per_cpu/cpuN/, for that CPU alone", PER_CPU),
    ] {
        text.line(format_args!("\n{title}:"))?;
        for Declaration { name, help, .. } in declarations {
            text.line(format_args!("  {name:28}- {help}"))?;
        }
    }
    text.line(format_args!("{LIST_SYNTAX}"))
}
