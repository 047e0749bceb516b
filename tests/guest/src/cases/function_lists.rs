// SPDX-License-Identifier: MIT OR Apache-2.0

//! `set_ftrace_notrace`, the graph's two lists, line numbers and long lists.

use crate::support::lines::{listed, traced};
use crate::support::*;
use std::collections::BTreeSet;

tests![
    notrace_wins_over_the_filter,
    notrace_of_the_whole_filter_traces_nothing,
    graph_roots_select_their_subtrees,
    graph_depth_counts_from_the_root,
    graph_notrace_hides_a_subtree,
    a_root_ends_with_its_call_though_the_list_has_changed,
    the_graph_lists_leave_the_function_tracer_alone,
    every_list_takes_the_same_words,
    a_number_is_a_line_of_the_available_functions,
    five_thousand_names_go_in_one_write,
    the_log_names_the_nearest_functions,
    the_log_tells_notrace_from_inlined,
];

const FILTER: &str = "set_ftrace_filter";
const NOTRACE: &str = "set_ftrace_notrace";
const ROOTS: &str = "set_graph_function";
const GRAPH_NOTRACE: &str = "set_graph_notrace";

const BRANCH: [&str; 6] = [
    "wl_branch() {",
    "  wl_leaf();",
    "  wl_twig() {",
    "    wl_leaf();",
    "  }",
    "}",
];

fn notrace_wins_over_the_filter() -> Result<()> {
    RFTRACE.set(NOTRACE, "wl_leaf")?;
    Tracer::Function.start()?;
    assert_eq!(traced("tree 1")?, [0, 1, 3].map(|call| TREE_CALLS[call]));
    RFTRACE.append(NOTRACE, "wl_t*")?;
    assert_eq!(traced("tree 1")?, ["wl_branch <-wl_tree"]);

    // Unlike the graph's own list, this one leaves a function's callees in.
    RFTRACE.set("current_tracer", "function_graph")?;
    RFTRACE.set(NOTRACE, "wl_branch wl_twig")?;
    let leaf = "  wl_leaf();";
    assert_eq!(traced("tree 1")?, ["wl_tree() {", leaf, leaf, leaf, "}"]);
    RFTRACE.truncate(NOTRACE)?;
    assert_eq!(traced("tree 1")?, TREE);
    Ok(())
}

fn notrace_of_the_whole_filter_traces_nothing() -> Result<()> {
    for tracer in TRACERS {
        RFTRACE.start(tracer.name(), "wl_twig")?;
        RFTRACE.set(NOTRACE, "wl_twig")?;
        assert_eq!(traced("tree 1")?, [""; 0]);
        tracer.assert_stands_by()?;
        RFTRACE.append(NOTRACE, "!wl_twig")?;
        assert_eq!(traced("tree 1")?.len(), 1);
    }
    Ok(())
}

fn graph_roots_select_their_subtrees() -> Result<()> {
    let twig = ["wl_twig() {", "  wl_leaf();", "}"];
    RFTRACE.set(ROOTS, "wl_twig")?;
    Tracer::Graph.start()?;
    assert_eq!(traced("tree 2")?, [twig, twig].concat());
    // A root inside another must not end the outer one.
    RFTRACE.set(ROOTS, "wl_twig wl_tree")?;
    assert_eq!(traced("tree 1")?, TREE);
    assert_eq!(traced("leaves 1")?, [""; 0]);
    RFTRACE.append(ROOTS, "!wl_tree wl_branch")?;
    assert_eq!(traced("tree 1")?, BRANCH);

    RFTRACE.append(ROOTS, "!wl_*")?;
    assert_eq!(listed(ROOTS)?, ["#### no functions enabled ####"]);
    assert_eq!(traced("tree 1")?, [""; 0]);
    RFTRACE.truncate(ROOTS)?;
    assert_eq!(traced("tree 1")?, TREE);
    Ok(())
}

fn graph_depth_counts_from_the_root() -> Result<()> {
    RFTRACE.set(ROOTS, "wl_branch")?;
    RFTRACE.set("max_graph_depth", 2)?;
    Tracer::Graph.start()?;
    assert_eq!(
        traced("tree 1")?,
        ["wl_branch() {", "  wl_leaf();", "  wl_twig();", "}"]
    );
    Ok(())
}

fn graph_notrace_hides_a_subtree() -> Result<()> {
    Tracer::Graph.start()?;
    RFTRACE.set(GRAPH_NOTRACE, "wl_branch")?;
    assert_eq!(traced("tree 1")?, ["wl_tree() {", "  wl_leaf();", "}"]);
    // It hides a root below it too.
    RFTRACE.set(ROOTS, "wl_twig")?;
    assert_eq!(traced("tree 1")?, [""; 0]);
    RFTRACE.set(ROOTS, "wl_branch")?;
    RFTRACE.set(GRAPH_NOTRACE, "wl_twig")?;
    assert_eq!(traced("tree 1")?, ["wl_branch() {", "  wl_leaf();", "}"]);
    RFTRACE.truncate(GRAPH_NOTRACE)?;
    assert_eq!(traced("tree 1")?, BRANCH);
    Ok(())
}

fn a_root_ends_with_its_call_though_the_list_has_changed() -> Result<()> {
    let mut sleeper = Task::spawn("sleeper", 0)?;
    Tracer::Graph.start()?;
    for file in [ROOTS, GRAPH_NOTRACE] {
        RFTRACE.set(file, "wl_parker")?;
        sleeper.park()?;
        RFTRACE.truncate(file)?;
        RFTRACE.set(ROOTS, "wl_branch")?;
        sleeper.release()?;
        RFTRACE.truncate("trace")?;
        sleeper.run("tree 1")?;
        assert_eq!(RFTRACE.graph_trace()?.outline(), BRANCH, "{file}");
    }
    Ok(())
}

fn the_graph_lists_leave_the_function_tracer_alone() -> Result<()> {
    RFTRACE.set(ROOTS, "wl_twig")?;
    RFTRACE.set(GRAPH_NOTRACE, "wl_branch")?;
    Tracer::Function.start()?;
    assert_eq!(traced("tree 1")?, TREE_CALLS);
    Ok(())
}

fn every_list_takes_the_same_words() -> Result<()> {
    for (file, clear) in [
        (NOTRACE, "#### no functions disabled ####"),
        (ROOTS, "#### all functions enabled ####"),
        (GRAPH_NOTRACE, "#### no functions disabled ####"),
    ] {
        assert_eq!(listed(file)?, [clear]);
        RFTRACE.write(file, "\u{feff}wl_t[rw]* \r\n\r\nwl_cloned")?;
        RFTRACE.append(file, "!wl_tree wl_leaf:mod:workload")?;
        assert_eq!(listed(file)?, ["wl_cloned.isra.0", "wl_leaf", "wl_twig"]);
        assert_refused(file, "wl_tree no_such_*\n", Errno::INVAL)?;
        assert_refused(file, "wl_tree:traceoff\n", Errno::INVAL)?;
        RFTRACE.set(file, "wl_tree")?;
        assert_eq!(RFTRACE.read(file)?, "wl_tree [workload]\n");
        RFTRACE.set(file, "")?;
        assert_eq!(listed(file)?, [clear]);
    }
    Ok(())
}

fn a_number_is_a_line_of_the_available_functions() -> Result<()> {
    let available = RFTRACE.lines("available_filter_functions")?;
    let twig = available
        .iter()
        .position(|name| name == "wl_twig [workload]");
    let (twig, last) = (twig.context("no wl_twig")? + 1, available.len());
    for line in [1, last / 2, last, twig] {
        RFTRACE.set(FILTER, line)?;
        assert_eq!(RFTRACE.lines(FILTER)?, [&available[line - 1][..]]);
    }
    RFTRACE.set("current_tracer", "function")?;
    assert_eq!(traced("tree 1")?, ["wl_twig <-wl_branch"]);
    RFTRACE.append(FILTER, format!("wl_tree !{twig}"))?;
    assert_eq!(traced("tree 1")?, ["wl_tree <-workload_tree"]);
    for line in [0, last + 1] {
        assert_refused(FILTER, format!("{line}\n"), Errno::INVAL)?;
    }
    Ok(())
}

fn five_thousand_names_go_in_one_write() -> Result<()> {
    let available = RFTRACE.read("available_filter_functions")?;
    let name = |line| str::split(line, ' ').next().unwrap_or(line);
    let all: BTreeSet<_> = available.lines().map(name).collect();
    let chosen: BTreeSet<_> = all
        .iter()
        .copied()
        .step_by(all.len() / 5000)
        .take(5000)
        .collect();
    let list = String::from_iter(chosen.iter().map(|name| format!("{name}\n")));
    let written = rustix::io::write(RFTRACE.create(FILTER)?, list.as_bytes())?;
    assert_eq!((chosen.len(), written), (5000, list.len()));

    // Static functions may share a name, which then selects them all.
    let expected = available.lines().filter(|line| chosen.contains(name(line)));
    assert_same(&RFTRACE.lines(FILTER)?, &Vec::from_iter(expected));
    assert_refused(
        FILTER,
        format!("wl_leaf {list}no_such_name\n"),
        Errno::INVAL,
    )
    .map(drop)
}

fn the_log_names_the_nearest_functions() -> Result<()> {
    for (file, typo, meant) in [
        (FILTER, "wl_brnach", "wl_branch"),
        (NOTRACE, "wl_twigg", "wl_twig"),
        (ROOTS, "handle_mm_falt", "handle_mm_fault"),
    ] {
        let log = assert_refused(file, format!("{typo}\n"), Errno::INVAL)?;
        let details = log.split_once(&format!("\n  Command: {typo}\n  Nearest: "));
        let nearest = details.and_then(|(_, names)| names.split_whitespace().next());
        assert_eq!(nearest, Some(meant), "{log}");
    }
    let log = assert_refused(FILTER, "qqqqzzzzqqqqzzzz\n", Errno::INVAL)?;
    assert!(!log.contains("Nearest"), "{log}");
    Ok(())
}

fn the_log_tells_notrace_from_inlined() -> Result<()> {
    for (name, reason) in [
        ("wl_untraceable", "is notrace"),
        ("wl_inlined", "inlined\n"),
    ] {
        let log = assert_refused(FILTER, format!("{name}\n"), Errno::INVAL)?;
        let (explanation, _) = log.split_once("  Command: ").context("no command")?;
        assert!(explanation.contains(reason), "{log}");
    }
    Ok(())
}
