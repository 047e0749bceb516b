// SPDX-License-Identifier: MIT OR Apache-2.0

//! Follows each task through a graph, and checks that its lines nest.

use crate::graph::{Call, Event, Shape};
use crate::text::{Line, Trace};
use anyhow::{ensure, Context, Result};
use std::collections::HashMap;
use std::time::Duration;

/// How much a printed duration can be below the true one.
const ROUNDING: Duration = Duration::from_micros(1);

/// Checks a trace that has no gaps, in which every call begins and ends. Only banners name tasks,
/// so `pid` says who ran on a CPU that has none.
pub fn check_whole(trace: &Trace<Event>, pid: u32) -> Result<()> {
    for (task, stack) in follow(&trace.lines, Some(pid), Some(0))? {
        ensure!(
            stack.depth == Some(0),
            "{task:?} ends inside {:?}",
            stack.open
        );
    }
    Ok(())
}

/// Checks what follows the last gap, where tasks may start and end at any depth.
pub fn check_tail(trace: &Trace<Event>) -> Result<()> {
    let is_gap = |line: &Line<Event>| !matches!(line, Line::Event(_));
    let tail = trace.lines.rsplit(is_gap).next().unwrap_or_default();
    ensure!(!tail.is_empty(), "nothing follows the last gap");
    follow(tail, None, None).map(drop)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum TaskId {
    /// The idle task, or the only task that a CPU ran.
    OfCpu(usize),
    Pid(u32),
}

impl TaskId {
    fn new(pid: Option<u32>, cpu: usize) -> Self {
        match pid {
            None | Some(0) => Self::OfCpu(cpu),
            Some(pid) => Self::Pid(pid),
        }
    }
}

#[derive(Debug)]
struct Frame<'a> {
    function: &'a str,
    longest_child: Duration,
}

struct Stack<'a> {
    /// The depth of the next call, once known.
    depth: Option<usize>,
    open: Vec<Frame<'a>>,
}

impl<'a> Stack<'a> {
    fn step(&mut self, call: &'a Call) -> Result<()> {
        let before = call.depth + usize::from(call.shape == Shape::Close);
        let expected = self.depth.unwrap_or(before);
        ensure!(before == expected, "its task is {expected} calls deep");
        self.depth = Some(call.depth + usize::from(call.shape == Shape::Open));

        match call.shape {
            Shape::Open => self.open.push(Frame {
                function: &call.function,
                longest_child: Duration::ZERO,
            }),
            Shape::Close => self.close(call)?,
            Shape::Leaf => {}
        }
        if let (Some(parent), Some(duration)) = (self.open.last_mut(), call.duration) {
            parent.longest_child = parent.longest_child.max(duration);
        }
        Ok(())
    }

    fn close(&mut self, call: &Call) -> Result<()> {
        let Some(frame) = self.open.pop() else {
            return Ok(());
        };
        ensure!(
            call.function.is_empty() || call.function == frame.function,
            "it closes {frame:?}"
        );
        let duration = call.duration.context("it has no duration")?;
        ensure!(
            duration + ROUNDING >= frame.longest_child,
            "it is shorter than a child: {frame:?}"
        );
        Ok(())
    }
}

fn follow(
    lines: &[Line<Event>],
    pid: Option<u32>,
    depth: Option<usize>,
) -> Result<HashMap<TaskId, Stack<'_>>> {
    // A CPU's first banner names the task that ran there until then.
    let mut running = HashMap::new();
    for line in lines.iter().rev() {
        if let Line::Event(Event::Switch { cpu, from, .. }) = line {
            running.insert(*cpu, from.pid);
        }
    }

    let mut stacks = HashMap::new();
    for (index, line) in lines.iter().enumerate() {
        let context = || format!("in the last of:\n{}", excerpt(&lines[..=index]));
        match line {
            Line::Event(Event::Switch { cpu, from, to }) => {
                let previous = running.insert(*cpu, to.pid);
                let follows = previous == Some(from.pid) && from.pid != to.pid;
                ensure!(follows, "a wrong banner {}", context());
            }
            Line::Event(Event::Call(call)) => {
                let task = TaskId::new(running.get(&call.cpu).copied().or(pid), call.cpu);
                let open = Vec::new();
                let stack = stacks.entry(task).or_insert(Stack { depth, open });
                stack.step(call).with_context(context)?;
            }
            _ => anyhow::bail!("a gap {}", context()),
        }
    }
    Ok(stacks)
}

fn excerpt(lines: &[Line<Event>]) -> String {
    let show = |line: &Line<Event>| match line {
        Line::Event(Event::Call(call)) => format!("{}) {call}  {:?}\n", call.cpu, call.duration),
        other => format!("{other:?}\n"),
    };
    lines[lines.len().saturating_sub(12)..]
        .iter()
        .map(show)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIGRATION: &str = concat!(
        " 0)               |  outer() {\n",
        " 0)   5.000 us    |    inner();\n",
        " 1)   9.000 us    |  } /* outer */\n",
    );

    fn check(text: &str) -> Result<()> {
        check_whole(&Trace::parse(text).unwrap(), 1)
    }

    #[test]
    fn a_task_is_followed_across_cpus() {
        check(MIGRATION).unwrap();
    }

    #[test]
    fn wrong_depths_names_durations_and_open_ends_are_found() {
        for (from, to) in [
            ("  inner", "inner"),
            ("/* outer", "/* inner"),
            ("9.000", "3.000"),
            ("} /* outer */", "  inner();"),
        ] {
            assert!(check(&MIGRATION.replace(from, to)).is_err(), "{to}");
        }
    }
}
