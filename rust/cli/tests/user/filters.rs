// SPDX-License-Identifier: MIT OR Apache-2.0

//! The options that keep only part of a run.

use crate::{
    program::{text, trace_alike, Build, Folder},
    trace::Trace,
};
use std::time::Instant;

fn trace(options: &str, scenario: &str) -> Trace {
    let options: Vec<_> = options.split(' ').collect();
    trace_alike(&Build::UNOPTIMISED.compile("calls.c"), &options, scenario)
}

#[test]
fn functions_are_chosen_by_name_root_and_depth() {
    for build in [Build::OPTIMISED, Build::INSTRUMENT_FUNCTIONS] {
        for (options, expected) in [
            ("-l tail,h", "tail[h]"),
            ("-l [gl]*", "g leaf"),
            ("-n g -n leaf", "tail[h]"),
            ("-g g", "g[h]"),
            ("-g tail -l h", "tail[h]"),
            ("-g g -D 1", "g"),
            ("-D 2", "tail[g leaf]"),
        ] {
            let options: Vec<_> = options.split(' ').collect();
            let trace = trace_alike(&build.compile("calls.c"), &options, "tail");
            assert_eq!(trace.trees(), [expected], "{build:?} {options:?}");
        }
        let trace = trace_alike(&build.compile("calls.c"), &["-D3"], "deep");
        assert_eq!(trace.trees(), ["deep[descend[descend]]"]);
    }
}

#[test]
fn a_pattern_that_matches_nothing_is_named() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("calls.c"));
    let messages = text(
        &folder
            .run(&["-l", "h,no_such_*"], program, &["tail"])
            .stderr,
    );
    assert!(
        messages.contains("'no_such_*' matches no function"),
        "{messages}"
    );
    assert!(!messages.contains("'h'"), "{messages}");
    assert_eq!(folder.trace().trees(), ["h"]);
}

#[test]
fn a_threshold_keeps_slow_calls_with_their_callers() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("calls.c"));
    let began = Instant::now();
    folder.run(&["-t", "250ms"], program, &["uneven"]);
    let (elapsed, trace) = (began.elapsed().as_nanos() as u64, folder.trace());
    assert_eq!(trace.trees(), ["uneven[outer[slow]]"]);
    let duration = trace.calls("slow").next().unwrap().duration.unwrap();
    assert!((299_000_000..elapsed).contains(&duration), "{duration}");
}

#[test]
fn a_threshold_keeps_the_calls_that_never_ended() {
    assert_eq!(trace("-t 100s", "crash").trees(), ["crash?[fault?]"]);
}

#[test]
fn the_flight_recorder_keeps_the_end_and_counts_the_rest() {
    let trace = trace("--last 16", "crash");
    let kept = trace.calls("leaf").count() as u64;
    assert!((1000..1300).contains(&kept), "{kept}");
    let tree = trace.trees().concat();
    // The kept pages may begin inside a call of `leaf`.
    let split = u64::from(tree.contains("^leaf"));
    let expected = format!("^crash?[^many[leaf*{}] fault?]", kept - split);
    assert_eq!(tree.replace("^leaf ", ""), expected);
    assert_eq!(trace.lost, 2 + 2 * (200_000 - kept) + split);
}

#[test]
fn the_flight_recorder_says_what_it_kept() {
    let (folder, program) = (Folder::new(), Build::UNOPTIMISED.compile("calls.c"));
    let messages = text(&folder.run(&["--last=16"], program, &["many"]).stderr);
    let overwritten = folder.trace().lost;
    let kept = 400_002 - overwritten;
    let expected = format!("{kept} events kept, {overwritten} overwritten, 0 lost");
    assert!(messages.contains(&expected), "{messages}");
}

#[test]
fn a_flight_recorder_that_never_fills_has_everything() {
    let trace = trace("--last 16 -t 0ns", "tail");
    assert_eq!(
        (trace.trees().concat(), trace.lost),
        ("tail[g[h] leaf]".into(), 0)
    );
}
