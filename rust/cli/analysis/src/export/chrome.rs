// SPDX-License-Identifier: MIT OR Apache-2.0

//! A timeline in the Trace Event Format.

use super::timeline;
use crate::{
    calls::{Arguments, CallEnd, InstantEvent, OpenCall, TaskContext, Visitor},
    input::{Input, Summary},
    output::Output,
    show::{escaped, loss},
};
use anyhow::Result;
use rustc_hash::FxHashSet;
use serde_json::Value;
use std::io;

struct Chrome<'a, 'b> {
    output: &'a mut Output<'b>,
    separator: &'static str,
    /// The tasks that have events.
    seen: FxHashSet<u64>,
}

pub(super) fn write(input: &Input, output: &mut Output) -> Result<Summary> {
    output.put(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[");
    let summary = input.read(&mut Chrome {
        output,
        separator: "\n",
        seen: FxHashSet::default(),
    })?;
    output.put(b"\n]}\n");
    Ok(summary)
}

impl Chrome<'_, '_> {
    /// `rest` is more fields, each after a comma.
    fn event(&mut self, phase: char, (pid, tid): (u32, u32), time: u64, name: &str, rest: &str) {
        let separator = std::mem::replace(&mut self.separator, ",\n");
        let (name, whole, fraction) = (Value::from(name), time / 1000, time % 1000);
        let event = format!(
            r#"{separator}{{"ph":"{phase}","pid":{pid},"tid":{tid},"ts":{whole}.{fraction:03},"name":{name}{rest}}}"#
        );
        self.output.put(event.as_bytes());
    }

    fn task_event(&mut self, phase: char, cx: TaskContext, time: u64, name: &str, rest: &str) {
        self.seen.insert(cx.task.serial);
        self.event(phase, timeline::ids(cx.task), time, name, rest);
    }
}

fn args(pairs: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let pairs: serde_json::Map<_, _> = pairs
        .into_iter()
        .map(|(key, it)| (key.into(), it.into()))
        .collect();
    if pairs.is_empty() {
        String::new()
    } else {
        format!(r#","args":{}"#, Value::from(pairs))
    }
}

impl Visitor for Chrome<'_, '_> {
    fn names_tasks(&self) -> bool {
        true
    }

    fn enter(
        &mut self,
        cx: TaskContext,
        frame: &mut OpenCall,
        _: Option<&OpenCall>,
        given: Arguments,
    ) {
        let args = args(timeline::opening(cx, frame, given));
        let rest = format!(r#","cat":"{}"{args}"#, timeline::category(cx, frame));
        self.task_event(
            'B',
            cx,
            frame.start,
            &cx.names.function(frame.func.function).label,
            &rest,
        );
    }

    fn leave(&mut self, cx: TaskContext, frame: &OpenCall, _: Option<&OpenCall>, ending: &CallEnd) {
        let args = args(timeline::annotations(cx, frame, ending));
        let rest = format!(r#","cat":"{}"{args}"#, timeline::category(cx, frame));
        self.task_event(
            'E',
            cx,
            ending.time,
            &cx.names.function(frame.func.function).label,
            &rest,
        );
    }

    fn instant_event(&mut self, cx: TaskContext, time: u64, _: u32, instant: InstantEvent) {
        if let Some(name) = timeline::instant_name(cx, instant) {
            self.task_event('i', cx, time, &name, r#","s":"t""#);
        }
    }

    fn lost(&mut self, cpu: Option<u32>, time: u64, events: u64) {
        self.event('i', (0, 0), time, &loss(cpu, events), r#","s":"g""#);
    }

    fn muted(&mut self, time: u64, text: &str) {
        self.event('i', (0, 0), time, text, r#","s":"g""#);
    }

    fn task_ended(&mut self, TaskContext { task, .. }: TaskContext) {
        if self.seen.remove(&task.serial) {
            let (name, ids) = (
                args([("name", escaped(&task.name).into())]),
                timeline::ids(task),
            );
            self.event('M', ids, 0, "thread_name", &name);
            if task.is_leader() {
                self.event('M', ids, 0, "process_name", &name);
            }
        }
    }

    fn check(&mut self) -> io::Result<()> {
        self.output.check()
    }
}
