// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The text of `trace`, in ftrace's layouts.

pub mod call_graph;
mod capture;
pub mod dump;
mod event;
mod flat;
mod graph;
mod header;
mod output;
pub mod tiers;

pub use header::{stats, Header, Layout};
pub use output::Output;

use crate::{
    config::options::Options,
    read::trace_iter::{LineKind, TraceLine},
    symbols::section::Name,
};
use core::fmt::Write;
use rftrace_format::{
    address::TextBase,
    context::Context,
    record::{FunctionId, Task},
};

/// Room for a line with two of the longest names, or with the longest path or mask.
pub const MAX_LINE_BYTES: usize = 8 * 1024;

/// Room for the text of any [`TraceLine`]: the longest marker with every byte escaped, or a stack
/// of the longest names.
pub const MAX_TRACE_LINE_BYTES: usize = 64 * 1024;

/// Resolves addresses to names.
pub trait Names {
    /// The name of the code that was at `address` at `time`.
    fn name(&mut self, address: u64, time: u64) -> Name<'_>;

    /// What turns an id into an address.
    fn text_base(&self) -> TextBase;

    /// The name of the function that had `id` at `time`.
    #[inline(always)]
    fn function(&mut self, id: FunctionId, time: u64) -> Name<'_> {
        self.name(self.text_base().function_address(id), time)
    }
}

/// The settings that the text depends on.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// The greatest number that a CPU can have.
    pub last_cpu: u16,
    /// The tracer's layout, which the header, markers and trace events follow.
    pub layout: Layout,
    /// The options.
    pub options: Options,
    /// When the trace was last cleared. `latency-format` shows times since then.
    pub cleared_at: u64,
}

/// Prints one line of the trace, given its payload.
pub fn line(
    out: &mut Output<'_>,
    line: &TraceLine,
    payload: &[u64],
    style: &Style,
    names: &mut impl Names,
) {
    let cpu = line.cpu;
    match line.kind {
        // An `Output` never fails.
        LineKind::Lost(count) => _ = writeln!(out, "CPU:{cpu} [LOST {count} EVENTS]"),
        LineKind::Skipped(count) => {
            _ = writeln!(out, "CPU:{cpu} [SKIPPED {count} CALLS: RETURN STACK FULL]");
        }
        LineKind::Function(event) => flat::LinePrinter::start(out, line, style, event.context)
            .call(&event, payload, None, names),
        LineKind::Repeated(event, count, time) => {
            let first = TraceLine {
                next_time: time,
                ..*line
            };
            for (line, repeats) in [(first, None), (TraceLine { time, ..*line }, Some(count))] {
                flat::LinePrinter::start(out, &line, style, event.context)
                    .call(&event, payload, repeats, names);
            }
        }
        LineKind::Stack(context) => {
            flat::LinePrinter::start(out, line, style, context).stack(payload, names)
        }
        LineKind::Marker {
            context,
            length,
            depth,
        } => message(out, line, style, context, depth, |out| {
            if style.layout == Layout::Flat {
                out.bytes(b"tracing_mark_write: ");
            }
            marker_text(out, payload, length)
        }),
        LineKind::TraceEvent { context, id, depth } => {
            message(out, line, style, context, depth, |out| {
                event::print(out, id, payload, line.time, names)
            })
        }
        LineKind::Open(call) => {
            graph::LinePrinter::start(out, line, style, None).open(call, payload, names)
        }
        LineKind::Backfilled(call) => {
            graph::LinePrinter::start(out, line, style, None).backfilled(call, names)
        }
        LineKind::Leaf(call, outcome) => {
            let printer = graph::LinePrinter::start(out, line, style, outcome.duration);
            printer.leaf(call, payload, graph::Value::of(&outcome, style), names);
        }
        LineKind::Close {
            call,
            outcome,
            is_far,
        } => {
            let printer = graph::LinePrinter::start(out, line, style, outcome.duration);
            printer.close(call, graph::Value::of(&outcome, style), is_far, names);
        }
        LineKind::Capture(heading) => capture::heading(out, line, &heading, names),
        LineKind::Captured(step, annotation) => {
            capture::step(out, line, style, step, annotation, payload, names)
        }
        LineKind::Fragment => _ = writeln!(out, "CPU:{cpu} [LOST THE BEGINNING OF A TREE]"),
    }
}

/// Prints a line that any tracer can have. In a call graph it is a comment, inside `depth` calls.
#[inline(never)]
fn message(
    out: &mut Output<'_>,
    line: &TraceLine,
    style: &Style,
    context: Context,
    depth: u32,
    print: impl FnOnce(&mut Output<'_>),
) {
    match style.layout {
        Layout::Flat => flat::LinePrinter::start(out, line, style, context).message(print),
        Layout::Graph => {
            let line = TraceLine {
                call_context: Some(context),
                ..*line
            };
            // ftrace does not indent inside an outermost call either.
            let depth = if depth > 1 { depth } else { 0 };
            graph::LinePrinter::start(out, &line, style, None).comment(depth, print)
        }
    }
}

/// The mark for a duration, or for the delay until the next line.
#[inline(always)]
fn delay_mark(nanoseconds: u64) -> u8 {
    const MARKS: [(u64, u8); 6] = [
        (10_000, b'+'),
        (100_000, b'!'),
        (1_000_000, b'#'),
        (10_000_000, b'*'),
        (100_000_000, b'@'),
        (1_000_000_000, b'$'),
    ];
    let exceeded = MARKS.iter().take_while(|(limit, _)| nanoseconds > *limit);
    exceeded.last().map_or(b' ', |&(_, mark)| mark)
}

/// Nanoseconds, printed as seconds with six decimals. It takes a width.
pub struct Seconds(pub u64);

impl core::fmt::Display for Seconds {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        let (microseconds, width) = (self.0 / 1000, f.width().unwrap_or(0).saturating_sub(7));
        let (whole, fraction) = (microseconds / 1_000_000, microseconds % 1_000_000);
        write!(f, "{whole:width$}.{fraction:06}")
    }
}

/// Prints a name as the kernel's `%ps` does.
#[inline(always)]
pub fn name_with_module(out: &mut Output<'_>, symbol: &[u8], module: &[u8]) {
    out.escaped(symbol);
    module_suffix(out, module);
}

/// Prints argument registers, without their brackets.
#[inline]
fn arguments(out: &mut Output<'_>, registers: &[u64]) {
    for (index, register) in registers.iter().enumerate() {
        let separator = if index == 0 { "" } else { ", " };
        let _ = write!(out, "{separator}{register:#x}");
    }
}

#[inline(always)]
fn module_suffix(out: &mut Output<'_>, module: &[u8]) {
    if !module.is_empty() {
        out.bytes(b" [");
        out.escaped(module);
        out.byte(b']');
    }
}

/// Prints the first `length` bytes of `words`, less a last newline.
fn marker_text(out: &mut Output<'_>, words: &[u64], length: u16) {
    let bytes = words
        .iter()
        .flat_map(|word| word.to_le_bytes())
        .take(length.into());
    let ends_line = bytes.clone().last() == Some(b'\n');
    let mut bytes = bytes
        .take(length.saturating_sub(ends_line.into()).into())
        .peekable();
    // Escape one character at a time, so that a UTF-8 sequence across two words stays whole.
    while let Some(first) = bytes.next() {
        let mut character = [first, 0, 0, 0];
        let mut length = 1_usize;
        for slot in character.iter_mut().skip(1) {
            if let Some(continuation) = bytes.next_if(|byte| byte & 0xc0 == 0x80) {
                (*slot, length) = (continuation, length.saturating_add(1));
            }
        }
        out.escaped(character.get(..length).unwrap_or_default());
    }
}

/// Prints at most `limit` bytes of a task's name into `buffer`, and returns the text.
fn task_name<'a>(task: &Task, limit: usize, buffer: &'a mut [u8; 64]) -> &'a [u8] {
    let bytes = task.name_bytes();
    let name = match task.pid {
        0 => b"<idle>",
        _ => bytes.split(|&byte| byte == 0).next().unwrap_or_default(),
    };
    let mut out = Output::new(buffer);
    out.escaped(name.get(..limit).unwrap_or(name));
    out.into_written()
}
