// SPDX-License-Identifier: MIT OR Apache-2.0

//! `slow` at its defaults on ext4, whose disk takes 3 ms for each request.

use super::{shell::Shell, slow::time_before};
use crate::support::{background::Process, *};
use std::process::Command;

tests![
    an_fsync_waits_for_its_data_and_the_journal,
    a_chmod_waits_for_the_writer_of_its_file,
];

const SCREEN_LINES: usize = 50;

/// The last tree whose heading has `words`.
fn last_tree<'a>(text: &'a str, words: &str) -> Result<&'a str> {
    let has_words = |tree: &&str| tree.lines().next().is_some_and(|it| it.contains(words));
    let trees = text.split("\n\n").filter(has_words);
    trees
        .last()
        .with_context(|| format!("no {words} in {text}"))
}

fn an_fsync_waits_for_its_data_and_the_journal() -> Result<()> {
    let (shell, _disk) = (Shell::new()?, system::Disk::mount()?);
    let dd = "dd if=/dev/zero of=/mnt/a bs=4k count=4 conv=fsync";
    // The emulator translates code at its first use, which would count as running.
    shell.ok(dd)?;
    let ended = shell.ok(&format!("rftrace slow 2ms -s fsync -- {dd}"))?;
    let tree = last_tree(&ended.out, "fsync(1</mnt/a>) took ")?;
    assert!(tree.lines().count() <= SCREEN_LINES, "{tree}");

    // The commit is two requests, one after the other.
    let verdict = tree
        .lines()
        .next()
        .unwrap_or_default()
        .replace("blocked ", "");
    let commit = time_before(&verdict, "in jbd2_log_wait_commit [jbd2]")?;
    assert!(commit > millis(3), "{tree}");
    let journal = "woken by jbd2/nullb0-8-";
    let wait = tree.lines().rfind(|line| line.contains(journal));
    let is_commit = |line: &str| line.contains("in jbd2_journal_commit_transaction [jbd2]");
    assert!(wait.is_some_and(is_commit), "{tree}");
    Ok(())
}

/// A direct write holds the inode's lock until the disk has answered.
fn a_chmod_waits_for_the_writer_of_its_file() -> Result<()> {
    let (shell, _disk) = (Shell::new()?, system::Disk::mount()?);
    let dd = "dd if=/dev/zero of=/mnt/log bs=64k count=50 oflag=direct conv=notrunc status=none";
    shell.ok(dd)?;
    let forever = format!("while {dd}; do :; done");
    let writer = Process::spawn(Command::new("sh").args(["-c", &forever]))?;
    let chmods = "sh -c 'for i in $(seq 20); do chmod 600 /mnt/log; done'";
    let ended = shell.ok(&format!(
        "rftrace slow 1ms -s chmod -l 'sys_chmod,chmod_common,schedule' -- {chmods}"
    ))?;
    let tree = last_tree(
        &ended.out,
        "blocked in chmod_common (rwsem held by the reader dd-",
    )?;
    assert!(tree.contains(r#": chmod("/mnt/log", 0600) "#), "{tree}");

    // Its last `dd` keeps the disk busy for a moment.
    drop(writer);
    wait_until("dd has ended", || Ok(shell.run("pidof dd")?.out.is_empty()))
}
