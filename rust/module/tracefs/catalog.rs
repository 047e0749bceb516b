// SPDX-License-Identifier: GPL-2.0-only

//! Every file: its name, its behaviour and its line in `README`. The settings, lists and options
//! come from their tables in `rftrace_core::config`.

use super::{call_graph::View, events, lists, settings::*, tiers, Node};
use crate::{failure::Failure, instance::buffers::Role, storage::Text};
use kernel::prelude::*;
use rftrace_core::config::{
    events::EventSet,
    options::TraceOption,
    settings::{List, Setting},
};

/// Prints a file's whole content.
type Show = fn(&Node, &mut Text) -> Result;
/// Takes the value that was written to a file.
type Store = fn(&Node, &[u8]) -> Result<(), Failure>;

/// How a file behaves.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Setting(Setting),
    Option(TraceOption),
    /// The `enable` file of these events.
    Enable(EventSet),
    /// Each open stages words, which take effect at the close.
    List(List),
    Text(Show),
    /// Each write is a value, which `Config` does not hold.
    Value(Show, Store),
    /// A value that can be long.
    Mask(Show, Store),
    /// A long value that truncating without a write makes empty.
    Path(Show, Store),
    ErrorLog,
    Trace(Role),
    /// Truncating the one for all CPUs resets them all.
    CallGraph(View),
    RawCallGraph,
    Marker,
    Pipe,
    RawPipe,
    RawTrace,
    StopOnClose,
}

#[derive(Clone, Copy)]
pub(super) struct Declaration {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    help: &'static str,
}

const fn file(name: &'static str, kind: Kind, help: &'static str) -> Declaration {
    Declaration { name, kind, help }
}

/// These are at the top for all CPUs, and in `per_cpu/cpuN/` for one.
#[rustfmt::skip]
const SHARED: &[Declaration] = &[
    file("trace", Kind::Trace(Role::Live),
        "What the buffers hold; truncate to clear: echo > trace"),
    file("trace_pipe", Kind::Pipe,
        "Like trace, but consumes events and waits for more"),
    file("buffer_size_kb", Kind::Value(show_buffer_size, store_buffer_size),
        "How many kilobytes of events each CPU holds"),
    file("call_graph", Kind::CallGraph(View::Tree),
        "The call_graph tracer's tree; truncate to reset"),
    file("call_graph_folded", Kind::CallGraph(View::Folded),
        "Its stacks with their time on a CPU, for flame graphs"),
    file("call_graph_folded_sleep", Kind::CallGraph(View::FoldedSleep),
        "The same with their time off it"),
    file("function_stats", Kind::CallGraph(View::Functions),
        "Its figures for each function"),
];

#[rustfmt::skip]
const TOP: &[Declaration] = &[
    file("set_cgroup", Kind::Path(show_cgroup, store_cgroup),
        "Trace only the tasks in or below this v2 cgroup"),
    file("set_comm", Kind::Path(show_comm, store_comm),
        "Trace only the tasks whose names match these globs, one on each line"),
    file("tracing_cpumask", Kind::Mask(show_cpumask, store_cpumask),
        "Record only on these CPUs, in hexadecimal"),
    file("tracing_on", Kind::Value(show_tracing_on, store_tracing_on),
        "0 pauses recording, 1 resumes it"),
    file("trace_options", Kind::Value(show_options, store_options),
        "Write OPTION to turn it on, noOPTION to turn it off"),
    file("stop_on_close", Kind::StopOnClose,
        "Hold it open for writing; the tracer stops when its last holder closes it or dies"),
    file("snapshot", Kind::Trace(Role::Snapshot),
        "1 moves the buffers' content here, 2 clears it, 0 frees it"),
    file("trace_marker", Kind::Marker,
        "What is written here appears in the trace"),
    file("call_graph_raw", Kind::RawCallGraph,
        "The call_graph tracer's exact sums, for rftrace extract"),
    file("capture_running", Kind::Value(show_capture_running, store_capture_running),
        "Write new or all to store the trees of slow calls that are still running"),
    file("capture_stats", Kind::Text(show_capture_stats),
        "How many calls capture has judged, kept, and had no room for"),
    file("hot_functions", Kind::Text(tiers::show_functions),
        "The functions that have changed tier, when, and their counts"),
    file("overhead", Kind::Text(show_overhead),
        "What subtract-overhead takes out for each kind of call, in 256ths of a nanosecond"),
    file("buffer_total_size_kb", Kind::Text(show_total_size),
        "The sum of the CPUs' buffer_size_kb"),
    file("available_tracers", Kind::Text(show_available_tracers),
        "The choices for current_tracer"),
    file("available_events", Kind::Text(events::show_available),
        "The choices for set_event"),
    file("available_filter_functions", Kind::Text(lists::show_available),
        "The functions that can be traced"),
    file("function_table", Kind::Text(lists::show_table),
        "Their addresses and lifetimes, for naming what is in raw pages"),
    file("symbol_table", Kind::Text(lists::show_untraceable),
        "The same for the code that cannot be traced"),
    file("features", Kind::Text(show_features),
        "What the module can do on this kernel, such as getting return values, or why not"),
    file("hook", Kind::Text(show_hook),
        "Whose trampoline the function sites call, rftrace's or ftrace's, and why"),
    file("changes", Kind::Text(show_changes),
        "How often a setting was changed or the trace cleared while recording, and which last"),
    file("error_log", Kind::ErrorLog,
        "Why the latest writes were refused; truncate to clear"),
    file("README", Kind::Text(show_readme),
        "This text"),
];

#[rustfmt::skip]
const PER_CPU: &[Declaration] = &[
    file("trace_raw", Kind::RawTrace,
        "Like trace, but in binary pages of 4096 bytes"),
    file("trace_pipe_raw", Kind::RawPipe,
        "Like trace_pipe, but in such pages"),
    file("stats", Kind::Text(show_stats),
        "How many events are held, consumed and lost"),
];

pub(super) fn top() -> impl Iterator<Item = Declaration> {
    let settings = Setting::ALL
        .iter()
        .map(|&it| file(it.name(), Kind::Setting(it), it.help()));
    let lists = List::ALL
        .iter()
        .map(|&(list, name, help)| file(name, Kind::List(list), help));
    let shared_and_settings = Iterator::chain(SHARED.iter().copied(), settings);
    Iterator::chain(
        shared_and_settings,
        Iterator::chain(lists, TOP.iter().copied()),
    )
}

pub(super) fn options() -> impl Iterator<Item = Declaration> {
    TraceOption::ALL
        .iter()
        .map(|&it| file(it.name(), Kind::Option(it), it.help()))
}

pub(super) fn enable(events: EventSet) -> Declaration {
    file(
        "enable",
        Kind::Enable(events),
        "1 records these events, 0 does not; reads X if only some are on",
    )
}

/// The files in the directory of a system or of an event.
pub(super) fn events(events: EventSet) -> impl Iterator<Item = Declaration> {
    let filter = Kind::Value(events::show_filter, events::store_filter);
    [enable(events), file("filter", filter, "Always none")].into_iter()
}

pub(super) fn per_cpu() -> impl Iterator<Item = Declaration> {
    Iterator::chain(SHARED.iter(), PER_CPU).copied()
}

/// Scripts look for `accepts: ... glob-matching-pattern` to learn that globs work.
const LIST_SYNTAX: &str = "
A list takes words. > replaces it, >> adds to it, and !WORD removes from it.
A list of functions
  accepts: a name, a line number of available_filter_functions, or a glob-matching-pattern
  then :mod:MODULE for one module's functions, also before it is loaded
  or, in set_ftrace_filter, :COMMAND[:COUNT] with traceon, traceoff, stacktrace or snapshot";

const INSTANCES: &str = "
mkdir instances/NAME makes another tracer, with files like these. rmdir removes it.";

fn show_readme(_: &Node, text: &mut Text) -> Result {
    text.line(format_args!("rftrace: a function and call-graph tracer"))?;
    show_help(text, "Files", top())?;
    show_help(text, "In options/, each 0 or 1", options())?;
    show_help(
        text,
        "In events/SYSTEM/ and events/SYSTEM/EVENT/",
        events(EventSet::default()),
    )?;
    show_help(text, "In per_cpu/cpuN/, for that CPU alone", per_cpu())?;
    text.line(format_args!("{LIST_SYNTAX}\n{INSTANCES}"))
}

fn show_help(text: &mut Text, title: &str, mut files: impl Iterator<Item = Declaration>) -> Result {
    text.line(format_args!("\n{title}:"))?;
    files.try_for_each(|Declaration { name, help, .. }| {
        text.line(format_args!("  {name:28}- {help}"))
    })
}
