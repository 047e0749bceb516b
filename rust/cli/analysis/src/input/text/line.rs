// SPDX-License-Identifier: MIT OR Apache-2.0

//! One line of function_graph text. Each column may be there or not.
//!
//! ```text
//!   81.250113 |   1)    cat-123     |  d..1. | + 12.706 us   |    } /* vfs_read ret=0x2 */
//!      time     CPU      task          flags     duration       two spaces for each level
//! ```

use crate::show::scaled;

/// The columns to the left of the call.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Columns<'a> {
    pub(super) time: Option<u64>,
    pub(super) cpu: Option<u32>,
    pub(super) task: Option<TaskName<'a>>,
    pub(super) duration: Option<u64>,
    /// How many spaces follow the last column.
    pub(super) indent: usize,
}

pub(super) type TaskName<'a> = (&'a str, u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Body<'a> {
    Open {
        name: &'a str,
        arguments: &'a str,
        is_backfilled: bool,
    },
    Leaf {
        name: &'a str,
        arguments: &'a str,
        value: Option<u64>,
    },
    Close {
        name: Option<&'a str>,
        value: Option<u64>,
    },
    Comment(&'a str),
    /// A call that the `function` tracer has seen.
    Function {
        name: &'a str,
        arguments: &'a str,
        caller: Option<&'a str>,
    },
    /// The functions on the stack, each after [`FRAME`](super::flat::FRAME).
    Stack(&'a str),
}

impl Body<'_> {
    /// Whether it is a call that began before the trace.
    pub(super) fn is_backfilled(self) -> bool {
        matches!(self, Self::Open { is_backfilled, .. } if is_backfilled)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Line<'a> {
    Call(Columns<'a>, Body<'a>),
    Switch {
        cpu: u32,
        from: TaskName<'a>,
        to: TaskName<'a>,
    },
    Lost {
        cpu: u32,
        events: u64,
    },
    Skipped {
        cpu: u32,
        calls: u64,
    },
    /// Lines of a dump are missing here.
    Gap,
    /// A header, a rule, a count of overruns or the arrow of an interrupt.
    Decoration,
}

pub(super) fn parse(line: &str) -> Option<Line<'_>> {
    let line = line.trim_start_matches('\u{feff}').trim_end();
    if let Some(line) = call(line).or_else(|| switch(line)).or_else(|| lost(line)) {
        return Some(line);
    }
    let is_decoration = line.trim_start().starts_with('#')
        || line.trim_start().bytes().all(|byte| byte == b'-')
        || line.contains("==========")
        || line.trim_start().starts_with("(Overruns: ")
        || line.starts_with("cpus=");
    is_decoration.then_some(Line::Decoration)
}

fn call(line: &str) -> Option<Line<'_>> {
    let mut columns = Columns::default();
    let mut rest = report_prefix(line, &mut columns).unwrap_or(line);
    loop {
        if let Some((cpu, after)) = cpu(rest).filter(|_| columns.cpu.is_none()) {
            (columns.cpu, rest) = (Some(cpu), after);
        }
        // A task's name can contain `|`, so try each bar as the column's end.
        let mut bars = rest.match_indices('|').take(8);
        match bars.find(|&(at, _)| column(rest[..at].trim(), &mut columns)) {
            Some((at, _)) => rest = &rest[at + 1..],
            None => break,
        }
    }
    let text = rest.trim_start();
    columns.indent = rest.len() - text.len();
    Some(Line::Call(columns, body(text)?))
}

/// `trace-cmd report` has columns of its own: `cat-123 [001] 81.250113: funcgraph_entry:`.
fn report_prefix<'a>(line: &'a str, columns: &mut Columns<'a>) -> Option<&'a str> {
    let (prefix, rest) = line.split_once(": funcgraph_")?;
    let (name, prefix) = prefix.rsplit_once('[')?;
    let (cpu, prefix) = prefix.split_once(']')?;
    let rest = rest.split_once(':')?.1;
    columns.time = Some(scaled(prefix.rsplit(' ').next()?, 1_000_000_000)?);
    (columns.cpu, columns.task) = (cpu.parse().ok(), task(name));
    Some(rest)
}

/// Takes the text of a column, if it is one.
fn column<'a>(text: &'a str, columns: &mut Columns<'a>) -> bool {
    let microseconds = text.strip_suffix(" us").and_then(|number| {
        scaled(
            number.trim_start_matches(['+', '!', '#', '*', '@', '$', ' ']),
            1000,
        )
    });
    // The time since the start has no decimals, like a duration of a second, but is never last.
    if let Some(time) = microseconds.filter(|&it| it < 1_000_000_000 && !text.contains('.')) {
        columns.time = columns.time.or(Some(time));
    } else if let Some(duration) = microseconds {
        columns.time = columns.time.or(columns.duration.replace(duration));
    } else if let Some(time) = scaled(text, 1_000_000_000).filter(|_| text.contains('.')) {
        columns.time = Some(time);
    } else if let Some(task) = task(text).filter(|_| columns.task.is_none() && text.len() < 32) {
        columns.task = Some(task);
    } else {
        let is_flag = |byte: u8| byte == b'.' || byte.is_ascii_alphanumeric();
        if !(text.is_empty() || (matches!(text.len(), 4 | 5) && text.bytes().all(is_flag))) {
            return false;
        }
    }
    if microseconds.is_none() {
        columns.time = columns.time.or(columns.duration.take());
    }
    true
}

fn cpu(text: &str) -> Option<(u32, &str)> {
    let text = text.trim_start();
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit())?);
    Some((number.parse().ok()?, rest.strip_prefix(')')?))
}

pub(super) fn task(text: &str) -> Option<TaskName<'_>> {
    let (name, pid) = text.trim().rsplit_once('-')?;
    Some((name, pid.parse().ok()?)).filter(|_| !name.contains("/*"))
}

fn body(text: &str) -> Option<Body<'_>> {
    let (code, comment) = match text.split_once("/*") {
        Some(("", marker)) => ("", marker.trim_end_matches("*/").trim()),
        // A captured call's line can have more comments after the first.
        Some((code, comments)) => {
            let first = comments.split_once("*/").map_or(comments, |it| it.0);
            (code.trim_end(), first.trim())
        }
        None => (text, ""),
    };
    // The value has stood as `ret=0x0` and as `= 0x0`, and trace-cmd has it in parentheses.
    let (before, value) = match comment.rsplit_once('=') {
        Some((before, value)) => (before.strip_suffix("ret").unwrap_or(before), number(value)),
        None => (comment, None),
    };
    let (code, value) = match code.rsplit_once(" (ret=") {
        Some((code, value)) => (code, number(value.trim_end_matches(')'))),
        None => (code, value),
    };
    if code.is_empty() {
        return text.starts_with("/*").then_some(Body::Comment(comment));
    }
    if code == "}" {
        let name = Some(before.trim()).filter(|name| !name.is_empty());
        return Some(Body::Close { name, value });
    }
    let (name, rest) = code.split_once('(')?;
    let (arguments, end) = rest.rsplit_once(')')?;
    let bare = name.split_once(" [").map_or(name, |(bare, _)| bare);
    match end.trim() {
        _ if bare.is_empty() || bare.contains([' ', '|']) => None,
        "{" => Some(Body::Open {
            name,
            arguments,
            is_backfilled: comment == "begun before the trace",
        }),
        ";" => Some(Body::Leaf {
            name,
            arguments,
            value,
        }),
        _ => None,
    }
}

/// In a captured tree, an error's name follows the number.
fn number(text: &str) -> Option<u64> {
    let text = text.split_whitespace().next()?;
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse::<i64>().ok().map(|number| number as u64),
    }
}

fn switch(line: &str) -> Option<Line<'_>> {
    let (cpu, rest) = cpu(line)?;
    let (from, to) = rest.split_once(" => ")?;
    Some(Line::Switch {
        cpu,
        from: task(from)?,
        to: task(to)?,
    })
}

/// `CPU:1 [LOST 20 EVENTS]`, from trace-cmd `CPU:1 [20 EVENTS DROPPED]`, or from rftrace
/// `CPU:1 [SKIPPED 12 CALLS: ...]` and `CPU:1 [LOST THE BEGINNING OF A TREE]`. The count may be unknown.
fn lost(line: &str) -> Option<Line<'_>> {
    let (cpu, rest) = line.trim_start().strip_prefix("CPU:")?.split_once(" [")?;
    let cpu = cpu.parse().ok()?;
    let count = rest
        .split(' ')
        .find_map(|word| word.parse().ok())
        .unwrap_or(1);
    if rest.starts_with("SKIPPED ") {
        return Some(Line::Skipped { cpu, calls: count });
    }
    (rest.starts_with("LOST ") || rest.contains("EVENTS"))
        .then_some(Line::Lost { cpu, events: count })
}
