// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The table of settings, the planner, and the selection of sites.

mod support;

use proptest::prelude::*;
use rftrace_core::{
    config::{
        events::EventSet,
        features::{KernelFeatures, Support},
        filter::Filter,
        options::TraceOption,
        pattern::Pattern,
        plan::{Cause, Effects, ListsInUse, Plan, Tracepoints},
        selection::FunctionLists,
        settings::{Config, List, Setting, Tracer},
        tiers::{History, Hot, HotAction},
    },
    probe::flags::{AtomicFlags, TraceFlags},
    symbols::table::SymbolTable,
};
use rftrace_format::{address::function_id, storage::Heap};
use std::collections::HashSet;
use support::{object, table, TEXT};

const NEW_KERNEL: KernelFeatures = KernelFeatures {
    return_values: Support::Available,
    graph_arguments: Support::Available,
};

/// The defaults after some writes: `FILE=VALUE`, `OPTION` or `noOPTION`.
fn config(writes: &str) -> Config {
    let mut config = Config::default();
    for word in writes.split_whitespace() {
        if let Some((file, value)) = word.split_once('=') {
            let setting = Setting::ALL.iter().find(|it| it.name() == file).unwrap();
            config.set(*setting, value.as_bytes()).unwrap();
        } else {
            let (option, is_on) = TraceOption::parse(word.as_bytes()).unwrap();
            config.options = config.options.with(option, is_on);
        }
    }
    config
}

fn plan_with(writes: &str, lists: ListsInUse) -> Plan {
    Plan::new(&config(writes), &lists, NEW_KERNEL).unwrap()
}

fn plan(writes: &str) -> Plan {
    plan_with(writes, ListsInUse::default())
}

#[test]
fn every_file_has_a_name_of_its_own_and_takes_back_its_default() {
    let lists = List::ALL.iter().map(|(list, ..)| list.name());
    let names: HashSet<_> = Setting::ALL
        .iter()
        .map(|it| it.name())
        .chain(lists)
        .collect();
    assert_eq!(names.len(), Setting::ALL.len() + List::ALL.len());

    for &setting in Setting::ALL {
        let shown = Config::default().get(setting).to_string();
        let chosen = shown.split(['[', ']']).nth(1).unwrap_or(&shown);
        let mut config = Config::default();
        config.set(setting, chosen.as_bytes()).unwrap();
        for bad in ["", "-1", "1x", "18446744073709551616"] {
            assert!(
                config.set(setting, bad.as_bytes()).is_err(),
                "{setting:?} took {bad}"
            );
        }
        assert_eq!(config, Config::default());
    }
}

#[test]
fn a_new_instance_needs_nothing() {
    assert_eq!(plan(""), Plan::default());
}

#[test]
fn the_plain_tracers_stay_on_their_fast_paths() {
    assert_eq!(plan("current_tracer=function"), Plan::default());
    let graph = plan("current_tracer=function_graph funcgraph-proc nooverwrite hot_threshold=5");
    assert_eq!((graph.flags, graph.tracepoints), Default::default());
}

#[test]
fn stacks_wait_for_a_filter() {
    let filtered = ListsInUse {
        filter: true,
        ..Default::default()
    };
    let (all, some) = (
        plan("func_stack_trace"),
        plan_with("func_stack_trace", filtered),
    );
    assert!(!all.flags.has(TraceFlags::STACKS) && some.flags.has(TraceFlags::STACKS));
    // Neither while the sites are still all patched, nor while they are being patched again.
    assert!(!some.flags_while_patching(&all).has(TraceFlags::STACKS));
    assert!(!all.flags_while_patching(&some).has(TraceFlags::STACKS));
}

#[test]
fn backfill_begins_before_patching_and_the_clock_changes_after() {
    let (idle, busy) = (plan(""), plan("current_tracer=call_graph trace_clock=mono"));
    assert_eq!(busy.flags_while_patching(&idle), TraceFlags::BACKFILL);
    assert_eq!(idle.flags_while_patching(&busy), TraceFlags::MONOTONIC);
}

#[test]
fn stack_triggers_are_guarded_for_as_long_as_either_set_acts() {
    let (without, with) = (
        plan(""),
        plan_with(
            "",
            ListsInUse {
                stack_triggers: true,
                ..Default::default()
            },
        ),
    );
    assert_eq!(
        with.flags_while_patching(&without),
        TraceFlags::STACK_TRIGGERS
    );
    assert_eq!(
        without.flags_while_patching(&with),
        TraceFlags::STACK_TRIGGERS
    );
}

#[test]
fn only_some_settings_slow_down_the_function_tracers_of_other_instances() {
    for writes in [
        "trace_clock=mono",
        "current_tracer=function_graph",
        "current_tracer=capture nosubtract-overhead",
    ] {
        assert!(plan(writes).uses_guard(), "{writes}");
    }
    for writes in [
        "current_tracer=function func-args",
        "current_tracer=function_graph nosubtract-overhead",
    ] {
        assert!(!plan(writes).uses_guard(), "{writes}");
    }
}

#[test]
fn each_setting_probes_just_the_tracepoints_that_it_needs() {
    let switches = Tracepoints {
        switches: true,
        ..Default::default()
    };
    let accounting = Tracepoints {
        wakeups_and_interrupts: true,
        ..switches
    };
    for (writes, expected) in [
        ("nosleep-time", switches),
        ("hot_action=mute", switches),
        ("hot_action=promote", Tracepoints::default()),
        ("current_tracer=function_graph max_graph_depth=3", switches),
        (
            "current_tracer=function_graph max_graph_depth=3 nosubtract-overhead",
            Tracepoints::default(),
        ),
        (
            "current_tracer=function max_graph_depth=3",
            Tracepoints::default(),
        ),
        ("current_tracer=call_graph", accounting),
        ("current_tracer=capture", accounting),
        (
            "record-sched",
            Tracepoints {
                task_changes: true,
                ..accounting
            },
        ),
        (
            "record-errors",
            Tracepoints {
                errors: true,
                ..Default::default()
            },
        ),
    ] {
        assert_eq!(plan(writes).tracepoints, expected, "{writes}");
    }

    let listed = plan_with(
        "",
        ListsInUse {
            tasks: [false, false, true],
            ..Default::default()
        },
    );
    assert!(listed.needs_task_lists && listed.tracepoints.task_changes);
    assert_eq!(listed.flags, TraceFlags::PROCESSES);
}

#[test]
fn large_memory_is_needed_only_where_it_is_used() {
    assert!(plan("current_tracer=function_graph tracing_thresh=1").needs_tracing_clocks);
    assert!(
        !plan("current_tracer=function_graph tracing_thresh=1 nosubtract-overhead")
            .needs_tracing_clocks
    );
    assert!(!plan("current_tracer=call_graph tracing_thresh=1").needs_tracing_clocks);
    assert!(plan("capture_action=snapshot").needs_snapshot);
    assert!(!plan("capture_action=traceoff").needs_snapshot);
    assert!(
        plan_with(
            "",
            ListsInUse {
                snapshot_triggers: true,
                ..Default::default()
            }
        )
        .needs_snapshot
    );
}

#[test]
fn a_calibration_lasts_until_calls_cost_something_else() {
    let basis = |writes| plan(&format!("current_tracer=function_graph {writes}")).calibration;
    assert!(basis("").is_some());
    assert_eq!(basis("nosubtract-overhead"), None);
    assert_eq!(basis("current_tracer=function"), None);
    assert_eq!(basis("current_tracer=function hot_action=mute"), None);
    let for_muting = basis("nosubtract-overhead hot_action=mute");
    assert!(for_muting.is_some_and(|basis| !basis.is_subtracted));
    assert_eq!(basis("funcgraph-proc function-fork func-args"), basis(""));
    assert_eq!(basis("max_graph_depth=2"), basis("max_graph_depth=9"));
    for writes in [
        "max_graph_depth=2",
        "funcgraph-retval",
        "trace_clock=mono",
        "current_tracer=capture",
    ] {
        assert_ne!(basis(writes), basis(""), "{writes}");
    }
}

#[test]
fn an_old_kernel_refuses_what_it_cannot_do() {
    for (support, value_cause, arguments_cause) in [
        (Support::NotFound, "GRAPH_RETVAL", "func-args works"),
        (Support::NotCalled, "ftrace_enabled", "ftrace_enabled"),
        (Support::NotRegistered, "no room", "no room"),
    ] {
        let old = KernelFeatures {
            return_values: support,
            graph_arguments: support,
        };
        let plan = |writes| Plan::new(&config(writes), &ListsInUse::default(), old);
        let refusal = |writes| plan(writes).unwrap_err().to_string();
        assert!(refusal("funcgraph-retval").contains(value_cause));
        assert!(refusal("funcgraph-args").contains(arguments_cause));
        assert!(plan("func-args current_tracer=capture").is_ok());
    }
}

#[test]
fn test_calls_are_repeated_only_for_what_would_be_refused() {
    let needs_test = |return_values, writes| {
        let kernel = KernelFeatures {
            return_values,
            graph_arguments: Support::NotFound,
        };
        kernel.needs_test_for(&config(writes))
    };
    assert!(needs_test(Support::NotCalled, "funcgraph-retval"));
    assert!(!needs_test(Support::Available, "funcgraph-retval"));
    assert!(needs_test(Support::Available, "funcgraph-args"));
    assert!(needs_test(Support::Untested, "current_tracer=capture"));
    assert!(!needs_test(Support::NotFound, "current_tracer=capture"));
    assert!(!needs_test(
        Support::Untested,
        "current_tracer=function_graph"
    ));
}

#[test]
fn a_write_restarts_and_resets_only_what_it_must() {
    let effects = |before: &str, file: &str, value: &str| {
        let setting = *Setting::ALL.iter().find(|it| it.name() == file).unwrap();
        let after = config(&format!("{before} {file}={value}"));
        Effects::of(Cause::Write(setting), &config(before), &after)
    };
    let nothing = Effects::default();
    let restart = Effects {
        restarts_tracer: true,
        ..nothing
    };
    let reset = Effects {
        resets_call_graph: true,
        ..restart
    };
    let switch = Effects {
        switches_tracer: true,
        ..restart
    };
    let (call_graph, capture) = ("current_tracer=call_graph", "current_tracer=capture");

    assert_eq!(effects(call_graph, "current_tracer", "call_graph"), nothing);
    assert_eq!(effects(call_graph, "max_graph_depth", "4"), nothing);
    assert_eq!(effects(call_graph, "in_flight_size_kb", "64"), restart);
    assert_eq!(effects(call_graph, "call_graph_size_kb", "64"), reset);
    assert_eq!(effects(capture, "call_graph_size_kb", "64"), nothing);
    assert_eq!(effects("", "in_flight_size_kb", "64"), nothing);
    // The call graph can still be read under the next tracer.
    assert_eq!(effects(call_graph, "current_tracer", "nop"), switch);
    assert_eq!(
        effects(capture, "current_tracer", "call_graph"),
        Effects {
            resets_call_graph: true,
            ..switch
        }
    );
    assert_eq!(
        effects("", "current_tracer", "function"),
        Effects {
            selects_sites: true,
            ..switch
        }
    );
    assert_eq!(
        effects(capture, "trace_clock", "local"),
        Effects {
            resets_clock: true,
            resets_call_graph: true,
            ..nothing
        }
    );
    assert_eq!(
        effects(capture, "hot_action", "mute"),
        Effects {
            switches_hot_action: true,
            selects_sites: true,
            ..nothing
        }
    );
}

proptest! {
    #[test]
    fn a_stopped_instance_has_no_probe(
        options in prop::sample::subsequence(TraceOption::ALL, 0..=TraceOption::ALL.len()),
    ) {
        let mut config = config("current_tracer=capture hot_action=mute max_graph_depth=2");
        config.events = EventSet::from_bits(1);
        for option in options {
            config.options = config.options.with(option, !config.options.has(option));
        }
        let plan = Plan::new(&config.stopped(), &ListsInUse::default(), NEW_KERNEL).unwrap();
        prop_assert_eq!((plan.tracepoints, plan.calibration), Default::default());
    }

    /// Callbacks set some flags themselves, at any time.
    #[test]
    fn a_plan_leaves_the_other_flags_alone(
        options in prop::sample::subsequence(TraceOption::ALL, 0..=TraceOption::ALL.len()),
        tracer in prop::sample::select(Tracer::ALL),
        is_listed in any::<[bool; 10]>(),
    ) {
        let mut config = Config { current_tracer: tracer, ..Config::default() };
        for option in options {
            config.options = config.options.with(option, !config.options.has(option));
        }
        let [filter, graph_function, graph_notrace, programs, fetch_conditions, cgroup_or_comm, cpumask, stack_triggers, threads, processes] = is_listed;
        let lists = ListsInUse {
            filter, graph_function, graph_notrace, programs, fetch_conditions, cgroup_or_comm, cpumask, stack_triggers,
            tasks: [threads, false, processes],
            snapshot_triggers: false,
        };
        let planned = Plan::new(&config, &lists, NEW_KERNEL).unwrap().flags;

        let (flags, own) = (AtomicFlags::default(), TraceFlags::OFF | TraceFlags::NO_TSC | TraceFlags::OTHER_INSTANCES);
        flags.set(own, true);
        flags.set_planned(planned);
        prop_assert_eq!(flags.get(), planned | own);
        flags.set_planned(TraceFlags::default());
        prop_assert_eq!(flags.get(), own);
    }
}

/// The names that four lists select to trace and to count, after `changed` have changed tier.
fn selected(lists: [&str; 4], action: HotAction, changed: &[&str]) -> (Option<String>, String) {
    let table: SymbolTable<Heap> = table([object("", TEXT, &["a1", "a2", "b", "__x64_sys_c"])]);
    let functions: Vec<_> = table.live().flat_map(|it| it.section.functions()).collect();
    let [filter, notrace, graph_function, graph_notrace] = &lists.map(|words| {
        let mut filter = Filter::default();
        for word in words.split_whitespace() {
            filter
                .apply(&Pattern::parse(word.as_bytes()).unwrap(), &table)
                .unwrap();
        }
        filter
    });
    let changed = functions
        .iter()
        .filter(|it| changed.iter().any(|name| name.as_bytes() == it.name));
    let hot: Vec<_> = changed
        .map(|it| Hot {
            function: function_id(it.site),
            calls: 1,
            mean: 1,
        })
        .collect();
    let tiers = History::new(action, 0).with(&hot, 1).unwrap();

    let lists = FunctionLists {
        table: &table,
        filter,
        notrace,
        graph_function,
        graph_notrace,
    };
    let selection = lists
        .select((action != HotAction::Off).then_some(&tiers))
        .unwrap();
    let names = |sites: &[u64]| {
        let chosen = functions.iter().filter(|it| sites.contains(&it.site));
        chosen
            .map(|it| String::from_utf8_lossy(it.name))
            .collect::<Vec<_>>()
            .join(" ")
    };
    (
        selection.traced.as_deref().map(names),
        names(&selection.counted),
    )
}

#[test]
fn lists_and_tiers_select_their_sites() {
    use HotAction::*;
    let all = ["a1", "a2", "b", "__x64_sys_c"];
    for (lists, action, changed, traced, counted) in [
        (["", "", "", ""], Off, &[][..], None, ""),
        (["", "", "b", "a1"], Mute, &[], None, ""),
        (["a*", "", "", ""], Off, &[], Some("a1 a2"), ""),
        (["a* !a*", "", "", ""], Off, &[], Some(""), ""),
        (["", "a*", "", ""], Off, &[], Some("b __x64_sys_c"), ""),
        // System calls, functions named in full, and the graph's own lists are never muted.
        (["", "", "", ""], Mute, &all, Some("__x64_sys_c"), ""),
        (["a* b", "", "a2", ""], Mute, &all, Some("a2 b"), ""),
        (
            ["", "b", "", "a2"],
            Promote,
            &[],
            Some("a2"),
            "a1 __x64_sys_c",
        ),
        (
            ["", "b", "", ""],
            Promote,
            &["a1", "b"],
            Some("a1"),
            "a2 __x64_sys_c",
        ),
    ] {
        let expected = (traced.map(String::from), counted.to_string());
        assert_eq!(
            selected(lists, action, changed),
            expected,
            "{lists:?} {action}"
        );
    }
}
