// SPDX-License-Identifier: MIT OR Apache-2.0

//! Hot, tiny functions leave the trace while it runs.

use crate::program::{succeed, text, Build, Folder};

/// The small buffer keeps the program from getting far ahead of the recorder, and the limit is so
/// high that no machine is too slow for it.
fn run(build: Build, extra: &[&str]) -> (Folder, String) {
    let options = [
        "--mute",
        "-b8",
        "--hot-threshold=100",
        "--hot-shorter-than=50us",
    ];
    let folder = Folder::new();
    let output = folder.run(
        &[&options, extra].concat(),
        build.compile("tiers.c"),
        &["hot"],
    );
    assert_eq!(output.status.code(), Some(0), "{output:?}");
    (folder, text(&output.stderr))
}

with_each_build![a_hot_function_is_muted_and_what_it_calls_stays];

fn a_hot_function_is_muted_and_what_it_calls_stays(build: Build) {
    println!("{build:?}");
    let (folder, messages) = run(build, &[]);
    assert!(messages.contains("rftrace: muted tiny\n"), "{messages}");
    let trace = folder.trace();
    let kept = trace.calls("tiny").count();
    assert!((100..50_000).contains(&kept), "{kept}");
    assert_eq!(
        trace.calls("rare").map(|it| it.depth).collect::<Vec<_>>(),
        [2, 1, 1]
    );
    assert_eq!(trace.calls("fitful").count(), 5000);
    assert!(trace.tasks[0].calls.iter().all(|it| it.duration.is_some()));
}

#[test]
fn the_readers_say_what_was_muted() {
    let (folder, _) = run(Build::OPTIMISED, &[]);
    let read = |arguments: &[&str]| succeed(&mut folder.rftrace(arguments));
    let report: serde_json::Value = serde_json::from_str(&read(&["report", "--json"])).unwrap();
    for function in report["functions"].as_array().unwrap() {
        let is_marked = function["muted_since_ns"].is_u64();
        assert_eq!(is_marked, function["name"] == "tiny", "{report}");
    }
    let table = read(&["report"]);
    let kept = folder.trace().calls("tiny").count();
    assert!(table.contains(&format!(">={kept}")), "{table}");
    for output in [table, read(&["replay"])] {
        assert!(output.contains("tiny muted from "), "{output}");
    }
}

#[test]
fn roots_and_functions_asked_for_by_name_are_not_muted() {
    for filter in ["-ltiny", "-gt*"] {
        let (folder, messages) = run(Build::OPTIMISED, &[filter]);
        assert!(messages.contains("no function was hot"), "{messages}");
        assert_eq!(folder.trace().calls("tiny").count(), 400_000);
    }
    assert!(run(Build::OPTIMISED, &["-lt*"]).1.contains("muted tiny"));
}
