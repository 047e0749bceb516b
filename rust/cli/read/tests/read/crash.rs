// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module's dumps of a crash, read from a kernel's log.

use crate::{
    properties::{check, COMMANDS},
    script::{run, Trace},
};

/// A guest's console. Under `function_graph`, the workload's `oops` has served 1000 good requests.
const CONSOLE: &str = include_str!("../samples/oops.log");

/// A whole dump with these lines.
fn dump(id: &str, lines: &[impl AsRef<str>]) -> String {
    let first = format!("# dump of instance {id}");
    let lines = [&*first].into_iter().chain(lines.iter().map(AsRef::as_ref));
    let numbered = (1..).zip(lines.chain(["# end of the dump"]));
    let lines = numbered.map(|(number, line)| format!("rftrace: {id}.{number:04} {line}\n"));
    lines.collect()
}

/// Task 7's lines, a microsecond apart. A `!` ends a call that was open at the crash.
fn graph(calls: &[&str]) -> Vec<String> {
    let line = |(time, call): (u32, &&str)| {
        let call = call.replace('!', "() { /* open at the crash */");
        format!("    1.{time:06} |   0)     sh-7       |               |  {call}")
    };
    (0..).zip(calls).map(line).collect()
}

/// The calls of a dump, without comments and closing braces.
fn nesting(log: &str) -> String {
    let tree = Trace::of(log).tree("--no-fold");
    let calls = tree.lines().filter_map(|line| line.split_once('('));
    Vec::from_iter(calls.map(|(name, _)| name)).join("|")
}

/// The console with each line changed, given its index and its text after the time.
fn rewritten(change: impl Fn(usize, &str) -> String) -> String {
    let messages = CONSOLE.lines().map(|it| it.split_once("] ").unwrap().1);
    let lines = messages.enumerate().map(|(index, it)| change(index, it));
    lines.collect()
}

#[test]
fn a_console_shows_the_calls_that_led_to_the_oops() {
    let console = Trace::of(CONSOLE);
    let tree = nesting(CONSOLE).replace(" [workload]", "");
    assert!(tree.starts_with("wl_serve|  wl_request|"), "{tree}");
    let last = "|  wl_request|    wl_find_session|    wl_reply|      wl_sign";
    assert!(tree.ends_with(last), "{tree}");
    assert_eq!(console.tree("").matches("still open at the end").count(), 4);
    let warnings = console.warnings("report");
    assert!(warnings.contains("(function_graph) after an oops in sh-"));
    assert!(warnings.ends_with(" earlier events") && !warnings.contains('\n'));
    for command in COMMANDS {
        let output = run(&format!("{command} {}", console.path())).unwrap();
        assert!(!output.is_empty(), "{command}");
    }
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let prefixes = [
        "",
        "<0>[   16.885421][  T162] ",
        "[Sun Jan  3 02:14:45 2027] ",
        "kern  :emerg : 2027-01-03T02:14:45,885421+00:00 ",
        "Jan 03 02:14:45 db kernel: ",
        "0,1234,16885421,-,caller=T162;",
        "db login: \0\x1b[0;32m[ 16.8] ",
    ];
    let lines = Vec::from_iter(CONSOLE.split_inclusive('\n'));
    let pstore_parts = lines.chunks(7).rev().map(|it| it.concat());
    let others = [
        rewritten(|_, it| it.replacen(": ", ": \x1b[0m\x1b[31m", 1) + "\x1b[0m\n"),
        rewritten(|_, it| format!("{it}\n 0)   1.000 us    |  other();\nother() {{\n")),
        CONSOLE.replace('\n', "\r\r\n"),
        CONSOLE.replace('\n', "\r"),
        format!("{}\n{CONSOLE}", "\x1b[2J".repeat(40_000)),
        CONSOLE[..CONSOLE.find("end of the dump").unwrap() + 15].into(),
        CONSOLE.repeat(2),
        Vec::from_iter(pstore_parts).join("Oops#1 Part2\n"),
    ];
    let read = |log: &str| {
        let trace = Trace::of(log);
        let warnings = trace.warnings("report").replace(trace.path(), "");
        (trace.text("replay --color never --time"), warnings)
    };
    let prefixed = prefixes.map(|prefix| rewritten(|_, it| format!("{prefix}{it}\n")));
    for log in prefixed.iter().chain(&others) {
        assert_eq!(read(log), read(CONSOLE), "{log}");
    }
}

#[test]
fn a_log_that_ends_anywhere_says_so_and_invents_nothing() {
    let flat = |call| format!("   sh-7   [000] .....   1.000000: {call}");
    let log = dump("000a", &["first <-main", "second <-main"].map(flat));
    let end = log.find("dump\n").unwrap() + 4;
    for length in log.find("0002 ").unwrap()..end {
        let trace = Trace::of(&log[..length]);
        if trace.run("replay").is_err() {
            assert!(trace.error("replay").contains("cut short"), "{length}");
            continue;
        }
        assert!(trace.warnings("replay").contains("cut short"), "{length}");
        let whole = "first(); /* from main */\nsecond(); /* from main */";
        let tree = trace.tree("");
        assert!(whole.starts_with(&tree) && tree.ends_with("*/"), "{tree}");
    }
}

#[test]
fn lines_that_are_missing_or_damaged_are_counted_and_pair_nothing_across_them() {
    let lines = graph(&["a() {", "  b() {", "  }", "  c() {", "  }", "}"]);
    let log = dump("000a", &lines);
    let lost = log
        .lines()
        .filter(|it| !it.contains(".0004") && !it.contains(".0005"));
    let lost = Trace::of(Vec::from_iter(lost).join("\n"));
    assert!(lost
        .warnings("report")
        .contains("missing in the log: 2 lines"));
    assert!(lost.tree("").contains("b(); /* end not recorded */"));

    let damaged = Trace::of(log.replace("c() {", "c(watchdog: soft lockup"));
    assert!(damaged
        .warnings("report")
        .contains("damaged in the log: 1 line"));

    let newest = Trace::of(&CONSOLE[CONSOLE.find(".0020 ").unwrap()..]);
    assert!(newest.warnings("report").contains("without its beginning"));
    assert_eq!(newest.tree("").matches("still open at the end").count(), 4);
}

#[test]
fn changed_spaces_are_refused() {
    let squeezed = rewritten(|_, it| Vec::from_iter(it.split_whitespace()).join(" ") + "\n");
    for log in [squeezed, CONSOLE.replace("    wl_", "\twl_")] {
        assert!(Trace::of(log).error("replay").contains("spaces"));
    }
}

#[test]
fn of_several_dumps_the_last_with_calls_is_read() {
    let of = |id, name: &str| dump(id, &graph(&[&format!("{name}();")]));
    let empty = dump("000c", &[""; 0]);
    // The third is another boot's, with the first one's id.
    let log = [
        of("000a", "a"),
        of("000b", "b"),
        of("000a", "z"),
        empty.clone(),
    ]
    .concat();
    let log = Trace::of(log.replacen("instance 000a", "the top level", 1));
    assert_eq!(log.tree(""), "z();");
    let listed = "dump 3 of 4; --dump N reads another:\n  1: the dump of the top level\n  2: ";
    assert!(log.warnings("replay").contains(listed));
    assert_eq!(log.tree("--dump 1") + &log.tree("--dump 2"), "a();b();");
    assert!(log.error("replay --dump 5").contains("only 4 dumps"));
    assert!(Trace::of(empty)
        .error("replay")
        .contains("no calls in the dump"));
}

#[test]
fn open_calls_stand_around_the_events_that_were_inside_them() {
    for (calls, expected) in [
        (&["a() {", "  b() {", "a!", "  b!"][..], "a|  b"),
        (
            &["    c();", "  } /* b */", "  d() {", "a!", "  d!"],
            "a|  b|    c|  d",
        ),
        (
            &[
                "    r() {",
                "      r() {",
                "a!",
                "  r!",
                "    r!",
                "      r!",
            ],
            "a|  r|    r|      r",
        ),
        (
            &["  b() {", "    oops_begin() {", "a!", "  b!"],
            "a|  b|    oops_begin",
        ),
        (&["kept();", "a!", "  b!"], "kept|a|  b"),
    ] {
        assert_eq!(nesting(&dump("000a", &graph(calls))), expected);
    }
}

#[test]
fn the_function_tracers_dump_has_calls_markers_and_a_stack() {
    let line = |text| format!("    a [b] c-7     [001] d..1.    12.345678: {text}");
    let mut lines = Vec::from(
        [
            "read(0x3, 0x0) <-sys_read",
            "orphan",
            "tracing_mark_write: f <-g",
            "sched_waking: comm=cat pid=1",
            "<stack trace>",
        ]
        .map(line),
    );
    lines.extend([" => die", " => read"].map(String::from));
    let log = Trace::of(dump("000a", &lines));
    assert_eq!(
        log.tree(""),
        "read(0x3, 0x0); /* from sys_read */\norphan();\n/* f <-g */\n\
         /* sched_waking: comm=cat pid=1 */\n/* stack: die <- read */"
    );
    assert_eq!(log.json("report --json -t 7")["calls"], 2);
    assert!(!log.warnings("report").contains("in the log"));
}

#[test]
fn text_from_outside_stays_text() {
    let marker = format!(
        " 0) 1.000 us |  f();\n 0)  |  /* {} */\n",
        "rftrace: 000a.0001 x"
    );
    assert!(Trace::of(marker).tree("").starts_with("f();"));
    let oops = rewritten(|_, it| it.replace("rftrace: ", "") + "\n");
    let oops = &oops[..oops.find(".0001 ").unwrap()];
    assert!(Trace::of(oops).error("replay").contains("dump of a crash"));
    let hostile = CONSOLE
        .replace("wl_sign", "\u{9b}<\"\x07")
        .replace("oops in", "\u{9b}");
    assert!(!Trace::of(&hostile).warnings("replay").contains('\u{9b}'));
    COMMANDS.iter().for_each(|it| check(it, hostile.as_bytes()));
}
