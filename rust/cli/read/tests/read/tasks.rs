// SPDX-License-Identifier: MIT OR Apache-2.0

//! Tasks by the scheduler probe's records: their ids, names and calls that have not returned.

use crate::script::Trace;

#[test]
fn an_open_call_lasts_until_the_end_in_every_output() {
    let trace = Trace::new("0 open{ 1 wait{ 2 block @8 cpu1 5 spin{ 100 last @7 last:open,wait");
    assert_eq!(trace.parts("open"), [100, 1, 98, 0, 0, 0]);
    assert_eq!(trace.parts("spin"), [95, 95, 0, 0, 0, 0]);
    assert!(trace.row("open")["max_ns"].is_null());
    assert!(trace
        .text("replay")
        .contains("> 100.000 us | } /* open; still running */"));
    for command in [
        "report",
        "replay --flat",
        "export --format svg",
        "export --format dot",
        "export --format chrome",
        "export --format perfetto",
        "export --format trace-dat",
    ] {
        let bytes = trace.run(command).unwrap();
        let marks = String::from_utf8_lossy(&bytes)
            .matches("still running")
            .count();
        assert_eq!(marks, 3, "{command}");
    }
}

#[test]
fn an_open_call_ends_with_its_task_or_at_a_loss() {
    let trace = Trace::new("0 exit{ 5 die 6 last_call{ 7 } @8 cpu1 100 last");
    assert_eq!(trace.sums("exit"), [1, 7, 6, 0]);
    assert!(trace.tree("").ends_with("never returned */"));
    let trace = Trace::new("0 wait{ 5 block cpu1 ( 9 in } ) @8 100 x{ }");
    assert_eq!(trace.sums("wait"), [1, 5, 5, 0]);
}

#[test]
fn a_task_that_was_blocked_already_is_shown_from_its_stack() {
    let hung = Trace::new("cpu1 10 present asleep:read,wait 90 last:read,wait");
    assert_eq!(hung.folded(""), "read;wait;[sleep] 80");
    assert_eq!(hung.json("report --json")["tasks"], 1);
    assert!(hung
        .tree("")
        .contains("wait(); /* began earlier; still running; blocked 80.000 us */"));

    let woken = Trace::new(
        "cpu1 10 present asleep:read,wait 40 wake:7 cpu0 50 in [ } ] 52 copy{ 55 } [ } ] \
         60 irq( 70 irq) 80 block 90 last:other",
    );
    assert_eq!(woken.parts("wait"), [40, 0, 40, 10, 0, 0]);
    assert_eq!(woken.parts("read"), [45, 2, 40, 10, 0, 0]);
    assert!(!woken.tree("").contains("still running"));
}

#[test]
fn an_interrupt_counts_in_a_backfilled_frame_once_that_proves_open() {
    let trace = Trace::new("0 old{{ 4 irq( 7 irq) 8 f{ 9 } 10 irq( 11 irq) 20 last");
    assert_eq!(trace.parts("old"), [9, 5, 0, 0, 3, 0]);
}

#[test]
fn frames_that_are_listed_again_continue() {
    let trace = Trace::new("sched 0 a{{ b{{ 1 f{ 2 } [ } } ] 5 a{{ c{{ d{{ 6 f{ 7 }");
    assert_eq!(trace.tree("").matches("a() {").count(), 1);
    assert_eq!(trace.sums("a"), [0, 7, 3, 0]);
    let recorded = Trace::new("0 a{ 1 block cpu1 2 present asleep:x,a cpu0 5 in 6 }");
    assert_eq!(recorded.folded(""), "a 2, a;[sleep] 4");
}

#[test]
fn a_process_has_all_its_threads_by_either_namespaces_ids() {
    let thread = |tid: u32| format!("@{tid} of:700 local:{}:2 fork in f{{ }} die ", tid - 698);
    let threads: String = (700..=1200).map(thread).collect();
    let trace = Trace::new(&format!("{threads} @2 present g{{ }}"));
    for id in [2, 700] {
        let report = trace.json(&format!("report --json -t {id}"));
        assert_eq!([&report["calls"], &report["tasks"]], [501, 501], "{id}");
    }
    assert!(trace
        .text("replay -t 3")
        .starts_with("# cat-3 of process 2\n"));
}

#[test]
fn a_fork_starts_a_new_task_under_an_old_id() {
    let trace = Trace::new("0 a{ 1 block 5 fork in [ } ] b{ 6 }");
    assert_eq!(trace.json("report --json")["tasks"], 2);
    assert_eq!(trace.folded(""), "a 1, b 1");
}

#[test]
fn an_exec_by_another_thread_keeps_its_call_whole() {
    for leader_goes_first in ["", "@8 cpu1 die @7 cpu0"] {
        let trace = Trace::new(&format!(
            "cpu1 0 present pause{{ @8 exec of:7 cpu0 fork in 1 sys_execve{{ execve 2 swap:7 \
             {leader_goes_first} 3 name:ls 4 f{{ 5 }} 9 }}"
        ));
        assert_eq!(trace.sums("sys_execve"), [1, 8, 7, 0]);
        assert_eq!(trace.row("sys_execve")["incomplete"], 0);
        assert_eq!(trace.json("report --json -t 7")["tasks"], 2);
    }
}

#[test]
fn a_process_is_named_after_the_thread_that_execs() {
    let trace = Trace::new(
        "cpu1 0 present pause{ @8 exec of:7 cpu0 fork in 1 sys_execve{ execve \
         @7 cpu1 2 die @9 3 f{ } @8 cpu0 4 swap:7 5 name:ls 9 }",
    );
    let json = trace.json("export --format chrome");
    let events = json["traceEvents"].as_array().unwrap().iter();
    let names = events.filter(|it| it["name"] == "process_name" && it["pid"] == 7);
    assert_eq!(Vec::from_iter(names.map(|it| &it["args"]["name"])), ["ls"]);
}

#[test]
fn a_task_goes_by_its_last_name_from_the_start() {
    let calls = "x{ } y{ } ".repeat(1000);
    let trace = Trace::new(&format!(
        "name:before 0 sys_execve{{ {calls} name:after 9 }}"
    ));
    for command in [
        "replay",
        "replay --flat",
        "export --format perfetto",
        "export --format folded --by-task",
    ] {
        let bytes = trace.run(command).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        assert!(
            text.contains("after") && !text.contains("before"),
            "{command}"
        );
    }
    for name in ["before", "after"] {
        assert_eq!(trace.folded(&format!("-t {name}")), "sys_execve 9");
    }
}
