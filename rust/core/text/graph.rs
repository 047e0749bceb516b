// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `function_graph` tracer's lines.
//!
//! ```text
//!  1)               |  vfs_read() {
//!  1)   0.412 us    |    rw_verify_area();
//!  1) + 12.706 us   |  }
//! ```

use super::{name_with_module, output::digits, task_name, Names, Output, Style};
use crate::{
    record::{Call, Task},
    table::function_address,
    timeline::Row,
};

const RULE: &[u8] = b" ------------------------------------------\n";
const TASK_WIDTH: usize = 14;
const TASK_NAME_BYTES: usize = 7;
const DURATION_DIGITS: usize = 7;

/// The mark for a duration above so many nanoseconds.
const OVERHEAD_MARKS: [(u64, u8); 6] = [
    (1_000_000_000, b'$'),
    (100_000_000, b'@'),
    (10_000_000, b'*'),
    (1_000_000, b'#'),
    (100_000, b'!'),
    (10_000, b'+'),
];

/// A line whose columns have been printed, and whose call comes next.
pub(super) struct Line<'a, 'b> {
    out: &'a mut Output<'b>,
    time: u64,
}

impl<'a, 'b> Line<'a, 'b> {
    pub(super) fn start(
        out: &'a mut Output<'b>,
        row: &Row,
        style: &Style,
        nanoseconds: Option<u64>,
    ) -> Self {
        if let Some(previous) = &row.previous_task {
            out.bytes(RULE);
            cpu(out, row, style);
            task(out, previous);
            out.bytes(b" => ");
            task(out, &row.task);
            out.byte(b'\n');
            out.bytes(RULE);
            out.byte(b'\n');
        }
        cpu(out, row, style);
        match nanoseconds {
            Some(nanoseconds) => duration(out, nanoseconds),
            None => out.bytes(b"              "),
        }
        out.bytes(b"|  ");
        Self {
            out,
            time: row.time,
        }
    }

    pub(super) fn open(mut self, call: Call, names: &mut impl Names) {
        self.indent(call);
        self.name(call, names);
        self.out.bytes(b"() {\n");
    }

    pub(super) fn leaf(mut self, call: Call, names: &mut impl Names) {
        self.indent(call);
        self.name(call, names);
        self.out.bytes(b"();\n");
    }

    pub(super) fn close(mut self, call: Call, is_named: bool, names: &mut impl Names) {
        self.indent(call);
        self.out.byte(b'}');
        if is_named {
            self.out.bytes(b" /* ");
            self.name(call, names);
            self.out.bytes(b" */");
        }
        self.out.byte(b'\n');
    }

    fn indent(&mut self, call: Call) {
        self.out
            .repeat(b' ', (call.depth as usize).saturating_mul(2));
    }

    fn name(&mut self, call: Call, names: &mut impl Names) {
        let name = names.name(function_address(call.function), self.time);
        name_with_module(self.out, name);
    }
}

fn cpu(out: &mut Output<'_>, row: &Row, style: &Style) {
    out.byte(b' ');
    out.number(row.cpu.into(), digits(style.last_cpu.into()), b' ');
    out.bytes(b") ");
}

/// Prints `name-pid`, centred.
fn task(out: &mut Output<'_>, task: &Task) {
    let mut buffer = [0; 64];
    let name = task_name(task, TASK_NAME_BYTES, &mut buffer);
    let spare = (TASK_WIDTH - 1)
        .saturating_sub(name.len())
        .saturating_sub(digits(task.pid.into()));
    out.repeat(b' ', spare / 2);
    out.bytes(name);
    out.byte(b'-');
    out.number(task.pid.into(), 0, b' ');
    out.repeat(b' ', spare.div_ceil(2));
}

/// Prints the overhead mark, then microseconds with as many decimals as fit.
fn duration(out: &mut Output<'_>, nanoseconds: u64) {
    let mark = OVERHEAD_MARKS
        .iter()
        .find(|(limit, _)| nanoseconds > *limit);
    out.bytes(&[mark.map_or(b' ', |&(_, mark)| mark), b' ']);

    let start = out.written();
    let (whole, fraction) = (nanoseconds / 1000, nanoseconds % 1000);
    out.number(whole, 0, b' ');
    let decimals = match DURATION_DIGITS.saturating_sub(digits(whole)) {
        0 => None,
        1 => Some((fraction / 100, 1)),
        2 => Some((fraction / 10, 2)),
        _ => Some((fraction, 3)),
    };
    if let Some((fraction, width)) = decimals {
        out.byte(b'.');
        out.number(fraction, width, b'0');
    }
    let length = out.written().saturating_sub(start);
    out.bytes(b" us ");
    out.repeat(b' ', (DURATION_DIGITS + 1).saturating_sub(length));
}
