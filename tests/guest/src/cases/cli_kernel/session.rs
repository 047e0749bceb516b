// SPDX-License-Identifier: MIT OR Apache-2.0

//! How the `rftrace` command takes the module, and how it leaves it.

use super::shell::Shell;
use crate::suite::LATE_CPUS;
use crate::support::{modules, settings::read_all, *};
use rustix::process::Signal;
use std::fs;

tests![
    settings_come_back_after_success_error_and_interrupt,
    the_commands_defaults_are_the_modules,
    a_session_in_use_is_left_alone,
    time_or_a_signal_ends_the_command,
    a_killed_recorder_leaves_a_file_that_opens,
    a_killed_command_leaves_no_setting_behind,
    interference_is_an_error,
    the_tracer_runs_ahead_and_its_command_does_not,
    more_cpus_than_files_are_recorded.in_boot(LATE_CPUS),
    the_module_is_loaded_idle_when_needed.unloaded(),
];

fn settings_come_back_after_success_error_and_interrupt() -> Result<()> {
    let shell = Shell::new()?;
    let odd = [
        ("set_ftrace_filter", "wl_twig vfs_read helper:mod:absent"),
        ("set_ftrace_notrace", "wl_leaf"),
        ("set_graph_function", "wl_tree !wl_tree"),
        ("set_graph_notrace", "wl_branch"),
        ("set_ftrace_pid", "1"),
        ("set_process", "1 !1"),
        ("set_cgroup", "/"),
        ("max_graph_depth", "1"),
        ("tracing_thresh", "1000000"),
        ("tracing_cpumask", "2"),
        ("trace_clock", "mono"),
        ("hot_threshold", "1"),
        ("hot_action", "promote"),
        ("trace_options", "nooverwrite"),
        ("per_cpu/cpu1/buffer_size_kb", "64"),
    ];
    odd.iter()
        .try_for_each(|(file, value)| RFTRACE.set(file, value))?;
    let before = read_all(&SETTINGS)?;

    shell.ok("rftrace record -b 100 -l 'wl_*' -- sh -c 'echo tree 1 >/dev/workload'")?;
    assert_eq!(read_all(&SETTINGS)?, before);
    let tree = ["wl_branch 1", "wl_leaf 3", "wl_tree 1", "wl_twig 1"];
    assert_eq!(shell.calls()?, tree);

    shell.refused(
        "rftrace record -g wl_tree -l wl_laef -- true",
        1,
        "The nearest names are: wl_leaf",
    )?;
    assert_eq!(read_all(&SETTINGS)?, before);
    assert_eq!(shell.calls()?, tree, "a failed start keeps the old file");

    assert_eq!(
        shell
            .start("record -b 100 -l wl_leaf -a")?
            .interrupt()?
            .status,
        Some(0)
    );
    assert_eq!(read_all(&SETTINGS)?, before);
    assert!(shell.path("rftrace.data.old").exists());
    Ok(())
}

fn a_session_in_use_is_left_alone() -> Result<()> {
    let shell = Shell::new()?;
    let record = "rftrace record -b 100 -l wl_leaf -- true";
    let tracing = shell.start("record -b 100 -l wl_leaf -o other -a")?;
    shell.refused(
        &record.replace("-b", "--force -b"),
        1,
        "in use by another rftrace command",
    )?;
    tracing.interrupt()?;

    let reader = RFTRACE.open("trace_pipe")?;
    shell.refused(record, 1, "another program is reading")?;
    drop(reader);
    RFTRACE.set("set_ftrace_filter", "wl_twig:traceoff")?;
    shell.refused(record, 1, "echo '!*:traceoff'")?;
    reset()?;

    Tracer::Function.start()?;
    run("tree 1")?;
    let (everything, settings) = (state()?, read_all(&SETTINGS)?);
    shell.refused(record, 1, "function is running")?;
    assert_eq!(state()?, everything);
    assert!(!shell.path("rftrace.data").exists());
    shell.ok(&record.replace("-b", "--force -b"))?;
    assert_eq!(read_all(&SETTINGS)?, settings);
    Ok(())
}

fn the_commands_defaults_are_the_modules() -> Result<()> {
    let shell = Shell::new()?;
    let limits = || read_all(&["hot_threshold", "hot_shorter_than_ns"]);
    let before = limits()?;
    let tracing = shell.start("record -b 100 -l wl_leaf -a")?;
    assert_eq!(limits()?, before);
    tracing.interrupt().map(drop)
}

fn time_or_a_signal_ends_the_command() -> Result<()> {
    let shell = Shell::new()?;
    let before = read_all(&SETTINGS)?;
    shell.ok("rftrace record -b 100 -l wl_leaf --duration 100ms -- sleep 1000")?;
    let tracing = shell.start("record -b 100 -l wl_leaf -- sleep 1000")?;
    tracing.0.signal(Signal::TERM)?;
    assert_eq!(tracing.wait()?.status, Some(128 + libc::SIGTERM));
    shell.refused(
        "rftrace record -b 100 -l wl_leaf -o /dev/full -- true",
        1,
        "No space left",
    )?;
    let record = "rftrace record -b 100 -l wl_leaf -o /proc/self/fd/3 -- sleep 1 3>&1";
    let unread = format!("({record}; echo status $? >&2) | true");
    shell.refused(&unread, 0, "status 1")?;
    assert_eq!(read_all(&SETTINGS)?, before);
    Ok(())
}

fn a_killed_recorder_leaves_a_file_that_opens() -> Result<()> {
    let shell = Shell::new()?;
    let tracing = shell.start("record -b 100 -l wl_leaf -a")?;
    run("leaves 7")?;
    let has_calls = || Ok(shell.calls().is_ok_and(|calls| calls == ["wl_leaf 7"]));
    wait_until("the calls are in the file", has_calls)?;
    tracing.0.signal(Signal::KILL)?;
    tracing.wait()?;
    assert!(has_calls()? && shell.ok("rftrace report")?.err.contains("warning"));
    // Waits until the settings are back.
    shell
        .ok("rftrace record -b 100 -l wl_leaf -- true")
        .map(drop)
}

fn a_killed_command_leaves_no_setting_behind() -> Result<()> {
    let shell = Shell::new()?;
    RFTRACE.set("set_ftrace_filter", "wl_twig")?;
    let before = read_all(&SETTINGS)?;
    for command in ["record -b 100", "slow 1s -b 100", "top"] {
        let tracing = shell.start(&format!("{command} -l wl_leaf -g wl_tree -p 1"))?;
        tracing.0.signal(Signal::KILL)?;
        tracing.wait()?;
        wait_until("the settings are back", || {
            Ok(read_all(&SETTINGS)? == before)
        })?;
    }
    Ok(())
}

fn interference_is_an_error() -> Result<()> {
    let shell = Shell::new()?;
    let before = read_all(&SETTINGS)?;
    for (file, value) in [
        ("current_tracer", "nop"),
        ("tracing_on", "0"),
        ("set_ftrace_filter", "wl_twig"),
        ("trace", ""),
    ] {
        let path = RFTRACE.path(file);
        let script = format!(
            "echo leaves 2 >/dev/workload; echo {value} >{}",
            path.display()
        );
        let line = format!("rftrace record -b 100 -l wl_leaf -- sh -c '{script}'");
        shell.refused(&line, 1, &format!("another program changed {file} "))?;
        assert!(shell.ok("rftrace report")?.err.contains("cut short"));
        assert_eq!(read_all(&SETTINGS)?, before);
    }
    Ok(())
}

fn more_cpus_than_files_are_recorded() -> Result<()> {
    let shell = Shell::new()?;
    // The boot has 8 CPUs, and the command needs about 10 files of its own.
    let script = "ulimit -n; echo leaves 2 >/dev/workload";
    let line = format!("ulimit -n 16; rftrace record -b 100 -l wl_leaf -- sh -c '{script}'");
    assert_eq!(shell.ok(&line)?.out, "16\n");
    assert_eq!(shell.calls()?, ["wl_leaf 2"]);
    Ok(())
}

fn the_module_is_loaded_idle_when_needed() -> Result<()> {
    let shell = Shell::new()?;
    shell.refused(
        "cd /data; RFTRACE_KO= rftrace list",
        1,
        "insmod rftrace.ko tracer=nop",
    )?;
    shell.refused("su nobody -c 'rftrace list'", 1, "takes root")?;
    let doctor = shell.run("RFTRACE_KO= rftrace doctor")?;
    let problems: Vec<_> = doctor
        .out
        .lines()
        .filter(|line| line.starts_with("  problem"))
        .collect();
    assert_eq!(
        problems,
        ["  problem  the module is not installed for this kernel"]
    );
    assert_eq!(doctor.status, Some(1));

    let install = "d=/lib/modules/$(uname -r); mkdir -p $d; cp /data/rftrace.ko $d; depmod";
    let listed = shell.ok(&format!("{install}; RFTRACE_KO= rftrace list 'wl_t[rw]*'"));
    fs::remove_dir_all("/lib/modules")?;
    assert_eq!(listed?.out, "wl_twig [workload]\nwl_tree [workload]\n");
    assert_eq!(RFTRACE.read("current_tracer")?, "nop\n");

    modules::unload()?;
    shell.ok("rftrace record -b 100 -l wl_leaf -- sh -c 'echo leaves 2 >/dev/workload' && rftrace doctor")?;
    assert_eq!(shell.calls()?, ["wl_leaf 2"]);
    modules::unload()
}

fn the_tracer_runs_ahead_and_its_command_does_not() -> Result<()> {
    let shell = Shell::new()?;
    let nice_values = r#"sh -c 'cut -d" " -f19 /proc/$PPID/stat /proc/$$/stat'"#;
    for subcommand in ["record", "top", "why -e EPERM", "slow 100s"] {
        let ended = shell.ok(&format!(
            "renice -n 3 -p $$; rftrace {subcommand} -l wl_leaf -- {nice_values}"
        ))?;
        assert!(ended.out.contains("-15\n3\n"), "{ended:?}");
    }
    Ok(())
}
