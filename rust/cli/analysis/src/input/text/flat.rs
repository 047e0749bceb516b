// SPDX-License-Identifier: MIT OR Apache-2.0

//! One line of the `function` tracer's text, as a dump has it.
//!
//! ```text
//!     cat-112     [001] d..1.    12.345678: mutex_unlock <-pipe_read
//!      task        CPU  flags      time       function     caller
//! ```

use super::line::{task, Body, Columns, Line};
use crate::show::scaled;

/// What follows the columns of a stack trace, and what precedes each of its functions.
pub(super) const STACK: &str = "<stack trace>";
pub(super) const FRAME: &str = " => ";

/// A task's name has at most 15 bytes, of up to four characters each once they are escaped.
const MAX_TASK_BYTES: usize = 72;

pub(super) fn parse(line: &str) -> Option<Line<'_>> {
    // A task's name can contain the bracket too.
    let mut brackets = line
        .match_indices(" [")
        .take_while(|it| it.0 < MAX_TASK_BYTES);
    brackets.find_map(|(at, _)| {
        let (cpu, rest) = line[at + 2..].split_once("] ")?;
        let (time, text) = rest.split_once(' ')?.1.split_once(": ")?;
        let columns = Columns {
            time: Some(scaled(time.trim(), 1_000_000_000)?),
            cpu: Some(cpu.parse().ok()?),
            task: Some(task(&line[..at]).filter(|(name, _)| !name.contains(" | "))?),
            ..Columns::default()
        };
        Some(Line::Call(columns, body(text)?))
    })
}

fn body(text: &str) -> Option<Body<'_>> {
    if let Some(frames) = text.strip_prefix(STACK) {
        return Some(Body::Stack(frames));
    }
    match text.split_once(": ") {
        Some(("tracing_mark_write", marker)) => return Some(Body::Comment(marker)),
        Some((event, _)) if is_name(event) => return Some(Body::Comment(text)),
        _ => {}
    }
    let (call, caller) = match text.split_once(" <-") {
        Some((call, caller)) => (call, Some(caller)),
        None => (text, None),
    };
    let (name, arguments) = match call.split_once('(') {
        Some((name, rest)) => (name, rest.strip_suffix(')')?),
        None => (call, ""),
    };
    (is_name(name) && caller.is_none_or(is_name)).then_some(Body::Function {
        name,
        arguments,
        caller,
    })
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && !text.contains([' ', '"', '['])
}
