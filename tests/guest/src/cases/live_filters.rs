// SPDX-License-Identifier: MIT OR Apache-2.0

//! Task filters and roots hold from the moment of their change, and exactly, whatever a task does.
//! The hook decides on most calls from a summary of them, which must never be out of date.

use super::instances::model::{calls_seen, clear, start_small, RECORDING_TRACERS};
use super::tasks::Cgroup;
use crate::suite::LATE_CPUS;
use crate::support::background::{Load, Process, Repeat};
use crate::support::modules::Plugin;
use crate::support::system::Knob;
use crate::support::*;
use std::process::{self, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{mpsc, Arc};
use std::{fs, hint, thread};

tests![
    a_list_holds_at_once_for_tasks_that_stay_on_their_cpus,
    so_does_a_move_to_another_cgroup,
    so_does_a_new_name,
    so_do_roots,
    a_task_is_judged_by_its_new_pid_after_exec,
    a_child_is_judged_from_its_first_call,
    a_task_is_traced_to_the_very_switch,
    the_choice_follows_tasks_and_roots_across_cpus,
    an_interrupt_shares_its_tasks_choice_and_root,
    a_cpu_that_comes_late_knows_the_choice.in_boot(LATE_CPUS),
    a_root_leaves_with_its_module,
    no_other_function_of_the_kernel_passes_for_a_root,
];

/// A thread on CPU 1 that never sleeps, so that no switch of tasks brings a change to its notice.
struct Spinner {
    pid: u32,
    has_order: Arc<AtomicBool>,
    _thread: Repeat,
}

impl Spinner {
    fn spawn() -> Result<Self> {
        let (has_order, (introduction, pid)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
        let (order, mut introduction) = (has_order.clone(), Some(introduction));
        let _thread = Repeat::on(1, move || {
            introduction
                .take()
                .map_or(Ok(()), |it| it.send(own_pid()))?;
            if order.load(SeqCst) {
                run("tree 1")?;
                order.store(false, SeqCst);
            }
            hint::spin_loop();
            Ok(())
        });
        Ok(Self {
            pid: pid.recv()?,
            has_order,
            _thread,
        })
    }

    /// The calls that are seen after `change`, of one tree of the spinner's and two of this thread's.
    fn calls_after(&self, change: impl FnOnce() -> Result<()>) -> Result<u64> {
        let before = calls_seen(RFTRACE)?;
        change()?;
        self.has_order.store(true, SeqCst);
        run("tree 2")?;
        wait_until("the spinner calls", || Ok(!self.has_order.load(SeqCst)))?;
        Ok(calls_seen(RFTRACE)? - before)
    }
}

/// What [`calls_seen`] counts of a whole tree.
fn calls_in_tree(tracer: &str) -> u64 {
    if tracer == "capture" {
        1
    } else {
        TREE_CALLS.len() as u64
    }
}

/// The bits of the results of [`Spinner::calls_after`], in trees.
const NOBODY: u64 = 0;
const SPINNER: u64 = 1;
const WRITER: u64 = 2;
const BOTH: u64 = SPINNER | WRITER;

fn a_list_holds_at_once_for_tasks_that_stay_on_their_cpus() -> Result<()> {
    let spinner = Spinner::spawn()?;
    let [other, own, process] = [spinner.pid, own_pid(), process::id()].map(|id| id.to_string());
    let steps = [
        ("set_ftrace_pid", &other[..], SPINNER),
        ("set_ftrace_pid", &own, WRITER),
        ("set_ftrace_pid", "1", NOBODY),
        ("set_process", &process, BOTH),
        ("set_ftrace_notrace_pid", &other, WRITER),
        ("set_ftrace_notrace_pid", &own, SPINNER),
        ("set_process", "1", NOBODY),
        ("set_ftrace_notrace_pid", "", NOBODY),
        ("set_ftrace_pid", "", NOBODY),
        ("set_process", "", BOTH),
        ("tracing_cpumask", "2", SPINNER),
        ("tracing_cpumask", "3", BOTH),
        ("tracing_on", "0", NOBODY),
        ("tracing_on", "1", BOTH),
    ];
    for tracer in RECORDING_TRACERS {
        start_small(RFTRACE, tracer, FUNCTIONS)?;
        for (file, value, trees) in steps {
            let calls = spinner.calls_after(|| RFTRACE.set(file, value))?;
            assert_eq!(
                calls,
                trees * calls_in_tree(tracer),
                "{tracer}: {file}={value}"
            );
        }
    }
    Ok(())
}

fn so_does_a_move_to_another_cgroup() -> Result<()> {
    let (spinner, chosen) = (Spinner::spawn()?, Cgroup::create("/chosen")?);
    let join = |folder: &str| Ok(fs::write(format!("{folder}/cgroup.procs"), "0")?);
    RFTRACE.set("set_cgroup", "/chosen")?;
    for tracer in TRACERS {
        tracer.start()?;
        let inside = spinner.calls_after(|| join(&chosen.0));
        let outside = spinner.calls_after(|| join("/sys/fs/cgroup"));
        let expected = [BOTH, NOBODY].map(|trees| trees * calls_in_tree(tracer.name()));
        assert_eq!([inside?, outside?], expected, "{tracer:?}");
    }
    Ok(())
}

fn so_does_a_new_name() -> Result<()> {
    let spinner = Spinner::spawn()?;
    let rename = |name| {
        Ok(fs::write(
            format!("/proc/self/task/{}/comm", spinner.pid),
            name,
        )?)
    };
    RFTRACE.set("set_comm", "chosen")?;
    assert_eq!(RFTRACE.read("set_comm")?, "chosen\n");
    for tracer in TRACERS {
        tracer.start()?;
        let counts = ["chosen", "other"].map(|name| spinner.calls_after(|| rename(name)).ok());
        let expected = [1, 0].map(|trees| Some(trees * calls_in_tree(tracer.name())));
        assert_eq!(counts, expected, "{tracer:?}");
    }
    Ok(())
}

fn so_do_roots() -> Result<()> {
    let spinner = Spinner::spawn()?;
    // The roots, and of a tree the calls in them and the calls that `capture` takes as roots.
    let steps = [
        ("wl_twig", 2, 1),
        ("wl_leaf", 3, 3),
        ("wl_branch wl_leaf", 5, 4),
        ("wl_park", 0, 0),
        ("", 6, 1),
    ];
    for tracer in ["function_graph", "call_graph", "capture"] {
        start_small(RFTRACE, tracer, FUNCTIONS)?;
        for (roots, calls, root_calls) in steps {
            let seen = spinner.calls_after(|| RFTRACE.set("set_graph_function", roots))?;
            let in_tree = if tracer == "capture" {
                root_calls
            } else {
                calls
            };
            assert_eq!(seen, BOTH * in_tree, "{tracer}: {roots}");
        }
    }
    Ok(())
}

fn a_task_is_judged_by_its_new_pid_after_exec() -> Result<()> {
    for tracer in TRACERS {
        tracer.start()?;
        for (file, expected) in [("set_ftrace_pid", 3), ("set_ftrace_notrace_pid", 0)] {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["--exec", "echo leaves 3 >/dev/workload"]);
            let mut child = Process::spawn(command.stdin(Stdio::piped()))?;
            RFTRACE.set(file, child.0.id())?;
            RFTRACE.truncate("trace")?;
            // This closes its input.
            ensure!(child.0.wait()?.success());
            assert_eq!(calls_seen(RFTRACE)?, expected, "{tracer:?}: {file}");
            RFTRACE.truncate(file)?;
        }
    }
    Ok(())
}

/// A new task's first call ends the switch to it.
fn a_child_is_judged_from_its_first_call() -> Result<()> {
    const CHILDREN: u64 = 20;
    RFTRACE.set("set_ftrace_pid", own_pid())?;
    let spawn_children = || {
        RFTRACE.truncate("trace")?;
        (0..CHILDREN).try_for_each(|_| task::join(thread::spawn(|| run("leaves 1"))))?;
        calls_seen(RFTRACE)
    };
    for tracer in TRACERS {
        RFTRACE.start(tracer.name(), "schedule_tail kernel_clone wl_leaf")?;
        for follows in [0, 1] {
            RFTRACE.set("options/function-fork", follows)?;
            assert_eq!(
                spawn_children()?,
                CHILDREN * (1 + 2 * follows),
                "{tracer:?}"
            );
        }
    }
    // A child is not inside the root that has made it.
    RFTRACE.set("set_graph_function", "kernel_clone")?;
    assert_eq!(spawn_children()?, CHILDREN);
    Ok(())
}

/// The scheduler's tracepoint comes before a task's last calls, which are still that task's.
fn a_task_is_traced_to_the_very_switch() -> Result<()> {
    const TURNS: u64 = 50;
    let (mut listed, switches) = (
        Task::spawn("listed", 0)?,
        FTRACE.path("events/sched/sched_switch/enable"),
    );
    let own = own_pid();
    RFTRACE.set("set_ftrace_pid", listed.pid)?;
    listed.park()?;
    RFTRACE.start("function", "switch_mm_irqs_off finish_task_switch*")?;
    let recording = Knob::set(&switches.to_string_lossy(), "1")?;
    FTRACE.truncate("trace")?;
    listed.release()?;
    (0..TURNS).try_for_each(|_| listed.run("leaves 1"))?;
    listed.park()?;
    drop(recording);

    let switches = FTRACE.lines("trace")?;
    let count = |words: &[String]| {
        let has_words = |line: &&String| words.iter().all(|word| line.contains(word));
        switches.iter().filter(has_words).count() as u64
    };
    let [from, to] = ["prev_pid", "next_pid"].map(|field| format!(" {field}={} ", listed.pid));
    let trace = RFTRACE.function_trace()?;
    assert!(trace.events().all(|event| event.pid == listed.pid));
    // A switch to a kernel thread keeps the address space.
    let departures = trace.count("switch_mm_irqs_off");
    let to_user = count(&[from.clone(), format!(" next_pid={own} ")]);
    assert!(
        to_user > TURNS / 2 && (to_user..=count(&[from])).contains(&departures),
        "{departures} of {to_user}"
    );
    assert_eq!(trace.events().count() as u64 - departures, count(&[to]));
    Ok(())
}

/// Each task finds its new CPU just left by one of the other kind.
fn the_choice_follows_tasks_and_roots_across_cpus() -> Result<()> {
    let (listed, other) = (Task::spawn("listed", 0)?, Task::spawn("other", 1)?);
    let swap_cpus = || {
        RFTRACE.truncate("trace")?;
        for cpu in [1, 0, 1, 0] {
            listed.run(&format!("migrate {cpu}"))?;
            other.run(&format!("migrate {}", 1 - cpu))?;
            listed.run("leaves 10")?;
            other.run("leaves 100")?;
        }
        calls_seen(RFTRACE)
    };
    RFTRACE.set("set_ftrace_pid", listed.pid)?;
    for tracer in TRACERS {
        tracer.start()?;
        assert_eq!(swap_cpus()?, 4 * (3 + 10), "{tracer:?}");
    }
    RFTRACE.set("set_graph_function", "wl_migrate")?;
    assert_eq!(swap_cpus()?, 4 * 3);
    RFTRACE.truncate("set_ftrace_pid")?;
    assert_eq!(swap_cpus()?, 4 * (3 + 3));

    // A task that sleeps in a root does not lend it to the next on its CPU.
    let mut sleeper = Task::spawn("sleeper", 0)?;
    RFTRACE.set("set_graph_function", "wl_parker")?;
    RFTRACE.truncate("trace")?;
    sleeper.park()?;
    run("tree 1")?;
    sleeper.release()?;
    let expected = ["wl_parker() {", "  wl_park();", "  wl_leaf();", "}"];
    assert_eq!(RFTRACE.graph_trace()?.outline(), expected);
    Ok(())
}

fn an_interrupt_shares_its_tasks_choice_and_root() -> Result<()> {
    let (listed, other) = (Task::spawn("listed", 0)?, Task::spawn("other", 0)?);
    let calls_in = |task: &Task| {
        RFTRACE.truncate("trace")?;
        (0..3).try_for_each(|kind| task.run(&format!("interrupt {kind}")))?;
        calls_seen(RFTRACE)
    };
    RFTRACE.set("set_ftrace_pid", listed.pid)?;
    for tracer in TRACERS {
        tracer.start()?;
        assert_eq!(
            [calls_in(&listed)?, calls_in(&other)?],
            [9, 0],
            "{tracer:?}"
        );
    }
    for (root, calls) in [("wl_interrupted", 9), ("wl_nmi", 2), ("wl_tree", 0)] {
        RFTRACE.set("set_graph_function", root)?;
        assert_eq!(
            [calls_in(&listed)?, calls_in(&other)?],
            [calls, 0],
            "{root}"
        );
    }
    Ok(())
}

/// Its idle task runs before any switch.
fn a_cpu_that_comes_late_knows_the_choice() -> Result<()> {
    let (listed, other) = (Task::spawn("listed", 0)?, Task::spawn("other", 0)?);
    for tracer in TRACERS {
        RFTRACE.start(tracer.name(), "wl_leaf cpuhp_online_idle")?;
        for (idle, idle_calls) in [("", 0), ("0", 1), ("", 0)] {
            RFTRACE.set("set_ftrace_pid", format!("{} {idle}", listed.pid))?;
            RFTRACE.truncate("trace")?;
            let _online = Knob::cpu_online(1, true)?;
            for (task, calls) in [(&listed, 10), (&other, 100)] {
                task.run("migrate 1")?;
                task.run(&format!("leaves {calls}"))?;
                task.run("migrate 0")?;
            }
            assert_eq!(calls_seen(RFTRACE)?, 2 + 10 + 2 + idle_calls, "{tracer:?}");
        }
    }
    Ok(())
}

/// The next module is likely to get the same addresses, for its init function too.
fn a_root_leaves_with_its_module() -> Result<()> {
    for tracer in ["function_graph", "call_graph"] {
        start_small(RFTRACE, tracer, FUNCTIONS)?;
        for (root, other) in [("plugin_a", "plugin_b"), ("plugin_b", "plugin_a")] {
            RFTRACE.set("set_ftrace_filter", "wl_* *:mod:plugin_a *:mod:plugin_b")?;
            RFTRACE.set("set_graph_function", format!("wl_twig *:mod:{root}"))?;
            clear(RFTRACE)?;
            for (name, calls) in [(root, 10), (other, 100)] {
                let plugin = Plugin::load(name)?;
                hook::assert_hooked(&["plugin_helper"])?;
                plugin.call(calls)?;
                run("tree 1")?;
            }
            assert_eq!(calls_seen(RFTRACE)?, 1 + 10 + 2 * 2, "{tracer}: {root}");
            assert!(!FTRACE.read("enabled_functions")?.contains("plugin_"));
        }
    }
    Ok(())
}

/// Every function is traced, and a load calls thousands of them.
fn no_other_function_of_the_kernel_passes_for_a_root() -> Result<()> {
    RFTRACE.set("set_graph_function", "wl_twig")?;
    RFTRACE.set("current_tracer", "function_graph")?;
    let load = Load::start()?;
    for _ in 0..50 {
        run("shielded 10")?;
        sleep(millis(20));
    }
    load.stop()?;
    let twig = ["wl_twig() {", "  wl_leaf();", "}"];
    assert_same(&RFTRACE.graph_trace()?.outline(), &twig.repeat(500));
    Ok(())
}
