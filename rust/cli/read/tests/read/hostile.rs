// SPDX-License-Identifier: MIT OR Apache-2.0

//! Bad input gives an answer or an error, never a panic.

use crate::{
    exports::awkward,
    properties::{self, COMMANDS},
    script::{run, Script, Trace},
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{select, Index},
    test_runner::RngSeed,
};
use rftrace_format::record;

fn read_in_every_way(bytes: &[u8]) {
    COMMANDS.iter().for_each(|it| properties::check(it, bytes));
}

/// A reader that selects every call takes a shorter path than one that hides some.
fn compare_paths(trace: &Trace) {
    for command in ["report --json", "export --format chrome"] {
        let read = |options| trace.run(&format!("{command}{options}")).ok();
        assert!(read("") == read(" --hide nothing"), "{command}");
    }
}

#[test]
fn the_checksums_are_as_specified() {
    let file = awkward().bytes();
    let mut damaged = file.clone();
    damaged[32..40].fill(0);
    assert_eq!(properties::resealed(damaged), file);
}

#[test]
fn errors_name_the_cause() {
    let file = awkward().bytes();
    let changed = |index: usize| {
        let mut file = file.clone();
        file[index] ^= 2;
        file
    };
    for (bytes, cause) in [
        (Vec::new(), "it is empty"),
        (vec![0; 1 << 17], "not a trace file"),
        (changed(8), "copied as text"),
        (changed(12), "format version 0"),
        (changed(file.len() - 40), "damaged in the chunk at byte"),
    ] {
        assert!(Trace::of(bytes).error("report").contains(cause), "{cause}");
    }
    assert!(format!("{:#}", run("report -i /none").unwrap_err())
        .contains("/none: there is no such file"));
}

#[test]
fn a_file_cut_short_gives_what_it_has() {
    let file = Script::new(&"a{ } ".repeat(20_000)).bytes();
    let report = Trace::of(&file[..file.len() - 30]).json("report --json");
    assert!((15_000..20_000).contains(&report["calls"].as_u64().unwrap()));
    assert_eq!(report["cut_short"], true);
}

#[test]
fn no_kernel_has_so_many_cpus() {
    let words = String::from_iter((0..=8192).map(|cpu| format!("cpu{cpu} a{{ ")));
    assert!(Trace::new(&words)
        .error("report")
        .contains("over 8192 CPUs"));
}

/// A record of any kind, with extreme numbers in it.
fn any_record() -> impl Strategy<Value = Vec<u64>> {
    let call =
        (0..3_u64, 0..4_u64, 1..4_u64).prop_map(|(id, depth, tag)| (depth << 31) | (id << 2) | tag);
    let word = prop_oneof![call.clone(), Just(u64::MAX), Just(2 << 32), any::<u64>()];
    let long = (
        select(vec![
            1, 2, 3, 3, 4, 5, 6, 7, 8, 8, 32, 33, 35, 38, 39, 40, 41, 60,
        ]),
        0..8_u64,
        vec(word, 9),
    );
    let long = long.prop_map(|(kind, flags, rest)| {
        [
            vec![record::long_header(kind, 10, true) | (flags << 25)],
            rest,
        ]
        .concat()
    });
    prop_oneof![call.prop_map(|word| vec![word | 2]), long]
}

const PIECES: [&str; 20] = [
    " 0) ",
    " 99999999) ",
    "|",
    "  ",
    "f() {",
    "g();",
    "}",
    "} /* f */",
    "/*",
    " 1.5 us ",
    "18446744073709551.615 us |",
    "18446744073.709551 |",
    "a-1",
    " => ",
    "CPU:0 [LOST 9 EVENTS]",
    "é",
    ": funcgraph_entry:",
    "\n",
    "\n",
    "\n",
];

/// An underscore joins the words of one step.
const SCHEDULER_WORDS: &str = "f{ g{{ f{_} [_f{_]_}~9/4 [_f{_] (_x{_) user kernel cpu0 cpu1 @0 @7 @8 \
    exec block preempt die in in wake:7 irq( irq) soft( soft) nmi:3 cost:2 present fork of:7_execve \
    swap:7 name:x local:1:1 asleep:f,g running:g last:f,g last";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_records(
        steps in vec((select(vec!["", "", "user", "kernel", "cpu1", "@0", "@7", "exec", "5", "9", "( x{ )"]), any_record()), 0..60),
    ) {
        let mut script = Script::new("");
        for (words, record) in steps {
            script.add(words);
            script.record(&record);
        }
        let bytes = script.bytes();
        read_in_every_way(&bytes);
        compare_paths(&Trace::of(bytes));
    }

    #[test]
    fn any_calls(
        words in vec(select(vec!["f{", "g{ }=1", "f{ schedule{ 2 } }", "[ g{ ] }~1", "f{ [ } ]", "user", "kernel", "@8", "@7", "+", "-", "f{ f{ 3 } 4 }!"]), 0..60),
    ) {
        let mut script = Script::new("");
        for (step, words) in (1..).zip(words) {
            let later = |word: &str| word.parse().map_or(word.into(), |time: u64| (step * 9 + time).to_string());
            script.add(&Vec::from_iter(["0"].into_iter().chain(words.split(' ')).map(later)).join(" "));
        }
        compare_paths(&script.trace());
    }

    #[test]
    fn any_records_of_the_scheduler(
        steps in vec((select(SCHEDULER_WORDS.split(' ').collect::<Vec<_>>()), 0..4_u64, any_record()), 0..120),
        threshold in 0..2_u64,
    ) {
        let (mut script, mut time) = (Script::new("sched"), 0);
        script.recording.threshold_ns = threshold * 1000;
        script.notes.push(crate::account::calibration(9, 1, 2));
        for (words, delay, record) in steps {
            time += delay * delay * 4;
            script.add(&format!("{time} {}", words.replace('_', " ")));
            if delay == 0 {
                script.record(&record);
            }
        }
        let bytes = script.bytes();
        read_in_every_way(&bytes);
        compare_paths(&Trace::of(bytes));
    }

    #[test]
    fn any_text(pieces in vec(select(&PIECES[..]), 0..200)) {
        read_in_every_way(pieces.concat().as_bytes());
    }

    #[test]
    fn any_bytes(noise in vec(any::<u8>(), 1..400), place in any::<Index>()) {
        properties::text(&noise);
        properties::file(&[&include_bytes!("../samples/notes.jsonl")[..], &noise].concat());
        let mut file = awkward().bytes();
        *place.get_mut(&mut file[16..]) = noise[0];
        properties::file(&file);
    }

    /// Whatever is lost, each call shown as whole has the duration that it really had.
    #[test]
    fn losses_falsify_no_duration(steps in vec((0..2_usize, 0..3, any::<bool>(), 0..12), 0..120)) {
        let (mut script, mut starts) = (Script::new(""), [Vec::new(), Vec::new()]);
        let mut truth = Vec::new();
        for (time, (task, cpu, is_entry, luck)) in (1_u64..).zip(steps) {
            let word = if is_entry || starts[task].is_empty() {
                starts[task].push(time);
                "f{"
            } else {
                truth.push((starts[task].pop().unwrap(), time));
                "}"
            };
            script.add(&format!("{time} @{} cpu{cpu} {} {word} )", task + 1, if luck == 0 { "(" } else { "" }));
        }
        let trace = script.trace();
        compare_paths(&trace);
        let json = trace.json("export --format chrome");
        let mut open = [Vec::new(), Vec::new(), Vec::new()];
        for event in json["traceEvents"].as_array().unwrap() {
            let (stack, time) = (&mut open[event["tid"].as_u64().unwrap() as usize], event["ts"].as_f64().unwrap() as u64);
            if event["ph"] == "B" {
                stack.push(time);
            } else if event["ph"] == "E" {
                let call = (stack.pop().unwrap(), time);
                let real = truth.iter().find(|real| real.0 == call.0);
                prop_assert!(real.is_none_or(|real| real.1 >= time));
                prop_assert!(event["args"]["end"].is_string() || real == Some(&call));
            }
        }
    }
}
