// SPDX-License-Identifier: MIT OR Apache-2.0

//! All that decides what the module records, as a value that can be read and written back.

use crate::tracer_dir::TracerDir;
use anyhow::Result;
use rftrace_core::config::options::{Options, TraceOption};

const FUNCTION_LISTS: [&str; 4] = [
    "set_ftrace_filter",
    "set_ftrace_notrace",
    "set_graph_function",
    "set_graph_notrace",
];
const TASK_LISTS: [&str; 3] = ["set_ftrace_pid", "set_ftrace_notrace_pid", "set_process"];

/// The other files, with their defaults.
const VALUES: [(&str, &str); 9] = [
    ("set_cgroup", ""),
    ("capture_when", ""),
    ("capture_action", "none"),
    ("max_graph_depth", "0"),
    ("tracing_thresh", "0"),
    ("trace_clock", "local"),
    ("hot_threshold", "1000"),
    ("hot_shorter_than_ns", "2000"),
    ("hot_action", "off"),
];

/// Files, each with the text that sets it.
pub(crate) struct Settings {
    tracer: String,
    tracing_on: String,
    files: Vec<(String, String)>,
}

impl Settings {
    pub(crate) fn read() -> Result<Self> {
        let mut names: Vec<_> = Self::defaults()?
            .files
            .into_iter()
            .map(|(name, _)| name)
            .collect();
        names.push("capture_tree_kb".into());
        match TracerDir::top_level().read("buffer_size_kb")?.as_str() {
            "X" => names.extend(
                TracerDir::top_level()
                    .cpus()?
                    .iter()
                    .map(|cpu| format!("per_cpu/cpu{cpu}/buffer_size_kb")),
            ),
            _ => names.push("buffer_size_kb".into()),
        }
        let files = names
            .into_iter()
            .map(|name| current(&name).map(|text| (name, text)));
        Ok(Self {
            tracer: TracerDir::top_level().read("current_tracer")?,
            tracing_on: TracerDir::top_level().read("tracing_on")?,
            files: files.collect::<Result<_>>()?,
        })
    }

    /// As after a load, but paused, and with no opinion on the sizes of buffers and trees.
    pub(crate) fn defaults() -> Result<Self> {
        let lists = FUNCTION_LISTS
            .iter()
            .chain(&TASK_LISTS)
            .map(|&name| (name, ""));
        let mut files: Vec<_> = lists
            .chain(VALUES)
            .map(|(name, text)| (name.into(), text.into()))
            .collect();
        for &switch in TraceOption::ALL.iter() {
            let is_on = Options::default().has(switch);
            files.push((
                format!("options/{}", switch.name()),
                u8::from(is_on).to_string(),
            ));
        }
        let cpus = TracerDir::top_level()
            .cpus()?
            .last()
            .map_or(1, |&last| usize::from(last) + 1);
        files.push(("tracing_cpumask".into(), full_mask(cpus)));
        Ok(Self {
            tracer: "nop".into(),
            tracing_on: "0".into(),
            files,
        })
    }

    pub(crate) fn tracer(&self) -> &str {
        &self.tracer
    }

    /// One of the commands, such as `traceoff`, which act under any tracer.
    pub(crate) fn first_command(&self) -> Option<&str> {
        let (_, filter) = self.files.first()?;
        filter
            .lines()
            .find(|line| line.ends_with(":unlimited") || line.contains(":count="))
    }

    /// Writes what differs. It goes on after a failure, and returns the first.
    pub(crate) fn apply(&self) -> Result<()> {
        // With no tracer, a change of filter patches nothing.
        let stop = [("tracing_on", "0"), ("current_tracer", "nop")];
        let had_profile = current("current_tracer").is_ok_and(|name| name == "call_graph");
        let files = self
            .files
            .iter()
            .map(|(name, text)| (name.as_str(), text.as_str()));
        let start = [
            ("current_tracer", &*self.tracer),
            ("tracing_on", &*self.tracing_on),
        ];
        let mut results = Vec::from(stop.map(|(name, text)| set(name, text)));
        if had_profile {
            // Or its memory would stay allocated.
            results.push(TracerDir::top_level().truncate("call_graph"));
        }
        results.extend(files.chain(start).map(|(name, text)| set(name, text)));
        results.into_iter().collect()
    }
}

fn set(name: &str, text: &str) -> Result<()> {
    // A task list can read as empty, with only members that this pid namespace does not see.
    if current(name)? == text && !TASK_LISTS.contains(&name) {
        return Ok(());
    }
    match text {
        "" => TracerDir::top_level().truncate(name),
        _ => TracerDir::top_level().write(name, text),
    }
}

fn current(name: &str) -> Result<String> {
    let text = TracerDir::top_level().read(name)?;
    Ok(match (name, text.as_str()) {
        (
            _,
            "no pid"
            | "no cgroup"
            | "#### all functions enabled ####"
            | "#### no functions disabled ####",
        ) => String::new(),
        // Only removing the last member makes a list that selects nothing.
        (_, "#### no functions enabled ####") => "1 !1".into(),
        (_, "#### no tasks enabled ####") => "1 !1".into(),
        ("trace_clock", _) => text.split(['[', ']']).nth(1).unwrap_or(&text).into(),
        ("set_cgroup", _) => text,
        _ if FUNCTION_LISTS.contains(&name) => {
            text.lines().map(exact_word).collect::<Vec<_>>().join("\n")
        }
        _ => text,
    })
}

/// The word that selects just what a line of a function list shows. A name alone would also select
/// its namesakes in modules.
fn exact_word(line: &str) -> String {
    match line
        .strip_suffix(']')
        .and_then(|line| line.split_once(" ["))
    {
        Some((name, module)) => format!("{name}:mod:{module}"),
        None if line.contains(':') => line.into(),
        None => format!("{line}:mod:"),
    }
}

/// The mask of the first `cpus` CPUs, in groups of 32.
fn full_mask(cpus: usize) -> String {
    let top = (1_u64 << ((cpus - 1) % 32 + 1)) - 1;
    format!("{top:x}{}", ",ffffffff".repeat((cpus - 1) / 32))
}

#[test]
fn a_mask_has_a_bit_for_each_cpu() {
    let masks = [1, 2, 32, 33, 64].map(full_mask);
    assert_eq!(
        masks,
        ["1", "3", "ffffffff", "1,ffffffff", "ffffffff,ffffffff"]
    );
}
