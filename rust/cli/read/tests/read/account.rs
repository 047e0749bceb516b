// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each call's time divides into running, blocked, runnable, interrupted and tracing.

use crate::script::{Script, Trace};
use proptest::prelude::*;
use rftrace_file::{Calibration, Cost, Note};
use rftrace_format::{
    account::Sleep,
    record::{self, Call},
    sched::Interrupt,
    tree::{call_word, Cell, Part},
};
use serde_json::Value;

/// Each call costs so many microseconds inside and outside its stamps; twice that if backfilled.
pub fn calibration(since: u64, inside: u32, outside: u32) -> Note {
    let cost = |times: u32| Cost {
        inside: times * inside * 256_000,
        outside: times * outside * 256_000,
    };
    Note::Calibration(Calibration {
        since: since * 1000,
        call: cost(1),
        backfilled_call: cost(2),
    })
}

fn calibrated(words: &str) -> Trace {
    let mut script = Script::new(&format!("sched {words}"));
    script.notes.push(calibration(0, 1, 2));
    script.trace()
}

#[test]
fn the_cost_of_tracing_is_taken_out_unless_times_are_raw() {
    let trace = calibrated("0 many{ 2 f{ 4 } 6 f{ 8 } 11 } 20 heavy{ 29 }");
    assert_eq!(trace.parts("many"), [4, 2, 0, 0, 0, 7]);
    assert_eq!(trace.parts("f"), [2, 2, 0, 0, 0, 2]);
    assert_eq!(trace.folded(""), "heavy 8, many 2, many;f 2");
    assert_eq!(trace.folded("-D 1"), "heavy 8, many 4");
    assert_eq!(trace.folded("--raw-times"), "heavy 9, many 7, many;f 4");
    assert_eq!(trace.tree("-m 5us"), "heavy();");
    assert_eq!(trace.tree("-m 5us --raw-times"), "many();\nheavy();");
}

#[test]
fn outputs_say_what_was_taken_out_and_mark_what_is_approximate() {
    let trace = calibrated("0 many{ 2 f{ 4 } 6 f{ 8 } 11 } 20 heavy{ 29 }");
    let diff = crate::script::run(&format!("diff {0} {0}", trace.path())).unwrap();
    let texts = [
        "report",
        "replay",
        "export --format svg",
        "export --format dot",
    ];
    let texts = texts.map(|command| trace.text(command));
    for text in texts.iter().chain([&String::from_utf8(diff).unwrap()]) {
        assert!(text.contains("8.000 us of tracing taken out"), "{text}");
        assert!(text.contains("~4.000 us") && !text.contains("~8"), "{text}");
    }
    assert_eq!(trace.json("report --json")["overhead_ns"], 8000);
    assert!(!trace.text("report --raw-times").contains(['~']));
}

#[test]
fn timelines_keep_their_timestamps() {
    let trace = calibrated("0 a{ 2 block 5 wake:7 8 in 20 }");
    let end = &trace.json("export --format chrome")["traceEvents"][1];
    assert_eq!(end["ts"], 20.0);
    let parts = ["blocked", "runnable", "tracing", "without tracing"];
    assert_eq!(
        parts.map(|part| end["args"][part].as_str().unwrap()),
        ["3.000 us", "3.000 us", "1.000 us", "19.000 us"]
    );
    let [corrected, raw] = ["", " --raw-times"].map(|it| {
        trace
            .run(&format!("export --format trace-dat{it}"))
            .unwrap()
    });
    assert!(corrected == raw);
}

#[test]
fn the_cost_follows_the_calibration_the_backfill_and_the_overhead_records() {
    let mut script =
        Script::new("sched 0 a{ 1 f{ 9 } 10 f{ 19 } 30 cost:5 } 40 old{{ b{ 50 } 60 c{ 70 }");
    (script.notes).extend([calibration(10, 3, 0), calibration(0, 1, 2)]);
    let trace = script.trace();
    assert_eq!(trace.parts("f"), [13, 13, 0, 0, 0, 4]);
    assert_eq!(trace.parts("a"), [16, 3, 0, 0, 0, 14]);
    assert_eq!(trace.parts("b"), [4, 4, 0, 0, 0, 6]);
}

#[test]
fn sleep_is_known_whatever_functions_are_traced() {
    let trace = Trace::new(
        "0 fsync{ 1 wait{ 2 block @9 cpu1 12 wake:7 @7 cpu0 15 in 16 } 17 preempt 20 in 31 }",
    );
    assert_eq!(trace.parts("wait"), [15, 2, 13, 3, 0, 0]);
    assert_eq!(trace.parts("fsync"), [31, 13, 16, 6, 0, 0]);
    assert_eq!(
        trace.tree(""),
        "fsync() {\n  wait(); /* blocked 10.000 us, runnable 3.000 us */\n\
         } /* fsync; runnable 3.000 us */"
    );
    assert_eq!(trace.folded("-D 1"), "fsync 15, fsync;[sleep] 16");
    assert_eq!(trace.json("report --json")["tasks"], 1);
}

#[test]
fn the_calls_of_a_switch_belong_to_neither_sleep() {
    let trace = Trace::new(
        "@8 0 b{ block @7 in a{ 1 block @8 in @7 2 switch_mm{ 4 } @8 5 finish{ 6 } } block \
         @7 9 in 10 }",
    );
    assert_eq!(trace.parts("switch_mm"), [2, 2, 0, 0, 0, 0]);
    assert_eq!(trace.parts("a"), [10, 3, 5, 5, 0, 0]);
    assert_eq!(trace.parts("b"), [6, 1, 4, 4, 0, 0]);
}

#[test]
fn lost_events_make_no_sleep() {
    let trace = Trace::new("0 a{ 1 block ( 2 in 90 block ) 95 in 96 b{ 97 } 98 }");
    assert_eq!(trace.parts("a"), [1, 1, 0, 0, 0, 0]);
    let lost_wakeup = Trace::new("0 a{ block @9 cpu1 ( 8 wake:7 ) 9 x{ } @7 cpu0 10 in }");
    assert_eq!(lost_wakeup.parts("a"), [10, 0, 10, 0, 0, 0]);
}

#[test]
fn an_interrupt_takes_the_same_time_however_much_of_it_is_traced() {
    for (interrupt, expected) in [
        ("irq( 8 irq)", "v 14, v;[interrupt] 6"),
        ("irq( 3 tick{ 7 } 8 irq)", "v 14, v;[interrupt] 2, v;tick 4"),
        (
            "irq_enter_rcu{ 3 } __sysvec_x{ 4 irq( 6 irq) } irq_exit_rcu{ soft( 8 soft) }",
            "v 14, v;__sysvec_x 3, v;irq_enter_rcu 1, v;irq_exit_rcu 2",
        ),
        ("soft( 3 irq( 5 irq) 8 soft)", "v 14, v;[interrupt] 6"),
        ("8 nmi:6", "v 14, v;[interrupt] 6"),
        ("irq( 3 tick{ 8 }", "v 14, v;[interrupt] 1, v;tick 5"),
        ("irq) irq( 8 irq)", "v 14, v;[interrupt] 6"),
    ] {
        let trace = Trace::new(&format!("0 v{{ 2 {interrupt} 20 }}"));
        assert_eq!(trace.parts("v"), [20, 14, 0, 0, 6, 0], "{interrupt}");
        assert_eq!(trace.folded(""), expected);
        assert_eq!(trace.folded("-D 1"), "v 14, v;[interrupt] 6", "{interrupt}");
    }
}

#[test]
fn the_way_into_and_out_of_an_interrupt_is_interrupted_between_close_calls() {
    for (interrupt, [running, sleep]) in [
        ("11 irq( 29 irq)", [20, 0]),
        ("11 irq( 15 tick{ 16 } 29 irq)", [20, 0]),
        ("14 irq( 15 irq) 17 preempt 27 in", [20, 10]),
        (
            "11 irq_enter_rcu{ 12 } 13 irq_exit_rcu{ 14 } raw_irqentry_exit_cond_resched{ \
             16 preempt 26 in 29 }",
            [20, 10],
        ),
        ("13 irq( 29 irq)", [20, 0]),
        ("14 irq( 29 irq)", [25, 0]),
        ("11 cost:0 irq( 29 irq)", [22, 0]),
        ("13 slow:2 irq( 29 irq)", [20, 0]),
    ] {
        let trace = Trace::new(&format!(
            "sched 0 v{{ f{{ 10 }} {interrupt} 30 f{{ 40 }} }}"
        ));
        let [total, _, slept, _, interrupted, _] = trace.parts("v");
        let found = [total - slept - interrupted, slept];
        assert_eq!(found, [running, sleep], "{interrupt}");
    }
}

#[test]
fn the_schedulers_calls_in_a_preemption_interrupt_its_victim() {
    let preemption =
        "100 sched( pick{ 120 } preempt 500 in finish{ 510 soft( 515 soft) 530 } 540 sched)";
    let trace = Trace::new(&format!("sched 0 v{{ {preemption} 600 f{{ 610 }} }}"));
    assert_eq!(trace.parts("v")[..5], [610, 160, 380, 380, 60]);
    let replay = trace.text("replay");
    assert!(
        replay.contains("interrupted 60.000 us by preemption"),
        "{replay}"
    );
    // Each return from the scheduler has that record.
    let trace = Trace::new("sched 0 v{ 10 block 50 in 60 sched) 70 }");
    assert_eq!(trace.parts("v")[..5], [70, 30, 40, 40, 0]);
}

#[test]
fn a_file_of_the_first_release_has_the_figures_that_it_had() {
    let then: Value = serde_json::from_str(include_str!("../samples/released.json")).unwrap();
    let now = Trace::of(include_bytes!("../samples/released.data")).json("report --json");
    let rows = then["functions"].as_array().unwrap();
    assert!(rows.len() > 10 && now["functions"][rows.len()].is_null());
    for (index, row) in rows.iter().enumerate() {
        for (key, value) in row.as_object().unwrap() {
            assert_eq!(&now["functions"][index][key], value, "{key} of {row}");
        }
    }
    assert_eq!(
        [&now["calls"], &now["tasks"]],
        [&then["calls"], &then["tasks"]]
    );
}

#[test]
fn only_a_deeper_interrupt_interrupts_an_interrupt() {
    let trace =
        calibrated("0 top{ v{ 10 soft( 12 rx{ 13 irq( 15 tick{ 20 } irq) 30 } soft) 40 } }");
    assert_eq!(trace.parts("tick"), [4, 4, 0, 0, 0, 1]);
    assert_eq!(trace.parts("rx"), [14, 10, 0, 0, 4, 4]);
    assert_eq!(trace.parts("v"), [33, 19, 0, 0, 14, 7]);
    let tree = trace.tree("");
    assert!(
        tree.contains("/* rx; interrupted 4.000 us by irq local_timer */"),
        "{tree}"
    );
    assert!(tree.contains("/* v; interrupted 14.000 us by softirq NET_RX */\n} /* top */"));
}

#[test]
fn what_a_trace_cannot_know_is_unknown() {
    let known = |words, name| {
        let row = Trace::new(words).row(name);
        ["sleep_ns", "runnable_ns", "interrupt_ns", "overhead_ns"].map(|it| row[it].as_u64())
    };
    assert_eq!(known("0 a{ 9 }", "a"), [None; 4]);
    assert_eq!(known("user 0 a{ 9 }", "a"), [None; 4]);
    assert_eq!(
        known("0 a{ 1 } schedule{ 9 }", "a"),
        [Some(0), None, None, None]
    );
    assert_eq!(
        known("sched 0 schedule{ 9 }", "schedule"),
        [Some(0), Some(0), Some(0), None]
    );
    assert!(Trace::new("0 a{ 9 }")
        .text("report")
        .contains("9.000 us          -"));
}

#[test]
fn a_captured_tree_has_its_waits_and_interrupts() {
    let mut script = Script::new("sched 1000");
    let mut call = |name, depth, start: u64, duration: u64| {
        let function = script.id(name);
        Cell([call_word(Call { function, depth }), start, duration, 0])
    };
    let sleep = Sleep {
        blocked: 30_000,
        runnable: 10_000,
    };
    let cells = [
        call("root", 0, 0, 100_000),
        Cell::wait(1, 1000, sleep),
        Cell::interrupt(1, 50_000, 20_000, Some(Interrupt::Device(9))),
        call("handler", 2, 51_000, 15_000),
        Cell::folded(1, 80_000, 10_000, 7, 0),
    ];
    let words = cells.map(|cell| cell.0).concat();
    let prefix = record::tree_part_prefix(Part { first: 0, total: 5 }, words.len() as u16);
    script.record(&[&prefix[..], &words].concat());
    let trace = script.trace();
    assert_eq!(trace.parts("root"), [100, 40, 40, 10, 20, 0]);
    assert_eq!(trace.sums("handler"), [1, 15, 15, 0]);
    assert_eq!(trace.json("report --json")["skipped"], 7);
}

/// Any order of calls, switches and interrupts, each a microsecond after the last.
fn any_script() -> impl Strategy<Value = String> {
    let words = [
        "a{",
        "b{",
        "c{",
        "irq_exit_rcu{",
        "handle_softirqs{",
        "}",
        "}",
        "}",
        "}",
        "}",
        "irq(",
        "irq)",
        "soft(",
        "soft)",
        "sched(",
        "sched)",
        "nmi:1",
        "cost:1",
        "block",
        "in",
        "wake:7",
        "preempt",
    ];
    prop::collection::vec(prop::sample::select(words.to_vec()), 1..80).prop_map(|words| {
        let mut depth = 0_u32;
        let is_possible = |word: &&str| {
            let new = (depth + u32::from(word.ends_with('{'))).checked_sub((*word == "}").into());
            new.map(|new| depth = new).is_some()
        };
        let words = (1..).zip(words.into_iter().filter(is_possible));
        words.fold("a{ }".into(), |text, (time, word)| {
            format!("{text} {} {word}", time * 10)
        })
    })
}

proptest! {
    #[test]
    fn the_fast_path_and_the_slow_path_agree(words in any_script()) {
        let trace = calibrated(&words);
        prop_assert_eq!(trace.text("report --json"), trace.text("report --json -D 999"));
    }
}
