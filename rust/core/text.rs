// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The text of `trace`, in ftrace's layouts.

mod function;
mod graph;
mod header;
mod output;

pub use header::{header, stats, Layout};
pub use output::Output;

use crate::{
    record::Task,
    table::Name,
    timeline::{Row, RowKind},
};
use core::fmt::Write;

/// No row's text is longer, even with the longest names, all escaped.
pub const MAX_ROW_BYTES: usize = 8192;

/// Knows what lay at an address.
pub trait Names {
    /// The name of the code that was at `address` at `time`.
    fn name(&mut self, address: u64, time: u64) -> Name<'_>;
}

/// What the text depends on besides the rows.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    /// The greatest number that a CPU can have.
    pub last_cpu: u16,
}

/// Prints one row: a line, after a banner if the task has changed.
pub fn row(out: &mut Output<'_>, row: &Row, style: &Style, names: &mut impl Names) {
    let cpu = row.cpu;
    // An `Output` never fails.
    let _ = match row.kind {
        RowKind::Lost(count) => writeln!(out, "CPU:{cpu} [LOST {count} EVENTS]"),
        RowKind::Skipped(count) => {
            writeln!(out, "CPU:{cpu} [SKIPPED {count} CALLS: RETURN STACK FULL]")
        }
        RowKind::Function(hit) => return function::line(out, row, &hit, names),
        RowKind::Open(call) => return graph::Line::start(out, row, style, None).open(call, names),
        RowKind::Leaf(call, duration) => {
            return graph::Line::start(out, row, style, Some(duration)).leaf(call, names);
        }
        RowKind::Close {
            call,
            duration,
            is_far,
        } => return graph::Line::start(out, row, style, duration).close(call, is_far, names),
    };
}

/// Prints a name as the kernel's `%ps` does.
pub fn name_with_module(out: &mut Output<'_>, name: Name<'_>) {
    out.escaped(name.symbol);
    if !name.module.is_empty() {
        out.bytes(b" [");
        out.escaped(name.module);
        out.byte(b']');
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
