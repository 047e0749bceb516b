// SPDX-License-Identifier: MIT OR Apache-2.0

//! All of rftrace's settings and their defaults, from the tables that the module is built from.

use super::{instance, Context, Result, RFTRACE};
use rftrace_core::config::options::{Options, TraceOption};
use rftrace_core::config::settings::{Config, List, Setting, DEFAULT_BUFFER_KB};
use rftrace_testkit::tracefs::Tracefs;
use std::sync::LazyLock;

pub const TRIGGERS: [&str; 4] = ["traceon", "traceoff", "stacktrace", "snapshot"];

/// The settings that are in no table, each with a value that is not its default.
const UNTABLED: [(&str, &str); 7] = [
    ("buffer_size_kb", "7"),
    ("per_cpu/cpu1/buffer_size_kb", "9"),
    ("set_cgroup", "/"),
    ("set_comm", "*"),
    ("trace_options", "sym-offset"),
    ("tracing_cpumask", "1"),
    ("tracing_on", "0"),
];

/// The files that hold a setting. One file in `options/` stands for all.
pub static SETTINGS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let values = Setting::ALL.iter().map(|setting| setting.name());
    let lists = List::ALL.iter().map(|(list, ..)| list.name());
    let others = UNTABLED.into_iter().map(|(file, _)| file);
    Vec::from_iter(
        values
            .chain(lists)
            .chain(others)
            .chain(["options/overwrite"]),
    )
});

/// As `trace_options` lists them after a load.
pub fn default_options() -> Vec<String> {
    let word = |&option: &TraceOption| {
        let prefix = if Options::default().has(option) {
            ""
        } else {
            "no"
        };
        format!("{prefix}{}", option.name())
    };
    TraceOption::ALL.iter().map(word).collect()
}

/// Each of [`SETTINGS`] with a value that is not its default. The filter comes before the tracer.
pub fn changed_settings() -> Result<Vec<(&'static str, &'static str)>> {
    let word_for = |list: &List| match list {
        List::Functions(_) => "wl_leaf",
        List::Tasks(_) => "1",
        List::Conditions => "error",
        List::Programs => "= wl_leaf",
        List::Events => "sched_wakeup_new",
    };
    let mut changes = Vec::from_iter(List::ALL.iter().map(|(it, ..)| (it.name(), word_for(it))));
    for &setting in Setting::ALL {
        let changes_it = |value: &&str| {
            let mut config = Config::default();
            config.set(setting, value.as_bytes()).is_ok() && config != Config::default()
        };
        let mut values = ["7", "function", "mono", "promote", "traceoff"].into_iter();
        let value = values.find(changes_it);
        let value = value.with_context(|| format!("add a value for {setting:?} to this list"))?;
        changes.push((setting.name(), value));
    }
    Ok([&changes[..], &UNTABLED, &[("options/overwrite", "0")]].concat())
}

/// Puts rftrace in the state that `insmod rftrace.ko tracer=nop` gives.
pub fn reset() -> Result<()> {
    instance::remove_all()?;
    // First, or clearing the filter would patch every function.
    RFTRACE.set("current_tracer", "nop")?;
    record_everything()?;
    Setting::ALL.iter().try_for_each(|&it| restore(it))?;
    RFTRACE.set("snapshot", 0)?;
    if RFTRACE.read("buffer_size_kb")?.trim() != DEFAULT_BUFFER_KB.to_string() {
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
    remove_triggers()?;
    use Setting::{CaptureAction, HotAction, MaxGraphDepth, TraceClock, TracingThresh};
    [
        HotAction,
        CaptureAction,
        MaxGraphDepth,
        TracingThresh,
        TraceClock,
    ]
    .into_iter()
    .try_for_each(restore)?;
    let lists = SETTINGS.iter().filter(|file| file.starts_with("set_"));
    for list in lists.filter(|&&list| list != "set_ftrace_filter") {
        RFTRACE.truncate(list)?;
    }
    let options = RFTRACE.lines("trace_options")?;
    for default in default_options() {
        if !options.contains(&default) {
            RFTRACE.set("trace_options", default)?;
        }
    }
    let cpus = std::fs::read_dir(RFTRACE.path("per_cpu"))?.count();
    RFTRACE.set("tracing_cpumask", format!("{:x}", (1 << cpus) - 1))?;
    RFTRACE.set("tracing_on", 1)
}

fn restore(setting: Setting) -> Result<()> {
    let default = Config::default().get(setting).to_string();
    // A file that lists its choices has brackets around the chosen one.
    let value = default.split(['[', ']']).nth(1).unwrap_or(&default);
    RFTRACE.set(setting.name(), value)
}

fn remove_triggers() -> Result<()> {
    let filter = RFTRACE.read("set_ftrace_filter")?;
    TRIGGERS
        .iter()
        .filter(|trigger| filter.contains(&format!(":{trigger}:")))
        .try_for_each(|trigger| RFTRACE.append("set_ftrace_filter", format!("!*:{trigger}")))
}

/// Everything that a refused write must leave alone.
pub fn state() -> Result<Vec<String>> {
    state_of(RFTRACE)
}

pub fn state_of(tracefs: Tracefs) -> Result<Vec<String>> {
    let files = SETTINGS.iter().chain(&["trace", "snapshot"]);
    files.map(|file| tracefs.read(file)).collect()
}

pub fn read_all(files: &[&str]) -> Result<Vec<String>> {
    files.iter().map(|file| RFTRACE.read(file)).collect()
}
