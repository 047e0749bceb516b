// SPDX-License-Identifier: MIT OR Apache-2.0

//! The events of a tracer that went on running while they were copied.

use crate::script::{Script, Trace};
use rftrace_file::{Calibration, Note};
use rftrace_format::{
    record::{self, Call},
    tree::{self, Part, IS_OPEN},
};

fn extracted_at(microseconds: u64, words: &str) -> Trace {
    let mut script = Script::new(words);
    script.recording.complete_until = Some(microseconds * 1000);
    script.trace()
}

#[test]
fn an_open_call_lasts_until_the_first_buffer_was_copied() {
    let trace = extracted_at(50, "sched 1 a{ 2 block @8 cpu1 80 b{ 90 }");
    assert_eq!(trace.sums("a"), [1, 49, 1, 48]);
    assert_eq!(trace.row("a")["still_running"], 1);
    assert_eq!(trace.sums("b"), [1, 10, 10, 0]);
}

#[test]
fn no_call_is_paired_across_the_end_of_a_buffer() {
    // What the task did on CPU 0 after its buffer was copied is missing, and no loss says so.
    let words = "1 a{ [ 20 } 21 a{ ] cpu1 30 }";
    assert_eq!(Trace::new(words).row("a")["max_ns"], 29_000);
    assert!(extracted_at(10, words).row("a")["max_ns"].is_null());
    assert_eq!(
        extracted_at(40, "1 a{ cpu1 30 }").row("a")["max_ns"],
        29_000
    );
}

#[test]
fn the_timestamps_count_where_durations_leave_out_sleep() {
    let mut script = Script::new("sched 0 a{ 1 b{ 2 }~1 3 block 8 wake:7 in 10 }~5");
    script.recording.omits_sleep = true;
    assert_eq!(script.trace().sums("a"), [1, 10, 4, 5]);
}

/// The trees of `capture`, each of one call of `a`: its start, its duration, and whether it is open.
fn captured(trees: &[(u64, u64, bool)]) -> Trace {
    let mut script = Script::new("");
    for &(start, duration, is_open) in trees {
        script.add(&(start + duration).to_string());
        let function = script.id("a");
        let word = tree::call_word(Call { function, depth: 0 }) | if is_open { IS_OPEN } else { 0 };
        let prefix = record::tree_part_prefix(Part { first: 0, total: 1 }, 4);
        script.record(&[&prefix[..], &[word, start * 1000, duration * 1000, 0]].concat());
    }
    script.recording.tracer = "capture".into();
    script.notes.push(Note::Calibration(Calibration::default()));
    script.trace()
}

#[test]
fn an_open_tree_counts_unless_a_later_one_replaces_it() {
    let returned = captured(&[(1, 5, true), (1, 7, true), (1, 9, false)]);
    assert_eq!(returned.sums("a"), [1, 9, 9, 0]);
    let hung = captured(&[(1, 5, true), (20, 3, true), (20, 6, true)]);
    assert_eq!(hung.sums("a"), [2, 11, 11, 0]);
    assert_eq!(hung.row("a")["incomplete"], 2);
}

#[test]
fn the_cost_of_tracing_a_captured_call_is_unknown() {
    let trace = captured(&[(1, 5, false)]);
    let row = trace.row("a");
    assert!(row["overhead_ns"].is_null() && row["runnable_ns"] == 0);
    assert!(trace
        .warnings("report --raw-times")
        .contains("cannot leave it in"));
}
