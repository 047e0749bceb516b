// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each command works in an instance of its own, and leaves every other tracer alone.

use super::shell::{instances, start_profile, Shell};
use crate::support::{modules, settings::read_all, *};
use rftrace_testkit::tracefs::Tracefs;
use rustix::process::Signal;

tests![
    the_top_levels_settings_neither_matter_nor_change,
    a_busy_top_level_needs_no_force,
    force_stops_only_the_top_level,
    running_profiles_keep_counting_exactly,
    commands_run_at_once,
    commands_that_start_together_share_the_module.unloaded(),
    the_module_outlives_the_command_that_loaded_it.unloaded(),
    a_killed_command_stops_and_the_next_removes_its_instance,
    only_abandoned_temporary_instances_are_removed,
    an_instance_that_is_held_open_is_stopped_and_left,
    the_limit_of_instances_is_a_clear_error,
    interference_is_an_error,
    another_open_of_stop_on_close_stops_nothing,
];

const RECORD: &str = "rftrace record -b 100 -l wl_leaf";
const TREE_ONCE: &str = "sh -c 'echo tree 1 >/dev/workload'";
const NONE: [&str; 0] = [];

fn the_top_levels_settings_neither_matter_nor_change() -> Result<()> {
    let shell = Shell::new()?;
    let default_threshold = RFTRACE.read("hot_threshold")?;
    let odd = [
        ("set_ftrace_filter", "wl_twig vfs_read helper:mod:absent"),
        ("set_ftrace_notrace", "wl_leaf"),
        ("set_graph_function", "wl_tree !wl_tree"),
        ("set_graph_notrace", "wl_branch"),
        ("set_ftrace_pid", "1"),
        ("set_process", "1 !1"),
        ("set_cgroup", "/"),
        ("set_comm", "*"),
        ("max_graph_depth", "1"),
        ("tracing_thresh", "1000000"),
        ("tracing_cpumask", "2"),
        ("trace_clock", "mono"),
        ("hot_threshold", "1"),
        ("hot_action", "promote"),
        ("trace_options", "nooverwrite"),
        ("per_cpu/cpu1/buffer_size_kb", "64"),
        ("tracing_on", "0"),
    ];
    for (file, value) in odd {
        RFTRACE.set(file, value)?;
    }
    let before = state()?;
    let assert_untouched = || -> Result<()> {
        assert_eq!(state()?, before);
        assert_eq!(instances()?, NONE);
        Ok(())
    };

    shell.ok(&format!("rftrace record -b 100 -l 'wl_*' -- {TREE_ONCE}"))?;
    assert_untouched()?;
    let tree = ["wl_branch 1", "wl_leaf 3", "wl_tree 1", "wl_twig 1"];
    assert_eq!(shell.calls()?, tree);

    let misspelt = "rftrace record -g wl_tree -l wl_laef -- true";
    shell.refused(misspelt, 1, "The nearest names are: wl_leaf")?;
    assert_untouched()?;
    assert_eq!(shell.calls()?, tree, "a failed start keeps the old file");

    let tracing = shell.start("record -b 100 -l wl_leaf -a")?;
    assert_eq!(state()?, before);
    let threshold = tracing.dir().read("hot_threshold")?;
    assert_eq!(threshold, default_threshold);
    assert_eq!(tracing.interrupt()?.status, Some(0));
    assert!(shell.path("rftrace.data.old").exists());
    assert_untouched()
}

fn a_busy_top_level_needs_no_force() -> Result<()> {
    let shell = Shell::new()?;
    RFTRACE.start("function", "wl_tree")?;
    run("tree 1")?;
    RFTRACE.append("set_ftrace_filter", "wl_twig:traceoff")?;
    let _reader = RFTRACE.open("trace_pipe")?;
    let before = state()?;
    let ended = shell.ok(&format!("{RECORD} -- sh -c 'echo leaves 2 >/dev/workload'"))?;
    assert!(
        ended
            .err
            .contains("note: function is running at the top level")
            && !ended.err.contains("other instances"),
        "{ended:?}"
    );
    assert_eq!(state()?, before);
    assert_eq!(shell.calls()?, ["wl_leaf 2"]);

    // The trigger stops the top level, and not the command.
    shell.ok(&format!("{RECORD} -- {TREE_ONCE}"))?;
    assert_eq!(RFTRACE.read("tracing_on")?, "0\n");
    assert_eq!(shell.calls()?, ["wl_leaf 3"]);
    Ok(())
}

fn force_stops_only_the_top_level() -> Result<()> {
    let (shell, other) = (Shell::new()?, start_profile("other")?);
    Tracer::Function.start()?;
    run("tree 1")?;
    let before = state()?;
    shell.refused("rftrace record --force -l wl_laef -- true", 1, "wl_leaf")?;
    assert_eq!(state()?, before, "a mistake costs nothing");

    for subcommand in ["record -b 100", "why -b 100", "slow 100s -b 100", "top"] {
        Tracer::Function.start()?;
        let show = format!("cat {}", RFTRACE.path("current_tracer").display());
        let ended = shell.ok(&format!(
            "rftrace {subcommand} --force -l wl_leaf -- {show}"
        ))?;
        assert!(ended.out.starts_with("nop\n"), "{ended:?}");
        assert!(
            ended.err.contains("other instances (1)") && !ended.err.contains("top level"),
            "{ended:?}"
        );
        assert_eq!(RFTRACE.read("current_tracer")?, "nop\n");
    }
    run("tree 1")?;
    assert_eq!(calls_of_leaf(&other)?, 6);
    Ok(())
}

pub fn calls_of_leaf(dir: &Tracefs) -> Result<u64> {
    let rows = dir.profile("function_stats")?.rows;
    let leaf = rows.iter().find(|row| row.function == "wl_leaf");
    Ok(leaf.context("no wl_leaf")?.calls)
}

fn running_profiles_keep_counting_exactly() -> Result<()> {
    let (shell, other) = (Shell::new()?, start_profile("other")?);
    RFTRACE.start("call_graph", FUNCTIONS)?;
    let before = read_all(&SETTINGS)?;
    let mut expected = 0;
    for (subcommand, result) in [
        ("record -b 100 -l wl_leaf", "6 events, 0 lost"),
        (
            "why -b 100 -l 'wl_*' -g wl_tree -e EXDEV",
            "0 of 1 calls failed",
        ),
        (
            "slow 100s -b 100 -l 'wl_*' -g wl_tree",
            "0 of 1 calls took longer",
        ),
        ("top -l wl_leaf -i 1h", "3 calls of 1 functions"),
    ] {
        run("leaves 10")?;
        let ended = shell.ok(&format!("rftrace {subcommand} -- {TREE_ONCE} 2>&1"))?;
        assert!(ended.out.contains(result), "{ended:?}");
        expected += 13;
        assert_eq!(calls_of_leaf(&RFTRACE)?, expected, "{subcommand}");
        assert_eq!(calls_of_leaf(&other)?, expected);
        assert_eq!(instances()?, ["other"]);
    }

    assert_eq!(read_all(&SETTINGS)?, before);
    Ok(())
}

fn commands_run_at_once() -> Result<()> {
    let shell = Shell::new()?;
    let record = shell.start("record -b 100 -l wl_leaf,wl_twig -a")?;
    let top = shell.start("top -l wl_leaf -i 1h")?;
    let why = shell.start("why -b 100 -l 'wl_*' -g wl_mount -a")?;
    run("tree 2")?;
    let inner = "rftrace record -b 100 -l wl_leaf -o inner";
    let ended = shell.ok(&format!("{inner} -- {TREE_ONCE}"))?;
    assert!(ended.err.contains(" 6 events, 0 lost"), "{ended:?}");
    let ended = top.interrupt()?;
    assert!(ended.out.starts_with("9 calls of 1 "), "{ended:?}");

    run("leaves 1")?;
    assert_eq!(record.interrupt()?.status, Some(0));
    assert_eq!(shell.calls()?, ["wl_leaf 10", "wl_twig 3"]);

    shell.run("echo fail 22 >/dev/workload")?;
    let ended = why.interrupt()?;
    assert!(ended.err.contains("1 of 1 calls failed"), "{ended:?}");
    assert_eq!(instances()?, NONE);
    Ok(())
}

/// They race to load the module, and each tries to remove the others' new instances.
fn commands_that_start_together_share_the_module() -> Result<()> {
    let shell = Shell::new()?;
    let record = format!("{RECORD} -o $i -- sh -c \"echo leaves $i >/dev/workload\"");
    for _round in ["unloaded", "loaded"] {
        let ended = shell.ok(&format!("for i in 1 2 3 4; do {record} & done; wait"))?;
        let lines = ended.err.lines().filter(|line| !line.contains("note: "));
        let summaries = lines.filter_map(|line| line.split(" lost").next());
        let mut summaries = Vec::from_iter(summaries);
        summaries.sort();
        let expected = [2, 4, 6, 8].map(|events| format!("rftrace: {events} events, 0"));
        assert_eq!(summaries, expected, "{ended:?}");
        assert_eq!(instances()?, NONE);
    }
    modules::unload()
}

fn the_module_outlives_the_command_that_loaded_it() -> Result<()> {
    let shell = Shell::new()?;
    let first = shell.start("record -b 100 -l wl_twig -a")?;
    // `top` has no pipe open, so only `stop_on_close` holds the module.
    let second = shell.start("top -l wl_leaf -i 1h")?;
    run("leaves 2")?;
    assert_eq!(first.interrupt()?.status, Some(0));
    assert_eq!(errno_of(modules::unload()), Some(Errno::WOULDBLOCK));
    run("leaves 3")?;
    let ended = second.interrupt()?;
    assert!(ended.out.starts_with("5 calls of 1 "), "{ended:?}");
    modules::unload()?;
    modules::assert_nothing_left()
}

fn a_killed_command_stops_and_the_next_removes_its_instance() -> Result<()> {
    let shell = Shell::new()?;
    for subcommand in ["record -b 100", "why -b 100", "slow 1s -b 100", "top"] {
        // The child outlives the command, and must not keep its tracer running.
        let child = "sh -c 'echo $$ >pid; exec sleep 1000' >/dev/null 2>&1";
        let tracing = shell.start(&format!("{subcommand} -l wl_leaf -g wl_tree -- {child}"))?;
        wait_until("the child runs", || {
            Ok(shell.run("test -s pid")?.status == Some(0))
        })?;
        let (name, dir) = (tracing.instance.clone(), tracing.dir());
        assert_eq!(instances()?, [&*name], "the previous one is left");
        tracing.process.signal(Signal::KILL)?;
        tracing.wait()?;
        let stopped = wait_until("the tracer stops", || {
            Ok(dir.read("current_tracer")? == "nop\n"
                && FTRACE.read("enabled_functions")?.is_empty())
        });
        shell.ok("kill $(cat pid) && rm pid")?;
        stopped?;
        let doctor = shell.ok("rftrace doctor")?.out;
        assert!(doctor.contains(&format!("{name} is idle")), "{doctor}");
    }
    shell.ok(&format!("{RECORD} -- true"))?;
    assert_eq!(instances()?, NONE);
    Ok(())
}

fn only_abandoned_temporary_instances_are_removed() -> Result<()> {
    let shell = Shell::new()?;
    let names = ["mine", "rftrace-1", "rftrace-99999-cafe"];
    let _own = Result::<Vec<_>>::from_iter(names.map(Instance::create))?;
    let live = shell.start("record -b 100 -l wl_leaf -a")?;
    // Its pid belongs to a running process, here and in the new namespace.
    std::fs::create_dir(RFTRACE.path("instances/rftrace-1-0123456789abcdef"))?;

    // This command cannot see the live one's process.
    shell.ok(&format!(
        "unshare -pf --mount-proc {RECORD} -o inner -- {TREE_ONCE}"
    ))?;
    let mut expected = [&names[..], &[&*live.instance]].concat();
    expected.sort();
    assert_eq!(instances()?, expected);
    assert_eq!(live.interrupt()?.status, Some(0));
    assert_eq!(shell.calls()?, ["wl_leaf 3"]);
    Ok(())
}

fn an_instance_that_is_held_open_is_stopped_and_left() -> Result<()> {
    let shell = Shell::new()?;
    let tracing = shell.start("record -b 100 -l wl_leaf -a")?;
    let (name, held) = (tracing.instance.clone(), tracing.dir().open("README")?);
    run("leaves 2")?;
    let ended = tracing.interrupt()?;
    assert_eq!(ended.status, Some(0), "{ended:?}");
    assert!(
        ended.err.contains("cannot remove") && ended.err.contains(&name),
        "{ended:?}"
    );
    assert_eq!(shell.calls()?, ["wl_leaf 2"]);
    assert_eq!(FTRACE.read("enabled_functions")?, "");

    drop(held);
    shell.ok(&format!("{RECORD} -- true"))?;
    assert_eq!(instances()?, NONE);
    Ok(())
}

fn the_limit_of_instances_is_a_clear_error() -> Result<()> {
    let shell = Shell::new()?;
    let all = (0..).map_while(|index| Instance::create(&format!("own{index}")).ok());
    let mut all = Vec::from_iter(all);
    shell.refused(
        &format!("{RECORD} -- touch ran"),
        1,
        "as many instances as it can hold",
    )?;
    assert!(!shell.path("ran").exists() && !shell.path("rftrace.data").exists());
    assert_eq!(instances()?.len(), all.len());

    all.pop();
    shell.ok(&format!("{RECORD} -- true")).map(drop)
}

/// A shell command that enters the instance of its parent.
fn enter_instance() -> String {
    format!("cd {}/rftrace-$PPID-*", RFTRACE.path("instances").display())
}

fn interference_is_an_error() -> Result<()> {
    let shell = Shell::new()?;
    let record =
        |script: &str| format!("{RECORD} -- sh -c 'echo leaves 2 >/dev/workload; {script}'");
    let mut at_top_level = format!("cd {}", RFTRACE.path("").display());
    for (file, value) in [
        ("current_tracer", "nop"),
        ("tracing_on", "0"),
        ("set_ftrace_filter", "wl_twig"),
        ("trace", ""),
    ] {
        let write = format!("; echo {value} >{file}");
        shell.refused(
            &record(&(enter_instance() + &write)),
            1,
            &format!("another program changed {file} "),
        )?;
        assert!(shell.ok("rftrace report")?.err.contains("cut short"));
        assert_eq!(instances()?, NONE);
        at_top_level += &write;
    }
    shell.ok(&record(&at_top_level))?;
    assert_eq!(shell.calls()?, ["wl_leaf 2"]);
    Ok(())
}

fn another_open_of_stop_on_close_stops_nothing() -> Result<()> {
    let shell = Shell::new()?;
    let look = format!(
        "{}; cat stop_on_close; : >stop_on_close; cat current_tracer",
        enter_instance()
    );
    let ended = shell.ok(&format!(
        "{RECORD} -- sh -c '{look}; echo leaves 2 >/dev/workload'"
    ))?;
    assert!(ended.out.ends_with("function_graph\n"), "{ended:?}");
    assert_eq!(shell.calls()?, ["wl_leaf 2"]);
    Ok(())
}
