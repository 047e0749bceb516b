// SPDX-License-Identifier: MIT OR Apache-2.0

//! Guests that warn, oops and panic under the module, and `rftrace replay` on their logs.
//! `crash/guest.sh` is the guest's half.

mod support;

use std::process::Command;
use std::{collections::BTreeMap, fs};
use support::{repo, run, Finished};

/// The calls in which the workload's `oops` dies, the outermost first.
const CRASHED: [&str; 4] = ["wl_serve", "wl_request", "wl_reply", "wl_sign"];

#[test]
fn crashes_on_the_stock_kernel() {
    crashes("stock");
}

#[test]
#[ignore = "for make test-long"]
fn crashes_on_6_12_and_on_arm64() {
    ["stable", "arm64"].into_iter().for_each(crashes);
}

fn crashes(kernel: &str) {
    let mut command = Command::new("qemu/run");
    let guest = run(command
        .current_dir(repo())
        .args(["--kernel", kernel, "--module", "tests/workload"])
        .args(["--add", "qemu/launcher/tests/crash/guest.sh"])
        .args(["--", "sh guest.sh"]));
    guest.expect(123, "the workload gives up in an NMI");
    let parts = format!("\n{}", guest.stdout);
    let parts = parts.split("\n== ").filter_map(|it| it.split_once('\n'));
    let parts = Parts(parts.collect());

    warnings_stop_every_instance(&parts);
    an_oops_is_dumped_once_if_asked_for(&parts);
    every_tracer_shows_the_open_calls(&parts, kernel);
    a_panic_is_dumped_from_an_nmi_under_the_modules_locks(&guest.stderr);
}

/// What the guest has printed for each of its parts.
struct Parts<'a>(BTreeMap<&'a str, &'a str>);

impl Parts<'_> {
    #[track_caller]
    fn expect(&self, part: &str, present: &[&str], absent: &[&str]) {
        let text = self.0[part];
        for words in present {
            assert!(text.contains(words), "{part} lacks {words}:\n{text}");
        }
        for words in absent {
            assert!(!text.contains(words), "{part} has {words}:\n{text}");
        }
    }
}

fn warnings_stop_every_instance(parts: &Parts) {
    parts.expect("warning, not heeded", &["tracing_on 1 1"], &[]);
    let marker = "/* Disabling tracing due to warning */";
    parts.expect("warning", &["tracing_on 0 0", marker], &["print_modules"]);
    assert_eq!(parts.0["warning"].matches("wl_leaf").count(), 1);

    let said = "a kernel warning (kernel.traceoff_on_warning) stopped the tracing";
    let in_file = ["wl_complain", marker, "cut short"];
    parts.expect("record, warning", &[said, "status 1"], &[]);
    parts.expect("record, warning", &in_file, &[]);
    parts.expect("slow, warning", &[said, "status 1"], &[]);
}

fn an_oops_is_dumped_once_if_asked_for(parts: &Parts) {
    let oops = "NULL pointer dereference";
    parts.expect(
        "oops, not heeded",
        &[oops, "tracing_on 0 1"],
        &["rftrace: "],
    );
    parts.expect("function_graph", &[oops], &["instance db", "_printk("]);
    parts.expect("second oops", &[oops], &["rftrace: "]);
    parts.expect("function", &[oops, "instance db"], &["top level"]);
    parts.expect("record", &["a kernel oops"], &[]);

    let dump = parts.0["function_graph"].lines();
    let dump = Vec::from_iter(dump.filter(|line| line.contains("rftrace: ")));
    let bytes: usize = dump.iter().map(|line| line.len() + 1).sum();
    assert!((48 << 10..=64 << 10).contains(&bytes), "{bytes}");

    // A good request is four calls, and wl_serve and the bad one make six events.
    let events_in = |line: &&str| match line.split(" |  ").last().unwrap_or_default() {
        text if text.contains("rftrace: ") || text.contains("open at the crash") => 0,
        text => 1 + usize::from(text.ends_with(';')),
    };
    let shown: usize = dump.iter().map(events_in).sum();
    let left_out = format!("left out: {} earlier events", 100_000 * 8 + 6 - shown);
    parts.expect("function_graph", &[&left_out], &[]);
}

fn every_tracer_shows_the_open_calls(parts: &Parts, kernel: &str) {
    for (part, open) in [
        ("function_graph", &CRASHED[..]),
        ("record", &CRASHED),
        ("capture", &CRASHED[1..]),
        ("call_graph", &CRASHED[1..]),
    ] {
        assert_eq!(open_calls(&replay(parts.0[part]).stdout), open, "{part}");
    }
    let kept = replay(parts.0["capture"]).stdout;
    assert!(kept.contains("wl_sign [workload]() = 42"), "{kept}");

    let calls = replay(parts.0["function"]).stdout;
    assert_eq!(calls.matches("wl_sign(); /* from wl_reply").count(), 2);
    let stack = match kernel {
        // The leaf has no frame, so the kernel's unwinder skips its caller.
        "arm64" => "wl_sign <- wl_request <- wl_serve <- workload_oops",
        _ => "wl_sign <- wl_reply <- wl_request <- wl_serve <- workload_oops",
    };
    assert!(
        calls.contains(stack) && !calls.contains("rftrace"),
        "{calls}"
    );
}

fn a_panic_is_dumped_from_an_nmi_under_the_modules_locks(console: &str) {
    assert!(!console.contains("the snapshot has been taken"));
    let replayed = replay(console);
    replayed.expect(0, "after a panic");
    let (crashed, other_cpu) = replayed.stdout.split_once("\n\n").unwrap();
    let (crashed, other_cpu) = match crashed.contains("wl_give_up") {
        true => (crashed, other_cpu),
        false => (other_cpu, crashed),
    };
    assert_eq!(open_calls(crashed), ["wl_interrupted", "wl_give_up"]);
    assert!(other_cpu.contains("wl_leaf"), "{other_cpu}");
}

/// Runs the command on a log, which must hold a whole dump.
fn replay(log: &str) -> Finished {
    let mut build = Command::new(repo().join("scripts/build-static"));
    let program = run(build.arg("rftrace")).stdout;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("console.log");
    fs::write(&path, log).unwrap();
    let replayed = run(Command::new(program.trim()).arg("replay").arg(path));
    replayed.expect(0, "the dump of");
    for fault in ["cut short", "missing", "damaged"] {
        assert!(!replayed.stderr.contains(fault), "{}", replayed.stderr);
    }
    replayed
}

/// The workload's calls that have not returned in `replay`'s text, the outermost first.
fn open_calls(text: &str) -> Vec<&str> {
    let ends = text.lines().rev().filter(|it| it.contains("still open"));
    ends.filter_map(|line| line.split([' ', '(']).find(|it| it.starts_with("wl_")))
        .collect()
}
