// SPDX-License-Identifier: MIT OR Apache-2.0

//! The options and the layout of `replay`, `report` and `diff`.

use crate::{
    properties::run_to,
    script::{run, Script, Trace, USER},
};
use rftrace_file::{Note, Object, Source, Space, Symbol, Thread};
use std::{fs, io, os::unix::fs::PermissionsExt, process::Command};

const TWO_TASKS: &str = "0 a{ 1 b{ 2 c{ 3 } 4 } 5 d{ 25 } 30 } @8 cpu1 10 b{ 11 c{ 13 } 14 }";

#[test]
fn replay_shows_one_task_after_the_other() {
    let mut script = Script::new(TWO_TASKS);
    script.notes.push(Note::Threads {
        threads: vec![Thread {
            tid: 8,
            pid: 7,
            name: String::new(),
        }],
    });
    let expected = "\
# cat-7
#   DURATION | CALL
             | a() {
             |   b() {
    1.000 us |     c();
    3.000 us |   } /* b */
   20.000 us |   d();
   30.000 us | } /* a */

# cat-8 of process 7
#   DURATION | CALL
             | b() {
    2.000 us |   c();
    4.000 us | } /* b */
";
    let trace = script.trace();
    assert_eq!(trace.text("replay --color never"), expected);
    assert!(trace
        .text("replay --color always")
        .contains("\x1b[36ma\x1b[0m"));
    let flat = trace.text("replay --flat");
    assert!(
        flat.lines().is_sorted() && flat.lines().count() == 6,
        "{flat}"
    );
}

#[test]
fn repeats_are_folded_unless_they_differ_in_shape_or_error() {
    let twice = "0 a{ b{ 1 }=1 b{ 2 }=2 } a{ b{ 3 }=1 b{ 4 }=1 }";
    let trace = Trace::new(&format!("{twice} a{{ b{{ }}=1 b{{ }}=-2 }}"));
    assert_eq!(
        trace.tree(""),
        "a() { /* 2 times */\n  b() = ...; /* 2 times */\n} /* a */\n\
         a() {\n  b() = 1;\n  b() = -ENOENT;\n} /* a */"
    );
    assert!(trace
        .text("replay --color never")
        .contains("4.000 us | } /* a */"));
    assert_eq!(trace.tree("--no-fold").lines().count(), 12);
    let long = Trace::new(&format!(
        "top{{ {} {} }}",
        "x{ } y{ } ".repeat(1000),
        "z{ } ".repeat(5000)
    ));
    assert!(long
        .tree("")
        .ends_with("  y();\n  z(); /* 5000 times */\n} /* top */"));
    assert_eq!(long.tree("").lines().count(), 2003);
}

#[test]
fn filters_choose_calls() {
    let trace = Trace::new(TWO_TASKS);
    for (options, expected) in [
        ("-f b", "b 4, b;c 3"),
        ("-f b -D 1", "b 7"),
        ("-t 8", "b 2, b;c 2"),
        ("-t c?t -N b", "a 10, a;d 20"),
        ("--since 5us --until 0.000011", "b 4, d 20"),
        ("-f a --since 2us", "c 1, d 20"),
    ] {
        assert_eq!(trace.folded(options), expected, "{options}");
    }
    assert_eq!(trace.tree("-m 4us"), "a() {\n  d();\n} /* a */\nb();");
    let tasks = ["", " -t 8"].map(|it| trace.json(&format!("report --json{it}"))["tasks"].clone());
    assert_eq!(tasks, [2, 1]);
    assert_eq!(trace.tree("-f c"), "c();\nc();");
    assert!(trace
        .error("replay -f nothing*")
        .contains("no function in the trace matches \"nothing*\""));
    assert!(trace.error("report -t 9").contains("no task"));
    assert!(trace.error("replay -m 5").contains("such as 5ms"));
}

#[test]
fn only_a_chosen_root_drops_the_unknown_callers() {
    let trace = Trace::new("[ outer{ ] 0 leaf{ 1 }");
    let stacks = ["-t cat", "--since 0ms", "-f leaf"].map(|it| trace.folded(it));
    assert_eq!(stacks, ["[unknown];leaf 1", "[unknown];leaf 1", "leaf 1"]);
}

#[test]
fn a_task_counts_under_a_name_that_it_gave_up() {
    let trace = Trace::of(" 0) sh-1 | 1.000 us |  f();\n 0) cat-1 | 1.000 us |  g();\n");
    assert_eq!(trace.json("report --json -t sh")["tasks"], 1);
}

#[test]
fn each_word_that_matches_nothing_is_told() {
    let trace = Trace::new(TWO_TASKS);
    assert!(trace
        .error("report -t cat -t nosuch")
        .ends_with("matches \"nosuch\""));
    assert_eq!(trace.warnings("report -t cat -t 8 -N b"), "");
    assert!(trace.warnings("report -N x").ends_with("hides nothing"));
    assert!(trace.error("report -f a,x").contains("matches \"x\""));
    assert!(trace.error("report -t 7,8").ends_with("repeat the option"));
}

#[test]
fn a_reader_takes_the_names_that_a_recorder_takes() {
    let trace = Trace::new(
        "0 __x64_sys_read{ 1 } foo.isra.0{ 3 } foobar{ 6 } user lookup(int){ 10 } f(a,b){ 15 }",
    );
    for (option, expected) in [
        ("-f sys_read", "__x64_sys_read 1"),
        ("-f foo", "foo.isra.0 2"),
        ("-f lookup", "lookup 4"),
        ("-f lookup --full-names", "lookup(int) 4"),
        ("-f foobar,f(a,b) --full-names", "f(a,b) 5, foobar 3"),
        ("-N f*,lookup", "__x64_sys_read 1"),
    ] {
        assert_eq!(trace.folded(option), expected, "{option}");
    }
    assert!(trace
        .text("report -c x,sys_read")
        .contains("__x64_sys_read"));
    let text = Trace::of(" 0) 1.000 us |  f [ext4]();\n 0) 2.000 us |  f();\n");
    assert_eq!(text.folded("-f :mod:ext*"), "f [ext4] 1");
    assert_eq!(text.folded("-f f:mod:!ext4"), "f 2");
}

#[test]
fn each_time_in_a_replay_goes_with_its_own_duration() {
    let text = Trace::new("1 a{ 2 } 5 a{ 8 }").text("replay --color never --time");
    let expected =
        "     0.000001000 |     1.000 us | a();\n     0.000005000 |     3.000 us | a();\n";
    assert!(text.ends_with(expected), "{text}");
}

#[test]
fn an_export_is_as_private_as_its_trace() {
    let (trace, folder) = (Trace::new("a{ }"), tempfile::tempdir().unwrap());
    let set_mode = |path: &str, mode| {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    };
    let mode = |path: &str| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let [old, new, public] =
        ["old", "new", "public"].map(|name| format!("{}/{name}.json", folder.path().display()));
    fs::write(&old, "").unwrap();
    let usual = mode(&old);
    set_mode(&old, 0o644);
    for (input_mode, path, expected) in [
        (0o600, &new, 0o600),
        (0o400, &old, 0o600),
        (0o644, &public, usual),
    ] {
        set_mode(trace.path(), input_mode);
        trace.run(&format!("export -o {path}")).unwrap();
        assert_eq!(mode(path), expected, "{path}");
    }
}

#[test]
fn diff_needs_a_match_in_only_one_trace() {
    let (old, new) = (Trace::new("a{ }"), Trace::new("@8 b{ }"));
    let warnings = |options| {
        let words = format!("diff {} {} {options}", old.path(), new.path());
        run_to(&mut Vec::new(), &words).ok().map(|all| all.len())
    };
    assert_eq!(
        ["-f a", "-f b", "-t 7", "-N a", "-N c", "-f c", "-t 9"].map(warnings),
        [Some(0), Some(0), Some(0), Some(0), Some(1), None, None]
    );
}

#[test]
fn report_sorts_and_names_callers_and_callees() {
    let trace = Trace::new(TWO_TASKS);
    let order = |options: &str| -> String {
        let text = trace.text(&format!("report {options}"));
        text.lines()
            .skip(2)
            .filter_map(|line| line.chars().last())
            .collect()
    };
    assert_eq!(
        ["-n 3", "-s self", "-s calls", "-s name"].map(order),
        ["adb", "dabc", "bcad", "abcd"]
    );

    let b = &trace.json("report --json --callers b")["functions"][0];
    assert_eq!([&b["min_ns"], &b["max_ns"]], [3000, 4000]);
    assert_eq!(
        [&b["callers"][0]["name"], &b["callees"][0]["name"]],
        ["a", "c"]
    );
    assert_eq!(
        [&b["callers"][0]["total_ns"], &b["callees"][0]["total_ns"]],
        [3000, 3000]
    );
    assert!(trace
        .text("report --callers b")
        .contains("1   3.000 us   called by a\n"));
}

#[test]
fn diff_puts_the_greatest_change_first() {
    let old = Trace::new("0 same{ 1 } slower{ 11 } gone{ 13 }");
    let new = Trace::new("0 fresh{ 1 } slower{ 16 } same{ 17 }");
    let text =
        String::from_utf8(run(&format!("diff {} {}", old.path(), new.path())).unwrap()).unwrap();
    let rows: Vec<_> = text
        .lines()
        .skip(1)
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    let expected = [
        "1 1 10.000 us 15.000 us +5.000 us +50.0% +50.0% slower",
        "1 - 2.000 us - -2.000 us gone - gone",
        "- 1 - 1.000 us +1.000 us new - fresh",
        "1 1 1.000 us 1.000 us 0 ns +0.0% +0.0% same",
    ];
    assert_eq!(rows, expected);
    let json = run(&format!("diff --json {} {}", old.path(), new.path())).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&json).unwrap();
    assert_eq!(json["functions"][0]["new"]["total_ns"], 15_000);
}

#[test]
fn diff_tells_more_calls_from_slower_calls() {
    let old = Trace::new("0 more{ 2 } slower{ 4 }");
    let new = Trace::new("0 more{ 2 } more{ 4 } slower{ 8 }");
    let text = run(&format!("diff {} {}", old.path(), new.path())).unwrap();
    let text = String::from_utf8(text).unwrap();
    for row in [
        "PER CALL  FUNCTION",
        "+100.0%     +0.0%  more",
        "+100.0%   +100.0%  slower",
    ] {
        assert!(text.contains(row), "{text}");
    }
}

#[test]
fn diff_pairs_functions_of_one_name_by_their_files() {
    let trace = |calls: &str| {
        let mut script = Script::new(&format!("user 0 {calls}"));
        for file in ["a.c", "b.c", "moved.c"] {
            let symbol = script.symbol(USER, file);
            let (file, line) = (file.into(), 1);
            (symbol.name, symbol.source) = ("helper".into(), Some(Source { file, line }));
        }
        script.trace()
    };
    let old = trace("a.c{ 1 } b.c{ 6 }");
    for (calls, expected) in [
        ("b.c{ 5 }", [None, Some(5000)]),
        ("b.c{ 5 } moved.c{ 7 }", [Some(2000), Some(5000)]),
    ] {
        let new = trace(calls);
        let json = run(&format!(
            "diff --json -s name {} {}",
            old.path(),
            new.path()
        ));
        let json: serde_json::Value = serde_json::from_slice(&json.unwrap()).unwrap();
        let rows = json["functions"].as_array().unwrap().iter();
        let totals = Vec::from_iter(rows.map(|row| row["new"]["total_ns"].as_u64()));
        assert_eq!(totals, expected);
    }
}

#[test]
fn a_closed_pipe_can_be_told_from_other_errors() {
    struct Closed;
    impl io::Write for Closed {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::ErrorKind::BrokenPipe.into())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    for trace in [Trace::new("a{ }"), Trace::new(&"a{ } b{ } ".repeat(3000))] {
        for command in [
            "replay",
            "replay --flat",
            "report",
            "report --json",
            "export --format chrome",
        ] {
            let error = run_to(&mut Closed, &format!("{command} -i {}", trace.path())).unwrap_err();
            let kind = error
                .chain()
                .find_map(|cause| cause.downcast_ref().map(io::Error::kind));
            assert_eq!(kind, Some(io::ErrorKind::BrokenPipe), "{command}");
        }
    }
}

#[test]
fn vmlinux_gives_lines_wherever_the_kernel_lay() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("k.c"),
        "void _stext(void) {}\n\nvoid f(void) {}\n",
    )
    .unwrap();
    let flags =
        "-g -gz -nostdlib -static -falign-functions=64 -Wl,-e,f,--build-id=0xabcd -o vmlinux k.c";
    assert!(Command::new("cc")
        .args(flags.split(' '))
        .current_dir(&folder)
        .status()
        .unwrap()
        .success());
    let trace = |build_id: &str| {
        let mut script = Script::new("f{ }");
        let f: Symbol = script.symbol(Space::KERNEL, "f").clone();
        let (text_address, build_id) = (Some(f.address - 64), build_id.into());
        script.notes.push(Note::Object(Object {
            text_address,
            build_id,
            ..Object::default()
        }));
        script.trace()
    };
    let option = format!("--vmlinux {}/vmlinux", folder.path().display());
    assert!(trace("abcd").tree(&option).ends_with("/* k.c:3 */"));
    assert!(trace("ef01")
        .error(&format!("replay {option}"))
        .contains("another kernel"));
}
