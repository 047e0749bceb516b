// SPDX-License-Identifier: MIT OR Apache-2.0

//! The command around the program: its messages, its signals and its failures.

use crate::program::{compile, succeed, text, Build, Folder};
use std::{
    fs,
    io::{BufRead, BufReader, Read},
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

#[test]
fn no_timer_runs_and_no_descriptor_stays_open() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("calls.c"));
    let untraced = succeed(folder.command(&program).arg("untouched"));
    let traced = succeed(folder.tracer(&[], &program).arg("untouched"));
    let (timer, descriptor) = untraced.split_once(',').unwrap();
    assert_ne!(timer, "timer 0");
    assert_eq!(traced, format!("timer 0,{descriptor}"));
}

#[test]
fn a_program_without_instrumentation_is_told_the_flags() {
    let output = Folder::new().run(&[], compile("gcc", "example.c", &[]), &[]);
    assert_eq!(
        (output.status.code(), &*text(&output.stdout)),
        (Some(0), "3! = 6\n")
    );
    let messages = text(&output.stderr);
    for flag in ["-pg", "-finstrument-functions", "-Zinstrument-mcount"] {
        assert!(messages.contains(flag), "{messages}");
    }
}

#[test]
fn a_missing_program_is_named_and_an_older_trace_stays() {
    let folder = Folder::new();
    folder.run(&[], Build::UNOPTIMISED.compile("calls.c"), &["tail"]);
    for _ in 0..2 {
        let output = folder.run(&[], "./missing", &[]);
        assert_eq!(output.status.code(), Some(127));
        assert!(text(&output.stderr).contains("cannot run ./missing"));
    }
    assert_eq!(folder.trace().trees(), ["tail[g[h] leaf]"]);
}

#[test]
fn a_compressed_trace_is_small_and_whole() {
    let folder = Folder::new();
    folder.run(
        &["--compress"],
        Build::UNOPTIMISED.compile("calls.c"),
        &["many"],
    );
    assert_eq!(folder.trace().trees(), ["many[leaf*200000]"]);
    let size = fs::metadata(folder.path("rftrace.data")).unwrap().len();
    assert!(size < 200_000 * 8, "{size}");
}

#[test]
fn programs_are_followed_through_a_shell() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("calls.c"));
    let script = ["-c", "\"$0\" tail; \"$0\" exits", program.to_str().unwrap()];
    assert_eq!(folder.run(&[], "sh", &script).status.code(), Some(7));
    assert_eq!(folder.trace().trees(), ["tail[g[h] leaf]", "exits![quit!]"]);
}

#[test]
fn the_runtime_needs_no_usable_cache() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("calls.c"));
    fs::write(folder.path("file"), "").unwrap();
    for cache in ["file", "with space"] {
        let mut tracer = folder.tracer(&[], &program);
        succeed(tracer.arg("tail").env("XDG_CACHE_HOME", folder.path(cache)));
        assert_eq!(folder.trace().trees(), ["tail[g[h] leaf]"]);
    }
}

/// Starts a program that goes on once its input is closed.
pub fn start_paused(mut tracer: Command) -> Child {
    tracer.arg("pauses").stdin(Stdio::piped());
    let child = tracer.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap();
    let mut ready = [0; "ready\n".len()];
    child
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut ready)
        .unwrap();
    child
}

pub fn signal(child: &Child, name: &str) {
    let script = format!("kill -s {name} {}", child.id());
    succeed(Command::new("sh").args(["-c", &script]));
}

#[test]
fn a_signal_to_the_recorder_goes_to_the_program() {
    for (name, status) in [("TERM", 143), ("SEGV", 139)] {
        let folder = Folder::new();
        let mut child = start_paused(folder.tracer(&[], Build::UNOPTIMISED.compile("calls.c")));
        let _input = child.stdin.take();
        signal(&child, name);
        assert_eq!(child.wait().unwrap().code(), Some(status));
        assert_eq!(folder.trace().trees(), ["pauses?"]);
    }
}

#[test]
fn a_signal_to_the_group_arrives_once_and_spares_the_recorder() {
    let folder = Folder::new();
    let mut tracer = folder.tracer(&[], Build::UNOPTIMISED.compile("surroundings.c"));
    tracer.arg("group").process_group(0).stdout(Stdio::piped());
    let mut child = tracer.stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "ready");
    // One has come from a child of the program, and this one comes from outside.
    let script = format!("kill -s {} -- -{}", libc::SIGRTMIN(), child.id());
    succeed(Command::new("sh").args(["-c", &script]));
    signal(&child, &(libc::SIGRTMIN() + 1).to_string());
    assert_eq!(child.wait().unwrap().code(), Some(0));
    assert_eq!(lines.next().unwrap().unwrap(), "2");
}

#[test]
fn a_hang_up_reaches_the_program_when_the_recorder_leads_the_session() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("surroundings.c"));
    let mut terminal = folder.command(&program);
    terminal.args(["hangs_up", env!("CARGO_BIN_EXE_rftrace"), "run"]);
    assert_eq!(succeed(terminal.arg(&program).arg("waits")), "129\n");
    assert_eq!(folder.trace().trees(), ["waits?"]);
}

#[test]
fn the_program_waits_for_a_recorder_that_is_behind() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("calls.c"));
    let mut child = start_paused(folder.tracer(&["-b8"], program));
    signal(&child, "STOP");
    drop(child.stdin.take());
    let children = format!("/proc/{0}/task/{0}/children", child.id());
    let program = fs::read_to_string(children).unwrap();
    let syscall = format!(
        "/proc/{}/syscall",
        program.split_whitespace().last().unwrap()
    );
    const FUTEX: &str = "202 ";
    let is_waiting = (0..10_000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        fs::read_to_string(&syscall).is_ok_and(|call| call.starts_with(FUTEX))
    });
    signal(&child, "CONT");
    assert_eq!(text(&child.wait_with_output().unwrap().stdout), "done\n");
    assert!(is_waiting);
    assert_eq!(folder.trace().trees(), ["pauses[many[leaf*200000]]"]);
}

#[test]
fn the_program_goes_on_when_the_recorder_is_killed() {
    let folder = Folder::new();
    let mut child = start_paused(folder.tracer(&["-b8"], Build::UNOPTIMISED.compile("calls.c")));
    child.kill().unwrap();
    assert_eq!(text(&child.wait_with_output().unwrap().stdout), "done\n");
}

#[test]
fn the_program_goes_on_when_the_trace_cannot_be_written() {
    let folder = Folder::new();
    succeed(folder.command("mkfifo").arg("pipe"));
    let reader = fs::File::options()
        .read(true)
        .write(true)
        .open(folder.path("pipe"));
    let child =
        start_paused(folder.tracer(&["-b8", "-opipe"], Build::UNOPTIMISED.compile("calls.c")));
    drop(reader.unwrap());
    let output = child.wait_with_output().unwrap();
    assert_eq!(text(&output.stdout), "done\n");
    assert!(
        text(&output.stderr).contains("cannot write the trace"),
        "{output:?}"
    );
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn signals_are_still_relayed_once_the_trace_cannot_be_written() {
    let folder = Folder::new();
    succeed(folder.command("mkfifo").arg("pipe"));
    let mut options = fs::File::options();
    let reader = options.read(true).write(true).open(folder.path("pipe"));
    let mut child = start_paused(folder.tracer(&["-opipe"], Build::UNOPTIMISED.compile("calls.c")));
    drop(reader.unwrap());
    // The recorder fails at its next checkpoint, and unmaps the session.
    let maps = format!("/proc/{}/maps", child.id());
    wait_until(|| !fs::read_to_string(&maps).unwrap().contains("memfd:rftrace"));
    signal(&child, "TERM");
    wait_until(|| child.try_wait().unwrap().is_some());
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), &*text(&output.stdout)),
        (Some(1), "")
    );
}

fn wait_until(mut holds: impl FnMut() -> bool) {
    assert!((0..6000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        holds()
    }));
}

#[test]
fn a_process_under_a_limit_on_its_address_space_is_traced() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("calls.c"));
    let script = "ulimit -v 409600; exec \"$0\" tail";
    succeed(
        folder
            .tracer(&["-b16384"], "sh")
            .args(["-c", script])
            .arg(program),
    );
    assert_eq!(folder.trace().trees(), ["tail[g[h] leaf]"]);
}

#[test]
fn an_ignored_sigpipe_and_a_closed_input_are_inherited() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("surroundings.c"));
    for (script, expected) in [
        ("exec \"$@\"", "ignored 0, closed 0\n"),
        ("trap '' PIPE; exec \"$@\" <&-", "ignored 1, closed 1\n"),
    ] {
        let mut shell = folder.command("sh");
        shell.args(["-c", script, "sh", env!("CARGO_BIN_EXE_rftrace"), "run"]);
        assert_eq!(succeed(shell.arg(&program).arg("inherits")), expected);
    }
}
