// SPDX-License-Identifier: MIT OR Apache-2.0

//! Arguments and return values.

use crate::program::{compile, run_alike, succeed, Build, Folder};
use std::{fs, path::Path};

/// Each call's line in `replay`, without its time and its comment.
fn calls(folder: &Folder) -> Vec<String> {
    let replay = folder.read(&["replay", "--no-fold"]);
    let lines = replay.lines().filter(|line| !line.starts_with('#'));
    let calls = lines.filter_map(|line| Some(line.split_once('|')?.1.split(" /* ").next()?.trim()));
    calls.map(String::from).collect()
}

fn traced(program: &Path, options: &[&str], scenario: &str) -> Vec<String> {
    calls(&run_alike(program, options, scenario).0)
}

const FUNCTIONS: &str = "-lintegers,floats,spills,passes_on,pointers,wide,records,variadic";
const KINDS: [&str; 8] = [
    "integers(a=-1, b=65535, c=-3, d=-4000000000, e=true, f=RED, g=7, h=8) = -1;",
    "floats(a=1.5, b=-0.1, c=2.25, d=4) = 3.0;",
    "spills(a=1.0, b=2.0, c=3.0, d=4.0, e=5.0, f=6.0, g=7.0, h=8.0, i=9.0) = 45.0;",
    r#"passes_on(string="tab\t\"\x1b") = "tab\t\"\x1b";"#,
    "pointers(none=NULL, some=0x1234) = GREEN;",
    "wide(a=-1180591620717411303424, b=2) = -2361183241434822606848;",
    "records(a={...}, b={...}, c={...}, d={...}, e={...}, f=6, g=7.5, h=8, i=9);",
    "variadic(count=1, ...);",
];

#[test]
fn each_kind_of_value_is_found_in_each_build() {
    for build in Build::all().filter(|build| !build.has_exit_hooks()) {
        // Otherwise clang only declares `std::string`, and how that is passed is unknown.
        let flags: &[_] = if build.compiler == "clang" {
            &["-fstandalone-debug"]
        } else {
            &[]
        };
        let mut expected = KINDS.map(String::from);
        // This prologue loads the ninth argument over the first, before it calls the hook.
        if (build.compiler, build.hook, build.level) == ("clang", "-pg", "-O0") {
            expected[2] = expected[2].replace("a=1.0", "a=?");
        }
        let calls = traced(
            &build.compile_with("values.cc", flags),
            &["-A", FUNCTIONS],
            "kinds",
        );
        assert_eq!(calls, expected, "{build:?}");
    }
}

#[test]
fn a_threshold_and_a_tail_call_keep_the_values() {
    let program = Build::OPTIMISED.compile("values.cc");
    assert_eq!(
        traced(&program, &["-A", "-t0ns", FUNCTIONS], "kinds"),
        KINDS
    );
    let expected = [
        "passes_on() {",
        r#"text() = "tab\t\"\x1b";"#,
        r#"} = "tab\t\"\x1b""#,
    ];
    assert_eq!(traced(&program, &["-R", "-gpasses_on"], "kinds"), expected);
}

#[test]
fn a_parameter_that_the_optimiser_has_dropped_is_never_guessed() {
    for build in Build::all().filter(|build| !build.has_exit_hooks() && build.level == "-O2") {
        let call = traced(&build.compile("values.cc"), &["-A", "-lcloned"], "kinds").remove(0);
        let (_, rest) = call.split_once("(unused=").expect(&call);
        // clang may give no place that holds at the entry, and has changed the calling convention.
        let rest = if build.compiler == "clang" {
            rest.replace("real=?", "real=7")
        } else {
            rest.into()
        };
        assert!(
            ["?, constant=20, real=7)", "?, constant=?, real=7)"]
                .iter()
                .any(|it| rest.starts_with(it)),
            "{build:?} {call}"
        );
    }
}

#[test]
fn a_bad_pointer_is_shown_and_never_followed() {
    let long = format!("\"{}\"...", "x".repeat(128));
    let expected = [
        "NULL",
        "0x8<unreadable>",
        "0xffffffffffffffff<unreadable>",
        "\"\"",
        "\"xxx\"...",
        &long,
    ];
    let expected = expected.map(|it| format!("text(string={it}) = {it};"));
    assert_eq!(
        traced(
            &Build::OPTIMISED.compile("values.cc"),
            &["-A", "-ltext"],
            "strings"
        ),
        expected
    );
}

#[test]
fn registers_survive_the_reading_of_values() {
    run_alike(
        &Build::OPTIMISED.compile("registers.c"),
        &["-A", "--libcalls", "-b8"],
        "",
    );
}

#[test]
fn a_handler_that_interrupts_the_runtime_has_its_arguments() {
    let (folder, _) = run_alike(
        &Build::UNOPTIMISED.compile("signals.c"),
        &["-A", "-ltick,busy"],
        "storm",
    );
    let flat = folder.read(&["replay", "--flat", "-ftick"]);
    assert_eq!(
        flat.lines()
            .filter(|line| line.contains("tick(") && line.contains("=14"))
            .count(),
        600
    );
}

#[test]
fn rust_has_values_too() {
    for level in ["-Copt-level=0", "-Copt-level=2"] {
        let program = compile(
            "rustc",
            "values.rs",
            &["--edition=2021", "-g", "-Zinstrument-mcount", level],
        );
        let expected = "values::scale(label={...}, count=-3, factor=0.5) = -1.5;";
        assert_eq!(traced(&program, &["-A", "-lvalues::scale"], ""), [expected]);
    }
}

#[test]
fn types_and_folders_are_found_after_dwz() {
    let (folder, program) = (
        Folder::new(),
        Build::UNOPTIMISED.compile_with("values.cc", &["-gdwarf-4"]),
    );
    for copy in ["one", "two"] {
        fs::copy(&program, folder.path(copy)).unwrap();
    }
    succeed(
        folder
            .command("dwz")
            .args(["-m", "shared.debug", "one", "two"]),
    );
    folder.run(&["-A", FUNCTIONS], "./one", &["kinds"]);
    assert_eq!(calls(&folder), KINDS);
    let source = folder.trace().symbol("floats").1.source.clone().unwrap();
    assert!(
        Path::new(&source.file).is_absolute() && Path::new(&source.file).exists(),
        "{source:?}"
    );
}

#[test]
fn values_that_cannot_be_had_are_named_with_the_cause() {
    for (program, cause) in [
        (compile("gcc", "example.c", &["-pg"]), "build with -g"),
        (
            compile("gcc", "example.c", &["-pg", "-g1"]),
            "build with -g",
        ),
        (
            Build::INSTRUMENT_FUNCTIONS.compile("example.c"),
            "build with -pg",
        ),
    ] {
        let (folder, messages) = run_alike(&program, &["-A"], "");
        assert!(
            messages.contains("no values were recorded for bar, factorial, foo, main: ")
                && messages.contains(cause),
            "{messages}"
        );
        assert!(calls(&folder).contains(&"foo();".into()));
    }
}
