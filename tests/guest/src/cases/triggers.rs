// SPDX-License-Identifier: MIT OR Apache-2.0

//! Function triggers: the commands of `set_ftrace_filter`.

use crate::support::background::Repeat;
use crate::support::lines::{bodies, listed, traced, with_short_stacks};
use crate::support::modules::Plugin;
use crate::support::settings::TRIGGERS;
use crate::support::*;

tests![
    commands_read_back_and_survive_truncation,
    bad_commands_are_refused,
    traceon_and_traceoff_cut_a_window,
    a_count_goes_down_only_with_an_effect,
    stacktrace_works_under_every_tracer,
    a_count_is_exact_on_two_cpus,
    snapshot_keeps_what_led_to_the_call,
    commands_ignore_the_task_filters,
    a_command_goes_with_its_module,
];

const FILE: &str = "set_ftrace_filter";
const ALL: &str = "#### all functions enabled ####";
const TWIG_STACK: [&str; 5] = [
    "<stack trace>",
    " => wl_twig",
    " => wl_branch",
    " => wl_tree",
    " => workload_tree",
];

fn is_on() -> Result<bool> {
    Ok(RFTRACE.read("tracing_on")? == "1\n")
}

fn commands_read_back_and_survive_truncation() -> Result<()> {
    for command in TRIGGERS {
        RFTRACE.set(FILE, format!("wl_twig:{command}"))?;
        let unlimited = format!("wl_twig [workload]:{command}:unlimited");
        assert_eq!(RFTRACE.lines(FILE)?, [ALL, &unlimited]);
        RFTRACE.set(FILE, "wl_leaf")?;
        assert_eq!(RFTRACE.lines(FILE)?, ["wl_leaf [workload]", &unlimited]);
        RFTRACE.truncate(FILE)?;
        assert_eq!(RFTRACE.lines(FILE)?, [ALL, &unlimited]);

        RFTRACE.append(FILE, format!("wl_t[rw]*:{command}:3"))?;
        let counted = ["tree", "twig"].map(|name| format!("wl_{name}:{command}:count=3"));
        assert_eq!(listed(FILE)?, [ALL, &counted[0], &counted[1]]);
        RFTRACE.append(FILE, format!("!wl_tree:{command}:3 !wl_twig:{command}"))?;
        assert_eq!(listed(FILE)?, [ALL]);
    }
    Ok(())
}

fn bad_commands_are_refused() -> Result<()> {
    RFTRACE.set(FILE, "wl_leaf wl_twig:traceoff")?;
    for words in [
        "wl_leaf:explode",
        "wl_leaf:traceoff:many",
        "wl_leaf:traceoff:-1",
        "no_such_name:traceoff",
        "!wl_twig:traceon",
        "!wl_twig:traceoff wl_leaf:snapshot no_such_name",
    ] {
        assert_refused(FILE, format!("{words}\n"), Errno::INVAL)?;
    }
    Ok(())
}

/// The two functions are outside the filter, so the order of callbacks on a function plays no part.
fn traceon_and_traceoff_cut_a_window() -> Result<()> {
    RFTRACE.set("tracing_on", 0)?;
    RFTRACE.start("function", "wl_leaf wl_branch:traceon wl_twig:traceoff")?;
    assert_eq!(traced("tree 3")?, ["wl_leaf <-wl_branch"; 3]);
    RFTRACE.set("current_tracer", "function_graph")?;
    assert_eq!(traced("tree 3")?, ["wl_leaf();"; 3]);
    RFTRACE.append(FILE, "wl_branch:traceon:2")?;
    assert_eq!(traced("tree 3")?, ["wl_leaf();"; 2]);
    assert!(!is_on()?);
    Ok(())
}

fn a_count_goes_down_only_with_an_effect() -> Result<()> {
    for (command, before) in [("traceoff", true), ("traceon", false)] {
        RFTRACE.set(FILE, format!("wl_leaf:{command}:2"))?;
        for (left, acts) in [(1, true), (0, true), (0, false)] {
            RFTRACE.set("tracing_on", u8::from(before))?;
            run("leaves 5")?;
            assert_eq!(is_on()?, before != acts);
            assert_eq!(
                listed(FILE)?,
                [ALL, &format!("wl_leaf:{command}:count={left}")]
            );
        }
        RFTRACE.set(FILE, format!("!wl_leaf:{command}"))?;
    }
    assert_eq!(FTRACE.read("enabled_functions")?, "");
    Ok(())
}

fn stacktrace_works_under_every_tracer() -> Result<()> {
    RFTRACE.set(FILE, "wl_tree wl_twig:stacktrace")?;
    for (tracer, before, after) in [
        ("nop", &[][..], &[][..]),
        ("function", &["wl_tree <-workload_tree"], &[]),
        // The stack also shows that the graph's return hooks are seen through.
        ("function_graph", &["wl_tree() {"], &["}"]),
    ] {
        RFTRACE.set("current_tracer", tracer)?;
        let mut lines = with_short_stacks(traced("tree 1")?, 4);
        // Among a graph's lines, a stack's first has the function tracer's columns.
        for line in lines
            .iter_mut()
            .filter(|line| line.ends_with(": <stack trace>"))
        {
            *line = "<stack trace>".into();
        }
        assert_eq!(lines, [before, &TWIG_STACK, after].concat(), "{tracer}");
    }

    RFTRACE.set("current_tracer", "nop")?;
    RFTRACE.append(FILE, "wl_twig:stacktrace:2")?;
    RFTRACE.set("tracing_on", 0)?;
    assert_eq!(traced("tree 5")?, [""; 0]);
    RFTRACE.set("tracing_on", 1)?;
    assert_eq!(
        with_short_stacks(traced("tree 5")?, 4),
        [TWIG_STACK; 2].concat()
    );
    Ok(())
}

fn a_count_is_exact_on_two_cpus() -> Result<()> {
    let callers = [0, 1].map(|cpu| Repeat::on(cpu, || run("leaves 3").map(|()| sleep(millis(1)))));
    RFTRACE.set(FILE, "wl_leaf:stacktrace:200")?;
    // Changing the other commands must neither renew this count nor use it twice.
    wait_until("the count runs out", || {
        RFTRACE.append(FILE, "wl_twig:traceon")?;
        Ok(listed(FILE)?.contains(&"wl_leaf:stacktrace:count=0".into()))
    })?;
    drop(callers);
    assert_same(
        &with_short_stacks(bodies("trace")?, 0),
        &["<stack trace>"; 200],
    );
    Ok(())
}

fn snapshot_keeps_what_led_to_the_call() -> Result<()> {
    RFTRACE.start("function", "wl_leaf wl_twig:snapshot:1")?;
    let leaves = [2, 4, 5].map(|call| TREE_CALLS[call]);
    assert_eq!(traced("tree 2")?, [&leaves[1..], &leaves].concat());
    assert_eq!(bodies("snapshot")?, leaves[..1]);
    assert_eq!(listed(FILE)?, ["wl_leaf", "wl_twig:snapshot:count=0"]);

    // The command needs the memory, so this only clears.
    RFTRACE.set("current_tracer", "nop")?;
    RFTRACE.append(FILE, "wl_twig:snapshot")?;
    RFTRACE.set("snapshot", 0)?;
    assert!(RFTRACE.read("snapshot")?.contains("Snapshot is allocated"));
    for marker in ["first", "second"] {
        RFTRACE.set("trace_marker", marker)?;
        run("tree 1")?;
        assert_eq!(
            bodies("snapshot")?,
            [format!("tracing_mark_write: {marker}")]
        );
    }
    Ok(())
}

fn commands_ignore_the_task_filters() -> Result<()> {
    RFTRACE.set("set_ftrace_pid", 1)?;
    RFTRACE.start("function", "wl_* wl_twig:stacktrace")?;
    assert_eq!(with_short_stacks(traced("tree 1")?, 4), TWIG_STACK);
    Ok(())
}

fn a_command_goes_with_its_module() -> Result<()> {
    let a = Plugin::load("plugin_a")?;
    RFTRACE.set(FILE, "plugin_helper:traceoff")?;
    assert_eq!(
        listed(FILE)?,
        [ALL, "plugin_helper [plugin_a]:traceoff:unlimited"]
    );
    drop(a);
    Plugin::load("plugin_b")?.call(1)?;
    assert!(is_on()?);
    assert_eq!(listed(FILE)?, [ALL]);
    assert_eq!(FTRACE.read("enabled_functions")?, "");
    Ok(())
}
