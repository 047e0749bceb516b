// SPDX-License-Identifier: MIT OR Apache-2.0

//! Scheduling in `perfetto` and `trace-dat`. `tests/outside-readers/perfetto` has Perfetto itself
//! read a real recording.

use crate::script::{Script, Trace};
use prost::Message;
use rftrace_format::{
    account::Sleep,
    record::Call,
    tree::{self, Cell, Part},
};
use std::process::Command;

#[derive(Message)]
struct Packets {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(message, optional, tag = "1")]
    bundle: Option<Bundle>,
    #[prost(uint64, tag = "8")]
    time: u64,
    #[prost(message, optional, tag = "11")]
    event: Option<TrackEvent>,
    #[prost(message, optional, tag = "117")]
    state: Option<State>,
}

#[derive(Message)]
struct Bundle {
    #[prost(message, required, tag = "2")]
    waking: Waking,
}

#[derive(Message)]
struct Waking {
    #[prost(uint64, tag = "1")]
    time: u64,
    #[prost(uint32, tag = "2")]
    waker: u32,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(string, tag = "23")]
    name: String,
    #[prost(fixed64, tag = "47")]
    flow: u64,
    #[prost(fixed64, tag = "48")]
    ending_flow: u64,
}

#[derive(Message)]
struct State {
    #[prost(uint32, tag = "1")]
    cpu: u32,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint32, tag = "3")]
    tid: u32,
    #[prost(uint32, tag = "4")]
    state: u32,
}

/// What `describe` makes of the packets, in order of time, each after its microseconds.
fn packets(trace: &Trace, options: &str, describe: fn(Packet) -> Option<String>) -> String {
    let bytes = trace.run(format!("export --format perfetto {options}").trim_end());
    let packets = Packets::decode(&bytes.unwrap()[..]).unwrap().all;
    let time = |it: &Packet| it.bundle.as_ref().map_or(it.time, |it| it.waking.time);
    let timed = (packets.into_iter()).filter_map(|it| Some((time(&it), describe(it)?)));
    let mut timed = Vec::from_iter(timed);
    timed.sort();
    let texts = timed
        .iter()
        .map(|(time, text)| format!("{} {text}", time / 1000));
    Vec::from_iter(texts).join(", ")
}

/// Such as `10 7@0` for a run on CPU 0, `20 7S` for a sleep, `20 ?@0`, and `30 by 8` for a wakeup.
fn states(trace: &Trace, options: &str) -> String {
    packets(trace, options, |packet| {
        let waking = packet.bundle.map(|it| format!("by {}", it.waking.waker));
        let state = packet.state.map(|it| match (&*it.name, it.state) {
            ("[unknown]", 3) => format!("?@{}", it.cpu),
            (_, 3) => format!("{}@{}", it.tid, it.cpu),
            (_, state) => format!("{}{}", it.tid, b"??R?SDTZ"[state as usize] as char),
        });
        waking.or(state)
    })
}

/// The named track events, with the flows that they begin and end.
fn marks(trace: &Trace, options: &str) -> String {
    packets(trace, options, |packet| {
        let event = packet.event.filter(|it| !it.name.is_empty())?;
        Some(match (event.flow, event.ending_flow) {
            (0, 0) => event.name,
            (flow, 0) => format!("{} >{flow}", event.name),
            (_, flow) => format!("{flow}> {}", event.name),
        })
    })
}

/// The lines of `trace-cmd report` as `MICROSECONDS CPU TASK TEXT`, with `?` for the unknown task.
pub fn dat_lines(trace: &Trace, options: &str) -> Vec<String> {
    let dat = trace.run(format!("export --format trace-dat {options}").trim_end());
    let dat = Trace::of(dat.unwrap());
    let report = Command::new("trace-cmd")
        .args(["report", "-i", dat.path()])
        .output();
    let report = report.expect("trace-cmd is in the toolchain");
    assert!(
        report.status.success() && report.stderr.is_empty(),
        "{report:?}"
    );
    let mut report = String::from_utf8(report.stdout).unwrap();
    for (long, short) in [(" [999]", ""), ("tracing_mark_write: ", ""), ("|", "")] {
        report = report.replace(long, short);
    }
    let word = |word: &str| {
        if word.starts_with("[unknown]") {
            "?".into()
        } else {
            word.to_owned()
        }
    };
    let line = |line: &str| match &Vec::from_iter(line.split_whitespace().map(word))[..] {
        [task, cpu, _flags, time, _name, text @ ..] => {
            let number = |text: &str| {
                text.replace(['[', ']', '.', ':'], "")
                    .parse::<u64>()
                    .unwrap()
            };
            format!("{} {} {task} {}", number(time), number(cpu), text.join(" "))
        }
        _ => line.into(),
    };
    report.lines().skip(1).map(line).collect()
}

/// Task 7 sleeps in `f` until task 8 wakes it from another CPU, and then takes over from that.
const HANDOVER: &str =
    "10 in f{ 20 block cpu1 @8 30 in g{ 40 wake:7 45 } 50 preempt:7 @7 in 60 } 70 die";

#[test]
fn a_cpu_is_unknown_whenever_no_traced_task_has_it() {
    let trace = Trace::new(HANDOVER);
    assert_eq!(
        states(&trace, ""),
        "10 7@0, 10 ?@1, 20 7S, 20 ?@0, 30 8@1, 40 by 8, 50 7@1, 50 8R, 70 7Z, 70 ?@1"
    );
    assert_eq!(marks(&trace, ""), "40 wakes cat-7 >1, 50 1> woken by cat-8");
    let expected = [
        "10 0 ? ? S ==> cat:7",
        "10 0 cat-7 f() {",
        "20 0 cat-7 cat:7 S ==> ?",
        "30 1 ? ? S ==> cat:8",
        "30 1 cat-8 g() {",
        "40 1 cat-8 comm=cat pid=7 waker=cat-8",
        "45 1 cat-8 + 15.000 us }",
        "50 1 cat-8 cat:8 R ==> cat:7",
        "60 1 cat-7 + 50.000 us }",
        "70 1 cat-7 cat:7 X ==> ?",
    ];
    assert_eq!(dat_lines(&trace, ""), expected);
}

#[test]
fn idle_is_drawn_only_if_it_is_traced() {
    let trace = Trace::new("10 in 20 block @0 in 30 wake:7 40 preempt:7 @7 in 50 f{ }");
    assert_eq!(states(&trace, ""), "10 7@0, 20 0@0, 20 7S, 30 by 0, 40 7@0");
    assert_eq!(
        states(&trace, "-t 7"),
        "10 7@0, 20 7S, 20 ?@0, 30 by 0, 40 7@0"
    );
}

#[test]
fn a_waker_that_is_not_traced_is_named_and_keeps_no_cpu() {
    let mut script = Script::new("10 in 20 block @9");
    script.task_name = Some("k\x1b[1m");
    let trace = {
        script.add("30 wake:7 @7 40 in 50 f{ }");
        script.trace()
    };
    assert_eq!(states(&trace, ""), "10 7@0, 20 7S, 20 ?@0, 30 by 9, 40 7@0");
    assert!(marks(&trace, "").ends_with(r"40 1> woken by k\x1b[1m-9"));
    let expected = [
        r"30 0 k\x1b[1m-9 comm=k\x1b[1m pid=7 waker=k\x1b[1m-9",
        "30 0 ? other tasks, or idle",
    ];
    assert_eq!(dat_lines(&trace, "")[2..4], expected);
}

#[test]
fn a_wakeup_that_overtakes_the_switch_leaves_the_task_runnable() {
    let trace = Trace::new("10 in f{ cpu1 @8 19 wake:7 cpu0 @7 20 block 30 in 40 }");
    assert_eq!(states(&trace, ""), "10 7@0, 20 7R, 20 ?@0, 30 7@0");
    assert_eq!(trace.parts("f")[2..4], [10, 10]);
}

#[test]
fn calls_after_the_switch_do_not_make_a_task_run_again() {
    let trace = Trace::new("10 in f{ 20 block:8 @8 in @7 21 g{ 22 } @8 30 wake:7 40 h{ }");
    assert_eq!(states(&trace, ""), "10 7@0, 20 7S, 20 8@0, 30 by 8");
}

#[test]
fn a_task_that_was_running_or_asleep_at_the_start_is_drawn_from_then() {
    let trace = Trace::new("10 @8 present asleep:f @7 12 g{ 20 } wake:8 cpu1 @8 30 in 40 h{ }");
    assert_eq!(
        states(&trace, ""),
        "10 8S, 10 ?@0, 10 ?@1, 12 7@0, 20 by 7, 30 8@1"
    );
    let expected = ["10 0 cat-8 f() {", "10 0 ? other tasks, or idle"];
    assert_eq!(dat_lines(&trace, "")[..2], expected);
}

#[test]
fn no_state_is_drawn_across_lost_records() {
    let run = Trace::new("10 in f{ 15 g{ ( 20 block 30 in ) 40 } 50 block 60 @8 wake:7");
    assert_eq!(
        states(&run, ""),
        "10 7@0, 15 ?@0, 40 7@0, 50 7S, 50 ?@0, 60 by 8"
    );
    let wait = Trace::new("10 in 20 block ( 30 in 40 block ) 50 in 60 f{ }");
    assert_eq!(states(&wait, ""), "10 7@0, 20 ?@0, 50 7@0");
    let lines = dat_lines(&wait, "");
    assert_eq!(
        lines[2..4],
        ["CPU:0 [2 EVENTS DROPPED]", "50 0 ? ? S ==> cat:7"]
    );
    let wakeup = Trace::new("10 in 20 block cpu1 @8 ( 30 wake:7 ) cpu0 @7 50 in 60 f{ }");
    assert_eq!(states(&wakeup, ""), "10 7@0, 20 ?@0, 50 7@0");
}

#[test]
fn a_task_that_leaves_the_trace_does_not_keep_its_cpu() {
    let trace = Trace::new("10 in f{ 20 } @8 50 in 60 g{ }");
    assert_eq!(states(&trace, ""), "10 7@0, 20 ?@0, 50 8@0");
}

#[test]
fn a_task_that_is_not_selected_is_unknown_but_still_wakes() {
    let trace = Trace::new(HANDOVER);
    assert_eq!(
        states(&trace, "-t 7"),
        "10 7@0, 10 ?@1, 20 7S, 20 ?@0, 40 by 8, 50 7@1, 70 7Z, 70 ?@1"
    );
    assert_eq!(states(&trace, "-t 8"), "10 ?@1, 30 8@1, 50 8R, 50 ?@1");
    assert!(!dat_lines(&trace, "-t 8").concat().contains("cat:7"));
}

#[test]
fn states_cover_the_selected_time_and_the_calls_that_begin_in_it() {
    let trace = Trace::new(HANDOVER);
    assert_eq!(
        states(&trace, "--since 15us --until 25us"),
        "25 7S, 25 ?@1, 30 8@1, 40 by 8"
    );
    assert_eq!(states(&trace, "--since 32us --until 33us"), "42 7R, 42 8@1");
}

#[test]
fn calls_that_are_known_by_their_returns_are_in_order_and_on_their_cpus() {
    let mut script = Script::new("10 in [ 15 f{ ] 20 preempt cpu1 30 in 40 }~25 50 block");
    script.recording.threshold_ns = 1000;
    let expected = [
        "10 0 ? ? S ==> cat:7",
        "15 0 cat-7 f() {",
        "20 0 cat-7 cat:7 R ==> ?",
        "30 1 ? ? S ==> cat:7",
        "40 1 cat-7 + 25.000 us }",
        "50 1 cat-7 cat:7 S ==> ?",
    ];
    assert_eq!(dat_lines(&script.trace(), ""), expected);
}

#[test]
fn a_waker_outside_the_pid_namespace_is_not_taken_for_the_task_with_its_id() {
    let trace = Trace::new("@700 local:9:9 10 in 20 block @9 30 wake:700 @700 40 in f{ }");
    assert!(states(&trace, "").contains("20 9S, 20 ?@0, 30 by 1000000009"));
}

#[test]
fn a_tree_has_its_waits_and_no_cpus() {
    let mut script = Script::new("100");
    script.recording.tracer = "capture".into();
    let root = tree::call_word(Call {
        function: script.id("f"),
        depth: 0,
    });
    let sleep = Sleep {
        blocked: 30_000,
        runnable: 5000,
    };
    let cells = [Cell([root, 0, 50_000, 0]), Cell::wait(1, 10_000, sleep)];
    let part = Part { first: 0, total: 2 };
    let cells = cells.iter().flat_map(|cell| cell.0);
    script.record(&Vec::from_iter(
        rftrace_format::record::tree_part_prefix(part, 8)
            .into_iter()
            .chain(cells),
    ));
    let trace = script.trace();
    assert_eq!(marks(&trace, ""), "60 blocked, 90 runnable");
    assert_eq!(states(&trace, ""), "");
    assert_eq!(marks(&trace, "--since 45us"), "");
    assert_eq!(
        dat_lines(&trace, "")[1],
        "60 0 cat-7 blocked 30.000 us, runnable 5.000 us"
    );
}
