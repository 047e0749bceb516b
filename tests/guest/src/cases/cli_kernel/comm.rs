// SPDX-License-Identifier: MIT OR Apache-2.0

//! `--comm`.

use super::shell::Shell;
use crate::support::*;
use std::fs;

tests![
    tasks_are_chosen_by_the_names_that_they_have_and_get,
    a_process_is_chosen_with_its_threads,
    a_name_that_nobody_has_is_noted,
];

fn tasks_are_chosen_by_the_names_that_they_have_and_get() -> Result<()> {
    let shell = Shell::new()?;
    let (old, other) = (Task::spawn("db-old", 1)?, Task::spawn("other", 1)?);
    let tracing = shell.start("record -l wl_leaf --comm 'db-*' --comm a-name-that-is-too-long")?;
    old.run("leaves 1")?;
    other.run("leaves 1000")?;
    Task::spawn("db-new", 0)?.run("leaves 2")?;
    // A script's name is its task's. The subshell inherits it, and the last `sh` has another.
    let script = "#!/bin/sh
        echo leaves 4 >/dev/workload; (echo leaves 8 >/dev/workload)
        printf renamed >/proc/self/comm; echo leaves 2000 >/dev/workload
        printf db-again >/proc/self/comm; echo leaves 16 >/dev/workload
        exec /bin/sh -c 'echo leaves 4000 >/dev/workload'";
    fs::write(shell.path("a-name-that-is-too-long"), script)?;
    shell.ok("chmod +x a-*; ./a-name-that-is-too-long")?;
    assert_eq!(tracing.interrupt()?.status, Some(0));
    assert_eq!(shell.calls()?, ["wl_leaf 31"]);
    Ok(())
}

fn a_process_is_chosen_with_its_threads() -> Result<()> {
    let shell = Shell::new()?;
    let name = fs::read_to_string("/proc/self/comm")?;
    let tracing = shell.start(&format!("record -l wl_leaf --comm {}", name.trim()))?;
    Task::spawn("worker", 1)?.run("leaves 3")?;
    shell.ok("echo leaves 100 >/dev/workload")?;
    tracing.interrupt()?;
    assert_eq!(shell.calls()?, ["wl_leaf 3"]);

    let top = "rftrace top --json -l wl_leaf --comm db --";
    let script =
        "echo leaves 9 >/dev/workload; printf db >/proc/self/comm; echo leaves 5 >/dev/workload";
    let ended = shell.ok(&format!("{top} sh -c '{script}'"))?;
    let last = ended.out.lines().last().unwrap_or_default();
    assert!(last.contains("\"calls\":5,"), "{ended:?}");
    Ok(())
}

fn a_name_that_nobody_has_is_noted() -> Result<()> {
    let shell = Shell::new()?;
    let ended = shell.ok("rftrace why -l sys_read -d 10ms --comm nobody --comm 'kworker/*'")?;
    assert_eq!(ended.err.matches("no task is called").count(), 1);
    assert!(ended.err.contains("called nobody yet"), "{ended:?}");
    shell.refused("rftrace record --comm ''", 2, "it is empty")
}
