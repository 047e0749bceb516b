// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Flat`] prints a line for each call, in order of time across all tasks.

use crate::{
    backtrace::Backtraces,
    calls::{Arguments, CallEnd, EndReason, InstantEvent, OpenCall, TaskContext, Visitor},
    describe::{arguments, comment, still_running},
    input::{Input, Summary},
    names::{file_and_line, FunctionRef},
    output::Output,
    show::{escaped, loss, Time},
};
use anyhow::Result;
use std::{fmt::Write, io};

pub(super) fn write(input: &Input, output: Output) -> Result<Summary> {
    let mut flat = Flat {
        output,
        backtraces: Backtraces::default(),
        line: String::new(),
    };
    let summary = input.read(&mut flat)?;
    flat.output.put(flat.backtraces.text.as_bytes());
    if let Some(hint) = summary.names.missing_lines() {
        flat.output.put(format!("# {hint}\n").as_bytes());
    }
    flat.output.finish()?;
    Ok(summary)
}

struct Flat<'a> {
    output: Output<'a>,
    backtraces: Backtraces,
    /// Kept for its memory.
    line: String,
}

impl Flat<'_> {
    fn line(&mut self, cx: TaskContext, time: u64, add_text: impl FnOnce(&mut String)) {
        self.line.clear();
        // Writing to a string cannot fail.
        let _ = write!(self.line, "{} {:>20}  ", Time(time), cx.task.label());
        add_text(&mut self.line);
        self.line.push('\n');
        self.output.put(self.line.as_bytes());
    }

    fn comment(&mut self, cx: TaskContext, time: u64, comment: &str) {
        self.line(cx, time, |text| text.extend(["/* ", comment, " */"]));
    }

    fn call(
        &mut self,
        cx: TaskContext,
        time: u64,
        callee: FunctionRef,
        caller: Option<FunctionRef>,
        given: Arguments,
    ) {
        let TaskContext { names, .. } = cx;
        let (function, site) = (names.function(callee.function), names.site(callee.site));
        let arguments = arguments(names, callee, given);
        let place = names.shown_site(callee, caller);
        let (caller, source) = match &site.called_from {
            Some(call) => (Some(escaped(names.shown(&call.function))), &call.source),
            None => (
                caller.map(|it| (*names.function(it.function).label).into()),
                &function.identity.source,
            ),
        };
        self.line(cx, time, |text| {
            text.push_str(&function.label);
            if !arguments.is_empty() {
                text.extend(["(", &arguments, ")"]);
            }
            if let Some(caller) = caller {
                text.extend([" <- ", &caller]);
            }
            if let Some(place) = place {
                text.extend(["  ", &place.place()]);
            } else if let Some(source) = source {
                text.extend(["  ", &file_and_line(source)]);
            }
        });
    }
}

impl Visitor for Flat<'_> {
    const NEEDS_ORDER: bool = true;

    fn names_tasks(&self) -> bool {
        true
    }

    fn enter(
        &mut self,
        cx: TaskContext,
        frame: &mut OpenCall,
        parent: Option<&OpenCall>,
        given: Arguments,
    ) {
        if !frame.is_backfilled {
            self.call(cx, frame.start, frame.func, parent.map(|it| it.func), given);
        }
    }

    fn leave(
        &mut self,
        cx: TaskContext,
        frame: &OpenCall,
        parent: Option<&OpenCall>,
        ending: &CallEnd,
    ) {
        self.backtraces.leave(cx, frame, parent, ending);
        if ending.reason == EndReason::Running {
            self.comment(cx, ending.time, &still_running(cx.names, frame));
        }
    }

    fn instant_event(&mut self, cx: TaskContext, time: u64, _: u32, instant: InstantEvent) {
        match (instant, comment(cx.names, instant)) {
            (
                InstantEvent::Function {
                    callee,
                    caller,
                    arguments,
                },
                _,
            ) => self.call(cx, time, callee, caller, arguments),
            (InstantEvent::Gap | InstantEvent::UnmatchedReturn { .. }, _) | (_, None) => {}
            (_, Some(comment)) => self.comment(cx, time, &comment),
        }
    }

    fn lost(&mut self, cpu: Option<u32>, _: u64, events: u64) {
        self.output
            .put(format!("# {}\n", loss(cpu, events)).as_bytes());
    }

    fn muted(&mut self, _: u64, text: &str) {
        self.output.put(format!("# {text}\n").as_bytes());
    }

    fn task_ended(&mut self, cx: TaskContext) {
        self.backtraces.task_ended(cx);
    }

    fn check(&mut self) -> io::Result<()> {
        self.output.check()
    }
}
