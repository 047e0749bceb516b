// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the command's readers make of a program's trace.

use crate::program::{succeed, Build, Folder};
use std::{collections::BTreeMap, path::Path};

fn traced(source: &str, options: &[&str], scenario: &str) -> Folder {
    let folder = Folder::new();
    folder.run(options, Build::UNOPTIMISED.compile(source), &[scenario]);
    folder
}

/// Functions with one name are counted together.
fn reported_calls(folder: &Folder) -> BTreeMap<String, u64> {
    let report = succeed(&mut folder.rftrace(&["report", "--json"]));
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let mut calls = BTreeMap::new();
    for function in report["functions"].as_array().unwrap() {
        let name = function["name"].as_str().unwrap().into();
        *calls.entry(name).or_default() += function["calls"].as_u64().unwrap();
    }
    calls
}

fn counts<const N: usize>(counts: [(&str, u64); N]) -> BTreeMap<String, u64> {
    counts.map(|(name, calls)| (name.into(), calls)).into()
}

#[test]
fn the_example_reads_as_its_walk_through_says() {
    let folder = traced("example.c", &[], "");
    let expected = counts([("main", 1), ("bar", 1), ("foo", 1), ("factorial", 3)]);
    assert_eq!(reported_calls(&folder), expected);
    let flat = succeed(&mut folder.rftrace(&["replay", "--flat"]));
    let line = flat.lines().find(|line| line.contains("foo")).expect(&flat);
    assert!(
        line.contains("bar") && line.contains("example.c:12"),
        "{flat}"
    );
}

#[test]
fn a_child_does_not_count_the_calls_that_it_inherits() {
    let expected = counts([("forks", 1), ("split", 2), ("in_child", 2), ("leaf", 1)]);
    assert_eq!(reported_calls(&traced("tasks.c", &[], "forks")), expected);
}

#[test]
fn contexts_and_deep_recursion_are_counted_exactly() {
    let calls = reported_calls(&traced("tasks.c", &[], "migration"));
    assert_eq!(
        (calls["coroutine"], calls["yield"], calls["resume"]),
        (1, 2, 3)
    );
    let expected = counts([("deep", 1), ("descend", 100_001)]);
    assert_eq!(reported_calls(&traced("calls.c", &[], "deep")), expected);
}

#[test]
fn a_crash_ends_in_a_backtrace() {
    for options in [&[][..], &["--last=8"]] {
        let folder = traced("calls.c", options, "crash");
        let replay = succeed(&mut folder.rftrace(&["replay"]));
        let last: Vec<_> = replay
            .lines()
            .rev()
            .filter(|line| line.contains(" at "))
            .take(2)
            .collect();
        assert!(
            last[1].contains("fault") && last[0].contains("crash"),
            "{replay}"
        );
    }
}

#[test]
#[ignore = "for make test-full"]
fn lua_makes_the_calls_that_uftrace_counts() {
    let folder = Folder::new();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/programs/build-lua");
    succeed(folder.command(script).arg(folder.path("lua")).arg("-pg"));
    let untraced = succeed(folder.command("./lua").arg("jumps"));
    assert_eq!(succeed(folder.tracer(&[], "./lua").arg("jumps")), untraced);

    // uftrace sees longjmp only if it records library calls. Its report leaves out the calls that
    // were jumped out of, so this counts its entries.
    succeed(
        folder
            .command("uftrace")
            .args(["record", "--no-event", "./lua", "jumps"]),
    );
    let dump = succeed(
        folder
            .command("uftrace")
            .args(["dump", "--no-libcall", "--demangle=no"]),
    );
    let mut theirs = BTreeMap::new();
    for (_, entry) in dump.lines().filter_map(|line| line.split_once("[entry] ")) {
        let (name, _) = entry.split_once('(').unwrap();
        *theirs.entry(name.into()).or_default() += 1;
    }
    let ours = reported_calls(&folder);
    assert!(ours.len() > 200 && ours["luaD_throw"] > 0, "{ours:?}");
    assert_eq!(ours, theirs);
}
