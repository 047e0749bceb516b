// SPDX-License-Identifier: MIT OR Apache-2.0

//! System calls' arguments, `-A`, `--show` and `--if`.

use super::{shell::Shell, slow::workload};
use crate::support::*;
use std::{fs, os::unix::fs::MetadataExt};

tests![
    headings_have_the_system_calls_arguments,
    a_string_that_was_not_paged_in_is_read_later,
    pointers_show_what_they_stand_for,
    structs_and_stack_arguments_are_right,
    expressions_show_values_and_choose_calls,
    expressions_know_the_kernels_types,
    and_those_of_its_modules,
    captured_text_stays_text,
    without_btf_system_calls_and_registers_remain,
];

/// Runs `rftrace` with the BTF in `folder` in place of the kernel's.
fn with_types(shell: &Shell, folder: &str, arguments: &str) -> Result<String> {
    let folder = fs::canonicalize(folder)?;
    let script = format!("mount --bind {folder:?} /sys/kernel/btf && rftrace {arguments}");
    fs::write(shell.path("script"), script)?;
    Ok(shell.ok("unshare -m sh script")?.out)
}

/// The calls that `record` finds in a command of the workload, which has its types.
fn recorded(shell: &Shell, options: &str, command: &str) -> Result<Vec<String>> {
    let command = workload(command);
    with_types(
        shell,
        "btf",
        &format!("record -l 'wl_*' {options} -- {command}"),
    )?;
    Ok(calls(&shell.ok("rftrace replay")?.out))
}

/// The first line of each call, up to its result and without the addresses of objects.
fn calls(text: &str) -> Vec<String> {
    let lines = text.lines().filter_map(|it| Some(it.split_once(" | ")?.1));
    let call = |line: &str| {
        let mut pieces = line[..=line.rfind(')')?].trim().split("=0xffff");
        let first = pieces.next()?.replace(" [workload]", "");
        Some(pieces.fold(first, |text, it| format!("{text}={}", &it[12..])))
    };
    Vec::from_iter(lines.filter_map(call))
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}

fn headings_have_the_system_calls_arguments() -> Result<()> {
    let script =
        "cat /missing; true >/missing/a; mkdir /dev; echo 1 >/dev/full; kill -USR1 4000000";
    let ended = Shell::new()?.run(&format!("rftrace why -l wl_leaf -- sh -c '{script}'"))?;
    let expected = [
        r#": openat(AT_FDCWD, "/missing", O_RDONLY) failed with ENOENT"#,
        r#": openat(AT_FDCWD, "/missing/a", O_WRONLY|O_CREAT|O_TRUNC, 0666) failed"#,
        r#""/dev", 0777) failed with EEXIST"#,
        ": write(1</dev/full>, 0x",
        ", 2) failed with ENOSPC",
        ": kill(4000000, SIGUSR1) failed with ESRCH",
    ];
    assert_has(&ended.out, &expected);
    Ok(())
}

fn a_string_that_was_not_paged_in_is_read_later() -> Result<()> {
    let shell = Shell::new()?;
    fs::write(shell.path("name"), "/missing\0")?;
    let program = failing::command("mapped_chdir name")?;
    let ended = shell.ok(&format!("rftrace why -s chdir -l wl_leaf -- {program}"))?;
    let expected = [
        r#"chdir("/missing") failed with ENOENT"#,
        "chdir(0x8<unreadable>) failed with EFAULT",
    ];
    assert_has(&ended.out, &expected);
    Ok(())
}

fn pointers_show_what_they_stand_for() -> Result<()> {
    let shell = Shell::new()?;
    let script = "objects 3 3</proc/version >/dev/workload; echo $$ >pid; echo pointer 8";
    let calls = recorded(&shell, "-A", script)?;
    let objects = format!(
        "wl_objects(file=</proc/version>, dentry=</version>, task=<sh-{}>, name=\"a name\", \
         callback=wl_leaf [workload])",
        fs::read_to_string(shell.path("pid"))?.trim()
    );
    assert_eq!(calls, [&objects, "wl_pointer(text=0x8<unreadable>)"]);

    let script = "ip link set lo up; ! nc 127.0.0.1 9";
    shell.ok(&format!(
        "rftrace record -A -l sys_connect,tcp_connect -- unshare -n sh -c '{script}'"
    ))?;
    let expected = ["]>, {127.0.0.1:9}, 16)", "<127.0.0.1:", "->127.0.0.1:9>)"];
    assert_has(&shell.ok("rftrace replay")?.out, &expected);
    Ok(())
}

fn structs_and_stack_arguments_are_right() -> Result<()> {
    let shell = Shell::new()?;
    let expected = [
        "wl_by_value(point={x=-1, y=2}, box={width=3, height=4, depth=5}, \
         a=6, b=7, c=8, d=9, e=10, f=-11, g=12)",
    ];
    assert_eq!(recorded(&shell, "-A", "by_value")?, expected);
    let command = workload("by_value");
    let slow = format!("slow 1ns --raw-times -A -g wl_by_value -l wl_leaf -- {command}");
    assert_eq!(calls(&with_types(&shell, "btf", &slow)?), expected);
    Ok(())
}

fn expressions_show_values_and_choose_calls() -> Result<()> {
    let shell = Shell::new()?;
    let show = "--show 'wl_item:item->next->name' --show 'wl_item:item->colour'";
    let expected = [
        r#"wl_item(item->next->name="second", item->colour=RED)"#,
        "wl_leaf()",
        r#"wl_item(item->next->name="third", item->colour=GREEN)"#,
        "wl_leaf()",
        "wl_item(item->next->name=<unreadable>, item->colour=BLUE)",
        "wl_leaf()",
    ];
    assert_eq!(recorded(&shell, show, "items 1")?, expected);
    let condition = r#"--if 'wl_item:item->size > 4096 || item->is_ready && item->name == "t*"'"#;
    let both = format!("{show} {condition}");
    assert_eq!(recorded(&shell, &both, "items 1")?, expected[2..]);
    let long = "-t 50ms --show wl_sleep:us";
    assert_eq!(
        recorded(&shell, long, "sleep 100000")?,
        ["wl_sleeper()", "wl_sleep(us=100000)"]
    );

    let command = workload("items 1");
    let why = with_types(
        &shell,
        "btf",
        &format!("why {both} -l wl_leaf -- {command}"),
    )?;
    let why = why.replace(" [workload]", "");
    assert_eq!(why.matches("failed with ENOSPC").count(), 2, "{why}");
    assert_has(&why, &[expected[2], expected[4]]);

    // A quick call with a value keeps its line, in a tree of something else.
    let slow = format!("slow 1ns {show} -s write -l wl_leaf -- {command}");
    let mut shown = calls(&with_types(&shell, "btf", &slow)?);
    shown.retain(|call| call.starts_with("wl_item"));
    assert_eq!(shown, [expected[0], expected[2], expected[4]]);
    Ok(())
}

fn expressions_know_the_kernels_types() -> Result<()> {
    let shell = Shell::new()?;
    let script = "echo >small; dd if=/dev/zero of=big bs=5000 count=1";
    let options = "--show 'vfs_write:file->f_inode->i_ino' --if 'vfs_write:count > 4096'";
    shell.ok(&format!(
        "rftrace record {options} -l wl_leaf -- sh -c '{script}'"
    ))?;
    let inode = fs::metadata(shell.path("big"))?.ino();
    let expected = format!("vfs_write(file->f_inode->i_ino={inode})");
    assert_eq!(calls(&shell.ok("rftrace replay")?.out), [expected]);

    let why = r#"rftrace why --if 'openat:filename == "/m*"' -l wl_leaf -- cat /a /missing"#;
    assert_has(&shell.run(why)?.err, &["1 of 1 calls failed"]);

    let message =
        "  vfs_write:file->f_inod\n                  ^^^^^^\nThe nearest names are: f_inode";
    shell.refused(
        "rftrace record --show 'vfs_write:file->f_inod' -- true",
        1,
        message,
    )?;
    shell.refused("rftrace why --if 'vfs_wirte:count' -- true", 1, "vfs_write")?;
    shell.refused(
        "rftrace why --if count -- true",
        2,
        "a function and a colon",
    )
}

fn and_those_of_its_modules() -> Result<()> {
    let (shell, _disk) = (Shell::new()?, system::Disk::mount()?);
    let function = "jbd2_journal_start_commit";
    let show = format!("--show '{function}:journal->j_devname' -l {function}");
    shell.ok(&format!("rftrace record {show} -- sync -f /mnt"))?;
    let replay = shell.ok("rftrace replay")?.out;
    assert_has(&replay, &[r#"(journal->j_devname="nullb0-8")"#]);
    Ok(())
}

fn captured_text_stays_text() -> Result<()> {
    let shell = Shell::new()?;
    let cat = r#"-l sys_openat -- cat "$(printf '/\033[2J"*/\n# <\377')" 2>/dev/null"#;
    let name = r#""/\x1b[2J\"*\x2f\n# <\xff""#;
    assert_has(
        &shell.run(&format!("rftrace why -s openat {cat}"))?.out,
        &[name],
    );
    shell.run(&format!("rftrace record -A {cat}"))?;
    for reader in ["replay", "replay --flat"] {
        assert_has(&shell.ok(&format!("rftrace {reader}"))?.out, &[name]);
    }
    let in_json = name.replace('\\', r"\\").replace('"', "\\\"");
    assert_has(
        &shell.ok("rftrace export --format chrome")?.out,
        &[&in_json],
    );
    Ok(())
}

fn without_btf_system_calls_and_registers_remain() -> Result<()> {
    let (shell, command) = (Shell::new()?, workload("arguments 10"));
    let why = "why -s chdir -l wl_leaf -- sh -c '! cd /missing'";
    assert_has(
        &with_types(&shell, "/sys/fs", why)?,
        &[r#"chdir("/missing")"#],
    );

    shell.ok(&format!(
        "rftrace record --show wl_arguments:arg2 -l wl_leaf -- {command}"
    ))?;
    assert_eq!(
        calls(&shell.ok("rftrace replay")?.out),
        ["wl_arguments(arg2=11)"]
    );
    // The build gives the workload BTF on some kernels, so only the kernel's own is put in place.
    let script =
        "mkdir btf && cp /sys/kernel/btf/vmlinux btf && mount --bind btf /sys/kernel/btf &&
        rftrace record --show wl_item:item -- true";
    shell.refused(
        &format!("unshare -m sh -c '{script}'"),
        1,
        "its module has no BTF",
    )
}
