// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `function` tracer's line.
//!
//! ```text
//!              cat-112     [001] d..1.    12.345678: mutex_unlock <-pipe_read
//! ```

use super::{output::digits, task_name, Names, Output};
use crate::{
    record::Hit,
    table::{caller_address, function_address},
    timeline::Row,
};

const NAME_WIDTH: usize = 16;
const PID_WIDTH: usize = 7;

pub(super) fn line(out: &mut Output<'_>, row: &Row, hit: &Hit, names: &mut impl Names) {
    let mut buffer = [0; 64];
    let name = task_name(&row.task, NAME_WIDTH, &mut buffer);
    out.repeat(b' ', NAME_WIDTH.saturating_sub(name.len()));
    out.bytes(name);
    out.byte(b'-');
    let pid = u64::from(row.task.pid);
    out.number(pid, 0, b' ');
    out.repeat(b' ', PID_WIDTH.saturating_sub(digits(pid)));

    out.bytes(b" [");
    out.number(row.cpu.into(), 3, b'0');
    out.bytes(b"] ");
    out.bytes(&hit.context.column());
    out.byte(b' ');
    out.seconds(row.time);
    out.bytes(b": ");

    out.escaped(names.name(function_address(hit.function), row.time).symbol);
    if let Some(caller) = caller_address(hit.caller) {
        out.bytes(b" <-");
        out.escaped(names.name(caller, row.time).symbol);
    }
    out.byte(b'\n');
}
