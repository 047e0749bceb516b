// SPDX-License-Identifier: MIT OR Apache-2.0

//! `--libcalls`.

use crate::program::{compile, run_alike, trace_alike, Build};

const BINDINGS: [&[&str]; 5] = [
    &["-Wl,-z,lazy"],
    &["-Wl,-z,now"],
    &["-Wl,-z,lazy", "-fno-pie", "-no-pie"],
    &["-fno-plt"],
    &["-fno-plt", "-fno-pie", "-no-pie"],
];
const OPTIONS: [&str; 2] = ["--libcalls", "-nstrcmp,__cxa_atexit"];
const WORK: &str = "malloc pthread_mutex_lock read pthread_mutex_unlock free";

with_each_build![library_calls_nest_under_their_callers];

fn library_calls_nest_under_their_callers(build: Build) {
    for flags in BINDINGS {
        let trace = trace_alike(&build.compile_with("libraries.c", flags), &OPTIONS, "uses");
        assert_eq!(
            trace.trees(),
            [format!("uses[worker[{WORK}]*2 qsort[compare]]")],
            "{build:?} {flags:?}"
        );
    }
}

#[test]
fn a_program_without_instrumentation_shows_its_library_calls() {
    for flags in BINDINGS {
        let program = compile("gcc", "libraries.c", &[&["-O2"], flags].concat());
        let trace = trace_alike(&program, &OPTIONS, "uses");
        assert_eq!(trace.trees(), [format!("{WORK} {WORK} qsort")], "{flags:?}");
        assert_eq!(
            trace
                .symbol("read")
                .1
                .called_from
                .as_ref()
                .unwrap()
                .function,
            "worker"
        );
    }
}

#[test]
fn the_address_of_a_function_stays_and_its_calls_are_traced() {
    for flags in BINDINGS {
        let (folder, messages) = run_alike(
            &Build::OPTIMISED.compile_with("libraries.c", flags),
            &["--libcalls", "-gworker"],
            "compares",
        );
        assert_eq!(
            folder.trace().trees(),
            [format!("worker[{WORK}]")],
            "{flags:?}"
        );
        // Without PIE, the address is that of the program's own entry in its PLT.
        assert!(
            flags.contains(&"-no-pie") || messages.contains("takes the address of free;"),
            "{messages}"
        );
    }
}

#[test]
fn functions_that_return_twice_or_never_work() {
    let trace = trace_alike(&Build::OPTIMISED.compile("libraries.c"), &OPTIONS, "jumps");
    assert_eq!(
        trace.trees(),
        ["jumps[_setjmp longjmp! vfork leaf]", "_exit?"]
    );
    for scenario in ["rethrow", "leaves"] {
        trace_alike(
            &Build::OPTIMISED.compile("exceptions.cc"),
            &OPTIONS,
            scenario,
        );
    }
    for scenario in ["contexts", "forks", "vforks", "endings"] {
        trace_alike(&Build::OPTIMISED.compile("tasks.c"), &OPTIONS, scenario);
    }
}

#[test]
fn an_instrumented_library_function_is_shown_once() {
    for build in [Build::OPTIMISED, Build::INSTRUMENT_FUNCTIONS] {
        let plugin = build.compile_with("plugin.c", &["-shared", "-fPIC", "-DNAME=one"]);
        let program = build.compile_with(
            "libraries.c",
            &["-DWITH_PLUGIN", "-DNAME=one", plugin.to_str().unwrap()],
        );
        assert_eq!(
            trace_alike(&program, &OPTIONS, "extends").trees(),
            ["extends[one]"]
        );
    }
}

#[test]
fn a_library_call_has_the_values_of_its_declaration() {
    let (folder, _) = run_alike(
        &Build::OPTIMISED.compile("libraries.c"),
        &["--libcalls", "-A"],
        "uses",
    );
    let replay = folder.read(&["replay"]);
    assert!(
        replay.contains("malloc(77) = 0x") && replay.contains("read(-1, 0x"),
        "{replay}"
    );
}
