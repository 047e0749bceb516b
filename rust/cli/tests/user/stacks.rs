// SPDX-License-Identifier: MIT OR Apache-2.0

//! Programs that switch stacks by themselves, or read their own.

use crate::program::{run_alike, static_runtime, text, trace_alike, Build, Folder};
use std::path::PathBuf;

with_each_build![
    fibers_of_boost_context_are_tasks_of_their_own,
    stacks_are_told_apart_wherever_they_lie,
    so_are_local_arrays_that_are_entered_without_a_traced_call,
    a_large_frame_is_not_taken_for_a_fiber,
    libunwind_throws_and_walks_as_untraced,
    a_function_finds_its_real_return_address,
];

const ROUTINE: &str = "routine[yield spacious[leaf] yield spacious[leaf] yield spacious[leaf]]";

fn fiber_trees(build: Build, functions: &str, scenario: &str) -> Vec<String> {
    fiber_trees_with(build, &[], functions, scenario)
}

fn fiber_trees_with(build: Build, flags: &[&str], functions: &str, scenario: &str) -> Vec<String> {
    println!("{build:?} {flags:?} {functions} {scenario}");
    let program = build.compile_with("fibers.cc", &[flags, &["-lboost_context"]].concat());
    let trees = trace_alike(&program, &["-l", functions], scenario).trees();
    trees
        .iter()
        .map(|tree| tree.replace("leaf()", "leaf"))
        .collect()
}

fn fibers_of_boost_context_are_tasks_of_their_own(build: Build) {
    let mut trees = fiber_trees(build, "take_turns,resume,body,step,leaf", "take_turns");
    // Boost unwinds a fiber that is dropped.
    assert_eq!(trees.remove(1).replace('!', ""), "body[step]");
    assert_eq!(
        trees,
        [
            "take_turns[resume*23]",
            "body[step[leaf]*10]",
            "body[step[leaf]*10]"
        ]
    );
}

fn stacks_are_told_apart_wherever_they_lie(build: Build) {
    for scenario in ["adjoin", "local"] {
        let own = format!("{scenario}[enter*8 leaf]");
        assert_eq!(
            fiber_trees(build, "[aelry]*,spacious", scenario),
            [&own, ROUTINE, ROUTINE]
        );
    }
    assert_eq!(fiber_trees(build, "[lry]*,spacious", "migrates"), [ROUTINE]);
}

fn so_are_local_arrays_that_are_entered_without_a_traced_call(build: Build) {
    const FUNCTIONS: &str = "twice,fixed,variable,hidden,routine,yield,spacious,leaf";
    // The second three fibers have the stacks of the first.
    let both = format!("{ROUTINE}*2");
    let own = "twice[fixed[leaf*4] spacious[leaf] fixed[leaf*4]]";
    for flags in [&[][..], &["-fstack-clash-protection"]] {
        let trees = fiber_trees_with(build, flags, FUNCTIONS, "twice");
        assert_eq!(trees, [own, &both, &both, &both]);
    }
    for (scenario, own) in [
        ("variable", "variable[leaf*4]"),
        ("hidden", "hidden[leaf*4 spacious[leaf]]"),
        ("bare", "leaf*4 spacious[leaf]"),
    ] {
        for (functions, fiber) in [
            (FUNCTIONS.into(), ROUTINE.into()),
            (format!("{FUNCTIONS},first"), format!("first?[{ROUTINE}]")),
        ] {
            // At the exit, a fiber whose array has gone may or may not be unwound.
            let trees = fiber_trees(build, &functions, scenario);
            let mut trees =
                Vec::from_iter(trees.iter().map(|tree| tree.replace("first!", "first?")));
            trees.sort_by_key(|tree| *tree == fiber);
            assert_eq!(trees, [own, &fiber, &fiber, &fiber]);
        }
    }
}

fn a_large_frame_is_not_taken_for_a_fiber(build: Build) {
    let sorted = build.trace("large_frames.c", "sorts").trees();
    assert_eq!(sorted, ["sorts[sort[fill compare]]"]);
    let tasks = build.trace("large_frames.c", "interrupted").trees().len();
    assert_eq!(tasks, 1);
}

#[test]
fn a_static_program_has_its_contexts_told_apart() {
    let program = Build::OPTIMISED.compile_with("tasks.c", &["-static", &static_runtime()]);
    let context = "coroutine[yield*2 leaf]";
    assert_eq!(
        trace_alike(&program, &[], "contexts").trees(),
        ["contexts[resume*6 leaf]", context, context]
    );
}

fn walkers(build: Build, flags: &[&str]) -> PathBuf {
    println!("{build:?}");
    build.compile_with(
        "walkers.cc",
        &[&["-rdynamic", "-fno-omit-frame-pointer", "-lunwind"], flags].concat(),
    )
}

fn libunwind_throws_and_walks_as_untraced(build: Build) {
    let program = walkers(build, &[]);
    let trees = trace_alike(&program, &[], "throws")
        .trees()
        .concat()
        .replace('!', "");
    assert_eq!(
        trees,
        "throws[guarded[thrower] leaf() guarded[thrower] leaf()]"
    );
    assert_eq!(
        trace_alike(&program, &[], "steps").trees(),
        ["steps[stepper]"]
    );
    run_alike(&program, &["--libcalls"], "throws");
}

fn a_function_finds_its_real_return_address(build: Build) {
    let program = walkers(build, &[]);
    let jump = match build.level {
        "-O2" if !build.has_exit_hooks() => "jumps_there own_caller~[leaf()]",
        _ => "jumps_there[own_caller~[leaf()]]",
    };
    for (scenario, expected, missed) in [
        (
            "asks",
            format!("asks[own_caller~[leaf()] leaf() {jump} leaf()]"),
            "2 calls",
        ),
        (
            "climbs",
            "climbs[between[outer_caller~ leaf()] leaf()]".into(),
            "1 call",
        ),
    ] {
        let (folder, messages) = run_alike(&program, &[], scenario);
        let mark = if build.has_exit_hooks() { "" } else { "~" };
        assert_eq!(folder.trace().trees(), [expected.replace('~', mark)]);
        let is_said = messages.contains(&format!(
            "the return was missed in {missed}: the program reads"
        ));
        assert_eq!(is_said, !build.has_exit_hooks(), "{messages}");
        assert_eq!(
            folder.read(&["replay"]).contains("end not recorded"),
            is_said
        );
    }
}

#[test]
fn a_function_that_is_left_out_finds_the_real_return_addresses_too() {
    let program = walkers(Build::UNOPTIMISED, &[]);
    assert_eq!(
        trace_alike(&program, &["-n", "outer_caller"], "climbs").trees(),
        ["climbs[between[leaf()] leaf()]"]
    );
}

#[test]
fn the_stack_of_a_leak_has_its_callers() {
    let output = Folder::new().run(
        &[],
        walkers(Build::UNOPTIMISED, &["-fsanitize=address"]),
        &["leaks"],
    );
    let messages = text(&output.stderr);
    let functions = messages
        .lines()
        .filter_map(|line| line.split_once(" in ")?.1.split(' ').next());
    let functions = Vec::from_iter(functions).join(" ");
    assert!(functions.contains("malloc leaker leaks main"), "{messages}");
}
