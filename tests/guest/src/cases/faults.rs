// SPDX-License-Identifier: MIT OR Apache-2.0

//! Allocations and user copies fail in turn: each gives a clean error and leaves the old state.

use crate::support::background::KernelTracer;
use crate::support::settings::{read_all, state_of};
use crate::support::system::{files_of, Knob};
use crate::support::*;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;

tests![
    sleepers_return_safely_after_a_failed_start,
    a_list_changes_wholly_or_not_at_all,
    recording_changes_wholly_or_not_at_all,
    counting_changes_wholly_or_not_at_all,
    a_calibration_is_whole_or_says_that_it_failed,
    a_snapshot_is_taken_or_nothing_changes,
    a_marker_is_whole_or_absent,
    a_read_is_whole_or_fails,
    a_mkdir_succeeds_or_leaves_nothing,
    a_load_succeeds_or_leaves_nothing.unloaded(),
];

/// Makes one of the calling thread's allocations or user copies fail.
struct Injector {
    countdown: File,
    knobs: Vec<Knob>,
}

impl Injector {
    fn new() -> Result<Self> {
        let knobs = [
            "failslab/ignore-gfp-wait",
            "failslab/verbose",
            "fail_page_alloc/ignore-gfp-wait",
            "fail_page_alloc/ignore-gfp-highmem",
            "fail_page_alloc/min-order",
            "fail_page_alloc/verbose",
            "fail_usercopy/verbose",
        ];
        let zero = |knob| Knob::set(&format!("/sys/kernel/debug/{knob}"), "0");
        let mut options = File::options();
        options.read(true).write(true);
        Ok(Self {
            knobs: knobs.into_iter().map(zero).collect::<Result<_>>()?,
            countdown: options.open("/proc/thread-self/fail-nth")?,
        })
    }

    /// Lets the allocations of kmemleak and of debug objects pass. Those are most of the chances,
    /// and their failures reach no caller. Caches that are made later are left out too.
    fn spare_the_debugging_tools(mut self) -> Result<Self> {
        for cache in fs::read_dir("/sys/kernel/slab")? {
            let path = cache?.path().display().to_string();
            if !path.contains("/kmemleak_") && !path.contains("/debug_objects_") {
                self.knobs
                    .push(Knob::set(&format!("{path}/failslab"), "1")?);
            }
        }
        self.knobs
            .push(Knob::set("/sys/kernel/debug/failslab/cache-filter", "1")?);
        Ok(self)
    }

    /// Runs `action` with its `nth` chance to fail taken. Returns whether it succeeded all the same,
    /// or `None` if it has fewer chances than that.
    fn run(&self, nth: u32, action: impl FnOnce() -> Result<()>) -> Result<Option<bool>> {
        let mut left = [0; 16];
        self.countdown.write_at(nth.to_string().as_bytes(), 0)?;
        let result = action();
        // If the countdown is still running, it may strike these two calls, which also ends it.
        let read = self.countdown.read_at(&mut left, 0);
        let written = self.countdown.write_at(b"0", 0);
        for errno in [errno_of(read), errno_of(written)].into_iter().flatten() {
            ensure!(errno == Errno::FAULT, "fail-nth: {errno}");
        }
        if !left.starts_with(b"0\n") {
            return result.map(|()| None);
        }
        let errno = errno_of(result);
        let clean = matches!(errno, None | Some(Errno::NOMEM | Errno::FAULT));
        ensure!(clean, "failure {nth} gave {errno:?}");
        Ok(Some(errno.is_none()))
    }
}

/// Keeps the failures away from two that the kernel does not survive, whoever the caller is:
///
/// - If fgraph's first user fails late in registering, a `sched_switch` probe stays behind and all
///   later users are refused. So the graph tracer is started while this guard lives.
/// - If a user fails to unregister while others remain, its sites stay patched. So the graph tracer
///   is stopped while no such guard lives.
fn first_graph_user() -> Result<KernelTracer> {
    KernelTracer::start("function_graph", "workload_floor")
}

/// fgraph goes on pointing at the ops of a first user that has failed.
fn sleepers_return_safely_after_a_failed_start() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    Tracer::Graph.start()?;
    sleeper.park()?;
    RFTRACE.set("current_tracer", "nop")?;
    let knobs = [
        ("slab/fgraph_stack/failslab", "1"),
        ("debug/failslab/cache-filter", "1"),
        ("debug/failslab/ignore-gfp-wait", "0"),
        ("debug/failslab/verbose", "0"),
        ("debug/failslab/times", "1"),
        ("debug/failslab/probability", "100"),
    ];
    let set = |(knob, value)| Knob::set(&format!("/sys/kernel/{knob}"), value);
    let knobs = knobs.into_iter().map(set).collect::<Result<Vec<_>>>()?;
    let refused = errno_of(RFTRACE.set("current_tracer", "function_graph"));
    drop(knobs);
    assert_eq!(refused, Some(Errno::NOMEM));

    modules::unload()?;
    sleeper.release()
}

fn a_list_changes_wholly_or_not_at_all() -> Result<()> {
    sweep_settings(0)
}

fn recording_changes_wholly_or_not_at_all() -> Result<()> {
    sweep_settings(1)
}

fn counting_changes_wholly_or_not_at_all() -> Result<()> {
    sweep_settings(2)
}

/// Sweeps one group of writes, with those of the groups before it in force.
fn sweep_settings(group: usize) -> Result<()> {
    let injector = Injector::new()?;
    let pid = own_pid().to_string();
    let pids = format!("1 {pid}");
    // A calibration follows the write, and its failure is logged without undoing that.
    RFTRACE.set("options/subtract-overhead", 0)?;
    RFTRACE.set("buffer_size_kb", 4)?;
    RFTRACE.set("call_graph_size_kb", 1)?;
    RFTRACE.set("in_flight_size_kb", 4)?;
    RFTRACE.start("function", "wl_leaf")?;
    let lists = [
        ("set_ftrace_filter", "wl_leaf", "wl_leaf wl_tw*"),
        ("set_ftrace_pid", &pid[..], &pids[..]),
        (
            "set_ftrace_filter",
            "wl_leaf wl_twig:stacktrace !*:stacktrace",
            "wl_leaf wl_twig:stacktrace:2",
        ),
        ("set_ftrace_notrace", "", "wl_twig *:mod:plugin_a"),
        ("set_graph_function", "", "wl_leaf"),
        ("set_graph_notrace", "", "wl_twig"),
        ("set_ftrace_notrace_pid", "", "1"),
        ("set_process", "", "1"),
        ("set_cgroup", "", "/"),
        ("set_comm", "", "*"),
        ("set_fetch", "", "= wl_twig"),
        // These never fire, so `trace` stays as it is.
        ("set_event", "", "spurious_apic_entry error_apic_entry"),
    ];
    let recording = [
        ("options/sleep-time", "1", "0"),
        ("buffer_size_kb", "4", "8"),
        ("current_tracer", "function", "function_graph"),
        ("options/funcgraph-earlier", "0", "1"),
        ("capture_when", "", "error"),
        ("current_tracer", "function_graph", "capture"),
        ("in_flight_size_kb", "4", "8"),
    ];
    let counting = [
        ("current_tracer", "capture", "call_graph"),
        ("call_graph_size_kb", "1", "2"),
        ("current_tracer", "call_graph", "function_graph"),
        ("current_tracer", "function_graph", "function"),
        ("hot_action", "off", "mute"),
    ];
    let groups = [&lists[..], &recording, &counting];
    for (file, _, new) in groups[..group].concat() {
        RFTRACE.set(file, new)?;
    }
    for &(file, old, new) in groups[group] {
        let starts_graph = (old, new) == ("function", "function_graph");
        let _first = starts_graph.then(first_graph_user).transpose()?;
        RFTRACE.set(file, new)?;
        let changed = RFTRACE.read(file)?;
        let (settings, mut refusals) = (read_all(&SETTINGS)?, 0);
        // Each page of the sleep clocks and of the counters is a chance to fail, so those are sampled.
        let next = |&nth: &u32| match file {
            "options/sleep-time" | "hot_action" if nth >= 8 => Some(4 * nth),
            _ => Some(nth + 1),
        };
        for nth in std::iter::successors(Some(1), next) {
            let what = format!("failure {nth} while writing {new} to {file}");
            if RFTRACE.read(file)? == changed {
                RFTRACE.set(file, old)?;
            }
            RFTRACE.truncate("error_log")?;
            let before = read_all(&[file, "trace"])?;
            let outcome = injector.run(nth, || RFTRACE.set(file, new));
            let outcome = outcome.context(what.clone())?;

            // A list is applied at the close, which can report a failure only in the log.
            if outcome == Some(false) || !RFTRACE.read("error_log")?.is_empty() {
                assert_eq!(read_all(&[file, "trace"])?, before, "{what}");
                refusals += 1;
            } else {
                assert_eq!(RFTRACE.read(file)?, changed, "{what}");
            }
            RFTRACE.truncate("trace")?;
            let before = activity()?;
            run("leaves 1")?;
            assert_ne!(activity()?, before, "{what} stopped the tracer");
            if outcome.is_none() {
                break;
            }
        }
        assert!(refusals > 0, "no failure reached {file}");
        assert_eq!(read_all(&SETTINGS)?, settings, "after sweeping {file}");
    }
    Ok(())
}

fn a_calibration_is_whole_or_says_that_it_failed() -> Result<()> {
    const OPTION: &str = "options/subtract-overhead";
    let (injector, mut failures) = (Injector::new()?, 0);
    RFTRACE.start("capture", "wl_leaf")?;
    let patched = FTRACE.lines("enabled_functions")?.len();
    // Each page of its buffers is a chance to fail, so the later ones are sampled.
    for nth in std::iter::successors(Some(1), |nth| Some(nth + 1 + nth / 2)) {
        RFTRACE.set(OPTION, 0)?;
        RFTRACE.truncate("error_log")?;
        let outcome = injector.run(nth, || RFTRACE.set(OPTION, 1))?;
        let is_subtracting = !RFTRACE.read("overhead")?.is_empty();
        if outcome != Some(false) && !is_subtracting {
            assert!(RFTRACE.read("trace")?.contains("nothing is subtracted"));
            assert_ne!(RFTRACE.read("error_log")?, "", "failure {nth}");
            failures += 1;
        }
        assert_eq!(FTRACE.lines("enabled_functions")?.len(), patched);
        let before = activity()?;
        run("leaves 1")?;
        assert_ne!(activity()?, before, "failure {nth} stopped the tracer");
        if outcome.is_none() {
            assert!(is_subtracting && failures > 0);
            break;
        }
    }
    Ok(())
}

/// Something that changes with each call, under the current tracer.
fn activity() -> Result<String> {
    RFTRACE.read(match RFTRACE.read("current_tracer")?.trim() {
        "call_graph" => "function_stats",
        "capture" => "capture_stats",
        _ => "per_cpu/cpu0/trace",
    })
}

fn a_snapshot_is_taken_or_nothing_changes() -> Result<()> {
    RFTRACE.set("buffer_size_kb", 4)?;
    sweep_write("snapshot", "1", || {
        Ok(lines::bodies("snapshot")? == TREE_CALLS)
    })
}

fn a_marker_is_whole_or_absent() -> Result<()> {
    let expected = [&TREE_CALLS[..], &["tracing_mark_write: here"]].concat();
    sweep_write("trace_marker", "here", || {
        Ok(lines::bodies("trace")? == expected)
    })
}

/// For a write that acts on a buffer with one tree in it.
fn sweep_write(file: &str, value: &str, has_happened: impl Fn() -> Result<bool>) -> Result<()> {
    let injector = Injector::new()?;
    Tracer::Function.start()?;
    let mut refusals = 0;
    for nth in 1.. {
        RFTRACE.set("snapshot", 0)?;
        assert_eq!(lines::traced("tree 1")?, TREE_CALLS);
        let before = read_all(&["trace", "snapshot"])?;
        let outcome = injector.run(nth, || RFTRACE.set(file, value))?;
        if outcome == Some(false) {
            assert_eq!(read_all(&["trace", "snapshot"])?, before, "failure {nth}");
            refusals += 1;
        } else {
            assert!(has_happened()?, "failure {nth}");
        }
        if outcome.is_none() {
            break;
        }
    }
    assert!(refusals > 0, "no failure reached {file}");
    Ok(())
}

fn a_read_is_whole_or_fails() -> Result<()> {
    let injector = Injector::new()?;
    let mut sleeper = Task::spawn("sleeper", 1)?;
    RFTRACE.set("buffer_size_kb", 4)?;
    Tracer::Graph.start()?;
    sleeper.park()?;
    // Its pages are touched now, so that reading into it allocates nothing.
    let mut space = vec![1; 1 << 16];
    for file in ["trace", "set_ftrace_filter", "README", "trace_pipe"] {
        for nth in 1.. {
            RFTRACE.truncate("per_cpu/cpu0/trace")?;
            run("tree 1")?;
            let mut length = 0;
            let outcome = injector.run(nth, || {
                length = pipe::open_nonblocking(file)?.read(&mut space)?;
                Ok(())
            })?;
            let text = std::str::from_utf8(&space[..length])?;
            if outcome != Some(false) {
                let whole = match file {
                    "trace_pipe" => Tracer::Graph.count_events(text)?.shown >= 12,
                    _ => length > 0 && RFTRACE.read(file)?.starts_with(text),
                };
                assert!(whole, "failure {nth} in {file} gave {text:?}");
            }
            assert_eq!(RFTRACE.cpu_stats(0)?.seen(), 12);
            if outcome.is_none() {
                assert!(nth > 1, "no failure reached {file}");
                break;
            }
        }
    }
    Ok(())
}

/// Each file has several chances to fail, so this takes a sample. `tests/stress` takes all.
fn a_mkdir_succeeds_or_leaves_nothing() -> Result<()> {
    sweep_mkdir(17).map(drop)
}

/// Fails each of a `mkdir`'s first allocations, and then one in every `stride`. Returns how many
/// calls failed. That is more than there can be instances, so none of them has kept its place.
pub fn sweep_mkdir(stride: u32) -> Result<u32> {
    const FIRST: u32 = 24;
    let (injector, defaults) = (Injector::new()?.spare_the_debugging_tools()?, state()?);
    let (new, mut failed) = (RFTRACE.instance("new"), 0);
    Tracer::Function.start()?;
    let sample = (FIRST + seeded()?.u32(..stride)..).step_by(stride as usize);
    for nth in (1..FIRST).chain(sample) {
        let outcome = injector.run(nth, || Ok(fs::create_dir(new.path(""))?))?;
        if outcome == Some(false) {
            failed += 1;
        } else {
            assert_eq!(state_of(new)?, defaults, "failure {nth}");
            assert_eq!(files_of(new)?.len() * 2, files_of(RFTRACE)?.len());
            fs::remove_dir(new.path(""))?;
        }
        assert!(!new.path("").exists(), "failure {nth}");
        assert_eq!(lines::traced("tree 1")?, TREE_CALLS, "failure {nth}");
        if outcome.is_none() {
            break;
        }
    }
    assert!(failed > 16, "only {failed} failed");
    Ok(failed)
}

/// A load has hundreds of chances to fail and is slow, so this takes a sample. `tests/stress` takes all.
fn a_load_succeeds_or_leaves_nothing() -> Result<()> {
    sweep_load(127)
}

/// Fails one in every `stride` of a load's allocations.
pub fn sweep_load(stride: u32) -> Result<()> {
    let first = first_graph_user()?;
    let injector = Injector::new()?.spare_the_debugging_tools()?;
    let patched = FTRACE.read("enabled_functions")?;
    let (mut failed, mut survived) = (0, 0);
    for nth in (seeded()?.u32(1..=stride)..).step_by(stride as usize) {
        let outcome = injector.run(nth, || modules::load("filter=wl_* buffer_size_kb=1"))?;
        if outcome == Some(false) {
            failed += 1;
        } else {
            run("tree 1")?;
            assert_eq!(RFTRACE.graph_trace()?.outline(), TREE, "failure {nth}");
            state().with_context(|| format!("after failure {nth}"))?;
            modules::unload()?;
            survived += 1;
        }
        assert!(!RFTRACE.path("").exists(), "failure {nth}");
        assert_eq!(FTRACE.read("enabled_functions")?, patched, "failure {nth}");
        if outcome.is_none() {
            break;
        }
    }
    print!("({failed} loads failed cleanly, and {survived} went on) ");
    assert!(failed > 0, "no load failed");
    drop(first);
    modules::assert_nothing_left()
}
