// SPDX-License-Identifier: MIT OR Apache-2.0

//! A timeline in the Trace Event Format.

use super::timeline;
use crate::{
    calls::{Arguments, CallEnd, InstantEvent, OpenCall, Task, TaskContext, Visitor},
    input::{Input, Summary},
    output::Output,
    show::{escaped, loss},
};
use anyhow::Result;
use rustc_hash::FxHashSet;
use std::{io, mem};

struct Chrome<'a, 'b> {
    output: &'a mut Output<'b>,
    separator: &'static str,
    /// The event that is being made.
    text: Vec<u8>,
    /// The tasks that have events.
    seen: FxHashSet<u64>,
}

pub(super) fn write(input: &Input, output: &mut Output) -> Result<Summary> {
    output.put(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[");
    let summary = input.read(&mut Chrome {
        output,
        separator: "\n",
        text: Vec::new(),
        seen: FxHashSet::default(),
    })?;
    output.put(b"\n]}\n");
    Ok(summary)
}

type Pair = (&'static str, String);

impl Chrome<'_, '_> {
    /// Starts an event, up to its name.
    fn begin(&mut self, phase: u8, (pid, tid): (u32, u32), time: u64, name: &str) {
        let (text, mut digits) = (&mut self.text, itoa::Buffer::new());
        text.clear();
        text.extend(mem::replace(&mut self.separator, ",\n").as_bytes());
        text.extend(br#"{"ph":""#);
        text.push(phase);
        for (key, number) in [
            (r#"","pid":"#, pid.into()),
            (r#","tid":"#, tid.into()),
            (r#","ts":"#, time / 1000),
        ] {
            text.extend(key.as_bytes());
            text.extend(digits.format(number).as_bytes());
        }
        // The thousand keeps the leading zeros.
        text.push(b'.');
        text.extend(&digits.format(1000 + time % 1000).as_bytes()[1..]);
        self.field(b',', "name", name);
    }

    fn begin_in_task(&mut self, phase: u8, cx: TaskContext, time: u64, name: &str) {
        self.seen.insert(cx.task.serial);
        self.begin(phase, timeline::ids(cx.task), time, name);
    }

    /// `key` must need no escapes.
    #[inline]
    fn field(&mut self, separator: u8, key: &'static str, value: &str) {
        self.text.extend([separator, b'"']);
        self.text.extend(key.as_bytes());
        self.text.extend(b"\":");
        serde_json::to_writer(&mut self.text, value).expect("memory takes any string");
    }

    /// Adds the event's `args`, and writes it.
    fn end(&mut self, args: impl IntoIterator<Item = Pair>) {
        let mut args = Vec::from_iter(args);
        args.sort_unstable_by_key(|(key, _)| *key);
        if let Some(((key, value), rest)) = args.split_first() {
            self.text.extend(br#","args":"#);
            self.field(b'{', key, value);
            (rest.iter()).for_each(|(key, value)| self.field(b',', key, value));
            self.text.push(b'}');
        }
        self.text.push(b'}');
        self.output.put(&self.text);
    }

    fn begin_slice(&mut self, phase: u8, cx: TaskContext, time: u64, frame: &OpenCall) {
        let name = &cx.names.function(frame.func.function).label;
        self.begin_in_task(phase, cx, time, name);
        self.field(b',', "cat", timeline::category(cx, frame));
    }

    fn global_instant(&mut self, time: u64, name: &str) {
        self.begin(b'i', (0, 0), time, name);
        self.field(b',', "s", "g");
        self.end([]);
    }

    fn metadata(&mut self, task: &Task, kind: &str) {
        self.begin(b'M', timeline::ids(task), 0, kind);
        self.end([("name", escaped(&task.name).into())]);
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
        self.begin_slice(b'B', cx, frame.start, frame);
        self.end(timeline::opening(cx, frame, given));
    }

    fn leave(&mut self, cx: TaskContext, frame: &OpenCall, _: Option<&OpenCall>, ending: &CallEnd) {
        self.begin_slice(b'E', cx, ending.time, frame);
        self.end(timeline::annotations(cx, frame, ending));
    }

    fn instant_event(&mut self, cx: TaskContext, time: u64, _: u32, instant: InstantEvent) {
        if let InstantEvent::Trace(event) = instant {
            self.begin_in_task(b'i', cx, time, &escaped(&event.format.label));
            self.field(b',', "cat", "event");
            self.field(b',', "s", "t");
            let context = event.context().map(|it| ("context", it.into()));
            self.end(context.into_iter().chain([("text", event.text(cx.names))]));
        } else if let Some(name) = timeline::instant_name(cx, instant) {
            self.begin_in_task(b'i', cx, time, &name);
            self.field(b',', "s", "t");
            self.end([]);
        }
    }

    fn lost(&mut self, cpu: Option<u32>, time: u64, events: u64) {
        self.global_instant(time, &loss(cpu, events));
    }

    fn muted(&mut self, time: u64, text: &str) {
        self.global_instant(time, text);
    }

    fn task_ended(&mut self, TaskContext { task, .. }: TaskContext) {
        if self.seen.remove(&task.serial) {
            self.metadata(task, "thread_name");
            if task.is_leader() {
                self.metadata(task, "process_name");
            }
        }
    }

    fn check(&mut self) -> io::Result<()> {
        self.output.check()
    }
}
