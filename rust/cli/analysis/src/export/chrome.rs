// SPDX-License-Identifier: MIT OR Apache-2.0

//! A timeline in the Trace Event Format.

use super::timeline;
use crate::{
    calls::{Arguments, Ending, Frame, Remark, Scene, Visitor},
    input::{Input, Summary},
    output::Sink,
    show::{escaped, loss},
};
use anyhow::Result;
use rustc_hash::FxHashSet;
use serde_json::Value;
use std::io;

struct Chrome<'a, 'b> {
    sink: &'a mut Sink<'b>,
    separator: &'static str,
    /// The tasks that have events.
    seen: FxHashSet<u64>,
}

pub(super) fn write(input: &Input, sink: &mut Sink) -> Result<Summary> {
    sink.put(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[");
    let summary = input.read(&mut Chrome {
        sink,
        separator: "\n",
        seen: FxHashSet::default(),
    })?;
    sink.put(b"\n]}\n");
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
        self.sink.put(event.as_bytes());
    }

    fn task_event(&mut self, phase: char, scene: Scene, time: u64, name: &str, rest: &str) {
        self.seen.insert(scene.task.serial);
        self.event(phase, timeline::ids(scene.task), time, name, rest);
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

    fn enter(&mut self, scene: Scene, frame: &mut Frame, _: Option<&Frame>, given: Arguments) {
        let args = args(timeline::opening(scene, frame, given));
        let rest = format!(r#","cat":"{}"{args}"#, timeline::category(scene, frame));
        self.task_event(
            'B',
            scene,
            frame.start,
            &scene.names.function(frame.named.function).label,
            &rest,
        );
    }

    fn leave(&mut self, scene: Scene, frame: &Frame, _: Option<&Frame>, ending: &Ending) {
        let args = args(timeline::annotations(scene, frame, ending));
        let rest = format!(r#","cat":"{}"{args}"#, timeline::category(scene, frame));
        self.task_event(
            'E',
            scene,
            ending.time,
            &scene.names.function(frame.named.function).label,
            &rest,
        );
    }

    fn remark(&mut self, scene: Scene, time: u64, _: u32, remark: Remark) {
        if let Some(name) = timeline::instant(scene, remark) {
            self.task_event('i', scene, time, &name, r#","s":"t""#);
        }
    }

    fn lost(&mut self, cpu: Option<u32>, time: u64, events: u64) {
        self.event('i', (0, 0), time, &loss(cpu, events), r#","s":"g""#);
    }

    fn muted(&mut self, time: u64, text: &str) {
        self.event('i', (0, 0), time, text, r#","s":"g""#);
    }

    fn task_ended(&mut self, Scene { task, .. }: Scene) {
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
        self.sink.check()
    }
}
