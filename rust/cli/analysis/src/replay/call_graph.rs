// SPDX-License-Identifier: MIT OR Apache-2.0

//! A call graph as one tree, in which each line is the sum of all calls on its path.

use crate::{
    call_graph::{Node, SelectedGraph},
    delays::{Delays, Interrupts},
    histogram,
    names::{file_and_line, Names},
    output::Output,
    show::{counted, escaped, lower_bound},
    tree_printer::{Layout, Line, TreePrinter},
};
use rftrace_file::call_graph::NodeKind;
use rftrace_format::account::Sleep;

const TITLE: &str =
    "# call graph: each line sums all calls on its path, and the order is not that of time\n";

/// Prints the nodes whose totals reach `layout.min_duration`.
pub(super) fn print(
    graph: &SelectedGraph,
    names: &Names,
    layout: Layout,
    has_sources: bool,
    output: &mut Output,
) {
    let mut printer = TreePrinter::new(Layout {
        has_colour: layout.has_colour,
        ..Layout::default()
    });
    printer.text = TITLE.to_owned() + &TreePrinter::heading(layout);
    let mut open = Vec::<&Node>::new();
    for node in &graph.nodes {
        let level = node.level as usize;
        // A level beyond the open nodes is below one that was too short.
        if level > open.len() {
            continue;
        }
        for ended in open.drain(level..).rev() {
            printer.close(closing(ended, graph, names));
        }
        if node.total.rounded().total() >= layout.min_duration {
            printer.open(opening(node, graph, names, has_sources));
            open.push(node);
        }
        output.put(std::mem::take(&mut printer.text).as_bytes());
    }
    for ended in open.into_iter().rev() {
        printer.close(closing(ended, graph, names));
    }
    printer.flush();
    output.put(printer.text.as_bytes());
}

fn line(node: &Node, names: &Names) -> Line {
    Line {
        level: node.level,
        name: Some(names.function(node.function).label.clone()),
        lacks_parentheses: !node.is_function(),
        ..Line::default()
    }
}

fn opening(node: &Node, graph: &SelectedGraph, names: &Names, has_sources: bool) -> Line {
    let function = names.function(node.function);
    let (bound, incomplete) = (
        lower_bound(function.muted.is_some()),
        incomplete(node, graph),
    );
    let source = function.identity.source.as_ref().filter(|_| has_sources);
    let comments = [
        (node.calls > 0).then(|| format!("{bound}{}", counted(node.calls, "call"))),
        (incomplete > 0).then(|| format!("{incomplete} incomplete")),
        (node.kind == NodeKind::Backfilled).then(|| "began earlier".into()),
        source.map(file_and_line),
    ];
    Line {
        comments: comments.into_iter().flatten().collect(),
        ..line(node, names)
    }
}

fn closing(node: &Node, graph: &SelectedGraph, names: &Names) -> Line {
    let (total, own) = (node.total.rounded(), node.own.rounded());
    let longest = node.longest_interrupt.iter();
    Line {
        duration: Some(total.total()),
        tracing: total.tracing,
        delays: Delays {
            causes: None,
            sleep: Sleep {
                blocked: own.blocked,
                runnable: own.runnable,
            },
            interrupts: Interrupts::new(None, own.interrupted),
        },
        is_partial: node.kind == NodeKind::Backfilled || incomplete(node, graph) > 0,
        comments: longest
            .map(|source| format!("longest interrupt: {}", escaped(source)))
            .collect(),
        ..line(node, names)
    }
}

/// How many of a node's calls are known not to have ended. The histogram tells that, unless it is
/// an overflow node's, which has none, or the tree had no room for some durations.
fn incomplete(node: &Node, graph: &SelectedGraph) -> u64 {
    if !node.is_function() || graph.losses.node_durations > 0 {
        return 0;
    }
    node.calls.saturating_sub(histogram::count(&node.durations))
}
