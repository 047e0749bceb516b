// SPDX-License-Identifier: MIT OR Apache-2.0

//! The text of function_graph as input.

use crate::script::Trace;

/// Each line's time in microseconds, CPU, task, duration and call. `cat` sleeps while `ls` runs.
const LINES: [(u64, u32, &str, &str, &str); 7] = [
    (0, 0, "cat-7", "", "read() {"),
    (1, 0, "cat-7", "  2.000 us", "  check [ext4]();"),
    (4, 0, "cat-7", "", "  schedule() {"),
    (5, 0, "l|s-1-8", "+ 11.000 us", "stat();"),
    (1504, 0, "cat-7", "# 1500.000 us", "  } /* schedule */"),
    (1505, 0, "cat-7", "", "  /* a | note */"),
    (1510, 0, "cat-7", "# 1510.000 us", "}"),
];

const FOLDED: &str = "read 8, read;check [ext4] 2, read;schedule;[sleep] 1500, stat 11";

/// The text with the columns whose bits are set.
fn text(columns: u32) -> String {
    let mut text = String::from(
        "# tracer: function_graph\n#\n# CPU  DURATION  FUNCTION CALLS\n# |     |   |     |   |\n",
    );
    let mut previous = LINES[0].2;
    for (time, cpu, task, duration, call) in LINES {
        if task != previous {
            let rule = "-".repeat(42);
            text += &format!(" {rule}\n {cpu}) {previous:^14} => {task:^14}\n {rule}\n\n");
        }
        previous = task;
        let all = [
            format!("{:5}.{time:06} |  ", 81),
            format!("{time:9} us |  "),
            format!(" {cpu}) "),
            format!("{task:^14} | "),
            " d..1. | ".into(),
            format!("{duration:14}|  "),
        ];
        text.extend(
            (0..)
                .zip(all)
                .filter(|(bit, _)| (columns >> bit) & 1 == 1)
                .map(|(_, column)| column),
        );
        text += &format!("{call}\n");
    }
    text
}

#[test]
fn every_choice_of_columns_gives_the_same_calls() {
    for columns in 0..64 {
        let expected = match (columns & 32, columns & 3) {
            (32, _) => FOLDED,
            (_, 0) => "read 1, read;check [ext4] 1, read;schedule 1, stat 1",
            _ => "read 10, read;schedule;[sleep] 1500",
        };
        let trace = Trace::of(text(columns));
        assert_eq!(trace.folded(""), expected, "{}", text(columns));
        assert_eq!(trace.json("report --json -t 8")["calls"], 1);
    }
}

#[test]
fn text_that_has_been_through_an_editor_reads_the_same() {
    let clean = text(36);
    for variant in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "  \n\n"),
        clean.trim_end().into(),
        format!("$ cat trace\n{clean}$ "),
        clean.replace('\n', "\n    "),
    ] {
        assert_eq!(Trace::of(&variant).folded(""), FOLDED, "{variant}");
    }
    assert!(Trace::of(b"\xff\xfe#\0").error("report").contains("UTF-16"));
}

#[test]
fn values_arguments_and_callers_are_understood() {
    let trace = Trace::of(
        " 1)               |  open(dfd=-100, name=0x55) { /* <-do_syscall_64+0x7e/0x100 */
 1)   ==========> |
 1)   1.000 us    |    irq(); /* <-open+0x1/0x2 ret=0x0 */
 1)   <========== |
 1)   1.000 us    |    old(); /* = -13 */
 1) $ 2000000 us  |  } /* open ret=-2 */
",
    );
    assert_eq!(
        trace.tree(""),
        "open(dfd=-100, name=0x55) {\n  irq() = 0;\n  old() = -EACCES;\n} = -ENOENT /* open */"
    );
    assert_eq!(trace.sums("open"), [1, 2_000_000, 1_999_998, 0]);
}

#[test]
fn a_log_that_starts_inside_a_call_or_loses_events_invents_no_time() {
    let trace = Trace::of(
        " 0)   1.000 us    |    b();
 0) ! 900.000 us  |  } /* a */
 0)               |  a() {
CPU:0 [LOST 40 EVENTS]
 0) ! 700.000 us  |  }
",
    );
    assert_eq!(trace.folded(""), "[unknown];b 1");
    assert_eq!(trace.json("report --json")["lost"], 40);
}

#[test]
fn a_log_of_the_kernels_own_is_read_whole() {
    let text = include_str!("../samples/ftrace.txt");
    let trace = Trace::of(text);
    assert_eq!(
        trace.json("report --json")["calls"],
        text.matches("()").count()
    );
    assert_eq!(trace.sums("ksys_read"), [2, 226_398, 36, 225_900]);
}

#[test]
fn an_interrupt_that_is_counted_twice_delays_nothing() {
    let trace = Trace::of(
        " 1.000000 |  0) ! 500.000 us  |  irq();
 1.000500 |  0)               |  a() {
 1.000510 |  0) ! 510.000 us  |  }
 1.000520 |  0)   1.000 us    |  b();
",
    );
    assert!(trace.text("replay --flat -f b").contains("1.000520000"));
}

#[test]
fn a_log_with_a_threshold_has_only_returns() {
    let trace =
        Trace::of(" 0) # 5000.000 us |    } /* slow */\n 0) # 5010.000 us |  } /* outer */\n");
    assert_eq!(trace.folded(""), "outer 10, outer;slow 5000");
}

#[test]
fn rust_functions_go_by_their_paths() {
    let trace = Trace::of(
        " 0)               |  numbers::add [tally]() {
 0)   1.000 us    |    _RINvNtNtNvCs1_7numbers5count8___traced4site5enteryEB8_.site [tally]();
 0)   3.000 us    |  }
",
    );
    assert_eq!(trace.folded("-f *::count"), "numbers::count [tally] 1");
    assert_eq!(trace.sums("numbers::add"), [1, 3, 2, 0]);
}

#[test]
fn what_rftrace_adds_to_the_text_is_understood() {
    let trace = Trace::of(
        " 0)               |  read() { /* begun before the trace */
 0)               |    g() {
 0)   1.000 us    |      f(); /* ret=-2 ENOENT <-- error origin */
CPU:0 [SKIPPED 12 CALLS: RETURN STACK FULL]
 0)   2.000 us    |    } /* g ret=-2 ENOENT */
CPU:0 [LOST THE BEGINNING OF A TREE]
",
    );
    assert!(trace.tree("").starts_with(
        "read() { /* began earlier */\n  g() {\n    f() = -ENOENT;\n    \
         /* 12 calls not recorded */\n  } = -ENOENT /* g */"
    ));
    let report = trace.json("report --json");
    assert_eq!(
        [&report["calls"], &report["skipped"], &report["lost"]],
        [2, 12, 1]
    );
    assert!(!trace.warnings("report").contains("not understood"));
}

#[test]
fn only_the_first_comment_of_a_call_counts() {
    let trace = Trace::of(" 0) 6.000 us |  f(); /* ret=0x5 */ /* blocked 5 ns */\n");
    assert_eq!(trace.tree(""), "f() = 5;");
}
