// SPDX-License-Identifier: MIT OR Apache-2.0

//! A timeline for Perfetto: each task's calls as slices, and what is known of its scheduling.

mod proto;
mod states;
mod writer;

use super::timeline;
use crate::{
    calls::{Arguments, CallEnd, InstantEvent, OpenCall, TaskContext, Visitor},
    input::{Input, Summary},
    names::Names,
    output::Output,
    schedule::{SchedEvent, TreeWait},
    selection::Selection,
    show::{escaped, loss},
    trace_events::TraceEvent,
};
use anyhow::Result;
use proto::{
    Interned, InternedData, TracePacket, TrackEvent, SLICE_BEGIN, SLICE_END, STATE_CLEARED,
};
use rftrace_file::Recording;
use rustc_hash::FxHashSet;
use states::States;
use std::io;
use writer::{annotations, instant, Writer};

struct Perfetto<'a, 'b> {
    out: Writer<'a, 'b>,
    /// The functions whose names have been interned.
    functions: FxHashSet<u32>,
    states: States,
    cpus: u32,
    /// Whether the trace has the scheduler's records. Each task then has its last name throughout.
    has_sched_records: bool,
}

pub(super) fn write(input: &Input, output: &mut Output) -> Result<Summary> {
    let mut out = Writer::new(output);
    let event_categories = [(1, "kernel"), (2, "user")].map(|(iid, name)| Interned {
        iid,
        name: name.into(),
    });
    out.packet(TracePacket {
        sequence_flags: STATE_CLEARED,
        interned_data: Some(InternedData {
            event_categories: event_categories.into(),
            event_names: Vec::new(),
        }),
        ..TracePacket::default()
    });
    input.read(&mut Perfetto {
        out,
        functions: FxHashSet::default(),
        states: States::default(),
        cpus: 0,
        has_sched_records: false,
    })
}

/// The event's text has flags and states by name, and its fields can be queried one by one.
fn trace_event(names: &Names, event: TraceEvent) -> TrackEvent {
    let context = event.context().map(|context| ("context", context.into()));
    let mut debug_annotations =
        annotations(context.into_iter().chain([("text", event.text(names))]));
    let fields = event.fields(names).into_iter();
    let fields =
        fields.map(|(name, value)| (format!("field_{}", escaped(name)), escaped(&value).into()));
    debug_annotations.extend(annotations(fields));
    TrackEvent {
        debug_annotations,
        ..instant(escaped(&event.format.label).into())
    }
}

impl Perfetto<'_, '_> {
    #[inline]
    fn track(&mut self, cx: TaskContext, time: u64) -> u64 {
        (self.out).task_track(cx.task, self.has_sched_records.then_some(time))
    }

    fn missing(&mut self, time: u64, text: String) {
        let track = self.out.loss_track();
        self.out.event(track, time, instant(text), None);
    }
}

impl Visitor for Perfetto<'_, '_> {
    const NEEDS_SCHED: bool = true;

    fn names_tasks(&self) -> bool {
        true
    }

    fn begin(&mut self, recording: &Recording, _: &Names, _: &Selection) {
        (self.cpus, self.has_sched_records) = (recording.cpus, recording.has_sched_records);
    }

    fn begin_schedule(&mut self, time: u64) {
        self.states.begin(time, self.cpus);
    }

    fn sched_event(&mut self, cx: TaskContext, time: u64, event: SchedEvent) {
        self.states.add(&mut self.out, cx.task, time, event);
    }

    /// A thread's state cannot be `Running` without a CPU, so these are slices on a track below it.
    fn tree_wait(&mut self, cx: TaskContext, wait: &TreeWait) {
        let thread = self.track(cx, wait.start);
        let track = self.out.named_track(thread, "Waits");
        let mut start = wait.start;
        for (name, time) in [
            ("blocked", wait.sleep.blocked),
            ("runnable", wait.sleep.runnable),
        ] {
            if time == 0 {
                continue;
            }
            let begin = TrackEvent {
                kind: SLICE_BEGIN,
                name: name.into(),
                debug_annotations: annotations(timeline::of_wait(wait)),
                ..TrackEvent::default()
            };
            self.out.event(track, start, begin, None);
            start = start.saturating_add(time);
            let end = TrackEvent {
                kind: SLICE_END,
                ..TrackEvent::default()
            };
            self.out.event(track, start, end, None);
        }
    }

    fn enter(
        &mut self,
        cx: TaskContext,
        frame: &mut OpenCall,
        _: Option<&OpenCall>,
        given: Arguments,
    ) {
        let (function, iid) = (
            cx.names.function(frame.func.function),
            u64::from(frame.func.function) + 1,
        );
        let interned = self
            .functions
            .insert(frame.func.function)
            .then(|| InternedData {
                event_categories: Vec::new(),
                event_names: vec![Interned {
                    iid,
                    name: function.label.to_string(),
                }],
            });
        let event = TrackEvent {
            kind: SLICE_BEGIN,
            name_iid: iid,
            category_iid: Some(1 + u64::from(function.identity.is_user)),
            debug_annotations: annotations(timeline::opening(cx, frame, given)),
            ..TrackEvent::default()
        };
        let track = self.track(cx, frame.start);
        self.out.event(track, frame.start, event, interned);
    }

    fn leave(&mut self, cx: TaskContext, frame: &OpenCall, _: Option<&OpenCall>, ending: &CallEnd) {
        let event = TrackEvent {
            kind: SLICE_END,
            debug_annotations: annotations(timeline::annotations(cx, frame, ending)),
            ..TrackEvent::default()
        };
        let track = self.track(cx, ending.time);
        self.out.event(track, ending.time, event, None);
    }

    fn instant_event(&mut self, cx: TaskContext, time: u64, _: u32, event: InstantEvent) {
        let event = match event {
            InstantEvent::Trace(event) => Some(trace_event(cx.names, event)),
            _ => timeline::instant_name(cx, event).map(instant),
        };
        if let Some(event) = event {
            let track = self.track(cx, time);
            self.out.event(track, time, event, None);
        }
    }

    fn lost(&mut self, cpu: Option<u32>, time: u64, events: u64) {
        self.missing(time, loss(cpu, events));
    }

    fn muted(&mut self, time: u64, text: &str) {
        self.missing(time, text.into());
    }

    fn task_ended(&mut self, TaskContext { task, .. }: TaskContext) {
        self.states.end_task(&mut self.out, task);
        self.out.end_task(task, !self.has_sched_records);
    }

    fn finish(&mut self) {
        self.states.finish(&mut self.out);
    }

    fn check(&mut self) -> io::Result<()> {
        self.out.output.check()
    }
}
