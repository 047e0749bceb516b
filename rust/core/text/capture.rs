// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `capture` tracer's trees.
//!
//! ```text
//! # capture cat-112 at 12.345678: vfs_read took 12706 ns in 2 calls, error EINVAL from rw_verify_area
//!  1)               |  vfs_read() {
//!  1)   0.412 us    |    rw_verify_area(); /* ret=-22 EINVAL <-- error origin */
//!  1) + 12.706 us   |  } /* vfs_read ret=-22 EINVAL */
//! ```

use super::{
    graph::{Line, Value},
    name_with_module, task_name, Names, Output, Seconds, Style,
};
use crate::{
    record::Call,
    table::function_address,
    timeline::Row,
    tree::{Captured, Step},
};
use core::fmt::Write;

pub(super) fn heading(
    out: &mut Output<'_>,
    row: &Row,
    root: &Captured,
    (calls, omitted): (u64, u64),
    origin: Option<Captured>,
    names: &mut impl Names,
) {
    let mut function = |out: &mut Output<'_>, call: &Captured| {
        let name = names.name(function_address(call.function), row.time);
        name_with_module(out, name.symbol, name.module);
    };
    out.bytes(b"# capture ");
    out.bytes(task_name(&row.task, usize::MAX, &mut [0; 64]));
    // An `Output` never fails.
    let _ = write!(out, "-{} at {}: ", row.task.pid, Seconds(row.time));
    function(out, root);
    let plural = if calls == 1 { "" } else { "s" };
    let _ = write!(out, " took {} ns in {calls} call{plural}", root.duration);
    if omitted > 0 {
        let _ = write!(out, ", incomplete: no room for {omitted} more");
    }
    if let Some(errno) = root.errno() {
        let _ = match errno.name() {
            Some(name) => write!(out, ", error {name}"),
            None => write!(out, ", error {}", errno.number()),
        };
    }
    if let Some(origin) = origin {
        out.bytes(b" from ");
        function(out, &origin);
    }
    out.byte(b'\n');
}

pub(super) fn step(
    out: &mut Output<'_>,
    row: &Row,
    style: &Style,
    (step, is_origin): (Step, bool),
    registers: &[u64],
    names: &mut impl Names,
) {
    let (Step::Open(captured)
    | Step::Leaf(captured)
    | Step::Omitted(captured)
    | Step::Close(captured)) = step;
    let call = Call {
        function: captured.function,
        depth: captured.depth,
    };
    let value = captured.value.map(if is_origin {
        Value::Origin
    } else {
        Value::Named
    });
    let duration = matches!(step, Step::Leaf(_) | Step::Close(_)).then_some(captured.duration);
    let line = Line::start(out, row, style, duration);
    match step {
        Step::Open(_) => line.open(call, registers, names),
        Step::Leaf(_) => line.leaf(call, registers, value, names),
        Step::Omitted(_) => line.comment(
            call.depth.saturating_add(1),
            format_args!("no room for {} more calls", captured.omitted),
        ),
        Step::Close(_) => line.close(call, value, true, names),
    }
}
