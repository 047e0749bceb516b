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
use std::io;

pub(super) fn write(input: &Input, output: Output) -> Result<Summary> {
    let mut flat = Flat {
        output,
        backtraces: Backtraces::default(),
    };
    let summary = input.read(&mut flat)?;
    flat.output.put(flat.backtraces.text.as_bytes());
    flat.output.finish()?;
    Ok(summary)
}

struct Flat<'a> {
    output: Output<'a>,
    backtraces: Backtraces,
}

impl Flat<'_> {
    fn line(&mut self, cx: TaskContext, time: u64, text: &str) {
        self.output
            .put(format!("{} {:>20}  {text}\n", Time(time), cx.task.label()).as_bytes());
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
        let mut text = function.label.to_string();
        let arguments = arguments(names, callee, given);
        if !arguments.is_empty() {
            text += &format!("({arguments})");
        }
        let (caller, source) = match &site.called_from {
            Some(call) => (Some(escaped(&call.function)), &call.source),
            None => (
                caller.map(|it| (*names.function(it.function).label).into()),
                &function.identity.source,
            ),
        };
        text.extend(caller.map(|caller| format!(" <- {caller}")));
        text.extend(
            source
                .as_ref()
                .map(|source| format!("  {}", file_and_line(source))),
        );
        self.line(cx, time, &text);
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
            let text = format!("/* {} */", still_running(cx.names, frame));
            self.line(cx, ending.time, &text);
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
            (_, Some(comment)) => self.line(cx, time, &format!("/* {comment} */")),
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
