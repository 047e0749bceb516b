// SPDX-License-Identifier: MIT OR Apache-2.0

//! Whose trampoline the traced functions call, as the loaded module's `hook` file says.

use super::{finding::Finding, machine::Machine};
use crate::tracer_dir::TOP_LEVEL;

pub(super) fn examine(machine: &Machine) -> Vec<Finding> {
    let text = machine.read(&format!("{TOP_LEVEL}/hook"));
    let hook_of = |kind: &str| text.lines().find_map(|line| line.strip_prefix(kind));
    match (hook_of("function: "), hook_of("graph: ")) {
        (Some(function), Some(graph)) if function == graph => vec![finding("all tracers", graph)],
        (Some(function), Some(graph)) => vec![
            finding("the function tracer", function),
            finding("the graph tracers", graph),
        ],
        _ => Vec::new(),
    }
}

fn finding(tracers: &str, hook: &str) -> Finding {
    match hook.strip_prefix("ftrace ") {
        Some(reason) => Finding::note(format!(
            "the hook of {tracers} is ftrace's, which costs more {reason}"
        )),
        None => Finding::pass(format!("the hook of {tracers} is {hook}'s own trampoline")),
    }
}
