// SPDX-License-Identifier: MIT OR Apache-2.0

//! All of rftrace's settings, and their defaults.

use super::{Result, DEFAULT_BUFFER_KB, RFTRACE};

/// As `trace_options` lists them after a load.
pub const DEFAULT_OPTIONS: [&str; 25] = [
    "print-parent",
    "nosym-offset",
    "overwrite",
    "irq-info",
    "nofunction-fork",
    "nopause-on-trace",
    "nofunc_stack_trace",
    "nofunc-args",
    "nofunc-no-repeats",
    "funcgraph-cpu",
    "funcgraph-overhead",
    "nofuncgraph-proc",
    "funcgraph-duration",
    "nofuncgraph-abstime",
    "funcgraph-irqs",
    "nofuncgraph-tail",
    "nofuncgraph-earlier",
    "nofuncgraph-args",
    "nofuncgraph-retval",
    "nofuncgraph-retval-hex",
    "sleep-time",
    "nocall-graph-parts",
    "norecord-sched",
    "norecord-errors",
    "subtract-overhead",
];

pub const COMMANDS: [&str; 4] = ["traceon", "traceoff", "stacktrace", "snapshot"];

const DEFAULT_VALUES: [(&str, &str); 5] = [
    ("call_graph_size_kb", "8192"),
    ("capture_tree_kb", "512"),
    ("hot_shorter_than_ns", "2000"),
    ("hot_threshold", "1000"),
    ("in_flight_size_kb", "2048"),
];

/// The files that hold a setting.
pub const SETTINGS: [&str; 26] = [
    "buffer_size_kb",
    "call_graph_size_kb",
    "capture_action",
    "capture_tree_kb",
    "capture_when",
    "current_tracer",
    "hot_action",
    "hot_shorter_than_ns",
    "hot_threshold",
    "in_flight_size_kb",
    "max_graph_depth",
    "options/overwrite",
    "per_cpu/cpu1/buffer_size_kb",
    "set_cgroup",
    "set_ftrace_filter",
    "set_ftrace_notrace",
    "set_ftrace_notrace_pid",
    "set_ftrace_pid",
    "set_graph_function",
    "set_graph_notrace",
    "set_process",
    "trace_clock",
    "trace_options",
    "tracing_cpumask",
    "tracing_on",
    "tracing_thresh",
];

/// Puts rftrace in the state that `insmod rftrace.ko tracer=nop` gives.
pub fn reset() -> Result<()> {
    // First, or clearing the filter would patch every function.
    RFTRACE.set("current_tracer", "nop")?;
    record_everything()?;
    for (file, default) in DEFAULT_VALUES {
        RFTRACE.set(file, default)?;
    }
    RFTRACE.set("snapshot", 0)?;
    if RFTRACE.read("buffer_size_kb")?.trim() != DEFAULT_BUFFER_KB {
        RFTRACE.set("buffer_size_kb", DEFAULT_BUFFER_KB)?;
    }
    [
        "set_ftrace_filter",
        "capture_when",
        "call_graph",
        "trace",
        "error_log",
    ]
    .into_iter()
    .try_for_each(|file| RFTRACE.truncate(file))
}

/// Resets whatever could hide, add or restyle the events of the filter's functions.
pub fn record_everything() -> Result<()> {
    remove_commands()?;
    RFTRACE.set("hot_action", "off")?;
    RFTRACE.set("capture_action", "none")?;
    let lists = SETTINGS.iter().filter(|file| file.starts_with("set_"));
    for list in lists.filter(|&&list| list != "set_ftrace_filter") {
        RFTRACE.truncate(list)?;
    }
    let options = RFTRACE.lines("trace_options")?;
    for default in DEFAULT_OPTIONS {
        if !options.iter().any(|option| option == default) {
            RFTRACE.set("trace_options", default)?;
        }
    }
    let cpus = std::fs::read_dir(RFTRACE.path("per_cpu"))?.count();
    RFTRACE.set("tracing_cpumask", format!("{:x}", (1 << cpus) - 1))?;
    RFTRACE.set("max_graph_depth", 0)?;
    RFTRACE.set("tracing_thresh", 0)?;
    RFTRACE.set("trace_clock", "local")?;
    RFTRACE.set("tracing_on", 1)
}

fn remove_commands() -> Result<()> {
    let filter = RFTRACE.read("set_ftrace_filter")?;
    COMMANDS
        .iter()
        .filter(|command| filter.contains(&format!(":{command}:")))
        .try_for_each(|command| RFTRACE.append("set_ftrace_filter", format!("!*:{command}")))
}

/// Everything that a refused write must leave alone.
pub fn state() -> Result<Vec<String>> {
    read_all(&[&SETTINGS[..], &["trace", "snapshot"]].concat())
}

pub fn read_all(files: &[&str]) -> Result<Vec<String>> {
    files.iter().map(|file| RFTRACE.read(file)).collect()
}
