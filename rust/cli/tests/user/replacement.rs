// SPDX-License-Identifier: MIT OR Apache-2.0

//! On-stack replacement, with tracing on and off.

use crate::program::{compile, succeed, trace_alike, Build, Folder};
use std::path::PathBuf;

fn with_library(compile: impl FnOnce(&[&str]) -> PathBuf) -> PathBuf {
    let folder = succeed(&mut Folder::new().rftrace(&["runtime", "--osr"]));
    compile(&["-lrftrace_osr", "-I", folder.trim(), "-L", folder.trim()])
}

fn instrumented(build: Build, source: &str) -> PathBuf {
    with_library(|flags| build.compile_with(source, flags))
}

#[test]
fn the_example_switches_at_its_threshold_and_gets_the_same_result() {
    for compiler in ["gcc", "clang"] {
        let build =
            |flags: &[&str]| compile(compiler, "interpreter.c", &[&["-O2"], flags].concat());
        let program = with_library(build);
        let run = |threshold| succeed(Folder::new().command(&program).arg(threshold));
        assert_eq!(
            run("20000"),
            "origin() = 140000\n60001 interpreted calls, 0 native\n"
        );
        let expected = "origin() = 140000\n\
            switched at iteration 1234; interpreted calls since: 0\n\
            3703 interpreted calls, 56298 native\n";
        assert_eq!(run("1234"), expected);
    }
}

with_each_build![the_trace_has_both_sides, frames_are_replaced_in_hard_places];

fn the_trace_has_both_sides(build: Build) {
    println!("{build:?}");
    let program = instrumented(build, "interpreter.c");
    let trace = trace_alike(&program, &["-n", "native_[bc]*"], "1234");
    let expected = "main[interpret[interpret[interpret*2]*1234 compile] \
        on_stack_replacement[native_origin[native_a*18766]]]";
    assert_eq!(trace.trees(), [expected]);
    assert_eq!(trace.markers, ["on-stack replacement at iteration 1234"]);
}

#[test]
fn replay_shows_the_moment_whatever_the_threshold() {
    let (folder, program) = (
        Folder::new(),
        instrumented(Build::OPTIMISED, "interpreter.c"),
    );
    for options in [&["-D2"][..], &["-t100s"], &["--start-at=compile"]] {
        folder.run(options, &program, &[]);
        let replay = succeed(&mut folder.rftrace(&["replay"]));
        assert!(
            replay.contains("on-stack replacement at iteration 1000"),
            "{replay}"
        );
    }
}

fn frames_are_replaced_in_hard_places(build: Build) {
    println!("{build:?}");
    let program = instrumented(build, "replacements.cc");
    let replaced = "on_stack_replacement[native[leaf()]]";
    let trees = |scenario| trace_alike(&program, &[], scenario).trees();
    for (scenario, expected) in [
        ("declines", "interpret REPLACED interpret"),
        ("shadowed", "interpret"),
        ("misuse", "careless REPLACED"),
        ("loops", "two_loops on_stack_replacement[native_loops]"),
        ("nests", "interpret[inner_run[interpret REPLACED]] REPLACED"),
        ("generated", "interpret on_stack_replacement"),
    ] {
        let expected = expected.replace("REPLACED", replaced);
        assert_eq!(trees(scenario), [format!("{scenario}[{expected}]")]);
    }
    let worker = format!("worker[interpret {replaced}]");
    assert_eq!(trees("threads")[1..], [worker.as_str(); 4]);

    // Whether these count as unwound depends on the compiler, with -finstrument-functions.
    let expected = "throws[catcher[interpret![thrower!]]*1100 \
        catcher[interpret on_stack_replacement![native_thrower!]]]";
    let normalise = |tree: &str| tree.replace('!', if build.has_exit_hooks() { "" } else { "!" });
    assert_eq!(normalise(&trees("throws").concat()), normalise(expected));
}

#[test]
fn a_rust_frame_is_dropped_before_it_is_replaced() {
    let flags = [
        "--edition=2021",
        "-Copt-level=2",
        "--crate-type=rlib",
        "--crate-name=rftrace_osr",
    ];
    let library = compile("rustc", "../../rust/osr/src/lib.rs", &flags);
    // rustc goes by the name of a library's file.
    let named = library.with_file_name("librftrace_osr.rlib");
    std::fs::copy(library, &named).unwrap();
    let library = format!("--extern=rftrace_osr={}", named.display());
    let program = |flag| {
        compile(
            "rustc",
            "replacement.rs",
            &[flag, flags[0], flags[1], &library],
        )
    };

    let expected =
        "dropped\nbaseline from 7000\noptimised from 14000\nSome(140000)\ndropped\nNone\n";
    assert_eq!(succeed(&mut Folder::new().command(program("-g"))), expected);

    let options = [
        "-l",
        "replacement::[ibo]*,*Guard*,on_stack_replacement",
        "-n",
        "*closure*",
    ];
    let trace = trace_alike(&program("-Zinstrument-mcount"), &options, "");
    let drop = "<replacement::Guard as core::ops::drop::Drop>::drop";
    let trees = trace
        .trees()
        .concat()
        .replace(drop, "drop")
        .replace("replacement::", "");
    let expected =
        "interpret[drop] on_stack_replacement[baseline] on_stack_replacement[optimised] \
        interpret![drop!]";
    assert_eq!(trees, expected);
}
