// SPDX-License-Identifier: MIT OR Apache-2.0

//! A [`Setup`] is one tracer's settings. It works out from the workload's known calls what that
//! tracer must show, and compares.

use crate::cases::capture::EVERY_CALL;
use crate::support::*;
use fastrand::Rng;
use rftrace_testkit::graph::Shape;
use rftrace_testkit::tracefs::Tracefs;
use std::collections::BTreeMap;

/// How often each path, such as `wl_tree;wl_leaf`, was called.
type Counts = BTreeMap<String, u64>;

/// The workload's `uneven`, in the form of [`TREE_PATHS`].
const UNEVEN_PATHS: [&str; 3] = ["wl_outer", "wl_outer;wl_fast", "wl_outer;wl_slow"];
const ALL: &str = "wl_tree wl_branch wl_twig wl_leaf wl_outer wl_fast wl_slow";

/// The functions that take 5 ms. The others stay far below [`THRESHOLD`].
const SLOW: [&str; 2] = ["wl_outer", "wl_slow"];
const THRESHOLD: Duration = Duration::from_millis(3);

/// How many trees the caller on each CPU makes in a round.
const TREES: [u64; 2] = [7, 11];

pub const RECORDING_TRACERS: [&str; 4] = ["function", "function_graph", "call_graph", "capture"];

/// One task on each CPU.
pub struct Callers([Task; 2]);

impl Callers {
    pub fn spawn() -> Result<Self> {
        Ok(Self([Task::spawn("first", 0)?, Task::spawn("second", 1)?]))
    }

    pub fn run_round(&self) -> Result<()> {
        for (task, trees) in self.0.iter().zip(TREES) {
            task.run(&format!("tree {trees}"))?;
            task.run("uneven")?;
        }
        Ok(())
    }
}

/// Which of the [`Callers`] are traced, by their CPU, and through which file.
#[derive(Clone, Copy, Debug)]
pub enum Tasks {
    Both,
    Pid(usize),
    NotracePid(usize),
    Cpumask(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub tracer: &'static str,
    /// Plain names, like the two lists below.
    pub filter: &'static str,
    pub graph_function: &'static str,
    pub graph_notrace: &'static str,
    pub max_depth: usize,
    /// Only for `function_graph`.
    pub has_threshold: bool,
    pub tasks: Tasks,
}

impl Setup {
    pub fn of(tracer: &'static str) -> Self {
        Self {
            tracer,
            filter: ALL,
            graph_function: "",
            graph_notrace: "",
            max_depth: 0,
            has_threshold: false,
            tasks: Tasks::Both,
        }
    }

    pub fn random(rng: &mut Rng) -> Self {
        let (tracer, cpu) = (pick(rng, &RECORDING_TRACERS), rng.usize(..2));
        let filters = [ALL, ALL, "wl_leaf wl_slow", "wl_tree wl_twig wl_outer"];
        let tasks = [Tasks::Pid, Tasks::NotracePid, Tasks::Cpumask, |_| {
            Tasks::Both
        }];
        Self {
            tracer,
            filter: pick(rng, &filters),
            graph_function: pick(rng, &["", "", "wl_twig wl_slow"]),
            graph_notrace: pick(rng, &["", "", "wl_branch"]),
            max_depth: pick(rng, &[0, 0, 1, 2]),
            has_threshold: tracer == "function_graph" && rng.bool(),
            tasks: pick(rng, &tasks)(cpu),
        }
    }

    /// Works on a running tracer too, and leaves it empty.
    pub fn apply(&self, tracefs: Tracefs, callers: &Callers) -> Result<()> {
        let pid = |cpu: usize| callers.0[cpu].pid.to_string();
        let (mut pids, mut notrace_pids, mut cpumask) = (String::new(), String::new(), 0b11);
        match self.tasks {
            Tasks::Both => {}
            Tasks::Pid(cpu) => pids = pid(cpu),
            Tasks::NotracePid(cpu) => notrace_pids = pid(1 - cpu),
            Tasks::Cpumask(cpu) => cpumask = 1 << cpu,
        }
        let threshold = u128::from(self.has_threshold) * THRESHOLD.as_micros();
        tracefs.set("set_ftrace_pid", pids)?;
        tracefs.set("set_ftrace_notrace_pid", notrace_pids)?;
        tracefs.set("tracing_cpumask", cpumask)?;
        tracefs.set("set_graph_function", self.graph_function)?;
        tracefs.set("set_graph_notrace", self.graph_notrace)?;
        tracefs.set("max_graph_depth", self.max_depth)?;
        tracefs.set("tracing_thresh", threshold)?;
        start_small(tracefs, self.tracer, self.filter)?;
        clear(tracefs)
    }

    /// Checks that the tracer holds exactly so many rounds of [`Callers`].
    pub fn check(&self, tracefs: Tracefs, rounds: u64) -> Result<()> {
        let (shown, expected) = (self.shown(tracefs)?, self.expected(rounds));
        assert_eq!(shown, expected, "{tracefs:?}: {self:?}");
        assert_eq!(tracefs.read("error_log")?, "", "{tracefs:?}: {self:?}");
        Ok(())
    }

    fn expected(&self, rounds: u64) -> Counts {
        let cpus = match self.tasks {
            Tasks::Both => 0..=1,
            Tasks::Pid(cpu) | Tasks::NotracePid(cpu) | Tasks::Cpumask(cpu) => cpu..=cpu,
        };
        let mut counts = Counts::new();
        for cpu in cpus {
            let trees = TREE_PATHS.map(|path| (path, TREES[cpu]));
            for (path, calls) in trees.into_iter().chain(UNEVEN_PATHS.map(|path| (path, 1))) {
                if let Some(path) = self.traced_path(path) {
                    *counts.entry(path).or_default() += rounds * calls;
                }
            }
        }
        counts
    }

    /// What is left of a call's path under these settings, unless the call is hidden. The function
    /// tracer and a threshold show no paths, only the function.
    fn traced_path(&self, path: &str) -> Option<String> {
        let is_in = |list: &str, name: &str| list.split(' ').any(|word| word == name);
        let function = path.rsplit(';').next()?;
        if !is_in(self.filter, function) {
            return None;
        }
        if self.tracer == "function" {
            return Some(function.into());
        }

        let traced = Vec::from_iter(path.split(';').filter(|name| is_in(self.filter, name)));
        let is_root =
            |name: &&str| self.graph_function.is_empty() || is_in(self.graph_function, name);
        let from_root = &traced[traced.iter().position(is_root)?..];
        let is_too_deep = self.max_depth != 0 && from_root.len() > self.max_depth;
        if is_too_deep || traced.iter().any(|name| is_in(self.graph_notrace, name)) {
            return None;
        }
        if self.has_threshold {
            return SLOW.contains(&function).then(|| function.into());
        }
        Some(from_root.join(";"))
    }

    fn shown(&self, tracefs: Tracefs) -> Result<Counts> {
        let mut paths = Paths::default();
        match self.tracer {
            "function" => {
                let trace = tracefs.function_trace()?;
                trace
                    .events()
                    .for_each(|event| paths.add(0, &event.callee, 1));
            }
            "function_graph" if self.has_threshold => {
                for call in tracefs.graph_trace()?.calls() {
                    let function = call.function.trim_end_matches(" [workload]");
                    // A stalled CPU can make any call slow, but it must then be shown as slow.
                    if SLOW.contains(&function) || call.duration < Some(THRESHOLD) {
                        paths.add(0, function, 1);
                    }
                }
            }
            "function_graph" => {
                let trace = tracefs.graph_trace()?;
                nesting::check_whole(&trace, 0)?;
                for call in trace.calls().filter(|call| call.shape != Shape::Close) {
                    paths.add(call.depth, &call.function, 1);
                }
            }
            "call_graph" => {
                for row in tracefs.profile("call_graph")?.rows {
                    paths.add(row.depth, &row.function, row.calls);
                }
            }
            _ => {
                for tree in tracefs.captured("trace")? {
                    for (indented, _) in tree.outline().iter().filter_map(|it| it.split_once('(')) {
                        let function = indented.trim_start();
                        paths.add((indented.len() - function.len()) / 2, function, 1);
                    }
                }
            }
        }
        Ok(paths.counts)
    }
}

/// Counts the paths of calls that arrive in preorder.
#[derive(Default)]
struct Paths {
    open: Vec<String>,
    counts: Counts,
}

impl Paths {
    fn add(&mut self, depth: usize, function: &str, calls: u64) {
        // Missing levels stay visible, as empty names.
        self.open.resize(depth, String::new());
        self.open.push(function.replace(" [workload]", ""));
        *self.counts.entry(self.open.join(";")).or_default() += calls;
    }
}

/// Starts any tracer so that it keeps every call. Small tables spare the emulator their zeroing.
pub fn start_small(tracefs: Tracefs, tracer: &str, filter: &str) -> Result<()> {
    tracefs.set("call_graph_size_kb", 64)?;
    tracefs.set("in_flight_size_kb", 256)?;
    tracefs.set("capture_tree_kb", 8)?;
    tracefs.set("capture_when", EVERY_CALL)?;
    tracefs.start(tracer, filter)
}

pub fn clear(tracefs: Tracefs) -> Result<()> {
    tracefs.truncate("trace")?;
    tracefs.truncate("call_graph")
}

/// An instance for each of [`RECORDING_TRACERS`], which it is named after and runs.
pub fn one_of_each(filter: &str) -> Result<Vec<Instance>> {
    let start = |tracer| {
        let instance = Instance::create(tracer)?;
        start_small(*instance, tracer, filter).map(|()| instance)
    };
    RECORDING_TRACERS.into_iter().map(start).collect()
}

/// How many calls a tracer has seen, with those that its buffer has lost since. For `capture` these
/// are the outermost calls.
pub fn calls_seen(tracefs: Tracefs) -> Result<u64> {
    Ok(match tracefs.read("current_tracer")?.trim() {
        "function_graph" => {
            let events = tracefs.stats()?.seen();
            ensure!(events % 2 == 0, "{tracefs:?} has half a call");
            events / 2
        }
        "call_graph" => tracefs.profile("function_stats")?.calls(),
        "capture" => crate::cases::capture::counts_of(tracefs)?[0],
        _ => tracefs.stats()?.seen(),
    })
}

pub fn calls_seen_by(instances: &[Instance]) -> Result<Vec<u64>> {
    instances.iter().map(|it| calls_seen(**it)).collect()
}
