// SPDX-License-Identifier: MIT OR Apache-2.0

//! `record --stack`.

use super::shell::Shell;
use crate::support::*;

tests![
    each_outermost_call_has_its_callers,
    so_has_one_that_passes_a_threshold
];

/// The folded stacks that end in `function`, without their weights.
fn stacks_of(shell: &Shell, function: &str) -> Result<Vec<String>> {
    let folded = shell.ok("rftrace export --format folded --raw-times")?.out;
    let folded = folded.replace(" [workload]", "");
    let stacks = folded.lines().filter_map(|line| line.rsplit_once(' '));
    let stacks = stacks.filter(|(stack, _)| stack.ends_with(function));
    Ok(stacks.map(|(stack, _)| stack.into()).collect())
}

fn each_outermost_call_has_its_callers() -> Result<()> {
    let shell = Shell::new()?;
    shell.ok("rftrace record --stack -l wl_twig,wl_leaf -- sh -c 'echo tree 2 >/dev/workload'")?;
    assert_eq!(shell.calls()?, ["wl_leaf 6", "wl_twig 2"]);
    let stacks = stacks_of(&shell, "wl_leaf")?;
    let ends = stacks.iter().filter_map(|stack| {
        let (outer, inner) = stack.split_once("wl_tree;")?;
        outer.contains(";vfs_write;").then_some(inner)
    });
    let expected = ["wl_branch;wl_leaf", "wl_branch;wl_twig;wl_leaf", "wl_leaf"];
    assert_eq!(Vec::from_iter(ends), expected, "{stacks:?}");

    let replay = shell.ok("rftrace replay --no-fold")?.out;
    let replay = replay.replace(" [workload]", "");
    let twigs = replay.matches("from wl_branch <- wl_tree <- ").count();
    assert_eq!((twigs, replay.matches("from ").count()), (4, 6), "{replay}");
    let dot = shell.ok("rftrace export --format dot --raw-times")?.out;
    assert!(dot.contains("wl_branch"), "{dot}");
    Ok(())
}

fn so_has_one_that_passes_a_threshold() -> Result<()> {
    let shell = Shell::new()?;
    let script = "echo tree 20 >/dev/workload; echo sleep 200000 >/dev/workload";
    shell.ok(&format!(
        "rftrace record --stack -t 150ms -l wl_leaf,wl_sleep -- sh -c '{script}'"
    ))?;
    assert_eq!(shell.calls()?, ["wl_sleep 1"]);
    let stacks = stacks_of(&shell, "wl_sleep;[sleep]")?;
    let is_its = |stack: &str| stack.contains(";vfs_write;") && !stack.contains("wl_tree");
    assert!(matches!(&stacks[..], [only] if is_its(only)), "{stacks:?}");
    Ok(())
}
