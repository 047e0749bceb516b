// SPDX-License-Identifier: MIT OR Apache-2.0

//! The recording follows every process that the program starts, or names it with the cause.

use crate::{
    command::signal,
    program::{compile, run_alike, static_runtime, succeed, text, trace_alike, Build, Folder},
};
use std::{
    fs,
    io::{BufRead, BufReader},
    process::Stdio,
};

const TAIL: &str = "tail[g[h] leaf]";

#[test]
fn a_daemon_is_waited_for_and_has_init_as_its_parent() {
    let folder = Folder::new();
    let output = folder.run(
        &[],
        Build::UNOPTIMISED.compile("descendants.c"),
        &["daemonizes"],
    );
    assert_eq!(text(&output.stdout), "parent 1\n");
    assert!(
        text(&output.stderr).contains("waiting for descendants-"),
        "{output:?}"
    );
    assert_eq!(folder.trace().trees()[1], "^daemonizes[serve*50]");
}

#[test]
fn ctrl_c_ends_the_wait_and_leaves_the_daemon_running() {
    let folder = Folder::new();
    let mut tracer = folder.tracer(&[], Build::UNOPTIMISED.compile("descendants.c"));
    tracer
        .arg("lingers")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = tracer.stderr(Stdio::piped()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let mut messages = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let (input, name) = (
        child.stdin.take(),
        format!("descendants-{}", output.next().unwrap()),
    );
    let waiting =
        format!("rftrace: the program has ended; waiting for {name}; Ctrl-C ends the recording");
    assert_eq!(messages.next().unwrap(), waiting);
    signal(&child, "INT");
    assert_eq!(child.wait().unwrap().code(), Some(0));
    assert_eq!(folder.trace().trees()[0], "lingers");
    drop(input);
    assert_eq!(output.next().unwrap(), "done");
    assert!(messages.any(|line| line.ends_with(&format!("ended with {name} still running"))));
}

#[test]
fn a_child_from_before_the_program_is_not_waited_for() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("calls.c"));
    let script = "exec \"$0\" run \"$1\" tail 2> >(exec cat)";
    let mut shell = folder.command("timeout");
    shell.args(["60", "bash", "-c", script, env!("CARGO_BIN_EXE_rftrace")]);
    let messages = succeed(shell.arg(program));
    assert!(
        messages.contains("8 events, 0 lost") && !messages.contains("waiting"),
        "{messages}"
    );
}

#[test]
fn children_are_traced_in_any_environment_and_see_only_that() {
    let library = static_runtime();
    for flags in [&[][..], &["-static", &library]] {
        let trace = trace_alike(
            &Build::UNOPTIMISED.compile_with("descendants.c", flags),
            &[],
            "spawns",
        );
        assert_eq!(trace.calls("prints_environment").count(), 11, "{flags:?}");
    }
    let trace = Build::UNOPTIMISED.trace("descendants.c", "prints_environment");
    assert_eq!(trace.trees(), ["prints_environment"]);
}

#[test]
fn programs_are_followed_into_new_namespaces() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("calls.c"));
    let twice = [
        "sh",
        "-c",
        "unshare -rpf --mount-proc \"$0\" tail & unshare -rpf \"$0\" tail; wait",
    ];
    for (launcher, runs) in [
        (&["env", "-i"][..], 1),
        (&["unshare", "-r"], 1),
        (&twice, 2),
    ] {
        let output = folder.run(
            &[],
            launcher[0],
            &[&launcher[1..], &[program.to_str().unwrap(), "tail"]].concat(),
        );
        assert!(!text(&output.stderr).contains("warning"), "{output:?}");
        assert_eq!(folder.trace().trees(), vec![TAIL; runs], "{launcher:?}");
        assert!(folder
            .read(&["report"])
            .contains(&format!("by {runs} task")));
    }
}

#[test]
fn a_program_that_cannot_be_traced_runs_as_usual_and_is_named_with_the_cause() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("/lib64/ld-linux-x86-64.so.2", folder.path("ld-other.so")).unwrap();
    for (name, flag) in [
        ("plain", "-pie"),
        ("static", "-static"),
        ("foreign", "-Wl,--dynamic-linker=./ld-other.so"),
    ] {
        fs::copy(
            compile("gcc", "example.c", &["-pg", flag]),
            folder.path(name),
        )
        .unwrap();
    }
    let starter = compile("gcc", "descendants.c", &[]);
    for (command, expected) in [
        (
            &["./static"][..],
            "./static was not traced: it is a static program",
        ),
        (
            &["./foreign"],
            "./foreign was not traced: its C library is not glibc",
        ),
        (
            &["sh", "-c", "./static"],
            "./static was not traced: it is a static program",
        ),
        (
            &[starter.to_str().unwrap(), "execs_descriptor"],
            "/static was not traced: it is a static program",
        ),
        (
            &["sh", "-c", "./foreign"],
            "./foreign was not traced: its C library is not glibc",
        ),
        (
            &["sh", "-c", "ulimit -v 50000; ./plain"],
            "./plain was not traced: `ulimit -v` is below",
        ),
        (
            &["unshare", "-rn", "./plain"],
            "./plain was not traced: from its user or its namespaces",
        ),
        (
            &["unshare", "-rm", starter.to_str().unwrap(), "hides_proc"],
            "./plain was not traced: it has no /proc",
        ),
    ] {
        let output = folder.run(&[], command[0], &command[1..]);
        let messages = text(&output.stderr);
        assert_eq!(text(&output.stdout), "3! = 6\n", "{output:?}");
        assert!(
            messages.contains(expected) && messages.lines().count() == 2,
            "{messages}"
        );
        let report = folder.rftrace(&["report"]).output().unwrap();
        assert!(text(&report.stderr).contains(expected), "{report:?}");
    }
}

#[test]
fn a_program_that_a_bare_system_call_starts_is_named() {
    let output = Folder::new().run(
        &[],
        Build::UNOPTIMISED.compile("descendants.c"),
        &["execs_bare"],
    );
    let messages = text(&output.stderr);
    assert_eq!(text(&output.stdout), "--\n", "{output:?}");
    assert!(
        messages.contains("descendants was not traced") && messages.contains("a bare system call"),
        "{messages}"
    );
}

with_each_build![children_of_clone_have_their_own_trees];

fn children_of_clone_have_their_own_trees(build: Build) {
    let trees = build.trace("crowds.c", "clones").trees();
    assert_eq!(trees[0], "clones[leaf*80000]");
    assert_eq!(trees[1..], ["child[in_child*20000]"; 4]);
}

#[test]
fn five_thousand_threads_are_traced_at_once() {
    let trace = Build::UNOPTIMISED.trace("crowds.c", "throngs");
    assert_eq!(trace.trees()[1..], ["member[leaf]"; 5000]);
}

#[test]
fn a_thread_that_never_ends_goes_by_its_last_name() {
    let (folder, _) = run_alike(&Build::UNOPTIMISED.compile("crowds.c"), &[], "renames");
    let replay = folder.read(&["replay"]);
    for name in ["by-itself", "by-another"] {
        assert!(replay.contains(&format!("# {name}-")), "{replay}");
        assert_eq!(folder.report(&["--task", name])["leaf"]["calls"], 1);
    }
}
