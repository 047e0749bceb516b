// SPDX-License-Identifier: MIT OR Apache-2.0

//! `record --event`. The kernel's own text of the same events is the truth.

use super::{shell::Shell, slow::workload};
use crate::support::*;

tests![
    a_dropped_packet_has_its_reason_and_its_place,
    a_block_request_lies_under_its_call,
    every_reader_has_the_events,
    a_hooked_return_address_is_not_taken_for_a_caller,
    a_wrong_name_leaves_nothing_behind,
];

/// The text after each `name` and its context.
fn texts<'a>(trace: &'a str, name: &str) -> Vec<&'a str> {
    let text = |line: &'a str| Some(line.split_once(name)?.1.split_once(": ")?.1);
    let texts = trace.lines().filter_map(text);
    Vec::from_iter(texts.map(|text| text.trim_end_matches("*/").trim_end()))
}

/// Records `event` beside an instance of ftrace's. Returns `replay`'s text and the kernel's.
fn record_both(shell: &Shell, event: &str, rest: &str) -> Result<(String, String)> {
    let witness = Instance::create_in(FTRACE, "witness")?;
    witness.set("options/hash-ptr", 0)?;
    witness.set("set_event", event)?;
    shell.ok(&format!("rftrace record --event {event} {rest}"))?;
    Ok((shell.ok("rftrace replay")?.out, witness.read("trace")?))
}

/// The calls around the first line with `words`, the innermost first.
fn calls_around<'a>(replay: &'a str, words: &str) -> Vec<&'a str> {
    let lines = replay
        .lines()
        .filter_map(|it| Some(it.split_once(" | ")?.1));
    let lines = Vec::from_iter(lines);
    let indent = |line: &str| line.len() - line.trim_start().len();
    let Some(at) = lines.iter().position(|line| line.contains(words)) else {
        return Vec::new();
    };
    let mut level = indent(lines[at]);
    let outer = lines[..at].iter().rev().filter(|line| {
        let is_outer = indent(line) < level;
        level = level.min(indent(line));
        is_outer
    });
    Vec::from_iter(outer.filter_map(|line| line.trim().split(['(', ' ']).next()))
}

fn a_dropped_packet_has_its_reason_and_its_place() -> Result<()> {
    let shell = Shell::new()?;
    let script = "ip link set lo up; ! nc 127.0.0.1 9";
    let rest = format!("-l '*skb*,tcp_v4_rcv,tcp_connect' -- unshare -n sh -c '{script}'");
    let (replay, truth) = record_both(&shell, "skb:kfree_skb", &rest)?;
    assert_eq!(texts(&replay, "kfree_skb"), texts(&truth, "kfree_skb"));
    let drop = replay.lines().find(|it| it.contains("reason: NO_SOCKET"));
    let drop = drop.context(replay.clone())?;
    assert!(drop.contains("(softirq)"), "{drop}");
    assert!(drop.contains("location=tcp_v4_rcv+"), "{drop}");
    let around = calls_around(&replay, "NO_SOCKET");
    assert!(around.starts_with(&["tcp_v4_rcv"]), "{replay}");
    assert!(around.contains(&"tcp_connect"), "{replay}");
    Ok(())
}

/// Its format has enumerators by name.
fn a_block_request_lies_under_its_call() -> Result<()> {
    let (shell, _disk) = (Shell::new()?, system::Disk::mount()?);
    let dd = "dd if=/dev/zero of=/mnt/a bs=4k count=4 conv=fsync";
    let rest = format!("-l ext4_sync_file,blk_mq_start_request -- {dd}");
    let (replay, truth) = record_both(&shell, "block:block_rq_issue", &rest)?;
    let (ours, theirs) = (texts(&replay, "_rq_issue"), texts(&truth, "_rq_issue"));
    assert!(ours.iter().all(|it| theirs.contains(it)), "{replay}{truth}");
    let around = calls_around(&replay, " WS 16384 ");
    assert_eq!(
        around,
        ["blk_mq_start_request", "ext4_sync_file"],
        "{replay}"
    );
    Ok(())
}

fn every_reader_has_the_events() -> Result<()> {
    let shell = Shell::new()?;
    let script = "printf \"a\\033<b\" >/proc/self/comm";
    let (replay, _) = record_both(
        &shell,
        "task:task_rename",
        &format!("-l comm_write -- sh -c '{script}'"),
    )?;
    assert_eq!(calls_around(&replay, r"newcomm=a\x1b<b "), ["comm_write"]);
    let count = replay.matches("task:task_rename").count();
    let report = shell.ok("rftrace report")?.out;
    assert!(report.contains(&format!(" {count}  task:task_rename")));
    for reader in ["replay --flat", "export --format chrome"] {
        let text = shell.ok(&format!("rftrace {reader}"))?.out;
        assert!(text.contains("x1b<b") && !text.contains('\x1b'), "{text}");
    }
    shell.ok("rftrace export -o a.pftrace && grep -q newcomm a.pftrace")?;
    shell.ok("rftrace export --format trace-dat -o a.dat")?;
    let client = std::fs::canonicalize("clients/trace-cmd")?;
    let line = format!(
        "{} report -i a.dat | grep -c task_rename:",
        client.display()
    );
    assert_eq!(shell.ok(&line)?.out.trim(), count.to_string());
    Ok(())
}

fn a_hooked_return_address_is_not_taken_for_a_caller() -> Result<()> {
    let shell = Shell::new()?;
    let command = workload("leaves 1");
    shell.ok(&format!(
        "rftrace record -e kmem:kfree -l kfree -- {command}"
    ))?;
    let replay = shell.ok("rftrace replay")?.out;
    assert!(replay.contains("call_site=[the caller of a traced function]"));
    assert!(!replay.contains("return_to_handler"));
    Ok(())
}

fn a_wrong_name_leaves_nothing_behind() -> Result<()> {
    let shell = Shell::new()?;
    let line = "rftrace record -l wl_leaf -e skb:kfree_sbk -- true";
    shell.refused(line, 1, "The nearest names are: skb:kfree_skb")?;
    shell.ok("rftrace record -l wl_leaf -e skb -- true")?;
    assert_eq!(std::fs::read_dir(FTRACE.path("instances"))?.count(), 0);
    Ok(())
}
