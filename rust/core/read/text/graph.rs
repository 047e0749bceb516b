// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `function_graph` tracer's lines.
//!
//! ```text
//!  1)               |  vfs_read() {
//!  1)   0.412 us    |    rw_verify_area();
//!  1) + 12.706 us   |  }
//! ```

use super::{
    arguments, delay_mark, module_suffix, name_with_module, output::digits, task_name, Names,
    Output, Style,
};
use crate::{
    config::options::{Options, TraceOption},
    read::trace_iter::TraceLine,
};
use core::fmt::Write;
use rftrace_format::{
    context::Context,
    errno::Errno,
    record::{Call, Outcome, ReturnAddress, Task},
};

const RULE: &[u8] = b" ------------------------------------------\n";
const TASK_WIDTH: usize = 14;
const TASK_NAME_BYTES: usize = 7;
const DURATION_DIGITS: usize = 7;

/// A return register, and how to show it.
#[derive(Clone, Copy)]
pub(super) enum Value {
    /// Shown as ftrace shows it.
    Raw(u64),
    /// Shown with the name of its error, and with a mark if a tree's error arose in this call.
    Annotated {
        register: u64,
        errno: Option<Errno>,
        is_origin: bool,
    },
}

impl Value {
    #[inline]
    pub(super) fn of(outcome: &Outcome, style: &Style) -> Option<Self> {
        let is_shown = style.options.has(TraceOption::GraphRetval);
        outcome.value.filter(|_| is_shown).map(Self::Raw)
    }
}

/// A line whose leading columns have been printed. Each method prints the rest.
pub(super) struct LinePrinter<'a, 'b> {
    out: &'a mut Output<'b>,
    options: Options,
    time: u64,
    return_address: Option<ReturnAddress>,
}

impl<'a, 'b> LinePrinter<'a, 'b> {
    #[inline(always)]
    pub(super) fn start(
        out: &'a mut Output<'b>,
        line: &TraceLine,
        style: &Style,
        nanoseconds: Option<u64>,
    ) -> Self {
        if let Some(previous) = &line.previous_task {
            banner(out, line, style, previous);
        }
        let options = style.options;
        if options.has(TraceOption::GraphAbstime)
            | options.has(TraceOption::GraphProc)
            | options.has(TraceOption::LatencyFormat)
        {
            optional_columns(out, line, style);
        } else if options.has(TraceOption::GraphCpu) {
            cpu(out, line, style);
        }
        if options.has(TraceOption::GraphDuration) {
            match nanoseconds {
                Some(nanoseconds) => {
                    duration(out, nanoseconds, options.has(TraceOption::GraphOverhead))
                }
                None => out.bytes(b"              "),
            }
            out.bytes(b"|  ");
        }
        Self {
            out,
            options,
            time: line.time,
            return_address: (line.return_address)
                .filter(|_| options.has(TraceOption::GraphRetaddr)),
        }
    }

    #[inline(always)]
    pub(super) fn open(mut self, call: Call, registers: &[u64], names: &mut impl Names) {
        self.call(call, registers, names);
        let Some(address) = self.return_address else {
            return self.out.bytes(b") {\n");
        };
        self.out.bytes(b") { /*");
        self.caller(address, names);
        self.out.bytes(b" */\n");
    }

    pub(super) fn backfilled(mut self, call: Call, names: &mut impl Names) {
        self.call(call, &[], names);
        self.out.bytes(b") { /* begun before the trace */\n");
    }

    #[inline(always)]
    pub(super) fn leaf(
        mut self,
        call: Call,
        registers: &[u64],
        value: Option<Value>,
        names: &mut impl Names,
    ) {
        self.call(call, registers, names);
        self.out.bytes(b");");
        if value.is_some() || self.return_address.is_some() {
            self.out.bytes(b" /*");
            if let Some(address) = self.return_address {
                self.caller(address, names);
            }
            value.into_iter().for_each(|value| self.value(value));
            self.out.bytes(b" */");
        }
        self.out.byte(b'\n');
    }

    pub(super) fn close(
        mut self,
        call: Call,
        value: Option<Value>,
        is_far: bool,
        names: &mut impl Names,
    ) {
        self.indent(call.depth);
        self.out.byte(b'}');
        if is_far || value.is_some() || self.options.has(TraceOption::GraphTail) {
            self.out.bytes(b" /* ");
            self.name(call, names);
            value.into_iter().for_each(|value| self.value(value));
            self.out.bytes(b" */");
        }
        self.out.byte(b'\n');
    }

    pub(super) fn comment(mut self, depth: u32, print: impl FnOnce(&mut Output<'_>)) {
        self.indent(depth);
        self.out.bytes(b"/* ");
        print(self.out);
        self.out.bytes(b" */\n");
    }

    #[inline]
    fn call(&mut self, call: Call, registers: &[u64], names: &mut impl Names) {
        self.indent(call.depth);
        self.name(call, names);
        self.out.byte(b'(');
        if self.options.has(TraceOption::GraphArguments) {
            arguments(self.out, registers);
        }
    }

    #[inline(always)]
    fn indent(&mut self, depth: u32) {
        self.out.repeat(b' ', (depth as usize).saturating_mul(2));
    }

    fn name(&mut self, call: Call, names: &mut impl Names) {
        let name = names.function(call.function, self.time);
        name_with_module(self.out, name.symbol, name.module);
    }

    /// Prints a return address as the kernel's `%pS` does.
    #[inline(never)]
    fn caller(&mut self, address: ReturnAddress, names: &mut impl Names) {
        let name = names.name(address.address(), self.time);
        self.out.bytes(b" <-");
        self.out.escaped(name.symbol);
        if name.size != 0 {
            // An `Output` never fails.
            let _ = write!(self.out, "+{:#x}/{:#x}", name.offset, name.size);
        }
        module_suffix(self.out, name.module);
    }

    /// Prints a return value: in decimal if it looks like an error, else in hexadecimal.
    fn value(&mut self, value: Value) {
        let (register, errno) = match value {
            Value::Raw(register) => {
                let is_extended = matches!(register >> 32, 0 | 0xffff_ffff);
                (register, Errno::in_value(register).filter(|_| is_extended))
            }
            Value::Annotated {
                register, errno, ..
            } => (register, errno),
        };
        // An `Output` never fails.
        let _ = match errno.filter(|_| !self.options.has(TraceOption::GraphRetvalHex)) {
            Some(_) => write!(self.out, " ret={}", register as i32),
            None => write!(self.out, " ret={register:#x}"),
        };
        if let (Value::Annotated { .. }, Some(errno)) = (value, errno) {
            let _ = errno.name().map(|name| write!(self.out, " {name}"));
        }
        if let Value::Annotated {
            is_origin: true, ..
        } = value
        {
            self.out.bytes(b" <-- error origin");
        }
    }
}

/// Prints the columns before the duration, when some that are off by default are on.
#[inline(never)]
fn optional_columns(out: &mut Output<'_>, line: &TraceLine, style: &Style) {
    let options = style.options;
    if options.has(TraceOption::GraphAbstime) {
        // Here ftrace rounds down.
        out.seconds(line.time.saturating_sub(line.time % 1000));
        out.bytes(b" |  ");
    }
    if options.has(TraceOption::GraphCpu) {
        cpu(out, line, style);
    }
    if options.has(TraceOption::GraphProc) {
        task(out, &line.task);
        out.bytes(b" | ");
    }
    if options.has(TraceOption::LatencyFormat) {
        out.byte(b' ');
        out.bytes(&line.call_context.map_or(*b"?????", Context::column));
        out.bytes(b" | ");
    }
}

/// Prints the lines that announce a change of task on a CPU.
#[cold]
fn banner(out: &mut Output<'_>, line: &TraceLine, style: &Style, previous: &Task) {
    out.bytes(RULE);
    cpu(out, line, style);
    task(out, previous);
    out.bytes(b" => ");
    task(out, &line.task);
    out.byte(b'\n');
    out.bytes(RULE);
    out.byte(b'\n');
}

#[inline(always)]
fn cpu(out: &mut Output<'_>, line: &TraceLine, style: &Style) {
    match (u8::try_from(line.cpu), style.last_cpu) {
        (Ok(cpu @ ..10), ..10) => out.bytes(&[b' ', b'0' | cpu, b')', b' ']),
        _ => wide_cpu(out, line, style),
    }
}

#[inline(never)]
fn wide_cpu(out: &mut Output<'_>, line: &TraceLine, style: &Style) {
    out.byte(b' ');
    out.number(line.cpu.into(), digits(style.last_cpu.into()), b' ');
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
fn duration(out: &mut Output<'_>, nanoseconds: u64, is_marked: bool) {
    let mark = if is_marked {
        delay_mark(nanoseconds)
    } else {
        b' '
    };
    out.bytes(&[mark, b' ']);

    let start = out.written();
    match nanoseconds {
        ..10_000_000 => out.thousandths(nanoseconds),
        _ => long_duration(out, nanoseconds),
    }
    let length = out.written().saturating_sub(start);
    out.bytes(b" us ");
    out.repeat(b' ', (DURATION_DIGITS + 1).saturating_sub(length));
}

#[cold]
fn long_duration(out: &mut Output<'_>, nanoseconds: u64) {
    let (whole, fraction) = (nanoseconds / 1000, nanoseconds % 1000);
    out.number(whole, 0, b' ');
    let (fraction, width) = match DURATION_DIGITS.saturating_sub(digits(whole)) {
        0 => return,
        1 => (fraction / 100, 1),
        _ => (fraction / 10, 2),
    };
    out.byte(b'.');
    out.number(fraction, width, b'0');
}
