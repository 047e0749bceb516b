// SPDX-License-Identifier: MIT OR Apache-2.0

//! Durations are true, whatever happens between an entry and its return.

use crate::script::{Script, Trace, USER};
use rftrace_file::{CallSite, End, Note, Object, Source, Space, Symbol};

#[test]
fn a_recursion_counts_its_time_once() {
    let trace = Trace::new("0 f{ 1 g{ 2 f{ 3 f{ 4 } 5 } 6 } 7 } 8 f{ 9 }");
    assert_eq!(
        (trace.sums("f"), trace.sums("g")),
        ([4, 8, 6, 0], [1, 5, 2, 0])
    );
}

#[test]
fn two_tasks_in_one_function_are_no_recursion() {
    let trace = Trace::new("0 f{ @8 cpu1 1 f{ 4 } @7 cpu0 5 }");
    assert_eq!(trace.sums("f"), [2, 8, 8, 0]);
}

#[test]
fn a_call_follows_its_task_from_cpu_to_cpu() {
    let trace = Trace::new("cpu1 0 a{ 1 schedule{ cpu0 11 } 12 b{ cpu1 13 } 15 }");
    assert_eq!(trace.sums("a"), [1, 15, 4, 10]);
    assert_eq!(trace.folded(""), "a 4, a;b 1, a;schedule;[sleep] 10");
    assert_eq!(trace.folded("--no-sleep --by-task"), "cat;a 4, cat;a;b 1");
}

#[test]
fn each_cpu_has_its_own_idle_task() {
    let trace = Trace::new("@0 0 idle{ cpu1 1 idle{ cpu0 5 } cpu1 9 }");
    assert_eq!(trace.sums("idle"), [2, 13, 13, 0]);
}

#[test]
fn another_task_on_the_cpu_is_sleep() {
    let trace = Trace::new("0 a{ @8 2 b{ 7 } @7 10 }");
    assert_eq!(trace.sums("a"), [1, 10, 5, 5]);
}

#[test]
fn an_offer_to_reschedule_is_sleep_only_if_it_is_taken() {
    let trace =
        Trace::new("0 __cond_resched{ 1 } __cond_resched{ 9 finish_task_switch.isra.0{ 10 } }");
    assert_eq!(trace.sums("__cond_resched"), [2, 10, 1, 8]);
}

#[test]
fn an_interrupt_that_looks_too_deep_is_put_in_its_place() {
    let trace = Trace::new("0 a{ 1 + irq{ 3 } - b{ 4 } 5 } + irq{ 6 } -");
    assert_eq!(trace.folded(""), "a 2, a;b 1, a;irq 2, irq 1");
}

#[test]
fn an_interrupt_before_a_tasks_first_entry_has_no_unknown_caller() {
    for start in ["", "sched present irq("] {
        let trace = Trace::new(&format!("0 {start} + irq{{ 2 }} - a{{ 3 }}"));
        for options in ["", "-t cat"] {
            assert!(!trace.folded(options).contains("[unknown]"), "{start}");
        }
    }
}

#[test]
fn a_first_calls_unknown_caller_may_end_without_an_exit_on_its_cpu() {
    for script in [
        "sched 0 ( b{ } ) + a{ 2 } - c{ 3 }",
        "[ b{ ] 0 a{ 2 } cpu1 } cpu0 c{ 3 }",
    ] {
        assert_eq!(Trace::new(script).folded(""), "[unknown];a 2, c 1");
    }
}

#[test]
fn no_duration_spans_a_gap() {
    let trace = Trace::new("0 a{ 1 b{ 2 } ( 3 } 90 a{ ) 91 b{ 94 } 95 } 96 a{ 97 }");
    assert_eq!(trace.folded(""), "[unknown];b 3, a 2, a;b 1");
    let a = trace.row("a");
    assert_eq!([&a["calls"], &a["incomplete"], &a["max_ns"]], [2, 1, 1000]);
    assert_eq!(trace.json("report --json")["lost"], 2);
    assert_eq!(
        trace.tree(""),
        "a() {\n  b();\n} /* a; end not recorded */\n/* events lost here */\n  b();\n\
         } /* a; start not recorded */\na();"
    );
}

#[test]
fn a_gap_matters_only_where_the_task_may_have_been() {
    let elsewhere = Trace::new("0 a{ @8 cpu1 1 b{ ( } b{ ) 2 } @7 cpu0 9 }");
    assert_eq!(elsewhere.sums("a"), [1, 9, 9, 0]);
    for visited in [
        "0 a{ cpu1 ( 1 } 8 a{ ) cpu0 9 }",
        "0 a{ ( 1 } 8 a{ ) cpu1 9 }",
    ] {
        assert_eq!(Trace::new(visited).sums("a"), [1, 0, 0, 0], "{visited}");
    }
    let before_and_after = Trace::new("( x{ } ) 1 x{ } 2 a{ cpu1 9 } cpu0 10 x{ ( } )");
    assert_eq!(before_and_after.sums("a"), [1, 7, 7, 0]);
}

#[test]
fn calls_that_never_return_end_with_their_task() {
    let trace = Trace::new("0 do_exit{ 5 do_task_dead{ @8 6 a{ 100 b{ 101 }");
    assert_eq!(trace.sums("do_exit"), [1, 5, 5, 0]);
    assert_eq!(
        [
            &trace.row("do_exit")["incomplete"],
            &trace.row("a")["incomplete"]
        ],
        [0, 1]
    );
    assert!(trace.tree("").contains("} /* do_exit; never returned */"));
    assert!(trace
        .text("replay")
        .contains(">  95.000 us | } /* a; still open at the end */"));
}

#[test]
fn a_call_on_the_way_out_is_only_unfinished() {
    let trace = Trace::new("0 do_exit{ 1 exit_mm{ 2 put{ 3 }");
    assert_eq!(trace.row("exit_mm")["incomplete"], 1);
}

#[test]
fn a_reused_id_inherits_no_calls() {
    assert_eq!(
        Trace::new("0 a{ 1 b{ 2 } exec 50 c{ 51 }").folded(""),
        "a 1, a;b 1, c 1"
    );
    assert_eq!(
        Trace::new("user 0 main{ 1 f{ exec 9 main{ 12 }").folded(""),
        "main 4"
    );
}

#[test]
fn returns_alone_make_a_tree() {
    let trace = Trace::new("[ outer{ slow{ ] 6 }~5 [ slow{ ] 9 }~2 10 }~10");
    assert_eq!(trace.folded(""), "outer 3, outer;slow 7");
}

#[test]
fn a_trace_of_returns_starts_with_its_earliest_call() {
    let file = Trace::new("[ outer{ inner{ ] 12 }~1 20 }~10 @8 cpu1 [ other{ ] 14 }~1");
    let text = Trace::of(
        " 1.000012 |  0) a-7 |  1.000 us |    } /* inner */
 1.000014 |  1) b-8 |  1.000 us |  } /* other */
 1.000020 |  0) a-7 | 10.000 us |  } /* outer */
",
    );
    for trace in [file, text] {
        let report = trace.json("report --json --since 0ms");
        assert_eq!([&report["calls"], &report["duration_ns"]], [3, 10_000]);
        assert_eq!(trace.folded("--since 2us"), "other 1");
    }
}

#[test]
fn a_module_keeps_its_names_when_another_takes_its_place() {
    let mut script = Script::new("1 f{ 2 } 11 f{ 13 } 21 f{ 24 } 31 f{ 35 }");
    let address = script.symbols.pop_first().unwrap().1.address;
    for (name, since, until) in [
        ("a", 0, None),
        ("b", 10_000, None),
        ("a", 20_000, Some(30_000)),
        ("b", 10_000, Some(20_000)),
        ("a", 0, Some(10_000)),
    ] {
        let symbols = vec![Symbol::new(address, 64, "helper")];
        script.notes.push(Note::Object(Object {
            name: name.into(),
            since,
            until,
            symbols,
            ..Object::default()
        }));
    }
    assert_eq!(
        script.trace().folded(""),
        "0xffffffff81000003 4, helper [a] 4, helper [b] 2"
    );
}

#[test]
fn kernel_calls_lie_beneath_the_user_function_that_made_them() {
    let trace = Trace::new(
        "user 0 main{ 1 load{ kernel 2 read{ cpu1 5 } user 6 } kernel @8 7 other{ 8 } @7 fault{ 9 } user 10 }",
    );
    assert_eq!(
        trace.folded(""),
        "main 4, main;fault 1, main;load 2, main;load;read 3, other 1"
    );
}

#[test]
fn user_calls_nest_deeper_than_their_records_can_say() {
    let depth = 100_000;
    let trace = Trace::new(&format!(
        "user 0 {} 5 {}",
        "f{ ".repeat(depth),
        "} ".repeat(depth)
    ));
    assert_eq!(trace.sums("f"), [depth as u64, 5, 5, 0]);
    assert!(trace.folded("").ends_with("f;f;[deeper] 5"));
    assert!(trace.text("replay").contains("[99999] f();"));
}

#[test]
fn backfilled_and_unwound_calls_are_marked() {
    let trace = Trace::new("user 0 main{{ 1 f{ 2 }! 3 h{ 4 } 5 }");
    assert_eq!(trace.sums("main"), [0, 5, 3, 0]);
    assert_eq!(
        trace.tree(""),
        "main() { /* began earlier */\n  f(); /* unwound */\n  h();\n} /* main */"
    );
}

#[test]
fn kernel_calls_start_at_the_root_that_was_already_running() {
    let trace = Trace::new(
        "1 sys{{ read{{ wait{{ wake{ 2 } [ } ] 3 copy{ 4 x{ 5 } } [ } ] 6 put{ 7 } [ } ] 9 next{ 10 }",
    );
    assert_eq!(
        trace.folded(""),
        "next 1, sys 1, sys;put 1, sys;read 1, sys;read;copy 1, sys;read;copy;x 1, \
         sys;read;wait;wake 1"
    );
    assert_eq!(trace.sums("sys"), [0, 6, 1, 0]);
    let tree = trace.tree("");
    assert!(tree.starts_with("sys() { /* began earlier */\n  read() { /* began earlier */"));
    assert!(tree.ends_with("} /* sys; end not recorded */\nnext();"));
    for format in ["svg", "chrome", "perfetto"] {
        let bytes = trace.run(&format!("export --format {format}")).unwrap();
        let marks = String::from_utf8_lossy(&bytes)
            .matches("began earlier")
            .count();
        assert_eq!(marks, 3, "{format}");
    }
}

#[test]
fn a_crash_leaves_a_backtrace_and_call_sites_are_one_function() {
    let mut script = Script::new("user 1 main{ 2 first{ 3 } 4 second{");
    let source = |line| {
        Some(Source {
            file: "a.c".into(),
            line,
        })
    };
    for (site, line) in [("first", 20), ("second", 21)] {
        let symbol = script.symbol(USER, site);
        symbol.called_from = Some(CallSite {
            function: "main".into(),
            source: source(line),
        });
        (symbol.name, symbol.source) = ("f".into(), source(3));
    }
    script.notes.push(Note::End(End {
        id: 7,
        is_process: true,
        time: 9000,
        signal: Some(11),
    }));
    let trace = script.trace();
    assert_eq!(trace.sums("f"), [2, 6, 6, 0]);

    let backtrace =
        "# cat-7 was killed by signal 11. Backtrace:\n#    0  f at a.c:3\n#    1  main at a.c:21\n";

    assert!(trace.text("replay").ends_with(backtrace));
    assert!(trace
        .text("replay --flat")
        .contains("     0.000004000                cat-7  f <- main  a.c:21\n"));
}

#[test]
fn the_function_tracer_has_calls_and_callers_but_no_times() {
    let mut script = Script::new("1 f<g 2 f<g 3 f<h");
    script.symbol(Space::KERNEL, "after_h");
    let trace = script.trace();
    assert!(trace.row("f")["p50_ns"].is_null());
    assert_eq!(trace.folded(""), "g;f 2, h;f 1");
    assert_eq!(
        trace.tree(""),
        "f(); /* 2 times; from g */\nf(); /* from h */"
    );
}
