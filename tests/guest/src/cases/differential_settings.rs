// SPDX-License-Identifier: MIT OR Apache-2.0

//! With the same settings and calls, the kernel's tracer and rftrace give the same text, times aside.

use crate::support::comparison::{Comparison, FUNCTION, GRAPH};
use crate::support::*;

tests![
    function_options,
    graph_options,
    return_values,
    repeats,
    stacks_of_every_call,
    stack_commands,
    on_and_off_commands,
    notrace,
    graph_roots,
    graph_without_interrupts,
    graph_without_sleep,
    threshold,
    markers,
    tasks_and_cpus,
    snapshot,
];

fn function_options() -> Result<()> {
    let views: &[&[_]] = &[
        &["print-parent"],
        &["sym-offset"],
        &["irq-info"],
        &["pause-on-trace"],
        &["print-parent", "sym-offset", "irq-info"],
    ];
    Comparison { views, ..FUNCTION }.compare()
}

fn graph_options() -> Result<()> {
    let other = Task::spawn("long-named-task", 0)?;
    Comparison {
        workload: &|tracefs| (GRAPH.workload)(tracefs).and_then(|()| other.run("tree 1")),
        views: &[
            &["funcgraph-proc"],
            &["funcgraph-abstime"],
            &["funcgraph-cpu"],
            &["funcgraph-duration"],
            &["funcgraph-overhead"],
            &["funcgraph-tail"],
            &["sym-offset"],
            &["funcgraph-proc", "funcgraph-abstime", "funcgraph-tail"],
            &["funcgraph-cpu", "funcgraph-duration"],
        ],
        ..GRAPH
    }
    .compare()
}

fn return_values() -> Result<()> {
    let values = [
        0,
        42,
        0xffff_ffea,
        -4095i64 as u64,
        -4096i64 as u64,
        0x1_ffff_ffea,
    ];
    Comparison {
        settings: &[("options/funcgraph-retval", "1", "0")],
        workload: &|_| {
            values
                .iter()
                .try_for_each(|value| run(format!("value {value}")))
        },
        views: &[
            &["funcgraph-retval-hex"],
            &["funcgraph-tail"],
            &["funcgraph-retval"],
        ],
        ..GRAPH
    }
    .compare()
}

fn repeats() -> Result<()> {
    Comparison {
        settings: &[("options/func-no-repeats", "1", "0")],
        workload: &|_| {
            ["recurse 9", "tree 1", "recurse 3", "tree 1"]
                .into_iter()
                .try_for_each(run)
        },
        edit: |lines| {
            assert!(
                lines.iter().any(|line| line.contains("(repeats: 7,")),
                "{lines:#?}"
            );
            // rftrace folds when it is read, so it holds more entries.
            lines.retain(|line| !line.starts_with("# entries-in-buffer"));
        },
        ..FUNCTION
    }
    .compare()
}

/// The kernel's stacks begin with its trampoline, by name or by address, and rftrace's do not.
fn drop_trampolines(lines: &mut Vec<String>) {
    let mut is_top = false;
    lines.retain(|line| {
        let was_top = std::mem::replace(&mut is_top, line.ends_with("<stack trace>"));
        !(was_top && (line.starts_with(" => 0x") || line == " => [FTRACE TRAMPOLINE]"))
    });
}

fn stacks_of_every_call() -> Result<()> {
    Comparison {
        settings: &[("options/func_stack_trace", "1", "0")],
        workload: &|_| run("tree 1"),
        views: &[&["sym-offset"]],
        edit: drop_trampolines,
        ..FUNCTION
    }
    .compare()
}

fn stack_commands() -> Result<()> {
    // The kernel's nop learns no names of tasks, so it comes after a tracer that does.
    for tracer in ["function", "function_graph", "nop"] {
        Comparison {
            tracer,
            filter: "wl_tree",
            settings: &[(
                "set_ftrace_filter",
                "wl_twig:stacktrace:2",
                "!wl_twig:stacktrace:2",
            )],
            workload: &|_| run("tree 3"),
            edit: drop_trampolines,
            ..FUNCTION
        }
        .compare()?;
    }
    Ok(())
}

fn on_and_off_commands() -> Result<()> {
    Comparison {
        filter: "wl_leaf",
        settings: &[
            ("set_ftrace_filter", "wl_twig:traceoff", "!wl_twig:traceoff"),
            (
                "set_ftrace_filter",
                "wl_branch:traceon:2",
                "!wl_branch:traceon:2",
            ),
            ("tracing_on", "0", "1"),
        ],
        workload: &|_| run("tree 4"),
        ..FUNCTION
    }
    .compare()
}

fn notrace() -> Result<()> {
    let settings = &[("set_ftrace_notrace", "wl_b* wl_sleep", "")];
    Comparison {
        settings,
        ..FUNCTION
    }
    .compare()?;
    Comparison { settings, ..GRAPH }.compare()
}

fn graph_roots() -> Result<()> {
    let roots = ("set_graph_function", "wl_branch wl_sleeper", "");
    let notrace = ("set_graph_notrace", "wl_twig", "");
    let depth = ("max_graph_depth", "2", "0");
    for settings in [&[roots][..], &[notrace], &[roots, notrace], &[roots, depth]] {
        Comparison { settings, ..GRAPH }.compare()?;
    }
    Ok(())
}

fn graph_without_interrupts() -> Result<()> {
    Comparison {
        settings: &[("options/funcgraph-irqs", "0", "1")],
        ..GRAPH
    }
    .compare()
}

fn graph_without_sleep() -> Result<()> {
    Comparison {
        settings: &[("options/sleep-time", "0", "1")],
        ..GRAPH
    }
    .compare()
}

fn threshold() -> Result<()> {
    Comparison {
        settings: &[("tracing_thresh", "900", "0")],
        workload: &|_| run("uneven").and_then(|()| run("linger 3")),
        // A stalled CPU can make the fast call slow. Only then is it left out.
        edit: |lines| {
            let micros = |line: &str| {
                line.split_once(" us ")?
                    .0
                    .rsplit(' ')
                    .next()?
                    .parse::<f64>()
                    .ok()
            };
            lines.retain(|line| !(line.contains("wl_fast") && micros(line) >= Some(900.0)));
        },
        ..GRAPH
    }
    .compare()
}

fn markers() -> Result<()> {
    let pid = own_pid().to_string();
    // The writes' own functions put a marker at each of three depths.
    for (tracer, filter) in [
        ("function", "wl_twig"),
        ("function_graph", "wl_twig"),
        ("function_graph", "wl_twig vfs_write"),
        ("function_graph", "wl_twig vfs_write ksys_write"),
    ] {
        Comparison {
            tracer,
            filter,
            settings: &[("set_ftrace_pid", &pid, "")],
            workload: &|tracefs| {
                tracefs.set("trace_marker", "with a newline")?;
                run("tree 1")?;
                tracefs.write("trace_marker", "without")
            },
            // Newer kernels count the preemption that they disable to copy the text.
            edit: |lines| {
                for line in lines
                    .iter_mut()
                    .filter(|line| line.contains("tracing_mark_write"))
                {
                    *line = line.replacen(".1. ", "... ", 1);
                }
            },
            ..FUNCTION
        }
        .compare()?;
    }
    Ok(())
}

fn tasks_and_cpus() -> Result<()> {
    let (near, far) = (Task::spawn("near", 0)?, Task::spawn("far", 1)?);
    let (own, excluded) = (own_pid().to_string(), near.pid.to_string());
    let follows = ("options/function-fork", "1", "0");
    for settings in [
        &[("set_ftrace_notrace_pid", &excluded[..], "")][..],
        &[("tracing_cpumask", "2", "3")],
        &[("set_ftrace_pid", &own, "")],
        &[("set_ftrace_pid", &own, ""), follows],
    ] {
        Comparison {
            settings,
            workload: &|_| {
                run("leaves 1")?;
                near.run("leaves 2")?;
                far.run("leaves 3")?;
                Task::spawn("child", 0)?.run("leaves 4")
            },
            // Each tracer sees a child of its own.
            edit: |lines| {
                for line in lines {
                    if let Some(pid) = line.find("child-").map(|name| name + "child-".len()) {
                        line.replace_range(pid..pid + 7, "PID    ");
                    }
                }
            },
            ..FUNCTION
        }
        .compare()?;
    }
    Ok(())
}

fn snapshot() -> Result<()> {
    Comparison {
        settings: &[("snapshot", "1", "0")],
        workload: &|tracefs| {
            run("tree 1")?;
            // The name must be known by the time of the snapshot.
            sleep(millis(5));
            tracefs.set("snapshot", 1)?;
            run("leaves 1")
        },
        file: "snapshot",
        ..FUNCTION
    }
    .compare()
}
