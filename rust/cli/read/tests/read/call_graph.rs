// SPDX-License-Identifier: MIT OR Apache-2.0

//! Files that hold a call graph: the same figures as for the same calls as events, and no timeline.

use crate::{
    properties::{self, COMMANDS},
    script::{run, Script, Trace},
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use rftrace_file::{
    call_graph::{CallGraph, Durations, Losses, Node, NodeKind, Unplaced},
    Muted, Note, Space,
};

/// The calls that [`graph`] adds up.
const EVENTS: &str = "sched 0 a{ 1 b{ 3 c{ 4 } 5 } 6 b{ 7 block 10 wake:7 11 in 12 } \
    13 a{ 15 c{ 18 } 19 } 20 }";

/// A node with a call for each of `durations`. All times are in microseconds.
fn node(script: &mut Script, depth: u32, name: &str, running: i64, durations: &[u64]) -> Node {
    let durations = || durations.iter().map(|duration| duration * 1000);
    Node {
        depth,
        address: script.symbol(Space::KERNEL, name).address,
        calls: durations().count() as u64,
        running: running * 1000,
        durations: Durations {
            range: durations().min().zip(durations().max()),
            buckets: durations().map(|duration| (duration, 1)).collect(),
        },
        ..Node::default()
    }
}

fn unnamed(depth: u32, kind: NodeKind) -> Node {
    Node {
        depth,
        kind,
        ..Node::default()
    }
}

fn script_of(build: impl FnOnce(&mut Script, &mut CallGraph)) -> Script {
    let (mut script, mut graph) = (Script::new(""), CallGraph::default());
    build(&mut script, &mut graph);
    script.notes.push(Note::CallGraph(graph));
    script
}

fn graph() -> Trace {
    script_of(|script, graph| {
        graph.nodes = vec![
            node(script, 0, "a", 4, &[20]),
            Node {
                blocked: 3000,
                runnable: 1000,
                ..node(script, 1, "b", 5, &[4, 6])
            },
            node(script, 2, "c", 1, &[1]),
            node(script, 1, "a", 3, &[6]),
            node(script, 2, "c", 3, &[3]),
        ];
    })
    .trace()
}

/// `a` has a node, and one of its two calls of `b` has none; nor has the `c` inside that.
fn overflowed() -> Trace {
    script_of(|script, graph| {
        graph.nodes = vec![
            node(script, 0, "a", 1, &[12]),
            node(script, 1, "b", 2, &[2]),
            Node {
                calls: 2,
                running: 9000,
                ..unnamed(1, NodeKind::Overflow)
            },
        ];
        for (name, running, total) in [("b", 4, 9), ("c", 5, 5)] {
            graph.unplaced.push(Unplaced {
                sums: node(script, 0, name, running, &[total]),
                total_running: total as i64 * 1000,
                total_tracing: 0,
            });
        }
        graph.losses = Losses {
            overflowed_calls: 2,
            skipped_calls: 7,
            ..Losses::default()
        };
    })
    .trace()
}

#[test]
fn a_call_graph_has_the_figures_of_its_calls_under_any_filter() {
    let (graph, events) = (graph(), Trace::new(EVENTS));
    assert_eq!(graph.parts("a"), [20, 7, 4, 1, 0, 0]);
    for filter in [
        "",
        " -f b",
        " -f c",
        " -N b",
        " -N c",
        " -D 1",
        " -D 2",
        " -f a -N b -D 2",
    ] {
        let rows =
            |trace: &Trace| trace.json(&format!("report --json -c *{filter}"))["functions"].clone();
        assert_eq!(rows(&graph), rows(&events), "{filter}");
        for format in ["folded", "folded --no-sleep", "svg"] {
            let export = format!("export --format {format}{filter}");
            assert_eq!(graph.text(&export), events.text(&export), "{export}");
        }
    }
    assert_eq!(
        graph.text("export --format dot"),
        events.text("export --format dot")
    );
}

/// It was extracted from a tree of 4 KB. The counts are those of the workload's `tree 1000`, `sleep`,
/// `interrupt` and `linger 20`, and the times those of `function_stats` at that moment.
#[test]
fn the_sample_has_the_figures_that_the_module_showed() {
    let sample = Trace::of(include_bytes!("../samples/call-graph.data"));
    let keys = [
        "calls",
        "total_ns",
        "self_ns",
        "sleep_ns",
        "p50_ns",
        "overhead_ns",
        "incomplete",
    ];
    for (name, figures) in [
        (
            "wl_linger",
            [20, 38_022_892, 37_055_361, 0, 16_178_030, 149_316, 0],
        ),
        (
            "wl_sleep",
            [1, 20_581_267, 577_494, 20_003_773, 20_581_267, 584_080, 0],
        ),
        ("wl_tree", [1000, 801_666, 498_498, 0, 384, 3_273_288, 0]),
        ("wl_leaf", [3002, 75_369, 75_369, 0, 14, 563_414, 0]),
    ] {
        let row = sample.row(name);
        assert_eq!(
            keys.map(|key| row[key].as_u64().unwrap()),
            figures,
            "{name}"
        );
    }
    // Some durations found no room in their nodes, but every call has ended.
    let tree = sample.tree("");
    assert!(
        tree.contains("wl_tree [workload]() { /* 1000 calls */"),
        "{tree}"
    );
}

#[test]
fn diff_compares_a_call_graph_with_a_recording() {
    let (graph, events) = (graph(), Trace::new(&format!("{EVENTS} 30 c{{ 36 }}")));
    let diff = run(&format!("diff {} {}", graph.path(), events.path())).unwrap();
    let diff = String::from_utf8(diff).unwrap();
    let first = Vec::from_iter(diff.lines().nth(1).unwrap().split_whitespace());
    assert_eq!(
        first.join(" "),
        "2 3 4.000 us 10.000 us +6.000 us +150.0% +66.7% c"
    );
    assert_eq!(diff.matches(" 0 ns ").count(), 2, "{diff}");
}

#[test]
fn replay_shows_the_tree_with_its_counts() {
    let expected = "\
a() { /* 1 call */
  b() { /* 2 calls */
    c(); /* 1 call */
  } /* b; blocked 3.000 us, runnable 1.000 us */
  a() { /* 1 call */
    c(); /* 1 call */
  } /* a */
} /* a */";
    assert_eq!(graph().tree(""), expected);
    assert!(graph().text("replay").starts_with("# call graph: "));
    assert_eq!(graph().tree("-m 7us").lines().count(), 3);
}

#[test]
fn what_a_call_graph_lacks_is_refused_or_unknown() {
    let graph = graph();
    for (command, cause) in [
        ("export --format chrome", "no timeline"),
        ("export --format perfetto", "no timeline"),
        ("export --format trace-dat", "no timeline"),
        ("replay --flat", "no timeline"),
        ("replay --time", "no timeline"),
        ("replay --no-fold", "no single calls"),
        ("export --format folded --by-task", "--by-task cannot"),
        ("report --task 7", "--task, --since and --until cannot"),
        ("replay --until 1ms", "--task, --since and --until cannot"),
        ("report -f nothing", "no function in the trace matches"),
    ] {
        assert!(graph.error(command).contains(cause), "{command}");
    }
    assert!(graph
        .text("report")
        .starts_with("# 6 calls in a call graph\n"));
    let report = graph.json("report --json");
    assert!(report["tasks"].is_null() && report["duration_ns"].is_null());
}

#[test]
fn overflowed_calls_count_once_and_are_told() {
    let trace = overflowed();
    let sums = ["a", "b", "c"].map(|name| trace.sums(name));
    assert_eq!(sums, [[1, 12, 1, 0], [2, 11, 6, 0], [1, 5, 5, 0]]);
    assert_eq!(trace.row("b")["max_ns"], 9000);
    assert_eq!(trace.folded(""), "a 1, a;[overflow] 9, a;b 2");
    for (filter, has_overflow_row) in [("", false), (" -f a", true)] {
        let report = trace.text(&format!("report{filter}"));
        assert!(report.starts_with("# 4 calls in a call graph; 7 calls not recorded"));
        assert_eq!(report.contains("[overflow]"), has_overflow_row);
    }
    assert!(trace
        .warnings("replay")
        .contains("2 calls without a call path"));
    assert!(trace
        .text("export --format svg")
        .contains("2 calls without a call path"));
}

#[test]
fn sums_are_rounded_only_at_the_end_and_tracing_can_be_put_back() {
    let trace = script_of(|script, graph| {
        graph.is_subtracted = true;
        // Too much was taken out of one node of `b`, and each has half a nanosecond of tracing.
        let tracing = (2000 << 8) + 128;
        graph.nodes = vec![
            node(script, 0, "a", 5, &[4]),
            Node {
                tracing,
                ..node(script, 1, "b", -1, &[0])
            },
            Node {
                tracing,
                ..node(script, 0, "b", 3, &[3])
            },
        ];
    })
    .trace();
    assert_eq!(
        [trace.sums("a"), trace.sums("b")],
        [[1, 4, 5, 0], [2, 2, 2, 0]]
    );
    assert_eq!(trace.row("b")["overhead_ns"], 4001);
    let raw = trace.json("report --json --raw-times -f b")["functions"][0].clone();
    assert_eq!(raw["total_ns"], 6000);
    assert!(raw["max_ns"].is_null() && raw["incomplete"] == 0);
}

#[test]
fn interrupts_open_calls_and_muting_are_marked() {
    let mut script = script_of(|script, graph| {
        graph.nodes = vec![
            Node {
                kind: NodeKind::Backfilled,
                blocked: 9000,
                ..node(script, 0, "a", 0, &[])
            },
            Node {
                calls: 2,
                interrupted: 3000,
                longest_interrupt: Some("irq 24".into()),
                ..node(script, 1, "b", 1, &[4])
            },
            unnamed(0, NodeKind::Hardirq),
            node(script, 1, "c", 2, &[2]),
        ];
    });
    let functions = vec![Muted {
        name: "c".into(),
        since: 5,
        ..Muted::default()
    }];
    script.notes.push(Note::Muted { functions });
    script.notes.push(Note::Warning {
        text: "so\x1b".into(),
    });
    let trace = script.trace();
    let expected = "\
a() { /* began earlier */
  b(); /* 2 calls; 1 incomplete; longest interrupt: irq 24; interrupted 3.000 us */
} /* a; blocked 9.000 us */
[hardirq] {
  c(); /* >=1 call */
} /* [hardirq] */";
    assert_eq!(trace.tree(""), expected);
    assert_eq!(trace.parts("a"), [13, 0, 9, 0, 3, 0]);
    assert!(!trace.text("report").contains("[hardirq]"));
    assert!(trace.text("report -c c").contains("called by [hardirq]"));
    assert!(trace
        .text("export --format svg")
        .contains("also count in [interrupt]"));
    assert!(trace.warnings("report").ends_with(": so\\x1b"));
}

#[test]
fn a_long_graph_is_stored_in_pieces_and_can_be_cut_short() {
    let file = script_of(|script, graph| {
        graph.nodes = (0..5000)
            .map(|depth| node(script, depth, "a", 1, &[1]))
            .collect();
    })
    .bytes();
    assert_eq!(Trace::of(&file).sums("a"), [5000, 5000, 5000, 0]);
    let part = Trace::of(&file[..file.len() / 2]).json("report --json");
    assert!(part["cut_short"] == true && part["calls"] == 2048, "{part}");
}

#[test]
fn a_node_without_a_parent_and_a_graph_beside_events_are_errors() {
    let orphan = script_of(|script, graph| graph.nodes = vec![node(script, 1, "a", 1, &[1])]);
    assert!(orphan
        .trace()
        .error("report")
        .contains("node 0 of its call graph has no parent"));
    let both = script_of(|script, _| script.add("a{ }"));
    assert!(both
        .trace()
        .error("report")
        .contains("both a call graph and events"));
}

fn any_node() -> impl Strategy<Value = Node> {
    use NodeKind::*;
    let number = || select(vec![0, 1, 1000, u64::MAX / 2, u64::MAX / 2 + 1, u64::MAX]);
    let kinds = select(vec![Call, Call, Call, Backfilled, Overflow, Nmi]);
    (
        0..4_u32,
        kinds,
        vec(number(), 10),
        vec((number(), number()), 0..3),
    )
        .prop_map(|(depth, kind, numbers, buckets)| Node {
            depth,
            kind,
            address: numbers[0] % 3,
            named_at: numbers[1],
            calls: numbers[2],
            running: numbers[3] as i64,
            blocked: numbers[4],
            runnable: numbers[5],
            interrupted: numbers[6],
            tracing: numbers[7],
            longest_interrupt: Some("\x1b[31m".into()),
            durations: Durations {
                range: Some((numbers[8], numbers[9])),
                buckets,
            },
        })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_call_graph(mut nodes in vec(any_node(), 0..20), unplaced in vec(any_node(), 0..3)) {
        let mut deepest = 0;
        for node in &mut nodes {
            node.depth = node.depth.min(deepest);
            deepest = node.depth + 1;
        }
        let row = |sums: Node| Unplaced { total_running: !sums.running, total_tracing: sums.blocked, sums };
        let unplaced = unplaced.into_iter().map(row).collect();
        let file = script_of(|_, graph| (graph.nodes, graph.unplaced) = (nodes, unplaced)).bytes();
        for command in COMMANDS.iter().chain(&["export --format folded", "replay --raw-times"]) {
            properties::check(command, &file);
        }
        let trace = Trace::of(file);
        run(&format!("diff {0} {0}", trace.path())).unwrap();
    }
}
