// SPDX-License-Identifier: MIT OR Apache-2.0

//! Traces that the strict parsers do not take: with markers, stacks or options that restyle them.

use super::{run, Result, RFTRACE};

/// What is left of each line of a trace without its columns and the workload's ` [workload]`.
pub fn bodies(file: &str) -> Result<Vec<String>> {
    let text = RFTRACE.read(file)?.replace(" [workload]", "");
    let is_graph = text.starts_with("# tracer: function_graph\n");
    let last_column = if is_graph { "|  " } else { ": " };
    let body = |line: &str| line.split_once(last_column).map_or(line, |s| s.1).into();
    let lines = text.lines().skip_while(|line| line.starts_with('#'));
    Ok(lines.map(body).collect())
}

/// The [`bodies`] that one of the workload's commands leaves in an empty buffer.
pub fn traced(command: &str) -> Result<Vec<String>> {
    RFTRACE.truncate("trace")?;
    run(command)?;
    bodies("trace")
}

/// Keeps the first `frames` lines of each stack. The rest depend on how the kernel was built.
pub fn with_short_stacks(mut lines: Vec<String>, frames: usize) -> Vec<String> {
    let mut depth = 0;
    lines.retain(|line| {
        depth = if line.starts_with(" => ") {
            depth + 1
        } else {
            0
        };
        depth <= frames
    });
    lines
}

/// A list of functions, sorted and without ` [workload]`.
pub fn listed(file: &str) -> Result<Vec<String>> {
    let text = RFTRACE.read(file)?.replace(" [workload]", "");
    let mut names: Vec<_> = text.lines().map(String::from).collect();
    names.sort();
    Ok(names)
}
