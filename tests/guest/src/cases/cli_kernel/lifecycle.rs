// SPDX-License-Identifier: MIT OR Apache-2.0

//! How the `rftrace` command starts and ends: loading the module, limits, priority and signals.

use super::shell::{instances, Shell};
use crate::suite::LATE_CPUS;
use crate::support::{modules, *};
use rustix::process::Signal;
use std::fs;

tests![
    time_or_a_signal_ends_the_command,
    a_killed_recorder_leaves_a_file_that_opens,
    the_tracer_runs_ahead_and_its_command_does_not,
    more_cpus_than_files_are_recorded.in_boot(LATE_CPUS),
    the_module_is_loaded_idle_when_needed.unloaded(),
];

fn time_or_a_signal_ends_the_command() -> Result<()> {
    let shell = Shell::new()?;
    shell.ok("rftrace record -b 100 -l wl_leaf --duration 100ms -- sleep 1000")?;
    let tracing = shell.start("record -b 100 -l wl_leaf -- sleep 1000")?;
    tracing.process.signal(Signal::TERM)?;
    assert_eq!(tracing.wait()?.status, Some(128 + libc::SIGTERM));
    shell.refused(
        "rftrace record -b 100 -l wl_leaf -o /dev/full -- true",
        1,
        "No space left",
    )?;
    let record = "rftrace record -b 100 -l wl_leaf -o /proc/self/fd/3 -- sleep 1 3>&1";
    let unread = format!("({record}; echo status $? >&2) | true");
    shell.refused(&unread, 0, "status 1")?;
    assert_eq!(instances()?, [""; 0]);
    Ok(())
}

fn a_killed_recorder_leaves_a_file_that_opens() -> Result<()> {
    let shell = Shell::new()?;
    let tracing = shell.start("record -b 100 -l wl_leaf -a")?;
    run("leaves 7")?;
    let has_calls = || Ok(shell.calls().is_ok_and(|calls| calls == ["wl_leaf 7"]));
    wait_until("the calls are in the file", has_calls)?;
    tracing.process.signal(Signal::KILL)?;
    tracing.wait()?;
    assert!(has_calls()? && shell.ok("rftrace report")?.err.contains("warning"));
    // This removes the killed one's instance.
    shell
        .ok("rftrace record -b 100 -l wl_leaf -- true")
        .map(drop)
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
