// SPDX-License-Identifier: MIT OR Apache-2.0

//! The guards in `scripts/`: each must be able to fail, and say why.

#[path = "scripts/module.rs"]
mod module;
mod support;

use std::fs;
use std::process::Command;
use support::{repo, run, Finished};
use tempfile::TempDir;

fn tree(files: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    root
}

/// Runs shell code in the repository, with a folder as `$1`.
fn bash(code: &str, folder: &TempDir) -> Finished {
    let code = format!("set -euo pipefail; . scripts/lib.sh; {code}");
    let mut bash = Command::new("bash");
    run(bash
        .current_dir(repo())
        .args(["-c", &code, "bash"])
        .arg(folder.path()))
}

fn check_bindings(files: &[(&str, &str)]) -> Finished {
    bash(r#"scripts/check-bindings "$1""#, &tree(files))
}

#[test]
fn bindings_outside_ffi_fail_lint() {
    for line in [
        "let x = bindings::jiffies;",
        "use kernel::{bindings, prelude::*};",
        "use kernel::uapi;",
        "unsafe extern \"C\" {",
        "extern {",
    ] {
        check_bindings(&[("module/a.rs", line)]).expect(1, "module/a.rs:1:");
    }
}

#[test]
fn bindings_in_ffi_or_a_comment_pass_lint() {
    let module = "//! Has no bindings.\nextern \"C\" fn callback() {}\n";
    check_bindings(&[
        ("ffi/a.rs", "use kernel::bindings;"),
        ("module/a.rs", module),
    ])
    .expect(0, "");
}

#[test]
fn a_stage_that_fails_or_runs_nothing_fails_the_total() {
    let good = "echo 'test result: ok. 3 passed; 0 failed'";
    for (second, status, total) in [
        (good, 0, "6 passed, 0 failed"),
        (
            "echo 'test result: FAILED. 1 passed; 2 failed'",
            1,
            "4 passed, 2 failed",
        ),
        ("true", 1, "3 passed, 1 failed"),
        (&format!("eval \"{good}; false\""), 1, "6 passed, 1 failed"),
    ] {
        let direct = format!("stage a {second}");
        let beside =
            format!("in_background a {second}; await_background; stage a replay_background");
        for first in [direct, beside] {
            let code = format!(". scripts/stages.sh; {first}; stage b {good}; total");
            let finished = bash(&code, &tree(&[]));
            finished.expect(status, "");
            assert_eq!(finished.stdout.lines().last(), Some(total));
        }
    }
}

#[test]
fn the_total_repeats_why_stages_failed() {
    let code = r#". scripts/stages.sh
        a() { echo '---- pipe::drains ----'; echo 'left: 1'; seq 99; false; }
        b() { echo 'test cpus::hangs   ... '; seq 99; say 'the guest timed out'; seq 99; false; }
        stage first a; stage second b; echo done; total"#;
    let finished = bash(code, &tree(&[]));
    let (_, summary) = finished.stdout.split_once("done\n").unwrap();
    for reason in [
        "first",
        "pipe::drains",
        "left: 1",
        "second",
        "cpus::hangs",
        "timed out",
    ] {
        assert!(summary.contains(reason), "no {reason} in {summary}");
    }
}

#[test]
fn a_cached_step_runs_again_only_after_an_interruption_or_a_change() {
    let cache = tree(&[]);
    let step = |recipe: &str, body: &str| {
        let code = format!(r#"step() {{ {body}; }}; cached "$1/thing" {recipe} step"#);
        bash(&code, &cache).stdout
    };
    step("first", r#"touch "$1/half"; kill -9 $$"#);
    assert_eq!(step("first", r#"ls "$1"; echo ran"#), "ran\n");
    assert_eq!(step("first", "echo ran"), "");
    assert_eq!(step("second", "false; echo carried on"), "");
    assert_eq!(step("second", "echo ran"), "ran\n");
}

#[test]
fn a_deleted_source_vanishes_from_the_module_build() {
    let module = "#include <linux/module.h>\nMODULE_LICENSE(\"GPL\");\n";
    let source = tree(&[("Kbuild", "obj-m := one.o\n"), ("one.c", module)]);
    let build = r#"scripts/build-module stock "$1""#;
    let first = bash(build, &source);
    first.expect(0, "CC [M]");
    assert!(!bash(build, &source).stderr.contains("CC [M]"));

    fs::remove_file(source.path().join("one.c")).unwrap();
    bash(build, &source).expect(2, "No rule to make target");

    let work = first.stdout.trim().strip_suffix("/one.ko").unwrap();
    fs::remove_dir_all(work).unwrap();
    fs::remove_file(format!("{work}.lock")).unwrap();
}
