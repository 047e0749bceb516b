// SPDX-License-Identifier: MIT OR Apache-2.0

//! Recording that starts at a function or on a signal, under calls that are running already.

use crate::{
    command::{signal, start_paused},
    program::{compile, static_runtime, text, trace_alike, Build, Folder},
};
use std::io::{BufRead, BufReader};

const AT_TRIGGER: [&str; 2] = ["--start-at", "trigger"];
const SORTS: &str = "^sorts[^sorter[^compare[trigger[leaf]] rare] leaf]";

with_each_build![live_calls_are_opened_and_their_returns_caught];

fn live_calls_are_opened_and_their_returns_caught(build: Build) {
    println!("{build:?}");
    let program = build.compile("tiers.c");
    for (scenario, expected) in [
        ("sorts", SORTS),
        ("jumps", "^jumps[^jumper![trigger[leaf]] rare]"),
        ("handles", "^handles[^raiser[^handler[trigger[leaf]] rare]]"),
    ] {
        assert_eq!(
            trace_alike(&program, &AT_TRIGGER, scenario).trees(),
            [expected]
        );
    }
}

#[test]
fn a_stack_100_000_deep_is_recovered() {
    let trace = trace_alike(&Build::OPTIMISED.compile("tiers.c"), &AT_TRIGGER, "deep");
    assert!(trace.calls("descend").map(|it| it.depth).eq(1..=100_001));
    assert!(trace.calls("descend").all(|it| it.duration.is_some()));
}

#[test]
fn an_exception_passes_the_recovered_calls() {
    let program = Build::OPTIMISED.compile("exceptions.cc");
    let trace = trace_alike(&program, &["--start-at", "g"], "rethrow");
    let round = "f()![g(int)![Guard::~Guard()] leaf()] h(int)";
    assert_eq!(trace.trees(), [format!("^rethrow()[^{round} {round}]")]);
}

#[test]
fn recording_can_start_while_an_exception_is_in_flight() {
    let library = static_runtime();
    let own_unwinder = ["-static-libgcc", "-static-libstdc++"];
    for flags in [&[][..], &own_unwinder, &["-static", &library]] {
        let program = Build::UNOPTIMISED.compile_with("exceptions.cc", flags);
        let trace = trace_alike(&program, &["--start-at", "Guard::~Guard"], "rethrow");
        let rest = "g(int)![Guard::~Guard()] leaf()] h(int)";
        let expected = format!("^rethrow()[^f()![^{rest} f()![{rest}]");
        assert_eq!(trace.trees(), [expected], "{flags:?}");
    }
}

#[test]
fn recording_can_start_during_a_panic() {
    let flags = [
        "--edition=2021",
        "-g",
        "-Zinstrument-mcount",
        "-Copt-level=0",
    ];
    let program = compile("rustc", "panics.rs", &flags);
    let options = ["--start-at", "<panics::Guard*"];
    let trees = trace_alike(&program, &options, "").trees().concat();
    assert!(trees.contains("^panics::outer!["), "{trees}");
    assert!(trees.contains(" panics::after"), "{trees}");
}

#[test]
fn a_static_program_recovers_its_calls() {
    let library = static_runtime();
    let program = Build::OPTIMISED.compile_with("tiers.c", &["-static", &library]);
    assert_eq!(trace_alike(&program, &AT_TRIGGER, "sorts").trees(), [SORTS]);
}

#[test]
fn filters_apply_to_the_recovered_calls() {
    let program = Build::OPTIMISED.compile("tiers.c");
    for (filter, expected) in [
        ("-gsorter", "^sorter[^compare[trigger[leaf]] rare]"),
        ("-D2", "^sorts[^sorter leaf]"),
        ("-ntrigger,sorter", "^sorts[^compare[leaf] rare leaf]"),
    ] {
        let trace = trace_alike(&program, &["--start-at=trigger", filter], "sorts");
        assert_eq!(trace.trees(), [expected]);
    }
}

#[test]
fn a_signal_starts_every_thread_and_does_not_reach_the_program() {
    let (folder, program) = (Folder::new(), Build::OPTIMISED.compile("tiers.c"));
    let mut child = start_paused(folder.tracer(&["--start-on", "USR1"], program));
    let mut messages = BufReader::new(child.stderr.take().unwrap()).lines();
    let hint = format!("rftrace: to start recording: kill -USR1 {}", child.id());
    assert_eq!(messages.next().unwrap().unwrap(), hint);
    signal(&child, "USR1");
    assert_eq!(messages.next().unwrap().unwrap(), "rftrace: recording");
    assert_eq!(child.wait().unwrap().code(), Some(0));
    assert_eq!(
        folder.trace().trees(),
        ["^pauses[^reader[leaf]]", "^bystander[rare]"]
    );
}

#[test]
fn a_start_that_never_comes_is_reported() {
    let (folder, program) = (Folder::new(), Build::OPTIMISED.compile("tiers.c"));
    let messages = text(
        &folder
            .run(&["--start-at", "hot"], program, &["sorts"])
            .stderr,
    );
    assert!(
        messages.contains("ended before recording started"),
        "{messages}"
    );
    assert!(messages.contains("'hot' matches no function"), "{messages}");
    assert!(folder.trace().tasks.is_empty());
}
