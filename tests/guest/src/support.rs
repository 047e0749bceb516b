// SPDX-License-Identifier: MIT OR Apache-2.0

//! What most tests need. They import all of it.

pub mod arch;
pub mod background;
pub mod comparison;
pub mod failing;
pub mod hammer;
pub mod hook;
pub mod instance;
pub mod kernel;
pub mod lines;
pub mod modules;
pub mod pipe;
pub mod settings;
pub mod system;
pub mod task;

pub use anyhow::{ensure, Context, Result};
pub use instance::Instance;
pub use rftrace_testkit::tracefs::{FTRACE, RFTRACE};
pub use rftrace_testkit::workload::{counters, run, FUNCTIONS};
pub use rftrace_testkit::{nesting, pin_to};
pub use rustix::io::Errno;
pub use settings::{reset, state, SETTINGS};
pub use std::thread::sleep;
pub use std::time::{Duration, Instant};
pub use task::{own_pid, Task};

use rftrace_testkit::text::{Losses, Trace};
use rftrace_testkit::{function, graph};
use std::fmt::Debug;
use std::io;

/// The workload's `tree 1`, as the function tracer shows it.
pub const TREE_CALLS: [&str; 6] = [
    "wl_tree <-workload_tree",
    "wl_branch <-wl_tree",
    "wl_leaf <-wl_branch",
    "wl_twig <-wl_branch",
    "wl_leaf <-wl_twig",
    "wl_leaf <-wl_tree",
];

/// The workload's `tree 1`, as the outline of a graph.
pub const TREE: [&str; 9] = [
    "wl_tree() {",
    "  wl_branch() {",
    "    wl_leaf();",
    "    wl_twig() {",
    "      wl_leaf();",
    "    }",
    "  }",
    "  wl_leaf();",
    "}",
];

/// The workload's `tree 1`, as the path of each call.
pub const TREE_PATHS: [&str; 6] = [
    "wl_tree",
    "wl_tree;wl_branch",
    "wl_tree;wl_branch;wl_leaf",
    "wl_tree;wl_branch;wl_twig",
    "wl_tree;wl_branch;wl_twig;wl_leaf",
    "wl_tree;wl_leaf",
];

/// A tracer that writes events, for tests that hold for each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tracer {
    Function,
    Graph,
}

pub const TRACERS: [Tracer; 2] = [Tracer::Function, Tracer::Graph];

/// What a text says about the events that it stands for.
#[derive(Debug, PartialEq)]
pub struct EventCounts {
    pub shown: u64,
    pub lost: u64,
    pub header: Losses,
}

impl Tracer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Graph => "function_graph",
        }
    }

    /// Checks what stays patched once it has lost its last function.
    pub fn assert_stands_by(self) -> Result<()> {
        let text = FTRACE.read("enabled_functions")?;
        let rows = text.lines().filter(|line| !line.starts_with('\t'));
        let patched = Vec::from_iter(rows.filter_map(|row| row.split(' ').next()));
        match self {
            Self::Function => assert_eq!(patched, [""; 0]),
            Self::Graph => assert_eq!(patched, ["kernel_halt"]),
        }
        Ok(())
    }

    pub fn events(self, calls: u64) -> u64 {
        match self {
            Self::Function => calls,
            Self::Graph => 2 * calls,
        }
    }

    /// Starts on the workload's functions.
    pub fn start(self) -> Result<()> {
        RFTRACE.start(self.name(), FUNCTIONS)
    }

    pub fn count_events(self, text: &str) -> Result<EventCounts> {
        let (shown, lost, header) = match self {
            Self::Function => {
                let trace = Trace::<function::Event>::parse(text)?;
                let shown = trace.events().count() as u64;
                (shown, trace.lost_in_text(), trace.losses)
            }
            Self::Graph => {
                let trace = Trace::<graph::Event>::parse(text)?;
                (trace.event_count(), trace.lost_in_text(), trace.losses)
            }
        };
        Ok(EventCounts {
            shown,
            lost,
            header,
        })
    }
}

/// Checks that a write fails with `errno`, changes nothing and is logged. Returns the log.
pub fn assert_refused(file: &str, bytes: impl AsRef<[u8]>, errno: Errno) -> Result<String> {
    let bytes = bytes.as_ref();
    let start = bytes[..bytes.len().min(40)].escape_ascii();
    let what = format!("writing \"{start}\" to {file}");
    RFTRACE.truncate("error_log")?;
    let before = state()?;
    assert_eq!(errno_of(RFTRACE.write(file, bytes)), Some(errno), "{what}");
    assert_eq!(state()?, before, "{what}");
    let log = RFTRACE.read("error_log")?;
    let name = file.rsplit('/').next().unwrap_or(file);
    assert!(log.contains(&format!("{name}: error: ")), "{what}: {log:?}");
    Ok(log)
}

/// The error number of a failed system call, or `None` after success.
pub fn errno_of<T, E: Into<anyhow::Error>>(result: Result<T, E>) -> Option<Errno> {
    let error = result.err()?.into();
    let errno = error.downcast_ref::<io::Error>().map(Errno::from_io_error);
    let errno = errno.flatten().or(error.downcast_ref().copied());
    Some(errno.unwrap_or_else(|| panic!("not a system call's error: {error:#}")))
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn timed(action: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    action()?;
    Ok(start.elapsed())
}

/// Compares a traced time with bounds from the monotonic clock. The slack is for the kernel's two
/// calibrations of the TSC, which may differ by 1%, and for rounding to microseconds.
#[track_caller]
pub fn assert_between(traced: impl Into<Option<Duration>>, least: Duration, most: Duration) {
    let traced = traced.into().expect("no duration is shown");
    let slack = |bound: Duration| bound / 50 + Duration::from_micros(2);
    assert!(
        least <= traced + slack(least) && traced <= most + slack(most),
        "{traced:?} is not between {least:?} and {most:?}"
    );
}

/// Compares long lists without printing all of them.
#[track_caller]
pub fn assert_same<A: PartialEq<B> + Debug, B: Debug>(seen: &[A], expected: &[B]) {
    let agreed = seen.iter().zip(expected).take_while(|(a, b)| a == b);
    let at = agreed.count();
    assert!(
        at == seen.len() && at == expected.len(),
        "lists of {} and {} differ at {at}\n    seen: {:#?}\nexpected: {:#?}",
        seen.len(),
        expected.len(),
        &seen[at..seen.len().min(at + 5)],
        &expected[at..expected.len().min(at + 5)],
    );
}

/// How long to wait for what should happen at once. It turns a hang into a failure, no more.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn wait_until(what: &str, mut happened: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !happened()? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(millis(1));
    }
    Ok(())
}

/// Random choices follow `RFTRACE_SEED`, which is 1 unless set.
pub fn seeded() -> Result<fastrand::Rng> {
    let seed = std::env::var("RFTRACE_SEED").map_or(Ok(1), |seed| seed.parse());
    Ok(fastrand::Rng::with_seed(seed.context("RFTRACE_SEED")?))
}

pub fn pick<T: Copy>(rng: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// For `Drop`: a failure to clean up fails the test, unless that is failing already.
pub fn undo(result: Result<()>) {
    if !std::thread::panicking() {
        result.expect("cleaning up failed");
    }
}
