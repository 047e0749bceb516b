// SPDX-License-Identifier: MIT OR Apache-2.0

//! The kernel's trace events among the calls.

use crate::{
    properties::{check, COMMANDS},
    script::{event_format, run, Script, Trace},
};
use rftrace_file::{EventFormat, Note, Space, Thread};
use serde_json::json;

/// The tree on one line, with only the text of each event.
fn tree(trace: &Trace, options: &str) -> String {
    let tree = trace.tree(options).replace("/* test:said: ", "!");
    let lines = tree.lines().map(|line| match line.trim() {
        end if end.starts_with("} /*") && !end.contains(';') => "}",
        line => line.trim_end_matches(" */"),
    });
    Vec::from_iter(lines).join(" ")
}

#[test]
fn an_event_lies_in_the_call_that_was_open() {
    let trace = Trace::new("1 !a 2 f{ 3 g{ 4 !b 5 } 6 !c cpu1 7 h{ 8 !d 9 } 10 } 11 !e");
    assert_eq!(tree(&trace, ""), "!a f() { g() { !b } !c h() { !d } } !e");
    assert_eq!(tree(&trace, "-f h"), "h() { !d }");
    assert_eq!(tree(&trace, "-N g --until 0.000008"), "!a f() { !c h(); }");
}

#[test]
fn an_event_at_the_very_time_of_an_entry_or_a_return_is_inside() {
    let trace = Trace::new("1 f{ 2 g{ !a 3 !b } 4 h{ !c } 5 }");
    assert_eq!(tree(&trace, ""), "f() { g() { !a !b } h() { !c } }");
}

#[test]
fn calls_with_different_events_are_not_folded() {
    let trace = Trace::new("1 f{ 2 !a 3 } 4 f{ 5 !b 6 } 7 f{ 8 }");
    assert_eq!(tree(&trace, ""), "f() { !a } f() { !b } f();");
}

#[test]
fn under_a_threshold_an_event_lies_in_the_innermost_call_that_was_kept() {
    let mut script = Script::new("sched 1 !a [ f{ g{ ] 12 !b 20 }~10 22 !c 30 }~25 31 !d");
    script.recording.threshold_ns = 5000;
    assert_eq!(tree(&script.trace(), ""), "!a f() { g() { !b } !c } !d");
}

#[test]
fn an_event_is_not_put_into_a_call_that_may_have_returned() {
    let lost = Trace::new("1 f{ 2 !a 3 g{ 4 ( } } ) 5 !b 6 h{ 7 }");
    assert!(
        tree(&lost, "").ends_with("here !b h();"),
        "{}",
        tree(&lost, "")
    );
    assert_eq!(lost.text("replay -f g").matches("test:said").count(), 0);

    let earlier = Trace::new("1 f{{ g{{ 2 h{ 3 } [ } ] 4 !a 5 i{ 6 }");
    assert_eq!(earlier.text("replay -f g").matches("test:said").count(), 0);
    assert_eq!(earlier.text("replay -f f").matches("test:said").count(), 1);
}

#[test]
fn an_untraced_task_has_its_events_and_its_name() {
    let mut script = Script::new("1 f{ cpu1 @0 2 !!a @40 3 !b @41 4 !c cpu0 @7 5 }");
    let name = "kworker/1:1".into();
    let threads = vec![Thread {
        tid: 40,
        pid: 40,
        name,
    }];
    script.notes.push(Note::Threads { threads });
    let trace = script.trace();
    let flat = trace.text("replay --flat");
    assert_eq!(
        Vec::from_iter(flat.lines().map(|line| line[16..].trim())),
        [
            "cat-7  f",
            "swapper/1-0  /* test:said (hardirq): a */",
            "kworker/1:1-40  /* test:said: b */",
            "<...>-41  /* test:said: c */",
        ]
    );
    assert_eq!(tree(&trace, "--task kworker*"), "!b");
    assert_eq!(tree(&trace, "--task 7"), "f();");
}

#[test]
fn events_change_no_figure_of_a_call() {
    let words = "1 in 2 f{ 3 g{ 4 !a 5 block 6 !b @9 7 !c wake:7 @7 9 in 10 !d 11 } 12 !e 13 }";
    let without = Vec::from_iter(words.split(' ').filter(|word| !word.starts_with('!')));
    let traces = [words, &without.join(" ")].map(Trace::new);
    for format in ["folded --by-task", "svg", "dot", "pprof"] {
        let [with, without] =
            (traces.each_ref()).map(|it| it.run(&format!("export --format {format}")).unwrap());
        assert_eq!(with, without, "{format}");
    }
    let [mut with, without] = traces.map(|it| it.json("report --json"));
    let added = ["trace_events", "trace_events_lost"];
    (with.as_object_mut().unwrap()).retain(|key, _| !added.contains(&&**key));
    assert_eq!(with, without);
}

#[test]
fn report_and_diff_count_events() {
    let mut script = Script::new("1 f{ 2 !a 3 !b 4 } 5 !c");
    script
        .notes
        .push(Note::EventFormat(event_format(2, "silent")));
    let (old, new) = (script.trace(), Trace::new("1 f{ 2 !a 4 }"));
    let table = "#    COUNT  TRACE EVENT\n         3  test:said\n         0  test:silent\n";
    assert!(
        old.text("report").ends_with(table),
        "{}",
        old.text("report")
    );
    assert_eq!(
        old.json("report --json -f f")["trace_events"],
        json!([{"name": "test:said", "count": 2}, {"name": "test:silent", "count": 0}])
    );
    let diff = |options| run(&format!("diff {options}{} {}", old.path(), new.path())).unwrap();
    assert!(diff("").ends_with(b"         3          1           -2  test:said\n"));
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&diff("--json ")).unwrap()["trace_events"],
        json!([
            {"name": "test:said", "old": 3, "new": 1},
            {"name": "test:silent", "old": 0, "new": null},
        ])
    );
}

#[test]
fn lost_events_are_shown_and_end_no_call() {
    let trace = Trace::new("1 f{ 2 !a 3 !lost 4 !b 5 }");
    assert_eq!(tree(&trace, ""), "f() { !a !b }");
    assert!(trace.warnings("replay").contains("lost 3 trace events"));
    for command in ["replay --flat", "export --format chrome"] {
        assert!(trace.text(command).contains("3 trace events lost on CPU 0"));
    }
    assert!(trace.text("report").ends_with(">=2  test:said\n"));
    assert_eq!(trace.json("report --json")["trace_events_lost"], 3);
}

#[test]
fn the_chrome_export_has_an_instant_with_the_text() {
    let json = Trace::new("1 f{ 2 !!a 3 }").json("export --format chrome");
    assert_eq!(
        json["traceEvents"][1],
        json!({"ph": "i", "pid": 7, "tid": 7, "ts": 2.0, "name": "test:said", "cat": "event",
            "s": "t", "args": {"context": "hardirq", "text": "a"}})
    );
}

fn with_print_fmt(mut script: Script, print: &str) -> Script {
    let mut format = event_format(1, "said");
    format.text = format.text.replace("\"%s\", REC->text", print);
    script.notes.push(Note::EventFormat(format));
    script
}

#[test]
fn symbols_and_strings_come_from_the_file() {
    let mut script = Script::new("1 f{ 2 !a 3 }");
    let address = script.symbol(Space::KERNEL, "f").address + 9;
    let strings = vec![(0x1000, "constant".into())];
    script.notes.push(Note::Strings { strings });
    let print = format!("\"%pS %s\", (void *){address}UL, (char *)0x1000");
    let trace = with_print_fmt(script, &print).trace();
    assert_eq!(tree(&trace, ""), "f() { !f+0x9/0x40 constant }");
}

#[test]
fn an_events_text_stays_text() {
    let mut script = Script::new("1 f{ 2 !\x1b[2J\"\\<a>\u{202e} 3 }");
    script.notes.push(Note::EventFormat(EventFormat {
        group: "\x1b[1m".into(),
        ..event_format(1, "\x07")
    }));
    let bytes = script.bytes();
    COMMANDS.iter().for_each(|command| check(command, &bytes));
    check("report", &bytes);
    let expected = r#"/* \x1b[1m:\x07: \x1b[2J"\<a>\u{202e} */"#;
    assert!(Trace::of(bytes).text("replay").contains(expected));
}

#[test]
fn a_damaged_format_or_event_is_an_error() {
    let mut script = Script::new("1 f{ 2 !a 3 }");
    script.notes.push(Note::EventFormat(EventFormat {
        text: "name: said".into(),
        ..event_format(1, "said")
    }));
    let error = script.trace().error("report");
    assert!(
        error.ends_with("a format of the group test is damaged: it has no print fmt"),
        "{error}"
    );

    for (bytes, message) in [
        (&[1, 0, 0][..], "is cut short"),
        (&[9; 8], "which no format has"),
    ] {
        let mut script = Script::new("1 f{ 2 !a 3 }");
        script.trace_events.entry(0).or_default().push(4000, bytes);
        assert!(script.trace().error("report").ends_with(message));
    }
}
