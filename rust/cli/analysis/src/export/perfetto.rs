// SPDX-License-Identifier: MIT OR Apache-2.0

//! A timeline for Perfetto. The messages are the parts of its `perfetto_trace.proto` that are used.

use super::timeline;
use crate::{
    calls::{Arguments, CallEnd, InstantEvent, OpenCall, Task, TaskContext, Visitor},
    input::{Input, Summary},
    output::Output,
    show::{escaped, loss},
};
use anyhow::Result;
use prost::Message;
use rustc_hash::FxHashSet;
use std::io;

const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;
const INSTANT: i32 = 3;

const STATE_CLEARED: u32 = 1;
const NEEDS_STATE: u32 = 2;

/// The field of `Trace` that holds its packets.
const PACKET_TAG: u32 = 1;

/// Tracks are numbered: this one, then each task's, and from `FIRST_PROCESS_TRACK` each process's.
const LOSS_TRACK: u64 = 1;
const FIRST_PROCESS_TRACK: u64 = 1 << 48;

#[derive(Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    interned_data: Option<InternedData>,
    #[prost(uint32, tag = "13")]
    sequence_flags: u32,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(uint64, repeated, packed = "false", tag = "3")]
    category_iids: Vec<u64>,
    #[prost(message, repeated, tag = "4")]
    debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "10")]
    name_iid: u64,
    #[prost(uint64, tag = "11")]
    track_uuid: u64,
    #[prost(string, tag = "23")]
    name: String,
}

#[derive(Message)]
struct DebugAnnotation {
    #[prost(string, tag = "6")]
    string_value: String,
    #[prost(string, tag = "10")]
    name: String,
}

#[derive(Message)]
struct InternedData {
    #[prost(message, repeated, tag = "1")]
    event_categories: Vec<Interned>,
    #[prost(message, repeated, tag = "2")]
    event_names: Vec<Interned>,
}

#[derive(Message)]
struct Interned {
    #[prost(uint64, tag = "1")]
    iid: u64,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, optional, tag = "3")]
    process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    thread: Option<ThreadDescriptor>,
}

#[derive(Message)]
struct ProcessDescriptor {
    #[prost(int32, tag = "1")]
    pid: i32,
    #[prost(string, tag = "6")]
    process_name: String,
}

#[derive(Message)]
struct ThreadDescriptor {
    #[prost(int32, tag = "1")]
    pid: i32,
    #[prost(int32, tag = "2")]
    tid: i32,
    #[prost(string, tag = "5")]
    thread_name: String,
}

struct Perfetto<'a, 'b> {
    output: &'a mut Output<'b>,
    buffer: Vec<u8>,
    tracks: FxHashSet<u64>,
    functions: FxHashSet<u32>,
}

pub(super) fn write(input: &Input, output: &mut Output) -> Result<Summary> {
    let (buffer, tracks, functions) = Default::default();
    let mut perfetto = Perfetto {
        output,
        buffer,
        tracks,
        functions,
    };
    let event_categories = [(1, "kernel"), (2, "user")].map(|(iid, name)| Interned {
        iid,
        name: name.into(),
    });
    perfetto.packet(TracePacket {
        sequence_flags: STATE_CLEARED,
        interned_data: Some(InternedData {
            event_categories: event_categories.into(),
            event_names: Vec::new(),
        }),
        ..TracePacket::default()
    });
    input.read(&mut perfetto)
}

fn track_of(task: &Task) -> u64 {
    LOSS_TRACK + 1 + task.serial
}

fn annotations(pairs: impl IntoIterator<Item = (&'static str, String)>) -> Vec<DebugAnnotation> {
    let annotation = |(name, string_value): (&str, _)| DebugAnnotation {
        name: name.into(),
        string_value,
    };
    pairs.into_iter().map(annotation).collect()
}

impl Perfetto<'_, '_> {
    fn packet(&mut self, packet: TracePacket) {
        self.buffer.clear();
        let packet = TracePacket {
            trusted_packet_sequence_id: 1,
            ..packet
        };
        prost::encoding::message::encode(PACKET_TAG, &packet, &mut self.buffer);
        self.output.put(&self.buffer);
    }

    fn describe(&mut self, track: TrackDescriptor) {
        self.packet(TracePacket {
            track_descriptor: Some(track),
            ..TracePacket::default()
        });
    }

    fn describe_task(&mut self, task: &Task) {
        let ((pid, tid), name) = (timeline::ids(task), escaped(&task.name));
        if task.is_leader() {
            self.describe(TrackDescriptor {
                uuid: FIRST_PROCESS_TRACK + u64::from(pid),
                process: Some(ProcessDescriptor {
                    pid: pid as i32,
                    process_name: name.to_string(),
                }),
                ..TrackDescriptor::default()
            });
        }
        self.describe(TrackDescriptor {
            uuid: track_of(task),
            thread: Some(ThreadDescriptor {
                pid: pid as i32,
                tid: tid as i32,
                thread_name: name.into(),
            }),
            ..TrackDescriptor::default()
        });
    }

    fn event(
        &mut self,
        task: Option<&Task>,
        time: u64,
        event: TrackEvent,
        interned_data: Option<InternedData>,
    ) {
        let track_uuid = task.map_or(LOSS_TRACK, track_of);
        match (self.tracks.insert(track_uuid), task) {
            (false, _) => {}
            (true, Some(task)) => self.describe_task(task),
            (true, None) => self.describe(TrackDescriptor {
                uuid: LOSS_TRACK,
                name: "Missing events".into(),
                ..TrackDescriptor::default()
            }),
        }
        self.packet(TracePacket {
            timestamp: Some(time),
            track_event: Some(TrackEvent {
                track_uuid,
                ..event
            }),
            sequence_flags: NEEDS_STATE,
            interned_data,
            ..TracePacket::default()
        });
    }

    fn instant(&mut self, task: Option<&Task>, time: u64, name: String) {
        self.event(
            task,
            time,
            TrackEvent {
                kind: INSTANT,
                name,
                ..TrackEvent::default()
            },
            None,
        );
    }
}

impl Visitor for Perfetto<'_, '_> {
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
            category_iids: vec![1 + u64::from(function.identity.is_user)],
            debug_annotations: annotations(timeline::opening(cx, frame, given)),
            ..TrackEvent::default()
        };
        self.event(Some(cx.task), frame.start, event, interned);
    }

    fn leave(&mut self, cx: TaskContext, frame: &OpenCall, _: Option<&OpenCall>, ending: &CallEnd) {
        let debug_annotations = annotations(timeline::annotations(cx, frame, ending));
        let event = TrackEvent {
            kind: SLICE_END,
            debug_annotations,
            ..TrackEvent::default()
        };
        self.event(Some(cx.task), ending.time, event, None);
    }

    fn instant_event(&mut self, cx: TaskContext, time: u64, _: u32, instant: InstantEvent) {
        if let Some(name) = timeline::instant_name(cx, instant) {
            self.instant(Some(cx.task), time, name);
        }
    }

    fn lost(&mut self, cpu: Option<u32>, time: u64, events: u64) {
        self.instant(None, time, loss(cpu, events));
    }

    fn muted(&mut self, time: u64, text: &str) {
        self.instant(None, time, text.into());
    }

    /// Describes the task again, since it may have been renamed.
    fn task_ended(&mut self, TaskContext { task, .. }: TaskContext) {
        if self.tracks.remove(&track_of(task)) {
            self.describe_task(task);
        }
    }

    fn check(&mut self) -> io::Result<()> {
        self.output.check()
    }
}
