// SPDX-License-Identifier: MIT OR Apache-2.0

//! [`Writer`] writes packets, and describes each track before its first event.

use super::proto::{
    DebugAnnotation, InternedData, ProcessDescriptor, SchedPacket, ThreadDescriptor, TracePacket,
    TrackDescriptor, TrackEvent, INSTANT, NEEDS_STATE, PACKET_TAG,
};
use crate::{calls::Task, export::timeline, output::Output, show::escaped};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

const SEQUENCE: u32 = 1;
/// Perfetto takes the thread that a sequence has last described for the author of its global events,
/// and would bring one that has ended back to life.
const DESCRIPTOR_SEQUENCE: u32 = 2;

/// Tracks are numbered: the one for losses, each task's, and then each kind from its own start.
const LOSS_TRACK: u64 = 1;
const FIRST_PROCESS_TRACK: u64 = 1 << 48;
const FIRST_NAMED_TRACK: u64 = 2 << 48;
const FIRST_UNKNOWN_TRACK: u64 = 3 << 48;

pub(super) struct Writer<'a, 'b> {
    pub(super) output: &'a mut Output<'b>,
    buffer: Vec<u8>,
    /// The tracks that have been described, of the tasks that have not ended and of the losses.
    described: FxHashSet<u64>,
    /// The other tracks, by their parents and names.
    named: FxHashMap<(u64, String), u64>,
}

pub(super) fn annotations(
    pairs: impl IntoIterator<Item = (impl Into<String>, String)>,
) -> Vec<DebugAnnotation> {
    let annotations = (pairs.into_iter()).map(|(name, string_value)| DebugAnnotation {
        name: name.into(),
        string_value,
    });
    annotations.collect()
}

pub(super) fn instant(name: String) -> TrackEvent {
    TrackEvent {
        kind: INSTANT,
        name,
        ..TrackEvent::default()
    }
}

fn track_of(task: &Task) -> u64 {
    LOSS_TRACK + 1 + task.serial
}

impl<'a, 'b> Writer<'a, 'b> {
    pub(super) fn new(output: &'a mut Output<'b>) -> Self {
        let (buffer, described, named) = Default::default();
        Self {
            output,
            buffer,
            described,
            named,
        }
    }

    pub(super) fn packet(&mut self, mut packet: TracePacket) {
        packet.trusted_packet_sequence_id = SEQUENCE;
        self.put(&packet);
    }

    pub(super) fn sched_packet(&mut self, mut packet: SchedPacket) {
        packet.trusted_packet_sequence_id = SEQUENCE;
        self.put(&packet);
    }

    #[inline]
    pub(super) fn event(
        &mut self,
        track_uuid: u64,
        time: u64,
        event: TrackEvent,
        interned_data: Option<InternedData>,
    ) {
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

    /// The track of a task's calls. A `time` says which thread is meant, where ids are reused.
    #[inline]
    pub(super) fn task_track(&mut self, task: &Task, time: Option<u64>) -> u64 {
        if self.described.insert(track_of(task)) {
            self.describe_task(task, time);
        }
        track_of(task)
    }

    /// Describes the task again if it `may_be_renamed`.
    pub(super) fn end_task(&mut self, task: &Task, may_be_renamed: bool) {
        if self.described.remove(&track_of(task)) && may_be_renamed {
            self.describe_task(task, None);
        }
    }

    pub(super) fn loss_track(&mut self) -> u64 {
        if self.described.insert(LOSS_TRACK) {
            self.describe_named(LOSS_TRACK, 0, "Missing events");
        }
        LOSS_TRACK
    }

    /// The track with this name below `parent`, which is 0 for the top.
    pub(super) fn named_track(&mut self, parent: u64, name: &str) -> u64 {
        let new = FIRST_NAMED_TRACK + self.named.len() as u64;
        let uuid = *self.named.entry((parent, name.into())).or_insert(new);
        if uuid == new {
            self.describe_named(uuid, parent, name);
        }
        uuid
    }

    /// Describes the thread that stands for whatever else `cpu` has run. All are in one process.
    pub(super) fn describe_unknown(&mut self, cpu: u32, time: u64) {
        let uuid = FIRST_UNKNOWN_TRACK + u64::from(cpu);
        if self.described.insert(uuid) {
            let ids = (timeline::unknown_id(0), timeline::unknown_id(cpu));
            self.describe_thread(uuid, ids, timeline::UNKNOWN, true, Some(time));
        }
    }

    fn put(&mut self, packet: &impl Message) {
        self.buffer.clear();
        prost::encoding::message::encode(PACKET_TAG, packet, &mut self.buffer);
        self.output.put(&self.buffer);
    }

    fn describe(&mut self, track: TrackDescriptor, timestamp: Option<u64>) {
        self.put(&TracePacket {
            timestamp,
            trusted_packet_sequence_id: DESCRIPTOR_SEQUENCE,
            track_descriptor: Some(track),
            ..TracePacket::default()
        });
    }

    fn describe_named(&mut self, uuid: u64, parent_uuid: u64, name: &str) {
        let track = TrackDescriptor {
            uuid,
            parent_uuid,
            name: name.into(),
            ..TrackDescriptor::default()
        };
        self.describe(track, None);
    }

    fn describe_task(&mut self, task: &Task, time: Option<u64>) {
        let (ids, name) = (timeline::ids(task), escaped(&task.name));
        self.describe_thread(track_of(task), ids, &name, task.is_leader(), time);
    }

    fn describe_thread(
        &mut self,
        uuid: u64,
        (pid, tid): (u32, u32),
        name: &str,
        is_leader: bool,
        time: Option<u64>,
    ) {
        if is_leader {
            let process = TrackDescriptor {
                uuid: FIRST_PROCESS_TRACK + u64::from(pid),
                process: Some(ProcessDescriptor {
                    pid: pid as i32,
                    process_name: name.into(),
                }),
                ..TrackDescriptor::default()
            };
            self.describe(process, time);
        }
        let thread = TrackDescriptor {
            uuid,
            thread: Some(ThreadDescriptor {
                pid: pid as i32,
                tid: tid as i32,
                thread_name: name.into(),
            }),
            ..TrackDescriptor::default()
        };
        self.describe(thread, time);
    }
}
