// SPDX-License-Identifier: MIT OR Apache-2.0

//! A trace that was recorded with a threshold reads as the full trace, pruned.

use crate::{
    account::calibration,
    script::{Script, Trace},
};
use proptest::prelude::*;

fn with_threshold(microseconds: u64, words: &str) -> Trace {
    let mut script = Script::new(&format!("sched {words}"));
    script.recording.threshold_ns = microseconds * 1000;
    script.notes.push(calibration(0, 1, 2));
    script.trace()
}

#[derive(Clone, Debug)]
enum Step {
    Run(u64),
    Sleep(u64),
    Interrupt(u64),
    Call(u8, Vec<Step>),
}

fn any_calls() -> impl Strategy<Value = Vec<Step>> {
    let leaf = prop_oneof![
        4 => (1..20_u64).prop_map(Step::Run),
        1 => (1..20_u64).prop_map(Step::Sleep),
        1 => (3..20_u64).prop_map(Step::Interrupt),
    ];
    let step = leaf.prop_recursive(6, 80, 5, |inner| {
        (0..6_u8, prop::collection::vec(inner, 0..5)).prop_map(|(name, it)| Step::Call(name, it))
    });
    prop::collection::vec(step, 1..6)
}

/// The same calls three ways: those that are long enough with their entries, their returns alone,
/// and those as ftrace's text.
#[derive(Default)]
struct Traces {
    threshold: u64,
    time: u64,
    pruned: String,
    returns: String,
    text: String,
}

impl Step {
    fn duration(&self) -> u64 {
        2 + match self {
            Self::Run(time) | Self::Sleep(time) | Self::Interrupt(time) => *time,
            Self::Call(_, steps) => steps.iter().map(Self::duration).sum::<u64>(),
        }
    }
}

impl Traces {
    fn add(&mut self, step: &Step, depth: usize) {
        let (start, duration) = (self.time + 1, step.duration() - 2);
        let (end, is_kept) = (start + duration, duration >= self.threshold);
        let both = match step {
            Step::Run(_) => String::new(),
            Step::Sleep(_) => format!(" {start} block {} wake:7 {end} in", end - 1),
            // More time lies around it than its way in and out could explain.
            Step::Interrupt(_) => format!(" {} irq( {end} irq)", start + 3),
            Step::Call(name, steps) => {
                let hidden = format!(" [ f{name}{{ ]");
                self.pruned += &if is_kept {
                    format!(" {start} f{name}{{")
                } else {
                    hidden.clone()
                };
                self.returns += &hidden;
                self.time = start;
                steps.iter().for_each(|step| self.add(step, depth + 1));
                if is_kept {
                    self.pruned += &format!(" {end} }}");
                    self.returns += &format!(" {end} }}~{duration}");
                    let indent = "  ".repeat(depth);
                    self.text += &format!(" 0) {duration}.000 us |  {indent}}} /* f{name} */\n");
                }
                if is_kept { "" } else { " [ } ]" }.into()
            }
        };
        self.pruned += &both;
        self.returns += &both;
        self.time = end + 1;
    }
}

proptest! {
    #[test]
    fn returns_alone_read_as_the_pruned_trace(steps in any_calls(), threshold in 1..60_u64) {
        let mut traces = Traces { threshold, ..Traces::default() };
        steps.iter().for_each(|step| traces.add(step, 0));
        let pruned = Trace::new(&format!("sched {}", traces.pruned));
        let returns = with_threshold(threshold, &traces.returns);
        for command in ["replay --color never --time", "export --format folded"] {
            prop_assert_eq!(returns.text(command), pruned.text(command));
        }
        if !traces.text.is_empty() {
            // Text has no scheduler's records, and nor had earlier files.
            let calls = |trace: Trace| {
                let events = trace.json("export --format chrome")["traceEvents"].clone();
                let events = events.as_array().unwrap().iter();
                Vec::from_iter(events.map(|it| format!("{} {}", it["ph"], it["name"])))
            };
            let (mut old, expected) = (Script::new(&traces.returns), calls(pruned));
            old.recording = Default::default();
            prop_assert_eq!(&calls(old.trace()), &expected);
            let mut of_text = calls(Trace::of(&traces.text));
            of_text.truncate(expected.len());
            prop_assert_eq!(&of_text, &expected);
        }
    }
}

#[test]
fn a_call_adopts_no_siblings_descendants() {
    let trace = Trace::of(
        " 0) ! 200.000 us  |      } /* child_of_first */
 0) ! 300.000 us  |    } /* first */
 0) ! 150.000 us  |    } /* second */
 0) ! 500.000 us  |  } /* root */
",
    );
    assert_eq!(
        trace.folded(""),
        "root 50, root;first 100, root;first;child_of_first 200, root;second 150"
    );
    assert_eq!(trace.json("report --json")["duration_ns"], 500_000);
}

#[test]
fn a_call_whose_caller_is_missing_is_under_no_other() {
    let trace = Trace::new("[ root{ first{ ] 5 }~5 [ second{ child{ ] 9 }~2");
    assert_eq!(trace.folded(""), "[unknown];child 2, [unknown];first 5");
}

#[test]
fn a_return_says_how_much_of_it_was_tracing() {
    let trace = with_threshold(
        5,
        "[ a{ b{ ] 10 cost:4 irq( 20 cost:3 irq) 30 cost:2 }~25/8 40 cost:1 }~40/10",
    );
    assert_eq!(trace.parts("b"), [17, 10, 0, 0, 7, 8]);
    assert_eq!(trace.parts("a"), [30, 13, 0, 0, 7, 10]);
    assert_eq!(
        trace.folded("--raw-times"),
        "a 15, a;b 15, a;b;[interrupt] 10"
    );
}

#[test]
fn a_call_with_very_many_sleeps_has_them_all() {
    let sleeps = |from: u64| {
        let times = (0..20_000).map(move |index| from + index * 10);
        let each = times.map(|it| format!("{it} preempt {} in irq( {} irq) ", it + 3, it + 5));
        each.collect::<String>()
    };
    let trace = with_threshold(
        5,
        &format!(
            "[ a{{ b{{ ] {} 200000 }}~200000 {} 400001 }}~400001",
            sleeps(1),
            sleeps(200_001)
        ),
    );
    assert_eq!(
        trace.parts("b"),
        [200_000, 100_000, 60_000, 60_000, 40_000, 0]
    );
    assert_eq!(
        trace.parts("a"),
        [400_001, 100_001, 120_000, 120_000, 80_000, 0]
    );
}

#[test]
fn a_hung_call_is_still_running_with_what_it_has_called() {
    let words = "10 [ read{ slow{ ] 20 }~10 [ wait{ ] 30 block cpu1 100 last:read,wait open:0:90";
    let trace = with_threshold(5, &format!("{words} open:1:70"));
    assert_eq!(
        trace.folded(""),
        "read 10, read;slow 10, read;wait;[sleep] 70"
    );
    assert_eq!(trace.row("read")["still_running"], 1);
    assert!(trace
        .text("replay")
        .contains(">  90.000 us | } /* read; still running */"));
    assert_eq!(
        with_threshold(80, words).folded(""),
        "read 10, read;[sleep] 70, read;slow 10"
    );
}

#[test]
fn a_call_that_spins_is_still_running_unless_it_returns_meanwhile() {
    let spins = "10 [ read{ spin{ ] cpu1 100 last open:0:90 open:1:80";
    assert_eq!(with_threshold(5, spins).folded(""), "read 10, read;spin 80");
    let trace = with_threshold(5, &format!("{spins} cpu0 101 }}~81"));
    assert_eq!(trace.folded(""), "read 10, read;spin 81");
    let running = ["read", "spin"].map(|name| trace.row(name)["still_running"].clone());
    assert_eq!(running, [1, 0]);
}

#[test]
fn backfilled_frames_hold_the_calls_that_return_inside_them() {
    let trace = with_threshold(
        5,
        "0 present asleep:read,wait 50 wake:7 in 51 running:read [ copy{ ] 61 }~9 70 running: \
         [ next{ ] 90 }~10 100 last",
    );
    assert_eq!(
        trace.folded(""),
        "next 10, read 2, read;copy 9, read;wait;[sleep] 50"
    );
}
