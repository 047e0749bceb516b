// SPDX-License-Identifier: MIT OR Apache-2.0

//! `--mute` and `--promote`.

use super::shell::Shell;
use crate::suite::COUNTED;
use crate::support::*;

tests![
    a_file_says_what_was_muted.in_boot(COUNTED),
    only_hot_functions_are_promoted,
];

/// Makes only `wl_leaf` hot, saves its line of `hot_functions` in `hot` once there is one, and
/// calls it three times more.
const COMMAND: &str = "--hot-threshold 100 -l 'wl_*' -- sh -c 'echo shielded 34 >/dev/workload
    until grep wl_leaf /sys/kernel/tracing/rftrace/instances/*/hot_functions >hot; do sleep 0.1; done
    echo tree 1 >/dev/workload'";

fn a_file_says_what_was_muted() -> Result<()> {
    let shell = Shell::new()?;

    let ended = shell.ok(&format!(
        "rftrace record -b 100 -d 60 --mute --hot-shorter-than 20us {COMMAND}"
    ))?;
    assert!(ended.err.contains("functions muted: 1\n"), "{ended:?}");

    let calls = shell.calls()?;
    assert!(
        calls.contains(&"wl_leaf 102".into()) && calls.contains(&"wl_tree 35".into()),
        "{calls:?}"
    );

    let change = std::fs::read_to_string(shell.path("hot"))?;
    let since = change.split_whitespace().next().unwrap_or("never");
    let report = shell.ok("rftrace report")?.out;
    assert!(
        report.contains(">=102")
            && !report.contains(">=35 ")
            && report.contains(&format!("muted from {since}")),
        "{report}"
    );
    Ok(())
}

fn only_hot_functions_are_promoted() -> Result<()> {
    let shell = Shell::new()?;
    shell.ok(&format!("rftrace record -b 100 -d 60 --promote {COMMAND}"))?;
    assert_eq!(shell.calls()?, ["wl_leaf 3"]);
    let report = shell.ok("rftrace report")?.out;
    assert!(report.contains(">=3"), "{report}");

    let table = shell
        .ok(&format!("rftrace top -i 1h -d 60 --promote {COMMAND}"))?
        .out;
    assert!(
        table.starts_with("at least 3 calls of 1 ")
            && table.contains(" >=3 ")
            && table.contains("(promoted at "),
        "{table}"
    );
    Ok(())
}
